"""Assembles the FastAPI application: routes, error handlers and the authentication middleware."""

from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import HTTPBearer

from evallanes.parsing.text_file import MEBIBYTE
from evallanes.version import __version__
from evallanes.workspace.web.api import evaluations, machines, runs, sharing, tokens
from evallanes.workspace.web.auth import AuthMiddleware
from evallanes.workspace.web.dependencies import AppContext
from evallanes.workspace.web.errors import HANDLED_ERRORS, ErrorResponse, build_error_response
from evallanes.workspace.web.pages import access, evaluation_status, history, share, sign_in, start, workers

MAX_BODY_BYTES = MEBIBYTE
_DESCRIPTION = (
    "Send a token as `Authorization: Bearer TOKEN`. The read scope allows previews and every GET except the token "
    "list. The upload scope allows only `POST /api/runs`. Everything else requires the run scope. "
    "Times are seconds since the epoch, and a cost of null is unknown."
)
_ERROR_DESCRIPTIONS = {
    400: "The body cannot be parsed.",
    401: "No valid token.",
    403: "The token's scope does not allow this request.",
    404: "The resource does not exist.",
    409: "The request conflicts with the current state, for example because its digest is stale.",
    422: "The request is not valid.",
    503: "The database cannot be reached.",
}


def create_app(context: AppContext) -> FastAPI:
    """Return the application, whose routes use `context`."""
    app = FastAPI(
        title="evallanes workspace",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY_BYTES,
        generate_unique_id_function=lambda route: route.name,
        # Spans and logs would contain URLs, and some URLs contain a secret.
        telemetry={"exclude": lambda _: True, "auto_configure": False},
    )
    app.state.context = context
    error_responses: dict[int | str, dict[str, Any]] = {
        status: {"model": ErrorResponse, "description": description}
        for status, description in _ERROR_DESCRIPTIONS.items()
    }
    error_responses[413] = {"description": "The body exceeds 1 MiB, or 256 MiB for an upload."}
    # `AuthMiddleware` checks the token; `HTTPBearer` only documents it in the OpenAPI schema.
    api = APIRouter(prefix="/api", dependencies=[Depends(HTTPBearer(auto_error=False))], responses=error_responses)
    for module in (machines, evaluations, runs, sharing, tokens):
        api.include_router(module.router)
    app.include_router(api)
    for module in (sign_in, workers, start, evaluation_status, share, history, access):
        app.include_router(module.router, include_in_schema=False)
    for error_type in HANDLED_ERRORS:
        app.add_exception_handler(error_type, build_error_response)
    app.add_middleware(AuthMiddleware)
    return app
