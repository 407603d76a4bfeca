"""Plans a regrade: a stored run's trials, in the current suites."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evallanes.common.errors import DiagnosticCollector, SourceLocation, suggest_name
from evallanes.config.discovery import discover_suite_files
from evallanes.config.project import Project
from evallanes.config.selector import Selector
from evallanes.history.stored_transcripts import StoredTranscripts, TrialKey, get_trial_key
from evallanes.loading.suite import LoadedSuite
from evallanes.planning.builder import PlanBuilder
from evallanes.planning.options import RunOptions
from evallanes.planning.plan import Plan, TrialGroup

COMMAND_LOCATION = SourceLocation("evallanes regrade")
_MAX_LISTED_TRIALS = 3


def plan_regrade(project: Project, answers: StoredTranscripts, flags: Mapping[str, Any]) -> tuple[Plan, list[str]]:
    """Return the plan for the stored trials that `flags` select, and a notice of those the suites no longer have."""
    diagnostics = DiagnosticCollector()
    options = RunOptions.from_flags({**flags, "lane": answers.run.lane}, "--", diagnostics)
    with PlanBuilder.from_options(project, options, diagnostics) as builder:
        selected_keys = _select_trial_keys(answers, options, diagnostics)
        builder.load_suites(_find_yaml_suites(project, answers, selected_keys, diagnostics))
        groups = _iter_trial_groups(builder.draft.suites, selected_keys)
        plan = builder.select_groups(
            groups, include=lambda trial: get_trial_key(trial.create_result(None)) in selected_keys
        ).build()
        if not plan.positions and not diagnostics.items:
            message = f"the suites no longer have any trial of run #{answers.run.number}"
            diagnostics.add(COMMAND_LOCATION, message, "Run them again.")
        diagnostics.raise_if_any()
    removed_keys = selected_keys - {get_trial_key(trial.create_result(None)) for trial in plan.iter_trials()}
    if not removed_keys:
        return plan, []
    names = sorted(answers.trials[key].name for key in removed_keys)
    if len(names) > _MAX_LISTED_TRIALS:
        names[_MAX_LISTED_TRIALS:] = ["..."]
    counts = f"{len(removed_keys):,} of {len(selected_keys):,}"
    return plan, [f"Omitted, because the suites no longer have them: {counts} ({', '.join(names)})."]


def _select_trial_keys(
    answers: StoredTranscripts, options: RunOptions, diagnostics: DiagnosticCollector
) -> set[TrialKey]:
    cases, candidates = Selector(options.case, globs=True), Selector(options.candidate, globs=False)
    run = answers.run
    # `&` does not short-circuit, so both selectors record which of their patterns matched.
    selected_keys = {key for key in answers.trials if cases.matches_case(*key[:3]) & candidates.matches(key[3])}
    for selector, entries in ((cases, run.scenarios), (candidates, run.candidates)):
        for name in selector.get_unmatched_patterns():
            hint = suggest_name(name, (entry.id for entry in entries))
            diagnostics.add(COMMAND_LOCATION, f"run #{run.number} has no '{name}'", hint)
    return selected_keys


def _find_yaml_suites(
    project: Project, answers: StoredTranscripts, selected_keys: set[TrialKey], diagnostics: DiagnosticCollector
) -> list[Path]:
    """Return the suite files of `selected_keys`, adding a diagnostic for each Python file."""
    scenario_keys = {key[:2] for key in selected_keys}
    scenarios = [scenario for scenario in answers.run.scenarios if (scenario.suite, scenario.id) in scenario_keys]
    yaml_paths = []
    for path in dict.fromkeys(project.root / scenario.suite_file for scenario in scenarios):
        if path.suffix == ".py":
            message = "a test's assertions need its agent, so it cannot be regraded"
            hint = "Run it again, or choose other scenarios with --case."
            diagnostics.add(SourceLocation(project.get_text_file(path).name), message, hint)
        else:
            yaml_paths.append(path)
    return discover_suite_files(project, yaml_paths, diagnostics)


def _iter_trial_groups(suites: Sequence[LoadedSuite], selected_keys: set[TrialKey]) -> Iterator[TrialGroup]:
    """Yield a group for each scenario in `suites` that still has a selected row and candidate."""
    repeats: dict[tuple[str, str], int] = {}
    for suite_name, scenario_id, _, _, repeat in selected_keys:
        repeats[suite_name, scenario_id] = max(repeat, repeats.get((suite_name, scenario_id), 0))
    row_keys, candidate_keys = {key[:3] for key in selected_keys}, {(*key[:2], key[3]) for key in selected_keys}
    for suite in suites:
        for scenario in suite.scenarios:
            scenario_key = suite.name, scenario.settings.id
            row_names = scenario.dataset.names if scenario.dataset else [None]
            row_indexes = tuple(index for index, name in enumerate(row_names) if (*scenario_key, name) in row_keys)
            candidates = tuple(
                candidate
                for candidate in suite.get_candidates(scenario)
                if (*scenario_key, candidate.id) in candidate_keys
            )
            if row_indexes and candidates:
                yield TrialGroup(suite, scenario, row_indexes, repeats[scenario_key], candidates)
