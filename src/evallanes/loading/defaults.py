"""Merges a suite's `defaults` into its scenarios, keeping the line of each value."""

from evallanes.common.errors import DiagnosticCollector
from evallanes.config.base import parse_valid_keys
from evallanes.config.suite import INPUT_KEYS, Scenario
from evallanes.parsing.yaml_loader import DictWithLines, ListWithLines, Node, create_node

_IDENTITY_KEYS = ("id", "task")
_EXCLUSIVE_KEYS = frozenset({*INPUT_KEYS, "steps", "task"})
_ADDED_KEYS = ("expect", "tags")
_MERGED_KEYS = ("vars", "var_files")


def load_defaults(document: Node, diagnostics: DiagnosticCollector) -> Node:
    """Return the `defaults` of `document`. Invalid keys are reported even if every scenario overrides them."""
    node, defaults = document.get_child("defaults"), DictWithLines()
    if isinstance(node.value, DictWithLines):
        for key, value in node.value.items():
            if key in _IDENTITY_KEYS:
                location = node.get_child(key).location
                diagnostics.add(location, f"'{key}' cannot have a default", "Set it in each scenario.")
            else:
                defaults[key], defaults.lines[key] = value, node.value.lines[key]
        placeholder = create_node({"id": "defaults"}, node.location)
        parse_valid_keys(Scenario, apply_defaults(placeholder, Node(defaults, node.location)), diagnostics, {})
    return Node(defaults, node.location)


def apply_defaults(scenario: Node, defaults: Node) -> Node:
    """Return `scenario` with `defaults`. Its `expect` and `tags` are extended, and a null value removes a default."""
    if not defaults.value or not isinstance(scenario.value, DictWithLines):
        return scenario
    if defaults.location.file != scenario.location.file:  # All lines of a node refer to one file.
        defaults = create_node(defaults.value, scenario.location)
    merged = DictWithLines()
    merged.update(scenario.value)
    merged.lines.update(scenario.value.lines)
    has_input = not _EXCLUSIVE_KEYS.isdisjoint(merged)
    for key, value in defaults.value.items():
        if key not in merged:
            if not (has_input and key in _EXCLUSIVE_KEYS):
                merged[key], merged.lines[key] = value, defaults.value.lines[key]
        elif key in _ADDED_KEYS:
            items = merged[key] = ListWithLines()
            for item in (*list_entries(scenario.get_child(key)), *list_entries(defaults.get_child(key))):
                items.append(item.value)
                items.lines.append(item.location.line or 1)
        elif key in _MERGED_KEYS and isinstance(value, dict) and isinstance(override := merged[key], dict):
            merged[key] = create_node(value | override, scenario.get_child(key).location).value
        elif merged[key] is None:
            del merged[key]
    return Node(merged, scenario.location)


def list_entries(node: Node) -> list[Node]:
    """Return the items of a list, each key of a mapping as a separate mapping, or a scalar as the only entry."""
    if isinstance(node.value, dict):
        return [node.select_key(key) for key in node.value]
    return [node] if isinstance(node.value, str) else node.list_items()
