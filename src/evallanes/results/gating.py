"""Applies `xfail` and a scenario's `min_pass_rate` to a cell: the repeats of one case, candidate and fault."""

from collections.abc import Iterable, Sequence

from evallanes.results.causes import INAPPLICABLE_CAUSES, Cause
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES
from evallanes.results.trial import GateStatus, TrialResult


def get_cell_key(trial: TrialResult) -> tuple[str | None, ...]:
    """Return the key that the repeats of `trial` share."""
    return trial.suite, trial.scenario, trial.row, trial.candidate, trial.fault


def set_gate_statuses(trials: Iterable[TrialResult]) -> None:
    """Set `gate_status` of each of `trials` that has `xfail` or `min_pass_rate`. Each cell must be complete."""
    cells: dict[tuple[str | None, ...], list[TrialResult]] = {}
    for trial in trials:
        if trial.xfail or trial.min_pass_rate:
            cells.setdefault(get_cell_key(trial), []).append(trial)
    for cell in cells.values():
        _set_cell_statuses(cell)


def _set_cell_statuses(cell: Sequence[TrialResult]) -> None:
    repeats = [trial for trial in cell if trial.cause not in INAPPLICABLE_CAUSES]
    if not repeats:
        return
    minimum = repeats[0].min_pass_rate or 1
    outcomes = [trial.outcome for trial in repeats]
    # A repeat that was not scored could have had either outcome.
    is_met = outcomes.count("pass") / len(repeats) >= minimum
    is_reachable = (len(repeats) - outcomes.count("fail")) / len(repeats) >= minimum
    for trial in repeats:
        status: GateStatus | None = None
        if trial.xfail:
            if _has_only_failed_checks(trial):
                status = "expected_failure"
            elif is_met and trial.outcome == "pass" and not trial.fault:  # A fault can hide the known failure.
                status = "unexpected_pass"
        elif trial.outcome == "fail" and not is_reachable:
            status = "below_min_pass_rate"
        elif trial.outcome == "fail" and not is_met:
            status = "undecided"
        elif _has_only_failed_checks(trial):
            status = "tolerated_failure"
        trial.gate_status = status


def _has_only_failed_checks(trial: TrialResult) -> bool:
    """Return whether `trial` failed only because its scenario's checks did. A fault's invariant has no line."""
    if trial.cause not in (Cause.CHECK_FAILED, Cause.FAULT_NOT_SURVIVED):
        return False
    failed_checks = [check for check in trial.checks if check.is_failure]
    return bool(failed_checks) and all(
        check.line is not None and check.miss not in UNEVALUATED_CHECK_CAUSES for check in failed_checks
    )
