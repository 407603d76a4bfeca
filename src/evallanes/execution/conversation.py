"""Drives an agent's session through a prompt, or through steps one at a time.

    conversation = Conversation(agent, assignment)
    await conversation.run(prompt, steps)            # or, one step at a time, and all in one task:
    async with conversation.open():
        await conversation.take_step(Step(say="Go."))
        await conversation.wait_for(When(event="tool_result", name="outline"))
        await conversation.take_step(Step(steer="Shorter."))
        answer = await conversation.wait_until_idle()

Between two calls the agent is paused at its next breakpoint, so no event is missed.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from evallanes.agents.base import Agent, AgentError, Assignment, Session, TurnCancelledError
from evallanes.config.steps import AWAITED_EVENT_BY_STEP, RESUME_MESSAGE, Step, When
from evallanes.gateway.environment_secrets import find_declared_secrets
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.timeout import ActiveTimeout
from evallanes.results.causes import Cause
from evallanes.results.events import Event, EventKind, StepKind
lazy from evallanes.execution.breakpoints import Breakpoints

CANCEL_TIMEOUT_SECONDS = 5
"""How long an agent stays paused after a cancel request. After that it is considered to have ignored the request."""
# The texts are sent to models, so recordings contain them.
_RESPONSE_EVENTS: dict[StepKind, tuple[EventKind, str]] = {
    "answer": ("answer", ""),
    "approve": ("approval", "Approved."),
    "reject": ("rejection", "Rejected."),
    "complete": ("child_done", "The child task is complete."),
}


class StepError(AgentError):
    """The agent does not support `step`, or never reached the event that `step` waits for."""

    def __init__(self, cause: Cause, step: StepKind | None, detail: str) -> None:
        super().__init__(cause, detail)
        self.step = step
        """Public, unlike `detail`."""


@dataclass(slots=True)
class _Message:
    kind: StepKind
    text: str
    id: str


def require_capabilities(agent: Agent, steps: Sequence[Step] | None) -> None:
    """Raise `StepError` if this kind of `agent` does not support one of `steps`. Does not start the agent."""
    for step in (steps or ())[1:]:
        if step.required_capability not in agent.abilities:
            raise _create_unsupported_error(step)


def _create_unsupported_error(step: Step) -> StepError:
    return StepError(Cause.STEP_UNSUPPORTED, step.kind, f"the agent does not support the step '{step.kind}'")


class Conversation:
    """One attempt's exchange with `agent`, whose session is created from `assignment`."""

    session: Session

    def __init__(self, agent: Agent, assignment: Assignment) -> None:
        self.seconds: float | None = None
        self.budget_seconds: float | None = None
        """The lane's time limit for this candidate."""
        self.default_timeout_seconds = agent.timeout_seconds
        self.user_handler: Callable[[Conversation], Awaitable[None]] | None = None
        """Set if the scenario has a simulated user. Runs that user's turns after the first message."""
        self.restart_hooks: list[Callable[[], Awaitable[None]]] = []
        """Called in each restart, after the agent is killed and before it is resumed."""
        self.redactor: SecretRedactor | None = None
        self.assignment = assignment
        self._agent = agent
        self._observation = assignment.observation
        self._timeout: ActiveTimeout | None = None
        self._turn: asyncio.Task[str] | None = None
        self._message_queue: deque[_Message] = deque()
        self._answered_event_ids: set[int] = set()
        """The questions, reviews and child tasks that were answered, by the `id()` of their event."""
        self._step_count = 0
        self._has_overrun = False
        self._answer = ""
        self._stop_outcome: Literal["cancelled", "overran"] | None = None
        """The outcome to record for the current run, once it has been asked to stop."""

    @cached_property
    def _breakpoints(self) -> Breakpoints:
        return Breakpoints(self._observation, {tool.name for tool in self.assignment.scenario.tools})

    @property
    def is_idle(self) -> bool:
        """Whether the agent has no turn in progress."""
        return self._turn is None

    def set_environment(self, overrides: Mapping[str, str | None]) -> None:
        """Apply `overrides` to the environment that the agent starts in, and redact their secrets from now on."""
        if self.redactor and overrides != self.assignment.environment:
            self.redactor.add_environment_secrets(find_declared_secrets(overrides))
        self.assignment.environment = overrides

    async def run(self, prompt: str, steps: Sequence[Step] | None = None) -> None:
        """Take `steps`, the first of which is `prompt`, or send only `prompt` if there are none."""
        if steps:
            async with self.open(steps):
                for step in steps:
                    await self.take_step(step)
            return
        self.session = self._agent.session(self.assignment)
        try:
            async with await self._start_session():
                self._begin_run(_Message("say", prompt, "message-1"))
                self._end_run(await self.session.send(prompt))
                self._observation.answer = self._answer
        finally:
            await self._close_session()

    @asynccontextmanager
    async def open(self, steps: Sequence[Step] = ()) -> AsyncIterator[None]:
        """Start a session that supports `steps`, and wait on exit until the agent is idle.

        On a timeout the block exits without an exception, and the error is set on the channel.
        """
        require_capabilities(self._agent, steps)
        has_started = False
        self.assignment.permission_handler = self._breakpoints.await_permission
        self._observation.pause_handler = self._breakpoints.pause_at
        self.session = self._agent.session(self.assignment)
        try:
            async with await self._start_session():
                try:
                    await self._require_steps(steps[1:])
                    has_started = True
                    yield
                    self._observation.answer = await self.wait_until_idle()
                finally:
                    await self._kill_turn()
                    self._observation.pause_handler = None
        finally:
            await self._close_session()
        if not has_started:
            raise AgentError(Cause.TIMEOUT, "the agent timed out before it reported its capabilities")
        if self._has_overrun:
            detail = f"the agent had not stopped {CANCEL_TIMEOUT_SECONDS} s after the cancel"
            raise StepError(Cause.STEP_NOT_REACHED, "cancel", detail)

    async def _start_session(self) -> ActiveTimeout:
        """Start `session`, and return the timeout of its turns."""
        await self.session.start()
        timeouts = (self.assignment.scenario.timeout or self._agent.candidate.timeout, self.budget_seconds)
        timeout_seconds = min(filter(None, timeouts), default=self.default_timeout_seconds)
        channel = self.assignment.channel
        self._timeout = ActiveTimeout(channel.usage_meter, timeout_seconds, channel.handle_timeout)
        return self._timeout

    async def _close_session(self) -> None:
        if self._timeout:
            self.seconds, self._timeout = self._timeout.get_elapsed_seconds(), None
        await self.session.close()

    async def take_step(self, step: Step) -> None:
        """Wait until `step` is due and take it. Raises `StepError`, or the agent's `AgentError`."""
        if self._step_count:
            await self._require_steps([step])
        self._step_count += 1
        message = _Message(step.kind, step.text, f"message-{self._step_count}")
        match step.kind:
            case "say":
                await self.wait_until_idle()
                self._message_queue += [message] * step.times
            case "steer":
                await self._send_steering(step, message)
            case "allow" | "deny":
                await self._decide_permission(step)
            case "cancel":
                await self._cancel_run(step)
            case "restart":
                await self._restart_agent(step, message)
            case _:
                await self._send_response(step, message)
        if step.sets:
            self.assignment.tool_executor.update_state(step.sets)
        # A tool call is observed before its permission request, and the next step may wait for that call.
        self._breakpoints.mark_step_done(keeps_events=step.required_capability == "permission")
        self._deliver_if_idle()

    async def wait_for(self, when: When, step: StepKind | None = None) -> None:
        """Run the agent until the event `when`, counted from the previous step, and pause it. Errors name `step`."""
        if when.event == "idle":
            await self.wait_until_idle()
        elif not await self._advance_until(lambda: bool(self._turn) and self._breakpoints.has_reached(when)):
            raise self._create_not_reached_error(step, when)

    async def wait_until_idle(self) -> str:
        """Run the agent until it is idle with no message queued, and return its last reply."""
        await self._advance_until(lambda: False)
        return self._answer

    async def _require_steps(self, steps: Sequence[Step]) -> None:
        """Raise `StepError` unless the started session supports `steps` after its first prompt."""
        for step in steps:
            if step.required_capability not in self._agent.abilities or await self.session.is_unsupported(
                step.required_capability
            ):
                raise _create_unsupported_error(step)

    def _create_not_reached_error(self, step: StepKind | None, when: When) -> StepError:
        ordinal = f"number {when.nth}" if when.nth > 1 else None
        awaited_event = " ".join(filter(None, (when.event, when.name, ordinal)))
        waiter = f"step {self._step_count} ({step})" if step else "the test"
        return StepError(Cause.STEP_NOT_REACHED, step, f"{waiter} waits for {awaited_event}, but the agent went idle")

    async def _advance_until(self, is_due: Callable[[], bool]) -> bool:
        """Run the agent until `is_due()` is true. Return False if it went idle first."""
        while True:
            self._breakpoints.changed.clear()
            self._collect_turn()
            if is_due():
                return True
            self._deliver_if_idle()
            if not self._turn:
                return False
            self._breakpoints.resume_agent()
            await self._breakpoints.changed.wait()

    async def _pause_running_agent(self, step: Step) -> None:
        if step.when:
            await self.wait_for(step.when, step.kind)
        elif not await self._advance_until(lambda: bool(self._turn) and self._breakpoints.is_paused):
            raise self._create_not_reached_error(step.kind, When(event="model_request"))

    async def _send_steering(self, step: Step, message: _Message) -> None:
        await self._pause_running_agent(step)
        for _ in range(step.times):
            self._add_event("steer", message.text, "queued" if step.queued else "active")
            if step.queued:
                self._message_queue.append(message)
            else:
                self.session.message_id = message.id
                await self.session.steer(message.text)

    async def _decide_permission(self, step: Step) -> None:
        when = step.when or When(event="permission_request")
        if when.nth > 1 or not self._breakpoints.find_permission_request(when.name):
            await self.wait_for(when, step.kind)
        self._breakpoints.resolve_permission(when.name, step.allow or "deny")

    async def _send_response(self, step: Step, message: _Message) -> None:
        when = step.when or When(event=AWAITED_EVENT_BY_STEP[step.kind])

        def list_unanswered_events() -> list[Event]:
            requests = filter(when.matches, self._observation.events)
            return [event for event in requests if id(event) not in self._answered_event_ids][when.nth - 1 :]

        await self._advance_until(lambda: step.queued and bool(list_unanswered_events()))
        if not (requests := list_unanswered_events()):
            raise self._create_not_reached_error(step.kind, when)
        if not step.partly:
            self._answered_event_ids.add(id(requests[0]))
        kind, prefix = _RESPONSE_EVENTS[step.kind]
        name = ("partial" if step.partly else "full") if kind == "answer" else requests[0].name
        self._observation.events.append(Event(kind, message.text, name, requests[0].call_id))
        if step.wakes:
            self._message_queue += [replace(message, text=" ".join(filter(None, (prefix, message.text))))] * step.times

    async def _cancel_run(self, step: Step) -> None:
        await self._pause_running_agent(step)
        self._add_event("cancel")
        self._message_queue.clear()
        if not self._turn:
            return
        self._stop_outcome = "cancelled"
        if not self.session.request_stop():
            await self._kill_turn()
            self._end_run("", self._stop_outcome)
        elif (await asyncio.wait([self._turn], timeout=CANCEL_TIMEOUT_SECONDS))[0]:
            self._breakpoints.resume_agent(interrupt=True)
            self._collect_turn()
        else:
            self._stop_outcome, self._has_overrun = "overran", True

    async def _restart_agent(self, step: Step, message: _Message) -> None:
        await self.wait_for(step.when or When(event="idle"), step.kind)
        was_running = self._turn is not None
        self._add_event("restart", name="running" if was_running else "idle")
        await self._kill_turn()
        await self.session.restart()
        for hook in self.restart_hooks:
            await hook()
        if was_running:
            self._start_turn(self._record_prompt(_Message("restart", message.text or RESUME_MESSAGE, message.id)))
        elif message.text:
            self._message_queue.append(message)

    def _deliver_if_idle(self) -> None:
        if self._message_queue and not self._turn:
            self._start_turn(self._begin_run(self._message_queue.popleft()))

    def _begin_run(self, message: _Message) -> str:
        self._stop_outcome = None
        if message.id != self.session.message_id:  # An agent may ignore a duplicate without replying.
            self._answer = ""
        if message.kind in _RESPONSE_EVENTS:
            self._add_event("wake", name=message.kind)
        self._add_event("run_started", name=message.kind)
        return self._record_prompt(message)

    def _record_prompt(self, message: _Message) -> str:
        paths = () if self.session.message_id else self.assignment.attachments
        arguments = {"attachments": [path.name for path in paths]} if paths else None
        self._observation.events.append(Event("prompt", message.text, message.kind, arguments=arguments))
        self.session.message_id = message.id
        return message.text

    def _start_turn(self, text: str) -> None:
        self._turn = asyncio.create_task(self.session.send(text))
        self._turn.add_done_callback(lambda _: self._breakpoints.changed.set())

    def _collect_turn(self) -> None:
        if not (self._turn and self._turn.done()):
            return
        turn, self._turn = self._turn, None
        if self._stop_outcome and isinstance(turn.exception(), TurnCancelledError):
            self._end_run("", self._stop_outcome)
        else:
            self._end_run(turn.result())

    async def _kill_turn(self) -> None:
        turn, self._turn = self._turn, None
        try:
            if turn:
                turn.cancel()
                await asyncio.gather(turn, return_exceptions=True)
        finally:
            self._breakpoints.resume_agent(interrupt=True)

    def _end_run(self, answer: str, outcome: str = "finished") -> None:
        self._answer = answer or self._answer
        if answer.strip():
            self._add_event("reply", answer)
        self._add_event("run_ended", name=outcome)

    def _add_event(self, kind: EventKind, text: str = "", name: str = "") -> None:
        self._observation.events.append(Event(kind, text, name))
