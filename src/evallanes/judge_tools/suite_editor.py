"""Inserts `judge` checks into a suite's YAML text, without changing or moving any existing text."""

import codecs
import math
from collections.abc import Sequence
from typing import Any

import yaml

from evallanes.common.errors import InvalidSettingError
from evallanes.common.filesystem import write_atomically
from evallanes.judge.parsing import GeneratedCriterion
from evallanes.parsing.text_file import TextFile

_PLAIN_LIST_HINT = "Write its 'expect' as a plain list, with no anchor or alias."


def insert_criteria(text: str, scenario_id: str, criteria: Sequence[GeneratedCriterion]) -> str:
    """Return `text` with `criteria` appended to the checks of `scenario_id`.

    Raises `InvalidSettingError` unless the result parses to exactly the old document plus the new checks.
    """
    rubrics = [_escape_template_syntax(criterion.rubric) for criterion in criteria]
    try:
        expected = _copy_without_aliases(yaml.load(text, yaml.BaseLoader))
        index = [entry.get("id") for entry in expected["scenarios"]].index(scenario_id)
        scenario = _get_child_node(yaml.compose(text, yaml.BaseLoader), "scenarios").value[index]
        offset, insertion = _build_insertion(text, scenario, rubrics, [criterion.name for criterion in criteria])
        edited = text[:offset] + insertion.replace("\n", "\r\n" if "\r\n" in text else "\n") + text[offset:]
        checks = expected["scenarios"][index].get("expect") or []
        expected["scenarios"][index]["expect"] = checks + [{"judge": rubric} for rubric in rubrics]
        if _copy_without_aliases(yaml.load(edited, yaml.BaseLoader)) == expected and (
            checks or not _has_merge_key(scenario)
        ):
            return edited
    except yaml.YAMLError, LookupError, ValueError, TypeError, AttributeError:
        pass
    raise InvalidSettingError(f"checks cannot be added to '{scenario_id}' as it is written", _PLAIN_LIST_HINT)


def read_suite_text(file: TextFile) -> str:
    """Return the text of `file`, preserving its line endings."""
    return file.path.read_bytes().decode("utf-8-sig")


def write_suite_text(file: TextFile, text: str) -> None:
    """Replace `file` atomically with `text`, preserving its mode, its byte order mark and any symlink to it."""
    path = file.path.resolve()
    byte_order_mark = codecs.BOM_UTF8 if path.read_bytes().startswith(codecs.BOM_UTF8) else b""
    write_atomically(path, [byte_order_mark, text.encode()])


def _escape_template_syntax(rubric: str) -> str:
    """Model output must never be rendered as a template."""
    while "{{" in rubric or "{%" in rubric:
        rubric = rubric.replace("{{", "{ {").replace("{%", "{ %")
    return rubric


def _copy_without_aliases(value: Any) -> Any:
    """Return a deep copy of `value` in which a YAML alias no longer shares its anchor's object."""
    if isinstance(value, dict):
        return {key: _copy_without_aliases(item) for key, item in value.items()}
    return [_copy_without_aliases(item) for item in value] if isinstance(value, list) else value


def _get_child_node(mapping: Any, name: str) -> Any:
    return next((value for key, value in mapping.value if key.value == name), None)


def _has_merge_key(scenario: Any) -> bool:
    """A new `expect` key would override one that the merge key `<<` supplies."""
    return _get_child_node(scenario, "<<") is not None


def _build_insertion(text: str, scenario: Any, rubrics: list[str], names: list[str]) -> tuple[int, str]:
    """Return the offset in `text` at which to insert the checks, and the text to insert."""
    quoted_rubrics = [
        yaml.safe_dump(rubric, default_style='"', width=math.inf, allow_unicode=True).strip() for rubric in rubrics
    ]
    expect = _get_child_node(scenario, "expect")
    is_list = isinstance(expect, yaml.SequenceNode)
    container = expect if is_list else scenario
    if container.flow_style:
        last_token = _find_last_token(text, container.end_mark.index - 1)
        offset: int = last_token.end_mark.index
        comma = "" if isinstance(last_token, yaml.FlowSequenceStartToken | yaml.FlowEntryToken) else ", "
        items = ", ".join(f"{{judge: {rubric}}}" for rubric in quoted_rubrics)
        return offset, comma + (items if is_list else f"expect: [{items}]")
    indent = " " * (container.start_mark.column + (0 if is_list else 2))
    comments = ["".join(filter(str.isprintable, name)) for name in names]
    lines = [f"{indent}- judge: {rubric}  # {name}\n" for rubric, name in zip(quoted_rubrics, comments, strict=True)]
    if expect is None:
        lines.insert(0, f"{indent[2:]}expect:\n")
    end: Any = (_find_last_token(text, container.end_mark.index) if is_list or expect is None else expect).end_mark
    offset = end.index if end.column == 0 else text.find("\n", end.index) + 1
    return (offset, "".join(lines)) if offset else (len(text), "\n" + "".join(lines))


def _find_last_token(text: str, end_offset: int) -> Any:
    tokens: list[Any] = list(yaml.scan(text))
    nonempty_tokens = (token for token in tokens if token.end_mark.index > token.start_mark.index)
    return [token for token in nonempty_tokens if token.start_mark.index < end_offset][-1]
