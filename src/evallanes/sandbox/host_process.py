"""A command that runs as a child of the harness, under a supervisor shell that outlives it."""

import asyncio
import fcntl
import os
import socket
import subprocess
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from evallanes.sandbox.concurrency import CHUNK_BYTES, reap_child
from evallanes.sandbox.config import MIB, SandboxError
from evallanes.sandbox.process import KILLED_EXIT_CODE, LaunchSpec, Process

# The supervisor's stdin is a socket to the harness. It reports that it has started, waits for a line, runs the command
# and reports the exit code. It then stays alive, so that background processes can still be found and killed.
_SUPERVISOR_SCRIPT = """\
exec 3>&2 2>/dev/null
trap : INT
echo >&0 && read -r _ || exit
(exec 2>&3 3>&- <"/dev/fd/$1" && cd "$2" && shift 2 && unset OLDPWD && exec "$@")
echo $? >&0
read -r _
"""
_MEMORY_POLL_SECONDS = 0.2
_MAX_PIPE_BYTES = MIB


class HostProcess(Process):
    """A supervised command. Subclasses define how the supervisor starts and how its descendants are found."""

    def __init__(self, launch: LaunchSpec, memory_mb: int | None) -> None:
        super().__init__(launch)
        self._launch = launch
        self._memory_mb = memory_mb
        self._loop = asyncio.get_running_loop()
        self._resources = ExitStack()
        self._is_stderr_by_descriptor: dict[int, bool] = {}
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._kill_task: asyncio.Task[None] | None = None
        self._memory_watcher: asyncio.Task[None] | None = None

    async def start_supervisor(
        self, prefix: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int] = ()
    ) -> None:
        """Start the supervisor under the argv `prefix`, with `env` and `pass_fds`; it waits for `start_command`."""
        with ExitStack() as child_resources:
            self._control, child_control = socket.socketpair()
            self._resources.enter_context(self._control).setblocking(False)
            child_resources.enter_context(child_control)
            low_stdin, parent_end = os.pipe()
            pipe = self._resources.enter_context(os.fdopen(parent_end, "wb", buffering=0))
            child_resources.callback(os.close, low_stdin)
            # Use a number above the descriptors that the supervisor script uses.
            stdin = fcntl.fcntl(low_stdin, fcntl.F_DUPFD_CLOEXEC, 10)
            child_resources.callback(os.close, stdin)
            self._supervisor = subprocess.Popen(
                [*prefix, "/bin/sh", "-c", _SUPERVISOR_SCRIPT, "sh", str(stdin), self._launch.cwd, *self._launch.argv],
                stdin=child_control.fileno(),
                stdout=self._create_output_pipe(child_resources, is_stderr=False),
                stderr=self._create_output_pipe(child_resources, is_stderr=True),
                pass_fds=[stdin, *pass_fds],
                env=env,
                start_new_session=True,
                preexec_fn=self._launch.preexec_function,
            )
        self._unused_reader = asyncio.StreamReader()
        transport, protocol = await self._loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(self._unused_reader), pipe
        )
        self.stdin = asyncio.StreamWriter(transport, protocol, None, self._loop)
        self._resources.callback(lambda: transport.abort() if transport.get_write_buffer_size() else transport.close())
        if not await self._read_control_line():
            self._drain_outputs()
            raise SandboxError(f"the sandbox did not start: {self._stderr.decode(errors='replace').strip()}")

    def start_command(self) -> None:
        """Tell the supervisor to run the command, and start enforcing the limits."""
        self._control.send(b"\n")
        self._supervise()
        if self._memory_mb is not None:
            self._memory_watcher = asyncio.create_task(self._watch_memory(self._memory_mb * MIB))

    async def close(self) -> None:
        """Kill the remaining processes, even after the command has exited, and close the pipes."""
        await self._terminate()
        if self._exit_task is not None:
            await asyncio.wait([self._exit_task])
        for descriptor in self._is_stderr_by_descriptor:
            self._loop.remove_reader(descriptor)
        self._is_stderr_by_descriptor.clear()
        self._resources.close()

    @abstractmethod
    async def _kill_all(self, supervisor: subprocess.Popen[bytes]) -> None: ...

    @abstractmethod
    async def _get_resident_bytes(self) -> int: ...

    @abstractmethod
    def _handle_supervisor_death(self) -> None:
        """Called when the supervisor has died without the harness killing it."""

    async def _wait_for_exit(self) -> int:
        status_line = await self._read_control_line()
        self._drain_outputs()
        if not status_line and self._kill_task is None:
            self._handle_supervisor_death()
        return int(status_line) if status_line.strip().isdigit() else KILLED_EXIT_CODE

    async def _terminate(self) -> None:
        self._kill_task = self._kill_task or asyncio.create_task(self._kill_and_reap())
        await asyncio.shield(self._kill_task)

    async def _kill_and_reap(self) -> None:
        if self._memory_watcher is not None:
            self._memory_watcher.cancel()
        if self._supervisor is not None:
            await self._kill_all(self._supervisor)
            await reap_child(self._supervisor)

    async def _watch_memory(self, max_bytes: int) -> None:
        # Polled, because cgroups need privileges and rlimits count address space that runtimes merely reserve.
        while True:
            await asyncio.sleep(_MEMORY_POLL_SECONDS)
            if await self._get_resident_bytes() > max_bytes:
                self._kill_for_limit("memory")
                await self._terminate()

    async def _read_control_line(self) -> bytes:
        try:
            return await self._loop.sock_recv(self._control, 16)
        except ConnectionError:
            return b""

    def _create_output_pipe(self, child_resources: ExitStack, *, is_stderr: bool) -> int:
        parent_end, child_end = os.pipe()
        self._resources.callback(os.close, parent_end)
        child_resources.callback(os.close, child_end)
        os.set_blocking(parent_end, False)
        self._is_stderr_by_descriptor[parent_end] = is_stderr
        self._loop.add_reader(parent_end, self._read_output, parent_end, CHUNK_BYTES)
        return child_end

    def _read_output(self, descriptor: int, size: int) -> None:
        with suppress(BlockingIOError):
            if data := os.read(descriptor, size):
                self._append_output(data, is_stderr=self._is_stderr_by_descriptor[descriptor])
            else:
                self._loop.remove_reader(descriptor)

    def _drain_outputs(self) -> None:
        for descriptor in self._is_stderr_by_descriptor:
            self._read_output(descriptor, _MAX_PIPE_BYTES)
