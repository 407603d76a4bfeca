"""Enforces the run's cost cap and per-trial budgets. All amounts are picodollars.

A call is sent only after its maximum cost is reserved and committed, so spend cannot exceed the cap while the
provider honors its prices and the output limit. A trial starts only if the cap is expected to also cover the running
ones, so that spend goes to complete trials.
"""

import asyncio
from collections.abc import Callable, Hashable

from msgspec import Struct

from evallanes.common.money import to_pico, to_usd
from evallanes.config.lane import TrialBudget
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.results.causes import Cause
from evallanes.store.batch_writer import BatchWriter

# Until a trial of its kind has finished, one that may call tools is expected to make this many maximum-cost calls.
_ASSUMED_TOOL_LOOP_CALLS = 3


class CostBound(Struct):
    """The maximum cost of a call."""

    bound: int
    """The call is rejected if this exceeds the remaining budget."""
    padded_bound: int
    """At least `bound`. Calls run concurrently only while this amount is available for each."""


class Account(Struct):
    """One trial's part of the budget."""

    kind: Hashable
    """Trials of one kind are expected to cost about the same."""
    judge_reserve: int = 0
    """The maximum cost of the trial's judges, which run after its agent has ended."""
    is_shared: bool = False
    """Whether several sources use the account. If so, its creator releases it."""
    is_admitted: bool = False
    expected: int = 0
    charged: int = 0
    reserved: int = 0
    peak: int = 0
    """The maximum so far of `charged` plus the bounds of the calls in flight."""
    claim: int = 0
    """The amount of the cap that is set aside for the trial."""


class Reservation(Struct):
    """The `amount` reserved for one call, which the ledger identifies by `call_id`."""

    call_id: int
    amount: int
    account: Account


class Budget:
    """A run's cost cap, and its reservations and charges."""

    def __init__(self, cap: int, charged: int, batch_writer: BatchWriter) -> None:
        self.cap = cap
        self.charged = charged
        """Settled calls at their cost, and calls whose usage never came at their reservation."""
        self.batch_writer = batch_writer
        self._reserved = 0
        self._claimed = 0
        self._overrun_count = 0
        self._peaks: dict[Hashable, tuple[int, int]] = {}
        self._admission_lock = asyncio.Lock()
        self._funds_released = asyncio.Event()

    def list_notices(self) -> list[str]:
        """Return a warning if calls that cost more than their reservations took the charges over the cap."""
        if not self._overrun_count or self.charged <= self.cap:
            return []
        warning = (
            f"The cap of ${to_usd(self.cap):g} was exceeded: ${to_usd(self.charged):g} was charged, because the "
            f"provider billed more than the reservation for {self._overrun_count} of the calls. "
            "Check the candidate's `price`; for provider-side tools, set a higher `max_call_cost_usd`."
        )
        return [warning]

    def is_insufficient_for(self, kind: Hashable) -> bool:
        """Return whether the remaining budget is less than any finished trial of `kind` has needed."""
        min_peak, _ = self._peaks.get(kind, (0, 0))
        return min_peak > max(0, self.cap - self.charged)

    async def admit_trial(
        self, account: Account, estimate_first_call: Callable[[], CostBound], *, may_loop: bool
    ) -> None:
        """Wait until the cap covers the expected cost of `account`. Raises `TrialError` if it never can.

        `may_loop` is true if the trial offers tools, and so may make several calls.
        """
        async with self._admission_lock:
            if account.is_admitted:  # A concurrent call admitted it; it must not wait for its own claim.
                return
            while True:
                cost_bound = estimate_first_call()
                if cost_bound.bound + account.judge_reserve > self.cap - self.charged or self.is_insufficient_for(
                    account.kind
                ):
                    raise TrialError(Cause.BUDGET)
                initial_estimate = (
                    cost_bound.padded_bound * (_ASSUMED_TOOL_LOOP_CALLS if may_loop else 1) + account.judge_reserve
                )
                expected = max(
                    cost_bound.padded_bound + account.judge_reserve,
                    self._peaks.get(account.kind, (0, initial_estimate))[1],
                )
                if not self._claimed or self.charged + self._claimed + expected <= self.cap:
                    break
                await self._wait_for_release()
        account.is_admitted = True
        self._update_account(account, expected=expected)

    async def reserve_cost(self, account: Account, purpose: str, estimate_cost: Callable[[], CostBound]) -> Reservation:
        """Reserve and commit `estimate_cost()` for `account`. Raises `TrialError` if the cap cannot cover it."""
        while True:
            cost_bound, remaining = estimate_cost(), max(0, self.cap - self.charged - self._reserved)
            if cost_bound.padded_bound <= remaining or not self._reserved:
                break
            await self._wait_for_release()
        if cost_bound.bound > remaining:
            raise TrialError(Cause.BUDGET)
        amount = min(cost_bound.padded_bound, remaining)
        account.peak = max(account.peak, account.charged + account.reserved + cost_bound.bound)
        self._update_account(account, reserved=amount)
        reservation = Reservation(self.batch_writer.add_reservation(purpose, amount), amount, account)
        try:
            await self.batch_writer.wait_for_commit()
            if self.batch_writer.failure:
                raise TrialError(Cause.BUDGET)
        except BaseException:
            self.settle_reservation(reservation, 0)
            raise
        return reservation

    def settle_reservation(self, reservation: Reservation, cost: int | None) -> None:
        """Replace `reservation` with the actual `cost`. If `cost` is None, the full reservation is charged."""
        if cost is not None:
            self.batch_writer.add_settlement(reservation.call_id, cost)
        charged = reservation.amount if cost is None else cost
        self._overrun_count += charged > reservation.amount
        self._update_account(reservation.account, reserved=-reservation.amount, charged=charged)
        self._funds_released.set()

    def release_account(self, account: Account, *, is_finished: bool) -> None:
        """Release the claim of `account`. If `is_finished`, its peak informs the admission of later trials."""
        if is_finished and account.peak:
            min_peak, max_peak = self._peaks.get(account.kind, (account.peak, account.peak))
            self._peaks[account.kind] = min(min_peak, account.peak), max(max_peak, account.peak)
        self._update_account(account, expected=-account.expected)
        self._funds_released.set()

    def _update_account(self, account: Account, *, expected: int = 0, reserved: int = 0, charged: int = 0) -> None:
        account.expected += expected
        account.reserved += reserved
        account.charged += charged
        claim = max(account.expected - account.charged, account.reserved)
        self._claimed += claim - account.claim
        account.claim = claim
        self._reserved += reserved
        self.charged += charged

    async def _wait_for_release(self) -> None:
        self._funds_released.clear()
        await self._funds_released.wait()


class TrialBudgetSource(ReplySource):
    """Enforces a trial's `budget` on reported usage, so the call that exceeds it is paid for and is the last."""

    def __init__(self, source: ReplySource, budget: TrialBudget) -> None:
        self.name = source.name
        self._source = source
        self._budget = budget
        self._usage_meter = UsageMeter()

    def set_sandbox_directories(self, workspace: str, home: str, tmp: str) -> None:
        self._source.set_sandbox_directories(workspace, home, tmp)

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        self._usage_meter = usage_meter
        if error := self._find_budget_error(headroom=1):
            raise error
        return await self._source.serve(request, usage_meter, stream_writer)

    def close(self, error: TrialError | None) -> TrialError | None:
        return self._source.close(error or self._find_budget_error(headroom=0))

    def _find_budget_error(self, *, headroom: int) -> TrialError | None:
        budget, usage = self._budget, self._usage_meter.usage
        if budget.tokens and usage.input + usage.output + headroom > budget.tokens:
            used_tokens = f"{usage.input + usage.output:,}, including {usage.cache_read:,} of cached input"
            return TrialError(Cause.TRIAL_BUDGET, f"the budget is {budget.tokens:,} tokens, and it used {used_tokens}")
        if budget.cost_usd and self._usage_meter.spent + headroom > to_pico(budget.cost_usd):
            return TrialError(Cause.TRIAL_BUDGET, f"the budget is ${budget.cost_usd:g}")
        return None
