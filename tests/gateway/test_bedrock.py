"""Agents on the real boto3 and AnthropicBedrock, and the built-in agent, against a mock of Bedrock."""

from pathlib import Path

import pytest
from support.bedrock import AWS_CREDENTIALS, EVENT_STREAM, MockBedrock, encode_frame
from support.judging import format_verdict
from support.project import LAZY_SDK_IMPORTS
from support.provider import MockReply, RawResponse

AGENT_SOURCE = LAZY_SDK_IMPORTS + Path(__file__).with_name("bedrock_agent.py").read_text()
MODEL = "us.anthropic.claude-sonnet-4-6"
CANDIDATE = {"agent": "python", "function": "agent:run", "model": f"bedrock/{MODEL}", "price": None}
APIS = ("converse-stream", "converse-arn", "anthropic", "anthropic-stream", "embeddings")
TOOL_EXPECTATIONS = [{"contains": "ok é"}, {"tool_called": {"name": "find_order", "with": {"order": 17}}}]
# 10 input and 5 output tokens at the regional price.
CALL_USD = 10 * 3.3e-6 + 5 * 16.5e-6
NO_AWS_VARIABLES = dict.fromkeys((*AWS_CREDENTIALS, "AWS_REGION", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"))


@pytest.fixture
def bedrock(project):
    server = MockBedrock()
    project.env |= AWS_CREDENTIALS | {"AWS_REGION": "eu-west-1", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": server.url}
    project.write("agent.py", AGENT_SOURCE)
    yield server
    server.close()


def reply_with_tool_call(call):
    if "messages" in call.body and not call.turn:
        return MockReply("Looking.", [("find_order", {"order": 17})])
    return MockReply(f"ok é {AWS_CREDENTIALS['AWS_SECRET_ACCESS_KEY']}")


def map_trials(result, field):
    return {trial["scenario"]: trial[field] for trial in result.trials}


def test_tool_using_agents_are_signed_metered_replayed_and_scripted(project, bedrock):
    bedrock.reply = reply_with_tool_call
    project.write("agent.py", f"{AGENT_SOURCE}\nimport anthropic  # Once, not in each trial.\n")
    scenarios = [{"id": api, "prompt": api, "expect": TOOL_EXPECTATIONS} for api in APIS]
    project.write_suite(*scenarios, candidates=[CANDIDATE])

    recorded = project.run_live("--record")
    expected_costs = dict.fromkeys(APIS, 2 * CALL_USD) | {"embeddings": 2 * CALL_USD + 10 * (0.02e-6 + 0.1e-6)}
    assert recorded.outcomes == ["pass"] * len(APIS), recorded.output
    assert map_trials(recorded, "cost_usd") == pytest.approx(expected_costs)
    assert len(bedrock.calls) == 2 * len(APIS) + 2
    for call in bedrock.calls:
        assert "Credential=dummy-access-key-id/" in call.headers["authorization"]
        assert "/eu-west-1/bedrock/" in call.headers["authorization"]
        assert call.headers["x-amz-security-token"] == AWS_CREDENTIALS["AWS_SESSION_TOKEN"]
        assert not call.body.keys() & {"model", "stream"}
    assert any("inference-profile%2Fus.anthropic" in call.path for call in bedrock.calls)
    assert {call.body["inferenceConfig"]["maxTokens"] for call in bedrock.calls if "/converse" in call.path} == {4096}
    written = b"".join(path.read_bytes() for path in project.root.rglob("*") if path.is_file())
    assert not [secret for secret in AWS_CREDENTIALS.values() if secret.encode() in written]

    bedrock.calls.clear()
    script = [{"call": {"find_order": {"order": 17}}}, {"say": "ok é"}]
    scripted = [
        {"id": f"scripted-{api}", "prompt": api, "expect": TOOL_EXPECTATIONS, "script": script}
        for api in ("converse-stream", "anthropic-stream", "embeddings", "llama")
    ]
    project.write_suite(*scenarios, *scripted, candidates=[CANDIDATE])
    offline = project.run(env=NO_AWS_VARIABLES)
    failures = {name: outcome for name, outcome in map_trials(offline, "outcome").items() if outcome != "pass"}
    assert (len(offline.trials), failures, bedrock.calls) == (9, {"scripted-llama": "infra"}, []), offline.output


def test_provider_faults_reach_the_sdks_as_errors(project, bedrock):
    apis = ("converse", "converse-stream")
    project.write_suite(
        *({"id": api, "prompt": api, "script": [{"say": "ok"}]} for api in apis), candidates=[CANDIDATE]
    )
    result = project.run("--lane", "chaos", "--fault", "rate_limit,server_error,cut_stream,malformed_reply")
    # The agent never retries, so it survives no fault.
    assert result.outcomes == ["fail"] * 8, result.output


def test_api_key_cache_tokens_errors_and_cap(project, bedrock):
    cache_usage = {"inputTokens": 10, "outputTokens": 5, "cacheReadInputTokens": 1000, "cacheWriteInputTokens": 300}
    text_frame = encode_frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "ok"}})
    exception_frame = encode_frame("throttlingException", {"message": "Too many tokens."}, "exception")
    replies = {
        "cached": MockReply("ok", usage=cache_usage | {"cacheDetails": [{"ttl": "1h", "inputTokens": 100}]}),
        "invalid": RawResponse(400, {"message": "A conversation must start with a user message."}),
        "throttled": RawResponse(429, {"message": "Too many requests."}),
        "interrupted": RawResponse(200, text_frame + exception_frame, content_type=EVENT_STREAM),
        "corrupted": RawResponse(200, text_frame[:-1] + b"?", content_type=EVENT_STREAM),
        "truncated": MockReply("ok", finish="max_tokens"),
        "malformed": MockReply("ok", finish="malformed_tool_use"),
    }
    bedrock.reply = lambda call: replies[call.prompt.split()[1]]
    scenarios = [{"id": name, "prompt": f"converse-stream {name}"} for name in replies]
    project.write_suite(*scenarios, {"id": "environment", "prompt": "environment"}, candidates=[CANDIDATE])
    project.write("lanes/live.yaml", {"retries": 0})

    result = project.run_live(env={"AWS_BEARER_TOKEN_BEDROCK": "dummy-bedrock-api-key"})
    assert {call.headers["authorization"] for call in bedrock.calls} == {"Bearer dummy-bedrock-api-key"}
    causes = map_trials(result, "cause")
    assert {name: causes[name] for name in replies} == {
        "cached": None,
        "invalid": "invalid_request",
        "throttled": "rate_limited",
        "interrupted": "rate_limited",
        "corrupted": "outage",
        "truncated": "truncated",
        "malformed": "invalid_output",
    }
    cached_usd = CALL_USD + 1000 * 0.33e-6 + 200 * 4.125e-6 + 100 * 6.6e-6
    assert map_trials(result, "cost_usd")["cached"] == pytest.approx(cached_usd)
    answers = {
        name: project.run_cli("show", name).output for name in ("invalid", "throttled", "interrupted", "environment")
    }
    assert "ValidationException ValidationException" in answers["invalid"]
    assert "ThrottlingException ThrottlingException" in answers["throttled"]
    assert "EventStreamError throttlingException" in answers["interrupted"]
    assert '"AWS_EC2_METADATA_DISABLED": "true"' in answers["environment"]
    assert "BEARER" not in answers["environment"] and "dummy" not in answers["environment"]

    bedrock.calls.clear()
    assert project.run_live("--max-cost", 0.01, "--case", "cached").causes == ["budget"]
    assert not bedrock.calls


def test_chat_candidate_and_judge_use_converse(project, bedrock):
    def reply(call):
        if "outputConfig" in call.body:
            return format_verdict()
        return reply_with_tool_call(call)

    bedrock.reply = reply
    project.write("evals/a.pdf", b"%PDF-1.4")
    tool = {"name": "find_order", "description": "Finds an order.", "returns": "shipped"}
    model = {"model": f"bedrock/{MODEL}", "price": None, "params": {"temperature": 0}}
    project.write_suite(
        {"tools": [tool], "attachments": ["a.pdf"], "expect": [*TOOL_EXPECTATIONS, {"judge": "The answer is polite."}]},
        candidates=[model | {"system": "Be brief.", "stream": True}],
        judge={"model": model["model"], "params": model["params"]},
    )
    result = project.run_live()
    assert result.outcomes == ["pass"], result.output
    document = {"format": "pdf", "source": {"bytes": "JVBERi0xLjQ="}, "name": "Document 1"}
    first, second, verdict = bedrock.calls
    assert (first.path, verdict.path) == (f"/model/{MODEL}/converse-stream", f"/model/{MODEL}/converse")
    assert {"document": document} in first.body["messages"][0]["content"]
    assert first.body["system"] == [{"text": "Be brief."}]
    assert second.body["messages"][-1]["content"][0]["toolResult"]["content"] == [{"text": "shipped"}]
    for call in bedrock.calls:
        assert call.body["inferenceConfig"] == {"temperature": 0, "maxTokens": 4096} and "temperature" not in call.body


def test_missing_region_and_exposed_credentials_are_reported_before_any_call(project, bedrock):
    project.write_suite(candidates=[CANDIDATE | {"env": ["AWS_SECRET_ACCESS_KEY"]}])
    assert "'env' would pass a provider's key in AWS_SECRET_ACCESS_KEY" in project.run_live().output
    project.write_suite(candidates=[{"model": f"bedrock/{MODEL}"}])
    output = project.run_live(env=NO_AWS_VARIABLES).output
    assert "AWS_BEARER_TOKEN_BEDROCK" in output and "AWS_REGION" in output


def test_client_with_its_own_api_key_is_served_with_the_candidates_credentials(project, bedrock):
    source = """
        import boto3
        from botocore.config import Config
        from botocore.tokens import FrozenAuthToken

        def run(prompt):
            client = boto3.client("bedrock-runtime", config=Config(signature_version="bearer"))
            client._request_signer._auth_token = FrozenAuthToken("own-api-key")
            messages = [{"role": "user", "content": [{"text": prompt}]}]
            return client.converse(modelId=%r, messages=messages)["output"]["message"]["content"][0]["text"]
    """
    project.write("agent.py", source % MODEL)
    project.write_suite(candidates=[CANDIDATE])

    result = project.run_live()

    assert result.outcomes == ["pass"], result.output
    assert "own-api-key" not in str(bedrock.calls[0].headers)


def test_agent_that_reads_the_api_key_variable_gets_a_token(project, bedrock):
    source = """
        import json, os, urllib.request

        def run(prompt):
            request = urllib.request.Request(
                os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] + "/model/%s/converse",
                json.dumps({"messages": [{"role": "user", "content": [{"text": prompt}]}]}).encode(),
                {"Authorization": "Bearer " + os.environ["AWS_BEARER_TOKEN_BEDROCK"]},
            )
            assert "dummy" not in os.environ["AWS_BEARER_TOKEN_BEDROCK"]
            return json.load(urllib.request.urlopen(request))["output"]["message"]["content"][0]["text"]
    """
    project.write("agent.py", source % MODEL)
    project.write_suite(candidates=[CANDIDATE])

    recorded = project.run_live("--record", env={"AWS_BEARER_TOKEN_BEDROCK": "dummy-bedrock-api-key"})

    assert recorded.outcomes == ["pass"], recorded.output
    assert project.run(env=NO_AWS_VARIABLES).outcomes == ["pass"]
    assert [call.headers["authorization"] for call in bedrock.calls] == ["Bearer dummy-bedrock-api-key"]
