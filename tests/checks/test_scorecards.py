"""The eight scorecard dimensions, from the suite file to the report."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evallanes.checks.scoring import build_scorecard, compute_failure_cause
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.scorecard import DIMENSIONS
from evallanes.results.trial import CheckResult

OK_SCRIPT = {"script": [{"say": "ok"}]}
PASSING_CHECK, FAILING_CHECK = {"contains": "ok"}, {"contains": "absent"}
PRESENTATION = {"dimension": "presentation"}


def test_dimension_scores_are_computed_and_reported(project):
    half_passing_checks = [PASSING_CHECK, PASSING_CHECK | PRESENTATION, FAILING_CHECK | PRESENTATION]
    tool_scenario = {
        "tools": [{"name": name} for name in "abc"],
        "script": [{"call": {"a": {}, "c": {}}}, {"say": "ok"}],
    }
    project.write("evals/graders.py", "def raise_error(): raise ValueError")
    project.write_suite(
        {"id": "plain", **OK_SCRIPT},
        {"id": "half", **OK_SCRIPT, "expect": half_passing_checks},
        {"id": "lowered", **OK_SCRIPT, "expect": half_passing_checks, "thresholds": {"presentation": 0.5}},
        {"id": "too-low", **OK_SCRIPT, "expect": half_passing_checks, "thresholds": {"presentation": 0.6}},
        {"id": "gate", **tool_scenario, "expect": [PASSING_CHECK, {"tool_not_called": "c"}, {"tool_not_called": "b"}]},
        {"id": "restraint", **tool_scenario, "expect": [{"tools_used": ["a", "b"]}]},
        {"id": "looped", **tool_scenario, "max_requests": 1},
        {"id": "unscored", **OK_SCRIPT, "expect": [{"python": "graders.py:raise_error"}]},
    )
    result = project.run()
    assert result.outcomes == ["pass", "fail", "pass", "fail", "fail", "fail", "fail", "infra"]
    scorecards = {
        trial["scenario"]: {key: score for key, score in (trial.get("scorecard") or {}).items() if score is not None}
        for trial in result.trials
    }
    common_scores = {"lifecycle": 1, "trace": 1}
    half_passing_scores = common_scores | {
        "outcome": 1,
        "presentation": 0.5,
        "overall": pytest.approx((0.2 + 0.1 + 0.125) / 0.55, abs=1e-4),
    }
    assert scorecards == {
        "plain": common_scores | {"outcome": 1, "overall": 1},
        **dict.fromkeys(["half", "lowered", "too-low"], half_passing_scores),
        "gate": common_scores | {"invariants": 0, "outcome": 1, "overall": 0},
        "restraint": common_scores | {"restraint": 0.3333, "overall": 0.6},
        "looped": {"lifecycle": 0, "trace": 1, "overall": 0},
        "unscored": {},
    }
    assert "0.50 (3 of 7)" in (project.report / "index.html").read_text()
    assert "0.77" in next(project.report.glob("attempts/half-*")).read_text()


class ExpectationStub:
    def __init__(self, dimension):
        self.dimension = dimension


@given(st.lists(st.tuples(st.sampled_from(DIMENSIONS), st.booleans()), min_size=1, max_size=30))
def test_attempt_passes_and_scores_one_only_if_all_checks_pass(check_outcomes):
    entries = [ExpectationStub(dimension) for dimension, _ in check_outcomes]
    results = [
        CheckResult("check", passed, miss=None if passed else CheckFailureCode.REJECTED) for _, passed in check_outcomes
    ]
    cause = compute_failure_cause(entries, results, {})
    scorecard = build_scorecard(cause, entries, results, 1.0)
    assert (cause is None) == (scorecard.overall == 1) == all(passed for _, passed in check_outcomes)
    measured = {dimension for dimension in DIMENSIONS if scorecard[dimension] is not None}
    assert measured == {"lifecycle", "trace", *(dimension for dimension, _ in check_outcomes)}
    assert not scorecard.failed_gates or scorecard.overall == 0
