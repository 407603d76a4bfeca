"""A project's directories and settings files."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from evallanes.common.errors import DiagnosticCode, DiagnosticCollector, InvalidSettingError, SourceLocation
from evallanes.config.base import Settings, parse_settings, parse_valid_keys
from evallanes.config.bundled_files import get_bundled_name
from evallanes.config.lane import Lane
from evallanes.parsing.text_file import TextFile
from evallanes.parsing.yaml_loader import Node, create_node, load_yaml
lazy from evallanes.config.credential_detection import reject_credentials

YAML_SUFFIXES = (".yaml", ".yml")
TASK_FILE = "task.toml"
_FILE_NAME = re.compile(r"[\w ./\\~-]{0,190}\.\w{1,8}")


@dataclass(slots=True)
class Project:
    """The project at `root`. Each YAML document is parsed once and cached."""

    root: Path
    _documents: dict[Path, Node] = field(default_factory=dict)

    @classmethod
    def discover_from(cls, start: Path) -> Self:
        """Return the project at the nearest directory, from `start` upward, that contains evals/ or .evallanes/.

        If there is none, `start` is the root.
        """
        start = start.resolve()
        roots = (
            path for path in (start, *start.parents) if (path / "evals").is_dir() or (path / ".evallanes").is_dir()
        )
        return cls(next(roots, start))

    @property
    def environment_roots(self) -> list[Path]:
        """The directories that may contain the project's `.venv` and `.python-version`, by precedence."""
        return [self.root]

    @property
    def evals_directory(self) -> Path:
        """The directory of the suites."""
        return self.root / "evals"

    @property
    def state_directory(self) -> Path:
        """The directory of the store and other generated files."""
        return self.root / ".evallanes"

    @property
    def report_directory(self) -> Path:
        """The default output directory of the report."""
        return self.state_directory / "report"

    def get_text_file(self, path: Path) -> TextFile:
        """Return a reader for `path`, with a display name relative to the project root."""
        return TextFile(path, get_bundled_name(path) or Path(os.path.relpath(path, self.root)).as_posix())

    def resolve_file_setting(self, directory: Path, name: str, key: str) -> Path:
        """Resolve the file `name`, the value of the setting `key`, against the `directory` of the YAML file that sets
        it.

        Raises `InvalidSettingError` if the file does not exist.
        """
        path = to_absolute_path(directory / name)
        if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for an impossible name.
            hint = f"Paths are relative to this file's directory, {self.get_text_file(directory).name}/."
            message = f"'{key}' names a file that does not exist"
            if _FILE_NAME.fullmatch(name):
                raise InvalidSettingError(f"{message}: {name}", hint, key=key, code=DiagnosticCode.UNREADABLE_FILE)
            # `name` may be the file's intended content, such as a prompt, so it is private.
            raise InvalidSettingError(message, hint, key=key, private=name[:200], code=DiagnosticCode.UNREADABLE_FILE)
        return path

    def get_suite_name(self, path: Path) -> str:
        """Return the name of the suite at `path`: its path without a suffix, relative to evals/ or else to the root."""
        base = self.evals_directory if path.is_relative_to(self.evals_directory) else self.root
        if path.name == TASK_FILE:
            return path.parent.relative_to(base).as_posix() if base in path.parent.parents else path.parent.name
        return Path(os.path.relpath(path.with_suffix(""), base)).as_posix()

    def load_document(self, path: Path) -> Node:
        """Return the parsed YAML file at `path`, or a generated suite if `path` is a Harbor task's task.toml."""
        if path not in self._documents:
            self._documents[path] = (
                self._build_task_suite(path) if path.name == TASK_FILE else load_yaml(self.get_text_file(path))
            )
        return self._documents[path]

    def _build_task_suite(self, path: Path) -> Node:
        """Build the suite for a Harbor task that is run by path. Without shared candidates, it runs the oracle."""
        candidates = [] if self.find_candidate_files() else [{"id": "oracle", "agent": "oracle"}]
        return create_node(
            {"candidates": candidates, "scenarios": [{"task": "."}]},
            SourceLocation(self.get_text_file(path).name, 1),
        )

    def load_lane(self, name: str, diagnostics: DiagnosticCollector) -> tuple[Lane, Node]:
        """Return the settings and YAML node of the lane `name`, or defaults. Errors are added to `diagnostics`."""
        if path := self._find_settings_file("lanes", name, diagnostics):
            with diagnostics.collect_errors():
                reject_credentials(self.get_text_file(path))
                if (node := self.load_document(path)).value is not None:
                    return parse_valid_keys(Lane, node, diagnostics, {}), node
        return Lane.model_construct(), Node(None, SourceLocation(f"lanes/{name}.yaml"))

    def get_lane_paths(self, lane: Lane) -> list[Path]:
        """Return the paths that `lane` runs when the command has no path argument."""
        return [self.root / name for name in lane.suites or ["evals"]]

    def load_report_settings[ModelT: Settings](
        self, model: type[ModelT], name: str, diagnostics: DiagnosticCollector
    ) -> ModelT:
        """Parse `reporting/NAME.yaml` as `model`, or return its defaults. Errors are added to `diagnostics`."""
        if path := self._find_settings_file("reporting", name, diagnostics):
            with diagnostics.collect_errors():
                if (node := self.load_document(path)).value is not None:
                    return parse_settings(model, node)
        return model.model_construct()

    def _find_settings_file(self, directory: str, name: str, diagnostics: DiagnosticCollector) -> Path | None:
        """Return `directory/NAME.yaml`, if it exists. A misnamed file is an error: its cap or gate would be ignored."""
        similar_name = re.compile(rf"{re.escape(name)}\.(ya?ml|json)(\.txt|\.ya?ml)?", re.IGNORECASE)
        similar_paths = [
            path for path in sorted((self.root / directory).glob("*")) if similar_name.fullmatch(path.name)
        ]
        settings_path = next((path for path in similar_paths if path.name in (f"{name}.yaml", f"{name}.yml")), None)
        for path in similar_paths:
            if path != settings_path:
                hint = (
                    f"Move its settings to {settings_path.name}, and delete it."
                    if settings_path
                    else f"Rename it {name}.yaml."
                )
                diagnostics.add(
                    SourceLocation(self.get_text_file(path).name),
                    "this file would be ignored because of its name",
                    hint,
                )
        return settings_path

    def find_candidate_files(self) -> list[Path]:
        """Return whichever of evals/candidates.yaml and evals/candidates.yml exist."""
        return _find_yaml_files(self.evals_directory / "candidates")

    def find_criteria_files(self) -> list[Path]:
        """Return whichever of evals/criteria.yaml and evals/criteria.yml exist."""
        return _find_yaml_files(self.evals_directory / "criteria")


def to_absolute_path(path: Path) -> Path:
    """Return `path` as a normalized absolute path."""
    # Symlinks are not resolved, so that a suite linked into evals/ keeps its name there.
    return Path(os.path.normpath(path.absolute()))


def _find_yaml_files(stem: Path) -> list[Path]:
    return [path for suffix in YAML_SUFFIXES if (path := stem.with_suffix(suffix)).is_file()]
