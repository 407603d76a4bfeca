"""`evallanes diff` on recordings that `--record` wrote."""

import shutil
import stat

from recording.test_custom_agents import write_agent_suite
from recording.test_mcp import build_server, serve_application
from support.browser import find_accessibility_violations
from support.judging import JUDGE
from support.project import REPOSITORY
from support.provider import MockReply
from support.recorded_project import (
    EDITED_SYSTEM,
    SYSTEM,
    commit_all,
    index_changes,
    record_support_suite,
    run_json_diff,
)
from support.workflows import run_git

HEADLINE = (
    "5 of 8 scenarios changed behavior; 3 no longer call `verify_identity`; 1 calls `refund` with other arguments; "
    "1 now fails; cost +12%"
)


def test_prompt_edit_in_each_form(project, provider, tab):
    record_support_suite(project, provider, SYSTEM)
    commit_all(project)
    unchanged = project.run_cli("diff", "--exit-code")
    assert (unchanged.exit_code, "0 of 8 scenarios changed behavior since HEAD" in unchanged.stdout) == (0, True)
    record_support_suite(project, provider, f"{EDITED_SYSTEM} <img src=x>\x1b[2J")

    terminal = project.run_cli("diff", "--exit-code")
    assert (terminal.exit_code, terminal.stdout.splitlines()[-1]) == (1, HEADLINE), terminal.output
    for text in (
        "System prompt changed: 8 scenarios",
        "[-Always verify the customer's identity first-]{+Resolve requests quickly+}",
        "No longer calls `verify_identity`: 3 scenarios\n  case/1 [model], case/2 [model], case/3 [model]\n",
        "refund amount: 10 → 25",
        "within [-five days-]{+a week+}",
        "pass 1.00 → fail 0.00",
        "model calls 9 → 6, tokens 126 → 108 (-14%)",
        "Unchanged: 3 scenarios",
    ):
        assert terminal.stdout.count(text) == 1, terminal.stdout
    assert ("\x1b" in terminal.stdout, "case/6" in terminal.stdout) == (False, False)

    diff = run_json_diff(project, "--case", "case/4,case/6", cwd="evals")
    assert (diff["scenario_count"], diff["changed_count"], diff["new"]["tokens"]) == (2, 1, 108)
    arguments = [{"path": "amount", "old": "10", "new": "25"}]
    assert index_changes(diff) == {
        "case/4": [{"kind": "tool", "action": "changed", "name": "refund", "arguments": arguments}]
    }
    assert "no recording matches 'other'" in project.run_cli("diff", "--case", "other").stderr

    for options, exit_code in (((), 0), (("--json",), 0), (("--web",), 2)):
        public = project.run_cli("diff", *options, env={"CI": "true"})
        assert (public.exit_code, HEADLINE in public.output) == (exit_code, not exit_code)
        assert [text for text in ("CANARY", "PRIVATE", "quickly", "week", "amount") if text in public.output] == []
    page_path = project.root / ".evallanes/diff/index.html"
    assert not page_path.exists()

    assert ".evallanes/diff/index.html" in project.run_cli("diff", "--web").stdout
    assert [stat.S_IMODE(path.stat().st_mode) for path in (page_path.parent, page_path)] == [0o700, 0o600]
    assert "CANARY" not in project.read_report_text()
    page = tab(width=390, dark=True)
    page.goto(page_path.as_uri())
    assert page.inner_text("h1") == "5 of 8 scenarios changed behavior"
    assert {"Resolve requests quickly", "a week", r"<img src=x>\x1b[2J"} <= set(page.locator("ins").all_text_contents())
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert find_accessibility_violations(page) == []


def test_http_mcp_and_function_calls(project, provider):
    code = """
@recorded
def save_note(text, request_id):
    return "saved"
def post(path, **body):
    request = urllib.request.Request(os.environ["URL"] + path, json.dumps(body).encode())
    request.add_header("content-type", "application/json")
    request.add_header("accept", "application/json, text/event-stream")
    try:
        urllib.request.urlopen(request).read()
    except urllib.error.HTTPError:
        pass
def http(prompt):
    post(f"/orders/{18 if IS_SECOND_RUN else 17}/refunds", nonce=secrets.token_hex(), at=now().isoformat())
    return call_model("hello")
def mcp(prompt):
    post("/mcp", jsonrpc="2.0", id=time.time_ns(), method="tools/list")
    if not IS_SECOND_RUN:
        post("/mcp", jsonrpc="2.0", id=2, method="tools/call", params={"name": "double", "arguments": {"number": 1}})
    return call_model("hello")
def function(prompt):
    save_note("new" if IS_SECOND_RUN else "old", str(uuid.uuid4()))
    return call_model("hello")
def generated_values(prompt):
    call_model(f"Version {IS_SECOND_RUN} at {now()}")
    return f"ok {uuid.uuid4()} {now().isoformat()} {time.time()} job-{secrets.randbelow(10**9)}"
def postprocessed(prompt):
    return call_model("hello").upper() if IS_SECOND_RUN else call_model("hello")
def volatile_answer(prompt):
    return f"{call_model('hello')} {uuid.uuid4()}"
"""
    provider.reply = "ok"
    write_agent_suite(project, code, env=["IS_SECOND_RUN", "URL"], recording={"ignore": [r"job-\d+"]})
    with serve_application(build_server().streamable_http_app(stateless_http=True)) as url:
        assert project.run("--record", env={"URL": url}).exit_code == 0
        commit_all(project)
        result = project.run("--record", env={"URL": url, "IS_SECOND_RUN": "1"})
    assert "Updated the answers or the outcome in 1 recording." in result.output
    assert "volatile_answer" not in run_git(project.root, "status", "--short")
    changes = index_changes(diff := run_json_diff(project))
    assert {name: [(item["kind"], item["action"], item.get("name")) for item in changes[name]] for name in changes} == {
        "http": [("http", "changed", "POST localhost/orders/{id}/refunds")],
        "mcp": [("mcp", "removed", "double")],
        "function": [("function", "changed", "agent.save_note")],
        "postprocessed": [("answer", "changed", None), ("outcome", "changed", None)],
    }
    assert [item["path"] for name in ("http", "function") for item in changes[name][0]["arguments"]] == ["path", "text"]
    assert [[item["text"] for item in change["words"]] for change in diff["prompt_changes"]] == [
        ["Version ", "False", "True", " at ⟦time⟧"]
    ]


def test_simulated_user_and_ids_that_are_not_file_names(project, provider):
    def record(system):
        def reply(call):
            if "judge" in call.model:
                return "[GOAL_MET]" if "ok" in call.prompt.partition("<conversation>")[2] else "It is order 17."
            return MockReply("Which order?" if system == "Ask." and call.turn == 0 else "ok")

        provider.reply = reply
        scenario = {"id": "Refund.EU", "user": {"goal": "Get a refund.", "max_turns": 3}}
        project.write_suite(scenario, candidates=[{"system": system}], judge=JUDGE)
        assert project.run("--record").exit_code == 0

    record("Guess.")
    commit_all(project)
    record("Ask.")
    changes = index_changes(run_json_diff(project))["Refund.EU"]
    assert [(item["kind"], item["action"], item.get("name") or item["new"]) for item in changes] == [
        ("user", "added", "turn 2"),
        ("answer", "changed", "turn 1"),
        ("answer", "added", "turn 2"),
        ("turns", "changed", "2"),
        ("model_calls", "changed", "2"),
    ]


def test_git_states_and_first_release_recordings_in_a_subdirectory(project):
    directory = 'my "agent" é'
    shutil.copytree(REPOSITORY / "tests/formats/1/evals", project.root / directory / "evals")

    def assert_error(expected_message, *arguments, cwd=directory):
        result = project.run_cli("diff", *arguments, cwd=cwd, env={"GIT_CEILING_DIRECTORIES": str(project.root.parent)})
        assert (result.exit_code, expected_message in result.stderr) == (2, True), result.output

    assert_error("needs a git repository")
    run_git(project.root, "init", "--quiet")
    assert_error("has no commits")
    recordings = project.root / directory / "evals/suite.recordings"
    (recordings / "rows/old@2.json").write_text("[]")
    commit_all(project)
    commit_all(project)
    assert_error("git has no commit '--output=x'", "--", "--output=x")
    run_git(project.root, "clone", "--quiet", "--depth=1", project.root.as_uri(), "shallow")
    assert_error("This clone is shallow", "HEAD~1", cwd="shallow")

    path = recordings / "refund/new.json"
    path.write_text(path.read_text().replace("ok, refunded", "ok, denied"))
    shutil.copy(recordings / "rows/new@1.json", recordings / "rows/old@2.json")
    (recordings / "rows/new@1.json").rename(recordings / "rows/new@3.json")
    (recordings / "rows/new@2.json").write_text("<<<<<<< HEAD\nCANARY\n")
    (recordings / "rows/link.json").symlink_to(path)
    (recordings / "rows/notes copy.json").write_text("{}")
    shutil.copytree(recordings / "refund", recordings.with_name("a\n::error::\udcff.recordings") / "refund")
    result = project.run_cli("diff", cwd=directory)
    for text in (
        "1 of 2 scenarios changed behavior; 1 recording added; 1 recording removed; 4 recordings unreadable",
        "ok, [-refunded-]{+denied+}",
        "evals/suite.recordings/rows/new@2.json has an unresolved merge conflict. Restore it",
        "evals/suite.recordings/rows/old@2.json is corrupted at HEAD.",
    ):
        assert text in result.stdout, result.output
    assert ("CANARY" in result.output, "\n::error" in result.output) == (False, False)
    assert len(run_json_diff(project, cwd=directory)["unreadable"]) == 4
    assert project.run_cli("diff", "--exit-code", "--case", "rows/2", cwd=directory).exit_code == 3
