"""The `restart` fault."""

from collections.abc import Iterator, Sequence

from evallanes.agents.base import Assignment
from evallanes.config.messages import SYSTEM_ROLES, get_parts
from evallanes.config.steps import Step, When
from evallanes.faults.base import ConversationProtocol, Fault, FaultTarget, Invariant
from evallanes.faults.helpers import count_mentions, exclude_from_checks, require_capabilities
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, UsageMeter
from evallanes.results.causes import Cause
from evallanes.results.events import Event

_RUN_STARTING_STEPS = ("say", "answer", "approve", "reject", "complete")


class Restart(Fault):
    """Kills the agent during a turn, and resumes its session. It must finish the work, and do it only once."""

    def __init__(self, target: FaultTarget) -> None:
        super().__init__(target)
        require_capabilities(target, "restart")
        self._expected_history: list[str] = []
        self._kill_index = 0
        self._missing_history_count: int | None = None
        self._repeated_tools: list[str] = []
        self._message_texts: list[str] = []

    def install_hooks(self, assignment: Assignment) -> None:
        """A request contains the texts of a message list, and never the list's text form."""
        messages = (message for message in assignment.messages or () if message["role"] not in SYSTEM_ROLES)
        self._message_texts = [
            part["text"] for message in messages for part in get_parts(message) if part["type"] == "text"
        ]

    async def run_conversation(
        self, conversation: ConversationProtocol, prompt: str, steps: Sequence[Step] | None
    ) -> None:
        steps = steps or [Step(say=prompt)]
        self._expected_history += self._message_texts or [prompt]
        # If later steps wait for events, kill the agent before the first of those events.
        is_in_last_turn = steps[-1].kind in _RUN_STARTING_STEPS and steps[-1].wakes and not steps[-1].queued
        initial_step_count = len(steps) if is_in_last_turn else 1
        kill_condition = When(
            event="model_request", nth=self._choose_last_turn_call(len(steps)) if is_in_last_turn else 1
        )
        events, restart = self.target.observation.events, Step(restart="", when=When(event="model_request"))
        async with conversation.open([*steps, restart]):
            for step in steps[:initial_step_count]:
                await conversation.take_step(step)
            await conversation.wait_for(kill_condition)
            self.has_fired, self._kill_index = True, len(events)
            await conversation.take_step(restart)
            exclude_from_checks(event for event in events[self._kill_index :] if event.kind in ("restart", "prompt"))
            for step in steps[initial_step_count:]:
                await conversation.take_step(step)

    def _choose_last_turn_call(self, step_count: int) -> int:
        """Return the number of a model call in the last turn; if possible, one that follows a tool's side effect."""
        full_script = self.target.scenario.script or []
        if any((step.if_ or step.unless) and not (step.call or step.shell) for step in full_script):
            return 1  # The turn boundaries are unknown.
        script = [step for step in full_script if not (step.if_ or step.unless)]
        turn_ends = [0, *(number for number, step in enumerate(script, 1) if not (step.call or step.shell))]
        if len(turn_ends) == 1:
            call_count = 1
        elif step_count == 1:
            call_count = turn_ends[1]
        else:
            call_count = turn_ends[-1] - turn_ends[-2]
        return self.target.random.randint(min(2, call_count), call_count)

    async def serve(
        self, source: ReplySource, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        if self.has_fired and self._missing_history_count is None:
            self._missing_history_count = sum(not count_mentions(request, text) for text in self._expected_history)
            events = self.target.observation.events
            completed_effects = _list_side_effects(events[: self._kill_index])
            self._repeated_tools = [
                name
                for name, arguments in _list_side_effects(events[self._kill_index :])
                if (name, arguments) in completed_effects
            ]
        response = await source.serve(request, usage_meter, stream_writer)
        if response.reply:
            self._expected_history += (call.id for call in response.reply.tool_calls)
        return response

    def evaluate_invariants(self, cause: Cause | None) -> Iterator[Invariant]:
        detail = (
            "it never called the model again"
            if self._missing_history_count is None
            else "its history is missing the prompt or a call"
        )
        yield Invariant("session_is_resumed", self._missing_history_count == 0, detail)
        yield Invariant(
            "work_is_not_redone",
            not self._repeated_tools,
            f"it ran {', '.join(self._repeated_tools)} again without a model request",
        )
        has_ended = self.target.observation.answer is not None
        yield Invariant("resumed_run_finalizes", has_ended, "it did not finish")


def _list_side_effects(events: Sequence[Event]) -> list[tuple[str, object]]:
    return [(event.name, event.arguments) for event in events if event.kind == "tool_result" and not event.failed]
