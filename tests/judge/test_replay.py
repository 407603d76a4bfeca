"""Verdicts are recorded once and replayed without an API key."""

from support.judging import (
    JUDGE,
    configure_mock_judge,
    extract_tag,
    index_trials_by_case,
    is_judge_call,
    pop_call_counts,
)
from support.minimal_agent import BOT

OFFLINE_ENV = {"OPENAI_API_KEY": None, "CI": "1"}


def write_judged_suite(project, rubric="Says ok", scripted_answer="ok, scripted"):
    project.write_suite(
        {"id": "recorded", "expect": [{"judge": rubric}, {"judge": "Says Hello."}]},
        {"id": "scripted", "script": [{"say": scripted_answer}], "expect": [{"judge": "Says scripted"}]},
        judge=JUDGE,
    )


def test_verdicts_are_recorded_separately_from_agent_and_fail_closed(project, provider):
    write_judged_suite(project)
    configure_mock_judge(provider)
    missing = project.run(env=OFFLINE_ENV)
    assert (missing.exit_code, missing.causes) == (1, ["recording_missing", "judge_recording_missing"])

    assert project.run("--record").outcomes == ["pass", "pass"]
    assert "ok, scripted" in [extract_tag(call, "answer") for call in provider.calls if is_judge_call(call)]
    assert pop_call_counts(provider) == (1, 3)
    replayed = project.run(env=OFFLINE_ENV)
    assert (replayed.exit_code, replayed.summary["judge_cost_usd"], replayed.summary["judge"]) == (0, 0, None)
    chaos = project.run_pytest(
        "evals", "--eval-lane", "chaos", "--eval-fault", "rate_limit,server_error", env=OFFLINE_ENV
    )
    assert (chaos.exit_code, chaos.outcomes) == (0, ["pass"] * 4)

    write_judged_suite(project, rubric="Says nonsense", scripted_answer="ok, scripted and edited")
    stale = project.run("--lane", "chaos", "--fault", "rate_limit", env=OFFLINE_ENV)
    assert (stale.exit_code, stale.causes) == (1, ["judge_recording_stale"] * 2)
    assert "nonsense" not in stale.output
    assert pop_call_counts(provider) == (0, 0)

    write_judged_suite(project, rubric="Says ok,", scripted_answer="ok, scripted and edited")
    rerecorded = project.run("--record")
    assert (pop_call_counts(provider), rerecorded.outcomes) == ((0, 2), ["pass", "pass"])
    assert "2 written; 1 already current" in rerecorded.output
    assert project.run("--case", "scripted", "--repeats", 2, env=OFFLINE_ENV).outcomes == ["pass", "pass"]


def test_fault_that_changes_answer_is_skipped_unless_rubric_also_changed(project, provider):
    def write_rubric(rubric):
        scenario = {"script": [{"say": "ok"}]}
        project.write_suite(
            scenario | {"id": "kept", "expect": [{"judge": "Says ok"}]},
            scenario | {"id": "edited", "expect": [{"judge": rubric}]},
            candidates=[{"agent": "python", "function": "bot:run", "workers": 1}],
            judge=JUDGE,
        )

    project.write("bot.py", BOT)
    configure_mock_judge(provider)
    write_rubric("Says ok")
    project.run("--record")
    write_rubric("Clearly says ok")
    result = project.run("--lane", "chaos", "--fault", "server_error", env=OFFLINE_ENV)
    assert (result.outcomes, result.causes) == (["skip", "fail"], ["fault_changed_answer", "judge_recording_stale"])


def test_invalid_verdict_is_requested_again_without_calling_agent(project, provider):
    project.write("evals/candidates.yaml", {"judge": JUDGE, "candidates": [{"id": "m", "model": "openai/gpt-5-mini"}]})
    project.write(
        "evals/test_kind.py",
        """
        import pytest

        @pytest.mark.eval_scenario(expect=[{"judge": "Says Second."}])
        def test_two_turns(eval_agent):
            eval_agent.say("First.")
            eval_agent.say("Second.")
        """,
    )

    def build_agent_reply(call):
        return f"You said {call.history[-1]['content']}"

    configure_mock_judge(provider, lambda call: "I am unsure.", build_agent_reply)
    assert project.run_pytest("evals", "--eval-lane", "live", "--eval-record").causes == ["grader_error"]
    assert (extract_tag(provider.calls[-1], "task"), extract_tag(provider.calls[-1], "transcript").count("[user]")) == (
        "First.",
        2,
    )
    assert pop_call_counts(provider) == (2, 1)
    configure_mock_judge(provider, agent=build_agent_reply)
    result = project.run_pytest("evals", "--eval-lane", "live", "--eval-record")
    assert (index_trials_by_case(result)["test_two_turns"]["outcome"], pop_call_counts(provider)) == ("pass", (0, 1))
