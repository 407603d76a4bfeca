"""Loads and validates a project's `reporting/` directory: its settings and custom templates."""

from pathlib import Path
from typing import Self

from msgspec import Struct

from evallanes.common.errors import DiagnosticCollector
from evallanes.config.project import Project
from evallanes.config.report import ReportSettings
from evallanes.reporting.html.renderer import Renderer
lazy from evallanes.reporting.html.overrides import validate_overrides


class Theme(Struct, frozen=True):
    """A project's report settings, and the renderer for its templates."""

    settings: ReportSettings
    renderer: Renderer

    @classmethod
    def load(cls, project: Project) -> Self:
        """Load the theme of `project`. Invalid parts fall back to defaults, so that a paid run always gets a report."""
        settings, overrides_directory = (
            ReportSettings.load_from_project(project, DiagnosticCollector()),
            _find_overrides_directory(project),
        )
        return cls(settings, Renderer(overrides_directory, settings.title))


def validate_theme(project: Project, diagnostics: DiagnosticCollector) -> None:
    """Add the errors in the theme of `project` to `diagnostics`. Call this before any money is spent."""
    ReportSettings.load_from_project(project, diagnostics)
    if overrides_directory := _find_overrides_directory(project):
        validate_overrides(overrides_directory, diagnostics)


def require_valid_theme(project: Project) -> None:
    """Raise `InputError` if the theme of `project` is invalid."""
    diagnostics = DiagnosticCollector()
    validate_theme(project, diagnostics)
    diagnostics.raise_if_any()


def _find_overrides_directory(project: Project) -> Path | None:
    directory = project.root / "reporting" / "templates"
    return directory if directory.is_dir() else None
