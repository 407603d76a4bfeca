"""Services and JavaScript agents: what a trial leaves behind, and what a resume repeats."""

import signal
import textwrap

from gateway.client_source import ASK
from support.node import add_node
from support.project import wait_until
from support.provider import HANG

SERVER = """
import fcntl
from http.server import BaseHTTPRequestHandler, HTTPServer

fcntl.flock(lock_file := open("lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
tool_calls = []
notes = open("notes").read() if os.path.exists("notes") else ""

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["content-length"])))["prompt"]
        answer = ask(prompt) + notes
        if prompt == "write":
            print("written", file=open("notes", "a"), flush=True)
        if prompt == "refund":
            tool_calls.append("refund")
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        body = json.dumps({"answer": answer, "tool_calls": tool_calls}).encode()
        self.wfile.write(body[:-5] if prompt == "cut" else body)

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
SCRIPT = [{"say": "ok"}]


def write_service(project, **settings):
    """Write a service that fails to start while another of its processes is alive, and return its candidate."""
    project.write("server.py", textwrap.dedent(ASK) + SERVER)
    return {"agent": "http", "start": ["python", "server.py"], "url": "http://127.0.0.1:{{ port }}/", **settings}


def test_reset_command_precedes_each_start_of_the_service(project):
    candidate = write_service(project, reset="rm notes || true")
    project.write("notes", "left by an earlier run")
    project.write_suite({"prompt": "write", "repeats": 2, "expect": [{"equals": "ok"}]}, candidates=[candidate])
    result = project.run_live()
    assert result.outcomes == ["pass"] * 2, result.output

    project.write_suite({"script": SCRIPT}, candidates=[candidate | {"reset": "echo PRIVATE; exit 4"}])
    result = project.run()
    assert (result.exit_code, result.causes) == (1, ["reset_error"])
    assert "PRIVATE" not in project.read_report_text()
    assert "exited with code 4" in project.run_cli("show", "case").stdout


def test_replay_does_not_count_tool_calls_that_a_service_reports_from_another_trial(project):
    expect = [{"tool_called": "refund"}]
    scenarios = [{"id": prompt, "prompt": prompt, "expect": expect} for prompt in ("a", "refund", "b")]
    project.write_suite(*scenarios, candidates=[write_service(project, workers=1)])
    assert project.run("--record").outcomes == ["fail", "pass", "fail"]
    # With this seed, `refund` runs first.
    assert project.run("--seed", 1).outcomes == ["fail", "pass", "fail"]


def test_workers_limit_covers_every_suite_and_a_cut_json_reply_fails(project):
    candidate = write_service(project, workers=1)
    for prompt in ("complete", "cut"):
        project.write_suite({"prompt": prompt, "script": SCRIPT}, candidates=[candidate], name=prompt)
    assert project.run().causes == [None, "bad_stream"]


def test_services_that_were_only_verified_count_against_the_concurrency(project):
    project.write_suite(candidates=[write_service(project, id=name) for name in "ab"])
    result = project.run_live("--concurrency", 1)
    assert result.outcomes == ["pass"] * 2, result.output


def test_import_call_is_paid_once_across_suites_and_a_resume(project, provider):
    add_node(project)
    project.write(
        "agent.mjs",
        """
        async function ask(content) {
          const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
            method: "POST",
            headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
            body: JSON.stringify({ model: "gpt-test", messages: [{ role: "user", content }] }),
          });
          return (await response.json()).choices[0].message.content;
        }
        await ask("import");
        export default ask;
        """,
    )
    for name in ("first", "second"):
        project.write_suite(candidates=[{"agent": "javascript", "function": "agent.mjs"}], name=name)
    provider.reply = lambda call: "ok" if call.prompt == "import" else HANG
    process = project.start("run", "--lane", "live")
    wait_until(lambda: sum(call.prompt != "import" for call in provider.calls) == 2)
    process.send_signal(signal.SIGINT)
    project.wait_for_exit(process)
    provider.reply = "ok"
    result = project.run_live("--resume")
    assert result.outcomes == ["pass"] * 2, result.output
    assert [call.prompt for call in provider.calls].count("import") == 1
    assert project.run_cli("regrade").outcomes == ["pass"] * 2
