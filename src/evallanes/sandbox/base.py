"""The interface that every sandbox backend implements."""

import asyncio
import posixpath
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from copy import replace
from pathlib import Path, PurePosixPath
from typing import ClassVar

from evallanes.sandbox import file_tree
from evallanes.sandbox.concurrency import run_in_thread
from evallanes.sandbox.config import MIB, Backend, Command, Config, Result, SandboxError
from evallanes.sandbox.ignore_rules import exclude_ignored
from evallanes.sandbox.network import Network
from evallanes.sandbox.process import LaunchSpec, Process

DEFAULT_WORKSPACE = "/workspace"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MAX_OUTPUT_BYTES = 16 * MIB


@contextmanager
def translate_os_errors(action: str) -> Iterator[None]:
    """Convert an OSError during `action` to a `SandboxError`. Docker's API errors are OSErrors too."""
    try:
        yield
    except OSError as error:
        raise SandboxError(f"could not {action}: {error}") from error


class Sandbox(ABC):
    """One attempt's files, processes and network.

    Paths are as commands see them; a relative path starts at the workspace. Every method raises `SandboxError` if the
    sandbox is broken.
    """

    backend: ClassVar[Backend]
    workspace: str
    home: str
    tmp = "/tmp"
    image_user: str | None = None
    """The image's default user, regardless of `Config.user`."""

    def __init__(self, config: Config, directory: Path) -> None:
        self._config = config
        self._directory = directory
        self._network = Network(config)
        self._search_path = SYSTEM_PATH
        self._resources = AsyncExitStack()
        self._failure: str | None = None

    @property
    def gateway_url(self) -> str:
        """The gateway's URL inside the sandbox: `http://127.0.0.1:PORT`."""
        return self._network.gateway_url

    @property
    def has_private_network(self) -> bool:
        """Whether the sandbox's loopback interface is not the host's."""
        return True

    @property
    def is_alive(self) -> bool:
        """False once the sandbox is broken or closed. Performs no I/O."""
        return self._failure is None

    @property
    def failure(self) -> str | None:
        """The reason why `is_alive` is false, or None."""
        return self._failure

    async def run(
        self,
        command: Command,
        *,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: str = ".",
        user: str | None = None,
        timeout: float | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
        preexec_function: Callable[[], None] | None = None,
    ) -> Result:
        """Run `command` with `stdin` until it exits. The other parameters are those of `spawn`.

        Background processes keep running until `end_processes`.
        """
        process = await self.spawn(
            command,
            env=env,
            cwd=cwd,
            user=user,
            timeout=timeout,
            max_output=max_output,
            preexec_function=preexec_function,
        )
        process.stdin.write(stdin)
        process.stdin.close()
        try:
            return await process.wait()
        except asyncio.CancelledError:
            process.kill()
            with suppress(SandboxError, TimeoutError):
                await asyncio.wait_for(process.wait_for_exit_code(), 0.3)
            raise

    async def spawn(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = ".",
        user: str | None = None,
        timeout: float | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
        preexec_function: Callable[[], None] | None = None,
    ) -> Process:
        """Start `command` as `user` in `cwd`, with `env` added to the environment.

        The process is killed after `timeout` seconds, or after `max_output` bytes on stdout and stderr combined.
        `preexec_function` is for the `none` backend, which calls it in the child process.
        """
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        variables = {**self._build_environment(), **self._config.env, **(env or {})}
        if not argv or any("\0" in text for text in (*argv, *variables, *variables.values(), cwd)):
            raise SandboxError("a command must not be empty, or contain a NUL character in its argv, env or cwd")
        max_output = self._config.max_output or max_output
        launch = LaunchSpec(
            argv,
            variables,
            str(self._make_absolute(cwd)),
            user or self._config.user,
            timeout,
            max_output,
            preexec_function,
        )
        with self._guard_operation(f"start {argv[0]}"):
            return await self._spawn(launch)

    async def end_processes(self) -> None:
        """Kill every process and keep the files. Call this before writing files that an agent must not modify."""
        with self._guard_operation("end the sandbox's processes"):
            await self._end_processes()

    async def write(self, files: Mapping[str, str | bytes], destination: str = ".") -> None:
        """Write `files` under `destination`, replacing existing paths. A file that starts with `#!` is executable."""
        await self.write_entries(list(file_tree.from_files(files)), destination)

    async def copy(self, directory: Path, destination: str = ".") -> None:
        """Copy the contents of the host's `directory` to `destination`, excluding `Config.hidden`."""
        await self.write_entries(file_tree.from_directory(directory, self._config.hidden), destination)

    async def install(
        self, directory: Path, destination: str, *, executable_name: str, directories_to_empty: Sequence[str] = ()
    ) -> None:
        """Reset `destination` to its initial state and merge the host's `directory` into it.

        Also makes `executable_name` executable and empties each of `directories_to_empty`.
        """
        await self.remove(destination, *directories_to_empty)
        await self._restore_directory(destination)
        relative_destination = self._make_absolute(destination).relative_to("/")
        entries = []
        for entry in await run_in_thread(exclude_ignored, file_tree.from_directory(directory)):
            mode = entry.mode | 0o111 if str(entry.name) == executable_name else entry.mode
            entries.append(replace(entry, name=relative_destination / entry.name, mode=mode))
        await self.create_shared_directories([destination, *directories_to_empty], entries)

    async def _restore_directory(self, path: str) -> None:
        """Restore `path` if it is one of `Config.preserved_directories`. Only an image can provide such files."""
        return

    async def create_shared_directories(self, paths: Sequence[str], entries: Sequence[file_tree.Entry] = ()) -> None:
        """Docker only: create `paths` as world-writable directories, and write `entries`.

        Uses a single transfer, because each takes about 0.1 s.
        """
        directories = [
            file_tree.Entry(self._make_absolute(path).relative_to("/"), stat.S_IFDIR | 0o777) for path in paths
        ]
        await self.write_entries([*directories, *entries], "/")

    async def write_entries(self, entries: Iterable[file_tree.Entry], destination: str = ".") -> None:
        """Write `entries` under the directory `destination`."""
        with self._guard_operation(f"write to {destination}"):
            await run_in_thread(self._write_entries, entries, self._make_absolute(destination))

    async def read(self, path: str, *, max_bytes: int = MAX_OUTPUT_BYTES) -> bytes | None:
        """Return the content of `path`, or None unless it is a regular file inside the sandbox.

        Raises `FileTooLargeError` if the file exceeds `max_bytes`.
        """
        with self._guard_operation(f"read {path}"):
            return await run_in_thread(self._read, self._make_absolute(path), max_bytes)

    async def remove(self, *paths: str) -> None:
        """Remove the files or directories at `paths`, ignoring missing ones."""
        with self._guard_operation(f"remove {', '.join(paths)}"):
            await self._remove([self._make_absolute(path) for path in paths])

    async def close(self) -> None:
        """Release all processes, files and sockets. Called by `Sandboxes.open`."""
        self._mark_broken("the sandbox is closed")
        await self._resources.aclose()

    @contextmanager
    def _guard_operation(self, action: str) -> Iterator[None]:
        if self._failure is not None:
            raise SandboxError(self._failure)
        with translate_os_errors(action):
            yield

    def _mark_broken(self, reason: str) -> None:
        self._failure = self._failure or reason
        self._network.close()  # Surviving agent processes can no longer spend money.

    def _make_absolute(self, path: str) -> PurePosixPath:
        return PurePosixPath(posixpath.normpath(posixpath.join(self.workspace, path)))

    def _build_environment(self) -> dict[str, str]:
        search_path = ":".join([*map(str, self._config.path), self._search_path])
        return {"PATH": search_path, "HOME": self.home, "TMPDIR": self.tmp, "LANG": "C.UTF-8"} | self._network.env

    @abstractmethod
    async def start(self) -> None:
        """Prepare the sandbox to run commands. Called by `Sandboxes.open`."""

    @abstractmethod
    async def _spawn(self, launch: LaunchSpec) -> Process: ...

    @abstractmethod
    async def _end_processes(self) -> None: ...

    @abstractmethod
    def _write_entries(self, entries: Iterable[file_tree.Entry], directory: PurePosixPath) -> None: ...

    @abstractmethod
    def _read(self, path: PurePosixPath, max_bytes: int) -> bytes | None: ...

    @abstractmethod
    async def _remove(self, paths: Sequence[PurePosixPath]) -> None: ...
