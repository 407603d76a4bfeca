import json
import shutil
from datetime import date, timedelta

from support.provider import MockReply

CASES = [{"id": f"s{index}", "prompt": f"case {index}"} for index in range(6)]


def run_nightly(project, number, *arguments, **variables):
    day = str(date.today() + timedelta(number - 20))
    return project.run_live(*arguments, env={"EVALLANES_DATE": day, **variables})


def list_alert_kinds(result):
    return [alert["kind"] for alert in result.summary["trend"]["alerts"]]


def test_nightly_runs_alert_from_first_regressed_run(project, provider):
    nightly_results = []
    for number in range(1, 11):
        # The last case is always flaky. From the ninth run, a new prompt breaks half of the cases.
        def build_reply(call, number=number):
            case, is_terse = int(call.prompt[-1]), call.history[0]["content"] == "Be terse."
            return MockReply("no" if (is_terse and case < 3) or (case == 5 and number % 3 == 2) else "ok")

        provider.reply = build_reply
        system = "Be terse." if number >= 9 else "Be kind."
        project.write_suite(*CASES, candidates=[{"id": "a", "system": system}, {"id": "b", "system": system}])
        shutil.rmtree(project.root / ".evallanes", ignore_errors=True)  # Simulate a new runner for each run.
        nightly_results.append(run_nightly(project, number, "--history=history"))
    assert [result.summary["trend"]["armed"] for result in nightly_results] == [False] * 7 + [True] * 3
    assert [set(list_alert_kinds(result)) for result in nightly_results] == [set()] * 8 + [{"pass_rate"}] * 2
    assert {result.exit_code for result in nightly_results} == {0}
    assert len({result.summary["bundle_id"] for result in nightly_results}) == 1
    assert [result.summary["trend"]["baseline"] for result in nightly_results[:7]] == [None] * 7
    assert nightly_results[8].summary["trend"]["changed_candidates"] == ["a", "b"]
    assert "WARNING The pass rate fell to 50%" in nightly_results[8].stdout
    for name in ("summary.md", "index.html"):
        assert "The pass rate fell to 50%" in (project.report / name).read_text()
    assert "Be terse" not in project.read_report_text() + "".join(
        path.read_text() for path in project.root.glob("history/*")
    )


def test_trend_uses_stored_runs_and_reports_input_changes(project):
    project.write_suite(*CASES[:2])
    first = project.run_live()
    assert first.summary["trend"] is None

    project.write_suite(CASES[0] | {"description": "Only a note."}, CASES[1] | {"prompt": "Edited."})
    trend = project.run_live().summary["trend"]
    assert (trend["compatible_reports"], trend["edited_scenarios"], trend["previous"]["trials"]) == (
        1,
        ["suite::s1"],
        1,
    )

    subset = project.run_live("--case=s0")
    assert subset.summary["bundle_id"] != first.summary["bundle_id"]
    trend = project.run_live().summary["trend"]
    assert (trend["compatible_reports"], trend["bundle_changes"]) == (2, [])

    project.write("lanes/live.yaml", {"build": "two"})
    project.write_suite(*CASES[:2], candidates=[{"model": "openai/gpt-next", "params": {"reasoning_effort": "high"}}])
    result = project.run_live()
    assert result.summary["trend"]["compatible_reports"] == 0
    assert "the build (two) was added; model's model changed from openai/gpt-test to openai/gpt-next" in result.stdout
    assert "model's model settings" in result.stdout
    assert project.run().summary["trend"] is None


def test_live_bundle_includes_agent_program_version(project):
    bin_directory = project.root.parent / "tools"
    bin_directory.mkdir()
    project.env["PATH"] = f"{bin_directory}:{project.env['PATH']}"
    project.write_suite(candidates=[{"agent": "codex"}])
    planned_runs = []
    for version in ("1.2.3", "1.3.0"):
        (bin_directory / "codex").write_text(f"#!/bin/sh\necho codex-cli {version}\n")
        (bin_directory / "codex").chmod(0o755)
        planned_runs.append(json.loads(project.run_live("--plan").stdout)["run"])
    assert [run["bundle"]["model's program version"] for run in planned_runs] == ["1.2.3", "1.3.0"]
    assert planned_runs[0]["bundle_id"] != planned_runs[1]["bundle_id"]


def test_history_directory_skips_corrupted_files_and_deduplicates_runs(project):
    project.write_suite()
    history = project.root / "history"
    run_nightly(project, -125, "--history=history")
    (expired_file,) = history.iterdir()
    custom_file = shutil.copy(expired_file, history / "custom.json")
    run_nightly(project, 1, "--history=history", EVALLANES_RUN_ID="1")
    assert not expired_file.exists()
    assert custom_file.exists()

    project.write("history/truncated.json", custom_file.read_bytes()[:-30])
    project.write("history/other.json", '{"secret": "never quoted"}')
    rerun = run_nightly(project, 2, "--history=history", EVALLANES_RUN_ID="1")
    assert (rerun.exit_code, rerun.summary["trend"]["compatible_reports"]) == (0, 0)
    assert "corrupted history file truncated.json" in rerun.stdout
    assert "corrupted history file other.json" in rerun.stdout
    assert "never quoted" not in rerun.output

    run_nightly(project, 3, "--history=history")
    assert run_nightly(project, 3, "--history=history", "--resume").summary["trend"]["compatible_reports"] == 1
    assert len(list(history.glob("2*.json"))) == 2

    assert run_nightly(project, 4, "--history=history", "--shard=1/1").summary["trend"] is None
    shard = shutil.copy(project.report / "results.json", project.root / "shard.json")
    for _ in range(2):
        assert project.run_cli("merge", shard, "--history=history").summary["trend"]["compatible_reports"] == 2
    assert len(list(history.glob("2*.json"))) == 3
