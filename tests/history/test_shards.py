import json
import shutil

import pytest
from support.provider import MockReply

TWO_CANDIDATES = [{"id": "a"}, {"id": "b"}]
PASSING_SCENARIO = {"script": [{"say": "ok"}]}


def save_results(project, name):
    return shutil.copy(project.report / "results.json", project.root.parent / f"{name}.json")


def run_shard(project, shard_spec, *arguments, **overrides):
    result = project.run("--shard", shard_spec, *arguments, **overrides)
    return result, save_results(project, f"{shard_spec.replace('/', 'of')}-{result.summary['number']}")


def strip_timing_fields(trials):
    return [
        {key: value for key, value in trial.items() if key not in ("seconds", "trace", "timeline")} for trial in trials
    ]


def test_merged_shards_equal_unsharded_run_without_project_files(project):
    project.write_suite(
        PASSING_SCENARIO | project.write_dataset(5), {"id": "other", **PASSING_SCENARIO}, candidates=TWO_CANDIDATES
    )
    unsharded_result = project.run()
    shards = [
        run_shard(project, "1/5"),
        run_shard(project, "2/5"),
        run_shard(project, "3/5"),
        run_shard(project, "4/5"),
    ]
    pytest_result = project.run_pytest("evals", "--eval-lane=deterministic", "--eval-shard=5/5")
    files = [save_results(project, "last"), *(file for _, file in shards)]
    assert pytest_result.exit_code == 0
    assert [len(result.trials) for result, _ in shards] + [len(pytest_result.trials)] == [3, 3, 2, 2, 2]
    assert "lane passed" not in pytest_result.output
    shutil.rmtree(project.root)
    project.root.mkdir()

    merged = project.run_cli("merge", *files, "--json")
    assert (merged.exit_code, merged.summary["verdict"], merged.summary["shard"]) == (0, "pass", None)
    assert json.loads(merged.stdout) == merged.results
    assert strip_timing_fields(merged.trials) == strip_timing_fields(unsharded_result.trials)
    assert merged.summary["bundle_id"] == unsharded_result.summary["bundle_id"]
    assert {"index.html", "junit.xml", "summary.md", "manifest.json"} <= {
        path.name for path in project.report.iterdir()
    }


def test_merge_with_invalid_shards_reports_partial_results_without_passing(project):
    project.write("lanes/deterministic.yaml", {"min_scored": 0.1})
    project.write_suite(PASSING_SCENARIO | project.write_dataset(4))
    first_shard, second_shard = (run_shard(project, shard_spec)[1] for shard_spec in ("1/2", "2/2"))
    other_run_shard = run_shard(project, "2/2", env={"EVALLANES_RUN_ID": "17"})[1]
    project.write_suite(PASSING_SCENARIO | project.write_dataset(4) | {"prompt": "Edited."})
    edited_shard = run_shard(project, "2/2")[1]
    truncated_shard = project.write("truncated.json", second_shard.read_bytes()[:-200])
    incomplete_results = json.loads(second_shard.read_text())
    incomplete_results["trials"].pop()
    incomplete_shard = project.write("incomplete.json", json.dumps(incomplete_results))
    for files, scored_count, expected_errors in [
        ([first_shard], 2, ["Shard 2/2 is missing"]),
        ([first_shard, second_shard, first_shard], 4, ["Shard 1/2 is duplicated"]),
        ([edited_shard, first_shard, second_shard], 4, ["is from another run", "project's files"]),
        (
            [first_shard, other_run_shard, truncated_shard, incomplete_shard],
            2,
            ["EVALLANES_RUN_ID", "is truncated", "contains 1 of its 2", "2/2 is missing"],
        ),
    ]:
        merged = project.run_cli("merge", *files, "--history", "history")
        assert (merged.exit_code, merged.summary["verdict"], len(merged.trials)) == (3, "no_verdict", scored_count)
        assert all(error in merged.output for error in expected_errors), merged.output
        assert "MERGE" in (project.report / "summary.md").read_text()
    assert not (project.root / "history").exists()
    assert project.run_cli("merge", save_results(project, "invalid")).exit_code == 2
    assert project.run_cli("merge", truncated_shard, "absent.json").exit_code == 2


def test_empty_shard_exits_zero_without_verdict(project):
    project.write_suite({"script": [{"say": "wrong"}]})
    (failed, first), (empty, second) = run_shard(project, "1/3"), run_shard(project, "2/3")
    pytest_result = project.run_pytest("evals", "--eval-lane=deterministic", "--eval-shard=3/3")
    assert failed.exit_code == 1
    for result in (empty, pytest_result):
        assert (result.exit_code, result.summary["verdict"], result.trials) == (0, "no_verdict", [])
    assert project.run_cli("merge", first, second, save_results(project, "third")).exit_code == 1


def test_shards_split_cap_and_rate_limit(project, provider):
    provider.reply = lambda call: MockReply("ok", usage=(10, 1000))
    project.write("lanes/live.yaml", {"providers": {"openai": {"requests_per_minute": 1200}}})
    project.write_suite(
        project.write_dataset(20), candidates=[{"price": {"input": 0, "output": 100}, "max_output_tokens": 1000}]
    )
    shards = [run_shard(project, shard_spec, "--lane=live", "--max-cost=1") for shard_spec in ("1/2", "2/2")]
    assert [(result.exit_code, result.summary["cap_usd"]) for result, _ in shards] == [(3, 0.5), (3, 0.5)]
    assert len(provider.calls) == 10
    assert json.loads(project.run_live("--shard=1/2", "--plan").stdout)["run"]["requests_per_minute"] == {"openai": 600}
    merged = project.run_cli("merge", *(file for _, file in shards))
    assert (merged.exit_code, merged.summary["cap_usd"], merged.summary["cost_usd"]) == (3, 1, pytest.approx(1))


@pytest.mark.parametrize(("min_pass_rate", "expected_exit_codes"), [(0.7, (0, 0)), (0.8, (1, 1))])
def test_min_pass_rate_applies_to_merged_run(project, provider, min_pass_rate, expected_exit_codes):
    provider.reply = lambda call: MockReply("no" if call.prompt == "case 1" else "ok")
    project.write("lanes/live.yaml", {"min_pass_rate": min_pass_rate})
    project.write_suite(project.write_dataset(4))
    (below_threshold_result, first_shard), (_, second_shard) = (
        run_shard(project, shard_spec, "--lane=live") for shard_spec in ("1/2", "2/2")
    )
    assert below_threshold_result.summary["verdict"] != "pass"
    assert (
        below_threshold_result.exit_code,
        project.run_cli("merge", first_shard, second_shard).exit_code,
    ) == expected_exit_codes


def test_invalid_options_are_reported_together(project):
    project.write_suite(PASSING_SCENARIO)
    project.write("taken", "a file")
    project.write("reporting/alerts.yaml", {"pass_rate_drop": 20})
    result = project.run_live("--shard=3/2", "--history=taken/inside", env={"EVALLANES_DATE": "monday"})
    assert result.exit_code == 2
    for expected_error in ("must be I/N", "history cannot be written", "not a date", "alerts.yaml:1"):
        assert expected_error in result.stderr
