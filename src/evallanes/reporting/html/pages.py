"""Renders a run's HTML pages: the run, its scenarios and its attempts."""

from collections.abc import Iterator
from functools import partial

from evallanes.common.text import format_truncated_list
from evallanes.reporting import metrics as metric_formatting
from evallanes.reporting.charts.run_charts import render_history_chart, render_run_charts
from evallanes.reporting.grid import format_survived_faults
from evallanes.reporting.html import scorecards
from evallanes.reporting.html.attempt_table import AttemptTableRenderer
from evallanes.reporting.html.grid_table import GridTableRenderer
from evallanes.reporting.html.renderer import Renderer
from evallanes.reporting.html.run_header import build_key_metrics, get_verdict_label
from evallanes.reporting.html.trial_index import TRIAL_INDEX_FILE
from evallanes.reporting.html.urls import AttemptListPage, ReportUrls
from evallanes.reporting.navigation import ReportNavigation
from evallanes.reporting.view_model import ReportViewModel
from evallanes.reporting.viewer_command import TranscriptSource
from evallanes.results.statistics import FailureGroup

_MAX_CANDIDATE_NAMES = 6
_MAX_CHANGES = 10


class RunPages:
    """The pages and charts of the run in `view_model`, rendered by `renderer` on iteration.

    `is_renumbered` is whether the run's number differs from its number in the store that has its transcripts.
    """

    def __init__(self, view_model: ReportViewModel, renderer: Renderer, *, is_renumbered: bool = False) -> None:
        self._view_model = view_model
        linked_trials = [
            change.trial for change_list in view_model.change_lists for change in change_list.trials[:_MAX_CHANGES]
        ]
        linked_trials += [view_model.results.trials[index] for fix in view_model.fixes for index in fix.examples]
        self._urls = ReportUrls(view_model.grid.rows, linked_trials)
        run = view_model.run
        transcript_source = TranscriptSource.from_run(run)
        self._render = partial(
            renderer.render,
            findings=view_model,
            run=run,
            urls=self._urls,
            scorecards=scorecards,
            has_viewer_command=run.has_archive or not is_renumbered,
            format_viewer_command=transcript_source.format_command,
            viewer_prerequisite=transcript_source.prerequisite,
        )

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Yield each file's path and text."""
        yield from self._render_run_page()
        table_renderer = AttemptTableRenderer(self._view_model, self._urls, self._render)
        for page_series in self._urls.page_series:
            trial_count = sum(len(trials) for page in page_series for _, trials in page.scenarios)
            for number, page in enumerate(page_series, 1):
                yield page.path, self._render_scenario_page(page, number, page_series, trial_count, table_renderer)
        yield TRIAL_INDEX_FILE, table_renderer.trial_index.render_script()
        rows = {(row.scenario.suite, row.scenario.id): row for row in self._view_model.grid.rows}
        for path, trial in self._urls.attempt_pages.values():
            yield path, self._render("attempt.html", root="../", row=rows[trial.suite, trial.scenario], trial=trial)

    def _render_run_page(self) -> Iterator[tuple[str, str]]:
        view_model = self._view_model
        # Charts of similar height share a row.
        charts = sorted(render_run_charts(view_model), key=lambda chart: chart.name in ("cost", "trend"))
        for chart in charts:
            yield f"charts/{chart.name}.svg", chart.standalone_svg
        candidates = [summary.candidate.id for summary in view_model.ranked_summaries]
        page = self._render(
            "run.html",
            summaries=view_model.ranked_summaries,
            label=get_verdict_label(view_model.run),
            metrics=build_key_metrics(view_model),
            format_candidate_counts=_format_candidate_counts,
            max_changes=_MAX_CHANGES,
            dimensions=scorecards.build_candidate_rows(view_model.results.trials, candidates),
            grid_table=GridTableRenderer(view_model, self._urls),
            format_survived_faults=partial(format_survived_faults, view_model.grid.faults),
            charts=charts,
            metric_formatting=metric_formatting,
        )
        yield "latest.html", page

    def _render_scenario_page(
        self,
        page: AttemptListPage,
        number: int,
        page_series: list[AttemptListPage],
        trial_count: int,
        table_renderer: AttemptTableRenderer,
    ) -> str:
        return self._render(
            "scenario.html",
            root="../",
            row=None if page.is_shared else page.scenarios[0][0],
            attempts=table_renderer.render_table(page),
            candidates=[summary.candidate.id for summary in self._view_model.ranked_summaries],
            faults=[row.title for row in self._view_model.grid.faults],
            trial_count=trial_count,
            page_number=number,
            pages=page_series,
            page_paths=" ".join([other.path for other in page_series]),
        )


def _format_candidate_counts(fix: FailureGroup) -> str:
    """Return each candidate's count in `fix`, or "" if its evidence already names every trial."""
    counts = [f"{name} ({number:,})" for name, number in fix.candidates.items()]
    return (
        f"By candidate: {format_truncated_list(counts, _MAX_CANDIDATE_NAMES)}" if fix.count > len(fix.evidence) else ""
    )


def render_history_pages(navigation: ReportNavigation, renderer: Renderer) -> dict[str, str]:
    """Return history.html for `navigation`, and its chart if there is a trend, by path."""
    chart = render_history_chart(navigation.history)
    files = {"history.html": renderer.render("history.html", navigation=navigation, chart=chart)}
    if chart:
        files["charts/history.svg"] = chart.standalone_svg
    return files
