"""`evallanes report`: rebuilds the report from the store or from results files."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, SourceLocation
from evallanes.common.text import escape_control_characters
from evallanes.config.project import Project
from evallanes.history.stored_runs import create_missing_run_error, load_stored_results
from evallanes.history.trends import compare_with_reports, get_chronological_key
from evallanes.reporting.html.theme import validate_theme
from evallanes.reporting.output.builder import build_report, get_run_identity
from evallanes.reporting.output.manifest import MANIFEST_FILE_NAME, Manifest
from evallanes.reporting.output.records import write_records
from evallanes.results.run import HistoryEntry, Results
from evallanes.stats.trend import StoredRunReport
from evallanes.store.database import Store
from evallanes.store.records import EXPERIMENTS_DIRECTORY, SAMPLINGS_DIRECTORY
from evallanes.store.results_json import InvalidResultsFileError, iter_results_json, read_results, read_summary

_COMMAND_LOCATION = SourceLocation("evallanes report")
_ReportSource = tuple[Results | None, Callable[[HistoryEntry], Results | None]]
"""The run to report, and a loader for the results of earlier runs."""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes report` to `parser`."""
    sources = "a stored run's number (default: the latest); or results.json files, or directories that contain them"
    parser.add_argument("sources", nargs="*", metavar="RUN|RESULTS.json", help=sources)
    parser.add_argument("--out", "-o", metavar="DIRECTORY", help="a new or empty directory, or an earlier report")
    parser.add_argument("--json", action="store_true", help="print only results.json to stdout")


def execute(arguments: Namespace) -> int:
    """Rebuild the report of `arguments.sources`, and print its path."""
    project, diagnostics = Project.discover_from(Path.cwd()), DiagnosticCollector()
    validate_theme(project, diagnostics)
    output_directory = _resolve_output_directory(arguments.out, project, diagnostics)
    names: list[str] = arguments.sources
    digits = names[0].removeprefix("#") if len(names) == 1 else ""
    number = int(digits) if digits.isdecimal() and len(digits) < 13 else None
    is_stored = number is not None or not names
    latest, load_earlier_results = (
        _load_from_store(project, number) if is_stored else _load_from_files(names, diagnostics)
    )
    diagnostics.raise_if_any()
    if not output_directory:
        with Store(project.state_directory):  # Opening the store makes git ignore its directory.
            pass
    _rebuild_report(
        project, output_directory, (latest, load_earlier_results), with_records=is_stored or not output_directory
    )
    index = escape_control_characters(os.path.relpath((output_directory or project.report_directory) / "index.html"))
    print(f"Report: {index}", file=sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        sys.stdout.buffer.writelines(iter_results_json(latest) if latest else [b"null\n"])
    return 0


def _rebuild_report(
    project: Project, output_directory: Path | None, source: _ReportSource, *, with_records: bool
) -> None:
    latest, load_earlier_results = source

    def write_earlier(run: HistoryEntry, directory: str) -> None:
        if (
            run.verdict
            and (results := load_earlier_results(run))
            and get_run_identity(results.run) == get_run_identity(run)
        ):
            builder.write_earlier_run(results, directory)

    # A history stored by an earlier release does not record which runs had a threshold.
    if latest and latest.history:
        for past_run in latest.history.runs:
            if past_run.has_threshold is None and past_run.lane.is_live:
                results = (
                    latest
                    if get_run_identity(past_run) == get_run_identity(latest.run)
                    else load_earlier_results(past_run)
                )
                if results and get_run_identity(results.run) == get_run_identity(past_run):
                    past_run.has_threshold = results.run.has_threshold
    with build_report(project, output_directory) as builder:
        if latest:
            builder.write_latest_run(latest)
            # A rebuilt report keeps the GitHub run id only if that job wrote the report of the same run.
            if (
                (current_manifest := Manifest.read(project.report_directory))
                and current_manifest.latest
                and current_manifest.latest.identity == get_run_identity(latest.run)
            ):
                builder.staging.manifest.github_run_id = current_manifest.github_run_id
        if with_records:
            write_records(builder, project)
        builder.add_earlier_runs(write_earlier)


def _load_from_store(project: Project, number: int | None) -> _ReportSource:
    def load_results(number: int | None) -> Results | None:
        with Store(project.state_directory, allow_read_only=True) as store:
            return load_stored_results(store, number)

    latest = load_results(number) if project.state_directory.is_dir() else None
    if latest is None and number is not None:
        raise create_missing_run_error(_COMMAND_LOCATION, number)
    if latest is None and not any(
        (project.state_directory / kind).is_dir() for kind in (EXPERIMENTS_DIRECTORY, SAMPLINGS_DIRECTORY)
    ):
        _raise_input_error("there are no runs yet", "Start one with `evallanes run`, or name a results.json.")
    return latest, lambda run: load_results(run.number)


def _load_from_files(names: list[str], diagnostics: DiagnosticCollector) -> _ReportSource:
    def read_file(path: Path) -> Results:
        try:
            return read_results(path, allow_missing_shards=True)
        except InvalidResultsFileError as error:
            raise InputError(_describe_unreadable_file(path, error)) from None

    reports: dict[str, tuple[StoredRunReport, Path]] = {}
    for path in (path for name in names for path in _find_results_files(Path(name))):
        try:
            run = read_summary(path)
        except InvalidResultsFileError as error:
            diagnostics.items.append(_describe_unreadable_file(path, error))
        else:
            reports[f"{get_run_identity(run)} {run.shard}"] = (
                StoredRunReport(run, partial(lambda path: read_file(path).trials, path)),
                path,
            )
    diagnostics.raise_if_any()
    (_, latest_path), *earlier_reports = sorted(
        reports.values(), key=lambda entry: get_chronological_key(entry[0].run), reverse=True
    )
    if earlier_reports and any(report.run.shard and report.run.shard.count > 1 for report, _ in reports.values()):
        _raise_input_error("these files are shards, not complete runs", "Combine them with `evallanes merge`.")
    latest, paths = read_file(latest_path), {get_run_identity(report.run): path for report, path in earlier_reports}
    if latest.history is None or not paths.keys() <= set(map(get_run_identity, latest.history.runs)):
        compare_with_reports(latest, [report for report, _ in earlier_reports])
    return latest, lambda run: read_file(paths[get_run_identity(run)]) if get_run_identity(run) in paths else None


def _find_results_files(source_path: Path) -> list[Path]:
    """Return the results files in `source_path`: a report, a directory of reports or a history directory."""
    runs = [
        path
        for path in source_path.rglob("results.json")
        if {EXPERIMENTS_DIRECTORY, SAMPLINGS_DIRECTORY}.isdisjoint(path.relative_to(source_path).parts)
    ]
    return sorted(runs) or sorted(source_path.glob("*.json")) or [source_path]


def _describe_unreadable_file(path: Path, error: InvalidResultsFileError) -> Diagnostic:
    return Diagnostic(SourceLocation(str(path)), f"this {error}", "Name the .evallanes/report/results.json of a run.")


def _resolve_output_directory(name: str | None, project: Project, diagnostics: DiagnosticCollector) -> Path | None:
    """Return the directory `name`, or None for the default. It is replaced, so it may contain only a report."""
    if name is None or (directory := Path(os.path.realpath(name))) == project.report_directory:
        return None
    hint = "Name a new or empty directory."
    if Path.cwd().resolve().is_relative_to(directory) or directory.is_relative_to(project.state_directory):
        diagnostics.add(
            SourceLocation(name or "--out"), "the report cannot replace this directory", "Name another, such as site."
        )
    elif os.path.lexists(directory) and not directory.is_dir():
        diagnostics.add(SourceLocation(name), "this is not a directory", hint)
    elif directory.is_dir():
        manifest = Manifest.read(directory)
        report_files = {*manifest.files, MANIFEST_FILE_NAME, ".DS_Store"} if manifest else set()
        existing_files = (
            path.relative_to(directory).as_posix()
            for path in directory.rglob("*")
            if path.is_symlink() or not path.is_dir()
        )
        if unrelated_file := next((file for file in existing_files if file not in report_files), None):
            diagnostics.add(
                SourceLocation(name), f"this directory contains {unrelated_file}, which is not part of a report", hint
            )
    return directory


def _raise_input_error(message: str, hint: str) -> NoReturn:
    raise InputError(Diagnostic(_COMMAND_LOCATION, message, hint))
