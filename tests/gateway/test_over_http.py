"""The gateway's HTTP server, called by the official SDKs and by urllib. A test runs many scenarios in one run."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import API_KEY, LAZY_SDK_IMPORTS
from support.provider import MockReply, RawResponse, build_sse_response, format_sse_events

from evallanes.gateway.protocols.openai_chat import OPENAI_CHAT
from evallanes.gateway.stream_relay import SseRelayBuffer

MODES = ("plain", "stream", "async", "async-stream")
SHELL_TOOL_NAMES = {"chat": "bash", "responses": "bash", "messages": "Bash"}
ITERATION_TYPES = ("compaction", "message")
CONTENT_CHUNK = {"choices": [{"index": 0, "delta": {"content": "ok"}}]}


def build_scenario(name, *call, expect=("ok",), **overrides):
    checks = [{"contains": check} if isinstance(check, str) else check for check in expect]
    return {"id": name, "prompt": "{% raw %}" + json.dumps(call) + "{% endraw %}", "expect": checks, **overrides}


def build_post_scenario(name, *expect, path="/v1/chat/completions", scenario=None, **body):
    body = {"model": "gpt-test", "messages": [{"role": "user", "content": name}], **body}
    return build_scenario(name, "post_json", path, body, expect=expect or ("ok",), **(scenario or {}))


def run_sdk_agent(project, *scenarios, lane="live", env=None, **candidate):
    project.write("sdk_agent.py", LAZY_SDK_IMPORTS + Path(__file__).with_name("sdk_agent.py").read_text())
    project.write_suite(*scenarios, candidates=[{"agent": "python", "function": "sdk_agent:run", **candidate}])
    result = project.run("--lane", lane, "--concurrency", 1, env=env)
    return {trial["scenario"]: trial for trial in result.trials}


def get_failure_causes(trials):
    return {name: trial["cause"] for name, trial in trials.items() if trial["outcome"] != "pass"}


@pytest.mark.parametrize("lane", ["deterministic", "live"])
@pytest.mark.slow
def test_sdks_work_unmodified_and_tool_calls_are_counted_once(project, provider, lane):
    def select_reply(call):
        if "text" in call.body:
            return '{"word": "ok"}'
        if call.turn == 2 or "tools" not in call.body:
            return "ok"
        tool = "Bash" if call.path.endswith("messages") else "bash"
        return MockReply("So.", [(tool, {"command": "ls"})], reasoning="Hm.")

    provider.reply = select_reply
    script = [{"say": "So.", "shell": "ls"}, {"shell": "ls"}, {"say": "ok"}]
    called_twice_checks = {
        name: {"tool_called": {"name": tool, "with": {"command": "ls"}, "times": 2}}
        for name, tool in SHELL_TOOL_NAMES.items()
    }
    scenarios = [
        build_scenario(
            f"{protocol}-{mode}",
            f"run_{protocol}_loop",
            mode,
            expect=["ok", called_twice_checks[protocol]],
            script=script,
        )
        for protocol in SHELL_TOOL_NAMES
        for mode in MODES
    ]
    scenarios += [
        build_scenario("parse", "parse_verdict", script=[{"say": '{"word": "ok"}'}]),
        build_scenario("embed", "embed_then_chat", script=script, max_requests=3),
        build_scenario("unguarded-stream", "stream_without_guards", script=[{"say": "ok"}]),
        build_post_scenario("no-shell", scenario={"script": script}),
    ]
    trials = run_sdk_agent(project, *scenarios, lane=lane)
    assert get_failure_causes(trials) == ({} if lane == "live" else {"no-shell": "not_applicable"})
    if lane == "live":
        versions = {call.headers["anthropic-version"] for call in provider.calls if call.path.endswith("messages")}
        assert versions == {"2026-10-21"}
        assert trials["responses-stream"]["cost_usd"] == pytest.approx(45e-6)
        assert trials["messages-stream"]["cost_usd"] == pytest.approx(3 * (10 + 5 * 5) * 1e-6)
        assert trials["embed"]["cost_usd"] == pytest.approx(45e-6 + 4 * 10 * 0.02e-6)


def test_requests_and_replies_get_expected_causes_and_costs(project, provider):
    failed_event = {"type": "response.failed", "response": {"error": {"code": "invalid_prompt", "message": "No."}}}
    anthropic_usage = {"input_tokens": 100, "output_tokens": 10}
    cache_write_details = {
        "cache_write_tokens": 100,
        "cache_write_tokens_details": {"ttl_12h_tokens": 60, "ttl_30m_tokens": 40},
    }
    replies = {
        "echo": MockReply(f"ok {API_KEY}"),
        "echo-streamed": build_sse_response(
            format_sse_events({"choices": [{"delta": {"content": f"ok {API_KEY}"}, "finish_reason": "stop"}]})
        ),
        "rejected": RawResponse(400, {"error": {"code": "context_length_exceeded", "message": "Too long."}}),
        "truncated": MockReply("ok", finish="max_output_tokens"),
        "failed": build_sse_response(format_sse_events(failed_event, named=True)),
        "bad-side-model": RawResponse(401),
        "ended-early": build_sse_response(format_sse_events(CONTENT_CHUNK) + "data: [DONE]\n\n"),
        "compacted": MockReply(
            "ok", usage=anthropic_usage | {"iterations": [anthropic_usage | {"type": kind} for kind in ITERATION_TYPES]}
        ),
        "us-inference": MockReply("ok", usage=anthropic_usage | {"inference_geo": "us"}),
        "schema-failed": MockReply("ok", finish="schema_enforcement_failed"),
        "server-timeout": MockReply("ok", finish="server_timeout"),
        "12-hour-cache": MockReply(
            "ok", usage={"input_tokens": 100, "output_tokens": 0, "input_tokens_details": cache_write_details}
        ),
        "bad-image": build_sse_response(
            format_sse_events(failed_event | {"response": {"error": {"code": "image_too_large"}}}, named=True)
        ),
        "searched": MockReply(
            "ok", usage={"input_tokens": 10, "output_tokens": 0, "server_tool_use": {"web_search_requests": 2}}
        ),
    }
    provider.reply = lambda call: replies.get(call.prompt, "ok")
    search = {"type": "web_search_20250305", "name": "web_search"}
    anthropic_fields = {"path": "/v1/messages?beta=true&custom=1", "model": "claude-haiku-4-5", "max_tokens": 9}
    search_allowed = {"scenario": {"web_search": True}}
    tool_addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": search}}
    update = {"type": "configuration_update", "tools": {"add": [{"type": "web_search"}]}}
    responses_fields = {"path": "/v1/responses"}
    trials = run_sdk_agent(
        project,
        build_post_scenario("echo", "ok [key]"),
        build_post_scenario("echo-streamed", "ok [key]", stream=True),
        build_post_scenario("rejected"),
        build_post_scenario("truncated", path="/v1/responses"),
        build_post_scenario("failed", path="/v1/responses", stream=True),
        build_post_scenario("bad-side-model", model="gpt-4o"),
        build_post_scenario("ended-early", stream=True),
        build_post_scenario("other-model", model="gpt-5-mini"),
        build_post_scenario("priority", model="gpt-5-mini", service_tier="priority"),
        build_post_scenario("dated", model="gpt-test-2026-01-01", max_tokens=9999),
        build_post_scenario("unpriced", model="unknown-model"),
        build_post_scenario("unpriced-tier", service_tier="priority"),
        build_post_scenario("forbidden-search", path="/v1/responses", tools=[{"type": "web_search"}]),
        build_post_scenario("searched", **anthropic_fields, **search_allowed, tools=[search | {"max_uses": 2}]),
        build_post_scenario(
            "added-search", **anthropic_fields, messages=[{"role": "system", "content": [tool_addition]}]
        ),
        build_post_scenario("updated-search", **responses_fields, input=[update]),
        build_post_scenario(
            "thread", **anthropic_fields | {"model": "claude-fable-5"}, thread={"previous_message_id": "msg_1"}
        ),
        build_post_scenario("subagents", **responses_fields, multi_agent={"enabled": True}),
        build_post_scenario("pro", **responses_fields, reasoning={"mode": "pro"}),
        *(
            build_post_scenario(name, **anthropic_fields)
            for name in ("compacted", "us-inference", "schema-failed", "server-timeout")
        ),
        build_post_scenario("cache-warming", **anthropic_fields | {"max_tokens": 0}),
        build_post_scenario("12-hour-cache", **responses_fields, model="gpt-6.2-sol"),
        build_post_scenario("bad-image", **responses_fields, stream=True),
        build_post_scenario(
            "unknown-route", "404 retry=false", "POST /v1/images/generations", path="/v1/images/generations"
        ),
        build_post_scenario("count", "input_tokens", path="/v1/messages/count_tokens"),
        env={"ANTHROPIC_API_KEY": "another-dummy-key"},
        max_output_tokens=50,
    )
    assert get_failure_causes(trials) == {
        "rejected": "invalid_request",
        "truncated": "truncated",
        "failed": "refused",
        "bad-side-model": "unqualified",
        "ended-early": "outage",
        "unpriced": "unpriced_model",
        "unpriced-tier": "unpriced_model",
        "forbidden-search": "web_search",
        **dict.fromkeys(("added-search", "updated-search"), "web_search"),
        **dict.fromkeys(("subagents", "pro"), "unbounded_request"),
        "schema-failed": "truncated",
        "server-timeout": "incomplete_reply",
        "thread": "budget",
        "bad-image": "invalid_request",
        "unknown-route": "unsupported_route",
        "count": "no_model_call",
    }
    costs = {"other-model": 12.5e-6, "priority": 22.5e-6, "dated": 15e-6, "truncated": 15e-6, "searched": 0.02001}
    costs |= {
        "compacted": 300e-6,
        "us-inference": 165e-6,
        "cache-warming": 35e-6,
        "12-hour-cache": (60 * 4 + 40 * 2.5) * 1e-6,
    }
    assert {name: trials[name]["cost_usd"] for name in costs} == pytest.approx(costs)
    calls_by_prompt = {call.prompt: call for call in provider.calls}
    assert len(provider.calls) == len(calls_by_prompt) and calls_by_prompt.keys() == replies.keys() | costs.keys()
    assert (calls_by_prompt["dated"].body["max_tokens"], calls_by_prompt["cache-warming"].body["max_tokens"]) == (50, 0)
    assert [calls_by_prompt[name].body["service_tier"] for name in ("echo", "priority")] == ["default", "priority"]
    search_call = calls_by_prompt["searched"]
    assert search_call.query == {"beta": "true"} and search_call.headers["anthropic-beta"] == "b1"
    assert search_call.headers["x-api-key"] == "another-dummy-key"
    assert not search_call.headers.keys() & {"authorization", "x-custom"}


def test_concurrent_calls_share_small_cap_and_key_is_not_sent_to_another_provider(project, provider):
    provider.reply = MockReply("ok", usage=(1, 1), delay=0.05)
    trials = run_sdk_agent(
        project,
        build_scenario("parallel", "run_concurrent_chats"),
        build_scenario("keyless", "run_messages_loop", "plain"),
        env={"ANTHROPIC_API_KEY": None, "EVALLANES_MAX_COST_USD": "0.015"},
        price={"input": 0, "output": 100},
        max_output_tokens=100,
    )
    assert get_failure_causes(trials) == {"keyless": "no_credentials"}
    assert (len(provider.calls), provider.peak_in_flight) == (6, 1)


def test_agent_receives_error_code_and_abandoned_call_is_settled(project, provider):
    replies = {
        "disconnected": build_sse_response(format_sse_events(CONTENT_CHUNK), disconnect=True),
        "early": build_sse_response(format_sse_events(CONTENT_CHUNK) + "data: [DONE]\n\n"),
        "in-band": build_sse_response(format_sse_events(CONTENT_CHUNK, {"error": {"message": API_KEY}})),
        "long": RawResponse(400, {"error": {"code": "context_length_exceeded", "message": "Too long."}}),
        "slow": MockReply("ok", delay=0.8),
    }
    provider.reply = lambda call: replies.get(call.prompt, "ok")
    trials = run_sdk_agent(
        project,
        *(
            build_scenario(name, "recover_from_error", name, True, expect=["raised outage"])
            for name in ("disconnected", "early", "in-band")
        ),
        build_scenario("long", "recover_from_error", "long", False, expect=["raised context_length_exceeded"]),
        build_scenario("abandoned", "abandon_call"),
    )
    assert get_failure_causes(trials) == {}
    assert trials["abandoned"]["cost_usd"] == pytest.approx(15e-6)


@given(st.lists(st.integers(0, 300)))
def test_relayed_stream_is_independent_of_chunk_boundaries(offsets):
    relayed_events = format_sse_events(
        CONTENT_CHUNK, {"choices": [{"delta": {"content": "an error: data: [DONE] secret"}}]}
    ).encode()
    content = (
        relayed_events
        + format_sse_events({"choices": [], "usage": {"prompt_tokens": 1}}).encode()
        + b"data: [DONE]\n\n"
    )
    relay_buffer, boundaries = (
        SseRelayBuffer(lambda text: text.replace(b"secret", b"[key]"), OPENAI_CHAT, {}),
        sorted(offsets),
    )
    relayed = b"".join(
        relay_buffer.add_chunk(content[start:end])
        for start, end in zip([0, *boundaries], [*boundaries, None], strict=True)
    )
    assert (relayed, relay_buffer.flush()) == (relayed_events.replace(b"secret", b"[key]"), b"data: [DONE]\n\n")
