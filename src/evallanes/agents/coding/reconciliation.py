"""Reconciles the events that a program reports for one turn with the gateway's log."""

import asyncio
import re
from collections import defaultdict, deque
from collections.abc import Iterable

from evallanes.agents.base import CAUSE_BY_FINISH_REASON, AgentError, Assignment
from evallanes.agents.coding.outcome import get_answer
from evallanes.agents.streams import StreamResult
from evallanes.gateway.types import LoggedCall, TrialError
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.results.causes import Cause
from evallanes.results.events import Event

_POLL_SECONDS = 0.05
_TRANSIENT_CAUSES = (Cause.OUTAGE, Cause.RATE_LIMITED, Cause.PROVIDER_STALLED)


class TurnReconciler:
    """Merges one turn's program events into the observation of `assignment`."""

    def __init__(self, assignment: Assignment, failed_command_pattern: re.Pattern[str] | None) -> None:
        self._channel = assignment.channel
        self._events = assignment.observation.events
        self._scenario_tools = {tool.name for tool in assignment.scenario.tools}
        self._first_call_index = len(self._channel.call_log)
        self._first_event_index = len(self._events)
        self._failed_command = failed_command_pattern
        self._failure_flags: defaultdict[str, deque[bool]] = defaultdict(deque)
        self._matched_reply_count = 0
        self._last_message: Event | None = None

    @property
    def _replies(self) -> list[LoggedCall]:
        return [call for call in self._channel.call_log[self._first_call_index :] if not call.is_side_call]

    def add_events(self, events: Iterable[Event]) -> None:
        """Add the program's `events` to the observation, except tool calls and results, which the gateway records."""
        for event in events:
            if event.kind == "message":
                self._last_message = event
                self._events.insert(self._find_message_index(event.text), event)
            elif event.kind == "tool_result":
                self._failure_flags[event.call_id].append(event.failed)
            elif event.kind != "tool_call":
                self._events.append(event)

    def _find_message_index(self, text: str) -> int:
        """Return the event index for the message `text`: before the tool calls of its reply, which usually exist by
        now.
        """
        replies, end = self._replies, len(self._events)
        for reply_index in range(self._matched_reply_count, len(replies)):
            if text.strip() in replies[reply_index].text:
                ends_reply = replies[reply_index].text.rstrip().endswith(text.rstrip())
                self._matched_reply_count = reply_index + 1 if ends_reply else reply_index
                call_indexes = [
                    index
                    for index, event in enumerate(self._events[self._first_event_index :], self._first_event_index)
                    if event.kind == "tool_call" and not event.parent_id
                ]
                previous_count = sum(reply.tool_call_count for reply in replies[:reply_index])
                return call_indexes[previous_count] if previous_count < len(call_indexes) else end
        # The gateway is still relaying this reply.
        self._matched_reply_count = len(replies) + 1
        return end

    def mark_failed_commands(self) -> None:
        """Set `failed` on tool results from the program's events, because most protocols have no such flag."""
        for event in self._events[self._first_event_index :]:
            if event.kind == "tool_result":
                if failures := self._failure_flags[event.call_id]:
                    event.failed |= failures.popleft()
                if self._failed_command and self._failed_command.match(event.text):
                    event.failed = True
        # Codex reports a command inside `exec` under an id of its own, so only the order can pair them.
        nested = [
            event
            for event in self._events[self._first_event_index :]
            if event.kind == "tool_result" and event.parent_id
        ]
        unpaired = [failed for failures in self._failure_flags.values() for failed in failures]
        for index, event in enumerate(nested):
            event.failed = unpaired[index] if len(unpaired) == len(nested) else event.failed or any(unpaired)

    async def wait_for_fatal_error(self) -> None:
        """Return once the gateway has an error that the program's retries, which can take minutes, cannot fix."""
        previous_error: TrialError | None = None
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            error = self._channel.error
            # A program may fix a rejected request, by compacting its history or dropping a feature.
            if error is None or error.cause is Cause.REQUEST_REJECTED:
                previous_error = None
            elif error.cause not in _TRANSIENT_CAUSES:
                return
            # The gateway cannot retry a stream that it has started to relay, so the program gets one retry. Offline,
            # failures are injected, and the program's handling of them is under test.
            elif self._channel.source.name == "live":
                if previous_error and previous_error is not error:
                    return
                previous_error = error

    def verify_answer(self, result: StreamResult, *, relays_replies: bool) -> str:
        """Return the answer of `result`, or raise `AgentError` if the gateway's log contradicts it.

        If `relays_replies`, the answer must be the model's text.
        """
        answer, replies = get_answer(result), self._replies
        if not replies and self._first_call_index and not (relays_replies and answer.strip()):
            return answer  # A later message, such as a duplicate, may need no model.
        if not replies:
            raise AgentError(Cause.NO_ANSWER, f"the model never replied; the program's output: {answer[:2000]}")
        last_reply = replies[-1]
        if cause := CAUSE_BY_FINISH_REASON.get(last_reply.finish):
            raise AgentError(cause)
        # A built-in tool's result appears only in the next request, so that request got no reply.
        tool_events = [event for event in self._events[self._first_event_index :] if event.kind.startswith("tool_")]
        results = [event for event in tool_events[-1:] if event.kind == "tool_result"]
        if last_reply.tool_call_count and results and (relays_replies or results[0].name not in self._scenario_tools):
            excerpt = strip_reasoning(answer)[:2000]
            raise AgentError(detail=f"the program abandoned its last request; its output: {excerpt}")
        return self._align_with_replies(answer, replies) if relays_replies else answer

    def _align_with_replies(self, answer: str, replies: list[LoggedCall]) -> str:
        """Return `answer` as it appears in `replies`. Some programs add a truncated reply, a banner or an error."""
        last_reply = replies[-1]
        if not last_reply.text.strip() and not last_reply.tool_call_count:
            answer = ""
        elif last_reply.text.strip() and answer.rstrip().endswith(last_reply.text.strip()):
            if self._last_message and self._last_message.text == answer:
                self._last_message.text = last_reply.text
            answer = last_reply.text
        elif not _is_from_replies(answer, replies):
            raise AgentError(detail=f"the program's answer is not the model's: {strip_reasoning(answer)[:2000]}")
        events = self._events[self._first_event_index :]
        self._events[self._first_event_index :] = [
            event for event in events if event.kind != "message" or _is_from_replies(event.text, replies)
        ]
        return answer


def _is_from_replies(answer: str, replies: list[LoggedCall]) -> bool:
    """Return whether `answer` comes from `replies`. Approximate, because a program may join parts or strip markup."""
    if any(answer.strip() in reply.text for reply in replies):
        return True
    reply_words = set(re.findall(r"\w+", " ".join(reply.text for reply in replies)))
    answer_words = re.findall(r"\w+", answer)
    return sum(word in reply_words for word in answer_words) * 2 >= len(answer_words)
