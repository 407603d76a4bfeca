"""What an agent's attempt and a regraded attempt share: their interface, their state and `grade_attempt`."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from evallanes.checks.base import Evidence
from evallanes.checks.scoring import build_scorecard
from evallanes.execution.grading import Grading
from evallanes.execution.services import RunServices
from evallanes.gateway.protocols.types import MALFORMED_ERRORS
from evallanes.gateway.types import LoggedCall, ReplySource
from evallanes.loading.scenario import build_template_variables
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.planning.plan import Trial
from evallanes.results.causes import Cause
from evallanes.results.events import Observation
from evallanes.results.trace import TraceSummary
from evallanes.results.transcript import GradingInputs, Transcript
from evallanes.results.trial import TrialResult
lazy from evallanes.execution.attempt_context import AttemptContext
lazy from evallanes.sandbox import Sandbox


class RunnableAttempt(Protocol):
    """The interface through which `Run` executes an attempt."""

    reply_source: ReplySource | None

    @property
    def model_calls(self) -> Sequence[LoggedCall]:
        """The model calls that the agent made in this attempt."""

    async def run(self) -> None:
        """Execute the attempt. Raises only `CancelledError`; the result's cause is then `CANCELLED`."""

    def build_result(self) -> TrialResult:
        """Return the public result."""

    def build_transcript(self) -> Transcript:
        """Return the private transcript."""


class AttemptState:
    """The inputs and the outcome of grading `observation`, which is what an agent did in `trial`."""

    def __init__(self, trial: Trial, services: RunServices, observation: Observation) -> None:
        self.trial = trial
        self.services = services
        self.observation = observation
        self.scenario = trial.group.scenario
        self.row = self.scenario.get_row(trial.row_index)
        self.variables = build_template_variables(self.row)
        self.cause: Cause | None = Cause.CANCELLED
        self.error_detail = ""
        self.grading = Grading(self.scenario)
        self.grading_inputs: GradingInputs | None = None
        """The values that a regrade needs in addition to the events."""
        self.sent_messages: list[dict[str, Any]] | None = None
        """The agent's first input if it was a message list, which a Python scenario sets at run time."""
        self.context: AttemptContext | None = None
        self.unread_context: list[str] | None = None
        self.stored_transcript: Transcript | None = None
        """Set in a regrade."""
        self.judge_session = services.reply_sources.create_judge_session(trial, self.variables)

    @property
    def has_no_output(self) -> bool:
        """Whether the agent did nothing, which would pass every negative check."""
        observation = self.observation
        answer = strip_reasoning(observation.answer or "").strip()
        return not (answer or observation.tool_calls or observation.was_cancelled or self.scenario.checks_workspace)

    def compute_environment_digest(self, reply_origin: str | None) -> str:
        """Return the digest of what the agent was given. A "scripted" `reply_origin` includes the script."""
        digests = self.services.environment_digests
        return digests.compute_digest(self.scenario, self.variables, is_scripted=reply_origin == "scripted")

    @property
    def has_read_extracted_context(self) -> bool:
        """Whether a check has read the context from the agent's model calls."""
        return self.context is not None and self.context.texts is not None and self.scenario.settings.context is None

    def keep_unread_context(self, model_calls: Sequence[LoggedCall]) -> None:
        """Extract the context from `model_calls` for a regrade, unless a check has or it contains a secret."""
        if self.has_read_extracted_context:
            return
        context = AttemptContext(self.trial, self.variables, self.observation, model_calls)
        with suppress(*MALFORMED_ERRORS):  # An unusual request must not fail a trial whose checks ignore it.
            texts = context.extract_texts(self.sent_messages)
            if all(self.services.gateway.redactor(text) == text for text in texts):
                self.unread_context = texts

    def close_judge_session(self) -> None:
        """Release the budget that is reserved for the judges."""
        if self.judge_session:
            self.judge_session.close(is_finished=self.cause in (None, Cause.CHECK_FAILED))

    def build_result(self, trace: TraceSummary | None) -> TrialResult:
        """Return a result with `trace` and the fields that grading determines."""
        grading, answer = self.grading, self.observation.answer
        result = self.trial.create_result(self.cause)
        result.checks = tuple(grading.checks)
        grading.set_metric_scores(result, self.variables)
        result.trace = trace
        completeness = trace.completeness if trace else None
        result.scorecard = build_scorecard(self.cause, grading.expectations, grading.checks, completeness)
        if self.judge_session and self.judge_session.spend.calls:
            result.judge = self.judge_session.spend
            result.judge_cost_usd = self.judge_session.spend.cost_usd
        if answer is not None and "answers" in self.trial.group.suite.settings.publish:
            result.published_answer = self.services.gateway.redactor(strip_reasoning(answer))
        return result

    def build_transcript(self) -> Transcript:
        """Return the transcript, without the model's reasoning."""
        observation = self.observation.strip_reasoning()
        transcript = Transcript(
            observation.events,
            observation.answer,
            self.error_detail,
            self.grading.comparisons,
            self.judge_session.judgements if self.judge_session else [],
            self.grading_inputs,
            self.grading.raw_results,
            is_redacted=False,
            context=None if self.context is None else self.context.texts,
            is_context_overridden=self.scenario.settings.context is not None,
            unread_context=None if self.has_read_extracted_context else self.unread_context,
        )
        if stored := self.stored_transcript:
            transcript.system_prompts, transcript.first_messages = stored.system_prompts, stored.first_messages
            transcript.model_calls, transcript.http_calls = stored.model_calls, stored.http_calls
        return transcript


async def grade_attempt(
    state: AttemptState,
    prompt: str,
    *,
    seconds: float,
    cost_usd: float | None,
    open_sandbox: Callable[[], Awaitable[Sandbox]],
    tool_state: dict[str, Any],
    model_calls: list[LoggedCall],
    trace: TraceSummary | None,
    reply_source: ReplySource | None,
) -> Cause | None:
    """Apply the scenario's checks to the answer in `state`. Return the failure cause, or None for a pass.

    `reply_source` is the agent's, and locates the recorded judge responses. The other arguments go to the checks.
    """
    observation = state.observation
    assert observation.answer is not None
    evidence = Evidence(
        state.scenario.check_context,
        prompt,
        observation.answer,
        state.row,
        observation,
        seconds,
        cost_usd,
        open_sandbox,
        tool_state,
        model_calls,
        trace,
    )
    evidence.summarize_exceptions = state.services.summarize_exceptions
    evidence.first_messages = state.scenario.render_messages(state.variables)
    if state.scenario.may_read_context:
        context = AttemptContext(state.trial, state.variables, observation, model_calls, state.stored_transcript)
        context.messages = state.sent_messages
        evidence.retrieved_texts = state.context = context
        context.preload_for_judges()
    if state.judge_session:
        state.services.reply_sources.attach_judge_recording(
            state.judge_session, state.trial, state.variables, reply_source
        )
    return await state.grading.apply_checks(evidence, state.variables, state.judge_session)
