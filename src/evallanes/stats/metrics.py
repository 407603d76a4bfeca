"""Aggregates the trials' scores into each candidate's metrics."""

from collections.abc import Iterable

from evallanes.results.causes import INAPPLICABLE_CAUSES, Cause
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES
from evallanes.results.metrics import ConfusionMatrix, Metric, list_derived_names
from evallanes.results.trial import TrialResult
from evallanes.stats.classification import LabelPair, build_confusion_matrix, estimate_macro_averages
from evallanes.stats.rates import estimate_mean_score

_TaskKey = tuple[str, str, str | None]
"""A suite, a scenario and a row."""


class _MetricSamples:
    """The scores and labels of one metric and candidate, by task."""

    def __init__(self) -> None:
        self.scores: dict[_TaskKey, list[float]] = {}
        self.labels: dict[_TaskKey, list[LabelPair]] = {}
        self.total = self.errors = 0

    def add_trial(self, trial: TrialResult, name: str, score: float | None) -> None:
        self.total += 1
        if score is None or trial.cause is Cause.CANCELLED:
            self.errors += any(
                check.metric == name and check.miss and UNEVALUATED_CHECK_CAUSES.get(check.miss) is Cause.GRADER_ERROR
                for check in trial.checks
            )
            return
        task = trial.suite, trial.scenario, trial.row
        self.scores.setdefault(task, []).append(score)
        if trial.labels and name in trial.labels:
            self.labels.setdefault(task, []).append(trial.labels[name])


def _collect_samples(trials: Iterable[TrialResult]) -> dict[tuple[str, str], _MetricSamples]:
    """Return the samples by metric name and candidate, both in the order in which they first occur in `trials`."""
    samples: dict[str, dict[str, _MetricSamples]] = {}
    for trial in trials:
        if trial.scores and trial.cause not in INAPPLICABLE_CAUSES:
            for name, score in trial.scores.items():
                if score is None and trial.fault and trial.outcome == "pass":
                    continue  # Under this fault, a correct attempt has no answer to score.
                by_candidate = samples.setdefault(name, {})
                if trial.candidate not in by_candidate:
                    by_candidate[trial.candidate] = _MetricSamples()
                by_candidate[trial.candidate].add_trial(trial, name, score)
    return {(name, candidate): item for name, items in samples.items() for candidate, item in items.items()}


def compute_metrics(trials: Iterable[TrialResult]) -> list[Metric]:
    """Return each candidate's mean for every metric of `trials`, with the macro averages of each classification."""
    metrics = []
    for (name, candidate), samples in _collect_samples(trials).items():
        count = sum(map(len, samples.scores.values()))
        mean, low, high = estimate_mean_score(samples.scores.values()) if count else (None, None, None)
        metrics.append(Metric(name, candidate, mean, low, high, count, samples.total, samples.errors))
        if samples.labels:
            label_count = sum(map(len, samples.labels.values()))
            total = samples.total - (count - label_count)
            averages = zip(list_derived_names(name), estimate_macro_averages(samples.labels.values()), strict=True)
            metrics += [
                Metric(derived_name, candidate, *average, label_count, total, samples.errors)
                for derived_name, average in averages
            ]
    return metrics


def build_confusion_matrices(trials: Iterable[TrialResult]) -> list[ConfusionMatrix]:
    """Return each candidate's confusion matrix for every classification of `trials`."""
    return [
        build_confusion_matrix(name, candidate, [pair for pairs in samples.labels.values() for pair in pairs])
        for (name, candidate), samples in _collect_samples(trials).items()
        if samples.labels
    ]
