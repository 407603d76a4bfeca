"""Sign-in and sign-out. Also serves the stylesheets and scripts, which the sign-in page needs without a token."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from evallanes.reporting.html.renderer import iter_builtin_assets
from evallanes.workspace.requests import RequestRejectedError
from evallanes.workspace.web.auth import SIGN_IN_PATH, authenticate_request, get_cookie_name
from evallanes.workspace.web.dependencies import BaseUrl, Caller, Context, FormId
from evallanes.workspace.web.templating import STATIC_DIRECTORY, redirect_to, render_page
from evallanes.workspace.web.tokens import LIFETIME_SECONDS

router = APIRouter()
_ASSETS = dict(iter_builtin_assets()) | {
    path.name: path.read_text(encoding="utf-8") for path in STATIC_DIRECTORY.iterdir()
}
_SAME_ORIGIN_PATH = re.compile(r"/(?![/\\])[^\x00-\x20]*")


@router.get(SIGN_IN_PATH)
def show_sign_in(request: Request, context: Context, base_url: BaseUrl, token: str = "", next: str = "/") -> Response:
    """Sign in with the link's `token` and redirect to `next`; without a token, show the form."""
    if not token:
        return render_page(request, "sign_in.html", base_url=base_url, next=next, is_rejected=False)
    if (
        get_cookie_name(request) in request.cookies
        and authenticate_request(request)
        and not context.tokens.find_token(token)
    ):
        return redirect_to("/")  # A used link, reopened in a browser that is signed in.
    return sign_in(request, context, base_url, token, next)


@router.post(SIGN_IN_PATH)
def sign_in(
    request: Request,
    context: Context,
    base_url: BaseUrl,
    token: Annotated[str, Form()] = "",
    next: Annotated[str, Form()] = "/",
    form_id: FormId = "",
) -> Response:
    """Exchange `token` (or a pasted link) for a session and redirect to `next`. No cookie contains `token`."""
    session_secret = context.tokens.create_session(token.strip().rpartition("token=")[2], form_id)
    if session_secret is None:
        return render_page(request, "sign_in.html", 401, base_url=base_url, next=next, is_rejected=True)
    response = redirect_to(next if _SAME_ORIGIN_PATH.fullmatch(next) else "/")
    response.set_cookie(
        get_cookie_name(request),
        session_secret,
        max_age=LIFETIME_SECONDS["session"],
        httponly=True,
        samesite="lax",
        secure=base_url.startswith("https:"),
    )
    return response


@router.post("/sign-out")
def sign_out(request: Request, context: Context, caller: Caller) -> Response:
    """End the session of `caller`."""
    if caller.kind == "session":
        context.tokens.revoke_token(caller.id)
    response = redirect_to(SIGN_IN_PATH)
    response.delete_cookie(get_cookie_name(request))
    return response


@router.get(SIGN_IN_PATH + "/{name}")
async def serve_asset(name: str) -> Response:
    """Serve the stylesheet or script `name`."""
    if name not in _ASSETS:
        raise RequestRejectedError("not_found", "There is nothing at this URL.")
    media_type = "text/css" if name.endswith(".css") else "text/javascript"
    return Response(_ASSETS[name], media_type=media_type, headers={"Cache-Control": "max-age=300"})
