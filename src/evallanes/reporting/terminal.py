"""Formats a run as lines for a terminal or a CI log."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from evallanes.common.text import escape_control_characters, format_truncated_list
from evallanes.reporting import formatting
from evallanes.reporting.failure_groups import build_failure_groups, format_failure_group_lines
from evallanes.reporting.grid import FaultRow, GridRow, format_survived_faults
from evallanes.reporting.rerun_command import format_rerun_command
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.causes import RECORDING_CAUSES
from evallanes.results.run import Results, RunSummary
from evallanes.results.statistics import FailureGroup
from evallanes.results.transcript import Transcript
from evallanes.results.trial import TrialResult

MAX_EXPLAINED_FAILURES = 5
_MAX_CHANGES = 3
_MAX_GRID_ROWS = 40
_MAX_GRID_COLUMNS = 6
_MAX_EXCERPT_LENGTH = 300
_ANSI_COLORS = {
    "PASS": "32",
    "FAIL": "1;31",
    "XPASS": "1;31",
    "XFAIL": "33",
    "INFRA": "33",
    "SKIP": "2",
    "MERGE": "1;31",
    "CRITICAL": "1;31",
    "WARNING": "33",
    "COVERAGE": "33",
    "UNRECORDED": "33",
}
_LABEL_PATTERN = re.compile(rf"(?:^|(?<=  ))({'|'.join(_ANSI_COLORS)})\b")

TrialWithTranscript = tuple[TrialResult, Transcript | None]


def format_run_summary(
    view_model: ReportViewModel,
    failures: Sequence[TrialWithTranscript],
    notices: Sequence[str],
    report_directory: Path,
    *,
    color: bool,
) -> list[str]:
    """Return the lines printed when a run ends: the `failures`, `notices`, overview and path of `report_directory`."""
    lines = [line for trial, transcript in failures for line in (*explain_trial(trial, transcript, view_model.run), "")]
    outcome_counts = view_model.run.tally
    if failures and (unexplained_count := outcome_counts.gated_failed + outcome_counts.infra - len(failures)) > 0:
        lines += [f"`evallanes show` explains the other {unexplained_count:,}.", ""]
    lines += [*map(escape_control_characters, notices), ""] if notices else []
    lines += [
        *_format_overview(view_model, view_model.fixes),
        f"Report: {escape_control_characters(os.path.relpath(report_directory / 'index.html'))}",
    ]
    return colorize_labels(lines, color=color)


def format_overview(results: Results, candidates: Collection[str] = ()) -> list[str]:
    """Return the grid, changes, failure groups and verdict of `results`; `candidates` filters the failure groups."""
    view_model = ReportViewModel(results)
    return _format_overview(view_model, build_failure_groups(results, candidates) if candidates else view_model.fixes)


def _format_overview(view_model: ReportViewModel, fixes: Sequence[FailureGroup]) -> list[str]:
    sections = [
        _format_grid(view_model),
        _format_truncated_table(view_model.tag_table),
        _format_truncated_table(view_model.metric_table),
        *(
            [escape_control_characters(table.title), *_format_truncated_table(table.rows)]
            for table in view_model.confusion_tables[:_MAX_GRID_COLUMNS]
        ),
        _format_changes(view_model),
        format_failure_group_lines(fixes),
        [
            escape_control_characters(f"{label} {message}")
            for label, message in (*view_model.trend_notices, *view_model.notices)
        ],
    ]
    lines = [line for section in sections if section for line in (*section, "")]
    return [
        *lines,
        f"{view_model.counts_text} {view_model.spend_text}",
        *filter(None, [view_model.judge_spend_text]),
        view_model.verdict,
    ]


def _format_truncated_table(rows: Sequence[Sequence[str]]) -> list[str]:
    lines = format_table(rows[: 1 + _MAX_GRID_ROWS])
    if len(rows) > len(lines):
        lines.append(f"The report has the other {formatting.format_count(len(rows) - len(lines), 'row')}.")
    return lines


def _format_changes(view_model: ReportViewModel) -> list[str]:
    lines = [view_model.changes_text] if view_model.changes_text else []
    for change_list in view_model.change_lists:
        names = format_truncated_list([changed.name for changed in change_list.trials], _MAX_CHANGES, change_list.total)
        lines.append(escape_control_characters(f"  {change_list.title}: {names}"))
    return lines


def _format_grid(view_model: ReportViewModel) -> list[str]:
    grid = view_model.grid
    rows = grid.rows if len(grid.rows) <= _MAX_GRID_ROWS else grid.sort_failing_first()[:_MAX_GRID_ROWS]
    lines = []
    for start in range(0, len(view_model.summaries), _MAX_GRID_COLUMNS):
        summaries = view_model.summaries[start : start + _MAX_GRID_COLUMNS]
        names = [summary.candidate.id for summary in summaries]
        cells = _build_table_rows("scenario", rows, names, view_model.format_cell)
        cells += [[name, *values] for name, values in view_model.build_metric_rows(summaries, brief=True).items()]
        if start:
            lines.append("")
        lines += format_table(cells)
        if grid.faults:
            faults = _build_table_rows(
                "fault", grid.faults, names, lambda row, name: formatting.format_cell(row.cells.get(name))
            )
            lines += [
                "",
                *format_table([*faults, ["survived", *(format_survived_faults(grid.faults, name) for name in names)]]),
            ]
    if len(rows) < len(grid.rows):
        lines.append(f"The report has the other {formatting.format_count(len(grid.rows) - len(rows), 'scenario')}.")
    return lines


def _build_table_rows[RowT: (GridRow, FaultRow)](
    heading: str, rows: Sequence[RowT], names: list[str], format_cell: Callable[[RowT, str], str]
) -> list[list[str]]:
    visible_rows: list[RowT] = [row for row in rows if not row.cells.keys().isdisjoint(names)]
    return [[heading, *names], *([row.title, *(format_cell(row, name) for name in names)] for row in visible_rows)]


def explain_trial(
    trial: TrialResult, transcript: Transcript | None, run: RunSummary, *, verbose: bool = False
) -> list[str]:
    """Return the expected value, actual value and suite line for each failure of `trial` in `run`.

    Without a `transcript`, the lines are safe to publish. `verbose` adds the events and disables truncation.
    """
    scenario = next(info for info in run.scenarios if (info.suite, info.id) == (trial.suite, trial.scenario))
    lines = [escape_control_characters(f"{trial.label} {trial.suite}::{trial.name}")]
    if trial.gate_status:
        status = formatting.format_gate_status(trial)
        lines.append(escape_control_characters(f"  {scenario.file}:{scenario.line}: {status}"))

    def append_field(name: str, text: str) -> None:
        lines.extend(_format_field(name, text, verbose=verbose))

    if trial.cause and all(check.passed for check in trial.checks):
        reason = formatting.format_cause(trial)
        lines.append(escape_control_characters(f"  {scenario.file}:{scenario.line}: {reason}"))
        if transcript and transcript.error:
            append_field("detail", transcript.error)
        if trial.cause in RECORDING_CAUSES:
            lines.append(
                escape_control_characters(f"    fix:      {format_rerun_command(trial, run, scenario.suite_file)}")
            )
    for index, check in enumerate(trial.checks):
        if check.is_failure:
            lines.append(escape_control_characters(f"  {formatting.format_check_reason(check, scenario.file)}"))
            if transcript and (comparison := transcript.comparisons[index]):
                if comparison.expected:
                    append_field("expected", comparison.expected)
                if comparison.expected or comparison.got:
                    append_field("got" if comparison.expected else "detail", comparison.got)
    if not (verbose and transcript):
        return lines
    for check, comparison in zip(trial.checks, transcript.comparisons, strict=False):
        if check.passed and comparison:
            location = f"{scenario.file}:{check.line}"
            lines.append(escape_control_characters(f"  {check.name} at {location}: passed with {check.score or 0:g}"))
            append_field("reason", comparison.got)
    for judgement in transcript.judgements:
        if judgement.passed:
            lines.append(
                escape_control_characters(
                    f"  judge at {scenario.file}:{judgement.line}: passed with {judgement.score:g}"
                )
            )
            append_field("reason", judgement.reason)
    if transcript.context:
        lines.append("  context")
        for number, text in enumerate(transcript.context, 1):
            append_field(str(number), text)
    if transcript.events:
        lines.append("  transcript")
        for event in (event for event in transcript.events if not event.is_redundant):
            append_field(event.kind.replace("tool_", ""), event.display_text)
    return lines


def _format_field(name: str, text: str, *, verbose: bool) -> list[str]:
    if not verbose and len(text) > _MAX_EXCERPT_LENGTH:
        text = f"{text[: _MAX_EXCERPT_LENGTH // 2]} [...] {text[-_MAX_EXCERPT_LENGTH // 2 :]}"
    first_line, *other_lines = text.splitlines() or [""]
    return [
        escape_control_characters(f"    {name + ':':<9} {first_line or '(empty)'}"),
        *(escape_control_characters(" " * 14 + line) for line in other_lines),
    ]


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return `rows` as lines with aligned columns."""
    cells = [[escape_control_characters(cell.strip()) for cell in row] for row in rows]
    widths = [max(map(_get_display_width, column)) for column in zip(*cells, strict=True)]
    return [
        "   ".join(
            cell + " " * (width - _get_display_width(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    characters = [character for character in text if not unicodedata.combining(character)]
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in characters)


def colorize_labels(lines: list[str], *, color: bool) -> list[str]:
    """Return `lines` with ANSI colors on their outcome labels, if `color` is true."""
    if not color:
        return lines
    return [
        _LABEL_PATTERN.sub(lambda match: f"\x1b[{_ANSI_COLORS[match[1]]}m{match[1]}\x1b[0m", line) for line in lines
    ]
