"""Loads suite files, collecting every diagnostic."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evallanes.checks.base import SharedResources
from evallanes.common.errors import DiagnosticCollector, SourceLocation, suggest_name
from evallanes.config.base import parse_valid_keys
from evallanes.config.project import Project
from evallanes.config.suite import Suite
from evallanes.loading.candidate import CandidateSet, LoadedCandidate, load_shared_candidates, register_id
from evallanes.loading.defaults import apply_defaults, load_defaults
from evallanes.loading.includes import list_scenario_files
from evallanes.loading.scenario import LoadedScenario
from evallanes.parsing.dataset import RowSpool
from evallanes.parsing.yaml_loader import Node
lazy from evallanes.loading.harbor import HarborTask, load_tasks


@dataclass(slots=True)
class LoadedSuite:
    """A suite with its candidates and scenarios."""

    name: str
    path: Path
    settings: Suite
    candidate_set: CandidateSet
    scenarios: list[LoadedScenario]
    scenario_ids: list[str]
    """The ids of all scenarios, including invalid ones."""

    def get_candidates(self, scenario: LoadedScenario) -> list[LoadedCandidate]:
        """Return the loaded candidates that `scenario` allows."""
        allowed_ids = scenario.settings.candidates
        return [
            candidate for candidate in self.candidate_set.loaded if allowed_ids is None or candidate.id in allowed_ids
        ]


def load_suites(
    paths: list[Path], resources: SharedResources, row_spool: RowSpool, diagnostics: DiagnosticCollector
) -> list[LoadedSuite]:
    """Load the suites at `paths`. A suite that cannot be loaded is reported and omitted."""
    initial_error_count = len(diagnostics.items)
    shared_candidates = load_shared_candidates(resources.project, diagnostics)
    are_shared_candidates_valid = len(diagnostics.items) == initial_error_count
    suites: dict[str, LoadedSuite] = {}
    for path in paths:
        with diagnostics.collect_errors():
            suite = _load_suite(path, shared_candidates, resources, row_spool, diagnostics)
            location = SourceLocation(resources.project.get_text_file(path).name, 1)
            if not suite.candidate_set.locations and not suite.settings.candidates and are_shared_candidates_valid:
                diagnostics.add(
                    location, "there are no candidates", "List them under 'candidates' or in evals/candidates.yaml."
                )
            if (first_suite := suites.setdefault(suite.name, suite)) is not suite:
                diagnostics.add(
                    location, f"{first_suite.path.name} is also the suite '{suite.name}'", "Rename one of them."
                )
    return list(suites.values())


def _iter_scenario_entries(
    suite: Path, project: Project, diagnostics: DiagnosticCollector
) -> Iterator[tuple[Node, Path, HarborTask | None]]:
    defaults = load_defaults(project.load_document(suite), diagnostics)
    for path in list_scenario_files(suite, project, diagnostics):
        for entry in project.load_document(path).get_child("scenarios").list_items():
            node = apply_defaults(entry, defaults)
            if isinstance(task_pattern := node.get_child("task").value, str) and task_pattern:
                with diagnostics.collect_errors():
                    yield from ((task.node, path, task) for task in load_tasks(node, path.parent, project, diagnostics))
            else:
                yield node, path, None


def _load_suite(
    path: Path,
    shared_candidates: CandidateSet,
    resources: SharedResources,
    row_spool: RowSpool,
    diagnostics: DiagnosticCollector,
) -> LoadedSuite:
    project = resources.project
    document = project.load_document(path)
    if not isinstance(document.value, dict):
        hint = "Give it 'scenarios', name it as a suite's dataset, or move it out of evals/."
        raise project.get_text_file(path).create_input_error(document.location.line, "this file is not a suite", hint)
    settings = parse_valid_keys(Suite, document, diagnostics, {"scenarios": [None]})
    candidate_set = shared_candidates.copy_with_entries(document.get_child("candidates"), path, project, diagnostics)
    id_locations: dict[str, SourceLocation] = {}
    scenarios = []
    for node, source_path, task in _iter_scenario_entries(path, project, diagnostics):
        register_id(node, id_locations, diagnostics)
        with diagnostics.collect_errors():
            scenario = LoadedScenario(node, source_path, resources, row_spool, diagnostics, task)
            scenario.files.add(path)
            scenarios.append(scenario)
            for name in scenario.settings.candidates or ():
                if name not in candidate_set.locations:
                    diagnostics.add(
                        node.get_child("candidates").location,
                        f"unknown candidate '{name}'",
                        suggest_name(name, candidate_set.locations),
                    )
    return LoadedSuite(project.get_suite_name(path), path, settings, candidate_set, scenarios, list(id_locations))
