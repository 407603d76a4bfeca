"""Score tests and confidence bounds for the mean of per-task differences, each between -1 and 1."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from statistics import NormalDist

_NOMINAL_RISK_FACTOR = 0.83
"""With discrete counts, a score test slightly exceeds its nominal error rate. See `python -m bench.decisions`."""
_BISECTION_STEPS = 40
_MIN_CORRECTED_MEAN_SQUARE = 0.85
"""If nearly every difference is 1 or -1, the total moves in steps of 2, and the tests need a continuity correction."""


class PairedDifferences:
    """The per-task differences, as `counts` by value. Each method's `risk` is its one-sided error probability."""

    def __init__(self, counts: Mapping[float, float]) -> None:
        self.counts = counts
        self.task_count = round(sum(counts.values()))
        self.total = round(math.fsum(value * count for value, count in counts.items()), 9)
        self.mean = self.total / self.task_count
        self.mean_square = math.fsum(value**2 * count for value, count in counts.items()) / self.task_count
        self._continuity_correction = float(self.mean_square >= _MIN_CORRECTED_MEAN_SQUARE)

    def is_below_zero(self, risk: float) -> bool:
        """Return whether the mean is significantly negative, by a sign-flip test.

        With one repeat, this is McNemar's.
        """
        return self.total + self._continuity_correction < -compute_critical_value(risk) * math.sqrt(
            self.task_count * self.mean_square
        )

    def is_above(self, mean: float, risk: float) -> bool:
        """Return whether the true mean is significantly greater than `mean`."""
        gap = self.mean - mean
        if (corrected_gap := gap - self._continuity_correction / self.task_count) <= 0:
            return False
        # The score's square is tasks * gap * tilt (see `compute_variance_at`), so test only the required tilt.
        required_tilt = compute_critical_value(risk) ** 2 / (self.task_count * corrected_gap) * (gap / corrected_gap)
        if required_tilt * (1 + mean) >= 1 or self._is_tilt_excessive(mean, required_tilt):
            return False
        # The hardest loss to detect is a few tasks that always fail while the rest tie. That case is tested exactly.
        return self.total > 0 or _compute_binomial_cdf(math.floor(-self.total), self.task_count, -mean) <= risk

    def compute_lower_bound(self, risk: float) -> float:
        """Return the lower confidence bound of the mean."""
        return find_boundary(lambda mean: self.is_above(mean, risk), self.mean, -1)

    def is_lower_bound_above(self, bound: float, risk: float) -> bool:
        """Return whether the lower bound exceeds `bound`. The bisection stops once `bound` is outside its bracket."""
        for upper, lower in _iter_brackets(lambda mean: self.is_above(mean, risk), self.mean, -1):
            if not lower <= bound < upper:
                break
        return lower > bound

    def is_upper_bound_below_zero(self, risk: float) -> bool:
        """Return whether the upper bound is negative. That requires `is_below_zero`, which is cheaper to test."""
        return self.is_below_zero(risk) and self.compute_upper_bound(risk) < 0

    def compute_upper_bound(self, risk: float) -> float:
        """Return the upper confidence bound of the mean."""
        upper_bound = -PairedDifferences({-value: count for value, count in self.counts.items()}).compute_lower_bound(
            risk
        )
        if not self.is_below_zero(risk):
            return max(0.0, upper_bound)
        shrinkage = compute_critical_value(risk) ** 2 / self.task_count
        half_width = math.sqrt(shrinkage * ((1 + shrinkage) * self.mean_square - self.mean**2))
        return min(upper_bound, (self.mean + half_width) / (1 + shrinkage))

    def compute_variance_at(self, mean: float) -> float:
        """Return the variance of the most likely distribution with the lower `mean`, by empirical likelihood.

        The distribution may include losses of an unobserved size, so the variance is positive even if all tasks tie.
        With one repeat, this is Tango's variance.
        """
        return (self.mean - mean) / find_boundary(lambda tilt: self._is_tilt_excessive(mean, tilt), 0, 1 / (1 + mean))

    def _is_tilt_excessive(self, mean: float, tilt: float) -> bool:
        return sum(count * (value - mean) / (1 + tilt * (value - mean)) for value, count in self.counts.items()) <= 0


@lru_cache(maxsize=16)
def compute_critical_value(risk: float) -> float:
    """Return the critical z value for the one-sided error probability `risk`."""
    return -NormalDist().inv_cdf(risk * _NOMINAL_RISK_FACTOR)


def find_boundary(predicate: Callable[[float], bool], inside: float, outside: float) -> float:
    """Return the point between `inside` and `outside` at which `predicate` becomes true, by bisection."""
    *_, (_, boundary) = _iter_brackets(predicate, inside, outside)
    return boundary


def _iter_brackets(predicate: Callable[[float], bool], inside: float, outside: float) -> Iterator[tuple[float, float]]:
    """Yield the bisection's (inside, outside) bracket before the first step and after each step."""
    yield inside, outside
    for _ in range(_BISECTION_STEPS):
        middle = (inside + outside) / 2
        inside, outside = (inside, middle) if predicate(middle) else (middle, outside)
        yield inside, outside


def _compute_binomial_cdf(successes: int, trials: int, probability: float) -> float:
    """Return P(X <= `successes`). `successes` is below the mean, so the terms decrease."""
    log_combinations = math.lgamma(trials + 1) - math.lgamma(successes + 1) - math.lgamma(trials - successes + 1)
    total = term = math.exp(
        log_combinations + successes * math.log(probability) + (trials - successes) * math.log1p(-probability)
    )
    while successes and term > total * 1e-12:
        term *= successes * (1 - probability) / ((trials - successes + 1) * probability)
        total, successes = total + term, successes - 1
    return total
