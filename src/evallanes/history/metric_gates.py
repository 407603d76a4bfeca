"""Compares a run's metrics with the lane's `min_metrics`."""

from evallanes.results.metrics import MetricGap, list_derived_names
from evallanes.results.run import RunSummary


def find_metric_gaps(run: RunSummary) -> list[MetricGap]:
    """Return the gates that a candidate of `run` misses or has too little data for. Empty for a shard."""
    if run.is_partial_shard:
        return []
    gaps = []
    for name, minimum in run.min_metrics.items():
        metrics = [metric for metric in run.metrics if metric.name == name]
        if not metrics:
            gaps.append(MetricGap(name, None, is_below_minimum=False))
        for metric in metrics:
            if metric.mean is not None and metric.mean < minimum:
                gaps.append(MetricGap(name, metric.candidate, is_below_minimum=True))
            elif (
                metric.mean is None
                or metric.count / metric.total < run.min_scored
                # A grader may fail on exactly the worst answers, so the gate must hold even if those score 0.
                or round(metric.mean * metric.count / (metric.count + metric.errors), 12) < minimum
            ):
                gaps.append(MetricGap(name, metric.candidate, is_below_minimum=False))
    # A candidate with no measured classification has an accuracy but no derived metric, which would hide it.
    gaps += [
        MetricGap(name, metric.candidate, is_below_minimum=False)
        for metric in run.metrics
        if not metric.count
        for name in list_derived_names(metric.name)
        if name in run.min_metrics
    ]
    return gaps
