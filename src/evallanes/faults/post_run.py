"""The faults that are injected after the scenario's steps have finished."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from evallanes.config.steps import RESUME_MESSAGE, Step
from evallanes.faults.base import ConversationProtocol, Fault, FaultTarget, Invariant, create_inapplicable_error
from evallanes.faults.helpers import count_mentions, exclude_from_checks, inject_reply, require_capabilities
from evallanes.gateway.protocols.types import Reply
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, UsageMeter
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.results.causes import Cause


class PostRunFault(Fault, ABC):
    """The scenario's checks grade the steps, and the fault's invariants grade what follows them."""

    required_step: Step
    """A step that requires the same agent capability as the fault."""

    def __init__(self, target: FaultTarget) -> None:
        super().__init__(target)
        require_capabilities(target, self.required_step.required_capability)
        self.last_reply = ""
        self.requests: list[Request] = []
        self.called_tools: list[str] = []
        """Like `requests`, only since the fault fired."""

    @abstractmethod
    async def inject_fault(self, conversation: ConversationProtocol) -> None:
        """Inject the fault into `conversation`, in which the agent is idle."""

    async def run_conversation(
        self, conversation: ConversationProtocol, prompt: str, steps: Sequence[Step] | None
    ) -> None:
        steps, observation = steps or [Step(say=prompt)], self.target.observation
        async with conversation.open([*steps, self.required_step]):
            for step in steps:
                await conversation.take_step(step)
            answer = await conversation.wait_until_idle()
            # No step remains, so nothing would resume a paused agent.
            observation.pause_handler = None
            self.has_fired, first_event_index = True, len(observation.events)
            try:
                await self.inject_fault(conversation)
            finally:
                self.called_tools = [
                    event.name for event in observation.events[first_event_index:] if event.kind == "tool_call"
                ]
                exclude_from_checks(observation.events[first_event_index:])
        if observation.answer is not None:
            observation.answer = answer

    async def serve(
        self, source: ReplySource, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        if self.has_fired:
            self.requests.append(request)
            return await inject_reply(request, stream_writer, Reply("Noted.", []), len(self.requests))
        response = await source.serve(request, usage_meter, stream_writer)
        self.last_reply = strip_reasoning(response.reply.text) if response.reply else self.last_reply
        return response


class DuplicateDelivery(PostRunFault):
    """Delivers the last message again, with the same id. The agent must ignore it."""

    required_step = Step(say="Again.")

    def __init__(self, target: FaultTarget) -> None:
        super().__init__(target)
        if not target.agent.receives_message_ids:
            raise create_inapplicable_error(
                "the agent receives no message ids, so it cannot distinguish a duplicate from a repeat"
            )

    async def inject_fault(self, conversation: ConversationProtocol) -> None:
        events = reversed(self.target.observation.events)
        last_message = next(
            event for event in events if event.kind == "prompt" or (event.kind, event.name) == ("steer", "active")
        )
        await conversation.session.send(last_message.text)

    def evaluate_invariants(self, cause: Cause | None) -> Iterator[Invariant]:
        detail = f"the duplicate led to model calls ({len(self.requests)}) and tool calls ({len(self.called_tools)})"
        yield Invariant("message_has_one_effect", not (self.requests or self.called_tools), detail)


class StaleCheckpoint(PostRunFault):
    """Restarts the agent after its turn has finished. It must not repeat or forget that turn."""

    required_step = Step(restart=RESUME_MESSAGE)

    async def inject_fault(self, conversation: ConversationProtocol) -> None:
        await conversation.take_step(self.required_step)
        await conversation.wait_until_idle()

    def evaluate_invariants(self, cause: Cause | None) -> Iterator[Invariant]:
        has_last_reply = all(count_mentions(request, self.last_reply) for request in self.requests)
        detail = (
            f"it ran {', '.join(self.called_tools)}"
            if self.called_tools
            else "its history is missing the turn's last reply"
        )
        yield Invariant("finished_turn_stays_finished", has_last_reply and not self.called_tools, detail)
