"""The publishable results of `evallanes sample`. No field can contain a prompt, a reply, a pattern or judge text.

From the logs, only file names, line numbers, metrics and well-formed model names are included.
"""

from dataclasses import dataclass, field
from typing import Literal

from evallanes.results.judge import JudgeSpend
from evallanes.results.metrics import Metric
from evallanes.results.run import Verdict
from evallanes.results.statistics import Rate

CriterionKind = Literal[
    "reply_present", "length", "latency", "output_tokens", "contains", "not_contains", "error_rate", "mean_latency",
    "judge", "check",
]  # fmt: skip
"""`check` is an entry of `expect`."""
TELEMETRY_KINDS = ("error_rate", "mean_latency")
"""The criteria that are measured once per model over a time window, instead of once per sample."""
MIN_SCORED = 0.9
CriterionState = Literal["cleared", "below", "skipped"]
SamplingStatus = Literal["running", "complete", "failed"]
SkipReason = Literal[
    "no_reply", "no_latency", "no_tokens", "no_telemetry", "not_applicable",
    "no_prompt", "no_tool_calls", "no_context", "no_cost", "no_field", "grader_error",
    "no_credentials", "cap_reached", "judge_failed", "not_judged",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class CriterionInfo:
    """The publishable definition of a criterion."""

    id: str
    kind: CriterionKind
    budget: float | None
    """The limit, in characters, seconds or tokens, or as a fraction. None for a kind without a numeric limit."""
    is_required: bool
    """False for a default criterion, for which the logs may have no data."""

    def get_pass_mark(self, judge_pass_mark: float) -> float:
        """Return the minimum passing score: `judge_pass_mark` for a judge; 1 for a limit, as less violates it.

        A check has its own threshold.
        """
        return judge_pass_mark if self.kind == "judge" else float(self.kind != "check")


@dataclass(slots=True)
class CriterionResult:
    """The result of one criterion on one model's samples."""

    id: str
    state: CriterionState = "skipped"
    passed: int = 0
    total: int = 0
    """The number of scored samples."""
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    observed: float | None = None
    """The mean of the failed samples, or the window's value, in the unit of `CriterionInfo.budget`."""
    traces: int | None = None
    """The number of interactions in the window."""
    unscored: dict[SkipReason, int] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    """The most recent failures, as `file:line`."""

    @property
    def missing(self) -> int:
        """The number of applicable samples that could not be scored."""
        return sum(count for reason, count in self.unscored.items() if reason != "not_applicable")

    @property
    def is_covered(self) -> bool:
        """Whether at least `MIN_SCORED` of the applicable samples were scored."""
        return self.total > 0 and self.total >= MIN_SCORED * (self.total + self.missing)


@dataclass(slots=True)
class LoggedCost:
    """The original cost of the sampled interactions."""

    total_usd: float | None = None
    per_interaction_usd: float | None = None
    """The mean over the priced interactions."""
    priced: int = 0
    is_approximate: bool = False
    """Whether any interaction has no price, or a cost that was estimated from its tokens."""


@dataclass(slots=True)
class Cohort:
    """The results for one model's samples."""

    model: str
    interactions: int
    """The total number of this model's interactions in the logs."""
    samples: int = 0
    scored: int = 0
    passed: int = 0
    rate: Rate | None = None
    mean_score: float | None = None
    mean_seconds: float | None = None
    mean_input_tokens: float | None = None
    mean_output_tokens: float | None = None
    cost: LoggedCost = field(default_factory=LoggedCost)
    commonest_fault: str | None = None
    """The id of the criterion that failed most often."""
    first_at: str | None = None
    last_at: str | None = None
    criteria: list[CriterionResult] = field(default_factory=list)
    """In the order of `SamplingResult.criteria`."""

    @property
    def pass_rate(self) -> float | None:
        """The fraction of scored samples that passed, or None if none was scored."""
        return self.passed / self.scored if self.scored else None


@dataclass(frozen=True, slots=True)
class CohortComparison:
    """The judge's comparison of the cohorts. The rationale is never stored."""

    winner: str | None = None
    """None for a tie, or if the comparison was skipped."""
    skipped: SkipReason | None = None


@dataclass(slots=True)
class LogCounts:
    """Counts of the records that were read from the log files."""

    files: list[str] = field(default_factory=list)
    interactions: int = 0
    undated: int = 0
    other_records: int = 0
    """The number of records that are not model calls."""
    bad_lines: int = 0
    bad_interactions: int = 0
    """The number of `bad_lines` that are model calls with an unparsable value."""

    @property
    def is_covered(self) -> bool:
        """Whether at least `MIN_SCORED` of the model calls were parsed."""
        return self.interactions >= MIN_SCORED * (self.interactions + self.bad_interactions)


@dataclass(slots=True)
class SamplingResult:
    """The settings and results of one sampling run."""

    number: int
    started_at: str
    latest: int | None
    """The requested number of interactions per model; None for all."""
    pass_mark: float
    min_pass_rate: float
    window_hours: int
    cap_usd: float
    criteria: list[CriterionInfo]
    criteria_digest: str
    """Two sampling runs are comparable only if this digest is equal."""
    logs: LogCounts
    status: SamplingStatus = "running"
    failure: Literal["no_samples", "interrupted", "killed"] | None = None
    verdict: Verdict | None = None
    exit_code: int | None = None
    seconds: float = 0.0
    cohorts: list[Cohort] = field(default_factory=list)
    """Sorted by pass rate, then mean score, descending."""
    models_without_samples: list[str] = field(default_factory=list)
    cost: LoggedCost = field(default_factory=LoggedCost)
    judge: JudgeSpend | None = None
    missing_variables: tuple[str, ...] = ()
    """The unset environment variables that the judge requires."""
    ruling: CohortComparison | None = None
    """None without a judge, or with fewer than two cohorts."""
    movement: str | None = None
    """The change since the previous sampling run, such as `+3 passed vs #2`. Set only for a complete run."""
    metrics: list[Metric] = field(default_factory=list)
    """The `candidate` of each is a model."""
    logged_models: list[str] = field(default_factory=list)
    """The models that the logs have. Set only if there are `models_without_samples`."""

    @property
    def passed(self) -> int:
        """The number of passed samples in all cohorts."""
        return sum(cohort.passed for cohort in self.cohorts)

    @property
    def scored(self) -> int:
        """The number of scored samples in all cohorts."""
        return sum(cohort.scored for cohort in self.cohorts)

    def is_below_threshold(self, cohort: Cohort) -> bool:
        """Return whether `cohort` has a pass rate below `min_pass_rate`."""
        return cohort.pass_rate is not None and cohort.pass_rate < self.min_pass_rate
