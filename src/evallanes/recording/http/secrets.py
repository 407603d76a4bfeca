"""Finds the credentials that only their position in an HTTP message reveals."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from evallanes.gateway.credentials import find_field_credential, is_credential, is_random_looking, is_url_credential
from evallanes.gateway.protocols.types import Json
from evallanes.recording.http.bodies import is_form, iter_fields, parse_form, parse_json
from evallanes.recording.http.headers import MIN_SECRET_LENGTH, SESSION_NAME, is_credential_header

_OAUTH_GRANT_FIELDS = ("code", "code_verifier", "device_code", "assertion", "client_assertion")
_XML_ELEMENT = re.compile(r"<(?:\w+:)?(\w+)(?: [^<>]{0,500})?>([^<>]+)</")


def find_http_secrets(message: Json) -> set[str]:
    """Return the credentials in the recorded request or response `message`."""
    values = [*_find_in_headers(message.get("headers", {})), *_find_in_parameters(message.get("query", {}))]
    for body in (message, *message.get("events", ())):
        values += _find_in_body(body)
    return {value for value in values if len(value) >= MIN_SECRET_LENGTH and is_credential("secret", value)}


def _find_in_headers(headers: Json) -> Iterator[str]:
    for name, value in iter_fields(headers):
        if isinstance(value, dict):
            cookie_value = value["value"].strip('"')
            yield from (cookie_value, unquote(cookie_value))
        elif is_credential_header(name):
            scheme, _, token = value.partition(" ")
            yield token if token and scheme.isalpha() else value
            if scheme.lower() == "basic":
                with suppress(ValueError):
                    user, _, password = b64decode(token).decode().partition(":")
                    yield password or user
        elif name.lower() == "location":
            for parameters in map(parse_form, re.split(r"[?#]", value)[1:]):
                yield from _find_in_parameters(parameters)
                if "state" in parameters:  # An OAuth authorization response.
                    yield str(parameters.get("code", ""))


def _find_in_parameters(parameters: Json) -> Iterator[str]:
    for name, value in iter_fields(parameters):
        is_grant = "grant_type" in parameters and name in _OAUTH_GRANT_FIELDS
        if isinstance(value, str) and (is_grant or is_url_credential(name, value) or _is_token(name, value)):
            yield value


def _is_token(name: str, value: str) -> bool:
    """Return whether `value` is a session id, or a token that `is_credential` rejects only for having no digit."""
    if SESSION_NAME.fullmatch(name):
        return is_random_looking(value.replace("-", ""))
    return (
        name.lower().endswith("token")
        and bool(re.fullmatch(r"\w+[-_.]\S+", value))
        and is_credential(name, f"0{value}")
    )


def _find_in_body(body: Json) -> Iterator[str]:
    yield from _find_in_parameters(body.get("form") or body.get("parts") or {})
    if isinstance(document := body.get("json"), dict) and "grant_type" in document:
        yield from _find_in_parameters(document)
    yield from _find_in_json(document)
    if text := body.get("text"):
        yield from _find_in_json(parse_json(text))
        yield from (value for name, value in _XML_ELEMENT.findall(text) if is_credential(name, value))
        if is_form(text):
            yield from _find_in_parameters(parse_form(text))


def _find_in_json(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, str):
        yield from (value[start:end] for start, end in find_field_credential(name, value))
        if name.lower().endswith("token") and _is_token(name, value):
            yield value
    elif isinstance(value, list):
        for item in value:
            yield from _find_in_json(item, name)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _find_in_json(item, key)
