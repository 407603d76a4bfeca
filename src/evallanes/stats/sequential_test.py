"""The sequential test that decides an experiment. It uses a prefix of the seeded order, not the completion order.

See `power.py` for power analysis, and `ratios.py` for cost and time comparisons.
"""

from collections import Counter
from typing import NamedTuple

from evallanes.results.statistics import Decision, DecisionRule, Difference, ExperimentVerdict, InconclusiveReason
from evallanes.stats.interim_analysis import InterimSchedule
from evallanes.stats.power import estimate_required_tasks
from evallanes.stats.score_test import PairedDifferences


class Pair(NamedTuple):
    """The number of passed trials of each arm on one task, or the sum of its scores, out of `repeats`."""

    baseline: float
    challenger: float
    repeats: int


class Forfeit(Pair):
    """A task that was dropped only because of the challenger, with its unscored trials counted as failures.

    The challenger may have caused that. The task is excluded from the difference, but a pass must also be valid with
    it.
    """

    __slots__ = ()


class SequentialTest:
    """Tests `planned` tasks under `rule`. Call `add_pair` in the seeded order until it returns True."""

    def __init__(self, rule: DecisionRule, planned: int, round_number: int | None = None) -> None:
        """`round_number` is set with `--repeats auto`, and selects the part of the error probability to spend."""
        self._rule, self._planned, self.schedule = rule, planned, InterimSchedule(rule, planned, round_number)
        self._counts: Counter[float] = Counter()
        self._forfeits: Counter[float] = Counter()
        self._dropped_count = 0
        self.task_count = 0
        """The number of tasks that the test has used, including dropped tasks."""
        self.verdict: ExperimentVerdict | None = None if planned else "inconclusive"
        """None while the test needs more tasks."""

    def add_pair(self, pair: Pair | None) -> bool:
        """Add the next task, None if it was dropped, and return whether there is a verdict. Later tasks are ignored."""
        if self.verdict:
            return True
        self.task_count += 1
        is_dropped = pair is None or isinstance(pair, Forfeit)
        self._dropped_count += is_dropped
        if pair is not None:
            counts = self._forfeits if is_dropped else self._counts
            counts[(pair.challenger - pair.baseline) / pair.repeats] += 1
        if is_dropped and self._has_too_many_dropped(self._planned):
            self.verdict = "inconclusive"
        elif self.task_count == self._planned:
            self.verdict = self._run_analysis() or "inconclusive"
        elif self.task_count in self.schedule.interim_task_counts:
            self.verdict = self._run_analysis()
        return self.verdict is not None

    def build_decision(self) -> Decision:
        """Return the current decision, which is inconclusive ("unfinished") before a verdict.

        Takes a few milliseconds.
        """
        difference, reason, compared_count = (
            self._compute_difference(),
            self._get_inconclusive_reason(),
            self._counts.total(),
        )
        passing_difference = difference if self.verdict == "pass" else None
        required_count = None
        if compared_count and reason in ("unclear", "too_few_tasks"):
            required_count = estimate_required_tasks(self._rule, PairedDifferences(self._counts))
        return Decision(
            self.verdict or "inconclusive",
            reason,
            difference,
            self._planned,
            compared_count,
            self._dropped_count,
            better_tasks=sum(count for value, count in self._counts.items() if value > 0),
            worse_tasks=sum(count for value, count in self._counts.items() if value < 0),
            stopped_early=self.verdict is not None and self.task_count < self._planned,
            better=passing_difference is not None and self._is_better(),
            worse_within_margin=passing_difference is not None and passing_difference.high < 0,
            more_tasks=required_count and required_count - compared_count,
        )

    def needs_more_repeats(self) -> bool:
        """Return whether another round of `--repeats auto` may turn an inconclusive verdict into a conclusive one."""
        return not self.schedule.is_last_round and self._get_inconclusive_reason() in ("unclear", "challenger_dropped")

    def has_too_few_scored_tasks(self) -> bool:
        """Return whether the verdict is inconclusive because all tasks, or more than `max_dropped`, were dropped."""
        return self.verdict == "inconclusive" and (self._has_too_many_dropped(self._planned) or not self._counts)

    def is_down_by_margin(self) -> bool:
        """Return whether the verdict is inconclusive with a drop of at least the margin, with or without forfeits."""
        return self.verdict == "inconclusive" and any(
            counts and round(PairedDifferences(counts).mean + self._rule.margin, 9) <= 0
            for counts in (self._counts, self._counts + self._forfeits)
        )

    def _is_above_with_forfeits(self, mean: float, risk: float) -> bool:
        return not self._forfeits or PairedDifferences(self._counts + self._forfeits).is_lower_bound_above(mean, risk)

    def _is_better(self) -> bool:
        risk = min(self._risk, self._equality_risk)
        return PairedDifferences(self._counts).is_lower_bound_above(0, risk) and self._is_above_with_forfeits(0, risk)

    @property
    def _equality_risk(self) -> float:
        return self._risk * self.schedule.equality_factor

    @property
    def _risk(self) -> float:
        return self.schedule.final_risk if self.task_count == self._planned else self.schedule.interim_risk

    def _run_analysis(self) -> ExperimentVerdict | None:
        if self._counts.total() < max(1, self._rule.min_tasks) or self._has_too_many_dropped(self.task_count):
            return None
        differences, margin, is_final = (
            PairedDifferences(self._counts),
            self._rule.margin,
            self.task_count == self._planned and self.schedule.is_last_round,
        )
        # An interim analysis continues if more tasks would probably change the result to "better" or "within margin".
        if differences.is_lower_bound_above(-margin, self._risk):
            is_due = is_final or differences.mean < margin or differences.is_lower_bound_above(0, self._equality_risk)
            return "pass" if is_due and self._is_above_with_forfeits(-margin, self._risk) else None
        return (
            "regression"
            if (is_final or differences.mean <= -margin) and differences.is_upper_bound_below_zero(self._equality_risk)
            else None
        )

    def _has_too_many_dropped(self, task_count: int) -> bool:
        return self._dropped_count > round(self._rule.max_dropped * task_count, 9)

    def _get_inconclusive_reason(self) -> InconclusiveReason | None:
        if self.verdict != "inconclusive":
            return None if self.verdict else "unfinished"
        if self._has_too_many_dropped(self._planned):
            return "too_many_dropped"
        if self._counts.total() < max(1, self._rule.min_tasks):
            return "too_few_tasks"
        is_margin_excluded = PairedDifferences(self._counts).is_lower_bound_above(-self._rule.margin, self._risk)
        return "challenger_dropped" if is_margin_excluded else "unclear"

    def _compute_difference(self) -> Difference | None:
        if not self._counts:
            return None
        differences, confidence = PairedDifferences(self._counts), round(2 * self._rule.confidence - 1, 9)
        return Difference(
            differences.mean,
            differences.compute_lower_bound(self._risk),
            differences.compute_upper_bound(self._equality_risk),
            confidence,
        )
