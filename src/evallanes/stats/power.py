"""Power analysis: the drop that a number of tasks can detect, and the tasks that a verdict needs, at 80% power."""

import math
from statistics import NormalDist

from evallanes.results.statistics import DecisionRule, Sensitivity
from evallanes.stats.interim_analysis import InterimSchedule
from evallanes.stats.score_test import PairedDifferences, compute_critical_value, find_boundary

DEFAULT_NOISE = 0.2
"""The fraction of reruns that change their outcome, assumed until there are results."""
_Z_POWER = NormalDist().inv_cdf(0.8)
_MAX_TASKS = 10_000_000


def compute_sensitivity(rule: DecisionRule, task_count: int, repeats: int) -> Sensitivity:
    """Return the power analysis of `task_count` tasks with `repeats` repeats each, under `rule`."""
    noises = (DEFAULT_NOISE / repeats, 0.0)
    drop, steady_drop = (_compute_min_detectable_drop(rule, task_count, noise) for noise in noises)
    needed, steady_needed = (_estimate_tasks_to_pass(rule, noise, repeats) for noise in noises)
    return Sensitivity(drop, steady_drop, needed, steady_needed)


def estimate_required_tasks(rule: DecisionRule, differences: PairedDifferences) -> int | None:
    """Return the total number of tasks that `rule` needs for a verdict, if further tasks resemble `differences`.

    Returns None if no practical number is sufficient.
    """
    return _search_task_count(rule, differences, max(differences.task_count + 1, rule.min_tasks))


def _compute_min_detectable_drop(rule: DecisionRule, task_count: int, noise: float) -> float | None:
    """Assume the hardest case to detect, in which some tasks always fail. A drop within the margin may pass."""
    critical_value = compute_critical_value(InterimSchedule(rule, task_count).final_risk)

    def is_detected(drop: float) -> bool:
        mean_square = drop + (1 - drop) * noise
        return drop * math.sqrt(task_count) >= critical_value * math.sqrt(mean_square) + _Z_POWER * math.sqrt(
            mean_square - drop**2
        )

    return (
        max(rule.margin, find_boundary(is_detected, 0, 1)) if task_count >= rule.min_tasks and is_detected(1) else None
    )


def _estimate_tasks_to_pass(rule: DecisionRule, noise: float, repeats: int) -> int:
    step = 1 / math.isqrt(repeats)
    changed_fraction = noise / step**2
    equal_arms = PairedDifferences({-step: changed_fraction / 2, 0: 1 - changed_fraction, step: changed_fraction / 2})
    return _search_task_count(rule, equal_arms, max(1, rule.min_tasks)) or _MAX_TASKS


def _search_task_count(rule: DecisionRule, differences: PairedDifferences, task_count: int) -> int | None:
    power_term = _Z_POWER * math.sqrt(max(0, differences.mean_square - differences.mean**2))
    distance_to_margin = differences.mean + rule.margin
    standard_deviation = (
        math.sqrt(differences.compute_variance_at(-rule.margin)) if distance_to_margin > 0 else math.inf
    )
    while task_count <= _MAX_TASKS:
        risk, sqrt_count = InterimSchedule(rule, task_count).final_risk, math.sqrt(task_count)
        if (
            -differences.mean * sqrt_count
            > compute_critical_value(risk) * math.sqrt(differences.mean_square) + power_term
        ):
            return task_count
        if distance_to_margin * sqrt_count > compute_critical_value(risk) * standard_deviation + power_term and (
            differences.mean > 0 or (1 - rule.margin) ** task_count <= risk
        ):
            return task_count
        task_count += 1 + task_count // 50
    return None
