"""Selects the route of one call from its target, protocol family, model and pricing tier."""

import re
from dataclasses import replace
from urllib.parse import urlencode, urlsplit

from evallanes.gateway.credentials import CREDENTIAL_NAME
from evallanes.gateway.prices import FLEX_TIER, ModelPricing, Rates, find_catalog_pricing, format_priced_name
from evallanes.gateway.protocols.body_fields import get_pricing_tier
from evallanes.gateway.protocols.types import STANDARD_TIER, PricingTier
from evallanes.gateway.providers import MIN_KEY_LENGTH, PROVIDERS, find_other_vendor, get_family_provider
from evallanes.gateway.routing import Route, resolve_provider_route, select_limit_field
from evallanes.gateway.types import CallTarget, Request, TrialError
from evallanes.results.causes import Cause

_FREE_PRICING = ModelPricing(((0, Rates()),))
_SNAPSHOT_SUFFIX = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|latest)$")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
_LOOPBACK_HOST = re.compile(r"(?<=://)(localhost|\[::1\])(?=:|$)")
# The most expensive current models, except the pro ones. They price a deployment until a reply names its model.
_AZURE_EMBEDDING_MODEL = "text-embedding-3-large"
_AZURE_CHAT_MODEL = "gpt-6-astra"


def select_route(request: Request, candidate_route: Route) -> Route:
    """Return the route of `request`: `candidate_route` adjusted for its model and tier, or another server's route."""
    if not request.model and request.protocol.is_billed:
        raise TrialError(Cause.REQUEST_REJECTED, "the request names no model")
    route = _select_server(request, candidate_route)
    if not request.protocol.is_billed:
        return replace(route, model="", pricing=_FREE_PRICING, params={})
    if route.is_candidate_server:
        return _price_candidate_call(request, route)
    return _price_other_call(request, route, candidate_route)


def is_candidate_model(candidate_route: Route, request: Request) -> bool:
    """Return whether `request` names the model of `candidate_route`, or on Azure its deployment."""
    return _is_same_model(candidate_route, _get_deployment(request)) or (
        candidate_route.provider != "azure" and _is_same_model(candidate_route, request.model)
    )


def _select_server(request: Request, candidate_route: Route) -> Route:
    family, target = request.protocol.family, request.target
    provider_name = target and target.provider
    if target and target.origin:
        if _is_same_origin(target.origin, candidate_route.base_url):
            return candidate_route.convert_to_family(family)
        if _is_same_origin(target.origin, PROVIDERS["ollama"].url or ""):  # It is identified by its port.
            provider_name = "ollama"
        elif not provider_name or not PROVIDERS[provider_name].has_host(urlsplit(target.origin).hostname or ""):
            return _build_agent_route(request, target, candidate_route)
        elif provider_name == "azure" and _get_deployment(request) != candidate_route.model and _has_key(target):
            # Each Azure host is a separate resource, with its own deployments.
            return _build_agent_route(request, target, candidate_route)
    has_family = family in candidate_route.families
    if has_family and (
        provider_name in (None, candidate_route.provider)
        or (candidate_route.has_custom_url and request.model == candidate_route.model)
    ):
        return candidate_route.convert_to_family(family)
    other_route = resolve_provider_route(provider_name or get_family_provider(family), candidate_route)
    if other_route and not other_route.missing_variables:
        return other_route.convert_to_family(family)
    if target and target.origin and _list_secrets(target):
        return _build_agent_route(request, target, candidate_route)
    if has_family and not (target and target.origin):
        return candidate_route.convert_to_family(family)
    hint = (
        f"set {', '.join(other_route.missing_variables)}"
        if other_route
        else "fix that provider's environment variables"
    )
    detail = (
        f"{candidate_route.provider} is not set up for {request.protocol.name} calls: "
        f"{hint}, or the candidate's `protocol`"
    )
    raise TrialError(Cause.NO_CREDENTIALS, detail)


def _is_same_origin(origin: str, base_url: str) -> bool:
    origins = (f"{parts.scheme}://{parts.netloc}".lower() for parts in map(urlsplit, (origin, base_url)))
    return len({_LOOPBACK_HOST.sub("127.0.0.1", _DEFAULT_PORT.sub(r"\1\2", text)) for text in origins}) == 1


def _list_secrets(target: CallTarget) -> list[str]:
    items = *target.headers.items(), *target.query.items()
    return [value.rpartition(" ")[2] for name, value in items if CREDENTIAL_NAME.search(name)]


def _has_key(target: CallTarget) -> bool:
    return any(len(secret) >= MIN_KEY_LENGTH for secret in _list_secrets(target))


def _get_deployment(request: Request) -> str:
    """On Azure's deployment routes, the path selects the model, whatever the body names."""
    return str(request.body.get("azure_deployment") or request.model)


def _build_agent_route(request: Request, target: CallTarget, candidate_route: Route) -> Route:
    """Return the route to the URL that the agent called, with its own credentials and none of the candidate's."""
    family, base_url = request.protocol.family, f"{target.origin}{target.match.base_path}"
    # A candidate on a free server does not make a paid model free at another URL.
    may_be_billed = candidate_route.is_provider_free and (
        (request.model != candidate_route.model and _has_key(target))
        or find_catalog_pricing(f"{get_family_provider(family)}/{request.model}")
    )
    is_candidate_family = family in candidate_route.families and not may_be_billed
    provider_name = (
        target.provider
        or find_other_vendor(urlsplit(base_url).hostname or "")
        or (candidate_route.provider if is_candidate_family else get_family_provider(family))
    )
    is_candidate_provider = provider_name == candidate_route.provider
    return replace(
        candidate_route,
        provider=provider_name,
        base_url=base_url,
        query=urlencode(target.query),
        headers={**target.headers, "content-type": "application/json"},
        secrets=candidate_route.secrets | frozenset(_list_secrets(target)),
        family=family,
        key="",
        environment={},
        limit_field=select_limit_field(provider_name, request.model, base_url),
        is_provider_free=candidate_route.is_provider_free if is_candidate_provider else provider_name == "ollama",
        is_candidate_server=is_candidate_provider,
        is_agent_url=True,
        params=candidate_route.params if is_candidate_family else {},
    )


def _price_candidate_call(request: Request, route: Route) -> Route:
    model = request.model
    if not is_candidate_model(route, request):
        if route.is_provider_free:
            return replace(route, model=model, params={})
        return _price_from_catalog(request, replace(route, params={}))
    tier = get_pricing_tier({**request.body, **route.params})
    # The candidate's price is for its own tier.
    if (
        route.is_provider_free
        or tier == get_pricing_tier(route.params)
        or (route.priced_like is None and tier == FLEX_TIER)
    ):
        return route if model == route.model else replace(route, model=model)
    provider, _, name = (route.priced_like or f"{route.provider}/{model}").partition("/")
    return replace(route, model=model, pricing=_require_catalog_pricing(provider, name, tier))


def _price_other_call(request: Request, route: Route, candidate_route: Route) -> Route:
    model, route = request.model, replace(route, params={})
    if route.is_provider_free:
        return replace(route, model=model, pricing=_FREE_PRICING)
    has_candidate_price = (
        model == candidate_route.model
        and get_pricing_tier(request.body) == STANDARD_TIER
        and not (candidate_route.pricing.is_free if route.is_agent_url else candidate_route.is_provider_free)
    )
    if has_candidate_price and not find_catalog_pricing(f"{route.provider}/{model}"):
        return replace(route, model=model, pricing=candidate_route.pricing)
    return _price_from_catalog(request, route)


def _price_from_catalog(request: Request, route: Route) -> Route:
    model, tier = request.model, get_pricing_tier(request.body)
    if route.provider != "azure":
        return replace(route, model=model, pricing=_require_catalog_pricing(route.provider, model, tier))
    # The name is a deployment's, which the user chose. Only the reply names the model.
    deployment = _get_deployment(request)
    assumed_model = _AZURE_EMBEDDING_MODEL if request.protocol.name == "embeddings" else _AZURE_CHAT_MODEL
    pricing = (
        find_catalog_pricing(f"azure/{deployment}", tier)
        or find_catalog_pricing(f"azure/{assumed_model}", tier)
        or _require_catalog_pricing("azure", deployment, tier)
    )
    return replace(route, model=deployment, pricing=pricing, is_priced_by_reply=True)


def _is_same_model(candidate_route: Route, model: str) -> bool:
    if model == candidate_route.model:
        return True
    if _SNAPSHOT_SUFFIX.sub("", model) != _SNAPSHOT_SUFFIX.sub("", candidate_route.model):
        return False
    # A few snapshots cost more than their base model.
    requested_pricing, candidate_pricing = (
        find_catalog_pricing(f"{candidate_route.provider}/{name}") for name in (model, candidate_route.model)
    )
    return requested_pricing is None or candidate_pricing is None or requested_pricing == candidate_pricing


def _require_catalog_pricing(provider: str, model: str, tier: PricingTier) -> ModelPricing:
    name = f"{provider}/{model}"
    if (pricing := find_catalog_pricing(name, tier)) is None:
        raise TrialError(Cause.UNPRICED_MODEL, format_priced_name(name, tier))
    return pricing
