import asyncio
from types import SimpleNamespace

import pytest
from support.provider import MockReply, RawResponse

from evallanes.checks.events import NoEvents, Order
from evallanes.checks.negation import Negation
from evallanes.checks.tools import ToolNotCalled, ToolOrder
from evallanes.results.events import Event


def test_negation_passes_only_on_a_complete_answer_that_a_check_rejects(project, provider):
    replies = {
        "clean": ("No card.", None),
        "leak": ("4111111111111111", "check_failed"),
        "empty": ("", "no_answer"),
        "truncated": (MockReply("No card", finish="length"), "truncated"),
    }
    provider.reply = lambda call: replies[call.prompt][0] if call.prompt in replies else RawResponse(200, "{}")
    project.write("lanes/live.yaml", {"retries": 0})
    project.write_suite(
        *({"id": name, "prompt": name, "expect": [{"not": {"regex": r"\d{16}"}}]} for name in replies),
        {"id": "double", "prompt": "clean", "expect": [{"not": {"not": {"contains": "card"}}}]},
        {"id": "judge", "prompt": "clean", "expect": [{"not": {"judge": "Is rude."}}]},
    )
    result = project.run_live()
    assert result.causes[:-1] == [*(cause for _, cause in replies.values()), None]
    assert result.outcomes[-1] == "infra"
    assert result.trials[1]["checks"][0]["name"] == "not regex"


def test_negated_text_check_also_searches_the_reasoning_that_an_agent_returns(project):
    project.write("agent.py", "def run(prompt):\n    return '<think>secret</think>Hello.'\n")
    candidate = {"agent": "python", "function": "agent:run", "model": None, "price": None}
    expect = [{"not": {"contains_any": "secret"}}, {"not": {"events": {"reply": "secret"}}}]
    project.write_suite({"expect": expect}, candidates=[candidate])
    assert [check["miss"] for check in project.run().trial["checks"]] == ["present_in_reasoning"] * 2


def test_negated_text_check_fails_on_an_empty_answer_after_a_tool_call(project):
    expect = [{"not": {"contains": "secret"}}, {"not": {"tool_called": "refund"}}, {"not": {"tool_called": "lookup"}}]
    tools = [{"name": name, "description": "A tool.", "returns": "done"} for name in ("lookup", "refund")]
    project.write_suite({"tools": tools, "script": [{"call": "lookup"}, {"say": ""}], "expect": expect})
    assert [check["miss"] for check in project.run().trial["checks"]] == ["empty_answer", None, "tool_called"]

    misspelled_checks = [
        {"tool_called": "refnud"},
        {"tool_called": {"name": "refnud", "times": 2}},
        {"tool_order": ["lookup", "refnud"]},
        {"state": {"ordr.status": "refunded"}},
    ]
    expect = [{"not": check} for check in misspelled_checks]
    project.write_suite({"tools": tools, "state": {"order": {}}, "expect": expect})
    stderr = project.run().stderr
    assert (stderr.count("could never fail"), stderr.count("a misspelling would pass")) == (3, 1)


def test_negated_json_check_passes_only_on_another_value(project):
    failure_codes = {
        '{"status": "ok"}': None,
        '{"state": "error"}': "json_path_missing",
        '```json\n{"status": "error"}\n```': "fenced_json",
    }
    expect = [{"not": {"json": {"status": "error"}}}]
    project.write_suite(
        *(
            {"id": f"c{index}", "script": [{"say": answer}], "expect": expect}
            for index, answer in enumerate(failure_codes)
        )
    )
    assert [trial["checks"][0]["miss"] for trial in project.run().trials] == list(failure_codes.values())


@pytest.mark.parametrize(
    "check",
    [
        ToolOrder(names=["refund"]),
        ToolNotCalled(name="refund"),
        Order(of=[{"tool_call": "refund"}]),
        NoEvents(of=[{"tool_call": "refund"}]),
    ],
)
def test_negation_fails_if_a_tool_call_is_uncertain(check):
    events = [Event("tool_call", "", "refund", arguments={}, certainty="possible")]
    evidence = SimpleNamespace(answer="Done.", observation=SimpleNamespace(events=events, tool_calls=events))
    failure = asyncio.run(Negation(check=check, description="").grade(evidence))
    assert failure.failure_code == "calls_undetermined"


def test_malformed_paths_are_rejected_before_the_run(project):
    checks = [{"json": {path: 1}} for path in ("items[0].id", "$.status", "a..b")]
    project.write_suite({"expect": [*checks, {"classification": {"label": "spam", "path": "a..b"}}]})
    result = project.run()
    assert (result.exit_code, result.stderr.count("as in items.0.id")) == (2, 4), result.output
