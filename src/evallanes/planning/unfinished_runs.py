"""Finds the unfinished run that --resume should continue, and describes it when --resume is omitted."""

from datetime import date

from evallanes.planning.digests import compute_options_digest
from evallanes.planning.plan import Plan
from evallanes.results.causes import UNFINISHED_CAUSES
from evallanes.results.run import RunSummary
from evallanes.store.database import Store, StoredRun
from evallanes.store.replies import count_replies, find_runs_with_replies

_MAX_RESUMABLE_RUNS = 5
MAX_RUNS_SEARCHED = 200
_STATUS_PHRASES = {
    "killed": "was killed",
    "interrupted": "was interrupted",
    "capped": "reached its cap",
    "complete": "was stopped by an outage or a rejected key",
}
CI_RESUME_NOTICE = "CI is set, so no model reply was stored: a trial that was started but not scored is paid for again."


def find_unfinished_run(
    store: Store, selection: str, inputs: dict[str, str], bundle: dict[str, str]
) -> StoredRun | None:
    """Return the resumable run of `selection` with the most finished trials, back to its last complete run.

    A rerun that was started by mistake and stopped must not hide the run that it duplicated.
    """
    resumable_runs, before = [], None
    while runs := store.list_runs(limit=1, selection=selection, before=before):
        (run,) = runs
        status, before = run.summary.status, run.summary.number
        is_unfinished = status != "complete" or count_replies(store, run.summary.number)
        if is_unfinished and status != "running" and (run.setup["inputs"], run.summary.bundle) == (inputs, bundle):
            resumable_runs.append(run)
        if status == "complete" or len(resumable_runs) == _MAX_RESUMABLE_RUNS:
            break
    return max(
        resumable_runs,
        key=lambda run: (_count_finished_trials(store, run), count_replies(store, run.summary.number)),
        default=None,
    )


def describe_unfinished_run(store: Store, run: StoredRun, *, is_recording: bool = False) -> str:
    """Return a notice that `run` could be resumed instead of paid for again."""
    summary = run.summary
    repeated_work = "any of its work that was not recorded" if is_recording else "all of its work"
    return (
        f"Run #{summary.number} of the same selection {_STATUS_PHRASES[summary.status]}, with "
        f"{_count_finished_trials(store, run):,} of {summary.planned:,} trials finished. This new run pays "
        f"again for {repeated_work}.\n"
        "To pay only for the rest, press Ctrl-C and add --resume (--eval-resume in pytest)."
    )


def find_unfinished_regrades(store: Store, regrade: RunSummary) -> list[int]:
    """Return the numbers of earlier regrades with stored replies and the same source run and size as `regrade`."""
    runs = (store.list_runs(limit=1, before=number + 1)[0].summary for number in find_runs_with_replies(store))
    return [run.number for run in runs if (run.regraded_from, run.planned) == (regrade.regraded_from, regrade.planned)]


def _count_finished_trials(store: Store, run: StoredRun) -> int:
    return store.count_trials_without_cause(run.summary.number, UNFINISHED_CAUSES)


def find_resume_date(plan: Plan) -> date | None:
    """Return the date of the run that `plan` resumes, so that a resume in a later week keeps the same sample."""
    if not plan.project.state_directory.is_dir():
        return None
    with Store(plan.project.state_directory) as store:
        options_digest = compute_options_digest(plan)
        matching_runs = [
            run for run in store.list_runs(limit=MAX_RUNS_SEARCHED) if run.setup.get("request") == options_digest
        ]
    return date.fromisoformat(pick_unfinished_run(matching_runs).summary.day) if matching_runs else None


def pick_unfinished_run(runs: list[StoredRun]) -> StoredRun:
    return next((run for run in runs if run.summary.status != "complete"), runs[0])
