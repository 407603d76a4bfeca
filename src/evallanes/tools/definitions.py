"""Loads and validates a scenario's tools, before anything is spent."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, InvalidSettingError
from evallanes.config.base import parse_settings
from evallanes.config.project import Project
from evallanes.config.suite import Scenario
from evallanes.config.tools import Tool, has_file_references
from evallanes.parsing.yaml_loader import Node
lazy from evallanes.parsing.json_schema import build_schema_validator
lazy from evallanes.parsing.schema_keywords import collect_schema_errors
lazy from evallanes.pyworker import pool

if TYPE_CHECKING:  # Both are slow to import, and a lazy import would be resolved when `PreparedTool` is defined.
    from jsonschema import ValidationError

    from evallanes.pyworker.pool import WorkerPool

FUNCTION_TIMEOUT_SECONDS = 30
_MAX_SCHEMA_ERRORS = 5
_UNCONSTRAINED_SCHEMA = {"type": "object", "properties": {}, "required": []}
_FUNCTION_HINT = "Name an importable function that takes the call, followed by the tool's required parameters."


def _find_schema_errors(validator: Any, arguments: Any) -> list[ValidationError]:
    return collect_schema_errors(validator, arguments, _MAX_SCHEMA_ERRORS)


@dataclass(frozen=True, slots=True)
class PreparedTool:
    """A validated tool, with what is needed to call it."""

    settings: Tool
    directory: Path
    """The directory against which the tool's `function` is resolved."""
    find_schema_errors: Callable[[Any], list[ValidationError]] | None
    workers: WorkerPool | None
    timeout_seconds: float
    """The timeout of the tool's function."""


class ToolDefinitions:
    """The tools of one scenario, and their initial state."""

    def __init__(
        self,
        scenario: Node,
        settings: Scenario,
        directory: Path,
        project: Project,
        get_shared: Callable[[Any], Any],
        diagnostics: DiagnosticCollector,
    ) -> None:
        """Load the tools of `scenario`, adding errors to `diagnostics`. `get_shared` is `get_or_create` of the run."""
        self.state = settings.state
        self.tools: list[Tool] = []
        """Includes the tools of the files that the scenario references."""
        self.prepared_tools: dict[str, PreparedTool] = {}
        self.files: set[Path] = set()
        """The files that define the tools."""
        self._project, self._get_shared, self._diagnostics = project, get_shared, diagnostics
        # A function that hangs must time out before the agent does, or the failure would count against the agent.
        self._default_timeout_seconds = min(FUNCTION_TIMEOUT_SECONDS, (settings.timeout or math.inf) / 2)
        tools_node = scenario.get_child("tools")
        if has_file_references(tools_node.value):
            entries = self._iter_tools(tools_node.list_items() or [tools_node], directory)
        else:
            entries = (
                (tool, node, directory) for tool, node in zip(settings.tools, tools_node.list_items(), strict=False)
            )
        for tool, node, tool_directory in entries:
            if any(tool.name == other.name for other in self.tools):
                diagnostics.add(node.location, f"duplicate tool '{tool.name}'", "Rename one of them.")
            self.tools.append(tool)
            try:
                self.prepared_tools[tool.name] = self._prepare_tool(tool, tool_directory)
            except InvalidSettingError as error:
                diagnostics.items.append(error.to_diagnostic(node.location))

    def _iter_tools(self, entries: list[Node], directory: Path) -> Iterator[tuple[Tool, Node, Path]]:
        for entry in entries:
            nodes, tool_directory = [entry], directory
            if isinstance(entry.value, str):
                nodes = []
                with self._diagnostics.collect_errors():
                    nodes, tool_directory = self._load_file(entry, directory)
            for node in nodes:
                with self._diagnostics.collect_errors():
                    yield parse_settings(Tool, node), node, tool_directory

    def _load_file(self, entry: Node, directory: Path) -> tuple[list[Node], Path]:
        try:
            path = self._project.resolve_file_setting(directory, entry.value, "tools")
        except InvalidSettingError as error:
            raise InputError(error.to_diagnostic(entry.location)) from None
        self.files.add(path)
        document = self._project.load_document(path)
        if not document.list_items():
            raise InputError(
                Diagnostic(document.location, "this is not a list of tools", "Start each tool with '- name: '.")
            )
        return document.list_items(), path.parent

    def _prepare_tool(self, tool: Tool, directory: Path) -> PreparedTool:
        find_schema_errors, workers = None, None
        if tool.parameters != _UNCONSTRAINED_SCHEMA:
            find_schema_errors = partial(_find_schema_errors, build_schema_validator(tool.parameters))
        if tool.function:
            workers = self._get_shared(pool.WorkerPool)
            required = tool.parameters.get("required", [])
            self.files.update(
                workers.locate_function("tool", tool.function, directory, _FUNCTION_HINT, required=required)
            )
        return PreparedTool(tool, directory, find_schema_errors, workers, tool.timeout or self._default_timeout_seconds)
