"""The worker's side of the protocol. A request is the JSON line `[job, arguments, id]`; its response has that `id`."""

from __future__ import annotations

import json
import os
import pkgutil
import signal
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

from evallanes.pyworker.runtime import processes
from evallanes.pyworker.runtime.exceptions import describe_exception

_WATCHDOG_INTERVAL_SECONDS = 0.1


class Connection:
    """Reads requests from `request_descriptor` and writes responses to `response_descriptor`."""

    def __init__(self, request_descriptor: int, response_descriptor: int) -> None:
        self._requests = os.fdopen(request_descriptor, "rb")
        self._responses = os.fdopen(response_descriptor, "wb")
        # A forked child that kept the descriptors open would hide the worker's exit.
        os.register_at_fork(after_in_child=lambda: _redirect_to_null(request_descriptor, response_descriptor))

    @classmethod
    def from_standard_streams(cls) -> Connection:
        """Take over stdin and stdout, which become /dev/null for the user's code."""
        connection = cls(os.dup(0), os.dup(1))
        _redirect_to_null(0, 1)
        return connection

    def read_request(self) -> tuple[str, dict[str, Any], int]:
        """Return the next job, its arguments and its id. Kill the process group if the harness has exited."""
        line = b""
        with suppress(ConnectionError):
            line = self._requests.readline()
        if not line:
            _kill_worker()
        job, arguments, request_id = json.loads(line)
        return job, arguments, request_id

    def write_response(self, request_id: int | None, response: dict[str, Any]) -> None:
        """Send `response` as the reply to `request_id` or, if that is None, as a notification."""
        self._responses.write(json.dumps({"id": request_id, **response}).encode() + b"\n")
        self._responses.flush()

    def serve_job(self) -> None:
        """Run the next job, a `module:function` in this package, and send its result or exception."""
        job, arguments, request_id = self.read_request()
        try:
            response = {"value": pkgutil.resolve_name(f"evallanes.pyworker.runtime.{job}")(**arguments)}
        except BaseException as error:
            response = describe_exception(error)
        self.write_response(request_id, response)

    def serve_jobs(self) -> NoReturn:
        """Run jobs in sequence until the process is killed."""
        while True:
            self.serve_job()

    def start_watchdog(self) -> None:
        """Start a thread that kills the process group when the harness exits, even while a function hangs."""
        harness_pid = os.getppid()

        def watch_harness() -> None:
            while os.getppid() == harness_pid:
                time.sleep(_WATCHDOG_INTERVAL_SECONDS)
            _kill_worker()

        threading.Thread(target=watch_harness, name="evallanes", daemon=True).start()


def _kill_worker() -> None:
    try:
        if processes.can_list_children():
            processes.kill_children()
    finally:
        os.killpg(0, signal.SIGKILL)


def _redirect_to_null(*descriptors: int) -> None:
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(null_descriptor, descriptor, os.get_inheritable(descriptor))
    os.close(null_descriptor)
