"""The judge requests of a sampling. The judge's text goes only to `PrivateDetails`."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from functools import partial
from itertools import chain, islice, zip_longest

from evallanes.checks.base import CheckUnavailableError, Scored
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.types import TrialError
from evallanes.judge.client import MAX_COMPARED_ANSWERS, JudgeClient, open_judges
from evallanes.judge.model import JudgeModel
from evallanes.judge.parsing import InvalidVerdictError, JudgeScore
from evallanes.judge.prompts import PASS_THRESHOLD, JudgePrompt
from evallanes.judge.worker_pool import map_judge_requests
from evallanes.results.causes import Cause
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.judge import JudgeSpend
from evallanes.results.sampling import CohortComparison, SamplingResult, SkipReason
from evallanes.sampling.evidence import build_evidence, build_text_evidence, truncate_prompt
from evallanes.sampling.grading import apply_log_check
from evallanes.sampling.options import SamplingOptions
from evallanes.sampling.private_details import PrivateDetails
from evallanes.sampling.scorecards import build_scorecards
from evallanes.sampling.scoring import ScoringRule
from evallanes.sampling.selection import InteractionSampler, ModelSamples, Sample
from evallanes.store.database import Store

_MAX_EXAMPLES = 5
_MAX_EXAMPLE_CHARACTERS = 1500
_MAX_RECOMMENDATIONS = 3
_FAILING_SCORE_MARGIN = 0.01
_COMPARISON_RUBRIC = (
    "Each candidate is one model's scorecard on real traffic, with some of its interactions. The requests differ "
    "between candidates. The best one serves its users best: by its scorecard first, then by its replies."
)
_SKIP_REASONS: dict[Cause, SkipReason] = {Cause.BUDGET: "cap_reached", Cause.NO_CREDENTIALS: "no_credentials"}


async def judge_sampling(
    sampling: SamplingResult,
    options: SamplingOptions,
    sampler: InteractionSampler,
    store: Store,
    details: PrivateDetails,
) -> None:
    """Score the samples of `sampler`, then compare the models and request advice. Updates `sampling`.

    Scoring comes first, because the verdict depends on it and the cap may not cover the rest.
    """
    models = options.judge_models
    model_samples = list(sampler.samples_by_model.values())
    sampling.judge = JudgeSpend(list(dict.fromkeys(model.name for model in models)))
    if sampling.missing_variables:
        for sample, index in _iter_unjudged(model_samples):
            sample.scores[index] = "no_credentials"
        sampling.ruling = (
            CohortComparison(skipped="no_credentials") if options.judge and len(model_samples) > 1 else None
        )
        return
    async with open_judges(
        models, sampling.judge, store, sampling.number, options.cap_usd, options.lane, details.notices
    ) as judges:
        judge = judges[options.judge] if options.judge else None
        if judge and model_samples and options.task is not None:
            await _generate_criteria(judge, sampling, options, model_samples, details)
            # The same command now reads the drafted criteria, and must still find this run's replies.
            store.set_selection(sampling.number, options.command_digest)
        rules = options.rules
        await _score_samples(judges, options, model_samples, details)
        build_scorecards(sampling, sampler)
        if judge and len(model_samples) > 1:
            sampling.ruling = await _compare_models(judge, sampling, rules, model_samples, details)
        if judge and details.is_displayed:
            await _request_recommendations(judge, sampling, rules, model_samples, details)


def _record_error(error: TrialError | InvalidVerdictError, details: PrivateDetails) -> SkipReason:
    detail = error.detail if isinstance(error, TrialError) else error.reply
    if not details.first_error:
        details.first_error = f"{error} ({detail[:200]})" if detail else str(error)
    return _SKIP_REASONS.get(error.cause, "judge_failed") if isinstance(error, TrialError) else "judge_failed"


async def _generate_criteria(
    judge: JudgeClient,
    sampling: SamplingResult,
    options: SamplingOptions,
    model_samples: Sequence[ModelSamples],
    details: PrivateDetails,
) -> None:
    """Generate criteria, and expand each sample's one placeholder score to one per generated criterion."""
    answered_samples = (sample for sample in _iter_newest_first(model_samples) if sample.reply.strip())
    try:
        criteria = await judge.generate_criteria(
            options.task or "", [_format_example(sample) for sample in islice(answered_samples, _MAX_EXAMPLES)]
        )
    except (TrialError, InvalidVerdictError) as error:
        reason = _record_error(error, details)
        for sample in _iter_newest_first(model_samples):
            sample.scores[-1] = reason
        return
    # The names are model output, which is private, so they are not used as ids.
    options.save_generated_criteria([f"{criterion.name}: {criterion.rubric}" for criterion in criteria])
    sampling.criteria, sampling.criteria_digest = [rule.info for rule in options.rules], options.digest
    for sample in _iter_newest_first(model_samples):
        sample.scores[-1:] = sample.scores[-1:] * len(criteria)


def _iter_newest_first(model_samples: Sequence[ModelSamples]) -> Iterator[Sample]:
    """Interleave the models, so that each has the same number of verdicts if the cap is reached."""
    return filter(None, chain.from_iterable(zip_longest(*(group.samples for group in model_samples))))


def _iter_unjudged(model_samples: Sequence[ModelSamples]) -> Iterator[tuple[Sample, int]]:
    for sample in _iter_newest_first(model_samples):
        yield from ((sample, index) for index, score in enumerate(sample.scores) if score == "not_judged")


def _format_example(sample: Sample) -> str:
    return f"Request:\n{sample.prompt[-_MAX_EXAMPLE_CHARACTERS:]}\n\nReply:\n{sample.reply[:_MAX_EXAMPLE_CHARACTERS]}"


async def _score_samples(
    judges: Mapping[JudgeModel, JudgeClient],
    options: SamplingOptions,
    model_samples: Sequence[ModelSamples],
    details: PrivateDetails,
) -> None:
    rules, context, redact = options.rules, options.check_context, SecretRedactor(())

    async def request_score(models: Sequence[JudgeModel], judge_prompt: JudgePrompt) -> JudgeScore:
        model = models[-1 if judge_prompt.purpose == "embed" else 0]
        try:
            return await judges[model].request_score(replace(judge_prompt, text=redact(judge_prompt.text)))
        except InvalidVerdictError as error:
            _record_error(error, details)
            raise CheckUnavailableError(CheckFailureCode.JUDGE_RESPONSE_INVALID) from None

    async def score_sample(item: tuple[Sample, int]) -> None:
        sample, index = item
        rule = rules[index]
        if rule.log_check:
            assert sample.interaction
            evidence = truncate_prompt(build_evidence(context, sample.interaction, sample.cost)[0])
            evidence.judge = partial(request_score, options.check_models[rule.log_check])
            await apply_log_check(rule, index, sample, sample.interaction, evidence, details)
            return
        assert rule.check and options.judge
        evidence = build_text_evidence(context, sample.prompt, sample.reply)
        evidence.judge = partial(request_score, [options.judge])
        try:
            outcome = await rule.check.grade(evidence)
        except CheckUnavailableError:
            sample.scores[index] = "judge_failed"
            return
        assert isinstance(outcome, Scored)
        sample.scores[index] = min(outcome.score, PASS_THRESHOLD - _FAILING_SCORE_MARGIN if outcome.failure else 1.0)
        details.reasons[id(sample), index] = f"The judge: {outcome.reason}" if outcome.reason else ""

    def skip_sample(item: tuple[Sample, int], error: TrialError | InvalidVerdictError) -> None:
        sample, index = item
        sample.scores[index] = _record_error(error, details)

    await map_judge_requests(
        score_sample, _iter_unjudged(model_samples), concurrency=options.lane.concurrency, on_error=skip_sample
    )


async def _compare_models(
    judge: JudgeClient,
    sampling: SamplingResult,
    rules: Sequence[ScoringRule],
    model_samples: Sequence[ModelSamples],
    details: PrivateDetails,
) -> CohortComparison:
    examples = {
        group.model: [_format_example(sample) for sample in group.samples[:_MAX_EXAMPLES]] for group in model_samples
    }
    summaries = {}
    for cohort in sampling.cohorts[:MAX_COMPARED_ANSWERS]:
        lines = [f"{cohort.passed} of {cohort.scored} samples passed."]
        lines += [
            f"{result.id}: {result.passed} of {result.total} passed." for result in cohort.criteria if result.total
        ]
        summaries[cohort.model] = "\n\n".join(["\n".join(lines), *examples[cohort.model]])
    rubrics = [f"{rule.info.id}: {rule.text}" for rule in rules if rule.info.kind == "judge"]
    try:
        comparison = await judge.compare_answers("\n".join([_COMPARISON_RUBRIC, *rubrics]), summaries)
    except (TrialError, InvalidVerdictError) as error:
        return CohortComparison(skipped=_record_error(error, details))
    details.rationale = comparison.reason
    return CohortComparison(comparison.winner)


async def _request_recommendations(
    judge: JudgeClient,
    sampling: SamplingResult,
    rules: Sequence[ScoringRule],
    model_samples: Sequence[ModelSamples],
    details: PrivateDetails,
) -> None:
    """Request advice on the rubrics that failed most often."""
    failed_samples = {
        index: [sample for sample in _iter_newest_first(model_samples) if sample.has_failed(index, sampling.pass_mark)]
        for index, rule in enumerate(rules)
        if rule.info.kind == "judge" and any(cohort.criteria[index].state == "below" for cohort in sampling.cohorts)
    }
    for index in sorted(failed_samples, key=lambda index: -len(failed_samples[index]))[:_MAX_RECOMMENDATIONS]:
        problem = f"{len(failed_samples[index])} of its replies missed this rubric: {rules[index].text}"
        try:
            advice = await judge.recommend_fix(
                problem, [_format_example(sample) for sample in failed_samples[index][:_MAX_EXAMPLES]]
            )
        except TrialError, InvalidVerdictError:
            return
        details.recommendations[rules[index].info.id] = advice
