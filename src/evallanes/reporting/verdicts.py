"""Formats a run's verdict: its summary line, its badge, and the notices about incomplete runs."""

from evallanes.common.text import escape_control_characters, format_truncated_list
from evallanes.reporting.formatting import format_count, format_percent
from evallanes.reporting.metrics import describe_metric_gap
from evallanes.reporting.pass_counts import format_gated_ratio
from evallanes.results.causes import format_show_hint
from evallanes.results.run import RunSummary, Verdict
from evallanes.results.trend import RECORDING_COMPONENT

_MAX_VERDICT_NAMES = 3
_MAX_NOTICE_NAMES = 20
_BADGES = {"pass": ("PASSED", "PASS"), "fail": ("FAILED", "FAIL"), "no_threshold": ("NO THRESHOLD", "SKIP")}


def get_badge(verdict: Verdict | None) -> tuple[str, str]:
    """Return the text and CSS class of `verdict` in a list of runs."""
    return _BADGES.get(verdict or "", ("NO VERDICT", "INFRA"))


def format_verdict(run: RunSummary) -> str:
    """Return the summary line of `run`, such as "The deterministic lane passed (2 of 2 trials)."."""
    verdict = _describe_verdict(run)
    if run.regraded_from is None:
        return verdict
    # In the workspace, 0 is a run that was not uploaded.
    return f"{verdict} This is a regrade of {f'#{run.regraded_from}' if run.regraded_from else 'an earlier run'}."


def list_notices(run: RunSummary) -> list[tuple[str, str]]:
    """Return a (label, message) pair for each gap in `run`. The messages contain user-defined names, unescaped."""
    notices = []
    if run.effective_verdict == "no_threshold" and not (run.is_partial_shard or RECORDING_COMPONENT in run.bundle):
        notices.append(("NOTE", "To gate on the pass rate, set min_pass_rate above 0 in lanes/live.yaml."))
    if run.unrecorded_trials:
        description = _describe_unrecorded_trials(run, _MAX_NOTICE_NAMES)
        notices.append(("UNRECORDED", f"{description}. Fix the cause, then repeat the command with --resume."))
    if run.verdict == "no_verdict" and run.status != "interrupted":
        for clause, hint in _describe_coverage_gaps(run, _MAX_NOTICE_NAMES):
            notices.append(("COVERAGE", f"{clause}. {hint}"))
        if clauses := _describe_metric_gaps(run, _MAX_NOTICE_NAMES, is_below_minimum=False):
            hint = "Select the scenarios that have the metric, and fix their INFRA and SKIP trials."
            notices.append(("COVERAGE", f"min_metrics cannot be evaluated: {clauses}. {hint}"))
    return notices


def _describe_verdict(run: RunSummary) -> str:
    counts = run.tally
    scored = f"{counts.scored:,} of {format_count(counts.applicable, 'trial')} scored"
    excluded_count = counts.scored - counts.gated_scored
    ratio = format_gated_ratio(counts, is_live=run.lane.is_live)
    is_partly_scored = run.lane.is_live and counts.scored < counts.applicable
    passed = f"{ratio} passed ({scored})" if is_partly_scored else f"{ratio} passed"
    scored_suffix = f"; {scored}" if is_partly_scored else ""
    if excluded_count:
        scored_suffix += f"; {excluded_count:,} more under xfail or min_pass_rate"
    if (shard := run.shard) and shard.count > 1 and run.exit_code == 0:
        outcome = passed if counts.applicable else "it has no applicable trial"
        return f"Shard {shard.index}/{shard.count} is done: {outcome}. `evallanes merge` gives the lane's verdict."
    if run.merge_problems and run.verdict == "no_verdict":
        reason = "the shards do not form one complete run" if run.status == "complete" else f"the run was {run.status}"
        return f"No verdict: {reason} ({scored})."
    if run.effective_verdict == "no_threshold":
        return f"No threshold is set for the live lane: {passed}."
    if run.verdict == "pass":
        return f"The {run.lane} lane passed ({ratio}{scored_suffix})."
    if run.verdict == "fail" and not run.misses_pass_rate:
        if count := counts.count_status("unexpected_pass"):
            return f"The {run.lane} lane failed: {format_count(count, 'trial')} with xfail passed."
        if counts.count_status("below_min_pass_rate"):
            return f"The {run.lane} lane failed: a scenario is below its min_pass_rate ({passed})."
    if run.verdict == "fail" and not run.misses_pass_rate and run.metric_gaps:
        return f"The {run.lane} lane failed: {_describe_metric_gaps(run, _MAX_VERDICT_NAMES, is_below_minimum=True)}."
    if run.verdict == "fail":
        threshold = f", below the threshold of {format_percent(run.min_pass_rate or 0)}" if run.lane.is_live else ""
        return f"The {run.lane} lane failed ({ratio} passed{threshold}{scored_suffix})."
    if run.status == "running":
        return f"Still running: {scored} so far."
    return f"No verdict: {_describe_missing_verdict(run, scored)}."


def _describe_missing_verdict(run: RunSummary, scored: str) -> str:
    """Return why `run` has no verdict; `scored` is its "N of M trials scored" text."""
    if run.verdict != "no_verdict" or run.status == "interrupted":
        return f"the run was {'killed' if run.status == 'killed' else 'interrupted'} with {scored}"
    if run.untried_faults:
        names = escape_control_characters(", ".join(run.untried_faults))
        return f"the run names {names}, which applied to no trial ({scored})"
    if run.unrecorded_trials:
        return f"{_describe_unrecorded_trials(run, _MAX_VERDICT_NAMES)} ({scored})"
    if run.coverage_gaps and (run.tally.meets_min_scored(run.min_scored) or not run.tally.applicable):
        return "; ".join(clause for clause, _ in _describe_coverage_gaps(run, _MAX_VERDICT_NAMES))
    if run.metric_gaps and run.tally.meets_min_scored(run.min_scored):
        return _describe_metric_gaps(run, _MAX_VERDICT_NAMES, is_below_minimum=False)
    counts = run.tally
    if counts.count_status("undecided"):
        return f"too few repeats were scored for a scenario's min_pass_rate ({scored})"
    if not counts.gated_scored and counts.scored == counts.applicable:
        return "every trial is skipped or expected to fail"
    return f"{scored}, and the lane needs {format_percent(run.min_scored) if run.min_scored else 'at least one'}"


def _describe_metric_gaps(run: RunSummary, max_count: int, *, is_below_minimum: bool) -> str:
    clauses = [describe_metric_gap(gap, run) for gap in run.metric_gaps if gap.is_below_minimum == is_below_minimum]
    omitted = [f"and {len(clauses) - max_count:,} more"] if len(clauses) > max_count else []
    return escape_control_characters("; ".join([*clauses[:max_count], *omitted]))


def _describe_unrecorded_trials(run: RunSummary, max_names: int) -> str:
    names = escape_control_characters(format_truncated_list(run.unrecorded_trials, max_names))
    return f"--record left {format_count(len(run.unrecorded_trials), 'trial')} unrecorded: {names}"


def _describe_coverage_gaps(run: RunSummary, max_names: int) -> list[tuple[str, str]]:
    """Return a (clause, hint) pair for each kind of coverage gap in `run`."""
    groups: dict[tuple[str, str], list[str]] = {}
    for gap in run.coverage_gaps:
        name = gap.name
        if gap.kind == "scenario":
            clause = "no candidate could run {}"
            hint = "Add a candidate that supports the scenario, or remove it from the lane's cases."
        elif gap.kind == "startup":
            clause = "candidate {} crashed before its first model call in every trial"
            hint = format_show_hint("the traceback")
        elif not gap.applicable:
            clause = "no trial applies to candidate {}"
            hint = "Remove it from the lane's candidates."
        else:
            clause = f"min_scored of {format_percent(run.min_scored)} is not met by {{}}"
            hint = "Fix the INFRA and SKIP trials, or lower min_scored."
            name = f"{gap.kind} {gap.name} ({gap.scored:,} of {gap.applicable:,} scored)"
        groups.setdefault((clause, hint), []).append(name)
    return [
        (escape_control_characters(clause.format(format_truncated_list(names, max_names))), hint)
        for (clause, hint), names in groups.items()
    ]
