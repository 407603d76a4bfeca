"""The state that all parts of one import share, and the normalized form of a test."""

import glob
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evallanes.common.errors import SourceLocation
from evallanes.config.project import Project, to_absolute_path
from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo.credentials import ENVIRONMENT_REFERENCE, CredentialGuard
from evallanes.promptfoo.documents import DocumentLoader
from evallanes.promptfoo.findings import Finding, FindingCollector, UntranslatableError
from evallanes.promptfoo.nunjucks import TemplateTranslator
from evallanes.promptfoo.output_files import OutputFiles
from evallanes.promptfoo.values import list_members, to_javascript_string

FILE_PREFIX = "file://"
JAVASCRIPT_SUFFIXES = (".js", ".cjs", ".mjs", ".ts", ".cts", ".mts")
SCRIPT_SUFFIXES = (".py", *JAVASCRIPT_SUFFIXES)
DATA_SUFFIXES = (".json", ".yaml", ".yml")
_TAG = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)


@dataclass(slots=True)
class ImportedTest:
    """One promptfoo test, after `defaultTest` is merged, list variables are expanded and files are read."""

    location: SourceLocation
    variables: dict[str, Any]
    """The final values. They are the scenario's row: `row` in checks, and the variables of its templates."""
    assertions: list[Node]
    """Those of `defaultTest` come first, and are the same objects for every test."""
    settings: dict[str, Node]
    """The test's other keys, such as `threshold` and `providerOutput`, with those of `defaultTest` as fallbacks."""
    options: dict[str, Node]
    """The merged `options`, such as `transform`, `provider` and `rubricPrompt`."""
    metadata: dict[str, Any]
    description: str = ""
    source: Path | None = None
    """The file that lists the test, unless that is the config."""
    variable_files: dict[str, Path] = field(default_factory=dict)
    """The files whose trimmed text is a variable's value."""
    script_variables: dict[str, Path] = field(default_factory=dict)
    """The script that computes each of these variables during a trial."""
    steps: list[dict[str, str]] = field(default_factory=list)
    """The scenario's `steps`, if the prompt is a conversation."""
    skip_finding: Finding | None = None
    """Set if part of the test has no translation."""

    def is_computed(self, name: str) -> bool:
        """Return whether the value of the variable `name` is known only during a trial."""
        return name in self.script_variables or "transformVars" in self.options

    def reads_computed_variable(self, template: str) -> bool:
        """Return whether a tag in `template` may read a variable that `is_computed`."""
        if not self.script_variables and "transformVars" not in self.options:
            return False
        return any(self.is_computed(name) for tag in _TAG.findall(template) for name in re.findall(r"\w+", tag))


@dataclass(slots=True)
class AdapterNeeds:
    """What the agents of all candidates must do besides calling their provider."""

    variable_scripts: dict[str, Path] = field(default_factory=dict)
    """The scripts that compute variables, by their `file://` reference."""
    variable_transform: tuple[Path, str | None] | None = None
    """The file and function of `transformVars`."""
    response_keys: set[str] = field(default_factory=set)
    """The members of a provider's response that assertions read."""

    def __bool__(self) -> bool:
        return bool(self.variable_scripts or self.variable_transform or self.response_keys)


class ImportContext:
    """The import of the config at `config_path` into `output_directory` of `project`."""

    def __init__(self, project: Project, config_path: Path, output_directory: Path) -> None:
        self.project = project
        self.config_path = config_path
        self.documents = DocumentLoader(project)
        self.findings = FindingCollector()
        self.credentials = CredentialGuard(self.findings)
        self.templates = TemplateTranslator()
        self.output_files = OutputFiles(output_directory)
        self.adapter_needs = AdapterNeeds()
        self.provider_configs: list[dict[str, Any] | None] = []
        """The `config` of each model provider, and None for each other provider."""
        self._texts: dict[Path, str] = {}

    def resolve_path(self, reference: str, location: SourceLocation, directory: Path | None = None) -> Path:
        """Return the file that `reference` names, with or without `file://`, relative to `directory` or the config.

        Raises `UntranslatableError` at `location` if it does not exist.
        """
        name = reference.removeprefix(FILE_PREFIX).replace("\\", "/")  # The config may be from Windows.
        path = to_absolute_path((directory or self.config_path.parent) / name)
        if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for an impossible name.
            if "\n" in name:
                message = "a text that starts with file:// is one path, but this one has several lines"
                raise UntranslatableError(location, message, "Give the file its own variable.")
            message = f"the file {self.project.get_text_file(path).name[:200]} does not exist"
            raise UntranslatableError(location, message, "Create or generate it, and import again.")
        return path

    def resolve_glob(self, reference: str, location: SourceLocation, directory: Path | None = None) -> list[Path]:
        """Return the files that the pattern `reference` matches, sorted. Otherwise like `resolve_path`."""
        base, pattern = directory or self.config_path.parent, reference.removeprefix(FILE_PREFIX)
        names = glob.glob(pattern, root_dir=base, recursive=True) if pattern.isprintable() else []  # noqa: PTH207
        paths = [to_absolute_path(base / name) for name in sorted(names) if (base / name).is_file()]
        return paths or [self.resolve_path(reference, location, directory)]

    def read_text(self, path: Path) -> str:
        """Return the text of the file at `path`. Raises `InputError`."""
        if path not in self._texts:
            file = self.project.get_text_file(path)
            self._texts[path] = file.read_text()
            if path.suffix not in SCRIPT_SUFFIXES and b"\r\n" in path.read_bytes():
                message, hint = "this file's CRLF line endings are read as LF", "promptfoo keeps them."
                self.findings.add_difference(SourceLocation(file.name, 1), message, hint)
        return self._texts[path]

    def inline_files(self, value: Any, location: SourceLocation) -> Any:
        """Return a copy of `value` with the data or text of each `file://` string. References to scripts are kept."""
        if isinstance(value, dict):
            return {key: self.inline_files(item, location) for key, item in value.items()}
        if isinstance(value, list):
            return [self.inline_files(item, location) for item in value]
        if not (isinstance(value, str) and value.startswith(FILE_PREFIX)) or is_script_reference(value):
            return value
        path = self.resolve_path(value, location)
        return self.documents.load_document(path).value if path.suffix in DATA_SUFFIXES else self.read_text(path)

    def read_environment(self, node: Node) -> dict[str, str]:
        """Return the values in the `env` mapping `node`, except references and credentials, which are reported."""
        environment = {}
        for name, member in list_members(node).items():
            if self.credentials.has_secret(name, text := to_javascript_string(member.value)):
                self.credentials.report_literal(text, name, member.location)
            elif "{{" not in text:
                environment[name] = text
        return environment

    def substitute_environment(self, text: str, location: SourceLocation) -> str:
        """Replace each `{{env.NAME}}` in `text` that has a value in the config's `env`, or a default."""

        def substitute_reference(match: re.Match[str]) -> str:
            name, default = match["name"], match["default"]
            if name in self.templates.environment or default is None:
                return self.templates.environment.get(name, re.sub(r"""\[["'](\w+)["']\]""", r".\1", match[0]))
            message = f"the default of the environment variable {name} was imported as a constant"
            self.findings.add_difference(location, message, "Edit the candidate to change it.")
            return default

        return ENVIRONMENT_REFERENCE.sub(substitute_reference, text)


def is_script_reference(reference: str) -> bool:
    """Return whether `reference` names a Python or JavaScript file, or a function in one."""
    return split_function_reference(reference)[0].endswith(SCRIPT_SUFFIXES)


def split_function_reference(reference: str) -> tuple[str, str | None]:
    """Split `file://path.py:name` into the path, without `file://`, and the function's name, if there is one."""
    reference = reference.removeprefix(FILE_PREFIX)
    path, _, name = reference.rpartition(":")
    return (path, name) if path.endswith(SCRIPT_SUFFIXES) else (reference, None)
