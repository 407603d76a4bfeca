"""Turns one task's trials into the pair of values that the test compares."""

from collections.abc import Sequence
from math import fsum

from evallanes.results.causes import UNRECORDED_CAUSES
from evallanes.results.trial import TrialResult
from evallanes.stats.sequential_test import Forfeit, Pair


def build_pair(trials: Sequence[TrialResult], metric: str | None) -> Pair | None:
    """Return the arms' totals in `trials`, which alternate arms. None or a `Forfeit` drops the task from both."""
    if not all(is_scored(trial, metric) for trial in trials[::2]):
        return None
    baseline, challenger = (sum_values(trials[side::2], metric) for side in (0, 1))
    pair_class = Pair if all(is_scored(trial, metric) for trial in trials) else Forfeit
    return pair_class(baseline, challenger, len(trials) // 2)


def is_scored(trial: TrialResult, metric: str | None) -> bool:
    """Return whether `trial` counts. A baseline with missing recordings would make any challenger look better."""
    has_value = metric is None or (trial.scores or {}).get(metric) is not None
    return has_value and trial.outcome in ("pass", "fail") and trial.cause not in UNRECORDED_CAUSES


def sum_values(trials: Sequence[TrialResult], metric: str | None) -> float:
    """Return the number of `trials` that passed, or the sum of their scores for `metric`. Unscored trials add 0."""
    if metric is None:
        return sum(trial.outcome == "pass" for trial in trials)
    return fsum((trial.scores or {}).get(metric) or 0 for trial in trials if is_scored(trial, metric))
