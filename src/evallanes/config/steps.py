"""The steps of a conversation with an agent, which run in order.

    steps:
      - say: Write the report.
      - steer: Use bullet points.       # also `queued: true`
        when: {tool_result: outline}    # also model_request, idle, {tool_call: NAME, nth: 2}
        times: 2                        # the same message, delivered twice
      - answer: Blue.                   # also `partly: true`, which leaves the question open
      - reject: Too long.
      - approve
      - allow: session                  # or once; `- deny`
      - complete: The child's result.
      - restart                         # or `restart: MESSAGE`
      - cancel

A fault alters a scenario by returning another list of these, such as `step.model_copy(update={"times": 2})`
or `Step(restart="", when=When(event="model_request", nth=2))`.
"""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from evallanes.common.errors import suggest_name
from evallanes.common.text import to_text
from evallanes.config.base import Data, DataMapping, Settings, Text, create_validation_error
from evallanes.results.events import Event, StepKind

MAX_STEPS = 200
RESUME_MESSAGE = "You were restarted. Continue where you left off."
STEP_KINDS: tuple[StepKind, ...] = get_args(StepKind)
AgentCapability = Literal["follow_up", "steer", "permission", "cancel", "restart"]
"""What a step requires of an agent, beyond accepting one prompt."""
PermissionDecision = Literal["once", "session", "deny"]
AwaitedEvent = Literal[
    "idle",
    "model_request",
    "tool_call",
    "tool_result",
    "question",
    "review",
    "child_task",
    "permission_request",
    "raised",
]
_AWAITED_EVENTS: tuple[AwaitedEvent, ...] = get_args(AwaitedEvent)
AWAITED_EVENT_BY_STEP: dict[StepKind, AwaitedEvent] = {
    "answer": "question",
    "approve": "review",
    "reject": "review",
    "complete": "child_task",
    "allow": "permission_request",
    "deny": "permission_request",
}
"""The request that the agent must have made before each kind of step can run."""
_KINDS_WITHOUT_ARGUMENT = ("approve", "reject", "deny", "cancel", "restart", "complete")
_RESPONSE_KINDS = ("answer", "approve", "reject", "complete")
_KINDS_BY_OPTION = {
    "queued": ("steer", *_RESPONSE_KINDS),
    "partly": ("answer",),
    "times": ("say", "steer", *_RESPONSE_KINDS),
    "wakes": _RESPONSE_KINDS,
}
_CAPABILITY_BY_KIND: dict[StepKind, AgentCapability] = {
    "steer": "steer",
    "allow": "permission",
    "deny": "permission",
    "cancel": "cancel",
    "restart": "restart",
}


class When(Settings):
    """The event that a step waits for, counted from the previous step."""

    event: AwaitedEvent
    name: Text | None = Field(default=None, description="The name of the tool or raised event. Default: any.")
    nth: int = Field(default=1, gt=0, description="Which occurrence of the event to wait for, from 1.")

    def matches(self, event: Event) -> bool:
        """Return whether `event` has the awaited kind and name."""
        return event.kind == self.event and self.name in (None, event.name)

    @model_validator(mode="after")
    def _validate_name_and_nth(self) -> Self:
        if self.name and self.event in ("idle", "model_request"):
            raise create_validation_error(f"has a name for the event {self.event}", "Remove the name.")
        if self.event == "idle" and self.nth > 1:
            raise create_validation_error("has 'nth' for the event idle", "Remove 'nth'.")
        return self


def _expand_when(value: Any) -> Any:
    """Expand the short forms `idle` and `{tool_call: NAME}` to `{event: ..., name: ...}`."""
    value = {value: None} if isinstance(value, str) else value
    if not isinstance(value, dict) or "event" in value:
        return value
    event_keys = [key for key in value if key != "nth"]
    if len(event_keys) != 1 or event_keys[0] not in _AWAITED_EVENTS:
        raise create_validation_error(
            "must name one known event",
            suggest_name(str(event_keys[0]) if len(event_keys) == 1 else "", _AWAITED_EVENTS),
        )
    return {"event": event_keys[0], "name": value[event_keys[0]], "nth": value.get("nth", 1)}


class Step(Settings):
    """One action in a conversation with the agent."""

    say: Text | None = Field(default=None, description="Sends a message to the idle agent.")
    answer: Data = Field(default=None, description="Answers the oldest open question. Data is sent as JSON.")
    steer: Text | None = Field(default=None, description="Sends a message during the running turn.")
    approve: Text | None = Field(default=None, description="Approves the oldest open review, with this comment if any.")
    reject: Text | None = Field(default=None, description="Rejects the oldest open review, with this comment if any.")
    allow: Literal["once", "session"] | None = Field(
        default=None, description="Grants the requested permission, once or for the session."
    )
    deny: Literal[""] | None = Field(default=None, description="Denies the requested permission.")
    cancel: Literal[""] | None = Field(default=None, description="Cancels the agent's current run.")
    restart: Text | None = Field(
        default=None, description="Kills the agent and resumes its session, with this message."
    )
    complete: Text | None = Field(default=None, description="Completes the oldest open child task, with this result.")

    when: Annotated[When, BeforeValidator(_expand_when, AwaitedEvent | dict[str, Any])] | None = Field(
        default=None, description="The event to wait for before the step runs."
    )
    queued: bool = Field(
        default=False, description="Submit the message during the agent's run, and deliver it when that run ends."
    )
    partly: bool = Field(default=False, description="For `answer`: leave the question open.")
    wakes: bool = Field(default=True, description="If false, the response is recorded but not delivered to the agent.")
    sets: DataMapping = Field(default={}, description="Values to merge into the tools' state when the step runs.")
    times: int = Field(default=1, gt=0, le=10, description="The number of times that the message is delivered.")

    @property
    def kind(self) -> StepKind:
        """The name of the one action key that is set."""
        return next(kind for kind in STEP_KINDS if getattr(self, kind) is not None)

    @property
    def text(self) -> str:
        """The value of the action key, as text."""
        return to_text(getattr(self, self.kind))

    @property
    def required_capability(self) -> AgentCapability:
        """The capability that the step requires, unless it is the first prompt."""
        return "follow_up" if self.queued else _CAPABILITY_BY_KIND.get(self.kind, "follow_up")

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        """Treat `- cancel`, `- cancel:` and `- cancel: true` as equivalent."""
        if isinstance(value, str) and value not in _KINDS_WITHOUT_ARGUMENT:
            raise create_validation_error(
                "has a step that is only text", f"Write 'say: TEXT', or one of: {', '.join(_KINDS_WITHOUT_ARGUMENT)}."
            )
        value = {value: None} if isinstance(value, str) else value
        if not isinstance(value, dict):
            return value
        return {
            key: "" if key in _KINDS_WITHOUT_ARGUMENT and item in (None, True, "true") else item
            for key, item in value.items()
        }

    @model_validator(mode="after")
    def _validate_action(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in STEP_KINDS) != 1:
            raise create_validation_error(
                "has a step without exactly one action", f"Set one of: {', '.join(STEP_KINDS)}."
            )
        kind, awaited_event = self.kind, self.when and self.when.event
        if kind in ("say", "answer", "steer") and not self.text.strip():
            raise create_validation_error(f"has an empty '{kind}'", "Add the text.")
        for key, allowed_kinds in _KINDS_BY_OPTION.items():
            if getattr(self, key) != Step.model_fields[key].default and kind not in allowed_kinds:
                raise create_validation_error(
                    f"has '{key}' on a '{kind}' step", f"Use it only on: {', '.join(allowed_kinds)}."
                )
        if kind == "say" and awaited_event not in (None, "idle"):
            raise create_validation_error(
                "has a 'say' that waits for an event", "Use 'steer': 'say' runs only when the agent is idle."
            )
        if kind == "steer" and awaited_event == "idle":
            raise create_validation_error(
                "has a 'steer' for an idle agent", "Use 'say', or wait for an event of the running turn."
            )
        if kind in AWAITED_EVENT_BY_STEP and awaited_event not in (None, AWAITED_EVENT_BY_STEP[kind]):
            raise create_validation_error(
                f"has a '{kind}' that waits for {awaited_event}", f"It can wait only for {AWAITED_EVENT_BY_STEP[kind]}."
            )
        return self
