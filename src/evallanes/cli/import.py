"""`evallanes import promptfoo`: translates a promptfoo config to a suite."""

import os
import shlex
from argparse import ArgumentParser, Namespace
from copy import replace
from pathlib import Path

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.common.text import escape_control_characters, format_count
from evallanes.config.project import Project, to_absolute_path
from evallanes.promptfoo.context import ImportContext
from evallanes.promptfoo.project_files import build_ignore_file, find_config, suggest_suite_name
from evallanes.promptfoo.report import format_findings
from evallanes.promptfoo.translator import SUITE_FILE, ConfigTranslator

PARTIAL_EXIT_CODE = 1
REPORT_FILE = "import-report.txt"
_MAX_PRINTED_LOCATIONS = 20


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes import` to `parser`."""
    parser.add_argument("format", choices=["promptfoo"], help="the tool that the config is for")
    parser.add_argument("config", nargs="?", default=".", metavar="CONFIG", help="its file or directory (default: .)")
    parser.add_argument("--name", help="the new directory under evals/ (default: from the config's path)")


def execute(arguments: Namespace) -> int:
    """Write the suite and print the report. Return `PARTIAL_EXIT_CODE` if any part has no translation."""
    project = Project.discover_from(Path.cwd())
    config_path = find_config(to_absolute_path(Path(arguments.config)))
    directory = project.evals_directory / (name := arguments.name or suggest_suite_name(config_path, project))
    if directory.name != name or name.startswith("."):
        raise InputError(
            Diagnostic(SourceLocation("--name"), "this is not a directory's name", "Write it like support.")
        )
    directory_name = project.get_text_file(directory).name
    if os.path.lexists(directory):
        hint = "An import overwrites nothing: delete it, or choose another directory with --name."
        raise InputError(Diagnostic(SourceLocation(directory_name), "this already exists", hint))
    context = ImportContext(project, config_path, directory)
    files, findings, redact = context.output_files, context.findings, context.credentials.redact
    try:
        summary = ConfigTranslator(context).translate_config()
    except InputError as error:  # The private detail may quote the config.
        raise InputError(
            *(replace(item, message=redact(item.message), private="") for item in error.diagnostics)
        ) from None
    ignore_file = build_ignore_file(context)
    if findings.items:
        files.add_file(REPORT_FILE, redact("\n".join(format_findings(findings.items)).lstrip() + "\n"))
    files.write_all(ignore_file)
    counts = f"{format_count(summary.test_count, 'test')} and {format_count(summary.candidate_count, 'candidate')}"
    suite = shlex.quote(f"{directory_name}/{SUITE_FILE}")
    lines = [
        f"Wrote {counts}:",
        *(escape_control_characters(f"  {directory_name}/{name}") for name in sorted(files.texts)),
        *(f"  {project.get_text_file(path).name}" for path in ignore_file),
        *format_findings(findings.items, _MAX_PRINTED_LOCATIONS),
        "",
        *([f"The import is partial: {format_count(summary.skipped_count, 'test')} skipped."] * findings.is_partial),
        f"Next: evallanes check {suite}",
        f"      evallanes run {suite} --record --max-cost 1",
    ]
    print(redact("\n".join(lines)))
    return PARTIAL_EXIT_CODE if findings.is_partial else 0
