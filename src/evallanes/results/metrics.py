"""Metrics: the scores of checks, aggregated by name and candidate. They are publishable."""

import re
from dataclasses import dataclass

MAX_METRIC_NAME_LENGTH = 100
METRIC_NAME_PATTERN = re.compile(rf"\w(?:[\w ./@-]{{0,{MAX_METRIC_NAME_LENGTH - 2}}}\w)?")
CLASSIFICATION_METRIC = "accuracy"
"""The metric of a `classification` check whose entry sets none."""
DERIVED_STATISTICS = ("precision", "recall", "f1")


def list_derived_names(metric: str) -> list[str]:
    """Return the names of the precision, recall and F1 of the classification whose metric is `metric`."""
    return [name if metric == CLASSIFICATION_METRIC else f"{metric}.{name}" for name in DERIVED_STATISTICS]


@dataclass(slots=True)
class Metric:
    """One candidate's mean score, with a 95% interval in which all repeats of a task form one cluster."""

    name: str
    candidate: str
    mean: float | None
    """None if `count` is 0, as are `low` and `high`."""
    low: float | None
    high: float | None
    count: int
    """The number of trials in the mean, including those that score 0 because the candidate gave no answer."""
    total: int = 0
    """The number of applicable trials that have the metric, measured or not."""
    errors: int = 0
    """The number of trials that are not in the mean because the check failed to evaluate their answer."""


@dataclass(slots=True)
class LabelScores:
    """The precision, recall and F1 of one label. `support` is the number of trials that expect it."""

    label: str
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(slots=True)
class ConfusionMatrix:
    """One candidate's predictions for the classification whose metric is `name`."""

    name: str
    candidate: str
    labels: list[LabelScores]
    counts: list[list[int]]
    """A row per expected label and a column per predicted label. The last column counts all other answers."""


@dataclass(frozen=True, slots=True)
class MetricGap:
    """A metric that does not meet the lane's `min_metrics`."""

    name: str
    candidate: str | None
    """None if no trial of the run has the metric."""
    is_below_minimum: bool
    """False if too few trials were measured for a verdict."""
