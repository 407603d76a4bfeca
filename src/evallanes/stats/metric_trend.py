"""Compares each metric's recent scores with the earlier scores of the same cells."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from evallanes.results.metrics import list_derived_names
from evallanes.results.trend import BASELINE_RUN_COUNT, MetricComparison
from evallanes.stats.cells import CellHistories, CellKey
from evallanes.stats.classification import LabelPair, compute_macro_averages, estimate_macro_averages
from evallanes.stats.permutation_test import ContingencyCounts, compute_p_value
from evallanes.stats.rates import estimate_mean_score


@dataclass(frozen=True, slots=True)
class MetricHistory:
    """The recent and the earlier scores of each cell of `candidate` that has both for the metric `name`."""

    name: str
    candidate: str
    cells: dict[CellKey, tuple[list[float], list[float]]]

    def compare_means(self) -> MetricComparison:
        """Return both means. The earlier one weights each cell as the recent one does."""
        tasks: dict[tuple[str, str, str | None], list[float]] = {}
        for cell, (recent, _) in self.cells.items():
            tasks.setdefault((cell.suite, cell.scenario, cell.row), []).extend(recent)
        pairs = self.cells.values()
        earlier_mean = fmean([fmean(earlier) for _, earlier in pairs], [len(recent) for recent, _ in pairs])
        return MetricComparison(self.name, self.candidate, *estimate_mean_score(tasks.values()), earlier_mean)

    def compute_drop_p_value(self) -> float:
        """Return the probability that so many recent scores are below their cell's mean by chance."""
        strata = []
        for recent, earlier in self.cells.values():
            scores = recent + earlier
            mean = fmean(scores)
            low_counts = [sum(score < mean for score in sample) for sample in (scores, recent)]
            strata.append(ContingencyCounts(len(scores), low_counts[0], len(recent), low_counts[1]))
        return compute_p_value(strata)


def iter_metric_histories(
    cells: CellHistories, recent_run_count: int = 1, earlier_count: int = BASELINE_RUN_COUNT
) -> Iterator[MetricHistory]:
    """Yield each metric's scores in `cells` from the last `recent_run_count` runs, and `earlier_count` more results."""
    histories: dict[tuple[str, str], MetricHistory] = {}
    for cell, results in cells.items():
        recent = [result for result in results[:recent_run_count] if result.age < recent_run_count]
        earlier = results[len(recent) : len(recent) + earlier_count]
        for name in dict.fromkeys(name for result in recent for name in result.metrics):
            recent_scores, earlier_scores = (
                [score for result in side for score in result.metrics.get(name, ())] for side in (recent, earlier)
            )
            if earlier_scores:
                history = histories.setdefault((name, cell.candidate), MetricHistory(name, cell.candidate, {}))
                history.cells[cell] = recent_scores, earlier_scores
    yield from histories.values()


def compare_classifications(cells: CellHistories) -> Iterator[MetricComparison]:
    """Compare the precision, recall and F1 of the first result of each of `cells` with those of its other results."""
    recent_tasks: defaultdict[tuple[str, str], dict[tuple[str, str, str | None], list[LabelPair]]] = defaultdict(dict)
    earlier_weights: defaultdict[tuple[str, str], defaultdict[LabelPair, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    for cell, (latest_result, *earlier_results) in cells.items():
        for name, recent in latest_result.labels.items():
            if earlier := [pair for result in earlier_results for pair in result.labels.get(name, ())]:
                key = name, cell.candidate
                recent_tasks[key].setdefault((cell.suite, cell.scenario, cell.row), []).extend(recent)
                for pair in earlier:  # Each cell has the same weight on both sides.
                    earlier_weights[key][pair] += len(recent) / len(earlier)
    for (name, candidate), tasks in recent_tasks.items():
        estimates = estimate_macro_averages(tasks.values())
        earlier_means = compute_macro_averages(earlier_weights[name, candidate])
        for derived_name, estimate, earlier_mean in zip(
            list_derived_names(name), estimates, earlier_means, strict=True
        ):
            yield MetricComparison(derived_name, candidate, *estimate, earlier_mean)
