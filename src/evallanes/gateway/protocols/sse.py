"""Parses and serializes response bodies: server-sent events, or one JSON object."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

from pydantic_core import from_json, to_json

from evallanes.common.json_codec import make_serializable, parse_lenient_json
from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.types import Json, MissingReplyError

DONE_EVENT = b"data: [DONE]\n\n"
_SYNTAX_ERRORS = (json.JSONDecodeError, UnicodeDecodeError)
_STREAM_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry)?:")


def is_event_stream(content: bytes) -> bool:
    """Return whether `content` is an event stream. Some servers send the wrong Content-Type."""
    return bool(_STREAM_START.match(content))


def parse_body(content: bytes) -> Json:
    """Parse `content`. Raises `MissingReplyError` if it is not a JSON object."""
    try:
        body = parse_lenient_json(content)
    except _SYNTAX_ERRORS:
        body = None
    if not isinstance(body, dict):
        raise MissingReplyError("the body is not a JSON object")
    return body


def parse_events(stream: bytes, protocol: Protocol | None = None) -> list[Json]:
    """Return the JSON object of each event in `stream`; the objects repeat the event names.

    With `protocol`, a surrogate pair that is split between two deltas is joined.
    """
    payloads = list(split_payloads(stream))
    with suppress(ValueError):
        return [event for payload in payloads if isinstance(event := from_json(payload), dict)]
    try:
        events = [event for payload in payloads if isinstance(event := json.loads(payload), dict)]
    except _SYNTAX_ERRORS:
        raise MissingReplyError("an event is not JSON") from None
    # A server that counts in UTF-16 can end a delta between the two halves of a surrogate pair.
    fragment_groups = protocol.group_fragments(events) if protocol else []
    for fragments in fragment_groups:
        for previous, following in pairwise(fragments):
            if "\ud800" <= previous.text[-1] <= "\udbff":
                following.set_text(previous.text[-1] + following.text)
                previous.set_text(previous.text[:-1])
    return [make_serializable(event) for event in events]


def split_payloads(stream: bytes) -> Iterator[bytes]:
    """Yield the data of each event in `stream` before [DONE]."""
    lines: list[bytes] = []
    for line in [*stream.removeprefix(BOM_UTF8).splitlines(), b""]:
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif not line and lines:
            payload, lines = b"\n".join(lines).strip(), []
            if payload == b"[DONE]":
                return
            if payload:
                yield payload


def serialize_events(events: Iterable[Json]) -> bytes:
    """Serialize `events`. An event without a `type`, such as a Chat Completions chunk, gets no name."""
    return b"".join(
        (b"event: %s\n" % str(event["type"]).encode() if "type" in event else b"") + b"data: %s\n\n" % to_json(event)
        for event in events
    )
