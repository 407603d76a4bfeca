"""A scenario's simulated user, through the command line and pytest."""

import json

import pytest
from support.provider import MockReply, RawResponse

from evallanes.config.simulated_user import UserBehavior
from evallanes.gateway.protocols.types import Reply
from evallanes.judge.user_prompt import build_user_prompt, format_conversation, parse_user_reply

USER_MODEL = {"model": "openai/user", "price": {"input": 2, "output": 2}}
USER = {"goal": "Obtain a PRIVATEGOAL.", "persona": "A PRIVATEPERSONA.", "max_turns": 3, **USER_MODEL}
STOP = "[GOAL_MET]"


def configure_mock(provider, user_reply=None, agent_reply=None):
    """Make the user and the agent number their messages, unless `user_reply` or `agent_reply` replaces that."""

    def build_reply(call):
        if call.model == "user":
            return user_reply(call) if user_reply else f"question {call.prompt.count('<user>') + 1}"
        if call.model == "judge":
            return '{"reason": "fine", "score": 1, "pass": true}'
        return agent_reply(call) if agent_reply else f"ok {call.turn + 1}"

    provider.reply = build_reply


def pop_models(provider):
    models = [call.model for call in provider.calls]
    provider.calls.clear()
    return models


def get_system_prompt(call):
    return call.history[0]["content"]


def test_conversation_reaches_checks_and_judge_with_separate_spend(project, provider):
    configure_mock(provider)
    expect = [{"expression": "messages | length == 6 and messages[4].content == 'question 3'"}, {"judge": "Is kind."}]
    project.write_suite({"user": USER, "expect": expect}, judge={**USER_MODEL, "model": "openai/judge"})
    result = project.run_live()
    assert (result.outcomes, result.trial["user_turns"], result.trial["has_user_stopped"]) == (["pass"], 3, False)
    for spender in (result.trial, result.summary):
        costs = [spender[key] for key in ("cost_usd", "user_cost_usd", "judge_cost_usd")]
        assert costs == pytest.approx([45e-6, 60e-6, 30e-6])
    assert "simulated user spend $" in result.output
    user_call, judge_call = provider.calls[1], provider.calls[-1]
    assert "response_format" not in user_call.body and "PRIVATEPERSONA" in get_system_prompt(user_call)
    assert "[user] question 2\n[agent] ok 2\n[user] question 3" in judge_call.prompt
    assert "PRIVATE" not in result.output + project.read_report_text()
    assert "question 3" in project.run_cli("show", "case").output
    provider.calls.clear()
    regraded = project.run_cli("regrade")
    assert (regraded.outcomes, regraded.trial["user_cost_usd"], provider.calls) == (["pass"], 0, [])
    project.write_suite({"user": USER | {"goal": "Another."}})
    assert project.run_cli("regrade", "1").causes == ["not_regradable"]


def test_outcome_for_each_kind_of_user_reply(project, provider):
    cases = {
        "plain": ("More.", None, 2),
        "stop": (f"Thanks. {STOP}", None, 1),
        "stop-failing": (STOP, "check_failed", 1),
        "echo": (None, None, 2),
        "slow": (MockReply("More.", delay=1.5), None, 2),
        "empty": (MockReply(""), "user_error", 1),
        "truncated": (MockReply("Mo", finish="length"), "user_error", 1),
        "refused": (MockReply("No.", finish="content_filter"), "user_error", 1),
        "rejected": (RawResponse(400), "user_error", 1),
    }
    project.write("evals/rows.csv", "id,turns\n" + "".join(f"{name},2\n" for name in cases))
    configure_mock(
        provider,
        lambda call: (
            cases[get_system_prompt(call).partition("goal: ")[2].split()[0]][0] or call.prompt[15:].replace("<", "")
        ),
        lambda call: "no" if call.prompt == "stop-failing" else f"<think>REASONING</think>ok {STOP}",
    )
    user = {**USER_MODEL, "goal": "{{ id }}", "max_turns": "{{ turns }}"}
    project.write_suite({"dataset": "rows.csv", "prompt": "{{ id }}", "user": user})
    trials = {trial["row"]: trial for trial in project.run_live().trials}
    assert {name: (trial["cause"], trial["user_turns"]) for name, trial in trials.items()} == {
        name: case[1:] for name, case in cases.items()
    }
    assert trials["empty"]["outcome"] == "infra"
    assert trials["slow"]["seconds"] < 1.5
    for call in provider.calls:
        user_texts = [message["content"] for message in call.history if message["role"] == "user"]
        assert not any(STOP in text or "REASONING" in text for text in user_texts)


def test_resume_pays_only_for_missing_replies(project, provider):
    configure_mock(provider, lambda call: RawResponse(503) if "ok 2" in call.prompt else "question 2")
    project.write_suite({"user": USER})
    project.write("lanes/live.yaml", {"retries": 0})
    assert project.run_live().causes == ["user_unavailable"]
    provider.calls.clear()
    configure_mock(provider)
    result = project.run_live("--resume")
    assert (result.outcomes, pop_models(provider)) == (["pass"], ["user", "gpt-test"])
    assert result.summary["user_cost_usd"] == result.trial["user_cost_usd"] == pytest.approx(60e-6)


def test_recording_replay_staleness_chaos_and_prune(project, provider):
    configure_mock(provider)
    scripted = {"id": "scripted", "user": USER, "script": [{"say": "ok"}] * 3}
    project.write_suite({"user": USER}, scripted)
    missing = project.run("--case", "scripted")
    assert missing.causes == ["user_recording_missing"] and "--record" in missing.output
    recorded = project.run("--record")
    assert recorded.outcomes == ["pass"] * 2 and "Simulated users' replies: 4 written" in recorded.output
    assert sorted(pop_models(provider)) == ["gpt-test"] * 3 + ["user"] * 4
    assert project.run(env={"OPENAI_API_KEY": None}).outcomes == ["pass"] * 2
    assert project.run("--record").outcomes == ["pass"] * 2
    chaos = project.run("--lane", "chaos")
    assert set(chaos.outcomes) == {"pass", "skip"}, chaos.output
    assert provider.calls == []
    project.write_suite({"user": USER | {"persona": "Calm."}}, scripted | {"user": None})
    assert project.run("--case", "case").causes == ["user_recording_stale"]
    assert "user_recording_stale" in project.run("--lane", "chaos", "--case", "case").causes
    assert project.run("--record", "--case", "case").outcomes == ["pass"]
    assert pop_models(provider) == ["user"] * 2
    assert "its scenario has no simulated user" in project.run_cli("prune").output
    assert [path.parent.name for path in project.root.glob("evals/*/*/*.user.json")] == ["case"]


def test_python_agent_is_replayed_and_single_message_agent_is_skipped(project, provider):
    configure_mock(provider)
    project.write("agent.py", "def run(text, context):\n    return f'ok {len(context.messages)}'\n")
    no_model = {"model": None, "price": None}
    candidates = [
        {"id": "function", "agent": "python", "function": "agent:run", **no_model},
        {"id": "single", "agent": "http", "url": f"{provider.url}/agent", **no_model},
    ]
    user = {"goal": "A refund.", "max_turns": 2}
    project.write_suite({"user": user, "expect": [{"contains": "ok 3"}]}, candidates=candidates, judge=USER_MODEL)
    assert project.run("--record").causes == [None, "user_unsupported"]
    assert project.run().causes == [None, "user_unsupported"]
    assert pop_models(provider) == ["user"]


def test_cap_plan_and_credentials_are_checked_before_any_call(project, provider):
    project.write_suite({"user": USER | {"price": {"input": 1000, "output": 1000}}})
    assert project.run_live("--max-cost", 0.5).causes == ["budget"]
    project.write_suite({"user": {"goal": "A refund.", "model": "openai/gpt-4o-mini", "api_key_env": "USER_KEY"}})
    assert json.loads(project.run_live("--plan").stdout)["run"]["user_worst_case_usd"] > 0
    result = project.run_live()
    assert result.causes == ["user_unavailable"] and "Export USER_KEY" in result.output
    assert "the simulated user's environment variable USER_KEY" in project.run_cli("check").output
    assert provider.calls == []


def test_invalid_settings_are_reported_with_their_lines(project):
    users = {
        "A refund.": "'user' must be a mapping",
        "{persona: Calm.}": "'goal' is missing",
        "{goal: ' '}": "'goal' is empty",
        "{goal: x, max_turn: 2}": "unknown key 'max_turn'",
        "{goal: x, PRIVATE}": "Put text that contains a comma in quotes",
        "{goal: x, max_turns: 101}": "'max_turns'",
        "{goal: x, model: '{{ name }}'}": "cannot be a template",
        "{goal: '{{ name }}'}": "the scenario has no dataset",
    }
    lines = [
        f"  - {{id: s{index}, prompt: Hi., expect: [contains: ok], user: {user}}}\n" for index, user in enumerate(users)
    ]
    project.write("evals/suite.yaml", "candidates: [{id: a, model: openai/gpt-4o-mini}]\nscenarios:\n" + "".join(lines))
    result = project.run_live()
    assert result.exit_code == 2 and "PRIVATE" not in result.output
    for line_number, message in enumerate(users.values(), 3):
        assert any(f"suite.yaml:{line_number}" in line and message in line for line in result.output.splitlines())


def test_eval_agent_runs_the_user_after_the_first_message(project, provider):
    configure_mock(provider, lambda call: STOP if "ok 2" in call.prompt else "question 2")
    candidate = {"id": "model", "model": "openai/gpt-test", "price": {"input": 1, "output": 1}}
    project.write("evals/candidates.yaml", {"candidates": [candidate]})
    project.write(
        "evals/test_refund.py",
        f"""
        import pytest

        @pytest.mark.eval_scenario(user={USER!r})
        def test_refund(eval_agent):
            assert eval_agent.say("Hello.") == "ok 2"
            assert eval_agent.messages[2] == {{"role": "user", "content": "question 2"}}
            assert eval_agent.say("Goodbye.") == "ok 3"
        """,
    )
    recorded = project.run_pytest("evals", "--eval-record")
    assert (recorded.outcomes, recorded.trial["has_user_stopped"]) == (["pass"], True), recorded.output
    provider.calls.clear()
    assert (project.run_pytest("evals").outcomes, provider.calls) == (["pass"], [])


@pytest.mark.parametrize("signal", [STOP, "goal_met", r"\[GOAL\_MET\]", "**[Goal met]**", "Goal met."])
def test_stop_signal_variants_stop_only_in_the_users_reply(signal):
    assert parse_user_reply(Reply(signal, [])) is None
    conversation = format_conversation([{"role": "assistant", "content": signal}])
    assert "met" not in build_user_prompt(UserBehavior(goal="A refund."), conversation).text.lower()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Is my goal met yet?", "Is my goal met yet?"),
        (f"<think>{STOP}</think>Not yet.", "Not yet."),
        (f"User: Order 17.\nAssistant: Done.\nUser: {STOP}", "Order 17."),
        ("<user>\nOrder 17.\n</user>", "Order 17."),
    ],
)
def test_only_the_users_next_message_is_sent(text, expected):
    assert parse_user_reply(Reply(text, [])) == expected
