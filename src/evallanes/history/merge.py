"""Merges the results of shards into the results of the complete run."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

from evallanes.common.money import sum_if_known
from evallanes.common.text import format_truncated_list
from evallanes.history.coverage import find_coverage_gaps
from evallanes.history.verdict import decide_verdict, get_run_status, set_metrics
from evallanes.planning.digests import compute_digest
from evallanes.planning.shard_digests import align_files_digests
from evallanes.results.judge import JudgeSpend
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import Results, RunSummary, ShardInfo
from evallanes.stats.run_statistics import RunStatistics

_MAX_LISTED_SHARDS = 20


def merge_results(files: list[tuple[str, Results]], read_errors: list[str]) -> Results:
    """Merge `files`, pairs of file name and results. `read_errors` describes the files that were unreadable."""
    align_files_digests(results.run for _, results in files)
    # A repeated shard counts once. The dict keeps file order, which breaks ties.
    distinct_shards = dict.fromkeys(
        (_compute_compatibility_key(results.run), _get_shard_info(results.run).index) for _, results in files
    )
    majority_key = Counter(key for key, _ in distinct_shards).most_common(1)[0][0]
    reference_run = next(results.run for _, results in files if _compute_compatibility_key(results.run) == majority_key)
    shards: dict[int, Results] = {}
    errors = list(read_errors)
    for name, results in files:
        shard = _get_shard_info(results.run)
        if _compute_compatibility_key(results.run) != majority_key:
            difference = _describe_difference(results.run, reference_run)
            errors.append(f"{name} is from another run and was excluded: it has a different {difference}.")
        elif shard.index in shards:
            errors.append(f"Shard {shard.index}/{shard.count} is duplicated by {name}, which was excluded.")
        else:
            shards[shard.index] = results
    count = _get_shard_info(reference_run).count
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in shards]:
        subject = "Shard {} is" if len(missing) == 1 else "Shards {} are"
        errors.append(f"{subject.format(format_truncated_list(missing, _MAX_LISTED_SHARDS))} missing.")
    return _merge_shards([shards[index] for index in sorted(shards)], errors)


def _merge_shards(shards: list[Results], errors: list[str]) -> Results:
    runs = [results.run for results in shards]
    reference_run, planned = runs[0], _get_shard_info(runs[0]).run_planned
    ranked = {
        rank: trial
        for shard in shards
        for rank, trial in zip(_get_shard_info(shard.run).ranks, shard.trials, strict=True)
    }
    trials = [ranked[rank] for rank in sorted(ranked)]
    errors += [error for run in runs for error in run.merge_problems]
    if not errors and not len(trials) == planned == sum(run.planned for run in runs):
        errors.append(f"The shards do not contain each of the {planned:,} planned trials exactly once.")
    counts = OutcomeCounts()
    for trial in trials:
        counts.add_trial(trial)
    counts.skipped += max(0, planned - len(trials))
    unconfigured_candidates = {info.id: info for run in runs for info in run.candidates if info.missing_variables}
    judges = [run.judge for run in runs if run.judge]
    summary = replace(
        reference_run,
        number=max(run.number for run in runs),
        id=reference_run.id if len({run.id for run in runs}) == 1 else compute_digest([run.id for run in runs]),
        date=min(run.day for run in runs),
        started_at=min(run.started_at for run in runs),
        seconds=max(run.seconds for run in runs),
        planned=planned,
        candidates=[unconfigured_candidates.get(info.id, info) for info in reference_run.candidates],
        status=get_run_status(trials),
        tally=counts,
        cap_usd=round(math.fsum(run.cap_usd for run in runs), 7),
        cost_usd=_sum_costs(run.cost_usd for run in runs),
        judge_cost_usd=_sum_costs(run.judge_cost_usd for run in runs),
        user_cost_usd=_sum_costs(run.user_cost_usd for run in runs),
        charged_usd=_sum_costs(run.charged_usd for run in runs) or 0.0,
        shard=None,
        merge_problems=errors,
        untried_faults=[
            name for name in reference_run.untried_faults if all(name in run.untried_faults for run in runs)
        ],
        unrecorded_trials=[name for run in runs for name in run.unrecorded_trials],
        trend=None,
        interval=RunStatistics(trials).compute_interval(),
        judge=reduce(JudgeSpend.add, judges, JudgeSpend()) if judges else None,
    )
    summary.coverage_gaps = find_coverage_gaps(summary, trials)
    set_metrics(summary, trials)
    decide_verdict(summary, None)
    return Results(1, summary, trials)


def _sum_costs(amounts: Iterable[float | None]) -> float | None:
    total = sum_if_known(amounts)
    return total and round(total, 12)


def _get_shard_info(run: RunSummary) -> ShardInfo:
    """Return the shard information of `run`, treating an unsharded run as shard 1/1."""
    return run.shard or ShardInfo(1, 1, run.planned, {"run": run.id or run.started_at}, list(range(run.planned)))


def _get_compatibility_fields(run: RunSummary) -> Mapping[str, object]:
    shard = _get_shard_info(run)
    return {
        "lane": run.lane,
        "number of shards": shard.count,
        "bundle": run.bundle_id,
        **shard.agreed,
        "min_metrics": sorted(run.min_metrics.items()),
        "number of trials": shard.run_planned,
        "set of scenarios": [(scenario.suite, scenario.id) for scenario in run.scenarios],
        "set of candidates": [candidate.id for candidate in run.candidates],
    }


def _compute_compatibility_key(run: RunSummary) -> str:
    return compute_digest(_get_compatibility_fields(run))


def _describe_difference(run: RunSummary, reference_run: RunSummary) -> str:
    expected, actual = _get_compatibility_fields(reference_run), _get_compatibility_fields(run)
    field_name = next(name for name in {**expected, **actual} if expected.get(name) != actual.get(name))
    components = [
        component
        for component in reference_run.bundle | run.bundle
        if reference_run.bundle.get(component) != run.bundle.get(component)
    ]
    return f"{field_name} ({', '.join(components[:3])})" if field_name == "bundle" and components else field_name
