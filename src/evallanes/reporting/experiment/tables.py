"""Builds an experiment's tables for all formats. Names in them are not escaped."""

from evallanes.reporting import formatting
from evallanes.reporting.experiment.formatting import format_difference
from evallanes.reporting.formatting import format_count, format_usd
from evallanes.results.experiment import Arm, Experiment, Flip

TableRows = list[list[str]]
"""The first row is the header."""


def build_arm_table(experiment: Experiment) -> TableRows:
    """Return the pass rate and spend of each arm of `experiment`."""

    def build_row(side: str, arm: Arm) -> list[str]:
        name = f"{arm.name} ({arm.commit[:7]})" if arm.commit else arm.name
        rate = (
            f"{formatting.format_percent(arm.rate.value)} ({arm.rate.passed:,}/{arm.rate.scored:,})"
            if arm.rate
            else "-"
        )
        cells = [side, name, arm.model or arm.agent, rate]
        if metric:
            cells.append("-" if arm.mean_score is None else f"{arm.mean_score:.3f}")
        if has_repeats:
            cells.append(_format_reliability(arm))
        if experiment.lane.is_live:
            cells.append(format_usd(arm.cost_usd))
        return cells

    metric, has_repeats = experiment.bar.metric, (experiment.rounds or experiment.bar.repeats) > 1
    header = ["arm", "candidate", "model", "pass rate"]
    if metric:
        header.append(f"mean {metric}")
    if has_repeats:
        header.append("passed every repeat")
    if experiment.lane.is_live:
        header.append("agent spend")
    return [header, build_row("baseline", experiment.baseline), build_row("challenger", experiment.challenger)]


def _format_reliability(arm: Arm) -> str:
    if not arm.reliability:
        return "-"
    reliability = arm.reliability[-1]
    return f"{formatting.format_percent(reliability.pass_hat_k)} of {format_count(reliability.tasks, 'task')}"


def build_suite_table(experiment: Experiment) -> TableRows:
    """Return each suite's result in `experiment`; only the header if there is a single suite."""
    rows = [["suite", "tasks", "difference", "suite verdict"]]
    for suite in experiment.suites:
        decision = suite.decision
        verdict: str = "in doubt" if suite.is_in_doubt else decision.verdict
        if suite.recheck and suite.recheck.outcome in ("cleared", "regression"):
            verdict = f"{suite.recheck.outcome} in a recheck"
        rows.append(
            [
                suite.suite,
                f"{decision.tasks:,} of {decision.planned:,}",
                format_difference(decision.difference),
                verdict,
            ]
        )
    return rows


def build_flip_table(experiment: Experiment) -> TableRows:
    """Return the tasks of `experiment` that one arm passed more often than the other."""

    def build_row(flip: Flip) -> list[str]:
        reasons = [formatting.format_check_reason(check, flip.file) for check in flip.checks[:1]]
        values = (
            f"{total / flip.repeats:.3f}" if experiment.bar.metric else f"{total}/{flip.repeats}"
            for total in (flip.baseline_passes, flip.challenger_passes)
        )
        cause = ": ".join(part.description for part in (flip.cause, flip.crash) if part)
        return [f"{flip.suite}::{flip.case}", *values, *(reasons or [cause or "-"])]

    return [["task", "baseline", "challenger", "failure reason"], *map(build_row, experiment.flips)]
