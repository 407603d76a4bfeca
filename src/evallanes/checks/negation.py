"""`not`, which inverts the outcome of another check."""

from collections.abc import Sequence
from pathlib import Path

from evallanes.checks.base import (
    Check,
    CheckContext,
    CheckOutcome,
    Evidence,
    Missed,
    Scored,
    get_failure,
    is_about_empty_answer,
)
from evallanes.results.check_failures import CheckFailureCode

_UNDECIDED_CODES = frozenset(
    {
        CheckFailureCode.EMPTY_ANSWER,
        CheckFailureCode.EMPTY_CONTEXT,
        CheckFailureCode.NO_CLAIMS,
        CheckFailureCode.NOT_JSON_COLLECTION,
        CheckFailureCode.FENCED_JSON,
        CheckFailureCode.JSON_PATH_MISSING,
        CheckFailureCode.EXPRESSION_UNDEFINED,
        CheckFailureCode.CALLS_UNDETERMINED,
        CheckFailureCode.COST_UNKNOWN,
        CheckFailureCode.TOKENS_UNKNOWN,
        CheckFailureCode.NO_TRACE,
        CheckFailureCode.NO_STARTING_EVENT,
        CheckFailureCode.FILE_TOO_LARGE,
        CheckFailureCode.COMMAND_TOO_SLOW,
        CheckFailureCode.COMMAND_TOO_LARGE,
        CheckFailureCode.PRESENT_IN_REASONING,
    }
)
"""The failures that mean "not shown to hold" rather than "shown not to hold". They also fail the negation."""
_EVENT_CODES = frozenset(
    {
        CheckFailureCode.TOOL_CALLED,
        CheckFailureCode.OUT_OF_ORDER,
        CheckFailureCode.OTHER_TOOLS,
        CheckFailureCode.EVENT_ABSENT,
        CheckFailureCode.EVENT_PRESENT,
        CheckFailureCode.EVENTS_OUT_OF_ORDER,
        CheckFailureCode.OTHER_COUNT,
        CheckFailureCode.TOO_FEW,
        CheckFailureCode.TOO_MANY,
    }
)
"""The failures that may only mean that a tool call is uncertain."""


class Negation(Check):
    """`check` fails. A `GraderError` propagates, and a score becomes 1 minus the score."""

    is_negative = True

    check: Check
    description: str
    """The negated check and its settings, for the private transcript."""

    @property
    def forbids_text(self) -> bool:
        return self.check.finds_text

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        self.check.validate_negation(context)
        return self.check.prepare(context)

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        outcome = await self.check.grade(evidence)
        failure = get_failure(outcome)
        if failure and (failure.failure_code in _UNDECIDED_CODES or is_about_empty_answer(failure, evidence)):
            return failure
        is_about_events = failure is not None and failure.failure_code in _EVENT_CODES
        if is_about_events and any(event.certainty != "exact" for event in evidence.observation.events):
            return Missed(CheckFailureCode.CALLS_UNDETERMINED, (), self.description, failure.got if failure else "")
        inverse = (
            None if failure else Missed(CheckFailureCode.NEGATED_CHECK_PASSED, (), self.description, evidence.answer)
        )
        return Scored(round(1 - outcome.score, 12), inverse, outcome.reason) if isinstance(outcome, Scored) else inverse
