"""JSON encoding, and decoding of external JSON into values that can always be encoded again."""

import json
import re
from typing import Any

from msgspec.json import Encoder
from pydantic_core import from_json, to_jsonable_python

# Allows for the levels that a recording or a later request adds, within `from_json`'s limit of 200.
_MAX_DEPTH = 180
_SURROGATE_ESCAPE = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)


def decode_json(text: bytes | bytearray, *, allow_inf_nan: bool = False) -> Any:
    """Decode `text`, replacing each lone surrogate with U+FFFD. JavaScript produces those when it truncates a string.

    Raises `ValueError` for invalid JSON or more than 200 nesting levels. `allow_inf_nan` accepts `Infinity` and `NaN`.
    """
    try:
        return from_json(text, allow_inf_nan=allow_inf_nan)
    except ValueError:
        repaired = _SURROGATE_ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], text)
        return from_json(repaired, allow_inf_nan=allow_inf_nan)


def parse_lenient_json(content: bytes) -> Any:
    """Decode any `content` that the `json` module accepts. Raises `ValueError` or `RecursionError`, as `json` does."""
    try:
        return from_json(content)
    except ValueError:
        return make_serializable(json.loads(content))


def make_serializable(value: Any, depth: int = 0) -> Any:
    """Copy `value`, with U+FFFD for each lone surrogate and None for containers nested deeper than `_MAX_DEPTH`."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if not isinstance(value, list | dict):
        return value
    if depth >= _MAX_DEPTH:
        return None
    if isinstance(value, list):
        return [make_serializable(item, depth + 1) for item in value]
    return {make_serializable(key): make_serializable(item, depth + 1) for key, item in value.items()}


ENCODING_ERRORS = (ValueError, TypeError, RecursionError)
encode_json = Encoder(enc_hook=to_jsonable_python).encode
"""Encode a value as JSON bytes. A non-finite number becomes null."""
