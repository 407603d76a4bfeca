"""The stored table of a run's planned trials and their outcomes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil

from evallanes.planning.plan import Plan
from evallanes.results.causes import Cause, Outcome
from evallanes.results.run import History
from evallanes.results.statistics import Changes
from evallanes.results.trial import TrialResult

UNSTARTED = "-"
_OUTCOMES: dict[str, Outcome] = {"p": "pass", "f": "fail", "i": "infra", "s": "skip", UNSTARTED: "skip"}
_ABSENT = " "


@dataclass(slots=True)
class TrialGroupNames:
    """The names of a `TrialGroup`'s dimensions, in the same order."""

    suite: str
    scenario: str
    start: int
    rows: list[str | None]
    repeats: int
    faults: list[str | None]
    candidates: list[str]


@dataclass(slots=True)
class TrialTable:
    """A run's planned trials and outcomes, with the changes and history that it reported."""

    blocks: list[TrialGroupNames]
    marks: str
    """A code per position: its outcome's first letter, a dash if it never started, or a space if not planned."""
    changes: Changes | None = None
    history: History | None = None

    def iter_unstarted_results(self) -> Iterator[tuple[int, TrialResult]]:
        """Yield the position of each planned trial, with the result that it has before it runs."""
        for group in self.blocks:
            names = product(group.rows, range(1, group.repeats + 1), group.faults, group.candidates)
            for position, (row, repeat, fault, candidate) in enumerate(names, group.start):
                if self.marks[position : position + 1].strip():
                    yield (
                        position,
                        TrialResult(
                            group.suite, group.scenario, row, candidate, fault, repeat, "skip", Cause.CANCELLED
                        ),
                    )

    def record_outcomes(self, trials: list[TrialResult]) -> None:
        """Record the outcomes of `trials`, which contains every planned trial in order."""
        new_codes = iter([UNSTARTED if _is_unstarted(trial) else trial.outcome[0] for trial in trials])
        self.marks = "".join([code if code == _ABSENT else next(new_codes) for code in self.marks])

    def build_outcome_lookup(self) -> Callable[[TrialResult], Outcome | None]:
        """Return a lookup of this run's outcome for another run's trial. Rows are indexed on first use."""
        groups = {(group.suite, group.scenario): group for group in self.blocks}
        row_indexes: dict[int, dict[str | None, int]] = {}

        def find_outcome(trial: TrialResult) -> Outcome | None:
            if (group := groups.get((trial.suite, trial.scenario))) is None or trial.repeat > group.repeats:
                return None
            if (rows := row_indexes.get(group.start)) is None:
                rows = row_indexes[group.start] = dict(zip(group.rows, range(len(group.rows)), strict=True))
            try:
                offset = (rows[trial.row] * group.repeats + trial.repeat - 1) * len(group.faults)
                offset += group.faults.index(trial.fault)
                position = group.start + offset * len(group.candidates) + group.candidates.index(trial.candidate)
                return _OUTCOMES[self.marks[position]]
            except LookupError, ValueError:
                return None

        return find_outcome


def _is_unstarted(trial: TrialResult) -> bool:
    return trial.cause is Cause.CANCELLED and trial.seconds is None and not trial.timeline


def build_trial_table(plan: Plan) -> TrialTable:
    """Return the table of `plan`, with every trial unstarted."""
    outcome_codes = bytearray(_ABSENT.encode() * (plan.positions[-1] + 1 if plan.positions else 0))
    for position in plan.positions:
        outcome_codes[position] = ord(UNSTARTED)
    groups = []
    for group in plan.groups:
        scenario, candidates = group.scenario, [candidate.id for candidate in group.candidates]
        # With --limit, most rows may lie past the last trial.
        row_count = ceil((len(outcome_codes) - group.start) / (group.repeats * len(group.faults) * len(candidates)))
        rows = [scenario.get_row_name(index) for index in group.rows[:row_count]]
        names = group.suite.name, scenario.settings.id
        groups.append(TrialGroupNames(*names, group.start, rows, group.repeats, list(group.faults), candidates))
    return TrialTable(groups, outcome_codes.decode())
