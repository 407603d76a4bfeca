"""Gemini, Azure's deployments, Ollama and the routes that are not model calls, through the command line."""

import json
from pathlib import Path

import pytest
from support.project import API_KEY
from support.provider import MockReply, RawResponse

GEMINI = "/v1beta/models/gemini-2.5-flash"
VERTEX = "/v1beta1/publishers/google/models"
CONTENT = {"role": "user", "parts": [{"text": "Hello."}]}
MESSAGES = [{"role": "user", "content": "Hello."}]
GEMINI_ENVIRONMENT = {"GEMINI_API_KEY": API_KEY}


def write_requests(project, requests_by_id, model, function="send_requests", script=None, **candidate):
    """Write a scenario for each list of requests. A tuple adds the text that the responses must contain, if any."""
    project.write("agent.py", Path(__file__).with_name("native_agent.py").read_bytes())
    scenarios = []
    for name, entry in requests_by_id.items():
        requests, expected = entry if isinstance(entry, tuple) else (entry, "ok")
        # The count lets a scenario pass without a main call.
        expect = [{"contains": expected}, {"model_calls": {"at_most": 2}}] if expected else [{"not_contains": "#"}]
        scenarios.append({"id": name, "prompt": json.dumps(requests), "expect": expect, "script": script})
    defaults = {"agent": "python", "function": f"agent.py:{function}", "model": model, "price": None}
    project.write_suite(*scenarios, candidates=[defaults | candidate])


def index_trials(result, field="cause"):
    return {trial["scenario"]: trial[field] for trial in result.trials}


def build_gemini_request(text, action="generateContent"):
    return [["POST", f"{GEMINI}:{action}", {"contents": [{"role": "user", "parts": [{"text": text}]}]}]]


def test_gemini_routes_are_metered_recorded_and_replayed(project, provider):
    body, embedding = {"contents": [CONTENT]}, "/v1beta/models/gemini-embedding-001"
    requests = {
        "query-key": [["POST", f"{GEMINI}:generateContent?key=$GEMINI_API_KEY", body, {}]],
        "events": ([["POST", f"{GEMINI}:streamGenerateContent?alt=sse", body]], "data: {"),
        "array": ([["POST", f"{GEMINI}:streamGenerateContent", body]], '[{"candidates"'),
        "vertex": [["POST", f"{VERTEX}/gemini-2.5-flash:generateContent", body, {"x-goog-api-key": "$GOOGLE_API_KEY"}]],
        "embed": ([["POST", f"{embedding}:embedContent", {"content": CONTENT}]], "0.25"),
        "batch": ([["POST", f"{embedding}:batchEmbedContents", {"requests": [{"content": CONTENT}]}]], "0.25"),
        "predict": ([["POST", f"{VERTEX}/gemini-embedding-001:predict", {"instances": [{"content": "Hi"}]}]], "0.25"),
        "count": ([["POST", f"{GEMINI}:countTokens", body]], "77"),
        "models": ([["GET", "/v1beta/models?key=$GEMINI_API_KEY", None, {}]], "listed"),
    }
    write_requests(project, requests, "gemini/gemini-2.5-flash", params={"temperature": 0}, max_output_tokens=50)
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "candidatesTokenCount": 9}
    generation = MockReply("ok then", reasoning="Hmm.", usage=usage | {"thoughtsTokenCount": 11})
    provider.reply = lambda call: generation if "enerateContent" in call.path else MockReply()

    recorded = project.run("--record", env=GEMINI_ENVIRONMENT)
    assert index_trials(recorded) == dict.fromkeys(requests), recorded.output
    costs = index_trials(recorded, "cost_usd")
    # USD per million tokens: 0.30 for input, 0.03 for cached input, 2.50 for output, 0.15 for embeddings.
    assert [costs[name] for name in ("query-key", "events", "array", "vertex")] == [pytest.approx(188e-6)] * 4
    assert [costs[name] for name in ("embed", "batch", "predict", "count", "models")] == [*[1.5e-6] * 3, 0, 0]
    assert index_trials(recorded, "usage")["events"]["reasoning"] == 11
    assert {call.headers["x-goog-api-key"] for call in provider.calls} == {API_KEY}
    assert "evallanes-" not in str([(call.query, call.headers) for call in provider.calls])
    expected_body = body | {"generationConfig": {"temperature": 0, "maxOutputTokens": 50}}
    assert [call.body for call in provider.calls if "enerateContent" in call.path] == [expected_body] * 4

    provider.calls.clear()
    replayed = project.run()
    assert index_trials(replayed) == dict.fromkeys(requests), replayed.output
    assert index_trials(replayed, "usage") == index_trials(recorded, "usage")
    assert not provider.calls


def test_gemini_endings_are_attributed(project, provider):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 3}}
    partial = 'data: {"candidates": [{"content": {"parts": [{"text": "ok"}]}}]}\n\n'
    replies = {
        "limit": (MockReply("ok", finish="MAX_TOKENS"), "truncated"),
        "filtered": (MockReply("ok", finish="RECITATION"), "refused"),
        "blocked": (RawResponse(200, blocked), "refused"),
        "malformed": (MockReply("ok", finish="MALFORMED_FUNCTION_CALL"), "invalid_output"),
        "unexpected": (MockReply("ok", finish="UNEXPECTED_TOOL_CALL"), "invalid_output"),
        "other": (MockReply("ok", finish="OTHER"), "incomplete_reply"),
        "cut": (RawResponse(200, partial, content_type="text/event-stream"), "outage"),
    }
    requests = {name: (build_gemini_request(name, "streamGenerateContent?alt=sse"), None) for name in replies}
    requests["search"] = [["POST", f"{GEMINI}:generateContent", {"contents": [], "tools": [{"google_search": {}}]}]]
    write_requests(project, requests, "gemini/gemini-2.5-flash")
    provider.reply = lambda call: replies[call.prompt][0]
    causes = index_trials(project.run_live(env=GEMINI_ENVIRONMENT))
    assert causes == {name: cause for name, (_, cause) in replies.items()} | {"search": "web_search"}


def test_gemini_call_over_the_cap_is_not_sent(project, provider):
    write_requests(project, {"case": build_gemini_request("Hello.")}, "gemini/gemini-2.5-flash")
    result = project.run_live("--max-cost=0.001", env=GEMINI_ENVIRONMENT)
    assert (result.causes, provider.calls) == (["budget"], [])


def test_azure_deployment_is_priced_as_the_model_that_serves_it(project, provider):
    def build_request(path, body):
        url = f"$AZURE_OPENAI_ENDPOINT/openai{path}?api-version=2024-10-21"
        return [["POST", url, body, {"api-key": "$AZURE_OPENAI_API_KEY"}]]

    requests = {
        "declared": build_request("/deployments/prod/chat/completions", {"messages": MESSAGES}),
        "aliased": build_request("/deployments/prod/chat/completions", {"model": "any", "messages": MESSAGES}),
        "other": build_request("/deployments/cheap/chat/completions", {"messages": MESSAGES}),
        "responses": build_request("/responses", {"model": "prod", "input": "Hello."}),
        "embeddings": (build_request("/deployments/search/embeddings", {"input": "Hello."}), "embedding"),
    }
    write_requests(project, requests, "azure/prod", price="azure/gpt-4o")

    def reply_as_deployed_model(call):
        assert "azure_deployment" not in call.body
        call.body["model"] = {"cheap": "gpt-4o-mini", "search": "text-embedding-3-small"}.get(call.model, "gpt-4o")
        return "ok"

    provider.reply = reply_as_deployed_model
    result = project.run_live(env={"AZURE_OPENAI_ENDPOINT": provider.url, "AZURE_OPENAI_API_KEY": API_KEY})
    assert index_trials(result) == dict.fromkeys(requests), result.output
    assert index_trials(result, "cost_usd") == pytest.approx(
        {"declared": 75e-6, "aliased": 75e-6, "other": 4.5e-6, "responses": 75e-6, "embeddings": 0.2e-6}
    )
    assert {call.path for call in provider.calls} == {
        "/openai/responses",
        "/openai/deployments/search/embeddings",
        *(f"/openai/deployments/{name}/chat/completions" for name in ("prod", "cheap")),
    }
    assert {(call.query["api-version"], call.headers["api-key"]) for call in provider.calls} == {
        ("2024-10-21", API_KEY)
    }


def test_other_routes_are_forwarded_and_replayed(project, provider):
    anthropic_headers = {"x-api-key": "$ANTHROPIC_API_KEY", "anthropic-version": "2023-06-01"}
    responses_body = {"model": "gpt-test", "input": MESSAGES}
    requests = {
        "messages": [["POST", "/messages", {"model": "claude-haiku-4-5", "messages": MESSAGES}, anthropic_headers]],
        "models": ([["GET", "/v1/models"], ["GET", "/v1/models", None, anthropic_headers]], "listed"),
        "retrieval": ([["GET", "/v1/responses/resp_1?include=x"]], "stored"),
        "compaction": ([["POST", "/v1/responses/compact", responses_body]], "sealed"),
        "count": ([["POST", "/v1/responses/input_tokens", responses_body]], "77"),
        "generate": ([["POST", "$OLLAMA_HOST/api/generate", {"model": "m", "prompt": "Hi"}, {}]], '"done"'),
        "embed": ([["POST", "$OLLAMA_HOST/api/embed", {"model": "m", "input": ["Hi"]}, {}]], "0.25"),
        "missing-on-server": ([["GET", "$OLLAMA_HOST/api/tags", None, {}]], "gpt-test"),
    }
    write_requests(project, requests, "openai/gpt-test", price={"input": 1, "output": 1})
    provider.reply = lambda call: RawResponse(200, {"id": "stored"}) if call.query == {"include": "x"} else "ok"
    recorded = project.run("--record")
    assert index_trials(recorded) == dict.fromkeys(requests), recorded.output
    costs = {name: cost for name, cost in index_trials(recorded, "cost_usd").items() if cost != 0}
    assert costs == pytest.approx({"messages": 35e-6, "compaction": 15e-6})
    assert next(call.body for call in provider.calls if call.path.endswith("/compact")) == responses_body

    provider.calls.clear()
    assert (index_trials(project.run()), provider.calls) == (dict.fromkeys(requests), [])


def test_script_answers_every_route(project, provider):
    responses_body = {"model": "gpt-test", "input": MESSAGES}
    batch = {"requests": [{"content": CONTENT, "outputDimensionality": 2}]}
    requests = {
        "gemini": build_gemini_request("Hello.", "streamGenerateContent"),
        "ollama": [["POST", "$OLLAMA_HOST/api/chat", {"model": "m", "messages": MESSAGES}, {}]],
        "models": ([["GET", "/v1/models"], ["GET", "/v1/models/gpt-test"]], '"id":"gpt-test"'),
        "retrieval": [["POST", "/v1/responses", responses_body], ["GET", "/v1/responses/resp_scripted_1"]],
        "compaction": [["POST", "/v1/responses/compact", responses_body], ["POST", "/v1/responses", responses_body]],
        "count": ([["POST", f"{GEMINI}:countTokens", {"contents": [CONTENT]}]], "totalTokens"),
        "gemini-embed": ([["POST", "/v1/models/gemini-embedding-001:batchEmbedContents", batch]], "values"),
        "ollama-embed": ([["POST", "$OLLAMA_HOST/api/embeddings", {"model": "m", "prompt": "Hi"}, {}]], "embedding"),
        "moderation": ([["POST", "/v1/moderations", {"input": "Hi"}]], '"flagged":false'),
    }
    lookup_only = {"lookup-only": ([["GET", "/v1/models"]], None)}
    write_requests(project, requests | lookup_only, "openai/gpt-test", script=[{"say": "ok"}])
    result = project.run()
    assert index_trials(result) == dict.fromkeys(requests) | {"lookup-only": "no_model_call"}, result.output
    assert not provider.calls


@pytest.mark.parametrize(("function", "probe_cause"), [("send_requests", "unsupported_route"), ("ignore_errors", None)])
def test_missing_route_is_infra_and_is_named_without_private_text(project, function, probe_cause):
    requests = {
        "images": [["POST", "/v1/images/generations", {"prompt": "A cat."}]],
        "file": [["GET", "$OLLAMA_HOST/v1/files/private-name/content?q=private-name", None, {}]],
        "probe": [["GET", "/private-name"]],
    }
    write_requests(project, requests, "openai/gpt-test", function, script=[{"say": "ok"}])
    result = project.run()
    assert index_trials(result) == {"images": "unsupported_route", "file": "unsupported_route", "probe": probe_cause}
    assert index_trials(result, "outcome")["images"] == "infra"
    assert index_trials(result, "route")["file"] == "GET /v1/files/*/content"
    assert "POST /v1/images/generations" in result.output
    assert "private-name" not in project.read_report_text()


def test_provider_faults_fail_only_the_agent_without_a_retry(project):
    project.write("agent.py", Path(__file__).with_name("native_agent.py").read_bytes())
    prompts = ["gemini stream", "gemini array", "ollama stream"]
    causes = {"ask_model": "agent_crashed", "ask_model_with_retry": None}
    project.write_suite(
        *({"id": prompt.replace(" ", "-"), "prompt": prompt, "script": [{"say": "ok"}]} for prompt in prompts),
        candidates=[{"id": name, "agent": "python", "function": f"agent.py:{name}"} for name in causes],
    )
    faults = ["malformed_reply", "stall", "server_error", "rate_limit", "cut_stream"]
    project.write("lanes/chaos.yaml", {"faults": faults, "stall_seconds": 0.01})
    result = project.run("--lane=chaos")
    assert {(trial["candidate"], trial["cause"]) for trial in result.trials if trial["fault"]} == set(causes.items())
    assert sum(bool(trial["fault"]) for trial in result.trials) == 30
