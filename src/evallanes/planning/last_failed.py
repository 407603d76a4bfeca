"""Selects the trials for `--last-failed`: those whose latest result in the lane is a failure."""

from evallanes.common.errors import DiagnosticCollector, SourceLocation
from evallanes.planning.plan import Plan, Trial
from evallanes.results.causes import Cause
from evallanes.results.gating import get_cell_key, set_gate_statuses
from evallanes.results.lane import LaneName
from evallanes.results.trend import RECORDING_COMPONENT
from evallanes.store.database import Store, StoredRun

MAX_RUNS_REMEMBERED = 10_000
CellKey = tuple[str | None, ...]
"""The suite, scenario, row, candidate and fault that a trial's repeats share."""
_UNSTARTED_CAUSES = (Cause.CANCELLED, Cause.BUDGET, Cause.SCENARIO_SKIPPED, Cause.TEST_SKIPPED)


def get_trial_cell_key(trial: Trial) -> CellKey:
    """Return what `get_cell_key` returns for a result of `trial`."""
    scenario = trial.group.scenario
    row = scenario.get_row_name(trial.row_index)
    return trial.group.suite.name, scenario.settings.id, row, trial.candidate.id, trial.fault


def select_failed_positions(plan: Plan, prefix: str, diagnostics: DiagnosticCollector) -> list[int]:
    """Return the positions of the failed trials of `plan`, and report if there is none. `prefix` precedes options."""
    trials = [trial for trial in plan.iter_trials() if not trial.is_skipped]
    failures = _load_latest_failures(plan, {get_trial_cell_key(trial): trial.group.repeats for trial in trials})
    failed_cells = {cell for (cell, _), is_failure in failures.items() if is_failure}
    positions = [
        trial.position
        for trial in trials
        # `xfail` and `min_pass_rate` apply to all repeats together.
        if (cell := get_trial_cell_key(trial)) in failed_cells
        and (trial.cell_key or failures.get((cell, trial.repeat)))
    ]
    if not positions:
        scope = f"in the {plan.options.lane.value} lane"
        scope = "with --record or in the deterministic lane" if plan.options.record else scope
        message = f"no selected trial failed in its latest run {scope}, so nothing was run"
        if not failures:
            message = f"there is no earlier run of the selected trials {scope}, so nothing was run"
        elif (missing_count := len(trials) - len(failures)) > 0:
            message += f"; {missing_count:,} of {len(trials):,} trials have no result yet"
        option = f"{prefix}last-failed"
        diagnostics.add(SourceLocation(option), message, f"Remove {option} to run every selected trial.")
    return positions


def _load_latest_failures(plan: Plan, repeat_counts: dict[CellKey, int]) -> dict[tuple[CellKey, int], bool]:
    """Return whether the latest result of each repeat of the cells in `repeat_counts` failed, if it has a result."""
    failures: dict[tuple[CellKey, int], bool] = {}
    if not (plan.project.state_directory / "store.sqlite").exists():
        return failures
    pending = {(cell, repeat) for cell, count in repeat_counts.items() for repeat in range(1, count + 1)}
    pending_scenarios = {cell[:2] for cell in repeat_counts}
    is_live_only = plan.options.lane.is_live and not plan.options.record
    with Store(plan.project.state_directory, allow_read_only=True) as store:
        for run in _list_runs(store, plan):
            if pending_scenarios.isdisjoint((scenario.suite, scenario.id) for scenario in run.summary.scenarios):
                continue
            results = store.load_results(run.summary.number).values()
            set_gate_statuses(results)
            for result in results:
                cell = get_cell_key(result)
                # The last planned repeat stands for those that an earlier --repeats added.
                key = cell, min(result.repeat, repeat_counts.get(cell, 0))
                # A pass that --record replayed is no evidence of what the provider replies now.
                is_replayed = is_live_only and result.replies == "recorded" and not result.needs_attention
                if key in pending and result.cause not in _UNSTARTED_CAUSES and not is_replayed:
                    failures[key] = failures.get(key, False) or result.needs_attention
            pending -= failures.keys()
            pending_scenarios = {cell[:2] for cell, _ in pending}
    return failures


def _list_runs(store: Store, plan: Plan) -> list[StoredRun]:
    """Return the runs whose results apply to `plan`, newest first. A regrade is as old as its transcripts."""
    runs = store.list_runs(limit=MAX_RUNS_REMEMBERED, lane=plan.options.lane.value)
    if plan.options.record:  # It repairs the failures of a replay, such as stale recordings.
        runs = [run for run in runs if RECORDING_COMPONENT in run.summary.bundle]
        runs += store.list_runs(limit=MAX_RUNS_REMEMBERED, lane=LaneName.DETERMINISTIC.value)
    origins: dict[int, int] = {}
    for number, parent in sorted((run.summary.number, run.summary.regraded_from) for run in runs):
        origins[number] = origins.get(parent, parent) if parent else number
    return sorted(runs, key=lambda run: (origins[run.summary.number], run.summary.number), reverse=True)
