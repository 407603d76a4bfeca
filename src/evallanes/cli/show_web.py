"""`evallanes show --web`: selects the runs and trials of the transcript viewer, writes it and opens it."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
lazy import webbrowser

from evallanes.common.errors import Diagnostic, InputError, SourceLocation, suggest_name
from evallanes.common.text import escape_control_characters, format_count
from evallanes.history.run_transcripts import RunTranscripts
from evallanes.reporting.transcript_viewer.data_files import ViewerRun, group_by_case
from evallanes.reporting.transcript_viewer.writer import write_viewer
from evallanes.reporting.viewer_command import get_trial_id
from evallanes.results.run import RunSummary
from evallanes.results.trial import TrialResult
from evallanes.store.transcripts import PRUNED_TRANSCRIPT

MAX_DEFAULT_COMPARED_RUNS = 5
MAX_DEFAULT_COMPARED_TRIALS = 10_000
"""The first run to compare with is included whatever its size."""


def choose_compared_runs(run: RunSummary, stored_runs: Iterable[RunSummary]) -> list[int]:
    """Return the numbers of the `stored_runs` nearest to `run` that share a scenario with it, its own lane first."""
    scenarios = {(scenario.suite, scenario.id) for scenario in run.scenarios}
    related_runs = [
        other
        for other in stored_runs
        if other.number != run.number and any((info.suite, info.id) in scenarios for info in other.scenarios)
    ]
    related_runs.sort(key=lambda other: (other.lane != run.lane, abs(other.number - run.number), other.number))
    numbers: list[int] = []
    trial_count = 0
    for other in related_runs[:MAX_DEFAULT_COMPARED_RUNS]:
        if not numbers or trial_count + other.planned <= MAX_DEFAULT_COMPARED_TRIALS:
            numbers.append(other.number)
            trial_count += other.planned
    return numbers


def get_user_cache_directory() -> Path:
    """Return the parent of an archive's viewer. A new .evallanes/ would make its directory a project."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "evallanes"


def open_viewer(
    parent: Path,
    sources: Sequence[RunTranscripts],
    is_selected: Callable[[TrialResult], bool],
    arguments: Namespace,
) -> None:
    """Write the selected trials of `sources` to a viewer in `parent`. The first is shown, and the others compared."""
    source, *other_sources = sources
    results = {index: trial for index, trial in source.results.items() if is_selected(trial)}
    initial_index = None if arguments.open is None else _find_trial(results, arguments.open, _get_run_name(source))
    cases = group_by_case(results)
    included_cases = cases
    if arguments.limit and arguments.limit < len(cases):
        included_cases = sorted(cases, key=lambda case: initial_index not in case)[: arguments.limit]
        results = {index: results[index] for case in included_cases for index in case}
    runs = [_build_viewer_run(source, results)]
    case_keys = {(trial.suite, trial.scenario, trial.row) for trial in results.values()}
    for other in other_sources:
        other_results = {
            index: trial
            for index, trial in other.results.items()
            if is_selected(trial) and (included_cases is cases or (trial.suite, trial.scenario, trial.row) in case_keys)
        }
        if other_results:
            runs.append(_build_viewer_run(other, other_results))
    heading = f"{len(included_cases):,} of {format_count(len(cases), 'case')} of {runs[0].name}"
    omissions = [] if included_cases is cases else [f"Only {heading}. Omit --limit for all."]
    if arguments.case or arguments.names or arguments.candidate:
        omissions.append("Only the cases and candidates that the command named.")
    if not source.experiment_id and (unstarted_count := source.run.planned - len(source.results)) > 0:
        omissions.append(f"{format_count(unstarted_count, 'trial')} of {runs[0].name} had no attempt.")
    is_pruned = results and source.load_encoded_transcript(next(iter(results))) == PRUNED_TRANSCRIPT
    pruned_notes = [f"The transcripts of {runs[0].name} were deleted by evallanes prune."] if is_pruned else []
    omissions += pruned_notes
    initial_trial = None if initial_index is None else get_trial_id(results[initial_index])
    page = write_viewer(parent, runs, initial_trial=initial_trial, limit_note=" ".join(omissions))
    lines = [f"{heading}: {page if arguments.archive else os.path.relpath(page)}", *pruned_notes]
    if other_names := ", ".join(run.name for run in runs[1:]):
        hint = "" if arguments.compare or arguments.archive else " Choose others with --compare RUN."
        lines.append(f"Also included, for comparison: {other_names}.{hint}")
    lines.append("It contains prompts and answers: do not publish it.")
    print(*map(escape_control_characters, lines), sep="\n")
    if sys.stdout.isatty():
        webbrowser.open(page.as_uri())


def _get_run_name(source: RunTranscripts) -> str:
    return f"experiment {source.experiment_id}" if source.experiment_id else f"run #{source.run.number}"


def _build_viewer_run(source: RunTranscripts, results: Mapping[int, TrialResult]) -> ViewerRun:
    return ViewerRun(source.run, _get_run_name(source), results, source.load_encoded_transcript)


def _find_trial(results: Mapping[int, TrialResult], name: str, run_name: str) -> int:
    """Return the index of the trial `name`, which may omit the suite."""
    indexes = {trial.name: index for index, trial in reversed(list(results.items()))}
    indexes |= {get_trial_id(trial): index for index, trial in results.items()}
    if name not in indexes:
        hint = suggest_name(name, map(get_trial_id, results.values()))
        raise InputError(Diagnostic(SourceLocation("--open"), f"{run_name} has no attempt of '{name}'", hint))
    return indexes[name]
