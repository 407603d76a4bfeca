"""Model pricing, from a candidate's `price` or from the genai-prices catalog."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, cached_property
from math import ceil
from pathlib import Path
from typing import Any
lazy import tomllib

lazy from genai_prices.data_snapshot import get_snapshot

from evallanes.common.errors import DiagnosticCode, InvalidSettingError
from evallanes.common.money import PICO_PER_USD, to_pico
from evallanes.config.candidate import ModelSettings
from evallanes.gateway.protocols.body_fields import get_pricing_tier
from evallanes.gateway.protocols.registry import select_protocol
from evallanes.gateway.protocols.types import STANDARD_TIER, BilledUsage, PricingTier
from evallanes.gateway.providers import PROVIDERS, get_protocol_family, get_provider, split_model

FLEX_TIER: PricingTier = ("flex", "", "")
"""This tier never costs more than the standard tier."""
_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_SURCHARGED_KINDS = (
    *("input_audio", "input_image", "input_video"),
    *("output_audio", "output_image", "output_video", "output_reasoning"),
)
_DEFAULT_SEARCH_FEE = PICO_PER_USD // 100
_PRICE_HINT = "Add `price: {input: 0.25, output: 2.00}` in USD per million tokens, or `price: openai/gpt-5.6-luna`."


@dataclass(frozen=True, slots=True)
class Rates:
    """Picodollars per token."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    surcharges: tuple[tuple[str, int], ...] = field(default=(), repr=False)
    """What a kind of token, such as `input_audio`, costs above the plain input or output rate."""

    def get_highest_surcharge(self, direction: str) -> int:
        """Return the highest surcharge for `direction`, which is "input" or "output"."""
        return max([0, *(rate for kind, rate in self.surcharges if kind.startswith(direction))])


@dataclass(frozen=True)
class ModelPricing:
    """A model's token rates and fees, in picodollars."""

    tiers: tuple[tuple[int, Rates], ...]
    """Ascending. A call with more input tokens than a tier's start pays its rates on every token."""
    context_window: int | None = None
    per_request: int = 0
    per_search: int = _DEFAULT_SEARCH_FEE
    catalog_key: tuple[str, PricingTier] | None = field(default=None, compare=False)

    @cached_property
    def is_free(self) -> bool:
        """Whether no call has a cost."""
        return not self.compute_max_cost(1, 1)

    def _get_rates(self, input_tokens: int) -> Rates:
        for start, rates in reversed(self.tiers):
            if input_tokens > start:
                return rates
        return self.tiers[0][1]

    def compute_cost(self, billed_usage: BilledUsage) -> int:
        """Return the cost of `billed_usage`, at the rates of the tier that served it."""
        if self.catalog_key and billed_usage.tier not in (STANDARD_TIER, self.catalog_key[1]):
            return (find_catalog_pricing(self.catalog_key[0], billed_usage.tier) or self)._compute_tier_cost(
                billed_usage
            )
        return self._compute_tier_cost(billed_usage)

    def _compute_tier_cost(self, billed_usage: BilledUsage) -> int:
        usage, rates = billed_usage.usage, self._get_rates(billed_usage.usage.input)
        return (
            self.per_request
            + self._compute_tool_cost(billed_usage)
            + (usage.input - usage.cache_read - usage.cache_write) * rates.input
            + usage.cache_read * rates.cache_read
            + (usage.cache_write - billed_usage.cache_write_1h) * rates.cache_write
            + billed_usage.cache_write_1h * rates.cache_write_1h
            + usage.output * rates.output
            + sum(billed_usage.tokens_by_kind.get(kind, 0) * rate for kind, rate in rates.surcharges)
        )

    def _compute_tool_cost(self, billed_usage: BilledUsage) -> int:
        if (
            not (billed_usage.search_count or billed_usage.tool_fee_usd or billed_usage.tool_model_usage)
            or self.is_free
        ):
            return 0
        return (
            billed_usage.search_count * self.per_search
            + to_pico(billed_usage.tool_fee_usd)
            + sum(get_tool_model_pricing(model).compute_cost(usage) for model, usage in billed_usage.tool_model_usage)
        )

    def compute_max_cost(
        self,
        input_tokens: int,
        output_tokens: int,
        search_count: int = 0,
        *,
        has_media: bool = False,
        uncached_tokens: int = 0,
    ) -> int:
        """Return the maximum cost of a call with `input_tokens`, `output_tokens` and `search_count`.

        `uncached_tokens` is further input at the plain rate. `has_media` adds the highest input surcharge.
        """
        rates = self._get_rates(input_tokens + uncached_tokens)
        max_input_rate = max(rates.input, rates.cache_read, rates.cache_write, rates.cache_write_1h)
        fees = self.per_request + search_count * self.per_search + uncached_tokens * rates.input
        if rates.surcharges:
            fees += output_tokens * rates.get_highest_surcharge("output")
            if has_media or input_tokens >= (self.context_window or 0):
                fees += input_tokens * rates.get_highest_surcharge("input")
        return fees + input_tokens * max_input_rate + output_tokens * rates.output


def get_pricing(candidate: ModelSettings) -> ModelPricing:
    """Return the pricing of `candidate`. Raises `InvalidSettingError` if it is unknown."""
    price = candidate.price
    if price and not price.like:
        usd = {kind: Decimal(str(value)) for kind in _TOKEN_KINDS if (value := getattr(price, kind)) is not None}
        if section := select_protocol(get_protocol_family(candidate)).cache_price_section:
            multipliers = _read_supplement()[section]
            usd.setdefault("cache_write", usd["input"] * multipliers["cache_write"])
            usd.setdefault("cache_write_1h", max(usd["cache_write"], usd["input"] * multipliers["cache_write_1h"]))
        return ModelPricing(((0, _build_rates(usd)),))
    if not price and get_provider(candidate).is_free:
        return ModelPricing(((0, Rates()),))
    model = (price and price.like) or candidate.model or ""
    pricing = find_catalog_pricing(model, tier := get_pricing_tier(candidate.params))
    if pricing is None:
        message = f"no price is known for '{format_priced_name(model, tier)}'"
        raise InvalidSettingError(
            message, _PRICE_HINT, key="price" if price else "model", code=DiagnosticCode.UNKNOWN_PRICE
        )
    return pricing


def get_tool_model_pricing(model: str) -> ModelPricing:
    """Return the pricing of a `model` that a provider-side tool runs; if unknown, the provider's highest."""
    pricing = find_catalog_pricing(model) or find_catalog_pricing(
        str(_read_supplement()["unknown_tool_model"][split_model(model)[0]])
    )
    assert pricing
    return pricing


def format_priced_name(model: str, tier: PricingTier) -> str:
    """Return `model` followed by the non-standard parts of `tier`."""
    return " ".join(filter(None, (model, *tier)))


@cache
def find_catalog_pricing(model: str, tier: PricingTier = STANDARD_TIER) -> ModelPricing | None:
    """Return the catalog's pricing for `model` at `tier`, or None if it has none."""
    provider, name = split_model(model)
    if provider == "bedrock":
        name = name.rpartition("/")[2]  # An ARN may end with a model's id.
        if usd := _read_supplement()["bedrock_embeddings"].get(re.sub(r"^\w+\.(?=\w+\.)|:.*", "", name)):
            return ModelPricing(((0, _build_rates({"input": usd})),))
    provider_id = PROVIDERS[provider].price_catalog_id if provider in PROVIDERS else provider
    try:
        _, catalog_entry = get_snapshot().find_provider_model(name, None, provider_id or provider, None)
    except LookupError:
        return None
    service_tier, speed, region = tier
    price = catalog_entry.get_prices(datetime.now(UTC), {"service_tier": service_tier, "speed": speed})
    kinds = (*_TOKEN_KINDS, *_SURCHARGED_KINDS)
    catalog_prices = {kind: value for kind in kinds if (value := getattr(price, f"{kind}_mtok")) is not None}
    regions = _read_supplement()["regions"]
    # The catalog has no token prices both for a free model and for one that is priced in other ways.
    if ("input" not in catalog_prices and not name.endswith(":free")) or region not in regions:
        return None
    starts = sorted({0} | {step.start for value in catalog_prices.values() for step in getattr(value, "tiers", ())})
    tiers = tuple(
        (start, _build_catalog_rates(catalog_entry.id, catalog_prices, start, regions[region])) for start in starts
    )
    search_price = price.web_searches_kcount
    per_search = _DEFAULT_SEARCH_FEE if search_price is None else _convert_unit_fee(search_price)
    per_request = _convert_unit_fee(price.requests_kcount or Decimal())
    pricing = ModelPricing(tiers, catalog_entry.context_window, per_request, per_search, (model, tier))
    # For an unknown, more expensive tier, the catalog returns the standard prices.
    return None if tier not in (STANDARD_TIER, FLEX_TIER) and pricing == find_catalog_pricing(model) else pricing


@cache
def _read_supplement() -> dict[str, dict[str, Decimal]]:
    return tomllib.loads(Path(__file__).with_name("price_supplement.toml").read_text(), parse_float=Decimal)


def _build_catalog_rates(model_id: str, catalog_prices: dict[str, Any], start: int, factor: Decimal) -> Rates:
    usd = {kind: _get_price_above(start, value) * factor for kind, value in catalog_prices.items()}
    # The catalog has only the short-lived cache of OpenAI, and of Claude at some resellers.
    if usd.get("cache_write", 0) > usd.get("input", 0):
        multipliers = _read_supplement()["long_cache_write"]
        multiplier = next((value for name, value in multipliers.items() if name in model_id), max(multipliers.values()))
        usd.setdefault("cache_write_1h", max(usd["cache_write"], usd.get("input", Decimal()) * multiplier))
    return _build_rates(usd)


def _convert_unit_fee(usd_per_thousand: Any) -> int:
    return ceil(_get_price_above(0, usd_per_thousand) * PICO_PER_USD / 1000)


def _get_price_above(start: int, price: Any) -> Decimal:
    """Return the flat or tiered `price` for calls with more than `start` input tokens."""
    if isinstance(price, Decimal):
        return price
    return Decimal([price.base, *(tier.price for tier in price.tiers if tier.start <= start)][-1])


def _build_rates(usd_per_million: dict[str, Decimal]) -> Rates:
    pico = {kind: ceil(usd * PICO_PER_USD / 1_000_000) for kind, usd in usd_per_million.items()}
    input_rate = pico.setdefault("input", 0)
    pico.setdefault("cache_read", input_rate)
    pico.setdefault("cache_write_1h", pico.setdefault("cache_write", input_rate))
    surcharges = tuple(
        (kind, pico[kind] - pico.get(kind.partition("_")[0], 0)) for kind in _SURCHARGED_KINDS if kind in pico
    )
    return Rates(**{kind: pico.get(kind, 0) for kind in _TOKEN_KINDS}, surcharges=surcharges)
