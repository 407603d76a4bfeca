import pytest
from support.project import REPOSITORY
from support.provider import MockReply

RUNNER = """
    import json, os, subprocess, sys, time, urllib.request
    from pathlib import Path

    def call_model(model="gpt-test", **extra_fields):
        body = json.dumps({"model": model, "messages": [{"role": "user", "content": "hi"}], **extra_fields}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(urllib.request.Request(url, body, headers))

    def run_shell(command):
        subprocess.run(command, shell=True, check=True)

    if sys.argv[1] == "session":
        call_model()
        sys.exit(print(Path(__file__).with_name("codex.jsonl").read_text()))

    request = json.loads(Path(sys.argv[-1]).read_text())
    case, output = Path(request["task_file"]).read_text(), Path(request["output_dir"])
    assert request["roles"]["coder"] == {"model": "gpt-test", "effort": "low"}
    assert Path.home().joinpath(".tool/config").read_text() == "configured"
    if case in ("transcript", "undeclared_tokens", "other_role", "other_model"):
        start = time.time()
        call_model("gpt-4o-mini" if case == "other_model" else "gpt-test")
        tokens = {"gpt-test": {"input": 4, "cache_read": 6, "output": 1 if case == "undeclared_tokens" else 5}}
        role = "undeclared" if case == "other_role" else "coder"
        session = {"role": role, "start": start, "end": time.time(), "tokens": tokens}
        (output / "sessions.json").write_text(json.dumps({"version": 1, "sessions": [session]}))
    else:
        stream = "pi" if case == "bad_stream" else "codex"
        subprocess.run([request["record_session"], "coder", stream, sys.executable, __file__, "session"], check=True)
    if case == "unattributed_call":
        call_model()
    if case == "web_search":
        call_model(web_search_options={})
    if case == "excluded":
        run_shell("mkdir -p a/notes; touch a/notes/x; git add .; git commit -m a; git rm -r a; git commit -m b")
    run_shell("echo ok > done.txt")
    if case == "ignored":
        run_shell("echo done.txt > .gitignore")
    if case != "uncommitted":
        run_shell("git add . && git commit -m work && echo modified > done.txt")
    result = {
        "asks": {"outcome": "stopped_to_ask"},
        "fails": {"outcome": "failed", "cause": "too hard"},
        "void": {"outcome": "void", "void_cause": "rate_limit"},
        "bad_void": {"outcome": "void", "void_cause": "invalid_cause"},
    }.get(case, {"outcome": "delivered"})
    if case != "no_result":
        (output / "result.json").write_text(json.dumps({"version": 1, **result}))
    sys.exit(case == "crashes")
"""
EXPECTED_CAUSES = {
    "delivers": None,
    "transcript": None,
    "uncommitted": "check_failed",
    "ignored": "check_failed",
    "excluded": "excluded_path",
    "asks": "stopped_to_ask",
    "fails": "no_answer",
    "crashes": "agent_crashed",
    "no_result": "bad_runner_result",
    "bad_void": "bad_runner_result",
    "void": "runner_void",
    "web_search": "web_search",
    **dict.fromkeys(
        ("unattributed_call", "undeclared_tokens", "other_role", "other_model", "bad_stream"), "accounting_gap"
    ),
}


def write_runner_project(project, sandbox, cases):
    project.write("runner/main.py", RUNNER)
    project.write("runner/codex.jsonl", (REPOSITORY / "evals/streams/codex/answer.jsonl").read_bytes())
    project.write("tool.conf", "configured")
    runner = {
        "directory": "runner",
        "roles": {"coder": {"model": "openai/gpt-test", "effort": "low"}},
        "exclude": ["notes/"],
        "home": {".tool/config": "tool.conf"},
    }
    scenario = {"script": [{"say": "ok"}], "expect": [{"file_contains": {"done.txt": "ok"}}]}
    project.write_suite(
        *({"id": case, "prompt": case, **scenario} for case in cases),
        candidates=[
            {"agent": "command", "command": "python {runner_dir}/main.py", "runner": runner, "sandbox": sandbox}
        ],
    )


def test_runner_results_map_to_trial_causes(project, provider, bubblewrap):
    provider.reply = MockReply("ok", usage=(10, 5))
    write_runner_project(project, "bwrap", EXPECTED_CAUSES)
    result = project.run_live()
    assert {trial["scenario"]: trial["cause"] for trial in result.trials} == EXPECTED_CAUSES, result.output


@pytest.mark.parametrize(("case", "expected_call_count"), [("delivers", 1), ("void", 3)])
def test_only_void_attempts_are_retried(project, provider, case, expected_call_count):
    write_runner_project(project, "none", [case])
    assert project.run_live().causes == [EXPECTED_CAUSES[case]]
    assert len(provider.calls) == expected_call_count


def test_runner_passes_with_scripted_model(project, bubblewrap):
    write_runner_project(project, "bwrap", ["delivers"])
    assert project.run().exit_code == 0
