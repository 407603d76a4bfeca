"""API routes that preview, submit, list and cancel evaluations."""

from typing import Annotated

from fastapi import APIRouter, Body

from evallanes.results.validation import ValidationReport
from evallanes.workspace.requests import CheckRequest, EvaluationRequest
from evallanes.workspace.views import EvaluationList, EvaluationView, Preview
from evallanes.workspace.web.dependencies import Before, Context, Id, Limit

router = APIRouter(tags=["evaluations"])


@router.post("/previews")
def preview_evaluation(context: Context, selection: Annotated[EvaluationRequest, Body()]) -> Preview:
    """Return the trial count and worst-case cost of `selection`, and the digest to submit. Starts nothing."""
    return context.workspace.preview_evaluation(selection)


@router.put("/evaluations/{request_id}")
def submit_evaluation(
    context: Context, request_id: Id, selection: Annotated[EvaluationRequest, Body()]
) -> EvaluationView:
    """Submit `selection` under the client-chosen `request_id`. Idempotent; a different selection is rejected."""
    return context.workspace.submit_evaluation(request_id, selection)


@router.get("/evaluations")
def list_evaluations(context: Context, limit: Limit = 20, before: Before = None) -> EvaluationList:
    """List up to `limit` evaluations numbered below `before`, newest first."""
    return context.workspace.list_evaluations(limit, before)


@router.get("/evaluations/{request_id}")
def get_evaluation(context: Context, request_id: Id) -> EvaluationView:
    """Return evaluation `request_id`, with its counts and its latest 200 events."""
    return context.workspace.get_evaluation(request_id)


@router.post("/evaluations/{request_id}/cancel")
def cancel_evaluation(context: Context, request_id: Id) -> EvaluationView:
    """Cancel `request_id`. Active work is `cancelling` until its worker acknowledges. Finished trials are kept."""
    return context.workspace.cancel_evaluation(request_id)


@router.post("/check")
def run_check(context: Context, selection: CheckRequest) -> ValidationReport:
    """Run the check `selection` on a worker, wait, and return the output of `evallanes check --json`."""
    return context.workspace.run_check(selection)
