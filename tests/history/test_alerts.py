from itertools import combinations, product
from math import comb
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import REPOSITORY

from evallanes.config.report import AlertSettings
from evallanes.reporting.trends import format_alert
from evallanes.results.lane import LaneName
from evallanes.results.run import Results, RunSummary, ScenarioInfo
from evallanes.results.scorecard import Scorecard
from evallanes.results.trial import TrialResult
from evallanes.stats.permutation_test import ContingencyCounts, compute_95th_percentile, compute_p_value
from evallanes.stats.trend import StoredRunReport, compute_trend


def build_results(changes=None, *, cases=range(10), common_changes=None):
    trials = [TrialResult("suite", f"s{case}", None, "a", None, 1, "pass", None, 0.01, 0, 10.0) for case in cases]
    for case, trial in zip(cases, trials, strict=True):
        for name, value in ((common_changes or {}) | (changes or {}).get(case, {})).items():
            setattr(trial, name, value)
    scenarios = [ScenarioInfo("suite", f"s{case}", "", 1) for case in range(10)]
    return Results(1, RunSummary(1, LaneName.LIVE, "id", "", 0, len(trials), 12, 0.9, None, scenarios, []), trials)


def list_alerts(*runs, **settings):
    """Return the formatted alerts of the last of `runs`."""
    earlier = [StoredRunReport(results.run, lambda results=results: results.trials) for results in reversed(runs[:-1])]
    return [format_alert(alert) for alert in compute_trend(runs[-1], earlier, AlertSettings(**settings)).alerts]


BASELINE_RUNS = [build_results()] * 7
FAIL = {"outcome": "fail"}


def test_hard_invariant_violation_alerts_only_when_armed():
    violating_run = build_results(
        {0: FAIL | {"scorecard": Scorecard(0, invariants=0)}, 1: FAIL | {"scorecard": Scorecard(0, 1, 0.5)}}
    )
    assert list_alerts(*BASELINE_RUNS, violating_run, pass_rate_drop=0.5) == [
        "1 trial violated a hard invariant: suite::s0[a]."
    ]
    assert (
        list_alerts(*BASELINE_RUNS[1:], violating_run)
        == list_alerts(*BASELINE_RUNS, violating_run, enabled=False)
        == []
    )


def test_failure_streak_counts_only_scored_runs_and_requires_earlier_passes():
    failing, absent, outage = (
        build_results({0: FAIL}),
        build_results(cases=range(1, 10)),
        build_results({0: {"outcome": "infra"}}),
    )
    streak = ["1 cell that previously passed failed 3 times in a row: suite::s0[a]."]
    assert list_alerts(*BASELINE_RUNS, failing, absent, failing, outage, failing) == streak
    assert list_alerts(*BASELINE_RUNS, failing, failing) == list_alerts(*[failing] * 12) == []


def test_harder_sample_raises_no_pass_rate_alert():
    hard = build_results(dict.fromkeys(range(5), FAIL), cases=range(5))
    assert list_alerts(*[hard] * 3, *[build_results(cases=range(5, 10))] * 7, hard) == []


def test_latency_and_cost_alerts_use_only_scored_trials():
    assert list_alerts(*BASELINE_RUNS, build_results(common_changes={"seconds": 12.6, "cost_usd": 0.013})) == [
        "The 95th percentile of a trial's time rose to 12.60 s, from a baseline of 10.00 s.",
        "The 95th percentile of a trial's cost rose to $0.013, from a baseline of $0.01.",
    ]
    assert (
        list_alerts(*BASELINE_RUNS, build_results(common_changes={"seconds": 12.4}))
        == list_alerts(*BASELINE_RUNS, build_results({0: {"seconds": 99}}))
        == []
    )
    assert list_alerts(*BASELINE_RUNS, build_results(common_changes={"seconds": 99, "outcome": "infra"})) == []
    assert list_alerts(*[build_results(common_changes={"cost_usd": 0})] * 7, build_results()) == []
    assert len(list_alerts(*BASELINE_RUNS, build_results({0: {"seconds": 99}}), chance=1)) == 1


@given(st.lists(st.tuples(st.lists(st.booleans(), min_size=2, max_size=6), st.integers(1, 2)), min_size=1, max_size=3))
def test_p_value_matches_exhaustive_enumeration(cells):
    observed = sum(sum(results[:recent_count]) for results, recent_count in cells)
    totals = [
        sum(counts)
        for counts in product(*(map(sum, combinations(results, recent_count)) for results, recent_count in cells))
    ]
    expected = fmean((total > observed) + (total == observed) / 2 for total in totals)
    cell_counts = [
        ContingencyCounts(len(results), sum(results), recent_count, sum(results[:recent_count]))
        for results, recent_count in cells
    ]
    assert compute_p_value(cell_counts) == pytest.approx(expected)


def test_p_value_for_large_counts_and_nearest_rank_percentile():
    assert compute_p_value([ContingencyCounts(8, 1, 1, 1)] * 2) == pytest.approx(1 / 128)
    combination_counts = [
        comb(4000, failure_count) * comb(4000, 1000 - failure_count) for failure_count in range(530, 1001)
    ]
    assert compute_p_value([ContingencyCounts(8000, 4000, 1000, 530)]) == pytest.approx(
        (sum(combination_counts) - combination_counts[0] // 2) / comb(8000, 1000), rel=0.01
    )
    assert [compute_95th_percentile(range(1, size + 1)) for size in (1, 19, 20, 21)] == [1, 19, 19, 20]


def test_simulation_has_low_false_alarm_rate_and_detects_regression(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)
    from bench.alerts import SHAPES, measure_false_alarm_rate, measure_power

    for shape in (SHAPES[0], SHAPES[2]):
        assert measure_false_alarm_rate(shape, 28) < 0.05
        assert measure_power(shape, 28, lambda simulation: simulation.lower_pass_rate(0.3)) >= 0.95
