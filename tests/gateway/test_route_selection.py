"""Which requests are model calls, and which server and key each one gets. Nothing is sent."""

import json

import pytest
from yarl import URL

from evallanes.config.candidate import ModelSettings
from evallanes.gateway.call_matching import match_model_call
from evallanes.gateway.prices import find_catalog_pricing
from evallanes.gateway.route_selection import select_route
from evallanes.gateway.routing import resolve_route
from evallanes.gateway.types import TrialError
from evallanes.results.causes import Cause

CHAT = {"model": "gpt-4o", "messages": []}
ENVIRONMENT = {"OPENAI_API_KEY": "candidate-key", "OPENAI_BASE_URL": "https://configured.test/v1"}


def match_call(url, body, headers=None):
    content = json.dumps(body).encode()
    return match_model_call("POST", URL(url, encoded=True), headers or {}, content, is_gateway_url=False)


@pytest.mark.parametrize(
    ("url", "body", "expected"),
    [
        ("https://llm.test/any/prefix/chat/completions", CHAT, "openai-chat"),
        ("https://llm.test/v1/messages", CHAT, "anthropic"),
        ("https://llm.test/openai/deployments/prod/embeddings", {"input": "a"}, "embeddings"),
        ("https://llm.test/v1/responses", {"model": "gpt-4o", "prompt": {"id": "p"}}, "openai-responses"),
        ("https://llm.test/v1/responses", {"prompt": {"id": "pmpt_1"}}, "openai-responses"),
        ("https://llm.test/v1/models/m:streamGenerateContent", {"contents": []}, "gemini"),
        ("https://llm.test/api/chat", CHAT, "ollama-chat"),
        ("https://llm.test/api/embeddings", {"model": "m", "prompt": "a"}, "ollama-embeddings"),
        ("https://llm.test/api/embeddings", {"model": "m", "input": "a"}, "embeddings"),
        ("https://chat.test/v1/messages", {"channel": "c", "text": "a"}, None),
        ("https://survey.test/responses", {"answers": []}, None),
        ("https://app.test/api/chat", {"messages": []}, None),
        ("https://app.test/chat/completions", [], None),
    ],
)
def test_request_to_unknown_host_is_a_model_call_by_its_path_and_body(url, body, expected):
    call = match_call(url, body)
    assert (call and call.protocol.name) == expected


def test_every_request_to_a_provider_host_is_a_model_call():
    assert match_call("https://api.openai.com/v1/images/generations", {}).protocol is None


@pytest.mark.parametrize(
    ("url", "agent_key", "expected_url", "expected_authorization"),
    [
        ("https://configured.test:443/v1", "own-key", "https://configured.test/v1", "Bearer candidate-key"),
        ("https://api.openai.com/v1", "own-key", "https://configured.test/v1", "Bearer candidate-key"),
        ("https://other.test/v2", "own-key", "https://other.test/v2", "Bearer own-key"),
        ("http://configured.test/v1", "own-key", "http://configured.test/v1", "Bearer own-key"),
        ("https://other.test/v2", "evallanes-0123", "https://other.test/v2", None),
        ("https://api.mistral.ai/v1", "own-key", "https://configured.test/v1", "Bearer candidate-key"),
    ],
)
def test_candidate_key_goes_only_to_its_configured_origin(url, agent_key, expected_url, expected_authorization):
    candidate_route = resolve_route(ModelSettings(model="openai/gpt-4o"), ENVIRONMENT)
    call = match_call(f"{url}/chat/completions", CHAT, {"Authorization": f"Bearer {agent_key}"})
    route = select_route(call.request, candidate_route)
    assert (route.base_url, route.headers.get("authorization")) == (expected_url, expected_authorization)
    assert not route.pricing.is_free


def test_call_to_another_provider_without_its_key_uses_the_agents_own():
    body = {**CHAT, "model": "mistral-large-latest"}
    call = match_call("https://api.mistral.ai/v1/chat/completions", body, {"Authorization": "Bearer own-key"})
    route = select_route(call.request, resolve_route(ModelSettings(model="openai/gpt-4o"), ENVIRONMENT))
    assert (route.base_url, route.headers["authorization"]) == ("https://api.mistral.ai/v1", "Bearer own-key")


def test_free_candidate_does_not_make_a_paid_model_free_at_another_url():
    candidate_route = resolve_route(ModelSettings(model="ollama/llama"), {})
    call = match_call("https://other.test/v1/chat/completions", CHAT)
    assert not select_route(call.request, candidate_route).pricing.is_free


@pytest.mark.parametrize("model", ["mistral/mistral-large-latest", "groq/llama-3.3-70b-versatile"])
def test_provider_resolves_to_its_key_and_price_and_needs_no_key_at_another_url(model):
    route = resolve_route(ModelSettings(model=model), {})
    assert route.missing_variables == (f"{model.partition('/')[0].upper()}_API_KEY",)
    assert not route.pricing.is_free
    assert not resolve_route(ModelSettings(model=model, base_url="http://127.0.0.1:1/v1"), {}).missing_variables


def select_agent_route(candidate_model, url, model, **settings):
    call = match_call(f"{url}/chat/completions", {**CHAT, "model": model}, {"Authorization": "Bearer own-key-123456"})
    environment = {"AZURE_OPENAI_ENDPOINT": "https://east.openai.azure.com", "AZURE_OPENAI_API_KEY": "candidate-key"}
    return select_route(call.request, resolve_route(ModelSettings(model=candidate_model, **settings), environment))


@pytest.mark.parametrize("candidate_model", ["openai/gpt-4o", "ollama/llama"])
def test_call_to_another_vendor_has_that_vendors_price(candidate_model):
    route = select_agent_route(candidate_model, "https://api.deepseek.com/v1", "deepseek-chat")
    assert route.pricing == find_catalog_pricing("deepseek/deepseek-chat")


def test_unknown_model_behind_a_key_is_not_free_because_the_candidate_is():
    with pytest.raises(TrialError) as raised:
        select_agent_route("ollama/llama", "https://other.test/v1", "unknown-model")
    assert raised.value.cause is Cause.UNPRICED_MODEL


def test_output_limit_field_follows_the_server_that_the_agent_calls():
    openai_route = select_agent_route("anthropic/claude-sonnet-4-6", "https://api.openai.com/v1", "gpt-5")
    vendor_route = select_agent_route("openai/gpt-4o", "https://api.deepseek.com/v1", "deepseek-chat")
    assert (openai_route.limit_field, vendor_route.limit_field) == ("max_completion_tokens", "max_tokens")


def test_azure_deployment_in_the_path_selects_the_price_and_the_resource():
    def select_deployment(host):
        return select_agent_route("azure/gpt-4o-mini", f"https://{host}/openai/deployments/large", "gpt-4o-mini")

    assert select_deployment("east.openai.azure.com").pricing == find_catalog_pricing("azure/gpt-6-astra")
    route = select_deployment("west.openai.azure.com")
    assert route.base_url == "https://west.openai.azure.com"
    assert "candidate-key" not in str(route.headers)
