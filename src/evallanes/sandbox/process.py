"""A running command, and the time and output limits that all backends enforce."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from evallanes.sandbox.config import Limit, Result

KILLED_EXIT_CODE = 137
_MAX_STDERR_BYTES = 16 * 2**20


@dataclass(frozen=True)
class LaunchSpec:
    """A command with all defaults applied."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    user: str | None
    timeout: float | None
    max_output: int
    preexec_function: Callable[[], None] | None = None
    """The `preexec_fn` of a command that runs directly on the host."""


class Process(ABC):
    """A command in a sandbox. `stdout` reaches EOF when the command exits, even if its children keep running."""

    stdin: asyncio.StreamWriter

    def __init__(self, launch: LaunchSpec) -> None:
        # The output limit bounds this buffer, so the command never waits for its reader.
        self.stdout = asyncio.StreamReader(limit=launch.max_output + 1)
        self._stderr = bytearray()
        self._remaining_output_bytes = launch.max_output
        self._timeout = launch.timeout
        self._exceeded_limit: Limit | None = None
        self._kill_requested = asyncio.get_running_loop().create_future()
        self._exit_task: asyncio.Task[int] | None = None

    async def wait(self) -> Result:
        """Wait for the command to exit. The result has the rest of `stdout`, so no other reader may be active."""
        exit_code = await self.wait_for_exit_code()
        return Result(exit_code, await self.stdout.read(), bytes(self._stderr), self._exceeded_limit)

    async def wait_for_exit_code(self) -> int:
        """Wait for the command to exit and return its exit code, without reading `stdout`."""
        assert self._exit_task is not None
        return await asyncio.shield(self._exit_task)

    def kill(self) -> None:
        """Kill the command and its children; in Docker, every process of the sandbox."""
        if not self._kill_requested.done():
            self._kill_requested.set_result(None)

    @abstractmethod
    async def _wait_for_exit(self) -> int:
        """Return the exit code once the command has exited and its output has been passed to `_append_output`."""

    @abstractmethod
    async def _terminate(self) -> None:
        """Return once the command and its children are dead."""

    def _kill_for_limit(self, limit: Limit) -> None:
        self._exceeded_limit = self._exceeded_limit or limit
        self.kill()

    def _append_output(self, data: bytes, *, is_stderr: bool) -> None:
        if self._exit_task is not None and self._exit_task.done():
            return
        if len(data) > self._remaining_output_bytes:
            data = data[: self._remaining_output_bytes]
            self._kill_for_limit("output")
        self._remaining_output_bytes -= len(data)
        if is_stderr:
            self._stderr += data
            del self._stderr[:-_MAX_STDERR_BYTES]
        else:
            self.stdout.feed_data(data)

    def _supervise(self) -> None:
        self._exit_task = asyncio.create_task(self._enforce_limits())
        # Retrieve the exception, so that asyncio does not log it if the caller never waits.
        self._exit_task.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _enforce_limits(self) -> int:
        exit_task = asyncio.create_task(self._wait_for_exit())
        try:
            done, _ = await asyncio.wait(
                [exit_task, self._kill_requested], timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                self._kill_for_limit("time")
            if self._kill_requested.done():
                await self._terminate()
            return await exit_task
        finally:
            exit_task.cancel()
            await asyncio.gather(exit_task, return_exceptions=True)
            self.stdout.feed_eof()
            self.stdin.close()
