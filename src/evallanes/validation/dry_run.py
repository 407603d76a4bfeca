"""Runs trials without storing them: one real trial, or a scenario's solution and a no-op against its checks."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

from evallanes.agents.registry import AGENTS
from evallanes.common.errors import Diagnostic, InputError
from evallanes.common.temp_directories import open_scratch_directory
from evallanes.config.salt import load_salt
from evallanes.execution.policy import RunPolicy
from evallanes.execution.run import Run
from evallanes.execution.run_context import open_run_context
from evallanes.loading.candidate import LoadedCandidate
from evallanes.loading.scenario import LoadedScenario
from evallanes.loading.suite import LoadedSuite
from evallanes.planning.builder import PlanBuilder
from evallanes.planning.options import RunOptions
from evallanes.planning.plan import Plan, TrialGroup
from evallanes.results.run import RunSummary
from evallanes.results.transcript import Transcript
from evallanes.results.trial import TrialResult
from evallanes.results.validation import ValidatedScenario
from evallanes.validation.categories import CategorizedDiagnostics

_MAX_LISTED_ROWS = 5
_MAX_DETAIL_LENGTH = 300


@dataclass(slots=True)
class DryRunResult:
    """The results of a run whose store was discarded."""

    summary: RunSummary
    trials: list[TrialResult]
    transcripts: dict[int, Transcript | None]
    """The private transcripts of the trials that did not pass, by index in `trials`."""


@dataclass(slots=True)
class SelectedScenario:
    """A scenario being validated, with its selected row indexes and its entry in the report."""

    suite: LoadedSuite
    scenario: LoadedScenario
    rows: Sequence[int]
    report_entry: ValidatedScenario


class _DryRunPolicy(RunPolicy):
    verifies_agents = False
    exports_spans = False
    writes_archive = False


async def execute_dry_run(plan: Plan) -> DryRunResult:
    """Run `plan` under its cap, with a temporary store."""
    load_salt(plan.project.root, saves_new_salt=False)
    policy = _DryRunPolicy()
    with open_scratch_directory() as store_directory:
        async with open_run_context(store_directory, plan, verifies_agents=policy.verifies_agents) as context:
            results = await Run(plan, context, policy).execute(lambda trial_index, result: None)
            transcripts = {
                index: context.store.load_transcript(results.run.number, plan.positions[index])
                for index, trial in enumerate(results.trials)
                if trial.outcome != "pass"
            }
    return DryRunResult(results.run, results.trials, transcripts)


async def verify_solution(
    plan: Plan, selected: SelectedScenario, sandbox_backend: str, diagnostics: CategorizedDiagnostics
) -> None:
    """Check that `oracle` passes and `nop` fails every row of `selected`, without calling any model or judge."""
    scenario, has_judges = copy(selected.scenario), bool(selected.scenario.model_graded_expectations)
    scenario.expectations = [expectation for expectation in scenario.expectations if not expectation.calls_model]
    scenario.model_graded_expectations = []
    scenario.user = None
    report_entry = selected.report_entry
    if has_judges:
        report_entry.notes.append("has a judge, which is not called for its solution")
    candidates = tuple(
        _create_model_free_candidate(name, selected, sandbox_backend, plan) for name in ("oracle", "nop")
    )
    options = RunOptions.model_validate({"lane": "live" if plan.options.lane.is_live else "deterministic"})
    group = TrialGroup(selected.suite, scenario, selected.rows, 1, candidates)
    try:
        dry_run = await execute_dry_run(PlanBuilder.from_resources(plan, options).select_groups([group]).build())
    except InputError as error:
        diagnostics.add("sandbox", *error.diagnostics)
        return
    trials = dry_run.trials
    report_entry.rows = len(selected.rows)
    report_entry.oracle_passed = sum(trial.outcome == "pass" for trial in trials[::2])
    report_entry.nop_failed = sum(trial.outcome == "fail" for trial in trials[1::2])
    expected_outcomes = [("pass", "Fix the solution or the checks.")]
    if not has_judges:  # Otherwise the omitted judge may be the check that `nop` fails.
        expected_outcomes.append(("fail", "Add a check that only a solution satisfies."))
    for offset, (expected, hint) in enumerate(expected_outcomes):
        if indexes := [index for index in range(offset, len(trials), 2) if trials[index].outcome != expected]:
            diagnostics.add("solutions", _build_outcome_diagnostic(selected, dry_run, indexes, expected, hint))


def _build_outcome_diagnostic(
    selected: SelectedScenario, dry_run: DryRunResult, indexes: list[int], expected: str, hint: str
) -> Diagnostic:
    """Describe the trials of `dry_run` at `indexes`, whose outcome was not `expected`."""
    trial = dry_run.trials[indexes[0]]
    row_names = [name for index in indexes if (name := dry_run.trials[index].row)]
    if len(row_names) > _MAX_LISTED_ROWS:
        row_names[_MAX_LISTED_ROWS:] = ["..."]
    row_list = f", rows {', '.join(row_names)}" if row_names else ""
    message = (
        f"{trial.candidate} does not {expected} '{selected.report_entry.id}'{row_list}: {_describe_outcome(trial)}"
    )
    if trial.outcome == "skip" and trial.cause and trial.cause.hint:
        hint = trial.cause.hint
    return Diagnostic(
        selected.scenario.node.location, message, hint, _extract_error_detail(dry_run.transcripts.get(indexes[0]))
    )


def _create_model_free_candidate(
    name: str, selected: SelectedScenario, sandbox_backend: str, plan: Plan
) -> LoadedCandidate:
    agent_class, path = AGENTS.find_class(name), selected.suite.path
    assert agent_class
    settings = agent_class.settings.model_validate({"id": name, "agent": name, "sandbox": sandbox_backend})
    return LoadedCandidate(name, selected.scenario.node, path, agent_class(settings, plan.project, path.parent))


def _describe_outcome(trial: TrialResult) -> str:
    if failed_check := next((check for check in trial.checks if not check.passed), None):
        return f"{failed_check.name}: {failed_check.reason}"
    return trial.cause.description if trial.cause else "doing nothing satisfies every check"


def _extract_error_detail(transcript: Transcript | None) -> str:
    if transcript is None:
        return ""
    detail = transcript.error or next((comparison.got for comparison in transcript.comparisons if comparison), "")
    return detail[-_MAX_DETAIL_LENGTH:].strip()
