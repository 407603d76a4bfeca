"""The spending cap is enforced at any concurrency and across a resume."""

import asyncio
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import wait_until
from support.provider import HANG, MockReply

from evallanes.gateway.budget import Account, Budget, CostBound
from evallanes.gateway.types import TrialError
from evallanes.store.batch_writer import BatchWriter
from evallanes.store.database import Store

ONE_CENT_PER_CALL = {"price": {"input": 0, "output": 100}, "max_output_tokens": 100}
MAX_LENGTH_REPLY = MockReply("ok", usage=(10, 100), delay=0.05)


def test_concurrent_slow_calls_do_not_exceed_cap(project, provider):
    project.write_suite(
        project.write_dataset(20), candidates=[{"price": {"input": 0, "output": 300}, "max_output_tokens": 1000}]
    )
    provider.reply = MockReply("ok", usage=(10, 1000), delay=0.3)
    result = project.run_live("--max-cost", "1", "--concurrency", "20")
    assert (len(provider.calls), result.causes.count("budget"), result.summary["cost_usd"]) == (3, 17, 0.9)
    assert (result.exit_code, result.summary["status"]) == (3, "capped")


@pytest.mark.parametrize("concurrency", [1, 200])
def test_capped_run_spends_at_least_95_percent_of_cap(project, provider, concurrency):
    project.write_suite(
        project.write_dataset(600), candidates=[{"price": {"input": 10, "output": 10}, "max_output_tokens": 100}]
    )
    provider.reply = MockReply("ok", usage=(20, 30))
    result = project.run_live("--max-cost", "0.1", "--concurrency", concurrency)
    assert 0.095 <= result.summary["cost_usd"] == pytest.approx(len(provider.calls) * 0.0005)
    assert result.summary["cost_usd"] <= 0.1


def test_hidden_input_tokens_do_not_exceed_cap(project, provider):
    project.write_suite(project.write_dataset(400), candidates=[{"price": {"input": 10, "output": 0}}])
    provider.reply = MockReply("ok", usage=(1000, 100), delay=0.1)
    project.run_live("--max-cost", "1", "--concurrency", "200")
    assert 95 <= len(provider.calls) <= 100


def test_cap_is_spent_only_on_complete_trials(project, provider):
    project.write_suite({**project.write_dataset(60), "tools": [{"name": "look"}]}, candidates=[ONE_CENT_PER_CALL])
    provider.reply = lambda call: (
        MAX_LENGTH_REPLY if call.turn == 2 else MockReply(calls=[("look", {})], usage=(10, 100), delay=0.02)
    )
    result = project.run_live("--max-cost", "0.5", "--concurrency", "60")
    assert (result.outcomes.count("pass"), len(provider.calls)) == (16, 48)


def test_call_without_usage_is_charged_its_maximum_cost(project, provider):
    project.write_suite(project.write_dataset(20), candidates=[ONE_CENT_PER_CALL])
    provider.reply = MockReply("ok", usage=None)
    summary = project.run_live("--max-cost", "0.05").summary
    assert (len(provider.calls), summary["cost_usd"], summary["charged_usd"]) == (5, None, 0.05)


def test_every_choice_is_reserved_and_unbounded_request_is_not_sent(project, provider):
    multiple_choices = {"id": "many", "params": {"n": 6}, **ONE_CENT_PER_CALL}
    project.write_suite(
        candidates=[
            multiple_choices,
            {"id": "plugin", "params": {"plugins": [{"id": "file-parser"}]}},
        ]
    )
    assert project.run_live("--max-cost", "0.05").causes == ["budget", "unbounded_request"]
    assert not provider.calls


def test_cap_precedence_is_option_then_variable_then_lane_then_default(project):
    project.write_suite()
    assert project.run_live().summary["cap_usd"] == 12
    project.write("lanes/live.yaml", "max_cost_usd: 3")
    assert project.run_live().summary["cap_usd"] == 3
    assert project.run_live(env={"EVALLANES_MAX_COST_USD": "2"}).summary["cap_usd"] == 2
    assert project.run_live("--max-cost", "1", env={"EVALLANES_MAX_COST_USD": "2"}).summary["cap_usd"] == 1


def test_cap_persists_across_kill_and_resume_unless_overridden(project, provider):
    project.write_suite(project.write_dataset(30), candidates=[ONE_CENT_PER_CALL])
    provider.set_reply_sequence(*[MAX_LENGTH_REPLY] * 4, HANG)
    process = project.start("run", "--lane", "live", "--max-cost", "0.1", "--concurrency", "4")
    wait_until(lambda: len(provider.calls) == 8)
    process.send_signal(signal.SIGKILL)
    process.wait()
    provider.reply = MAX_LENGTH_REPLY
    result = project.run_live("--resume")
    assert (len(provider.calls), result.outcomes.count("pass"), result.summary["cap_usd"]) == (10, 6, 0.1)
    assert (result.summary["cost_usd"], result.summary["charged_usd"]) == (None, 0.1)
    result = project.run_live("--resume", "--max-cost", "1")
    assert (result.exit_code, result.summary["number"], len(provider.calls)) == (0, 1, 34)


CALL_STRATEGY = st.tuples(st.integers(1, 50), st.none() | st.floats(0, 1), st.integers(0, 3))


@given(cap=st.integers(1, 300), trials=st.lists(st.lists(CALL_STRATEGY, min_size=1, max_size=4), max_size=15))
def test_no_interleaving_of_calls_exceeds_cap_or_deadlocks(tmp_path_factory, cap, trials):
    max_billed = 0

    async def run_trial(budget, steps):
        nonlocal max_billed
        account = Account("kind")
        try:
            await budget.admit_trial(account, lambda: CostBound(steps[0][0], steps[0][0] + 5), may_loop=True)
            for bound, cost_fraction, yield_count in steps:
                reservation = await budget.reserve_cost(
                    account, "agent", lambda bound=bound: CostBound(bound, bound + 5)
                )
                max_billed += bound
                assert max_billed <= cap
                for _ in range(yield_count):
                    await asyncio.sleep(0)
                cost = None if cost_fraction is None else int(bound * cost_fraction)
                max_billed -= 0 if cost is None else bound - cost
                budget.settle_reservation(reservation, cost)
        except TrialError:
            budget.release_account(account, is_finished=False)
        else:
            budget.release_account(account, is_finished=True)

    async def run_trials(store):
        batch_writer = BatchWriter(store, 1)
        budget = Budget(cap, 0, batch_writer)
        await asyncio.wait_for(asyncio.gather(*(run_trial(budget, steps) for steps in trials)), 30)
        await batch_writer.wait_for_commit()
        assert (
            sum(spend.known + spend.unknown for spend in store.get_spend_by_purpose(1).values())
            == budget.charged
            <= cap
        )

    with Store(tmp_path_factory.mktemp("store")) as store:
        asyncio.run(run_trials(store))
