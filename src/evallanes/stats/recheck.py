"""Additional repeats of a suite whose observed drop is at least the margin, to separate noise from a real drop."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from math import ceil
from statistics import fmean

from evallanes.results.statistics import RecheckOutcome, RecheckResult
from evallanes.stats.score_test import PairedDifferences
from evallanes.stats.sequential_test import Forfeit, Pair

_STAGE_PAIR_COUNTS = (20, 40, 80, 160)
"""The cumulative number of trial pairs after each stage."""
_MAX_REPEATS = 32
_MIN_NOISE_FREE_REPEATS = 4


def get_stage_repeats(task_count: int) -> list[int]:
    """Return the cumulative number of additional repeats per task after each stage, for `task_count` tasks."""
    return sorted({min(_MAX_REPEATS, ceil(pair_count / task_count)) for pair_count in _STAGE_PAIR_COUNTS})


class SuiteRecheck:
    """Iterate over `iter_stages`, and pass every result of a stage to `add_pair` before taking the next stage."""

    def __init__(self, initial_pairs: Mapping[int, Pair], margin: float, risk: float) -> None:
        """`initial_pairs` is keyed by task index. `risk` bounds the probability of a false "regression"."""
        self._initial_pairs, self._margin, self._risk = initial_pairs, margin, risk
        # A task that was dropped for the challenger is not run again: its initial failures count in the mean.
        self._task_indexes = [index for index, pair in initial_pairs.items() if not isinstance(pair, Forfeit)]
        self._pairs: defaultdict[int, list[Pair]] = defaultdict(list)
        self._repeats = 0
        self.outcome: RecheckOutcome = "unfinished"

    def iter_stages(self) -> Iterator[list[tuple[int, int]]]:
        """Yield each stage as (task index, additional repeat number from 1), until `outcome` is final."""
        stages = get_stage_repeats(len(self._task_indexes))
        for repeats in stages:
            yield [(index, repeat) for repeat in range(self._repeats + 1, repeats + 1) for index in self._task_indexes]
            self._repeats = repeats
            risk = self._risk / len(stages)
            # Without noise the last stage's result is predictable, so it is run only if it would prove a regression.
            is_last_stage = repeats == stages[-1] or (
                repeats >= _MIN_NOISE_FREE_REPEATS
                and self._is_noise_free()
                and not self._proves_regression(risk, weight=stages[-1] / repeats)
            )
            self.outcome = self._compute_outcome(risk, is_last_stage=is_last_stage)
            if self.outcome != "unfinished":
                return

    def add_pair(self, task_index: int, pair: Pair | None) -> None:
        """Add one repeat of both arms for `task_index`. `pair` is None if the baseline's trial was not scored."""
        if pair:
            self._pairs[task_index].append(pair)

    def get_result(self) -> RecheckResult:
        """Return the outcome and the totals so far."""
        pairs = self._list_pairs()
        baseline_passes, challenger_passes = (sum(pair[side] for pair in pairs) for side in (0, 1))
        return RecheckResult(self.outcome, self._repeats, len(pairs), baseline_passes, challenger_passes)

    def _list_pairs(self) -> list[Pair]:
        return [pair for pairs in self._pairs.values() for pair in pairs]

    def _proves_regression(self, risk: float, weight: float = 1) -> bool:
        """Whether the drop significantly exceeds the margin, with each recheck pair counted `weight` times.

        The initial trials selected this suite, so they are biased downwards and are excluded.
        """
        drops = Counter(pair.baseline - pair.challenger for pair in self._list_pairs() if not isinstance(pair, Forfeit))
        weighted = {drop: count * weight for drop, count in drops.items()}
        return bool(drops) and PairedDifferences(weighted).is_above(self._margin, risk)

    def _compute_outcome(self, risk: float, *, is_last_stage: bool) -> RecheckOutcome:
        if self._proves_regression(risk):
            return "regression"
        pairs = self._list_pairs()
        if pairs and round(self._compute_combined_mean() + self._margin, 9) > 0:
            recheck_mean = fmean(pair.challenger - pair.baseline for pair in pairs)
            if is_last_stage or round(recheck_mean + self._margin / 2, 9) > 0:
                return "cleared"
        return "not_cleared" if is_last_stage else "unfinished"

    def _compute_combined_mean(self) -> float:
        """Over initial and additional trials. Tasks have equal weight, so unscored trials cannot hide a broken task."""
        tasks = ([pair, *self._pairs.get(index, ())] for index, pair in self._initial_pairs.items())
        return fmean(
            sum(pair.challenger - pair.baseline for pair in pairs) / sum(pair.repeats for pair in pairs)
            for pairs in tasks
        )

    def _is_noise_free(self) -> bool:
        """Whether every task had the same outcomes in every repeat."""
        return all(
            len({(pair.baseline / pair.repeats, pair.challenger / pair.repeats) for pair in (initial, *pairs)}) == 1
            for initial, pairs in ((self._initial_pairs[index], pairs) for index, pairs in self._pairs.items())
        )
