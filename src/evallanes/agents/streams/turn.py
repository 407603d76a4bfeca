"""The state of one turn, with the rules that are common to all stream formats."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from evallanes.agents.streams.errors import StreamErrorKind, require
from evallanes.results.events import Event

TurnOutcome = Literal["finished", "error", "cancelled", "no_answer"]
UsageScope = Literal["turn", "session", "last_request"]


@dataclass(frozen=True, slots=True)
class ReportedUsage:
    """Token counts as the program reports them. Charges come from the gateway's usage meter instead."""

    input_tokens: int
    """Includes cache reads and cache writes."""
    cached_tokens: int
    """Input tokens read from the cache."""
    output_tokens: int
    """Includes reasoning."""
    scope: UsageScope = "turn"
    """What the counts cover: the whole session for Codex, only the last request for OpenCode over ACP."""


@dataclass(frozen=True, slots=True)
class StreamResult:
    """How a turn ended, according to the program's stream."""

    outcome: TurnOutcome
    answer: str | None = None
    """Untrimmed; set if and only if `outcome` is `finished`."""
    session_id: str | None = None
    usage: ReportedUsage | None = None
    error: str | None = None
    """The program's fatal error message. Private, because it may quote the provider."""
    http_status: int | None = None


_HTTP_STATUS = re.compile(r"(?:^|status:? |API error:? \(?)([45]\d\d)\b", re.IGNORECASE)
_MAX_TYPE_NAME_LENGTH = 80


class Turn:
    """Collects events, pairs tool results with their calls, and tracks the answer and the outcome."""

    def __init__(self) -> None:
        self.outcome: TurnOutcome | None = None
        self.answer: str | None = None
        """The last message that no tool call or retry has followed."""
        self.usage: ReportedUsage | None = None
        self.error: str | None = None
        self.http_status: int | None = None
        self._events: list[Event] = []
        self._open_calls: dict[str, str] = {}

    def pop_events(self) -> list[Event]:
        """Return and clear the events added since the last call."""
        events, self._events = self._events, []
        return events

    def add_message(self, text: str) -> None:
        """Add a message with `text`, unless it is empty, and make it the answer."""
        if text:
            self._events.append(Event("message", text=text))
            self.answer = text

    def add_tool_call(self, call_id: str, name: str, arguments: dict[str, Any] | None) -> None:
        """Add a call to the tool `name` with `arguments`. `call_id` must not be open already."""
        # An id may be reused after its result: some models restart the numbering in each reply.
        require(not self.is_call_open(call_id), StreamErrorKind.OUT_OF_SEQUENCE)
        self._open_calls[call_id] = name
        self._events.append(Event("tool_call", name=name, call_id=call_id, arguments=arguments))
        self.answer = None

    def is_call_open(self, call_id: str) -> bool:
        """Return whether the tool call `call_id` has no result yet."""
        return call_id in self._open_calls

    def add_tool_result(self, call_id: str, text: str, *, failed: bool) -> None:
        """Add `text` as the result of the open call `call_id`; `failed` marks it as an error."""
        require(self.is_call_open(call_id), StreamErrorKind.RESULT_BEFORE_CALL)
        name = self._open_calls.pop(call_id)
        self._events.append(Event("tool_result", text=text, name=name, call_id=call_id, failed=failed))

    def add_generic_event(self, type_name: str) -> None:
        """Add an event of the unrecognized type `type_name`."""
        self._events.append(Event("generic", name=type_name[:_MAX_TYPE_NAME_LENGTH]))

    def add_warning(self, text: str) -> None:
        """Add a non-fatal error with `text`. Only a fatal error is marked `failed`."""
        self._events.append(Event("error", text=text))

    def add_retry(self, text: str) -> None:
        """Add the warning `text` and discard the answer, because the program repeats its request."""
        self.add_warning(text)
        self.answer = None

    def add_usage(self, *, uncached: int, cache_read: int, cache_write: int, output: int) -> None:
        """Add one request's input (`uncached`, `cache_read`, `cache_write`) and `output` tokens to `usage`."""
        previous = self.usage or ReportedUsage(0, 0, 0)
        self.usage = ReportedUsage(
            previous.input_tokens + uncached + cache_read + cache_write,
            previous.cached_tokens + cache_read,
            previous.output_tokens + output,
        )

    def reopen(self) -> None:
        """Clear the outcome, because the program continued after an apparent end."""
        self.outcome = self.answer = self.error = self.http_status = None

    def mark_completed(self) -> None:
        """End the turn normally, with or without an answer."""
        self.outcome = "finished" if self.answer else "no_answer"

    def mark_cancelled(self) -> None:
        """End the turn as cancelled."""
        self.outcome = "cancelled"

    def mark_failed(self, text: str, http_status: int | None = None) -> None:
        """End the turn with the fatal error `text`. If `http_status` is None, it is parsed from `text`."""
        if http_status is None and (match := _HTTP_STATUS.search(text)):
            http_status = int(match[1])
        self._events.append(Event("error", text=text, failed=True))
        self.outcome, self.error, self.http_status = "error", text, http_status
