"""Groups a run's trials by scenario or fault, and by candidate."""

from msgspec import Struct

from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import Results, ScenarioInfo
from evallanes.results.trial import TrialResult


class FaultRow(Struct):
    """One fault's outcome counts."""

    title: str
    cells: dict[str, OutcomeCounts] = {}
    """By candidate id."""


def build_fault_rows(results: Results) -> list[FaultRow]:
    """Return a row for each fault in `results`, or none if the lane injects no faults."""
    if not results.run.lane.injects_faults:
        return []
    rows: dict[str, FaultRow] = {}
    for trial in results.trials:
        if trial.fault:
            row = rows.setdefault(trial.fault, FaultRow(trial.fault))
            row.cells.setdefault(trial.candidate, OutcomeCounts()).add_trial(trial)
    return list(rows.values())


def count_survived_faults(rows: list[FaultRow], candidate: str) -> tuple[int, int]:
    """Return how many faults in `rows` the `candidate` survived, and how many applied to it.

    A fault is survived only if every applicable trial passed.
    """
    cells = [cell for row in rows if (cell := row.cells.get(candidate)) and cell.applicable]
    return sum(cell.passed == cell.applicable for cell in cells), len(cells)


def format_survived_faults(rows: list[FaultRow], candidate: str) -> str:
    """Format the faults in `rows` that `candidate` survived as "3 of 4"."""
    return "{} of {}".format(*count_survived_faults(rows, candidate))


class GridRow(Struct, eq=False):
    """One scenario's trials and outcome counts."""

    scenario: ScenarioInfo
    title: str
    cells: dict[str, OutcomeCounts] = {}
    """By candidate id."""
    trials: list[TrialResult] = []


class Grid:
    """The scenario rows and fault rows of a run."""

    def __init__(self, results: Results) -> None:
        run = results.run
        has_single_suite = len({scenario.suite for scenario in run.scenarios}) == 1
        rows = {
            (scenario.suite, scenario.id): GridRow(
                scenario, scenario.id if has_single_suite else f"{scenario.suite}::{scenario.id}"
            )
            for scenario in run.scenarios
        }
        for trial in results.trials:
            row = rows[trial.suite, trial.scenario]
            row.trials.append(trial)
            if (cell := row.cells.get(trial.candidate)) is None:
                cell = row.cells[trial.candidate] = OutcomeCounts()
            cell.add_trial(trial)
        self.rows = [row for row in rows.values() if row.trials]
        self.faults = build_fault_rows(results)

    def list_failures(self) -> list[tuple[GridRow, TrialResult]]:
        """Return each trial that failed or whose check could not be evaluated, with its row."""
        return [
            (row, trial)
            for row in self.rows
            for trial in row.trials
            if trial.needs_attention and (trial.outcome != "infra" or _has_check_error(trial))
        ]

    def sort_failing_first(self) -> list[GridRow]:
        """Return the rows with any non-passing trial first, for formats that truncate the grid."""
        return sorted(
            self.rows, key=lambda row: all(cell.gated_passed == cell.applicable for cell in row.cells.values())
        )


def _has_check_error(trial: TrialResult) -> bool:
    return trial.outcome == "infra" and bool(trial.checks)
