"""Loads and selects the scenarios for `evallanes judge`."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from evallanes.checks.base import SharedResources
from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticCollector,
    InputError,
    SourceLocation,
    suggest_name,
)
from evallanes.config.discovery import discover_suite_files
from evallanes.config.project import Project
from evallanes.config.selector import Selector
from evallanes.loading.scenario import LoadedScenario
from evallanes.loading.suite import LoadedSuite, load_suites
from evallanes.parsing.dataset import RowSpool


@contextmanager
def open_suites(
    project: Project, paths: Sequence[Path], diagnostics: DiagnosticCollector
) -> Iterator[list[LoadedSuite]]:
    """Yield the YAML suites of `project` under `paths`, allowing scenarios without checks. Raises `InputError`."""
    with closing(SharedResources(project)) as resources, closing(RowSpool()) as row_spool:
        files = [path for path in discover_suite_files(project, paths, diagnostics) if path.suffix != ".py"]
        suites = load_suites(files, resources, row_spool, diagnostics)
        diagnostics.items = [
            diagnostic for diagnostic in diagnostics.items if diagnostic.code is not DiagnosticCode.NO_CHECKS
        ]
        diagnostics.raise_if_any()
        yield suites


def select_scenarios(suites: list[LoadedSuite], cases: Sequence[str]) -> list[tuple[LoadedSuite, LoadedScenario]]:
    """Return the scenarios of `suites` that match `cases`. Raises `InputError` if a pattern matches nothing."""
    selector = Selector(cases, globs=True)
    all_scenarios = [(suite, scenario) for suite in suites for scenario in suite.scenarios]
    selected = [
        (suite, scenario)
        for suite, scenario in all_scenarios
        if selector.matches_case(suite.name, scenario.settings.id, None)
    ]
    for pattern in selector.get_unmatched_patterns():
        scenario_ids = [scenario.settings.id for _, scenario in all_scenarios]
        raise InputError(
            Diagnostic(
                SourceLocation("--case"), f"no scenario matches '{pattern}'", suggest_name(pattern, scenario_ids)
            )
        )
    return selected
