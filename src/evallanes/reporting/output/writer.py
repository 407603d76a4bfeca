"""Entry points that write a run's report to the project's directory, or yield its files."""

import os
from collections.abc import Iterator

from evallanes.config.project import Project
from evallanes.reporting.html.renderer import Renderer
from evallanes.reporting.output.builder import RUN_PAGE, build_report, iter_data_files, iter_page_files
from evallanes.reporting.output.staging import ReportFile
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.run import Results
from evallanes.store.records import EXPERIMENTS_DIRECTORY, SAMPLINGS_DIRECTORY
from evallanes.store.results_json import MAX_DETAILED_TRIALS, trim_passing_traces
lazy from evallanes.reporting.output.records import write_records


def write_report(results: Results, project: Project) -> ReportViewModel:
    """Write the report for the new `results` in `project`. Earlier runs' files are carried over, not rendered again."""
    with build_report(project) as builder:
        # Whoever sent the signal is waiting for the process to exit, and a CI runner soon kills it.
        is_urgent = results.run.verdict == "interrupted" and len(results.trials) > MAX_DETAILED_TRIALS
        view_model = builder.write_latest_run(results, lists_only_failures=is_urgent)
        builder.staging.manifest.github_run_id = os.environ.get("GITHUB_RUN_ID")
        if builder.previous_manifest:
            builder.carry_over_records()
        elif any((project.state_directory / kind).is_dir() for kind in (EXPERIMENTS_DIRECTORY, SAMPLINGS_DIRECTORY)):
            write_records(builder, project)
        builder.add_earlier_runs(builder.carry_over_run)
    return view_model


def iter_report_files(results: Results, title: str | None = None) -> Iterator[ReportFile]:
    """Yield every file of the report for `results` except the manifest, without writing a directory."""
    trim_passing_traces(results)
    view_model = ReportViewModel(results, title)
    yield from iter_data_files(view_model)
    for name, chunks in iter_page_files(view_model, Renderer(None, title), is_renumbered=True):
        yield name, chunks
        if name == RUN_PAGE:
            yield "index.html", chunks
