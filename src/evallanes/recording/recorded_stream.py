"""Stores a provider's stream in a recording, next to the assembled reply, and replays it.

A replay sends the provider's own events, so a client assembles the same object, unknown fields included. Three things
keep them short: the fragments of a text are joined; a value that the reply also contains becomes {"$reply": PATH};
and in the file each event is one line, and a number means that many repetitions of the preceding line.
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from pydantic_core import from_json, to_json

from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.fragments import TEXT_FIELDS, iter_children, move_to_first_fragment
from evallanes.gateway.protocols.registry import find_protocol, get_protocol
from evallanes.gateway.protocols.types import Json
from evallanes.recording.types import RecordedCall, list_strings, map_strings

_REFERENCE = "$reply"
_MIN_REFERENCE_BYTES = 60
_MAX_EVENT_COUNT = 10**6


def redact_reply(call: RecordedCall, redact: Callable[[str], str]) -> tuple[Json | None, list[Json] | None]:
    """Return the `reply` and `stream` of `call` to store. `redact` receives each text with its fragments joined."""
    reply, events = call.reply, call.stream
    if events:
        protocol = get_protocol(call.protocol)
        events = _join_events(protocol, events, redact)
        reply = protocol.assemble_stream(events)
        events = protocol.compact_events(events)
        protocol.decode_tool_inputs(events)
    redacted_reply, events = map_strings([reply, events], redact)
    if redacted_reply != reply:
        _clear_logprob_tokens([redacted_reply, events])
    return redacted_reply, events and _insert_references(events, redacted_reply)


def replay_stream(protocol: Protocol, events: list[Json], reply: Json, request_body: Json) -> bytes:
    """Serialize the stored `events`. Raises one of `MALFORMED_ERRORS` if they refer to a path missing from `reply`."""
    return protocol.write_recorded_stream(_resolve_references(events, reply), request_body)


def list_stream_texts(call: RecordedCall) -> list[str]:
    """Return each string in `call.stream`, and the joined fragments of each field."""
    events = _resolve_references(call.stream or [], call.reply or {})
    protocol = find_protocol(call.protocol)
    groups = protocol.group_fragments(events) if protocol else []
    return list_strings(events) + ["".join(fragment.text for fragment in group) for group in groups]


def pack_events(events: list[Json]) -> list[str | int]:
    """Serialize `events` as one line each, with a count in place of repeated lines."""
    lines: list[str | int] = []
    for line, repetitions in groupby(map(to_json, events)):
        count = len(list(repetitions))
        lines += [line.decode(), count - 1] if count > 1 else [line.decode()]
    return lines


def unpack_events(lines: list[str | int]) -> list[Json]:
    """Parse the `lines` that `pack_events` returned."""
    events: list[Json] = []
    for line in lines:
        if isinstance(line, int) and len(events) + line > _MAX_EVENT_COUNT:
            raise ValueError(f"the stream has more than {_MAX_EVENT_COUNT} events")
        events += [events[-1]] * line if isinstance(line, int) else [from_json(line)]
    return events


def _join_events(protocol: Protocol, events: list[Json], redact: Callable[[str], str]) -> list[Json]:
    """Return a copy with each known text in one event. Other fields keep their fragments, unless a match spans them."""
    events = from_json(to_json([event for event in events if event.get("type") != "ping"]))
    emptied_indexes: set[int] = set()
    for fragments in protocol.group_fragments(events):
        if all(fragment.is_concatenated for fragment in fragments):
            emptied_indexes |= {fragment.event_index for fragment in fragments} - {fragments[0].event_index}
            move_to_first_fragment(fragments)
        elif len(fragments) > 1 and _has_match_across_fragments([fragment.text for fragment in fragments], redact):
            move_to_first_fragment(fragments)
    redundant_indexes = {
        index for index in emptied_indexes if _is_redundant(protocol, events[index], events[index - 1])
    }
    return [event for index, event in enumerate(events) if index not in redundant_indexes]


def _has_match_across_fragments(texts: list[str], redact: Callable[[str], str]) -> bool:
    joined = "".join(texts)
    return (redacted := redact(joined)) != joined and redacted != "".join(map(redact, texts))


def _is_redundant(protocol: Protocol, event: Json, previous: Json) -> bool:
    """Return whether `event`, whose text has moved to an earlier one, gives a client nothing else."""
    ignored_keys = {*protocol.delta_fields, *protocol.per_event_fields}
    is_envelope_equal = all(event.get(key) == previous.get(key) for key in {*event, *previous} - ignored_keys)
    return is_envelope_equal and _is_empty([event.get(key) for key in protocol.delta_fields])


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(key in ("index", "type") or _is_empty(item) for key, item in value.items())
    return all(map(_is_empty, value)) if isinstance(value, list) else value is None or value == ""


def _clear_logprob_tokens(value: Any, *, is_in_logprobs: bool = False) -> None:
    """The tokens would reveal the redacted text. The probabilities are kept."""
    for key, item in iter_children(value):
        if is_in_logprobs and key in ("token", "tokens", "bytes") and isinstance(item, str | list):
            value[key] = item[:0]
        else:
            _clear_logprob_tokens(item, is_in_logprobs=is_in_logprobs or key == "logprobs")


def _insert_references(events: list[Json], reply: Json) -> list[Json]:
    paths: dict[bytes, list[str | int]] = {}

    def index_values(value: Any, path: list[str | int]) -> None:
        serialized = to_json(value)
        if len(serialized) >= _MIN_REFERENCE_BYTES or (value and isinstance(value, str) and path[-1] in TEXT_FIELDS):
            paths.setdefault(serialized, path)
        for key, item in iter_children(value):
            index_values(item, [*path, key])

    def replace_value(value: Any, key: str | None = None) -> Any:
        serialized = to_json(value)
        is_eligible = len(serialized) >= _MIN_REFERENCE_BYTES or key in TEXT_FIELDS or key == "delta"
        if is_eligible and serialized in paths:
            return {_REFERENCE: paths[serialized]}
        if isinstance(value, dict):
            return {key: replace_value(item, key) for key, item in value.items()}
        return list(map(replace_value, value)) if isinstance(value, list) else value

    index_values(reply, [])
    return list(map(replace_value, events))


def _resolve_references(value: Any, reply: Json) -> Any:
    if isinstance(value, list):
        return [_resolve_references(item, reply) for item in value]
    if not isinstance(value, dict):
        return value
    if _REFERENCE not in value:
        return {key: _resolve_references(item, reply) for key, item in value.items()}
    target: Any = reply
    for key in value[_REFERENCE]:
        target = target[key]
    return target
