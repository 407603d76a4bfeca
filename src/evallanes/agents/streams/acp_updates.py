"""Assembles the fragments that an ACP agent sends during one prompt into complete messages and tool calls."""

import re
from dataclasses import dataclass, field
from typing import Any

from evallanes.agents.streams.errors import StreamErrorKind, require
from evallanes.agents.streams.fields import JsonFields
from evallanes.agents.streams.turn import Turn

_ANSWER_STOP_REASONS = ("end_turn", "max_tokens", "refusal")
_TOOL_NAME = re.compile(r"[\w-]{1,64}")
# Adapters send these notices as if they were model output.
_PI_RETRY = re.compile(r"Retrying( \(attempt \d+/\d+, waiting \d+s\))?\.\.\.")
_PI_RETRY_END = "Retry finished, resuming."
_CODEX_WARNING = re.compile(r"Warning: .*\n\n", re.DOTALL)


@dataclass(slots=True)
class _ToolCall:
    """The state of a tool call, accumulated from its updates."""

    name: str
    titled_by_command: bool
    arguments: dict[str, Any] | None = None
    output: str = ""
    terminal_output: list[str] = field(default_factory=list)
    exited_non_zero: bool = False
    is_emitted: bool = False

    @classmethod
    def from_update(cls, update: JsonFields) -> _ToolCall:
        """Create a call from the first `update` that mentions it."""
        # A title is display text and may contain arguments, so it is used as the name only if it looks like one.
        name, title = update.get_optional("name", str), update.get_optional("title", str) or ""
        is_terminal_call = any(item.get_text("type") == "terminal" for item in _get_content_items(update))
        if not name and not is_terminal_call and _TOOL_NAME.fullmatch(title):
            name = title
        return cls(name or update.get_optional("kind", str) or "other", titled_by_command=is_terminal_call)

    def apply_update(self, update: JsonFields) -> None:
        """Merge the arguments, output and exit code of `update`."""
        if (arguments := update.find_value("rawInput", dict)) is not None:
            self.arguments, self.titled_by_command = arguments, False
        elif self.titled_by_command and (title := update.get_optional("title", str)):
            self.arguments = {"command": title}
        blocks = [
            item.get_object("content") for item in _get_content_items(update) if item.get_text("type") == "content"
        ]
        self.output = "".join(map(_get_block_text, blocks)) or update.find_value("rawOutput", str) or self.output
        self.terminal_output.append(update.find_value("_meta.terminal_output.data", str) or "")
        # A command that exits non-zero may still count as completed.
        exit_code = update.find_value("rawOutput.metadata.exit", int) or update.find_value(
            "_meta.terminal_exit.exit_code", int
        )
        self.exited_non_zero |= bool(exit_code)


class PromptUpdateAssembler:
    """Converts one prompt's `session/update` notifications to events of `turn`."""

    def __init__(self, turn: Turn) -> None:
        self.cancel_requested = False
        self._turn = turn
        self._chunks: list[str] = []
        self._message_id: str | None = None
        self._calls: dict[str, _ToolCall] = {}
        self._finished_calls: set[str] = set()
        self._codex_failed = False
        self._codex_retried_error: str | None = None

    def read_update(self, kind: str, update: JsonFields) -> None:
        """Process one `update`, whose `sessionUpdate` field is `kind`."""
        match kind:
            case "agent_message_chunk":
                self._read_chunk(_get_block_text(update.get_object("content")), update.get_optional("messageId", str))
            case "tool_call":
                self._open_call(update)
                self._update_call(update)
            case "tool_call_update":
                self._update_call(update)
            case "session_info_update":
                self._read_codex_status(update)

    def read_permission_request(self, tool_call: JsonFields) -> None:
        """Register `tool_call`: some agents first mention a call in its permission request."""
        if tool_call.get_text("toolCallId") not in self._calls:
            self._open_call(tool_call).apply_update(tool_call)

    def emit_pending_calls(self, *, through: _ToolCall | None = None) -> None:
        """Emit the calls that were deferred while their arguments arrived, up to and including `through`."""
        for call_id, call in self._calls.items():
            if not call.is_emitted:
                call.is_emitted = True
                self._turn.add_tool_call(call_id, call.name, call.arguments)
            if call is through:
                break

    def end_prompt(self, reason: str) -> None:
        """End the turn according to ACP's stop `reason`."""
        self.emit_pending_calls()
        text = "".join(self._chunks).strip()
        # Regardless of the stop reason, the text of a cancelled prompt may be partial.
        if reason == "cancelled" or self.cancel_requested:
            self._turn.mark_cancelled()
        # codex-acp sends its fatal error as message text and ends the turn normally.
        elif self._codex_failed or text == self._codex_retried_error:
            self._turn.mark_failed(text or "the agent reported a system error")
        elif reason in _ANSWER_STOP_REASONS:
            self._flush_message()
            self._turn.mark_completed()
        else:
            self._turn.mark_failed(f"the agent stopped early: {reason}")

    def _read_chunk(self, text: str, message_id: str | None) -> None:
        if message_id is None and self._read_notice(text):
            return
        if message_id != self._message_id:
            self._flush_message()
            self._message_id = message_id
        self.emit_pending_calls()
        self._chunks.append(text)

    def _read_notice(self, text: str) -> bool:
        if _PI_RETRY.fullmatch(text):
            self._record_retry(text)
        elif _CODEX_WARNING.fullmatch(text):
            self._turn.add_warning(text.strip())
        else:
            return text == _PI_RETRY_END
        return True

    def _read_codex_status(self, update: JsonFields) -> None:
        if update.find_value("_meta.codex.error.willRetry", bool):
            self._record_retry(update.find_value("_meta.codex.error.message", str) or "retrying")
            self._codex_retried_error = update.find_value("_meta.codex.error.additionalDetails", str) or None
        elif update.find_value("_meta.codex.threadStatus.type", str) == "systemError":
            self._chunks.clear()
            self._codex_failed = True

    def _record_retry(self, notice: str) -> None:
        self._chunks.clear()
        self._turn.add_retry(notice)

    def _flush_message(self) -> None:
        self._turn.add_message("".join(self._chunks))
        self._chunks.clear()

    def _open_call(self, update: JsonFields) -> _ToolCall:
        self._flush_message()
        return self._calls.setdefault(update.get_text("toolCallId"), _ToolCall.from_update(update))

    def _update_call(self, update: JsonFields) -> None:
        call_id, status = update.get_text("toolCallId"), update.get_optional("status", str)
        if call_id not in self._calls:
            # Updates may follow a call's result.
            require(call_id in self._finished_calls, StreamErrorKind.RESULT_BEFORE_CALL)
            return
        call = self._calls[call_id]
        call.apply_update(update)
        is_finished = status in ("completed", "failed")
        if is_finished or (status == "in_progress" and call.arguments):
            self.emit_pending_calls(through=call)
        if is_finished:
            output = call.output or "".join(call.terminal_output)
            self._turn.add_tool_result(call_id, output, failed=status == "failed" or call.exited_non_zero)
            del self._calls[call_id]
            self._finished_calls.add(call_id)


def _get_content_items(update: JsonFields) -> list[JsonFields]:
    return update.get_objects("content") if update.get_optional("content", list) else []


def _get_block_text(block: JsonFields) -> str:
    return block.get_text("text") if block.get_text("type") == "text" else ""
