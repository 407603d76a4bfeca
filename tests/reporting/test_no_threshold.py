"""A live run without a threshold is neutral in every format."""

import gzip
import json
import re
import shutil
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest
from support.project import REPOSITORY
from support.web import Server

from evallanes.config.project import Project
from evallanes.history.merge import merge_results
from evallanes.history.verdict import decide_verdict
from evallanes.results.lane import LaneName
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.store.results_json import read_results

FORMAT_1 = REPOSITORY / "tests/formats/1"
NEUTRAL_BADGE = '<b class="SKIP">NO THRESHOLD</b>'
YELLOW, RED, GREEN = "33", "31", "32"


def list_history_badges(project):
    return re.findall(r'<td><b class="(\w+)">([^<]+)</b>', (project.report / "history.html").read_text())


def test_every_format_shows_neutral_state(project, provider, tmp_path):
    provider.reply = "no"
    project.write_suite(project.write_dataset(3))
    headline = "No threshold is set for the live lane: 0 of 3 trials passed."
    result = project.run_live(env={"GITHUB_RUN_ID": "7"})
    assert (result.exit_code, result.summary["verdict"]) == (0, "no_threshold")
    assert f"\n{headline}\n" in result.stdout
    assert "set min_pass_rate above 0 in lanes/live.yaml" in result.stdout
    page = (project.report / "index.html").read_text()
    assert f'<p class="context">{NEUTRAL_BADGE}' in page
    assert f"<h1>{headline}</h1>" in page
    assert list_history_badges(project) == [("SKIP", "NO THRESHOLD")]
    assert (project.report / "summary.md").read_text().startswith(f"## {headline}\n")
    assert ElementTree.parse(project.report / "junit.xml").find(".//property").get("value") == headline
    assert not re.search(r"lane passed|\bPASSED\b", result.output + project.read_report_text())
    assert re.search(r"complete +no threshold +0%", project.run_cli("runs").stdout)

    job_summary = tmp_path / "job-summary.md"
    project.run_cli("github", env={"GITHUB_RUN_ID": "7", "GITHUB_STEP_SUMMARY": str(job_summary)})
    assert job_summary.read_text().startswith(f"## {headline}\n")

    regraded = project.run_cli("regrade")
    assert (regraded.exit_code, regraded.summary["verdict"]) == (0, "no_threshold")


@pytest.mark.parametrize(
    ("lane_settings", "exit_code", "color"),
    [({}, 0, YELLOW), ({"min_pass_rate": 0.5}, 0, GREEN), ({"min_pass_rate": 1}, 1, RED)],
)
def test_pytest_is_green_only_if_threshold_is_met(project, provider, lane_settings, exit_code, color):
    provider.set_reply_sequence("ok", "no")
    project.write_suite(project.write_dataset(2))
    project.write("lanes/live.yaml", {"retries": 0} | lane_settings)
    result = project.run_pytest("evals", "--eval-lane=live", "--color=yes")
    assert result.exit_code == exit_code
    assert result.stdout.splitlines()[-1].startswith(f"\x1b[{color}m===")
    assert ("No threshold is set" in result.stdout) == (not lane_settings)


@pytest.mark.parametrize(
    ("lane", "min_pass_rate", "counts", "expected"),
    [
        ("live", None, OutcomeCounts(passed=6), (0, "no_threshold")),
        ("live", 0, OutcomeCounts(failed=6), (0, "no_threshold")),
        ("live", 0.5, OutcomeCounts(passed=3, failed=3), (0, "pass")),
        ("live", 0.5, OutcomeCounts(passed=2, failed=4), (1, "fail")),
        ("live", None, OutcomeCounts(passed=1, infra=5), (3, "no_verdict")),
        ("deterministic", None, OutcomeCounts(passed=6), (0, "pass")),
        ("chaos", None, OutcomeCounts(passed=6), (0, "pass")),
    ],
)
def test_pass_verdict_requires_positive_threshold(lane, min_pass_rate, counts, expected):
    run = read_results(FORMAT_1 / "results.json").run
    run.lane, run.min_pass_rate, run.tally = LaneName(lane), min_pass_rate, counts
    decide_verdict(run, None)
    assert (run.exit_code, run.verdict) == expected


def test_merge_without_threshold_is_neutral():
    run = merge_results([("results.json", read_results(FORMAT_1 / "results.json"))], []).run
    assert (run.exit_code, run.verdict) == (0, "no_threshold")


def test_runs_stored_in_format_1_are_neutral(project):
    shutil.copytree(FORMAT_1 / "stores", project.root / ".evallanes")
    assert re.findall(r"complete +([a-z ]+?) +\d", project.run_cli("runs").stdout) == [
        "no threshold",
        "passed",
        "failed",
        "no threshold",
    ]
    neutral, offline = ("SKIP", "NO THRESHOLD"), [("FAIL", "FAILED"), ("PASS", "PASSED")]
    project.run_cli("report")
    assert list_history_badges(project) == [neutral, *offline, neutral]
    for name in ("index.html", "runs/1/index.html"):
        assert NEUTRAL_BADGE in (project.report / name).read_text()

    project.run_cli("report", FORMAT_1 / "results.json")
    assert list_history_badges(project) == [("SKIP", "THRESHOLD UNKNOWN"), *offline, neutral]


def test_workspace_is_neutral_for_uploads_and_schema_version_1_rows(project):
    from evallanes.workspace.database import create_database_engine, create_local_database, migrate_database

    stored = json.loads((FORMAT_1 / "results.json").read_text())
    project.write_suite()
    engine = create_database_engine(create_local_database(Project.discover_from(project.root)))
    migrate_database(engine)
    engine.dispose()
    headline = {key: stored["run"][key] for key in ("started_at", "verdict", "tally", "cost_usd", "judge_cost_usd")}
    headline |= {"kind": "run", "candidates": ["old", "new"], "candidate_count": 2, "coverage": "", "bundle": ""}
    with closing(sqlite3.connect(project.root / ".evallanes/workspace.sqlite")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '1'")
        database.execute("DROP TABLE form_submissions")
        for min_pass_rate in (0.5, None):
            record = json.dumps(stored | {"run": stored["run"] | {"min_pass_rate": min_pass_rate}})
            database.execute(
                "INSERT INTO runs (digest, series, status, headline, record) VALUES (?, 'live', 'complete', ?, ?)",
                (str(min_pass_rate), json.dumps(headline), gzip.compress(record.encode())),
            )

    server = Server(project)
    assert server.api.post("/api/runs", json=stored).json()["run"]["headline"]["verdict"] == "no_threshold"
    verdicts = [run["headline"]["verdict"] for run in server.api.get("/api/runs").json()["runs"]]
    assert verdicts == ["no_threshold", "no_threshold", "pass"]
    history = server.api.get("/").text
    assert f'<p class="context">{NEUTRAL_BADGE}' in history
    assert history.count("PASSED") == 1
    assert NEUTRAL_BADGE in server.api.get("/runs/2/").text
    server.stop()
