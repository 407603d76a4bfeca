"""Finds the scenarios, suites and candidates of a run that have too few scored trials for a verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from evallanes.results.causes import Cause
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import CoverageGap, RunSummary
from evallanes.results.trial import TrialResult


def find_coverage_gaps(run: RunSummary, trials: Iterable[TrialResult]) -> list[CoverageGap]:
    """Return the gaps in `trials`. Empty if `run` is a shard or an incomplete merge, whose groups are partial."""
    if run.is_partial_shard or run.merge_problems:
        return []
    startup_crash_counts: Counter[str] = Counter()
    scenarios: dict[tuple[str, str], OutcomeCounts] = defaultdict(OutcomeCounts)
    suites: dict[str, OutcomeCounts] = defaultdict(OutcomeCounts)
    candidates: dict[str, OutcomeCounts] = defaultdict(OutcomeCounts)
    for trial in trials:
        candidates[trial.candidate].add_trial(trial)
        if trial.cause is Cause.AGENT_CRASHED and not trial.requests:
            startup_crash_counts[trial.candidate] += 1
        # The chaos lane pairs every fault with every scenario, so a scenario that no fault applies to is not a gap.
        if trial.cause not in (Cause.FAULT_INAPPLICABLE, Cause.SCENARIO_SKIPPED):
            scenarios[trial.suite, trial.scenario].add_trial(trial)
            suites[trial.suite].add_trial(trial)

    startup_gaps = [
        CoverageGap("startup", name, crash_count, candidates[name].applicable)
        for name, crash_count in startup_crash_counts.items()
        if crash_count == candidates[name].scored
    ]
    if not run.min_scored:
        return startup_gaps
    gaps = [CoverageGap("scenario", "::".join(key), 0, 0) for key, counts in scenarios.items() if not counts.applicable]
    # A schedule gives a scenario to only some candidates each week, and another week's may be able to run it.
    if gaps and run.week is not None and (len(scenarios) - len(gaps)) / len(scenarios) >= run.min_scored:
        gaps = []
    # With one suite or one candidate, the run's overall counts already report the gap.
    if len(suites) > 1:
        gaps += [
            CoverageGap("suite", name, counts.scored, counts.applicable)
            for name, counts in suites.items()
            if counts.applicable and not counts.meets_min_scored(run.min_scored)
        ]
    if len(candidates) > 1:
        gaps += [
            CoverageGap("candidate", name, counts.scored, counts.applicable)
            for name, counts in candidates.items()
            if not counts.meets_min_scored(run.min_scored)
        ]
    return gaps + startup_gaps
