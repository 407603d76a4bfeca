"""Converts HTTP bodies to and from their recorded forms, which are readable in a diff.

{"json": VALUE, "json_format": ...}   the format has the `json.dumps` options that reproduce a response's bytes
{"text": TEXT}
{"bytes": BYTES}                      a binary response
{"form": FIELDS}, {"parts": FIELDS}   a URL-encoded or multipart request, without its random boundary
{"digest": TEXT}                      a binary request, which only has to be compared
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.message import Message
from itertools import product
from typing import Any
from urllib.parse import parse_qsl
lazy import email.parser
lazy import email.policy

from pydantic_core import from_json

from evallanes.common.json_codec import make_serializable
from evallanes.gateway.http_types import Headers
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, Json

# The levels that a recording adds, within the limit of 200 with which it is read.
_RESERVED_DEPTH = 20
_FORM = re.compile(r"[^\s=&]+=[^\s&]*(?:&[^\s=&]+=[^\s&]*)*")
_EVENT_FIELD = re.compile(r"^(event|id|retry|data): ([^\r\n]*)", re.MULTILINE)
_DATA_FIELD = re.compile(r"(?<![^\r\n\ufeff])data:")


def get_header(headers: Headers, name: str) -> str:
    """Return the first value of the lowercase header `name`, or an empty string."""
    return next((value for key, value in headers if key.lower() == name), "")


def group_fields(fields: Iterable[tuple[str, Any]]) -> Json:
    """Return `fields` as a mapping, in which a repeated name has a list of values."""
    groups: dict[str, list[Any]] = {}
    for name, value in fields:
        groups.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in groups.items()}


def iter_fields(groups: Json) -> Iterator[tuple[str, Any]]:
    """Yield the fields that `group_fields` turned into `groups`."""
    for name, values in groups.items():
        yield from ((name, value) for value in (values if isinstance(values, list) else [values]))


def parse_form(text: str) -> Json:
    """Return the fields of the query string or URL-encoded form `text`."""
    text = text.encode(errors="backslashreplace").decode()  # The HTTP parser escapes invalid bytes as surrogates.
    return group_fields(parse_qsl(text, keep_blank_values=True, errors="backslashreplace"))


def is_form(text: str) -> bool:
    """Return whether `text` has the syntax of a URL-encoded form."""
    return bool(_FORM.fullmatch(text))


def encode_request_body(body: bytes, content_type: str) -> Json:
    """Return the recorded form of the decompressed request `body`."""
    if not body:
        return {}
    if content_type.lower().startswith("multipart/"):
        with suppress(*MALFORMED_ERRORS, RecursionError):
            return {"parts": _encode_parts(body, content_type)}
    if (text := decode_text(body, content_type)) is None:
        return {"digest": f"sha256:{hashlib.sha256(body).hexdigest()} ({len(body)} bytes)"}
    # The syntax decides, because urllib labels every body as a form.
    if (value := parse_json(text)) is not None:
        return {"json": value}
    return {"form": parse_form(text)} if "urlencoded" in content_type and is_form(text) else {"text": text}


def encode_response_body(body: bytes, content_type: str) -> Json:
    """Return the recorded form of the decompressed response `body`."""
    if not body:
        return {}
    text = decode_text(body, content_type)
    return {"bytes": body} if text is None else _encode_text(text)


def decode_response_body(response: Json, content_type: str) -> bytes:
    """Return the body of the recorded `response`."""
    if "bytes" in response:
        return bytes(response["bytes"])
    text = _decode_text(response)  # The charset of an empty body may be unknown.
    return text.encode(_get_charset(content_type), errors="replace") if text else b""


def encode_event(block: str) -> Json:
    """Return the recorded form of `block`, which is one server-sent event with its terminating blank line."""
    fields = dict(_EVENT_FIELD.findall(block))
    if "data" in fields and len(_DATA_FIELD.findall(block)) == 1:
        event = {
            key: value
            for name, text in fields.items()
            for key, value in (_encode_text(text) if name == "data" else {name: text}).items()
        }
        event |= {"crlf": True} if block.endswith("\r\n") else {}
        if _is_json_rpc(event.get("json")) or decode_event(event) == block:
            return event
    return {"raw": block}


def decode_event(event: Json) -> str:
    """Return the text of the recorded `event`."""
    if "raw" in event:
        return str(event["raw"])
    lines = [
        f"data: {_decode_text(event)}" if name in ("json", "text") else f"{name}: {value}"
        for name, value in event.items()
        if name in ("event", "id", "retry", "json", "text")
    ]
    return ("\r\n" if event.get("crlf") else "\n").join([*lines, "", ""])


def list_json_rpc_messages(recorded: Json) -> list[Json]:
    """Return the JSON-RPC messages in a `recorded` request, response or event."""
    value: Any = recorded.get("json")
    return [item for item in (value if isinstance(value, list) else [value]) if _is_json_rpc(item)]


def get_progress_token(message: Json) -> Any:
    """Return the MCP progress token of a request or a progress notification, or None."""
    with suppress(KeyError, TypeError):
        parameters = message["params"]
        return (parameters if message["method"] == "notifications/progress" else parameters["_meta"])["progressToken"]
    return None


def parse_json(text: str) -> Any:
    """Return the object or array in `text`, or None if it is neither or is nested too deeply to be recorded."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            value = from_json(f"{'[' * _RESERVED_DEPTH}{text}{']' * _RESERVED_DEPTH}", allow_inf_nan=False)
            for _ in range(_RESERVED_DEPTH):
                (value,) = value
            return value
    return None


def decode_text(body: bytes, content_type: str) -> str | None:
    """Return `body` as text, or None if it is binary."""
    try:
        text = body.decode(charset := _get_charset(content_type))
        if charset != "utf-8":  # Some codecs decode to lone surrogates, or cannot encode their own output.
            text.encode().decode().encode(charset, errors="replace")
    except ValueError, LookupError:
        return None
    return text


def _get_charset(content_type: str) -> str:
    message = Message()
    message["content-type"] = content_type.encode(errors="replace").decode()  # As its header is recorded.
    return message.get_content_charset() or "utf-8"


def _is_json_rpc(value: Any) -> bool:
    return isinstance(value, dict) and "jsonrpc" in value


def _encode_parts(body: bytes, content_type: str) -> Json:
    head = f"Content-Type: {content_type}\r\n\r\n".encode(errors="surrogateescape")
    message = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + body)
    if not message.is_multipart():
        raise ValueError("the body has no parts")
    return group_fields(_encode_part(part) for part in message.walk() if not part.is_multipart())


def _encode_part(part: Message) -> tuple[str, Any]:
    name = make_serializable(str(part.get_param("name", "", "content-disposition")))
    content = part.get_payload(decode=True)
    assert isinstance(content, bytes)
    recorded = encode_request_body(content, "")
    if (filename := part.get_filename()) is None:
        return name, recorded.get("text", recorded or "")
    return name, {"filename": make_serializable(filename), **recorded}


def _encode_text(text: str) -> Json:
    """JSON is stored parsed only if it can be reproduced, since an agent may pass the text to its model."""
    if (value := parse_json(text)) is None:
        return {"text": text}
    document = text.removesuffix("\n")
    layouts: list[Json] = [{}, {"compact": True}] if "\n" not in document else [{"indent": 2}, {"indent": 4}]
    for layout, escaping in product(layouts, [{}, {"ensure_ascii": False}]):
        json_format = layout | escaping | ({"final_newline": True} if document != text else {})
        recorded = {"json": value, "json_format": json_format} if json_format else {"json": value}
        if _decode_text(recorded) == text:
            return recorded
    # A JSON-RPC id must be replaceable, and no client depends on the formatting.
    return {"json": value} if _is_json_rpc(value) else {"text": text}


def _decode_text(recorded: Json) -> str:
    if "json" not in recorded:
        return str(recorded.get("text", ""))
    options = recorded.get("json_format", {})
    return json.dumps(
        recorded["json"],
        indent=options.get("indent"),
        separators=(",", ":") if options.get("compact") else None,
        ensure_ascii=options.get("ensure_ascii", True),
    ) + ("\n" if options.get("final_newline") else "")
