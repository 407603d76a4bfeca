"""`skip`, `xfail` and a scenario's `min_pass_rate`."""

import shutil
from xml.etree import ElementTree

import pytest

from evallanes.results.causes import Cause
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.gating import set_gate_statuses
from evallanes.results.trial import CheckResult, TrialResult

PASSING = {"id": "good", "script": [{"say": "ok"}]}
KNOWN_BUG = {"id": "bug", "script": [{"say": "no"}], "xfail": "Bug 212."}
SKIPPED = {"id": "later", "skip": "Not released."}
CAUSES = {"p": None, "f": Cause.CHECK_FAILED, "c": Cause.AGENT_CRASHED, "r": Cause.RECORDING_STALE, "i": Cause.OUTAGE}


@pytest.mark.parametrize(
    ("codes", "xfail", "min_pass_rate", "expected"),
    [
        ("pp", "Bug.", None, {"unexpected_pass"}),
        ("pf", "Bug.", None, {None, "expected_failure"}),
        ("pi", "Bug.", None, {None}),
        ("cri", "Bug.", None, {None}),
        ("ppppf", "Bug.", 0.8, {"unexpected_pass", "expected_failure"}),
        ("ppppf", None, 0.8, {None, "tolerated_failure"}),
        ("ppppc", None, 0.8, {None}),
        ("pppff", None, 0.8, {None, "below_min_pass_rate"}),
        ("pppfi", None, 0.8, {None, "undecided"}),
    ],
)
def test_only_failed_checks_are_excused(codes, xfail, min_pass_rate, expected):
    trials = []
    for repeat, code in enumerate(codes, 1):
        cause = CAUSES[code]
        trial = TrialResult("suite", "case", None, "model", None, repeat, cause.outcome if cause else "pass", cause)
        trial.xfail, trial.min_pass_rate = xfail, min_pass_rate
        trial.checks = (CheckResult("contains", False, 1, CheckFailureCode.ABSENT),) if code == "f" else ()
        trials.append(trial)
    set_gate_statuses(trials)
    assert {trial.gate_status for trial in trials} == expected


def test_expected_failures_and_skips_do_not_fail_the_gate(project):
    project.write_suite(PASSING, KNOWN_BUG, SKIPPED)
    result = project.run()
    assert (result.exit_code, result.outcomes) == (0, ["pass", "fail", "skip"]), result.output
    assert result.trials[1]["xfail"] == "Bug 212." and "1 PASS, 0 FAIL, 1 XFAIL, 0 INFRA, 1 SKIP" in result.stdout
    suite = ElementTree.parse(project.report / "junit.xml").find("testsuite")
    assert (suite.get("failures"), suite.get("skipped")) == ("0", "2")
    assert "Not released." in suite.findall("testcase/skipped")[1].get("message")
    result = project.run("--case", "bug,later")
    assert result.exit_code == 3 and "every trial is skipped or expected to fail" in result.stdout
    assert project.run("--lane", "chaos", "--case", "good,bug").exit_code == 0


def test_an_unexpected_pass_and_a_replay_miss_fail_the_gate(project):
    project.write_suite(PASSING, KNOWN_BUG | {"script": [{"say": "ok"}]}, {"id": "unrecorded", "xfail": "Bug 9."})
    result = project.run("--case", "good,bug")
    assert result.exit_code == 1 and "XPASS suite::bug[model]" in result.stdout, result.output
    assert project.run("--case", "good,unrecorded").exit_code == 1


def test_the_live_pass_rate_omits_expected_failures(project):
    project.write("lanes/live.yaml", {"min_pass_rate": 1})
    project.write_suite(
        {"expect": [{"not_contains": "zzz"}]}, {"id": "bug", "xfail": "Bug.", "expect": {"equals": "zzz"}}
    )
    result = project.run_live()
    assert (result.exit_code, result.summary["verdict"]) == (0, "pass"), result.output


def test_a_regrade_applies_the_current_xfail(project):
    project.write_suite(PASSING, KNOWN_BUG | {"xfail": None})
    assert project.run().exit_code == 1
    project.write_suite(PASSING, KNOWN_BUG)
    result = project.run_cli("regrade")
    assert result.exit_code == 0, result.output


def test_one_shard_runs_all_repeats_of_a_case(project):
    project.write_suite(PASSING, KNOWN_BUG | {"repeats": 3})
    for index in (1, 2):
        result = project.run("--shard", f"{index}/2")
        assert (result.exit_code, len({trial["scenario"] for trial in result.trials})) == (0, 1), result.output
        shutil.copy(project.report / "results.json", project.root / f"{index}.json")
    result = project.run_cli("merge", "1.json", "2.json")
    assert (result.exit_code, result.summary["verdict"]) == (0, "pass"), result.output


def test_pytest_marks_become_tags_skip_and_xfail(project):
    project.write("evals/candidates.yaml", [{"id": "model", "model": "openai/gpt-test"}])
    project.write_suite(KNOWN_BUG | {"repeats": 2, "tags": "billing"}, candidates=[])
    project.write(
        "evals/test_marks.py",
        """
        import pytest
        pytestmark = [pytest.mark.eval_scenario(script=[{"say": "ok"}]), pytest.mark.billing]

        @pytest.mark.parametrize("word", [
            "ok",
            pytest.param("no", marks=pytest.mark.xfail(reason="Bug 3.")),
            pytest.param("no", marks=pytest.mark.skip(reason="Later.")),
        ])
        def test_word(eval_agent, word):
            assert eval_agent.say("Hello.") == word
        """,
    )
    result = project.run_pytest("--eval-lane", "deterministic", "--eval-tag", "billing")
    assert result.exit_code == 0 and "1 passed, 1 skipped, 3 xfailed" in result.stdout, result.output
    assert [trial["xfail"] for trial in result.trials[2:]] == [None, "Bug 3.", None]
