"""Matches path arguments and the candidate, case and fault selectors against a project's suites."""

from collections.abc import Sequence
from copy import replace
from pathlib import Path

from evallanes.common.errors import DiagnosticCollector, SourceLocation, suggest_name
from evallanes.config.discovery import discover_suite_files
from evallanes.config.lane import ChaosSettings
from evallanes.config.project import TASK_FILE, Project
from evallanes.config.selector import Selector
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.options import resolve_faults
from evallanes.planning.plan import Plan, TrialGroup
from evallanes.planning.tag_selection import TagSelector


def find_suite_files(
    plan: Plan, paths: Sequence[Path], diagnostics: DiagnosticCollector, allow_empty: bool
) -> list[Path]:
    """Return the suite files of `paths`. A file always runs; a directory gives only the suites that the lane lists."""
    project, lane = plan.project, plan.lane
    initial_error_count = len(diagnostics.items)
    files = discover_suite_files(project, paths or project.get_lane_paths(lane), diagnostics)
    if paths and lane.suites:
        explicit_paths = [path for path in paths if path.is_file() or (path / TASK_FILE).is_file()]
        lane_paths = [project.root / name for name in lane.suites]
        allowed_files = set(discover_suite_files(project, [*explicit_paths, *lane_paths], diagnostics))
        files = [path for path in files if path in allowed_files]
    if allow_empty:
        return [path for path in files if path.suffix != ".py"]
    if not files and len(diagnostics.items) == initial_error_count:
        location = SourceLocation(project.get_text_file(paths[0].absolute()).name if paths else "evals")
        diagnostics.add(location, "there is no suite here for this lane", "Write a YAML file with 'scenarios'.")
    return files


def covers_project(project: Project, paths: Sequence[Path]) -> bool:
    """Return whether `paths` is empty or contains the project's evals/ directory."""
    return not paths or any(project.evals_directory.is_relative_to(path.resolve()) for path in paths)


def list_lane_files(plan: Plan) -> tuple[list[Path], list[Path]]:
    """Return all suite files of the lane, and the YAML files among them that `plan` has not loaded."""
    # A missing file is an error only for a run without path arguments, so these diagnostics are discarded.
    files = discover_suite_files(plan.project, plan.project.get_lane_paths(plan.lane), DiagnosticCollector())
    loaded_files = {suite.path for suite in plan.suites}
    return files, [path for path in files if path not in loaded_files and path.suffix != ".py"]


def match_groups(plan: Plan, lane_node: Node, prefix: str, diagnostics: DiagnosticCollector) -> list[TrialGroup]:
    """Return a group for each scenario of `plan.suites` that the selectors match, and report unmatched selectors."""
    options, lane, suites = plan.options, plan.lane, plan.suites
    candidate_ids = list(dict.fromkeys(name for suite in suites for name in suite.candidate_set.locations))
    candidate_selector = Selector(options.candidate or lane.candidates or (), globs=False)
    case_selector = Selector(options.case or lane.cases or (), globs=True)
    selected_ids = {name for suite in suites for name in suite.candidate_set.select_ids(candidate_selector)}
    faults = _select_faults(plan, lane_node, prefix, diagnostics)
    tag_selector = TagSelector(options.tag)
    if options.tag and not diagnostics.items:  # The scenario that has a tag may have failed to load.
        tag_selector.report_unknown_tags(suites, SourceLocation(f"{prefix}tag"), diagnostics)
    groups = []
    for suite in suites:
        for scenario in suite.scenarios:
            row_names = scenario.dataset.names if scenario.dataset else None
            rows = case_selector.select_rows(suite.name, scenario.settings.id, row_names)
            if options.tag:
                rows = [index for index in rows if tag_selector.matches(scenario.get_marks(index).tags)]
            candidates = tuple(
                candidate for candidate in suite.get_candidates(scenario) if candidate.id in selected_ids
            )
            repeats = options.repeats or scenario.settings.repeats or suite.settings.repeats or lane.repeats
            if rows and candidates:
                immutable_rows = rows if isinstance(rows, range) else tuple(rows)
                groups.append(TrialGroup(suite, scenario, immutable_rows, repeats, candidates, faults=faults))

    if candidate_ids:
        location = (
            SourceLocation(f"{prefix}candidate") if options.candidate else lane_node.get_child("candidates").location
        )
        for name in candidate_selector.get_unmatched_patterns():
            diagnostics.add(location, f"unknown candidate '{name}'", suggest_name(name, candidate_ids))
    if scenario_ids := [name for suite in suites for name in suite.scenario_ids]:
        location = SourceLocation(f"{prefix}case") if options.case else lane_node.get_child("cases").location
        for pattern in case_selector.get_unmatched_patterns():
            diagnostics.add(location, f"no scenario or row matches '{pattern}'", suggest_name(pattern, scenario_ids))
    if not groups and not diagnostics.items:
        option, hint = (
            ("tag", "Choose other tags.") if options.tag else ("candidate", "Choose other candidates or cases.")
        )
        diagnostics.add(SourceLocation(prefix + option), "the selection matches no trial", hint)
    return groups


def remove_skipped_cases(groups: list[TrialGroup], diagnostics: DiagnosticCollector) -> list[TrialGroup]:
    """Return `groups` without the cases that have `skip`, and report if no case remains."""
    remaining_groups = [
        replace(group, rows=rows)
        for group in groups
        if (rows := tuple(index for index in group.rows if not group.scenario.get_marks(index).skip))
    ]
    if groups and not remaining_groups:
        diagnostics.add(groups[0].scenario.node.location, "every selected case is skipped", "Remove `skip`.")
    return remaining_groups


def _select_faults(
    plan: Plan, lane_node: Node, prefix: str, diagnostics: DiagnosticCollector
) -> tuple[str | None, ...]:
    options, lane = plan.options, plan.lane
    option_location = SourceLocation(f"{prefix}fault")
    if not options.lane.injects_faults:
        if options.fault:
            diagnostics.add(option_location, "faults need the chaos lane", f"Add {prefix}lane chaos.")
        for key in sorted(lane.model_fields_set & ChaosSettings.model_fields.keys()):
            hint = "Move it to lanes/chaos.yaml."
            diagnostics.add(lane_node.get_child(key).location, f"'{key}' is for the chaos lane", hint)
        return (None,)
    lane_faults = {
        name: lane_node.get_descendant(["faults", index]).location for index, name in enumerate(lane.faults or ())
    }
    option_faults = {name.strip(): option_location for value in options.fault for name in value.split(",")}
    return tuple(resolve_faults(option_faults, lane_faults, diagnostics))
