"""Validates a project's suites, candidates, credentials, sandboxes and solutions."""

import asyncio
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticCollector,
    InputError,
    SourceLocation,
    build_unset_variable_diagnostic,
)
from evallanes.config.discovery import discover_python_test_files
from evallanes.config.project import Project
from evallanes.config.selector import Selector
from evallanes.config.suite import Suite
from evallanes.execution.python_scenario import PythonScenario
from evallanes.gateway.redaction import SecretRedactor
from evallanes.loading.candidate import CandidateSet, load_shared_candidates
from evallanes.loading.candidate_expansion import list_selector_names
from evallanes.loading.suite import LoadedSuite
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.builder import PlanBuilder, build_unchecked_plan
from evallanes.planning.plan import Plan
from evallanes.results.validation import ValidatedScenario, ValidationCategory, ValidationDiagnostic, ValidationReport
from evallanes.validation.candidates import (
    CandidateUnderCheck,
    check_program,
    check_route,
    check_sandboxes,
    iter_candidates,
)
from evallanes.validation.categories import CategorizedDiagnostics
from evallanes.validation.dry_run import DryRunResult, SelectedScenario, execute_dry_run, verify_solution

_TEST_NAME_PATTERN = re.compile(r"^\s*(?:async )?def (test\w{0,190})\(", re.MULTILINE)
_PYTHON_SUITE_NOTE = "is in Python: check its file with `pytest --collect-only --eval-lane LANE`"


def build_stub_suites(plan: Plan, diagnostics: DiagnosticCollector) -> list[LoadedSuite]:
    """Return a stub for each Python suite, so that its candidates are validated and a lane may name it."""
    project, suites = plan.project, []
    candidate_set = load_shared_candidates(project, diagnostics)
    for path in discover_python_test_files(project, []):
        with diagnostics.collect_errors():
            test_names = _TEST_NAME_PATTERN.findall(project.get_text_file(path).read_text())
            suite = build_stub_suite(path, test_names, candidate_set, plan, diagnostics)
            if suite.scenarios:
                suite.scenarios[0].notes.append(_PYTHON_SUITE_NOTE)
            suites.append(suite)
    return suites


def build_stub_suite(
    path: Path, test_names: Iterable[str], candidate_set: CandidateSet, plan: Plan, diagnostics: DiagnosticCollector
) -> LoadedSuite:
    """Return a suite for `path` with an empty scenario for each of `test_names`. It cannot be run."""
    names, location = list(dict.fromkeys(test_names)), SourceLocation(plan.project.get_text_file(path).name)
    nodes = [Node({"id": name, "prompt": "?"}, location) for name in names]
    scenarios = [PythonScenario(node, path, plan.resources, plan.row_spool, diagnostics) for node in nodes]
    settings = Suite.model_construct(scenarios=names)
    return LoadedSuite(plan.project.get_suite_name(path), path, settings, candidate_set, [*scenarios], names)


@dataclass(slots=True)
class ValidationResult:
    """The public validation report, with its private details."""

    report: ValidationReport
    details: list[str]
    """Private: one for each of `report.problems`."""
    dry_run: DryRunResult | None
    """Private: the real trial, if there was one."""


async def validate_project(
    project: Project,
    candidate: str | None = None,
    *,
    suites: Sequence[Path] = (),
    case: str | None = None,
    lane: str = "live",
    max_cost: str | None = None,
) -> ValidationResult:
    """Validate `project`, or only `candidate` and `suites`, for `lane`. Input errors are reported, not raised.

    With `case`, and if nothing else failed, runs one real trial under `max_cost`. Nothing else spends money.
    """
    flags = {
        "lane": lane,
        "candidate": None if candidate is None else [candidate],
        "case": None if case is None else [case],
        "max-cost": max_cost,
    }
    collector, diagnostics = DiagnosticCollector(), CategorizedDiagnostics()
    suite_loader = build_stub_suites if discover_python_test_files(project, suites) else None
    with build_unchecked_plan(project, suites, flags, collector, load_extra_suites=suite_loader) as plan:
        candidate_selector = Selector(plan.options.candidate or plan.lane.candidates or (), globs=False)
        candidates = [
            entry for entry in iter_candidates(plan) if candidate_selector.matches(*list_selector_names(entry.node))
        ]
        scenarios = list(_iter_selected_scenarios(plan))
        for diagnostic in collector.items:
            diagnostics.add(_categorize_diagnostic(diagnostic, project, scenarios), diagnostic)
        secrets = await _check_candidates(plan, candidates, scenarios, diagnostics)
        redact = SecretRedactor([*secrets, *_check_judges(scenarios, diagnostics)])
        await _check_scenarios(plan, candidates, scenarios, diagnostics)
        dry_run = await _run_first_trial(plan, diagnostics) if case is not None and not diagnostics.categories else None
    categorized = diagnostics.list_by_category()
    trial = dry_run.trials[0] if dry_run else None
    if trial:
        trial.published_answer = None
    report = ValidationReport(
        version=1,
        ok=not categorized and (trial is None or trial.outcome == "pass"),
        lane=plan.options.lane,
        problems=[
            ValidationDiagnostic(
                category,
                diagnostic.location.file,
                diagnostic.location.line,
                redact(diagnostic.message),
                redact(diagnostic.hint),
            )
            for category, diagnostic in categorized
        ],
        digests=_collect_digests(candidates),
        candidates=[entry.report_entry for entry in candidates],
        scenarios=[
            selected.report_entry
            for selected in scenarios
            if selected.report_entry.notes or selected.scenario.has_solution
        ],
        trial=trial,
    )
    return ValidationResult(report, [redact(diagnostic.private) for _, diagnostic in categorized], dry_run)


def _iter_selected_scenarios(plan: Plan) -> Iterator[SelectedScenario]:
    """Yield the selected scenarios from the suites. One whose candidates are all invalid has no trial group."""
    cases = Selector(plan.options.case or plan.lane.cases or (), globs=True)
    for suite in plan.suites:
        for scenario in suite.scenarios:
            name = scenario.settings.id
            rows = cases.select_rows(suite.name, name, scenario.dataset.names if scenario.dataset else None)
            if rows := [index for index in rows if not scenario.get_marks(index).skip]:
                yield SelectedScenario(suite, scenario, rows, ValidatedScenario(suite.name, name, scenario.notes, 0))


def _categorize_diagnostic(
    diagnostic: Diagnostic, project: Project, scenarios: list[SelectedScenario]
) -> ValidationCategory:
    """Return "manifest" for suites, candidates, the lane and options, and "files" for the files they reference."""
    path = project.root / diagnostic.location.file
    is_data_file = any(
        path != selected.suite.path and not selected.scenario.files.isdisjoint((path, *path.parents))
        for selected in scenarios
    )
    if diagnostic.code is DiagnosticCode.UNKNOWN_PRICE:
        return "prices"
    return "files" if is_data_file or diagnostic.code is DiagnosticCode.UNREADABLE_FILE else "manifest"


def _is_assigned_to(candidate: CandidateUnderCheck, selected: SelectedScenario) -> bool:
    name, allowed_ids = candidate.settings.id, selected.scenario.settings.candidates
    location = selected.suite.candidate_set.locations.get(name)
    return (
        location is not None
        and location.file == candidate.node.location.file
        and (allowed_ids is None or name in allowed_ids)
    )


async def _check_candidates(
    plan: Plan,
    candidates: list[CandidateUnderCheck],
    scenarios: list[SelectedScenario],
    diagnostics: CategorizedDiagnostics,
) -> list[str]:
    """Check the route, sandbox and program of each of `candidates`, and return their secrets."""
    is_live = plan.options.lane.is_live
    secrets = [secret for candidate in candidates if candidate.agent for secret in candidate.agent.get_secrets()]
    for candidate in candidates:
        secrets += check_route(candidate, diagnostics if is_live else CategorizedDiagnostics())
    candidate_scenarios = [
        (candidate, [selected.scenario for selected in scenarios if _is_assigned_to(candidate, selected)])
        for candidate in candidates
    ]
    await check_sandboxes(plan, candidate_scenarios, diagnostics)
    semaphore = asyncio.Semaphore(os.cpu_count() or 1)

    async def inspect_candidate(candidate: CandidateUnderCheck) -> None:
        async with semaphore:
            await check_program(candidate, diagnostics, is_live=is_live)

    await asyncio.gather(*map(inspect_candidate, candidates))
    return secrets


def _check_judges(scenarios: list[SelectedScenario], diagnostics: CategorizedDiagnostics) -> Iterator[str]:
    """Yield the judges' secrets. Reports each unset environment variable once, at the first check that needs it."""
    missing: dict[str, SourceLocation] = {}
    for judge in (judge for selected in scenarios for judge in selected.scenario.model_graded_expectations):
        for route in filter(None, (model.route for model in judge.models)):
            yield from route.secrets
            for name in route.missing_variables:
                missing.setdefault(name, judge.location)
    for name, location in missing.items():
        diagnostics.add("credentials", build_unset_variable_diagnostic(location, name, "the judge's"))
    for user in filter(None, (selected.scenario.user for selected in scenarios)):
        yield from user.model.route.secrets if user.model.route else ()
        for name in (name for name in user.model.missing_variables if name not in missing):
            missing[name] = user.location
            diagnostics.add("credentials", build_unset_variable_diagnostic(user.location, name, "the simulated user's"))


async def _check_scenarios(
    plan: Plan,
    candidates: list[CandidateUnderCheck],
    scenarios: list[SelectedScenario],
    diagnostics: CategorizedDiagnostics,
) -> None:
    """Check each scenario's environment variables, and verify its solution if its files are valid."""
    invalid_paths = [
        plan.project.root / diagnostic.location.file
        for diagnostic, category in diagnostics.categories.items()
        if category in ("manifest", "files")
    ]
    for selected in scenarios:
        scenario = selected.scenario
        unset_names = scenario.list_unset_variables(os.environ)
        for name in unset_names:
            location = scenario.node.get_child("task_env").location
            diagnostics.add("credentials", build_unset_variable_diagnostic(location, name))
        is_valid = not unset_names and all(scenario.files.isdisjoint((path, *path.parents)) for path in invalid_paths)
        if scenario.has_solution and is_valid:
            # A solution runs outside a sandbox only where every candidate's work would.
            backends = {candidate.settings.sandbox for candidate in candidates if _is_assigned_to(candidate, selected)}
            backend = backends.pop() if len(backends) == 1 and not scenario.needs_docker else "auto"
            await verify_solution(plan, selected, backend, diagnostics)


async def _run_first_trial(plan: Plan, diagnostics: CategorizedDiagnostics) -> DryRunResult | None:
    plan = PlanBuilder.from_plan(plan).narrow(plan.positions[:1]).build()
    if isinstance(plan.groups[0].scenario, PythonScenario):
        hint = "Name a YAML scenario, or use `evallanes run` with --case and --limit 1."
        diagnostics.add("manifest", Diagnostic(SourceLocation("--case"), "only pytest can run a Python scenario", hint))
        return None
    try:
        return await execute_dry_run(plan)
    except InputError as error:
        diagnostics.add("sandbox", *error.diagnostics)
        return None


def _collect_digests(candidates: list[CandidateUnderCheck]) -> dict[str, str]:
    digests: dict[str, str] = {}
    for entry in (candidate.report_entry for candidate in candidates):
        if entry.digest and digests.setdefault(entry.id, entry.digest) != entry.digest:
            digests[f"{entry.file}::{entry.id}"] = entry.digest
    return digests
