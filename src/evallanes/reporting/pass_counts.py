"""Formats how many trials of a run passed, with the denominator that its verdict uses."""

from evallanes.reporting.formatting import format_count
from evallanes.results.outcome_counts import OutcomeCounts


def format_gated_ratio(counts: OutcomeCounts, *, is_live: bool, noun: str = "trial") -> str:
    """Format `counts` as "192 of 194 trials". Unscored trials are in the denominator only if not `is_live`."""
    excluded_count = counts.scored - counts.gated_scored
    gated_count = (counts.scored if is_live else counts.applicable) - excluded_count
    return f"{counts.gated_passed:,} of {format_count(gated_count, noun)}"
