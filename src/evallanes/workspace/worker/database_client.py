"""All SQL that a worker executes, other than DBOS's. Statements are retried until the database is reachable."""

import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from psycopg.errors import InsufficientPrivilege
from sqlalchemy import ColumnElement, Engine, Executable, Row, Update, exists, or_, select, update
from sqlalchemy.exc import DBAPIError, OperationalError

from evallanes.workspace.capabilities import WorkerCapabilities
from evallanes.workspace.database import build_now_expression, create_connection_error, create_database_error
from evallanes.workspace.progress import Reason, Snapshot
from evallanes.workspace.tables import children, workers
from evallanes.workspace.worker.jobs import Outcome

SessionEndReason = Literal["revoked", "replaced"]
PAIR_AGAIN_HINT = "Pair this machine again on the workspace's Machines page."


@dataclass(frozen=True, slots=True)
class ChildKey:
    """The primary key of a child."""

    evaluation_id: str
    position: int


class SessionEndedError(Exception):
    """The worker was revoked, or another process replaced its session; `reason` says which."""

    def __init__(self, reason: SessionEndReason) -> None:
        self.reason = reason


def _is_revocation(error: DBAPIError) -> bool:
    # A rejected connection has no SQLSTATE.
    return isinstance(error.orig, InsufficientPrivilege) or "is not permitted to log in" in str(error.orig)


class DatabaseClient:
    """A session of `worker_id` in the database of `engine`."""

    def __init__(self, engine: Engine, worker_id: str) -> None:
        self._engine, self._worker_id, self._session = engine, worker_id, secrets.token_hex(16)
        self._is_this_worker = (workers.c.id == worker_id) & workers.c.revoked_at.is_(None)
        self._is_current_session = self._is_this_worker & (workers.c.session == self._session)
        self._is_unreachable = False

    def start_session(self, machine_id: str | None) -> None:
        """Start the session, without retries. Raises `InputError` or `SessionEndedError`.

        A pairing is bound to the first `machine_id` that uses it.
        """
        is_same_machine = or_(workers.c.machine.is_(None), workers.c.machine == machine_id)
        try:
            with self._engine.begin() as connection:
                row = connection.execute(select(workers.c.machine).where(self._is_this_worker)).first()
                statement = (
                    update(workers)
                    .where(self._is_this_worker, is_same_machine)
                    .values(machine=machine_id, session=self._session)
                )
                is_taken = not connection.execute(statement).rowcount
        except DBAPIError as error:
            raise SessionEndedError("revoked") if _is_revocation(error) else create_connection_error(error) from None
        if row is None:
            raise create_database_error("the URL does not belong to a paired worker", "Use the URL shown at pairing.")
        if is_taken:
            raise create_database_error(
                "the URL was first used by another machine or project directory", PAIR_AGAIN_HINT
            )

    def send_heartbeat(self, capabilities: WorkerCapabilities | None) -> None:
        """Update `seen_at`, and publish `capabilities` if given. Raises `SessionEndedError`."""
        values = {} if capabilities is None else {"offer": capabilities.model_dump_json()}
        statement = (
            update(workers).where(self._is_current_session).values(seen_at=build_now_expression(self._engine), **values)
        )
        if not self._execute(statement.returning(workers.c.id)):
            raise SessionEndedError(
                "replaced" if self._execute(select(workers.c.id).where(self._is_this_worker)) else "revoked"
            )

    def end_session(self) -> None:
        """Mark the worker offline."""
        with self._engine.begin() as connection:
            connection.execute(update(workers).where(self._is_current_session).values(seen_at=None))

    def has_active_children(self) -> bool:
        """Return whether this worker has a queued or running child, without retries."""
        is_active = (children.c.worker_id == self._worker_id) & children.c.state.in_(["queued", "running"])
        with self._engine.connect() as connection:
            return bool(connection.scalar(select(exists().where(is_active))))

    def get_child_state(self, child: ChildKey) -> str:
        """Return the stored state of `child`, `cancelling`, or `unknown` if it is not assigned to this worker."""
        row = self._execute_in_step(select(children.c.state, children.c.cancelled_at).where(self._match_child(child)))
        if row is None:
            return "unknown"
        return "cancelling" if row.cancelled_at and row.state == "running" else str(row.state)

    def claim_child(self, child: ChildKey) -> bool:
        """Mark `child` running; return False if it was cancelled first."""
        return self._execute_update(
            self._update_active_child(child).values(state="running", reported_at=build_now_expression(self._engine))
        )

    def report_progress(self, child: ChildKey, snapshot: Snapshot) -> None:
        """Store `snapshot` for `child`, unless a newer one is stored."""
        update_if_newer = self._update_active_child(child).where(children.c.sequence < snapshot.sequence)
        text = snapshot.model_dump_json(exclude_none=True)
        self._execute_update(
            update_if_newer.values(
                sequence=snapshot.sequence, snapshot=text, reported_at=build_now_expression(self._engine)
            )
        )

    def finish_child(self, child: ChildKey, outcome: Outcome, snapshot: Snapshot | None, record: bytes | None) -> None:
        """Store the `outcome`, last `snapshot` and encoded `record` of `child`."""
        outcome_values = {"state": outcome.state, "reason": outcome.reason and outcome.reason.value, "record": record}
        text = snapshot and snapshot.model_dump_json(exclude_none=True)
        self._execute_update(
            self._update_active_child(child).values(
                **outcome_values, snapshot=text, reported_at=build_now_expression(self._engine)
            )
        )

    def reject_evaluation(self, evaluation_id: str) -> None:
        """Fail the queued children of `evaluation_id`, whose request this version cannot parse."""
        is_child = (children.c.evaluation_id == evaluation_id) & (children.c.worker_id == self._worker_id)
        update_queued = update(children).where(
            is_child, children.c.state == "queued", exists().where(self._is_current_session)
        )
        self._execute_update(update_queued.values(state="failed", reason=Reason.NOT_APPROVED.value))

    def _match_child(self, child: ChildKey) -> ColumnElement[bool]:
        is_child = (children.c.evaluation_id == child.evaluation_id) & (children.c.position == child.position)
        return is_child & (children.c.worker_id == self._worker_id)

    def _update_active_child(self, child: ChildKey) -> Update:
        is_active = children.c.state.in_(["queued", "running"])
        return update(children).where(self._match_child(child), is_active, exists().where(self._is_current_session))

    def _execute_update(self, statement: Update) -> bool:
        if self._execute_in_step(statement.returning(children.c.position)):
            return True
        if not self._execute_in_step(select(workers.c.id).where(self._is_current_session)):
            _block_until_exit()
        return False

    def _execute_in_step(self, statement: Executable) -> Row[Any] | None:
        try:
            return self._execute(statement)
        except SessionEndedError:
            _block_until_exit()

    def _execute(self, statement: Executable) -> Row[Any] | None:
        while True:
            try:
                with self._engine.begin() as connection:
                    row = connection.execute(statement).first()
            except DBAPIError as error:
                if _is_revocation(error):
                    raise SessionEndedError("revoked") from None
                if not (isinstance(error, OperationalError) or error.connection_invalidated):
                    raise
                self._report_connectivity(True, "The database is unreachable. Runs continue, and are reported later.")
                time.sleep(1)
            else:
                self._report_connectivity(False, "The database is reachable again.")
                return row

    def _report_connectivity(self, is_unreachable: bool, message: str) -> None:
        if is_unreachable != self._is_unreachable:
            self._is_unreachable = is_unreachable
            print_status(message)


def print_status(message: str) -> None:
    """Print `message` to stdout, ignoring write errors."""
    with suppress(OSError):  # A closed terminal must not fail a run.
        print(message, flush=True)


def _block_until_exit() -> NoReturn:
    """Block until the next heartbeat ends the daemon. DBOS would record a step that returned as done."""
    while True:
        threading.Event().wait()
