"""Encodes a recording as the JSON of its file, which diffs by line and has no duplicated content.

{"@lines": [...]}                 a text of several lines
{"@block": ID, "values": [...]}   a shared block, and the values that fill its gaps
{"@repeat": [CALL, FIRST, LAST]}  these messages of an earlier call, counted from 1
{"@delta": [CALL, MESSAGE, LINES], "suffix": TEXT}   that message, with TEXT after the first LINES of its longest text
{"@base64": TEXT}                 binary data

A key in the recorded traffic that starts with @ gets a second one.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

from msgspec import convert
from pydantic_core import to_json

from evallanes.common.json_codec import encode_json
from evallanes.gateway.protocols.registry import find_protocol
from evallanes.gateway.protocols.types import Json
from evallanes.recording.types import FORMAT_VERSION, RecordedCall, Recording, is_system_message, map_strings
lazy from evallanes.recording.message_deltas import apply_delta, find_delta
lazy from evallanes.recording.recorded_stream import pack_events, unpack_events
lazy from evallanes.recording.volatile import VOLATILE

MIN_SHARED_TEXT_LENGTH = 1000
MAX_MESSAGES = 100_000
MAX_DELTA_BYTES = 2**27
"""The total size of a recording's messages that are encoded as deltas."""
_GAP = "⟦⟧"
_CONTAINER_TYPES = frozenset({dict, list})
# The search for volatile values takes up to 1 s for each megabyte, and only saves space.
_MAX_SEARCHED_LENGTH = 200_000


class RecordingEncoder:
    """Encodes one recording. `store_block` stores a shared block and returns its id."""

    def __init__(self, store_block: Callable[[Any], str]) -> None:
        self._store_block = store_block
        self._message_locations: dict[bytes, tuple[int, int]] = {}
        self._histories: dict[int, list[bytes]] = {}
        self._blocks: dict[bytes, Json] = {}
        self._latest_messages: dict[int, tuple[int, Any]] = {}
        """For each index in a history, the latest long message there and the number of its call."""
        self._delta_bytes = 0

    def encode_recording(self, recording: Recording) -> Json:
        """Return the JSON document for `recording`."""
        header = {
            "setup": _encode_value(recording.setup),
            "clock": recording.clock and asdict(recording.clock),
            "given_dates": recording.given_dates,
            "folders": recording.folders,
            "redaction": recording.redaction,
            "is_declared_repeat": recording.is_declared_repeat,
            "outcome": recording.outcome,
            "answers": _encode_value(recording.answers),
        }
        calls = [self._encode_call(call, number) for number, call in enumerate(recording.calls, 1)]
        return {"format": FORMAT_VERSION, **{key: value for key, value in header.items() if value}, "calls": calls}

    def _encode_call(self, call: RecordedCall, number: int) -> Json:
        encoded = {
            field.name: value for field in fields(RecordedCall) if (value := getattr(call, field.name)) != field.default
        }
        encoded["request"] = {
            _escape_key(key): self._encode_field(call, key, value, number) for key, value in call.request.items()
        }
        if call.reply is not None:
            encoded["reply"] = _encode_value(call.reply)
            if isinstance(content := call.reply.get("bytes"), bytes):
                encoded["reply"]["bytes"] = {"@base64": b64encode(content).decode()}
                if len(content) >= MIN_SHARED_TEXT_LENGTH:
                    encoded["reply"]["bytes"] = {"@block": self._store_block(encoded["reply"]["bytes"])}
        if call.stream:
            encoded["stream"] = pack_events(call.stream)
        return encoded

    def _encode_field(self, call: RecordedCall, key: str, value: Any, number: int) -> Any:
        if protocol := find_protocol(call.protocol):
            if key == protocol.history_field and isinstance(value, list):
                return self._encode_history(value, number)
            if value and key in (*protocol.system_fields, *protocol.tool_fields):
                return self._encode_block(value)
        return _encode_value(value, self._encode_block)

    def _encode_history(self, items: list[Any], number: int) -> list[Any]:
        serialized = self._histories[number] = [to_json(item) for item in items]
        encoded: list[Any] = []
        index = 0
        while index < len(items):
            call_number, first = self._message_locations.get(serialized[index], (0, 0))
            if call_number:
                earlier_history, last = self._histories[call_number], first
                while last < len(earlier_history) and index < len(items) and earlier_history[last] == serialized[index]:
                    last, index = last + 1, index + 1
                encoded.append({"@repeat": [call_number, first + 1, last]})
            else:
                encoded.append(self._encode_message(items[index], number, index))
                index += 1
        self._message_locations |= {item: (number, index) for index, item in reversed(list(enumerate(serialized)))}
        return encoded

    def _encode_message(self, message: Any, number: int, index: int) -> Any:
        if is_system_message(message):
            return self._encode_block(message)
        if (size := len(self._histories[number][index])) >= MIN_SHARED_TEXT_LENGTH:
            base_number, base = self._latest_messages.get(index, (0, None))
            self._latest_messages[index] = number, message
            is_allowed = base_number and self._delta_bytes + size <= MAX_DELTA_BYTES
            if is_allowed and (delta := find_delta(base, message, MIN_SHARED_TEXT_LENGTH)):
                self._delta_bytes += size
                return {"@delta": [base_number, index + 1, delta[0]], "suffix": _encode_value(delta[1])}
        return _encode_value(message, self._encode_block)

    def _encode_block(self, value: Any) -> Json:
        """The block omits volatile values, so that trials whose prompts differ only in those share it."""
        values: list[str] = []

        def extract_value(volatile_value: str) -> str:
            values.append(volatile_value)
            return _GAP

        def insert_gaps(text: str) -> str:
            first, *rest = text.split(_GAP)
            is_searched = len(first) <= _MAX_SEARCHED_LENGTH
            template = VOLATILE.sub(lambda match: extract_value(match[0]), first) if is_searched else first
            return template + "".join(extract_value(_GAP) + insert_gaps(piece) for piece in rest)

        if (serialized := to_json(value)) not in self._blocks:
            block_id = self._store_block(_encode_value(map_strings(value, insert_gaps, include_keys=False)))
            self._blocks[serialized] = {"@block": block_id, "values": values} if values else {"@block": block_id}
        return self._blocks[serialized]


def decode_value(value: Any, load_block: Callable[[str], Any]) -> Any:
    """Resolve the @ keys in the parsed JSON `value`, which is modified. `load_block` returns a block by its id."""
    # Most values have no @ key, and serializing is faster than a traversal.
    return _resolve_keys(value, load_block) if b'"@' in encode_json(value) else value


def _resolve_keys(value: Any, load_block: Callable[[str], Any]) -> Any:
    if type(value) is list:
        return [_resolve_keys(item, load_block) if type(item) in _CONTAINER_TYPES else item for item in value]
    if type(value) is not dict:
        return value
    for key, item in value.items():
        if type(item) in _CONTAINER_TYPES:
            value[key] = _resolve_keys(item, load_block)
    return _decode_object(value, load_block) if "@" in "".join(value) else value


def _decode_object(json_object: Json, load_block: Callable[[str], Any]) -> Any:
    if "@lines" in json_object:
        return "\n".join(json_object["@lines"])
    if "@base64" in json_object:
        return b64decode(json_object["@base64"], validate=True)
    if "@block" in json_object:
        block = load_block(json_object["@block"])
        return _fill_gaps(block, json_object["values"]) if json_object.get("values") else block
    return {key.removeprefix("@"): value for key, value in json_object.items()}


def _fill_gaps(block: Any, values: list[str]) -> Any:
    remaining_values = list(reversed(values))

    def fill_text(text: str) -> str:
        first, *rest = text.split(_GAP)
        return first + "".join(remaining_values.pop() + piece for piece in rest)

    return map_strings(block, fill_text, include_keys=False)


def decode_recording(document: Json, load_block: Callable[[str], Any], *, include_streams: bool) -> Recording:
    """Return the recording in the parsed JSON `document`, which is modified. Raises one of `MALFORMED_ERRORS`."""
    decoder = _HistoryDecoder(load_block)
    calls = document.pop("calls")
    for number, call in enumerate(calls, 1):
        request, protocol = call["request"], find_protocol(call["protocol"])
        if protocol and type(items := request.get(protocol.history_field)) is list:
            request[protocol.history_field] = None  # The key keeps its position.
            request = call["request"] = _resolve_keys(request, load_block)
            request[protocol.history_field] = decoder.decode_history(items, number)
        else:
            call["request"] = decode_value(request, load_block)
        call["reply"] = decode_value(call.get("reply"), load_block)
        if "stream" in call:
            call["stream"] = unpack_events(call["stream"]) if include_streams else None
    return convert({"setup": {}, **decode_value(document, load_block), "calls": calls}, Recording)


class _HistoryDecoder:
    """Decodes the histories of one recording, whose items may refer to earlier ones."""

    def __init__(self, load_block: Callable[[str], Any]) -> None:
        self._load_block = load_block
        self._histories: dict[int, list[Any]] = {}
        self._delta_bytes = 0

    def decode_history(self, items: list[Any], number: int) -> list[Any]:
        history: list[Any] = []
        for item in items:
            if type(item) is dict and "@repeat" in item:
                call_number, first, last = item["@repeat"]
                history += self._histories[call_number][first - 1 : last]
            elif type(item) is dict and "@delta" in item:
                history.append(self._decode_delta(item))
            else:
                history.append(decode_value(item, self._load_block))
            if len(history) > MAX_MESSAGES:
                raise ValueError(f"the history has more than {MAX_MESSAGES} messages")
        self._histories[number] = history
        return history

    def _decode_delta(self, item: Json) -> Any:
        call_number, message_number, line_count = item["@delta"]
        base = self._histories[call_number][message_number - 1]
        message = apply_delta(base, line_count, decode_value(item["suffix"], self._load_block))
        self._delta_bytes += len(to_json(message))
        if self._delta_bytes > MAX_DELTA_BYTES:
            raise ValueError(f"the deltas expand to more than {MAX_DELTA_BYTES} bytes")
        return message


def _escape_key(key: str) -> str:
    return f"@{key}" if key.startswith("@") else key


def _encode_value(value: Any, store_block: Callable[[str], Json] | None = None) -> Any:
    if isinstance(value, str):
        if store_block and len(value) >= MIN_SHARED_TEXT_LENGTH:
            return store_block(value)
        return {"@lines": value.split("\n")} if "\n" in value else value
    if isinstance(value, list):
        return [_encode_value(item, store_block) for item in value]
    if isinstance(value, dict):
        return {_escape_key(key): _encode_value(item, store_block) for key, item in value.items()}
    return value
