"""The application context, and the dependencies and parameter types that routes share."""

from typing import Annotated

from fastapi import Depends, Form, Path, Query, Request

from evallanes.workspace.requests import REQUEST_ID_PATTERN
from evallanes.workspace.service import Workspace
from evallanes.workspace.web.form_submissions import FormSubmissions
from evallanes.workspace.web.publications import PublicationStore
from evallanes.workspace.web.reports import ReportStore
from evallanes.workspace.web.tokens import Token, TokenStore

MAX_RUN_NUMBER = 2**31 - 1
Id = Annotated[str, Path(pattern=REQUEST_ID_PATTERN)]
FormId = Annotated[str, Form(max_length=64)]
"""A random value that identifies one rendering of a form, so that its repeated submissions can be recognized."""
RunNumber = Annotated[int, Path(ge=1, le=MAX_RUN_NUMBER)]
Limit = Annotated[int, Query(ge=1, le=200)]
Before = Annotated[int | None, Query(ge=1, le=MAX_RUN_NUMBER, description="Return only items with a lower number.")]
Series = Annotated[str | None, Query(pattern=r"^[^\x00]{0,64}$")]


class AppContext:
    """The `workspace` and its stores, for a server on `port`. `public_url` is the value of --url."""

    def __init__(self, workspace: Workspace, port: int, public_url: str | None) -> None:
        self.workspace, self.port, self._public_url = workspace, port, public_url
        self.engine = workspace.engine
        self.tokens = TokenStore(self.engine)
        self.reports = ReportStore(self.engine)
        self.publications = PublicationStore(self.engine)

    def get_base_url(self, request: Request) -> str:
        """Return the public URL, or else the base URL of `request`, without a trailing slash."""
        return self._public_url or str(request.base_url).rstrip("/")


def get_app_context(request: Request) -> AppContext:
    """Return the context of the application that received `request`."""
    context: AppContext = request.app.state.context
    return context


async def _provide_context(request: Request) -> AppContext:
    return get_app_context(request)


async def _provide_caller(request: Request) -> Token:
    token: Token = request.state.token
    return token


async def _provide_submissions(request: Request) -> FormSubmissions:
    submissions: FormSubmissions = request.state.submissions
    return submissions


async def _provide_base_url(request: Request) -> str:
    return get_app_context(request).get_base_url(request)


Context = Annotated[AppContext, Depends(_provide_context)]
Caller = Annotated[Token, Depends(_provide_caller)]
Submissions = Annotated[FormSubmissions, Depends(_provide_submissions)]
BaseUrl = Annotated[str, Depends(_provide_base_url)]
