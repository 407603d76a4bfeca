"""`evallanes check`: validates a project before anything is spent."""

import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from pydantic_core import to_json

from evallanes.cli.progress import should_use_color
from evallanes.common.errors import MAX_LISTED_DIAGNOSTICS, Diagnostic, SourceLocation
from evallanes.common.text import escape_control_characters
from evallanes.config.project import YAML_SUFFIXES, Project
from evallanes.execution.run_context import run_event_loop
from evallanes.flags import RUN_FLAGS
from evallanes.reporting import formatting
from evallanes.reporting.terminal import colorize_labels, explain_trial, format_table
from evallanes.results.validation import VALIDATION_CATEGORIES, ValidationCategory, ValidationReport
from evallanes.validation.project import ValidationResult, validate_project

_SCENARIOS_KEY = re.compile(rb"""\bscenarios["']?\s*:""")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes check` to `parser`."""
    parser.add_argument("candidate", nargs="?", metavar="CANDIDATE", help="only this candidate (default: all)")
    parser.add_argument("suites", nargs="*", metavar="SUITE.yaml", help="only these suites (default: evals/)")
    parser.add_argument("--case", metavar="ID", help="also run one real trial of this scenario without storing it")
    parser.add_argument("--lane", default="live", metavar="LANE", help="the lane to check for (default: live)")
    parser.add_argument("--max-cost", metavar="USD", help=RUN_FLAGS["max-cost"][1])
    parser.add_argument("--json", action="store_true", help="print the report as JSON, even if validation fails")


def execute(arguments: Namespace) -> int:
    """Validate the project as `arguments` specify, print the report, and return 0 if it passed or else 1."""
    project, case = Project.discover_from(Path.cwd()), arguments.case
    candidate, names = arguments.candidate, arguments.suites
    if candidate and candidate.lower().endswith(YAML_SUFFIXES):
        candidate, names = None, [candidate, *names]
    suites = [Path(name) for name in names] or _find_root_suites(project)
    validation = run_event_loop(
        validate_project(project, candidate, suites=suites, case=case, lane=arguments.lane, max_cost=arguments.max_cost)
    )
    if arguments.json:
        sys.stdout.buffer.write(to_json(validation.report) + b"\n")
    else:
        sections = [
            _format_candidates(validation.report),
            _format_scenarios(validation.report),
            _format_topics(validation),
            _format_conclusion(validation, case),
        ]
        lines = [line for section in map(list, sections) if section for line in ("", *section)][1:]
        print(*colorize_labels(lines, color=should_use_color(sys.stdout)), sep="\n")
    return 0 if validation.report.ok else 1


def _find_root_suites(project: Project) -> list[Path]:
    """Return the root's YAML files that have scenarios, if `project` has no evals/ directory."""
    files = (
        ()
        if project.evals_directory.is_dir()
        else (path for path in project.root.iterdir() if path.suffix in YAML_SUFFIXES)
    )
    return sorted(path for path in files if path.is_file() and _SCENARIOS_KEY.search(path.read_bytes()))


def _format_candidates(report: ValidationReport) -> Iterator[str]:
    rows = [
        (
            candidate.id,
            candidate.agent,
            candidate.model,
            candidate.program,
            ", ".join(candidate.sandboxes),
            candidate.digest,
        )
        for candidate in report.candidates
    ]
    if rows:
        headings = ["candidate", "agent", "model", "program", "sandbox", "digest"]
        yield from format_table([headings, *([cell or "-" for cell in row] for row in dict.fromkeys(rows))])
    notes = (candidate.network_note for candidate in report.candidates)
    yield from map(escape_control_characters, dict.fromkeys(filter(None, notes)))


def _format_scenarios(report: ValidationReport) -> Iterator[str]:
    for scenario in report.scenarios:
        name = f"{scenario.suite}::{scenario.id}"
        yield from (escape_control_characters(f"{name} {note}.") for note in scenario.notes)
        if scenario.rows:
            oracle, nop = (
                f"{number:,} of {scenario.rows:,}" for number in (scenario.oracle_passed, scenario.nop_failed)
            )
            yield escape_control_characters(f"{name}: oracle passes {oracle}, nop fails {nop}.")


def _format_topics(validation: ValidationResult) -> Iterator[str]:
    for topic in VALIDATION_CATEGORIES:
        diagnostics = [
            Diagnostic(SourceLocation(entry.file, entry.line), entry.message, entry.mend, detail)
            for entry, detail in zip(validation.report.problems, validation.details, strict=True)
            if entry.check == topic
        ]
        yield f"FAIL  {topic}" if diagnostics else _format_clean_topic(topic, validation.report)
        yield from (f"      {diagnostic}" for diagnostic in diagnostics[:MAX_LISTED_DIAGNOSTICS])
        if len(diagnostics) > MAX_LISTED_DIAGNOSTICS:
            yield f"      ... and {len(diagnostics) - MAX_LISTED_DIAGNOSTICS:,} more."


def _format_clean_topic(topic: ValidationCategory, report: ValidationReport) -> str:
    if topic in ("credentials", "prices") and not report.lane.is_live:
        return f"SKIP  {topic}: the {report.lane} lane needs none"
    if topic == "solutions" and not any(scenario.rows for scenario in report.scenarios):
        return f"SKIP  {topic}: no solution was run"
    return f"PASS  {topic}"


def _format_conclusion(validation: ValidationResult, case: str | None) -> Iterator[str]:
    report, dry_run = validation.report, validation.dry_run
    if dry_run:
        trial = dry_run.trials[0]
        yield from explain_trial(trial, dry_run.transcripts.get(0), dry_run.summary)
        calls = formatting.format_count(trial.requests, "model call")
        yield f"{calls} in {formatting.format_duration(trial.seconds)}, not stored."
        yield formatting.format_spend(dry_run.summary)
    if report.problems:
        count = formatting.format_count(len(report.problems), "problem")
        trial_note = "the trial was not run and " if case else ""
        yield f"{count} for the {report.lane} lane; {trial_note}nothing was spent."
    else:
        yield f"Ready for the {report.lane} lane." if report.ok else "The setup is valid, but the trial did not pass."
