"""Loads Harbor task directories as scenarios."""

import glob
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from evallanes.common.errors import Diagnostic, DiagnosticCode, DiagnosticCollector, InputError, SourceLocation
from evallanes.config.base import parse_settings
from evallanes.config.discovery import find_harbor_tasks
from evallanes.config.harbor import TaskFile, TaskScenario, strip_canary
from evallanes.config.project import TASK_FILE, Project
from evallanes.config.suite import Scenario
from evallanes.parsing.yaml_loader import DictWithLines, ListWithLines, Node
from evallanes.sandbox import file_tree
from evallanes.sandbox.ignore_rules import IGNORE_FILE, exclude_ignored

_TASK_PROVIDED_KEYS = ("prompt", "input", "messages", "dataset", "files", "folder", "repository", "image", "solution")
_UNSUPPORTED_KEYS = {
    "steps": "multi-step tasks",
    "environment.os": "systems other than Linux",
    "environment.gpus": "GPUs",
    "environment.gpu_types": "GPUs",
    "environment.tpu": "TPUs",
    "environment.healthcheck": "health checks",
    "environment.mcp_servers": "MCP servers",
    "environment.skills_dir": "skills",
    "verifier.environment_mode": "separate verifier containers",
    "verifier.environment": "separate verifier containers",
    "verifier.collect": "collect hooks",
}
_SUPPORTED_VALUES = ("linux", "shared")
_UNSUPPORTED_FILES = {
    "environment/docker-compose.yaml": "Docker Compose environments",
    "environment/docker-compose.yml": "Docker Compose environments",
    "trajectory.json": "prior trajectories",
}
_REMOVE_TASK_HINT = "Remove this task from the suite."


class HarborTask:
    """One task directory, with the suite entry that references it."""

    def __init__(self, entry: Node, directory: Path, name: str, project: Project) -> None:
        self.directory = directory
        self.notes: list[str] = []
        self._project = project
        self._diagnostics = DiagnosticCollector()
        self._toml = project.get_text_file(directory / TASK_FILE)
        self._reject_external_symlinks()
        self._text = self._toml.read_text()
        with self._diagnostics.collect_errors():
            self.file = parse_settings(TaskFile, Node(self._parse_supported_keys(), SourceLocation(self._toml.name)))
            self._check_files()
        self._diagnostics.raise_if_any()
        self.node = _override_keys(entry, id=name, prompt="?", expect=_build_checks(entry))
        self.has_solution = (directory / "solution" / "solve.sh").is_file()
        self.digest = file_tree.compute_digest(
            file_tree.from_directory(directory, [directory / ".git", project.state_directory])
        )

    def build_scenario(self, suite_settings: Scenario, diagnostics: DiagnosticCollector) -> TaskScenario:
        """Merge the task's settings into `suite_settings`, whose limits take precedence."""
        self._check_variables(suite_settings, diagnostics)
        environment = self.file.environment
        if self.file.artifacts:
            self.notes.append("lists artifacts, which are not collected")
        values = dict(suite_settings) | {
            "prompt": strip_canary(self._project.get_text_file(self.directory / "instruction.md").read_text()),
            "timeout": suite_settings.timeout or self.file.agent.timeout_sec,
            "memory_mb": suite_settings.memory_mb or environment.memory_mb or environment.memory,
            "network": self._resolve_network(suite_settings, diagnostics),
            "task_folder": self.directory,
            "task_file": self.file,
        }
        return TaskScenario.model_construct(suite_settings.model_fields_set, **values)

    def _resolve_network(
        self, suite_settings: Scenario, diagnostics: DiagnosticCollector
    ) -> Literal["all"] | list[str]:
        agent_network, verifier_network = map(self.file.get_allowed_hosts, (self.file.agent, self.file.verifier))
        if not suite_settings.network:
            if agent_network or verifier_network:
                self.notes.append("requests network access but runs offline")
            return []
        if agent_network != verifier_network:
            message = "a network_mode that differs between [agent] and [verifier] is not supported"
            diagnostics.add(
                self._locate_text("network_mode"), message, "Run it offline: remove 'network' from its scenario."
            )
        if agent_network == "all":
            return suite_settings.network
        return (
            agent_network
            if suite_settings.network == "all"
            else [host for host in agent_network if host in suite_settings.network]
        )

    def _check_variables(self, suite_settings: Scenario, diagnostics: DiagnosticCollector) -> None:
        for name, default in dict.fromkeys(self.file.list_host_variables()):
            if name in suite_settings.task_env:
                continue
            if default is None:
                hint = f"If you trust the task with it, add 'task_env: [{name}]' at {self.node.location}."
                diagnostics.add(
                    self._locate_text(f"${{{name}"), f"the task requests the environment variable {name}", hint
                )
            else:
                self.notes.append(f"requests the environment variable {name} but gets its default")

    def _parse_supported_keys(self) -> dict[str, Any]:
        try:
            document = tomllib.loads(self._text)
        except tomllib.TOMLDecodeError as error:
            line = re.search(r"line (\d+)", str(error))
            raise self._toml.create_input_error(
                int(line[1]) if line else None, "not valid TOML", "Fix the syntax."
            ) from None
        except RecursionError, ValueError:
            raise self._toml.create_input_error(
                None, "a value is too deep or too long to read", "Simplify it."
            ) from None
        for path, feature in _UNSUPPORTED_KEYS.items():
            name, _, key = path.rpartition(".")
            table = document.get(name) if name else document
            if (
                isinstance(table, dict)
                and (value := table.pop(key, None))
                and str(value).lower() not in _SUPPORTED_VALUES
            ):
                self._diagnostics.add(
                    self._locate_text(key), f"{feature} ({path}) are not supported", _REMOVE_TASK_HINT
                )
        for name, feature in _UNSUPPORTED_FILES.items():
            if (self.directory / name).exists():
                self._report_file_error(name, f"{feature} are not supported", _REMOVE_TASK_HINT)
        return document

    def _check_files(self) -> None:
        if self._diagnostics.items:
            return  # A task of an unsupported kind has other files.
        required_files = ["instruction.md", "tests/test.sh"]
        for name in (
            required_files if self.file.environment.docker_image else [*required_files, "environment/Dockerfile"]
        ):
            if not (self.directory / name).is_file():
                self._report_file_error(
                    name, "this required task file is missing", "Add it.", DiagnosticCode.UNREADABLE_FILE
                )
        self._check_ignore_rules("tests", "test.sh")
        self._check_ignore_rules("solution", "solve.sh")

    def _check_ignore_rules(self, directory: str, script: str) -> None:
        if not any((self.directory / directory).rglob(IGNORE_FILE)):
            return
        ignore_file = f"{directory}/{IGNORE_FILE}"
        try:
            included = {
                str(entry.name) for entry in exclude_ignored(file_tree.from_directory(self.directory / directory))
            }
        except ValueError:
            self._report_file_error(
                ignore_file, "this file, or one below it, has an invalid pattern", "Use gitignore syntax."
            )
            return
        if script not in included and (self.directory / directory / script).exists():
            self._report_file_error(
                ignore_file, f"this excludes {script}, which the task needs", f"Add the line !{script}."
            )

    def _reject_external_symlinks(self) -> None:
        """Reject symlinks that leave the task: the harness reads these paths, so they could expose any host file."""
        for name in (TASK_FILE, "instruction.md", "environment", "environment/Dockerfile", "solution", "tests"):
            if not Path(os.path.realpath(self.directory / name)).is_relative_to(self.directory.resolve()):
                self._report_file_error(
                    name, "this symlink points outside the task directory", "Replace it with a copy."
                )
        self._diagnostics.raise_if_any()

    def _report_file_error(self, name: str, message: str, hint: str, code: DiagnosticCode | None = None) -> None:
        self._diagnostics.add(
            SourceLocation(self._project.get_text_file(self.directory / name).name), message, hint, code=code
        )

    def _locate_text(self, text: str) -> SourceLocation:
        match = re.search(rf"^[^#\n]*(?<!\w){re.escape(text)}\b", self._text, re.MULTILINE)
        return SourceLocation(self._toml.name, self._text.count("\n", 0, match.start()) + 1 if match else None)


def load_tasks(
    entry: Node, base_directory: Path, project: Project, diagnostics: DiagnosticCollector
) -> Iterator[HarborTask]:
    """Yield the tasks that `entry` matches. Its `id` names a single task, or prefixes the names of several."""
    for key in _TASK_PROVIDED_KEYS:
        if key in entry.value:
            diagnostics.add(
                entry.get_child(key).location, f"'{key}' cannot be used with 'task'", "The task directory sets it."
            )
    pattern, entry_id = entry.get_child("task").value, entry.get_child("id").value
    literal_path = Path(os.path.normpath(base_directory / pattern))
    if os.path.exists(literal_path):  # noqa: PTH110
        matches = [literal_path]
    else:
        matches = [base_directory / name for name in glob.glob(pattern, root_dir=base_directory)]  # noqa: PTH207
    directories = sorted(
        {Path(os.path.normpath(directory)) for match in matches for directory in find_harbor_tasks(match)}
    )
    if not directories:
        hint = f"Paths are relative to {project.get_text_file(base_directory).name}/, which contains this file."
        raise InputError(
            Diagnostic(
                entry.get_child("task").location,
                f"'task' matches no directory with a {TASK_FILE}",
                hint,
                code=DiagnosticCode.UNREADABLE_FILE,
            )
        )
    common_parent = Path(os.path.commonpath([directory.parent for directory in directories]))
    for directory in directories:
        name = directory.relative_to(common_parent).as_posix()
        if entry_id:
            name = entry_id if directory == literal_path else f"{entry_id}/{name}"
        with diagnostics.collect_errors():
            yield HarborTask(entry, directory, name, project)


def _override_keys(entry: Node, **values: Any) -> Node:
    mapping = DictWithLines()
    mapping.update({key: value for key, value in entry.value.items() if key not in _TASK_PROVIDED_KEYS} | values)
    mapping.lines = dict.fromkeys(values, entry.value.lines["task"]) | entry.value.lines
    return Node(mapping, entry.location)


def _build_checks(entry: Node) -> ListWithLines:
    """Return the suite's checks for `entry`, preceded by the verifier unless they already include `reward`."""
    expect = entry.get_child("expect")
    nodes = [expect.select_key(key) for key in expect.value] if isinstance(expect.value, dict) else expect.list_items()
    if expect.value is not None and not isinstance(expect.value, dict | list):
        nodes = [expect]
    if not any(isinstance(node.value, dict) and "reward" in node.value for node in nodes):
        nodes.insert(0, _override_keys(entry.select_key("task"), reward="1").select_key("reward"))
    checks = ListWithLines()
    checks += [node.value for node in nodes]
    checks.lines = [node.location.line or 1 for node in nodes]
    return checks
