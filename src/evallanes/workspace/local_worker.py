"""Runs the local worker that `evallanes serve` starts when the database is SQLite."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from evallanes.config.project import Project
from evallanes.results.run import ExitCode
from evallanes.workspace.database import WORKER_URL_VARIABLE


@contextmanager
def run_local_worker(project: Project, url: str, worker_id: str) -> Iterator[None]:
    """Run worker `worker_id` for `project` on the database at `url`, restarting it if it dies.

    When its stdin closes, even because the server was killed, the worker finishes its queue and exits.
    """
    command = [sys.executable, "-P", "-m", "evallanes", "worker", "--local-worker-id", worker_id]
    read_descriptor, write_descriptor = os.pipe()
    stop_event = threading.Event()

    def restart_until_stopped() -> None:
        environment = os.environ | {WORKER_URL_VARIABLE: url}
        while True:
            # With the worker in a new session, Ctrl-C reaches only the server.
            exit_code = subprocess.call(
                command, cwd=project.root, env=environment, stdin=read_descriptor, start_new_session=True
            )
            if exit_code == ExitCode.BAD_INPUT or stop_event.wait(30 if exit_code > 0 else 1):
                return

    thread = threading.Thread(target=restart_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        os.close(write_descriptor)
        thread.join(1)
        os.close(read_descriptor)
