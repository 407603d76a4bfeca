import re
from decimal import Decimal

import pytest
from genai_prices.data_snapshot import get_snapshot
from support.provider import MockReply

from evallanes.gateway.prices import find_catalog_pricing


def test_token_kinds_are_billed_at_their_listed_rates(project, provider):
    cache_write_details = {"cache_write_tokens": 100_000, "cache_write_tokens_details": {"ttl_12h_tokens": 100_000}}
    usages = {
        "gpt-6.1-terra": {"prompt_tokens_details": cache_write_details},
        "gpt-6.2-sol": {"prompt_tokens_details": cache_write_details},
        "gemini-3-flash-preview": {"prompt_tokens_details": {"audio_tokens": 50_000}},
    }
    totals = {"prompt_tokens": 100_000, "completion_tokens": 0}
    provider.reply = lambda call: MockReply("ok", usage=totals | usages[call.body["model"]])
    prices = {"gemini-3-flash-preview": "gemini/gemini-3-flash-preview"}
    project.write_suite(
        candidates=[{"id": name, "model": f"openai/{name}", "price": prices.get(name)} for name in usages]
    )
    costs = {trial["candidate"]: trial["cost_usd"] for trial in project.run_live().trials}
    assert costs == pytest.approx({"gpt-6.1-terra": 0.25, "gpt-6.2-sol": 0.4, "gemini-3-flash-preview": 0.025 + 0.05})


def test_supplement_agrees_with_every_12_hour_rate_in_catalog_comments():
    (openai,) = [provider for provider in get_snapshot().providers if provider.id == "openai"]
    rate_matches = {
        model.id: match
        for model in openai.models
        if (match := re.search(r"12-hour[^.]*?\((?:\$([\d.]+)|([\d.]+)x input)\)", model.price_comments or ""))
    }
    assert rate_matches
    for model_id, match in rate_matches.items():
        rates = find_catalog_pricing(f"openai/{model_id}").tiers[0][1]
        expected = Decimal(match[1]) * 10**6 if match[1] else Decimal(match[2]) * rates.input
        assert rates.cache_write_1h == expected, model_id
