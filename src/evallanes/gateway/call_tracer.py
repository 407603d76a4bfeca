"""Writes the trace frames of one gateway call, and their interpretations."""

from collections.abc import Callable, Sequence

from pydantic_core import to_json

from evallanes.gateway.types import FrameRecorder, Request, Response, StreamWriter
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.results.events import Event
from evallanes.results.trace import Disposition
from evallanes.trace.sidecar import Trace


class CallTracer:
    """Traces one call. Request frames are interpreted immediately; reply frames when the attempt ends."""

    def __init__(self, trace: Trace, request: Request, claimed_event_ids: set[int]) -> None:
        """`claimed_event_ids` identifies the events that are already mapped to the attempt's earlier replies."""
        self._was_sent = False
        self._results: Sequence[Event] = ()
        self._trace = trace
        self._provider = request.protocol.name
        self._events = trace.observed_events
        self._claimed_event_ids = claimed_event_ids
        self._first_event_index = len(trace.observed_events)
        self._frames: list[int] = []
        self._reply_text = ""
        self._call_ids: list[str] = []

    def collect_tool_results(self) -> None:
        """Take the events added since this call began as the tool results in its request."""
        self._results = self._events[self._first_event_index :]

    def record_sent(self, payload: bytes, transport: str = "http") -> None:
        """Record the request `payload` of one try as a frame."""
        self.interpret_frames("rejected", "unfinished_reply")
        frame = self._trace.add_frame("gateway", "to_provider", transport, self._provider, payload)
        if self._results:
            self._trace.interpret_frame("gateway", frame, "mapped", "tool_results", self._results)
        else:
            self._trace.interpret_frame("gateway", frame, "generic", "request")
        self._was_sent = True

    def record_failure(self, body: object) -> None:
        """Record that the request `body` received no reply, and may not have been sent."""
        if not self._was_sent:
            frame = self._trace.add_frame("gateway", "to_provider", "local", self._provider, to_json(body))
            self._trace.interpret_frame("gateway", frame, "rejected", "not_sent")
        self.interpret_frames("rejected", "unfinished_reply")

    def record_received(self, raw: bytes, transport: str = "http") -> None:
        """Record the response bytes `raw` as a frame."""
        self._frames.append(self._trace.add_frame("gateway", "from_provider", transport, self._provider, raw))

    def interpret_frames(self, disposition: Disposition, rule: str, events: Sequence[Event] = ()) -> None:
        """Interpret the frames received so far as `disposition`, by `rule`."""
        for frame in self._frames:
            self._trace.interpret_frame("gateway", frame, disposition, rule, events)
        self._frames.clear()

    def record_response(self, response: Response, *, is_side_call: bool) -> None:
        """Record the final `response`, and interpret its frames or schedule their interpretation."""
        if not self._frames and (raw := response.to_bytes()):
            self.record_received(raw, "local")
        if response.status != 200:
            self.interpret_frames("operator_only", "error_status")
        elif (reply := response.reply) is None:
            self.interpret_frames("rejected", "unfinished_reply")
        elif is_side_call:
            self.interpret_frames("ignored", "side_call")
        else:
            self._reply_text, self._call_ids = reply.text, [call.id for call in reply.tool_calls]
            self._trace.close_callbacks.append(self._map_reply_to_events)

    def _map_reply_to_events(self) -> None:
        matched_events, reply_text, call_ids = [], self._reply_text, self._call_ids
        answer = strip_reasoning(reply_text).strip()
        for index in range(self._first_event_index, len(self._events)):
            if not (reply_text or call_ids):
                break
            event = self._events[index]
            if id(event) in self._claimed_event_ids:
                continue
            if reply_text and event.kind == "message" and event.text.strip() in (reply_text.strip(), answer):
                reply_text = ""
            elif event.kind == "tool_call" and event.call_id in call_ids:
                call_ids.remove(event.call_id)
            else:
                continue
            self._claimed_event_ids.add(id(event))
            matched_events.append(event)
        self.interpret_frames("mapped" if matched_events else "generic", "reply", matched_events)


class TracingStreamWriter:
    """Traces the stream that a script or a recording writes."""

    def __init__(self, tracer: FrameRecorder, stream_writer: StreamWriter) -> None:
        self._tracer = tracer
        self._stream_writer = stream_writer

    async def write(self, chunk: bytes) -> None:
        """Trace and forward `chunk`."""
        self._tracer.record_received(chunk, "local")
        await self._stream_writer.write(chunk)


class LineTracer:
    """Traces a provider's stream in complete lines, since a key split between frames would not be redacted."""

    def __init__(self, tracer: FrameRecorder, redact: Callable[[bytes], bytes]) -> None:
        self._tracer = tracer
        self._redact = redact
        self._buffer = bytearray()

    def add_chunk(self, chunk: bytes) -> None:
        """Buffer `chunk`, and trace the complete lines."""
        end = chunk.rfind(b"\n") + 1
        if end:
            self._buffer += chunk[:end]
            self.flush()
        self._buffer += chunk[end:]

    def flush(self) -> None:
        """Trace the buffered bytes."""
        if self._buffer:
            self._tracer.record_received(self._redact(bytes(self._buffer)))
            self._buffer.clear()
