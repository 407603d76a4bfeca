"""The base class and usage parser of OpenAI's protocols."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlencode

from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.body_fields import get_pricing_tier, get_token_count
from evallanes.gateway.protocols.sse import serialize_events
from evallanes.gateway.protocols.types import BilledUsage, Json, RouteMatch
from evallanes.results.trial import Usage

# These search on every call, with no tool in the request; `:online` is OpenRouter's.
_SEARCHING_MODELS = re.compile(":online|-search-preview|-search-api|-deep-research")
_MAX_REPORTED_USD = 10**6
_AZURE_API_PATH = re.compile(r"/openai(?:/v1|/deployments/([^/]+))?(?=/|$)")


class OpenAIProtocol(Protocol):
    """The authentication, errors and request handling that OpenAI's protocols share."""

    family = "openai"
    key_headers = ("authorization", "api-key")
    server_errors = ((500, "server_error"), (503, "server_error"))
    rate_limit_code = "rate_limit_exceeded"
    per_event_fields = ("obfuscation", "sequence_number")

    def build_auth_headers(self, key: str, key_header: str | None) -> dict[str, str]:
        return {key_header: key} if key_header else {"authorization": f"Bearer {key}"}

    def build_client_environment(self, gateway_url: str, token: str) -> dict[str, str]:
        return {
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), gateway_url + self.version_path),
            **dict.fromkeys(("OPENAI_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY"), token),
            "GROQ_BASE_URL": f"{gateway_url}/provider/groq",
            "GROQ_API_BASE": f"{gateway_url}/provider/groq/openai/v1",
            "MISTRAL_API_BASE": f"{gateway_url}/provider/mistral/v1",
        }

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        match = super().match_route(method, path, query, headers)
        return match and match_azure_route(match, query)

    def read_body(self, body: Json, match: RouteMatch) -> Json:
        if (deployment := match.fields.get("model")) is None:
            return body
        # The deployment selects the model, so a recording must have it.
        is_named = body.get("model") in (None, "", deployment)
        return body | {"model" if is_named else "azure_deployment": deployment}

    def write_body(self, body: Json) -> Json:
        if "azure_deployment" not in body:
            return body
        return {key: value for key, value in body.items() if key != "azure_deployment"}

    def build_upstream_url(self, base_url: str, provider: str, match: RouteMatch | None) -> str:
        if match is None:
            return base_url + self.path
        if match.provider != "azure":
            return base_url + match.path
        if provider == "azure":
            return _AZURE_API_PATH.sub("", base_url) + match.path
        return base_url + _AZURE_API_PATH.sub("", match.path, count=1)

    def get_forwarded_query(self, query: Mapping[str, str]) -> str:
        return urlencode({"api-version": query["api-version"]}) if "api-version" in query else ""

    def adapt_request(self, body: Json, params: Json, limit_field: str, *, is_served_by_openai: bool) -> Json:
        body = dict(body)
        # Otherwise the OpenAI project's settings select the tier, which may cost several times the reserved price.
        if is_served_by_openai and body.get("service_tier") in (None, "auto"):
            body["service_tier"] = "default"
        # There are two output limit fields. Some servers reject the pair, and some ignore the newer one.
        if "max_tokens" in params or "max_completion_tokens" in params:
            body.pop("max_tokens", None)
            body.pop("max_completion_tokens", None)
        elif limit_field == "max_tokens" and body.get("max_completion_tokens"):
            body["max_tokens"] = body.pop("max_completion_tokens")
        return self.apply_params(body, params)

    def normalize_request(self, body: Json) -> Json:
        request = super().normalize_request(body)
        if isinstance(items := request.get("input"), list):
            request["input"] = [_remove_item_id(item) for item in items]
        return request

    def write_recorded_stream(self, events: list[Json], request_body: Json) -> bytes:
        return serialize_events(event for event in events if not self.is_unrequested_event(event, request_body))

    def has_web_search(self, body: Json) -> bool:
        return (
            body.get("web_search_options") is not None
            or bool(_SEARCHING_MODELS.search(body.get("model") or ""))
            or any(plugin.get("id") == "web" for plugin in body.get("plugins") or ())
        )

    def write_error(self, code: str, message: str) -> Json:
        return {"error": {"message": message, "type": code, "param": None, "code": code}}


def match_azure_route(match: RouteMatch, query: Mapping[str, str]) -> RouteMatch:
    """Return `match` with Azure's part of the path moved to `path`, if it has a deployment or an API version."""
    start = match.base_path.rfind("/openai")
    prefix = _AZURE_API_PATH.fullmatch(match.base_path, start) if start >= 0 else None
    if not prefix or not (prefix[1] or "api-version" in query):
        return match
    fields = {"model": unquote(prefix[1])} if prefix[1] else {}
    return RouteMatch(match.base_path[:start], prefix[0] + match.path, match.fields | fields, "azure")


def _remove_item_id(item: Any) -> Any:
    """Codex generates ids for its items. An item that is only a reference keeps the id that identifies it."""
    if isinstance(item, dict) and "id" in item and item.keys() - {"id", "type"}:
        return {key: value for key, value in item.items() if key != "id"}
    return item


def build_billed_usage(
    body: Json, usage: Usage, input_details: Json | None, output_details: Json | None
) -> BilledUsage:
    """Add `input_details` and `output_details` to `usage`, whose totals include cached and reasoning tokens."""
    billed_usage = BilledUsage(usage, tier=get_pricing_tier(body), reported_usd=_read_reported_usd(body["usage"]))
    if not (input_details or output_details):
        return billed_usage
    usage.cache_read = min(usage.input, get_token_count(input_details, "cached_tokens"))
    usage.cache_write = min(usage.input - usage.cache_read, get_token_count(input_details, "cache_write_tokens"))
    usage.reasoning = get_token_count(output_details, "reasoning_tokens")
    long_cache_tokens = get_token_count((input_details or {}).get("cache_write_tokens_details"), "ttl_12h_tokens")
    billed_usage.cache_write_1h = min(usage.cache_write, long_cache_tokens)
    for direction, details in (("input", input_details), ("output", output_details)):
        if details:
            for kind in ("audio", "image", "video", "reasoning"):
                billed_usage.tokens_by_kind[f"{direction}_{kind}"] = get_token_count(details, f"{kind}_tokens")
    return billed_usage


def _read_reported_usd(usage: Json) -> float | None:
    """Return the cost that OpenRouter reports. With the user's own provider key, `cost` is only OpenRouter's fee."""
    if "cost" not in usage:
        return None
    parts = [usage["cost"]]
    if usage.get("is_byok"):
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    amounts = [part for part in parts if isinstance(part, int | float) and 0 <= part < _MAX_REPORTED_USD]
    return sum(amounts) if len(amounts) == len(parts) else None
