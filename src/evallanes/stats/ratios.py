"""The challenger's cost or time as a multiple of the baseline's, paired by task."""

import math
from collections.abc import Iterable
from statistics import median

from evallanes.results.statistics import Ratio
from evallanes.stats.rates import Z_95

_MIN_TASKS_FOR_INTERVAL = 5


def compute_ratio(tasks: Iterable[tuple[float | None, float | None]]) -> Ratio | None:
    """Return the ratio of the totals of `tasks`, each (baseline, challenger). A median would hide a few expensive
    tasks.

    Returns None if no task has both values, or if only the baseline's total is zero.
    """
    pairs = [
        (baseline_value, challenger_value)
        for baseline_value, challenger_value in tasks
        if baseline_value is not None and challenger_value is not None
    ]
    count, baseline, challenger = len(pairs), math.fsum(pair[0] for pair in pairs), math.fsum(pair[1] for pair in pairs)
    if not baseline:
        return Ratio(1.0, None, None, None, count) if pairs and not challenger else None
    value, median_ratio = (
        challenger / baseline,
        median(challenger_value / baseline_value for baseline_value, challenger_value in pairs if baseline_value),
    )
    if count < _MIN_TASKS_FOR_INTERVAL or not challenger:
        return Ratio(value, None, None, median_ratio, count)
    # The delta method, on the ratio's logarithm.
    squared_residuals = math.fsum(
        (challenger_value / challenger - baseline_value / baseline) ** 2 for baseline_value, challenger_value in pairs
    )
    error_factor = math.exp(_compute_t_95(count - 1) * math.sqrt(squared_residuals * count / (count - 1)))
    return Ratio(value, value / error_factor, value * error_factor, median_ratio, count)


def _compute_t_95(degrees_of_freedom: int) -> float:
    """Approximate the two-sided 95% t value by Fisher's expansion, within 0.01 from four degrees of freedom."""
    z = Z_95
    terms = (z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384)
    return math.fsum(term / degrees_of_freedom**power for power, term in enumerate(terms))
