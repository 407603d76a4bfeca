import json
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import jsonschema
import pytest
from support.project import REPOSITORY, wait_until
from support.provider import HANG
from support.report import Page, assert_report_is_valid, read_report_files

from evallanes.config.project import Project
from evallanes.reporting.output.writer import write_report
from evallanes.stats.run_comparison import build_history
from evallanes.store.results_json import read_results

KILL_AT_EACH_STEP_SCRIPT = """
import itertools, os, shutil, sys
from pathlib import Path
from evallanes.reporting.output.writer import write_report
from evallanes.config.project import Project
from evallanes.store.results_json import read_results

results, project = read_results(Path(sys.argv[1])), Project(Path.cwd())
write_report(results, Project(Path("warm")))
for step in itertools.count(0, 4):
    if not os.fork():
        countdown = itertools.count(step, -1)
        write_events = ("os.link", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "ctypes.dlsym")
        sys.addaudithook(lambda event, _: event in write_events and not next(countdown) and os.kill(os.getpid(), 9))
        write_report(results, project)
        os._exit(0)
    status = os.wait()[1]
    shutil.copytree(project.report_directory, f"snapshots/{step}")
    if status != 9:
        sys.exit(status)
"""


def list_retained_runs(project):
    return sorted(int(path.name) for path in project.report.glob("runs/*"))


def test_earlier_runs_are_preserved_and_report_rebuild_is_byte_identical(project):
    project.write("reporting/report.yaml", {"title": "Shop <agent>", "keep": 2})
    snapshots = []
    for pass_count, options in ((1, ()), (3, ()), (3, ()), (3, ("--limit", 1))):
        project.write_suite(
            {**project.write_dataset(3), "script": [{"say": f"{{{{ 'ok' if n | int <= {pass_count} else 'no' }}}}"}]}
        )
        project.run(*options)
        snapshots.append(read_report_files(project.report))
        if len(snapshots) == 1:
            project.run_cli("report", ".evallanes/report/results.json", "--out", "first")
            assert read_report_files(project.root / "first") == snapshots[0]
    assert_report_is_valid(project.report)
    assert list_retained_runs(project) == [2, 3, 4]
    earlier_files = read_report_files(project.report / "runs" / "2")
    page, (head, tail) = earlier_files.pop("index.html"), snapshots[1]["latest.html"].split(b"<!--elsewhere-->")
    assert page.startswith(head) and page.endswith(tail)
    assert earlier_files.items() <= snapshots[1].items()
    assert "Shop <agent>" in Page(snapshots[3]["index.html"].decode()).texts

    expected_deltas = ["first run", "+2 passed vs #1", "same as #2", "partial run"]
    listing = json.loads(project.run_cli("runs", "--json").stdout)
    assert (listing["total"], [run["movement"] for run in listing["runs"]][::-1]) == (4, expected_deltas)
    assert set(expected_deltas) <= set(Page(snapshots[3]["history.html"].decode()).texts)

    shutil.rmtree(project.report)
    project.run_cli("report")
    assert read_report_files(project.report) == snapshots[3]
    project.run_cli("report", "3", "--out", "first")
    assert read_report_files(project.root / "first") == snapshots[2]
    project.run_cli("report", "first", "--out", "again")
    assert read_report_files(project.root / "again") == snapshots[2]

    latest = project.write("latest.json", snapshots[3]["results.json"])
    project.run_cli("report", "3")
    subprocess.run(
        [sys.executable, "-c", KILL_AT_EACH_STEP_SCRIPT, latest], cwd=project.root, env=project.env, check=True
    )
    crash_snapshots = list((project.root / "snapshots").iterdir())
    assert len(crash_snapshots) > 5
    assert all(read_report_files(directory) in snapshots[2:] for directory in crash_snapshots)
    assert read_report_files(project.report) == snapshots[3]
    assert not list(project.report.parent.glob(".report*"))


def test_killed_run_report_includes_every_planned_trial(project, provider):
    project.write_suite(project.write_dataset(6), candidates=[{"id": "a"}, {"id": "b"}])
    provider.reply = lambda call: "ok" if len(provider.calls) <= 2 else HANG
    selection = "--lane", "live", "--concurrency", "1", "--case", "case/[2-5]", "--limit", "7"
    process = project.start("run", *selection)
    wait_until(lambda: len(provider.calls) == 3)
    process.send_signal(signal.SIGKILL)
    process.wait()
    killed_result = project.run_cli("report")
    assert (killed_result.exit_code, killed_result.summary["status"], killed_result.summary["cost_usd"]) == (
        0,
        "killed",
        None,
    )
    assert sorted(killed_result.outcomes) == ["pass"] * 2 + ["skip"] * 5
    assert "No verdict: the run was killed with 2 of 7 trials scored." in project.read_report_text()
    assert len(provider.calls) == 3

    provider.reply = "ok"
    complete_result = project.run(*selection)
    assert [(trial["row"], trial["candidate"]) for trial in complete_result.trials] == [
        (trial["row"], trial["candidate"]) for trial in killed_result.trials
    ]
    assert re.search(r"#2 .* #1 failed \(killed\) .*\n#1 .* killed .* - +unknown", project.run_cli("runs").stdout)
    assert_report_is_valid(project.report)


def test_invalid_input_is_rejected_without_data_loss(project, provider):
    project.write_suite()
    project.write("reporting/report.yaml", "title: Shop\nkept: 3\n")
    result = project.run_live()
    assert (result.exit_code, provider.calls) == (2, [])
    assert "reporting/report.yaml:2: " in result.stderr
    project.write("reporting/report.yaml", "")
    project.write("notes/manifest.json", "{}")
    project.write("cut.json", '{"format": 1,\n "run": {')
    result = project.run_cli("report", "cut.json", "absent.json", "--out", "notes")
    assert result.exit_code == 2
    assert re.findall(r"^(\S+): this (\w+ \w+)", result.stderr, re.MULTILINE) == [
        ("notes", "directory contains"),
        ("cut.json", "is truncated"),
        ("absent.json", "cannot be"),
    ]
    assert read_report_files(project.root / "notes") == {"manifest.json": b"{}"}
    assert "there are no runs yet" in project.run_cli("report").stderr


@pytest.fixture
def results(project):
    project.write_suite(
        {**project.write_dataset(2), "script": [{"say": "{{ 'ok' if n == '1' else 'wrong words' }}"}]},
        publish=["answers"],
    )
    project.run()
    return read_results(project.report / "results.json")


def test_report_directory_enforces_size_limits_and_removes_unpublished_answers(project, results):
    runs = [results.run]

    def write_scaled_report(copy_count):
        trials = [
            replace(trial, row=f"{copy}-{trial.row}", published_answer=None)
            for copy in range(copy_count)
            for trial in results.trials
        ]
        runs.append(replace(results.run, number=len(runs) + 1, id=str(len(runs)), planned=len(trials)))
        write_report(
            replace(results, run=runs[-1], trials=trials, history=build_history(runs, len(runs))), Project(project.root)
        )

    assert "wrong words" in project.read_report_text()
    write_scaled_report(1)
    assert "wrong words" not in project.read_report_text()
    write_scaled_report(500)
    inode = (project.report / "results.json").stat().st_ino
    (project.report / "runs/2/junit.xml").unlink()
    (project.report / "notes.txt").write_text("private")
    write_scaled_report(1)
    assert (list_retained_runs(project), (project.report / "runs/3/results.json").stat().st_ino) == ([3, 4], inode)
    write_scaled_report(500)
    assert list_retained_runs(project) == [4, 5]
    assert list(read_report_files(project.report / "runs/5")) == ["index.html"]
    assert len(read_report_files(project.report)) < 2000

    write_scaled_report(5001)
    assert_report_is_valid(project.report)
    large_results = json.loads((project.report / "results.json").read_bytes())
    required_keys = {
        "suite",
        "scenario",
        "row",
        "candidate",
        "fault",
        "repeat",
        "outcome",
        "cause",
        "cost_usd",
        "checks",
    }
    assert all(required_keys <= trial.keys() and "stale" not in trial for trial in large_results["trials"])
    schema = json.loads((REPOSITORY / "spec/results.schema.json").read_text())
    jsonschema.validate(large_results | {"trials": large_results["trials"][:2]}, schema)
    assert read_results(project.report / "results.json").trials[1].checks == results.trials[1].checks


def test_sampling_page_exists_before_first_run_and_is_retained(project):
    project.write("calls.jsonl", json.dumps({"model": "m", "input": "Hi.", "output": "Hello. " * 10}) + "\n")
    project.run_cli("sample", "calls.jsonl")
    assert_report_is_valid(project.report)
    page = read_report_files(project.report / "samplings")
    project.write_suite({"script": [{"say": "ok"}]})
    project.run()
    assert_report_is_valid(project.report)
    assert read_report_files(project.report / "samplings") == page != {}
    project.run_cli("report", "--out", "site")
    assert read_report_files(project.root / "site") == read_report_files(project.report)
