"""The interim analyses of an experiment, and the part of the error probability that each one spends."""

from evallanes.results.statistics import DecisionRule
from evallanes.stats.alpha_spending import MAX_ROUNDS, compute_round_risks

_GROWTH_FACTOR = 1.25
_MIN_INTERIM_FRACTION, _MAX_INTERIM_FRACTION = 0.02, 0.5
_EQUALITY_EXPONENT, _MARGIN_EXPONENT = 2, 4
"""A small suite can exclude the margin only at a high level, so that test saves more for the last rounds."""
_TYPICAL_NOISE, _HIGH_NOISE = 0.2, 0.4
"""The variance of the difference between the arms in one repeat of a task."""
_AMPLE_INFORMATION = 20
"""A value of tasks * margin**2. A suite with half of it has spare power, which it spends on stopping early."""


class InterimSchedule:
    """The analysis schedule for `rule` and `planned` tasks. The risks sum to the rule's, however many analyses run."""

    def __init__(self, rule: DecisionRule, planned: int, round_number: int | None = None) -> None:
        """`round_number` is set with `--repeats auto`. Only round 1 can stop before it has used every task."""
        self.interim_task_counts: set[int] = set()
        """The task counts at which an interim analysis runs, including dropped tasks."""
        self.is_last_round = round_number in (None, MAX_ROUNDS)
        task_count = max(1, rule.min_tasks)
        while task_count * _GROWTH_FACTOR <= planned and round_number in (None, 1):
            self.interim_task_counts.add(task_count)
            task_count = max(task_count + 1, round(task_count * _GROWTH_FACTOR))
        risk = 1 - rule.confidence
        self.equality_factor = 1.0
        """Scales a risk for the tests of equal arms, which have their own spending function."""
        if round_number:
            equality_risk = compute_round_risks(risk, 0, _EQUALITY_EXPONENT)[round_number - 1]
            risk = compute_round_risks(risk, _get_variance_ratio(rule, planned), _MARGIN_EXPONENT)[round_number - 1]
            self.equality_factor = equality_risk / risk
        interim_fraction = min(
            _MAX_INTERIM_FRACTION, max(_MIN_INTERIM_FRACTION, planned * rule.margin**2 / _AMPLE_INFORMATION)
        )
        self.interim_risk = risk * interim_fraction / max(1, len(self.interim_task_counts))
        self.final_risk = risk - self.interim_risk * len(self.interim_task_counts)


def _get_variance_ratio(rule: DecisionRule, task_count: int) -> float:
    """Return the `variance_ratio` of the test of the margin, which always allows for tasks that are broken outright.

    If the exact test tolerates no lost task among `task_count`, it is conservative enough to assume typical noise.
    """
    margin = rule.margin
    one_loss_risk = (1 - margin) ** task_count + task_count * margin * (1 - margin) ** (task_count - 1)
    return margin * (1 - margin) / (_TYPICAL_NOISE if one_loss_risk > 1 - rule.confidence else _HIGH_NOISE)
