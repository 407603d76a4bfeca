"""Validates an uploaded results.json: its run summary must be consistent with its trials."""

import math
from copy import replace
from pathlib import Path

from evallanes.history.coverage import find_coverage_gaps
from evallanes.history.verdict import decide_verdict, get_run_status, set_metrics
from evallanes.parsing.text_file import MEBIBYTE
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import Results, RunSummary
from evallanes.results.trial import TrialResult
from evallanes.stats.run_comparison import build_trial_key
from evallanes.store.results_json import InvalidResultsFileError, read_results
from evallanes.workspace.web.reports import build_archive

MAX_UPLOAD_BYTES = 256 * MEBIBYTE
_ROUNDING_USD = 1e-6


def read_upload(path: Path) -> Results:
    """Read and validate the upload at `path`. Raises `InvalidResultsFileError`."""
    results = read_results(path, allow_missing_shards=True)
    run, trials = results.run, results.trials
    if run.shard and run.shard.count > 1:
        raise InvalidResultsFileError("is one shard of a run: upload what `evallanes merge` writes")
    if len(set(map(build_trial_key, trials))) < len(trials):
        raise InvalidResultsFileError("contains a duplicate trial")
    _validate_counts(run, trials)
    _validate_verdict(run, trials)
    try:
        _validate_spend(run, trials)
        build_archive(Results(results.format, run, trials))
    except ArithmeticError, LookupError, TypeError, ValueError:
        raise InvalidResultsFileError("contains values that no run could produce") from None
    return results


def _validate_counts(run: RunSummary, trials: list[TrialResult]) -> None:
    outcome_counts = OutcomeCounts()
    for trial in trials:
        outcome_counts.add_trial(trial)
        if trial.outcome == "pass" and not _is_valid_pass(trial):
            raise InvalidResultsFileError("reports a failed trial as passed")
        if trial.outcome != (trial.cause.outcome if trial.cause else "pass"):
            raise InvalidResultsFileError("contains a trial whose outcome does not match its cause")
    outcome_counts.skipped += max(0, run.planned - len(trials))
    if outcome_counts != run.tally:
        raise InvalidResultsFileError("has counts that do not match its trials")


def _is_valid_pass(trial: TrialResult) -> bool:
    """A trial may pass with a failed check under a threshold, but not with a failed gate or a score of 1."""
    scorecard = trial.scorecard
    if trial.cause or trial.fault or all(check.passed for check in trial.checks):
        return not trial.cause
    return scorecard is not None and not scorecard.failed_gates and scorecard.overall != 1


def _validate_verdict(run: RunSummary, trials: list[TrialResult]) -> None:
    status = get_run_status(trials)
    if run.status in ("complete", "capped") and status not in ("complete", run.status):
        raise InvalidResultsFileError(f"has the status '{run.status}', but its trials imply '{status}'")
    recomputed = replace(run)
    set_metrics(recomputed, trials)
    decide_verdict(recomputed, None)
    if run.verdict not in ("pass", "no_threshold"):
        return
    if recomputed.verdict != run.effective_verdict or run.status not in ("complete", "capped"):
        raise InvalidResultsFileError("has a passing verdict that its trials do not support")
    # An earlier release did not check coverage, so its file is accepted, without a verdict.
    if gaps := find_coverage_gaps(run, trials):
        run.coverage_gaps = gaps
        decide_verdict(run, None)


def _validate_spend(run: RunSummary, trials: list[TrialResult]) -> None:
    """A run may cost more than the sum of its trials, because of retried attempts, but never less."""
    for total, amounts in (
        (run.cost_usd, (trial.cost_usd for trial in trials)),
        (run.judge_cost_usd, (trial.judge_cost_usd for trial in trials)),
        (run.user_cost_usd, (trial.user_cost_usd for trial in trials)),
    ):
        if total is not None and total + _ROUNDING_USD < math.fsum(filter(None, amounts)):
            raise InvalidResultsFileError("has a total cost below the sum of its trials' costs")
