"""A run has no verdict if a scenario, suite or candidate has too few scored trials, or a recording is missing."""

import shutil
from dataclasses import replace

import pytest
from support.project import REPOSITORY

from evallanes.history.coverage import find_coverage_gaps
from evallanes.history.merge import merge_results
from evallanes.history.verdict import decide_verdict
from evallanes.reporting.output.writer import iter_report_files
from evallanes.reporting.terminal import format_overview
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.causes import Cause
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import Results, ShardInfo
from evallanes.results.trial import TrialResult
from evallanes.store.results_json import read_results

SINGLE_TURN = {"id": "single", "script": [{"say": "ok"}]}
MULTI_TURN = {"id": "multi", "prompt": None, "steps": [{"say": "a"}, {"say": "b"}], "script": [{"say": "ok"}] * 2}
SINGLE_TURN_AGENT = {
    "id": "program",
    "agent": "command",
    "command": ["echo", "ok"],
    "sandbox": "none",
    "model": None,
    "price": None,
}


def read_stored_results():
    return read_results(REPOSITORY / "tests/formats/1/results.json")


def build_trials(cause=None, count=1, suite="main", scenario="case", candidate="a"):
    outcome = cause.outcome if cause else "pass"
    return [TrialResult(suite, scenario, str(row), candidate, None, 1, outcome, cause) for row in range(count)]


def write_suite(project, candidates):
    project.write_suite(SINGLE_TURN, MULTI_TURN, candidates=candidates)


def test_scenario_unsupported_by_all_candidates_gives_no_verdict(project):
    write_suite(project, [SINGLE_TURN_AGENT])
    headline = "No verdict: no candidate could run suite::multi."
    for result in (project.run(), project.run_pytest("evals", "--eval-lane=deterministic")):
        assert (result.exit_code, result.outcomes) == (3, ["pass", "skip"])
        assert headline in result.stdout
    assert result.summary["coverage_gaps"] == [
        {"kind": "scenario", "name": "suite::multi", "scored": 0, "applicable": 0}
    ]
    for name in ("index.html", "summary.md", "junit.xml"):
        assert headline in (project.report / name).read_text()


def test_shards_defer_coverage_check_to_merge(project, tmp_path):
    write_suite(project, [SINGLE_TURN_AGENT, {"id": "chat"}])
    for selection, exit_code in (([], 0), (["--candidate=program"], 3)):
        paths = []
        for index in (1, 2):
            assert project.run(f"--shard={index}/2", *selection).exit_code == 0
            paths.append(shutil.copy(project.report / "results.json", tmp_path / f"{index}.json"))
        merged = merge_results([(str(path), read_results(path)) for path in paths], [])
        assert merged.run.exit_code == exit_code


def test_min_scored_applies_to_each_suite_and_each_candidate(project):
    project.write_suite(project.write_dataset(20), candidates=[{"id": "working"}], name="large")
    keyless = {"id": "keyless", "model": "anthropic/claude-test"}
    project.write_suite(candidates=[keyless], name="small")
    result = project.run_live(env={"ANTHROPIC_API_KEY": None})
    assert (result.exit_code, result.summary["tally"]["passed"]) == (3, 20)
    assert (
        "No verdict: min_scored of 90% is not met by suite small (0 of 1 scored), candidate keyless (0 of 1 scored)."
    ) in result.stdout


@pytest.mark.parametrize(
    ("trials", "settings", "expected"),
    [
        # Another candidate runs the scenario that this one skips.
        (
            build_trials(Cause.STEP_UNSUPPORTED, scenario="steps") + build_trials(scenario="steps", candidate="b"),
            {},
            [],
        ),
        (build_trials(Cause.NOT_APPLICABLE, candidate="b"), {}, ["b"]),
        (build_trials(Cause.NOT_APPLICABLE, suite="other"), {}, ["other::case"]),
        (build_trials(Cause.NOT_APPLICABLE, suite="other"), {"min_scored": 0}, []),
        (build_trials(Cause.OUTAGE, scenario="other"), {}, []),
        (build_trials(Cause.BUDGET, suite="other") + build_trials(count=8, suite="other"), {}, ["other"]),
        (build_trials(Cause.BUDGET, suite="other") + build_trials(count=9, suite="other"), {}, []),
        (build_trials(Cause.CHECK_FAILED, candidate="b"), {}, []),
        (build_trials(Cause.AGENT_CRASHED, candidate="b"), {"min_scored": 0}, ["b"]),
        (build_trials(Cause.AGENT_CRASHED, scenario="other"), {}, []),
        (build_trials(Cause.FAULT_INAPPLICABLE, suite="other"), {}, []),
        (build_trials(Cause.FAULT_INAPPLICABLE, candidate="b"), {}, ["b"]),
        (build_trials(Cause.FAULT_NEEDS_SCRIPT, scenario="recorded"), {}, ["main::recorded"]),
        (build_trials(Cause.STEP_UNSUPPORTED, scenario="steps"), {"min_scored": 0.5}, ["main::steps"]),
        (build_trials(Cause.STEP_UNSUPPORTED, scenario="steps"), {"min_scored": 0.5, "week": 0}, []),
        (build_trials(Cause.STEP_UNSUPPORTED, scenario="steps"), {"min_scored": 0.6, "week": 0}, ["main::steps"]),
        (build_trials(Cause.OUTAGE, candidate="b"), {"merge_problems": ["Shard 2/2 is missing."]}, []),
    ],
)
def test_coverage_gaps_are_found_among_passing_trials(trials, settings, expected):
    run = replace(read_stored_results().run, **settings)
    assert [gap.name for gap in find_coverage_gaps(run, build_trials(count=100) + trials)] == expected


@pytest.mark.parametrize(("min_pass_rate", "exit_code"), [(None, 3), (0.5, 3), (1, 1)])
def test_unrecorded_trials_are_merged_and_listed_in_every_format(min_pass_rate, exit_code):
    stored, shards = read_stored_results(), []
    for index, ranks in enumerate(([0, 1, 2], [3, 4, 5]), 1):
        trials = [stored.trials[rank] for rank in ranks]
        run = replace(stored.run, planned=3, min_pass_rate=min_pass_rate, tally=OutcomeCounts(passed=3))
        run.shard, run.unrecorded_trials = ShardInfo(index, 2, 6, {}, ranks), [f"suite::unsaved-{index}"]
        decide_verdict(run, None)
        assert run.exit_code == 3
        shards.append((f"{index}.json", Results(1, run, trials)))
    merged = merge_results(shards, [])
    assert merged.run.exit_code == exit_code
    files = {name: b"".join(chunks).decode() for name, chunks in iter_report_files(merged)}
    for text in ("\n".join(format_overview(merged)), files["index.html"], files["summary.md"], files["junit.xml"]):
        assert "--record left 2 trials unrecorded: suite::unsaved-1, suite::unsaved-2" in text
    assert ReportViewModel(merged).verdict.startswith(
        "No verdict: --record" if exit_code == 3 else "The live lane failed"
    )
