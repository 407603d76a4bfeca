"""The harness's side of a worker process. Each request and each response is one line of JSON."""

import json
import os
import select
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evallanes.common.json_codec import decode_json
from evallanes.common.processes import kill_process_group

RUNTIME_DIRECTORY = Path(__file__).with_name("runtime")
IMPORT_TIMEOUT_SECONDS = 120
MAX_RESPONSE_BYTES = 16 * 2**20


class WorkerError(Exception):
    """The function raised an exception, or its worker has died. The message is private."""

    def __init__(self, message: str, exceptions: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.exceptions = exceptions
        """The private `types`, `message` and `frames` of the exception, and then of its causes."""


class WorkerLostError(WorkerError):
    """The worker has died or hung, and cannot run another job."""


class ResponseTooLargeError(WorkerLostError):
    """The worker's response exceeds `MAX_RESPONSE_BYTES`."""


def read_response(response: dict[str, Any]) -> Any:
    """Return the value in a worker's `response`, or raise its exception as a `WorkerError`."""
    if "error" in response:
        raise WorkerError(response["error"], response.get("exceptions", ()))
    return response.get("value")


class WorkerProcess:
    """A process of `command` that runs one job at a time, in the directory `root`."""

    def __init__(self, root: Path, command: Sequence[str]) -> None:
        self._process = subprocess.Popen(
            command,
            cwd=root,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._job_lock = threading.Lock()

    def run_job(self, job: str, timeout_seconds: float | None, **arguments: Any) -> Any:
        """Call `job`, a `module:function` in `pyworker.runtime`, with `arguments`, and return its result.

        Blocks until the worker responds, `timeout_seconds` elapse, or another thread calls `kill`.
        """
        with self._job_lock:
            request_pipe = self._process.stdin
            assert request_pipe
            if request_pipe.closed:
                raise WorkerLostError("the worker process was killed")
            with suppress(BrokenPipeError):
                request_pipe.write(json.dumps([job, arguments, 0]).encode() + b"\n")
                request_pipe.flush()
            line = self._read_line(timeout_seconds)
        try:
            response = decode_json(line, allow_inf_nan=True)
        except ValueError:
            raise WorkerError("the result is nested too deeply") from None
        return read_response(response)

    def _read_line(self, timeout_seconds: float | None) -> bytearray:
        response_pipe, line = self._process.stdout, bytearray()
        assert response_pipe
        poller = select.poll()
        poller.register(response_pipe, select.POLLIN)
        while not line.endswith(b"\n"):
            if not poller.poll(None if timeout_seconds is None else timeout_seconds * 1000):
                raise WorkerLostError(f"the function timed out after {timeout_seconds:g} s")
            if not (chunk := os.read(response_pipe.fileno(), 2**20)):
                raise WorkerLostError("the worker process exited without a result")
            line += chunk
            if len(line) > MAX_RESPONSE_BYTES:
                raise ResponseTooLargeError(f"the result exceeds {MAX_RESPONSE_BYTES >> 20} MiB")
        return line

    def kill(self) -> None:
        """Kill the worker's process group and close its pipes."""
        if self._process.returncode is None:
            kill_process_group(self._process.pid)
        with self._job_lock, suppress(BrokenPipeError), self._process:
            pass
