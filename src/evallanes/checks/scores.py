"""Turns a score, or the return value of a user's function, into a check's result."""

from typing import Annotated, Any

from pydantic import Field

from evallanes.checks.base import CheckOutcome, CheckUnavailableError, GraderError, Missed, Scored
from evallanes.common.text import to_text
from evallanes.results.check_failures import CheckFailureCode

Threshold = Annotated[
    float | None,
    Field(ge=0, le=1, description="The minimum passing score. Required if the result is a number; 0 always passes."),
]
_RESULT_KEYS = frozenset({"pass", "score", "reason"})


def apply_threshold(score: float, threshold: float, answer: str, reason: str = "", expected: str = "") -> Scored:
    """Return `score`, as a failure if it is below `threshold`. `answer`, `reason` and `expected` are private."""
    if score >= threshold:
        return Scored(score, None, reason)
    expected = expected or f"a score of at least {threshold:g}"
    return Scored(score, Missed(CheckFailureCode.LOW_SCORE, (score, threshold), expected, answer), reason)


def interpret_return_value(value: Any, threshold: float | None, function_name: str, answer: str) -> CheckOutcome:
    """Return the outcome for `value`, which the user's `function_name` returned for `answer`.

    `value` is a boolean, a score, a pair of either with a reason, or a mapping with `pass`, `score` and `reason`.
    Raises `GraderError` for anything else, and for a score that neither `threshold` nor `pass` decides.
    """
    passed, score, reason = _split_return_value(value, function_name)
    if passed is False:
        failure = Missed(expected=f"{function_name} to return True", got=answer)
        return failure if score is None and not reason else Scored(score or 0.0, failure, reason)
    if score is None:
        return Scored(1.0, None, reason) if reason else None
    if passed is None and threshold is None:
        raise CheckUnavailableError(
            CheckFailureCode.MISSING_THRESHOLD,
            f"{function_name} returned {score:g}; set `threshold` on the check, or return True or False",
        )
    return apply_threshold(score, threshold or 0.0, answer, reason)


def _split_return_value(value: Any, function_name: str) -> tuple[bool | None, float | None, str]:
    """Return the verdict, score and reason in `value`. The verdict and the score are never both None."""
    reason = None
    if isinstance(value, list) and len(value) == 2 and isinstance(value[1], str | None):
        value, reason = value
    if isinstance(value, dict) and value.keys() <= _RESULT_KEYS:
        passed, score, reason = value.get("pass"), value.get("score"), value.get("reason")
        is_valid = isinstance(passed, bool) if "pass" in value else "score" in value
        has_score = "score" in value
    else:
        passed, score = (value, None) if isinstance(value, bool) else (None, value)
        is_valid, has_score = isinstance(value, int | float), passed is None
    if not is_valid:
        raise GraderError(
            f"{function_name} returned {to_text(value)[:200] or repr(value)}; it must return True, False, a score, "
            "a score and a reason, or a mapping with the keys `pass`, `score` and `reason`"
        )
    if has_score and not (isinstance(score, int | float) and 0 <= score <= 1):
        raise CheckUnavailableError(CheckFailureCode.INVALID_SCORE, f"{function_name} returned the score {score!r}")
    return passed, float(score) if has_score and score is not None else None, to_text(reason or "")
