"""Formats a run's trend, alerts and merge errors for all report formats."""

from evallanes.common.text import format_truncated_list
from evallanes.reporting.formatting import format_count, format_duration, format_percent, format_usd
from evallanes.reporting.metrics import format_estimate, format_score
from evallanes.results.run import RunSummary
from evallanes.results.trend import BASELINE_RUN_COUNT, Alert, BundleChange, Trend, TrendComparison

_MAX_NAMES = 5
_MAX_METRIC_LINES = 4


def list_trend_notices(run: RunSummary) -> list[tuple[str, str]]:
    """Return (label, message) pairs for `run`, labeled MERGE, CRITICAL, WARNING or TREND.

    The messages contain user-defined names, unescaped.
    """
    notices = [("MERGE", merge_error) for merge_error in _truncate_list(run.merge_problems, 20)]
    if trend := run.trend:
        notices += [(alert.level.upper(), format_alert(alert)) for alert in trend.alerts]
        notices += [
            ("TREND", message)
            for message in (*_truncate_list(trend.warnings), *_describe_input_changes(trend), *_describe_deltas(trend))
        ]
    return notices


def format_alert(alert: Alert) -> str:
    """Describe `alert` in one sentence."""
    if alert.kind in ("safety", "consecutive_failures"):
        number = int(alert.value)
        names = format_truncated_list(alert.names, len(alert.names), number)
        if alert.kind == "safety":
            return f"{format_count(number, 'trial')} violated a hard invariant: {names}."
        return f"{format_count(number, 'cell')} that previously passed failed {alert.runs} times in a row: {names}."
    baseline = alert.baseline or 0
    period = f" over the last {alert.runs} runs" if alert.runs > 1 else ""
    if means := alert.metric:
        return (
            f"The metric {means.name} of {means.candidate} fell to {format_estimate(means.mean, means.low, means.high)}"
            f"{period}, from a baseline of {format_score(baseline)}."
        )
    if alert.kind == "pass_rate":
        subject = f"The pass rate of {alert.names[0]}" if alert.names else "The pass rate"
        return (
            f"{subject} fell to {format_percent(alert.value)}{period}, from a baseline of {format_percent(baseline)}."
        )
    metric, format_value = ("time", format_duration) if alert.kind == "latency" else ("cost", format_usd)
    current, previous = format_value(alert.value), format_value(baseline)
    return f"The 95th percentile of a trial's {metric} rose to {current}, from a baseline of {previous}."


def _describe_input_changes(trend: Trend) -> list[str]:
    lines = []
    if trend.bundle_changes:
        components = "; ".join(_truncate_list([_describe_component_change(change) for change in trend.bundle_changes]))
        lines.append(f"The bundle is incompatible with the last run's: {components}.")
    if trend.changed_candidates:
        lines.append(
            f"Changed since the last run, and still compared: {', '.join(_truncate_list(trend.changed_candidates))}."
        )
    if trend.edited_scenarios:
        lines.append(
            f"Edited since the last run, so their cells restart: {', '.join(_truncate_list(trend.edited_scenarios))}."
        )
    return lines


def _describe_component_change(change: BundleChange) -> str:
    if change.before is None or change.after is None:
        return f"{change.part} ({change.after or change.before}) was {'removed' if change.after is None else 'added'}"
    return f"{change.part} changed from {change.before} to {change.after}"


def _describe_deltas(trend: Trend) -> list[str]:
    lines = []
    if trend.previous:
        lines.append(f"Against the run of {trend.previous_date}: {_format_comparison(trend.previous)}.")
        lines += _describe_metric_changes(trend.previous, f"the run of {trend.previous_date}")
    elif trend.previous_date:
        lines.append(f"No scored cell is comparable with the run of {trend.previous_date}.")
    if trend.baseline:
        lines.append(f"Against each cell's last {BASELINE_RUN_COUNT} results: {_format_comparison(trend.baseline)}.")
        lines += _describe_metric_changes(trend.baseline, f"each cell's last {BASELINE_RUN_COUNT} results")
    if trend.compatible_reports < BASELINE_RUN_COUNT:
        lines.append(
            f"Alerts need {BASELINE_RUN_COUNT} earlier reports of this bundle, and have {trend.compatible_reports}."
        )
    elif not trend.armed:
        lines.append("Alerts are turned off in reporting/alerts.yaml.")
    elif not trend.alerts:
        lines.append("No alert." if trend.baseline else "No scored cell has a baseline yet.")
    return lines


def _describe_metric_changes(comparison: TrendComparison, baseline_name: str) -> list[str]:
    """Return a line for each of the largest changes in `comparison`, and one that counts the other metrics."""
    metrics = sorted(comparison.metrics, key=lambda item: -abs(item.mean - item.earlier_mean))
    lines = [
        f"Metric {item.name} of {item.candidate}: {format_estimate(item.mean, item.low, item.high)}, "
        f"{round(item.mean - item.earlier_mean, 3) + 0.0:+.3f} against {baseline_name}."
        for item in metrics[:_MAX_METRIC_LINES]
    ]
    if other_metrics := metrics[_MAX_METRIC_LINES:]:
        largest_change = round(abs(other_metrics[0].mean - other_metrics[0].earlier_mean), 3)
        change = f"changed by at most {largest_change:.3f}" if largest_change else "did not change"
        lines.append(f"{format_count(len(other_metrics), 'other metric mean')} {change}.")
    return lines


def _format_comparison(comparison: TrendComparison) -> str:
    points = round(100 * (comparison.pass_rate - comparison.earlier_pass_rate), 1) + 0.0
    text = f"pass rate {format_percent(comparison.pass_rate)} ({points:+g} points)"
    if comparison.overall is not None and comparison.earlier_overall is not None:
        change = round(comparison.overall - comparison.earlier_overall, 2) + 0.0
        text += f", mean score {comparison.overall:.2f} ({change:+.2f})"
    return f"{text}, on {format_count(comparison.trials, 'comparable trial')}"


def _truncate_list(items: list[str], max_count: int = _MAX_NAMES) -> list[str]:
    return items if len(items) <= max_count else [*items[:max_count], f"and {len(items) - max_count:,} more"]
