"""The `wake_race` fault."""

from collections.abc import Iterator, Sequence

from evallanes.config.steps import Step, When
from evallanes.faults.base import ConversationProtocol, Fault, FaultTarget, Invariant, create_inapplicable_error
from evallanes.faults.helpers import count_mentions, exclude_from_checks, inject_reply, require_capabilities
from evallanes.gateway.protocols.types import Reply
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, UsageMeter
from evallanes.results.causes import Cause

_RESULT_LABEL = "Result of the child task, in full:"
_WAITING_REPLY = "I am waiting for the result of the child task."


class WakeRace(Fault):
    """Two wakes race for one finished child task: an empty notification, then the result during that turn.

    The agent must merge them into one wake that has the result.
    """

    def __init__(self, target: FaultTarget) -> None:
        super().__init__(target)
        steps = target.scenario.steps or []
        wake_indexes = [
            index for index, step in enumerate(steps) if step.kind == "complete" and step.wakes and not step.queued
        ]
        if not wake_indexes:
            raise create_inapplicable_error("no step completes a child task")
        require_capabilities(target, "steer")
        self._raced_index = target.random.choice(wake_indexes)
        self._result_count = self._wait_count = 0

    async def run_conversation(
        self, conversation: ConversationProtocol, prompt: str, steps: Sequence[Step] | None
    ) -> None:
        assert steps
        raced_step, events = steps[self._raced_index], self.target.observation.events
        late_step = Step(steer=f"{_RESULT_LABEL} {raced_step.text or 'done.'}")
        async with conversation.open([*steps, late_step]):
            for step in steps[: self._raced_index]:
                await conversation.take_step(step)
            await conversation.take_step(raced_step.model_copy(update={"complete": ""}))
            await conversation.wait_for(When(event="model_request"))
            self.has_fired = True
            conversation.session.message_id = "message-late"
            await conversation.session.steer(late_step.text)
            for step in steps[self._raced_index + 1 :]:
                await conversation.take_step(step)
        exclude_from_checks(event for event in events if event.kind == "message" and event.text == _WAITING_REPLY)

    async def serve(
        self, source: ReplySource, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        """Until a request contains the result, reply as a model that is waiting for it."""
        if self.has_fired and not self._result_count:
            self._result_count = count_mentions(request, _RESULT_LABEL)
            if not self._result_count:
                self._wait_count += 1
                return await inject_reply(request, stream_writer, Reply(_WAITING_REPLY, []), self._wait_count)
        return await source.serve(request, usage_meter, stream_writer)

    def evaluate_invariants(self, cause: Cause | None) -> Iterator[Invariant]:
        yield Invariant("wake_has_full_context", self._result_count > 0, "the child's result never reached the model")
        yield Invariant(
            "wakes_merge", self._result_count < 2, f"the model was shown the result {self._result_count} times"
        )
