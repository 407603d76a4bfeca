"""An evaluation's DBOS workflow, with one step per child. Steps return and raise nothing, so DBOS stores no text."""

import sys
import traceback
from contextlib import suppress

from dbos import DBOS, DBOSPortableJSONSerializer
from sqlalchemy import Engine

from evallanes.workspace.job_planning import count_children
from evallanes.workspace.progress import Reason
from evallanes.workspace.queues import APPLICATION_NAME, WORKFLOW_NAME, WORKFLOW_VERSION, get_queue_name
from evallanes.workspace.requests import REQUEST_ADAPTER, EvaluationRequest, is_valid_id
from evallanes.workspace.worker.database_client import ChildKey
from evallanes.workspace.worker.job_monitor import JobMonitor
from evallanes.workspace.worker.jobs import Outcome

_MAX_RECOVERY_ATTEMPTS = 1_000_000


def _reject_pickles(event: str, _: object) -> None:
    """Audit hook. DBOS unpickles any row marked as pickled, and a pickle can run arbitrary code."""
    if event == "pickle.find_class":
        raise RuntimeError("a worker never loads pickles")


def start_queue_consumers(engine: Engine, worker_id: str, monitor: JobMonitor) -> None:
    """Start DBOS's threads, which recover interrupted workflows and then consume the queues of `worker_id`."""
    sys.addaudithook(_reject_pickles)
    DBOS(
        config={
            "name": APPLICATION_NAME,
            "application_version": WORKFLOW_VERSION,
            "executor_id": worker_id,
            "system_database_url": engine.url.render_as_string(),
            "system_database_engine": engine,
            "dbos_system_schema": worker_id,
            "serializer": DBOSPortableJSONSerializer(),
            "run_migrations": False,
            "use_listen_notify": False,
            "log_level": "CRITICAL",
        }
    )

    @DBOS.step(name="attend")
    def run_child_step(child: ChildKey, request: EvaluationRequest) -> None:
        try:
            monitor.run_child(child, request)
        except Exception:
            traceback.print_exc()
            with suppress(OSError):
                monitor.get_job_directory(child, request).request_stop()
            monitor.client.finish_child(child, Outcome(state="failed", reason=Reason.CRASHED), None, None)

    @DBOS.workflow(name=WORKFLOW_NAME, max_recovery_attempts=_MAX_RECOVERY_ATTEMPTS)
    def run_evaluation(request_id: str, request_json: str) -> None:
        if not (isinstance(request_id, str) and is_valid_id(request_id)):
            return
        try:
            request = REQUEST_ADAPTER.validate_json(request_json)
        except ValueError:
            monitor.client.reject_evaluation(request_id)
            return
        for position in range(count_children(request)):
            run_child_step(ChildKey(request_id, position), request)

    queues = [get_queue_name(worker_id, is_check=is_check) for is_check in (False, True)]
    DBOS.listen_queues(queues)
    DBOS.launch()
    for queue in queues:
        DBOS.register_queue(queue, global_concurrency=1, polling_interval_sec=0.5, on_conflict="always_update")
