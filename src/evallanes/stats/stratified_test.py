"""Schedules an experiment's batches of tasks, and combines the overall test with a test per suite."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from evallanes.results.statistics import DecisionRule
from evallanes.stats.recheck import SuiteRecheck
from evallanes.stats.sequential_test import Forfeit, Pair, SequentialTest

_SUITE_RISK_FRACTION = 0.25


class StratifiedTest:
    """A sequential test on all tasks and, with several suites, one per suite, so that no suite's drop is diluted."""

    def __init__(self, rule: DecisionRule, task_suites: Sequence[str], round_number: int | None = None) -> None:
        """`task_suites` lists each task's suite in the seeded order. A task is identified by its index in that list.

        `round_number` is set with `--repeats auto`.
        """
        self._task_suites = task_suites
        sizes, risk = Counter(task_suites), 1 - rule.confidence
        self.suites: dict[str, SequentialTest] = {}
        self.rechecks: dict[str, SuiteRecheck] = {}
        self._pairs_by_suite: defaultdict[str, dict[int, Pair]] = defaultdict(dict)
        self._suite_risk = risk * _SUITE_RISK_FRACTION / max(1, len(sizes))
        if len(sizes) > 1:
            for name, size in sorted(sizes.items()):
                suite_rule = copy.replace(rule, confidence=1 - self._suite_risk, min_tasks=min(size, rule.min_tasks))
                self.suites[name] = SequentialTest(suite_rule, size, round_number)
            rule = copy.replace(rule, confidence=1 - risk * (1 - _SUITE_RISK_FRACTION))
        self.rule = rule
        self.overall = SequentialTest(rule, len(task_suites), round_number)
        self.pairs: dict[int, Pair | None] = {}
        """The arguments of `add_pair`, in order."""

    @property
    def task_results(self) -> list[tuple[int, Pair | None]]:
        """Pairs of task index and result. The result is None for a dropped task."""
        return [(index, None if isinstance(pair, Forfeit) else pair) for index, pair in self.pairs.items()]

    def iter_batches(self) -> Iterator[list[int]]:
        """Yield the task indexes of each batch. Pass a batch's results to `add_pair` before taking the next.

        Each batch ends at an analysis, so every trial that is paid for is used.
        """
        for start, end in pairwise([0, *sorted(self.overall.schedule.interim_task_counts), len(self._task_suites)]):
            if self._is_decided():
                return
            task_indexes = range(start, end)
            yield [
                task_index
                for task_index in task_indexes
                if not (self.overall.verdict and self.suites[self._task_suites[task_index]].verdict)
            ]

    def add_pair(self, task_index: int, pair: Pair | None) -> None:
        """Add the result of the task at `task_index`. `pair` is None if the task was dropped."""
        self.pairs[task_index] = pair
        self.overall.add_pair(pair)
        if self.suites:
            self.suites[self._task_suites[task_index]].add_pair(pair)
            if pair:
                self._pairs_by_suite[self._task_suites[task_index]][task_index] = pair

    def needs_more_repeats(self) -> bool:
        """Return whether `--repeats auto` should run another round."""
        return not self._is_pass_excluded_by_suite() and self.overall.needs_more_repeats()

    def iter_recheck_stages(self) -> Iterator[list[tuple[int, int]]]:
        """After the last batch, yield the stages of all rechecks together, as (task index, additional repeat number).

        Pass a stage's results to `add_recheck_pair` before taking the next. A regression ends all rechecks.
        """
        if self.overall.verdict != "pass" or self._is_pass_excluded_by_suite():
            return
        self.rechecks = {
            name: SuiteRecheck(self._pairs_by_suite[name], self.rule.margin, self._suite_risk)
            for name in self.list_blocking_suites()
        }
        iterators = [recheck.iter_stages() for recheck in self.rechecks.values()]
        while stage := [item for iterator in iterators for item in next(iterator, ())]:
            if any(recheck.outcome == "regression" for recheck in self.rechecks.values()):
                return
            yield stage

    def add_recheck_pair(self, task_index: int, pair: Pair | None) -> None:
        """Add one additional repeat of the task at `task_index` to its suite's recheck."""
        self.rechecks[self._task_suites[task_index]].add_pair(task_index, pair)

    def list_blocking_suites(self) -> list[str]:
        """Return the suites that block a pass: too few scored tasks, or an uncleared drop by the margin."""
        cleared = {name for name, recheck in self.rechecks.items() if recheck.outcome == "cleared"}
        return [
            name
            for name, test in self.suites.items()
            if test.has_too_few_scored_tasks() or (test.is_down_by_margin() and name not in cleared)
        ]

    def _is_pass_excluded_by_suite(self) -> bool:
        return any(test.verdict == "regression" or test.has_too_few_scored_tasks() for test in self.suites.values())

    def _is_decided(self) -> bool:
        verdicts = [test.verdict for test in self.suites.values()]
        if "regression" in verdicts:
            return True
        return all(verdicts) if self.overall.verdict == "pass" else bool(self.overall.verdict)
