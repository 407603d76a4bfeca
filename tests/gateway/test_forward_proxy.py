"""An agent's traffic to other servers, in each lane. A mock proxy answers for the `.test` names."""

import asyncio
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.network import ECHO_PORT, GREETING_PORT, TLS_ECHO_PORT, UNTRUSTED_HOST, MockNetwork
from support.project import API_KEY, skip_if_missing

from evallanes.gateway.server import GatewayServer

PYTHON_AGENT = {"agent": "python", "function": "agent.py:run"}
COMMAND_AGENT = {"agent": "command", "command": [sys.executable, "agent.py"]}
SCRIPT = [{"say": "ok"}]
TCP_CASES = {
    f"echo cache.test:{ECHO_PORT}": "ok echo",
    f"echo_over_tls cache.test:{TLS_ECHO_PORT}": "ok echo",
    f"read_greeting mail.test:{GREETING_PORT}": "220 ready",
    "echo_over_websocket events.test:80": "ok echo",
}


@pytest.fixture
def network(project, tmp_path):
    if not shutil.which("curl"):
        skip_if_missing("curl")
    mock = MockNetwork(tmp_path)
    project.env |= mock.env
    project.write("agent.py", Path(__file__).with_name("network_agent.py").read_bytes())
    yield mock
    mock.close()


def write_cases(project, cases, candidate=PYTHON_AGENT, **scenario_keys):
    """`cases` maps each prompt to the text that its answer must contain."""
    scenarios = [
        {"id": f"case-{index:02}", "prompt": prompt, "expect": [{"contains": expected}], **scenario_keys}
        for index, (prompt, expected) in enumerate(cases.items())
    ]
    project.write_suite(*scenarios, candidates=[candidate])


def assert_all_passed(result):
    assert set(result.outcomes) == {"pass"}, result.output


def test_every_client_is_recorded_and_then_replayed_without_its_server(project, provider, network):
    clients = ["urllib", "requests", "httpx", "aiohttp", "uvloop", "curl"]
    cases = {f"fetch_with_{client} https://tool.test/{client}": f"ok /{client}" for client in clients} | {
        "fetch_in_child https://tool.test/child": "ok /child",
        "fetch_with_urllib http://tool.test/plain": "ok /plain",
        "fetch_with_curl http://tool.test/plain-curl": "ok /plain-curl",
        f"fetch_with_urllib {network.url}/loopback": "ok /loopback",
        f"fetch_with_curl {network.url}/loopback-curl": "ok /loopback-curl",
        "post_message https://chat.test/v1/messages": "ok /v1/messages",
        "read_redirect tool.test": "ok 302",
        "read_stream_start https://tool.test/stream": "ok /stream",
        "fetch_from_agent_server": "ok own",
    }
    write_cases(project, cases)

    assert_all_passed(project.run("--record"))
    assert len(network.requests) == len(cases) - 1
    assert "evallanes" not in str([request.headers for request in network.requests])

    network.requests.clear()
    network.tunnels.clear()
    assert_all_passed(project.run())
    assert network.requests == network.tunnels == []


def test_other_tcp_is_relayed_live_and_an_untrusted_server_is_not(project, network):
    write_cases(project, TCP_CASES | {f"fetch_with_urllib https://{UNTRUSTED_HOST}/": "swallowed"})

    assert_all_passed(project.run_live())
    assert [request.host for request in network.requests] == ["events.test:80"]


def test_other_tcp_fails_an_offline_trial_even_if_the_agent_swallows_the_error(project, network):
    prompts = [prompt for prompt in TCP_CASES if "greeting" not in prompt] + [
        "probe_port db.test:5432",
        "query_postgres db.test",
    ]
    write_cases(project, dict.fromkeys(prompts, ""), script=SCRIPT, expect=[{"not_contains": "error"}])

    result = project.run()

    assert set(result.causes) == {"connection_blocked"}, result.output
    assert "allow_hosts" in result.output
    assert network.requests == network.tunnels == []


def test_allow_hosts_are_reached_offline(project, network):
    cases = {
        "fetch_with_urllib https://a.tool.test/python": "ok /python",
        "fetch_with_curl https://a.tool.test/tunnel": "ok /tunnel",
        "fetch_with_curl http://a.tool.test/plain": "ok /plain",
        f"fetch_with_urllib {network.url}/loopback": "ok /loopback",
    }
    allowed_hosts = ["*.tool.test", network.url.replace("http://127.0.0.1", "localhost")]
    write_cases(project, cases, PYTHON_AGENT | {"allow_hosts": allowed_hosts}, script=SCRIPT)

    assert_all_passed(project.run())
    assert len(network.requests) == len(cases)
    assert "evallanes" not in str([request.headers for request in network.requests])


def test_invalid_allow_hosts_entries_are_rejected(project):
    project.write("agent.py", "def run(prompt): return 'ok'")
    project.write_suite(candidates=[PYTHON_AGENT | {"allow_hosts": ["https://db.test", "API.openai.com"]}])

    result = project.run("--plan")

    assert result.exit_code == 2
    assert "must be a host" in result.output and "names a model provider" in result.output


def test_a_model_call_to_a_hard_coded_url_is_metered_and_only_the_configured_origin_gets_the_key(project, network):
    cases = {"call_model https://models.test/v1": "ok", "call_model https://other.test/v1": "ok"}
    write_cases(project, cases, PYTHON_AGENT | {"base_url": "https://models.test/v1"})

    result = project.run_live()

    assert_all_passed(result)
    assert [trial["requests"] for trial in result.trials] == [2, 2]
    assert all(trial["cost_usd"] > 0 for trial in result.trials)
    assert {request.host for request in network.requests if API_KEY in str(request.headers)} == {"models.test"}


def test_traffic_to_the_model_server_that_cannot_be_metered_is_rejected(project, network):
    cases = {"post_message https://models.test/v1/images/generations": "ok", "echo_over_tls models.test:443": "ok"}
    write_cases(project, cases, PYTHON_AGENT | {"base_url": "https://models.test/v1"})

    result = project.run_live()

    assert result.causes == ["unsupported_route"] * 2, result.output
    assert network.requests == []


def test_an_unsandboxed_command_is_replayed(project, network):
    write_cases(project, {f"fetch_with_urllib {network.url}/a": "ok /a"}, COMMAND_AGENT | {"sandbox": "none"})

    assert_all_passed(project.run("--record"))
    assert_all_passed(project.run())
    assert len(network.requests) == 1


def test_a_sandboxed_command_reaches_only_its_network(project, network):
    if not shutil.which("bwrap"):
        skip_if_missing("bubblewrap")
    cases = {
        "fetch_with_curl https://tool.test/curl": "ok /curl",
        "fetch_from_agent_server": "ok own",
        "fetch_with_urllib http://allowed.test/": "swallowed",
        "call_model https://other.test/v1": "swallowed",
        f"fetch_with_urllib {network.url}/loopback": "swallowed",
    }
    candidate = COMMAND_AGENT | {"sandbox": "bwrap", "allow_hosts": ["allowed.test"]}
    write_cases(project, cases, candidate, network=["tool.test"])

    assert_all_passed(project.run("--record"))
    assert [request.path for request in network.requests] == ["/curl"]


def test_a_client_built_at_import_is_attributed_to_each_trial(project, network):
    project.write(
        "agent.py",
        """
        import os, httpx
        client = httpx.Client(headers={"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]})
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        def run(prompt):
            text = client.get("https://tool.test/" + prompt.split()[1]).text
            client.post(url, json={"model": "gpt-test", "messages": [{"role": "user", "content": text}]})
            return text
        """,
    )
    scenario = project.write_dataset(5) | {"expect": [{"equals": "ok /{{ n }}"}]}
    project.write_suite(
        scenario, candidates=[PYTHON_AGENT | {"id": mode, "isolation": mode} for mode in ("trial", "shared")]
    )

    for arguments in (["--record"], []):
        result = project.run(*arguments, "--concurrency", 3)
        assert_all_passed(result)
        assert [trial["requests"] for trial in result.trials] == [1] * 10
    assert len(network.requests) == 10


def test_the_gateway_requires_a_token_on_its_port_and_on_its_unix_socket():
    async def read_statuses():
        server = GatewayServer()
        await server.start()
        heads = [
            "CONNECT tool.test:443 HTTP/1.1",
            "GET http://tool.test/ HTTP/1.1",
            "POST /v1/responses HTTP/1.1\r\nAuthorization: Bearer evallanes-0",
            # A coding agent's token is valid, but has no network policy.
            f"CONNECT tool.test:443 HTTP/1.1\r\nx-evallanes-token: {server.issue_token().value}",
        ]
        statuses = []
        for head in heads:
            for connection in (
                asyncio.open_connection("127.0.0.1", urlsplit(server.url).port),
                asyncio.open_unix_connection(server.socket_path),
            ):
                reader, writer = await connection
                writer.write(f"{head}\r\nHost: tool.test\r\n\r\n".encode())
                statuses.append(int((await reader.readline()).split()[1]))
                writer.close()
        await server.close()
        return statuses

    assert asyncio.run(read_statuses()) == [407, 407, 407, 407, 401, 401, 403, 403]
