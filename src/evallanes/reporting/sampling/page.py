"""Renders a sampling evaluation's directory in the report: its page, charts and results.json."""

from copy import replace

from pydantic_core import to_json

from evallanes.reporting import formatting
from evallanes.reporting.charts.interval_charts import IntervalRow, render_pass_rate_chart
from evallanes.reporting.charts.xy_charts import CostPoint, render_cost_chart
from evallanes.reporting.html.renderer import Renderer
from evallanes.reporting.navigation import RecordPages
from evallanes.reporting.sampling import formatting as sampling_formatting
from evallanes.reporting.sampling.failure_groups import build_sampling_failure_groups
from evallanes.results.sampling import SamplingResult


def render_sampling_pages(sampling: SamplingResult, renderer: Renderer) -> RecordPages:
    """Render the files of `sampling` with `renderer`."""
    rated_cohorts = [(cohort, cohort.rate) for cohort in sampling.cohorts if cohort.rate]
    rows = [
        IntervalRow(cohort.model, rate.value, rate.low, rate.high, f"{cohort.passed:,} of {cohort.scored:,}")
        for cohort, rate in rated_cohorts
    ]
    points = [
        CostPoint(cohort.model, cohort.cost.per_interaction_usd, rate.value)
        for cohort, rate in rated_cohorts
        if cohort.cost.per_interaction_usd is not None
    ]
    charts = [replace(render_pass_rate_chart(rows), caption="With its 95% interval.")] if rows else []
    if len(points) > 1:
        charts.append(render_cost_chart(points, "interaction"))
    page = renderer.render(
        "sampling.html",
        root="../../",
        sampling=sampling,
        label=sampling_formatting.get_sampling_label(sampling),
        headline=sampling_formatting.format_sampling_verdict(sampling),
        scope=sampling_formatting.format_scope(sampling),
        metrics=_build_key_metrics(sampling),
        agent_cost=sampling_formatting.format_agent_cost(sampling),
        judge_spend=sampling_formatting.format_sampling_judge_spend(sampling),
        comparison=sampling_formatting.format_comparison(sampling),
        model_table=sampling_formatting.build_model_table(sampling),
        criteria_table=sampling_formatting.build_criteria_table(sampling),
        metric_table=sampling_formatting.build_metric_table(sampling),
        fixes=build_sampling_failure_groups(sampling),
        charts=charts,
    )
    files = {"index.html": page, "results.json": to_json(sampling).decode() + "\n"}
    files |= {f"charts/{chart.name}.svg": chart.standalone_svg for chart in charts}
    return RecordPages(
        sampling.number,
        sampling.started_at,
        sampling_formatting.get_sampling_label(sampling),
        sampling_formatting.format_sampling_verdict(sampling),
        files,
    )


def _build_key_metrics(sampling: SamplingResult) -> list[tuple[str, str, str]]:
    logged_cost, judge = sampling.cost, sampling.judge
    rate = formatting.format_percent(sampling.passed, sampling.scored) if sampling.scored else "-"
    return [
        ("Samples passed", rate, f"{sampling.passed:,} of {sampling.scored:,}"),
        (
            "Models",
            f"{len(sampling.cohorts):,}",
            f"{formatting.format_count(sampling.logs.interactions, 'interaction')} logged",
        ),
        (
            "Cost per interaction",
            sampling_formatting.format_logged_cost(logged_cost, per_interaction=True),
            f"{logged_cost.priced:,} priced",
        ),
        (
            "Judge spend",
            formatting.format_usd(judge.cost_usd) if judge else "-",
            formatting.format_count(judge.calls if judge else 0, "call"),
        ),
    ]
