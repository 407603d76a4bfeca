"""The extension API of checks: the base class, its input and its result."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from evallanes.config.base import Settings
from evallanes.config.project import Project
from evallanes.config.suite import Scenario
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import Observation, parse_output
from evallanes.results.scorecard import Dimension

if TYPE_CHECKING:  # A lazy import would be resolved when the dataclass `Evidence` is defined.
    from evallanes.gateway.types import LoggedCall
    from evallanes.judge.parsing import JudgeScore
    from evallanes.judge.prompts import JudgePrompt
    from evallanes.results.trace import TraceSummary
    from evallanes.sandbox import Sandbox

PLACEHOLDER_ANSWER = "\ue000answer\ue000"
"""Used as `trial.answer` to validate a check before there is an answer."""


class Closable(Protocol):
    """A resource that `SharedResources` closes at the end of the run."""

    def close(self) -> None:
        """Release the resource."""


@dataclass(slots=True)
class SharedResources:
    """The objects that checks share during a run, such as worker processes."""

    project: Project
    _instances: dict[object, Any] = field(default_factory=dict)

    def get_or_create[SharedT: Closable](self, factory: Callable[[Project], SharedT]) -> SharedT:
        """Return the object that `factory` creates, calling `factory` only the first time."""
        if factory not in self._instances:
            self._instances[factory] = factory(self.project)
        instance: SharedT = self._instances[factory]
        return instance

    def close(self) -> None:
        """Close all objects, in reverse order of creation."""
        while self._instances:
            self._instances.popitem()[1].close()


@dataclass(frozen=True, slots=True)
class CheckContext:
    """The scenario in which a check is declared, and the directory of its suite file."""

    scenario: Scenario
    directory: Path
    resources: SharedResources
    constant_checks: list[Check] = field(default_factory=list, compare=False)
    """The scenario's checks that are already loaded and contain no template."""
    metrics: dict[str, bool] = field(default_factory=dict, compare=False)
    """The metric names of the scenario's checks, each with whether it is a classification."""


@dataclass(slots=True)
class Evidence:
    """The input of a check: a finished attempt."""

    context: CheckContext
    prompt: str
    answer: str
    row: dict[str, Any]
    observation: Observation
    seconds: float
    cost_usd: float | None
    open_sandbox: Callable[[], Awaitable[Sandbox]]
    """Opens the workspace in the state in which the agent left it."""
    state: dict[str, Any] = field(default_factory=dict)
    """The final shared state of the scenario's tools."""
    model_calls: Sequence[LoggedCall] = ()
    trace: TraceSummary | None = None
    judge: Callable[[JudgePrompt], Awaitable[JudgeScore]] | None = None
    """Sends a prompt to the check's model. Set only for a check whose `calls_model` is true."""
    raw_output: RawOutput | None = None
    """Set if the agent returned inline reasoning, which `answer` and `observation` never contain."""
    retrieved_texts: Sequence[str] = ()
    """The `context` of users' checks: what the agent gave its model beyond the scenario's own messages."""
    first_messages: Sequence[dict[str, Any]] | None = None
    """The scenario's message list, if it has one."""
    unlogged_arguments: frozenset[str] = frozenset()
    """The arguments of users' checks that a sampled log lacks. Reading one is a grader error."""
    summarize_exceptions: Callable[[Sequence[dict[str, Any]]], str | None] | None = None
    """Converts `WorkerError.exceptions` to `CheckResult.raised`. None if the results are not a run's."""

    @property
    def output(self) -> Any:
        """The data that the agent returned, else the answer parsed as JSON, else its text."""
        return parse_output(self.answer)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The conversation, as mappings with `role` and `content`."""
        return self.observation.list_messages(self.first_messages)


@dataclass(slots=True)
class RawOutput:
    """An attempt's output before its reasoning was removed."""

    evidence: Evidence | None
    """None in a regrade, because reasoning is never stored."""
    results: dict[str, bool] = field(default_factory=dict)
    """Whether each negative check passed on it, by a digest of the check's settings. These are stored."""


@dataclass(frozen=True, slots=True)
class Missed:
    """The result of a failed check. Only `failure_code` and `message_args` are published."""

    failure_code: CheckFailureCode = CheckFailureCode.REJECTED
    message_args: tuple[float, ...] = ()
    expected: str = ""
    got: str = ""


@dataclass(frozen=True, slots=True)
class Scored:
    """The result of a check that has a `score` from 0 to 1. It passed if `failure` is None. `reason` is private."""

    score: float
    failure: Missed | None = None
    reason: str = ""
    label: str | None = None
    """The label that the answer names. It is published, so it must be one that the project's files declare."""


CheckOutcome = Missed | Scored | None
"""What `Check.grade` returns. None is a pass with no score."""


def get_failure(outcome: CheckOutcome) -> Missed | None:
    """Return the failure in `outcome`, or None if the check passed."""
    return outcome.failure if isinstance(outcome, Scored) else outcome


def is_about_empty_answer(failure: Missed, evidence: Evidence) -> bool:
    """Return whether `failure` is about the answer in `evidence`, and that answer is blank."""
    return failure.got == evidence.answer and not evidence.answer.strip()


class GraderError(Exception):
    """The check could not be evaluated. This never counts against the candidate. The message is private."""

    failure_code = CheckFailureCode.GRADER_ERROR

    def __init__(self, message: str = "", *, raised: str | None = None) -> None:
        super().__init__(message)
        self.raised = raised
        """The public summary of an exception in the user's code: see `CheckResult.raised`."""


class CheckUnavailableError(GraderError):
    """A `GraderError` with a specific `failure_code`, which is published."""

    def __init__(self, failure_code: CheckFailureCode, private: str = "") -> None:
        super().__init__(private)
        self.failure_code = failure_code


class Check(Settings, ABC):
    """The base class of checks. Its fields are its settings; a YAML value that is not a mapping sets the first."""

    is_first_field_mapping: ClassVar[bool] = False
    """If true, a mapping without the first field's key also sets the first field."""
    dimension: ClassVar[Dimension] = "outcome"
    """The scorecard dimension that the check counts towards, unless its entry sets `dimension`."""
    calls_model: ClassVar[bool] = False
    """Whether grading calls a model, and so costs money. Subclass `ModelGradedCheck` to set it."""
    is_negative: ClassVar[bool] = False
    """Whether the check can pass because a setting matches nothing. An empty dataset cell is then rejected."""
    reads_context: ClassVar[bool] = False
    """Whether `grade` may read `Evidence.retrieved_texts`. Unless a check does, the agent's requests are not kept."""
    default_metric: ClassVar[str | None] = None
    """The metric that the check's scores count towards, unless its entry sets `metric`."""
    has_source_code: ClassVar[bool] = False
    """Whether a setting is evaluated as code, so that its template must not read the answer."""
    is_classification: ClassVar[bool] = False
    """Whether the check has an expected label, so that its metric also gets precision, recall and F1."""

    @property
    def requires_output(self) -> bool:
        """Whether a pass shows that the agent produced something specific, unlike a prohibition or a limit."""
        return not self.is_negative and self.dimension not in ("efficiency", "trace")

    @property
    def forbids_text(self) -> bool:
        """If true, the check must also pass on the agent's output with its inline reasoning."""
        return False

    @property
    def finds_text(self) -> bool:
        """Whether the check passes on finding text in the answer, so that its negation forbids that text."""
        return False

    def create_prohibition(self) -> Check | None:
        """Return the check that `not` uses for this one, if inverting the outcome would miss uncertain matches."""
        return None

    def validate_negation(self, context: CheckContext) -> None:
        """Raise `InvalidSettingError` for a name that `context` does not declare, with which `not` always passes."""

    def find_row_keys(self) -> tuple[set[str], set[str]]:
        """Return the columns that `grade` reads from `Evidence.row`, and those of them that may be missing."""
        return set(), set()

    def get_expected_label(self, context: CheckContext) -> str | None:
        """Return the correct label, if the check is a classification. It is published."""
        return None

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        """Validate the settings against `context` before anything is spent. Raises `InvalidSettingError`.

        Returns the files that define the check.
        """
        return ()

    def reject_conflict(self, other: Check) -> None:
        """Raise `InvalidSettingError` if this check and `other`, of the same scenario, can never both pass."""

    @abstractmethod
    async def grade(self, evidence: Evidence) -> CheckOutcome:
        """Return None or a `Scored` with no failure if `evidence` passes. Run blocking work outside the event loop."""


class WorkspaceCheck(Check):
    """A check that calls `Evidence.open_sandbox`. In a scenario with one, the agent's answer may be empty."""

    def get_required_files(self) -> Collection[str]:
        """Return the workspace files that the check reads and cannot create itself."""
        return ()
