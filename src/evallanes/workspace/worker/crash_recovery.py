"""Reconstructs the outcome of a child whose supervisor exited without writing one."""

import sqlite3
from contextlib import suppress

from evallanes.common.errors import InputError
from evallanes.config.project import Project
from evallanes.results.run import Results
from evallanes.store.database import Store
from evallanes.workspace.progress import Reason
from evallanes.workspace.worker.jobs import JobDirectory, Outcome, Progress
lazy from evallanes.history.stored_runs import find_stored_run


def recover_outcome(project: Project, job_directory: JobDirectory) -> None:
    """Write an outcome to `job_directory`, with the finished trials from the store of `project`.

    A power loss can truncate the ledger, so a child that started counts as having spent its entire share of the cap.
    """
    charged_usd = None if job_directory.has_started else 0.0
    if job_directory.is_stop_requested:
        outcome = Outcome(state="cancelled", charged_usd=charged_usd, lets_others_run=False)
    elif not job_directory.has_started or (job_directory.path / "crashed").exists():
        outcome = Outcome(state="failed", reason=Reason.CRASHED, charged_usd=charged_usd, lets_others_run=False)
    else:
        outcome = Outcome(state="interrupted", reason=Reason.LOST, charged_usd=charged_usd, lets_others_run=False)
    progress, results = job_directory.read_message(Progress), None
    if progress and progress.run:
        with suppress(InputError, sqlite3.Error):
            results = _load_finished_trials(project, progress.run)
    if progress and results:
        outcome_counts = results.run.tally
        counts = {"passed": outcome_counts.passed, "failed": outcome_counts.failed, "infra": outcome_counts.infra}
        snapshot = progress.snapshot.model_copy(update=counts | {"charged_usd": results.run.charged_usd})
        job_directory.write_message(Progress(snapshot=snapshot, run=progress.run))
    job_directory.write_outcome(outcome, results)


def _load_finished_trials(project: Project, number: int) -> Results | None:
    with Store(project.state_directory) as store:
        run = find_stored_run(store, number)
        return Results(1, run, list(store.load_results(number).values())) if run else None
