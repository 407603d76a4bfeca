"""Programs that ignore the proxy variables. Every address is a test's own server, or is only used in the namespace."""

import shutil
import socket
import socketserver
import sys
import threading
from pathlib import Path

import pytest
from support.network import ECHO_PORT, GREETING_PORT, MockNetwork
from support.project import skip_if_missing

from evallanes.gateway.namespace.namespace import DISABLING_VARIABLE, AgentNamespace

COMMAND_AGENT = {"agent": "command", "command": ["bash", "-c", 'eval "$(cat)" 2>&1; echo done'], "sandbox": "none"}
PYTHON_AGENT = {"agent": "python", "function": "agent.py:run"}
CURL = "curl -sS --noproxy '*'"
NOTICE = "No network namespace is available"


@pytest.fixture
def network(project, tmp_path):
    try:
        AgentNamespace().close()
    except OSError:
        skip_if_missing("user namespaces")
    if not shutil.which("curl"):
        skip_if_missing("curl")
    mock = MockNetwork(tmp_path)
    project.env |= mock.env
    project.write("agent.py", Path(__file__).with_name("namespace_agent.py").read_bytes())
    yield mock
    mock.close()


@pytest.fixture
def database_port():
    """A loopback server that speaks first, as MySQL does, and then echoes a line."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"ready\n")
            self.wfile.write(self.rfile.readline())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def write_cases(project, cases, candidates):
    """`cases` maps each scenario's id to its bash script and the text that its answer must contain."""
    # If the namespace were missing, a script would query this machine's name server.
    guard = f"[ $(readlink /proc/self/ns/net) != '{Path('/proc/self/ns/net').readlink()}' ] || exit; "
    scenarios = [
        {"id": name, "prompt": guard + script, "expect": [{"contains": expected}, {"model_calls": {"exactly": 0}}]}
        for name, (script, expected) in cases.items()
    ]
    project.write_suite(*scenarios, candidates=candidates)


def build_echo_script(host, port):
    return f"exec 3<>/dev/tcp/{host}/{port}; echo ping >&3; head -n 1 <&3"


def test_a_blocked_connection_fails_only_its_own_trial(project, network, database_port):
    cases = {
        "blocked-echo": (build_echo_script("cache.test", ECHO_PORT) + " || true", "done"),
        "blocked-silent": (f": </dev/tcp/mail.test/{GREETING_PORT}", "done"),
        "allowed": (build_echo_script("allowed.test", ECHO_PORT), "ping"),
        "database": (f"exec 3<>/dev/tcp/localhost/{database_port}; read <&3; echo row >&3; cat <&3", "row"),
        "closed-port": (": </dev/tcp/127.0.0.1/1", "refused"),
    }
    agents = {"command": COMMAND_AGENT, "forked": PYTHON_AGENT, "shared": PYTHON_AGENT | {"isolation": "shared"}}
    candidates = [agent | {"id": name, "allow_hosts": ["allowed.test"]} for name, agent in agents.items()]
    write_cases(project, cases, candidates)

    result = project.run()

    assert len(result.trials) == len(cases) * len(agents)
    for trial in result.trials:
        expected = "connection_blocked" if trial["scenario"].startswith("blocked") else None
        assert trial["cause"] == expected, result.output
    assert "allow_hosts" in result.output
    assert NOTICE not in result.output
    assert set(network.tunnels) == {f"allowed.test:{ECHO_PORT}"}


def test_http_that_ignores_the_proxy_is_recorded_and_replayed(project, network):
    cases = {
        "https": (f"{CURL} https://tool.test/remote", "ok /remote"),
        "loopback": (f"{CURL} {network.url}/local", "ok /local"),
    }
    write_cases(project, cases, [COMMAND_AGENT])
    recording = project.run("--record")
    assert recording.outcomes == ["pass"] * len(cases), recording.output
    network.close()

    replay = project.run()

    assert replay.outcomes == ["pass"] * len(cases), replay.output
    assert len(network.requests) == len(cases)


def test_a_live_model_call_that_ignores_the_proxy_is_metered(project, provider, network):
    body = '{"model": "gpt-test", "messages": [{"role": "user", "content": "Hello."}]}'
    prompt = f"{CURL} {provider.url}/v1/chat/completions -H 'Authorization: Bearer own-key' --json '{body}'"
    project.write_suite({"prompt": prompt}, candidates=[COMMAND_AGENT])

    result = project.run_live()

    assert (result.outcomes, len(provider.calls)) == (["pass"], 1), result.output
    assert result.trial["requests"] == 1 and result.summary["cost_usd"] > 0


def test_an_agents_own_server_is_reachable_once_it_listens(project, network):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = f"{sys.executable} -I -m http.server -b 127.0.0.1 {port}"
    script = f"{server} & until {CURL} http://127.0.0.1:{port}/; do sleep 0.05; done"
    write_cases(project, {"own": (script, "Directory listing")}, [COMMAND_AGENT])

    result = project.run()

    assert result.outcomes == ["pass"], result.output


def test_udp_does_not_leave_the_namespace(project, network):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        script = f"echo datagram >/dev/udp/127.0.0.1/{server.getsockname()[1]}"
        write_cases(project, {"udp": (script, "done")}, [COMMAND_AGENT])

        assert project.run().outcomes == ["pass"]
        with pytest.raises(BlockingIOError):
            server.recv(16)


def test_without_a_namespace_only_agents_that_can_bypass_are_reported(project, network):
    candidates = [COMMAND_AGENT | {"id": "shell"}, PYTHON_AGENT | {"id": "function"}]
    project.write_suite({"prompt": "true", "expect": [{"model_calls": {"exactly": 0}}]}, candidates=candidates)

    for arguments in (["run"], ["check", "--lane", "deterministic"]):
        result = project.run_cli(*arguments, env={DISABLING_VARIABLE: "1"})

        assert result.exit_code == 0, result.output
        (notice,) = [line for line in result.output.splitlines() if NOTICE in line]
        assert notice.endswith("for: shell.")


def test_children_of_a_service_and_of_a_javascript_agent_are_blocked(project, network):
    if not shutil.which("node", path=project.env["PATH"]):
        skip_if_missing("Node.js")
    project.write(
        "agent.mjs",
        """
        import { spawnSync } from "node:child_process";
        import { createServer } from "node:http";
        import { json } from "node:stream/consumers";

        export const run = (prompt) => `done ${spawnSync("bash", ["-c", prompt], { env: {} }).stdout}`;
        if (process.env.PORT) {
          createServer(async (request, response) => response.end(run((await json(request)).prompt))).listen(
            process.env.PORT,
          );
        }
        """,
    )
    service = {
        "start": ["node", "agent.mjs"],
        "url": "http://127.0.0.1:{{ port }}/",
        "body": {"prompt": "{{ prompt }}"},
    }
    candidates = [{"id": "function", "agent": "javascript", "function": "agent.mjs:run"}, {"agent": "http", **service}]
    cases = {"blocked": (build_echo_script("cache.test", ECHO_PORT), "done"), "local": ("echo ok", "ok")}
    write_cases(project, cases, candidates)

    result = project.run()

    outcomes = sorted((trial["scenario"], trial["cause"] or "") for trial in result.trials)
    assert outcomes == [("blocked", "connection_blocked")] * 2 + [("local", "")] * 2, result.output
