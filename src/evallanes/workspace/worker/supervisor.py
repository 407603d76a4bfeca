"""The detached process that runs one child. It uses no workspace database, so it outlives daemon and server."""

import os
import signal
import sys
import traceback
from pathlib import Path

from evallanes.common.errors import InputError
from evallanes.common.gc_tuning import reduce_gc_frequency
from evallanes.config.project import Project
from evallanes.workspace.progress import Reason
from evallanes.workspace.worker.approval import Approval
from evallanes.workspace.worker.jobs import Job, JobDirectory, Outcome
from evallanes.workspace.worker.reporter import ProgressReporter
from evallanes.workspace.worker.tasks import JobExecutor, JobRejectedError


def supervise_job(job_directory: JobDirectory) -> None:
    """Run the job in `job_directory`, and write its outcome.

    After a crash there is no outcome, and the daemon recovers one from the store.
    """
    job, project = job_directory.read_message(Job), Project(Path.cwd())
    assert job
    job_directory.mark_started()
    try:
        with ProgressReporter(job_directory) as reporter:
            approval = Approval.read(project, is_local=job.needs_no_approval)
            outcome, record = JobExecutor(job, project, approval, job_directory, reporter).execute_job()
    except JobRejectedError as rejection:
        outcome, record = Outcome(state="failed", reason=rejection.reason, lets_others_run=False), None
    except InputError as error:
        print(error, file=sys.stderr)
        outcome, record = Outcome(state="failed", reason=Reason.BAD_INPUT, lets_others_run=False), None
    except Exception:
        traceback.print_exc()
        (job_directory.path / "crashed").touch()
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    job_directory.write_outcome(outcome, record)


if __name__ == "__main__":
    reduce_gc_frequency()
    os.set_inheritable(int(sys.argv[2]), False)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        supervise_job(JobDirectory(Path(sys.argv[1])))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
