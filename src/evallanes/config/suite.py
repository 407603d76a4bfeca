"""A suite file: its scenarios, their tools and their scripts."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from evallanes.common.errors import DiagnosticCollector
from evallanes.common.text import to_text
from evallanes.config.base import DataMapping, Name, OneOrMore, Scalar, Settings, Text, create_validation_error
from evallanes.config.judge import JudgeEntry
from evallanes.config.sandbox import SandboxSettings
from evallanes.config.simulated_user import UserEntry
from evallanes.config.steps import AWAITED_EVENT_BY_STEP, MAX_STEPS, Step
from evallanes.config.tools import RAISABLE_KINDS, ToolSettings
from evallanes.parsing.yaml_loader import Node
from evallanes.results.scorecard import GATES, Dimension


def _reject_lowered_gates(thresholds: dict[Dimension, float]) -> dict[Dimension, float]:
    if gate := next((gate for gate in GATES if thresholds.get(gate, 1) < 1), None):
        raise create_validation_error(
            f"lowers '{gate}', which is a gate", "Remove it, or give the check another `dimension`."
        )
    return thresholds


Thresholds = Annotated[dict[Dimension, Annotated[float, Field(ge=0, le=1)]], AfterValidator(_reject_lowered_gates)]
"""The minimum passing score of each dimension; 1 for an omitted dimension."""


INPUT_KEYS = ("prompt", "input", "messages")
"""The scenario keys that give the agent its only message."""
ROW_KEYS = frozenset({"vars", "var_files", "dataset"})
"""With one of these keys, a scenario needs no prompt if each of its candidates has one."""
MAX_REPEATS = 10_000
Repeats = Annotated[int, Field(gt=0, le=MAX_REPEATS)]


def _expand_calls(value: Any) -> Any:
    if isinstance(value, str):
        return {value: {}}
    return {name: arguments or {} for name, arguments in value.items()} if isinstance(value, dict) else value


class TextCondition(Settings):
    """A condition on the text of a model request."""

    text: Text = Field(
        min_length=1, description="The text to find in the request. A plain string is short for this key."
    )
    times: int = Field(1, gt=0, description="The minimum number of occurrences of the text.")
    latest: bool = Field(False, description="Search only the messages added since the model's last reply.")


def _expand_condition(value: Any) -> Any:
    return value if isinstance(value, dict) else {"text": value}


Condition = Annotated[TextCondition, BeforeValidator(_expand_condition, TextCondition | Scalar)]


class ScriptStep(Settings):
    """One scripted model reply. A step whose condition is not met is skipped permanently."""

    if_: Condition | None = Field(
        None, alias="if", description="Use this step only if the request's messages contain this text."
    )
    unless: Condition | None = Field(
        None, description="Use this step only if the request's messages do not contain this text."
    )
    say: Text | None = Field(default=None, description="The text of the reply. A step may have both `say` and `call`.")
    shell: Text | None = Field(None, description="A command, sent as a call to the agent's built-in shell tool.")
    call: Annotated[dict[str, DataMapping], BeforeValidator(_expand_calls, dict[str, dict[str, Any] | None] | str)] = (
        Field({}, description="The tools to call, as arguments by tool name. Several entries are parallel calls.")
    )

    @model_validator(mode="after")
    def _require_action(self) -> Self:
        if self.say is None and not self.call and not self.shell:
            raise create_validation_error("has a step that does nothing", "Add 'say', 'call' or 'shell'.")
        return self


def _serialize_messages(value: Any) -> Any:
    """The messages are validated for each row, after their templates are rendered."""
    is_message_list = isinstance(value, list) and any(isinstance(item, dict) and "role" in item for item in value)
    return to_text(value) if is_message_list else value


def _wrap_text(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Scenario(SandboxSettings, ToolSettings):
    """A task for the agent, with the checks that grade it."""

    id: Name = Field(description="The scenario's name, which is published.")
    description: Text = Field("", description="A note for the suite's readers; never published.")
    tags: Annotated[list[Text], BeforeValidator(_wrap_text, list[Text] | Text)] = Field(
        default=[], description="Names for --tag, pytest's -m and per-tag results. A template reads them from the row."
    )
    skip: Text | None = Field(default=None, description="The published reason why the scenario is not run.")
    xfail: Text | None = Field(
        default=None, description="The published reason why its checks are expected to fail. A pass fails the gate."
    )
    min_pass_rate: float | None = Field(
        default=None, gt=0, le=1, description="The fraction of each case's repeats that must pass, for each candidate."
    )
    prompt: Annotated[Text, BeforeValidator(_serialize_messages, Scalar | list[dict[str, Any]])] = Field(
        default="", description="The agent's input: text, or a list of messages with role and content."
    )
    input: Any = Field(default=None, description="The agent's input as any JSON value, instead of `prompt`.")
    messages: list[Any] | str | None = Field(
        default=None, description="A list of messages with role and content, or a template of one, instead of `prompt`."
    )
    attachments: OneOrMore[Text] = Field(
        default=[], description="The files to give the agent with its first message, relative to this file."
    )
    steps: list[Step] | None = Field(
        None,
        min_length=1,
        max_length=MAX_STEPS,
        description="The steps of a multi-turn conversation, instead of `prompt`.",
    )
    user: UserEntry | None = Field(
        default=None, description="A simulated user, who continues the conversation after the first message."
    )
    vars: DataMapping = Field(
        default={}, description="Values that templates and checks read like a row's columns. They are never rendered."
    )
    var_files: dict[str, str] = Field(
        default={}, description="Like `vars`, but each value is the trimmed text of a file, relative to this file."
    )
    dataset: str | None = Field(
        None,
        description="A CSV, TSV, Excel, JSON, JSONL or YAML file with one case per row. Text formats may be gzipped.",
    )
    sheet: Name | None = Field(
        None, description="The sheet of an Excel dataset. Default: the sheet that has the required columns."
    )
    candidates: OneOrMore[Name] | None = Field(
        None, description="The ids of the candidates that run this scenario. Default: all."
    )
    script: list[ScriptStep] | None = Field(
        None, description="The model's scripted replies in the deterministic and chaos lanes."
    )
    repeats: Repeats | None = Field(
        default=None,
        description="The number of trials per case and candidate. Default: the suite's value, then the lane's. "
        "--repeats overrides it.",
    )
    timeout: float | None = Field(
        None, gt=0, description="The timeout of a trial, in seconds. Default: the candidate's value, then its agent's."
    )
    max_requests: int | None = Field(
        None,
        gt=0,
        description="The maximum number of model calls in a trial. Default: the candidate's value, then its agent's.",
    )
    context: str | list[Any] | None = Field(
        default=None,
        description="The passages that checks read as `context`: a path such as output.sources.*.text, a template or "
        "a list. Default: the tool results and passages in the agent's model requests.",
    )
    web_search: bool = Field(False, description="Whether a provider may search the web for the agent.")
    thresholds: Thresholds = Field({}, description="The minimum passing score, by dimension. Default: 1.")
    # Each kind of check validates its own settings, in the layer above.
    expect: Any = Field(default=None, description="The scenario's checks. Required, except for a Harbor task.")


EXTENSION_PREFIX = "x-"


class _Document(Settings):
    """A file whose top-level `x-` keys are ignored, so that they can contain YAML anchors."""

    model_config = ConfigDict(json_schema_extra={"patternProperties": {f"^{EXTENSION_PREFIX}": {}}})

    @model_validator(mode="before")
    @classmethod
    def _remove_extension_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if not key.startswith(EXTENSION_PREFIX)}


class CandidatesFile(_Document):
    """The candidates and the judge that all suites share."""

    # Each kind of agent validates its own candidates, in the layer above.
    candidates: list[Any] = Field(default=[], description="The candidates of every suite.")
    judge: JudgeEntry | None = Field(None, description="The model for every suite's `judge` checks.")


class Suite(_Document):
    """A set of scenarios, with the candidates that run them."""

    description: Text = Field("", description="A note for the suite's readers; never published.")
    candidates: list[Any] = Field(
        default=[], description="The suite's candidates, in addition to those in evals/candidates.yaml."
    )
    include: OneOrMore[str] = Field(
        [], description="Scenarios to include, from evallanes:workflows or from YAML files."
    )
    defaults: dict[str, Any] = Field(
        default={}, description="Scenario keys for every scenario. `expect` and `tags` are added to a scenario's own."
    )
    scenarios: list[Any] = Field(
        [], min_length=1, description="The suite's scenarios. Required unless `include` is set."
    )
    repeats: Repeats | None = Field(
        default=None, description="The number of repeats for scenarios that do not set one."
    )
    judge: JudgeEntry | None = Field(None, description="The model for this suite's `judge` checks.")
    publish: list[Literal["answers", "reasons"]] = Field(
        [], description="Model text to include in the report: answers, or judges' reasons. Use it only for public data."
    )


def validate_key_combinations(
    settings: Scenario, node: Node, diagnostics: DiagnosticCollector, *, is_task: bool
) -> None:
    """Report to `diagnostics` the errors that involve several keys of the scenario `settings`, defined at `node`.

    `is_task` is whether the scenario is a Harbor task.
    """
    _validate_prompt_or_steps(settings, node, diagnostics, is_task)
    _validate_awaited_events(settings, node, diagnostics)
    for key in ("task_env", "keep_processes"):
        if key in settings.model_fields_set and not settings.task:
            diagnostics.add(
                node.get_child(key).location, f"'{key}' is only for a Harbor task", "Remove it, or add 'task'."
            )


def _validate_prompt_or_steps(settings: Scenario, node: Node, diagnostics: DiagnosticCollector, is_task: bool) -> None:
    present_keys, steps_node = [key for key in (*INPUT_KEYS, "steps") if key in node.value], node.get_child("steps")
    if is_task and "steps" in present_keys:
        diagnostics.add(steps_node.location, "a Harbor task defines its own prompt", "Remove 'steps'.")
    elif len(present_keys) > 1:
        first_key, second_key = present_keys[:2]
        hint = "Make the prompt the first 'say' step." if present_keys == ["prompt", "steps"] else "Keep one."
        diagnostics.add(node.get_child(second_key).location, f"both '{first_key}' and '{second_key}' are set", hint)
    elif not present_keys and not is_task and ROW_KEYS.isdisjoint(node.value):
        diagnostics.add(node.location, "'prompt' is missing", "Add 'prompt', 'input', 'messages' or 'steps'.")
    elif settings.steps and settings.steps[0].kind != "say":
        diagnostics.add(steps_node.list_items()[0].location, "the first step is not 'say'", "Start with '- say: TEXT'.")


def _validate_awaited_events(settings: Scenario, node: Node, diagnostics: DiagnosticCollector) -> None:
    """Report steps that wait for an event that no tool raises.

    Tool names are not checked: agents have built-in tools.
    """
    raised_names = settings.raised_names
    for step, step_node in zip(settings.steps or (), node.get_child("steps").list_items(), strict=False):
        awaited_event = AWAITED_EVENT_BY_STEP.get(step.kind)
        if step.when and step.when.event != "permission_request":
            awaited_event = step.when.event
        name = step.when.name if step.when and awaited_event == "raised" else awaited_event
        if name and awaited_event in ("raised", *RAISABLE_KINDS) and name not in raised_names and "{" not in name:
            diagnostics.add(
                step_node.location,
                f"this step waits for '{name}', which no tool raises",
                "Add it to a tool's `raises`.",
            )
