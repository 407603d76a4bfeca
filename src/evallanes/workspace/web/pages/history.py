"""The History page, and each run's private report."""

import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response, UploadFile

from evallanes.workspace.web.api import runs as api
from evallanes.workspace.web.dependencies import BaseUrl, Before, Context, RunNumber, Series
from evallanes.workspace.web.reports import serve_report_file
from evallanes.workspace.web.templating import redirect_to, render_page
from evallanes.workspace.web.trend_chart import build_trend_chart
from evallanes.workspace.web.uploads import MAX_UPLOAD_BYTES

router = APIRouter()


@router.get("/")
def show_history(
    request: Request, context: Context, base_url: BaseUrl, before: Before = None, series: Series = None
) -> Response:
    """List the runs of `series` numbered below `before`, with a trend chart and the active evaluations."""
    listing = api.list_runs(context, before=before, series=series)
    latest = listing.latest_complete
    chart_listing = api.list_runs(context, before=before, series=latest.series) if latest and not series else listing
    return render_page(
        request,
        "history.html",
        listing=listing,
        chart=build_trend_chart(chart_listing.runs),
        active=[
            evaluation for evaluation in context.workspace.list_evaluations().evaluations if evaluation.ended_at is None
        ],
        base_url=base_url,
        before=before,
        series=series,
    )


@router.post("/runs", max_body_size=MAX_UPLOAD_BYTES)
def upload_results(
    context: Context,
    base_url: BaseUrl,
    results: UploadFile,
    label: Annotated[str, Form(max_length=48, pattern=api.LABEL_PATTERN)] = "",
) -> Response:
    """Store the file `results` under `label`, and redirect to its report."""
    with NamedTemporaryFile() as file:
        shutil.copyfileobj(results.file, file)
        file.flush()
        return redirect_to(f"/runs/{api.upload_run(context, base_url, Path(file.name), label).run.number}/")


@router.get("/runs/{number}/{name:path}")
def show_report(request: Request, context: Context, number: RunNumber, name: str) -> Response:
    """Serve file `name` from the private report of run `number`."""
    navigation_bar = render_page(request, "report_bar.html", run=context.reports.get_run(number))
    return serve_report_file(context.reports.open_private_report(number), name, bytes(navigation_bar.body))
