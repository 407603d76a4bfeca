"""Implements `evallanes worker`: starts a session, publishes capabilities and runs jobs until stopped."""

import os
import secrets
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from sqlalchemy.exc import DBAPIError

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.common.file_locks import try_lock
from evallanes.config.project import Project
from evallanes.results.run import ExitCode
from evallanes.workspace.database import create_database_engine, create_database_error, is_postgres
from evallanes.workspace.requests import is_valid_id
from evallanes.workspace.worker.approval import Approval
from evallanes.workspace.worker.database_client import PAIR_AGAIN_HINT, DatabaseClient, SessionEndedError, print_status
from evallanes.workspace.worker.file_watcher import FileWatcher
from evallanes.workspace.worker.job_monitor import JobMonitor
from evallanes.workspace.worker.jobs import JobDirectory
from evallanes.workspace.worker.state_directory import create_state_directory, write_state_file
from evallanes.workspace.worker.workflow import start_queue_consumers

_HEARTBEAT_SECONDS = 2
_LOCK_TIMEOUT_SECONDS = 15
_HANDOVER_FILE_NAME = "handover"
"""A worker that waits for the lock creates this file, and a worker whose server has stopped then exits."""


def run_worker(project: Project, url: str, local_id: str | None) -> NoReturn:
    """Run the worker for `project` on the database at `url`.

    `local_id` is the id of the local worker of `evallanes serve`, which needs no approval. Once its stdin closes, it
    finishes the submitted evaluations and exits.
    """
    engine = create_database_engine(url)
    worker_id = local_id or engine.url.username or ""
    if not is_valid_id(worker_id) or is_postgres(engine) == bool(local_id):
        raise create_database_error("the URL does not belong to a paired worker", "Use the URL shown at pairing.")
    if not local_id:
        Approval.read(project, is_local=False)
    worker_directory = _lock_worker_directory(
        project, worker_id, timeout_seconds=_LOCK_TIMEOUT_SECONDS if local_id else 0
    )
    client, watcher = (
        DatabaseClient(engine, worker_id),
        FileWatcher(project, worker_directory, needs_no_approval=bool(local_id)),
    )
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    if local_id:
        threading.Thread(target=_drain_on_stdin_close, args=(client, worker_directory), daemon=True).start()
    try:
        client.start_session(None if local_id else _ensure_machine_id(worker_directory))
        watcher.scan_capabilities()
        start_queue_consumers(engine, worker_id, JobMonitor(project, worker_directory, client, watcher, bool(local_id)))
        threading.Thread(target=watcher.watch_files, daemon=True).start()
        _send_heartbeats(client, watcher, is_quiet=bool(local_id))
    except KeyboardInterrupt:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)
        with suppress(DBAPIError):
            client.end_session()
        _exit_process(
            0, None if local_id else "Offline. Runs in progress continue, and are reported when the worker restarts."
        )
    except SessionEndedError as error:
        if error.reason == "replaced":
            _exit_process(ExitCode.BAD_INPUT, "Another worker has connected with this URL, so this one is exiting.")
        for lock in worker_directory.glob("*/*/lock"):
            JobDirectory(lock.parent).request_stop()
        hint = "Restart `evallanes serve` to create a new worker." if local_id else PAIR_AGAIN_HINT
        _exit_process(ExitCode.BAD_INPUT, f"This worker was revoked, and its runs are being stopped. {hint}")


def _lock_worker_directory(project: Project, worker_id: str, timeout_seconds: float) -> Path:
    """Create the directory of `worker_id`, and lock it for the lifetime of this process."""
    try:
        worker_directory = create_state_directory(project) / worker_id
        worker_directory.mkdir(exist_ok=True)
        lock = os.open(worker_directory / "lock", os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError as error:
        diagnostic = Diagnostic(
            SourceLocation(".evallanes"), f"cannot be written ({error.strerror})", "Make the directory writable."
        )
        raise InputError(diagnostic) from None
    deadline = time.monotonic() + timeout_seconds
    while not try_lock(lock):
        if time.monotonic() > deadline:
            raise InputError(
                Diagnostic(
                    SourceLocation("evallanes worker"),
                    "this worker is already running here",
                    "Stop the other process first.",
                )
            )
        (worker_directory / _HANDOVER_FILE_NAME).touch()
        time.sleep(0.1)
    return worker_directory


def _ensure_machine_id(worker_directory: Path) -> str:
    """Return the random id of `worker_directory`, the only directory from which runs can be reattached."""
    path = worker_directory / "machine"
    if not path.exists():
        write_state_file(path, secrets.token_hex(16).encode())
    return path.read_text()


def _send_heartbeats(client: DatabaseClient, watcher: FileWatcher, *, is_quiet: bool) -> NoReturn:
    sent_capabilities, last_heartbeat_at = None, 0.0
    while True:
        capabilities = watcher.capabilities
        if capabilities is not sent_capabilities or time.monotonic() - last_heartbeat_at > _HEARTBEAT_SECONDS:
            client.send_heartbeat(None if capabilities is sent_capabilities else capabilities)
            if sent_capabilities is None and not is_quiet:
                print_status("Online, and waiting for work.")
            sent_capabilities, last_heartbeat_at = capabilities, time.monotonic()
        time.sleep(0.2)


def _drain_on_stdin_close(client: DatabaseClient, worker_directory: Path) -> None:
    """After the server stops, terminate this process once it is idle or the next server's worker is waiting."""
    os.read(0, 1)
    handover_path = worker_directory / _HANDOVER_FILE_NAME
    with suppress(DBAPIError, OSError):
        handover_path.unlink(missing_ok=True)
        if client.has_active_children():
            with (worker_directory / "log").open("ab") as log:  # Release the server's terminal or pipes.
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
        while worker_directory.exists() and not handover_path.exists() and client.has_active_children():
            time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


def _exit_process(exit_code: int, message: str | None) -> NoReturn:
    """Exit without waiting for DBOS steps, which last as long as their runs. DBOS recovers them on restart."""
    try:
        if message:
            print(message, file=sys.stderr, flush=True)
    finally:
        os._exit(exit_code)
