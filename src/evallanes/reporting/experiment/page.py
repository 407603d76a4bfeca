"""Renders an experiment's directory in the report: its page, charts, summary.md and results.json."""

from pydantic_core import to_json

from evallanes.reporting.charts.canvas import Chart
from evallanes.reporting.charts.interval_charts import IntervalRow, render_difference_chart, render_pass_rate_chart
from evallanes.reporting.experiment import formatting as experiment_formatting
from evallanes.reporting.experiment import tables
from evallanes.reporting.experiment.markdown import render_experiment_markdown
from evallanes.reporting.experiment.terminal import format_estimates
from evallanes.reporting.formatting import format_count
from evallanes.reporting.html.renderer import Renderer
from evallanes.reporting.markdown import escape_markdown
from evallanes.reporting.navigation import RecordPages
from evallanes.results.experiment import Experiment

_TONES = {"pass": "PASS", "regression": "FAIL", "inconclusive": "INFRA"}


def render_experiment_pages(experiment: Experiment, renderer: Renderer) -> RecordPages:
    """Render the files of `experiment` with `renderer`."""
    charts, tone = _render_charts(experiment), _TONES[experiment.verdict]
    headline = experiment_formatting.format_experiment_verdict(experiment)
    page = renderer.render(
        "experiment.html",
        root="../../",
        experiment=experiment,
        tone=tone,
        headline=headline,
        comparison=experiment_formatting.format_title(experiment),
        notes=[
            experiment_formatting.format_recommendation(experiment),
            experiment_formatting.format_next_step(experiment),
            *experiment_formatting.list_caveats(experiment),
        ],
        metrics=_build_key_metrics(experiment),
        charts=charts,
        arm_table=tables.build_arm_table(experiment),
        suite_table=tables.build_suite_table(experiment),
        flip_table=tables.build_flip_table(experiment),
        show_command=experiment_formatting.format_show_command(experiment, experiment.flips[0])
        if experiment.flips
        else "",
        acceptance_criteria=experiment_formatting.format_acceptance_criteria(experiment.bar),
        estimates=format_estimates(experiment),
        spend=experiment_formatting.format_experiment_spend(experiment),
    )
    files = {
        "index.html": page,
        "summary.md": "\n".join([f"## {escape_markdown(headline)}", "", *render_experiment_markdown(experiment), ""]),
        "results.json": to_json(experiment).decode() + "\n",
    }
    files |= {f"charts/{chart.name}.svg": chart.standalone_svg for chart in charts}
    return RecordPages(experiment.number, experiment.started_at, tone, headline, files)


def _render_charts(experiment: Experiment) -> list[Chart]:
    decisions = [("all tasks", experiment.decision), *((suite.suite, suite.decision) for suite in experiment.suites)]
    differences = [
        IntervalRow(
            name,
            estimate.value,
            estimate.low,
            estimate.high,
            experiment_formatting.format_points(estimate.value, signed=True),
        )
        for name, decision in decisions
        if (estimate := decision.difference)
    ]
    rates = [
        IntervalRow(arm.name, rate.value, rate.low, rate.high, f"{rate.passed:,} of {rate.scored:,}")
        for arm in (experiment.baseline, experiment.challenger)
        if (rate := arm.rate)
    ]
    return (
        [
            render_difference_chart(differences, experiment.bar.rule.margin, experiment.bar.metric or "pass rate"),
            render_pass_rate_chart(rates),
        ]
        if differences and rates
        else []
    )


def _build_key_metrics(experiment: Experiment) -> list[tuple[str, str, str]]:
    decision = experiment.decision
    if not (estimate := decision.difference):
        return []
    dropped = f", {decision.dropped:,} dropped" if decision.dropped else ""
    rounds = f", in {format_count(experiment.rounds, 'round')}" if experiment.rounds else ""
    metrics = [
        ("Difference", *experiment_formatting.format_difference_parts(estimate)),
        ("Tasks compared", f"{decision.tasks:,}", f"of {decision.planned:,}{dropped}{rounds}"),
        ("Flipped", f"{experiment.flipped_worse:,} worse", f"{experiment.flipped_better:,} better"),
    ]
    if experiment.lane.is_live:
        metrics.append(("Cost ratio", *experiment_formatting.format_ratio_parts(experiment.cost_ratio)))
    metrics.append(("Time ratio", *experiment_formatting.format_ratio_parts(experiment.time_ratio)))
    return metrics
