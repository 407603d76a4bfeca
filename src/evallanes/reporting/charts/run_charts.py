"""Selects and renders the charts for which a run has data."""

from evallanes.reporting import formatting
from evallanes.reporting.candidate_summary import CandidateSummary
from evallanes.reporting.charts import interval_charts, xy_charts
from evallanes.reporting.charts.canvas import Chart
from evallanes.reporting.grid import count_survived_faults
from evallanes.reporting.history import HistoryTable
from evallanes.reporting.view_model import ReportViewModel


def render_run_charts(view_model: ReportViewModel) -> list[Chart]:
    """Return the charts of the run in `view_model`."""
    summaries, lane = view_model.ranked_summaries, view_model.run.lane
    charts = [_render_pass_rates(summaries), _render_faults(view_model)]
    # In an offline lane, durations and costs measure the harness and not the model.
    if lane.is_live:
        charts += [_render_cost(summaries), _render_latency(summaries)]
    charts.append(render_history_chart(view_model.history, lane))
    return [chart for chart in charts if chart]


def render_history_chart(history: HistoryTable, lane: str | None = None) -> Chart | None:
    """Return the trend of `lane` in `history`, or None with fewer than two runs.

    The default is the live lane if it has a trend, otherwise the latest run's lane.
    """
    if not history.lines:
        return None
    if lane is None:
        return render_history_chart(history, "live") or render_history_chart(history, history.lines[-1].run.lane)
    points = [
        xy_charts.TrendPoint(
            f"#{row.run.number}",
            row.pass_rate,
            formatting.format_pass_rate(row.run.tally),
            has_alert=row.run.alerts > 0,
            starts_bundle=row.run.bundle_changed,
        )
        for row in history.list_trend_rows(lane)
    ]
    return xy_charts.render_trend_chart(points, f"Trend of the {lane} lane") if len(points) > 1 else None


def _render_pass_rates(summaries: list[CandidateSummary]) -> Chart | None:
    rows = [
        interval_charts.IntervalRow(
            summary.candidate.id, rate.value, rate.low, rate.high, formatting.format_pass_rate(summary.outcome_counts)
        )
        for summary in summaries
        if summary.score and (rate := summary.score.rate)
    ]
    return interval_charts.render_pass_rate_chart(rows) if rows else None


def _render_faults(view_model: ReportViewModel) -> Chart | None:
    rows = []
    for summary in view_model.ranked_summaries:
        name = summary.candidate.id
        survived_count, applicable_count = count_survived_faults(view_model.grid.faults, name)
        if applicable_count:
            rows.append(
                interval_charts.IntervalRow(
                    name, survived_count / applicable_count, 0, 1, f"{survived_count} of {applicable_count}"
                )
            )
    return interval_charts.render_fault_chart(rows) if rows else None


def _render_cost(summaries: list[CandidateSummary]) -> Chart | None:
    points = [
        xy_charts.CostPoint(summary.candidate.id, usd, summary.score.rate.value)
        for summary in summaries
        if summary.score
        and not summary.agent_spend.unpriced
        and (usd := summary.agent_spend.usd_per_interaction) is not None
    ]
    return xy_charts.render_cost_chart(points) if len(points) > 1 and any(point.usd for point in points) else None


def _render_latency(summaries: list[CandidateSummary]) -> Chart | None:
    rows = [
        interval_charts.IntervalRow(
            summary.candidate.id,
            median,
            median,
            p95,
            f"{formatting.format_duration(median)}, p95 {formatting.format_duration(p95)}",
        )
        for summary in summaries
        if len(summary.seconds) > 1
        and (median := summary.get_latency_percentile(0.5)) is not None
        and (p95 := summary.get_latency_percentile(0.95)) is not None
    ]
    return interval_charts.render_latency_chart(rows) if rows else None
