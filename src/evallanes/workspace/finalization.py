"""Finalizes an evaluation whose children have all ended: sets its state and stores one merged run."""

from typing import Any

from sqlalchemy import Connection, Engine, Row, exists, select, update

from evallanes.results.run import Results
from evallanes.results.sampling import SamplingResult
from evallanes.workspace.database import build_now_expression
from evallanes.workspace.history import save_run
from evallanes.workspace.merge import IncompleteChild, is_valid_child_result, merge_child_results
from evallanes.workspace.progress import Reason
from evallanes.workspace.requests import REQUEST_ADAPTER, RunRequest
from evallanes.workspace.result_codec import decode_record
from evallanes.workspace.status import get_child_state
from evallanes.workspace.tables import children, evaluations
from evallanes.workspace.views import EvaluationState

_STATES_WORST_FIRST = ("cancelled", "interrupted", "failed", "completed")
_IS_FINALIZABLE = evaluations.c.ended_at.is_(None) & ~exists().where(
    children.c.evaluation_id == evaluations.c.id, children.c.state.in_(["queued", "running"])
)


def list_finalizable_ids(engine: Engine, evaluation_id: str | None = None) -> list[str]:
    """Return the ids of the evaluations that are ready to finalize, optionally only `evaluation_id`."""
    query = select(evaluations.c.id).where(_IS_FINALIZABLE).order_by(evaluations.c.created_at)
    with engine.connect() as connection:
        return list(connection.scalars(query.where(evaluations.c.id == evaluation_id) if evaluation_id else query))


def finalize_evaluation(engine: Engine, evaluation_id: str) -> None:
    """Finalize `evaluation_id` exactly once, however many threads and servers call this."""
    update_evaluation = update(evaluations).where(evaluations.c.id == evaluation_id)
    with engine.begin() as connection:
        row = connection.execute(
            update_evaluation.where(_IS_FINALIZABLE)
            .values(ended_at=build_now_expression(connection))
            .returning(evaluations)
        ).first()
        if row is None:
            return
        record = _build_record(connection, row)
        run_number = save_run(connection, record, evaluation_id=evaluation_id) if record else None
        is_child = children.c.evaluation_id == evaluation_id
        connection.execute(update(children).where(is_child, children.c.kind != "check").values(record=None))
        child_rows = connection.execute(select(children).where(is_child)).all()
        states = {get_child_state(child) for child in child_rows}
        state = next((state for state in _STATES_WORST_FIRST if state in states), "failed")
        is_revoked = any(child.reason == Reason.REVOKED for child in child_rows)
        if is_revoked and "interrupted" in states:  # The revocation cancelled the queued children; no user did.
            state = "interrupted"
        ended_at = row.ended_at
        if not is_revoked and all(child.reported_at for child in child_rows):  # The server may have been stopped.
            ended_at = min(ended_at, max(row.created_at, *(child.reported_at for child in child_rows)))
        connection.execute(update_evaluation.values(state=state, run_number=run_number, ended_at=ended_at))


def _build_record(connection: Connection, evaluation: Row[Any]) -> Results | SamplingResult | None:
    request = REQUEST_ADAPTER.validate_json(evaluation.request)
    query = select(children).where(children.c.evaluation_id == evaluation.id, children.c.kind != "check")
    child_rows = connection.execute(query.order_by(children.c.position)).all()
    if not isinstance(request, RunRequest):
        sampling = decode_record(SamplingResult, child_rows[0].record) if child_rows else None
        if child_rows and sampling is None:
            _discard_child_record(connection, child_rows[0])
        return sampling
    child_results, incomplete_children, is_cost_known = [], [], True
    for child in child_rows:
        state, results = get_child_state(child), decode_record(Results, child.record)
        if results and is_valid_child_result(
            results, request, child.name, child.planned, is_complete=state == "completed"
        ):
            child_results.append(results)
        else:
            state, results = _discard_child_record(connection, child), None
            is_cost_known &= state != "interrupted" and child.record is None and child.reason != Reason.CRASHED
        if state != "completed":
            finished_count = sum(trial.outcome != "skip" for trial in results.trials) if results else 0
            is_capped = child.reason in (Reason.CAPPED, Reason.CAP_SPENT)
            incomplete_children.append(IncompleteChild(child.name, state, is_capped, finished_count, child.planned))
    if not any(results.trials for results in child_results):
        return None
    planned_count = sum(child.planned for child in child_rows)
    merged = merge_child_results(
        evaluation.id,
        request,
        child_results,
        planned=planned_count,
        cap_usd=evaluation.cap_usd,
        incomplete_children=incomplete_children,
    )
    if not is_cost_known:
        merged.run.cost_usd = merged.run.judge_cost_usd = merged.run.user_cost_usd = None
    return merged


def _discard_child_record(connection: Connection, child: Row[Any]) -> EvaluationState:
    """Return the state of `child`, after marking it failed if its record is invalid or should exist."""
    if child.record is None and child.state != "completed":
        return get_child_state(child)
    is_this_child = (children.c.evaluation_id == child.evaluation_id) & (children.c.position == child.position)
    connection.execute(
        update(children).where(is_this_child).values(state="failed", reason=Reason.BAD_RECORD.value, snapshot=None)
    )
    return "failed"
