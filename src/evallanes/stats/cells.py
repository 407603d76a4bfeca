"""Aggregates trials by cell: one case on one candidate, under one fault."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from evallanes.results.trial import TrialResult, build_trial_name


class CellKey(NamedTuple):
    """Identifies a cell across runs."""

    suite: str
    scenario: str
    row: str | None
    candidate: str
    fault: str | None

    def __str__(self) -> str:
        return f"{self.suite}::{build_trial_name(self.scenario, self.row, self.candidate, 1, self.fault)}"


@dataclass(slots=True)
class CellResult:
    """One run's results for a cell. Only scored trials count, so an outage affects neither failures, time nor cost."""

    age: int
    """The number of compatible runs since this result; 0 is the current run."""
    scored: int = 0
    failed: int = 0
    seconds: list[float] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    labels: dict[str, list[tuple[str, str | None]]] = field(default_factory=dict)
    """The expected and predicted labels of each classification."""


CellHistories = dict[CellKey, list[CellResult]]
"""Each cell's results, newest first."""


def aggregate_by_cell(
    trials: Iterable[TrialResult], age: int, scenarios: Container[tuple[str, str]]
) -> dict[CellKey, CellResult]:
    """Aggregate the scored `trials` of `scenarios` by cell, as results of the given `age`."""
    cell_results: dict[CellKey, CellResult] = {}
    for trial in trials:
        if trial.outcome in ("pass", "fail") and not trial.xfail and (trial.suite, trial.scenario) in scenarios:
            cell = CellKey(trial.suite, trial.scenario, trial.row, trial.candidate, trial.fault)
            if (cell_result := cell_results.get(cell)) is None:
                cell_result = cell_results[cell] = CellResult(age)
            cell_result.scored += 1
            cell_result.failed += trial.outcome == "fail"
            if trial.seconds is not None:
                cell_result.seconds.append(trial.seconds)
            if trial.cost_usd is not None:
                cell_result.costs.append(trial.cost_usd)
            if trial.scorecard and trial.scorecard.overall is not None:
                cell_result.scores.append(trial.scorecard.overall)
            if trial.scores:
                for name, score in trial.scores.items():
                    if score is not None:
                        cell_result.metrics.setdefault(name, []).append(score)
                for name, pair in (trial.labels or {}).items():
                    cell_result.labels.setdefault(name, []).append(pair)
    return cell_results
