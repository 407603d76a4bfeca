"""Aggregates a run's outcomes by tag, for all report formats."""

from collections.abc import Iterable, Sequence

from evallanes.reporting.formatting import format_pass_rate
from evallanes.results.outcome_counts import OutcomeCounts, TagResult
from evallanes.results.trial import TrialResult


def compute_tag_results(trials: Iterable[TrialResult]) -> list[TagResult]:
    """Return the outcome counts of `trials` for each tag and candidate, ordered by tag."""
    results: dict[tuple[str, str], TagResult] = {}
    for trial in trials:
        for tag in trial.tags:
            if (result := results.get((tag, trial.candidate))) is None:
                result = results[tag, trial.candidate] = TagResult(tag, trial.candidate, OutcomeCounts())
            result.tally.add_trial(trial)
    return sorted(results.values(), key=lambda result: result.tag)


def build_tag_table(results: Sequence[TagResult]) -> list[list[str]]:
    """Return a header and a row for each of `results`, those with failures first. Empty if there are none."""
    ordered = sorted(results, key=lambda result: not result.tally.gated_failed)
    rows = [[result.tag, result.candidate, format_pass_rate(result.tally)] for result in ordered]
    return [["tag", "candidate", "pass rate"], *rows] if rows else []
