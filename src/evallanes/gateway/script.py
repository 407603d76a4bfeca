"""The reply source that serves a scenario's script."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from evallanes.config.suite import ScriptStep, TextCondition
from evallanes.gateway.protocols.types import Json, Reply, ToolCall
from evallanes.gateway.tool_names import find_qualified_name
from evallanes.gateway.types import (
    ReplySource,
    Request,
    Response,
    StreamWriter,
    TrialError,
    UsageMeter,
    reject_if_malformed,
)
from evallanes.results.causes import Cause

# To its newer models, Codex offers its shell only from inside JavaScript.
_CODE_MODE_TOOL = "functions.exec"
_CODE_MODE_TEMPLATE = """// @exec: %s
const ran = await tools.exec_command(%s);
text(ran.output);
if (ran.exit_code) throw `Exit code: ${ran.exit_code}`;"""
_SHELL_TOOLS = (
    "exec_command",
    "bash",
    "shell",
    "shell_command",
    "run_shell_command",
    "run_shell",
    "execute_bash",
    "execute_command",
    "run_command",
    "run_terminal_cmd",
    "terminal",
    _CODE_MODE_TOOL,
)
_COMMAND_PARAMETERS = ("cmd", "command", "commands", "script")
# Codex otherwise returns to the model after 10 s, with the command still running.
_TIMEOUT_ARGUMENTS = {"yield_time_ms": 30_000}
_LABEL_FIELDS = ("role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "status", "cache_control")
_DEFAULTS_BY_TYPE = {"string": "Scripted command", "boolean": False}


class ScriptedSource(ReplySource):
    """Answers each main call with the next applicable one of `steps`, which is None if there is no script."""

    def __init__(self, steps: Sequence[ScriptStep] | None) -> None:
        self.name = None if steps is None else "scripted"
        self._steps = steps
        self._step_index = 0
        self._replies_by_id: dict[object, Json] = {}
        """The replies so far, which an agent may retrieve."""

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        if self._steps is None:
            raise TrialError(Cause.RECORDING_MISSING)
        protocol = request.protocol
        with reject_if_malformed(request):
            if not request.is_side_call:
                body = self._build_next_reply(self._steps, request)
                self._replies_by_id[body.get("id")] = body
            else:
                body = self._find_stored_reply(request) or protocol.write_side_reply(request.body)
        if stream_writer:
            await stream_writer.write(protocol.write_stream(body))
        return Response(200, body, protocol.read_reply(body))

    def _find_stored_reply(self, request: Request) -> Json | None:
        body = request.body
        is_retrieval = body.get("method") == "GET" and body.get("path") == f"/responses/{body.get('id')}"
        return self._replies_by_id.get(body["id"]) if is_retrieval else None

    def _build_next_reply(self, steps: Sequence[ScriptStep], request: Request) -> Json:
        while self._step_index < len(steps) and not _is_step_applicable(steps[self._step_index], request):
            self._step_index += 1
        if self._step_index == len(steps):
            raise TrialError(Cause.SCRIPT_EXHAUSTED, f"the script has {len(steps)} steps")
        step, tools = steps[self._step_index], request.protocol.get_tool_schemas(request.body)
        requested_calls = [(find_qualified_name(name, tools), arguments) for name, arguments in step.call.items()]
        if step.shell:
            requested_calls.append(_build_shell_call(step.shell, tools))
        self._step_index += 1
        calls = [
            ToolCall(f"call_{self._step_index}_{number}", name, arguments, is_freeform=tools.get(name, {}) is None)
            for number, (name, arguments) in enumerate(requested_calls, 1)
        ]
        return request.protocol.write_reply(Reply(step.say or "", calls), request.model, self._step_index)


def _is_step_applicable(step: ScriptStep, request: Request) -> bool:
    return (not step.if_ or _is_condition_met(request, step.if_)) and not (
        step.unless and _is_condition_met(request, step.unless)
    )


def _is_condition_met(request: Request, condition: TextCondition) -> bool:
    history = request.body[request.protocol.history_field]
    if condition.latest and isinstance(history, list):
        history = list(takewhile(lambda item: not request.protocol.is_model_output(item), reversed(history)))
    return sum(text.count(condition.text) for text in _iter_content_strings(history)) >= condition.times


def _iter_content_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _iter_content_strings(item)
    elif isinstance(value, dict):
        yield from _iter_content_strings([item for key, item in value.items() if key not in _LABEL_FIELDS])


def find_shell_tool(tools: Mapping[str, Json | None]) -> str | None:
    """Return the name of the tool in `tools` that runs shell commands, or None."""
    names_by_lowercase = {name.lower(): name for name in tools}
    return next(
        (names_by_lowercase[shell_name] for shell_name in _SHELL_TOOLS if shell_name in names_by_lowercase), None
    )


def _build_shell_call(command: str, tools: Mapping[str, Json | None]) -> tuple[str, Json]:
    name = find_shell_tool(tools)
    if name is None:
        raise TrialError(Cause.NOT_APPLICABLE, "the script has a `shell` step, but the agent offers no shell tool")
    if name == _CODE_MODE_TOOL:
        return name, {
            "input": _CODE_MODE_TEMPLATE
            % (json.dumps(_TIMEOUT_ARGUMENTS), json.dumps({"cmd": command, **_TIMEOUT_ARGUMENTS}))
        }
    if (schema := tools[name]) is None:
        return name, {"input": command}
    properties, required = schema.get("properties") or {}, schema.get("required") or []
    parameter = next(
        (parameter_name for parameter_name in (*_COMMAND_PARAMETERS, *required) if parameter_name in properties),
        "command",
    )
    parameter_types = {key: str(value.get("type")) for key, value in properties.items()}
    arguments: Json = {
        key: _DEFAULTS_BY_TYPE[parameter_types[key]]
        for key in required
        if parameter_types.get(key) in _DEFAULTS_BY_TYPE
    }
    arguments |= {key: value for key, value in _TIMEOUT_ARGUMENTS.items() if key in properties}
    if parameter_types.get(parameter) == "array":
        return name, {**arguments, parameter: [command] if parameter == "commands" else ["bash", "-lc", command]}
    return name, {**arguments, parameter: command}
