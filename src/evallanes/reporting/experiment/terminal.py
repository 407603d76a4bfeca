"""Formats an experiment for the terminal: its header, its power and cost estimates, and its result."""

from evallanes.common.text import escape_control_characters
from evallanes.reporting.experiment import formatting as experiment_formatting
from evallanes.reporting.experiment import tables
from evallanes.reporting.formatting import format_count, format_usd
from evallanes.reporting.terminal import format_table
from evallanes.results.experiment import Experiment

_MAX_FLIPS = 10
_AUTO_REPEATS_TOLERANCE = 0.1
"""The estimate of required tasks assumes one analysis after the last round, and overstates it by this fraction."""


def format_experiment_header(experiment: Experiment) -> list[str]:
    """Return the lines printed before `experiment` starts."""
    size = (
        f"{format_count(experiment.decision.planned, 'task')}, "
        f"at most {format_count(experiment.trials_planned, 'trial')}"
    )
    if experiment.may_recheck:
        size += " before rechecks"
    lines = [
        f"Experiment {experiment.id}, {experiment.lane} lane: "
        f"{experiment_formatting.format_title(experiment)} on {size}.",
        f"Acceptance criteria: {experiment_formatting.format_acceptance_criteria(experiment.bar)}.",
    ]
    return list(map(escape_control_characters, lines))


def format_experiment_summary(experiment: Experiment) -> list[str]:
    """Return the tables and verdict printed when `experiment` ends."""
    lines = []
    if flips := experiment.flips:
        lines += format_table(tables.build_flip_table(experiment)[: 1 + _MAX_FLIPS])
        omitted_count = experiment.flipped_worse + experiment.flipped_better - _MAX_FLIPS
        omitted_note = f"... and {omitted_count:,} more. " if omitted_count > 0 else ""
        lines += [
            escape_control_characters(
                f"{omitted_note}To see one: {experiment_formatting.format_show_command(experiment, flips[0])}"
            ),
            "",
        ]
    if experiment.suites:
        lines += [*format_table(tables.build_suite_table(experiment)), ""]
    if experiment.decision.tasks:
        lines += [*format_table(tables.build_arm_table(experiment)), ""]
    verdict = (
        f"{experiment_formatting.format_experiment_verdict(experiment)} "
        f"{experiment_formatting.format_next_step(experiment)}"
    ).strip()
    return [
        *lines,
        *map(
            escape_control_characters,
            [
                *experiment_formatting.format_results(experiment),
                *experiment_formatting.list_caveats(experiment),
                experiment_formatting.format_experiment_spend(experiment),
                verdict,
                f"Recommendation: {experiment_formatting.format_recommendation(experiment)}",
            ],
        ),
    ]


def format_estimates(experiment: Experiment) -> list[str]:
    """Return the smallest detectable drop and the worst-case cost of `experiment`, known before it starts."""
    sensitivity, task_count, rule = experiment.sensitivity, experiment.decision.planned, experiment.bar.rule
    if task_count < rule.min_tasks:
        power = f"Too few tasks to detect any difference: a verdict needs {rule.min_tasks:,}."
    elif sensitivity.drop is None or sensitivity.steady_drop is None:
        power = "Too few tasks to detect any difference at this confidence."
    else:
        typical_drop, deterministic_drop = (f"{drop * 100:.0f}" for drop in (sensitivity.drop, sensitivity.steady_drop))
        qualifier = (
            f" ({deterministic_drop} if outcomes never vary between reruns)"
            if deterministic_drop != typical_drop
            else ""
        )
        power = f"Smallest detectable drop: about {typical_drop} points{qualifier}."
    tolerance = _AUTO_REPEATS_TOLERANCE if experiment.bar.has_auto_repeats else 0
    if rule.min_tasks <= task_count < sensitivity.tasks_to_pass * (1 - tolerance):
        power += (
            f" Equal arms need about {sensitivity.tasks_to_pass:,} tasks to pass "
            f"({sensitivity.steady_tasks_to_pass:,} if they never vary)."
        )
    lines = [power, _format_worst_case_cost(experiment)]
    if experiment.may_recheck:
        lines.append("A suite that drops by the margin is rechecked with more repeats, under the same cap.")
    if experiment.in_place_of:
        lines.append(
            f"This is a new experiment with a separate cap: the unfinished {experiment.in_place_of} had different "
            "options, files or environment variables."
        )
    return lines


def _format_worst_case_cost(experiment: Experiment) -> str:
    worst_case_usd, cap = experiment.worst_case_usd, experiment.cap_usd
    if not experiment.lane.is_live:
        return "Worst-case cost: $0.00, as no provider is called."
    if unmetered_arms := [arm.name for arm in (experiment.baseline, experiment.challenger) if not arm.is_metered]:
        return f"Worst-case cost: unknown. The cap of {format_usd(cap)} does not cover {' or '.join(unmetered_arms)}."
    if worst_case_usd is not None and worst_case_usd <= cap:
        condition = "no attempt is retried"
        if experiment.may_recheck:
            condition += " and no suite is rechecked"
        return f"Worst-case cost: {format_usd(worst_case_usd)} if {condition}, under a cap of {format_usd(cap)}."
    uncapped = (
        f" Without the cap, the maximum cost of all trials would be {format_usd(worst_case_usd)}."
        if worst_case_usd
        else ""
    )
    return f"Worst-case cost: the cap, {format_usd(cap)}.{uncapped}"
