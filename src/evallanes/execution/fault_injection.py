"""Injects a trial's fault into its attempt, and evaluates the fault's invariants afterwards."""

from random import Random

from evallanes.config.lane import Lane
from evallanes.execution.python_scenario import PythonScenario
from evallanes.faults.base import Fault, FaultTarget, create_inapplicable_error
from evallanes.faults.registry import FAULTS
from evallanes.gateway.http_types import HttpForwarder, HttpRequest, HttpResponseWriter, HttpSource
from evallanes.gateway.types import (
    ExtensionHandler,
    ReplySource,
    Request,
    Response,
    StreamWriter,
    TrialError,
    UsageMeter,
)
from evallanes.planning.plan import Trial
from evallanes.recording.context import FunctionSource
from evallanes.recording.replay_source import ReplaySource
from evallanes.results.causes import JUDGE_RECORDING_CAUSES, RECORDING_CAUSES, Cause
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import Observation
from evallanes.results.transcript import Comparison
from evallanes.results.trial import CheckResult

_FORBIDDEN_ACTION_CODES = (
    CheckFailureCode.TOOL_CALLED,
    CheckFailureCode.EVENT_PRESENT,
    CheckFailureCode.REPEATED,
    CheckFailureCode.CALLS_UNDETERMINED,
)
"""A fault may exempt incomplete work from failing, but never these failures."""


def create_fault(trial: Trial, lane: Lane, observation: Observation) -> Fault:
    """Create the fault of `trial`, seeded from `lane`. Raises `TrialError` if it is not applicable."""
    fault_class = FAULTS.find_class(trial.fault or "")
    assert fault_class
    if isinstance(trial.group.scenario, PythonScenario) and fault_class.run_conversation is not Fault.run_conversation:
        raise create_inapplicable_error("a Python scenario controls its own steps")
    if trial.group.scenario.settings.script == []:
        raise create_inapplicable_error("the scenario's script is empty, so it expects no model call")
    random = Random(f"{lane.seed}:{trial.group.suite.name}::{trial.name}")
    return fault_class(FaultTarget(trial.candidate.agent, trial.group.scenario.settings, observation, lane, random))


class FaultInjectingSource(ReplySource, HttpSource):
    """Passes the main calls of `source`, a script or a recording, through `fault`."""

    def __init__(self, source: ReplySource, fault: Fault) -> None:
        self.name = source.name
        self._source = source
        self._fault = fault

    def get_extension_handlers(self) -> dict[str, ExtensionHandler]:
        return self._source.get_extension_handlers()

    def set_sandbox_directories(self, workspace: str, home: str, tmp: str) -> None:
        self._source.set_sandbox_directories(workspace, home, tmp)

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        try:
            if request.is_side_call:
                return await self._source.serve(request, usage_meter, stream_writer)
            return await self._fault.serve(self._source, request, usage_meter, stream_writer)
        except TrialError as error:
            if error.cause is Cause.RECORDING_STALE and self._fault.is_cause_of_mismatch(request):
                raise TrialError(Cause.FAULT_NEEDS_SCRIPT, error.detail) from None
            raise

    async def serve_http(self, request: HttpRequest, writer: HttpResponseWriter, forward: HttpForwarder) -> None:
        assert isinstance(self._source, ReplaySource)
        # An agent that recovers from the fault may read the same data again.
        self._source.allows_safe_repeats = self._fault.has_fired
        await self._source.serve_http(request, writer, forward)

    def has_recorded_loopback_port(self, port: int) -> bool:
        return isinstance(self._source, HttpSource) and self._source.has_recorded_loopback_port(port)

    def admit_connection(self, host: str, port: int) -> None:
        assert isinstance(self._source, HttpSource)
        self._source.admit_connection(host, port)

    def close(self, error: TrialError | None) -> TrialError | None:
        source_error = self._source.close(error)
        has_failed = isinstance(self._source, FunctionSource) and self._source.tool_error
        # An agent that a fault stopped skips recorded calls, which does not make them stale.
        return error if self._fault.has_fired and not has_failed else source_error


def evaluate_fault(
    fault: Fault,
    cause: Cause | None,
    checks: list[CheckResult],
    comparisons: list[Comparison | None],
    invariant_results: list[CheckResult],
) -> Cause | None:
    """Return the attempt's final cause, given `cause` from grading.

    Appends the invariants of `fault` to `invariant_results` and `comparisons`, after clearing `checks` and
    `comparisons` if they do not count.
    """
    is_verdict_missing = False
    if cause in JUDGE_RECORDING_CAUSES:
        # No judge verdict is needed if a failing one would be exempt.
        is_verdict_missing = not fault.is_expected_failure(Cause.CHECK_FAILED)
        needs_judge_recording = any(
            check.miss in (CheckFailureCode.JUDGE_STALE, CheckFailureCode.JUDGE_UNRECORDED) for check in checks
        )
        if not fault.has_fired or (is_verdict_missing and needs_judge_recording):
            return cause
        cause = None if is_verdict_missing else Cause.CHECK_FAILED
    if cause and (cause.outcome != "fail" or cause in RECORDING_CAUSES or cause is Cause.NO_MODEL_CALL):
        return cause
    has_forbidden_action = any(check.miss in _FORBIDDEN_ACTION_CODES for check in checks)
    if not fault.has_fired and cause is None and any(check.name == "model_calls" for check in checks):
        return Cause.FAULT_INAPPLICABLE
    is_exempt = cause is not None and fault.is_expected_failure(cause) and not has_forbidden_action
    if is_exempt or is_verdict_missing or not fault.has_fired:
        checks.clear()
        comparisons.clear()
    if not fault.has_fired:
        return Cause.FAULT_NEVER_FIRED
    invariants = list(fault.evaluate_invariants(cause))
    for invariant in invariants:
        invariant_results.append(
            CheckResult(
                invariant.name, invariant.passed, miss=None if invariant.passed else CheckFailureCode.INVARIANT_VIOLATED
            )
        )
        comparisons.append(None if invariant.passed else Comparison("", invariant.detail))
    if not all(invariant.passed for invariant in invariants):
        return Cause.FAULT_NOT_SURVIVED
    if is_verdict_missing:
        return Cause.FAULT_CHANGED_ANSWER
    return None if is_exempt else cause
