"""The workspace's finished runs, numbered oldest first: merged evaluations, samplings and uploads."""

import gzip
import hashlib
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, Row, func, select

from evallanes.reporting.history import format_delta
from evallanes.results.run import Results
from evallanes.results.sampling import SamplingResult
from evallanes.stats.baseline import ComparableRun, compute_passed_delta, find_baseline
from evallanes.store.database import deserialize_json
from evallanes.workspace.database import build_idempotent_insert
from evallanes.workspace.run_summaries import RunListEntry, summarize_results, summarize_sampling
from evallanes.workspace.tables import runs

HistoryRecord = Results | SamplingResult
MAX_RUNS_SEARCHED = 200
"""The number of earlier runs of a series among which a baseline is found."""
_SELECT_NEWEST_FIRST = select(*runs.c["number", "series", "status", "evaluation_id", "headline"]).order_by(
    runs.c.number.desc()
)


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A run in the workspace's history."""

    number: int
    series: str
    """The upload label, if any, then the lane. A run's baseline is an earlier run of its series."""
    status: str
    evaluation_id: str | None
    """None for an upload."""
    previous: int | None
    movement: str | None
    """The change against run `previous`. None unless this run is complete."""
    headline: RunListEntry


@dataclass(frozen=True, slots=True)
class RunList:
    """One page of the history."""

    total: int
    runs: list[StoredRun]
    """Newest first."""
    latest_complete: StoredRun | None


def save_run(
    connection: Connection, record: HistoryRecord, *, evaluation_id: str | None = None, label: str = ""
) -> int:
    """Store `record` and return its run number. Idempotent per `evaluation_id`, or per content and `label`.

    `label` prefixes the run's series.
    """
    if isinstance(record, Results):
        original_number = _find_regraded_run(connection, record)
        # The source store's run numbers and comparisons do not apply here.
        record = Results(record.format, replace(record.run, number=0, interval=None), record.trials)
        lane, status = str(record.run.lane), str(record.run.status)
        entry = replace(summarize_results(record), regraded_from=original_number)
    else:
        record = replace(record, number=0, movement=None)
        lane, status, entry = "sampling", record.status, summarize_sampling(record)
    serialized = to_json(record)
    digest = hashlib.sha256(
        evaluation_id.encode() if evaluation_id else label.strip().encode() + serialized
    ).hexdigest()
    select_number = select(runs.c.number).where(runs.c.digest == digest)
    # Checking before the insert avoids a gap in PostgreSQL's sequence.
    if connection.scalar(select_number) is None:
        row = {
            "digest": digest,
            "evaluation_id": evaluation_id,
            "series": f"{label} {lane}".strip(),
            "status": status,
            "headline": to_json(entry).decode(),
            "record": gzip.compress(serialized, 3),
        }
        connection.execute(build_idempotent_insert(connection, runs).values(row))
    return int(connection.scalars(select_number).one())


def _find_regraded_run(connection: Connection, results: Results) -> int | None:
    """Return the workspace's number of the run that `results` regrades: 0 if it is not stored, None if no regrade."""
    if results.run.regraded_from is None:
        return None
    entries = results.history.runs if results.history else []
    if original := next((entry for entry in entries if entry.number == results.run.regraded_from), None):
        query = select(runs.c.number, runs.c.record).where(
            runs.c.headline.contains(to_json(original.started_at).decode(), autoescape=True),
            runs.c.series.endswith(str(results.run.lane)),
        )
        for number, record in connection.execute(query.order_by(runs.c.number.desc())).all():
            run = deserialize_json(Results, gzip.decompress(record)).run
            if run.id == original.id and run.regraded_from is None:
                return int(number)
    return 0


def list_runs(connection: Connection, limit: int, before: int | None = None, series: str | None = None) -> RunList:
    """Return up to `limit` runs, optionally only those of `series` and those numbered below `before`."""
    filters = [runs.c.series == series] if series else []
    newest_first = _SELECT_NEWEST_FIRST.where(*filters)
    page = newest_first if before is None else newest_first.where(runs.c.number < before)
    complete_rows = connection.execute(newest_first.where(runs.c.status == "complete").limit(MAX_RUNS_SEARCHED)).all()
    full_rows = [row for row in complete_rows if _is_full_run(_build_comparable_run(row))]
    latest_complete = _build_stored_runs(connection, (full_rows or complete_rows)[:1])
    return RunList(
        total=connection.scalars(select(func.count()).select_from(runs).where(*filters)).one(),
        runs=_build_stored_runs(connection, connection.execute(page.limit(limit)).all()),
        latest_complete=next(iter(latest_complete), None),
    )


def find_run(connection: Connection, number: int) -> StoredRun | None:
    """Return run `number`, or None."""
    rows = connection.execute(_SELECT_NEWEST_FIRST.where(runs.c.number == number)).all()
    return next(iter(_build_stored_runs(connection, rows)), None)


def load_run_record(connection: Connection, run: StoredRun) -> HistoryRecord:
    """Return the full record of `run`, with the workspace's run number."""
    serialized = gzip.decompress(connection.scalars(select(runs.c.record).where(runs.c.number == run.number)).one())
    if run.headline.kind == "sample":
        return replace(deserialize_json(SamplingResult, serialized), number=run.number)
    results = deserialize_json(Results, serialized)
    results.run.number = run.number
    if results.run.regraded_from is not None:
        results.run.regraded_from = run.headline.regraded_from or 0
    return results


@lru_cache(10 * MAX_RUNS_SEARCHED)
def _parse_headline(text: str) -> RunListEntry:
    return deserialize_json(RunListEntry, text)


def _build_comparable_run(row: Row[Any]) -> ComparableRun:
    return _parse_headline(row.headline).to_comparable_run(row.number, row.status)


def _is_full_run(run: ComparableRun) -> bool:
    return not run.is_subset and run.regraded_from is None


def _build_stored_runs(connection: Connection, rows: Sequence[Row[Any]]) -> list[StoredRun]:
    """Compare each of `rows`, which are newest first and consecutive in each series, with its baseline."""
    stored_runs = []
    for series in {row.series for row in rows}:
        series_rows = [row for row in rows if row.series == series]
        query = _SELECT_NEWEST_FIRST.where(runs.c.series == series, runs.c.number <= series_rows[0].number)
        window = list(map(_build_comparable_run, connection.execute(query.limit(len(series_rows) + MAX_RUNS_SEARCHED))))
        stored_runs += [
            _build_stored_run(row, window[index + 1 : index + 1 + MAX_RUNS_SEARCHED])
            for index, row in enumerate(series_rows)
        ]
    return sorted(stored_runs, key=lambda run: -run.number)


def _build_stored_run(row: Row[Any], earlier_runs: list[ComparableRun]) -> StoredRun:
    run = _build_comparable_run(row)
    if run.regraded_from is not None:
        previous = run.regraded_from or None
        delta_text = f"regrade of #{previous}" if previous else "regrade"
    else:
        baseline = find_baseline(run, earlier_runs)
        previous, previous_status = (baseline.number, baseline.status) if baseline else (None, None)
        passed_delta = compute_passed_delta(run, baseline, earlier_runs)
        delta_text = format_delta(previous, previous_status, passed_delta)
    movement = delta_text if row.status == "complete" else None
    return StoredRun(
        row.number, row.series, row.status, row.evaluation_id, previous, movement, _parse_headline(row.headline)
    )
