"""A child's job directory: the channel between the daemon and a supervisor, and their state after a kill."""

import subprocess
import sys
from pathlib import Path

from pydantic import ValidationError

from evallanes.common.file_locks import try_lock
from evallanes.workspace.capabilities import Message
from evallanes.workspace.job_planning import ChildPlan, EvaluationPlan
from evallanes.workspace.progress import FinalState, Reason, Snapshot
from evallanes.workspace.requests import EvaluationRequest
from evallanes.workspace.result_codec import ChildRecord, encode_record
from evallanes.workspace.worker.state_directory import write_state_file


class Job(Message):
    """What a supervisor must run."""

    request: EvaluationRequest
    child: ChildPlan
    cap_usd: float
    """This child's share of the evaluation's cap."""
    needs_no_approval: bool


class Progress(Message):
    """A supervisor's latest progress."""

    snapshot: Snapshot = Snapshot()
    run: int | None = None
    """The run's number in the project's store."""


class Outcome(Message):
    """How a child ended. `lets_others_run` is False for a check that must block the later children."""

    state: FinalState
    reason: Reason | None = None
    charged_usd: float | None = 0.0
    """None if the child may have spent its entire cap."""
    lets_others_run: bool = True


# An upgraded worker reads the job directories of the previous version, so these names are fixed.
_FILE_NAMES: dict[type, str] = {
    Job: "job.json",
    EvaluationPlan: "order.json",
    Outcome: "outcome.json",
    Progress: "progress.json",
}


class JobDirectory:
    """The files of one job, under `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._supervisor: subprocess.Popen[bytes] | None = None

    def read_message[ReadT: Message](self, message_type: type[ReadT]) -> ReadT | None:
        """Return the stored message of `message_type`, or None if it is missing or invalid."""
        try:
            return message_type.model_validate_json(self._get_message_path(message_type).read_bytes())
        except FileNotFoundError, ValidationError:
            return None

    def write_message(self, message: Message, *, durably: bool = True) -> None:
        """Write `message` atomically. With `durably`, the write also survives a power loss."""
        write_state_file(self._get_message_path(type(message)), message.model_dump_json().encode(), durably=durably)

    def _get_message_path(self, message_type: type) -> Path:
        return self.path / _FILE_NAMES[message_type]

    def write_outcome(self, outcome: Outcome, record: ChildRecord | None = None) -> None:
        """Write `record`, if any, and then `outcome`, which marks the job as ended."""
        if record:
            write_state_file(self.path / "record", encode_record(record))
        self.write_message(outcome)

    def read_record(self) -> bytes | None:
        """Return the encoded record, or None."""
        path = self.path / "record"
        return path.read_bytes() if path.exists() else None

    def request_stop(self) -> None:
        """Ask the supervisor to stop. Uses a file, not a signal, because its pid may have been reused."""
        (self.path / "stop").touch()

    @property
    def is_stop_requested(self) -> bool:
        """Whether `request_stop` was called."""
        return (self.path / "stop").exists()

    def mark_started(self) -> None:
        """Record that a supervisor started, so that the job is never launched twice."""
        write_state_file(self.path / "started", b"")

    @property
    def has_started(self) -> bool:
        """Whether a supervisor ever started."""
        return (self.path / "started").exists()

    def launch_supervisor(self, root: Path) -> None:
        """Start a supervisor in `root`, unless one is alive or ever started. It inherits the lock."""
        with (self.path / "lock").open("ab") as lock, (self.path / "log").open("ab") as log:
            if not try_lock(lock) or self.has_started or self.is_stop_requested:
                return
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.supervisor", self.path, str(lock.fileno())],
                cwd=root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        """Whether a process still has the job's lock."""
        with (self.path / "lock").open("ab") as lock:
            if not try_lock(lock):
                return True
        if self._supervisor:
            self._supervisor.wait()
        return False
