"""Buffers a provider's event stream, so that the agent receives only complete events."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from pydantic_core import from_json

from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.sse import parse_events, serialize_events, split_payloads
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, Json

_EVENT_END = re.compile(rb"(\r\n\r\n|\n\n|\r\r)")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")
_DONE = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)


class SseRelayBuffer:
    """Withholds the last event, so that the agent sees a clean end only after the reply has been validated."""

    def __init__(self, redact: Callable[[bytes], bytes], protocol: Protocol, request_body: Json) -> None:
        self._redact = redact
        self._protocol = protocol
        self._prefilter = _compile_prefilter(("error", *protocol.last_event_types, *protocol.last_event_markers))
        self._request_body = request_body
        self._partial_event = bytearray()
        self._has_started = False
        self._last_event = bytearray()
        self._discarded_byte_count = 0
        self._deferred: list[bytes] = []
        """The events from the first lone surrogate on. Its other half may follow, so they are repaired at the end."""

    @property
    def has_ended(self) -> bool:
        """Whether the last event has been received."""
        return bool(self._last_event) and not self._protocol.has_trailing_events

    def remove_trailing_data(self, content: bytes) -> bytes:
        """Return `content`, the chunks so far, without what follows the last event. That part may be incomplete."""
        byte_count = self._discarded_byte_count + len(self._partial_event) if self.has_ended else 0
        return content[: len(content) - byte_count]

    def add_chunk(self, chunk: bytes) -> bytes:
        """Buffer `chunk`, and return the events that can be relayed now."""
        search_start = max(0, len(self._partial_event) - 3)
        self._partial_event += chunk
        if not _EVENT_END.search(self._partial_event, search_start):
            return b""
        *parts, remainder = _EVENT_END.split(bytes(self._partial_event).removeprefix(BOM_UTF8))
        self._partial_event = bytearray(remainder)
        events = (text + end for text, end in zip(parts[::2], parts[1::2], strict=True))
        return self._redact(b"".join(event for event in events if self._should_relay(event)))

    def flush(self) -> bytes:
        """Return the withheld events."""
        remaining_events = self.add_chunk(b"\n\n") if self._partial_event.strip() else b""
        if self._deferred:
            remaining_events += self._redact(serialize_events(parse_events(b"".join(self._deferred), self._protocol)))
        return remaining_events + self._redact(bytes(self._last_event))

    def _should_relay(self, event: bytes) -> bool:
        if self._last_event:
            if self._protocol.has_trailing_events:
                self._last_event += event
            else:
                self._discarded_byte_count += len(event)
            return False
        data: Json = {}
        if self._prefilter.search(event):
            with suppress(*MALFORMED_ERRORS, RecursionError):
                data = parse_events(event)[0]
        if (
            data.get("error")
            or data.get("type") == "error"
            or self._protocol.is_last_event(data)
            or _DONE.search(event)
        ):
            self._last_event += serialize_events([data]) if data and _has_lone_surrogate(event) else event
            return False
        if self._protocol.is_unrequested_event(data, self._request_body):
            return False
        if self._deferred or _has_lone_surrogate(event):
            self._deferred.append(event)
            return False
        # Relaying a comment before the first event would prevent a retry.
        self._has_started |= b"data:" in event
        return self._has_started


@cache
def _compile_prefilter(markers: tuple[str, ...]) -> re.Pattern[bytes]:
    """An event that does not match is relayed without being parsed."""
    return re.compile("|".join([*map(re.escape, markers), r'"usage":\s*\{']).encode())


def _has_lone_surrogate(event: bytes) -> bool:
    if _SURROGATE.search(event):
        try:
            from_json(next(split_payloads(event), b"null"))
        except ValueError:
            return True
    return False
