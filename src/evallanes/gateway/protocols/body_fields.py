"""Reads and validates the fields that several protocols' bodies have in common."""

from typing import Any

from pydantic_core import to_json

from evallanes.common.json_codec import decode_json
from evallanes.gateway.protocols.types import STANDARD_TIER, Json, MissingReplyError, PricingTier

_STANDARD_TIER_NAMES = (None, "auto", "default", "standard", "standard_only", "global", "not_available")
_MAX_TOKEN_COUNT = 10**9


def get_required(body: Json, key: str) -> Any:
    """Return `body[key]`. Raises `MissingReplyError` if it is absent or null."""
    if body.get(key) is None:
        raise MissingReplyError(f"the body has no '{key}'")
    return body[key]


def extract_text(content: Any) -> str:
    """Return the text of a tool result's `content`, which may be a string or a list of parts. Media are omitted."""
    if isinstance(content, list):
        return "".join(part.get("text") or part.get("stdout") or "" for part in content)
    if content is None:
        return ""
    return content if isinstance(content, str) else to_json(content).decode()


def get_token_count(container: Json | None, key: str, *, required: bool = False) -> int:
    """Return the validated count at `container[key]`; 0 if it is absent and not `required`."""
    count = (container or {}).get(key)
    if count is None and not required:
        return 0
    if type(count) is not int or not 0 <= count <= _MAX_TOKEN_COUNT:
        raise ValueError(f"'{key}' is not a count of tokens")
    return count


def get_pricing_tier(container: Json) -> PricingTier:
    """Return the pricing tier that `container`, a request, response or usage object, names."""
    names = container.get("service_tier"), container.get("speed"), container.get("inference_geo")
    if names == (None, None, None):
        return STANDARD_TIER
    tier, speed, region = ("" if name in _STANDARD_TIER_NAMES else str(name) for name in names)
    return tier, speed, region


def require_string(value: Any) -> str:
    """Return `value`. Raises `TypeError` if it is not a string."""
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value


def parse_arguments(value: Any) -> Json | None:
    """Return the tool arguments in `value`, an object or its JSON text; None if it is neither."""
    if isinstance(value, str):
        try:
            value = decode_json(value.strip().encode() or b"{}")
        except ValueError:
            return None
    return value if isinstance(value, dict) else None
