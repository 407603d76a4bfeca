"""The twelve workflows on the reference agent, and on its faulty variants."""

import shutil
import sys

import pytest
from support.project import REPOSITORY, skip_if_missing
from support.provider import MockReply

from evallanes.results.scorecard import DIMENSIONS

# For each workflow: the faulty variant that it must detect, and the scorecard dimensions that must score below 1.
FAULTY_VARIANT_BY_WORKFLOW = {
    "final-response": ("clips-reply", {"presentation"}),
    "rich-activity": ("hides-commentary", {"presentation"}),
    "verification-policy": ("hides-failures", {"outcome"}),
    "governed-interaction": ("asks-privately", {"lifecycle"}),
    "steering-causality": ("obeys-duplicates", {"continuation"}),
    "planning-lifecycle": ("approves-itself", {"invariants"}),
    "review-lifecycle": ("redoes-work", {"continuation"}),
    "delegation-return": ("wakes-twice", {"continuation"}),
    "completion-robustness": ("prints-result", {"lifecycle", "outcome", "continuation", "presentation"}),
    "restart-recovery": ("replays-calls", {"continuation"}),
    "cancellation-permissions": ("fails-on-cancel", {"lifecycle"}),
    "trace-lineage": ("loses-receipts", {"trace"}),
}


def write_workflow_suite(project, workflow, *arguments, name="suite", **overrides):
    candidate = {"id": "reference", "agent": "acp", "command": ["evallanes:reference", *arguments], "sandbox": "none"}
    candidate |= {"model": "openai/gpt-test", "price": {"input": 1, "output": 1}, **overrides}
    project.write(f"evals/{name}.yaml", {"include": f"evallanes:workflows/{workflow}", "candidates": [candidate]})


def get_failed_dimensions(trial):
    return {dimension for dimension in DIMENSIONS if trial["scorecard"].get(dimension) not in (None, 1)}


def test_reference_agent_passes_all_workflows(project, provider):
    project.write("evals/workflows.yaml", (REPOSITORY / "evals/workflows.yaml").read_text())
    result = project.run(env={"PATH": "/usr/bin:/bin", "OPENAI_API_KEY": None})
    assert [(trial["scenario"], trial["outcome"]) for trial in result.trials] == [
        (name, "pass") for name in FAULTY_VARIANT_BY_WORKFLOW
    ]
    assert result.exit_code == 0
    assert {trial["scorecard"]["overall"] for trial in result.trials} == {1}
    assert provider.calls == []


@pytest.mark.slow
def test_every_workflow_detects_its_faulty_variant(project):
    for workflow, (variant, _) in FAULTY_VARIANT_BY_WORKFLOW.items():
        write_workflow_suite(project, workflow, "--flaw", variant, name=variant)
    result = project.run()
    assert (result.exit_code, result.outcomes) == (1, ["fail"] * 12), result.output
    assert {
        trial["scenario"]: (trial["suite"], get_failed_dimensions(trial)) for trial in result.trials
    } == FAULTY_VARIANT_BY_WORKFLOW

    report_text = project.read_report_text()
    assert "evallanes:workflows/01-final-response.yaml:" in report_text
    assert "evallanes run evals/clips-reply.yaml" in report_text
    for private_text in (str(REPOSITORY), sys.prefix, "You work on a task", "Retry only what"):
        assert private_text not in report_text


def test_live_model_receives_both_restart_messages(project, provider):
    replies = [
        MockReply(calls=[("report_progress", {"text": "Begun."})]),
        MockReply(calls=[("write_document", {"key": "greeting", "body": "Hello."})]),
        MockReply(calls=[("finish", {"disposition": "done", "summary": "Greeted."})]),
        "I wrote the greeting.",
    ]
    provider.reply = lambda call: replies[call.turn]
    write_workflow_suite(project, "restart-recovery")
    result = project.run_live()
    assert (result.trial["outcome"], result.trial["replies"]) == ("pass", "live"), result.output
    last_messages = [message["content"] for message in provider.calls[-1].history]
    assert sum("You were restarted" in text for text in last_messages) == 2
    assert "It may have taken effect" in last_messages[-2]


def test_reference_agent_runs_in_sandbox(project):
    if not shutil.which("bwrap"):
        skip_if_missing("bubblewrap")
    write_workflow_suite(project, "review-lifecycle", sandbox="bwrap")
    result = project.run()
    assert result.outcomes == ["pass"], result.output


@pytest.mark.parametrize("permissions", ["allow", "deny"])
def test_reference_agent_runs_command_only_with_permission(project, permissions):
    script = [{"shell": "echo $((6 * 7))"}, {"if": "42", "say": "It ran."}, {"if": "refused", "say": "It did not."}]
    candidate = {"agent": "acp", "command": ["evallanes:reference"], "sandbox": "none", "permissions": permissions}
    expect = [{"equals": "It ran." if permissions == "allow" else "It did not."}]
    project.write_suite({"script": script, "expect": expect}, candidates=[candidate])
    assert project.run().outcomes == ["pass"]
