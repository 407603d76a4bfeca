"""Replays an agent that caches an OAuth access token, so that only its process's first trial requests one."""

from pydantic_core import to_json

from evallanes.gateway.protocols.types import Json
from evallanes.recording.http.replay import PreparedResponse
from evallanes.recording.types import HTTP_PROTOCOL, RecordedCall

# The grants that need no user (RFC 6749, sections 4.4 and 6; RFC 7523).
_UNATTENDED_GRANTS = ("client_credentials", "refresh_token", "urn:ietf:params:oauth:grant-type:jwt-bearer")
_TOKEN_BODY = to_json({"access_token": "replayed-access-token", "token_type": "Bearer", "expires_in": 3600})


def mark_token_requests_optional(pending_calls: list[RecordedCall], sent: Json) -> None:
    """Make the token requests in `pending_calls` optional, if the request `sent` shows that the agent has a token."""
    if _has_bearer_token(sent):
        for call in pending_calls:
            call.optional |= call.protocol == HTTP_PROTOCOL and _is_token_request(call.request)


def build_token_response(calls: list[RecordedCall], sent: Json) -> PreparedResponse | None:
    """Return a dummy token if `sent` requests one, and the recorded `calls` used a token from an earlier trial."""
    requests = [call.request for call in calls if call.protocol == HTTP_PROTOCOL]
    was_token_cached = any(map(_has_bearer_token, requests)) and not any(map(_is_token_request, requests))
    if not (was_token_cached and _is_token_request(sent)):
        return None
    headers = [("content-type", "application/json"), ("content-length", str(len(_TOKEN_BODY)))]
    return PreparedResponse(0, 200, headers, _TOKEN_BODY, [], None)


def _is_token_request(request: Json) -> bool:
    fields = request.get("form") or request.get("json")
    return isinstance(fields, dict) and fields.get("grant_type") in _UNATTENDED_GRANTS


def _has_bearer_token(request: Json) -> bool:
    scheme, _, token = str(request.get("headers", {}).get("authorization", "")).partition(" ")
    return scheme.lower() == "bearer" and token not in ("", "None", "undefined", "null")
