"""Finds the trials that a `--record` run left without a complete recording."""

from collections.abc import Iterable

from evallanes.checks.registry import is_model_graded
from evallanes.results.causes import INAPPLICABLE_CAUSES, RECORDING_CAUSES, Cause
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES, CheckFailureCode
from evallanes.results.trial import TrialResult

_UNRECORDABLE_CAUSES = RECORDING_CAUSES | {Cause.TIMEOUT, Cause.NO_MODEL_CALL}


def has_agent_finished(result: TrialResult) -> bool:
    """Return whether the agent's replies in `result` are complete, even if a check or a judge then failed."""
    is_scored = result.outcome in ("pass", "fail") and result.cause not in _UNRECORDABLE_CAUSES
    is_unjudged = any(
        UNEVALUATED_CHECK_CAUSES[check.miss] is result.cause
        for check in result.checks
        if check.miss in UNEVALUATED_CHECK_CAUSES
    )
    return is_scored or is_unjudged or result.cause is Cause.GRADER_ERROR


def is_verdict_missing(result: TrialResult) -> bool:
    """Return whether a judge was called for `result` but gave no verdict."""
    return any(
        check.miss in UNEVALUATED_CHECK_CAUSES
        and check.miss is not CheckFailureCode.JUDGE_SKIPPED
        and is_model_graded(check.name)
        for check in result.checks
    )


def is_unrecorded(result: TrialResult) -> bool:
    """Return whether the trial of `result` is applicable and must be recorded again."""
    if result.cause in INAPPLICABLE_CAUSES:
        return False
    return result.is_unsaved or not has_agent_finished(result) or is_verdict_missing(result)


def list_unrecorded_trials(results: Iterable[TrialResult]) -> list[str]:
    """Return the qualified names of the `results` that must be recorded again."""
    return [f"{result.suite}::{result.name}" for result in results if is_unrecorded(result)]
