"""The workspace's operations, as the web layer calls them. Every method is thread-safe."""

import logging
import secrets
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Self

from sqlalchemy.exc import OperationalError

from evallanes.config.project import Project
from evallanes.results.validation import ValidationReport
from evallanes.workspace import finalization, status, submission, worker_registry
from evallanes.workspace.credentials import Credential
from evallanes.workspace.database import create_database_engine, is_postgres, migrate_database
from evallanes.workspace.job_planning import plan_evaluation
from evallanes.workspace.local_worker import run_local_worker
from evallanes.workspace.requests import CheckRequest, EvaluationRequest, RequestRejectedError, is_valid_id
from evallanes.workspace.views import EvaluationList, EvaluationView, Pairing, Preview, WorkerView

_logger = logging.getLogger(__name__)


class Workspace:
    """Methods raise `RequestRejectedError`, and SQLAlchemy's `OperationalError` if the database is unreachable."""

    def __init__(self, url: str) -> None:
        """Connect to the database at `url` and migrate it. Raises `InputError`."""
        self.engine = create_database_engine(url)
        migrate_database(self.engine)
        for worker in self.list_workers():
            if worker.state != "revoked":
                worker_registry.prepare_queues(self.engine, worker.id)
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        """Start a thread that finalizes evaluations as they end, even if no client polls them."""
        threading.Thread(target=self._finalize_periodically, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self.engine.dispose()

    def _finalize_periodically(self) -> None:
        logged_ids: set[str] = set()
        while not self._closing.wait(1):
            with suppress(OperationalError):
                for evaluation_id in finalization.list_finalizable_ids(self.engine):
                    try:
                        finalization.finalize_evaluation(self.engine, evaluation_id)
                    except Exception:  # An error in one evaluation must not block the others.
                        if evaluation_id not in logged_ids:
                            logged_ids.add(evaluation_id)
                            _logger.exception("The evaluation %s could not be finalized; retrying.", evaluation_id)

    @property
    def can_pair(self) -> bool:
        """Whether remote workers can be paired, which requires PostgreSQL."""
        return is_postgres(self.engine)

    def start_local_worker(self, project: Project) -> AbstractContextManager[None]:
        """On SQLite, run a worker for `project` during the block and until it is idle. Otherwise a no-op."""
        if self.can_pair:
            return nullcontext()
        return run_local_worker(
            project, self.engine.url.render_as_string(), worker_registry.ensure_local_worker(self.engine)
        )

    def list_workers(self) -> list[WorkerView]:
        """Return all workers, with the revoked ones last."""
        with self.engine.connect() as connection:
            return worker_registry.list_workers(connection)

    def get_worker(self, worker_id: str) -> WorkerView:
        """Return worker `worker_id`."""
        with self.engine.connect() as connection:
            return worker_registry.find_worker(connection, worker_id)

    def pair_worker(self, name: str, credential: Credential | None = None) -> Pairing:
        """Register a remote worker called `name`, and return its database URL. Idempotent per `credential`."""
        return worker_registry.pair_worker(self.engine, name, credential or Credential())

    def revoke_worker(self, worker_id: str) -> WorkerView:
        """Revoke `worker_id` and return its new state."""
        worker_registry.revoke_worker(self.engine, worker_id)
        return self.get_worker(worker_id)

    def preview_evaluation(self, request: EvaluationRequest) -> Preview:
        """Return the trial count, worst-case cost and digest of `request`, without starting it."""
        with self.engine.connect() as connection:
            return plan_evaluation(request, submission.get_worker_capabilities(connection, request.worker)).to_preview()

    def submit_evaluation(self, request_id: str, request: EvaluationRequest) -> EvaluationView:
        """Submit `request` under the idempotency key `request_id`."""
        submission.submit_evaluation(self.engine, request_id, request)
        return self.get_evaluation(request_id)

    def ensure_check(self, request: CheckRequest) -> EvaluationView:
        """Return the check `request` that an earlier call submitted and that has not ended, or else submit it."""
        with self.engine.connect() as connection:
            request_id = submission.compute_check_id(connection, request)
        return self.submit_evaluation(request_id, request)

    def run_check(self, request: CheckRequest, timeout_seconds: float = 300) -> ValidationReport:
        """Submit the check `request` and wait up to `timeout_seconds` for its report."""
        view, deadline = (
            self.submit_evaluation(f"check-{secrets.token_hex(8)}", request),
            time.monotonic() + timeout_seconds,
        )
        while view.monitoring in ("live", "delayed") and time.monotonic() < deadline and not self._closing.wait(0.2):
            view = self.get_evaluation(view.id)
        if view.checkup:
            return view.checkup
        self.cancel_evaluation(view.id)
        reason = view.children[0].reason
        raise RequestRejectedError("conflict", reason.description if reason else "The check timed out on the worker.")

    def get_evaluation(self, evaluation_id: str) -> EvaluationView:
        """Return `evaluation_id`, finalizing it first if its children have all ended."""
        if is_valid_id(evaluation_id) and finalization.list_finalizable_ids(self.engine, evaluation_id):
            finalization.finalize_evaluation(self.engine, evaluation_id)
        with self.engine.connect() as connection:
            return status.find_evaluation(connection, evaluation_id)

    def list_evaluations(self, limit: int = 20, before: int | None = None) -> EvaluationList:
        """Return up to `limit` evaluations numbered below `before`, excluding standalone checks."""
        with self.engine.connect() as connection:
            return status.list_evaluations(connection, limit, before)

    def cancel_evaluation(self, evaluation_id: str) -> EvaluationView:
        """Request the cancellation of `evaluation_id` and return its new state."""
        with self.engine.begin() as connection:
            submission.cancel_evaluation(connection, status.find_evaluation(connection, evaluation_id).id)
        return self.get_evaluation(evaluation_id)
