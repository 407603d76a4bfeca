"""Computes the verdict label and the key metrics at the top of the run page."""

from typing import NamedTuple

from evallanes.reporting import formatting
from evallanes.reporting.verdicts import get_badge
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.run import RunSummary


class KeyMetric(NamedTuple):
    """One tile in the header."""

    name: str
    value: str
    note: str
    tone: str = ""
    """PASS or FAIL to color the value."""


def get_verdict_label(run: RunSummary) -> tuple[str, str]:
    """Return the text and CSS class of the verdict of `run`. One shard of several never shows as a pass."""
    if run.is_partial_shard and run.exit_code == 0:
        return "SHARD DONE", "SKIP"
    text, css_class = get_badge(run.effective_verdict)
    return css_class if css_class in ("PASS", "FAIL") else text, css_class


def build_key_metrics(view_model: ReportViewModel) -> list[KeyMetric]:
    """Return the pass rate, changes, spend and duration of the run in `view_model`."""
    run, counts = view_model.run, view_model.run.tally
    pass_rate = formatting.format_percent(counts.passed, counts.scored) if counts.scored else "-"
    return [
        KeyMetric("Pass rate", pass_rate, formatting.format_pass_ratio(counts, " passed") or "no trials"),
        _build_change_metric(view_model),
        *_build_spend_metrics(view_model),
        KeyMetric("Time", formatting.format_duration(run.seconds), formatting.format_count(counts.total, "trial")),
    ]


def _build_change_metric(view_model: ReportViewModel) -> KeyMetric:
    if not (changes := view_model.results.changes):
        return KeyMetric("Changes", "-", "no earlier run to compare")
    name = f"Against run #{changes.against}"
    passing = f"{changes.newly_passing:,} newly passing"
    if changes.newly_failing:
        return KeyMetric(name, f"{changes.newly_failing:,} newly failing", passing, "FAIL")
    if changes.newly_passing:
        return KeyMetric(name, passing, "0 newly failing", "PASS")
    return KeyMetric(name, "0 newly failing", passing)


def _build_spend_metrics(view_model: ReportViewModel) -> list[KeyMetric]:
    run, agent_spend = view_model.run, view_model.agent_spend
    if not run.lane.is_live:
        return [KeyMetric("Spend", formatting.format_usd(0), "no provider was called")]
    agent_note = f"{agent_spend.rate_text} per interaction" if agent_spend.priced else ""
    if run.judge and run.judge.calls:
        judge_note = formatting.format_count(run.judge.calls, "call")
    else:
        judge_note = "no judge was called" if run.judge_cost_usd == 0 else ""
    metrics = [
        KeyMetric("Agent spend", formatting.format_usd(run.cost_usd), agent_note),
        KeyMetric("Judge spend", formatting.format_usd(run.judge_cost_usd), judge_note),
    ]
    if run.user_cost_usd != 0:
        metrics.append(KeyMetric("Simulated user spend", formatting.format_usd(run.user_cost_usd), ""))
    return metrics
