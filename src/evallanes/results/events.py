"""The provider-neutral events of an attempt. They contain model text, so only their `Timeline` is published."""

import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import from_json

from evallanes.common.text import to_text
from evallanes.parsing.reasoning import may_contain_reasoning, strip_reasoning

EventKind = Literal[
    # The agent's input and output.
    "prompt",  # The agent receives a message that starts a turn. `name` is the kind of step.
    "message",
    "tool_call",
    "tool_result",
    "error",
    "generic",
    # A run lasts from the message that wakes the agent until it is idle. Steers and restarts are part of it.
    "run_started",  # `name` is the kind of step.
    "reply",  # A run's last message, if any.
    "run_ended",  # `name` is finished, cancelled, or overran if it continued after a cancel. Absent after a crash.
    # The agent's requests. `name` is the tool.
    "question",
    "review",
    "child_task",
    "permission_request",
    "raised",  # Emitted by a tool, with a `name` that the scenario defines.
    # The effects of steps.
    "answer",  # `name` is partial or full.
    "approval",
    "rejection",
    "child_done",
    "wake",  # Each delivery of one of the four above to an idle agent. `name` is the kind of step.
    "permission",  # `name` is once, session or deny.
    "steer",  # Each delivery. `name` is active or queued.
    "cancel",
    "restart",  # `name` is running or idle.
]
BreakpointKind = Literal["model_request", "model_reply", "tool_call"]
"""The points at which an agent can be paused: before a model request, and between a tool's effect and its result.

"model_reply" is only a notification, because a streamed reply has already been delivered.
"""


ANY_TOOL = "*"
_ROLE_BY_KIND = {"prompt": "user", "steer": "user", "reply": "assistant"}


class TurnInterruptedError(Exception):
    """Raised at a breakpoint whose turn was cancelled or restarted. Nothing awaits the paused operation any more."""


@dataclass(slots=True)
class Event:
    """One event of an attempt. Hidden reasoning is never recorded as an event."""

    kind: EventKind
    text: str = ""
    name: str = ""
    """The tool's name or, for a generic event, the agent's name for the event type."""
    call_id: str = ""
    arguments: dict[str, Any] | None = None
    """None when a tool call's arguments were not a JSON object. A first prompt lists its `attachments` here.

    An answer's message has the `metadata` that a function agent set.
    """
    failed: bool = False
    at: float = field(default_factory=time.time, compare=False, repr=False)
    """The time at which the event was observed, in seconds since the epoch."""
    parent_id: str = ""
    """For a call nested in a wrapper tool such as Codex's `exec`, and its result: the wrapper's `call_id`."""
    certainty: Literal["exact", "partial", "possible"] = "exact"
    """How much is known of a nested call. `partial`: it has more arguments, computed at run time.

    `possible`: it also ran any number of times, including zero; `name` is `ANY_TOOL` if the name is computed too.
    """

    @property
    def is_redundant(self) -> bool:
        """Whether other events imply this one: a run's last message is its reply, and a prompt starts a run."""
        return self.kind in ("reply", "run_started") or (self.kind == "run_ended" and self.name == "finished")

    def strip_reasoning(self) -> Event:
        """Return a copy without inline reasoning, or this event if it has none. A reply with a `name` is a tool's."""
        if self.kind != "message" and (self.kind != "reply" or self.name):
            return self
        text = strip_reasoning(self.text)
        return self if text == self.text else copy.replace(self, text=text)

    @property
    def display_text(self) -> str:
        """The text to display in a transcript."""
        if self.kind == "prompt" and self.arguments:
            return "\n".join([self.text, *(f"[attachment {name}]" for name in self.arguments["attachments"])])
        return f"{self.name}({to_text(self.arguments)})" if self.kind == "tool_call" else self.text or self.name


def create_answer_event(answer: str, *, is_data: bool, metadata: dict[str, Any] | None = None) -> Event:
    """Return the message event of `answer`. Its `name` is "data" if `answer` is the JSON text of returned data."""
    return Event("message", answer, "data" if is_data else "", arguments=metadata)


@dataclass(slots=True)
class Observation:
    """The events and the final answer of an attempt."""

    events: list[Event] = field(default_factory=list)
    answer: str | None = None
    """The last run's reply, untrimmed; None until the agent has finished, and empty if that run was cancelled."""
    pause_handler: Callable[[BreakpointKind, str], Awaitable[None]] | None = field(
        default=None, compare=False, repr=False
    )
    """Called at each breakpoint. Set while the conversation has remaining steps."""

    @property
    def tool_calls(self) -> list[Event]:
        """The `tool_call` events, in order."""
        return self.filter_events("tool_call")

    @property
    def was_cancelled(self) -> bool:
        """Whether any run ended by cancellation."""
        return any(event.name == "cancelled" for event in self.filter_events("run_ended"))

    def filter_events(self, kind: EventKind) -> list[Event]:
        """Return the events of `kind`, in order."""
        return [event for event in self.events if event.kind == kind]

    def list_messages(self, first_messages: Sequence[dict[str, Any]] | None = None) -> list[dict[str, Any]]:
        """Return the conversation so far, with `role` and `content`. `first_messages` replace the first prompt."""
        messages = [
            {"role": _ROLE_BY_KIND[event.kind], "content": event.text}
            for event in self.events
            # A queued steer also has a prompt event, from its delivery.
            if event.kind in _ROLE_BY_KIND and (event.kind, event.name) != ("steer", "queued")
        ]
        return [*first_messages, *messages[1:]] if first_messages else messages

    def strip_reasoning(self) -> Observation:
        """Return a copy without inline reasoning, or this observation if it has none."""
        if not may_contain_reasoning("".join([self.answer or "", *[event.text for event in self.events]])):
            return self
        answer = self.answer and strip_reasoning(self.answer)
        pairs = [(event, event.strip_reasoning()) for event in self.events]
        if answer == self.answer and all(original is stripped for original, stripped in pairs):
            return self
        return Observation([stripped for original, stripped in pairs if stripped is original or stripped.text], answer)

    async def pause_at(self, breakpoint_kind: BreakpointKind, tool: str = "") -> None:
        """Pause the agent at `breakpoint_kind` until any step that is due has run. Raises `TurnInterruptedError`."""
        if self.pause_handler:
            await self.pause_handler(breakpoint_kind, tool)


def parse_output(answer: str) -> Any:
    """Return `answer` parsed as JSON, else its text. An agent's returned data is serialized as its answer."""
    try:
        return from_json(answer, allow_inf_nan=answer.startswith(("{", "[")))
    except ValueError:
        return answer


StepKind = Literal["say", "answer", "steer", "approve", "reject", "allow", "deny", "cancel", "restart", "complete"]


Timeline = tuple[tuple[EventKind | Literal["tool_error", "left_out"], int], ...]
"""Pairs of event kind and milliseconds since the first event. For `left_out`, the number counts omitted events."""
_TIMELINE_EDGE_LENGTH = 20
_KINDS_OMITTED_FROM_TIMELINE = frozenset({"run_started", "run_ended", "reply", "generic"})


def build_timeline(events: list[Event]) -> Timeline:
    """Return the publishable timeline of `events`, omitting the middle of a long one."""
    entries: Timeline = tuple(
        [
            (
                "tool_error" if event.failed and event.kind == "tool_result" else event.kind,
                max(0, round(1000 * (event.at - events[0].at))),
            )
            for event in events
            if event.kind not in _KINDS_OMITTED_FROM_TIMELINE
        ]
    )
    if (omitted_count := len(entries) - 2 * _TIMELINE_EDGE_LENGTH) > 1:
        return (*entries[:_TIMELINE_EDGE_LENGTH], ("left_out", omitted_count), *entries[-_TIMELINE_EDGE_LENGTH:])
    return entries
