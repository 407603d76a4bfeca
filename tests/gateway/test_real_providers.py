"""Provider-specific deviations from the protocols. A test runs many candidates in one run."""

import inspect
import re

import pytest
from support.provider import MockReply, RawResponse

from evallanes.config.judge import DEFAULT_JUDGE
from evallanes.gateway.protocols.openai_chat import OPENAI_CHAT
from evallanes.github.scaffold import TEMPLATE_DIRECTORY

IMMEDIATE_RETRY_HEADERS = {"retry-after-ms": "1"}
REFUND_TOOL = {"name": "refund", "parameters": {"order": "integer"}}


def build_completion(choice, prompt_tokens=100, completion_tokens=100, usage=None, **fields):
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, **(usage or {})}
    return RawResponse(200, {"choices": [choice], "usage": counts, **fields})


def build_ok_completion(**fields):
    return build_completion({"message": {"content": "ok"}, "finish_reason": "stop"}, **fields)


def test_recent_openai_models_use_responses_api_for_tools(project, provider):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    params = {"params": {"reasoning_effort": "low", "max_completion_tokens": 500}, "system": "Be brief."}
    project.write_suite(
        {
            "tools": [REFUND_TOOL],
            "script": [{"call": {"refund": {"order": 17}}}, {"say": "ok"}],
            "expect": [{"tool_called": {"name": "refund", "with": {"order": 17}, "times": 1}}, {"equals": "ok"}],
        },
        candidates=[
            {"id": "plain", "model": "openai/gpt-5.6-luna", **params},
            {"id": "streamed", "model": "openai/gpt-6-luna", "stream": True, **params},
            {"id": "deployed", "model": "azure/deployed", "price": "openai/gpt-5.6-luna", "base_url": provider.url},
            {"id": "older", "model": "openai/gpt-5.2"},
            {"id": "explicit-api", "model": "openai/gpt-5.5", "api": "chat"},
        ],
    )
    assert project.run().outcomes == ["pass"] * 5
    provider.reply = lambda call: "ok" if call.turn else MockReply("So.", [("refund", {"order": 17})], reasoning="Hm.")
    assert project.run_live(env={"AZURE_OPENAI_API_KEY": "dummy"}).outcomes == ["pass"] * 5
    second_calls = {call.body["model"]: call for call in provider.calls if call.turn}
    assert {model for model, call in second_calls.items() if call.path.endswith("/responses")} == {
        "gpt-5.6-luna",
        "gpt-6-luna",
        "deployed",
    }
    for body in (second_calls["gpt-5.6-luna"].body, second_calls["gpt-6-luna"].body):
        assert body.keys() <= ResponseCreateParamsStreaming.__annotations__.keys()
        assert (body["reasoning"], body["max_output_tokens"], body["store"]) == ({"effort": "low"}, 500, False)
        assert (body["instructions"], body["tools"][0]["strict"]) == ("Be brief.", False)
        _, reasoning_item, _, call, result = body["input"]
        assert (reasoning_item["encrypted_content"], result["call_id"]) == ("sealed", call["call_id"])


def test_provider_specific_errors_refusals_and_costs_are_parsed(project, provider):
    def build_error(status, **fields):
        return RawResponse(status, {"error": fields}, IMMEDIATE_RETRY_HEADERS)

    spend_limit = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
    retry_delay_body = '[{"error": {"code": 429, "details": [{"retryDelay": "%s"}]}}]'
    byok_usage = {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}
    cases = {
        "openai/project-limit": (build_error(429, code="project_spend_limit_exceeded"), 1, "unqualified", 0),
        "anthropic/tier-limit": (build_error(429, **spend_limit), 1, "unqualified", 0),
        "anthropic/user-limit": (
            build_error(400, message="You reached your specified API usage limits."),
            1,
            "unqualified",
            0,
        ),
        "openrouter/in-flight-limit": (
            build_error(402, metadata={"reason": "in_flight_budget_exhausted"}),
            4,
            "rate_limited",
            0,
        ),
        "openrouter/no-credit": (build_error(402), 1, "unqualified", 0),
        "openrouter/expensive-host": (build_ok_completion(usage={"cost": 0.005}), 1, None, 0.005),
        "openrouter/byok": (build_ok_completion(usage=byok_usage), 1, None, 0.021),
        "gemini/one-day-delay": (RawResponse(429, retry_delay_body % "86000s"), 1, "rate_limited", 0),
        "gemini/expired": (build_error(400, details=[{"reason": "API_KEY_INVALID"}]), 1, "unqualified", 0),
        "gemini/blocked": (
            build_completion({"finish_reason": "content_filter: PROHIBITED_CONTENT"}),
            1,
            "refused",
            200e-6,
        ),
        "gemini/reasoning-only": (build_completion({"finish_reason": "length"}), 1, "truncated", 200e-6),
        "azure/gpt-6.2-sol": (build_ok_completion(service_tier="priority"), 1, None, 2400e-6),
    }
    catalog_price = {"price": None, "base_url": provider.url}
    project.write_suite(
        candidates=[{"id": name, "model": name} | (catalog_price if "azure" in name else {}) for name in cases]
    )
    replies = {name.partition("/")[2]: case[0] for name, case in cases.items()}
    provider.reply = lambda call: replies[call.body["model"]]
    result = project.run_live(env={f"{name}_API_KEY": "dummy" for name in ("OPENROUTER", "GEMINI", "AZURE_OPENAI")})
    requested_models = [call.body["model"] for call in provider.calls]
    assert {
        name: (requested_models.count(name.partition("/")[2]), trial["cause"], trial["cost_usd"])
        for name, trial in zip(cases, result.trials, strict=True)
    } == {name: case[1:] for name, case in cases.items()}


@pytest.mark.parametrize("index_field", [{"index": 0}, {}])
def test_streamed_tool_calls_with_same_index_are_not_merged(index_field):
    def build_delta(name, **fields):
        return {**index_field, "id": name, "function": {"name": name, **fields}}

    deltas = [
        build_delta("a", arguments='{"n":'),
        {**index_field, "function": {"arguments": "1}"}},
        build_delta("b", arguments='{"n":2}'),
    ]
    chunks = [{"choices": [{"delta": {"tool_calls": [delta]}, "finish_reason": "stop"}]} for delta in deltas]
    calls = OPENAI_CHAT.read_reply(OPENAI_CHAT.assemble_stream(chunks)).tool_calls
    assert [(tool_call.name, tool_call.arguments) for tool_call in calls] == [("a", {"n": 1}), ("b", {"n": 2})]


def test_cost_above_listed_price_increases_later_reservations(project, provider):
    candidate = {"model": "openrouter/any", "price": {"input": 0, "output": 100}, "max_output_tokens": 100}
    project.write_suite(project.write_dataset(10), candidates=[candidate])
    provider.reply = build_ok_completion(usage={"cost": 0.04})
    result = project.run_live("--max-cost", "0.1", "--concurrency", "1", env={"OPENROUTER_API_KEY": "dummy"})
    assert (len(provider.calls), result.summary["cost_usd"]) == (2, pytest.approx(0.08))


def test_service_tier_without_listed_price_is_rejected(project, provider):
    project.write_suite(
        candidates=[{"model": "openai/gpt-5.6-luna", "price": None, "params": {"service_tier": "ultrafast"}}]
    )
    result = project.run_live()
    assert (result.exit_code, provider.calls) == (2, [])
    assert "no price is known for 'openai/gpt-5.6-luna ultrafast'" in result.output


def test_requests_omit_empty_content_that_providers_reject(project, provider):
    project.write_suite(
        {"prompt": None, "steps": [{"say": "One."}, {"say": "Two."}], "tools": [{"name": "look", "error": ""}]},
        candidates=[{"id": name, "model": f"{name}/{name}"} for name in ("openai", "anthropic")],
    )
    provider.reply = lambda call: (
        "ok" if "Two." in str(call.history) else "" if call.turn else MockReply(calls=[("look", {})])
    )
    assert project.run_live().outcomes == ["pass"] * 2
    last_calls = {call.body["model"]: call for call in provider.calls}
    assert last_calls["openai"].history[-2] == {"role": "assistant", "content": ""}
    _, _, error_message, _ = last_calls["anthropic"].history
    assert error_message["content"][0]["is_error"] and error_message["content"][0]["content"]
    assert last_calls["anthropic"].headers["anthropic-version"] == "2023-06-01"


def test_openai_sdk_announces_no_shutdown_of_default_models():
    from openai.types.chat import completion_create_params

    notices = [line for line in inspect.getsource(completion_create_params).split("\n    - ") if "shutdown" in line]
    template_candidates = (TEMPLATE_DIRECTORY / "project" / "candidates.yaml").read_text()
    deprecated_models = set(re.findall(r'"([^"\s]+)"', "".join(notices)))
    assert "gpt-5-mini" in deprecated_models
    assert not deprecated_models & set(re.findall(r"openai/([\w.-]+)", f"{DEFAULT_JUDGE} {template_candidates}"))
