"""The rounds of `--repeats auto`. Each adds one repeat of every task, then tests all the repeats so far."""

from collections.abc import Iterator, Sequence

from evallanes.results.statistics import DecisionRule
from evallanes.stats.alpha_spending import MAX_ROUNDS
from evallanes.stats.sequential_test import Forfeit, Pair
from evallanes.stats.stratified_test import StratifiedTest

_MIN_NOISE_FREE_ROUNDS = 3
_SCORE_DIGITS = 9


class RepeatRounds:
    """Feed round 1 to `test`. Then, for each round of `iter_rounds`, pass its results to `add_round`."""

    def __init__(self, rule: DecisionRule, task_suites: Sequence[str]) -> None:
        self._rule, self._task_suites = rule, task_suites
        self.round_count = 1
        self.test = StratifiedTest(rule, task_suites, 1)
        """The analysis of the complete rounds."""
        self._totals: dict[int, Pair | None] = {}
        self._is_noise_free = True

    def iter_rounds(self) -> Iterator[list[int]]:
        """Yield the task indexes of each round after the first. A dropped task is not run again."""
        self._totals = dict(self.test.pairs)
        while self.test.needs_more_repeats():
            yield [index for index, pair in self._totals.items() if pair and not isinstance(pair, Forfeit)]

    def add_round(self, pairs: dict[int, Pair | None]) -> None:
        """Add one repeat of both arms for each task index in `pairs`, and analyze the totals."""
        self.round_count += 1
        for index, pair in pairs.items():
            total = self._totals[index]
            assert total
            self._is_noise_free &= bool(pair and _get_means(pair) == _get_means(total))
            self._totals[index] = pair and type(pair)(
                total.baseline + pair.baseline, total.challenger + pair.challenger, total.repeats + pair.repeats
            )
        # If no outcome has varied, the last round would analyze these same differences.
        is_predictable = self._is_noise_free and self.round_count >= _MIN_NOISE_FREE_ROUNDS
        self.test = StratifiedTest(self._rule, self._task_suites, MAX_ROUNDS if is_predictable else self.round_count)
        for index, total in self._totals.items():
            self.test.add_pair(index, total)


def _get_means(pair: Pair) -> tuple[float, float]:
    return round(pair.baseline / pair.repeats, _SCORE_DIGITS), round(pair.challenger / pair.repeats, _SCORE_DIGITS)
