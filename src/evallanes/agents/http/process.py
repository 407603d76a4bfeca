"""One process of a service that evallanes starts: its port, its readiness and its output."""

import asyncio
import secrets
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from evallanes.agents.base import AgentError
from evallanes.agents.http.client import HttpClient
from evallanes.agents.http.settings import HttpCandidate
from evallanes.agents.pool.worker_factory import Worker
from evallanes.common.processes import kill_process_group
from evallanes.gateway.tokens import TrialToken
from evallanes.results.causes import Cause
from evallanes.sandbox.process_reaper import ProcessReaper

# Below the ephemeral ranges of Linux and macOS, so that no outbound connection takes the port before the service does.
_PORTS = range(20_000, 32_768)
_MAX_PORT_ATTEMPTS = 1000
MAX_OUTPUT_BYTES = 32_000  # A framework's traceback has dozens of frames below the user's.
_POLL_SECONDS = 0.02
# A server logs an exception after it has sent the error response.
_OUTPUT_DELAY_SECONDS = 0.2


class ServiceProcess(Worker, asyncio.SubprocessProtocol):
    """A service of `candidate` that `client` calls. It owns `port_lock`, and `reaper` finds its processes by `tag`."""

    def __init__(
        self,
        access_token: TrialToken,
        candidate: HttpCandidate,
        client: HttpClient,
        port_lock: socket.socket,
        reaper: ProcessReaper,
        tag: str,
    ) -> None:
        super().__init__(access_token)
        self.client = client
        self.has_served = False
        """Whether a trial has used the process."""
        self._candidate = candidate
        self._port_lock = port_lock
        self._reaper = reaper
        self._tag = tag
        self._transport: asyncio.SubprocessTransport | None = None
        self._exited = asyncio.Event()
        self._output = b""

    @property
    def exit_code(self) -> int | None:
        """The exit code of the `start` command, or None while it runs."""
        return self._transport.get_returncode() if self._transport else None

    async def spawn(
        self,
        command: Sequence[str],
        directory: Path,
        env: Mapping[str, str],
        preexec_function: Callable[[], None] | None,
    ) -> None:
        """Run `command` in `directory` with `env`, after `preexec_function`. Raises `AgentError` if that fails."""
        try:
            self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *command,
                cwd=directory,
                env=env,
                stdin=subprocess.PIPE,  # Some development servers exit at the end of their input.
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=preexec_function,
            )
        except OSError as error:
            raise AgentError(Cause.PROGRAM_MISSING, f"{Path(command[0]).name}: {error.strerror}") from None

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        self._output = (self._output + data)[-MAX_OUTPUT_BYTES:]

    def process_exited(self) -> None:
        self._exited.set()

    def begin_trial(self) -> None:
        """Discard the output of the previous trial, if there was one."""
        if self.has_served:
            self._output = b""
        self.has_served = True

    async def is_idle(self) -> bool:
        """A server's background tasks are not observable, so this only shows that it still accepts connections."""
        return self.exit_code is None and await self.client.is_ready(None)

    async def load(self) -> None:
        ready_path, timeout_seconds = self._candidate.ready, self._candidate.start_timeout
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                while self.exit_code is None:
                    if await self.client.is_ready(ready_path):
                        return
                    await asyncio.sleep(_POLL_SECONDS)
        condition = "return a 2xx status for 'ready'" if ready_path else "listen on {{ port }}"
        limit = f"within {timeout_seconds:g} s" if self.exit_code is None else "before it exited"
        raise await self.add_output(AgentError(detail=f"the service did not {condition} {limit}"))

    async def add_output(self, error: AgentError) -> AgentError:
        """Return `error`, with the service's exit code and latest output in its private detail."""
        await asyncio.sleep(_OUTPUT_DELAY_SECONDS)
        status = "" if self.exit_code is None else f" (exit code {self.exit_code})"
        return AgentError(error.cause, f"{error.detail}{status}\n{self._output.decode(errors='replace')}".strip())

    async def close(self) -> None:
        """Kill the service and all of its descendants."""
        if self._transport and self.exit_code is None:
            # A process that rewrites its title, as gunicorn and npm do, can overwrite the tag.
            kill_process_group(self._transport.get_pid())
        try:
            await self._reaper.kill_processes(self._tag)
            if self._transport:  # Closing it first would reap the process, which asyncio then logs as unknown.
                await self._exited.wait()
        finally:
            if self._transport:
                self._transport.close()
            self._port_lock.close()
            await self.client.close()


def reserve_port() -> socket.socket:
    """Return a UDP socket whose port is free for TCP. While it is open, no other evallanes process selects the port."""
    lock = socket.socket(type=socket.SOCK_DGRAM)
    for attempt in count(1):
        address = ("127.0.0.1", secrets.choice(_PORTS))
        try:
            with socket.socket() as probe:
                probe.bind(address)
            lock.bind(address)
            break
        except OSError:
            if attempt == _MAX_PORT_ATTEMPTS:
                lock.close()
                raise
    return lock
