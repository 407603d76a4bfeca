"""A suite that drops by the margin blocks a pass until additional repeats clear it."""

import random
from collections import Counter
from itertools import chain

import pytest
from experiments.helpers import ARMS, run_experiment, run_rejected_experiment
from support.provider import MockReply, RawResponse

from evallanes.results.statistics import DecisionRule
from evallanes.stats.sequential_test import Forfeit, Pair
from evallanes.stats.stratified_test import StratifiedTest

TIE, LOSS = Pair(1, 1, 1), Pair(1, 0, 1)


def write_suites(project, suite_count):
    for index in range(suite_count):
        project.write_suite(
            project.write_dataset(10) | {"prompt": f"s{index} {{{{ n }}}}"}, candidates=ARMS, name=f"s{index}"
        )


def is_affected_call(call, row_count):
    """Whether this is the challenger's call for one of the first `row_count` rows of suite s7."""
    suite, row = call.prompt.split()
    return (call.body["model"], suite) == ("new", "s7") and int(row) <= row_count


def get_rechecks(record):
    return {suite["suite"]: suite["recheck"] for suite in record["suites"] if suite["recheck"]}


def run_stratified_test(sizes, get_initial_pair, get_recheck_pair, seed=0):
    """The callbacks take (suite index, row index). Return the `StratifiedTest` after its rounds and rechecks."""
    tasks = [(suite, row) for suite, size in enumerate(sizes) for row in range(size)]
    random.Random(seed).shuffle(tasks)
    stratified_test = StratifiedTest(DecisionRule(), [str(suite) for suite, _ in tasks])
    for index in chain.from_iterable(stratified_test.iter_batches()):
        stratified_test.add_pair(index, get_initial_pair(*tasks[index]))
    for index, _ in chain.from_iterable(stratified_test.iter_recheck_stages()):
        stratified_test.add_recheck_pair(index, get_recheck_pair(*tasks[index]))
    return stratified_test


def test_drop_in_one_of_20_suites_is_regression(project, provider):
    provider.reply = lambda call: "no" if is_affected_call(call, 4) else "ok"
    write_suites(project, 20)
    result, record = run_experiment(project)
    assert (result.exit_code, record["reason"], record["decision"]["verdict"]) == (1, "suite_worse", "pass")
    expected = {"outcome": "regression", "repeats": 8, "pair_count": 80, "baseline_passes": 80, "challenger_passes": 48}
    assert get_rechecks(record) == {"s7": expected}
    assert "new is worse than old on s7." in result.stderr and "400 trials and 160 recheck trials ran" in result.stderr
    assert len(provider.calls) == record["trials_run"] == 560
    assert Counter(trial["repeat"] for trial in record["trials"]) == {1: 400} | dict.fromkeys(range(2, 10), 20)


def test_flaky_drop_is_cleared_and_resumed_recheck_repeats_no_trial(project, provider):
    call_counts, is_provider_down = Counter(), True

    def get_reply(call):
        key = call.body["model"], call.prompt
        if is_provider_down and call_counts[key] == 2:
            return RawResponse(401)
        call_counts[key] += 1
        return "no" if is_affected_call(call, 2) and call_counts[key] == 1 else "ok"

    provider.reply = get_reply
    write_suites(project, 8)
    result, record = run_experiment(project)
    assert (result.exit_code, record["status"], get_rechecks(record)["s7"]["outcome"]) == (3, "paused", "unfinished")
    is_provider_down = False
    result, record = run_experiment(project)
    assert (result.exit_code, get_rechecks(record)["s7"]["outcome"]) == (0, "cleared")
    assert "cleared by a recheck: s7." in result.stderr
    assert call_counts.total() == record["trials_run"] == 160 + 40


def test_recheck_stops_at_cap_and_resumes_with_higher_cap(project, provider):
    # Each call costs $0.002, so the cap allows the 160 initial trials but not all 80 of the recheck.
    provider.reply = lambda call: MockReply("no" if is_affected_call(call, 1) else "ok", usage=(1000, 1000))
    write_suites(project, 8)
    result, record = run_experiment(project, "--max-cost", 0.36)
    assert (result.exit_code, record["status"], get_rechecks(record)["s7"]["outcome"]) == (3, "capped", "unfinished")
    assert record["recheck_trials_run"] > 0 and record["charged_usd"] <= 0.36
    result, record = run_experiment(project, "--max-cost", 1)
    assert (result.exit_code, record["reason"], len(provider.calls)) == (3, "suite_in_doubt", 160 + 80)


def test_replayed_suite_with_drop_is_inconclusive(project, provider):
    provider.reply = lambda call: "no" if is_affected_call(call, 1) else "ok"
    write_suites(project, 8)
    project.run("--record")
    result, record = run_experiment(project, lane="deterministic")
    assert (result.exit_code, record["reason"], get_rechecks(record)) == (3, "suite_in_doubt", {})
    assert "--lane live, which rechecks" in result.stderr


def test_regression_in_python_scenarios_is_the_verdict(project, provider):
    project.write("evals/candidates.yaml", [arm | {"price": {"input": 1, "output": 1}} for arm in ARMS])
    project.write(
        "evals/suite.yaml", {"scenarios": [project.write_dataset(30) | {"id": "rows", "expect": [{"contains": "ok"}]}]}
    )
    project.write("evals/test_turns.py", "import missing_module\ndef test_turn(eval_agent): ...")
    assert "No module named 'missing_module'" in run_rejected_experiment(project)
    assert not provider.calls

    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef topic(): return 'turn'")
    test_source = """
        import pytest

        @pytest.mark.parametrize("number", range(20))
        def test_turn(eval_agent, topic, number):
            assert "ok" in eval_agent.say(f"{topic} {number}")
    """
    project.write("evals/test_turns.py", test_source)
    provider.reply = lambda call: "no" if call.body["model"] == "new" and "turn" in call.prompt else "ok"
    result, record = run_experiment(project, "--repeats", "auto")
    assert (result.exit_code, record["verdict"]) == (1, "regression")
    assert {flip["suite"] for flip in record["flips"]} == {"test_turns"}
    assert "passed" not in result.stderr.splitlines()[-1] and "test session" not in result.stderr


@pytest.mark.parametrize(
    ("sizes", "broken_count"),
    [([10] * 20, 1), ([10] * 50, 3), ([5] * 40, 2), ([1] * 60, 1), ([2000, 3], 1), ([1000, 50], 5), ([40] * 5, 4)],
)
def test_deterministic_drop_of_margin_is_never_cleared_in_any_task_order(sizes, broken_count):
    def get_pair(suite, row):
        return LOSS if suite == len(sizes) - 1 and row < broken_count else TIE

    for seed in range(5):
        assert run_stratified_test(sizes, get_pair, get_pair, seed).list_blocking_suites() == [str(len(sizes) - 1)]


@pytest.mark.parametrize("unscored_pair", [None, Forfeit(1, 0, 1)])
def test_unscored_recheck_trials_neither_clear_suite_nor_prove_regression(unscored_pair):
    stratified_test = run_stratified_test(
        [10] * 20,
        lambda suite, row: LOSS if suite == 0 and row < 4 else TIE,
        lambda _, row: unscored_pair if row < 4 else TIE,
    )
    assert stratified_test.rechecks["0"].outcome == "not_cleared"
