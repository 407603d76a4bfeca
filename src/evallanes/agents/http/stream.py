"""Assembles an `http` agent's streamed reply: server-sent events, or lines of JSON."""

import re
from collections.abc import Iterator
from typing import Any

from evallanes.agents.base import AgentError
from evallanes.agents.http.reply import STREAMED_ANSWER_KEY, ReplyPaths, get_at_path, parse_reply
from evallanes.common.text import to_text
from evallanes.results.causes import Cause

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_DONE = "[DONE]"
_DELTA_PATHS = (
    *("choices.0.delta.content", "delta.text", "delta.content", "delta", "token.text", "token", "chunk"),
    *("text", "content", "message.content", "data"),
)
_ANSWER_PATHS = ("answer", "output", "response", "reply")
_FINISH_PATHS = ("choices.0.finish_reason", "finishReason", "delta.stop_reason", "done_reason")
# An event's type is its `type` or `event` field, else its SSE name, in lowercase with `_` between words.
_TEXT_TYPE = re.compile(
    r"(?!.*(tool|function|reasoning|thinking|thought|audio|refusal|user|input|status))"
    r"(|(.*_)?(message|data|delta|token|text|content|chunk|answer|response|output|assistant|stream))"
)
_END_TYPE = re.compile(
    r"done|end|stop|close|finish(ed)?|completed?|result|final(_(answer|response|output|result))?"
    r"|(message|stream|run|response)_(done|end|stop|finished|completed?)"
)
_ERROR_TYPE = re.compile(r"abort|((run|stream|response)_)?(error|failed)")
# The first events of the AI SDK, Anthropic, Responses and AG-UI formats, which all have an end event.
_START_TYPES = ("start_step", "text_start", "message_start", "response_created", "run_started")
_TOOL_CALL_TYPES = ("tool_input_available", "tool_call", "tool_use", "tool_start", "tool_call_start", "function_call")


def assemble_stream(text: str, paths: ReplyPaths, *, is_json_lines: bool, is_framed: bool) -> dict[str, Any]:
    """Return the reply in the stream `text`. Raises `AgentError` if it reports an error or is incomplete.

    `is_framed` is whether HTTP marked the end of the body. If not, only an end event shows that nothing was lost.
    """
    assembler = _StreamAssembler(paths, needs_end_event=not is_framed)
    events = (("", line) for line in text.split("\n") if line.strip()) if is_json_lines else _split_events(text)
    for name, data in events:
        if data.strip() == _DONE:
            assembler.has_ended = True
            break
        assembler.add_event(name, data)
    if is_json_lines and not (assembler.has_ended or isinstance(parse_reply(text.strip().rpartition("\n")[2]), dict)):
        raise AgentError(Cause.BAD_STREAM, "the stream's last line is not a JSON object")
    return assembler.build_reply(text)


def _split_events(text: str) -> Iterator[tuple[str, str]]:
    """Yield each event's name and data. The gateway's reader drops the names and whitespace that plain text needs."""
    name, data_lines = "", list[str]()
    *lines, partial_line = _LINE_BREAK.split(text.removeprefix("\ufeff"))
    for line in [*lines, partial_line] if partial_line else lines:
        field, _, value = line.partition(":")
        if not line:
            if name or data_lines:
                yield name, "\n".join(data_lines)
            name, data_lines = "", []
        elif field == "event":
            name = value.strip()
        elif field == "data":
            data_lines.append(value.removeprefix(" "))
    if data_lines and data_lines[-1].strip() == _DONE and len(data_lines) == 1:
        yield name, _DONE
    elif name or data_lines or partial_line.strip():
        raise AgentError(Cause.BAD_STREAM, "the stream ended inside an event; each event must end with a blank line")


class _StreamAssembler:
    def __init__(self, paths: ReplyPaths, *, needs_end_event: bool) -> None:
        self.has_ended = False
        self._needs_end_event = needs_end_event
        self._paths = paths
        self._steps: list[list[str]] = [[]]
        self._answer_data: Any = None
        self._last_path = ""
        self._tool_calls: list[Any] = []
        self._partial_calls: dict[str, list[str]] = {}
        """The fragments of the arguments of the latest call with each index."""
        self._streamed_calls: list[tuple[dict[str, str], list[str]]] = []
        self._cost_usd: Any = None

    def add_event(self, name: str, data: str) -> None:
        payload = parse_reply(data)
        fields = payload if isinstance(payload, dict) else {}
        declared_type = name if name == "error" else fields.get("type") or fields.get("event") or name
        event_type = re.sub(r"\W", "_", str(declared_type).lower())
        finish_reason = next(filter(None, (get_at_path(fields, path) for path in _FINISH_PATHS)), None)
        is_end = bool(_END_TYPE.fullmatch(event_type))
        is_text = bool(_TEXT_TYPE.fullmatch(event_type))
        has_error = (is_text or is_end) and (fields.get("error") or data.startswith("[ERROR]"))
        if has_error or finish_reason == "error" or _ERROR_TYPE.fullmatch(event_type):
            raise AgentError(detail=f"the stream reported an error: {data[:2000]}")
        if finish_reason in ("length", "max_tokens") or event_type == "response_incomplete":
            raise AgentError(Cause.TRUNCATED, "the stream reported that the reply was truncated")
        self._needs_end_event |= event_type in _START_TYPES or "choices" in fields or fields.get("done") is False
        if is_end or fields.get("done") is True:
            self.has_ended = True
        elif finish_reason and "choices" in fields:
            self.has_ended = finish_reason != "tool_calls"
        elif event_type in _START_TYPES:
            self.has_ended = False
        if event_type in ("start_step", "message_start"):
            self._steps.append([])
        elif event_type == "reset_step":
            self._steps[-1].clear()
        if self._paths.answer == ".":
            self._steps[-1] += [data] if is_text else []
        elif fields and (is_text or is_end or self._paths.answer):
            self._read_text(fields, is_end=is_end)
        elif is_text and not fields:
            self._steps[-1].append(payload if isinstance(payload, str) else data)
        self._read_tool_calls(event_type, fields)
        if (cost_usd := get_at_path(fields, self._paths.cost_usd or "cost_usd")) is not None:
            self._cost_usd = cost_usd

    def _read_text(self, fields: dict[str, Any], *, is_end: bool) -> None:
        custom_path = self._paths.answer
        for path in [custom_path] if custom_path else (*_DELTA_PATHS, *_ANSWER_PATHS):
            value = get_at_path(fields, path)
            if isinstance(value, str) and value:
                # A closing event may repeat the whole answer after its deltas.
                if is_end or (path in _ANSWER_PATHS and path != self._last_path):
                    self._steps = [[]]
                self._steps[-1].append(value)
                self._last_path = path
                return
            if value not in (None, "") and (custom_path or path in ("answer", "output")):
                self._answer_data = value
                return

    def _read_tool_calls(self, event_type: str, fields: dict[str, Any]) -> None:
        if (calls := get_at_path(fields, self._paths.tool_calls or "tool_calls")) is not None:
            self._tool_calls += calls if isinstance(calls, list) else [calls]
        elif event_type in _TOOL_CALL_TYPES:
            name = fields.get("toolName") or fields.get("toolCallName") or fields.get("tool") or fields.get("name")
            self._tool_calls.append({**fields, "name": name})
        elif event_type == "response_output_item_done" and get_at_path(fields, "item.type") == "function_call":
            self._tool_calls.append(fields["item"])
        elif get_at_path(fields, "content_block.type") == "tool_use":
            self._add_call_delta(fields.get("index"), get_at_path(fields, "content_block.name"), "")
        elif arguments := get_at_path(fields, "delta.partial_json"):
            self._add_call_delta(fields.get("index"), None, arguments)
        elif isinstance(deltas := get_at_path(fields, "choices.0.delta.tool_calls"), list):
            for delta in deltas:
                values = (get_at_path(delta, path) for path in ("index", "function.name", "function.arguments"))
                self._add_call_delta(*values)

    def _add_call_delta(self, index: Any, name: Any, arguments: Any) -> None:
        if name:
            self._tool_calls.append(call := {"name": name, "arguments": ""})
            self._partial_calls[str(index)] = fragments = list[str]()
            self._streamed_calls.append((call, fragments))
        if arguments and str(index) in self._partial_calls:
            self._partial_calls[str(index)].append(to_text(arguments))

    def build_reply(self, stream: str) -> dict[str, Any]:
        if self._needs_end_event and not self.has_ended:
            raise AgentError(Cause.BAD_STREAM, f"the stream has no end event, such as data: {_DONE}")
        for call, fragments in self._streamed_calls:
            call["arguments"] = "".join(fragments)
        answer = self._answer_data
        if answer is None and not (answer := "\n\n".join(filter(None, map("".join, self._steps)))):
            raise AgentError(Cause.NO_ANSWER, f"set 'answer' to the text's path in these events: {stream[:2000]}")
        return {STREAMED_ANSWER_KEY: answer, "tool_calls": self._tool_calls, "cost_usd": self._cost_usd}
