"""Traces an agent's event stream: each line is a frame, linked to the events parsed from it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic_core import from_json, to_json

from evallanes.results.events import Event
from evallanes.results.trace import ChannelName, Disposition
from evallanes.trace.records import Direction

_TOOL_CALL_UPDATES = ("tool_call", "tool_call_update")


class FrameSink(Protocol):
    """The part of `sidecar.Trace` that a `StreamTracer` writes to."""

    receipt_count: int
    close_callbacks: list[Callable[[], None]]
    redact: Callable[[bytes], bytes]

    def add_frame(self, channel: ChannelName, direction: Direction, transport: str, provider: str, raw: bytes) -> int:
        """See `Trace.add_frame`."""

    def interpret_frame(
        self, channel: ChannelName, frame: int, disposition: Disposition, rule: str, events: Sequence[Event] = ()
    ) -> None:
        """See `Trace.interpret_frame`."""


@dataclass(slots=True)
class _PendingFrame:
    """A frame whose disposition depends on a later frame."""

    frame: int
    events: list[Event]
    text: str = ""


@dataclass(slots=True)
class StreamTracer:
    """Traces the stream of one agent process."""

    _trace: FrameSink
    _program: str
    _chunks: list[_PendingFrame] = field(default_factory=list)
    _calls: dict[str, list[_PendingFrame]] = field(default_factory=dict)
    _requests: dict[str, _PendingFrame] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._trace.close_callbacks.append(self._interpret_pending_frames)

    def trace_line(self, line: bytes, parse_line: Callable[[bytes], list[Event]], *, sent: bool = False) -> list[Event]:
        """Record `line` as a frame, and return `parse_line(line)`. `sent` marks a line that is sent to the agent."""
        frame = self._trace.add_frame("agent", "to_provider" if sent else "from_provider", "stdio", self._program, line)
        try:
            events = parse_line(line)
        except Exception:
            self._trace.interpret_frame("agent", frame, "rejected", "flawed_stream")
            raise
        self._trace.receipt_count += sum(event.kind == "tool_result" for event in events)
        pending = _PendingFrame(frame, list(events))
        if self._program != "acp" or not self._track_acp_frame(pending, line):
            self._interpret_frame(pending)
        return events

    def trace_stderr(self, output: bytes) -> None:
        """Record the process's stderr `output` as one frame."""
        if output:
            # Redaction works on JSON, in which a secret with a quote or a line break is escaped.
            output = from_json(self._trace.redact(to_json(output.decode(errors="replace")))).encode()
            frame = self._trace.add_frame("stderr", "provider_stderr", "stdio", self._program, output)
            self._trace.interpret_frame("stderr", frame, "operator_only", "diagnostic")

    def _track_acp_frame(self, pending: _PendingFrame, line: bytes) -> bool:
        """ACP sends messages and tool calls in fragments. Return whether this frame was deferred."""
        for event in pending.events:
            self._attach_fragments(event)
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            return self._defer_if_fragment(pending, from_json(line))
        return False

    def _defer_if_fragment(self, pending: _PendingFrame, message: dict[str, Any]) -> bool:
        if "id" in message:
            return self._match_request(pending, message)
        update = message["params"]["update"]
        if update["sessionUpdate"] == "agent_message_chunk":
            pending.text = str(update["content"]["text"])
            self._chunks.append(pending)
            return True
        if update["sessionUpdate"] in _TOOL_CALL_UPDATES:
            call_id = update["toolCallId"]
            if not any(event.call_id == call_id for event in pending.events):
                self._calls.setdefault(call_id, []).append(pending)
                return True
        return False

    def _match_request(self, pending: _PendingFrame, message: dict[str, Any]) -> bool:
        """Defer a JSON-RPC request until its response shows whether it was rejected."""
        request = self._requests.pop(key := repr(message["id"]), None)
        if request and "error" in message:
            self._trace.interpret_frame("agent", request.frame, "rejected", "refused_request")
        elif request:
            self._interpret_frame(request)
        if "method" in message:
            self._requests[key] = pending
        return "method" in message

    def _attach_fragments(self, event: Event) -> None:
        if event.kind == "message":
            fragments, self._chunks = self._chunks, []
        else:
            fragments = self._calls.pop(event.call_id, [])
        for fragment in fragments:
            if fragment.text in event.text:
                fragment.events.append(event)
            self._interpret_frame(fragment)

    def _interpret_frame(self, pending: _PendingFrame) -> None:
        if any(event.kind != "generic" for event in pending.events):
            self._trace.interpret_frame("agent", pending.frame, "mapped", "typed_event", pending.events)
        elif pending.events:
            self._trace.interpret_frame("agent", pending.frame, "generic", "unknown_type", pending.events)
        else:
            self._trace.interpret_frame("agent", pending.frame, "ignored", "no_event")

    def _interpret_pending_frames(self) -> None:
        for fragments in (self._chunks, *self._calls.values(), self._requests.values()):
            for fragment in fragments:
                self._interpret_frame(fragment)
