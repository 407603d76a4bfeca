"""Connects a test function on pytest's thread with its conversation on the engine's event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Literal

from evallanes.common.text import to_text
from evallanes.execution.conversation import Conversation
from evallanes.planning.plan import Trial

_Job = Callable[[Conversation], Awaitable[Any]]


class TrialEndedError(BaseException):
    """Unwinds a test whose trial has ended. The engine records the cause, so catching this has no effect."""


@dataclass(frozen=True, slots=True)
class TestOutcome:
    """The outcome of one run of a test function."""

    kind: Literal["passed", "failed", "broken", "skipped"]
    line: int | None = None
    source: str = ""
    message: str = ""
    output: str = ""
    """pytest's full report. Private, like `source` and `message`."""
    exceptions: tuple[dict[str, Any], ...] = ()
    """See `WorkerError.exceptions`."""


@dataclass(frozen=True, slots=True)
class _JobResult:
    value: Any


class ThreadBridge:
    """Passes jobs and tool calls between the two threads for one attempt."""

    def __init__(self, trial: Trial, conversation: Conversation) -> None:
        self.trial = trial
        self.conversation = conversation
        self.has_sent_prompt = False
        self._loop = asyncio.get_running_loop()
        self._jobs: asyncio.Queue[_Job | None] = asyncio.Queue()
        self._outcome: asyncio.Future[TestOutcome] = self._loop.create_future()
        self._test_inbox: SimpleQueue[_JobResult | Callable[[], None] | None] = SimpleQueue()
        self._has_trial_ended = False
        self._tool_errors: list[BaseException] = []
        self.on_job_start: Callable[[], None] = lambda: None
        self.on_agent_idle: Callable[[], None] = lambda: None
        """Both are called on pytest's thread: before each job, and after one that leaves no turn in progress."""

    # On the engine's loop.

    async def serve_setup_jobs(self) -> TestOutcome | None:
        """Run the jobs that precede the first prompt. Return the test's outcome if it ends without sending one."""
        while job := await self._wait_for_job():
            if self.has_sent_prompt:
                self._jobs.put_nowait(job)
                return None
            self._test_inbox.put(_JobResult(await job(self.conversation)))
        return self._outcome.result()

    async def serve_jobs(self) -> TestOutcome:
        """Run the test's jobs until it ends."""
        while job := await self._wait_for_job():
            self._test_inbox.put(_JobResult(await job(self.conversation)))
        return self._outcome.result()

    async def _wait_for_job(self) -> _Job | None:
        """Time spent in the test is not charged to the agent."""
        meter = self.conversation.assignment.channel.usage_meter
        meter.begin_wait()
        try:
            return await self._jobs.get()
        finally:
            meter.end_wait()

    def end_trial(self) -> Awaitable[TestOutcome]:
        """Make the test's next call raise `TrialEndedError`, and return its pending outcome."""
        self._has_trial_ended = True
        self._test_inbox.put(None)
        return self._outcome

    async def call_tool(self, function: Callable[..., object], arguments: dict[str, Any]) -> str:
        """Call `function(**arguments)` on the test's thread, which owns its fixtures and is waiting for the agent."""
        result: asyncio.Future[str] = self._loop.create_future()

        def call_function() -> None:
            text = "Error: the tool failed."
            try:
                text = "ok" if (value := function(**arguments)) is None else to_text(value)
            except BaseException as error:
                self._tool_errors.append(error)
            self._call_on_loop(result.set_result, text)

        self._test_inbox.put(call_function)
        futures: list[asyncio.Future[Any]] = [result, self._outcome]
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        return result.result() if result.done() else "Error: the test has ended."

    # On pytest's thread.

    def run_job[ValueT](self, job: Callable[[Conversation], Awaitable[ValueT]]) -> ValueT:
        """Run `job` on the event loop and return its result, serving tool calls while waiting."""
        __tracebackhide__ = True
        if self._has_trial_ended:
            raise TrialEndedError
        self.on_job_start()
        self._call_on_loop(self._jobs.put_nowait, job)
        while callable(message := self._test_inbox.get()):
            message()
        if self.conversation.is_idle:
            self.on_agent_idle()
        if self._tool_errors:
            raise self._tool_errors.pop(0)
        if message is None:
            raise TrialEndedError
        value: ValueT = message.value
        return value

    def end_test(self, outcome: TestOutcome) -> None:
        """Pass the test's `outcome` to the event loop."""
        self._call_on_loop(self._set_outcome, outcome)

    def _set_outcome(self, outcome: TestOutcome) -> None:
        if not self._outcome.cancelled():
            self._outcome.set_result(outcome)
        self._jobs.put_nowait(None)

    def _call_on_loop[ValueT](self, function: Callable[[ValueT], None], argument: ValueT) -> None:
        with suppress(RuntimeError):  # The run was stopped, and its loop is closed.
            self._loop.call_soon_threadsafe(function, argument)
