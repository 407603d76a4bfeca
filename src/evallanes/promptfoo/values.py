"""JavaScript's text forms of JSON values, and helpers for located values."""

import json
import math
import re
from decimal import Decimal
from typing import Any

from evallanes.parsing.yaml_loader import Node

_COMPACT_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class TemplateText(str):
    """A Jinja template for a suite file. Every other string in a translation is literal, and is escaped on output."""

    __slots__ = ()


def to_javascript_string(value: Any) -> str:
    """Return `String(value)`, except that null is empty, as in a Nunjucks template."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return str(value).lower()
        case dict():
            return "[object Object]"
        case list():
            return ",".join(map(to_javascript_string, value))
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case float() if 1e-6 <= abs(value) < 1e21:
            return format(Decimal(repr(value)), "f").removesuffix(".0")
    return re.sub(r"e([-+])0", r"e\1", repr(value))


def to_compact_json(value: Any) -> str:
    """Return `JSON.stringify(value)`."""
    return _COMPACT_ENCODER.encode(value)


def list_members(node: Node) -> dict[str, Node]:
    """Return the members of the mapping `node` that are not null, or nothing if it is not a mapping."""
    mapping = node.value if isinstance(node.value, dict) else {}
    return {key: node.get_child(key) for key, value in mapping.items() if value is not None}


def list_one_or_more(node: Node) -> list[Node]:
    """Return the items of a list, nothing for null, or any other `node` as the only item."""
    return node.list_items() if isinstance(node.value, list | None) else [node]


def create_unique_name(text: str, used_names: set[str], fallback: str, max_length: int = 60) -> str:
    """Return `text` as a lowercase name that is not in `used_names`, and add it. `fallback` replaces an empty one."""
    stem = re.sub(r"[^\w.]+", "-", text.lower()).strip("-._")
    if len(stem) > max_length:
        stem = stem[: max_length + 1].rpartition("-")[0] or stem[:max_length]
    name = stem = stem or fallback
    if name in used_names:
        # Probing from 2 takes quadratic time for thousands of equal names.
        number = 2 if f"{stem}-100" not in used_names else len(used_names)
        while (name := f"{stem}-{number}") in used_names:
            number += 1
    used_names.add(name)
    return name
