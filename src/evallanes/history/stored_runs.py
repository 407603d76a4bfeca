"""Reads stored runs, and compares a finished run with them."""

import sqlite3
from contextlib import suppress
from dataclasses import replace

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.history.trial_table import UNSTARTED, TrialTable
from evallanes.history.verdict import compute_totals
from evallanes.results.run import History, Results, RunSummary
from evallanes.results.statistics import MAX_HISTORY_ENTRIES
from evallanes.results.trend import FULL_LANE_SELECTION, SELECTION_COMPONENT
from evallanes.stats.run_comparison import build_comparable_run, build_history, compute_changes, find_comparable_run
from evallanes.store.database import Store
from evallanes.store.records import load_record, save_record

MERGED_RUNS_DIRECTORY = "merged"
"""The subdirectory of .evallanes/ that keeps merged runs for trends."""


def list_latest_runs(
    store: Store, limit: int, *, up_to: int | None = None, lane: str | None = None
) -> list[RunSummary]:
    """Return up to `limit` runs of `lane`, newest first. An unfinished run is totaled from its stored attempts."""
    before = None if up_to is None else up_to + 1
    return [_fill_totals(run.summary, store) for run in store.list_runs(limit=limit, before=before, lane=lane)]


def find_stored_run(store: Store, number: int | None) -> RunSummary | None:
    """Return the summary of run `number`, or of the latest run if `number` is None."""
    return next((run for run in list_latest_runs(store, 1, up_to=number) if number in (None, run.number)), None)


def create_missing_run_error(location: SourceLocation, number: int | None) -> InputError:
    """Return the error for a missing run `number`, or for an empty store if `number` is None."""
    if number is None:
        return InputError(Diagnostic(location, "there are no runs yet", "Start one with `evallanes run`."))
    return InputError(Diagnostic(location, f"there is no run #{number}", "`evallanes runs` lists them."))


def _fill_totals(summary: RunSummary, store: Store) -> RunSummary:
    """Compute missing totals. A killed run's are saved to spare later runs the work; a resume resets them."""
    if summary.verdict is None and not summary.tally.total:
        compute_totals(summary, store.load_results(summary.number).values(), store)
        if summary.status == "killed":
            with suppress(sqlite3.OperationalError), store.begin_transaction():  # The disk may be full or read-only.
                (current_run,) = store.list_runs(limit=1, before=summary.number + 1)
                if current_run.summary.status == "killed":
                    store.save_summary(summary)
    return summary


def _list_full_runs(
    store: Store, limit: int, before: int, lane: str | None = None, status: str | None = None
) -> list[RunSummary]:
    """Return up to `limit` runs numbered below `before` that are not subsets, of `lane` and `status`, newest first."""
    query = """SELECT number FROM runs WHERE number < :before
               AND coalesce(json_extract(summary, :path), :selection) = :selection
               AND coalesce(json_extract(summary, '$.shard.count'), 1) = 1
               AND (:lane IS NULL OR json_extract(summary, '$.lane') = :lane)
               AND (:status IS NULL OR json_extract(summary, '$.status') = :status
                    AND json_extract(summary, '$.regraded_from') IS NULL)
               ORDER BY number DESC LIMIT :limit"""
    selection = {"path": f'$.bundle."{SELECTION_COMPONENT}"', "selection": FULL_LANE_SELECTION}
    rows = store.connection.execute(
        query, selection | {"before": before, "lane": lane, "status": status, "limit": limit}
    ).fetchall()
    return [run for (number,) in rows for run in list_latest_runs(store, 1, up_to=number)]


def add_preceding_runs(runs: list[RunSummary], store: Store) -> list[RunSummary]:
    """Return `runs`, which are newest first, followed by the older runs that may be their baselines."""
    if not runs or (oldest_number := runs[-1].number) == 1:
        return runs
    older_runs: dict[int, RunSummary] = {}
    for lane in {run.lane for run in runs}:
        older_runs |= {run.number: run for run in list_latest_runs(store, 1, up_to=oldest_number - 1, lane=lane)}
        older_runs |= {run.number: run for run in _list_full_runs(store, 1, oldest_number, lane, "complete")}
    return [*runs, *(older_runs[number] for number in sorted(older_runs, reverse=True))]


def _load_history_runs(run: RunSummary, store: Store) -> list[RunSummary]:
    """Return `run`, the runs that its history lists and their baselines, newest first."""
    runs = [run, *list_latest_runs(store, MAX_HISTORY_ENTRIES - 1, up_to=run.number - 1)]
    if subset_count := sum(build_comparable_run(other).is_subset for other in runs):
        runs += _list_full_runs(store, subset_count, runs[-1].number)
    return add_preceding_runs(runs, store)


def build_stored_history(runs: list[RunSummary], total: int, store: Store) -> History:
    """Return the history that lists `runs` out of `total` runs."""
    return build_history(add_preceding_runs(runs, store)[::-1], total, len(runs))


def load_stored_results(store: Store, number: int | None = None) -> Results | None:
    """Return run `number`, by default the latest, as reported. An unfinished run includes unstarted trials."""
    if (run := find_stored_run(store, number)) is None:
        return None
    attempts, trial_table = (
        store.load_results(run.number),
        load_record(store, TrialTable, run.number) or TrialTable([], ""),
    )
    trials = dict(trial_table.iter_unstarted_results()) | attempts
    if run.verdict is None:
        history = build_history(_load_history_runs(run, store)[::-1], run.number)
        return Results(1, run, list(trials.values()), history=history)
    if UNSTARTED in trial_table.marks:
        # A resume that was stopped did not report the attempts that it planned to retry.
        trials |= {
            position: unstarted_result
            for position, unstarted_result in trial_table.iter_unstarted_results()
            if trial_table.marks[position] == UNSTARTED and trials[position].cause != unstarted_result.cause
        }
    return Results(1, run, list(trials.values()), changes=trial_table.changes, history=trial_table.history)


def compare_with_stored_runs(results: Results, trial_table: TrialTable, store: Store) -> None:
    """Set `results.history` and `results.changes` from earlier runs in `store`; save both with `trial_table`.

    Skips the comparison if `results.history` is already set from a history directory.
    """
    run = results.run
    if results.history is None:
        loaded_runs = _load_history_runs(run, store)
        results.history = build_history(loaded_runs[::-1], run.number)
        earlier_runs = list_latest_runs(store, 1, up_to=run.regraded_from) if run.regraded_from else loaded_runs[1:]
        if (previous_run := find_comparable_run(run, earlier_runs)) and (
            previous_table := load_record(store, TrialTable, previous_run.number)
        ):
            results.changes = compute_changes(
                results, previous_table.build_outcome_lookup(), previous_run.planned, previous_run.number
            )
    trial_table.record_outcomes(results.trials)
    save_record(store, run.number, replace(trial_table, changes=results.changes, history=results.history))
