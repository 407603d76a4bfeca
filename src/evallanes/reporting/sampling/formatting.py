"""Formats the sampling text and tables that the page and the terminal share."""

from collections import Counter

from evallanes.reporting import formatting
from evallanes.reporting.metrics import format_metric
from evallanes.reporting.sampling.failure_groups import FAILURE_MESSAGES, SKIP_MESSAGES, format_measurement
from evallanes.results.sampling import Cohort, CriterionInfo, CriterionResult, LoggedCost, SamplingResult

_LABELS = {"pass": "PASS", "fail": "FAIL", "cleared": "PASS", "below": "FAIL", "skipped": "SKIP"}
HISTORY_HEADINGS = ["sampling", "started (UTC)", "status", "verdict", "passed", "change", "agent cost", "judge spend"]


def get_sampling_label(sampling: SamplingResult) -> str:
    """Return PASS, FAIL or INFRA for the verdict of `sampling`."""
    return _LABELS.get(sampling.verdict or "", "INFRA")


def format_sampling_verdict(sampling: SamplingResult) -> str:
    """Return the verdict of `sampling` with its pass counts."""
    if sampling.failure == "no_samples" and sampling.logged_models:
        return "No verdict: no interaction has a selected model."
    if sampling.failure:
        return f"No verdict: {FAILURE_MESSAGES[sampling.failure][0]}."
    if sampling.status == "running":
        return "Still running."
    samples = sum(cohort.samples for cohort in sampling.cohorts)
    passed = f"{sampling.passed:,} of {formatting.format_count(sampling.scored, 'sample')} passed"
    if sampling.scored < samples:
        passed += f" ({sampling.scored:,} of {samples:,} scored)"
    if sampling.verdict == "pass":
        return f"The criteria are met: {passed if sampling.scored else 'all are within their limits'}."
    if sampling.verdict == "fail":
        failed_criteria = {
            result.id: True for cohort in sampling.cohorts for result in cohort.criteria if result.state == "below"
        }
        if any(map(sampling.is_below_threshold, sampling.cohorts)) or not failed_criteria:
            return (
                f"Below the threshold: {passed}, "
                f"and each model needs {formatting.format_percent(sampling.min_pass_rate)}."
            )
        contrast = f", although {passed}" if sampling.scored else ""
        return f"Below the threshold on {', '.join(failed_criteria)}{contrast}."
    if not sampling.scored:
        return f"No verdict: none of {formatting.format_count(samples, 'sample')} could be scored."
    gap = "a model has no samples" if sampling.models_without_samples else "some criteria could not be scored"
    gap = gap if sampling.logs.is_covered else "too many interactions could not be read"
    return f"No verdict: {passed}, but {gap}."


def format_scope(sampling: SamplingResult) -> str:
    """Describe which interactions `sampling` selected from its logs."""
    selection = "all" if sampling.latest is None else f"the latest {sampling.latest:,} per model"
    logs = sampling.logs
    source = (
        f"{formatting.format_count(logs.interactions, 'interaction')} "
        f"in {formatting.format_count(len(logs.files), 'log')}"
    )
    if logs.other_records:
        source += f", plus {formatting.format_count(logs.other_records, 'other record')}"
    return f"{selection} of {source} ({sampling.movement})" if sampling.movement else f"{selection} of {source}"


def format_logged_cost(logged_cost: LoggedCost, *, per_interaction: bool = False) -> str:
    """Format the total of `logged_cost`, or its cost `per_interaction`. "~" marks an approximation."""
    usd = logged_cost.per_interaction_usd if per_interaction else logged_cost.total_usd
    return f"~{formatting.format_usd(usd)}" if logged_cost.is_approximate else formatting.format_usd(usd)


def format_agent_cost(sampling: SamplingResult) -> str:
    """Describe the logged cost of the samples in `sampling`."""
    logged_cost, samples = sampling.cost, sum(cohort.samples for cohort in sampling.cohorts)
    priced = f"{logged_cost.priced:,} of {samples:,} priced"
    if not logged_cost.priced:
        return f"Agent cost unknown ({priced}): log a cost or tokens, and give prices for models that have none."
    return (
        f"Agent cost {format_logged_cost(logged_cost)}, "
        f"{format_logged_cost(logged_cost, per_interaction=True)} per interaction ({priced})."
    )


def format_sampling_judge_spend(sampling: SamplingResult) -> str:
    """Describe the judge's calls, tokens and cost in `sampling`."""
    if not (spend := sampling.judge) or (not spend.calls and spend.cost_usd == 0):
        return "No judge was called."
    purposes = ", ".join(f"{calls:,} {purpose}" for purpose, calls in spend.calls_by_purpose.items())
    return (
        f"Judge spend {formatting.format_usd(spend.cost_usd)} "
        f"under a cap of {formatting.format_usd(sampling.cap_usd)}: "
        f"{', '.join(spend.models)}, {formatting.format_count(spend.calls, 'call')} ({purposes}), "
        f"{spend.input_tokens:,} tokens in and {spend.output_tokens:,} out."
    )


def format_comparison(sampling: SamplingResult) -> str:
    """Describe the judge's comparison of the models in `sampling`, or return "" if there is none."""
    if not (comparison := sampling.ruling):
        return ""
    if comparison.skipped:
        return f"The judge did not compare the models: {SKIP_MESSAGES[comparison.skipped][0]}."
    return f"The judge prefers {comparison.winner}." if comparison.winner else "The judge finds no model clearly best."


def format_sample_pass_rate(passed: int, scored: int) -> str:
    """Format `passed` of `scored` as "75% (3/4)"."""
    return f"{formatting.format_percent(passed, scored)} ({passed:,}/{scored:,})" if scored else "-"


def build_model_table(sampling: SamplingResult) -> list[list[str]]:
    """Return a header row, then a row of metrics for each model in `sampling`."""
    header = [
        "model",
        "passed",
        "mean score",
        "criteria",
        "latency",
        "tokens in/out",
        "cost each",
        "most common failure",
    ]
    return [header, *map(_build_model_row, sampling.cohorts)]


def _build_model_row(cohort: Cohort) -> list[str]:
    states = Counter(result.state for result in cohort.criteria)
    tokens = (cohort.mean_input_tokens, cohort.mean_output_tokens)
    return [
        cohort.model,
        format_sample_pass_rate(cohort.passed, cohort.scored),
        "-" if cohort.mean_score is None else formatting.format_mean_score(cohort.mean_score),
        ", ".join(f"{states[state]} {state}" for state in ("cleared", "below", "skipped") if states[state]),
        formatting.format_duration(cohort.mean_seconds),
        "/".join("-" if mean is None else f"{mean:,.0f}" for mean in tokens),
        format_logged_cost(cohort.cost, per_interaction=True),
        cohort.commonest_fault or "-",
    ]


def build_metric_table(sampling: SamplingResult) -> list[list[str]]:
    """Return a header, and a row for each metric and model of `sampling`. Empty if it has no metrics."""
    rows = [[metric.name, metric.candidate, format_metric(metric)] for metric in sampling.metrics]
    return [["metric", "model", "mean (95% interval), samples"], *rows] if rows else []


def build_criteria_table(sampling: SamplingResult) -> list[tuple[str, list[tuple[str, str, str]]]]:
    """Return each criterion's name in `sampling`, with a (label, value, detail) cell per model."""
    return [
        (
            criterion.id
            if criterion.budget is None
            else f"{criterion.id} ({format_measurement(criterion.kind, criterion.budget)})",
            [_build_criterion_cell(criterion, cohort.criteria[index]) for cohort in sampling.cohorts],
        )
        for index, criterion in enumerate(sampling.criteria)
    ]


def _build_criterion_cell(criterion: CriterionInfo, result: CriterionResult) -> tuple[str, str, str]:
    outcome_label = _LABELS[result.state]
    if outcome_label != "FAIL" and criterion.is_required and not result.is_covered:
        outcome_label = "INFRA"
    if result.mean is None or result.min is None or result.max is None:
        return outcome_label, "", SKIP_MESSAGES[max(result.unscored, key=lambda reason: result.unscored[reason])][0]
    if result.traces is not None:
        return (
            outcome_label,
            f"{format_measurement(criterion.kind, result.observed or 0)} "
            f"in {formatting.format_count(result.traces, 'call')}",
            "over the window",
        )
    mean, minimum, maximum = map(formatting.format_mean_score, (result.mean, result.min, result.max))
    unscored = f", {result.missing:,} unscored" if result.missing else ""
    return outcome_label, f"{result.passed:,}/{result.total:,}{unscored}", f"mean {mean}, min {minimum}, max {maximum}"


def build_history_row(sampling: SamplingResult) -> list[str]:
    """Return the cells of `sampling` under `HISTORY_HEADINGS`."""
    return [
        f"#{sampling.number}",
        formatting.format_timestamp(sampling.started_at),
        sampling.status,
        {"pass": "passed", "fail": "failed", "no_verdict": "no verdict"}.get(sampling.verdict or "", "-"),
        format_sample_pass_rate(sampling.passed, sampling.scored),
        sampling.movement or "-",
        format_logged_cost(sampling.cost) if sampling.cost.priced else "-",
        formatting.format_usd(sampling.judge.cost_usd) if sampling.judge else "-",
    ]
