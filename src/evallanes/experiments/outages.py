"""Distinguishes an outage, which pauses an experiment, from individually void tasks, which are dropped."""

from collections.abc import Mapping, Sequence

from evallanes.results.causes import PROVIDER_CAUSES, Cause
from evallanes.results.trial import TrialResult

_MIN_VOID_TASKS = 5
_MIN_CONSECUTIVE_TASKS = 3
_NO_REPLY_CAUSES = PROVIDER_CAUSES | {Cause.JUDGE_UNAVAILABLE, Cause.USER_UNAVAILABLE}


def is_outage(groups: Sequence[range], results: Mapping[int, TrialResult], task_count: int) -> bool:
    """Return whether the `results` of a finished batch show an outage, in an experiment of `task_count` tasks.

    Each of `groups` is one task's trial indexes.
    """
    arms = ([[results[index] for index in group[side::2]] for group in groups] for side in (0, 1))
    return any(_is_mostly_void(arm, task_count) or _has_trailing_failures(arm) for arm in arms)


def _is_mostly_void(arm: list[list[TrialResult]], task_count: int) -> bool:
    """Return whether most trials of `arm` are void, across too many tasks for the tasks to be the cause."""
    void_counts = [sum(trial.outcome == "infra" for trial in trials) for trials in arm]
    return 2 * sum(void_counts) > sum(map(len, arm)) and sum(map(bool, void_counts)) >= min(_MIN_VOID_TASKS, task_count)


def _has_trailing_failures(arm: list[list[TrialResult]]) -> bool:
    """Detect an outage that starts late: it affects only the last tasks, and there may be no further batch."""
    last_trials = [trial for trials in arm[-_MIN_CONSECUTIVE_TASKS:] for trial in trials]
    return len(arm) >= _MIN_CONSECUTIVE_TASKS and all(trial.cause in _NO_REPLY_CAUSES for trial in last_trials)
