"""Resolves a suite's `include`. Included scenarios keep their source locations and relative paths."""

from pathlib import Path

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, InvalidSettingError, suggest_name
from evallanes.config.base import build_unknown_name_diagnostic
from evallanes.config.bundled_files import BUNDLED_PREFIX, list_bundled_scenarios
from evallanes.config.project import Project
from evallanes.config.suite import EXTENSION_PREFIX
from evallanes.parsing.yaml_loader import Node

_INCLUDABLE_KEYS = ("description", "scenarios")


def list_scenario_files(suite: Path, project: Project, diagnostics: DiagnosticCollector) -> list[Path]:
    """Return the files that `suite` includes, in order, followed by `suite`."""
    document = project.load_document(suite)
    if "scenarios" not in document.value and "include" not in document.value:
        diagnostics.add(document.location, "'scenarios' is missing", "Add it, or 'include'.")
    include = document.get_child("include")
    files: list[Path] = []
    for entry in include.list_items() or [include]:
        if isinstance(entry.value, str):
            with diagnostics.collect_errors():
                included_files = _resolve_include(entry, suite.parent, project)
                if not {suite, *files}.isdisjoint(included_files):
                    raise InputError(Diagnostic(entry.location, "this suite already has these scenarios", "Remove it."))
                for path in included_files:
                    _check_included_file(path, project, diagnostics)
                files += included_files
    return [*files, suite]


def _resolve_include(entry: Node, directory: Path, project: Project) -> list[Path]:
    name: str = entry.value
    if name.startswith(BUNDLED_PREFIX):
        if name not in (bundled_scenarios := list_bundled_scenarios()):
            raise InputError(
                Diagnostic(
                    entry.location,
                    f"'{name[:200]}' is not bundled with evallanes",
                    suggest_name(name, bundled_scenarios),
                )
            )
        return bundled_scenarios[name]
    try:
        return [project.resolve_file_setting(directory, name, "include")]
    except InvalidSettingError as error:
        raise InputError(error.to_diagnostic(entry.location)) from None


def _check_included_file(path: Path, project: Project, diagnostics: DiagnosticCollector) -> None:
    document = project.load_document(path)
    if not document.get_child("scenarios").list_items():
        raise InputError(
            Diagnostic(document.location, "this included file has no scenarios", "List them under 'scenarios'.")
        )
    for key in document.value:
        if key not in _INCLUDABLE_KEYS and not key.startswith(EXTENSION_PREFIX):
            hint = (
                f"An included file may contain only {' and '.join(_INCLUDABLE_KEYS)}. Move it to the including suite."
            )
            diagnostics.items.append(build_unknown_name_diagnostic("key", key, document.get_child(key), (), hint))
