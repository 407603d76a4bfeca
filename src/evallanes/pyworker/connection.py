"""Sends jobs to a worker from the event loop, in the protocol of `runtime/jobs.py`."""

import asyncio
import json
import socket
from collections.abc import Callable
from typing import Any, Self

from evallanes.common.json_codec import decode_json
from evallanes.pyworker.process import (
    MAX_RESPONSE_BYTES,
    ResponseTooLargeError,
    WorkerError,
    WorkerLostError,
    read_response,
)


class WorkerConnection(asyncio.Protocol):
    """The harness's end of a worker's socket. Jobs may overlap."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.disconnected = asyncio.Event()
        self.on_disconnect: Callable[[], None] | None = None
        self.on_notification: Callable[[Any], None] | None = None
        """Receives the value of a response whose id is null."""
        self._pending_responses: dict[int, asyncio.Future[dict[str, Any] | WorkerError]] = {}
        self._request_count = self._response_count = 0
        self._buffer = bytearray()

    @classmethod
    async def open(cls, worker_socket: socket.socket) -> Self:
        """Return a connection that owns `worker_socket`."""
        return (await asyncio.get_running_loop().create_unix_connection(cls, sock=worker_socket))[1]

    @property
    def is_idle(self) -> bool:
        """Whether the worker is alive and has answered every job, including cancelled ones."""
        return self._response_count == self._request_count and not self._transport.is_closing()

    async def run_job(self, job: str, timeout_seconds: float | None = None, /, **arguments: Any) -> Any:
        """Call `job` with `arguments` and return its result. Raises `WorkerError`, also after `timeout_seconds`."""
        if self._transport.is_closing():
            raise WorkerLostError("the worker process exited without a result")
        request_id = self._request_count = self._request_count + 1
        future = self._pending_responses[request_id] = asyncio.get_running_loop().create_future()
        try:
            self._transport.write(json.dumps([job, arguments, request_id]).encode() + b"\n")
            async with asyncio.timeout(timeout_seconds):
                response = await future
        except TimeoutError:
            raise WorkerLostError(f"the function timed out after {timeout_seconds:g} s") from None
        finally:
            del self._pending_responses[request_id]
        if isinstance(response, WorkerError):
            raise response
        return read_response(response)

    def close(self) -> None:
        """Close the socket, which fails the pending jobs."""
        self._transport.abort()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                self._handle_line(line)
        if len(self._buffer) > MAX_RESPONSE_BYTES:
            self._reject_oversized_response()

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail_pending_jobs(WorkerLostError, "the worker process exited without a result")
        self.disconnected.set()
        if self.on_disconnect:
            self.on_disconnect()

    def _handle_line(self, line: bytearray) -> None:
        if len(line) > MAX_RESPONSE_BYTES:
            self._reject_oversized_response()
            return
        try:
            response = decode_json(line, allow_inf_nan=True)
            future = self._pending_responses.get(response["id"])
        except ValueError, TypeError, KeyError:
            self._fail_pending_jobs(WorkerLostError, "the result is nested too deeply, or is not JSON")
            self.close()
        else:
            if response["id"] is None:
                if self.on_notification:
                    self.on_notification(response.get("value"))
                return
            self._response_count += 1
            if future and not future.done():
                future.set_result(response)

    def _reject_oversized_response(self) -> None:
        self._fail_pending_jobs(ResponseTooLargeError, f"the result exceeds {MAX_RESPONSE_BYTES >> 20} MiB")
        self.close()

    def _fail_pending_jobs(self, error_class: type[WorkerError], message: str) -> None:
        for future in self._pending_responses.values():
            if not future.done():
                future.set_result(error_class(message))
