"""Grades a stored attempt again, without starting its agent."""

import json
import traceback
from collections.abc import Sequence
from copy import replace
from typing import NoReturn

from evallanes.checks.base import CheckUnavailableError
from evallanes.execution.attempt_state import AttemptState, grade_attempt
from evallanes.execution.model_use import is_model_call_optional
from evallanes.execution.services import RunServices
from evallanes.execution.transcript_encoding import was_redacted
from evallanes.gateway.protocols.types import FinishReason
from evallanes.gateway.types import LoggedCall, ReplySource, TrialError
from evallanes.planning.plan import Trial
from evallanes.results.causes import Cause
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES, CheckFailureCode
from evallanes.results.events import Observation
from evallanes.results.transcript import Judgement, Transcript
from evallanes.results.trial import TrialResult

_GRADING_CAUSES = {None, Cause.CHECK_FAILED, Cause.CANCELLED, *UNEVALUATED_CHECK_CAUSES.values()}


class RegradedAttempt:
    """A `RunnableAttempt` that applies the current checks to `stored_transcript`.

    A judge request that one of `stored_judgements` answers is not sent again.
    """

    reply_source: ReplySource | None = None
    model_calls: Sequence[LoggedCall] = ()

    def __init__(
        self,
        trial: Trial,
        services: RunServices,
        stored_result: TrialResult,
        stored_transcript: Transcript | None,
        stored_judgements: Sequence[Judgement],
    ) -> None:
        self._stored_result = stored_result
        self._stored_transcript = stored_transcript
        was_graded = stored_result.checks or (stored_transcript and stored_transcript.graded)
        self._keeps_outcome = not was_graded or stored_result.cause not in _GRADING_CAUSES
        """True if checks did not determine the stored outcome."""
        state = self._state = AttemptState(trial, services, Observation())
        if stored_transcript:
            state.observation = Observation(stored_transcript.events, stored_transcript.answer)
            state.grading_inputs, state.stored_transcript = stored_transcript.graded, stored_transcript
            state.grading.raw_results = stored_transcript.raw_results
            state.unread_context = stored_transcript.extracted_context
        if state.judge_session:
            state.judge_session.stored_judgements = stored_judgements

    @property
    def _is_redacted(self) -> bool:
        return self._stored_transcript is not None and was_redacted(self._stored_transcript)

    async def run(self) -> None:
        """Grade the stored transcript, unless the attempt keeps its outcome."""
        state = self._state
        try:
            state.cause = self._stored_result.cause if self._keeps_outcome else await self._grade_transcript()
        except TrialError as error:
            state.cause, state.error_detail = error.cause, error.detail
        except Exception:
            state.cause, state.error_detail = Cause.HARNESS_ERROR, traceback.format_exc()
        finally:
            state.close_judge_session()

    async def _grade_transcript(self) -> Cause | None:
        state, stored_result = self._state, self._stored_result
        inputs, trace = state.grading_inputs, stored_result.trace
        if inputs is None or state.observation.answer is None:
            raise TrialError(Cause.NOT_REGRADABLE, "its transcript was not stored")
        prompt = state.scenario.render_prompt(state.variables)
        stored_prompts = [event.text for event in state.observation.filter_events("prompt")[:1]]
        if stored_prompts != [prompt] or inputs.situation != state.compute_environment_digest(stored_result.replies):
            raise TrialError(
                Cause.NOT_REGRADABLE, "its prompt, steps, user, script, tools or files have changed since it ran"
            )
        if self._is_redacted:
            raise TrialError(
                Cause.NOT_REGRADABLE, "a key was redacted from its transcript, so a check could not find it"
            )
        if state.has_no_output:
            return Cause.NO_ANSWER
        if inputs.is_model_unused and not is_model_call_optional(state.scenario):
            return Cause.NO_MODEL_CALL
        finish: FinishReason = "refused" if inputs.is_filtered else "stop"
        cause = await grade_attempt(
            state,
            prompt,
            seconds=stored_result.seconds or 0.0,
            cost_usd=inputs.cost_usd,
            open_sandbox=_reject_sandbox_access,
            tool_state=json.loads(inputs.state or "{}"),
            model_calls=[LoggedCall("", usage, None, "", finish, False, 0, 0) for usage in inputs.usages],
            trace=trace,
            reply_source=None,
        )
        # In the stored run, a check error may have masked an unverified trace.
        has_bad_trace = trace and not trace.verified and (cause is None or cause.outcome == "fail")
        return Cause.BAD_TRACE if has_bad_trace else cause

    def build_result(self) -> TrialResult:
        """Return the stored result with the new grades. The agent's cost is zero: the stored run paid it."""
        graded = self._state.build_result(self._stored_result.trace)
        result = replace(
            self._stored_result,
            cost_usd=0.0,
            usage=None,
            judge=graded.judge,
            judge_cost_usd=graded.judge_cost_usd,
            user_cost_usd=0.0,
            published_answer=graded.published_answer,
            tags=graded.tags,
            xfail=graded.xfail,
            min_pass_rate=graded.min_pass_rate,
            gate_status=None,
        )
        if self._keeps_outcome:
            return result
        return replace(
            result,
            outcome=graded.outcome,
            cause=graded.cause,
            checks=graded.checks,
            scorecard=graded.scorecard,
            scores=graded.scores,
            labels=graded.labels,
        )

    def build_transcript(self) -> Transcript:
        """Return the stored events with the new comparisons and judgements."""
        if self._keeps_outcome and self._stored_transcript:
            return self._stored_transcript
        return replace(self._state.build_transcript(), is_redacted=self._is_redacted)


async def _reject_sandbox_access() -> NoReturn:
    raise CheckUnavailableError(CheckFailureCode.WORKSPACE_NOT_STORED)
