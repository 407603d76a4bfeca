"""Builds one suite for each file of tests that take `eval_agent`."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from evallanes.common.errors import DiagnosticCollector, SourceLocation, suggest_name
from evallanes.config.suite import Suite
from evallanes.loading.candidate import CandidateSet, load_shared_candidates
from evallanes.loading.scenario import LoadedScenario
from evallanes.loading.suite import LoadedSuite
from evallanes.planning.plan import Plan
from evallanes.pytest_plugin.definitions import MARKER, UNNAMED_ID_PREFIX
from evallanes.pytest_plugin.function_scenario import FunctionScenario
from evallanes.validation.project import build_stub_suite

_YAML_ONLY_KEY_HINTS = {
    "id": "The function's name is its id.",
    "prompt": "Call eval_agent.say.",
    "input": "Pass it to eval_agent.say.",
    "messages": "Pass the list to eval_agent.say.",
    "steps": "Call eval_agent.say and the other steps.",
    "dataset": "Use pytest.mark.parametrize.",
    "task": "Name the task in a YAML suite.",
    "solution": "Write this scenario in YAML.",
}
_Cases = dict[str | None, pytest.Function]


def build_python_suites(
    functions: Iterable[pytest.Function],
    skipped_modules: dict[Path, list[str]],
    plan: Plan,
    diagnostics: DiagnosticCollector,
) -> list[LoadedSuite]:
    """Return the suites of `functions` and `skipped_modules`, the test names of each module skipped at import."""
    by_file: dict[Path, list[pytest.Function]] = defaultdict(list)
    for function in functions:
        by_file[function.path].append(function)
    candidate_set, suites = _get_shared_candidates(plan, diagnostics), []
    for path, file_functions in sorted(by_file.items()):
        name, location = plan.project.get_suite_name(path), SourceLocation(plan.project.get_text_file(path).name, 1)
        if not candidate_set.locations:
            diagnostics.add(location, "there are no candidates", "List them in evals/candidates.yaml.")
        for conflicting_suite in (suite for suite in plan.suites if suite.name == name):
            diagnostics.add(
                location, f"{conflicting_suite.path.name} is also the suite '{name}'", "Rename one of them."
            )
        scenarios = list(_build_scenarios(file_functions, candidate_set, plan, diagnostics))
        ids = [scenario.settings.id for scenario in scenarios]
        suites.append(LoadedSuite(name, path, Suite.model_construct(scenarios=ids), candidate_set, scenarios, ids))
    suites += (
        build_stub_suite(path, names, candidate_set, plan, diagnostics) for path, names in skipped_modules.items()
    )
    return suites


def _get_shared_candidates(plan: Plan, diagnostics: DiagnosticCollector) -> CandidateSet:
    """Return the shared candidates, reusing the YAML suites' objects so that each has one route and worker pool."""
    if not plan.suites:
        return load_shared_candidates(plan.project, diagnostics)
    files, candidate_set = plan.project.find_candidate_files(), plan.suites[0].candidate_set
    names = {plan.project.get_text_file(path).name for path in files}
    return CandidateSet(
        {name: location for name, location in candidate_set.locations.items() if location.file in names},
        [candidate for candidate in candidate_set.loaded if candidate.path in files],
    )


def _build_scenarios(
    functions: list[pytest.Function], candidate_set: CandidateSet, plan: Plan, diagnostics: DiagnosticCollector
) -> Iterator[LoadedScenario]:
    for name, cases in _group_by_test(functions).items():
        first = next(iter(cases.values()))
        location = SourceLocation(plan.project.get_text_file(first.path).name, (first.location[1] or 0) + 1)
        if "subtests" in first.fixturenames:
            diagnostics.add(location, "subtests would publish the agent's output", "Use pytest.mark.parametrize.")
        settings = {row: _read_marker_keys(function, location, diagnostics) for row, function in cases.items()}
        first_keys = next(iter(settings.values()))
        if all(keys == first_keys for keys in settings.values()):
            variants = [(first_keys | {"id": name}, cases)]
        else:
            variants = [(keys | {"id": f"{name}/{row}"}, {None: cases[row]}) for row, keys in settings.items()]
        for keys, variant_cases in variants:
            with diagnostics.collect_errors():
                scenario = FunctionScenario(keys, variant_cases, location, plan, diagnostics)
                for unknown_id in (
                    name for name in scenario.settings.candidates or () if name not in candidate_set.locations
                ):
                    diagnostics.add(
                        location, f"unknown candidate '{unknown_id}'", suggest_name(unknown_id, candidate_set.locations)
                    )
                yield scenario


def _group_by_test(functions: list[pytest.Function]) -> dict[str, _Cases]:
    """Group `functions` by test. A case is named by its explicit id, else its index: its values may be prompts."""
    tests: dict[str, _Cases] = defaultdict(dict)
    for function in functions:
        classes = [node.name for node in function.listchain() if isinstance(node, pytest.Class)]
        cases = tests["::".join([*classes, function.originalname])]
        row = function.callspec.id if hasattr(function, "callspec") else None
        if row is not None and (not row or UNNAMED_ID_PREFIX in row):
            row = str(len(cases) + 1)
        while row in cases:
            row = f"{row}_"
        cases[row] = function
    return tests


def _read_marker_keys(
    function: pytest.Function, location: SourceLocation, diagnostics: DiagnosticCollector
) -> dict[str, Any]:
    """Merge the marker keys of `function`. The precedence is case, function, class, module."""
    keys: dict[str, Any] = {}
    for mark in (mark for node in function.listchain() for mark in node.own_markers if mark.name == MARKER):
        if mark.args:
            diagnostics.add(location, f"{MARKER} takes only keywords", "Write it like script=[...].")
        keys |= mark.kwargs
    for key in sorted(keys.keys() & _YAML_ONLY_KEY_HINTS.keys()):
        diagnostics.add(location, f"'{key}' is not supported by {MARKER}", _YAML_ONLY_KEY_HINTS[key])
        del keys[key]
    for key, value in list(keys.items()):
        try:
            json.dumps(value, sort_keys=True)
        except TypeError, ValueError:
            diagnostics.add(location, f"'{key}' is not plain data", "Give a tool its function with eval_agent.on_call.")
            del keys[key]
    return keys
