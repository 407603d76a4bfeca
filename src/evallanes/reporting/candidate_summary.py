"""Computes each candidate's metrics, which every format shows in its candidates table."""

import math
from collections.abc import Sequence

from msgspec import Struct, field

from evallanes.reporting import formatting
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import CandidateInfo, Results
from evallanes.results.statistics import FailureGroup, Score, Statistics
from evallanes.results.trial import TrialResult


class TrialCosts(Struct):
    """The cost of the trials that called a model. Each trial counts as one interaction."""

    known_usd: float = 0.0
    priced: int = 0
    unpriced: int = 0

    @property
    def usd(self) -> float | None:
        """The total cost, or None if any trial's cost is unknown."""
        return None if self.unpriced else self.known_usd

    @property
    def usd_per_interaction(self) -> float | None:
        """The mean cost of the priced trials."""
        return self.known_usd / self.priced if self.priced else None

    @property
    def total_text(self) -> str:
        """The formatted total, marked as approximate if some costs are unknown."""
        if self.unpriced and self.known_usd:
            return f"~{formatting.format_usd(self.known_usd)} ({self.unpriced:,} unknown)"
        return formatting.format_usd(self.usd)

    @property
    def rate_text(self) -> str:
        """The formatted cost per interaction."""
        return (
            "unknown" if self.unpriced and not self.priced else formatting.format_optional_usd(self.usd_per_interaction)
        )


def sum_trial_costs(costs: Sequence[float | None]) -> TrialCosts:
    """Sum `costs`, in which None is an unknown cost."""
    unpriced_count = costs.count(None)
    return TrialCosts(math.fsum(filter(None, costs)), len(costs) - unpriced_count, unpriced_count)


class CandidateSummary(Struct):
    """One candidate's aggregated results."""

    candidate: CandidateInfo
    outcome_counts: OutcomeCounts = field(default_factory=OutcomeCounts)
    score: Score | None = None
    seconds: list[float] = []
    """Sorted durations of scored trials only, so that an outage does not lower the latency."""
    mean_score: float | None = None
    agent_spend: TrialCosts = field(default_factory=TrialCosts)
    judge_spend: TrialCosts = field(default_factory=TrialCosts)
    user_spend: TrialCosts = field(default_factory=TrialCosts)
    input_tokens: int = 0
    output_tokens: int = 0
    most_common_failure: str = "-"

    def get_latency_percentile(self, quantile: float) -> float | None:
        """Return the nearest-rank percentile of `seconds` at `quantile`, from 0 to 1."""
        return self.seconds[max(0, math.ceil(quantile * len(self.seconds)) - 1)] if self.seconds else None

    def format_metrics(self, *, is_live: bool) -> dict[str, str]:
        """Return each metric's text by name, with "-" for no value; costs are shown only if `is_live`.

        Add an entry here to add a metric to the terminal, summary.md and the run page. The run page emphasizes the
        first.
        """
        median, p95 = (formatting.format_duration(self.get_latency_percentile(quantile)) for quantile in (0.5, 0.95))
        tokens = self.input_tokens, self.output_tokens
        return {
            "pass rate": formatting.format_pass_rate(self.outcome_counts),
            "95% interval": formatting.format_interval(self.score),
            "pass@k": formatting.format_pass_at_k(self.score),
            "pass^k": formatting.format_pass_hat_k(self.score),
            "flaky": formatting.format_flaky_cells(self.score),
            "mean score": "-" if self.mean_score is None else formatting.format_mean_score(self.mean_score),
            "latency": f"{median}, p95 {p95}" if len(self.seconds) > 1 else median,
            "tokens": "{:,} in, {:,} out".format(*tokens) if any(tokens) else "-",
            "agent spend": self.agent_spend.total_text if is_live else "-",
            "per interaction": self.agent_spend.rate_text if is_live else "-",
            "judge spend": self.judge_spend.total_text if is_live and self.judge_spend.usd != 0 else "-",
            "simulated user spend": self.user_spend.total_text if is_live and self.user_spend.usd != 0 else "-",
            "most common failure": self.most_common_failure,
        }


def build_candidate_summaries(
    results: Results, statistics: Statistics, fixes: Sequence[FailureGroup]
) -> list[CandidateSummary]:
    """Return a summary of each candidate that has trials in `results`, in the order of the suites."""
    trials: dict[str, list[TrialResult]] = {candidate.id: [] for candidate in results.run.candidates}
    for trial in results.trials:
        trials[trial.candidate].append(trial)
    summaries = [
        _summarize_candidate(candidate, trials[candidate.id])
        for candidate in results.run.candidates
        if trials[candidate.id]
    ]
    for summary in summaries:
        name = summary.candidate.id
        summary.score = statistics.candidates.get(name)
        if failures := [item for item in fixes if item.label != "SKIP" and name in item.candidates]:
            most_common = max(failures, key=lambda item: item.candidates[name])
            summary.most_common_failure = f"{most_common.title} ({most_common.candidates[name]:,})"
    return summaries


def _summarize_candidate(candidate: CandidateInfo, trials: list[TrialResult]) -> CandidateSummary:
    summary, scores = CandidateSummary(candidate), []
    for trial in trials:
        summary.outcome_counts.add_trial(trial)
        if usage := trial.usage:
            summary.input_tokens += usage.input
            summary.output_tokens += usage.output
        if trial.outcome in ("pass", "fail"):
            if trial.seconds is not None:
                summary.seconds.append(trial.seconds)
            if trial.scorecard and trial.scorecard.overall is not None and not trial.fault:
                scores.append(trial.scorecard.overall)
    summary.seconds.sort()
    summary.mean_score = math.fsum(scores) / len(scores) if scores else None
    summary.agent_spend = sum_trial_costs([trial.cost_usd for trial in trials if trial.usage or trial.cost_usd != 0])
    summary.judge_spend = sum_trial_costs([trial.judge_cost_usd for trial in trials if trial.judge_cost_usd != 0])
    summary.user_spend = sum_trial_costs([trial.user_cost_usd for trial in trials if trial.user_cost_usd != 0])
    return summary


def rank_summaries(summaries: Sequence[CandidateSummary]) -> list[CandidateSummary]:
    """Sort `summaries` by pass rate, then by mean score, highest first."""
    return sorted(
        summaries, key=lambda summary: (-summary.score.rate.value if summary.score else 1, -(summary.mean_score or 0))
    )
