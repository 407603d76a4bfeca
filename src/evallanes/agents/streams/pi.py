"""Reads `pi -p --mode json`."""

from evallanes.agents.streams.base import StreamReader
from evallanes.agents.streams.errors import StreamErrorKind, require
from evallanes.agents.streams.fields import JsonFields

_EVENTS_BETWEEN_ATTEMPTS = ("agent_start", "agent_settled", "auto_retry_start")
_EVENTS_WITHIN_ATTEMPT = (
    "agent_end",
    "turn_start",
    "turn_end",
    "message_start",
    "message_update",
    "message_end",
    "tool_execution_start",
    "tool_execution_update",
    "tool_execution_end",
)
_IGNORED_EVENTS = ("auto_retry_end", "entry_appended")


class PiReader(StreamReader):
    """Reads Pi's events. Pi always exits with 0, so the last reply before `agent_settled` determines the outcome.

    Replies are repeated in `message_update`, `turn_end` and `agent_end`, so only `message_end` is read.
    """

    def __init__(self) -> None:
        super().__init__()
        self._is_in_attempt = False
        self._is_in_reply = False
        self._stop_reason: str | None = None
        self._error_message = ""

    def _read_event(self, event: JsonFields) -> None:
        kind = event.get_text("type")
        if kind == "session":
            self._start_session(event.get_text("id"))
        elif kind in _EVENTS_BETWEEN_ATTEMPTS:
            self._require_running()
            require(not self._is_in_attempt, StreamErrorKind.OUT_OF_SEQUENCE)
            self._read_between_attempts(kind, event)
        elif kind in _EVENTS_WITHIN_ATTEMPT:
            self._require_running()
            require(self._is_in_attempt, StreamErrorKind.BEFORE_START)
            self._read_within_attempt(kind, event)
        elif kind not in _IGNORED_EVENTS:
            self._turn.add_generic_event(kind)

    def _read_between_attempts(self, kind: str, event: JsonFields) -> None:
        if kind == "agent_start":
            self._is_in_attempt = True
        elif kind == "auto_retry_start":
            self._turn.add_retry(event.get_text("errorMessage"))
        elif event.get_optional("aborted", bool) or self._stop_reason == "aborted":
            self._turn.mark_cancelled()
        elif self._stop_reason == "error":
            self._turn.mark_failed(self._error_message)
        else:
            require(self._stop_reason is not None, StreamErrorKind.BEFORE_START)
            self._turn.mark_completed()

    def _read_within_attempt(self, kind: str, event: JsonFields) -> None:
        match kind:
            case "agent_end":
                require(not self._is_in_reply, StreamErrorKind.OUT_OF_SEQUENCE)
                self._is_in_attempt = False
            # Messages of other roles contain the system prompt, the tool definitions and echoes.
            case "message_start" if event.get_object("message").get_text("role") == "assistant":
                self._is_in_reply = True
            case "message_update":
                require(self._is_in_reply, StreamErrorKind.BEFORE_START)
            case "message_end" if event.get_object("message").get_text("role") == "assistant":
                require(self._is_in_reply, StreamErrorKind.BEFORE_START)
                self._is_in_reply = False
                self._read_reply(event.get_object("message"))
            case "tool_execution_start":
                self._turn.add_tool_call(
                    event.get_text("toolCallId"), event.get_text("toolName"), event.find_value("args", dict)
                )
            case "tool_execution_end":
                output = event.get_object("result").get_content_text()
                self._turn.add_tool_result(
                    event.get_text("toolCallId"), output, failed=event.get_required("isError", bool)
                )

    def _read_reply(self, message: JsonFields) -> None:
        usage = message.get_object("usage")
        self._turn.add_usage(
            uncached=usage.get_count("input"),
            cache_read=usage.get_count("cacheRead"),
            cache_write=usage.get_count("cacheWrite"),
            output=usage.get_count("output"),
        )
        message.get_required("content", list)
        text, self._stop_reason = message.get_content_text(), message.get_text("stopReason")
        self._error_message = message.get_optional("errorMessage", str) or "the model request failed"
        if self._stop_reason not in ("error", "aborted"):
            self._turn.add_message(text)
        self._turn.answer = text if self._stop_reason in ("stop", "length") else None
