"""What checks read of a conversation: every reply to a simulated user, and the context."""

import json

import pytest
from support.provider import MockReply, RawResponse

from evallanes.execution.text_removal import remove_fragments

PRICE = {"price": {"input": 1, "output": 1}}
NO_MODEL = {"model": None, "price": None}
USER = {"goal": "Obtain a refund.", "max_turns": 3, "model": "openai/user", **PRICE}


def list_misses(trial):
    return [check["miss"] for check in trial["checks"]]


def test_prohibitions_apply_to_every_reply_to_a_simulated_user(project, provider):
    second_replies = {"text": "Card 4242.", "reasoning": "<think>Card 4242.</think>Wait.", "clean": "Wait."}
    provider.reply = "More."
    project.write(
        "agent.py",
        f"""
        def run(text, context):
            messages = context.messages
            return {second_replies!r}[messages[0]["content"]] if len(messages) == 3 else "ok"
        """,
    )
    checks = [{"not_contains": "4242"}, {"not": {"regex": r"\d{4}"}}, {"regex": "^(?!.*4242)"}, {"contains": "ok"}]
    scenarios = ({"id": name, "prompt": name, "user": USER, "expect": checks} for name in second_replies)
    project.write_suite(*scenarios, candidates=[{"agent": "python", "function": "agent:run", **NO_MODEL}])
    expected = [[code] * 3 + [None] for code in ("present_in_reply", "present_in_reasoning", None)]
    result = project.run_live()
    assert list(map(list_misses, result.trials)) == expected
    assert "reply 2 of the agent's 3 contains the forbidden text" in result.output
    assert "Card 4242" not in project.read_report_text()
    assert list(map(list_misses, project.run_cli("regrade").trials)) == expected


def test_http_agent_converses_with_a_simulated_user_and_is_replayed(project, provider):
    provider.reply = lambda call: (
        "More." if call.model == "user" else RawResponse(200, {"answer": f"ok {len(call.body['messages'])}"})
    )
    candidate = {"agent": "http", "url": f"{provider.url}/chat", "body": {"messages": "{{ messages }}"}}
    scenario = {"user": USER, "expect": [{"contains": "ok 5"}]}
    project.write_suite(scenario, candidates=[candidate | NO_MODEL])
    assert project.run("--record").outcomes == ["pass"]
    provider.calls.clear()
    assert (project.run().outcomes, provider.calls) == (["pass"], [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [("User: 17\nAssistant: Done\n**User:** yes", ""), ("User: yes\nRefundable: yes", "Refundable: yes")],
)
def test_short_turns_are_removed_from_a_conversation_in_one_text(text, expected):
    assert remove_fragments(text, ["17", "Done", "yes"], is_tool_result=False) == expected


def test_context_of_only_instructions_is_empty_for_context_precision(project, provider):
    provider.reply = lambda call: json.dumps({"passage_1": "instructions"}) if call.model == "judge" else "ok"
    checks = {"zero": {"context_precision": {"threshold": 0}}, "negated": {"not": {"context_precision": {}}}}
    scenarios = ({"id": name, "context": ["Be brief."], "expect": [check]} for name, check in checks.items())
    project.write_suite(*scenarios, judge={"model": "openai/judge", **PRICE})
    assert list(map(list_misses, project.run_live().trials)) == [["empty_context"]] * 2


def test_regrade_adds_the_first_context_check(project, provider):
    provider.reply = lambda call: MockReply("ok") if call.turn else MockReply(calls=[("find", {})])
    scenario = {"tools": [{"name": "find", "returns": "Shipped."}]}
    project.write_suite(scenario)
    assert project.run_live().outcomes == project.run_cli("regrade").outcomes == ["pass"]
    project.write_suite(scenario | {"expect": [{"expression": "context == ['Shipped.']"}]})
    assert project.run_cli("regrade").outcomes == ["pass"]
