"""Precision, recall, F1 and confusion matrices. A ratio whose denominator is 0 is 0, as in scikit-learn."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import fsum
from statistics import fmean

from evallanes.results.metrics import ConfusionMatrix, LabelScores
from evallanes.stats.rates import Estimate, build_estimate, compute_effective_size

LabelPair = tuple[str, str | None]
"""The expected and the predicted label. A prediction of None lowers a recall, and no precision."""


class _LabelCounts:
    """How often each label is expected, predicted, and both, given the `frequencies` of pairs."""

    def __init__(self, frequencies: Mapping[LabelPair, float]) -> None:
        self.expected: defaultdict[str, float] = defaultdict(int)
        self.predicted: defaultdict[str, float] = defaultdict(int)
        self.correct: defaultdict[str, float] = defaultdict(int)
        for (expected, predicted), frequency in frequencies.items():
            self.expected[expected] += frequency
            if predicted is not None:
                self.predicted[predicted] += frequency
            if predicted == expected:
                self.correct[expected] += frequency
        self.labels = sorted(self.expected.keys() | self.predicted.keys())

    def compute_scores(self, label: str, omitted: _LabelCounts | None = None) -> tuple[float, float, float]:
        """Return the precision, recall and F1 of `label`, without the `omitted` counts."""
        correct, predicted, expected = self.correct[label], self.predicted[label], self.expected[label]
        if omitted:
            correct -= omitted.correct[label]
            predicted -= omitted.predicted[label]
            expected -= omitted.expected[label]
        if not correct:
            return 0.0, 0.0, 0.0
        return correct / predicted, correct / expected, 2 * correct / (predicted + expected)


def build_confusion_matrix(name: str, candidate: str, pairs: Sequence[LabelPair]) -> ConfusionMatrix:
    """Return the matrix of `pairs`, which are the predictions of `candidate` for the metric `name`."""
    frequencies = Counter(pairs)
    counts = _LabelCounts(frequencies)
    return ConfusionMatrix(
        name,
        candidate,
        [LabelScores(label, *counts.compute_scores(label), int(counts.expected[label])) for label in counts.labels],
        [[frequencies[expected, predicted] for predicted in (*counts.labels, None)] for expected in counts.labels],
    )


def compute_macro_averages(frequencies: Mapping[LabelPair, float]) -> list[float]:
    """Return the unweighted means over labels of precision, recall and F1, given the `frequencies` of pairs."""
    counts = _LabelCounts(frequencies)
    return [fmean(scores) for scores in zip(*map(counts.compute_scores, counts.labels), strict=True)]


def estimate_macro_averages(tasks: Collection[Sequence[LabelPair]]) -> list[Estimate]:
    """Return the unweighted means over labels of precision, recall and F1. Each of `tasks` is a task's repeats.

    The variances come from a jackknife that omits one task at a time.
    """
    pairs = [pair for task in tasks for pair in task]
    frequencies = Counter(pairs)
    counts, averages = _LabelCounts(frequencies), compute_macro_averages(frequencies)
    task_frequencies = Counter(map(tuple, tasks))
    shifts = [_compute_shifts(counts, _LabelCounts(Counter(task))) for task in task_frequencies]
    # Every label has the same weight, so the rarest labels limit the precision of the estimate.
    task_counts = Counter(task[0][0] for task in tasks).values()
    cluster_size = min(
        len(pairs) ** 2 / sum(len(task) ** 2 for task in tasks),
        len(task_counts) ** 2 / fsum(1 / task_count for task_count in task_counts),
    )
    estimates = []
    for average, average_shifts in zip(averages, zip(*shifts, strict=True), strict=True):
        variance = _sum_squared_deviations(average_shifts, task_frequencies.values())
        effective_size = compute_effective_size(average, variance, cluster_size, len(tasks))
        estimates.append(build_estimate(average, min(len(pairs), effective_size)))
    return estimates


def _compute_shifts(counts: _LabelCounts, omitted: _LabelCounts) -> list[float]:
    """Return the change in each macro average when `omitted` is removed from `counts`."""
    scores = [(counts.compute_scores(label, omitted), counts.compute_scores(label)) for label in omitted.labels]
    return [fsum(after[index] - before[index] for after, before in scores) / len(counts.labels) for index in range(3)]


def _sum_squared_deviations(values: Sequence[float], frequencies: Iterable[int]) -> float:
    weights = list(frequencies)
    mean = fmean(values, weights)
    return fsum((value - mean) ** 2 * weight for value, weight in zip(values, weights, strict=True))
