"""Runs a plan and writes its report, for the command line, pytest and workspace workers."""

from dataclasses import dataclass
from typing import Protocol

from evallanes.common.errors import is_private_output_allowed
from evallanes.execution.policy import RunPolicy
from evallanes.execution.run import Run
from evallanes.execution.run_context import cancel_on_signals, open_run_context, run_event_loop
from evallanes.planning.plan import Plan
from evallanes.pruning.hint import list_prune_hints
from evallanes.reporting.html.theme import require_valid_theme
from evallanes.reporting.output.writer import write_report
from evallanes.reporting.terminal import MAX_EXPLAINED_FAILURES, format_run_summary
from evallanes.results.run import Results
from evallanes.results.trial import TrialResult


class RunObserver(Protocol):
    """Receives a run's progress. Every method is called on the event loop."""

    def on_run_start(self, run: Run) -> None:
        """Handle the start of `run`, before anything is spent."""

    def on_trial_end(self, trial_index: int, result: TrialResult) -> None:
        """Handle the final `result` of the trial at `trial_index`."""

    def on_run_end(self) -> None:
        """Handle the end of the run, even if it raised."""


@dataclass(frozen=True, slots=True)
class RunOutcome:
    """The results, terminal output and exit code of a run."""

    results: Results
    lines: list[str]
    """For the terminal. When `CI` is unset they quote prompts and answers."""
    exit_code: int


def run_and_report(
    plan: Plan,
    observer: RunObserver,
    *,
    use_color: bool,
    policy: RunPolicy | None = None,
) -> RunOutcome:
    """Run `plan` under `policy`, notify `observer` of its progress, and write the report."""
    require_valid_theme(plan.project)
    return run_event_loop(_execute_and_report(plan, observer, policy or RunPolicy(), use_color), plan)


async def _execute_and_report(plan: Plan, observer: RunObserver, policy: RunPolicy, use_color: bool) -> RunOutcome:
    async with open_run_context(plan.project.state_directory, plan, verifies_agents=policy.verifies_agents) as context:
        run = Run(plan, context, policy)
        cancel_on_signals(run.stop)
        observer.on_run_start(run)
        try:
            results = await run.execute(observer.on_trial_end)
            view_model = write_report(results, plan.project)
        finally:
            observer.on_run_end()
        failures = [
            (
                run.results[index],
                context.store.load_transcript(run.summary.number, index) if is_private_output_allowed() else None,
            )
            for index in _select_example_failures(run.results)
        ]
        if results.run.status == "complete":
            run.closing_notices += list_prune_hints(plan.project)
        lines = format_run_summary(
            view_model, failures, run.closing_notices, plan.project.report_directory, color=use_color
        )
        assert results.run.exit_code is not None
        return RunOutcome(results, lines, results.run.exit_code)


def _select_example_failures(results: dict[int, TrialResult]) -> list[int]:
    """Return the first trial index of each kind of failure, so that one bad dataset does not hide the others."""
    first_indexes: dict[object, int] = {}
    for trial_index in sorted(index for index, result in results.items() if result.needs_attention):
        result = results[trial_index]
        scenario_key = (result.suite, result.scenario) if result.checks else None
        first_indexes.setdefault((result.cause, result.candidate, scenario_key, result.crash), trial_index)
    return list(first_indexes.values())[:MAX_EXPLAINED_FAILURES]
