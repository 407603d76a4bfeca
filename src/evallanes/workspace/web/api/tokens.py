"""API routes that create, list and revoke tokens."""

from fastapi import APIRouter

from evallanes.workspace.capabilities import Message
from evallanes.workspace.requests import RequestRejectedError
from evallanes.workspace.web.dependencies import Caller, Context, Id
from evallanes.workspace.web.tokens import NewToken, Scope, Token, TokenName

router = APIRouter(prefix="/tokens", tags=["tokens"])


class CreateTokenRequest(Message):
    """The name and scope of the token to create."""

    name: TokenName
    scope: Scope = "read"


@router.get("")
def list_tokens(context: Context) -> list[Token]:
    """List the tokens, browser sessions and sign-in links. Requires the run scope."""
    return context.tokens.list_tokens()


@router.post("", status_code=201)
def create_token(context: Context, caller: Caller, body: CreateTokenRequest) -> NewToken:
    """Create an API token. Its secret is shown only once."""
    return context.tokens.create_token("api", body.name, body.scope, creator=caller)


@router.delete("/{token_id}", status_code=204)
def revoke_token(context: Context, token_id: Id) -> None:
    """Revoke `token_id`, and the sessions and tokens that were created with it."""
    if not context.tokens.revoke_token(token_id):
        raise RequestRejectedError("not_found", "There is no token with that id.")
