"""The Machines page."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from evallanes.workspace.capabilities import WorkspaceLane
from evallanes.workspace.requests import CheckRequest
from evallanes.workspace.web.api import machines as api
from evallanes.workspace.web.dependencies import Context, Id, Submissions
from evallanes.workspace.web.templating import redirect_to, render_page
from evallanes.workspace.worker_registry import WORKER_ID_PREFIX, format_worker_url

router = APIRouter(prefix="/machines")


@router.get("")
def show_machines(request: Request, context: Context, submissions: Submissions) -> Response:
    """List the workers and their approved profiles."""
    return render_page(
        request,
        "machines.html",
        workers=api.list_workers(context),
        can_pair=context.workspace.can_pair,
        recently_paired_ids={WORKER_ID_PREFIX + credential_id for credential_id in submissions.load_secrets()},
    )


@router.post("")
def pair_machine(
    context: Context, submissions: Submissions, body: Annotated[api.PairWorkerRequest, Form()]
) -> Response:
    """Pair the worker named in the form `body` once, and redirect to its database URL."""
    pairing = context.workspace.pair_worker(body.name, submissions.reserve_credential("worker", body.name.strip()))
    return redirect_to(f"/machines/{pairing.worker.id}/pairing")


@router.get("/{worker_id}/pairing")
def show_pairing(request: Request, context: Context, submissions: Submissions, worker_id: Id) -> Response:
    """Show how to connect `worker_id`, with its database URL if this session has just paired it."""
    password = submissions.load_secrets().get(worker_id.removeprefix(WORKER_ID_PREFIX))
    database_url = password and format_worker_url(context.engine, worker_id, password)
    return render_page(request, "paired.html", worker=api.get_worker(context, worker_id), database_url=database_url)


@router.post("/{worker_id}/check")
def start_check(context: Context, worker_id: Id, lane: Annotated[WorkspaceLane, Form()] = "live") -> Response:
    """Redirect to the check of `worker_id` for `lane` that is in progress, or else to a new one."""
    evaluation = context.workspace.ensure_check(CheckRequest.model_validate({"worker": worker_id, "lane": lane}))
    return redirect_to(f"/evaluations/{evaluation.id}")


@router.post("/{worker_id}/revoke")
def revoke_machine(context: Context, worker_id: Id) -> Response:
    """Revoke `worker_id`."""
    api.revoke_worker(context, worker_id)
    return redirect_to("/machines")
