"""`evallanes merge`: merges the results of shards."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from evallanes.cli.progress import should_use_color
from evallanes.common.errors import DiagnosticCollector, SourceLocation
from evallanes.config.project import Project
from evallanes.config.report import AlertSettings
from evallanes.history.merge import merge_results
from evallanes.history.trends import compare_with_reports, update_trend
from evallanes.planning.options import check_history_directory
from evallanes.reporting.html.theme import validate_theme
from evallanes.reporting.output.writer import write_report
from evallanes.reporting.terminal import format_run_summary
from evallanes.results.run import Results
from evallanes.results.trend import RECORDING_COMPONENT
from evallanes.store.database import Store
from evallanes.store.results_json import InvalidResultsFileError, iter_results_json, read_results


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes merge` to `parser`."""
    parser.add_argument(
        "files", nargs="+", metavar="RESULTS.json", help="each shard's results, or a directory that contains them"
    )
    parser.add_argument(
        "--history", metavar="DIRECTORY", help="read earlier results from here for trends, and add this run's"
    )
    parser.add_argument("--json", action="store_true", help="print only results.json to stdout")


def execute(arguments: Namespace) -> int:
    """Merge `arguments.files`, write the report and return the merged run's exit code."""
    project, diagnostics = Project.discover_from(Path.cwd()), DiagnosticCollector()
    settings = AlertSettings.load_from_project(project, diagnostics)
    validate_theme(project, diagnostics)
    check_history_directory(arguments.history, diagnostics)
    files, unreadable = _read_results_files(arguments.files)
    if not files:
        for path, error in unreadable:
            diagnostics.add(
                SourceLocation(path), f"this {error}", "Name the .evallanes/report/results.json of each shard."
            )
    diagnostics.raise_if_any()
    results = merge_results(files, [f"{path} {error}, and was excluded." for path, error in unreadable])
    run = results.run
    with Store(project.state_directory) as store:
        if (arguments.history or run.lane.is_live) and not (run.merge_problems or RECORDING_COMPONENT in run.bundle):
            update_trend(results, arguments.history, project, store, settings, merged=True)
        else:
            compare_with_reports(results, [])
    view_model = write_report(results, project)
    terminal = sys.stderr if arguments.json else sys.stdout
    print(
        *format_run_summary(view_model, [], [], project.report_directory, color=should_use_color(terminal)),
        sep="\n",
        file=terminal,
    )
    if arguments.json:
        sys.stdout.buffer.writelines(iter_results_json(results))
    assert run.exit_code is not None
    return run.exit_code


def _read_results_files(
    names: list[str],
) -> tuple[list[tuple[str, Results]], list[tuple[str, InvalidResultsFileError]]]:
    files, unreadable = [], []
    for source_path in map(Path, names):
        for path in sorted(source_path.rglob("results.json")) or [source_path]:
            try:
                files.append((str(path), read_results(path)))
            except InvalidResultsFileError as error:
                unreadable.append((str(path), error))
    return files, unreadable
