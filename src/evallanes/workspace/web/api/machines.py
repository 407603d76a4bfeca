"""API routes that list, pair and revoke workers."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from evallanes.workspace.capabilities import Label, Message
from evallanes.workspace.views import Pairing, WorkerView
from evallanes.workspace.web.dependencies import Context, Id

router = APIRouter(prefix="/workers", tags=["machines"])


class PairWorkerRequest(Message):
    """The name of the worker to pair."""

    name: Annotated[Label, Field(max_length=100)]


@router.get("")
def list_workers(context: Context) -> list[WorkerView]:
    """List the workers, with their states and approved profiles."""
    return context.workspace.list_workers()


@router.post("", status_code=201)
def pair_worker(context: Context, body: PairWorkerRequest) -> Pairing:
    """Pair a worker. Requires PostgreSQL. The database URL in the response is shown only once."""
    return context.workspace.pair_worker(body.name)


@router.get("/{worker_id}")
def get_worker(context: Context, worker_id: Id) -> WorkerView:
    """Return worker `worker_id`."""
    return context.workspace.get_worker(worker_id)


@router.post("/{worker_id}/revoke")
def revoke_worker(context: Context, worker_id: Id) -> WorkerView:
    """Revoke `worker_id`, cancel its queued work and mark its active run interrupted."""
    return context.workspace.revoke_worker(worker_id)
