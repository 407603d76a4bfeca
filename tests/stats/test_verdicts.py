import json
import random
import runpy

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.project import REPOSITORY, get_reference_data_path

from evallanes.results.statistics import DecisionRule
from evallanes.stats.interim_analysis import InterimSchedule
from evallanes.stats.power import compute_sensitivity
from evallanes.stats.score_test import PairedDifferences
from evallanes.stats.sequential_test import Forfeit, Pair, SequentialTest

BENCH = runpy.run_path(str(REPOSITORY / "bench/decisions.py"))
RULE = DecisionRule()
TIE, LOSS, WIN = Pair(1, 1, 1), Pair(1, 0, 1), Pair(0, 1, 1)
simulate_experiments, draw_uneven_rates, draw_broken_task_rates = (
    BENCH["simulate_experiments"],
    BENCH["draw_uneven_rates"],
    BENCH["draw_broken_task_rates"],
)


def compute_decision(rule, planned_count, pairs):
    """Add `pairs` in order until the sequential test stops, and return its decision."""
    sequential_test = SequentialTest(rule, planned_count)
    for pair in pairs:
        if sequential_test.add_pair(pair):
            break
    return sequential_test.build_decision()


def decide_complete_run(pairs, rule=RULE):
    return compute_decision(rule, len(pairs), pairs)


@pytest.mark.parametrize(("tasks", "runs"), [(20, 1000), (50, 800), (200, 400), (1000, 150)])
@pytest.mark.parametrize("repeats", [1, 3])
def test_false_regression_and_false_pass_rates_are_at_most_5_percent(tasks, repeats, runs):
    from scipy.stats import binom

    rate_models = BENCH["RATE_MODELS"]
    assert (
        np.mean(
            [
                simulate_experiments(rate_model, tasks, repeats, 0, runs).regressed
                for rate_model in (draw_uneven_rates, BENCH["draw_coin_flip_rates"])
            ]
        )
        <= 0.05
    )
    passed = [simulate_experiments(rate_model, tasks, repeats, 0.1, runs).passed for rate_model in rate_models]
    assert np.mean(passed) <= 0.05
    assert max(passed) <= binom.ppf(0.99, runs, 0.05) / runs  # Allows for sampling error in each rate model.


@pytest.mark.parametrize("tasks", [*range(20, 51), 60, 100])
def test_exact_error_probabilities_with_one_repeat_are_within_final_risk(tasks):
    """Sum the final analysis over all outcomes, for any discordance rate, and compare it with the unspent alpha."""
    from scipy.stats import binom

    risk = InterimSchedule(RULE, tasks).final_risk
    outcomes = [(lost, won) for lost in range(tasks + 1) for won in range(tasks + 1 - lost)]
    differences = [PairedDifferences({-1: lost, 0: tasks - lost - won, 1: won}) for lost, won in outcomes]
    lost, won = np.array(outcomes).T
    for drop, error_mask in (
        (0, [difference.is_below_zero(risk) for difference in differences]),
        (0.1, [difference.is_above(-0.1, risk) for difference in differences]),
    ):
        win_probability = np.linspace(0, (1 - drop) / 2, 46)[:, None]
        losses, wins, loss_probability = lost[error_mask], won[error_mask], win_probability + drop
        probabilities = binom.pmf(losses, tasks, loss_probability) * binom.pmf(
            wins, tasks - losses, np.minimum(1, win_probability / (1 - loss_probability))
        )
        assert 0.02 < probabilities.sum(axis=1).max() <= risk


@pytest.mark.parametrize("sizes", [(25, 25), (10,) * 8])
def test_multiple_suites_do_not_inflate_error_rates(sizes):
    for drop, wrong_verdict in ((0, "regression"), (0.1, "pass")):
        assert (
            BENCH["simulate_suites"](draw_uneven_rates, sizes, 3, [drop] * len(sizes), 400)[wrong_verdict] <= 0.05 * 400
        )


def test_equal_arms_pass_across_many_small_suites():
    assert BENCH["simulate_suites"](draw_uneven_rates, [10] * 20, 3, [0] * 20, 150)["pass"] >= 0.8 * 150


def test_pass_and_better_count_challenger_drops_as_failures():
    forfeit = Forfeit(1, 0, 1)
    assert (
        decide_complete_run(([None] + [TIE] * 9) * 10).verdict
        == decide_complete_run([forfeit] + [TIE] * 99).verdict
        == "pass"
    )
    assert decide_complete_run(([forfeit] + [TIE] * 9) * 10).doubt == "challenger_dropped"
    assert [decide_complete_run(([drop, WIN] + [TIE] * 8) * 10).better for drop in (None, forfeit)] == [True, False]


def test_200_tasks_detect_20_point_drop_and_pass_equal_arms():
    assert simulate_experiments(draw_broken_task_rates, 200, 1, 0.2, 300).regressed >= 0.9
    assert simulate_experiments(draw_uneven_rates, 200, 3, 0, 300).passed >= 0.8


def test_sensitivity_estimates_match_simulation():
    forecast = compute_sensitivity(RULE, 50, 3)
    assert 0.72 <= simulate_experiments(draw_broken_task_rates, 50, 3, forecast.drop, 500).regressed <= 0.9
    assert 0.72 <= simulate_experiments(draw_uneven_rates, forecast.tasks_to_pass, 3, 0, 500).passed <= 0.92


def test_gsm8k_is_decided_within_quarter_of_tasks_in_any_order():
    lines = get_reference_data_path("data/gsm8k/example_model_solutions.jsonl").read_text().splitlines()
    rows = [[json.loads(line)[name]["is_correct"] for name in ("175b_verification", "6b_finetuning")] for line in lines]
    for seed in range(30):
        random.Random(seed).shuffle(rows)
        worse, better = (
            decide_complete_run([Pair(*row, 1) for row in rows]),
            decide_complete_run([Pair(*reversed(row), 1) for row in rows]),
        )
        assert (worse.verdict, better.verdict, better.better) == ("regression", "pass", True)
        assert max(worse.tasks, better.tasks) < len(rows) / 4


def test_ties_pass_only_with_enough_tasks_regardless_of_repeats():
    for tie in (TIE, Pair(100, 100, 100)):
        decision = decide_complete_run([tie] * 25)
        assert (decision.doubt, decision.more_tasks, decision.difference.low < -0.1) == ("unclear", 4, True)
        assert decide_complete_run([tie] * 29).verdict == "pass"


def test_too_few_tasks_or_too_many_dropped_is_inconclusive():
    assert [decide_complete_run(pairs).doubt for pairs in ([], [WIN] * 19, [LOSS] * 19, [None] + [WIN] * 19)] == [
        "too_few_tasks"
    ] * 4
    assert decide_complete_run([None] * 10 + [WIN] * 90).verdict == "pass"
    decision = decide_complete_run([None, WIN, WIN] * 11 + [WIN] * 67)
    assert (decision.doubt, decision.dropped, decision.stopped_early) == ("too_many_dropped", 11, True)
    assert compute_decision(RULE, 100, [WIN] * 19).doubt == "unfinished"


def test_significant_drop_within_margin_passes_and_is_reported():
    decision = decide_complete_run([Pair(3, 2, 3), *[Pair(3, 3, 3)] * 9] * 8)
    assert (decision.verdict, decision.worse_within_margin, decision.better) == ("pass", True, False)


PAIRS = st.integers(1, 4).flatmap(lambda k: st.builds(Pair, st.integers(0, k), st.integers(0, k), st.just(k)))
RULES = st.builds(
    DecisionRule, st.floats(0.001, 0.999), st.floats(0.501, 0.9999), st.integers(1, 30), st.floats(0, 0.9)
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(RULES, st.lists(PAIRS | st.none(), min_size=1, max_size=6), st.integers(1, 40))
@example(DecisionRule(margin=0.75, confidence=0.75, min_tasks=1), [TIE], 1)
def test_verdict_agrees_with_interval_and_depends_only_on_prefix(rule, pattern, repeat_count):
    pairs = pattern * repeat_count
    decision = decide_complete_run(pairs, rule)
    assert compute_decision(rule, len(pairs), pairs[: decision.tasks + decision.dropped] + [LOSS] * 9) == decision
    assert compute_sensitivity(rule, len(pairs), 3).tasks_to_pass >= rule.min_tasks
    if interval := decision.difference:
        assert -1 <= interval.low <= interval.value <= interval.high <= 1
        assert interval.low < interval.high
        if decision.doubt in (None, "unclear"):
            if interval.low > -rule.margin:
                assert decision.verdict == "pass"
            else:
                assert decision.verdict == ("regression" if interval.high < 0 else "inconclusive")
