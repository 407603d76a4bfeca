"""Runs one child from claim to outcome. Idempotent: after a kill it finds the same supervisor or its outcome."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path

from evallanes.common.text import escape_control_characters
from evallanes.config.project import Project
from evallanes.workspace.job_planning import EvaluationPlan, StaleRequestError, plan_and_verify_digest
from evallanes.workspace.progress import Reason
from evallanes.workspace.requests import EvaluationRequest, RequestRejectedError
from evallanes.workspace.worker.cap_sharing import compute_cap_share
from evallanes.workspace.worker.crash_recovery import recover_outcome
from evallanes.workspace.worker.database_client import ChildKey, DatabaseClient, print_status
from evallanes.workspace.worker.file_watcher import FileWatcher
from evallanes.workspace.worker.jobs import Job, JobDirectory, Outcome, Progress

_POLL_INTERVAL_SECONDS = 0.2


@dataclass(slots=True)
class JobMonitor:
    """Launches the supervisor of each child, and relays its progress and outcome to the database."""

    project: Project
    worker_directory: Path
    client: DatabaseClient
    watcher: FileWatcher
    is_local: bool
    """True for the local worker of `evallanes serve`, which needs no approval and prints no status."""

    def get_job_directory(self, child: ChildKey, request: EvaluationRequest) -> JobDirectory:
        """Return the job directory of `child` of `request`."""
        # The digest separates ids that differ only in case, and stops a request from changing between children.
        suffix = hashlib.sha256(f"{child.evaluation_id}{request.model_dump_json()}".encode()).hexdigest()[:8]
        return JobDirectory(self.worker_directory / f"{child.evaluation_id}-{suffix}" / str(child.position))

    def run_child(self, child: ChildKey, request: EvaluationRequest) -> None:
        """Claim `child` of `request`, launch or reattach to its supervisor, and report its outcome."""
        job_directory, state = self.get_job_directory(child, request), self.client.get_child_state(child)
        if state not in ("queued", "running", "cancelling"):
            return
        if not (job_directory.read_message(Job) or job_directory.read_message(Outcome)):
            # A child that was claimed but has no job directory may already have run.
            lost_outcome = Outcome(state="interrupted", reason=Reason.LOST, charged_usd=None, lets_others_run=False)
            job_directory.write_message(self._prepare_job(child, request) if state == "queued" else lost_outcome)
        if job := job_directory.read_message(Job):
            if not self.client.claim_child(child):
                return
            self._print_child_status(child, job, "running")
            if state == "cancelling":
                job_directory.request_stop()
            if not job_directory.read_message(Outcome):
                job_directory.launch_supervisor(self.project.root)
            self._relay_progress(child, job_directory)
            if not job_directory.read_message(Outcome):
                recover_outcome(self.project, job_directory)
        outcome, progress = job_directory.read_message(Outcome), job_directory.read_message(Progress)
        assert outcome
        self.client.finish_child(child, outcome, progress.snapshot if progress else None, job_directory.read_record())
        self._print_child_status(
            child, job, f"{outcome.state}. {outcome.reason.description}" if outcome.reason else outcome.state
        )

    def _prepare_job(self, child: ChildKey, request: EvaluationRequest) -> Job | Outcome:
        """Return the job for `child`, or a failure. The cap comes from local files, never the database."""
        evaluation_directory = JobDirectory(self.get_job_directory(child, request).path.parent)
        if not (plan := evaluation_directory.read_message(EvaluationPlan)):
            try:
                plan = plan_and_verify_digest(request, self.watcher.capabilities)
            except RequestRejectedError as error:
                return _create_failed_outcome(
                    Reason.STALE if isinstance(error, StaleRequestError) else Reason.NOT_APPROVED
                )
            evaluation_directory.write_message(plan)
        spent_usd = []
        for position, previous_child in enumerate(plan.children[: child.position]):
            job_directory = self.get_job_directory(ChildKey(child.evaluation_id, position), request)
            outcome, job = job_directory.read_message(Outcome), job_directory.read_message(Job)
            if previous_child.kind == "check":
                if not (outcome and outcome.lets_others_run):
                    return _create_failed_outcome(Reason.CHECK_FAILED)
            elif outcome and outcome.charged_usd is not None:
                spent_usd.append(outcome.charged_usd)
            else:
                spent_usd.append(job.cap_usd if job else plan.cap_usd)
        child_plan, *later_children = plan.children[child.position :]
        cap_usd = compute_cap_share(
            plan.cap_usd, spent_usd, [later_child.worst_case_usd for later_child in later_children]
        )
        if child_plan.may_spend and not cap_usd:
            return _create_failed_outcome(Reason.CAP_SPENT)
        return Job(request=request, child=child_plan, cap_usd=cap_usd, needs_no_approval=self.is_local)

    def _relay_progress(self, child: ChildKey, job_directory: JobDirectory) -> None:
        sent_sequence = 0
        while job_directory.is_alive:
            if (progress := job_directory.read_message(Progress)) and progress.snapshot.sequence > sent_sequence:
                self.client.report_progress(child, progress.snapshot)
                sent_sequence = progress.snapshot.sequence
            if self.client.get_child_state(child) != "running":
                job_directory.request_stop()
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _print_child_status(self, child: ChildKey, job: Job | None, message: str) -> None:
        name = (job.child.name or job.child.kind) if job else f"child {child.position + 1}"
        if not self.is_local:
            print_status(escape_control_characters(f"{child.evaluation_id}, {name}: {message}"))


def _create_failed_outcome(reason: Reason) -> Outcome:
    return Outcome(state="failed", reason=reason, lets_others_run=False)
