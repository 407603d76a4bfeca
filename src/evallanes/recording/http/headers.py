"""Classifies HTTP headers, and converts them to and from their recorded forms."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from evallanes.gateway.credentials import is_credential
from evallanes.gateway.http_types import Headers
from evallanes.gateway.protocols.types import Json
from evallanes.recording.http.bodies import group_fields, iter_fields

_CREDENTIAL_HEADER = re.compile(
    r"(?!.*(?:page|next|prev|continuation|cursor|idempotency|cache|surrogate|partition|allow))(?:.*[-_])?"
    r"(?:auth|authorization|authentication|\w*token|\w*key|secret|password|credentials?|cookie|session(?:-?id)?"
    r"|signature(?:-\w+)?|sign?|hmac|[cx]srf|jwt|dpop)",
    re.IGNORECASE,
)
# Generated for each request, but a response may repeat them.
_GENERATED_HEADER = re.compile(r"idempoten|nonce|(?:request|correlation|trace)[-_]?id", re.IGNORECASE)
# These describe the connection, the client library, the time or the tracing context, and not the request.
_UNRECORDED_HEADER = re.compile(
    r"(?:host|connection|keep-alive|te|expect|priority|accept-encoding|transfer-encoding|origin|referer|baggage|b3"
    r"|newrelic|(?:content|proxy|sec|sentry|x-stainless|x-b3|x-datadog|x-forwarded)-.*|trace.*)$"
    r"|(?:.*[-_])?(?:agent|client|sdk|telemetry|date|time|timestamp|timeout|deadline|retry|attempt|span|digest|checksum"
    r"|sha256)(?:[-_]|$)",
    re.IGNORECASE,
)
_EXPIRES = re.compile(r";\s*expires=([^;]*)", re.IGNORECASE)
SESSION_NAME = re.compile(r"(?i)(?:j|php)?sess(?:ion)?[-_]?id|sid")
MIN_SECRET_LENGTH = 6
"""A shorter value would match other text, so it is redacted only where it is named as a credential."""


def is_credential_header(name: str) -> bool:
    """Return whether the header `name` carries a credential or a session id."""
    return bool(_CREDENTIAL_HEADER.fullmatch(name))


def is_compared_header(name: str) -> bool:
    """Return whether a different value of the recorded request header `name` makes it a different request."""
    return not (is_credential_header(name) or _GENERATED_HEADER.search(name))


def encode_request_headers(headers: Headers) -> Json:
    """Return the `headers` that identify a request or that its response may repeat, by lowercase name."""
    recorded = group_fields(
        (name.lower(), _replace_surrogates(value))
        for name, value in sorted(headers, key=lambda header: header[0].lower())
        if value not in ("*/*", "*") and not (is_compared_header(name) and _UNRECORDED_HEADER.match(name))
    )
    if cookies := recorded.get("cookie"):
        pairs = ("; ".join(cookies) if isinstance(cookies, list) else cookies).split(";")
        recorded["cookie"] = [_encode_cookie(pair) for pair in pairs]
    return recorded


def encode_response_headers(headers: Headers) -> Json:
    """Return all `headers`. A cookie's value is separate, so that a redacted cookie still has its name and scope."""
    return group_fields(
        (name, (_encode_cookie if name.lower() == "set-cookie" else str)(_replace_surrogates(value)))
        for name, value in headers
    )


def decode_response_headers(recorded: Json) -> Headers:
    """Return the headers that `encode_response_headers` turned into `recorded`."""
    return [
        (name, f"{value['name']}={value['value']}{value.get('attributes', '')}" if isinstance(value, dict) else value)
        for name, value in iter_fields(recorded)
    ]


def _encode_cookie(text: str) -> Json:
    pair, separator, attributes = text.strip().partition(";")
    name, _, value = pair.partition("=")
    attributes = separator + attributes
    is_short_secret = 1 < len(value.strip('"')) < MIN_SECRET_LENGTH and is_credential("secret", value)
    if is_short_secret and (is_credential_header(name) or SESSION_NAME.fullmatch(name)):
        value = "x" * len(value)
    # Otherwise a client would discard the cookie in a replay after that date.
    with suppress(ValueError):
        if (expires := _EXPIRES.search(attributes)) and parsedate_to_datetime(expires[1]).timestamp() > time.time():
            attributes = attributes.replace(expires[0], "")
    return {"name": name, "value": value} | ({"attributes": attributes} if attributes else {})


def _replace_surrogates(value: str) -> str:
    return value.encode(errors="replace").decode()
