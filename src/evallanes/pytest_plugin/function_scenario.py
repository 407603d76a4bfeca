"""Adapts a test function to a scenario: its calls are the conversation, and its assertions are a check."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from evallanes.agents.base import AgentError
from evallanes.checks.base import Evidence
from evallanes.checks.expectation import Expectation
from evallanes.common.errors import DiagnosticCollector, SourceLocation
from evallanes.execution.conversation import Conversation
from evallanes.execution.python_scenario import PythonScenario
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.parsing.tables import Row
from evallanes.parsing.templates import Variables
from evallanes.parsing.yaml_loader import Node, create_node
from evallanes.planning.digests import compute_digest
from evallanes.planning.plan import Plan, Trial
from evallanes.pytest_plugin.marks import merge_function_marks
from evallanes.pytest_plugin.thread_bridge import TestOutcome, ThreadBridge
from evallanes.pyworker.process import WorkerError
from evallanes.results.causes import Cause
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import Event
from evallanes.results.transcript import Comparison
from evallanes.results.trial import CheckResult

_YAML_STYLE_KEYS = ("tools", "expect", "candidates", "thresholds", "user", "attachments")


class _LiteralNode(Node, frozen=True):
    """A node whose scripts and files are literal text, not templates, since Python has string formatting."""

    def get_child(self, key: str | int) -> Node:
        return Node.get_child(self, key) if key in _YAML_STYLE_KEYS else Node(None, self.location)


@dataclass(frozen=True, slots=True)
class _ParametrizedCases:
    """A parametrized test's cases, as a substitute for a dataset. Their values stay in pytest."""

    names: Sequence[str]

    def __getitem__(self, index: int) -> Row:
        return {}


class _Assertions(Expectation):
    def __init__(self) -> None:
        self.name, self.dimension = "assert", "outcome"
        self.test_outcome = TestOutcome("broken")
        """The outcome of the attempt in progress; a test has only one at a time."""

    async def grade(self, evidence: Evidence, variables: Variables) -> tuple[CheckResult, Comparison | None]:
        outcome = self.test_outcome
        if outcome.kind == "passed":
            return CheckResult(self.name, True, outcome.line), None
        failure_code = CheckFailureCode.ASSERTION if outcome.kind == "failed" else CheckFailureCode.GRADER_ERROR
        comparison = Comparison(outcome.source if outcome.kind == "failed" else "", outcome.message)
        summarize = evidence.summarize_exceptions
        raised = summarize(outcome.exceptions) if summarize and outcome.exceptions else None
        return CheckResult(self.name, False, outcome.line, failure_code, raised=raised), comparison


class _EarlyExitSource(ReplySource):
    """Accepts unused recorded calls after a test that stopped early, since the recording is not stale."""

    def __init__(self, source: ReplySource) -> None:
        self.name, self._source = source.name, source

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        return await self._source.serve(request, usage_meter, stream_writer)

    def close(self, error: TrialError | None) -> TrialError | None:
        close_error = self._source.close(error)
        return None if close_error and not error and close_error.cause is Cause.RECORDING_STALE else close_error


class FunctionScenario(PythonScenario):
    """A scenario that a test function drives."""

    schedule_test: Callable[[ThreadBridge], None]
    """Schedules the test function on pytest's thread."""

    def __init__(
        self,
        keys: dict[str, Any],
        cases: dict[str | None, pytest.Function],
        location: SourceLocation,
        plan: Plan,
        diagnostics: DiagnosticCollector,
    ) -> None:
        """`cases` is keyed by row name, or by None if the test has no rows."""
        self.functions = list(cases.values())
        path: Path = self.functions[0].path
        # The digest of the source is the prompt, so that an edit restarts the trend, as it does for YAML.
        source_digest = compute_digest(inspect.getsource(self.functions[0].function))
        node = _LiteralNode(create_node(keys | {"prompt": source_digest}, location).value, location)
        super().__init__(node, path, plan.resources, plan.row_spool, diagnostics)
        directories = (directory for directory in path.parents if directory.is_relative_to(plan.project.root))
        self.files.update(file for directory in directories if (file := directory / "conftest.py").is_file())
        self.row_marks = [merge_function_marks(function, self.get_marks(0)) for function in self.functions]
        self._assertions = _Assertions()
        self.expectations.insert(0, self._assertions)
        if names := [name for name in cases if name is not None]:
            self.dataset = _ParametrizedCases(names)  # type: ignore[assignment]

    async def run_conversation(self, trial: Trial, conversation: Conversation) -> None:
        assignment, has_started = conversation.assignment, False
        self.schedule_test(bridge := ThreadBridge(trial, conversation))
        try:
            # The agent starts at the first prompt, in the environment that the fixtures and the test have set up.
            if early_outcome := await bridge.serve_setup_jobs():
                _raise_if_ungradable(early_outcome, bridge)
            async with conversation.open():
                has_started = True
                outcome = self._assertions.test_outcome = await bridge.serve_jobs()
                _raise_if_ungradable(outcome, bridge)
                if outcome.kind != "passed":
                    assignment.channel.source = _EarlyExitSource(assignment.channel.source)
        except AgentError as error:
            if has_started or error.cause is not Cause.AGENT_CRASHED:
                raise
            raise AgentError(Cause.AGENT_NOT_STARTED, error.detail) from error
        finally:
            pending_outcome, task = bridge.end_trial(), asyncio.current_task()
            if task and not task.cancelling() and (output := (await pending_outcome).output):
                assignment.observation.events.append(Event("generic", output, "pytest"))


def _raise_if_ungradable(outcome: TestOutcome, bridge: ThreadBridge) -> None:
    if outcome.kind == "skipped":
        raise TrialError(Cause.NOT_APPLICABLE, outcome.message)
    if not bridge.has_sent_prompt:
        causes = {"passed": Cause.AGENT_UNUSED, "failed": Cause.CHECK_FAILED, "broken": Cause.GRADER_ERROR}
        raise TrialError(causes[outcome.kind], outcome.message) from WorkerError("", exceptions=outcome.exceptions)
