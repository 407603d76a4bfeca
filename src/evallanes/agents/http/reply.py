"""Reads the answer, the tool calls and the cost from an `http` agent's reply."""

from contextlib import suppress
from typing import Any, NamedTuple

from evallanes.agents.base import AgentError
from evallanes.common.json_codec import decode_json
from evallanes.common.money import to_pico
from evallanes.common.text import to_text
from evallanes.results.causes import Cause
from evallanes.results.events import Event, create_answer_event

STREAMED_ANSWER_KEY = "streamed_answer"
"""Marks a reply that was assembled from a stream. The candidate's paths were applied to its events."""
_DEFAULT_ANSWER_PATHS = ("answer", "output", "response", "reply", "text", "content", "choices.0.message.content")
_MAX_COST_USD = 1_000_000


class ReplyPaths(NamedTuple):
    """Dotted paths into a reply, or into each event of a stream. None selects the default paths."""

    answer: str | None = None
    tool_calls: str | None = None
    cost_usd: str | None = None


class HttpReply:
    """A reply's decoded `body`, with the `paths` of its parts."""

    def __init__(self, body: Any, paths: ReplyPaths) -> None:
        self.body = body
        is_streamed = isinstance(body, dict) and STREAMED_ANSWER_KEY in body
        self._paths = ReplyPaths(STREAMED_ANSWER_KEY) if is_streamed else paths

    def read_cost(self) -> int | None:
        """Return the reported cost in picodollars, or None."""
        usd = get_at_path(self.body, self._paths.cost_usd or "cost_usd")
        return to_pico(usd) if type(usd) in (int, float) and 0 <= usd <= _MAX_COST_USD else None

    def read_answer(self) -> Any:
        """Return the answer, as text or JSON data. Raises `AgentError` if there is none."""
        body, path = self.body, self._paths.answer
        if path is None and not isinstance(body, dict | list):
            return body
        # Never default to the entire reply: an echoed prompt or an error message could satisfy a check.
        for answer_path in _DEFAULT_ANSWER_PATHS if path is None else [path]:
            if (answer := get_at_path(body, answer_path)) is not None:
                return answer
        detail = f"set 'answer' to the answer's path, or to '.' for all of this reply: {to_text(body)[:2000]}"
        raise AgentError(Cause.NO_ANSWER, detail)

    def read_answer_event(self) -> Event:
        """Return the answer as a message event. Raises `AgentError` if there is none."""
        answer = self.read_answer()
        return create_answer_event(to_text(answer), is_data=not isinstance(answer, str))

    def read_tool_calls(self) -> list[Event]:
        """Return the reported tool calls. Raises `AgentError` if they are malformed."""
        body, path = self.body, self._paths.tool_calls
        calls = (
            get_at_path(body, path)
            if path
            else get_at_path(body, "tool_calls") or get_at_path(body, "choices.0.message.tool_calls")
        )
        if calls is None and not path:
            return []
        # Ignoring an unparsable list would make every `tool_not_called` check pass.
        events = list(map(_parse_tool_call, calls)) if isinstance(calls, list) else [None]
        if None in events:
            raise AgentError(Cause.BAD_STREAM, f"the reply has no list of named calls at {path or 'tool_calls'}")
        return list(filter(None, events))


def parse_reply(text: str) -> Any:
    """Decode `text` only if it is a JSON object, list or string, so that an answer such as 1.10 is unchanged."""
    with suppress(ValueError):
        if isinstance(value := decode_json(text.encode(), allow_inf_nan=True), dict | list | str):
            return value
    return text


def get_at_path(value: Any, path: str) -> Any:
    """Return the item of `value` at the dotted `path`, or None. The path `.` is `value` itself."""
    try:
        for key in filter(None, path.split(".")):
            value = value[int(key)] if isinstance(value, list) else value[key]
    except LookupError, TypeError, ValueError:
        return None
    return value


def _parse_tool_call(call: Any) -> Event | None:
    call = get_at_path(call, "function") or call
    if not isinstance(name := call if isinstance(call, str) else get_at_path(call, "name"), str):
        return None
    arguments = get_at_path(call, "arguments") or get_at_path(call, "args") or get_at_path(call, "input") or {}
    arguments = parse_reply(arguments) if isinstance(arguments, str) else arguments
    return Event("tool_call", name=name, arguments=arguments if isinstance(arguments, dict) else None)
