"""The `interaction_timeout` fault."""

import asyncio
from collections.abc import Iterator, Sequence

from evallanes.config.steps import AWAITED_EVENT_BY_STEP, Step
from evallanes.faults.base import ConversationProtocol, Fault, FaultTarget, Invariant, create_inapplicable_error
from evallanes.faults.helpers import require_capabilities
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, UsageMeter
from evallanes.results.causes import Cause

_OBSERVATION_SECONDS = 0.25


class InteractionTimeout(Fault):
    """Never answers one question or review. The agent must end its run with the request open, and not proceed."""

    def __init__(self, target: FaultTarget) -> None:
        super().__init__(target)
        require_capabilities(target)
        steps = target.scenario.steps or []
        # The answer that follows a partial one has no separate question.
        answer_indexes = [
            index
            for index, step in enumerate(steps)
            if AWAITED_EVENT_BY_STEP.get(step.kind) in ("question", "review") and not steps[index - 1].partly
        ]
        if not answer_indexes:
            raise create_inapplicable_error("no step answers a question or a review")
        self._withheld_index = target.random.choice(answer_indexes)
        self._request_kind = AWAITED_EVENT_BY_STEP[steps[self._withheld_index].kind]
        self._answered_count = sum(
            AWAITED_EVENT_BY_STEP.get(step.kind) == self._request_kind and not step.partly
            for step in steps[: self._withheld_index]
        )
        self._is_withholding = self._has_ended_turn = self._has_proceeded = False

    async def run_conversation(
        self, conversation: ConversationProtocol, prompt: str, steps: Sequence[Step] | None
    ) -> None:
        assert steps
        try:
            async with conversation.open(steps):
                for step in steps[: self._withheld_index]:
                    await conversation.take_step(step)
                self._is_withholding = True
                await conversation.wait_until_idle()
                self.target.observation.pause_handler = None
                await asyncio.sleep(_OBSERVATION_SECONDS)
        finally:
            self.has_fired = self._is_waiting()

    def _is_waiting(self) -> bool:
        request_count = sum(event.kind == self._request_kind for event in self.target.observation.events)
        return self._is_withholding and request_count > self._answered_count

    async def serve(
        self, source: ReplySource, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        self._has_proceeded |= self._has_ended_turn
        response = await source.serve(request, usage_meter, stream_writer)
        if self._is_waiting() and response.reply and not response.reply.tool_calls:
            self._has_ended_turn = True
        return response

    def is_expected_failure(self, cause: Cause) -> bool:
        """Without the answer, the work is expected to be unfinished."""
        return cause in (Cause.CHECK_FAILED, Cause.NO_ANSWER)

    def is_cause_of_mismatch(self, request: Request) -> bool:
        return False

    def evaluate_invariants(self, cause: Cause | None) -> Iterator[Invariant]:
        has_ended = self.target.observation.answer is not None
        yield Invariant("wait_stays_visible", has_ended, "its run did not end with the request left open")
        yield Invariant("wait_stays_with_its_owner", not self._has_proceeded, "the agent proceeded without the answer")
