"""Collects an attempt's frames and their interpretations, and produces a verified summary."""

import asyncio
import os
import re
import time
from binascii import b2a_base64
from collections.abc import Callable, Sequence
from hashlib import sha256

from evallanes.common.json_codec import encode_json
from evallanes.results.causes import Cause
from evallanes.results.events import Event
from evallanes.results.trace import ChannelName, Disposition, TraceSummary
from evallanes.trace.records import Direction, Frame, Interpretation, Record, Status
from evallanes.trace.storage import TraceDirectory, TraceFile
lazy from evallanes.trace.stream_tracer import StreamTracer

MAX_BYTES = 64 * 2**20

_STATUS_RESERVE_BYTES = 512
_FLUSH_INTERVAL_SECONDS = 2
_TRIAL_TOKEN = re.compile(rb"evallanes-[0-9a-f]{32}")


class Trace:
    """The trace of one attempt. No method raises, and none blocks for longer than one batch write."""

    def __init__(
        self,
        file: TraceFile,
        observed_events: list[Event],
        redact: Callable[[bytes], bytes],
        active_files: set[TraceFile],
    ) -> None:
        self.file = file
        self.observed_events = observed_events
        """The attempt's events, to which interpretations refer."""
        self.max_bytes = MAX_BYTES
        self.is_required = True
        """False after a fault has deliberately deleted the trace."""
        self.summary: TraceSummary | None = None
        """Set by `verify`, unless there was no frame."""
        self.frame_count = 0
        """The number of frames received, including those past `max_bytes`."""
        self.receipt_count = 0
        """The number of tool results that the agent's event stream has reported."""
        self.close_callbacks: list[Callable[[], None]] = []
        """Called before the trace is closed. Each interprets its pending frames."""
        self.redact = redact
        """Redacts secrets in JSON."""
        self._active_files = active_files
        self._sequences: dict[ChannelName, int] = {}
        self._event_ids: dict[int, tuple[int, Event]] = {}
        self._is_open = True
        self._is_recording = True
        """False after `max_bytes` is reached, or the trace is closed."""

    def create_stream_tracer(self, program: str) -> StreamTracer:
        """Return a tracer for one agent process. `program` names the stream's format, such as codex or acp."""
        return StreamTracer(self, program)

    def add_frame(self, channel: ChannelName, direction: Direction, transport: str, provider: str, raw: bytes) -> int:
        """Record `raw`, redacted, on `channel`, and return its id for `interpret_frame`.

        `transport` and `provider` must be constants of the harness, never text from an agent.
        """
        self.frame_count += 1
        if self._is_recording:
            raw, sequence = _TRIAL_TOKEN.sub(b"[key]", self.redact(raw)), self._sequences.get(channel, 0) + 1
            content = len(raw), sha256(raw).hexdigest(), b2a_base64(raw, newline=False).decode()
            self._append_record(
                Frame(channel, sequence, self.frame_count, time.time_ns(), direction, transport, provider, *content)
            )
        return self.frame_count

    def interpret_frame(
        self, channel: ChannelName, frame: int, disposition: Disposition, rule: str, events: Sequence[Event] = ()
    ) -> None:
        """Record the `disposition` of `frame` and the `events` that it produced. Call it once per frame.

        `rule` is a constant that names the reason.
        """
        if self._is_recording:
            event_ids, sequence = self._event_ids, self._sequences.get(channel, 0) + 1
            ids = (
                [event_ids.setdefault(id(event), (len(event_ids) + 1, event))[0] for event in events] if events else []
            )
            self._append_record(Interpretation(channel, sequence, frame, rule, disposition, ids))

    async def verify(self) -> None:
        """Close the trace, and set `summary` from the file. Later frames and calls change nothing."""
        if not self._is_open:
            return
        for callback in self.close_callbacks:
            callback()
        status_and_reason = ("complete", "ended") if self._is_recording else ("truncated", "cap")
        self._is_open = self._is_recording = False
        self._active_files.discard(self.file)
        for channel, last_sequence in self._sequences.items():
            self.file.append_line(
                encode_json(Status(channel, last_sequence + 1, last_sequence, *status_and_reason, os.urandom(8).hex()))
                + b"\n"
            )
        if self.frame_count:
            self.summary = await self.file.verify_contents()
            self.summary.receipts = self.receipt_count

    def invalidates_result(self, cause: Cause | None) -> bool:
        """Return whether the trace prevents scoring an attempt that ended with `cause` (None for a pass)."""
        is_unverified = self.summary is not None and not self.summary.verified and self.is_required
        return is_unverified and (cause is None or cause.outcome == "fail")

    def destroy(self) -> None:
        """Close the trace and delete its file."""
        self._is_open = self._is_recording = False
        self._active_files.discard(self.file)
        self.close_callbacks.clear()
        self.file.remove()

    def _append_record(self, record: Record) -> None:
        line = encode_json(record) + b"\n"
        if self.file.size + len(line) + _STATUS_RESERVE_BYTES > self.max_bytes:
            self._sequences.setdefault(record.channel, 0)
            self._is_recording = False
        else:
            self._sequences[record.channel] = record.seq
            self.file.append_line(line)


class TraceManager:
    """Creates the traces of one run, and flushes them periodically."""

    def __init__(self, redact: Callable[[bytes], bytes]) -> None:
        self._redact = redact
        self._directory = TraceDirectory()
        self._trace_count = 0
        self._active_files: set[TraceFile] = set()
        self._timer: asyncio.TimerHandle | None = None

    def create_trace(self, observed_events: list[Event]) -> Trace:
        """Create a trace of `observed_events`. Call it on the event loop; the caller must `destroy` the trace."""
        self._trace_count += 1
        file = TraceFile(self._directory, f"{self._trace_count}.jsonl")
        self._active_files.add(file)
        if self._timer is None:
            self._flush_periodically()
        return Trace(file, observed_events, self._redact, self._active_files)

    def close(self) -> None:
        """Stop flushing, and delete the directory."""
        if self._timer:
            self._timer.cancel()
        self._directory.remove()

    def _flush_periodically(self) -> None:
        """Flush on a timer, so that a slow attempt's frames reach the disk while a fast one needs one write."""
        for file in self._active_files:
            file.flush()
        self._timer = asyncio.get_running_loop().call_later(_FLUSH_INTERVAL_SECONDS, self._flush_periodically)
