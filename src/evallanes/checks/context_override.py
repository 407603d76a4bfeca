"""A scenario's `context` key, which replaces the context that is extracted from the agent's model calls."""

import re
from collections.abc import Sequence
from typing import Any

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import Cell, to_text
from evallanes.parsing.cell_decoding import decode_collection
from evallanes.parsing.templates import Template, Variables
from evallanes.results.events import parse_output

_OUTPUT_PATH = re.compile(r"output(?:\.[^.\s]+)*")
_WILDCARD = "*"
_HINT = 'Write a path such as output.sources.*.text, a template such as "{{ passages }}", or a list of texts.'


def parse_output_path(setting: Any) -> list[str] | None:
    """Return the keys of `setting`, the unrendered value of `context`, if it is a path into the output."""
    return setting.split(".")[1:] if isinstance(setting, str) and _OUTPUT_PATH.fullmatch(setting) else None


def render_context(template: Template, variables: Variables, answer: str = "") -> list[str]:
    """Return the texts that `template`, the value of `context`, selects. Raises `InvalidSettingError`."""
    setting = template.node.value
    if (keys := parse_output_path(setting)) is not None:
        values = _select_values(parse_output(answer), keys)
    elif isinstance(setting, str) and len(setting.split()) < 2 and template.is_constant:
        raise InvalidSettingError("'context' is not a path that starts with 'output', a template or a list", _HINT)
    else:
        rendered = template.render(variables)
        values = [_decode_cell(value) for value in (rendered if isinstance(setting, list) else [rendered])]
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    texts = (str(to_text(item)).strip() for item in items if item not in (None, [], {}))
    return list(dict.fromkeys(filter(None, texts)))


def remove_sources(answer: str, setting: Any) -> str:
    """Return `answer` without the sources that `setting`, the value of `context`, selects. They are not its claims."""
    if not (keys := parse_output_path(setting)) or not isinstance(output := parse_output(answer), dict):
        return answer
    remainder = _remove_path(output, keys)
    while isinstance(remainder, dict) and len(remainder) == 1:
        (remainder,) = remainder.values()
    return "" if remainder in (None, {}) else to_text(remainder)


def _decode_cell(value: Any) -> Any:
    return collection if isinstance(value, Cell) and (collection := decode_collection(value)) is not None else value


def _select_values(value: Any, keys: Sequence[str]) -> list[Any]:
    if not keys:
        return [value]
    children = {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else value
    if not isinstance(children, dict):
        return []
    selected = [child for key, child in children.items() if keys[0] in (key, _WILDCARD)]
    return [leaf for child in selected for leaf in _select_values(child, keys[1:])]


def _remove_path(output: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Remove the first list on the path of `keys`, or else its last key."""
    child = output.get(keys[0])
    if isinstance(child, dict) and keys[1:] and keys[1] != _WILDCARD and (remainder := _remove_path(child, keys[1:])):
        return output | {keys[0]: remainder}
    return {key: value for key, value in output.items() if key != keys[0]}
