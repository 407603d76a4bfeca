"""Expands a candidate entry with several prompts or models into one entry for each combination."""

import re
from itertools import product
from math import prod
from pathlib import PurePosixPath

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError
from evallanes.parsing.yaml_loader import DictWithLines, Node

MAX_EXPANDED_CANDIDATES = 1000
EXPANDED_KEYS = ("prompt", "prompt_file", "system", "system_file", "model")


class _ExpandedSettings(DictWithLines):
    """The settings of one combination of the entry `entry_id`."""

    __slots__ = ("entry_id",)
    entry_id: str


def list_selector_names(node: Node) -> list[str]:
    """Return the names that select the candidate `node`: its id and, if it is expanded, its entry's id."""
    names = [str(node.get_child("id").value)]
    return [*names, node.value.entry_id] if isinstance(node.value, _ExpandedSettings) else names


def list_candidate_entries(entries: Node, diagnostics: DiagnosticCollector) -> list[Node]:
    """Return the items of the list `entries`, expanded. An invalid one is reported to `diagnostics` and omitted."""
    nodes = []
    for entry in entries.list_items():
        with diagnostics.collect_errors():
            nodes += _expand_entry(entry)
    return nodes


def _expand_entry(entry: Node) -> list[Node]:
    """An id is ID-PROMPT-MODEL. It depends only on its own values, so adding or reordering values renames nothing."""
    keys = [key for key in EXPANDED_KEYS if isinstance(entry.get_child(key).value, list | dict)]
    if isinstance(entry.get_child("prompt").value, list):  # It is one prompt's messages.
        keys.remove("prompt")
    if not keys or not isinstance(base_id := entry.get_child("id").value, str):
        return [entry]
    axes = [_list_named_values(key, entry.get_child(key)) for key in keys]
    if prod(map(len, axes)) > MAX_EXPANDED_CANDIDATES:
        message = f"this entry expands to more than {MAX_EXPANDED_CANDIDATES:,} candidates"
        raise InputError(Diagnostic(entry.location, message, "Remove some prompts or models."))
    nodes = []
    for combination in product(*(axis.items() for axis in axes)):
        settings = _ExpandedSettings()
        settings.entry_id = base_id
        settings.update(entry.value, id="-".join([base_id, *(name for name, _ in combination)]))
        settings.lines.update(entry.value.lines)
        for key, (_, node) in zip(keys, combination, strict=True):
            settings[key], settings.lines[key] = node.value, node.location.line or 1
        nodes.append(Node(settings, entry.location))
    return nodes


def _list_named_values(key: str, node: Node) -> dict[str, Node]:
    naming_hint = "Write a mapping with a short name for each value, like {first: ..., second: ...}."
    if not node.value:
        raise InputError(Diagnostic(node.location, f"'{key}' is empty", "Add at least one item."))
    if isinstance(node.value, dict):
        values = {name: node.get_child(name) for name in node.value}
        # An unquoted `{{ column }}` or `{some text}` is also a mapping, and its keys would be published.
        types = (str, list) if key == "prompt" else str
        if all(re.fullmatch(r"[\w.-]{1,64}", name) and isinstance(item.value, types) for name, item in values.items()):
            return values
        raise InputError(Diagnostic(node.location, f"'{key}' must be text, or texts by name", naming_hint))
    values = {}
    for item in node.list_items():
        if key == "system" or not isinstance(item.value, str):
            raise InputError(Diagnostic(item.location, f"this value of '{key}' has no name", naming_hint))
        name = item.value.rpartition("/")[2] if key == "model" else PurePosixPath(item.value).stem
        if values.setdefault(name, item) is not item:
            raise InputError(Diagnostic(item.location, f"two values of '{key}' have the name '{name}'", naming_hint))
    return values
