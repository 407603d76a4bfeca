"""The Access page: tokens, sessions and published links."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from evallanes.workspace.web.dependencies import Caller, Context, FormId, Id, Submissions
from evallanes.workspace.web.templating import redirect_to, render_page
from evallanes.workspace.web.tokens import TOKEN_PREFIX, Scope, TokenName

router = APIRouter(prefix="/tokens")


@router.get("")
def show_access(request: Request, context: Context, submissions: Submissions, created: str = "") -> Response:
    """Render the Access page, with the secret of token `created` if this session has just created it."""
    return render_page(
        request,
        "access.html",
        tokens=context.tokens.list_tokens(),
        links=context.publications.list_publications(None),
        secrets=submissions.load_secrets(),
        token_prefix=TOKEN_PREFIX,
        created=created,
    )


@router.post("")
def add_token(
    context: Context,
    caller: Caller,
    submissions: Submissions,
    name: Annotated[TokenName, Form()],
    scope: Annotated[Scope, Form()] = "read",
    form_id: FormId = "",
) -> Response:
    """Create one token with `name` and `scope` per `form_id`, and redirect to its secret."""
    credential = submissions.reserve_credential("token", form_id, name, scope)
    context.tokens.create_token("api", name, scope, creator=caller, credential=credential)
    return redirect_to(f"/tokens?created={credential.id}")


@router.post("/{token_id}/revoke")
def remove_token(context: Context, token_id: Id) -> Response:
    """Revoke `token_id`, unless it is already revoked."""
    context.tokens.revoke_token(token_id)
    return redirect_to("/tokens")
