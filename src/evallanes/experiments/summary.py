"""Creates an experiment's record, and completes it from the trial results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from evallanes.common.money import sum_if_known, to_usd
from evallanes.experiments.pairing import is_scored, sum_values
from evallanes.experiments.planning import ExperimentDesign, Task
from evallanes.planning.cost_estimate import estimate_worst_case
from evallanes.results.causes import Cause
from evallanes.results.experiment import (
    MAX_STORED_FLIPS,
    SIDES,
    DroppedTasks,
    Experiment,
    Flip,
    PreviousExperiment,
    Side,
    SuiteDecision,
    VerdictReason,
)
from evallanes.results.run import RunSummary
from evallanes.results.statistics import ExperimentVerdict, Ratio
from evallanes.results.trial import TrialResult
from evallanes.stats.power import compute_sensitivity
from evallanes.stats.rates import compute_pass_rate, compute_reliability
from evallanes.stats.ratios import compute_ratio
from evallanes.stats.sequential_test import Pair
from evallanes.stats.stratified_test import StratifiedTest

_TaskTrials = list[TrialResult]
"""One task's trials, alternating between the baseline and the challenger."""


def create_record(
    design: ExperimentDesign, summary: RunSummary, test: StratifiedTest, history: Sequence[Experiment]
) -> Experiment:
    """Return the record of `design` before its first trial. `history` is the stored experiments, newest first."""
    worst_case_cost, min_repeats = estimate_worst_case(design.plan), min(group.repeats for group in design.plan.groups)
    round_count = design.acceptance_criteria.repeats if design.acceptance_criteria.has_auto_repeats else 1
    names = design.baseline.name, design.challenger.name, summary.lane
    matching = (other for other in history if (other.baseline.name, other.challenger.name, other.lane) == names)
    previous = next((other for other in matching if other.number < summary.number), None)
    previous_tries = [other for other in history if other.subject == design.subject and other.number < summary.number]
    return Experiment(
        id=design.id,
        number=summary.number,
        started_at=summary.started_at,
        lane=summary.lane,
        baseline=design.baseline,
        challenger=design.challenger,
        bar=design.acceptance_criteria,
        subject=design.subject,
        sensitivity=compute_sensitivity(test.rule, len(design.tasks), min_repeats * round_count),
        decision=test.overall.build_decision(),
        earlier_tries=[PreviousExperiment(other.id, other.verdict, other.bar) for other in previous_tries],
        in_place_of=previous.id if previous and previous.status != "complete" else None,
        scenarios_left_out=design.excluded_scenario_count,
        may_recheck=bool(test.suites) and summary.lane.is_live,
        trials_planned=summary.planned * round_count,
        cap_usd=summary.cap_usd,
        worst_case_usd=None if worst_case_cost is None else to_usd(worst_case_cost * round_count),
    )


def finalize_record(
    record: Experiment,
    design: ExperimentDesign,
    test: StratifiedTest,
    trials_by_task: Mapping[int, _TaskTrials],
    summary: RunSummary,
) -> None:
    """Fill `record` with the decision of `test`, the metrics of its trials and, if it is complete, the verdict."""
    metric = record.bar.metric
    task_results = [(design.tasks[index], pair, trials_by_task[index]) for index, pair in test.task_results]
    compared = [trials for _, pair, trials in task_results[: test.overall.task_count] if pair]
    record.decision, blocking_suites = test.overall.build_decision(), test.list_blocking_suites()
    rechecks = {name: recheck.get_result() for name, recheck in test.rechecks.items()}
    record.suites = [
        SuiteDecision(name, suite_test.build_decision(), name in blocking_suites, rechecks.get(name))
        for name, suite_test in test.suites.items()
    ]
    _add_arm_metrics(record, compared)
    flips = [
        _build_flip(task, pair, trials, metric)
        for task, pair, trials in task_results
        if pair and pair.baseline != pair.challenger
    ]
    flips.sort(key=lambda flip: (flip.challenger_passes - flip.baseline_passes) / flip.repeats)
    record.flips, record.flipped_worse = flips[:MAX_STORED_FLIPS], sum(flip.is_worse for flip in flips)
    record.flipped_better = len(flips) - record.flipped_worse
    drops = Counter(_get_drop_reason(trials, metric) for _, pair, trials in task_results if not pair)
    record.drops = [
        DroppedTasks(side, cause, tasks)
        for (side, cause), tasks in drops.most_common()
        if cause is not record.stopped_by
    ]
    record.has_scripted_replies = any(trial.replies == "scripted" for trials in compared for trial in trials)
    record.cost_usd, record.judge_cost_usd = summary.cost_usd, summary.judge_cost_usd
    record.user_cost_usd = summary.user_cost_usd
    record.charged_usd, record.seconds = summary.charged_usd, summary.seconds
    if record.status == "complete":
        record.verdict, record.reason = _decide_verdict(record, compared)


def _add_arm_metrics(record: Experiment, compared: list[_TaskTrials]) -> None:
    costs, times = [], []
    for side, arm in enumerate((record.baseline, record.challenger)):
        tasks = [trials[side::2] for trials in compared]
        passes = [(sum(trial.outcome == "pass" for trial in trials), len(trials)) for trials in tasks]
        arm.rate, arm.reliability = compute_pass_rate(passes), compute_reliability(passes)
        if record.bar.metric and tasks:
            arm.mean_score = fmean(sum_values(trials, record.bar.metric) / len(trials) for trials in tasks)
        costs.append([sum_if_known([trial.cost_usd for trial in trials]) for trials in tasks])
        times.append([sum_if_known([trial.seconds for trial in trials]) for trials in tasks])
        arm.cost_usd, arm.seconds = sum_if_known(costs[side]), sum_if_known(times[side])
    # A replayed call is free, so its cost does not measure the arm.
    record.cost_ratio = compute_ratio(zip(*costs, strict=True)) if record.lane.is_live else None
    record.time_ratio = compute_ratio(zip(*times, strict=True))


def _build_flip(task: Task, pair: Pair, trials: _TaskTrials, metric: str | None) -> Flip:
    losing_side = 1 if pair.challenger < pair.baseline else 0
    failed_trial = min(trials[losing_side::2], key=lambda trial: sum_values([trial], metric))
    failed_checks = tuple(check for check in failed_trial.checks if check.is_failure)
    file = task.group.scenario.node.location.file
    case = failed_trial.suite, failed_trial.scenario, failed_trial.row
    return Flip(*case, *pair, file, failed_trial.cause, failed_checks, failed_trial.crash)


def _get_drop_reason(trials: _TaskTrials, metric: str | None) -> tuple[Side, Cause]:
    index, trial = next((index, trial) for index, trial in enumerate(trials) if not is_scored(trial, metric))
    # A trial that was graded is unscored only if the check of `metric` was not evaluated.
    return SIDES[
        index % 2
    ], trial.cause if trial.cause and trial.cause is not Cause.CHECK_FAILED else Cause.GRADER_ERROR


def _decide_verdict(record: Experiment, compared: list[_TaskTrials]) -> tuple[ExperimentVerdict, VerdictReason | None]:
    criteria, decision, suites = record.bar, record.decision, record.suites
    regression_reasons: dict[VerdictReason, bool] = {
        "worse": decision.verdict == "regression",
        "suite_worse": any(suite.is_regression for suite in suites),
        "too_dear": _is_above(record.cost_ratio, criteria.max_cost_ratio),
        "too_slow": _is_above(record.time_ratio, criteria.max_time_ratio),
    }
    if reason := _find_first_reason(regression_reasons):
        return "regression", reason
    crash_count = sum(trial.cause is Cause.AGENT_CRASHED for trials in compared for trial in trials[::2])
    baseline, challenger = record.baseline, record.challenger
    inconclusive_reasons: dict[VerdictReason, bool] = {
        "too_many_dropped": decision.doubt == "too_many_dropped",
        "scripted": record.has_scripted_replies and not record.has_identical_arms,
        "model_unused": baseline.model != challenger.model and _has_arm_with_only_other_models(compared),
        "baseline_broken": bool(baseline.ref and baseline.rate and 2 * crash_count > baseline.rate.scored),
        "nothing_passed": bool(challenger.rate and not (challenger.rate.passed or challenger.mean_score)),
        decision.doubt or "unclear": decision.verdict != "pass",
        "suite_in_doubt": any(suite.is_in_doubt for suite in suites),
        "cost_unmeasured": _is_unmeasured(record.cost_ratio, criteria.max_cost_ratio, len(compared)),
        "time_unmeasured": _is_unmeasured(record.time_ratio, criteria.max_time_ratio, len(compared)),
    }
    reason = _find_first_reason(inconclusive_reasons)
    return "inconclusive" if reason else "pass", reason


def _has_arm_with_only_other_models(compared: list[_TaskTrials]) -> bool:
    """Return whether an arm called models, but never its own. A router that calls it in some trials is compared."""
    return any(
        {trial.has_called_candidate_model for trials in compared for trial in trials[side::2]} - {None} == {False}
        for side in range(len(SIDES))
    )


def _find_first_reason(reasons: dict[VerdictReason, bool]) -> VerdictReason | None:
    return next((reason for reason, applies in reasons.items() if applies), None)


def _is_above(ratio: Ratio | None, max_ratio: float | None) -> bool:
    return bool(max_ratio and ratio and round(ratio.value, 9) > max_ratio)


def _is_unmeasured(ratio: Ratio | None, max_ratio: float | None, task_count: int) -> bool:
    return bool(max_ratio) and (ratio is None or ratio.tasks < task_count)
