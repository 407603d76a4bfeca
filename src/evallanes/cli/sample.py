"""`evallanes sample`: scores production logs."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from pydantic_core import to_json

from evallanes.checks.base import SharedResources
from evallanes.cli.arguments import parse_positive_int
from evallanes.cli.progress import should_use_color
from evallanes.common.errors import Diagnostic, InputError, SourceLocation, is_private_output_allowed
from evallanes.common.text import escape_control_characters
from evallanes.config.project import Project
from evallanes.reporting.output.records import publish_record
from evallanes.reporting.sampling.terminal import format_sampling_history, format_sampling_summary
from evallanes.reporting.terminal import colorize_labels
from evallanes.results.run import ExitCode
from evallanes.sampling.history import list_latest_samplings
from evallanes.sampling.logs.reader import LogReader
from evallanes.sampling.options import load_sampling_options
from evallanes.sampling.private_details import PrivateDetails
from evallanes.sampling.run import run_sampling
from evallanes.store.database import Store
from evallanes.store.records import SAMPLINGS_DIRECTORY
lazy from evallanes.sampling.export import export_failures, validate_export_path


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes sample` to `parser`."""
    add = parser.add_argument
    add("logs", nargs="*", type=Path, metavar="LOG", help="JSONL, OTLP JSON or a table; text may be gzipped")
    add("--criteria", type=Path, metavar="FILE", help="default: evals/criteria.yaml, else the built-in criteria")
    add("--latest", metavar="N", help="how many interactions of each model to score, or 'all' (default 100)")
    add("--model", action="append", metavar="A,B", help="only these models; * matches anything")
    add("--min-pass-rate", metavar="SHARE", help="exit 1 if a model's pass rate is below this (default 1)")
    add("--judge", metavar="MODEL", help="the judge, as provider/name; it also compares the models")
    add("--draft", metavar="TASK", help="have the judge generate criteria for this task, unless they are saved")
    add(
        "--export",
        type=Path,
        metavar="SUITE.yaml",
        help="write the failing interactions to a new suite, with user text",
    )
    add("--max-cost", metavar="USD", help="the cap on the judge's spend")
    add("--field", action="append", metavar="WHAT=NAME", help="the log field that has a value, as in reply=data.text")
    add("--dates", choices=("day-first", "month-first"), help="how 01/02/2026 is read")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--skip-bad-lines", action="store_true", help="count the lines that cannot be read, and continue")
    add(
        "--list",
        type=parse_positive_int,
        nargs="?",
        const=20,
        metavar="N",
        help="list the latest samplings (default 20)",
    )
    add("--show", type=parse_positive_int, metavar="N", help="print an earlier sampling")
    add("--json", action="store_true", help="print JSON")


def execute(arguments: Namespace) -> int:
    """Score `arguments.logs` or print stored samplings, and return the exit code."""
    if bool(arguments.logs) + bool(arguments.list) + bool(arguments.show) != 1:
        hint = "Name logs to score, as in `evallanes sample calls.jsonl`, or give only --list or --show."
        raise InputError(
            Diagnostic(SourceLocation("evallanes sample"), "exactly one of LOG, --list and --show is required", hint)
        )
    if arguments.logs:
        with closing(SharedResources(Project.discover_from(Path.cwd()))) as resources:
            return _score_logs(arguments, resources)
    if arguments.export:
        raise InputError(
            Diagnostic(SourceLocation("--export"), "a stored sampling has no text to export", "Name the logs instead.")
        )
    return _print_stored_samplings(arguments)


def _score_logs(arguments: Namespace, resources: SharedResources) -> int:
    if arguments.export:
        validate_export_path(arguments.export, resources.project)
    options = {
        "latest": arguments.latest,
        "models": arguments.model and [name.strip() for value in arguments.model for name in value.split(",")],
        "min_pass_rate": arguments.min_pass_rate,
        "judge": arguments.judge,
        "fields": arguments.field and dict(value.partition("=")[::2] for value in arguments.field),
        "dates": arguments.dates,
    }
    sampling_options = load_sampling_options(
        resources, arguments.logs, arguments.criteria, options, arguments.max_cost, arguments.draft
    )
    settings = sampling_options.settings
    reader = LogReader(
        settings.fields,
        settings.dates,
        arguments.sheet,
        skips_bad_lines=arguments.skip_bad_lines,
        collects_context=bool(sampling_options.log_checks),
    )
    private_details = PrivateDetails(is_displayed=is_private_output_allowed() and not arguments.json)
    sampling, sampler = run_sampling(sampling_options, reader, private_details, retains_failures=bool(arguments.export))
    lines = [
        *format_sampling_summary(sampling, private_details.format_lines(sampling, sampler)),
        *private_details.notices,
    ]
    if sampling_options.task is not None and sampling_options.settings is not settings:
        lines.append(
            escape_control_characters(
                f"The judge's criteria are saved in {sampling_options.criteria_file.name}. Review them."
            )
        )
    page = publish_record(sampling_options.project, SAMPLINGS_DIRECTORY, sampling)
    if arguments.export:
        notices = map(escape_control_characters, export_failures(arguments.export, sampling, sampler, sampling_options))
        if arguments.json:
            print(*notices, sep="\n", file=sys.stderr)
        else:
            lines += notices
    _print_result(arguments, sampling, [*lines, f"Report: {escape_control_characters(os.path.relpath(page))}"])
    assert sampling.exit_code is not None
    return sampling.exit_code


def _print_stored_samplings(arguments: Namespace) -> int:
    samplings, total, number = [], 0, arguments.show
    if (directory := Project.discover_from(Path.cwd()).state_directory / SAMPLINGS_DIRECTORY).is_dir():
        with Store(directory, allow_read_only=True) as store:
            samplings = (
                list_latest_samplings(store, 1, up_to=number)
                if number
                else list_latest_samplings(store, arguments.list)
            )
            total = store.count_runs()
    if not number:
        _print_result(arguments, {"total": total, "samplings": samplings}, format_sampling_history(samplings, total))
    elif samplings and samplings[0].number == number:
        _print_result(arguments, samplings[0], format_sampling_summary(samplings[0], []))
    else:
        raise InputError(
            Diagnostic(SourceLocation("--show"), f"there is no sampling #{number}", "List them with --list.")
        )
    return ExitCode.PASSED


def _print_result(arguments: Namespace, result: object, lines: list[str]) -> None:
    if arguments.json:
        sys.stdout.buffer.write(to_json(result) + b"\n")
    else:
        print(*colorize_labels(lines, color=should_use_color(sys.stdout)), sep="\n")
