"""Renders an experiment as Markdown, for summary.md and the pull request comment."""

from evallanes.reporting.experiment import formatting as experiment_formatting
from evallanes.reporting.experiment import tables
from evallanes.reporting.formatting import format_count
from evallanes.reporting.markdown import escape_markdown, format_table_header, format_table_row
from evallanes.results.experiment import Experiment

_MAX_TABLE_ROWS = 30


def render_experiment_markdown(experiment: Experiment) -> list[str]:
    """Return the Markdown lines for `experiment`, without the verdict heading."""
    lines = [f"**{escape_markdown(experiment_formatting.format_recommendation(experiment))}**", ""]
    lines += [f"- {escape_markdown(line)}" for line in experiment_formatting.format_results(experiment)]
    paragraphs = [experiment_formatting.format_next_step(experiment), *experiment_formatting.list_caveats(experiment)]
    for paragraph in filter(None, paragraphs):
        lines += ["", escape_markdown(paragraph)]
    flip_count = experiment.flipped_worse + experiment.flipped_better
    lines += _render_table(tables.build_arm_table(experiment), 2, "arm")
    lines += _render_table(tables.build_suite_table(experiment), len(experiment.suites), "suite")
    lines += _render_table(tables.build_flip_table(experiment), flip_count, "flipped task")
    spend, criteria = (
        experiment_formatting.format_experiment_spend(experiment),
        experiment_formatting.format_acceptance_criteria(experiment.bar),
    )
    return [*lines, "", escape_markdown(f"{spend} Acceptance criteria: {criteria}.")]


def _render_table(rows: tables.TableRows, total: int, noun: str) -> list[str]:
    """Render `rows`, with a note if they are fewer than the `total` items named `noun`."""
    header, body = rows[0], rows[1 : 1 + _MAX_TABLE_ROWS]
    if not body:
        return []
    lines = [
        "",
        *format_table_header(list(map(escape_markdown, header))),
        *(format_table_row(map(escape_markdown, row)) for row in body),
    ]
    if total > len(body):
        lines += ["", f"Omitted: {format_count(total - len(body), f'more {noun}')}."]
    return lines
