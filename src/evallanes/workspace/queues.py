"""Each worker's DBOS queues. On PostgreSQL each worker has a separate schema, and cannot access another's."""

from functools import cache

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions
from sqlalchemy import Connection, Engine

from evallanes.workspace.requests import EvaluationRequest

APPLICATION_NAME, WORKFLOW_NAME = "evallanes", "evaluation"
WORKFLOW_VERSION = "1"
"""The version of the workflow's steps. Fixed, so that an upgraded worker recovers the workflows that it started."""


def get_queue_name(worker_id: str, *, is_check: bool) -> str:
    """Return the name of a queue of `worker_id`. `is_check` selects the one that never waits behind runs."""
    return f"{worker_id}-{'checks' if is_check else 'runs'}"


def migrate_queues(engine: Engine, worker_id: str) -> None:
    """Create or upgrade the DBOS tables of `worker_id`."""
    DBOS.migrate(engine.url.render_as_string(hide_password=False), schema=worker_id)


def enqueue_request(connection: Connection, request_id: str, request: EvaluationRequest) -> None:
    """Enqueue `request` as workflow `request_id` in the transaction of `connection`.

    The server only writes to the queues: it never reads back what a worker could have written there.
    """
    options: EnqueueOptions = {
        "workflow_name": WORKFLOW_NAME,
        "workflow_id": request_id,
        "queue_name": get_queue_name(request.worker, is_check=request.kind == "check"),
        "app_version": WORKFLOW_VERSION,
    }
    _get_client(connection.engine, request.worker).enqueue_in_transaction(
        connection, options, request_id, request.model_dump_json()
    )


@cache
def _get_client(engine: Engine, worker_id: str) -> DBOSClient:
    return DBOSClient(
        system_database_engine=engine,
        dbos_system_schema=worker_id,
        serializer=DBOSPortableJSONSerializer(),
        application_name=APPLICATION_NAME,
        lazy=True,
    )
