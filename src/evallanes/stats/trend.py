"""Compares a run with the previous runs of its bundle, cell by cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from evallanes.config.report import AlertSettings
from evallanes.results.digests import is_digest_changed
from evallanes.results.run import Results, RunSummary
from evallanes.results.trend import BASELINE_RUN_COUNT, SELECTION_COMPONENT, BundleChange, Trend, TrendComparison
from evallanes.results.trial import TrialResult
from evallanes.stats.alerts import MAX_POOLED_RUNS, detect_alerts, get_required_history_length
from evallanes.stats.cells import CellHistories, CellResult, aggregate_by_cell
from evallanes.stats.metric_trend import compare_classifications, iter_metric_histories


@dataclass(frozen=True, slots=True)
class StoredRunReport:
    """A previous run, whose trials are loaded on demand."""

    run: RunSummary
    load_trials: Callable[[], Sequence[TrialResult] | None]
    """Returns None if the stored trials are corrupt."""


def compute_trend(results: Results, previous_reports: Sequence[StoredRunReport], settings: AlertSettings) -> Trend:
    """Compare `results` with `previous_reports`, the lane's reports newest first, and raise alerts per `settings`."""
    run = results.run
    compatible_runs, cells = _collect_histories(
        results, [report for report in previous_reports if report.run.bundle_id == run.bundle_id], settings
    )
    trend = Trend(
        len(compatible_runs), bundle_changes=_list_bundle_changes(run, [report.run for report in previous_reports])
    )
    comparable_cells = {cell: history for cell, history in cells.items() if len(history) > 1 and not history[0].age}
    if compatible_runs:
        previous_run = compatible_runs[0]
        trend.previous_date = previous_run.day
        trend.previous = _compare_with_history(
            {cell: history[:2] for cell, history in comparable_cells.items() if history[1].age == 1}
        )
        trend.changed_candidates = _list_changed_names(
            _get_candidate_digests(run), _get_candidate_digests(previous_run)
        )
        trend.edited_scenarios = [
            f"{suite}::{id}"
            for suite, id in _list_changed_names(_get_scenario_digests(run), _get_scenario_digests(previous_run))
        ]
    if len(compatible_runs) >= BASELINE_RUN_COUNT:
        trend.baseline = _compare_with_history(
            {cell: history[: 1 + BASELINE_RUN_COUNT] for cell, history in comparable_cells.items()}
        )
        trend.armed = settings.enabled
        trend.alerts = detect_alerts(results.trials, cells, settings) if trend.armed else []
    return trend


def _collect_histories(
    results: Results, reports: Sequence[StoredRunReport], settings: AlertSettings
) -> tuple[list[RunSummary], CellHistories]:
    """Return the compatible runs, and the history of each cell that one of the last few runs scored."""
    digests, history_length = _get_scenario_digests(results.run), get_required_history_length(settings)
    cells = {cell: [cell_result] for cell, cell_result in aggregate_by_cell(results.trials, 0, digests).items()}
    pending_scenarios = set(digests)
    compatible_runs: list[RunSummary] = []
    for report in reports:
        age = len(compatible_runs) + 1
        unchanged_scenarios = {
            name
            for name, digest in _get_scenario_digests(report.run).items()
            if name in pending_scenarios and not is_digest_changed(digest, digests[name])
        }
        if unchanged_scenarios or age <= BASELINE_RUN_COUNT:
            if (trials := report.load_trials()) is None:
                continue
            for cell, cell_result in aggregate_by_cell(trials, age, unchanged_scenarios).items():
                history = cells.setdefault(cell, []) if age < MAX_POOLED_RUNS else cells.get(cell)
                if history is not None and len(history) < history_length:
                    history.append(cell_result)
            if age >= MAX_POOLED_RUNS:
                pending_scenarios = {
                    (cell.suite, cell.scenario) for cell, history in cells.items() if len(history) < history_length
                }
        compatible_runs.append(report.run)
    return compatible_runs, cells


def _get_scenario_digests(run: RunSummary) -> dict[tuple[str, str], str | None]:
    return {(scenario.suite, scenario.id): scenario.digest for scenario in run.scenarios}


def _get_candidate_digests(run: RunSummary) -> dict[str, str | None]:
    return {candidate.id: candidate.digest for candidate in run.candidates}


def _list_changed_names[NameT](current: dict[NameT, str | None], previous: dict[NameT, str | None]) -> list[NameT]:
    return [name for name, digest in current.items() if is_digest_changed(previous.get(name, digest), digest)]


def _list_bundle_changes(run: RunSummary, previous_runs: Sequence[RunSummary]) -> list[BundleChange]:
    """Compare with the last run of the same selection, so that a subset run in between is not a change."""
    matching_runs = [
        other for other in previous_runs if other.bundle.get(SELECTION_COMPONENT) == run.bundle.get(SELECTION_COMPONENT)
    ]
    if not previous_runs or (previous_run := (matching_runs or previous_runs)[0]).bundle_id == run.bundle_id:
        return []
    changes = [
        BundleChange(component, previous_run.bundle.get(component), run.bundle.get(component))
        for component in run.bundle | previous_run.bundle
    ]
    return [change for change in changes if change.before != change.after]


def _compare_with_history(cells: CellHistories) -> TrendComparison | None:
    """Compare the first result of each of `cells` with its remaining results."""
    if not (histories := list(cells.values())):
        return None
    weights = [history[0].scored for history in histories]
    scores = [
        (fmean(history[0].scores), fmean(previous_scores), len(history[0].scores))
        for history in histories
        if history[0].scores and (previous_scores := [score for entry in history[1:] for score in entry.scores])
    ]
    overall = [
        fmean([entry[side] for entry in scores], [entry[2] for entry in scores]) if scores else None for side in (0, 1)
    ]
    pass_rate = fmean([_compute_pass_rate(history[:1]) for history in histories], weights)
    earlier_pass_rate = fmean([_compute_pass_rate(history[1:]) for history in histories], weights)
    metrics = [history.compare_means() for history in iter_metric_histories(cells)]
    metrics += compare_classifications(cells)
    return TrendComparison(sum(weights), pass_rate, earlier_pass_rate, overall[0], overall[1], metrics)


def _compute_pass_rate(cell_results: list[CellResult]) -> float:
    return 1 - sum(cell_result.failed for cell_result in cell_results) / sum(
        cell_result.scored for cell_result in cell_results
    )
