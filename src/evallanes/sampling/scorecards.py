"""Aggregates sample scores into a scorecard per model, and the sampling's verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from statistics import fmean

from evallanes.common.money import to_usd
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.metrics import Metric
from evallanes.results.run import ExitCode
from evallanes.results.sampling import (
    MIN_SCORED,
    TELEMETRY_KINDS,
    Cohort,
    CriterionInfo,
    CriterionResult,
    CriterionState,
    LoggedCost,
    SamplingResult,
)
from evallanes.results.trial import CheckResult, TrialResult
from evallanes.sampling.scoring import ScoringRule
from evallanes.sampling.selection import InteractionSampler, ModelSamples, Sample
from evallanes.stats.rates import compute_pass_rate
lazy from evallanes.stats.metrics import compute_metrics

_MAX_LISTED_FAILURES = 3
_SAMPLE_ATTRIBUTE_BY_KIND = {"length": "characters", "latency": "seconds", "output_tokens": "output_tokens"}
_TOLERANCE = 1e-9


def build_scorecards(sampling: SamplingResult, sampler: InteractionSampler) -> None:
    """Set the cohorts and the cost of `sampling` from the samples of `sampler`."""
    model_samples = sampler.samples_by_model.values()
    has_error_status = any(group.window_metrics.has_error_status for group in model_samples)
    cohorts = [_build_cohort(group, sampling, sampler.latest_timestamp, has_error_status) for group in model_samples]
    sampling.cohorts = sorted(
        cohorts, key=lambda cohort: (-(cohort.pass_rate or 0), -(cohort.mean_score or 0), cohort.model)
    )
    sampling.models_without_samples = sampler.models_without_samples
    sampling.logged_models = sampler.list_logged_models() if sampling.models_without_samples else []
    sampling.cost = _sum_costs([sample for group in model_samples for sample in group.samples])


def set_verdict(sampling: SamplingResult) -> None:
    """Set the verdict and exit code of `sampling`. A failure outranks missing data, which outranks a pass."""
    results = [pair for cohort in sampling.cohorts for pair in zip(sampling.criteria, cohort.criteria, strict=True)]
    if any(result.state == "below" for _, result in results) or any(map(sampling.is_below_threshold, sampling.cohorts)):
        sampling.verdict, sampling.exit_code = "fail", ExitCode.GATE_FAILED
    elif (
        not sampling.cohorts
        or sampling.models_without_samples
        or not sampling.logs.is_covered
        or any(info.is_required and not result.is_covered for info, result in results)
    ):
        sampling.verdict, sampling.exit_code = "no_verdict", ExitCode.NO_VERDICT
    else:
        sampling.verdict, sampling.exit_code = "pass", ExitCode.PASSED


def compute_sample_metrics(sampler: InteractionSampler, rules: Sequence[ScoringRule]) -> list[Metric]:
    """Return each model's mean for every metric of `rules`. A sample counts as a task with one trial."""
    indexes_by_metric: dict[str, list[int]] = {}
    for index, rule in enumerate(rules):
        if rule.metric:
            indexes_by_metric.setdefault(rule.metric, []).append(index)
    if not indexes_by_metric:
        return []
    return compute_metrics(
        _build_trial(sample, group.model, str(row), indexes_by_metric)
        for group in sampler.samples_by_model.values()
        for row, sample in enumerate(group.samples)
    )


def _build_trial(sample: Sample, model: str, row: str, indexes_by_metric: dict[str, list[int]]) -> TrialResult:
    scores: dict[str, float | None] = {}
    errors = []
    for name, indexes in indexes_by_metric.items():
        if values := [sample.scores[index] for index in indexes if sample.scores[index] != "not_applicable"]:
            numbers = [value for value in values if not isinstance(value, str)]
            scores[name] = fmean(numbers) if len(numbers) == len(values) else None
            if "grader_error" in values or "judge_failed" in values:
                errors.append(CheckResult(name, False, miss=CheckFailureCode.GRADER_ERROR, metric=name))
    return TrialResult("", "", row, model, None, 0, "pass", None, checks=tuple(errors), scores=scores)


def _build_cohort(
    group: ModelSamples, sampling: SamplingResult, latest_timestamp: float, has_error_status: bool
) -> Cohort:
    samples = group.samples
    cohort = Cohort(group.model, group.interaction_count, len(samples), cost=_sum_costs(samples))
    means, pass_marks = [], [info.get_pass_mark(sampling.pass_mark) for info in sampling.criteria]
    for sample in samples:
        if scores := [score for score in sample.scores if not isinstance(score, str)]:
            means.append(sum(scores) / len(scores))
            cohort.passed += not any(map(sample.has_failed, range(len(pass_marks)), pass_marks, strict=True))
    cohort.scored, cohort.mean_score = len(means), _compute_mean(means)
    cohort.rate = compute_pass_rate([(1, 1)] * cohort.passed + [(0, 1)] * (cohort.scored - cohort.passed))
    cohort.mean_seconds = _compute_mean(sample.seconds for sample in samples if not sample.has_error)
    cohort.mean_input_tokens = _compute_mean(sample.input_tokens for sample in samples)
    cohort.mean_output_tokens = _compute_mean(sample.output_tokens for sample in samples)
    if times := [sample.time for sample in samples if sample.time is not None]:
        cohort.first_at, cohort.last_at = _format_timestamp(times[-1]), _format_timestamp(times[0])
    window = group.window_metrics.sum_window(latest_timestamp)
    measures = {
        "error_rate": (window.errors, window.calls if has_error_status else 0, window.calls),
        "mean_latency": (window.seconds, window.timed, window.calls - window.errors),
    }
    cohort.criteria = [
        _evaluate_window(info, *measures[info.kind])
        if info.kind in TELEMETRY_KINDS
        else _evaluate_samples(info, index, samples, sampling)
        for index, info in enumerate(sampling.criteria)
    ]
    worst = max(cohort.criteria, key=lambda result: result.total - result.passed)
    cohort.commonest_fault = worst.id if worst.passed < worst.total else None
    return cohort


def _evaluate_samples(
    info: CriterionInfo, index: int, samples: Sequence[Sample], sampling: SamplingResult
) -> CriterionResult:
    all_scores = [sample.scores[index] for sample in samples]
    result = CriterionResult(info.id, unscored=dict(Counter(score for score in all_scores if isinstance(score, str))))
    if scores := [score for score in all_scores if not isinstance(score, str)]:
        pass_mark = info.get_pass_mark(sampling.pass_mark)
        failed_samples = [sample for sample in samples if sample.has_failed(index, pass_mark)]
        result.passed, result.total = len(scores) - len(failed_samples), len(scores)
        result.mean, result.min, result.max = fmean(scores), min(scores), max(scores)
        result.state = "below" if result.passed / result.total < sampling.min_pass_rate else "cleared"
        result.failures = [sample.location for sample in failed_samples[:_MAX_LISTED_FAILURES]]
        if attribute := _SAMPLE_ATTRIBUTE_BY_KIND.get(info.kind):
            result.observed = _compute_mean(getattr(sample, attribute) for sample in failed_samples)
    return result


def _evaluate_window(info: CriterionInfo, total: float, measured_count: int, call_count: int) -> CriterionResult:
    """Evaluate a limit on the entire window, which scores 0 or 1.

    `measured_count` of the `call_count` calls have the measurement. With too few, the limit can be exceeded but not
    met.
    """
    score = float(total <= ((info.budget or 0) + _TOLERANCE) * measured_count)
    if not measured_count or (score and measured_count < MIN_SCORED * call_count):
        return CriterionResult(info.id, unscored={"no_telemetry": 1})
    state: CriterionState = "cleared" if score else "below"
    return CriterionResult(info.id, state, int(score), 1, score, score, score, total / measured_count, measured_count)


def _sum_costs(samples: Sequence[Sample]) -> LoggedCost:
    priced_samples = [sample for sample in samples if sample.cost is not None]
    if not priced_samples:
        return LoggedCost()
    total = to_usd(sum(sample.cost or 0 for sample in priced_samples))
    is_approximate = len(priced_samples) < len(samples) or any(sample.is_estimated for sample in priced_samples)
    return LoggedCost(total, total / len(priced_samples), len(priced_samples), is_approximate)


def _compute_mean(values: Iterable[float | None]) -> float | None:
    known_values = [value for value in values if value is not None]
    return fmean(known_values) if known_values else None


def _format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
