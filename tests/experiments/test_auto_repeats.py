"""`--repeats auto`, `--metric` and the reuse of a baseline's trials."""

import json
import random
import signal
import sqlite3
from collections import Counter
from itertools import chain
from threading import Event

import numpy as np
import pytest
from experiments.helpers import ARMS, get_model_and_row, run_experiment, run_rejected_experiment, start_experiment
from support.project import wait_until
from support.provider import MockReply

from evallanes.results.statistics import DecisionRule
from evallanes.stats.alpha_spending import MAX_ROUNDS, compute_round_risks
from evallanes.stats.repeat_rounds import RepeatRounds
from evallanes.stats.sequential_test import Pair

PYTHON_SCENARIOS = """
import pytest
class TestFirst:
    @pytest.mark.parametrize("n", range(2))
    def test_case(self, eval_agent, n):
        assert eval_agent.say("Hi.")
class TestSecond(TestFirst):
    pass
"""


def count_calls(provider):
    counts = Counter(call.body["model"] for call in provider.calls)
    provider.calls.clear()
    return counts


def reply_with_noise(provider):
    """Both arms fail rows 1 to 8 in alternate repeats, out of phase, so they are equal after an even number."""
    repeat_counts = Counter()

    def reply(call):
        model, row = key = get_model_and_row(call)
        repeat_counts[key] += 1
        return MockReply("wrong" if row <= 8 and (repeat_counts[key] + row + (model == "new")) % 2 else "ok")

    provider.reply = reply


def test_auto_repeats_adds_whole_rounds_until_a_verdict_and_resumes_after_the_cap(project, provider):
    project.write_suite(project.write_dataset(40), candidates=ARMS, name="suite")
    reply_with_noise(provider)
    _, single = run_experiment(project, "--seed", 1)
    assert (single["verdict"], single["rounds"]) == ("inconclusive", None)
    cap_usd = (200 * single["cost_usd"] + single["worst_case_usd"]) / 80  # The last trial reserves its worst case.
    provider.calls.clear()

    result, capped = run_experiment(project, "--repeats", "auto", "--max-cost", cap_usd)
    assert (result.exit_code, capped["status"], capped["trials_planned"]) == (3, "capped", 800)
    assert 1 < capped["rounds"] < 4 and capped["trials_run"] > 80 * capped["rounds"]
    assert capped["baseline"]["rate"]["scored"] == capped["challenger"]["rate"]["scored"] == 40 * capped["rounds"]

    result, record = run_experiment(project, "--repeats", "auto", "--max-cost", 1)
    assert (result.exit_code, record["id"], record["rounds"]) == (0, capped["id"], 6)
    assert count_calls(provider) == {"old": 240, "new": 240}
    assert Counter(trial["repeat"] for trial in record["trials"]) == dict.fromkeys(range(1, 7), 80)
    assert (record["trials_run"], record["recheck_trials_run"]) == (480, 0)
    assert "Equal arms need" not in result.stderr
    assert "in 6 rounds" in project.read_report_text()
    assert result.stderr.splitlines()[-2] == "Recommendation: You can switch to new: it does about as well as old."


@pytest.mark.parametrize(
    ("task_count", "broken_count", "verdict", "round_count"),
    [(40, 0, "pass", 3), (25, 0, "inconclusive", 3), (10, 0, "inconclusive", 1), (40, 25, "regression", 1)],
)
def test_rounds_stop_when_more_repeats_cannot_change_the_verdict(task_count, broken_count, verdict, round_count):
    pairs = [Pair(1, int(index >= broken_count), 1) for index in range(task_count)]
    random.Random(0).shuffle(pairs)
    rounds = RepeatRounds(DecisionRule(), ["suite"] * task_count)
    for index in chain.from_iterable(rounds.test.iter_batches()):
        rounds.test.add_pair(index, pairs[index])
    for indexes in rounds.iter_rounds():
        rounds.add_round({index: pairs[index] for index in indexes})
    assert (rounds.test.overall.verdict, rounds.round_count) == (verdict, round_count)


def test_round_levels_spend_exactly_the_error_probability():
    from scipy.stats import norm

    sums = np.random.default_rng(0).standard_normal((200_000, MAX_ROUNDS)).cumsum(axis=1)
    boundaries = norm.isf(compute_round_risks(0.05, 0, 2)) * np.sqrt(np.arange(1, MAX_ROUNDS + 1))
    assert (sums > boundaries).any(axis=1).mean() == pytest.approx(0.05, abs=0.0015)


def test_metric_decides_although_pass_rates_are_equal(project, provider):
    project.write("evals/graders.py", "def score_tone(answer):\n    return float(answer.split()[-1])\n")
    check = {"python": {"function": "graders.py:score_tone", "threshold": 0.1}, "metric": "tone"}
    project.write_suite(project.write_dataset(40) | {"expect": [check]}, {"id": "unscored"}, candidates=ARMS)
    provider.reply = lambda call: MockReply("ok 0.9" if call.body["model"] == "old" else "ok 0.5")
    assert "Did you mean 'tone'?" in run_rejected_experiment(project, "--metric", "tones")
    assert not provider.calls

    result, record = run_experiment(project, "--metric", "tone")
    assert (result.exit_code, record["scenarios_left_out"]) == (1, 1)
    assert record["decision"]["difference"]["value"] == pytest.approx(-0.4)
    assert [record[side]["mean_score"] for side in ("baseline", "challenger")] == pytest.approx([0.9, 0.5])
    assert record["recommendation"] == "Keep old: new does worse on tone."


def test_baseline_trials_are_reused_only_while_their_inputs_are_unchanged_and_recent(project, provider):
    provider.reply = lambda call: MockReply("ok")
    scenario, prompts = project.write_dataset(30), iter("abcdefgh")

    def run_with_new_prompt(*options, **overrides):
        project.write_suite(scenario | overrides, candidates=(ARMS[0], ARMS[1] | {"system": next(prompts)}))
        result, record = run_experiment(project, *options)
        assert (result.exit_code, record["baseline"]["rate"]["scored"]) == (0, 30)
        counts = count_calls(provider)
        assert (counts["new"], counts["old"]) == (30, 30 - record["reused_trials"])
        return result, record

    _, first = run_with_new_prompt()
    result, second = run_with_new_prompt()
    assert (first["reused_trials"], second["reused_trials"], second["trials_run"]) == (0, 30, 30)
    assert second["cost_usd"] == pytest.approx(first["cost_usd"] / 2)
    assert "or more (30 stored baseline trials reused)." in result.stderr
    assert "case 7" in project.run_cli("show", "--experiment", second["id"], "--case=case/7", "--candidate=old").stdout

    with sqlite3.connect(project.root / ".evallanes/experiments/store.sqlite") as connection:
        connection.execute(
            "UPDATE records SET body = json_set(CAST(body AS TEXT), '$.started_at', '2020-01-01T00Z') WHERE run = 1"
        )
    connection.close()
    assert run_with_new_prompt()[1]["reused_trials"] == 0  # The copies in the second experiment are as old.
    assert run_with_new_prompt(expect=[{"contains": "o"}])[1]["reused_trials"] == 0
    assert run_with_new_prompt("--seed", 1)[1]["reused_trials"] == 0
    assert run_with_new_prompt()[1]["reused_trials"] == 30
    project.write("uv.lock", "version = 2")
    assert run_with_new_prompt()[1]["reused_trials"] == 0


def test_recommendation_on_a_metric_mentions_a_lower_pass_rate_and_is_published(project, provider):
    expect = [{"contains": "ok", "metric": "tone"}, {"not_contains": "secret"}]
    project.write_suite(project.write_dataset(30) | {"expect": expect}, candidates=ARMS)
    provider.reply = lambda call: MockReply("ok" if call.body["model"] == "old" else "ok secret")
    result, record = run_experiment(project, "--metric", "tone")
    recommendation = "Review the failures before you switch: new is acceptable on tone, but fails more often."
    assert (result.exit_code, record["recommendation"]) == (0, recommendation)

    project.write("experiment.json", result.stdout)
    summary_path = project.root / "summary.md"
    arguments = "github", "--experiment=experiment.json", "--job-result=success"
    project.run_cli(*arguments, env={"GITHUB_STEP_SUMMARY": str(summary_path)})
    assert recommendation in summary_path.read_text()


def test_baseline_is_not_reused_after_an_edit_to_its_graders_or_data(project, provider):
    provider.reply = lambda call: MockReply("ok")
    project.write(
        "evals/rules.py",
        "import json, pathlib\nWORD = json.loads(next(pathlib.Path(__file__).parent.glob('*.json')).read_text())\n",
    )
    project.write("evals/graders.py", "from rules import WORD\ndef check_word(answer):\n    return WORD in answer\n")
    project.write("evals/golden.json", '"ok"')
    scenario, prompts = project.write_dataset(2) | {"expect": [{"python": "graders.py:check_word"}]}, iter("abcdefgh")

    def count_reused_trials(**overrides):
        project.write("evals/prompt.txt", next(prompts))
        project.write_suite(scenario, candidates=(ARMS[0], ARMS[1] | {"system_file": "prompt.txt"}), **overrides)
        return run_experiment(project)[1]["reused_trials"]

    assert [count_reused_trials(), count_reused_trials()] == [0, 2]
    for name, content in {"golden.json": '"o"', "rules.py": "WORD = 'k'", "rows.csv": "n\n1\n3\n"}.items():
        project.write(f"evals/{name}", content)
        assert count_reused_trials() == 0, name
    assert count_reused_trials(defaults={"expect": [{"contains": "k"}]}) == 0


@pytest.mark.parametrize(
    ("is_python", "signal_number"), [(False, signal.SIGKILL), (True, signal.SIGINT)], ids=["killed", "interrupted"]
)
def test_resume_in_a_later_round_repeats_no_finished_trial(project, provider, is_python, signal_number):
    arms = [arm | {"price": {"input": 1, "output": 1}} for arm in ARMS]
    project.write("evals/candidates.yaml", {"candidates": arms})
    if is_python:
        project.write("evals/test_cases.py", PYTHON_SCENARIOS)
    else:
        project.write(
            "evals/suite.yaml",
            {"scenarios": [project.write_dataset(4) | {"id": "case", "expect": [{"contains": "ok"}]}]},
        )
    options, is_stopped = ("--repeats", "auto", "--min-tasks", 4, "--concurrency", 1), Event()

    def reply(call):
        if len(provider.calls) == 12:
            is_stopped.wait(60)
        return MockReply("ok")

    provider.reply = reply
    process = start_experiment(project, *options)
    wait_until(lambda: len(provider.calls) == 12 or process.poll() is not None)
    process.send_signal(signal_number)
    assert project.wait_for_exit(process).exit_code == (130 if is_python else -signal_number)
    is_stopped.set()

    _, record = run_experiment(project, *options)
    assert (record["status"], record["rounds"], record["trials_run"]) == ("complete", 3, 24)
    assert (record["challenger"]["rate"]["passed"], len(provider.calls)) == (12, 25)


def test_rows_without_the_metric_are_not_run(project, provider):
    rows = [{"checks": {"contains": "ok", "metric": "tone"}}, {"checks": {"contains": "ok"}}] * 2
    project.write("evals/rows.jsonl", "\n".join(map(json.dumps, rows)))
    project.write_suite({"dataset": "rows.jsonl", "expect": ["{{ checks }}"]}, candidates=ARMS)
    decision = run_experiment(project, "--metric", "tone")[1]["decision"]
    assert (decision["planned"], decision["dropped"], len(provider.calls)) == (2, 0, 4)
