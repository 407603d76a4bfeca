"""Submits and cancels evaluations."""

import hashlib
from contextlib import suppress

from sqlalchemy import Connection, Engine, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from evallanes.workspace.capabilities import WorkerCapabilities
from evallanes.workspace.database import build_now_expression
from evallanes.workspace.job_planning import plan_and_verify_digest
from evallanes.workspace.queues import enqueue_request
from evallanes.workspace.requests import REQUEST_ADAPTER, EvaluationRequest, RequestRejectedError, is_valid_id
from evallanes.workspace.tables import children, evaluations
from evallanes.workspace.worker_registry import find_worker

_MAX_INSERT_ATTEMPTS = 50
_NEXT_NUMBER = select(func.coalesce(func.max(evaluations.c.number), 0) + 1).scalar_subquery()


def get_worker_capabilities(connection: Connection, worker_id: str) -> WorkerCapabilities:
    """Lock `worker_id` against revocation and return its capabilities. Rejects a worker that is not online."""
    worker = find_worker(connection, worker_id, lock_row=True)
    if worker.state == "revoked":
        raise RequestRejectedError("conflict", "This worker was revoked. Choose another.")
    if worker.state != "online":
        raise RequestRejectedError(
            "conflict", "This worker is offline. Start `evallanes worker` on it, or choose another."
        )
    return worker.offer


def submit_evaluation(engine: Engine, request_id: str, request: EvaluationRequest) -> None:
    """Store and enqueue `request` as `request_id`. Resubmitting the same request is a no-op."""
    if not is_valid_id(request_id):
        raise RequestRejectedError("invalid", "A request id is up to 64 letters, digits, '-' and '_'.")
    for _ in range(_MAX_INSERT_ATTEMPTS):
        # A concurrent submission may take the same id or number.
        with suppress(IntegrityError), engine.begin() as connection:
            if not _is_already_submitted(connection, request_id, request):
                _insert_evaluation(connection, request_id, request)
            return
    raise RequestRejectedError("conflict", "Too many evaluations were submitted at once. Retry this request.")


def compute_check_id(connection: Connection, request: EvaluationRequest) -> str:
    """Return a request id for the check `request`. It changes only when a check with that id has ended."""
    prefix = f"check-{hashlib.sha256(request.model_dump_json().encode()).hexdigest()[:16]}-"
    has_ended = evaluations.c.id.startswith(prefix) & evaluations.c.ended_at.is_not(None)
    return f"{prefix}{connection.scalars(select(func.count()).where(has_ended)).one() + 1}"


def _is_already_submitted(connection: Connection, request_id: str, request: EvaluationRequest) -> bool:
    stored_request = connection.scalar(select(evaluations.c.request).where(evaluations.c.id == request_id))
    if stored_request is not None and REQUEST_ADAPTER.validate_json(stored_request) != request:
        raise RequestRejectedError("conflict", "This request id already belongs to another selection. Use a new id.")
    return stored_request is not None


def _insert_evaluation(connection: Connection, request_id: str, request: EvaluationRequest) -> None:
    """Insert the rows of `request` and enqueue it, in one transaction."""
    plan = plan_and_verify_digest(request, get_worker_capabilities(connection, request.worker))
    connection.execute(
        insert(evaluations).values(
            id=request_id,
            number=None if request.kind == "check" else _NEXT_NUMBER,
            kind=request.kind,
            worker_id=request.worker,
            request=request.model_dump_json(exclude_none=True),
            cap_usd=plan.cap_usd,
            created_at=build_now_expression(connection),
        )
    )
    # Check again: SQLite has no row locks, but since the insert this transaction is the only writer.
    get_worker_capabilities(connection, request.worker)
    common_values = {"evaluation_id": request_id, "worker_id": request.worker, "state": "queued", "sequence": 0}
    connection.execute(
        insert(children),
        [
            {**common_values, "position": position, "kind": child.kind, "name": child.name, "planned": child.trials}
            for position, child in enumerate(plan.children)
        ],
    )
    if request.kind != "check":  # Raising the worker's limit must not raise the cap of a queued evaluation.
        request = request.model_copy(update={"max_cost_usd": plan.cap_usd})
    enqueue_request(connection, request_id, request)


def cancel_evaluation(connection: Connection, evaluation_id: str) -> None:
    """Cancel the queued children of `evaluation_id`. A running child stays running until its worker stops it."""
    update_children = update(children).where(children.c.evaluation_id == evaluation_id)
    connection.execute(update_children.where(children.c.state == "queued").values(state="cancelled"))
    connection.execute(
        update_children.where(children.c.state == "running").values(cancelled_at=build_now_expression(connection))
    )
