"""Parses the `__expected` cells of a CSV file, and promptfoo's comma-separated lists."""

import re
from typing import Any

from evallanes.promptfoo.assertions.assertion_types import ASSERTION_TYPES
from evallanes.promptfoo.context import FILE_PREFIX, JAVASCRIPT_SUFFIXES

_TYPE_NAMES = "|".join(sorted(ASSERTION_TYPES, key=lambda name: (-len(name), name)))
_CELL = re.compile(
    rf"(?P<type>(?:not-)?(?P<base>{_TYPE_NAMES}))(?:\((?P<threshold>[0-9]+(?:\.[0-9]+)?)\))?(?::(?P<value>.*))?",
    re.DOTALL,
)
_TYPES_BY_PREFIX = {"javascript": "javascript", "fn": "javascript", "eval": "javascript", "python": "python"}
_DEFAULT_THRESHOLDS = {
    "similar": 0.8,
    **dict.fromkeys(("answer-relevance", "context-faithfulness", "context-recall", "cost", "latency"), 0.75),
    "levenshtein": 0.75,
}
_LIST_ITEM = re.compile(r'[\s,]*+(?:"(?P<quoted>(?:\\["\\]|""|[^"])*+)"\s*+(?:,|\Z)|(?P<plain>[^",][^,]*+)|\Z)')
_QUOTED_ESCAPE = re.compile(r'\\(["\\])|"(")')


def parse_expected_cell(text: str) -> dict[str, Any]:
    """Return the assertion that the trimmed cell `text` describes. Text that names no assertion type is `equals`."""
    prefix, separator, remainder = text.partition(":")
    if separator and prefix in _TYPES_BY_PREFIX:
        return {"type": _TYPES_BY_PREFIX[prefix], "value": remainder.strip()}
    if separator and prefix in ("grade", "llm-rubric"):
        return {"type": "llm-rubric", "value": remainder}
    if text.startswith(FILE_PREFIX) and text.endswith(JAVASCRIPT_SUFFIXES):
        return {"type": "javascript", "value": text}
    if text.startswith(FILE_PREFIX) and (text.endswith(".py") or ".py:" in text):
        return {"type": "python", "value": text}
    if not (match := _CELL.fullmatch(text)):
        return {"type": "equals", "value": text}
    value = match["value"] and match["value"].strip()
    if value and match["base"].endswith(("contains-any", "contains-all")):
        value = split_comma_separated(value)
    threshold = float(match["threshold"]) if match["threshold"] else _DEFAULT_THRESHOLDS.get(match["base"])
    return {"type": match["type"], "value": value, "threshold": threshold}


def split_comma_separated(text: str) -> list[str] | None:
    """Return the trimmed items of `text`, in which double quotes protect commas, or None if a quote is misplaced."""
    items, offset = [], 0
    while offset < len(text):
        if not (match := _LIST_ITEM.match(text, offset)):
            return None
        if match["plain"]:
            items.append(match["plain"].strip())
        elif match["quoted"] is not None:
            items.append(_QUOTED_ESCAPE.sub(r"\1\2", match["quoted"]))
        offset = match.end()
    return items
