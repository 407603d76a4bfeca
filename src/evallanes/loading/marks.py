"""Resolves `tags`, `skip` and `xfail` for each row of a scenario."""

import re
from typing import Any, NamedTuple

from evallanes.common.errors import DiagnosticCollector, InputError, InvalidSettingError
from evallanes.common.text import to_text
from evallanes.config.suite import Scenario
from evallanes.loading.defaults import list_entries
from evallanes.parsing.cell_decoding import decode_collection
from evallanes.parsing.templates import Template, Variables
from evallanes.parsing.yaml_loader import Node

MAX_TAG_CHARACTERS = 64
MAX_TAGS_PER_CASE = 100
MAX_REASON_CHARACTERS = 500
TAG_PATTERN = re.compile(rf"[^\W_][\w./-]{{0,{MAX_TAG_CHARACTERS - 1}}}")
RESERVED_TAGS = frozenset(
    {"and", "or", "not", "skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "eval_scenario"}
)
"""The names to which pytest gives a meaning in a mark or in `-m`."""
ROW_REASON = "reason in the dataset"
"""Replaces a reason that reads a row, because a cell may contain a prompt or a customer's text."""
_UNSET_VALUES = frozenset({"", "false", "no", "n", "0", "0.0", "none", "null", "nan", "na", "n/a", "-"})
"""The cell values that set neither `skip` nor `xfail`, in lowercase."""
_TAG_SEPARATOR = re.compile(r"[,;|\n]")


class Marks(NamedTuple):
    """The tags of one case, and its reasons for `skip` and `xfail`. All are published."""

    tags: tuple[str, ...] = ()
    skip: str | None = None
    xfail: str | None = None


NO_MARKS = Marks()


class MarkTemplates:
    """The `tags`, `skip` and `xfail` of the scenario at `node`, any of which may read a row."""

    def __init__(self, node: Node, settings: Scenario, diagnostics: DiagnosticCollector) -> None:
        self._entries: list[tuple[str, Template]] = []
        for key in Marks._fields:
            if getattr(settings, key):
                # `Node.get_child` also reads the keys of a scenario in Python.
                for entry in list_entries(child := Node.get_child(node, key)) or [child]:
                    with diagnostics.collect_errors():
                        template = Template(entry)
                        if template.is_constant:
                            _render_entry(key, template, {})
                        self._entries.append((key, template))
        self.templates = [template for _, template in self._entries if not template.is_constant]
        self.constant_marks = self._render_entries([entry for entry in self._entries if entry[1].is_constant], {})

    def render_marks(self, variables: Variables) -> Marks:
        """Return the marks of the row in `variables`. Raises `InputError`."""
        return self._render_entries(self._entries, variables)

    @staticmethod
    def _render_entries(entries: list[tuple[str, Template]], variables: Variables) -> Marks:
        values: dict[str, list[str]] = {key: [] for key in Marks._fields}
        for key, template in entries:
            values[key] += _render_entry(key, template, variables)
            if key == "tags" and len(values[key]) > MAX_TAGS_PER_CASE:
                error = InvalidSettingError(f"'tags' has more than {MAX_TAGS_PER_CASE} tags", "Remove some.")
                raise InputError(error.to_diagnostic(template.node.location))
        reasons = (next(iter(values[key]), None) for key in ("skip", "xfail"))
        return Marks(tuple(dict.fromkeys(values["tags"])), *reasons)


def _render_entry(key: str, template: Template, variables: Variables) -> list[str]:
    try:
        value = template.render(variables)
        return _parse_tags(value) if key == "tags" else _parse_reason(key, value, template.is_constant)
    except InvalidSettingError as error:
        raise InputError(error.to_diagnostic(template.node.location)) from None


def _parse_tags(value: Any) -> list[str]:
    if isinstance(value, str) and (value := decode_collection(value) or value) and isinstance(value, str):
        value = _TAG_SEPARATOR.split(value.strip().removeprefix("[").removesuffix("]"))
    items = value if isinstance(value, list) else [value]
    tags = [tag for item in items if item is not None and (tag := to_text(item).strip())]
    for tag in tags:
        if tag in RESERVED_TAGS:
            raise InvalidSettingError(f"the tag '{tag}' is reserved by pytest", "Rename it.")
        if not TAG_PATTERN.fullmatch(tag):
            hint = f"Write up to {MAX_TAG_CHARACTERS} letters, digits and the characters _-./, with no spaces."
            raise InvalidSettingError("a tag is not a name", hint, private=tag[:100])
    return tags


def _parse_reason(key: str, value: Any, is_constant: bool) -> list[str]:
    reason = "" if value is None else " ".join(to_text(value).split())
    if reason.lower() in _UNSET_VALUES:
        return []
    if not is_constant:
        return [ROW_REASON]
    if len(reason) > MAX_REASON_CHARACTERS:
        raise InvalidSettingError(f"'{key}' is over {MAX_REASON_CHARACTERS} characters", "Shorten it: it is published.")
    return [reason]
