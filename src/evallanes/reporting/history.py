"""Formats the run history for history.html and `evallanes runs`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from evallanes.reporting import formatting
from evallanes.reporting.metrics import format_metric
from evallanes.reporting.verdicts import get_badge
from evallanes.results.run import History, HistoryEntry, resolve_verdict
from evallanes.stats.baseline import ComparableRun, select_trend_numbers

_MAX_METRIC_RUNS = 8
# Each column's heading and the function that formats its cell. Add an entry here to add a column.
_COLUMNS: dict[str, Callable[[HistoryRow], str]] = {
    "run": lambda row: f"#{row.run.number}",
    "started (UTC)": lambda row: formatting.format_timestamp(row.run.started_at),
    "lane": lambda row: row.run.lane,
    "status": lambda row: row.run.status,
    "verdict": lambda row: "-" if row.run.verdict in (None, "interrupted") else row.badge[0].lower(),
    "pass rate": lambda row: formatting.format_pass_rate(row.run.tally) if row.run.tally.scored else "-",
    "change": lambda row: row.movement,
    "agent spend": lambda row: formatting.format_usd(row.run.cost_usd) if row.run.lane.is_live else "-",
    "judge spend": lambda row: formatting.format_usd(row.run.judge_cost_usd) if row.run.lane.is_live else "-",
}
_USER_COLUMNS: dict[str, Callable[[HistoryRow], str]] = {
    "simulated user spend": lambda row: formatting.format_usd(row.run.user_cost_usd) if row.run.lane.is_live else "-",
}


def format_delta(previous: int | None, previous_status: str | None, passed_delta: int | None) -> str:
    """Describe how a complete run differs from its baseline, run number `previous`.

    `passed_delta` is the change in passed trials, or None if the two runs are not comparable.
    """
    if previous is None:
        return "first run"
    if previous_status != "complete":
        # The status distinguishes a run that did not complete from a lane that failed.
        is_self_explanatory = previous_status in ("running", "failed")
        return f"#{previous} {previous_status}" if is_self_explanatory else f"#{previous} failed ({previous_status})"
    if passed_delta is None:
        return "partial run"
    return f"{passed_delta:+,} passed vs #{previous}" if passed_delta else f"same as #{previous}"


@dataclass(frozen=True, slots=True)
class HistoryRow:
    """One run in the history table."""

    run: HistoryEntry
    path: str | None = None
    """The run's page relative to the report root, or None if it is not retained."""

    @property
    def movement(self) -> str:
        """The difference from the baseline run."""
        run = self.run
        if run.regraded_from:
            return f"regrade of #{run.regraded_from}"
        if run.status != "complete":
            return "-"
        return format_delta(run.previous, run.previous_status, run.passed_more)

    @property
    def comparable_run(self) -> ComparableRun:
        """The attributes that determine whether the trend plots the run."""
        run = self.run
        return ComparableRun(run.number, run.status, run.tally, None, run.selection, run.regraded_from)

    @property
    def badge(self) -> tuple[str, str]:
        """The text and CSS class of the verdict."""
        run = self.run
        if run.has_threshold is None and (run.lane, run.verdict) == ("live", "pass"):
            return "THRESHOLD UNKNOWN", "SKIP"
        return get_badge(resolve_verdict(run.verdict, has_threshold=run.has_threshold is not False))

    @property
    def pass_rate(self) -> float | None:
        """The fraction of scored trials that passed."""
        outcome_counts = self.run.tally
        return outcome_counts.passed / outcome_counts.scored if outcome_counts.scored else None


class HistoryTable:
    """The rows of `history`; `paths` maps a run number to its page."""

    def __init__(self, history: History | None, paths: Mapping[int, str] | None = None) -> None:
        history = history or History()
        self._columns = _COLUMNS | (_USER_COLUMNS if any(run.user_cost_usd != 0 for run in history.runs) else {})
        self.headings = tuple(self._columns)
        self.total = history.total
        self.lines = [HistoryRow(run, paths.get(run.number) if paths else None) for run in history.runs]
        """Oldest first."""

    @property
    def count_text(self) -> str:
        """The number of runs listed, and the total."""
        runs = formatting.format_count(self.total, "run")
        return f"The latest {len(self.lines):,} of {runs}." if len(self.lines) < self.total else f"{runs}."

    def format_cells(self, row: HistoryRow) -> list[str]:
        """Return the text of each column of `row`, with "-" for no value."""
        return [format_cell(row) for format_cell in self._columns.values()]

    def build_metric_table(self) -> list[list[str]]:
        """Return a header, and a row for each metric and candidate with a column for each of the latest runs."""
        lanes = {row.run.lane for row in self.lines}
        numbers = {row.run.number for lane in lanes for row in self.list_trend_rows(lane)}
        rows_with_metrics = [row for row in self.lines if row.run.metrics]
        runs = [row.run for row in rows_with_metrics if row.run.number in numbers or row.run.regraded_from]
        del runs[:-_MAX_METRIC_RUNS]
        metrics_by_run = [{(metric.name, metric.candidate): metric for metric in run.metrics} for run in runs]
        keys = dict.fromkeys(key for metrics in reversed(metrics_by_run) for key in metrics)
        rows = [[*key, *(format_metric(metrics.get(key)) for metrics in metrics_by_run)] for key in keys]
        return [["Metric", "Candidate", *(f"#{run.number} ({run.lane})" for run in runs)], *rows] if rows else []

    def list_trend_rows(self, lane: str) -> list[HistoryRow]:
        """Return the rows that the trend chart of `lane` plots."""
        rows = [row for row in self.lines if row.run.lane == lane]
        numbers = select_trend_numbers([row.comparable_run for row in reversed(rows)])
        return [row for row in rows if row.run.number in numbers]
