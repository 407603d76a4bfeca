"""Renders and validates a scenario's initial workspace for each row."""

import os
import re
from pathlib import Path

from pydantic import ValidationError

from evallanes.checks.base import CheckContext
from evallanes.common.errors import DiagnosticCode, DiagnosticCollector, InputError, InvalidSettingError
from evallanes.common.text import to_text
from evallanes.config.base import translate_validation_error
from evallanes.config.sandbox import WorkspaceContents
from evallanes.loading.candidate import attach_location
from evallanes.parsing.templates import Template, Variables
from evallanes.parsing.yaml_loader import Node

_REMOTE = re.compile(r"\w+://|[^/]+:")


class WorkspaceTemplate:
    """The templates of a scenario's workspace keys."""

    def __init__(self, node: Node, check_context: CheckContext, diagnostics: DiagnosticCollector) -> None:
        self._node = node
        self._check_context = check_context
        self.templates: dict[str, Template] = {}
        for key in WorkspaceContents.model_fields:
            if key in check_context.scenario.model_fields_set:
                with diagnostics.collect_errors():
                    self.templates[key] = Template(node.get_child(key))
        self.directories: set[Path] = set()
        """The directories that any row copies."""
        self._is_constant = all(template.is_constant for template in self.templates.values())
        self._constant_directories = (
            self._validate_contents(check_context.scenario, diagnostics) if self._is_constant else []
        )

    def render(self, variables: Variables) -> WorkspaceContents:
        """Return the workspace contents for `variables`. Raises `InputError`."""
        if self._is_constant:
            return self._check_context.scenario
        rendered = {}
        for key, template in self.templates.items():
            try:
                rendered[key] = template.render(variables)
            except InvalidSettingError as error:
                raise InputError(error.to_diagnostic(template.node.location)) from None
        if isinstance(files := rendered.get("files"), dict):
            rendered["files"] = {name: to_text(text) for name, text in files.items()}
        try:
            return WorkspaceContents.model_validate(rendered)
        except ValidationError as error:
            raise translate_validation_error(error, WorkspaceContents, self._node) from None

    def prepare(self, variables: Variables) -> list[Path]:
        """Validate the workspace for `variables`, and return the directories that it copies."""
        if self._is_constant:
            return self._constant_directories
        diagnostics = DiagnosticCollector()
        directories = self._validate_contents(self.render(variables), diagnostics)
        diagnostics.raise_if_any()
        return directories

    def resolve_path(self, name: str) -> Path:
        """Return the path `name`, resolved against the directory of the scenario's file."""
        return Path(os.path.normpath(self._check_context.directory / name))

    def resolve_repository_url(self, url: str) -> str:
        """Return `url` in a form that git accepts from any working directory."""
        return url if _is_remote(url) else str(self.resolve_path(url.removeprefix("file://")))

    def _validate_contents(self, contents: WorkspaceContents, diagnostics: DiagnosticCollector) -> list[Path]:
        with diagnostics.collect_errors(), attach_location(self._node):
            if contents.folder and contents.repository:
                raise InvalidSettingError("both 'folder' and 'repository' are set", "Keep one.", key="folder")
            if contents.repository and not _is_remote(contents.repository.url):
                self._check_directory(Path(self.resolve_repository_url(contents.repository.url)), "repository")
            if contents.folder:
                self._check_directory(self.resolve_path(contents.folder), "folder")
                self.directories.add(self.resolve_path(contents.folder))
                return [self.resolve_path(contents.folder)]
        return []

    def _check_directory(self, path: Path, key: str) -> None:
        project = self._check_context.resources.project
        if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for an impossible name.
            hint = (
                f"Paths are relative to {project.get_text_file(self._check_context.directory).name}/, "
                "which contains this file."
            )
            raise InvalidSettingError(
                f"'{key}' names a directory that does not exist",
                hint,
                key=key,
                private=str(path)[:200],
                code=DiagnosticCode.UNREADABLE_FILE,
            )
        real_path = path.resolve()
        if real_path in (
            self._check_context.directory.resolve(),
            project.evals_directory.resolve(),
        ) or real_path.is_relative_to(project.state_directory):
            raise InvalidSettingError(
                f"'{key}' must not be the suite directory, evals/ or a path under .evallanes/",
                "Move the workspace files to a separate directory, or the suite to evals/.",
                key=key,
                private=str(path)[:200],
            )
        if key == "repository" and not ((path / ".git").exists() or (path / "HEAD").exists()):
            raise InvalidSettingError(
                "'repository' is not a git repository root", "Name the root, or use 'folder'.", key=key
            )


def _is_remote(url: str) -> bool:
    return bool(_REMOTE.match(url)) and not url.startswith("file://")
