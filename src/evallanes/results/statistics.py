"""The results of statistical analysis. They contain only numbers and constant text, so they are publishable."""

from dataclasses import dataclass, field
from typing import Literal

from evallanes.results.causes import Outcome

ExperimentVerdict = Literal["pass", "regression", "inconclusive"]
InconclusiveReason = Literal["too_few_tasks", "too_many_dropped", "challenger_dropped", "unclear", "unfinished"]
RecheckOutcome = Literal["unfinished", "cleared", "not_cleared", "regression"]
MAX_HISTORY_ENTRIES = 20


@dataclass(frozen=True, slots=True)
class Rate:
    """A pass rate, with a 95% interval that counts the repeats of a task as one cluster."""

    passed: int
    scored: int
    tasks: int
    value: float
    low: float
    high: float
    standard_error: float | None
    """Clustered by task. None if there is only one task."""


@dataclass(frozen=True, slots=True)
class Reliability:
    """pass@k and pass^k over the `tasks` that have at least `k` scored trials."""

    k: int
    tasks: int
    pass_at_k: float
    """The probability that at least one of k trials passes."""
    pass_hat_k: float
    """pass^k: the probability that all k trials pass."""


@dataclass(frozen=True, slots=True)
class DecisionRule:
    """The statistical parameters of an experiment's acceptance criteria."""

    margin: float = 0.1
    """The drop in pass rate that a passing verdict excludes, strictly between 0 and 1."""
    confidence: float = 0.95
    """Strictly between 0.5 and 1. Each kind of wrong verdict has a probability of at most 1 - `confidence`."""
    min_tasks: int = 20
    max_dropped: float = 0.1
    """The maximum fraction of tasks that may be dropped."""


@dataclass(frozen=True, slots=True)
class Difference:
    """The challenger's pass rate minus the baseline's. The bounds `low` and `high` determine the verdict."""

    value: float
    low: float
    high: float
    confidence: float
    """The two-sided confidence, valid at any stopping point: 0.9 if the rule's one-sided confidence is 0.95."""


@dataclass(frozen=True, slots=True)
class Decision:
    """The result of a sequential test."""

    verdict: ExperimentVerdict
    doubt: InconclusiveReason | None
    """The reason for an inconclusive verdict."""
    difference: Difference | None
    """None until a task has been compared."""
    planned: int
    tasks: int
    """The number of compared tasks. These and the dropped tasks are the prefix of the order that the verdict uses."""
    dropped: int
    better_tasks: int
    worse_tasks: int
    stopped_early: bool = False
    better: bool = False
    """Whether the verdict is a pass and the entire interval is above zero."""
    worse_within_margin: bool = False
    """Whether the verdict is a pass and the entire interval is below zero."""
    more_tasks: int | None = None
    """The estimated number of additional, similar tasks that a conclusive verdict requires."""


@dataclass(frozen=True, slots=True)
class RecheckResult:
    """The additional repeats of one suite. They are not part of any `Decision`."""

    outcome: RecheckOutcome
    repeats: int
    """The number of repeats per task and arm in the completed stages."""
    pair_count: int
    baseline_passes: int | float
    challenger_passes: int | float
    """With a metric, both are sums of scores."""


@dataclass(frozen=True, slots=True)
class Sensitivity:
    """The power analysis of a suite, computed before any trial runs. All values are for 80% power."""

    drop: float | None
    """The minimum detectable drop if 20% of reruns change their outcome. None if there are too few tasks."""
    steady_drop: float | None
    """The minimum detectable drop if reruns never change their outcome."""
    tasks_to_pass: int
    """The number of tasks that equal arms need to pass, if 20% of reruns change their outcome."""
    steady_tasks_to_pass: int


@dataclass(frozen=True, slots=True)
class Ratio:
    """The challenger's total divided by the baseline's, over the `tasks` where both are known, with a 95% interval."""

    value: float
    low: float | None
    high: float | None
    """Both bounds are None if there are too few tasks."""
    median: float | None
    """The median of the per-task ratios."""
    tasks: int


@dataclass(slots=True)
class Score:
    """Statistics of a set of scored trials. A task is a scenario or one of its rows; its trials are not independent."""

    rate: Rate
    reliability: list[Reliability] = field(default_factory=list)
    """pass@k and pass^k. Empty without repeats."""
    cells: int = 0
    """A cell is the repeats of one task, on one candidate, under one fault."""
    flaky_cells: int = 0
    """The number of cells with both passed and failed trials."""


@dataclass(slots=True)
class DatasetScores:
    """The scores of one scenario that has a dataset, by candidate."""

    suite: str
    scenario: str
    candidates: dict[str, Score]


@dataclass(slots=True)
class Statistics:
    """A run's scores. A candidate or dataset without scored trials is omitted, because its rate is unknown."""

    overall: Score | None = None
    candidates: dict[str, Score] = field(default_factory=dict)
    datasets: list[DatasetScores] = field(default_factory=list)


@dataclass(slots=True)
class Change:
    """A trial whose outcome differs from the previous run."""

    trial: int
    """The index in the run's trials."""
    was: Outcome | None
    """The previous outcome, or None if the previous run did not include the trial."""


@dataclass(slots=True)
class Changes:
    """The differences from the run numbered `against`. The lists are truncated."""

    against: int | None = None
    newly_failing: int = 0
    newly_passing: int = 0
    still_failing: int = 0
    newly_skipped: int = 0
    added: int = 0
    removed: int = 0
    first_failing: list[Change] = field(default_factory=list)
    first_passing: list[Change] = field(default_factory=list)


@dataclass(slots=True)
class FailureGroup:
    """The failures that share one cause."""

    key: str
    label: str
    """FAIL, INFRA or SKIP."""
    title: str
    count: int
    evidence: list[str]
    next_step: str
    noun: str = "trial"
    """The unit of `count`."""
    candidates: dict[str, int] = field(default_factory=dict)
    """The count by candidate, or by model."""
    examples: list[int] = field(default_factory=list)
    """For each line of `evidence`, the index of its first trial in the run's trials."""
