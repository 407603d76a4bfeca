"""The publishable results of a run. No field can contain a prompt, a tool argument, reasoning or an API key."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from evallanes.results.judge import JudgeSpend
from evallanes.results.lane import LaneName
from evallanes.results.metrics import ConfusionMatrix, Metric, MetricGap
from evallanes.results.outcome_counts import OutcomeCounts, TagResult
from evallanes.results.statistics import Changes, Statistics
from evallanes.results.trend import FULL_LANE_SELECTION, Trend
from evallanes.results.trial import (
    TrialResult,
)

RunStatus = Literal["running", "killed", "interrupted", "capped", "complete"]
Verdict = Literal["pass", "fail", "no_threshold", "no_verdict", "interrupted"]
MAX_SHARDS = 10_000


class ExitCode(IntEnum):
    """The process exit codes that all commands share."""

    PASSED = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    NO_VERDICT = 3
    SIGINT = 130
    SIGTERM = 143


@dataclass(frozen=True, slots=True)
class CoverageGap:
    """A scenario that no candidate could run, or a suite or candidate that is under `min_scored`."""

    kind: Literal["scenario", "suite", "candidate", "startup"]
    """`startup` is a candidate that crashed before its first model call in every scored trial."""
    name: str
    scored: int
    applicable: int


def resolve_verdict(verdict: Verdict | None, *, has_threshold: bool) -> Verdict | None:
    """Return `verdict`, with "no_threshold" instead of "pass" unless `has_threshold`."""
    return "no_threshold" if verdict == "pass" and not has_threshold else verdict


@dataclass(slots=True)
class ScenarioInfo:
    """The publishable identity of a scenario."""

    suite: str
    id: str
    file: str
    line: int | None
    task_digest: str | None = None
    digest: str | None = None
    """The digest of its settings and files; a change resets its cells' history. None if the run has no trend."""
    included_by: str | None = None
    """The suite file, if the scenario is defined in a file that the suite includes."""

    @property
    def suite_file(self) -> str:
        """The file to pass to `evallanes run` to select this scenario's suite."""
        return self.included_by or self.file


@dataclass(slots=True)
class CandidateInfo:
    """The publishable identity of a candidate."""

    id: str
    agent: str
    model: str | None
    missing_variables: tuple[str, ...] = ()
    is_metered: bool = True
    """False if the cap cannot be enforced for this candidate."""
    digest: str | None = None
    """The digest of its settings, prompt and code. The trend marks each change."""


@dataclass(slots=True)
class ShardInfo:
    """The data that `evallanes merge` needs to validate and combine shards."""

    index: int
    """One-based."""
    count: int
    run_planned: int
    """The number of trials in all shards."""
    agreed: dict[str, str]
    """The values, other than the bundle, that must be equal in all shards of a run, by display name."""
    ranks: list[int]
    """The index of each of this shard's trials in the unsharded run."""


@dataclass(slots=True)
class RunSummary:
    """The settings, totals and verdict of a run."""

    number: int
    lane: LaneName
    bundle_id: str
    started_at: str
    seed: int
    planned: int
    cap_usd: float
    min_scored: float
    min_pass_rate: float | None
    scenarios: list[ScenarioInfo]
    candidates: list[CandidateInfo]
    status: RunStatus = "running"
    verdict: Verdict | None = None
    exit_code: int | None = None
    seconds: float = 0.0
    tally: OutcomeCounts = field(default_factory=OutcomeCounts)
    cost_usd: float | None = 0.0
    """The agents' total cost. None if the usage of any call was not reported."""
    judge_cost_usd: float | None = 0.0
    charged_usd: float = 0.0
    """The amount charged against the cap: all costs, with the worst case for each call of unknown cost."""
    id: str = ""
    """The run's key in a history. It is unchanged by a resume, or by a rerun with the same EVALLANES_RUN_ID."""
    date: str = ""
    """The date that the run is attributed to: EVALLANES_DATE, or else its start date."""
    week: int | None = None
    """The zero-based week of the balanced schedule's rotation."""
    bundle: dict[str, str] = field(default_factory=dict)
    """The components that are hashed into `bundle_id`."""
    shard: ShardInfo | None = None
    merge_problems: list[str] = field(default_factory=list)
    """Missing, duplicate and mismatched shards. If there are any, the lane cannot pass."""
    trend: Trend | None = None
    interval: tuple[float, float] | None = None
    """The confidence interval of the pass rate, clustered by task."""
    judge: JudgeSpend | None = None
    regraded_from: int | None = None
    """The number of the run whose transcripts were regraded."""
    untried_faults: list[str] = field(default_factory=list)
    """Faults that were requested by name but applied to no trial. If there are any, the lane cannot pass."""
    unrecorded_trials: list[str] = field(default_factory=list)
    """The full names of trials that `--record` did not record. If there are any, the exit code is not 0."""
    coverage_gaps: list[CoverageGap] = field(default_factory=list)
    """If there are any, the exit code is not 0."""
    user_cost_usd: float | None = 0.0
    """The simulated users' total cost."""
    metrics: list[Metric] = field(default_factory=list)
    min_metrics: dict[str, float] = field(default_factory=dict)
    """The lane's minimum mean for each gated metric."""
    metric_gaps: list[MetricGap] = field(default_factory=list)
    """If there are any, the exit code is not 0."""
    has_archive: bool = False
    """Whether the run wrote its transcripts to an encrypted archive."""

    @property
    def has_threshold(self) -> bool:
        """Whether the run has a gate: offline every trial must pass, and a `min_pass_rate` of 0 is always met."""
        return not self.lane.is_live or bool(self.min_pass_rate or self.min_metrics)

    @property
    def misses_pass_rate(self) -> bool:
        """Whether the trials' outcomes fail the lane, regardless of its metrics."""
        counts = self.tally
        if self.lane.requires_every_pass and (counts.gated_failed or counts.infra):
            return True
        scored = counts.gated_scored
        return self.lane.is_live and scored > 0 and counts.gated_passed / scored < (self.min_pass_rate or 0)

    @property
    def effective_verdict(self) -> Verdict | None:
        """The verdict to display. A run stored by an earlier release has `pass` in place of `no_threshold`."""
        return resolve_verdict(self.verdict, has_threshold=self.has_threshold)

    @property
    def is_partial_shard(self) -> bool:
        """Whether the run is one of several shards."""
        return self.shard is not None and self.shard.count > 1

    @property
    def day(self) -> str:
        """`date`, or the start date if `date` is empty."""
        return self.date or self.started_at[:10]


@dataclass(slots=True)
class HistoryEntry:
    """One run in a `History`."""

    number: int
    id: str
    started_at: str
    lane: LaneName
    bundle_id: str
    status: RunStatus
    verdict: Verdict | None
    tally: OutcomeCounts
    cost_usd: float | None
    judge_cost_usd: float | None
    previous: int | None = None
    """The number of the baseline run."""
    previous_status: RunStatus | None = None
    passed_more: int | None = None
    """The change in passed trials since the previous run. None if the two runs had different trials."""
    bundle_changed: bool = False
    alerts: int = 0
    interval: tuple[float, float] | None = None
    regraded_from: int | None = None
    has_threshold: bool | None = None
    """None in a history stored by an earlier release."""
    user_cost_usd: float | None = 0.0
    metrics: list[Metric] = field(default_factory=list)
    selection: str = FULL_LANE_SELECTION
    """The part of the lane that the run selected."""


@dataclass(slots=True)
class History:
    """The recent runs, and the `total` number of runs."""

    total: int = 0
    runs: list[HistoryEntry] = field(default_factory=list)
    """The most recent runs, oldest first."""


@dataclass(slots=True)
class Results:
    """`results.json`: one entry in `trials` for every planned trial."""

    format: Literal[1]
    run: RunSummary
    trials: list[TrialResult]
    statistics: Statistics | None = None
    """Recomputed from `trials` whenever a report is built."""
    changes: Changes | None = None
    """The differences from the previous comparable run."""
    history: History | None = None
    """The history at the time the run ended."""
    metrics: list[Metric] = field(default_factory=list)
    """Equal to `run.metrics`, from which a history reads them without loading the trials."""
    confusion_matrices: list[ConfusionMatrix] = field(default_factory=list)
    """Recomputed from `trials` whenever a report is built."""

    tags: list[TagResult] = field(default_factory=list)
    """Recomputed from `trials` whenever a report is built."""

    def __post_init__(self) -> None:
        self.metrics = self.run.metrics
