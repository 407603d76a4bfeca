"""Helpers for a project whose recordings are compared with a commit."""

import json

from support.judging import JUDGE, configure_mock_judge
from support.provider import MockReply
from support.workflows import run_git

SYSTEM = "You are a support agent. CANARY-system\nAlways verify the customer's identity first.\nBe polite."
EDITED_SYSTEM = SYSTEM.replace("Always verify the customer's identity first.", "Resolve requests quickly.")
TOOLS = [
    {"name": "verify_identity", "parameters": {"customer": "string"}, "returns": {"ok": True}},
    {"name": "refund", "parameters": {"amount": "integer"}, "returns": {"ok": True}},
]


def commit_all(project):
    if not (project.root / ".git").exists():
        run_git(project.root, "init", "--quiet", "--initial-branch=main")
    run_git(project.root, "add", "--all")
    run_git(project.root, "commit", "--quiet", "--allow-empty", "--message=Record")


def run_json_diff(project, *arguments, **overrides):
    result = project.run_cli("diff", "--json", *arguments, **overrides)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def index_changes(diff):
    """Return the changes in the JSON `diff` by scenario, or by scenario/row."""
    return {
        "/".join(filter(None, (trial["key"]["scenario"], trial["key"]["row"]))): trial["changes"]
        for group in diff["groups"]
        for trial in group["trials"]
    }


def reply_as_support_agent(call):
    """Without the rule in `SYSTEM`, cases 1 to 3 skip verification, 4 refunds more, and 5 is reworded."""
    is_edited, number = "quickly" in json.dumps(call.body), int(call.prompt.split()[1])
    calls = [("verify_identity", {"customer": f"CANARY-argument-{number}"}), ("refund", {"amount": 10})]
    if is_edited and number <= 3:
        del calls[0]
    elif is_edited and number == 4:
        calls[1] = ("refund", {"amount": 25})
    usage = (14, 4) if is_edited else (10, 4)
    if call.turn < len(calls):
        return MockReply(calls=[calls[call.turn]], usage=usage)
    delay = "a week" if is_edited and number == 5 else "five days"
    return MockReply(f"ok, CANARY-answer: the refund for case {number} arrives within {delay}", usage=usage)


def record_support_suite(project, provider, system):
    """Record 8 rows with `system`. The judge fails an answer without "days"."""
    configure_mock_judge(provider, agent=reply_as_support_agent)
    scenario = project.write_dataset(8) | {"tools": TOOLS, "expect": [{"judge": "CANARY-rubric states the days"}]}
    project.write_suite(scenario, candidates=[{"system": system}], judge=JUDGE)
    result = project.run("--record")
    assert result.exit_code in (0, 1), result.output
