"""Detects the six kinds of trend alert. `python -m bench.alerts` measures their false alarm rates and delays."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from evallanes.config.report import AlertSettings
from evallanes.results.trend import BASELINE_RUN_COUNT, Alert, AlertKind
from evallanes.results.trial import TrialResult
from evallanes.stats.cells import CellHistories, CellResult
from evallanes.stats.metric_trend import iter_metric_histories
from evallanes.stats.permutation_test import (
    ContingencyCounts,
    compute_95th_percentile,
    compute_p_value,
    compute_tail_probability,
)

MAX_POOLED_RUNS = 3
"""A drop that is not significant in one run is tested on the last two runs, then on the last three."""
_EXTRA_STREAK_LENGTH = 2
_MAX_NAMES = 5
# The fraction of `settings.chance` for each secondary test. Time and cost also drift between runs.
_CANDIDATE_FRACTION = 0.3
_METRIC_FRACTION = 0.3
_STREAK_FRACTION = 0.3
_INCREASE_FRACTION = 0.1


def get_required_history_length(settings: AlertSettings) -> int:
    """Return the number of results per cell that the alerts need under `settings`."""
    return BASELINE_RUN_COUNT + max(MAX_POOLED_RUNS, settings.consecutive_failures + _EXTRA_STREAK_LENGTH)


def detect_alerts(trials: Sequence[TrialResult], cells: CellHistories, settings: AlertSettings) -> list[Alert]:
    """Return the alerts for the current run's `trials`, given the histories of its `cells` and the alert `settings`."""
    current_cells = {cell: history for cell, history in cells.items() if not history[0].age}
    alerts = [
        _detect_safety_failures(trials),
        _detect_failure_streak(current_cells, settings),
        *_detect_pass_rate_drops(cells, settings),
        *_detect_metric_drops(cells, settings),
        _detect_increase("latency", current_cells, lambda result: result.seconds, settings.latency_rise, settings),
        _detect_increase("cost", current_cells, lambda result: result.costs, settings.cost_rise, settings),
    ]
    return [alert for alert in alerts if alert]


def _detect_safety_failures(trials: Sequence[TrialResult]) -> Alert | None:
    unsafe_trials = [trial for trial in trials if trial.scorecard and "invariants" in trial.scorecard.failed_gates]
    names = [f"{trial.suite}::{trial.name}" for trial in unsafe_trials[:_MAX_NAMES]]
    return Alert("safety", "critical", len(unsafe_trials), names=names) if unsafe_trials else None


def _detect_failure_streak(cells: CellHistories, settings: AlertSettings) -> Alert | None:
    """Alert if more previously passing cells now fail consecutively than flakiness explains."""
    histories = {cell: [2 * result.failed > result.scored for result in results] for cell, results in cells.items()}
    for extra in range(_EXTRA_STREAK_LENGTH + 1):
        length, allowed_lapses = settings.consecutive_failures + extra, extra // _EXTRA_STREAK_LENGTH
        failing_cells, distributions = [], []
        for cell, history in histories.items():
            failures = history[: length + BASELINE_RUN_COUNT]
            if length <= sum(failures) <= length + allowed_lapses and len(failures) > 2 * length:
                probability = math.comb(sum(failures), length) / math.comb(len(failures), length)
                distributions.append([1 - probability, probability])
                if all(failures[:length]):
                    failing_cells.append(cell)
        if failing_cells and compute_tail_probability(distributions, len(failing_cells)) <= _get_max_p_value(
            settings, _STREAK_FRACTION
        ):
            names = [str(cell) for cell in failing_cells[:_MAX_NAMES]]
            return Alert("consecutive_failures", "warning", len(failing_cells), runs=length, names=names)
    return None


def _detect_pass_rate_drops(cells: CellHistories, settings: AlertSettings) -> Iterator[Alert | None]:
    """Test the pass rate of the entire run, and of each candidate, whose drop the others would dilute."""
    by_candidate: dict[str, list[list[CellResult]]] = {}
    for cell, history in cells.items():
        by_candidate.setdefault(cell.candidate, []).append(history)
    candidate_alerts = []
    if len(by_candidate) > 1:
        max_p_value = _get_max_p_value(settings, _CANDIDATE_FRACTION / len(by_candidate))
        candidate_alerts = [
            _detect_pass_rate_drop(histories, [name], settings, max_p_value) for name, histories in by_candidate.items()
        ]
    yield _detect_pass_rate_drop(list(cells.values()), [], settings, settings.chance)
    yield from candidate_alerts


def _detect_pass_rate_drop(
    histories: list[list[CellResult]], names: list[str], settings: AlertSettings, max_p_value: float
) -> Alert | None:
    for run_count in range(1, MAX_POOLED_RUNS + 1):
        strata = [stratum for history in histories if (stratum := _count_failures(history, run_count))]
        if not (scored := sum(stratum.recent for stratum in strata)):
            return None
        failed = sum(stratum.recent_bad for stratum in strata)
        expected_failures = sum(
            stratum.recent * (stratum.bad - stratum.recent_bad) / (stratum.total - stratum.recent) for stratum in strata
        )
        drop = round((failed - expected_failures) / scored, 9)
        if run_count == 1 and drop <= 0:  # The latest run has recovered.
            return None
        if drop >= settings.pass_rate_drop and compute_p_value(strata) <= max_p_value:
            return Alert("pass_rate", "warning", 1 - failed / scored, 1 - expected_failures / scored, run_count, names)
    return None


def _detect_metric_drops(cells: CellHistories, settings: AlertSettings) -> Iterator[Alert]:
    """Test each metric of each candidate whose mean in the current run is below its baseline."""
    comparisons = [history.compare_means() for history in iter_metric_histories(cells)]
    pending = {(item.name, item.candidate) for item in comparisons if round(item.earlier_mean - item.mean, 9) > 0}
    for run_count in range(1, MAX_POOLED_RUNS + 1):
        for history in iter_metric_histories(cells, run_count) if pending else ():
            if (key := (history.name, history.candidate)) not in pending:
                continue
            means, max_p_value = (
                history.compare_means(),
                _get_max_p_value(settings, _METRIC_FRACTION / len(comparisons)),
            )
            drop = round(means.earlier_mean - means.mean, 9)
            if drop >= settings.metric_drop and history.compute_drop_p_value() <= max_p_value:
                pending.remove(key)
                yield Alert("metric", "warning", means.mean, means.earlier_mean, run_count, [history.candidate], means)


def _count_failures(history: list[CellResult], run_count: int) -> ContingencyCounts | None:
    recent = [result for result in history[:run_count] if result.age < run_count]
    window = history[: len(recent) + BASELINE_RUN_COUNT]
    if not 0 < len(recent) < len(window):
        return None
    return ContingencyCounts(*_sum_scored_and_failed(window), *_sum_scored_and_failed(recent))


def _sum_scored_and_failed(results: list[CellResult]) -> tuple[int, int]:
    return sum(result.scored for result in results), sum(result.failed for result in results)


def _detect_increase(
    kind: AlertKind,
    cells: CellHistories,
    get_values: Callable[[CellResult], list[float]],
    min_increase: float,
    settings: AlertSettings,
) -> Alert | None:
    """One slow trial can set a 95th percentile, so also require a significant excess of high values."""
    pairs = [
        (current_values, baseline_values)
        for history in cells.values()
        if (current_values := get_values(history[0]))
        if (
            baseline_values := [value for result in history[1 : 1 + BASELINE_RUN_COUNT] for value in get_values(result)]
        )
    ]
    if not pairs:
        return None
    value, baseline = (compute_95th_percentile(value for pair in pairs for value in pair[side]) for side in (0, 1))
    min_absolute_increase = settings.latency_floor_seconds if kind == "latency" else 0
    if baseline <= 0 or value <= baseline * (1 + min_increase) or value - baseline < min_absolute_increase:
        return None
    # Discount half of the minimum increase; otherwise, with enough trials, every slightly slow run is significant.
    strata, tolerance = [], math.sqrt(1 + min_increase)
    for current_values, baseline_values in pairs:
        current_values = [sample / tolerance for sample in current_values]
        samples = current_values + baseline_values
        threshold = median(samples) * tolerance
        high_count = sum(sample > threshold for sample in samples)
        strata.append(
            ContingencyCounts(
                len(samples), high_count, len(current_values), sum(sample > threshold for sample in current_values)
            )
        )
    return (
        Alert(kind, "warning", value, baseline)
        if compute_p_value(strata) <= _get_max_p_value(settings, _INCREASE_FRACTION)
        else None
    )


def _get_max_p_value(settings: AlertSettings, fraction: float) -> float:
    return 1 if settings.chance == 1 else settings.chance * fraction
