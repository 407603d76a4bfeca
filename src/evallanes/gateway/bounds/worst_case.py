"""Turns the profile of a request into its token bounds and its worst-case cost."""

import pkgutil
from collections.abc import Callable, Mapping
from functools import cache

from msgspec import Struct

from evallanes.common.money import to_pico
from evallanes.gateway.bounds.profile import RequestProfile
from evallanes.gateway.prices import ModelPricing, find_catalog_pricing, get_tool_model_pricing
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.routing import Route
from evallanes.gateway.types import TrialError
from evallanes.results.causes import Cause
from evallanes.results.trial import Usage
lazy from evallanes.gateway.bounds.images import find_image_formula
lazy from evallanes.gateway.bounds.media import count_media_tokens

DEFAULT_CONTEXT_WINDOW = 1_050_000
"""For a model that the price list lacks."""
# MODULE:FUNCTION in this package, by protocol name. The size of any other protocol's request bounds its input.
_PROFILERS = {
    "openai-chat": "openai:profile_chat_request",
    "openai-responses": "openai:profile_responses_request",
    "openai-compaction": "openai:profile_responses_request",
    "embeddings": "openai:profile_embeddings_request",
    "anthropic": "anthropic:profile_messages_request",
    "gemini": "gemini:profile_gemini_request",
    "gemini-embeddings": "gemini:profile_gemini_request",
    "bedrock-converse": "bedrock:profile_converse_request",
    "bedrock-anthropic": "anthropic:profile_messages_request",
}


class CallBound(Struct):
    """What a call can be billed for. The token counts cover the part that the request determines."""

    input_tokens: int
    output_tokens: int
    has_media: bool = False
    open_cost: int | None = None
    """The worst case in picodollars of what the provider adds: tool calls, and input that it stores or fetches."""
    is_assumed: bool = False
    """Whether `open_cost` assumes a size for tool results, which the provider does not guarantee."""


def profile_request(protocol_name: str, body: Json) -> RequestProfile:
    """Return the profile of `body`, and set the limiting parameters of its provider-side tools.

    Only top-level fields of `body` are replaced. Raises one of `MALFORMED_ERRORS`.
    """
    return _load_profiler(protocol_name)(body) if protocol_name in _PROFILERS else RequestProfile()


@cache
def _load_profiler(protocol_name: str) -> Callable[[Json], RequestProfile]:
    profiler: Callable[[Json], RequestProfile] = pkgutil.resolve_name(f"{__package__}.{_PROFILERS[protocol_name]}")
    return profiler


def bound_call(
    profile: RequestProfile, route: Route, request_bytes: int, output_tokens: int, stored_tokens: Mapping[str, int]
) -> CallBound:
    """Return the bound of a request with `profile`. Raises `TrialError` if it has none.

    `stored_tokens` has the size of each server-side response and item that the gateway has seen.
    """
    if profile.unbounded_feature and not route.max_call_cost_usd:
        raise TrialError(Cause.UNBOUNDED_REQUEST, f"'{profile.unbounded_feature[:50]}' has no documented worst case")
    # A token is never shorter than a byte.
    bound = CallBound(request_bytes + profile.definition_tokens, output_tokens + profile.extra_output_tokens)
    if not (profile.media or profile.stored_ids or profile.tools or profile.may_compact or profile.unbounded_feature):
        return bound

    text_bytes = request_bytes - sum(len(media.data) for media in profile.media)
    token_counts = [stored_tokens.get(stored_id) for stored_id in profile.stored_ids]
    if profile.media:
        formula = find_image_formula(route.model, route.priced_like or "")
        token_counts += [count_media_tokens(media, formula) for media in profile.media]
    # The provider rejects or truncates a longer input.
    context_window = _get_context_window(route)
    known_tokens = text_bytes + profile.definition_tokens + sum(filter(None, token_counts))
    bound.input_tokens, bound.has_media = min(known_tokens, context_window), bool(token_counts)
    bound.is_assumed = bool(profile.tools)
    if None in token_counts or profile.tools or profile.may_compact or profile.unbounded_feature:
        input_tokens = context_window if None in token_counts else bound.input_tokens
        # Text averages 4 bytes per token, so the later model runs reserve 1 token per 2 bytes.
        repeated_tokens = min(known_tokens - text_bytes // 2, context_window)
        total = _compute_total_cost(profile, route.pricing, bound, input_tokens, repeated_tokens)
        known_cost = route.pricing.compute_max_cost(bound.input_tokens, bound.output_tokens, has_media=bound.has_media)
        bound.open_cost = max(0, total - known_cost)
    return bound


def measure_stored_items(request_body: Json, response_body: Json, usage: Usage) -> dict[str, int]:
    """Return the tokens of each part of `response_body` that a later request can refer to, by id."""
    is_stored_response = response_body.get("object") == "response" and request_body.get("store") is not False
    if not (is_stored_response or "thread" in request_body):
        return {}
    item_tokens = {str(item.get("id")): usage.output for item in response_body.get("output") or ()}
    return item_tokens | {str(response_body.get("id")): usage.input + usage.output}


def _get_context_window(route: Route) -> int:
    # An explicit price has no context window, but the catalog may have it.
    pricing = route.pricing if route.pricing.context_window else find_catalog_pricing(f"{route.provider}/{route.model}")
    return (pricing and pricing.context_window) or DEFAULT_CONTEXT_WINDOW


def _compute_total_cost(
    profile: RequestProfile, pricing: ModelPricing, bound: CallBound, input_tokens: int, repeated_tokens: int
) -> int:
    """The model runs again after each tool call, and reads `repeated_tokens` and the results."""
    output_tokens, added_tokens, search_count, fees = bound.output_tokens, 0, 0, 0
    if profile.may_compact:
        added_tokens, output_tokens = input_tokens, 2 * output_tokens
    for tool in profile.tools:
        added_tokens += tool.call_count * (repeated_tokens + tool.result_tokens)
        output_tokens += tool.call_count * min(bound.output_tokens, tool.output_tokens)
        search_count += tool.call_count * tool.is_search
        fees += to_pico(tool.fee_usd)
        if tool.model:
            tool_pricing = get_tool_model_pricing(tool.model)
            fees += tool.call_count * tool_pricing.compute_max_cost(repeated_tokens, tool.result_tokens)
    return fees + pricing.compute_max_cost(
        input_tokens, output_tokens, search_count, has_media=bound.has_media, uncached_tokens=added_tokens
    )
