"""Parses one entry of a scenario's `expect`: its check, any `not` around it, and its sibling keys."""

from dataclasses import dataclass

from evallanes.checks.base import Check
from evallanes.checks.registry import CHECKS
from evallanes.common.errors import Diagnostic, InputError, InvalidSettingError, find_close_match
from evallanes.config.base import build_unknown_name_diagnostic
from evallanes.parsing.yaml_loader import Node
from evallanes.results.metrics import MAX_METRIC_NAME_LENGTH, METRIC_NAME_PATTERN
from evallanes.results.scorecard import DIMENSIONS, Dimension

NEGATION_KEY = "not"
GROUP_KEYS = ("any_of", "weighted")
_SIBLING_KEYS = ("dimension", "metric", "transform")


@dataclass(frozen=True, slots=True)
class CheckEntry:
    """An entry of `expect`, before its check's settings are validated."""

    name: str
    check_class: type[Check]
    settings: Node
    is_negated: bool
    dimension: Dimension
    metric: str | None
    transform: Node | None


def parse_entry(entry: Node) -> CheckEntry:
    """Parse `entry`. Raises `InputError` unless it has exactly one known check."""
    node, is_negated = entry, False
    while (name := _get_check_name(node, is_nested=node is not entry)) == NEGATION_KEY:
        node, is_negated = node.get_child(name), not is_negated
    settings = node.get_child(name)
    try:
        check_class = CHECKS.find_class(name)
    except InvalidSettingError as error:
        raise InputError(error.to_diagnostic(node.location)) from None
    if name in GROUP_KEYS:
        hint = "Write it as an item of a scenario's `expect`, with any `not` on the checks inside it."
        raise InputError(Diagnostic(node.location, f"'{name}' is not allowed here", hint))
    if check_class is None:
        known_names = [*CHECKS.list_names(), NEGATION_KEY, *GROUP_KEYS]
        raise InputError(build_unknown_name_diagnostic("check", name, settings, known_names))
    dimension = _parse_dimension(entry) or check_class.dimension
    metric = _parse_metric(entry) or (None if is_negated else check_class.default_metric)
    transform = entry.get_child("transform") if "transform" in entry.value else None
    return CheckEntry(name, check_class, settings, is_negated, dimension, metric, transform)


def _get_check_name(node: Node, *, is_nested: bool) -> str:
    keys: list[str] = list(node.value) if isinstance(node.value, dict) else []
    names = [key for key in keys if key not in _SIBLING_KEYS]
    if is_nested and (len(keys) != 1 or not names):
        hint = "Write one check, as in `not: {contains: text}`. `metric` and `dimension` go next to `not`."
        raise InputError(Diagnostic(node.location, "'not' does not contain exactly one check", hint))
    if len(names) == 1:
        return names[0]
    for name in names:
        if sibling_key := find_close_match(str(name), _SIBLING_KEYS):
            hint = f"Did you mean '{sibling_key}'?"
            raise InputError(build_unknown_name_diagnostic("key", name, node.get_child(name), _SIBLING_KEYS, hint))
    hint = "Write each check as a separate '- name: value' item, with any options indented under the name."
    raise InputError(Diagnostic(node.location, "this is not one check", hint))


def _parse_dimension(entry: Node) -> Dimension | None:
    if "dimension" not in entry.value:
        return None
    node = entry.get_child("dimension")
    if dimension := next((name for name in DIMENSIONS if name == node.value), None):
        return dimension
    raise InputError(build_unknown_name_diagnostic("dimension", str(node.value), node, DIMENSIONS))


def _parse_metric(entry: Node) -> str | None:
    if "metric" not in entry.value:
        return None
    node = entry.get_child("metric")
    if isinstance(node.value, str) and METRIC_NAME_PATTERN.fullmatch(node.value):
        return str(node.value)
    hint = f"Write up to {MAX_METRIC_NAME_LENGTH} letters, digits, spaces and the characters _-./@, with no template."
    raise InputError(Diagnostic(node.location, "'metric' is not a name", hint))
