"""Decodes the text of a dataset cell as JSON, as a Python or NumPy repr, or as a spreadsheet's number or boolean."""

import ast
import json
import re
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Any

from evallanes.common.text import Cell, LiteralFloat, SemicolonCell
from evallanes.parsing.text_file import MAX_NESTING

KEEP_AS_TEXT_HINT = "To use it as text, write {{ column | string }}."
_SMART_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
_QUOTED_ITEM_START = re.compile(rf"""\s*+(?:[\[{{]\s*+)++(?:\\?["'{_SMART_QUOTES}]|np\.|array\()""")
_UNQUOTED_ITEMS = re.compile(r"\s*+[\[{](?=[^\]}]*[,;|:\"\n])(?:[^\]}]*+|.*[\]}]\s*)\Z", re.DOTALL)
# Only delimiters are replaced, so that a typographic apostrophe inside an item is preserved.
_SMART_DELIMITER = re.compile(rf"(?<=[\[{{,:])\s*+[{_SMART_QUOTES}]|[{_SMART_QUOTES}](?=\s*+[\]}},:])")
_REPR_TOKEN = re.compile(r"""(?:'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\]}]|[\w.+-]++)(\s++(?=["'\[{\w-]))?""")
_NUMBER = re.compile(r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII)
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}


def decode_collection(text: str) -> list[Any] | dict[str, Any] | None:
    """Decode `text` if all of it is one list, tuple, set or object; otherwise return None."""
    text = text.strip()
    if not text.startswith(("[", "{", "('", '("')):
        return None
    for source in dict.fromkeys((text, _SMART_DELIMITER.sub('"', text))):
        for decode in (_decode_json, _decode_repr):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(value := decode(source), list | dict) and _is_within_depth(value, MAX_NESTING):
                    return value
    return None


def starts_with_quoted_item(text: str) -> bool:
    """Whether `text` starts like `["a"` or `{"a"`, which prose in brackets does not."""
    return bool(_QUOTED_ITEM_START.match(text))


def resembles_collection(text: str) -> bool:
    """Return whether `text` may be a collection. This includes `[red, blue]`, which could also be prose."""
    return starts_with_quoted_item(text) or bool(_UNQUOTED_ITEMS.match(text))


def decode_scalar(cell: Cell) -> bool | int | float | Cell | None:
    """Decode `cell` as a boolean, a null or an unambiguous number; otherwise return it unchanged."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if isinstance(cell, SemicolonCell):
        if cell.is_ambiguous:
            return cell
        text = SemicolonCell(text).normalize_decimal_separator()
    if not _NUMBER.fullmatch(text):
        return _CONSTANTS.get(text.lower(), cell)
    number = Decimal(text.replace(",", ""))
    return int(number) if number == number.to_integral_value() else float(number)


def decode_for_comparison(expected: Any, actual: Any) -> Any:
    """Decode the cell `expected`, which has no declared type, to the type of `actual` unless that is a string."""
    if not isinstance(expected, Cell) or isinstance(actual, str):
        return expected
    if isinstance(actual, list | dict):
        collection = decode_collection(expected)
        return expected if collection is None else collection
    if actual is None and not expected.strip():
        return None
    value = decode_scalar(expected)
    return bool(value) if isinstance(actual, bool) and value in (0, 1) else value


def decode_value(value: Any) -> Any:
    """Implement the `from_json` filter. A `value` that is not a string is returned unchanged."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return _decode_json(value)
    if (collection := decode_collection(value)) is not None:
        return collection
    if isinstance(scalar := decode_scalar(value if isinstance(value, Cell) else Cell(value)), Cell):
        raise ValueError("the argument of from_json is not valid JSON")
    return scalar


def build_unique_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a dict of the JSON object members `pairs`. Raises `ValueError` for a duplicate key."""
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


_decode_json = json.JSONDecoder(parse_float=LiteralFloat, object_pairs_hook=build_unique_object, strict=False).decode


def _decode_repr(text: str) -> Any:
    # NumPy separates items with whitespace, and Python would concatenate `'red' 'blue'` into one string.
    text = _REPR_TOKEN.sub(lambda token: f"{token[0]}," if token[1] else token[0], text)
    with warnings.catch_warnings(action="ignore"):  # An unknown escape such as \d emits a SyntaxWarning.
        value = ast.literal_eval(text)
    return _decode_json(json.dumps(value, default=_sort_set, ensure_ascii=False))


def _sort_set(value: Any) -> list[Any]:
    if not isinstance(value, set):
        raise TypeError(f"{type(value).__name__} has no JSON equivalent")
    return sorted(value)


def _is_within_depth(value: Any, max_depth: int) -> bool:
    if not isinstance(value, list | dict):
        return True
    items = value.values() if isinstance(value, dict) else value
    return max_depth > 0 and all(_is_within_depth(item, max_depth - 1) for item in items)
