"""Formats metrics, their gates and confusion matrices, for all report formats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from evallanes.reporting.formatting import format_count
from evallanes.results.metrics import ConfusionMatrix, Metric, MetricGap
from evallanes.results.run import RunSummary

_MAX_MATRIX_LABELS = 12


def format_score(score: float) -> str:
    """Return `score` with three decimals. Only exactly 0 and 1 are shown as those."""
    return f"{min(max(score, 0.001), 0.999) if 0 < score < 1 else score:.3f}"


def format_estimate(mean: float, low: float | None, high: float | None) -> str:
    """Return `mean`, with its interval from `low` to `high` if there is one."""
    interval = "" if low is None or high is None else f" ({format_score(low)} to {format_score(high)})"
    return format_score(mean) + interval


def format_metric(metric: Metric | None) -> str:
    """Return the mean, interval and denominator of `metric`, or "-" for None."""
    if metric is None:
        return "-"
    estimate = "no data" if metric.mean is None else format_estimate(metric.mean, metric.low, metric.high)
    return f"{estimate}, {format_denominator(metric)}"


def format_denominator(metric: Metric) -> str:
    """Return the number of trials in the mean of `metric`, and of those that are missing from it."""
    text = f"n={metric.count:,}" + (f" of {metric.total:,}" if metric.total > metric.count else "")
    return f"{text}, {format_count(metric.errors, 'grader error')}" if metric.errors else text


def group_metrics(metrics: Iterable[Metric]) -> dict[str, dict[str, Metric]]:
    """Return `metrics` by name, then by candidate."""
    groups: dict[str, dict[str, Metric]] = {}
    for metric in metrics:
        groups.setdefault(metric.name, {})[metric.candidate] = metric
    return groups


def build_metric_table(run: RunSummary) -> list[list[str]]:
    """Return a header, and a row for each metric and candidate of `run`. Empty if it has no metrics."""
    rows = [
        [name, candidate, format_metric(metric), *([_format_gate(metric, run)] if run.min_metrics else [])]
        for name, by_candidate in group_metrics(run.metrics).items()
        for candidate, metric in by_candidate.items()
    ]
    header = ["metric", "candidate", "mean (95% interval), trials", *(["gate"] if run.min_metrics else [])]
    return [header, *rows] if rows else []


def _format_gate(metric: Metric, run: RunSummary) -> str:
    if (minimum := run.min_metrics.get(metric.name)) is None or run.is_partial_shard:
        return "-"
    for gap in run.metric_gaps:
        if (gap.name, gap.candidate) == (metric.name, metric.candidate):
            return f"FAIL (below {minimum:g})" if gap.is_below_minimum else f"no verdict (needs {minimum:g})"
    return f"PASS (at least {minimum:g})"


def describe_metric_gap(gap: MetricGap, run: RunSummary) -> str:
    """Return a clause on why `run` does not meet the gate in `gap`. It contains user-defined names, unescaped."""
    metric = group_metrics(run.metrics).get(gap.name, {}).get(gap.candidate or "")
    subject = f"metric {gap.name}" + (f" of {gap.candidate}" if gap.candidate else "")
    if metric is None or metric.mean is None:
        return f"{subject} has no data"
    if gap.is_below_minimum:
        minimum, mean = run.min_metrics[gap.name], format_score(metric.mean)
        return f"{subject} is {mean if float(mean) < minimum else metric.mean}, below the minimum of {minimum:g}"
    return f"{subject} has too few scores ({format_denominator(metric)})"


@dataclass(frozen=True, slots=True)
class ConfusionTable:
    """A confusion matrix and its per-label scores as text. The first of `rows` is the header."""

    title: str
    rows: list[list[str]]


def build_confusion_tables(matrices: Sequence[ConfusionMatrix]) -> list[ConfusionTable]:
    """Return a table for each of `matrices`. One with too many labels for a column each has only their scores."""
    return [_build_confusion_table(matrix) for matrix in matrices]


def _build_confusion_table(matrix: ConfusionMatrix) -> ConfusionTable:
    headings = [scores.label for scores in matrix.labels]
    if any(counts[-1] for counts in matrix.counts):
        headings.append("(other)")
    if len(matrix.labels) > _MAX_MATRIX_LABELS:
        headings = []
    rows = [
        [
            scores.label,
            *(f"{count:,}" for count in (*counts[: len(headings)], scores.support)),
            *map(format_score, (scores.precision, scores.recall, scores.f1)),
        ]
        for scores, counts in zip(matrix.labels, matrix.counts, strict=True)
    ]
    title = f"Confusion matrix of {matrix.candidate} ({matrix.name}): " + (
        "rows are expected labels, columns are predictions." if headings else "the counts are in results.json."
    )
    return ConfusionTable(title, [["label", *headings, "total", "precision", "recall", "F1"], *rows])
