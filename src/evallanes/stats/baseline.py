"""Selects the baseline of a run, and the runs of a trend. Every format and the workspace use these rules."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.trend import FULL_LANE_SELECTION

SUBSET_PREFIX = "subset"
"""Starts the selection of a run that was narrowed by a path, a selector, a limit or a shard."""


class ComparableRun(NamedTuple):
    """The attributes of a run that determine its baseline."""

    number: int
    status: str
    tally: OutcomeCounts
    coverage: object = None
    """Identifies the run's trials and models. Pass counts are comparable only if it is equal."""
    selection: str = FULL_LANE_SELECTION
    regraded_from: int | None = None

    @property
    def is_subset(self) -> bool:
        """Whether the run selected only part of its lane."""
        return self.selection.startswith(SUBSET_PREFIX)


def find_baseline(run: ComparableRun, earlier_runs: Sequence[ComparableRun]) -> ComparableRun | None:
    """Return the baseline of `run` among `earlier_runs`, which are of its lane and newest first.

    It is the latest complete run, or else the latest incomplete one. A regrade is never a baseline, and a subset is
    one only for the same subset.
    """
    if run.regraded_from is not None:
        return next((other for other in earlier_runs if other.number == run.regraded_from), None)

    def rank_run(other: ComparableRun) -> tuple[bool, bool]:
        is_complete = other.status == "complete" and other.tally.total > other.tally.skipped
        return is_complete, run.is_subset or other.selection == run.selection

    eligible_runs = (
        other
        for other in earlier_runs
        if other.regraded_from is None and (other.selection == run.selection or not other.is_subset)
    )
    return max(eligible_runs, key=rank_run, default=None)


def compute_passed_delta(
    run: ComparableRun, baseline: ComparableRun | None, earlier_runs: Sequence[ComparableRun]
) -> int | None:
    """Return the change in passed trials from `baseline` to `run`, or None if the counts are not comparable.

    A subset has a change only if `earlier_runs` has no full run, as in a project that always selects one tag.
    """
    if baseline is None or (baseline.coverage, baseline.selection) != (run.coverage, run.selection):
        return None
    if run.is_subset and not all(other.is_subset for other in earlier_runs):
        return None
    return run.tally.passed - baseline.tally.passed


def select_trend_numbers(runs: Sequence[ComparableRun]) -> set[int]:
    """Return the numbers of those `runs` that their lane's trend plots: complete runs of the most common selection.

    `runs` are newest first. Subsets count only if every run is one.
    """
    full_runs = [run for run in runs if not run.is_subset] or runs
    scored_runs = [
        run for run in full_runs if run.status == "complete" and run.tally.scored and run.regraded_from is None
    ]
    selections = [selection for selection, _ in Counter(run.selection for run in scored_runs).most_common(1)]
    return {run.number for run in scored_runs if run.selection in selections}
