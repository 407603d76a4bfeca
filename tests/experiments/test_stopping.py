"""Repeating the command resumes an interrupted experiment and produces the same result."""

import json
import random
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing

from experiments.helpers import ARMS, get_model_and_row, run_experiment, start_experiment
from support.project import wait_until
from support.provider import HANG, MockReply, RawResponse


def count_infra_attempts(project):
    with closing(sqlite3.connect(project.root / ".evallanes/experiments/store.sqlite")) as store:
        results = [json.loads(result) for (result,) in store.execute("SELECT result FROM attempts")]
    return Counter((result["candidate"], int(result["row"])) for result in results if result["outcome"] == "infra")


def summarize_record(record):
    trials = [(trial["row"], trial["candidate"], trial["repeat"], trial["outcome"]) for trial in record["trials"]]
    return record["id"], record["verdict"], record["decision"], record["flips"], record["drops"], trials


def test_kills_at_random_points_and_during_retries_change_neither_trials_nor_verdict(project, provider):
    def get_reply(call):
        arm, row = get_model_and_row(call)
        if arm == "new" and row % 25 == 0:
            return RawResponse(400)
        rng = random.Random(f"{arm}{row}")
        return MockReply("ok" if rng.random() < (0.85 if arm == "old" else 0.6) else "no", delay=rng.random() / 100)

    provider.reply = get_reply
    project.write_suite(project.write_dataset(300), candidates=ARMS)
    project.write("evals/.salt", "0123456789abcdef")
    result, uninterrupted = run_experiment(project)
    infra_counts, call_count = count_infra_attempts(project), len(provider.calls)
    assert result.exit_code == 1 and uninterrupted["decision"]["stopped_early"] and set(infra_counts.values()) == {3}
    shutil.rmtree(project.root / ".evallanes")

    rng, retried_trial = random.Random(1), next(iter(infra_counts))
    interruptions = [("retry", 1, signal.SIGKILL), ("retry", 2, signal.SIGTERM), ("retry", 2, signal.SIGKILL)]
    interruptions += [("call", rng.randrange(1, call_count // 8), signal.SIGKILL) for _ in range(3)]
    interruptions.insert(0, ("call", 1, signal.SIGKILL))
    for kind, number, signal_number in interruptions:
        initial_call_count, blocked_calls = len(provider.calls), []

        def block_at_interruption(
            call, kind=kind, number=number, initial_call_count=initial_call_count, blocked_calls=blocked_calls
        ):
            is_retry = (
                kind == "retry"
                and get_model_and_row(call) == retried_trial
                and count_infra_attempts(project)[retried_trial] == number
            )
            if is_retry or (kind == "call" and len(provider.calls) - initial_call_count == number):
                blocked_calls.append(call)
                return HANG
            return get_reply(call)

        provider.reply = block_at_interruption
        process = start_experiment(project, "--concurrency", rng.choice([3, 16, 64]))
        wait_until(lambda blocked_calls=blocked_calls, process=process: blocked_calls or process.poll() is not None)
        process.send_signal(signal_number)
        assert project.wait_for_exit(process).exit_code == (143 if signal_number == signal.SIGTERM else -9)
    (killed,) = json.loads(project.run_cli("experiments", "--json").stdout)["experiments"]
    assert (killed["status"], killed["verdict"], killed["bar"]) == ("killed", "inconclusive", uninterrupted["bar"])

    provider.reply = get_reply
    result, resumed = run_experiment(project)
    assert (result.exit_code, summarize_record(resumed), count_infra_attempts(project)) == (
        1,
        summarize_record(uninterrupted),
        infra_counts,
    )


def test_infra_attempt_is_retried_twice(project, provider):
    def get_reply(call):
        arm, row = get_model_and_row(call)
        return (
            RawResponse(400)
            if arm == "old" and row <= 3 and Counter(map(get_model_and_row, provider.calls))[arm, row] <= row
            else "ok"
        )

    provider.reply = get_reply
    project.write_suite(project.write_dataset(40), candidates=ARMS)
    result, record = run_experiment(project)
    assert (result.exit_code, record["decision"]["tasks"], record["challenger"]["rate"]["scored"]) == (0, 39, 39)
    assert [Counter(map(get_model_and_row, provider.calls))["old", row] for row in (1, 2, 3, 4)] == [2, 3, 3, 1]


def test_outage_at_end_of_last_round_pauses_experiment(project, provider):
    project.write("lanes/live.yaml", {"retries": 0})
    provider.reply = lambda call: "ok" if len(provider.calls) <= 52 else RawResponse(503)
    project.write_suite(project.write_dataset(30), candidates=ARMS)
    assert run_experiment(project, "--concurrency", 1)[1]["status"] == "paused"
    provider.reply = "ok"
    result, record = run_experiment(project)
    assert (result.exit_code, record["decision"]["tasks"], len(provider.completed_calls)) == (0, 30, 60)


def test_cap_and_outage_pause_experiment_without_verdict_or_dropped_task(project, provider):
    project.write("lanes/live.yaml", {"retries": 0})
    provider.reply = MockReply("ok", usage=(10, 1000))
    project.write_suite(project.write_dataset(40), candidates=[arm | {"max_output_tokens": 1000} for arm in ARMS])
    result, capped = run_experiment(project, "--max-cost", 0.05)
    assert (result.exit_code, capped["status"]) == (3, "capped") and 0.04 < capped["charged_usd"] <= 0.05
    call_count = len(provider.calls)
    assert (run_experiment(project)[1]["status"], len(provider.calls)) == ("capped", call_count)

    provider.reply = RawResponse(503)
    for _ in range(2):
        result, paused = run_experiment(project, "--max-cost", 1)
        assert (result.exit_code, paused["status"], paused["stopped_by"]) == (3, "paused", "outage")

    provider.reply = "ok"
    result, record = run_experiment(project)
    assert (result.exit_code, record["id"], record["decision"]["dropped"]) == (0, capped["id"], 0)
    assert len(provider.completed_calls) == record["trials_run"] == 80
