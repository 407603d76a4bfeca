"""Queries the status of evaluations. Data written by a worker is validated, and ignored if invalid."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

from pydantic import ValidationError
from sqlalchemy import Connection, Row, Select, func, select

from evallanes.results.validation import ValidationReport
from evallanes.store.database import deserialize_json
from evallanes.workspace.database import build_now_expression
from evallanes.workspace.progress import MAX_EVENTS, FinalState, Reason, Snapshot
from evallanes.workspace.requests import REQUEST_ADAPTER, RequestRejectedError, is_valid_id
from evallanes.workspace.result_codec import decode_record
from evallanes.workspace.run_summaries import RunListEntry
from evallanes.workspace.tables import children, evaluations, runs, workers
from evallanes.workspace.views import (
    DELAYED_AFTER_SECONDS,
    ChildView,
    Counts,
    EvaluationList,
    EvaluationState,
    EvaluationView,
    EventView,
    MonitoringState,
)
from evallanes.workspace.worker_registry import is_online

_REASONS_BY_VALUE = {reason.value: reason for reason in Reason}


def find_evaluation(connection: Connection, evaluation_id: str) -> EvaluationView:
    """Return `evaluation_id` with its events and check report. Raises `RequestRejectedError`."""
    query = _select_evaluations(connection).where(evaluations.c.id == evaluation_id)
    if not (is_valid_id(evaluation_id) and (rows := connection.execute(query).all())):
        raise RequestRejectedError("not_found", "There is no such evaluation.")
    return _build_views(connection, rows, include_details=True)[0]


def list_evaluations(connection: Connection, limit: int, before: int | None) -> EvaluationList:
    """Return up to `limit` evaluations numbered below `before`, newest first."""
    is_listed = evaluations.c.number.is_not(None)
    query = _select_evaluations(connection).where(is_listed).order_by(evaluations.c.number.desc()).limit(limit)
    if before is not None:
        query = query.where(evaluations.c.number < max(0, min(before, 2**31 - 1)))
    total = connection.scalar(select(func.count()).where(is_listed)) or 0
    return EvaluationList(total, _build_views(connection, connection.execute(query).all(), include_details=False))


def _select_evaluations(connection: Connection) -> Select[Any]:
    columns = workers.c.name, workers.c.seen_at, runs.c.headline, build_now_expression(connection).label("now")
    return select(evaluations, *columns).select_from(evaluations.join(workers).outerjoin(runs))


def _build_views(connection: Connection, rows: Sequence[Row[Any]], *, include_details: bool) -> list[EvaluationView]:
    children_by_id: dict[str, list[Row[Any]]] = {row.id: [] for row in rows}
    query = select(*(column for column in children.c if column.name != "record"))
    for child in connection.execute(
        query.where(children.c.evaluation_id.in_(children_by_id)).order_by(children.c.position)
    ):
        children_by_id[child.evaluation_id].append(child)
    return [_build_view(connection, row, children_by_id[row.id], include_details) for row in rows]


def _build_view(
    connection: Connection, row: Row[Any], child_rows: list[Row[Any]], include_details: bool
) -> EvaluationView:
    snapshots = list(map(_load_snapshot, child_rows))
    headline = deserialize_json(RunListEntry, row.headline) if row.headline else None
    child_views = [
        ChildView(
            child.kind,
            child.name,
            get_child_state(child),
            _REASONS_BY_VALUE.get(child.reason),
            _sum_counts(child.planned, [snapshot]),
            snapshot.problems,
        )
        for child, snapshot in zip(child_rows, snapshots, strict=True)
    ]
    events = [
        EventView(event.at, child.name, event.kind, event.trial)
        for child, snapshot in zip(child_rows, snapshots, strict=True)
        if include_details
        for event in snapshot.events
    ]
    reported_at = max((min(row.now, child.reported_at) for child in child_rows if child.reported_at), default=None)
    state: EvaluationState = row.state or _get_active_state([view.state for view in child_views])
    return EvaluationView(
        id=row.id,
        number=row.number,
        kind=row.kind,
        request=REQUEST_ADAPTER.validate_json(row.request),
        worker_id=row.worker_id,
        worker_name=row.name,
        state=state,
        monitoring=None if row.ended_at else _get_monitoring_state(row, reported_at),
        created_at=row.created_at,
        reported_at=reported_at,
        ended_at=row.ended_at,
        cap_usd=row.cap_usd,
        counts=_sum_counts(sum(child.planned for child in child_rows), snapshots),
        children=child_views,
        events=events[-MAX_EVENTS:],
        run_number=row.run_number,
        verdict=headline.verdict if headline else None,
        exit_code=headline.exit_code if headline else None,
        checkup=_load_validation_report(connection, row.id)
        if include_details and child_rows[0].kind == "check"
        else None,
    )


def get_child_state(child: Row[Any]) -> EvaluationState:
    """Return the state of the `child` row. An unknown state counts as `failed`."""
    state: EvaluationState = child.state
    if state == "running" and child.cancelled_at:
        return "cancelling"
    return state if state in ("queued", "running", *get_args(FinalState)) else "failed"


def _get_active_state(states: list[EvaluationState]) -> EvaluationState:
    """Derive a state from the children's `states`. An evaluation is active until it is finalized."""
    if "cancelling" in states or "cancelled" in states:
        return "cancelling"
    return "queued" if set(states) == {"queued"} else "running"


def _get_monitoring_state(row: Row[Any], reported_at: float | None) -> MonitoringState:
    if not is_online(row.seen_at, row.now):
        return "worker_offline"
    return "delayed" if reported_at and row.now - reported_at > DELAYED_AFTER_SECONDS else "live"


def _load_snapshot(child: Row[Any]) -> Snapshot:
    """Return the progress of the `child` row. After it ends, its unfinished trials are skipped, as in the report."""
    snapshot = Snapshot()
    with suppress(ValidationError):
        snapshot = Snapshot.model_validate_json(child.snapshot or "{}")
    if child.state in ("queued", "running") or not child.planned:
        return snapshot
    finished_count = snapshot.passed + snapshot.failed + snapshot.infra
    return snapshot.model_copy(update={"skipped": max(0, child.planned - finished_count)})


def _sum_counts(planned: int, snapshots: list[Snapshot]) -> Counts:
    passed, failed, infra, skipped = (
        sum(getattr(snapshot, name) for snapshot in snapshots) for name in ("passed", "failed", "infra", "skipped")
    )
    finished, charged_usd = passed + failed + infra + skipped, math.fsum(snapshot.charged_usd for snapshot in snapshots)
    # `planned` is 0 for a sampling, whose interaction count is not known in advance.
    not_applicable = sum(snapshot.not_applicable for snapshot in snapshots)
    return Counts(planned or finished, finished, passed, failed, infra, skipped, round(charged_usd, 12), not_applicable)


def _load_validation_report(connection: Connection, evaluation_id: str) -> ValidationReport | None:
    query = select(children.c.record).where(children.c.evaluation_id == evaluation_id, children.c.position == 0)
    return decode_record(ValidationReport, connection.scalar(query))
