import json
import shutil

import pytest

from evallanes.store.results_json import InvalidResultsFileError

CHECK = {"expression": {"expression": "output", "threshold": 0}, "metric": "tone"}


def write_scored_suite(project, provider, answers, minimum=0.8, **lane):
    provider.reply = lambda call: str(answers[int(call.prompt.removeprefix("case ")) - 1])
    project.write_suite(project.write_dataset(len(answers)) | {"expect": [CHECK]}, {"id": "other", "prompt": "case 1"})
    project.write("lanes/live.yaml", {"min_metrics": {"tone": minimum}, **lane})


def test_gate_passes_at_its_minimum_and_has_no_verdict_without_data(project, provider):
    write_scored_suite(project, provider, [0.7, 0.8, 0.9])
    result = project.run_live()
    assert (result.exit_code, result.summary["verdict"]) == (0, "pass")
    assert project.run_pytest("--eval-lane=live", "evals", "-k", "case and not other").exit_code == 0

    result = project.run_live("--case=other")
    assert result.exit_code == 3
    assert "No verdict: metric tone has no data." in result.stdout


def test_grader_errors_that_could_hide_a_low_mean_prevent_a_pass(project, provider):
    write_scored_suite(project, provider, [0.85] * 9 + [7], min_scored=0.5)
    result = project.run_live()
    assert result.exit_code == 3
    assert "metric tone of model has too few scores (n=9 of 10, 1 grader error)" in result.stdout


def test_merge_applies_the_gate_to_all_shards(project, provider):
    write_scored_suite(project, provider, [1, 1, 1, 0])
    unsharded = project.run_live()
    for index in (1, 2):
        shard = project.run_live(f"--shard={index}/2")
        assert (shard.exit_code, shard.summary["verdict"]) == (0, "no_verdict")
        shutil.copy(project.report / "results.json", project.root / f"{index}.json")
    merged = project.run_cli("merge", "1.json", "2.json")
    assert (merged.exit_code, unsharded.exit_code) == (1, 1)
    assert merged.results["metrics"] == unsharded.results["metrics"]
    assert "Metric tone of model: 0.750 (" in project.run_live().stdout


def test_misspelled_gate_is_an_error_before_any_call(project, provider):
    write_scored_suite(project, provider, [1])
    project.write("lanes/live.yaml", "min_metrics:\n  tone: 0.5\n  tonne: 0.5\n")
    result = project.run_live()
    assert (result.exit_code, provider.calls) == (2, [])
    assert "lanes/live.yaml:3: unknown metric 'tonne'" in result.stderr


def test_gate_applies_after_a_cap_a_resume_and_a_regrade_and_under_pytest(project, provider):
    from evallanes.workspace.web.uploads import read_upload

    write_scored_suite(project, provider, [1, 1, 1, 0])
    assert project.run_live("--max-cost", "0.0000001").exit_code == 3
    resumed = project.run_live("--resume", "--max-cost", 1)
    assert (resumed.exit_code, resumed.results["metrics"][0]["mean"]) == (1, 0.75)
    regraded = project.run_cli("regrade")
    assert (regraded.exit_code, regraded.results["metrics"]) == (1, resumed.results["metrics"]), regraded.output
    assert project.run_pytest("--eval-lane=live", "evals", "-k", "case and not other").exit_code == 1

    results = resumed.results
    results["run"] |= {"verdict": "pass", "exit_code": 0, "metric_gaps": []}
    with pytest.raises(InvalidResultsFileError, match="passing verdict"):
        read_upload(project.write("upload.json", json.dumps(results)))


def test_fault_that_leaves_no_answer_does_not_count_as_a_missing_score(project):
    project.write_suite({"script": [{"say": "0.9"}], "expect": [CHECK]})
    project.write("lanes/chaos.yaml", {"min_metrics": {"tone": 0.8}})
    result = project.run("--lane=chaos", "--fault=restart,retry_exhaustion")
    assert (result.exit_code, result.results["metrics"][0]["total"]) == (0, 1)


def test_metric_of_a_row_check_counts_only_the_rows_that_have_it(project, provider):
    provider.reply = lambda call: "ok"
    rows = [{"checks": {"contains": "ok", "metric": "tone"}}, {"checks": {"contains": "ok"}}]
    project.write("evals/rows.jsonl", "\n".join(map(json.dumps, rows)))
    project.write_suite({"dataset": "rows.jsonl", "expect": ["{{ checks }}"]})
    project.write("lanes/live.yaml", {"min_metrics": {"tone": 1}})
    result = project.run_live()
    assert (result.exit_code, result.results["metrics"][0]["total"]) == (0, 1), result.output
