"""The results of an experiment. They contain only names, numbers and enum values, so they are publishable."""

from dataclasses import dataclass, field
from typing import Literal

from evallanes.results.causes import Cause
from evallanes.results.crash import Crash
from evallanes.results.lane import LaneName
from evallanes.results.run import ExitCode
from evallanes.results.statistics import (
    Decision,
    DecisionRule,
    ExperimentVerdict,
    InconclusiveReason,
    Rate,
    Ratio,
    RecheckResult,
    Reliability,
    Sensitivity,
)
from evallanes.results.trial import CheckResult

ExperimentStatus = Literal["running", "killed", "interrupted", "capped", "paused", "complete"]
""""paused" follows a provider outage. Repeating the command continues any experiment that is not complete."""
Side = Literal["baseline", "challenger"]
SIDES: tuple[Side, Side] = ("baseline", "challenger")
VerdictReason = (
    InconclusiveReason
    | Literal[
        "worse",
        "suite_worse",
        "too_dear",
        "too_slow",
        "suite_in_doubt",
        "cost_unmeasured",
        "time_unmeasured",
        "nothing_passed",
        "baseline_broken",
        "scripted",
        "model_unused",
    ]
)
"""Why an experiment did not pass. "worse", "suite_worse", "too_dear" and "too_slow" are regressions."""
EXIT_CODES: dict[ExperimentVerdict, ExitCode] = {
    "pass": ExitCode.PASSED,
    "regression": ExitCode.GATE_FAILED,
    "inconclusive": ExitCode.NO_VERDICT,
}
MAX_STORED_FLIPS = 200
BASELINE_REUSE_HOURS = 24


@dataclass(frozen=True, slots=True)
class AcceptanceCriteria:
    """An experiment's thresholds and settings. They are hashed into its id, so they are immutable."""

    rule: DecisionRule
    repeats: int
    """The maximum number of repeats of any task."""
    timeout_seconds: float | None
    """None uses the timeout of each scenario and candidate."""
    void_retries: int
    max_cost_ratio: float | None
    max_time_ratio: float | None
    seed: int
    has_auto_repeats: bool = False
    """Whether repeats are added one round at a time until there is a verdict."""
    metric: str | None = None
    """The score to compare. None compares pass rates."""


@dataclass(slots=True)
class Arm:
    """The baseline or the challenger, with its results."""

    name: str
    """The command-line argument, such as `mini` or `mini@main`. The arm's trials use it as their candidate."""
    candidate: str
    ref: str | None
    commit: str | None
    digest: str
    """The digest of the arm's definition, prompts and code."""
    agent: str
    model: str | None
    is_metered: bool = True
    rate: Rate | None = None
    """This field and the following ones cover only the compared tasks."""
    reliability: list[Reliability] = field(default_factory=list)
    cost_usd: float | None = None
    seconds: float | None = None
    mean_score: float | None = None
    """Set if the experiment compares a metric."""


@dataclass(slots=True)
class SuiteDecision:
    """The decision on one suite of an experiment."""

    suite: str
    decision: Decision
    is_in_doubt: bool = False
    """Whether the suite blocks a pass: too many dropped tasks, or a drop by the margin that no recheck cleared."""
    recheck: RecheckResult | None = None

    @property
    def is_regression(self) -> bool:
        """Whether the suite's test or its recheck found a regression."""
        return "regression" in (self.decision.verdict, self.recheck and self.recheck.outcome)


@dataclass(slots=True)
class Flip:
    """A task that one arm passed more often, or scored higher on. With a metric, the passes are sums of scores."""

    suite: str
    scenario: str
    row: str | None
    baseline_passes: int | float
    challenger_passes: int | float
    repeats: int
    file: str
    cause: Cause | None
    checks: tuple[CheckResult, ...]
    """The failed checks of the losing arm's first failure; `cause` and `crash` are from the same trial."""
    crash: Crash | None = None

    @property
    def case(self) -> str:
        """The task's name, as `--case` accepts it."""
        return self.scenario if self.row is None else f"{self.scenario}/{self.row}"

    @property
    def is_worse(self) -> bool:
        """Whether the challenger passed less often than the baseline."""
        return self.challenger_passes < self.baseline_passes


@dataclass(slots=True)
class DroppedTasks:
    """The number of tasks excluded from both arms, grouped by the side and cause of their first unscored trial."""

    side: Side
    cause: Cause
    tasks: int


@dataclass(slots=True)
class PreviousExperiment:
    """A previous experiment on the same arms and tasks with different acceptance criteria."""

    id: str
    verdict: ExperimentVerdict
    bar: AcceptanceCriteria


@dataclass(slots=True, kw_only=True)
class Experiment:
    """The settings, progress and verdict of an experiment."""

    format: Literal[1] = 1
    id: str
    number: int
    """The run number in the experiment store."""
    verdict: ExperimentVerdict = "inconclusive"
    reason: VerdictReason | None = "unfinished"
    status: ExperimentStatus = "running"
    started_at: str
    lane: LaneName
    baseline: Arm
    challenger: Arm
    bar: AcceptanceCriteria
    subject: str
    """The digest of the arms and the tasks, excluding the acceptance criteria."""
    sensitivity: Sensitivity
    decision: Decision
    """The decision on all tasks. A suite, a cost or time limit, or a broken arm may override it; `verdict` is final."""
    suites: list[SuiteDecision] = field(default_factory=list)
    """With a single suite, its decision equals `decision`."""
    flips: list[Flip] = field(default_factory=list)
    """Regressions first; at most `MAX_STORED_FLIPS`."""
    flipped_worse: int = 0
    flipped_better: int = 0
    drops: list[DroppedTasks] = field(default_factory=list)
    cost_ratio: Ratio | None = None
    time_ratio: Ratio | None = None
    stopped_by: Cause | None = None
    """The cause that paused the experiment."""
    has_scripted_replies: bool = False
    earlier_tries: list[PreviousExperiment] = field(default_factory=list)
    in_place_of: str | None = None
    """The id of the last experiment on these arms, if unfinished. A user who meant to continue it now has a new cap."""
    scenarios_left_out: int = 0
    """The number of scenarios that one of the arms does not run, or that do not have the metric."""
    python_files_left_out: int = 0
    """Only in stored records: scenarios in Python are no longer excluded."""
    may_recheck: bool = False
    """Whether a suite that drops by the margin gets additional repeats: with several suites, in the live lane."""
    trials_planned: int
    """Excludes rechecks."""
    trials_run: int = 0
    recheck_trials_run: int = 0
    """The part of `trials_run` that belongs to rechecks."""
    rounds: int | None = None
    """The number of complete rounds, with `--repeats auto`."""
    reused_trials: int = 0
    """The number of baseline trials that were copied from earlier experiments. They are not part of `trials_run`."""
    cap_usd: float
    worst_case_usd: float | None
    """The maximum cost of all planned trials, ignoring the cap and rechecks. None if only the cap bounds it."""
    cost_usd: float | None = 0.0
    judge_cost_usd: float | None = 0.0
    user_cost_usd: float | None = 0.0
    charged_usd: float = 0.0
    seconds: float = 0.0

    @property
    def has_identical_arms(self) -> bool:
        """Whether both arms have the same definition, prompts and code."""
        return self.baseline.digest == self.challenger.digest
