"""Authentication and authorization. They apply to every route, so a new route is private unless listed here."""

from urllib.parse import urlencode

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.exc import OperationalError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evallanes.workspace.web.dependencies import get_app_context
from evallanes.workspace.web.errors import build_error_response, is_api_request
from evallanes.workspace.web.form_submissions import FormSubmissions
from evallanes.workspace.web.tokens import Token

SIGN_IN_PATH = "/sign-in"
PUBLISHED_PATH = "/published"
_PUBLIC_PATHS = (SIGN_IN_PATH, "/openapi.json")
_PUBLIC_PREFIXES = (f"{SIGN_IN_PATH}/", f"{PUBLISHED_PATH}/")
_SAFE_METHODS = ("GET", "HEAD")
_READ_SCOPE_POST_PATHS = ("/sign-out", "/api/previews")
_TOKEN_LIST_PATHS = ("/tokens", "/api/tokens")
_UPLOAD_ROUTE = ("POST", "/api/runs")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "X-Robots-Tag": "noindex, nofollow",
}


def get_cookie_name(request: Request) -> str:
    """Return the session cookie's name for `request`. It has the port, since a host's ports share cookies."""
    return f"evallanes-{get_app_context(request).port}"


def _is_allowed(token: Token, method: str, path: str) -> bool:
    if token.scope == "read":
        return path not in _TOKEN_LIST_PATHS if method in _SAFE_METHODS else path in _READ_SCOPE_POST_PATHS
    return token.scope == "run" or (method, path) == _UPLOAD_ROUTE


class AuthMiddleware:
    """ASGI middleware that authorizes each request and adds security headers to each response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        try:
            early_response = await run_in_threadpool(_authorize_request, request)
        except (HTTPException, OperationalError) as error:
            early_response = build_error_response(request, error)
        await (early_response or self._app)(scope, receive, send_with_headers)


def _authorize_request(request: Request) -> Response | None:
    """Return None if `request` may proceed, or a redirect to the sign-in page. Raises `HTTPException`."""
    path = request.scope["path"]
    has_authorization = "authorization" in request.headers
    if path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIXES):
        if "origin" in request.headers:
            _reject_cross_origin(request)
        return None
    token = authenticate_request(request)
    if token is None:
        if request.method == "GET" and not has_authorization and not is_api_request(request):
            query = request.scope["query_string"].decode("latin-1")
            next_query = "" if path == "/" and not query else "?" + urlencode({"next": f"{path}?{query}".rstrip("?")})
            return RedirectResponse(SIGN_IN_PATH + next_query, 303)
        hint = "Send 'Authorization: Bearer TOKEN'." if is_api_request(request) else "Sign in again."
        raise HTTPException(401, f"This request requires a valid token. {hint}", {"WWW-Authenticate": "Bearer"})
    request.state.token = token
    request.state.submissions = FormSubmissions(get_app_context(request).engine, token.id, _read_secret(request))
    if not has_authorization:
        _reject_cross_origin(request)
    if not _is_allowed(token, request.method, path):
        raise HTTPException(403, f"This token can only {token.scope}. Use one with the run scope.")
    return None


def authenticate_request(request: Request) -> Token | None:
    """Return the valid token in the header or cookie of `request`, or None. Sign-in links are not accepted."""
    secret = _read_secret(request)
    token = get_app_context(request).tokens.find_token(secret) if secret else None
    return token if token and token.kind != "link" else None


def _read_secret(request: Request) -> str:
    if "authorization" in request.headers:
        scheme, _, secret = request.headers["authorization"].partition(" ")
        return secret.strip() if scheme.lower() == "bearer" else ""
    return request.cookies.get(get_cookie_name(request), "")


def _reject_cross_origin(request: Request) -> None:
    """Prevent CSRF, using browser headers that no page can set. A different port is a different origin."""
    if request.method in _SAFE_METHODS:
        return
    if fetch_site := request.headers.get("sec-fetch-site"):
        is_same_origin = fetch_site == "same-origin"
    else:
        is_same_origin = request.headers.get("origin") == get_app_context(request).get_base_url(request)
    if not is_same_origin:
        raise HTTPException(403, "The request is not from the workspace's origin. Scripts must send a bearer token.")
