"""The settings in `reporting/alerts.yaml` and `reporting/report.yaml`."""

from typing import Self

from pydantic import Field

from evallanes.common.errors import DiagnosticCollector
from evallanes.config.base import Name, Settings
from evallanes.config.project import Project
from evallanes.results.statistics import MAX_HISTORY_ENTRIES


class AlertSettings(Settings):
    """Thresholds for trend alerts. A warning requires a change that reaches its threshold and is significant."""

    enabled: bool = Field(True, description="Whether the trend raises alerts.")
    consecutive_failures: int = Field(
        3,
        ge=2,
        le=7,
        description="The number of consecutive failed runs of a previously passing cell that raises an alert.",
    )
    pass_rate_drop: float = Field(
        0.2, gt=0, le=1, description="The drop in pass rate that raises an alert; 0.2 is 20 points below the baseline."
    )
    metric_drop: float = Field(
        0.1, gt=0, le=1, description="The drop in a candidate's mean score on a metric that raises an alert."
    )
    latency_rise: float = Field(
        0.25,
        gt=0,
        description="The increase in 95th percentile latency that raises an alert; 0.25 is 25% above the baseline.",
    )
    latency_floor_seconds: float = Field(
        0.5, ge=0, description="The minimum latency increase that raises an alert, in seconds."
    )
    cost_rise: float = Field(
        0.25,
        gt=0,
        description="The increase in 95th percentile trial cost that raises an alert; 0.25 is 25% above the baseline.",
    )
    chance: float = Field(
        0.015,
        gt=0,
        le=1,
        description="The maximum p-value of a change that raises an alert; 1 disables the significance test.",
    )

    @classmethod
    def load_from_project(cls, project: Project, diagnostics: DiagnosticCollector) -> Self:
        """Return the settings in `reporting/alerts.yaml` of `project`, adding errors to `diagnostics`."""
        return project.load_report_settings(cls, "alerts", diagnostics)


class ReportSettings(Settings):
    """The title and history length of the HTML report."""

    title: Name | None = Field(None, description="The heading of every page and of summary.md.")
    keep: int = Field(
        10,
        ge=0,
        lt=MAX_HISTORY_ENTRIES,
        description="The number of previous runs whose pages are linked from the history.",
    )

    @classmethod
    def load_from_project(cls, project: Project, diagnostics: DiagnosticCollector) -> Self:
        """Return the settings in `reporting/report.yaml` of `project`, adding errors to `diagnostics`."""
        return project.load_report_settings(cls, "report", diagnostics)
