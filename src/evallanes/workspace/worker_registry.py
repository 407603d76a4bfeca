"""Lists, pairs and revokes workers."""

import socket
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, Engine, Row, delete, select, update

from evallanes.workspace import roles
from evallanes.workspace.capabilities import Label, WorkerCapabilities
from evallanes.workspace.credentials import Credential
from evallanes.workspace.database import build_idempotent_insert, build_now_expression, is_postgres
from evallanes.workspace.progress import Reason
from evallanes.workspace.queues import migrate_queues
from evallanes.workspace.requests import RequestRejectedError, is_valid_id
from evallanes.workspace.tables import children, form_submissions, workers
from evallanes.workspace.views import OFFLINE_AFTER_SECONDS, Pairing, WorkerState, WorkerView

WORKER_ID_PREFIX = "evallanes_"
"""A worker's id is this prefix and the id of its credential."""
_MAX_NAME_LENGTH = 100


def list_workers(connection: Connection) -> list[WorkerView]:
    """Return all workers in pairing order, with the revoked ones last."""
    query = select(workers, build_now_expression(connection).label("now")).order_by(
        workers.c.revoked_at.is_not(None), workers.c.paired_at
    )
    return [_build_view(row) for row in connection.execute(query)]


def find_worker(connection: Connection, worker_id: str, *, lock_row: bool = False) -> WorkerView:
    """Return worker `worker_id`. `lock_row` prevents its revocation until the transaction ends."""
    query = select(workers, build_now_expression(connection).label("now")).where(workers.c.id == worker_id)
    row = (
        connection.execute(query.with_for_update(read=True) if lock_row else query).first()
        if is_valid_id(worker_id)
        else None
    )
    if row is None:
        raise RequestRejectedError("not_found", "There is no such worker.")
    return _build_view(row)


def is_online(seen_at: float | None, current_time: float) -> bool:
    """Return whether the heartbeat `seen_at` is recent at `current_time`. A clean shutdown sets it to None."""
    return seen_at is not None and seen_at > current_time - OFFLINE_AFTER_SECONDS


def _build_view(row: Row[Any]) -> WorkerView:
    state: WorkerState
    if row.revoked_at:
        state = "revoked"
    elif is_online(row.seen_at, row.now):
        state = "online"
    else:
        state = "offline" if row.offer else "waiting"
    seen_at = row.seen_at and min(row.now, row.seen_at)
    return WorkerView(row.id, row.name, state, row.paired_at, seen_at, _parse_capabilities(row.offer or "{}"))


@lru_cache(64)
def _parse_capabilities(text: str) -> WorkerCapabilities:
    try:
        return WorkerCapabilities.model_validate_json(text)
    except ValidationError:
        return WorkerCapabilities()


def pair_worker(engine: Engine, name: str, credential: Credential) -> Pairing:
    """Register a remote worker called `name`, and create its database role and queues. Idempotent per `credential`."""
    if not is_postgres(engine):
        raise RequestRejectedError("conflict", "Pairing other machines requires a workspace on PostgreSQL.")
    try:
        name = TypeAdapter(Label).validate_python(name.strip())
    except ValidationError:
        name = ""
    if not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise RequestRejectedError(
            "invalid", f"A worker's name must be one line of up to {_MAX_NAME_LENGTH} characters."
        )
    worker_id = WORKER_ID_PREFIX + credential.id
    has_same_name = (workers.c.name == name) & (workers.c.id != worker_id) & workers.c.revoked_at.is_(None)
    with engine.begin() as connection:
        if connection.scalar(select(workers.c.id).where(has_same_name)):
            raise RequestRejectedError("conflict", "Another worker has this name. Revoke it, or choose another.")
        if is_new := _insert_worker(connection, worker_id, name):
            roles.create_role(connection, worker_id, credential.secret)
    if is_new:
        prepare_queues(engine, worker_id)
    with engine.connect() as connection:
        return Pairing(find_worker(connection, worker_id), format_worker_url(engine, worker_id, credential.secret))


def format_worker_url(engine: Engine, worker_id: str, password: str) -> str:
    """Return the URL with which `worker_id` and its `password` connect to the database of `engine`."""
    url = engine.url.difference_update_query(["user", "password", "passfile", "sslcert", "sslkey"])
    return url.set(drivername="postgresql", username=worker_id, password=password).render_as_string(hide_password=False)


def ensure_local_worker(engine: Engine) -> str:
    """Return the id of SQLite's single worker, registering a new one if it is missing or revoked."""
    with engine.begin() as connection:
        existing_id = connection.scalar(select(workers.c.id).where(workers.c.revoked_at.is_(None)))
        worker_id = existing_id or WORKER_ID_PREFIX + Credential().id
        _insert_worker(connection, worker_id, socket.gethostname()[:_MAX_NAME_LENGTH])
    prepare_queues(engine, worker_id)
    return worker_id


def _insert_worker(connection: Connection, worker_id: str, name: str) -> bool:
    """Return False if `worker_id` exists."""
    row = {"id": worker_id, "name": name, "paired_at": build_now_expression(connection)}
    return bool(connection.scalar(build_idempotent_insert(connection, workers).values(row).returning(workers.c.id)))


def prepare_queues(engine: Engine, worker_id: str) -> None:
    """Create or upgrade the queues of `worker_id`, and grant it access to them."""
    migrate_queues(engine, worker_id)
    if is_postgres(engine):
        with engine.begin() as connection:
            roles.grant_queue_access(connection, worker_id)


def revoke_worker(engine: Engine, worker_id: str) -> None:
    """Revoke `worker_id`, cancel its queued children and mark its running children interrupted."""
    with engine.connect() as connection:
        if find_worker(connection, worker_id).state == "revoked":
            return
    if is_postgres(engine):
        roles.disable_role(engine, worker_id)
    with engine.begin() as connection:
        connection.execute(
            update(workers).where(workers.c.id == worker_id).values(revoked_at=build_now_expression(connection))
        )
        connection.execute(delete(form_submissions).filter_by(credential_id=worker_id.removeprefix(WORKER_ID_PREFIX)))
        for old_state, new_state in (("queued", "cancelled"), ("running", "interrupted")):
            update_children = update(children).where(children.c.worker_id == worker_id, children.c.state == old_state)
            connection.execute(update_children.values(state=new_state, reason=Reason.REVOKED.value))
