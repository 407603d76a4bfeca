"""Finds the JSON objects in a judge's reply, including the near-JSON that local models write."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

lazy from json_repair import repair_json

from evallanes.gateway.protocols.types import Json

_MAX_OBJECTS = 1000
_MAX_UNCLOSED_OBJECTS = 20  # Each one is scanned to the end of the text.
_MAX_REPAIR_LENGTH = 100_000
_OBJECT_START = re.compile(r"""\{\s*+(?://.*+\s*+)?(?:["'\u201c]|(?=\w++\s*+:))(\w*)""")
# A string ends only at a quote that a delimiter follows, so an unescaped quote or apostrophe stays inside it.
_STRING_END = r"(?=\s*+[,:}\]]|[ \t]*+(?:\r?\n|//|\#)|\Z)"
_TOKEN = re.compile(
    rf"""(["'])(?:\\.|.)*?(?:\1{_STRING_END}|\Z)|\u201c.*?(?:\u201d{_STRING_END}|\Z)|//[^\n]*|[{{}}]""", re.DOTALL
)
_KEY = r"""(?<!\w){}["'\u201d]?\s*:"""
_SCALAR = re.compile(r"""\s*(?:["'\u201c][^"'\u201d]*["'\u201d]|[\w.+-]+)\s*(?:,(?!\d)|[}\n#]|//)""")
_SCALAR_KEYS = ("score", "pass", "passed", "winner")


class MalformedObjectError(Exception):
    """An object with a verdict's keys is truncated or ambiguous. The message contains no model text."""


def find_objects(text: str, keys: Collection[str]) -> Iterator[tuple[Json, int, int]]:
    """Yield each object that has one of `keys`, with lowercase keys and its start and end offsets in `text`."""
    decoder, end = json.JSONDecoder(object_pairs_hook=_build_object, strict=False), 0
    key_pattern = re.compile(_KEY.format(f"(?:{'|'.join(keys)})"), re.IGNORECASE)
    unclosed_count = 0
    for _ in range(_MAX_OBJECTS):
        if not (start_match := _OBJECT_START.search(text, end)):
            return
        start = start_match.start()
        try:
            fields, end = decoder.raw_decode(text, start)
        except ValueError, RecursionError:
            source = _slice_object(text[start : start + _MAX_REPAIR_LENGTH])
            unclosed_count += source is None
            if source and key_pattern.search(source):
                fields, end = _repair_object(source), start + len(source)
            elif start_match[1].lower() in keys or unclosed_count > _MAX_UNCLOSED_OBJECTS:
                raise MalformedObjectError("the judge's verdict is incomplete JSON") from None
            else:
                end = start_match.end()
                continue
        if len(fields) == 1 and isinstance(inner := next(iter(fields.values())), dict):  # {"verdict": {...}}
            fields = inner
        if not fields.keys().isdisjoint(keys):
            yield fields, start, end
    raise MalformedObjectError(f"the judge's reply contains over {_MAX_OBJECTS:,} objects")


def is_valid_object(source: str) -> bool:
    """Return whether `find_objects` reads `source` without repairing it."""
    try:
        json.loads(source, object_pairs_hook=_build_object, strict=False)
    except ValueError, RecursionError:
        return False
    return True


def _build_object(pairs: list[tuple[str, Any]]) -> Json:
    """Reject a repeated key: an unescaped quotation inside a reason would otherwise overwrite the verdict."""
    if len(fields := {key.lower(): value for key, value in pairs}) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


def _slice_object(text: str) -> str | None:
    """Return the object at the start of `text`, or None if it is never closed."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return text[: token.end()]
    return None


def _repair_object(source: str) -> Json:
    """json-repair always returns something, so the deciding values must be unambiguous before it runs."""
    for key in _SCALAR_KEYS:
        matches = list(re.finditer(_KEY.format(key), source, re.IGNORECASE))
        if len(matches) > 1 or (matches and not _SCALAR.match(source, matches[0].end())):
            raise MalformedObjectError(f"the judge's verdict is invalid JSON with an ambiguous '{key}'")
    try:
        fields = json.loads(repair_json(source), object_pairs_hook=_build_object)
    except ValueError, RecursionError:
        fields = None
    if not isinstance(fields, dict):
        raise MalformedObjectError("the judge's verdict is not valid JSON")
    return fields
