"""Renders `summary.md`, which is short enough for a pull request comment."""

import re
from collections.abc import Iterable, Iterator, Sequence

from evallanes.common.text import escape_control_characters
from evallanes.reporting import formatting
from evallanes.reporting.changes import build_change_lists, format_changes
from evallanes.reporting.failure_groups import MAX_FAILURE_GROUPS, format_failure_group
from evallanes.reporting.grid import format_survived_faults
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.run import Results
from evallanes.results.statistics import Changes, FailureGroup

# With these sizes, all sections together fit GitHub's limit of 65,536 characters for a comment.
_MAX_SECTION_BYTES = 10_000
_MAX_SHORT_SECTION_BYTES = 5_000
_MAX_METRICS_BYTES = 4_000
_MAX_TAGS_BYTES = 2_000
_MAX_FAILURES = 50
_MAX_COLUMNS = 12
# The characters that start Markdown or HTML markup, or a GitHub mention, link, emoji or formula.
_MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.")


def render_summary_markdown(view_model: ReportViewModel) -> str:
    """Return the text of summary.md for `view_model`."""
    run, results = view_model.run, view_model.results
    title = f"{escape_markdown(view_model.title)}, run" if view_model.title else "Run"
    totals = escape_markdown(
        f"{formatting.format_outcome_counts(run.tally)}. {view_model.spend_text} {view_model.judge_spend_text}".strip()
    )
    notices = [
        f"- **{label}** {escape_markdown(message)}"
        for label, message in (*view_model.notices, *view_model.trend_notices)
    ]
    lines = [
        f"## {_format_message(view_model.verdict)}",
        "",
        f"{title} {run.number}: {totals}".replace("&#36;", r"\$"),
        "",
        *truncate_lines(notices, len(notices), "line", _MAX_SHORT_SECTION_BYTES),
        "",
        *(
            render_changes_markdown(results.changes, results, max_bytes=_MAX_SHORT_SECTION_BYTES)
            if results.changes
            else ()
        ),
        *render_failure_groups_markdown(view_model.fixes),
        *_render_failures(view_model),
        *_render_candidates(view_model),
        *(["", "### Tags", "", *_render_table(view_model.tag_table, _MAX_TAGS_BYTES)] if view_model.tag_table else ()),
        *_render_metrics(view_model),
        *_render_grid(view_model),
    ]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)) + "\n"


def render_changes_markdown(
    changes: Changes, results: Results, baseline_name: str | None = None, max_bytes: int = 2 * _MAX_SECTION_BYTES
) -> Iterator[str]:
    """Yield the lines for `changes` in `results`, limiting each list to `max_bytes`.

    `baseline_name` replaces "run #N".
    """
    yield format_changes(changes, baseline_name or escape_markdown(f"run #{changes.against}"), "**")
    for change_list in build_change_lists(changes, results):
        entries = (f"- {escape_markdown(str(trial))}" for trial in change_list.trials)
        yield from (
            "",
            f"### {change_list.title}",
            "",
            *truncate_lines(entries, change_list.total, f"{change_list.title.lower()} trial", max_bytes),
        )


def remove_changes_section(summary: list[str]) -> list[str]:
    """Return the lines of `summary` without its changes, so that another comparison can replace them."""
    return re.sub(r"(?m)^Against run .*\n(\n|### Newly .*\n|- .*\n|Omitted: .*\n)*", "", "\n".join(summary)).split("\n")


def render_failure_groups_markdown(items: Sequence[FailureGroup]) -> list[str]:
    """Return the lines of the "What to fix" section for `items`."""
    entries = (
        f"{rank}. **{item.label}** "
        + "\n   - ".join([_format_message(format_failure_group(item)), *map(escape_markdown, item.evidence)])
        for rank, item in enumerate(items[:MAX_FAILURE_GROUPS], 1)
    )
    return ["", "### What to fix", "", *truncate_lines(entries, len(items), "cause")] if items else []


def _render_failures(view_model: ReportViewModel) -> list[str]:
    failures = [trial for _, trial in view_model.grid.list_failures()]
    entries = (
        f"- **{trial.label}** "
        + escape_markdown(f"{formatting.format_trial_name(trial)}: {view_model.format_reason(trial)}")
        for trial in failures[:_MAX_FAILURES]
    )
    return ["", "### Failures", "", *truncate_lines(entries, len(failures), "failure")] if failures else []


def _render_candidates(view_model: ReportViewModel) -> list[str]:
    summaries = view_model.ranked_summaries
    metrics = view_model.build_metric_rows(summaries, brief=True)
    rows = (
        format_table_row(map(escape_markdown, [summary.candidate.id, summary.candidate.model or "-", *values]))
        for summary, *values in zip(summaries, *metrics.values(), strict=True)
    )
    header = format_table_header(["candidate", "model", *metrics])
    return ["", "### Candidates", "", *header, *truncate_lines(rows, len(summaries), "candidate")]


def _render_metrics(view_model: ReportViewModel) -> list[str]:
    if not view_model.metric_table:
        return []
    lines = ["", "### Metrics", "", *_render_table(view_model.metric_table, _MAX_METRICS_BYTES)]
    tables = (
        "\n".join(["", escape_markdown(table.title), "", *_render_table(table.rows, _MAX_METRICS_BYTES // 2)])
        for table in view_model.confusion_tables
    )
    return [*lines, *truncate_lines(tables, len(view_model.confusion_tables), "table", _MAX_METRICS_BYTES)]


def _render_table(rows: list[list[str]], max_bytes: int) -> list[str]:
    """The first of `rows` is the header."""
    body = (format_table_row(map(escape_markdown, row)) for row in rows[1:])
    header = format_table_header([escape_markdown(name[:40]) for name in rows[0]])
    return [*header, *truncate_lines(body, len(rows) - 1, "row", max_bytes)]


def _render_grid(view_model: ReportViewModel) -> Iterator[str]:
    grid = view_model.grid
    names = [summary.candidate.id for summary in view_model.summaries[:_MAX_COLUMNS]]
    headings = [escape_markdown(name[:40]) for name in names]
    if grid.faults:
        yield from ("", "### Faults", "", *format_table_header(["fault", *headings]))
        for fault in grid.faults:
            yield format_table_row(
                [escape_markdown(fault.title), *(formatting.format_cell(fault.cells.get(name)) for name in names)]
            )
        yield format_table_row(["survived", *(format_survived_faults(grid.faults, name) for name in names)])
    rows = (
        format_table_row([escape_markdown(row.title), *(view_model.format_cell(row, name) for name in names)])
        for row in grid.sort_failing_first()
    )
    yield from ("", "### Scenarios", "", *format_table_header(["scenario", *headings]))
    yield from truncate_lines(rows, len(grid.rows), "scenario")
    if len(view_model.summaries) > len(names):
        yield from ("", format_omitted_note(len(view_model.summaries) - len(names), "column"))


def escape_markdown(text: str) -> str:
    """Escape `text` so that GitHub renders no markup, mention, link or emoji in it."""
    return _MARKUP_PATTERN.sub(_escape_match, escape_control_characters(text))


def _escape_match(match: re.Match[str]) -> str:
    entity = f"&#{ord(match[0])};"
    # GitHub links mentions and issue numbers after it decodes entities. A zero-width space prevents that.
    return f"{entity}&#8203;" if match[0] in "@#" else entity


def _format_message(message: str) -> str:
    """Escape `message`, and format each `evallanes` command in it as code."""
    return re.sub("&#96;(evallanes [a-z -]+)&#96;", r"`\1`", escape_markdown(message))


def format_table_row(cells: Iterable[str]) -> str:
    """Join the escaped `cells` into a table row."""
    return f"| {' | '.join(cells)} |"


def format_table_header(names: list[str]) -> list[str]:
    """Return the header and delimiter rows for the escaped column `names`."""
    return [format_table_row(names), format_table_row(["---"] * len(names))]


def truncate_lines(lines: Iterable[str], total: int, noun: str, max_bytes: int = _MAX_SECTION_BYTES) -> list[str]:
    """Return the `lines` that fit in `max_bytes`, and a note on how many of `total` items named `noun` are omitted."""
    included_lines = []
    remaining_bytes = max_bytes
    for line in lines:
        remaining_bytes -= len(line.encode()) + 1
        if remaining_bytes < 0:
            break
        included_lines.append(line)
    return (
        included_lines
        if len(included_lines) == total
        else [*included_lines, "", format_omitted_note(total - len(included_lines), noun)]
    )


def format_omitted_note(number: int, noun: str) -> str:
    """Return the note that `number` items named `noun` are omitted."""
    return f"Omitted: {formatting.format_count(number, f'more {noun}')}. See the full report."
