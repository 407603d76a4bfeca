"""Splits a plan's trials, cap and rate limits between shards."""

from typing import NamedTuple

from evallanes.common.money import to_pico, to_usd
from evallanes.config.lane import Lane
from evallanes.planning.options import ResolvedCap
from evallanes.planning.plan import Plan


class Shard(NamedTuple):
    """One shard's trial positions, with its share of the cap and of the lane's rate limits."""

    positions: list[int]
    cap: ResolvedCap
    lane: Lane


def compute_shard(plan: Plan, index: int, count: int) -> Shard:
    """Return shard `index` (from 1) of `count` shards of `plan`."""
    # Round-robin within each candidate, so that a shard's share of expensive trials matches its share of the cap.
    # Repeats that `xfail` or `min_pass_rate` evaluates together form one batch, so that one shard has all of them.
    batches_by_candidate: dict[str, dict[object, list[int]]] = {}
    for trial in plan.iter_trials():
        batches_by_key = batches_by_candidate.setdefault(trial.candidate.id, {})
        batches_by_key.setdefault(trial.cell_key or trial.position, []).append(trial.position)
    batches = [batch for batches_by_key in batches_by_candidate.values() for batch in batches_by_key.values()]
    nonempty_shard_count = max(1, min(count, len(batches)))
    shard_positions = sorted(position for batch in batches[index - 1 :: count] for position in batch)
    cap_usd = to_usd(to_pico(plan.cap.usd) // nonempty_shard_count) if shard_positions else 0.0
    providers = {
        name: limits.model_copy(update={"requests_per_minute": limits.requests_per_minute / nonempty_shard_count})
        for name, limits in plan.lane.providers.items()
    }
    lane = plan.lane.model_copy(update={"providers": providers})
    return Shard(shard_positions, ResolvedCap(cap_usd, plan.cap.source), lane)
