"""Computes the totals and the verdict of a run."""

from collections.abc import Collection, Iterable, Mapping

from evallanes.common.money import sum_if_known, to_usd
from evallanes.history.coverage import find_coverage_gaps
from evallanes.results.causes import INAPPLICABLE_CAUSES, Cause
from evallanes.results.gating import set_gate_statuses
from evallanes.results.judge import JudgeSpend
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import ExitCode, RunStatus, RunSummary, Verdict, resolve_verdict
from evallanes.results.trial import TrialResult
from evallanes.store.database import LedgerSpend, Store
lazy from evallanes.history.metric_gates import find_metric_gaps
lazy from evallanes.stats.metrics import compute_metrics

_VERDICTS: dict[int, Verdict] = {
    ExitCode.PASSED: "pass",
    ExitCode.GATE_FAILED: "fail",
    ExitCode.NO_VERDICT: "no_verdict",
}


def compute_totals(summary: RunSummary, trials: Collection[TrialResult], store: Store) -> None:
    """Set the outcome counts, coverage gaps and costs of `summary` from `trials` and the ledger in `store`."""
    set_gate_statuses(trials)
    counts = summary.tally = OutcomeCounts()
    unmetered_ids = {candidate.id for candidate in summary.candidates if not candidate.is_metered}
    reported_costs: list[float | None] = []
    judge_spend, has_judges = JudgeSpend(), False
    for trial in trials:
        counts.add_trial(trial)
        if trial.fault in summary.untried_faults and trial.cause not in INAPPLICABLE_CAUSES:
            summary.untried_faults.remove(trial.fault)
        has_judges |= trial.judge is not None
        if trial.candidate in unmetered_ids:
            reported_costs.append(trial.cost_usd)
    counts.skipped += summary.planned - counts.total
    summary.coverage_gaps = find_coverage_gaps(summary, trials)
    set_metrics(summary, trials)
    spend = store.get_spend_by_purpose(summary.number)
    summary.cost_usd = sum_if_known([_get_known_cost(spend.get("agent", LedgerSpend())), *reported_costs])
    if has_judges or spend.keys() - {"agent", "user"}:
        for entry in store.load_judge_spends(summary.number):
            judge_spend.add(entry)
    summary.judge_cost_usd = judge_spend.cost_usd = _sum_judge_cost(spend)
    summary.judge = judge_spend if judge_spend.calls else None
    summary.user_cost_usd = _get_known_cost(spend.get("user", LedgerSpend()))
    summary.charged_usd = to_usd(sum(entry.known + entry.unknown for entry in spend.values()))


def set_metrics(summary: RunSummary, trials: Collection[TrialResult]) -> None:
    """Set the metrics of `summary` from `trials`, and the gates that they do not meet."""
    summary.metrics = compute_metrics(trials) if any(trial.scores for trial in trials) else []
    summary.metric_gaps = find_metric_gaps(summary) if summary.min_metrics else []


def _sum_judge_cost(spend: Mapping[str, LedgerSpend]) -> float | None:
    """Return the judges' cost from `spend`, which is keyed by purpose."""
    judge_entries = [entry for purpose, entry in spend.items() if purpose not in ("agent", "user")]
    return _get_known_cost(
        LedgerSpend(sum(entry.known for entry in judge_entries), sum(entry.unknown for entry in judge_entries))
    )


def _get_known_cost(spend: LedgerSpend) -> float | None:
    return None if spend.unknown else to_usd(spend.known)


def get_run_status(trials: Iterable[TrialResult]) -> RunStatus:
    """Return the run status that the causes of `trials` imply."""
    causes = {trial.cause for trial in trials}
    if Cause.CANCELLED in causes:
        return "interrupted"
    return "capped" if Cause.BUDGET in causes else "complete"


def decide_verdict(summary: RunSummary, signal: int | None) -> None:
    """Set the exit code and verdict of `summary`; `signal` is the signal that stopped the run, if any."""
    if not signal and _is_verdict_deferred_to_merge(summary):
        summary.exit_code, summary.verdict = int(ExitCode.PASSED), "no_verdict"
        return
    summary.exit_code = 128 + signal if signal else int(_compute_exit_code(summary))
    verdict = _VERDICTS.get(summary.exit_code, "interrupted")
    summary.verdict = resolve_verdict(verdict, has_threshold=summary.has_threshold)


def _is_verdict_deferred_to_merge(summary: RunSummary) -> bool:
    """Return whether a finished shard had nothing to score, or a result that other shards may still offset."""
    shard, counts = summary.shard, summary.tally
    if shard is None or shard.count == 1 or summary.unrecorded_trials:
        return False
    if _misses_scenario_gate(summary):
        return False
    has_only_xfail_trials = 0 < counts.scored == counts.applicable and not counts.gated_scored
    if (
        has_only_xfail_trials
        or not counts.applicable
        or (summary.min_metrics and _compute_exit_code(summary) is ExitCode.PASSED)
    ):
        return True
    is_pass_rate_unreachable = (shard.run_planned - counts.gated_failed) / shard.run_planned < (
        summary.min_pass_rate or 0
    )
    is_below_min_pass_rate = summary.lane.is_live and summary.misses_pass_rate
    return is_below_min_pass_rate and not is_pass_rate_unreachable and not _is_inconclusive(summary)


def _misses_scenario_gate(summary: RunSummary) -> bool:
    """Return whether a scenario's `xfail` or `min_pass_rate` fails the run, whatever the lane's threshold is."""
    return summary.tally.count_status("unexpected_pass", "below_min_pass_rate") > 0


def _compute_exit_code(summary: RunSummary) -> ExitCode:
    if _misses_scenario_gate(summary):
        return ExitCode.GATE_FAILED
    if summary.misses_pass_rate or any(gap.is_below_minimum for gap in summary.metric_gaps):
        return ExitCode.GATE_FAILED
    has_untried_fault = summary.untried_faults and not summary.is_partial_shard
    return ExitCode.NO_VERDICT if has_untried_fault or _is_inconclusive(summary) else ExitCode.PASSED


def _is_inconclusive(summary: RunSummary) -> bool:
    """Return whether the run was interrupted, is an incomplete merge or recording, or scored too few trials."""
    is_unfinished = summary.status == "interrupted" or bool(summary.merge_problems or summary.unrecorded_trials)
    has_gaps = bool(summary.coverage_gaps or summary.metric_gaps or summary.tally.count_status("undecided"))
    if summary.has_threshold and not summary.tally.gated_scored:
        return True
    return is_unfinished or has_gaps or not summary.tally.meets_min_scored(summary.min_scored)
