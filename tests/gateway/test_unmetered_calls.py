"""Requests that could bypass the cap, or be refused without failing their trial."""

import json
from pathlib import Path

import pytest
from gateway.test_native_protocols import MESSAGES, index_trials, write_requests
from support.network import MockNetwork
from support.node import add_node
from support.project import API_KEY
from support.provider import MockReply, RawResponse

CHAT = {"model": "gpt-test", "messages": MESSAGES}
AZURE_URL = "$AZURE_OPENAI_ENDPOINT/openai/deployments/large/chat/completions"


@pytest.fixture
def network(project, tmp_path):
    mock = MockNetwork(tmp_path)
    project.env |= mock.env
    yield mock
    mock.close()


def test_swallowed_refusal_fails_the_trial_and_reaches_no_server(project, network):
    requests = {
        "unknown-protocol": [["POST", "https://models.test/v1/infer", CHAT, {}]],
        "telemetry": [["POST", "https://models.test/v1/traces/ingest", {}, {}]],
        "bedrock-body": [["POST", "/model/meta.llama3-8b-instruct-v1:0/invoke", {"prompt": "Hello."}]],
        "completions": [["POST", "https://other.test/v1/completions", {"model": "m", "prompt": "Hello."}, {}]],
        "images": [["POST", "https://other.test/openai/deployments/art/images/generations", {"prompt": "A cat."}, {}]],
    }
    write_requests(project, requests, "openai/gpt-4o", "ignore_errors", base_url="https://models.test/v1")

    result = project.run_live()

    assert index_trials(result) == dict.fromkeys(requests, "unsupported_route") | {"telemetry": None}, result.output
    assert network.requests == []


def test_swallowed_refusal_of_an_oversized_request_fails_the_trial(project, network):
    source = """
        import contextlib, urllib.request

        def run(prompt):
            with contextlib.suppress(OSError):
                urllib.request.urlopen("http://files.test/upload", bytes(2**26 + 1))
            return "ok"
    """
    project.write("agent.py", source)
    scenario = {"script": [{"say": "ok"}], "expect": [{"contains": "ok"}, {"model_calls": {"at_most": 1}}]}
    project.write_suite(scenario, candidates=[{"agent": "python", "function": "agent.py:run"}])

    assert project.run().causes == ["connection_blocked"]


def test_wildcard_in_allow_hosts_does_not_exempt_the_model_server(project, network):
    add_node(project)
    project.write("agent.py", Path(__file__).with_name("network_agent.py").read_bytes())
    node_source = """
        import https from "node:https";
        export const run = (prompt) => new Promise((resolve, reject) => {
          const options = { method: "POST", agent: new https.Agent() };
          https.request("https://models.corp.test/v1/chat/completions", options, () => resolve("ok"))
            .on("error", reject).end(%s);
        });
    """
    project.write("agent.mjs", node_source % json.dumps(json.dumps(CHAT)))
    settings = {"base_url": "https://models.corp.test/v1", "allow_hosts": ["*.corp.test"]}
    project.write_suite(
        {"prompt": "call_model https://models.corp.test/v1"},
        candidates=[
            {"id": "python", "agent": "python", "function": "agent.py:run", **settings},
            {"id": "node", "agent": "javascript", "function": "agent.mjs:run", **settings},
        ],
    )

    result = project.run_live()

    assert {trial["candidate"]: trial["requests"] for trial in result.trials} == {"python": 2, "node": 1}, result.output


def test_unknown_deployment_cannot_exceed_the_cap_and_later_calls_reserve_its_own_price(project, provider):
    request = ["POST", AZURE_URL, {"messages": MESSAGES}, {"api-key": "$AZURE_OPENAI_API_KEY"}]
    environment = {"AZURE_OPENAI_ENDPOINT": provider.url, "AZURE_OPENAI_API_KEY": API_KEY}
    write_requests(project, {"two-calls": [request] * 2}, "azure/prod", price="azure/gpt-4o-mini")

    def reply_as_deployed_model(call):
        call.body["model"] = "gpt-4o"
        return MockReply("ok", usage={"prompt_tokens": 10, "completion_tokens": 4096})

    provider.reply = reply_as_deployed_model

    # A reply costs $0.041. The candidate's price would reserve $0.003, and the assumed model's $0.21.
    result = project.run_live("--max-cost=0.02", env=environment)
    assert (result.causes, provider.calls) == (["budget"], [])
    result = project.run_live("--max-cost=0.22", env=environment)
    assert (result.causes, len(provider.calls)) == ([None], 2), result.output


def test_compactions_near_the_cap_are_sent_one_at_a_time(project, provider):
    request = [["POST", "/v1/responses/compact", {"model": "gpt-test", "input": MESSAGES}]]
    write_requests(project, dict.fromkeys("abc", request), "openai/gpt-test", price={"input": 1, "output": 1})
    usage = {"input_tokens": 10, "output_tokens": 100_000}
    provider.reply = lambda call: RawResponse(200, {"object": "response.compaction", "output": [], "usage": usage})

    result = project.run_live("--max-cost=0.15", "--concurrency=3")

    assert len(provider.calls) == 1, result.output
