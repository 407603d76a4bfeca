"""The extension API of faults."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from random import Random
from typing import Protocol

from evallanes.agents.base import Agent, Assignment, Session
from evallanes.config.lane import ChaosSettings
from evallanes.config.steps import Step, When
from evallanes.config.suite import Scenario
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.results.causes import Cause
from evallanes.results.events import Observation


@dataclass(frozen=True, slots=True)
class FaultTarget:
    """The attempt into which a fault is injected."""

    agent: Agent
    scenario: Scenario
    observation: Observation
    settings: ChaosSettings
    random: Random
    """Seeded with the trial's name, so that the trial gets the same fault when it is run alone."""


@dataclass(frozen=True, slots=True)
class Invariant:
    """A property that must survive the fault. It is reported as a check called `name`, and can fail the trial."""

    name: str
    passed: bool
    detail: str = ""
    """What was observed instead. Private."""


class ConversationProtocol(Protocol):
    """The part of `execution.conversation.Conversation` that a fault may use."""

    session: Session

    async def run(self, prompt: str, steps: Sequence[Step] | None) -> None:
        """Run the conversation: `steps`, or only `prompt` if there are none."""

    def open(self, steps: Sequence[Step]) -> AbstractAsyncContextManager[None]:
        """Open the agent's session, which must support all `steps`."""

    async def take_step(self, step: Step) -> None:
        """Execute `step` once its condition is met."""

    async def wait_for(self, when: When) -> None:
        """Run the agent until the condition `when` is met."""

    async def wait_until_idle(self) -> str:
        """Wait until the agent is idle, and return its answer."""


def create_inapplicable_error(reason: str) -> TrialError:
    """Return the error that skips the trial because, for `reason`, the fault does not apply."""
    return TrialError(Cause.FAULT_INAPPLICABLE, reason)


class Fault:
    """The base class of faults. Each attempt gets one instance, whose hooks are called in the order of definition."""

    has_fired = False
    """Set when the fault is injected. An attempt that ends without it is INFRA."""

    def __init__(self, target: FaultTarget) -> None:
        """Raise `create_inapplicable_error(reason)` if the fault cannot apply to `target`."""
        self.target = target

    def install_hooks(self, assignment: Assignment) -> None:
        """Install hooks on `assignment`, just before the agent's session is created. May raise like `__init__`."""

    async def run_conversation(
        self, conversation: ConversationProtocol, prompt: str, steps: Sequence[Step] | None
    ) -> None:
        """Run the scenario's `prompt` or `steps`, or replacements, on `conversation`. May raise like `__init__`."""
        await conversation.run(prompt, steps)

    async def serve(
        self, source: ReplySource, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        """Intercept `request` on its way to `source`, the script or recording. Side calls are not intercepted."""
        return await source.serve(request, usage_meter, stream_writer)

    def is_cause_of_mismatch(self, request: Request) -> bool:
        """Return whether the fault is the reason why the recording has no reply to `request`."""
        return self.has_fired

    def is_expected_failure(self, cause: Cause) -> bool:
        """Return whether failing with `cause` is a correct reaction to the fault, so that only invariants count."""
        return False

    def evaluate_invariants(self, cause: Cause | None) -> Iterable[Invariant]:
        """Return the invariants. Called last, if the fault fired; `cause` is None if the attempt passed."""
        return ()
