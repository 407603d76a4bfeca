"""The private record of an attempt. It is stored only when `CI` is unset, and never in the report directory."""

from dataclasses import dataclass, field
from typing import Literal

from evallanes.results.events import Event
from evallanes.results.trial import Usage


@dataclass(slots=True)
class Comparison:
    """The expected and actual values of a failed check."""

    expected: str = ""
    got: str = ""


@dataclass(slots=True)
class Judgement:
    """A judge's verdict on one check."""

    line: int | None
    """The line number of the check."""
    asked: str
    """The digest of the judge request."""
    score: float
    passed: bool
    reason: str
    figures: tuple[int, ...] = ()
    """See `JudgeScore.figures`."""


@dataclass(slots=True)
class GradingInputs:
    """The check inputs other than events and answer, stored so that a regrade has identical inputs."""

    cost_usd: float | None
    usages: list[Usage | None]
    state: str
    """The tools' state as JSON, or empty."""
    situation: str
    """A digest of the scenario's steps, tools and workspace."""
    is_filtered: bool = False
    """Whether a content filter stopped the model's last reply."""
    is_model_unused: bool = False
    """Whether the candidate has a model that the attempt never called."""


@dataclass(slots=True)
class ModelCall:
    """One of the agent's model calls that received a reply."""

    model: str
    kind: Literal["main", "side", "embedding"]
    usage: Usage | None
    cost_usd: float | None
    """None if the provider reported no usage. A replayed call has the cost of its recording."""
    at: float
    """The end of the call, in seconds since the epoch."""
    seconds: float
    finish: str
    system_prompt_index: int | None = None
    """An index into `Transcript.system_prompts`."""
    text: str = ""
    """The reply without reasoning, unless a `message` event has it."""


@dataclass(slots=True)
class HttpCall:
    """One of the agent's other HTTP requests. Its query, headers and bodies may hold credentials and are omitted."""

    method: str
    url: str
    at: float
    """The start of the request, in seconds since the epoch."""
    status: int | None = None
    """None if no response arrived."""
    seconds: float | None = None
    """The time until the response's headers."""


@dataclass(slots=True)
class Transcript:
    """The events, answer and check details of an attempt."""

    events: list[Event]
    answer: str | None
    error: str = ""
    comparisons: list[Comparison | None] = field(default_factory=list)
    """One entry per check of the result; None for a check that passed."""
    judgements: list[Judgement] = field(default_factory=list)
    graded: GradingInputs | None = None
    """None if the attempt ended before its checks ran."""
    raw_results: dict[str, bool] | None = None
    """If reasoning was removed from the agent's output: whether each negative check passed on it, by digest."""
    is_redacted: bool | None = None
    """Whether a secret was removed from what checks read. None in transcripts from before this field."""
    context: list[str] | None = None
    """The texts that checks read as `context`; None if none did."""
    is_context_overridden: bool = False
    """Whether `context` came from the scenario's key of that name, and not from the agent's model calls."""
    unread_context: list[str] | None = None
    """The context from the agent's model calls if no check read it, for a regrade. None if it was not extracted."""
    system_prompts: list[str] = field(default_factory=list)
    """The distinct system prompts of `model_calls`."""
    model_calls: list[ModelCall] = field(default_factory=list)
    http_calls: list[HttpCall] = field(default_factory=list)
    first_messages: list[tuple[str, str]] = field(default_factory=list)
    """The role and text of each message in the first prompt, if that was a message list."""

    @property
    def extracted_context(self) -> list[str] | None:
        """The context from the agent's model calls, if it was stored."""
        return self.unread_context if self.context is None or self.is_context_overridden else self.context
