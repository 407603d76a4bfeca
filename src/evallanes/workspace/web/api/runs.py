"""API routes that list, read and upload runs."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic_core import to_json

from evallanes.store.results_json import InvalidResultsFileError
from evallanes.workspace import history
from evallanes.workspace.history import RunList, StoredRun
from evallanes.workspace.requests import RequestRejectedError
from evallanes.workspace.web.dependencies import BaseUrl, Before, Context, Limit, RunNumber, Series
from evallanes.workspace.web.uploads import MAX_UPLOAD_BYTES, read_upload

router = APIRouter(tags=["runs"])
LABEL_PATTERN = r"^[^\x00-\x1f\x7f]{0,48}$"
RunLabel = Annotated[
    str,
    Query(pattern=LABEL_PATTERN, description="A branch, for example. Runs are compared within a label."),
]
_UPLOAD_BODY_SCHEMA = {
    "required": True,
    "content": {"application/json": {"schema": {"type": "object", "title": "results.json"}}},
}


@dataclass(frozen=True, slots=True)
class UploadResponse:
    """The stored run and the URL of its report."""

    run: StoredRun
    url: str
    """The URL of the private report."""


async def _save_request_body(request: Request) -> AsyncIterator[Path]:
    with NamedTemporaryFile() as file:
        async for chunk in request.stream():
            file.write(chunk)
        file.flush()
        yield Path(file.name)


@router.get("/runs")
def list_runs(context: Context, limit: Limit = 20, before: Before = None, series: Series = None) -> RunList:
    """List up to `limit` runs of `series` numbered below `before`, newest first, each with its predecessor."""
    with context.engine.connect() as connection:
        return history.list_runs(connection, limit, before, series)


@router.post("/runs", max_body_size=MAX_UPLOAD_BYTES, openapi_extra={"requestBody": _UPLOAD_BODY_SCHEMA})
def upload_run(
    context: Context, base_url: BaseUrl, path: Annotated[Path, Depends(_save_request_body)], label: RunLabel = ""
) -> UploadResponse:
    """Store the results.json in the request body under `label`. The same file and `label` return the same run."""
    try:
        results = read_upload(path)
    except InvalidResultsFileError as error:
        raise RequestRejectedError("invalid", f"This file {error}. Nothing was stored.") from None
    with context.engine.begin() as connection:
        number = history.save_run(connection, results, label=label)
    return UploadResponse(context.reports.get_run(number), f"{base_url}/runs/{number}/")


@router.get("/runs/{number}")
def get_run(context: Context, number: RunNumber) -> StoredRun:
    """Return the summary of run `number`."""
    return context.reports.get_run(number)


@router.get("/runs/{number}/results")
def get_results(context: Context, number: RunNumber) -> Response:
    """Return the results.json of run `number`; for a sampling, the output of `evallanes sample --json`."""
    return Response(to_json(context.reports.load_record(number)), media_type="application/json")
