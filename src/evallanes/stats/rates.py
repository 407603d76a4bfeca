"""Pass rates and mean scores of tasks with repeats. For a rate, a task is (passed trials, scored trials)."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from evallanes.results.statistics import Rate, Reliability

Z_95 = 1.959963984540054
_MAX_CONSECUTIVE_K = 10
Estimate = tuple[float, float, float]
"""A mean and the bounds of its 95% interval."""


def compute_pass_rate(tasks: Iterable[tuple[int, int]]) -> Rate | None:
    """Return the pass rate of `tasks`, or None if none was scored. The Wilson interval uses the effective size."""
    if not (frequencies := _count_frequencies(tasks)):
        return None
    task_count = frequencies.total()
    passed = sum(passes * frequency for (passes, _), frequency in frequencies.items())
    scored = sum(trials * frequency for (_, trials), frequency in frequencies.items())
    value = passed / scored
    squared_residuals = sum(
        (passes - value * trials) ** 2 * frequency for (passes, trials), frequency in frequencies.items()
    )
    squared_sizes = sum(trials**2 * frequency for (_, trials), frequency in frequencies.items())
    effective_size = min(
        scored, compute_effective_size(value, squared_residuals / scored**2, scored**2 / squared_sizes, task_count)
    )
    standard_error = math.sqrt(squared_residuals * task_count / (task_count - 1)) / scored if task_count > 1 else None
    return Rate(passed, scored, task_count, value, *_compute_wilson_interval(value, effective_size), standard_error)


def estimate_mean_score(tasks: Collection[Sequence[float]]) -> Estimate:
    """Return the mean of the scores in `tasks`, which is not empty. Scores of 0 and 1 get a pass rate's interval."""
    scores = [score for task in tasks for score in task]
    count = len(scores)
    mean = math.fsum(scores) / count
    task_variance = math.fsum((math.fsum(task) - mean * len(task)) ** 2 for task in tasks) / count**2
    trial_variance = math.fsum((score - mean) ** 2 for score in scores) / count**2
    effective_size = min(
        compute_effective_size(mean, task_variance, count**2 / sum(len(task) ** 2 for task in tasks), len(tasks)),
        compute_effective_size(mean, trial_variance, count, len(tasks)),
    )
    return build_estimate(mean, effective_size)


def compute_effective_size(mean: float, variance: float, cluster_count: float, task_count: int) -> float:
    """Return the number of independent passes and failures that would estimate `mean` with the observed `variance`.

    `cluster_count` is that number if every task's repeats are all 0 or all 1, which gives the highest variance. That is
    assumed until the rarer outcome is frequent enough in `task_count` tasks to estimate the variance, so that 100% of
    three repeats gives no narrower an interval than 100% of one.
    """
    minority_count = task_count * min(mean, 1 - mean)
    variance_ratio = variance * cluster_count / (mean * (1 - mean)) if minority_count else 1
    return cluster_count * (minority_count + 1) / (minority_count * variance_ratio + 1)


def build_estimate(mean: float, effective_size: float) -> Estimate:
    """Return `mean` and its Wilson interval, rounded so that the mean of equal scores equals them."""
    low, high = _compute_wilson_interval(mean, effective_size)
    return round(mean, 12), round(low, 12), round(high, 12)


def compute_reliability(tasks: Iterable[tuple[int, int]]) -> list[Reliability]:
    """Return pass@k and pass^k of `tasks` for k up to 10, then for powers of two and the maximum number of repeats."""
    frequencies = _count_frequencies(tasks)
    max_repeats = max((trials for _, trials in frequencies), default=0)
    return [
        _compute_reliability_at_k(frequencies, k)
        for k in range(1, max_repeats + 1)
        if k <= _MAX_CONSECUTIVE_K or k.bit_count() == 1 or k == max_repeats
    ]


def is_flaky(passes: int, scored: int) -> bool:
    """Return whether some, but not all, of the `scored` trials are `passes`."""
    return 0 < passes < scored


def _count_frequencies(tasks: Iterable[tuple[int, int]]) -> Counter[tuple[int, int]]:
    return Counter({task: frequency for task, frequency in Counter(tasks).items() if task[1]})


def _compute_reliability_at_k(frequencies: Counter[tuple[int, int]], k: int) -> Reliability:
    task_count, all_fail_sum, all_pass_sum = 0, 0.0, 0.0
    for (passes, trials), frequency in frequencies.items():
        if trials >= k:
            task_count += frequency
            all_fail_sum += frequency * math.comb(trials - passes, k) / math.comb(trials, k)
            all_pass_sum += frequency * math.comb(passes, k) / math.comb(trials, k)
    return Reliability(k, task_count, 1 - all_fail_sum / task_count, all_pass_sum / task_count)


def _compute_wilson_interval(value: float, trials: float) -> tuple[float, float]:
    shrinkage = Z_95**2 / trials
    half_width = math.sqrt(shrinkage * value * (1 - value) + shrinkage**2 / 4)
    low, high = ((value + shrinkage / 2 + offset) / (1 + shrinkage) for offset in (-half_width, half_width))
    return low if value > 0 else 0.0, high if value < 1 else 1.0
