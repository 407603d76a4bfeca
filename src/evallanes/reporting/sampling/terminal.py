"""Formats sampling evaluations for the terminal."""

from collections.abc import Sequence

from evallanes.common.text import escape_control_characters
from evallanes.reporting import formatting
from evallanes.reporting.failure_groups import format_failure_group_lines
from evallanes.reporting.sampling import formatting as sampling_formatting
from evallanes.reporting.sampling.failure_groups import build_sampling_failure_groups
from evallanes.reporting.terminal import format_table
from evallanes.results.sampling import SamplingResult


def format_sampling_summary(sampling: SamplingResult, private_lines: Sequence[str]) -> list[str]:
    """Return the lines for `sampling`, including `private_lines`. The verdict is last, where it stays on screen."""
    sections = [[f"Sampling #{sampling.number}: {sampling_formatting.format_scope(sampling)}."]]
    if sampling.cohorts:
        header = ["criterion", *(cohort.model for cohort in sampling.cohorts)]
        rows = [
            [name, *(f"{label} {value}" for label, value, _ in cells)]
            for name, cells in sampling_formatting.build_criteria_table(sampling)
        ]
        sections += [format_table(sampling_formatting.build_model_table(sampling)), format_table([header, *rows])]
    if metric_table := sampling_formatting.build_metric_table(sampling):
        sections.append(format_table(metric_table))
    costs = (
        [sampling_formatting.format_agent_cost(sampling), sampling_formatting.format_sampling_judge_spend(sampling)]
        if sampling.cohorts
        else []
    )
    footer = [
        sampling_formatting.format_comparison(sampling),
        *costs,
        sampling_formatting.format_sampling_verdict(sampling),
    ]
    sections += [
        format_failure_group_lines(build_sampling_failure_groups(sampling)),
        list(private_lines),
        [escape_control_characters(line) for line in footer if line],
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def format_sampling_history(samplings: Sequence[SamplingResult], total: int) -> list[str]:
    """Return a table of `samplings`, the latest of `total`."""
    if not samplings:
        return ["No samplings yet. Start one with `evallanes sample LOG`."]
    lines = format_table([sampling_formatting.HISTORY_HEADINGS, *map(sampling_formatting.build_history_row, samplings)])
    lines += [
        "",
        f"{len(samplings):,} of {formatting.format_count(total, 'sampling')}. `evallanes sample --show N` prints one.",
    ]
    if newest := next((sampling for sampling in samplings if sampling.status == "complete"), None):
        lines.append(
            escape_control_characters(
                f"#{newest.number} is the newest complete one. {sampling_formatting.format_sampling_verdict(newest)}"
            )
        )
    return lines
