"""A scenario's tools, and the state that they share.

    state: {status: todo}                 # each attempt starts from this
    tools:
      - {name: refund, parameters: {order: integer}, returns: {ok: true}, sets: {status: refunded}}
      - {name: flaky, sequence: [{error: Try again.}, {returns: ok}]}     # the last result repeats
      - {name: report, parameters: {text: string}, raises: progress}
      - {name: ask, parameters: {text: string}, raises: question}         # open until a step answers it
      - tracker_tools.yaml                                                # a file with a list of tools
      - {name: finish, function: tracker.py:finish, raises: [result_accepted]}

`question`, `review`, `child_task` and `reply` become events of that kind, named after the tool. Any other name gives a
`raised` event of that name. A tool with a fixed result raises its events on each successful call, with the call's
arguments as their data. A function may raise any of the events that its tool lists:

    def finish(call, summary):            # the call, then any of the tool's arguments, by name
        if call.state["status"] == "done":
            call.fail("Already done.")    # an error for the agent; any other exception is a tool error
        call.state["status"] = "done"
        call.emit("result_accepted", "optional text", any_data=1)
        return {"ok": True}
"""

from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evallanes.config.base import Data, DataMapping, OneOrMore, Settings, Text, create_validation_error
from evallanes.results.events import EventKind

_JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object")
RAISABLE_KINDS: tuple[EventKind, ...] = ("question", "review", "child_task", "reply")


def _reject_reserved_event(name: str) -> str:
    if name in get_args(EventKind) and name not in RAISABLE_KINDS:
        raise create_validation_error(f"names '{name}', which only the harness can raise", "Choose another name.")
    return name


EventName = Annotated[str, Field(pattern=r"^[a-zA-Z][a-zA-Z0-9_.-]{0,63}$"), AfterValidator(_reject_reserved_event)]


def _expand_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Expand the short form `{order: integer}` to a JSON Schema in which every parameter is required."""
    if parameters.get("type") == "object":
        return parameters
    if not all(isinstance(json_type, dict) or json_type in _JSON_TYPES for json_type in parameters.values()):
        raise create_validation_error("names an unknown type", f"Use {', '.join(_JSON_TYPES)} or a JSON Schema.")
    properties = {
        name: json_type if isinstance(json_type, dict) else _build_type_schema(json_type)
        for name, json_type in parameters.items()
    }
    return {"type": "object", "properties": properties, "required": list(properties)}


def _build_type_schema(json_type: str) -> dict[str, Any]:
    # OpenAI rejects an array schema that has no `items`.
    return {"type": json_type, "items": {}} if json_type == "array" else {"type": json_type}


class StaticResult(Settings):
    """A fixed result of a tool call."""

    returns: Data = Field("ok", description="The value that the call returns.")
    error: Text | None = Field(None, description="Fail the call, and return this error message to the agent.")

    @model_validator(mode="after")
    def _require_single_result(self) -> Self:
        present_keys = [key for key in ("returns", "error", "sequence", "function") if key in self.model_fields_set]
        if len(present_keys) > 1:
            raise create_validation_error(f"has both '{present_keys[0]}' and '{present_keys[1]}'", "Keep one.")
        return self


class Tool(StaticResult):
    """A tool that the scenario offers to the agent."""

    name: str = Field(
        pattern=r"^[a-zA-Z0-9_-]{1,64}$", description="The tool's name: up to 64 letters, digits, _ and -."
    )
    description: Text = Field(default="", description="The tool's description, which is sent to the model.")
    parameters: Annotated[DataMapping, AfterValidator(_expand_parameters)] = Field(
        {}, validate_default=True, description="The type of each parameter by name, or a JSON Schema of type object."
    )
    sequence: list[StaticResult] = Field(
        [], min_length=1, description="The results of successive calls; the last one repeats."
    )
    function: str | None = Field(
        None,
        pattern=r"^[^:]+:\w+$",
        description="The Python function that implements the tool: file.py:name, relative to the suite's "
        "directory, or module:name.",
    )
    timeout: float | None = Field(
        None, gt=0, le=86_400, description="The timeout of `function`, in seconds. Default: at most 30."
    )
    sets: DataMapping = Field({}, description="Values that each successful call merges into the state.")
    raises: OneOrMore[EventName] = Field(
        [],
        description="The events that the tool raises: question, review, child_task, reply, or custom names such "
        "as progress.",
    )


def has_file_references(tools: Any) -> bool:
    """Return whether the raw `tools` setting contains a file name."""
    return any(isinstance(entry, str) for entry in (tools if isinstance(tools, list) else [tools]))


def _defer_file_references(tools: Any) -> Any:
    """Skip validation of a list with file names, which is validated when those files are loaded."""
    return [] if has_file_references(tools) else tools


class ToolSettings(Settings):
    """The keys of a scenario that concern its tools."""

    tools: Annotated[list[Tool], BeforeValidator(_defer_file_references, list[Tool | str] | str)] = Field(
        [], description="Tool definitions, and paths of YAML files that contain lists of tools."
    )
    state: DataMapping = Field({}, description="The tools' shared state at the start of each attempt.")

    @property
    def raised_names(self) -> list[str]:
        """The names of the events that the scenario's tools can raise."""
        return list(dict.fromkeys(name for tool in self.tools for name in tool.raises))
