"""AWS's binary event stream, in which Bedrock frames its streamed replies."""

import struct
from abc import abstractmethod
from base64 import b64decode, b64encode
from contextlib import suppress
from zlib import crc32

from pydantic_core import from_json, to_json

from evallanes.gateway.protocols.framing import Framing
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, Json

_PRELUDE = struct.Struct(">III")
"""The length of the frame, the length of its headers, and the checksum of those two."""
_CHECKSUM_BYTES = 4
_MAX_FRAME_BYTES = 24 * 2**20
# The size of a header's value by its type. Types 6 and 7 have a length prefix.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_STRING_TYPE = 7
_EXCEPTION_STATUSES = {
    "validationException": 400,
    "throttlingException": 429,
    "internalServerException": 500,
    "serviceUnavailableException": 503,
}


class _EventStream(Framing):
    """An exception frame corresponds to an event of type `error`."""

    content_type = "application/vnd.amazon.eventstream"

    def __init__(self) -> None:
        self._buffer = bytearray()

    def decode_chunk(self, chunk: bytes) -> list[bytes]:
        self._buffer += chunk
        events = []
        while frame := self._pop_frame():
            try:
                events.append(self._decode_frame(frame))
            except (*MALFORMED_ERRORS, RecursionError):
                raise ValueError("a frame has invalid headers or an invalid payload") from None
        return list(filter(None, events))

    def encode_event(self, payload: bytes) -> bytes:
        event = None
        with suppress(ValueError):
            event = from_json(payload)
        if isinstance(event, dict) and event.get("type") == "error":
            error = event["error"]
            names = (name for name, status in _EXCEPTION_STATUSES.items() if status == error.get("status_code"))
            headers = {":message-type": "exception", ":exception-type": next(names, "internalServerException")}
            return _build_frame(headers, to_json({"message": error.get("message")}))
        event_type, payload = self._wrap_event(event if isinstance(event, dict) else {}, payload)
        return _build_frame({":message-type": "event", ":event-type": event_type}, payload)

    @abstractmethod
    def _wrap_event(self, event: Json, payload: bytes) -> tuple[str, bytes]:
        """Return the type and the payload of the frame for `event`, which is empty if `payload` is not an object."""

    @abstractmethod
    def _unwrap_event(self, event_type: str, payload: Json) -> bytes:
        """Return the JSON text of the event in a frame; empty to skip the frame."""

    def _pop_frame(self) -> bytes | None:
        if len(self._buffer) < _PRELUDE.size:
            return None
        frame_bytes, header_bytes, checksum = _PRELUDE.unpack_from(self._buffer)
        min_frame_bytes = _PRELUDE.size + header_bytes + _CHECKSUM_BYTES
        if checksum != crc32(self._buffer[:8]) or not min_frame_bytes <= frame_bytes <= _MAX_FRAME_BYTES:
            raise ValueError("a frame has an invalid prelude")
        if len(self._buffer) < frame_bytes:
            return None
        frame = bytes(self._buffer[:frame_bytes])
        del self._buffer[:frame_bytes]
        if crc32(frame[:-_CHECKSUM_BYTES]) != int.from_bytes(frame[-_CHECKSUM_BYTES:]):
            raise ValueError("a frame has an invalid checksum")
        return frame

    def _decode_frame(self, frame: bytes) -> bytes:
        payload_start = _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
        headers = _parse_headers(frame[_PRELUDE.size : payload_start])
        payload = from_json(frame[payload_start:-_CHECKSUM_BYTES] or b"{}")
        if headers.get(":message-type", "event") == "event":
            return self._unwrap_event(headers[":event-type"], payload)
        name = headers.get(":exception-type") or headers.get(":error-code") or ""
        message = payload.get("message") or headers.get(":error-message")
        error = {"status_code": _EXCEPTION_STATUSES.get(name, 500), "type": name, "message": message}
        return to_json({"type": "error", "error": error})


class ConverseFraming(_EventStream):
    """The type of a frame is the `type` of its event."""

    def _wrap_event(self, event: Json, payload: bytes) -> tuple[str, bytes]:
        if "type" not in event:  # A client skips a frame whose type it does not know.
            return "contentBlockDelta", payload
        return event.pop("type"), to_json(event)

    def _unwrap_event(self, event_type: str, payload: Json) -> bytes:
        payload.pop("p", None)  # Padding of a random length.
        return to_json({"type": event_type, **payload})


class InvokeFraming(_EventStream):
    """Each `chunk` frame has one of the vendor's events, in base64."""

    def _wrap_event(self, event: Json, payload: bytes) -> tuple[str, bytes]:
        return "chunk", to_json({"bytes": b64encode(payload).decode()})

    def _unwrap_event(self, event_type: str, payload: Json) -> bytes:
        return b64decode(payload["bytes"]) if event_type == "chunk" else b""


def _parse_headers(data: bytes) -> dict[str, str]:
    """Return the headers in `data` that have string values."""
    headers, offset = {}, 0
    while offset < len(data):
        name_end = offset + 1 + data[offset]
        name, value_type, offset = data[offset + 1 : name_end].decode(), data[name_end], name_end + 1
        if (value_bytes := _VALUE_BYTES.get(value_type)) is None:
            value_bytes, offset = int.from_bytes(data[offset : offset + 2]), offset + 2
        if value_type == _STRING_TYPE:
            headers[name] = data[offset : offset + value_bytes].decode()
        offset += value_bytes
    return headers


def _build_frame(headers: dict[str, str], payload: bytes) -> bytes:
    header_data = b""
    for name, text in (headers | {":content-type": "application/json"}).items():
        value = text.encode()
        header_data += bytes([len(name), *name.encode(), _STRING_TYPE]) + len(value).to_bytes(2) + value
    lengths = struct.pack(">II", _PRELUDE.size + len(header_data) + len(payload) + _CHECKSUM_BYTES, len(header_data))
    frame = lengths + crc32(lengths).to_bytes(4) + header_data + payload
    return frame + crc32(frame).to_bytes(4)
