"""Reads `opencode run --format json`."""

from dataclasses import dataclass, field

from evallanes.agents.streams.base import StreamReader
from evallanes.agents.streams.errors import InvalidEventError, StreamErrorKind, require
from evallanes.agents.streams.fields import JsonFields

_PART_TYPES = ("step_start", "text", "reasoning", "tool_use", "step_finish")
_FINAL_REASONS = ("stop", "length", "content-filter")
_REJECTION_PREFIX = "The user rejected permission"


@dataclass(slots=True)
class _Step:
    """One model request. Text is buffered until the reply is known to be complete."""

    message_id: str
    texts: list[str] = field(default_factory=list)
    called_tools: bool = False
    was_rejected: bool = False


class OpenCodeReader(StreamReader):
    """Reads OpenCode's parts. There is no final event: a run has ended if its last step has a terminal reason."""

    def __init__(self) -> None:
        super().__init__()
        self._step: _Step | None = None
        self._part_ids: set[str] = set()

    def _read_event(self, event: JsonFields) -> None:
        kind = event.get_text("type")
        if kind == "error":
            self._require_same_session(event.get_text("sessionID"))
            self._read_error(event.get_object("error"))
        elif kind in _PART_TYPES:
            self._require_same_session(event.get_text("sessionID"))
            self._read_part(kind, event.get_object("part"))
        else:
            self._turn.add_generic_event(kind)

    def _read_part(self, kind: str, part: JsonFields) -> None:
        require(part.get_text("id") not in self._part_ids, StreamErrorKind.OUT_OF_SEQUENCE)
        self._part_ids.add(part.get_text("id"))
        require(self._turn.outcome not in ("error", "cancelled"), StreamErrorKind.AFTER_END)
        if kind == "step_start":
            self._start_step(part.get_text("messageID"))
            return
        step = self._step
        if step is None or step.message_id != part.get_text("messageID"):
            raise InvalidEventError(StreamErrorKind.AFTER_END if self._turn.outcome else StreamErrorKind.BEFORE_START)
        if kind == "text":
            step.texts.append(part.get_text("text"))
        elif kind == "tool_use":
            self._read_tool(step, part)
        elif kind == "step_finish":
            self._finish_step(step, part)

    def _start_step(self, message_id: str) -> None:
        # A retry starts the same step again.
        require(self._step is None or self._step.message_id == message_id, StreamErrorKind.OUT_OF_SEQUENCE)
        self._step = _Step(message_id)
        # An apparently finished run continues after OpenCode compacts its history.
        self._turn.reopen()

    def _flush_message(self, step: _Step) -> None:
        self._turn.add_message("".join(step.texts))
        step.texts.clear()

    def _read_tool(self, step: _Step, part: JsonFields) -> None:
        call_id, state = part.get_text("callID"), part.get_object("state")
        status = state.get_text("status")
        require(status in ("completed", "error"), StreamErrorKind.WRONG_SHAPE)
        output = state.get_text("output" if status == "completed" else "error")
        self._flush_message(step)
        self._turn.add_tool_call(call_id, part.get_text("tool"), state.find_value("input", dict))
        # A command that exits non-zero still counts as completed.
        self._turn.add_tool_result(
            call_id, output, failed=status == "error" or bool(state.find_value("metadata.exit", int))
        )
        step.called_tools = True
        step.was_rejected |= status == "error" and output.startswith(_REJECTION_PREFIX)

    def _finish_step(self, step: _Step, part: JsonFields) -> None:
        self._step = None
        tokens, reason = part.get_object("tokens"), part.get_text("reason")
        self._turn.add_usage(
            uncached=tokens.get_count("input"),
            cache_read=tokens.get_object("cache").get_count("read"),
            cache_write=tokens.get_object("cache").get_count("write"),
            output=tokens.get_count("output") + tokens.get_count("reasoning"),
        )
        if step.called_tools:
            self._flush_message(step)
            self._turn.answer = None
            if step.was_rejected:
                self._turn.mark_completed()
        elif reason in _FINAL_REASONS:  # Otherwise the reply was truncated and OpenCode retries.
            self._flush_message(step)
            self._turn.mark_completed()

    def _read_error(self, error: JsonFields) -> None:
        name = error.get_text("name")
        if name == "MessageAbortedError":
            self._turn.mark_cancelled()
        else:
            self._turn.mark_failed(
                error.find_value("data.message", str) or name, error.find_value("data.statusCode", int)
            )
