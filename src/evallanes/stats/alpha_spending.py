"""The significance level of each round of `--repeats auto`, by Lan and DeMets's alpha spending."""

from functools import cache
from math import fsum, sqrt
from statistics import NormalDist

from evallanes.stats.score_test import find_boundary

MAX_ROUNDS = 10
_GRID_SIZE = 100
_GRID_DEVIATIONS = 5
_NORMAL = NormalDist()


@cache
def compute_round_risks(risk: float, variance_ratio: float, exponent: int) -> tuple[float, ...]:
    """Return the one-sided level of the analysis after each round, so that the total error probability is `risk`.

    `variance_ratio` is the variance that repeats do not reduce, over one repeat's noise, under the null hypothesis.
    At a fraction t of the final information, t to the power `exponent` of `risk` has been spent.
    """
    information = [1 / (variance_ratio + 1 / number) for number in range(1, MAX_ROUNDS + 1)]
    levels, previous_fraction = [], 0.0
    masses = {0.0: 1.0}  # The distribution of the score over the paths that have crossed no boundary.
    for fraction in (value / information[-1] for value in information):
        increment = NormalDist(0, sqrt(fraction - previous_fraction))
        spent_risk = risk * (fraction**exponent - previous_fraction**exponent)
        boundary = _find_crossing_boundary(masses, increment, spent_risk)
        levels.append(_NORMAL.cdf(-boundary / sqrt(fraction)))
        masses = _add_increment(masses, increment, -_GRID_DEVIATIONS * sqrt(fraction), boundary)
        previous_fraction = fraction
    return tuple(levels)


def _find_crossing_boundary(masses: dict[float, float], increment: NormalDist, probability: float) -> float:
    """Return the value that the score exceeds with `probability` after `increment`."""

    def is_high_enough(boundary: float) -> bool:
        return fsum(mass * increment.cdf(score - boundary) for score, mass in masses.items()) <= probability

    return find_boundary(is_high_enough, 0, 10)


def _add_increment(masses: dict[float, float], increment: NormalDist, low: float, high: float) -> dict[float, float]:
    """Convolve `masses` with `increment`, on a grid of midpoints from `low` to `high`."""
    step = (high - low) / _GRID_SIZE
    points = (low + (index + 0.5) * step for index in range(_GRID_SIZE))
    return {
        point: step * fsum(mass * increment.pdf(point - score) for score, mass in masses.items()) for point in points
    }
