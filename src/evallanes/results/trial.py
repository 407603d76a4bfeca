"""The publishable result of one trial. No field can contain a prompt, a tool argument, reasoning or an API key.

The only model text is `published_answer` and `published_reason`, which are None unless a suite sets `publish`.
"""

from dataclasses import dataclass
from typing import Literal

from evallanes.results.causes import Cause, Outcome
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.crash import Crash
from evallanes.results.events import StepKind, Timeline
from evallanes.results.judge import JudgeSpend
from evallanes.results.scorecard import Scorecard
from evallanes.results.trace import TraceSummary

ReplyOrigin = Literal["live", "scripted", "recorded"]
GateStatus = Literal["expected_failure", "tolerated_failure", "unexpected_pass", "below_min_pass_rate", "undecided"]


@dataclass(slots=True)
class Usage:
    """Token counts. The cache counts are included in `input`, and `reasoning` is included in `output`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0

    def add(self, other: Usage) -> None:
        """Add the counts of `other` in place."""
        self.input += other.input
        self.output += other.output
        self.cache_read += other.cache_read
        self.cache_write += other.cache_write
        self.reasoning += other.reasoning


@dataclass(slots=True)
class CheckResult:
    """The result of one check. `miss` is its failure code, and `figures` the arguments of that code's message."""

    name: str
    passed: bool
    line: int | None = None
    miss: CheckFailureCode | None = None
    figures: tuple[float, ...] = ()
    score: float | None = None
    """From 0 to 1. None for a check that only passes or fails."""
    published_reason: str | None = None
    """A judge's explanation."""

    raised: str | None = None
    """The type and location of the exception that the check raised, such as "TypeError at graders.py:12"."""
    metric: str | None = None
    label: str | None = None
    """The label that a classified answer names. None unless the project's files declare it."""

    @property
    def is_failure(self) -> bool:
        """Whether to report the check as failed. A judge check that was skipped does not explain a failure."""
        return not self.passed and self.miss is not CheckFailureCode.JUDGE_SKIPPED

    @property
    def reason(self) -> str:
        """The failure message, or "" if there is no failure code."""
        if self.raised:
            return f"check raised {self.raised}"
        return self.miss.message_template.format(*self.figures) if self.miss else ""


@dataclass(frozen=True, slots=True)
class RecordingMismatch:
    """The first part of a request that differs from its recording."""

    request: int
    part: Literal[
        "model",
        "system prompt",
        "tool list",
        "attachments",
        "message",
        "settings",
        "function call",
        "HTTP request",
        "number of requests",
    ]
    message: int | None = None


@dataclass(slots=True)
class TrialResult:
    """The outcome and metrics of one trial."""

    suite: str
    scenario: str
    row: str | None
    candidate: str
    fault: str | None
    repeat: int
    outcome: Outcome
    cause: Cause | None
    cost_usd: float | None = 0.0
    """None if the cost is unknown."""
    judge_cost_usd: float | None = 0.0
    seconds: float | None = None
    """The agent's run time, excluding waits for the cap, rate limits and retries. None if it never started."""
    requests: int = 0
    tool_calls: int = 0
    usage: Usage | None = None
    replies: ReplyOrigin | None = None
    http_status: int | None = None
    """The status of the provider error that ended the trial, if any."""
    stale: RecordingMismatch | None = None
    checks: tuple[CheckResult, ...] = ()
    published_answer: str | None = None
    step: StepKind | None = None
    """The kind of step that the agent did not support or never reached."""
    trace: TraceSummary | None = None
    scorecard: Scorecard | None = None
    tool_errors: int = 0
    timeline: Timeline = ()
    judge: JudgeSpend | None = None
    is_unsaved: bool = False
    """Whether `--record` did not write the trial's recording."""
    scores: dict[str, float | None] | None = None
    """The score for each metric of the scenario: 0 if the candidate gave no answer, None if it was not measured."""
    labels: dict[str, tuple[str, str | None]] | None = None
    """The expected and the predicted label for each measured metric that is a classification."""
    route: str | None = None
    """The method and path of the provider's route that the gateway does not serve, with * for each unknown word."""
    host: str | None = None
    """The host of the HTTP request or connection that failed the trial, if the project's files name it."""
    user_cost_usd: float | None = 0.0
    """The simulated user's cost."""
    user_turns: int = 0
    """The number of messages from the simulated user, including the first."""
    has_user_stopped: bool = False
    """Whether the simulated user reported its goal as met. Only the checks determine the outcome."""
    tags: tuple[str, ...] = ()
    xfail: str | None = None
    """The reason why the trial's checks are expected to fail."""
    skip_reason: str | None = None
    min_pass_rate: float | None = None
    """The scenario's minimum for the repeats of this case and candidate."""
    gate_status: GateStatus | None = None
    """The effect of `xfail` or `min_pass_rate`, which depends on the trial's other repeats."""
    crash: Crash | None = None
    """The exception in the user's agent, reset function, tool or fixture that ended the trial."""
    has_called_candidate_model: bool | None = None
    """Whether the user's agent called the candidate's model. None if it had no conversation, or the lane is offline."""

    @property
    def needs_attention(self) -> bool:
        """Whether the trial is INFRA, a failure that is not excused or an unexpected pass."""
        return self.gate_status == "unexpected_pass" or (self.outcome in ("fail", "infra") and not self.is_excused)

    @property
    def label(self) -> str:
        """The outcome as reports show it."""
        if self.gate_status == "unexpected_pass":
            return "XPASS"
        return "XFAIL" if self.is_excused else self.outcome.upper()

    @property
    def is_excused(self) -> bool:
        """Whether the trial failed without failing the gate."""
        return self.gate_status in ("expected_failure", "tolerated_failure")

    @property
    def name(self) -> str:
        """The trial's display name, without its suite."""
        return build_trial_name(self.scenario, self.row, self.candidate, self.repeat, self.fault)


def build_trial_name(scenario: str, row: str | None, candidate: str, repeat: int, fault: str | None = None) -> str:
    """Return `scenario/row[candidate][fault][repeat]`, omitting a `row` or `fault` of None and a `repeat` of 1."""
    name = f"{scenario}[{candidate}]" if row is None else f"{scenario}/{row}[{candidate}]"
    if fault:
        name += f"[{fault}]"
    return name if repeat == 1 else f"{name}[{repeat}]"
