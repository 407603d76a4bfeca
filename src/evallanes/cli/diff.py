"""`evallanes diff`: shows how the behavior in the recordings changed since a git ref."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
lazy import webbrowser

from msgspec import to_builtins

from evallanes.cli.arguments import parse_positive_int
from evallanes.cli.progress import should_use_color
from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCollector,
    InputError,
    SourceLocation,
    is_private_output_allowed,
)
from evallanes.common.text import escape_control_characters
from evallanes.config.project import Project
from evallanes.config.selector import Selector
from evallanes.diffing.comparison import compare_recordings
from evallanes.diffing.summary import format_headline
from evallanes.diffing.terminal import TerminalRenderer
from evallanes.diffing.types import BehaviorDiff, TrialKey
from evallanes.diffing.view_model import DiffViewModel
from evallanes.results.run import ExitCode
lazy from evallanes.diffing.page import write_diff_page

_COMMAND_LOCATION = SourceLocation("evallanes diff")
_DEFAULT_TERMINAL_LIMIT = 20
_DEFAULT_PAGE_LIMIT = 500


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes diff` to `parser`."""
    parser.add_argument("ref", nargs="?", default="HEAD", metavar="REF", help="a branch, tag or commit (default: HEAD)")
    parser.add_argument("--case", action="append", metavar="GLOB,...", help="only these scenarios or rows")
    parser.add_argument("--candidate", action="append", metavar="A,B", help="only these candidates")
    parser.add_argument(
        "--limit", type=parse_positive_int, metavar="N", help="at most N entries in each list (20, or 500 with --web)"
    )
    parser.add_argument(
        "--exit-code", action="store_true", help="exit with 1 if behavior changed, or 3 if a recording is unreadable"
    )
    output_format = parser.add_mutually_exclusive_group()
    output_format.add_argument("--web", action="store_true", help="write a private page")
    output_format.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: Namespace) -> int:
    """Print the diff that `arguments` select, or write its page."""
    project, is_public = Project.discover_from(Path.cwd()), not is_private_output_allowed()
    if arguments.web and is_public:
        message = "the page contains prompts and answers, so it is not written when CI is set"
        raise InputError(Diagnostic(_COMMAND_LOCATION, message, "Omit --web, or unset CI."))
    diff = _compare_selection(project, arguments, is_public=is_public)
    if arguments.json:
        # A file name that is not UTF-8 has lone surrogates, which only the standard library can encode.
        print(json.dumps({"summary": format_headline(diff), **to_builtins(diff)}))
    elif arguments.web:
        page = write_diff_page(project.state_directory, DiffViewModel(diff), arguments.limit or _DEFAULT_PAGE_LIMIT)
        print(escape_control_characters(f"{format_headline(diff)}: {os.path.relpath(page)}"))
        print("It contains prompts and answers: do not publish it.")
        if sys.stdout.isatty():
            webbrowser.open(page.as_uri())
    else:
        _print_diff(diff, arguments.limit or _DEFAULT_TERMINAL_LIMIT, is_public=is_public)
    if not arguments.exit_code:
        return ExitCode.PASSED
    if diff.groups or diff.added or diff.removed:
        return ExitCode.GATE_FAILED
    return ExitCode.NO_VERDICT if diff.unreadable else ExitCode.PASSED


def _compare_selection(project: Project, arguments: Namespace, *, is_public: bool) -> BehaviorDiff:
    cases, candidates = Selector(arguments.case or [], globs=True), Selector(arguments.candidate or [], globs=False)

    def is_selected(key: TrialKey) -> bool:
        # `&` evaluates both sides, so that each selector records its matches.
        return candidates.matches(key.candidate) & cases.matches_case(key.suite, key.scenario, key.row or None)

    diff = compare_recordings(project, arguments.ref, is_public=is_public, is_selected=is_selected)
    diagnostics = DiagnosticCollector()
    for option, selector in (("--case", cases), ("--candidate", candidates)):
        for name in selector.get_unmatched_patterns():
            diagnostics.add(SourceLocation(option), f"no recording matches '{name}'", "Check its spelling.")
    diagnostics.raise_if_any()
    return diff


def _print_diff(diff: BehaviorDiff, limit: int, *, is_public: bool) -> None:
    if not (diff.scenario_count or diff.has_differences):
        print("There are no recordings to compare. Run `evallanes run --record`, and commit its files.")
    elif not diff.has_differences:
        print(escape_control_characters(f"{format_headline(diff)} since {diff.ref}."))
        print("If you edited the agent or its prompt, run `evallanes run --record` first.")
    else:
        renderer = TerminalRenderer(DiffViewModel(diff), limit, color=should_use_color(sys.stdout))
        print("\n".join(renderer.iter_lines()))
        if is_public:
            print("When CI is set, prompts, arguments and answers are not printed.")
