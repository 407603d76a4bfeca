"""A stratified permutation test: the probability that random variation makes so many recent results bad."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

_MAX_EXACT_VARIANCE = 30


class ContingencyCounts(NamedTuple):
    """One cell's counts.

    Under the null hypothesis, any `recent` of the `total` results are equally likely to be recent.
    """

    total: int
    bad: int
    recent: int
    recent_bad: int

    @property
    def mean(self) -> float:
        """The expected value of `recent_bad` under the null hypothesis."""
        return self.recent * self.bad / self.total

    @property
    def variance(self) -> float:
        """The variance of `recent_bad` under the null hypothesis."""
        return self.mean * (1 - self.bad / self.total) * (self.total - self.recent) / max(1, self.total - 1)

    @property
    def min_recent_bad(self) -> int:
        """The smallest possible value of `recent_bad`."""
        return max(0, self.recent + self.bad - self.total)

    def compute_probabilities(self) -> list[float]:
        """Return the hypergeometric probability of each value of `recent_bad`, starting at `min_recent_bad`."""
        log_combinations = _compute_log_binomial(self.total, self.recent)
        return [
            math.exp(
                _compute_log_binomial(self.bad, bad)
                + _compute_log_binomial(self.total - self.bad, self.recent - bad)
                - log_combinations
            )
            for bad in range(self.min_recent_bad, min(self.bad, self.recent) + 1)
        ]


def compute_p_value(strata: Iterable[ContingencyCounts]) -> float:
    """Return the one-sided mid-p value of the exact test on `strata`. Each cell is compared only with itself."""
    informative_strata = [
        stratum for stratum in strata if 0 < stratum.bad < stratum.total and 0 < stratum.recent < stratum.total
    ]
    if (variance := sum(stratum.variance for stratum in informative_strata)) > _MAX_EXACT_VARIANCE:
        return NormalDist().cdf(
            sum(stratum.mean - stratum.recent_bad for stratum in informative_strata) / math.sqrt(variance)
        )
    return compute_tail_probability(
        [stratum.compute_probabilities() for stratum in informative_strata],
        sum(stratum.recent_bad - stratum.min_recent_bad for stratum in informative_strata),
    )


def compute_tail_probability(distributions: Iterable[list[float]], observed: int) -> float:
    """Return P(sum > `observed`) + P(sum = `observed`) / 2 for independent counts with the given `distributions`."""
    sums = [1.0] + [0.0] * observed
    for probabilities in distributions:
        previous_sums, sums = sums, [0.0] * (observed + 1)
        for added, probability in enumerate(probabilities[: observed + 1]):
            sums[added:] = [
                total + probability * previous for total, previous in zip(sums[added:], previous_sums, strict=False)
            ]
    return max(0.0, 1 - math.fsum(sums) + sums[-1] / 2)


def compute_95th_percentile(values: Iterable[float]) -> float:
    """Return the 95th percentile of `values` by the nearest-rank method."""
    ordered = sorted(values)
    return ordered[-(-95 * len(ordered) // 100) - 1]


def _compute_log_binomial(total: int, subset_size: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(subset_size + 1) - math.lgamma(total - subset_size + 1)
