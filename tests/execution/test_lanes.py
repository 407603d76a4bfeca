import json
from collections import Counter

import pytest
from support.provider import HANG, MockReply, RawResponse
from support.report import assert_report_is_valid

PASSING_SCENARIO, FAILING_SCENARIO = {"script": [{"say": "ok"}]}, {"id": "bad", "script": [{"say": "no"}]}


@pytest.fixture(params=["command", "pytest"])
def run_lane(request, project):
    def run_selected_lane(lane, **overrides):
        if request.param == "command":
            return project.run("--lane", lane, **overrides)
        return project.run_pytest("evals", "--eval-lane", lane, **overrides)

    return run_selected_lane


def test_deterministic_lane_passes_without_api_key_or_provider_calls(project, provider, run_lane):
    project.write_suite(PASSING_SCENARIO, candidates=[{"price": None}])
    result = run_lane("deterministic", env={"OPENAI_API_KEY": None})
    assert (result.exit_code, result.trial["replies"], result.summary["cost_usd"], provider.calls) == (
        0,
        "scripted",
        0,
        [],
    )


def test_deterministic_lane_fails_closed(project, provider, run_lane):
    short_script_scenario = {"id": "short", "tools": [{"name": "look"}], "script": [{"say": "ok", "call": "look"}]}
    project.write_suite(PASSING_SCENARIO, FAILING_SCENARIO, {"id": "unscripted"}, short_script_scenario)
    result = run_lane("deterministic")
    assert result.causes == [None, "check_failed", "recording_missing", "script_exhausted"]
    assert (result.exit_code, result.outcomes.count("fail"), provider.calls) == (1, 3, [])
    assert_report_is_valid(project.report)


def test_live_failure_is_scored_and_fails_job_only_below_min_pass_rate(project, provider, run_lane):
    project.write_suite(PASSING_SCENARIO, {"id": "bad", "expect": [{"contains": "never"}]})
    result = run_lane("live")
    assert (result.exit_code, result.outcomes, len(provider.calls)) == (0, ["pass", "fail"], 2)
    project.write("lanes/live.yaml", "min_pass_rate: 0.51")
    assert run_lane("live").exit_code == 1


def test_missing_credentials_leave_trial_unscored_and_run_without_verdict(project, provider, run_lane):
    project.write_suite(candidates=[{}, {"id": "claude", "model": "anthropic/claude-test"}])
    result = run_lane("live", env={"ANTHROPIC_API_KEY": " "})
    assert (result.exit_code, result.causes, len(provider.calls)) == (3, [None, "no_credentials"], 1)
    assert "Export ANTHROPIC_API_KEY." in result.output


def test_failed_gate_takes_precedence_over_no_verdict_and_lane_sets_min_scored(project, provider):
    project.write_suite(project.write_dataset(4))
    provider.reply = lambda call: {"case 1": "ok", "case 2": "no"}.get(call.prompt, RawResponse(400))
    project.write("lanes/live.yaml", "min_pass_rate: 0.9")
    assert project.run_live().exit_code == 1
    project.write("lanes/live.yaml", "min_scored: 0.5")
    assert project.run_live().exit_code == 0


def test_grader_errors_are_counted_in_every_format(project, run_lane):
    project.write("evals/graders.py", "def grade(row):\n    return {'1': True}[row['n']]\n")
    project.write("lanes/live.yaml", "min_pass_rate: 0.9")
    project.write_suite({**project.write_dataset(4), "expect": [{"python": "graders.py:grade"}]})
    result = run_lane("live")
    assert result.exit_code == 3
    for text in (result.stdout, *((project.report / name).read_text() for name in ("summary.md", "index.html"))):
        assert "1 of 4 trials scored" in text and "3 INFRA" in text
    junit = (project.report / "junit.xml").read_text()
    assert "1 of 4 trials scored" in junit and junit.count('message="INFRA') == 3
    assert (project.report / "trials.csv").read_text().count(",infra,grader_error,") == 3
    assert (result.summary["tally"]["passed"], result.summary["tally"]["infra"]) == (1, 3)


def test_agent_errors_fail_and_provider_errors_are_infra(project, provider):
    tools = {"tools": [{"name": "look"}]}
    replies = {
        "loops": MockReply(calls=[("look", {})]),
        "slow": MockReply(calls=[("look", {})], delay=0.05),
        "truncated": MockReply("ok, and", finish="length"),
        "filtered": MockReply("ok", finish="content_filter"),
        "stalled": HANG,
    }
    limits = {"loops": {"max_requests": 3}, "slow": {"timeout": 2, "max_requests": 999}, "stalled": {"timeout": 1}}
    project.write_suite(*({"id": name, "prompt": name, **tools, **limits.get(name, {})} for name in replies))
    provider.reply = lambda call: replies[call.prompt]
    result = project.run_live()
    assert result.causes == ["request_cap", "timeout", "truncated", "refused", "provider_stalled"]
    assert result.outcomes == ["fail"] * 4 + ["infra"]
    assert Counter(call.prompt for call in provider.calls)["loops"] == 3


def test_trial_order_is_seeded_interleaves_candidates_and_differs_between_runs(project, provider):
    project.write_suite(
        project.write_dataset(12), candidates=[{"id": name, "model": f"openai/{name}"} for name in "ab"]
    )

    def run_and_get_call_order(*arguments):
        provider.calls.clear()
        seed = project.run_live("--concurrency", "1", *arguments).summary["seed"]
        return seed, [(call.prompt, call.body["model"]) for call in provider.calls]

    (seed, first), (_, second) = run_and_get_call_order(), run_and_get_call_order()
    assert first != second
    assert sorted(first) == sorted(second)
    assert run_and_get_call_order("--seed", seed) == (seed, first)
    assert all(first[index][0] == first[index + 1][0] for index in range(0, 24, 2))
    assert {model for _, model in first[::2]} == {"a", "b"}


def test_selectors_filter_plan_before_limit_is_applied(project):
    project.write("evals/candidates.yaml", {"candidates": [{"id": name, "model": "openai/x"} for name in "abc"]})
    project.write_suite(
        {"id": "sums", **project.write_dataset(12), **PASSING_SCENARIO}, FAILING_SCENARIO, candidates=[], name="support"
    )
    project.write_suite({"candidates": "a", **PASSING_SCENARIO}, candidates=[], name="nested/other")

    def run_and_list_trials(*arguments, **overrides):
        result = project.run(*arguments, **overrides)
        return [(trial["suite"], trial["row"], trial["candidate"], trial["repeat"]) for trial in result.trials]

    assert run_and_list_trials("--case", "sums/1?", "--candidate", "c,b", "--limit", "3") == [
        ("support", "10", "b", 1),
        ("support", "10", "c", 1),
        ("support", "11", "b", 1),
    ]
    assert run_and_list_trials("--repeats", "2", "other.yaml", cwd="evals/nested") == [
        ("nested/other", None, "a", n) for n in (1, 2)
    ]
    project.write("lanes/deterministic.yaml", {"suites": "evals/support.yaml", "candidates": "c", "cases": "bad"})
    assert run_and_list_trials() == run_and_list_trials("evals") == [("support", None, "c", 1)]


def test_json_flag_prints_only_results_to_stdout(project):
    project.write_suite(PASSING_SCENARIO, FAILING_SCENARIO)
    for result in project.run("--json"), project.run_pytest("evals", "--eval-lane=deterministic", "--eval-json"):
        assert json.loads(result.stdout) == result.results
        assert "The deterministic lane failed" in result.stderr


def test_bundle_id_depends_on_model_and_selection_but_not_system_prompt(project):
    def run_and_get_bundle_id(*arguments, **candidate):
        project.write_suite(PASSING_SCENARIO, FAILING_SCENARIO, candidates=[candidate])
        return project.run(*arguments).summary["bundle_id"]

    first = run_and_get_bundle_id()
    assert run_and_get_bundle_id(system="Be brief.") == first
    assert len({first, run_and_get_bundle_id(model="openai/other"), run_and_get_bundle_id("--case", "bad")}) == 3
