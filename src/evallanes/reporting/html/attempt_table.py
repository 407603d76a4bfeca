"""Renders the attempt tables of scenario pages.

A report can have 100,000 rows, so this module writes minimal markup directly instead of using a template.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import filterfalse

from markupsafe import Markup
from msgspec import Struct

from evallanes.reporting import formatting
from evallanes.reporting.grid import GridRow
from evallanes.reporting.html.renderer import escape_html
from evallanes.reporting.html.trial_index import TrialIndex
from evallanes.reporting.html.urls import AttemptListPage, ReportUrls, build_attempt_anchor
from evallanes.reporting.rerun_command import format_rerun_command
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.trial import TrialResult

_MAX_DETAILED_PANELS = 2000
"""Per report. Once a page has used its share, its panels omit the scores and the timeline."""
_is_safe_to_substitute = re.compile(r"[\w ./:'@+=()-]*").fullmatch


class DetailPanels:
    """The panels that page.js opens under attempts that have no page. Similar attempts share one panel."""

    def __init__(self, view_model: ReportViewModel, render: Callable[..., str], page_count: int) -> None:
        self._view_model, self._render = view_model, render
        self._max_detailed_panels = _MAX_DETAILED_PANELS // max(1, page_count)
        self._is_repeated = cache(lambda row: any(trial.repeat > 1 for trial in row.trials))
        self._panels: dict[object, Markup] = {}
        self._panel_numbers: dict[object, int] = {}
        self._scenario = "", False

    def start_scenario(self, row: GridRow) -> None:
        """Set the scenario `row` to which the following attempts belong."""
        self._scenario = row.scenario.suite_file, self._is_repeated(row)

    def link_attempt(self, trial: TrialResult) -> tuple[str, str]:
        """Return the anchor of the panel for `trial`, and the row attributes that carry the trial's unique values."""
        attributes = f" data-ms={','.join([str(ms) for _, ms in trial.timeline])}" if trial.timeline else ""
        if not _is_safe_to_substitute(f"{trial.scenario}{trial.row}{trial.candidate}"):
            attributes += f' data-command="{escape_html(self._view_model.format_rerun_command(trial))}"'
        return f"#d{self._get_panel_number(trial)}", attributes

    def finish_page(self) -> list[Markup]:
        """Return the current page's panels in anchor order, and start a new page."""
        panels = [self._panels[key] for key in self._panel_numbers]
        self._panel_numbers = {}
        return panels

    def _get_panel_number(self, trial: TrialResult) -> int:
        trace = trial.trace
        brief_key = (
            tuple([(check.name, check.passed, check.miss) for check in trial.checks]),
            (self._scenario, trial.cause, trial.replies, trial.row is None, trial.fault, trial.repeat > 1),
            trace and (trace.flaw, trace.status),
        )
        events = tuple([event if event[0] == "left_out" else event[0] for event in trial.timeline])
        detailed_key = brief_key, trial.scorecard, events, trial.requests, trial.tool_calls
        if number := self._panel_numbers.get(detailed_key):
            return number
        key = detailed_key if len(self._panel_numbers) < self._max_detailed_panels else brief_key
        if key not in self._panels:
            panel = self._render(
                "details.html",
                trial=trial,
                command=self._build_command_template(trial),
                is_detailed=key is detailed_key,
            )
            self._panels[key] = Markup(panel)
        return self._panel_numbers.setdefault(key, len(self._panel_numbers) + 1)

    def _build_command_template(self, trial: TrialResult) -> str:
        """Return the rerun command with uppercase placeholders, which page.js replaces with a row's values."""
        placeholder_trial = replace(
            trial,
            scenario="SCENARIO",
            row=None if trial.row is None else "ROW",
            candidate="CANDIDATE",
            fault=trial.fault and "FAULT",
            repeat=min(trial.repeat, 2),
        )
        file, is_repeated = self._scenario
        command = format_rerun_command(placeholder_trial, self._view_model.run, file, is_repeated=is_repeated)
        return re.sub(" --repeats=2$", " --repeats=REPEAT", command)


_CellRenderer = Callable[[TrialResult], str]


class AttemptTable(Struct, frozen=True):
    """The rendered attempts of one page."""

    headings: list[str]
    body: Markup
    details: list[Markup]
    """The detail panels; the first has the anchor #d1."""


class AttemptTableRenderer:
    """Renders the attempt table of each page in `urls`; `render` renders a template."""

    def __init__(self, view_model: ReportViewModel, urls: ReportUrls, render: Callable[..., str]) -> None:
        self._view_model, self._urls = view_model, urls
        self._detail_panels = DetailPanels(view_model, render, page_count=sum(map(len, urls.page_series)))
        self.trial_index = TrialIndex(view_model)
        """The trials of the tables rendered so far."""
        self._escape = cache(escape_html)
        self._format_usd = cache(lambda usd: escape_html(formatting.format_usd(usd)))

    def render_table(self, page: AttemptListPage) -> AttemptTable:
        """Render the attempts on `page`, failures first within each scenario."""
        scenarios = page.scenarios
        if self._view_model.lists_only_failures:
            scenarios = [(row, list(filterfalse(_is_passed_or_skipped, trials))) for row, trials in scenarios]
        columns = self._select_columns([trial for _, trials in scenarios for trial in trials])
        cell_renderers = [render_cell for _, render_cell in columns]
        lines = []
        self.trial_index.start_page(page.path)
        for row, trials in scenarios:
            id_attribute = f" id={self._urls.get_scenario_anchor(row)}" if page.is_shared else ""
            lines.append(f'<tbody{id_attribute} data-scenario="{escape_html(row.scenario.id)}">')
            if page.is_shared:
                lines.append(f"<tr class=group><th colspan={len(columns) + 2}>{escape_html(row.title)}")
            self._detail_panels.start_scenario(row)
            self.trial_index.start_scenario(row.scenario.id)
            lines += [self._render_row(trial, cell_renderers) for trial in sorted(trials, key=_is_passed_or_skipped)]
        headings = ["Outcome", *(heading for heading, _ in columns), "Reason"]
        return AttemptTable(headings, Markup("\n".join(lines)), self._detail_panels.finish_page())

    def _render_row(self, trial: TrialResult, cell_renderers: list[_CellRenderer]) -> str:
        page = self._urls.get_attempt_url(trial)
        target, attributes = (f"../{page}", "") if page else self._detail_panels.link_attempt(trial)
        label = trial.label
        flaky = " <em class=flaky>flaky</em>" if label == "FAIL" and self._view_model.is_flaky(trial) else ""
        reason = self._view_model.format_reason(trial) if trial.cause or trial.gate_status else ""
        anchor = build_attempt_anchor(trial)
        self.trial_index.add_trial(trial, anchor, page, label, reason)
        cells = "<td>".join([render_cell(trial) for render_cell in cell_renderers])
        outcome = f"<a href={target} class={label}>{label}</a>{flaky}"
        return f"<tr id={anchor}{attributes}><td>{outcome}<td>{cells}<td>{self._escape(reason)}"

    def _select_columns(self, trials: list[TrialResult]) -> list[tuple[str, _CellRenderer]]:
        """Return the heading and cell renderer of each column that has values in `trials`.

        Add an entry here to add a column. A renderer must escape its text.
        """
        escape, format_cost = self._escape, self._format_usd
        columns: list[tuple[str, _CellRenderer, bool]] = [
            ("Row", lambda trial: escape_html(trial.row or "-"), any(trial.row is not None for trial in trials)),
            ("Candidate", lambda trial: escape(trial.candidate), True),
            ("Fault", lambda trial: escape(trial.fault or "-"), any(trial.fault for trial in trials)),
            ("Repeat", lambda trial: str(trial.repeat), any(trial.repeat > 1 for trial in trials)),
            ("Time", lambda trial: formatting.format_duration(trial.seconds), True),
            ("Tokens in/out", _format_tokens, any(trial.usage for trial in trials)),
            ("Agent spend", lambda trial: format_cost(trial.cost_usd), self._view_model.run.lane.is_live),
            (
                "Judge spend",
                lambda trial: format_cost(trial.judge_cost_usd),
                any(trial.judge_cost_usd != 0 for trial in trials),
            ),
            (
                "Simulated user spend",
                lambda trial: format_cost(trial.user_cost_usd),
                any(trial.user_cost_usd != 0 for trial in trials),
            ),
        ]
        return [(heading, render_cell) for heading, render_cell, has_values in columns if has_values]


def _is_passed_or_skipped(trial: TrialResult) -> bool:
    return trial.outcome not in ("fail", "infra") and not trial.gate_status


def _format_tokens(trial: TrialResult) -> str:
    return f"{usage.input:,}/{usage.output:,}" if (usage := trial.usage) else "-"
