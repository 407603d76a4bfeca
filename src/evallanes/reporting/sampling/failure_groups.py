"""Groups the failures and coverage gaps of a sampling evaluation, for the "What to fix" section."""

from collections import Counter
from collections.abc import Iterator

from evallanes.common.text import format_truncated_list
from evallanes.reporting import formatting
from evallanes.results.sampling import (
    TELEMETRY_KINDS,
    CriterionInfo,
    CriterionKind,
    CriterionResult,
    SamplingResult,
    SkipReason,
)
from evallanes.results.statistics import FailureGroup

_MAX_EVIDENCE_LINES = 5
_NEXT_STEPS: dict[CriterionKind, str] = {
    "reply_present": "Find why these calls failed or returned no text, then retry them or fall back to another model.",
    "length": "Ask for longer replies, or lower the length if short ones are right.",
    "latency": "Shorten the prompt or the reply, use a faster model, or raise the budget.",
    "output_tokens": "Ask for shorter replies, limit the output, or raise the budget.",
    "contains": "Ask for it in the system prompt, or relax the pattern.",
    "not_contains": "Forbid it in the system prompt, or filter the replies.",
    "error_rate": "Read the errors in the logs, then add retries or a fallback.",
    "mean_latency": "Use a faster model or shorter prompts, or raise the limit.",
    "judge": "Read these interactions, then fix the prompt or try another model.",
    "check": "Read these interactions, and add --export SUITE.yaml to turn them into scenarios.",
}
SKIP_MESSAGES: dict[SkipReason, tuple[str, str]] = {
    "no_reply": ("the log has no reply", "Log replies (with OTLP, capture content), or add --field reply=NAME."),
    "no_latency": ("the log has no latency", "Log it, or add --field latency_ms=NAME."),
    "no_tokens": ("the log has no token count", "Log the usage, or add --field output_tokens=NAME."),
    "no_prompt": ("the log has no prompt", "Log prompts (with OTLP, capture content), or add --field prompt=NAME."),
    "no_tool_calls": ("the log does not show tool calls", "Log entire responses, or add --field tool_calls=NAME."),
    "no_context": ("the log has no context", "Log tool results or retrieval spans, or add --field context=NAME."),
    "no_cost": ("the cost is unknown", "Log a cost or tokens, and give prices for models that have none."),
    "no_field": ("the record lacks a field that the check reads", "Correct the template, or log the field."),
    "grader_error": ("the check could not be evaluated", "Fix the check. Its error is printed only when CI is unset."),
    "no_telemetry": ("too little telemetry in the window", "Log each call's time, latency and error or status."),
    "not_applicable": ("it applies to no sample", "Sample more with --latest, or drop the criterion."),
    "no_credentials": ("the judge has no credentials", "Export {}."),
    "cap_reached": ("the judge reached the cap", "Raise --max-cost, or lower --latest."),
    "judge_failed": (
        "the judge gave no usable verdict",
        "Retry, or use another judge. The judge's error is printed only when CI is unset.",
    ),
    "not_judged": ("the judge was stopped first", "Run it again."),
}
"""The title and next step for each reason that a criterion was not scored."""
_MAX_LISTED_MODELS = 20
FAILURE_MESSAGES = {
    "no_samples": (
        "the logs contain no interaction to score",
        "Check the logs, or name their fields with --field. A table requires a header row.",
    ),
    "interrupted": ("it was interrupted", "Run it again."),
    "killed": ("its process was killed", "Run it again."),
}
"""The title and next step for each reason that a sampling evaluation did not complete."""


def format_measurement(kind: CriterionKind, value: float) -> str:
    """Format `value` in the unit of the criterion `kind`."""
    if kind == "error_rate":
        return f"{value * 100:.3g}%"
    if kind in ("latency", "mean_latency"):
        return f"{round(value, 3):g} s"
    return formatting.format_count(round(value), "character" if kind == "length" else "token")


def build_sampling_failure_groups(sampling: SamplingResult) -> list[FailureGroup]:
    """Return what stopped `sampling`, then its failures (largest group first), then its coverage gaps."""
    criterion_failures = sorted(_iter_criterion_failures(sampling), key=lambda item: -item.count)
    return [
        *_iter_sampling_errors(sampling),
        *criterion_failures,
        *_iter_pass_rate_failures(sampling, bool(criterion_failures)),
        *_iter_unscored_groups(sampling),
        *_iter_log_errors(sampling),
    ]


def describe_logged_models(sampling: SamplingResult) -> str:
    """Return the hint for the model names in `sampling` that match no interaction."""
    if not sampling.logged_models:
        return "Check each name against the logs, or add a log that has its traffic."
    return f"Use a model that the logs have: {format_truncated_list(sampling.logged_models, _MAX_LISTED_MODELS)}."


def _iter_sampling_errors(sampling: SamplingResult) -> Iterator[FailureGroup]:
    logs = sampling.logs
    if sampling.failure and not (sampling.failure == "no_samples" and sampling.logged_models):
        title, next_step = FAILURE_MESSAGES[sampling.failure]
        interactions = formatting.format_count(logs.interactions, "interaction")
        evidence = (
            f"{', '.join(logs.files[:3])}: {interactions}, "
            f"{formatting.format_count(logs.other_records, 'other record')}"
        )
        yield FailureGroup("run_failed", "INFRA", title, 1, [evidence], next_step, "sampling")
    if models := sampling.models_without_samples:
        next_step = describe_logged_models(sampling)
        yield FailureGroup("no_samples", "INFRA", "no samples", len(models), [", ".join(models)], next_step, "model")
    has_sample_criteria = any(criterion.kind not in TELEMETRY_KINDS for criterion in sampling.criteria)
    if unscored_counts := {
        cohort.model: cohort.samples for cohort in sampling.cohorts if has_sample_criteria and not cohort.scored
    }:
        next_step = "Log what the criteria need, or choose criteria that these logs can answer."
        title = "no criterion could score them"
        yield FailureGroup(
            "unscorable",
            "INFRA",
            title,
            sum(unscored_counts.values()),
            [", ".join(unscored_counts)],
            next_step,
            "sample",
            unscored_counts,
        )


def _iter_criterion_failures(sampling: SamplingResult) -> Iterator[FailureGroup]:
    for index, criterion in enumerate(sampling.criteria):
        failed_results = {
            cohort.model: cohort.criteria[index]
            for cohort in sampling.cohorts
            if cohort.criteria[index].state == "below"
        }
        if counts := Counter({model: result.total - result.passed for model, result in failed_results.items()}):
            evidence = [
                f"{model}: {_format_expected_and_observed(criterion, failed_results[model], sampling)}"
                for model, _ in counts.most_common(_MAX_EVIDENCE_LINES)
            ]
            is_window = criterion.kind in TELEMETRY_KINDS
            title = f"below the pass mark on {criterion.id}"
            if criterion.kind == "check":
                title = f"failed {criterion.id}"
            elif criterion.budget is not None:
                title = f"{criterion.id} is {'under' if criterion.kind == 'length' else 'over'} its limit"
            noun, next_step = "model" if is_window else "sample", _NEXT_STEPS[criterion.kind]
            yield FailureGroup(
                f"below:{criterion.id}", "FAIL", title, counts.total(), evidence, next_step, noun, dict(counts)
            )


def _format_expected_and_observed(criterion: CriterionInfo, result: CriterionResult, sampling: SamplingResult) -> str:
    if criterion.kind == "check":
        return f"{result.total - result.passed:,} of {result.total:,} failed ({', '.join(result.failures)})"
    if criterion.budget is None or result.observed is None:
        pass_mark = criterion.get_pass_mark(sampling.pass_mark)
        comparison = (
            f"expected a score of {pass_mark:g}, observed as low as {formatting.format_mean_score(result.min or 0)}"
        )
    else:
        comparison = (
            f"expected {format_measurement(criterion.kind, criterion.budget)}, "
            f"observed {format_measurement(criterion.kind, result.observed)}"
        )
        if result.total - result.passed > 1:
            comparison += " on average"
    if result.traces is not None:
        return f"{comparison} in {formatting.format_count(result.traces, 'interaction')} over {sampling.window_hours} h"
    return f"{result.total - result.passed:,} of {result.total:,} failed; {comparison} ({', '.join(result.failures)})"


def _iter_pass_rate_failures(sampling: SamplingResult, is_explained: bool) -> Iterator[FailureGroup]:
    """Every criterion can meet the threshold while the samples that pass all of them do not."""
    if not is_explained and (failed_cohorts := list(filter(sampling.is_below_threshold, sampling.cohorts))):
        evidence = [
            f"{cohort.model}: {cohort.passed:,} of {cohort.scored:,}, most on {cohort.commonest_fault}"
            for cohort in failed_cohorts
        ]
        title = f"under {formatting.format_percent(sampling.min_pass_rate)} of samples passed every criterion"
        yield FailureGroup(
            "under_bar", "FAIL", title, len(failed_cohorts), evidence, "Start with the most common failure.", "model"
        )


def _iter_unscored_groups(sampling: SamplingResult) -> Iterator[FailureGroup]:
    for reason, (title, next_step) in SKIP_MESSAGES.items():
        counts: Counter[str] = Counter()
        names, blocks_verdict = {}, False
        for cohort in sampling.cohorts:
            for criterion, result in zip(sampling.criteria, cohort.criteria, strict=True):
                if reason in result.unscored and (reason != "not_applicable" or not result.total + result.missing):
                    counts[cohort.model] = max(counts[cohort.model], result.unscored[reason])
                    names[criterion.id] = True
                    blocks_verdict |= criterion.is_required and not result.is_covered
        next_step = next_step.format(", ".join(sampling.missing_variables))
        if counts:
            evidence = [f"{', '.join(names)}: not scored for {', '.join(list(counts)[:_MAX_EVIDENCE_LINES])}"]
            noun = "model" if reason == "no_telemetry" else "sample"
            yield FailureGroup(
                reason,
                "INFRA" if blocks_verdict else "SKIP",
                title,
                counts.total(),
                evidence,
                next_step,
                noun,
                dict(counts),
            )
        elif sampling.ruling and sampling.ruling.skipped == reason:
            yield FailureGroup(reason, "SKIP", title, 1, ["the judge did not compare the models"], next_step, "verdict")


def _iter_log_errors(sampling: SamplingResult) -> Iterator[FailureGroup]:
    logs = sampling.logs
    if logs.bad_lines:
        next_step = (
            "A log that is still being written ends in a partial line. Omit --skip-bad-lines to locate any other."
        )
        label = "SKIP" if logs.is_covered else "INFRA"
        yield FailureGroup("bad_lines", label, "could not be read", logs.bad_lines, [], next_step, "line")
    if logs.undated:
        effect = "later lines count as later" if logs.undated == logs.interactions else "they count as the oldest"
        title = f"no time is logged, so {effect}"
        yield FailureGroup(
            "undated", "SKIP", title, logs.undated, [], "Log it, or add --field time=NAME.", "interaction"
        )
