"""Stream framings. The gateway handles every stream as server-sent events, and converts at its two connections.

Redaction, tracing, faults and recordings therefore need no knowledge of other framings.
"""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

_LINE_SEPARATOR = re.compile("\x85|\u2028|\u2029".encode())


class Framing(ABC):
    """A framing other than server-sent events. An instance converts one stream, in one direction."""

    content_type: ClassVar[str]

    def decode_chunk(self, chunk: bytes) -> list[bytes]:
        """Return the JSON text of each event that the provider's `chunk` completes. An empty `chunk` is the end.

        Raises `ValueError` if the stream is corrupted.
        """
        raise ValueError(f"{self.content_type} is never requested from a provider")

    @abstractmethod
    def encode_event(self, payload: bytes) -> bytes:
        """Return the frame for the event `payload`, which is JSON text unless a fault corrupted it."""

    def encode_end(self) -> bytes:
        """Return the bytes that follow the last event of a complete stream."""
        return b""


class JsonLines(Framing):
    """One JSON object per line."""

    content_type = "application/x-ndjson"

    def __init__(self) -> None:
        self._partial_line = bytearray()

    def decode_chunk(self, chunk: bytes) -> list[bytes]:
        self._partial_line += chunk
        if chunk and b"\n" not in chunk:
            return []
        lines = bytes(self._partial_line).split(b"\n")
        self._partial_line = bytearray(lines.pop() if chunk else b"")
        return [line for line in map(bytes.strip, lines) if line]

    def encode_event(self, payload: bytes) -> bytes:
        # httpx, which Ollama's SDK uses, also ends a line at these characters.
        return _LINE_SEPARATOR.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), payload) + b"\n"


class JsonArray(Framing):
    """The items of one JSON array."""

    content_type = "application/json"

    def __init__(self) -> None:
        self._has_started = False

    def encode_event(self, payload: bytes) -> bytes:
        separator, self._has_started = b",\r\n" if self._has_started else b"[", True
        return separator + payload

    def encode_end(self) -> bytes:
        return b"]" if self._has_started else b"[]"
