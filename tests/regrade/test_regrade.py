"""`evallanes regrade`."""

import json

from support.judging import JUDGE, configure_mock_judge, index_trials_by_case, pop_call_counts
from support.provider import MockReply, RawResponse

TOOL = {"name": "close", "description": "Close it.", "parameters": {}, "returns": "done", "sets": {"status": "closed"}}


def write_suite_version(project, *, is_edited):
    def select_value(before, after):
        return after if is_edited else before

    project.write("evals/rows.csv", f"id,text,note\nedited,{select_value(1, 2)},1\nannotated,1,{select_value(1, 2)}\n")
    project.write_suite(
        {
            "id": "fixed",
            "expect": [{"contains": select_value("absent", "ok")}, {"max_tokens": 15}, {"max_cost_usd": 1}],
        },
        {"id": "expensive", "expect": [{"max_cost_usd": select_value(1, 0.00001)}]},
        {"id": "judged", "expect": [{"judge": "Says ok"}, *select_value([], [{"judge": "Says goodbye"}])]},
        {
            "id": "stateful",
            "tools": [TOOL],
            "expect": [select_value({"tool_called": "close"}, {"state": {"status": "closed"}})],
        },
        {"id": "reworded", "prompt": select_value("Hello.", "Hello?")},
        {"id": "steps", "prompt": None, "steps": [{"say": "Hello."}, {"say": select_value("More.", "Less.")}]},
        {"id": "files", "expect": [select_value({"contains": "ok"}, {"file_contains": {"a.txt": "ok"}})]},
        {
            "id": "tool-added",
            "tools": select_value(None, [TOOL]),
            "expect": [select_value({"contains": "ok"}, {"tool_not_called": "close"})],
        },
        {"id": "workspace", "dataset": "rows.csv", "files": {"a.txt": "{{ text }}"}},
        {"id": "truncated", "prompt": "truncated"},
        {"id": "rejected", "prompt": "rejected"},
        {"id": select_value("removed", "added")},
        candidates=[{"model": select_value("openai/gpt-test", "openai/gpt-next"), "sandbox": "none"}],
        judge=JUDGE,
    )


def build_agent_reply(call):
    if call.body.get("tools") and not call.turn:
        return MockReply(calls=[("close", {})])
    return {"truncated": MockReply("ok", finish="length"), "rejected": RawResponse(400)}.get(call.prompt, "ok")


def test_changed_checks_are_applied_without_agent_calls(project, provider):
    write_suite_version(project, is_edited=False)
    configure_mock_judge(provider, agent=build_agent_reply)
    assert index_trials_by_case(project.run_live())["fixed"]["outcome"] == "fail"
    pop_call_counts(provider)
    write_suite_version(project, is_edited=True)
    result = project.run_cli("regrade", "--json")
    assert {name: trial["cause"] for name, trial in index_trials_by_case(result).items()} == {
        "fixed": None,
        "expensive": "check_failed",
        "judged": "check_failed",
        "stateful": None,
        "reworded": "not_regradable",
        "steps": "not_regradable",
        "files": "not_regradable",
        "tool-added": "not_regradable",
        "edited": "not_regradable",
        "annotated": None,
        "truncated": "truncated",
        "rejected": "request_rejected",
    }
    assert (result.exit_code, pop_call_counts(provider)) == (3, (0, 1))
    assert "removed[model]" in result.stderr
    run = json.loads(result.stdout)["run"]
    assert (run["number"], run["regraded_from"], run["cost_usd"], run["judge_cost_usd"]) == (2, 1, 0, 120e-6)
    assert (run["candidates"][0]["model"], run["trend"]) == ("openai/gpt-test", None)

    repeated = project.run_cli("regrade", "--case", "judged")
    assert (repeated.summary["regraded_from"], repeated.causes, pop_call_counts(provider)) == (
        1,
        ["check_failed"],
        (0, 0),
    )
    project.write_suite({"id": "judged", "expect": [{"judge": "Says anything"}]}, judge=JUDGE)
    capped = project.run_cli("regrade", "#1", "--max-cost", 0.0001)
    assert (capped.causes, pop_call_counts(provider)) == (["budget"], (0, 0))


def test_trial_with_edited_script_is_not_regradable(project):
    project.write_suite({"script": [{"say": "ok"}]})
    project.run()
    project.write_suite({"script": [{"say": "no"}]})
    assert project.run_cli("regrade").causes == ["not_regradable"]


def test_run_without_transcripts_is_rejected(project):
    assert "there are no runs yet" in project.run_cli("regrade").stderr
    project.write_suite({"script": [{"say": "ok"}]})
    project.run(env={"CI": "1"})
    result = project.run_cli("regrade")
    assert (result.exit_code, "run #1 has no stored transcripts" in result.stderr) == (2, True)
