"""A run's comparison with previous runs. It contains only names and numbers, so it is publishable."""

from dataclasses import dataclass, field
from typing import Literal

BASELINE_RUN_COUNT = 7
"""The number of previous runs of a bundle that arms alerts, and the number of results in a cell's baseline."""
HISTORY_DAYS = 120
SELECTION_COMPONENT = "the selection"
FULL_LANE_SELECTION = "the whole lane"
RECORDING_COMPONENT = "recording"
"""A run whose bundle has this component replays its current recordings, so it has no trend."""
AlertKind = Literal["safety", "consecutive_failures", "pass_rate", "latency", "cost", "metric"]


@dataclass(slots=True)
class MetricComparison:
    """One candidate's mean and its interval, and the earlier mean, on the cells that both sides have measured."""

    name: str
    candidate: str
    mean: float
    low: float
    high: float
    earlier_mean: float


@dataclass(slots=True)
class TrendComparison:
    """Metrics of the cells that both sides have. The earlier values are weighted by this run's trial counts."""

    trials: int
    pass_rate: float
    earlier_pass_rate: float
    overall: float | None
    earlier_overall: float | None
    metrics: list[MetricComparison] = field(default_factory=list)


@dataclass(slots=True)
class Alert:
    """A regression that the trend detected."""

    kind: AlertKind
    level: Literal["critical", "warning"]
    value: float
    """A number of trials or cells, a pass rate, a metric's mean, or a 95th percentile in seconds or USD."""
    baseline: float | None = None
    runs: int = 1
    """The number of consecutive runs or cell results, ending with this run, that show the regression."""
    names: list[str] = field(default_factory=list)
    """The first few affected trials or cells, or the affected candidate."""
    metric: MetricComparison | None = None

    def __post_init__(self) -> None:
        # A count is read back as a float, so write it as one to make a rebuilt report identical.
        self.value = float(self.value)


@dataclass(slots=True)
class BundleChange:
    """A changed bundle component. `before` or `after` is None if the component did not exist."""

    part: str
    before: str | None
    after: str | None


@dataclass(slots=True)
class Trend:
    """The comparison of a run with the previous runs of its bundle."""

    compatible_reports: int = 0
    """The number of previous reports with this bundle id."""
    armed: bool = False
    previous_date: str | None = None
    previous: TrendComparison | None = None
    """The comparison with the latest compatible report."""
    baseline: TrendComparison | None = None
    """The comparison with each cell's last seven results."""
    alerts: list[Alert] = field(default_factory=list)
    bundle_changes: list[BundleChange] = field(default_factory=list)
    changed_candidates: list[str] = field(default_factory=list)
    edited_scenarios: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Warnings about the history's files."""
