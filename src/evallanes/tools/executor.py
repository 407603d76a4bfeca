"""Executes one attempt's tool calls. The built-in agent calls it directly, and other agents through `tools.mcp`."""

import asyncio
import copy
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import to_text
from evallanes.config.tools import RAISABLE_KINDS, Tool
from evallanes.gateway.channel import Channel
from evallanes.gateway.protocols.types import Json, ToolCall, ToolResult
from evallanes.gateway.types import TrialError
from evallanes.parsing.tables import Row
from evallanes.results.causes import Cause
from evallanes.results.events import Event, Observation
from evallanes.tools.definitions import PreparedTool, ToolDefinitions
lazy from evallanes.pyworker.process import WorkerError

MAX_CALLS = 10_000


@dataclass(slots=True)
class _ToolOutcome:
    text: str
    failed: bool = False
    events: list[Event] = field(default_factory=list)


class ToolExecutor:
    """The tools of one attempt, and their shared state."""

    def __init__(self, definitions: ToolDefinitions, row: Row, observation: Observation, channel: Channel) -> None:
        self.tools = definitions.tools
        self.state: Json = copy.deepcopy(definitions.state) if definitions.state else {}
        self.inject_error: Callable[[ToolCall], str | None] | None = None
        """A fault's hook, called before each valid call. If it returns text, the call fails with it and is not run."""
        self.handlers: dict[str, Callable[[Json], Awaitable[str]]] = {}
        """A test's functions, by tool name. A handler's text replaces the tool's result."""
        self._prepared_tools = definitions.prepared_tools
        self._row = row
        self._observation = observation
        self._channel = channel
        self._call_count = 0
        self._call_counts_by_tool: Counter[str] = Counter()
        self._lock = asyncio.Lock()
        self._concurrent_updates: list[Mapping[str, Any]] = []

    def update_state(self, changes: Mapping[str, Any]) -> None:
        """Merge a step's `changes` into the state. Mappings are merged by key, and other values are replaced."""
        _merge_state(self.state, changes)
        self._concurrent_updates.append(changes)

    async def call_tool(self, call: ToolCall) -> ToolResult:
        """Execute `call`, and record its events. Raises `TurnInterruptedError` if a step ends the turn meanwhile."""
        self._call_count += 1
        event = Event(
            "tool_call", name=call.name, call_id=call.id or f"mcp_{self._call_count}", arguments=call.arguments
        )
        if tracker := self._channel.tool_call_tracker:
            event = tracker.record_served_call(event)
        else:
            self._observation.events.append(event)
        async with self._lock:
            outcome = await self._execute(call)
        for raised_event in outcome.events:
            raised_event.call_id = event.call_id
        result = Event("tool_result", outcome.text, call.name, event.call_id, call.arguments, outcome.failed)
        self._observation.events += (*outcome.events, result)
        await self._observation.pause_at("tool_call", call.name)
        return ToolResult(call.id, outcome.text, outcome.failed)

    async def _execute(self, call: ToolCall) -> _ToolOutcome:
        if self._call_count > MAX_CALLS:
            return self._abort_attempt(TrialError(Cause.LIMIT_EXCEEDED, f"the limit is {MAX_CALLS:,} tool calls"))
        if (tool := self._prepared_tools.get(call.name)) is None:
            return _ToolOutcome(f"Error: there is no tool named {call.name}.", failed=True)
        if call.arguments is None:
            return _ToolOutcome("Error: the arguments are not a JSON object.", failed=True)
        try:
            errors = tool.find_schema_errors and tool.find_schema_errors(call.arguments)
        except InvalidSettingError as schema_error:
            return self._abort_attempt(
                TrialError(Cause.TOOL_ERROR, f"{call.name}: {schema_error.message} {schema_error.private}".strip())
            )
        except Exception:
            return self._abort_attempt(TrialError(Cause.TOOL_ERROR, f"{call.name}: {traceback.format_exc(limit=0)}"))
        if errors:
            violations = "; ".join(f"{error.json_path}: {error.message}" for error in errors)
            return _ToolOutcome(f"Error: invalid arguments: {violations}", failed=True)
        if self.inject_error and (error := self.inject_error(call)) is not None:
            return _ToolOutcome(error, failed=True)
        outcome = (
            await self._run_function(tool, call.arguments)
            if tool.workers
            else self._get_static_result(tool.settings, call.arguments)
        )
        if not outcome.failed:
            _merge_state(self.state, tool.settings.sets)
            if handler := self.handlers.get(call.name):
                outcome.text = await handler(call.arguments)
        return outcome

    def _get_static_result(self, tool: Tool, arguments: Json) -> _ToolOutcome:
        result = (
            tool.sequence[min(self._call_counts_by_tool[tool.name], len(tool.sequence) - 1)] if tool.sequence else tool
        )
        self._call_counts_by_tool[tool.name] += 1
        if result.error is not None:
            return _ToolOutcome(result.error, failed=True)
        text = "\n".join(value for value in arguments.values() if isinstance(value, str))
        return _ToolOutcome(
            to_text(result.returns), events=[_build_event(tool, name, text, arguments) for name in tool.raises]
        )

    async def _run_function(self, prepared_tool: PreparedTool, arguments: Json) -> _ToolOutcome:
        tool = prepared_tool.settings
        assert prepared_tool.workers and tool.function
        self._concurrent_updates.clear()
        job_arguments = {
            "name": tool.name,
            "arguments": arguments,
            "state": copy.deepcopy(self.state),
            "row": self._row,
        }
        try:
            job_result = await prepared_tool.workers.call_function(
                "tool", tool.function, prepared_tool.directory, prepared_tool.timeout_seconds, **job_arguments
            )
        except WorkerError as error:
            tool_error = TrialError(Cause.TOOL_ERROR, f"{tool.name}: {error}")
            tool_error.__cause__ = error.with_traceback(None)
            return self._abort_attempt(tool_error)
        if undeclared_events := [name for name, _, _ in job_result["events"] if name not in tool.raises]:
            return self._abort_attempt(
                TrialError(Cause.TOOL_ERROR, f"{tool.name}: its `raises` does not list {undeclared_events[0]}")
            )
        self.state = job_result["state"]
        for changes in self._concurrent_updates:
            _merge_state(self.state, changes)
        text = "ok" if job_result["value"] is None else to_text(job_result["value"])
        return _ToolOutcome(
            text, job_result["failed"], [_build_event(tool, *raised_event) for raised_event in job_result["events"]]
        )

    def _abort_attempt(self, error: TrialError) -> _ToolOutcome:
        """Set `error` on the channel, which then rejects model calls: the attempt cannot be scored any more."""
        self._channel.error = error
        return _ToolOutcome(f"evallanes: {error.cause.agent_message}.", failed=True)


def _build_event(tool: Tool, name: str, text: str, data: Json) -> Event:
    kind = next((kind for kind in RAISABLE_KINDS if kind == name), None)
    return Event(kind or "raised", text, tool.name if kind else name, arguments=data)


def _merge_state(state: Json, changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(state.get(key), dict):
            _merge_state(state[key], value)
        else:
            state[key] = copy.deepcopy(value)
