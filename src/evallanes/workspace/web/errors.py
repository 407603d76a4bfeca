"""Error responses, as JSON or HTML. None quotes the request, which may contain an accidentally pasted key."""

from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from evallanes.workspace.requests import RequestRejectedError
from evallanes.workspace.web.form_errors import format_form_error
from evallanes.workspace.web.templating import render_page

HANDLED_ERRORS = (HTTPException, RequestRejectedError, RequestValidationError, ValidationError, OperationalError)
_STATUS_BY_KIND = {"not_found": 404, "conflict": 409, "invalid": 422}
_PAGE_TITLES = {409: "Nothing was changed", 422: "Invalid input"}
_MAX_LISTED_ERRORS = 10


@dataclass(frozen=True, slots=True)
class ErrorResponse:
    """The JSON body of an error response."""

    detail: str
    """What failed, and how to fix it."""


def is_api_request(request: Request) -> bool:
    """Return whether `request` is for the API, and so expects a JSON error."""
    return bool(request.scope["path"].startswith("/api/"))


def describe_error(error: Exception, *, is_form: bool) -> tuple[int, str]:
    """Return the HTTP status and the message for `error`, one of `HANDLED_ERRORS`.

    With `is_form`, fields are named as the pages name them.
    """
    match error:
        case RequestRejectedError():
            return _STATUS_BY_KIND[error.kind], error.message
        case RequestValidationError() | ValidationError():
            format_error = format_form_error if is_form else _format_validation_error
            return 422, " ".join(dict.fromkeys(map(format_error, error.errors()[:_MAX_LISTED_ERRORS])))
        case HTTPException(status_code=404, detail="Not Found"):
            return 404, "There is nothing at this URL."
        case HTTPException():
            return error.status_code, error.detail
    return 503, "The database cannot be reached. Runs continue; try again in a moment."


def build_error_response(request: Request, error: Exception) -> Response:
    """Return the JSON or HTML response to `request` for `error`."""
    status, message = describe_error(error, is_form=not is_api_request(request))
    if is_api_request(request):
        response: Response = JSONResponse({"detail": message}, status)
    else:
        title = _PAGE_TITLES.get(status) or HTTPStatus(status).phrase.capitalize()
        response = render_page(request, "error.html", status, title=title, message=message)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _format_validation_error(error: Mapping[str, Any]) -> str:
    location, message = error["loc"], error["msg"]
    if error["type"] == "extra_forbidden":
        location, message = location[:-1], "Contains a field that /openapi.json does not list"
    elif error["type"] == "value_error":  # The arguments are a message and a hint for YAML files.
        message = str(error["ctx"]["error"].args[0])
    elif error["type"] == "union_tag_invalid":
        message = f"'kind' should be one of {error['ctx']['expected_tags']}"
    return f"{'.'.join(map(str, location)) or 'The request'}: {message.rstrip('.')}."
