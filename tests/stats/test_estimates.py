"""Statistical estimates, compared with published values and SciPy."""

import csv
import math
from collections import Counter

import numpy as np
import pytest
from pytest import approx
from support.project import get_reference_data_path

from evallanes.stats.rates import compute_pass_rate, compute_reliability
from evallanes.stats.ratios import compute_ratio
from evallanes.stats.score_test import PairedDifferences, compute_critical_value


def test_published_tau_bench_metrics_are_reproduced():
    from scipy import stats

    passes = Counter()
    for row in csv.DictReader(get_reference_data_path("data/tau-bench/rewards.csv").read_text().splitlines()):
        passes[row["task_id"]] += row["reward"] == "1.0"
    tasks = [(count, 4) for count in passes.values()]
    assert [round(estimate.pass_hat_k, 3) for estimate in compute_reliability(tasks)] == [0.420, 0.273, 0.220, 0.200]
    assert [round(estimate.pass_at_k, 3) for estimate in compute_reliability(tasks)] == [0.420, 0.567, 0.660, 0.720]
    error = compute_pass_rate(tasks).standard_error
    assert (round(error, 3), error) == (0.052, approx(stats.sem([count / 4 for count in passes.values()])))


@pytest.mark.parametrize(("passed", "tasks"), [(0, 1), (1, 1), (0, 20), (7, 20), (20, 20), (742, 1319)])
@pytest.mark.parametrize("repeats", [1, 5])
def test_identical_repeats_give_wilson_interval_over_tasks(passed, tasks, repeats):
    from scipy import stats

    rate = compute_pass_rate([(repeats, repeats)] * passed + [(0, repeats)] * (tasks - passed))
    assert (rate.low, rate.high) == approx(tuple(stats.binomtest(passed, tasks).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("tasks", "shape"), [(5, (1, 1)), (30, (0.7, 0.3)), (30, (0.95, 0.05)), (100, (50, 50))])
def test_interval_covers_true_rate(tasks, shape):
    rng = np.random.default_rng(0)
    repeats = rng.integers(1, 6, (1000, tasks))
    passes = rng.binomial(repeats, rng.beta(*shape, repeats.shape))
    rates = [compute_pass_rate(zip(*run, strict=True)) for run in zip(passes.tolist(), repeats.tolist(), strict=True)]
    assert 0.93 <= np.mean([rate.low <= shape[0] / sum(shape) <= rate.high for rate in rates]) < 1


def test_reliability_excludes_tasks_with_fewer_than_k_repeats():
    from scipy import stats

    tasks = [(1, 1), (2, 5), (3, 4), (0, 0)]
    second = compute_reliability(tasks)[1]
    probabilities = np.mean([stats.hypergeom(trials, passes, 2).pmf([0, 2]) for passes, trials in tasks[1:3]], axis=0)
    assert (second.tasks, 1 - second.pass_at_k, second.pass_hat_k) == approx((2, *probabilities))
    assert (compute_pass_rate([(0, 0)]), compute_reliability([])) == (None, [])


@pytest.mark.parametrize(("lost", "tied", "won"), [(209, 958, 152), (5, 20, 9), (1, 30, 4), (0, 25, 3)])
def test_score_test_with_one_repeat_matches_mcnemar_and_tango(lost, tied, won):
    from scipy import stats

    differences, tasks = PairedDifferences({-1: lost, 0: tied, 1: won}), lost + tied + won
    mirrored = PairedDifferences({-1: max(lost, won), 0: tied, 1: min(lost, won)})
    score = math.sqrt(stats.chisquare([lost, won]).statistic)
    for risk in np.geomspace(0.0001, 0.3, 50):
        assert (
            mirrored.is_below_zero(risk)
            == (score > compute_critical_value(risk))
            == (mirrored.compute_upper_bound(risk) < 0)
        )
    low = differences.compute_lower_bound(0.05)
    linear_term = -lost - won + (2 * tasks - won + lost) * low
    loss_probability = (math.sqrt(linear_term**2 + 8 * tasks * lost * low * (1 - low)) - linear_term) / (4 * tasks)
    assert (won - lost - tasks * low) / math.sqrt(tasks * (2 * loss_probability + low * (1 - low))) == approx(
        compute_critical_value(0.05)
    )


@pytest.mark.parametrize(("lost", "tasks"), [(0, 5), (0, 30), (2, 40), (30, 1000)])
def test_bound_for_losses_among_ties_is_at_least_exact_binomial_bound(lost, tasks):
    from scipy import stats

    exact = stats.binomtest(lost, tasks, alternative="less").proportion_ci().high
    assert exact - 1e-9 <= -PairedDifferences({-1: lost, 0: tasks - lost}).compute_lower_bound(0.05) < exact * 1.05


def test_ratio_of_totals_has_interval_close_to_bootstrap():
    from scipy import stats

    rng = np.random.default_rng(0)
    before = rng.lognormal(0, 0.7, 300)
    after = before * rng.lognormal(0.2, 0.3, 300)
    ratio = compute_ratio([*zip(before.tolist(), after.tolist(), strict=True), (None, 1), (1, None)])
    bootstrap_result = stats.bootstrap(
        (before, after), lambda old, new, axis: new.sum(axis) / old.sum(axis), paired=True, n_resamples=2000, rng=0
    )
    assert (ratio.value, ratio.median, ratio.tasks) == approx(
        (after.sum() / before.sum(), np.median(after / before), 300)
    )
    assert (ratio.low, ratio.high) == approx(tuple(bootstrap_result.confidence_interval), rel=0.01)
    assert (compute_ratio([]), compute_ratio([(0, 1)]), compute_ratio([(0, 0)]).value, compute_ratio([(1, 2)]).low) == (
        None,
        None,
        1,
        None,
    )
