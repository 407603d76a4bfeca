"""Formats the experiment text that the terminal, Markdown and HTML share. Names in it are not escaped."""

import shlex

from evallanes.reporting import formatting
from evallanes.reporting.formatting import format_count, format_usd
from evallanes.results.causes import UNRECORDED_CAUSES
from evallanes.results.experiment import BASELINE_REUSE_HOURS, AcceptanceCriteria, Experiment, Flip
from evallanes.results.statistics import Difference, Ratio

_LIVE_LANE_HINT = "Use --lane live."
_UNFINISHED_REASONS = {
    "running": "it is still running",
    "killed": "it was killed",
    "interrupted": "it was interrupted",
    "capped": "the cap was reached first",
}


def format_title(experiment: Experiment) -> str:
    """Return "CHALLENGER against BASELINE" for `experiment`."""
    return f"{experiment.challenger.name} against {experiment.baseline.name}"


def format_points(fraction: float, *, signed: bool = False) -> str:
    """Format `fraction` in percentage points, never rounding a small bound to 0. `signed` adds a plus sign."""
    value = round(100 * fraction, 1) or float(f"{round(100 * fraction, 3):.1g}")
    return format(value, "+g" if signed else "g") if value else "0"


def format_difference(estimate: Difference | None) -> str:
    """Format `estimate` with its interval, or as "-" if it is None."""
    return "{} ({})".format(*format_difference_parts(estimate)) if estimate else "-"


def format_difference_parts(estimate: Difference) -> tuple[str, str]:
    """Return the value and the interval of `estimate` separately."""
    value, low, high = (format_points(bound, signed=True) for bound in (estimate.value, estimate.low, estimate.high))
    return f"{value} points", f"{100 * estimate.confidence:.4g}% interval {low} to {high}"


def format_ratio(estimate: Ratio | None) -> str:
    """Format the challenger-to-baseline ratio `estimate` with its interval and task count."""
    value, detail = format_ratio_parts(estimate)
    return f"{value} times the baseline's ({detail})" if estimate else detail


def format_ratio_parts(estimate: Ratio | None) -> tuple[str, str]:
    """Return the value of `estimate`, and its interval and task count."""
    if estimate is None:
        return "-", "not measured"
    interval = f"95% interval {estimate.low:.2f} to {estimate.high:.2f}, " if estimate.low and estimate.high else ""
    return f"{estimate.value:.2f}", interval + format_count(estimate.tasks, "task")


def format_acceptance_criteria(criteria: AcceptanceCriteria) -> str:
    """List the settings in `criteria`."""
    rule = criteria.rule
    parts = [
        f"margin {format_points(rule.margin)} points",
        f"confidence {100 * rule.confidence:g}%",
        f"{'up to ' if criteria.has_auto_repeats else ''}{format_count(criteria.repeats, 'repeat')}",
        f"at least {format_count(rule.min_tasks, 'task')}",
        f"at most {100 * rule.max_dropped:g}% dropped after {format_count(criteria.void_retries + 1, 'attempt')}",
    ]
    if criteria.metric:
        parts.insert(0, f"metric {criteria.metric}")
    if criteria.timeout_seconds:
        parts.append(f"timeout {criteria.timeout_seconds:g} s")
    if criteria.max_cost_ratio:
        parts.append(f"cost at most {criteria.max_cost_ratio:g} times")
    if criteria.max_time_ratio:
        parts.append(f"time at most {criteria.max_time_ratio:g} times")
    return ", ".join([*parts, f"seed {criteria.seed}"])


def format_experiment_verdict(experiment: Experiment) -> str:
    """Return the verdict of `experiment` with its reason."""
    qualifiers = [f"metric {experiment.bar.metric}"] if experiment.bar.metric else []
    if experiment.reused_trials:
        qualifiers.append(f"{format_count(experiment.reused_trials, 'stored baseline trial')} reused")
    suffix = f" ({'; '.join(qualifiers)})" if qualifiers else ""
    return f"{experiment.verdict.capitalize()}: {_describe_reason(experiment)}{suffix}."


def format_recommendation(experiment: Experiment) -> str:
    """Return what to do with the challenger of `experiment`, in one sentence without statistical terms."""
    baseline, challenger, decision = experiment.baseline.name, experiment.challenger.name, experiment.decision
    subject = f" on {experiment.bar.metric}" if experiment.bar.metric else ""
    if experiment.verdict == "inconclusive":
        return f"Keep {baseline} for now: this experiment has not shown that {challenger} is safe to use."
    if experiment.verdict == "regression":
        drawbacks = {"too_dear": "costs too much", "too_slow": "is too slow"}
        return f"Keep {baseline}: {challenger} {drawbacks.get(experiment.reason or '', f'does worse{subject}')}."
    if _has_pass_rate_drop(experiment):
        return f"Review the failures before you switch: {challenger} is acceptable{subject}, but fails more often."
    if decision.better:
        return f"Switch to {challenger}: it does better{subject} than {baseline}."
    if decision.worse_within_margin:
        return (
            f"Switch to {challenger} only if it has another benefit: it does slightly worse{subject} than {baseline}."
        )
    return f"You can switch to {challenger}: it does about as well{subject} as {baseline}."


def _has_pass_rate_drop(experiment: Experiment) -> bool:
    """Return whether the pass rate, which a verdict on a metric ignores, is lower by the margin."""
    baseline, challenger = experiment.baseline.rate, experiment.challenger.rate
    if not (experiment.bar.metric and baseline and challenger):
        return False
    return round(baseline.value - challenger.value, 9) >= experiment.bar.rule.margin


def _describe_reason(experiment: Experiment) -> str:
    decision, criteria, stop_cause = experiment.decision, experiment.bar, experiment.stopped_by
    baseline, challenger = experiment.baseline.name, experiment.challenger.name
    margin = f"{format_points(criteria.rule.margin)} points"
    regressed_suites = ", ".join(suite.suite for suite in experiment.suites if suite.is_regression)
    inconclusive_suites = ", ".join(suite.suite for suite in experiment.suites if suite.is_in_doubt)
    if experiment.verdict == "pass":
        if decision.better or decision.worse_within_margin:
            comparison = (
                "better than {}" if decision.better else f"worse than {{}}, but by less than the margin of {margin}"
            )
            return f"{challenger} is {comparison.format(baseline)}"
        return f"{challenger} is not worse than {baseline} by {margin} or more"
    return {
        "worse": f"{challenger} is worse than {baseline}",
        "suite_worse": f"{challenger} is worse than {baseline} on {regressed_suites}",
        "too_dear": f"{challenger} costs more than {criteria.max_cost_ratio or 0:g} times as much as {baseline}",
        "too_slow": f"{challenger} takes more than {criteria.max_time_ratio or 0:g} times as long as {baseline}",
        "unclear": f"these tasks neither show that {challenger} is worse nor rule out a drop of {margin}",
        "too_few_tasks": (
            f"{format_count(decision.tasks, 'task')} compared, and a verdict needs {criteria.rule.min_tasks:,}"
        ),
        "too_many_dropped": f"more than {100 * criteria.rule.max_dropped:g}% of the tasks could not be scored",
        "challenger_dropped": f"{challenger} would not pass if the trials that it could not finish were failures",
        "unfinished": _UNFINISHED_REASONS.get(
            experiment.status, f"it is paused because {stop_cause.description if stop_cause else ''}"
        ),
        "suite_in_doubt": f"the tasks pass overall, but a drop of {margin} is not ruled out on {inconclusive_suites}",
        "cost_unmeasured": "there is a limit on the cost ratio, and the cost of some tasks is unknown",
        "time_unmeasured": "there is a limit on the time ratio, and the time of some tasks is unknown",
        "nothing_passed": f"{challenger} passed no trial",
        "baseline_broken": f"{baseline} crashed in most of its trials, so it is not a valid baseline",
        "scripted": "a script gave both arms the same replies, so their prompts and models were not compared",
        "model_unused": "an arm's agent never called its candidate's `model`, so the two models were not compared",
    }[experiment.reason or "unclear"]


def format_results(experiment: Experiment) -> list[str]:
    """Return the lines for the difference, ratios and flipped tasks of `experiment`."""
    decision = experiment.decision
    if not decision.tasks:
        return []
    task_counts = f"{decision.tasks:,} of {format_count(decision.planned, 'task')}"
    if experiment.rounds:
        task_counts += f" after {format_count(experiment.rounds, 'round')}"
    lines = [f"Difference: {format_difference(decision.difference)}, on {task_counts}."]
    if experiment.lane.is_live:
        lines.append(f"Cost: {format_ratio(experiment.cost_ratio)}.")
    lines.append(f"Time: {format_ratio(experiment.time_ratio)}.")
    return [
        *lines,
        f"Flipped: {format_count(experiment.flipped_worse, 'task')} worse, {experiment.flipped_better:,} better.",
    ]


def list_caveats(experiment: Experiment) -> list[str]:
    """Return the caveats that qualify the verdict of `experiment`."""
    lines = [
        f"Dropped {format_count(drop.tasks, 'task')} for the {drop.side}: {drop.cause.description}."
        for drop in experiment.drops
    ]
    lines += _describe_rechecks(experiment)
    if experiment.reused_trials:
        lines.append(
            f"The reused baseline trials are from the last {BASELINE_REUSE_HOURS} hours, with the same arm, checks, "
            "judge and lock files. Use another --seed to run them again."
        )
    if experiment.has_identical_arms:
        lines.append("The arms have identical digests: the same definition, prompts and code.")
    if experiment.has_scripted_replies and experiment.reason != "scripted":
        lines.append(
            f"Replies were scripted, so this tests the arms' code, not their prompts or models. {_LIVE_LANE_HINT}"
        )
    if omitted_count := experiment.scenarios_left_out:
        reason = (
            "without the metric or one of the arms" if experiment.bar.metric else "that only one arm runs, or neither"
        )
        lines.append(f"Excluded: {format_count(omitted_count, 'scenario')} {reason}.")
    if file_count := experiment.python_files_left_out:
        lines.append(f"Excluded: the scenarios written in Python, in {format_count(file_count, 'file')}.")
    if earlier_experiments := experiment.earlier_tries:
        verdicts = "; ".join(f"{earlier.id}: {earlier.verdict}" for earlier in earlier_experiments[:5])
        lines.append(
            f"These arms and tasks were tried {format_count(len(earlier_experiments), 'time')} before ({verdicts}). "
            "Each repetition raises the probability of a wrong verdict."
        )
    return lines


def _describe_rechecks(experiment: Experiment) -> list[str]:
    """Return one line for all cleared suites, and one for each other suite that has recheck results."""
    rechecks = {suite.suite: suite.recheck for suite in experiment.suites if suite.recheck and suite.recheck.pair_count}
    cleared = [name for name, recheck in rechecks.items() if recheck.outcome == "cleared"]
    lines = [f"Initially worse by the margin, but cleared by a recheck: {', '.join(cleared)}."] if cleared else []
    verb = "scored a total of" if experiment.bar.metric else "passed"
    return lines + [
        f"Recheck of {name}: in {format_count(recheck.pair_count, 'more trial')} per arm, the baseline {verb} "
        f"{round(recheck.baseline_passes, 2):,} and the challenger {round(recheck.challenger_passes, 2):,}."
        for name, recheck in rechecks.items()
        if name not in cleared
    ]


def format_next_step(experiment: Experiment) -> str:
    """Return how to reach a verdict for `experiment`, or "" if it has one."""
    reason, additional_task_count, causes = (
        experiment.reason,
        experiment.decision.more_tasks,
        {drop.cause for drop in experiment.drops},
    )
    if cause := experiment.stopped_by:
        hint = cause.format_hint(show_command=f"evallanes show --experiment {experiment.id}", suggests_resume=False)
        return f"{hint} Repeat the command to continue; no task was lost.".lstrip()
    if reason == "unfinished" and experiment.status != "running":
        return f"Repeat the command{' with a higher --max-cost' if experiment.status == 'capped' else ''} to continue."
    if reason in ("too_many_dropped", "challenger_dropped") and causes & UNRECORDED_CAUSES:
        return "Use --lane live, or record both arms with `evallanes run --record`."
    if reason == "suite_in_doubt" and not experiment.lane.is_live:
        return "Review the tasks that flipped, or use --lane live, which rechecks a suite with more repeats."
    if reason in ("unclear", "too_few_tasks"):
        hint = "Add tasks."
        if additional_task_count:
            hint = f"About {format_count(additional_task_count, 'more task')} like these would decide it."
        can_add_repeats = experiment.lane.is_live and not experiment.bar.has_auto_repeats
        if can_add_repeats and experiment.decision.tasks >= experiment.sensitivity.steady_tasks_to_pass:
            hint += " --repeats auto may decide it with these tasks."
        return hint
    if reason in ("too_many_dropped", "challenger_dropped"):
        return "Fix the cause, then start a new experiment with another --seed."
    return {
        "suite_in_doubt": "Add tasks to that suite, or review the tasks that flipped.",
        "cost_unmeasured": "Costs are known in the live lane, for calls through the gateway that report their usage.",
        "nothing_passed": f"See why with `evallanes show --experiment {experiment.id}`.",
        "baseline_broken": "Give --setup a command that installs what that ref needs.",
        "scripted": _LIVE_LANE_HINT,
        "model_unused": "`model` does not change which model an agent calls: give each arm code that calls its own.",
    }.get(reason or "", "")


def format_experiment_spend(experiment: Experiment) -> str:
    """Describe the trial count, duration and spend of `experiment`."""
    initial_trials_run = experiment.trials_run - experiment.recheck_trials_run
    text = f"{initial_trials_run:,} of {format_count(experiment.trials_planned, 'trial')}"
    if experiment.recheck_trials_run:
        text += f" and {format_count(experiment.recheck_trials_run, 'recheck trial')}"
    text += f" ran in {formatting.format_duration(experiment.seconds)}" if experiment.seconds else " ran"
    has_stopped_early = (
        experiment.status == "complete" and initial_trials_run + experiment.reused_trials < experiment.trials_planned
    )
    text += "; it stopped early." if has_stopped_early else "."
    if not experiment.lane.is_live:
        return f"{text} Nothing was spent."
    agent_usd, judge_usd = experiment.cost_usd, experiment.judge_cost_usd
    text += (
        f" Agent spend {format_usd(agent_usd)}, "
        f"judge spend {format_usd(judge_usd)}, {formatting.format_user_spend(experiment.user_cost_usd)}"
        f"cap {format_usd(experiment.cap_usd)}."
    )
    is_metered = experiment.baseline.is_metered and experiment.challenger.is_metered
    if is_metered and None in (agent_usd, judge_usd, experiment.user_cost_usd):
        text += f" At most {format_usd(experiment.charged_usd)} was spent."
    return text


def format_show_command(experiment: Experiment, flip: Flip) -> str:
    """Return the command that prints the transcripts of `flip` in `experiment`."""
    return shlex.join(["evallanes", "show", "--experiment", experiment.id, f"--case={flip.suite}::{flip.case}"])
