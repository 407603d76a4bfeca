"""Accumulation of Chat Completions deltas, in the shapes that compatible servers send."""

from collections import defaultdict
from typing import Any

from evallanes.gateway.protocols.body_fields import parse_arguments
from evallanes.gateway.protocols.fragments import LABEL_FIELDS, TEXT_FIELDS
from evallanes.gateway.protocols.types import Json

_TEXT_PART_TYPES = ("text", "thinking", "refusal", "reasoning.text", "reasoning.summary")


class _Fragments(list[Any]):
    """The strings, and the lists of parts, received for one field. They are joined once, at the end."""


class ToolCallAccumulator:
    """The tool calls of one choice. Gemini and Ollama may give every call the same `index` or `id`, or none."""

    def __init__(self) -> None:
        self.calls: list[Json] = []
        self._indexes_by_stream_index: defaultdict[Any, list[int]] = defaultdict(list)
        """The indexes in `calls` by the `index` of their deltas. None has all of them."""

    def add_delta(self, delta: Json) -> int:
        """Merge `delta` into its call, and return that call's index in `calls`."""
        index = self._find_call(delta)
        if index is None:
            index = len(self.calls)
            for stream_index in {None, delta.get("index")}:
                self._indexes_by_stream_index[stream_index].append(index)
            self.calls.append({"type": "custom" if delta.get("custom") else "function"})
        merge_delta(self.calls[index], delta)
        return index

    def _find_call(self, delta: Json) -> int | None:
        indexes = self._indexes_by_stream_index[delta.get("index")]
        function, call_id = _get_function(delta), delta.get("id")
        same_id = [index for index in indexes if call_id and self.calls[index].get("id", call_id) == call_id]
        if not function.get("name"):
            return (same_id or indexes)[-1] if indexes else None
        if not (indexes := same_id if call_id else indexes):
            return None
        previous = _get_function(self.calls[indexes[-1]])
        if delta.get("index") is None and previous.get("name") and function["name"] not in previous["name"]:
            return None
        arguments = function.get("arguments")
        may_start_call = (
            function["name"] not in previous.get("name", ())
            or isinstance(arguments, dict)
            or str(arguments).startswith("{")
        )
        return None if may_start_call and _has_complete_arguments(previous) else indexes[-1]


def merge_delta(accumulated: Json, delta: Json) -> None:
    """Merge `delta` into `accumulated`, which `join_fragments` completes. `delta` is not modified."""
    for key, value in delta.items():
        current = accumulated.get(key)
        if isinstance(value, dict):
            if not isinstance(current, dict):
                current = accumulated[key] = {}
            merge_delta(current, value)
        elif isinstance(value, list) or (isinstance(value, str) and key not in LABEL_FIELDS):
            if isinstance(current, _Fragments):
                current.append(value)
            elif (value or key in TEXT_FIELDS) and not isinstance(current, dict):
                accumulated[key] = _Fragments([value])
        elif value is not None and value != "":
            accumulated[key] = value


def join_fragments(accumulated: Json) -> Json:
    """Return a copy of `accumulated` in which the fragments of each field are joined."""
    return {key: _join_value(key, value) for key, value in accumulated.items()}


def _join_value(key: str, value: Any) -> Any:
    if not isinstance(value, _Fragments):
        return join_fragments(value) if isinstance(value, dict) else value
    if all(isinstance(fragment, str) for fragment in value):
        is_repeated = key not in TEXT_FIELDS and len(set(value)) == 1
        return value[0] if is_repeated else "".join(value)
    # Mistral alternates between a string and a list of parts in one field.
    lists = (
        [{"type": "text", "text": fragment}] if isinstance(fragment, str) else fragment
        for fragment in value
        if fragment
    )
    groups: list[list[Any]] = []
    for part in (part for parts in lists for part in parts):
        if groups and _is_continuation(groups[-1][-1], part):
            groups[-1].append(part)
        else:
            groups.append([part])
    return [_join_parts(group) for group in groups]


def _is_continuation(previous: Any, part: Any) -> bool:
    return (
        isinstance(previous, dict)
        and isinstance(part, dict)
        and part.get("type") in _TEXT_PART_TYPES
        and (previous.get("type"), previous.get("index")) == (part["type"], part.get("index"))
        and not previous.get("signature")
    )


def _join_parts(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    accumulated: Json = {}
    for part in parts:
        merge_delta(accumulated, part)
    return join_fragments(accumulated)


def _get_function(call: Json) -> Json:
    return call.get("function") or call.get("custom") or {}


def _has_complete_arguments(function: Json) -> bool:
    arguments = _join_value("arguments", function.get("arguments"))
    return isinstance(arguments, dict) or (bool(arguments) and parse_arguments(arguments) is not None)
