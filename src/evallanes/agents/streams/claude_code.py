"""Reads `claude -p --output-format stream-json --verbose`."""

from evallanes.agents.streams.base import StreamReader
from evallanes.agents.streams.errors import StreamErrorKind, require
from evallanes.agents.streams.fields import JsonFields

_TURN_EVENTS = ("assistant", "user", "result", "system/api_retry")
# These only preview or repeat the content of another line.
_REDUNDANT_EVENTS = ("stream_event", "system/status", "system/thinking_tokens", "system/permission_denied")


class ClaudeCodeReader(StreamReader):
    """Reads Claude Code's events. A finished background task starts another round, with its own `init` and `result`.

    Results may be deferred until the last round ends, so the run has ended when every round has a result.
    """

    def __init__(self) -> None:
        super().__init__()
        self._round_count = 0
        self._result_count = 0

    def _read_event(self, event: JsonFields) -> None:
        kind = event.get_text("type")
        if kind == "system":
            kind = f"system/{event.get_text('subtype')}"
        if kind == "system/init":
            self._require_same_session(event.get_text("session_id"))
            self._round_count += 1
            self._turn.reopen()
        elif kind in _TURN_EVENTS or kind in _REDUNDANT_EVENTS:
            self._require_running()
            self._require_same_session(event.get_text("session_id"))
            self._read_turn_event(kind, event)
        else:
            self._turn.add_generic_event(kind)

    def _read_turn_event(self, kind: str, event: JsonFields) -> None:
        match kind:
            case "assistant":
                self._read_reply(event)
            case "user":
                self._read_tool_results(event.get_object("message"))
            case "system/api_retry":
                self._turn.add_retry(event.get_optional("error", str) or "retrying")
            case "result":
                self._read_result(event)

    def _read_reply(self, event: JsonFields) -> None:
        message = event.get_object("message")
        # An API error appears as a reply from the model `<synthetic>`; the result repeats it.
        is_model_output = message.get_optional("model", str) != "<synthetic>" and not event.get_optional(
            "aborted", bool
        )
        for block in message.get_objects("content"):
            match kind := block.get_text("type"):
                case "text":
                    self._turn.add_message(block.get_text("text") if is_model_output else "")
                case "tool_use":
                    self._turn.add_tool_call(
                        block.get_text("id"), block.get_text("name"), block.find_value("input", dict)
                    )
                case "thinking" | "redacted_thinking":
                    pass
                case _:
                    self._turn.add_generic_event(f"assistant/{kind}")

    def _read_tool_results(self, message: JsonFields) -> None:
        # The rest of a user message is the program's own prompting.
        if message.find_value("content", str) is not None:
            return
        for block in message.get_objects("content"):
            if block.get_text("type") == "tool_result":
                failed = bool(block.get_optional("is_error", bool))
                self._turn.add_tool_result(block.get_text("tool_use_id"), block.get_content_text(), failed=failed)

    def _read_result(self, result: JsonFields) -> None:
        require(result.get_optional("result_index", int) in (None, self._result_count), StreamErrorKind.OUT_OF_SEQUENCE)
        self._result_count += 1
        # Only this usage covers the round: a reply's is provisional, and `modelUsage` spans the session.
        usage = result.get_object("usage")
        self._turn.add_usage(
            uncached=usage.get_count("input_tokens"),
            cache_read=usage.get_count("cache_read_input_tokens", optional=True),
            cache_write=usage.get_count("cache_creation_input_tokens", optional=True),
            output=usage.get_count("output_tokens"),
        )
        if self._result_count == self._round_count:
            self._end_turn(result)

    def _end_turn(self, result: JsonFields) -> None:
        subtype = result.get_text("subtype")
        if (result.get_optional("terminal_reason", str) or "").startswith("aborted"):
            self._turn.mark_cancelled()
        elif result.get_required("is_error", bool) or subtype != "success":  # An API failure has the subtype success.
            self._turn.mark_failed(_get_error_text(result) or subtype, result.get_optional("api_error_status", int))
        else:
            self._turn.answer = result.get_text("result")
            self._turn.mark_completed()


def _get_error_text(result: JsonFields) -> str:
    errors = result.get_optional("errors", list) or []
    require(all(isinstance(error, str) for error in errors), StreamErrorKind.WRONG_SHAPE)
    return result.get_optional("result", str) or "\n".join(errors)
