"""A run's pass rates, by candidate and by dataset, and its flaky cells."""

from collections.abc import Collection, Iterable

from evallanes.results.statistics import DatasetScores, Rate, Score, Statistics
from evallanes.results.trial import TrialResult
from evallanes.stats.rates import compute_pass_rate, compute_reliability, is_flaky

_GroupKey = tuple[str, str, str]
"""A suite, a scenario and a candidate."""
_Counts = tuple[int, int]
"""The numbers of passed and scored trials."""
_CellCounts = dict[tuple[str | None, str | None], _Counts]
"""Counts by row and fault."""


class RunStatistics:
    """Aggregates the scored `trials` by cell, and computes statistics from those counts."""

    def __init__(self, trials: Iterable[TrialResult]) -> None:
        self._groups: dict[_GroupKey, _CellCounts] = {}
        for trial in trials:
            if (passed := trial.outcome == "pass") or trial.outcome == "fail":
                if (cells := self._groups.get(key := (trial.suite, trial.scenario, trial.candidate))) is None:
                    cells = self._groups[key] = {}
                passes, scored = cells.get(cell := (trial.row, trial.fault), (0, 0))
                cells[cell] = passes + passed, scored + 1
        self._flaky = {
            key: flaky
            for key, cells in self._groups.items()
            if (flaky := {cell for cell, counts in cells.items() if counts[1] > 1 and is_flaky(*counts)})
        }

    def count_flaky_cells(self, suite: str, scenario: str, candidate: str) -> int:
        """Return the number of flaky cells of `scenario` in `suite` for `candidate`."""
        return len(self._flaky.get((suite, scenario, candidate), ()))

    def is_flaky(self, trial: TrialResult) -> bool:
        """Return whether the cell of `trial` has both passed and failed trials."""
        return (trial.row, trial.fault) in self._flaky.get((trial.suite, trial.scenario, trial.candidate), ())

    def compute_interval(self) -> tuple[float, float] | None:
        """Return the confidence interval of the run's pass rate, or None if no trial was scored."""
        rate = self._compute_rate(self._groups)
        return (rate.low, rate.high) if rate else None

    def compute_statistics(self) -> Statistics:
        """Return the scores of the run, of each candidate and of each dataset."""
        by_candidate: dict[str, list[_GroupKey]] = {}
        datasets: dict[tuple[str, str], dict[str, Score]] = {}
        cached_scores: dict[tuple[_GroupKey, ...], Score] = {}

        def get_score(keys: Iterable[_GroupKey]) -> Score:
            """Cached, because one dataset on one candidate is often the entire run."""
            cache_key = tuple(keys)
            return cached_scores.get(cache_key) or cached_scores.setdefault(cache_key, self._compute_score(cache_key))

        for key, cells in self._groups.items():
            suite, scenario, candidate = key
            by_candidate.setdefault(candidate, []).append(key)
            if next(iter(cells))[0] is not None:
                datasets.setdefault((suite, scenario), {})[candidate] = get_score([key])
        return Statistics(
            get_score(self._groups) if self._groups else None,
            {candidate: get_score(keys) for candidate, keys in by_candidate.items()},
            [DatasetScores(*name, scores) for name, scores in datasets.items()],
        )

    def _compute_score(self, keys: Collection[_GroupKey]) -> Score:
        rate, cells = self._compute_rate(keys), [counts for key in keys for counts in self._groups[key].values()]
        assert rate
        reliability = compute_reliability(cells) if rate.scored > len(cells) else []
        return Score(rate, reliability, len(cells), sum(self.count_flaky_cells(*key) for key in keys))

    def _compute_rate(self, keys: Iterable[_GroupKey]) -> Rate | None:
        """All repeats, faults and candidates of a task form one cluster."""
        scenarios: dict[tuple[str, str], dict[str | None, _Counts]] = {}
        for key in keys:
            tasks = scenarios.setdefault(key[:2], {})
            for (row, _), counts in self._groups[key].items():
                totals = tasks.get(row)
                tasks[row] = (totals[0] + counts[0], totals[1] + counts[1]) if totals else counts
        return compute_pass_rate([counts for tasks in scenarios.values() for counts in tasks.values()])
