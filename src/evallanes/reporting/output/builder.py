"""Builds the report directory: the latest run at its root, and it and a few earlier runs under runs/."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from pydantic_core import to_json

from evallanes.common.file_locks import lock_file
from evallanes.common.filesystem import translate_write_errors
from evallanes.common.forking import compute_in_fork
from evallanes.config.project import Project
from evallanes.reporting.csv_export import render_metrics_csv, render_trials_csv
from evallanes.reporting.history import HistoryRow, HistoryTable
from evallanes.reporting.html.pages import RunPages, render_history_pages
from evallanes.reporting.html.renderer import Renderer
from evallanes.reporting.html.theme import Theme
from evallanes.reporting.junit import render_junit_xml
from evallanes.reporting.markdown import render_summary_markdown
from evallanes.reporting.navigation import NAVIGATION_PLACEHOLDER, RecordLink, ReportNavigation
from evallanes.reporting.output.atomic_swap import replace_directory
from evallanes.reporting.output.manifest import Manifest, ReportSection
from evallanes.reporting.output.staging import ReportFile, StagingDirectory
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.run import History, HistoryEntry, Results, RunSummary
from evallanes.stats.baseline import SUBSET_PREFIX
from evallanes.stats.run_comparison import get_selection
from evallanes.store.records import EXPERIMENTS_DIRECTORY, SAMPLINGS_DIRECTORY
from evallanes.store.results_json import iter_results_json, trim_passing_traces
lazy from evallanes.reporting.output.redirects import build_redirect

RUN_PAGE = "latest.html"
_DOWNLOADS = ("results.json", "junit.xml", "trials.csv", "metrics.csv", "summary.md")
_MAX_SINGLE_PROCESS_TRIALS = 1000


def iter_data_files(view_model: ReportViewModel) -> Iterator[ReportFile]:
    """Yield the machine-readable files for `view_model`."""
    yield "results.json", iter_results_json(view_model.results)
    yield "junit.xml", map(str.encode, render_junit_xml(view_model))
    yield "trials.csv", map(str.encode, render_trials_csv(view_model))
    if view_model.metrics:
        yield "metrics.csv", [render_metrics_csv(view_model).encode()]


def iter_page_files(
    view_model: ReportViewModel, renderer: Renderer, *, is_renumbered: bool = False
) -> Iterator[ReportFile]:
    """Yield summary.md, the static assets and the pages that `renderer` renders for `view_model`."""
    yield from encode_files([("summary.md", render_summary_markdown(view_model))])
    yield from encode_files(renderer.iter_assets())
    yield from encode_files(RunPages(view_model, renderer, is_renumbered=is_renumbered))


def encode_files(texts: Iterable[tuple[str, str]]) -> Iterator[ReportFile]:
    """Encode the (path, text) pairs in `texts` as UTF-8."""
    return ((name, [text.encode()]) for name, text in texts)


def get_run_identity(run: RunSummary | HistoryEntry) -> str:
    """Return the string that identifies `run` in the manifest."""
    return f"{run.started_at} {run.id}"


@contextmanager
def build_report(project: Project, output_directory: Path | None = None) -> Iterator[ReportBuilder]:
    """Yield a builder whose files replace the report of `project`, or `output_directory`, on exit."""
    directory, lock_directory = output_directory or project.report_directory, project.state_directory / "locks"
    with translate_write_errors(directory):
        if not output_directory:
            lock_directory.mkdir(parents=True, exist_ok=True)
        with (
            nullcontext() if output_directory else lock_file(lock_directory / "report"),
            replace_directory(directory) as path,
        ):
            builder = ReportBuilder(StagingDirectory(path, directory), directory, Theme.load(project))
            yield builder
            builder.staging.finalize(builder.iter_site_files())
    for diagnostic in builder.theme.renderer.diagnostics:
        print(f"Warning: {diagnostic}", file=sys.stderr)


class ReportBuilder:
    """Fills `staging` with new sections, and with sections carried over from `previous_directory`."""

    def __init__(self, staging: StagingDirectory, previous_directory: Path, theme: Theme) -> None:
        self.staging, self.previous_directory, self.theme = staging, previous_directory, theme
        self.previous_manifest = Manifest.read(previous_directory)
        self.history = History()
        self._latest_results: Results | None = None

    def write_latest_run(self, results: Results, *, lists_only_failures: bool = False) -> ReportViewModel:
        """Render `results` at the report root, and return their view model, which gets `lists_only_failures`."""
        self.history = results.history or History()
        self._latest_results = results
        section = ReportSection("", get_run_identity(results.run), _list_published_text(results))
        return self._write_run(results, section, lists_only_failures=lists_only_failures)

    def write_earlier_run(self, results: Results, directory: str) -> None:
        """Render `results` in `directory`, unless they publish text that the latest run does not."""
        section = ReportSection(directory, get_run_identity(results.run), _list_published_text(results))
        if self._can_retain(section.published):
            self._write_run(results, section)

    def _write_run(
        self, results: Results, section: ReportSection, *, lists_only_failures: bool = False
    ) -> ReportViewModel:
        trim_passing_traces(results)
        view_model = ReportViewModel(results, self.theme.settings.title, lists_only_failures=lists_only_failures)
        data_section, data_files = replace(section, files={}), dict(iter_data_files(view_model))
        # Short attempt tables leave this process time for one of the data files.
        parent_files = [("trials.csv", data_files.pop("trials.csv"))] if lists_only_failures else []

        def write_data() -> ReportSection:
            return self.staging.write_files(data_section, data_files.items())

        def write_pages() -> None:
            self.staging.write_files(section, parent_files)
            for name, chunks in iter_page_files(view_model, self.theme.renderer):
                is_earlier_run_page = section.folder and name == RUN_PAGE
                self.staging.write_files(
                    section, [self._build_earlier_index(b"".join(chunks)) if is_earlier_run_page else (name, chunks)]
                )

        if len(results.trials) > _MAX_SINGLE_PROCESS_TRIALS:
            data_section = compute_in_fork(write_data, write_pages)
        else:
            write_data()
            write_pages()
        self.staging.commit_section(
            replace(section, size=section.size + data_section.size, files=section.files | data_section.files)
        )
        return view_model

    def carry_over_records(self) -> None:
        """Copy the previous report's experiments and sampling evaluations, newest first."""
        sections = (
            [section for section in self.previous_manifest.parts if section.link] if self.previous_manifest else []
        )
        for section in sorted(sections, key=lambda section: -section.link.number if section.link else 0):
            self.staging.carry_over_section(section, section.folder)

    def add_earlier_runs(self, add_run: Callable[[HistoryEntry, str], object]) -> None:
        """Call `add_run` with each earlier run to retain and its directory, and add the latest run's permanent link.

        Full runs have priority within the size limits, and subsets do not count toward their `keep`.
        """
        keep, earlier_runs = self.theme.settings.keep, self.history.runs[-2::-1]
        if not (keep and self.history.runs):
            return
        full_runs = [run for run in earlier_runs if not _is_subset(run)][:keep]
        latest_run, last_full_run = self.history.runs[-1], self._find_last_full_run()
        priority_run = last_full_run or next(iter(full_runs), None)
        if priority_run:
            add_run(priority_run, _get_run_directory(priority_run))
        self._add_permanent_pages(latest_run)
        if last_full_run:
            self._redirect_missing_pages(last_full_run)
        for run in (*full_runs, *filter(_is_subset, earlier_runs[:keep])):
            if run is not priority_run:
                add_run(run, _get_run_directory(run))

    def _find_last_full_run(self) -> HistoryEntry | None:
        """If the latest run is a subset, return the last full run of its lane."""
        runs = self.history.runs
        if not (runs and _is_subset(runs[-1])):
            return None
        return next((run for run in reversed(runs) if run.lane == runs[-1].lane and not _is_subset(run)), None)

    def _find_section(self, run: HistoryEntry) -> ReportSection | None:
        directory = _get_run_directory(run)
        return next((section for section in self.staging.manifest.parts if section.folder == directory), None)

    def _add_permanent_pages(self, run: HistoryEntry) -> None:
        """Link the pages of the latest `run` into its directory, or redirect to them if that exceeds the limits.

        The downloads stay at the root only, so that a `**/junit.xml` pattern does not count the run twice.
        """
        if (latest := self.staging.manifest.latest) is None:
            return
        directory = _get_run_directory(run)
        if section := self.staging.duplicate_section(latest, directory, (RUN_PAGE, *_DOWNLOADS)):
            page = (self.staging.path / RUN_PAGE).read_bytes()
            for name in _DOWNLOADS:
                page = page.replace(f'<a href="{name}">'.encode(), f'<a href="../../{name}">'.encode())
            self.staging.write_files(section, [self._build_earlier_index(page, is_latest=True)])
        else:
            redirect = build_redirect(f"{directory}index.html", "index.html", run.number)
            self.staging.write_files(self.staging.manifest.redirects, [redirect])

    def _redirect_missing_pages(self, run: HistoryEntry) -> None:
        """Redirect the URLs that the pages of `run` had at the root, unless the latest run has the same page."""
        if (section := self._find_section(run)) and (latest := self.staging.manifest.latest):
            names = sorted(section.files.keys() - latest.files.keys(), reverse=True)
            self.staging.write_redirects(
                build_redirect(name, section.folder + name, run.number)
                for name in names
                if name.startswith(("scenarios/", "attempts/"))
            )

    def carry_over_run(self, run: HistoryEntry, directory: str) -> None:
        """Copy the files of `run` from the previous report to `directory`, if they exist and may be retained."""
        sections = self.previous_manifest.parts if self.previous_manifest else []
        # The root section comes first, and only it has the downloads of the previous report's latest run.
        section = next((section for section in sections if section.identity == get_run_identity(run)), None)
        if section and self._can_retain(section.published):
            if section.folder:
                self.staging.carry_over_section(section, directory)
            elif (page := self.previous_directory / RUN_PAGE).is_file() and (
                carried_section := self.staging.carry_over_section(section, directory, [RUN_PAGE])
            ):
                text = page.read_bytes()
                carried_section.size -= len(text)
                self.staging.write_files(carried_section, [self._build_earlier_index(text)])

    def _can_retain(self, published: list[str]) -> bool:
        """Once a suite stops publishing its answers, no earlier run may continue to show them."""
        if (latest := self.staging.manifest.latest) is None:
            return False
        if self._latest_results is None:  # The previous report had the same latest run, and applied this rule.
            return True
        missing_text = set(published) - set(latest.published)
        if missing_text and get_selection(self._latest_results.run).startswith(SUBSET_PREFIX):
            # A subset is evidence only for the suites that it graded.
            missing_text &= _list_publishable_text(self._latest_results)
        return not missing_text

    def _build_earlier_index(self, page: bytes, *, is_latest: bool = False) -> ReportFile:
        return "index.html", [self._insert_navigation(page, None, "../../", is_latest=is_latest)]

    def _insert_navigation(
        self, page: bytes, navigation: ReportNavigation | None, root: str, *, is_latest: bool = True
    ) -> bytes:
        links = self.theme.renderer.render(
            "navigation_links.html", navigation=navigation, root=root, is_latest=is_latest
        )
        return page.replace(NAVIGATION_PLACEHOLDER.encode(), links.encode(), 1)

    def iter_site_files(self) -> Iterator[ReportFile]:
        """Yield the index and history files, which depend on all sections."""
        manifest, renderer = self.staging.manifest, self.theme.renderer
        paths = {
            run.number: f"{_get_run_directory(run)}index.html" for run in self.history.runs if self._find_section(run)
        }
        permanent_path = None
        for run in self.history.runs[-1:]:
            if self.theme.settings.keep:
                permanent_path = f"{_get_run_directory(run)}index.html"
            paths[run.number] = permanent_path or "index.html"
        full_run = self._find_last_full_run()
        navigation = ReportNavigation(
            HistoryTable(self.history, paths),
            _list_links(manifest, EXPERIMENTS_DIRECTORY),
            _list_links(manifest, SAMPLINGS_DIRECTORY),
            permanent_path,
            HistoryRow(full_run, paths[full_run.number]) if full_run and full_run.number in paths else None,
        )
        pages = render_history_pages(navigation, renderer)
        yield from encode_files(pages.items())
        yield "history.json", [to_json(self.history)]
        if manifest.latest:
            yield "index.html", [self._insert_navigation((self.staging.path / RUN_PAGE).read_bytes(), navigation, "")]
        else:
            yield "index.html", [pages["history.html"].encode()]
            yield from encode_files(renderer.iter_assets())


def _get_run_directory(run: HistoryEntry) -> str:
    return f"runs/{run.number}/"


def _is_subset(run: HistoryEntry) -> bool:
    return run.selection.startswith(SUBSET_PREFIX)


def _list_links(manifest: Manifest, kind: str) -> list[RecordLink]:
    links = [section.link for section in manifest.parts if section.link and section.folder.startswith(kind)]
    return sorted(links, key=lambda link: -link.number)


def _list_published_text(results: Results) -> list[str]:
    """Return which suites in `results` publish answers or judge reasons."""
    answers = {f"{trial.suite}: answers" for trial in results.trials if trial.published_answer is not None}
    reasons = {
        f"{trial.suite}: reasons" for trial in results.trials for check in trial.checks if check.published_reason
    }
    return sorted(answers | reasons)


def _list_publishable_text(results: Results) -> set[str]:
    """Return what `_list_published_text` would list if every suite in `results` published answers and reasons."""
    answers = {f"{trial.suite}: answers" for trial in results.trials if trial.checks}
    reasons = {
        f"{trial.suite}: reasons"
        for trial in results.trials
        if trial.judge or any(check.name == "judge" for check in trial.checks)
    }
    return answers | reasons
