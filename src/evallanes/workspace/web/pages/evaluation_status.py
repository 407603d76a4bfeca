"""The pages that list evaluations and show one evaluation's progress."""

from fastapi import APIRouter, Request, Response

from evallanes.results.validation import VALIDATION_CATEGORIES
from evallanes.workspace.web.api import evaluations as api
from evallanes.workspace.web.dependencies import Before, Context, Id
from evallanes.workspace.web.templating import redirect_to, render_page

router = APIRouter(prefix="/evaluations")


@router.get("")
def show_evaluations(request: Request, context: Context, before: Before = None) -> Response:
    """List the evaluations numbered below `before`."""
    return render_page(request, "evaluations.html", listing=api.list_evaluations(context, before=before), before=before)


@router.get("/{request_id}")
def show_evaluation(request: Request, context: Context, request_id: Id) -> Response:
    """Show the progress of evaluation `request_id`."""
    evaluation = api.get_evaluation(context, request_id)
    run = context.reports.get_run(evaluation.run_number) if evaluation.run_number else None
    return render_page(request, "evaluation.html", evaluation=evaluation, run=run, topics=VALIDATION_CATEGORIES)


@router.post("/{request_id}/cancel")
def cancel_from_page(context: Context, request_id: Id) -> Response:
    """Cancel evaluation `request_id`."""
    api.cancel_evaluation(context, request_id)
    return redirect_to(f"/evaluations/{request_id}")
