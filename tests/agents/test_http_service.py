import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from experiments.helpers import get_pass_counts, run_experiment
from support.network import MockNetwork
from support.node import add_node
from support.project import API_KEY, REPOSITORY, wait_until
from support.provider import HANG, MockReply

SERVER = """
import json, os, subprocess, sys, urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

history = []

def ask_model(text):
    body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": text}]}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["content-length"])))["prompt"]
        history.append(prompt)
        if prompt == "spawn":
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            print(os.getpid(), child.pid, file=open("pids", "w"), flush=True)
        answer = ask_model(" ".join(history))
        if prompt == "unavailable":
            print("PRIVATE database is down", file=sys.stderr)
            return self.send_error(503)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {answer}\\n\\n".encode())
        if prompt == "crash":
            os._exit(7)
        self.wfile.write(b"data: [DONE]\\n\\n")

if "--warm-up" in sys.argv:
    ask_model("warm up")
with open("starts", "a") as file:
    file.write("x")
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def build_service(*arguments, **settings):
    start = ["python", "server.py", *arguments]
    return {"agent": "http", "start": start, "url": "http://127.0.0.1:{{ port }}/chat", **settings}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_example_replays_ten_times_in_shuffled_order_without_its_mocks(project, provider, tmp_path):
    def reply(call):
        if call.history[-1]["role"] == "tool":
            return f"It shipped ({call.history[-1]['content']})."
        return "On Friday." if call.turn else MockReply(calls=[("get_order", {"id": 17})])

    provider.reply = reply
    shutil.copytree(REPOSITORY / "examples/service", project.root, dirs_exist_ok=True)
    orders = MockNetwork(tmp_path)
    project.env["ORDERS_URL"] = orders.url
    try:
        recorded = project.run("--record")
    finally:
        orders.close()
    assert recorded.outcomes == ["pass"] * 2, recorded.output
    assert [request.path for request in orders.requests] == ["/orders/17"] * 2
    call_count = len(provider.calls)
    # Each repeat has its own recording. Copies avoid starting the service for 18 more live trials.
    for path in list(project.root.glob("evals/orders.recordings/*/api.json")):
        for repeat in range(2, 11):
            shutil.copy(path, path.with_stem(f"api+{repeat}"))
    replayed = project.run("--repeats", 10, "--seed", 7, "--concurrency", 1, env={"OPENAI_API_KEY": None})
    assert (replayed.exit_code, replayed.outcomes) == (0, ["pass"] * 20), replayed.output
    assert {trial["tool_calls"] for trial in replayed.trials} == {1}
    assert len(provider.calls) == call_count


def test_trials_are_independent_and_startup_calls_are_paid_once_and_replayed(project, provider):
    project.write("server.py", SERVER)
    project.write_suite(
        {"id": "single", "prompt": "a"},
        {"id": "turns", "prompt": None, "steps": [{"say": "b"}, {"say": "c"}]},
        candidates=[build_service("--warm-up", headers={"authorization": "Bearer for-the-service"})],
    )
    assert project.run_cli("check").exit_code == 0
    assert not provider.calls
    result = project.run("--record", "--concurrency", 1)
    assert result.outcomes == ["pass"] * 2, result.output
    assert sorted(call.prompt for call in provider.calls) == ["a", "b", "b c", "warm up"]
    assert {call.headers["authorization"] for call in provider.calls} == {f"Bearer {API_KEY}"}
    assert project.run("--concurrency", 1).outcomes == ["pass"] * 2
    assert len(provider.calls) == 4


def test_shared_service_is_reused_and_its_failures_affect_only_their_own_trials(project):
    project.write("server.py", SERVER)
    prompts = ["a", "b", "c", "crash", "unavailable"]
    project.write_suite(
        *({"id": prompt, "prompt": prompt, "script": [{"say": "ok"}]} for prompt in prompts),
        candidates=[build_service(isolation="shared")],
    )
    result = project.run("--concurrency", 1)
    assert (result.exit_code, result.causes) == (1, [None, None, None, "bad_stream", "agent_crashed"])
    assert len((project.root / "starts").read_text()) <= 3
    assert "PRIVATE" not in project.read_report_text()
    transcripts = project.run_cli("show", "crash", "unavailable").stdout
    assert "exit code 7" in transcripts
    assert "PRIVATE database is down" in transcripts


def test_service_that_cannot_start_fails_the_gate_and_stops_a_paid_run(project, provider):
    project.write("server.py", "import absent_package")
    candidates = [
        build_service(id="exits"),
        build_service(id="silent", start="sleep 600", start_timeout=0.1),
        build_service(id="missing", start=["no-such-program"]),
    ]
    project.write_suite({"script": [{"say": "ok"}]}, candidates=candidates)
    result = project.run()
    assert (result.exit_code, result.causes) == (1, ["agent_crashed", "agent_crashed", "program_missing"])
    result = project.run_live(env={"CI": "true"})
    assert result.exit_code == 2
    assert "No module named 'absent_package' at server.py:1" in result.stderr
    assert "did not listen on {{ port }} within 0.1 s" in result.stderr
    assert not provider.calls


def test_experiment_runs_the_service_of_each_ref(project):
    project.write("server.py", SERVER)
    project.write_suite(project.write_dataset(6), candidates=[build_service(isolation="shared")])
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Add the service"]):
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run([*git, *arguments], cwd=project.root, env=project.env, check=True, capture_output=True)
    project.write("server.py", SERVER.replace("{answer}", "wrong"))
    result, record = run_experiment(project, "--min-tasks", 6, "--concurrency", 2, arms=("--baseline", "@main"))
    assert (result.exit_code, get_pass_counts(record)) == (1, (6, 0)), result.output


def test_invalid_settings_are_reported_together(project):
    candidates = [
        build_service(id="fixed-port", url="http://127.0.0.1:8000/chat"),
        build_service(id="remote", url="http://service.test:{{ port }}/chat"),
        build_service(id="no-start", start=None),
        build_service(id="deployed", start=None, url="http://service.test/chat", ready="/health"),
    ]
    project.write_suite(candidates=candidates)
    stderr = project.run().stderr
    assert stderr.count("must be a loopback URL with {{ port }}") == 2
    assert "uses {{ port }} without 'start'" in stderr
    assert "'ready' applies only to a started service" in stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_service_and_its_children_stop_with_the_harness(project, provider, signal_number):
    provider.reply = HANG
    project.write("server.py", SERVER)
    project.write_suite({"prompt": "spawn"}, candidates=[build_service()])
    process = project.start("run", "--lane", "live")
    wait_until(lambda: provider.calls)
    pids = (project.root / "pids").read_text().split()
    assert [is_running(pid) for pid in pids] == [True, True]
    process.send_signal(signal_number)
    project.wait_for_exit(process)
    wait_until(lambda: not any(map(is_running, pids)))


def test_node_service_calls_itself_directly_and_waits_for_ready_path(project):
    add_node(project)
    project.write("package.json", json.dumps({"scripts": {"serve": "node server.mjs"}}))
    project.write(
        "server.mjs",
        """
        import { createServer } from "node:http";
        let probeCount = 0;
        createServer(async (request, response) => {
          if (request.url === "/health") return response.writeHead(++probeCount < 3 ? 503 : 200).end();
          if (request.url === "/probes") return response.end(`ok ${probeCount}`);
          response.end(await (await fetch(`http://127.0.0.1:${process.env.PORT}/probes`)).text());
        }).listen(process.env.PORT, "127.0.0.1");
        """,
    )
    candidate = build_service(start="node server.mjs", ready="/health", model=None, price=None)
    project.write_suite({"script": [], "expect": [{"equals": "ok 3"}]}, candidates=[candidate])
    result = project.run()
    assert result.outcomes == ["pass"], result.output
    assert project.run_cli("github", "--packages=node").stdout.split() == ["."]
