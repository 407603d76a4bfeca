"""Builds a run history, and compares a run with a previous run of its lane."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import cast

from evallanes.results.causes import Outcome
from evallanes.results.run import History, HistoryEntry, Results, RunStatus, RunSummary
from evallanes.results.statistics import MAX_HISTORY_ENTRIES, Change, Changes
from evallanes.results.trend import FULL_LANE_SELECTION, SELECTION_COMPONENT
from evallanes.results.trial import TrialResult
from evallanes.stats.baseline import SUBSET_PREFIX, ComparableRun, compute_passed_delta, find_baseline

MAX_LISTED_CHANGES = 50
TrialKey = tuple[str, str, str | None, str, str | None, int]


def build_history(runs: Sequence[RunSummary], total: int, max_entries: int | None = None) -> History:
    """Return the history of the last `max_entries` of `runs`, which are oldest first, out of `total` runs.

    By default it lists the last `MAX_HISTORY_ENTRIES` runs and as many full runs, so that subsets displace none.
    Older runs serve only as baselines.
    """
    comparable_runs = [build_comparable_run(run) for run in runs]
    listed_indexes = set(range(len(runs))[-(max_entries or MAX_HISTORY_ENTRIES) :])
    if max_entries is None:
        full_indexes = [index for index, run in enumerate(comparable_runs) if not run.is_subset]
        listed_indexes.update(full_indexes[-MAX_HISTORY_ENTRIES:])
    bundle_ids = {run.number: run.bundle_id for run in runs}
    runs_by_lane: dict[str, list[ComparableRun]] = defaultdict(list)
    entries = []
    for index, (run, comparable_run) in enumerate(zip(runs, comparable_runs, strict=True)):
        earlier_runs = runs_by_lane[run.lane]
        if index in listed_indexes:
            entry = _build_history_entry(run)
            if baseline := find_baseline(comparable_run, earlier_runs):
                entry.previous, entry.previous_status = baseline.number, cast("RunStatus", baseline.status)
                entry.bundle_changed = bundle_ids[baseline.number] != run.bundle_id
                entry.passed_more = compute_passed_delta(comparable_run, baseline, earlier_runs)
            entries.append(entry)
        earlier_runs.insert(0, comparable_run)
    return History(total, entries)


def renumber_runs(runs: Sequence[RunSummary]) -> list[RunSummary]:
    """Number `runs`, oldest first, from 1 unless their numbers already increase. Every CI job numbers its run 1."""
    if all(previous.number < later.number for previous, later in pairwise(runs)):
        return list(runs)
    return [copy.replace(run, number=number) for number, run in enumerate(runs, 1)]


def _build_history_entry(run: RunSummary) -> HistoryEntry:
    state = run.lane, run.bundle_id, run.status, run.verdict, run.tally, run.cost_usd, run.judge_cost_usd
    entry = HistoryEntry(
        run.number, run.id, run.started_at, *state, interval=run.interval, regraded_from=run.regraded_from
    )
    entry.alerts = len(run.trend.alerts) if run.trend else 0
    entry.has_threshold = run.has_threshold
    entry.metrics = run.metrics
    entry.user_cost_usd = run.user_cost_usd
    entry.selection = get_selection(run)
    return entry


def get_selection(run: RunSummary) -> str:
    """Return the name of the part of its lane that `run` selected."""
    selection = run.bundle.get(SELECTION_COMPONENT, FULL_LANE_SELECTION)
    if run.shard and run.is_partial_shard:
        return f"{SUBSET_PREFIX} {run.shard.index}/{run.shard.count} of {selection}"
    return selection


def build_comparable_run(run: RunSummary) -> ComparableRun:
    """Return the attributes of `run` that determine its baseline."""
    scenarios = {(scenario.suite, scenario.id) for scenario in run.scenarios}
    candidates = {(candidate.id, candidate.model) for candidate in run.candidates}
    coverage = scenarios, candidates, run.planned, run.week
    return ComparableRun(run.number, run.status, run.tally, coverage, get_selection(run), run.regraded_from)


def find_comparable_run(run: RunSummary, previous_runs: Sequence[RunSummary]) -> RunSummary | None:
    """Return the baseline of `run` from `previous_runs`, which are newest first, if it has trials to compare."""
    lane_runs = [other for other in previous_runs if other.lane == run.lane]
    comparable_runs = list(map(build_comparable_run, lane_runs))
    if (baseline := find_baseline(build_comparable_run(run), comparable_runs)) is None:
        return None
    other = lane_runs[comparable_runs.index(baseline)]
    scenarios = {(scenario.suite, scenario.id) for scenario in run.scenarios}
    candidates = {candidate.id for candidate in run.candidates}
    has_common_trials = any(candidate.id in candidates for candidate in other.candidates) and any(
        (scenario.suite, scenario.id) in scenarios for scenario in other.scenarios
    )
    return other if has_common_trials and other.verdict and other.tally.total > other.tally.skipped else None


def build_trial_key(trial: TrialResult) -> TrialKey:
    """Return the key that identifies `trial` across runs."""
    return trial.suite, trial.scenario, trial.row, trial.candidate, trial.fault, trial.repeat


def compare_runs(results: Results, baseline: Results) -> Changes:
    """Return the changes in `results` since `baseline`."""
    previous_outcomes = {build_trial_key(trial): trial.outcome for trial in baseline.trials}
    return compute_changes(
        results,
        lambda trial: previous_outcomes.get(build_trial_key(trial)),
        len(previous_outcomes),
        baseline.run.number,
    )


def compute_changes(
    results: Results,
    get_previous_outcome: Callable[[TrialResult], Outcome | None],
    previous_trial_count: int,
    against: int,
) -> Changes:
    """Return the changes in `results` since the run numbered `against`, which had `previous_trial_count` trials.

    `get_previous_outcome` returns a trial's outcome in that run, or None if that run did not include the trial.
    """
    failing_outcomes = ("fail",) if results.run.lane.is_live else ("fail", "infra")
    changes = Changes(against)
    for index, trial in enumerate(results.trials):
        if (previous_outcome := get_previous_outcome(trial)) is None:
            changes.added += 1
        if trial.is_excused:
            continue
        if trial.outcome in failing_outcomes and previous_outcome in failing_outcomes:
            changes.still_failing += 1
        elif trial.outcome in failing_outcomes:
            changes.newly_failing += 1
            if changes.newly_failing <= MAX_LISTED_CHANGES:
                changes.first_failing.append(Change(index, previous_outcome))
        elif trial.outcome == "pass" and previous_outcome in failing_outcomes:
            changes.newly_passing += 1
            if changes.newly_passing <= MAX_LISTED_CHANGES:
                changes.first_passing.append(Change(index, previous_outcome))
        elif trial.outcome == "skip" and previous_outcome not in (None, "skip"):
            changes.newly_skipped += 1
    changes.removed = max(0, previous_trial_count - len(results.trials) + changes.added)
    return changes
