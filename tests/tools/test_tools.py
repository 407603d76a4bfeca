"""Static, sequenced and Python tools, for the built-in agent and over MCP."""

import json
import re
import sys
from pathlib import Path

from support.coding_agents import load_transcripts
from support.project import REPOSITORY

TOOL_MODULE = """
import os, time

def refund(call, order):
    if order in call.state["refunded"]:
        call.fail("Already refunded.")
    call.state["refunded"].append(order)
    call.emit("refunded", f"order {order}", order=order)
    return {"count": len(call.state["refunded"])}

async def ledger(call):
    return call.state["refunded"]

def crashes(call): raise RuntimeError("SECRET-DETAIL")
def exits(call): os._exit(1)
def hangs(call): time.sleep(600)
def returns_set(call): return {1}
def emits_unlisted(call): call.emit("surprise")
"""
REFUND_TOOL = {"name": "refund", "parameters": {"order": "integer"}, "function": "shop.py:refund", "raises": "refunded"}
LEDGER_TOOL = {"name": "ledger", "function": "shop.py:ledger"}
FLAKY_TOOL = {"name": "flaky", "sequence": [{"error": "Busy."}, {"returns": "first"}, {"returns": "last"}]}


def build_script(*calls):
    return [*({"call": call} for call in calls), {"say": "ok"}]


def get_tool_results(transcript):
    return [
        (event.get("failed", False), event["text"]) for event in transcript["events"] if event["kind"] == "tool_result"
    ]


def test_tool_results_are_returned_to_builtin_agent(project):
    project.write("evals/shop/shop.py", TOOL_MODULE)
    project.write("evals/shop/tools.yaml", [REFUND_TOOL, LEDGER_TOOL])
    calls = [
        {"refund": arguments}
        for arguments in ({"order": 1}, {"order": 1}, {"order": "x"}, {"order": 2, "undeclared": 1})
    ]
    project.write_suite(
        {
            "id": "stateful",
            "repeats": 3,
            "state": {"refunded": []},
            "tools": "shop/tools.yaml",
            "script": build_script(*calls, "ledger"),
            "expect": [{"state": {"refunded": [1, 2]}}, {"count": {"of": "refunded", "exactly": 2}}],
        },
        {
            "id": "sequenced",
            "tools": [FLAKY_TOOL | {"raises": "progress", "sets": {"job": {"done": True}}}, "shop/tools.yaml"],
            "state": {"job": {"id": 7}},
            "script": build_script(*["flaky"] * 4, "absent"),
            "expect": [{"count": {"of": "progress", "exactly": 3}}, {"state": {"job.done": True, "job.id": 7}}],
        },
        {
            "id": "stepped",
            "prompt": None,
            "state": {"refunded": []},
            "tools": [{"name": "ask", "raises": "question"}, "shop/tools.yaml"],
            "steps": [{"say": "Go."}, {"answer": "Nine.", "sets": {"refunded": [9]}}],
            "script": build_script("ask") + build_script("ledger"),
            "expect": [{"order": ["question", "answer", {"tool_result": "ledger", "text": "[9]"}]}],
        },
    )
    result = project.run()
    assert result.outcomes == ["pass"] * 5, result.output
    transcripts = load_transcripts(project, "scenario")
    assert get_tool_results(transcripts["stateful"]) == [
        (False, '{"count": 1}'),
        (True, "Already refunded."),
        (True, "Error: invalid arguments: $.order: 'x' is not of type 'integer'"),
        (False, '{"count": 2}'),
        (False, "[1, 2]"),
    ]
    assert get_tool_results(transcripts["sequenced"]) == [
        (True, "Busy."),
        *((False, text) for text in ("first", "last", "last")),
        (True, "Error: there is no tool named absent."),
    ]


def test_broken_tool_ends_trial_without_scoring_agent(project):
    project.write("evals/shop.py", TOOL_MODULE)
    names = ["crashes", "exits", "hangs", "returns_set", "emits_unlisted"]
    tools = [{"name": name, "function": f"shop.py:{name}", "timeout": 1 if name == "hangs" else 60} for name in names]
    project.write_suite(*({"id": name, "tools": tools, "script": build_script(name)} for name in names))
    result = project.run(env={"CI": "1"})
    assert (result.exit_code, result.causes) == (1, ["tool_broken"] * 5)
    assert {(trial["requests"], trial.get("scorecard")) for trial in result.trials} == {(1, None)}
    assert "SECRET-DETAIL" not in result.output + project.read_report_text()


def test_invalid_tools_are_all_reported_together(project):
    project.write("evals/shop.py", TOOL_MODULE)
    project.write("evals/more.yaml", [{"name": "a"}, {"name": "b", "retruns": 1}])
    tools_by_error = {
        "has both 'returns' and 'function'": [LEDGER_TOOL | {"returns": 1}],
        "'shop.py:absent' cannot be used": [{"name": "a", "function": "shop.py:absent"}],
        "'shop.py:refund' cannot be used": [{"name": "a", "function": "shop.py:refund"}],
        "the schema is not valid": [{"name": "a", "parameters": {"n": {"type": "invalid"}}}],
        "only the harness can raise": [{"name": "a", "raises": "approval"}],
        "names a file that does not exist": "nowhere.yaml",
        "evals/more.yaml:3: unknown key 'retruns'": "more.yaml",
        "evals/more.yaml:1: duplicate tool 'a'": [{"name": "a"}, "more.yaml"],
    }
    project.write_suite(
        *({"id": f"case{index}", "tools": tools} for index, tools in enumerate(tools_by_error.values()))
    )
    result = project.run()
    assert result.exit_code == 2
    assert [message for message in tools_by_error if message not in result.output] == [], result.output


def test_official_mcp_client_lists_and_calls_tools(project):
    project.write("evals/shop.py", TOOL_MODULE)
    calls = [["refund", {"order": 1}], ["refund", {}], ["flaky", None], ["absent", {}], ["ledger", {}]]
    command = [sys.executable, str(Path(__file__).with_name("mcp_agent.py"))]
    project.write_suite(
        {
            "prompt": json.dumps(calls),
            "script": [],
            "state": {"refunded": []},
            "tools": [REFUND_TOOL, LEDGER_TOOL, FLAKY_TOOL],
            "expect": [{"tool_order": [name for name, _ in calls]}, {"state": {"refunded": [1]}}],
        },
        candidates=[{"agent": "command", "command": command, "sandbox": "none"}],
    )
    result = project.run()
    assert (result.trial["outcome"], result.trial["tool_calls"]) == ("pass", 5), result.output
    assert load_transcripts(project)["model"]["answer"].splitlines() == [
        "tools: refund ledger flaky",
        'result: {"count": 1}',
        "error: Error: invalid arguments: $: 'order' is a required property",
        "error: Busy.",
        "rejected: absent",
        "result: [1]",
    ]


def test_tools_guide_example_passes(project):
    suite, function = re.findall(r"```\w+\n(.*?)```", (REPOSITORY / "docs/guides/tools.md").read_text(), re.DOTALL)
    project.write("evals/shop.py", function)
    project.write("evals/shop.yaml", "candidates: [{id: model, model: openai/gpt-test}]\n" + suite)
    assert project.run().outcomes == ["pass"]
