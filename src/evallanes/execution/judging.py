"""Makes one attempt's judge calls, and reserves their budget."""

from collections.abc import Sequence
from copy import replace
from functools import partial

from evallanes.checks.base import CheckUnavailableError, Evidence
from evallanes.checks.model_graded import ModelGradedExpectation
from evallanes.gateway.budget import Account
from evallanes.gateway.gateway import Gateway
from evallanes.gateway.types import ReplySource, TrialError
from evallanes.judge.client import JudgeClient, JudgeReplySource
from evallanes.judge.model import JudgeModel
from evallanes.judge.parsing import InvalidVerdictError, JudgeScore
from evallanes.judge.prompts import JudgePrompt, split_scoring_prompt
from evallanes.parsing.templates import Variables
from evallanes.planning.cost_estimate import estimate_judge_worst_cases
from evallanes.planning.digests import compute_digest
from evallanes.planning.plan import Trial
from evallanes.recording.reuse import ReplyCache
from evallanes.results.causes import PROVIDER_CAUSES, Cause
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES, CheckFailureCode
from evallanes.results.judge import JudgeSpend
from evallanes.results.transcript import Comparison, Judgement
from evallanes.results.trial import CheckResult
lazy from evallanes.execution.judge_recordings import JudgeRecording

# An estimate, for reserving budget before the answer exists. The call itself reserves for the actual answer.
_ESTIMATED_ANSWER_BYTES = 4096
_FAILURE_CODES = {
    Cause.BUDGET: CheckFailureCode.JUDGE_CAPPED,
    Cause.RECORDING_MISSING: CheckFailureCode.JUDGE_UNRECORDED,
    Cause.RECORDING_STALE: CheckFailureCode.JUDGE_STALE,
    **dict.fromkeys((*PROVIDER_CAUSES, Cause.INCOMPLETE_REPLY), CheckFailureCode.JUDGE_UNAVAILABLE),
}


class JudgeSession:
    """The judge calls of one attempt at `trial`, charged to `account`. Adds missing credentials to `notices`."""

    def __init__(
        self,
        trial: Trial,
        variables: Variables,
        gateway: Gateway,
        notices: set[str],
        account: Account,
        cache: ReplyCache,
    ) -> None:
        self.cache = cache
        self.account = account
        """Shared with the agent, so that a trial starts only if the cap also covers its judges."""
        self.spend = JudgeSpend()
        self.judgements: list[Judgement] = []
        self.stored_judgements: Sequence[Judgement] = ()
        """In a regrade, the stored verdicts. A request that one of them answers is not sent again."""
        self.recording: JudgeRecording | None = None
        """None in a live lane without --record."""
        self._trial, self._variables = trial, variables
        self._gateway = gateway
        self._notices = notices
        self._reserved_costs: dict[ModelGradedExpectation, int] = {}

    def reserve_budget(self) -> None:
        """Reserve the judges' worst-case cost before the agent spends. Raises `TrialError` if one is unavailable."""
        try:
            for judge in self._trial.group.scenario.model_graded_expectations:
                for model in judge.models:
                    self._create_live_source(model)
        except TrialError as error:
            cause = Cause.BUDGET if error.cause is Cause.BUDGET else Cause.JUDGE_UNAVAILABLE
            raise TrialError(cause, error.detail, http_status=error.http_status) from None
        self._reserved_costs = estimate_judge_worst_cases(self._trial, self._variables, _ESTIMATED_ANSWER_BYTES)
        self.account.judge_reserve = sum(self._reserved_costs.values())

    async def grade(
        self, expectation: ModelGradedExpectation, evidence: Evidence, variables: Variables
    ) -> tuple[CheckResult, Comparison | None]:
        """Grade `evidence` with the judge of `expectation`. Return the result and the private comparison."""
        self.account.judge_reserve -= self._reserved_costs.pop(expectation, 0)
        previous_count = len(self.judgements)
        result, comparison = await expectation.grade(
            replace(evidence, judge=partial(self._request_score, expectation)), variables
        )
        if len(self.judgements) == previous_count:
            return result, comparison
        judgement, is_public = self.judgements[-1], "reasons" in self._trial.group.suite.settings.publish
        reason = self._gateway.redactor(judgement.reason) if is_public else None
        if not expectation.has_rubric:  # The check's threshold decides, and a similarity has no reason.
            judgement.passed, reason = result.passed, reason or None
        if result.score is None and not expectation.is_negated and result.miss not in UNEVALUATED_CHECK_CAUSES:
            result = replace(result, score=judgement.score)
        return replace(result, published_reason=reason), comparison

    def close(self, *, is_finished: bool) -> None:
        """Release the remaining reservation. `is_finished` is whether the attempt was fully graded."""
        self._gateway.budget.release_account(self.account, is_finished=is_finished)

    async def _request_score(self, expectation: ModelGradedExpectation, question: JudgePrompt) -> JudgeScore:
        model = expectation.models[-1] if question.purpose == "embed" else expectation.model
        question = replace(question, text=self._gateway.redactor(question.text))
        request_digest = compute_digest(
            model.build_request(question).body, model.name, model.route and model.route.base_url
        )
        if stored := next(
            (judgement for judgement in self.stored_judgements if judgement.asked == request_digest), None
        ):
            score = JudgeScore(stored.score, stored.passed, stored.reason, stored.figures)
        else:
            score = await self._call_judge(model, question)
        self.judgements.append(
            Judgement(expectation.location.line, request_digest, score.value, score.passed, score.reason, score.figures)
        )
        return score

    async def _call_judge(self, model: JudgeModel, question: JudgePrompt) -> JudgeScore:
        create_source = partial(
            JudgeReplySource, partial(self._create_live_source, model), model, question, self.spend, self.cache
        )
        judge = JudgeClient(
            model, lambda _: self.recording.get_source(create_source) if self.recording else create_source(), self.spend
        )
        try:
            return await judge.request_score(question)
        except InvalidVerdictError as parse_error:
            if self.recording:
                self.recording.discard_last_response()
            raise CheckUnavailableError(
                CheckFailureCode.JUDGE_RESPONSE_INVALID, f"{parse_error}. Response: {parse_error.reply}"
            ) from None
        except TrialError as error:
            detail = f"{model.name}: {error.cause.description}. {error.detail}".strip()
            failure_code = _FAILURE_CODES.get(error.cause, CheckFailureCode.GRADER_ERROR)
            if failure_code is CheckFailureCode.JUDGE_STALE and self._has_answer_changed(model, question):
                failure_code = CheckFailureCode.JUDGE_OTHER_ANSWER
            if error.cause is Cause.REQUEST_REJECTED and question.fields:
                detail += " If its server does not support JSON Schema, set `structured: false` on the judge."
            if failure_code not in (CheckFailureCode.GRADER_ERROR, CheckFailureCode.JUDGE_UNAVAILABLE):
                detail = error.detail
            raise CheckUnavailableError(failure_code, detail) from None

    def _has_answer_changed(self, model: JudgeModel, question: JudgePrompt) -> bool:
        """Return whether the recording has this rubric and `model` but another answer, with no script edit as cause."""
        assert self.recording
        if question.purpose != "score":
            return False
        current_rubric, answer = split_scoring_prompt(question.text)
        recorded_texts = self.recording.list_request_texts(model.build_request(question).model)
        recorded_answers = [
            recorded_answer
            for rubric, recorded_answer in map(split_scoring_prompt, recorded_texts)
            if rubric == current_rubric
        ]
        scripted_answers = {step.say for step in self._trial.group.scenario.render_script(self._variables) or ()}
        is_script_edited = answer in scripted_answers and scripted_answers.isdisjoint(recorded_answers)
        return bool(recorded_answers) and question.text not in recorded_texts and not is_script_edited

    def _create_live_source(self, model: JudgeModel) -> ReplySource:
        assert model.route
        if model.missing_variables:
            self._notices.add(
                f"The judge {model.name} has no credentials. Export {', '.join(model.missing_variables)}."
            )
        return self._gateway.create_live_source(model.route, self.account)
