"""Renders the body of the scenario-by-candidate grid, which can have 100,000 cells: too many for a template."""

from collections.abc import Iterable
from functools import cache
from urllib.parse import quote

from markupsafe import Markup
from msgspec import Struct, field

from evallanes.reporting import formatting
from evallanes.reporting.grid import GridRow
from evallanes.reporting.html.renderer import escape_html
from evallanes.reporting.html.urls import ReportUrls
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.statistics import Score

_MAX_INITIAL_CELLS = 1000
"""Browsers are slow to lay out large tables, so page.js shows the remaining rows on demand."""
_MAX_INITIAL_ROWS = 200
_MAX_DATASET_ROWS = 25
"""Per dataset in a large run. The scenario's page lists all rows."""
_OUTCOME_RANKS = {"pass": 3, "skip": 2, "infra": 1, "fail": 0}
_UNLINKED_CELLS = {
    label: f"<td><b class={label}>{label}</b>" for label in ("PASS", "FAIL", "INFRA", "SKIP", "XFAIL", "XPASS")
}


class _Cell(Struct):
    worst_index: int
    """The index, in the scenario's trials, of the trial with the worst outcome."""
    outcome_counts: OutcomeCounts = field(default_factory=OutcomeCounts)
    is_flaky: bool = False


class GridTableRenderer:
    """Renders the grid of `view_model`, with links from `urls`."""

    def __init__(self, view_model: ReportViewModel, urls: ReportUrls) -> None:
        self._view_model, self._urls = view_model, urls
        self._candidates = [card.candidate.id for card in view_model.ranked_summaries]
        self.initial_row_count = max(20, min(_MAX_INITIAL_ROWS, _MAX_INITIAL_CELLS // max(1, len(self._candidates))))
        self._remaining_nested_rows = self.initial_row_count * 2

    def render_bodies(self) -> tuple[Markup, Markup]:
        """Return the initially visible rows and the deferred rows: one <tbody> per scenario, failures first."""
        rows, split_index = self._view_model.grid.sort_failing_first(), self.initial_row_count
        initial_rows = "\n".join(self._render_scenario(row, is_deferred=False) for row in rows[:split_index])
        deferred_rows = "\n".join(self._render_scenario(row, is_deferred=True) for row in rows[split_index:])
        return Markup(initial_rows), Markup(deferred_rows)

    def _render_scenario(self, row: GridRow, *, is_deferred: bool) -> str:
        view_model, url = self._view_model, self._urls.get_scenario_url(row)
        is_dataset = row.trials[0].row is not None
        if is_deferred and self._urls.is_large and len(row.trials) == len(row.cells) and not is_dataset:
            outcomes = {trial.candidate: _UNLINKED_CELLS[trial.label] for trial in row.trials}
            cells = "".join([outcomes.get(name, "<td>-") for name in self._candidates])
        else:
            scores = (
                {name: view_model.get_dataset_score(row.scenario, name) for name in row.cells} if is_dataset else {}
            )
            cells = self._render_cells(row, range(len(row.trials)), is_deferred, scores)
        summary, nested_rows, attributes = (
            self._render_fault_rows(row, is_deferred)
            if view_model.grid.faults
            else self._render_dataset_rows(row, is_deferred)
        )
        if nested_rows:
            summary = f"<details><summary>{summary}</summary></details>"
        elif summary:
            summary = f"<small>{summary}</small>"
        name = f"<a href={url}>{escape_html(row.title)}</a>"
        return (
            f"<tbody{' class=deferred' if is_deferred else ''}><tr{attributes}><th>{name}{summary}{cells}{nested_rows}"
        )

    def _render_fault_rows(self, row: GridRow, is_deferred: bool) -> tuple[str, str, str]:
        """Return the summary text, the nested rows and the row attributes for the faults of `row`."""
        faults = _group_indexes(trial.fault for trial in row.trials)
        lines = [
            f"<tr class=inner><th>{_render_fault_link(fault)}{self._render_cells(row, indexes, is_deferred)}"
            for fault, indexes in faults.items()
        ]
        return formatting.format_count(len(faults.keys() - {None}), "fault"), "".join(lines), ""

    def _render_dataset_rows(self, row: GridRow, is_deferred: bool) -> tuple[str, str, str]:
        """Return the summary text, the nested rows (failures first) and the row attributes for the dataset of `row`."""
        if row.trials[0].row is None:
            return "", "", ""
        rows = _group_indexes(trial.row for trial in row.trials)
        failing_rows = dict.fromkeys(trial.row for trial in row.trials if trial.needs_attention)
        names = list(failing_rows | dict.fromkeys(rows))
        if self._urls.is_large:
            del names[min(_MAX_DATASET_ROWS, self._remaining_nested_rows) :]
            self._remaining_nested_rows -= len(names)
        lines = [
            f"<tr class=inner><th>{escape_html(name or '')}{self._render_cells(row, rows[name], is_deferred)}"
            for name in names
        ]
        if 0 < len(names) < len(rows):
            label = formatting.format_count(len(rows) - len(names), "more row")
            link = f"<a href={self._urls.get_scenario_url(row)}>{label}</a>"
            lines.append(f'<tr class="inner rest"><th>{link}<td colspan={len(self._candidates)}>')
        # filters.js creates the matching rows of a truncated dataset.
        attributes = f" data-rows={len(rows)}" if len(names) < len(rows) else ""
        return formatting.format_count(len(rows), "row"), "".join(lines), attributes

    def _render_cells(
        self, row: GridRow, indexes: Iterable[int], is_deferred: bool, scores: dict[str, Score | None] | None = None
    ) -> str:
        cells: dict[str, _Cell] = {}
        trials = row.trials
        for index in indexes:
            trial = trials[index]
            if (cell := cells.get(trial.candidate)) is None:
                cell = cells[trial.candidate] = _Cell(index)
            elif _OUTCOME_RANKS[trial.outcome] < _OUTCOME_RANKS[trials[cell.worst_index].outcome]:
                cell.worst_index = index
            cell.outcome_counts.add_trial(trial)
            if trial.outcome == "fail" and not cell.is_flaky:
                cell.is_flaky = self._view_model.is_flaky(trial)
        return "".join(
            self._render_cell(row, cells[name], is_deferred, scores.get(name) if scores else None)
            if name in cells
            else "<td>-"
            for name in self._candidates
        )

    def _render_cell(self, row: GridRow, cell: _Cell, is_deferred: bool, score: Score | None) -> str:
        outcome_counts = cell.outcome_counts
        label = formatting.get_outcome_label(outcome_counts)
        text = f"<b class={label}>{label}</b>"
        if not (is_deferred and self._urls.is_large):
            page = self._urls.get_attempt_url(row.trials[cell.worst_index]) if outcome_counts.total == 1 else None
            text = f"<a href={page or self._urls.get_row_url(row, cell.worst_index)}>{text}</a>"
        if outcome_counts.total == 1:
            return f"<td>{text}"
        text += (
            f" <span>{formatting.format_pass_rate(outcome_counts)}</span>"
            if score
            else f" {formatting.format_cell_detail(outcome_counts)}"
        )
        if cell.is_flaky:
            text += " <em class=flaky>flaky</em>"
        if score:
            text += f"<small>{formatting.format_interval_bounds(score)}</small>"
        return f"<td>{text}"


@cache
def _render_fault_link(fault: str | None) -> str:
    return f'<a href="#fault-{quote(fault)}">{escape_html(fault)}</a>' if fault else "no fault"


def _group_indexes(keys: Iterable[str | None]) -> dict[str | None, list[int]]:
    groups: dict[str | None, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return groups
