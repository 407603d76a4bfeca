"""The summary of a run that the history list shows. It is computed once, when the run is stored."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_json

from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import Results, Verdict
from evallanes.results.sampling import SamplingResult
from evallanes.results.trend import FULL_LANE_SELECTION
from evallanes.stats.baseline import ComparableRun
from evallanes.stats.run_comparison import get_selection

_MAX_LISTED_CANDIDATES = 5


@dataclass(frozen=True, slots=True)
class RunListEntry:
    """A run's row in the history list."""

    kind: Literal["run", "sample"]
    started_at: str
    verdict: Verdict | None
    tally: OutcomeCounts
    cost_usd: float | None
    judge_cost_usd: float | None
    candidates: list[str]
    """The first five names."""
    candidate_count: int
    coverage: str
    """A digest of the trials and candidates. Counts are comparable only if it is equal."""
    bundle: str
    """The bundle id; for a sampling, the digest of its criteria."""
    has_alert: bool = False
    user_cost_usd: float | None = 0.0
    """The simulated users' total cost."""
    exit_code: int | None = None
    selection: str = FULL_LANE_SELECTION
    regraded_from: int | None = None
    """For a regrade, the workspace's number of the original run, or 0 if that run was not uploaded first."""

    def to_comparable_run(self, number: int, status: str) -> ComparableRun:
        """Return the attributes that determine the baseline of this run, which has `number` and `status`."""
        return ComparableRun(number, status, self.tally, self.coverage, self.selection, self.regraded_from)


def summarize_results(results: Results) -> RunListEntry:
    """Return the list entry for `results`."""
    run = results.run
    names = list(dict.fromkeys(candidate.id for candidate in run.candidates))
    models = sorted({(candidate.id, candidate.model or "") for candidate in run.candidates})
    coverage = _compute_digest([models, sorted(f"{trial.suite}::{trial.name}" for trial in results.trials)])
    outcome_fields = run.started_at, run.effective_verdict, run.tally, run.cost_usd, run.judge_cost_usd
    has_alert = bool(run.trend and run.trend.alerts)
    scope_fields = names[:_MAX_LISTED_CANDIDATES], len(names), coverage, run.bundle_id
    return RunListEntry(
        "run", *outcome_fields, *scope_fields, has_alert, run.user_cost_usd, run.exit_code, get_selection(run)
    )


def summarize_sampling(sampling: SamplingResult) -> RunListEntry:
    """Return the list entry for `sampling`."""
    names = [cohort.model for cohort in sampling.cohorts]
    samples = sorted((cohort.model, cohort.samples) for cohort in sampling.cohorts)
    coverage = _compute_digest([sampling.criteria_digest, sampling.logs.files, samples])
    judge_cost_usd = sampling.judge.cost_usd if sampling.judge else 0.0
    outcome_fields = sampling.started_at, sampling.verdict, count_sampling_outcomes(sampling), 0.0, judge_cost_usd
    scope_fields = names[:_MAX_LISTED_CANDIDATES], len(names), coverage, sampling.criteria_digest
    return RunListEntry("sample", *outcome_fields, *scope_fields, exit_code=sampling.exit_code)


def count_sampling_outcomes(sampling: SamplingResult) -> OutcomeCounts:
    """Return the outcome counts of `sampling`. Unscored samples count as skipped."""
    unscored = sum(cohort.samples for cohort in sampling.cohorts) - sampling.scored
    return OutcomeCounts(passed=sampling.passed, failed=sampling.scored - sampling.passed, skipped=unscored)


def _compute_digest(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:16]
