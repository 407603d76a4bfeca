"""Aligns the calls of two recordings, and finds those that were added, removed, reordered or given other arguments."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from msgspec import UNSET
from msgspec.json import Encoder
from msgspec.json import format as format_json
from rapidfuzz.distance import Indel

from evallanes.diffing.behavior import Call
from evallanes.diffing.normalization import TextComparer
from evallanes.diffing.types import ArgumentChange, Change
from evallanes.diffing.word_diff import MAX_COMPARED_PAIRS

_MAX_SHORT_TEXT_LENGTH = 40
_encode_sorted = Encoder(order="sorted").encode


def format_value(value: Any) -> str:
    """Return `value` as JSON on one line, or "" if it is `UNSET`."""
    return "" if value is UNSET else format_json(_encode_sorted(value), indent=0).decode()


def compare_calls(old: list[Call], new: list[Call], comparer: TextComparer) -> list[Change]:
    """Return the changes from the calls `old` to the calls `new`."""
    if _encode_sorted(old) == _encode_sorted(new):  # Unlike `==`, this distinguishes 1 from true.
        return []
    new_indexes = _pair_calls(old, new)
    old_indexes = {new_index: old_index for old_index, new_index in new_indexes.items()}
    shared_names = {(call.kind, call.name) for call in old} & {(call.kind, call.name) for call in new}
    changes = [
        Change(
            call.kind,
            "removed",
            call.name,
            old=format_value(call.arguments),
            is_on_both_sides=(call.kind, call.name) in shared_names,
        )
        for index, call in enumerate(old)
        if index not in new_indexes
    ]
    for index, call in enumerate(new):
        if index not in old_indexes:
            arguments, is_shared = format_value(call.arguments), (call.kind, call.name) in shared_names
            changes.append(Change(call.kind, "added", call.name, new=arguments, is_on_both_sides=is_shared))
        elif differences := tuple(_compare_values("", old[old_indexes[index]].arguments, call.arguments, comparer)):
            changes.append(Change(call.kind, "changed", call.name, arguments=differences))
    # A tool that runs on an MCP server or as a recorded function is in the recording twice.
    tool_changes = {(change.action, change.name) for change in changes if change.kind == "tool"}
    changes = [
        change
        for change in changes
        if change.kind in ("tool", "http") or (change.action, change.name.rpartition(".")[2]) not in tool_changes
    ]
    pairs = [(old[old_index], new[new_index]) for old_index, new_index in sorted(new_indexes.items())]
    reordering = _find_reordering([pair for pair in pairs if pair[0].kind == "tool"]) or _find_reordering(
        [pair for pair in pairs if pair[0].kind != "tool"]
    )
    return [*changes, reordering] if reordering else changes


def _pair_calls(old: list[Call], new: list[Call]) -> dict[int, int]:
    """Return the index in `new` by the index in `old`. Equal calls are paired first, then those with equal names."""
    old_keys, new_keys = (
        [(call.kind, call.name, _encode_sorted(call.arguments)) for call in calls] for calls in (old, new)
    )
    pairs: dict[int, int] = {}
    if len(old) * len(new) <= MAX_COMPARED_PAIRS:
        for block in Indel.editops(old_keys, new_keys).as_matching_blocks():
            pairs.update((block.a + offset, block.b + offset) for offset in range(block.size))
    _pair_remaining(pairs, old_keys, new_keys)
    _pair_remaining(pairs, [key[:2] for key in old_keys], [key[:2] for key in new_keys])
    return pairs


def _pair_remaining(pairs: dict[int, int], old_keys: Sequence[Hashable], new_keys: Sequence[Hashable]) -> None:
    if len(pairs) == min(len(old_keys), len(new_keys)):
        return
    paired_indexes = set(pairs.values())
    unpaired_indexes: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, key in enumerate(new_keys):
        if index not in paired_indexes:
            unpaired_indexes[key].append(index)
    for index, key in enumerate(old_keys):
        if index not in pairs and unpaired_indexes[key]:
            pairs[index] = unpaired_indexes[key].popleft()


def _find_reordering(pairs: list[tuple[Call, Call]]) -> Change | None:
    pairs = sorted(pairs, key=lambda pair: (pair[0].step, pair[1].step))
    old_calls = [call for _, call in pairs]
    if all(first.step <= second.step for first, second in pairwise(old_calls)):
        return None
    new_calls = sorted(old_calls, key=lambda call: call.step)
    old_labels, new_labels = ([call.name for call in calls] for calls in (old_calls, new_calls))
    if old_labels == new_labels:
        old_labels, new_labels = (
            [f"{call.name} {format_value(call.arguments)}" for call in calls] for calls in (old_calls, new_calls)
        )
    if old_labels == new_labels:
        return None
    return Change("order", "reordered", old=", ".join(old_labels), new=", ".join(new_labels))


def _compare_values(path: str, old: Any, new: Any, comparer: TextComparer) -> Iterator[ArgumentChange]:
    prefix = f"{path}." if path else ""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _compare_values(prefix + key, old.get(key, UNSET), new.get(key, UNSET), comparer)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from _compare_values(f"{prefix}{index}", old_item, new_item, comparer)
    elif isinstance(old, str) and isinstance(new, str):
        if words := comparer.diff_texts(old, new):
            is_long = max(len(old), len(new)) > _MAX_SHORT_TEXT_LENGTH
            yield ArgumentChange(path, format_value(old), format_value(new), words if is_long else ())
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        old_text, new_text = format_value(old), format_value(new)
        if comparer.diff_texts(old_text, new_text):
            yield ArgumentChange(path, old_text, new_text)
