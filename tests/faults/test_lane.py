"""Fault selection in the chaos lane, and fault results in pytest output and reports."""

import json

from junitparser import JUnitXml

OK_SCRIPT = {"script": [{"say": "ok"}]}


def test_minimal_suite_passes_chaos_lane_without_configuration(project):
    project.write_suite(OK_SCRIPT)
    result = project.run("--lane=chaos", env={"OPENAI_API_KEY": None})
    assert (result.exit_code, len(result.trials)) == (0, 14), result.output
    skipped = {trial["fault"] for trial in result.trials if trial["cause"] == "fault_inapplicable"}
    assert skipped == {"tool_error", "interaction_timeout", "wake_race"}
    assert "11 of 11" in result.output


def test_selected_fault_applied_to_no_trial_gives_no_verdict_including_merged_shards(project):
    project.write_suite(
        OK_SCRIPT, {"id": "tool", "tools": [{"name": "look"}], "script": [{"call": "look"}, {"say": "ok"}]}
    )
    result = project.run("--lane=chaos", "--fault=rate_limit,tool_error", "--case=case")
    assert (result.exit_code, result.outcomes) == (3, ["pass", "skip"])
    assert "No verdict: the run names tool_error, which applied to no trial" in result.stdout

    project.write("lanes/chaos.yaml", {"faults": ["tool_error", "wake_race"]})
    for index in (1, 2):
        shard = project.run("--lane=chaos", f"--shard={index}/2")
        assert shard.exit_code == 0
        project.write(f"{index}.json", json.dumps(shard.results))
    merged = project.run_cli("merge", "1.json", "2.json")
    assert (merged.exit_code, merged.summary["untried_faults"]) == (3, ["wake_race"])


def test_all_reports_show_fault_results_per_candidate(project):
    project.write_suite(
        {**OK_SCRIPT, "prompt": "A private prompt."}, candidates=[{}, {"id": "limited", "max_requests": 1}]
    )
    result = project.run_pytest(
        "evals", "-v", "--eval-lane=chaos", "--eval-fault=rate_limit,stale_checkpoint,wake_race"
    )
    assert result.exit_code == 1
    assert "evals/suite.yaml::case[model][rate_limit] PASSED" in result.output
    assert "evals/suite.yaml::case[limited][rate_limit] FAILED" in result.output
    summary = (project.report / "summary.md").read_text()
    for line in ("| rate_limit | PASS | FAIL |", "| wake_race | SKIP | SKIP |", "| survived | 2 of 2 | 0 of 2 |"):
        assert line in summary
    assert "<td>2 of 2</td>" in (project.report / "index.html").read_text()
    test_case_names = {case.name for suite in JUnitXml.fromfile(str(project.report / "junit.xml")) for case in suite}
    assert "case[limited][stale_checkpoint]" in test_case_names
    assert "--fault=rate_limit" in project.read_report_text()
    assert "private prompt" not in project.read_report_text()


def test_unknown_faults_are_rejected_with_source_locations(project):
    project.write_suite(OK_SCRIPT)
    project.write("lanes/chaos.yaml", "faults:\n  - stall\n  - meteor\n")
    result = project.run("--lane=chaos", "--fault=stall,rate-limit")
    assert result.exit_code == 2
    assert "lanes/chaos.yaml:3: unknown fault 'meteor'" in result.output
    assert "--fault: unknown fault 'rate-limit'. Did you mean 'rate_limit'?" in result.output


def test_faults_are_rejected_outside_chaos_lane(project, provider):
    project.write_suite(OK_SCRIPT)
    project.write("lanes/live.yaml", "faults: [stall]\n")
    result = project.run_live("--fault=stall")
    assert result.exit_code == 2
    assert "--fault: faults need the chaos lane" in result.output
    assert "lanes/live.yaml:1: 'faults' is for the chaos lane" in result.output
    assert not provider.calls


def test_agent_without_model_call_fails_tool_error(project):
    scenario = {"tools": [{"name": "ship"}], "script": [{"call": "ship"}, {"say": "ok"}]}
    project.write_suite(
        scenario, candidates=[{}, {"id": "idle", "agent": "command", "command": ["echo", "ok"], "sandbox": "none"}]
    )
    result = project.run("--lane=chaos", "--fault=tool_error")
    assert (result.exit_code, result.causes) == (1, [None, "no_model_call"]), result.output
