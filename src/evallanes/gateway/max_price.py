"""OpenRouter's routing option that excludes hosts more expensive than a call's reservation."""

from evallanes.common.money import to_usd
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.routing import Route

# The option is in USD per million tokens.
_TOKEN_COUNT = 1_000_000


def add_max_price(body: Json, route: Route) -> Json:
    """Return `body` with the prices of `route` as `max_price`. Existing routing options take precedence."""
    options = body.get("provider") or {}
    if route.provider != "openrouter" or route.pricing.is_free or not isinstance(options, dict):
        return body
    request_fee = route.pricing.compute_max_cost(0, 0)
    max_price = {
        "prompt": to_usd((route.pricing.compute_max_cost(1, 0) - request_fee) * _TOKEN_COUNT),
        "completion": to_usd((route.pricing.compute_max_cost(0, 1) - request_fee) * _TOKEN_COUNT),
    }
    return body | {"provider": {"max_price": max_price} | options}
