"""The forms that start an evaluation or a sampling. Nothing starts until its cost has been shown."""

from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from pydantic import ValidationError
from starlette.datastructures import FormData

from evallanes.workspace.requests import RequestRejectedError, RunRequest, SamplingRequest
from evallanes.workspace.views import EvaluationView, Preview, WorkerView
from evallanes.workspace.web import start_form
from evallanes.workspace.web.dependencies import AppContext, Context
from evallanes.workspace.web.errors import describe_error
from evallanes.workspace.web.templating import redirect_to, render_page
from evallanes.workspace.web.tokens import hash_secret

router = APIRouter()
Kind = Literal["run", "sample"]


async def _read_form(request: Request) -> FormData:
    return await request.form(max_files=0, max_fields=1100)


@router.get("/start")
def show_start_form(
    request: Request, context: Context, kind: Kind = "run", worker: str = "", repeat: str = ""
) -> Response:
    """Show the form for `kind` and `worker` (default: the first usable one), filled in from evaluation `repeat`."""
    workers = _list_usable_workers(context)
    selected_worker = next((usable for usable in workers if usable.id == worker), workers[0] if workers else None)
    previous_request = context.workspace.get_evaluation(repeat).request if repeat else None
    form = start_form.build_initial_form(selected_worker, previous_request) if selected_worker else FormData()
    return _preview_or_submit(request, context, kind, form)


@router.post("/start")
def handle_start_form(
    request: Request, context: Context, form: Annotated[FormData, Depends(_read_form)], kind: Kind = "run"
) -> Response:
    """Preview the selection in `form`, or submit it if neither it nor its preview has changed."""
    return _preview_or_submit(request, context, kind, form)


def _preview_or_submit(request: Request, context: AppContext, kind: Kind, form: FormData) -> Response:
    # Each repetition of a submission has the same id, and another selection from the same page does not.
    evaluation_id = hash_secret(f"{form.get('request_id')} {form.get('shown')}")[:32]
    if "start" in form:
        with suppress(RequestRejectedError):
            return redirect_to(f"/evaluations/{context.workspace.get_evaluation(evaluation_id).id}")
    status, error_message, preview, preview_digest, duplicate = 200, "", None, "", None
    try:
        selection = start_form.parse_sampling_request(form) if kind == "sample" else start_form.parse_run_request(form)
        preview = context.workspace.preview_evaluation(selection)
        selection = selection.model_copy(update={"digest": preview.digest})
        preview_digest = _compute_preview_digest(selection, preview)
        if "start" in form and form.get("shown") == preview_digest:
            return redirect_to(f"/evaluations/{context.workspace.submit_evaluation(evaluation_id, selection).id}")
        duplicate = _find_active_duplicate(context, selection)
    except (RequestRejectedError, ValidationError) as error:
        preview, (status, error_message) = None, describe_error(error, is_form=True)
    workers = _list_usable_workers(context)
    worker = next((usable for usable in workers if usable.id == form.get("worker")), None)
    return render_page(
        request,
        "start_sampling.html" if kind == "sample" else "start_run.html",
        status if "start" in form else 200,
        kind=kind,
        form=form,
        workers=workers,
        worker=worker,
        changes=start_form.list_changes(form, worker.offer) if worker else [],
        duplicate=duplicate,
        preview=preview,
        error_message=error_message,
        preview_digest=preview_digest,
    )


def _compute_preview_digest(selection: RunRequest | SamplingRequest, preview: Preview) -> str:
    return hash_secret(f"{selection.model_dump_json()} {preview.trials} {preview.cap_usd}")


def _find_active_duplicate(context: AppContext, selection: RunRequest | SamplingRequest) -> EvaluationView | None:
    evaluations = context.workspace.list_evaluations().evaluations
    return next((other for other in evaluations if other.ended_at is None and other.request == selection), None)


def _list_usable_workers(context: AppContext) -> list[WorkerView]:
    workers = [worker for worker in context.workspace.list_workers() if worker.state in ("online", "offline")]
    return sorted(workers, key=lambda worker: worker.state != "online")
