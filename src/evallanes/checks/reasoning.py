"""Applies negative checks to all that a user sees: inline reasoning, and earlier replies to a simulated user."""

from copy import replace
from hashlib import sha256

from evallanes.checks.base import Check, CheckOutcome, CheckUnavailableError, Evidence, Missed, RawOutput, get_failure
from evallanes.results.check_failures import CheckFailureCode


async def grade_check(check: Check, evidence: Evidence) -> CheckOutcome:
    """Grade `evidence` with `check`. A check that forbids text must also pass on the raw output."""
    outcome, raw_output = await check.grade(evidence), evidence.raw_output
    has_user = evidence.context.scenario.user is not None
    if not (raw_output or has_user) or get_failure(outcome) or not check.forbids_text:
        return outcome
    if failure := await _find_reply_failure(check, evidence):
        return failure
    if raw_output is None:
        return outcome
    key = sha256(repr(check).encode(errors="replace")).hexdigest()
    if raw_output.evidence:
        failure = get_failure(await check.grade(raw_output.evidence))
        failure = failure or await _find_reply_failure(check, raw_output.evidence)
        raw_output.results[key] = failure is None
    elif key not in raw_output.results:
        raise CheckUnavailableError(CheckFailureCode.REASONING_NOT_STORED)
    if raw_output.results[key]:
        return outcome
    # `failure.got` contains the reasoning, so it must not reach the transcript.
    return Missed(CheckFailureCode.PRESENT_IN_REASONING, (), failure.expected if failure else "", evidence.answer)


async def _find_reply_failure(check: Check, evidence: Evidence) -> Missed | None:
    """Grade each earlier reply to a simulated user, since the suite does not control which reply is the last."""
    if evidence.context.scenario.user is None:
        return None
    replies = [event.text for event in evidence.observation.filter_events("reply")]
    for number, reply in enumerate(replies, 1):
        if reply != evidence.answer and (failure := get_failure(await check.grade(replace(evidence, answer=reply)))):
            return Missed(CheckFailureCode.PRESENT_IN_REPLY, (number, len(replies)), failure.expected, reply)
    return None


def separate_reasoning(evidence: Evidence) -> Evidence:
    """Return `evidence` without inline reasoning. If there was any, `raw_output` contains the original."""
    observation = evidence.observation.strip_reasoning()
    if observation is evidence.observation:
        return evidence
    return replace(evidence, answer=observation.answer or "", observation=observation, raw_output=RawOutput(evidence))
