"""Formats the values and messages that all report formats share. Page templates can call these functions."""

import math

from evallanes.common.text import escape_control_characters
from evallanes.common.text import format_count as format_count  # Templates use it through this module.
from evallanes.results.causes import Cause
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES
from evallanes.results.judge import JudgeSpend
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import RunSummary
from evallanes.results.statistics import Score
from evallanes.results.trial import CheckResult, TrialResult

_EVENT_DESCRIPTIONS = {
    "prompt": "Prompt sent",
    "message": "Agent's message",
    "raised": "Raised by a tool",
    "answer": "Question answered",
}


def format_usd(usd: float | None) -> str:
    """Format `usd` with enough decimals to show a small amount, or as "unknown" if it is None."""
    if usd is None:
        return "unknown"
    if not usd or usd >= 1:
        return f"${usd:,.2f}"
    digits = f"{usd:.4f}" if usd >= 0.001 else f"{usd:.6f}"
    return f"${digits.rstrip('0').ljust(4, '0')}" if usd >= 0.000001 else "<$0.000001"


def format_optional_usd(usd: float | None) -> str:
    """Format `usd`, where None means that there is no amount rather than an unknown one."""
    return "-" if usd is None else format_usd(usd)


def format_duration(seconds: float | None) -> str:
    """Format `seconds` as "1.25 s" or "2 min 5 s", or as "-" if it is None."""
    if seconds is None:
        return "-"
    if seconds < 60:
        return f"{seconds:.2f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    return f"{minutes} min {remaining_seconds} s"


def format_timestamp(timestamp: str) -> str:
    """Format the ISO 8601 `timestamp` to the minute."""
    return timestamp[:16].replace("T", " ")


def format_percent(numerator: float, denominator: float = 1) -> str:
    """Format `numerator` / `denominator`, rounded down so that only a ratio of 1 reads as 100%."""
    return f"{int(round(1000 * numerator / denominator, 6)) / 10:g}%"


def get_outcome_label(outcome_counts: OutcomeCounts) -> str:
    """Return PASS, FAIL, INFRA or SKIP for `outcome_counts`. Inapplicable trials do not prevent a PASS."""
    if outcome_counts.gated_failed or outcome_counts.infra:
        return "FAIL" if outcome_counts.gated_failed else "INFRA"
    if outcome_counts.gate_statuses:
        if outcome_counts.count_status("unexpected_pass"):
            return "XPASS"
        if outcome_counts.count_status("expected_failure"):
            return "XFAIL"
        return "PASS" if outcome_counts.scored == outcome_counts.applicable else "SKIP"
    return "PASS" if outcome_counts.passed and outcome_counts.passed == outcome_counts.applicable else "SKIP"


def format_pass_ratio(outcome_counts: OutcomeCounts, suffix: str = "") -> str:
    """Format `outcome_counts` as passed/scored and `suffix`, followed by the INFRA and SKIP counts."""
    parts = [f"{outcome_counts.passed:,}/{outcome_counts.scored:,}{suffix}"] if outcome_counts.scored else []
    parts += [
        f"{number:,} {name}"
        for number, name in (
            (outcome_counts.failed - outcome_counts.gated_failed, "XFAIL"),
            (outcome_counts.count_status("unexpected_pass"), "XPASS"),
            (outcome_counts.infra, "INFRA"),
            (outcome_counts.skipped, "SKIP"),
        )
        if number
    ]
    return ", ".join(parts)


def format_cell_detail(outcome_counts: OutcomeCounts) -> str:
    """Return the text that follows the label in the grid cell for `outcome_counts`."""
    if outcome_counts.total == 1:
        return ""
    if outcome_counts.total in (outcome_counts.infra, outcome_counts.skipped):
        return f"x{outcome_counts.total:,}"
    return format_pass_ratio(outcome_counts, " passed" if outcome_counts.failed else "")


def format_cell(outcome_counts: OutcomeCounts | None) -> str:
    """Return the label and detail of the grid cell for `outcome_counts`."""
    return (
        f"{get_outcome_label(outcome_counts)} {format_cell_detail(outcome_counts)}".strip() if outcome_counts else "-"
    )


def format_pass_rate(outcome_counts: OutcomeCounts) -> str:
    """Format `outcome_counts` as "97.5% (39/40)"."""
    rate = format_percent(outcome_counts.passed, outcome_counts.scored) if outcome_counts.scored else "none scored"
    return f"{rate} ({format_pass_ratio(outcome_counts)})"


def format_interval_bounds(score: Score) -> str:
    """Format the 95% interval of `score`, rounded outwards."""
    return f"{math.floor(100 * score.rate.low)}% to {math.ceil(100 * score.rate.high)}%"


def format_interval(score: Score | None) -> str:
    """Format the 95% interval of `score` with its task count."""
    return f"{format_interval_bounds(score)} ({format_count(score.rate.tasks, 'task')})" if score else "-"


def format_pass_at_k(score: Score | None) -> str:
    """Format the pass@k of `score` at the largest k."""
    reliability = score.reliability[-1] if score and score.reliability else None
    return (
        f"{format_percent(reliability.pass_at_k)} (k={reliability.k}, {format_count(reliability.tasks, 'cell')})"
        if reliability
        else "-"
    )


def format_pass_hat_k(score: Score | None) -> str:
    """Format the pass^k of `score` at the largest k."""
    reliability = score.reliability[-1] if score and score.reliability else None
    return (
        f"{format_percent(reliability.pass_hat_k)} (k={reliability.k}, {format_count(reliability.tasks, 'cell')})"
        if reliability
        else "-"
    )


def format_flaky_cells(score: Score | None) -> str:
    """Format the number of flaky cells in `score`, or "-" for a run without repeats."""
    return f"{score.flaky_cells:,} of {format_count(score.cells, 'cell')}" if score and score.reliability else "-"


def format_mean_score(mean: float) -> str:
    """Format `mean` to two decimals, never rounding up to 1.00, which would hide a failure."""
    return f"{mean if mean == 1 else min(mean, 0.99):.2f}"


def format_trial_name(trial: TrialResult) -> str:
    """Return the name of `trial`, qualified with its suite."""
    return f"{trial.suite}::{trial.name}"


def format_outcome_counts(outcome_counts: OutcomeCounts) -> str:
    """Format `outcome_counts` as "2 PASS, 0 FAIL, 0 INFRA, 0 SKIP"."""
    excused_count = outcome_counts.failed - outcome_counts.gated_failed
    unexpected_count = outcome_counts.count_status("unexpected_pass")
    gate_counts = "".join(
        f"{number:,} {name}, " for number, name in ((excused_count, "XFAIL"), (unexpected_count, "XPASS")) if number
    )
    return (
        f"{outcome_counts.passed - unexpected_count:,} PASS, {outcome_counts.gated_failed:,} FAIL, {gate_counts}"
        f"{outcome_counts.infra:,} INFRA, {outcome_counts.skipped:,} SKIP"
    )


def format_spend(run: RunSummary, usd_per_interaction: float | None = None) -> str:
    """Describe the agent spend, judge spend and cap of `run`, with `usd_per_interaction` if it is known."""
    if not run.lane.is_live and not run.charged_usd:
        return "Nothing was spent."
    rate = f" ({format_usd(usd_per_interaction)} per interaction)" if usd_per_interaction else ""
    text = (
        f"Agent spend {format_usd(run.cost_usd)}{rate}, "
        f"judge spend {format_usd(run.judge_cost_usd)}, {format_user_spend(run.user_cost_usd)}"
        f"cap {format_usd(run.cap_usd)}."
    )
    if unmetered_ids := [candidate.id for candidate in run.candidates if not candidate.is_metered]:
        return (
            f"{text} The cap does not cover spend outside the gateway, "
            f"by {escape_control_characters(', '.join(unmetered_ids))}."
        )
    if None in (run.cost_usd, run.judge_cost_usd, run.user_cost_usd):
        text += f" Some calls reported no usage: at most {format_usd(run.charged_usd)} was spent."
    return text


def format_user_spend(cost_usd: float | None) -> str:
    """Describe the simulated users' `cost_usd` as a list item with its separator, or return "" if it is zero."""
    return "" if cost_usd == 0 else f"simulated user spend {format_usd(cost_usd)}, "


def format_judge_spend(judge: JudgeSpend | None) -> str:
    """Describe the calls, tokens and cost in `judge`, or return "" if no judge was called."""
    if not (judge and judge.calls):
        return ""
    purposes = ", ".join(f"{calls:,} {purpose}" for purpose, calls in sorted(judge.calls_by_purpose.items()))
    tokens = f"{judge.input_tokens:,} tokens in and {judge.output_tokens:,} out"
    models = escape_control_characters(", ".join(judge.models))
    return f"Judge {models}: {format_count(judge.calls, 'call')} ({purposes}), {tokens}, {format_usd(judge.cost_usd)}."


def format_check_reason(check: CheckResult, file: str) -> str:
    """Return the name of `check`, its line in `file` (a fault's invariant has none) and its reason."""
    location = "" if check.line is None else f" at {file}:{check.line}"
    return f"{check.name}{location}: {check.reason}"


def list_failure_reasons(trial: TrialResult, file: str) -> list[str]:
    """Return why `trial`, defined in `file`, did not pass. The text is safe to publish."""
    reasons = [format_check_reason(check, file) for check in trial.checks if check.is_failure]
    reasons = reasons or ([format_cause(trial)] if trial.cause else [])
    return [format_gate_status(trial), *reasons] if trial.gate_status else reasons


def format_gate_status(trial: TrialResult) -> str:
    """Describe the `gate_status` of `trial`."""
    minimum = f"the scenario's min_pass_rate of {format_percent(trial.min_pass_rate or 1)}"
    return {
        "expected_failure": f"expected failure ({trial.xfail})",
        "unexpected_pass": f"passed, but is expected to fail ({trial.xfail}). Remove `xfail`",
        "tolerated_failure": f"its repeats meet {minimum}",
        "below_min_pass_rate": f"its repeats are below {minimum}",
        "undecided": f"too few repeats were scored for {minimum}",
    }.get(trial.gate_status or "", "")


def format_cause(trial: TrialResult) -> str:
    """Describe the cause of `trial`, with its trace error, step, recording mismatch or HTTP status."""
    assert trial.cause
    if trial.crash:
        return f"{trial.cause.description}: {trial.crash.description}"
    if trial.cause is Cause.SCENARIO_SKIPPED and trial.skip_reason:
        return f"skipped ({trial.skip_reason})"
    if trial.cause is Cause.BAD_TRACE and trial.trace:
        return f"the attempt's trace was {trial.trace.description}"
    if trial.step:
        return f"{trial.cause.description} ({trial.step})"
    if trial.stale and trial.stale.part == "HTTP request":
        destination = f" to {trial.host}" if trial.host else ""
        return f"{trial.cause.description}: HTTP request {trial.stale.request}{destination} changed"
    if subject := trial.route or trial.host:
        return f"{trial.cause.description} ({subject})"
    if mismatch := trial.stale:
        part = f"message {mismatch.message}" if mismatch.part == "message" else f"the {mismatch.part}"
        return f"{trial.cause.description}: {part} changed in request {mismatch.request}"
    return f"{trial.cause.description} (HTTP {trial.http_status})" if trial.http_status else trial.cause.description


def get_check_label(check: CheckResult) -> str:
    """Return PASS, FAIL, INFRA or SKIP for `check`."""
    if check.passed:
        return "PASS"
    return (
        UNEVALUATED_CHECK_CAUSES[check.miss].outcome.upper()
        if check.miss and check.miss in UNEVALUATED_CHECK_CAUSES
        else "FAIL"
    )


def format_trial_metrics(trial: TrialResult) -> list[tuple[str, str]]:
    """Return the (name, value) pairs shown on the attempt page of `trial`."""
    metrics = [
        ("Replies", trial.replies or "none"),
        ("Time", format_duration(trial.seconds)),
        ("Agent spend", format_usd(trial.cost_usd)),
        ("Judge spend", format_usd(trial.judge_cost_usd)),
        ("Model calls", f"{trial.requests:,}"),
        ("Tool calls", f"{trial.tool_calls:,}"),
    ]
    if trial.user_turns:
        suffix = ", goal reported as met" if trial.has_user_stopped else ""
        metrics += [
            ("Simulated user spend", format_usd(trial.user_cost_usd)),
            ("User messages", f"{trial.user_turns:,}{suffix}"),
        ]
    if usage := trial.usage:
        cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
        reasoning = f" ({usage.reasoning:,} reasoning)" if usage.reasoning else ""
        metrics += [("Input tokens", f"{usage.input:,}{cached}"), ("Output tokens", f"{usage.output:,}{reasoning}")]
    return metrics


def format_timeline(trial: TrialResult) -> list[tuple[float | None, str]]:
    """Return (seconds since the first event, description) for each event of `trial`."""
    return [
        (None, f"{format_count(number, 'event')} omitted")
        if kind == "left_out"
        else (number / 1000, _EVENT_DESCRIPTIONS.get(kind) or kind.replace("_", " ").capitalize())
        for kind, number in trial.timeline
    ]


def format_run_header(run: RunSummary, finished_count: int | None) -> str:
    """Return the first terminal line of `run`; `finished_count` is None unless the run is resumed."""
    text = f"Run #{run.number}, {run.lane} lane: {format_count(run.planned, 'trial')}"
    if run.shard:
        text += f" in shard {run.shard.index}/{run.shard.count}"
    if run.lane.is_live:
        text += f" under a cap of {format_usd(run.cap_usd)}"
    return f"{text}." if finished_count is None else f"{text}, resumed with {finished_count:,} finished."
