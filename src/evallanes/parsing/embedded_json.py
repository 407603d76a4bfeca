"""Finds JSON objects inside other text."""

import json
import re
from collections.abc import Iterator
from typing import Any

MAX_OBJECT_STARTS = 1000
_OBJECT_START = re.compile(r'\{\s*+["}]')


class TooManyObjectsError(Exception):
    """The text has more than `MAX_OBJECT_STARTS` possible objects. Parsing each may scan the rest of the text."""


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def iter_json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Yield each valid JSON object in `text` that is not inside another. Raises `TooManyObjectsError`."""
    decoder, offset = json.JSONDecoder(parse_constant=_reject_constant), 0
    for _ in range(MAX_OBJECT_STARTS + 1):
        if not (start := _OBJECT_START.search(text, offset)):
            return
        try:
            value, offset = decoder.raw_decode(text, start.start())
        except ValueError, RecursionError:
            offset = start.start() + 1
        else:
            yield value
    raise TooManyObjectsError
