"""The jobs of a tool that is a Python function."""

from __future__ import annotations

import inspect
import json
from dataclasses import dataclass, field
from typing import Any, NoReturn

from evallanes.pyworker.runtime.functions import find_function, resolve_awaitable


class _ToolCallError(BaseException):
    """Raised by `Call.fail`. Not an `Exception`, so that the function's own handlers do not catch it."""


@dataclass
class Call:
    """The first argument of a tool's function."""

    name: str
    arguments: dict[str, Any]
    state: dict[str, Any]
    """Shared by the scenario's tools for one attempt. Change it in place."""
    row: dict[str, Any]
    events: list[tuple[str, str, dict[str, Any]]] = field(default_factory=list)

    def emit(self, name: str, text: str = "", /, **data: Any) -> None:
        """Emit the event `name`, which the tool must list under `raises`, with `text` and `data`."""
        self.events.append((name, str(text), data))

    def fail(self, message: str) -> NoReturn:
        """End the call, and return `message` to the agent as an error."""
        raise _ToolCallError(str(message))


def _select_arguments(function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the `arguments` that `function` accepts, so that one invented by the model cannot break the call."""
    call_parameter, *parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return {name: value for name, value in arguments.items() if name != call_parameter.name}
    return {parameter.name: arguments[parameter.name] for parameter in parameters if parameter.name in arguments}


def load(target: str, directory: str, required: list[str] | None = None) -> str | None:
    """Import `target` from `directory`, verify that it accepts the `required` arguments, and return its source file."""
    module, function = find_function(target, directory)
    if required is not None:
        signature = inspect.signature(function)
        signature.bind_partial(None)
        signature.bind(None, **_select_arguments(function, dict.fromkeys(required)))
    return getattr(module, "__file__", None)


def run(target: str, directory: str, **call_fields: Any) -> dict[str, Any]:
    """Call `target` from `directory` with a `Call` of `call_fields`; return its result, state and events."""
    function, call = find_function(target, directory)[1], Call(**call_fields)
    try:
        value, failed = resolve_awaitable(function(call, **_select_arguments(function, call.arguments))), False
    except _ToolCallError as failure:
        value, failed = str(failure), True
    if not isinstance(call.state, dict):
        raise TypeError("call.state must stay a dict")
    outcome = {"value": value, "failed": failed, "state": call.state, "events": call.events}
    json.dumps(outcome, allow_nan=False)  # An error here is reported; later it would crash the worker.
    return outcome
