"""The pass rate chart on the history page."""

from evallanes.reporting import formatting
from evallanes.reporting.charts import xy_charts
from evallanes.reporting.charts.canvas import Chart
from evallanes.stats.baseline import select_trend_numbers
from evallanes.workspace.history import StoredRun


def build_trend_chart(runs: list[StoredRun]) -> Chart | None:
    """Chart `runs` (one series, newest first); return None if there are fewer than two points.

    An incomplete run or a subset has no point, because its pass rate covers a different set of trials.
    """
    numbers = select_trend_numbers([run.headline.to_comparable_run(run.number, run.status) for run in runs])
    complete_runs = [run for run in reversed(runs) if run.number in numbers]
    points = [
        xy_charts.TrendPoint(
            f"#{run.number}",
            run.headline.tally.passed / run.headline.tally.scored,
            formatting.format_pass_rate(run.headline.tally),
            has_alert=run.headline.has_alert,
            starts_bundle=run.headline.bundle != previous_run.headline.bundle,
        )
        for previous_run, run in zip([*complete_runs[:1], *complete_runs], complete_runs, strict=False)
    ]
    return xy_charts.render_trend_chart(points, f"Trend of {complete_runs[0].series}") if len(points) > 1 else None
