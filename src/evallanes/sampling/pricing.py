"""Estimates the cost of an interaction whose log has none, from its tokens at current prices."""

from collections.abc import Mapping
from functools import lru_cache

from evallanes.config.candidate import Candidate, Price
from evallanes.gateway.prices import ModelPricing, find_catalog_pricing, get_pricing
from evallanes.gateway.providers import PROVIDERS
from evallanes.sampling.logs.interaction import Interaction

_INFERRING_PROVIDER = "litellm"
"""For this provider, the price catalog infers a model's vendor from its name."""
_PROVIDERS_BY_OTEL_NAME = {
    "azure.ai.openai": "azure", "az.ai.openai": "azure", "azure.ai.inference": "azure", "aws.bedrock": "aws",
    "gcp.gemini": "gemini", "gcp.gen_ai": "gemini", "gcp.vertex_ai": "gemini", "mistral_ai": "mistral", "x_ai": "x-ai",
    "az.ai.inference": "azure",
}  # fmt: skip


def build_custom_pricing(price: Price) -> ModelPricing:
    """Return the pricing for a user's `price`. Raises `InvalidSettingError` if it names an unknown model."""
    return get_pricing(Candidate.model_construct(id="", model="openai/logged", price=price))


def estimate_cost(interaction: Interaction, custom_prices: Mapping[str, ModelPricing]) -> int | None:
    """Return the cost of `interaction` in picodollars, or None if unknown. `custom_prices` override the catalog."""
    if interaction.billed_usage is None:
        return None
    model, served_by, provider = interaction.model, interaction.served_by or "", interaction.provider or ""
    pricing = (
        custom_prices.get(model)
        or custom_prices.get(served_by)
        or _find_catalog_pricing(provider, served_by)
        or _find_catalog_pricing(provider, model)
    )
    return pricing.compute_cost(interaction.billed_usage) if pricing else None


@lru_cache(maxsize=1024)
def _find_catalog_pricing(provider: str, model: str) -> ModelPricing | None:
    if not (model := model.removeprefix("models/")):
        return None
    provider = _PROVIDERS_BY_OTEL_NAME.get(provider.lower(), provider.lower())
    if provider:
        model = f"{provider}/{model.removeprefix(f'{provider}/')}"
    elif "/" not in model:
        model = f"{_INFERRING_PROVIDER}/{model}"
    if (known_provider := PROVIDERS.get(model.partition("/")[0])) and known_provider.is_free:
        return get_pricing(Candidate.model_construct(id="", model=model))
    return find_catalog_pricing(model)
