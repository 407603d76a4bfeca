"""`evallanes show`: prints the trials of a stored or archived run, or opens them in the transcript viewer."""

import re
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from pydantic_core import to_json

from evallanes.cli.archive_arguments import add_archive_arguments, read_archive_arguments
from evallanes.cli.arguments import parse_positive_int
from evallanes.cli.progress import should_use_color
from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCollector,
    InputError,
    SourceLocation,
    is_private_output_allowed,
    suggest_name,
)
from evallanes.common.text import escape_control_characters
from evallanes.config.project import Project
from evallanes.config.selector import Selector
from evallanes.history.run_transcripts import RunTranscripts, read_stored_run
from evallanes.history.stored_runs import create_missing_run_error
from evallanes.reporting import formatting
from evallanes.reporting.terminal import TrialWithTranscript, colorize_labels, explain_trial, format_overview
from evallanes.results.run import RunSummary
from evallanes.results.trial import TrialResult
from evallanes.store.database import Store
from evallanes.store.records import EXPERIMENTS_DIRECTORY
from evallanes.store.transcripts import PRUNED_TRANSCRIPT
lazy from evallanes.cli.show_web import choose_compared_runs, get_user_cache_directory, open_viewer
lazy from evallanes.experiments.history import find_experiment

_COMMAND_LOCATION = SourceLocation("evallanes show")
_DEFAULT_TRIAL_LIMIT = 20
_NEARBY_RUN_COUNT = 20
_RUN_NUMBER = re.compile(r"#?(\d{1,12})")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes show` to `parser`."""
    parser.add_argument("names", nargs="*", metavar="RUN|CASE", help="a run's number (default: the latest); cases")
    parser.add_argument("--case", action="append", metavar="GLOB,...", help="print these scenarios or rows in full")
    parser.add_argument("--candidate", action="append", metavar="A,B", help="only these candidates")
    parser.add_argument("--experiment", metavar="ID", help="this experiment's trials, instead of a run's")
    parser.add_argument(
        "--limit", type=parse_positive_int, metavar="N", help="at most N trials (20), or cases with --web (all)"
    )
    add_archive_arguments(parser)
    output_format = parser.add_mutually_exclusive_group()
    output_format.add_argument("--web", action="store_true", help="write and open the private transcript viewer")
    output_format.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--open", metavar="TRIAL", help="with --web: start at this trial, as in 'suite::case[model]'")
    parser.add_argument(
        "--compare", action="append", metavar="RUN,...", help="with --web: the runs to compare with (the nearest)"
    )


def execute(arguments: Namespace) -> int:
    """Print the trials that `arguments` select, or open them in the viewer."""
    _validate_arguments(arguments)
    names: list[str] = arguments.names
    number = _parse_run_number(names.pop(0)) if names and _RUN_NUMBER.fullmatch(names[0]) else None
    cases = [*names, *(arguments.case or ())]
    if archived_runs := read_archive_arguments(arguments):
        _show_archived_run(archived_runs, number, cases, arguments)
    else:
        _show_stored_run(number, cases, arguments)
    return 0


def _validate_arguments(arguments: Namespace) -> None:
    def raise_error(message: str, hint: str) -> None:
        raise InputError(Diagnostic(_COMMAND_LOCATION, message, hint))

    if (arguments.open is not None or arguments.compare) and not arguments.web:
        raise_error("--open and --compare apply only to the viewer", "Add --web.")
    if arguments.compare and (arguments.archive or arguments.experiment):
        raise_error("--compare applies only to stored runs", "Remove it. To compare archives, pass each to --archive.")
    if (arguments.web or arguments.archive) and not is_private_output_allowed():
        # An identity does not show that a person is reading: a job can have one, and its log and caches are published.
        hint = "Unset CI: on your own machine, start this command with `env -u CI`."
        raise_error("transcripts are not stored or shown when CI is set", hint)


def _parse_run_number(text: str) -> int:
    if not (match := _RUN_NUMBER.fullmatch(text.strip())):
        raise InputError(Diagnostic(_COMMAND_LOCATION, f"'{text}' is not a run number", "`evallanes runs` lists them."))
    return int(match[1])


def _show_archived_run(
    sources: list[RunTranscripts], number: int | None, cases: list[str], arguments: Namespace
) -> None:
    def describe_runs(runs: list[RunTranscripts]) -> str:
        return ", ".join(
            f"experiment {run.experiment_id}" if run.experiment_id else f"run #{run.run.number} ({run.run.lane})"
            for run in runs
        )

    matching_sources = (
        source
        for source in sources
        if number in (None, source.run.number) and arguments.experiment in (None, source.experiment_id)
    )
    if (source := next(matching_sources, None)) is None:
        name = f"experiment {arguments.experiment}" if arguments.experiment else f"run #{number}"
        hint = f"They contain {describe_runs(sources)}."
        raise InputError(Diagnostic(_COMMAND_LOCATION, f"the archives do not contain {name}", hint))
    other_sources = [other for other in sources if other is not source]
    is_selected = _create_trial_filter(source, cases, arguments)
    if arguments.web:
        open_viewer(get_user_cache_directory(), [source, *other_sources], is_selected, arguments)
        return
    _print_run(source, is_selected, arguments, in_full=bool(cases))
    if other_sources:
        notice = f"The archives also contain {describe_runs(other_sources)}: name one, or add --web for all."
        print(escape_control_characters(notice), file=sys.stderr)


def _show_stored_run(number: int | None, cases: list[str], arguments: Namespace) -> None:
    project = Project.discover_from(Path.cwd())
    state = project.state_directory
    if arguments.experiment:
        state, number = state / EXPERIMENTS_DIRECTORY, find_experiment(project, arguments.experiment).number
    if not state.is_dir():
        raise create_missing_run_error(_COMMAND_LOCATION, number)
    with Store(state, allow_read_only=True) as store:
        source = _read_run(store, number, arguments.experiment)
        is_selected = _create_trial_filter(source, cases, arguments)
        if not arguments.web:
            _print_run(source, is_selected, arguments, in_full=bool(cases))
            return
        numbers = [_parse_run_number(text) for entry in arguments.compare or () for text in entry.split(",")]
        if not (numbers or arguments.experiment):
            nearby_runs = store.list_runs(limit=2 * _NEARBY_RUN_COUNT, before=source.run.number + _NEARBY_RUN_COUNT)
            numbers = choose_compared_runs(source.run, (stored.summary for stored in nearby_runs))
        other_sources = [_read_run(store, other) for other in sorted({*numbers} - {source.run.number}, reverse=True)]
        open_viewer(project.state_directory, [source, *other_sources], is_selected, arguments)


def _read_run(store: Store, number: int | None, experiment_id: str | None = None) -> RunTranscripts:
    if (source := read_stored_run(store, number, experiment_id)) is None:
        raise create_missing_run_error(_COMMAND_LOCATION, number)
    return source


def _create_trial_filter(
    source: RunTranscripts, cases: list[str], arguments: Namespace
) -> Callable[[TrialResult], bool]:
    """Return a predicate for `cases` and `--candidate`. Raises `InputError` for a name that is not in `source`."""
    if not (cases or arguments.candidate):
        return lambda _: True
    case_selector, candidate_selector = Selector(cases, globs=True), Selector(arguments.candidate or [], globs=False)

    def is_selected(trial: TrialResult) -> bool:
        # `&` and `|` evaluate both sides, so that each selector records its matches.
        return candidate_selector.matches(trial.candidate) & (
            case_selector.matches_case(trial.suite, trial.scenario, trial.row)
            | case_selector.matches(trial.name, f"{trial.suite}::{trial.name}")
        )

    for trial in source.results.values():
        is_selected(trial)
    run, diagnostics = source.run, DiagnosticCollector()
    for selector, infos in ((case_selector, run.scenarios), (candidate_selector, run.candidates)):
        for name in selector.get_unmatched_patterns():
            diagnostics.add(
                _COMMAND_LOCATION,
                f"run #{run.number} has no attempt of '{name}'",
                suggest_name(name, (info.id for info in infos)),
            )
    diagnostics.raise_if_any()
    return is_selected


def _print_run(
    source: RunTranscripts, is_selected: Callable[[TrialResult], bool], arguments: Namespace, *, in_full: bool
) -> None:
    run = source.run
    trial_indexes = [
        index
        for index, trial in source.results.items()
        if (in_full or trial.outcome in ("fail", "infra") or trial.gate_status) and is_selected(trial)
    ]
    displayed_indexes = trial_indexes[: arguments.limit or _DEFAULT_TRIAL_LIMIT]
    explained = [
        (source.results[index], source.load_transcript(index) if is_private_output_allowed() else None)
        for index in displayed_indexes
    ]
    is_pruned = any(source.load_encoded_transcript(index) == PRUNED_TRANSCRIPT for index in displayed_indexes)
    if arguments.json:
        trials = [{"result": result, "transcript": transcript} for result, transcript in explained]
        document = {"run": run, "matched": len(trial_indexes), "trials": trials}
        sys.stdout.buffer.write(to_json(document | {"pruned": True} if is_pruned else document) + b"\n")
        return
    lines = [] if source.experiment_id else [formatting.format_run_header(run, None), ""]
    lines += _format_trials(run, explained, len(trial_indexes), arguments, in_full=in_full, is_pruned=is_pruned)
    if not (in_full or source.experiment_id) and (reported_results := source.load_reported_results()):
        candidate_selector = Selector(arguments.candidate or [], globs=False)
        lines += format_overview(
            reported_results, [info.id for info in run.candidates if candidate_selector.matches(info.id)]
        )
    print("\n".join(colorize_labels(lines, color=should_use_color(sys.stdout))).rstrip() or "No trial failed.")


def _format_trials(
    run: RunSummary,
    explained: list[TrialWithTranscript],
    matched_count: int,
    arguments: Namespace,
    *,
    in_full: bool,
    is_pruned: bool,
) -> list[str]:
    lines = []
    for trial, transcript in explained:
        lines += [*explain_trial(trial, transcript, run, verbose=in_full), ""]
    if matched_count > len(explained):
        lines += [f"{matched_count - len(explained):,} more: raise --limit, or name a case.", ""]
    if is_pruned:
        lines += ["These transcripts were deleted by `evallanes prune`. The results are kept.", ""]
    elif any(transcript is None for _, transcript in explained):
        hint = " Read its archive with `evallanes show --archive FILE --identity KEY`." if run.has_archive else ""
        lines += [f"When CI is set, prompts and answers are not stored or printed.{hint}", ""]
    elif explained and not in_full:
        options = [f"--{name}={path}" for name in ("archive", "identity") for path in getattr(arguments, name) or ()]
        command = escape_control_characters(shlex.join(["evallanes", "show", "CASE", *options]))
        lines += [f"`{command}` prints a trial's full transcript.", ""]
    return lines
