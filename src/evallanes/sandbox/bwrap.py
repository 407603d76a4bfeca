"""The bubblewrap backend. Each command has its own PID namespace; all share the directories and one network."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from evallanes.common.temp_directories import create_anonymous_file
from evallanes.sandbox.base import DEFAULT_WORKSPACE
from evallanes.sandbox.bwrap_system import HOME, USER_IDS, BwrapSystem
from evallanes.sandbox.config import Config, SandboxError
from evallanes.sandbox.file_tree import Entry
from evallanes.sandbox.host import HostSandbox
from evallanes.sandbox.host_process import HostProcess
from evallanes.sandbox.mounts import SYSTEM_DIRECTORIES, is_under
from evallanes.sandbox.netns import NetworkNamespace
from evallanes.sandbox.process import LaunchSpec, Process
from evallanes.sandbox.process_scan import TAG_VARIABLE, read_resident_bytes

_READ_ONLY_DIRECTORIES = (*SYSTEM_DIRECTORIES, Path("/etc"), Path("/proc"), Path("/dev"))
_DEFAULT_WRITABLE_DIRECTORIES = (Path(HostSandbox.tmp), Path(HOME), Path(DEFAULT_WORKSPACE))


class BubblewrapSandbox(HostSandbox):
    """A sandbox that runs each command under `bwrap`, with writable directories bind-mounted from the host."""

    backend = "bwrap"

    def __init__(self, config: Config, directory: Path, system: BwrapSystem) -> None:
        super().__init__(config, directory, PurePosixPath("/"))
        self.workspace, self.home = config.workdir or DEFAULT_WORKSPACE, HOME
        self._system = system
        self._mounts = system.get_mounts(config)
        self._search_path = system.search_path
        self._writable = list(_DEFAULT_WRITABLE_DIRECTORIES)
        if config.workdir:
            del self._writable[-1]
            self._make_writable(Path(config.workdir))
        self._namespace: NetworkNamespace | None = None
        self._start_lock = asyncio.Lock()

    def _shares_host_network(self) -> bool:
        return self._config.network == "all"

    def _make_writable(self, directory: Path) -> None:
        if is_under(directory, self._writable):
            return
        if directory == Path("/") or is_under(directory, _READ_ONLY_DIRECTORIES):
            raise SandboxError(f"{directory} is read-only under bwrap; use a non-system directory, or Docker")
        # Mounts are never nested: a command could replace the inner one with a symlink to a host directory.
        self._writable = [*(other for other in self._writable if not other.is_relative_to(directory)), directory]

    def _write_entries(self, entries: Iterable[Entry], directory: PurePosixPath) -> None:
        self._make_writable(Path(directory))
        super()._write_entries(entries, directory)

    async def _remove(self, paths: Sequence[PurePosixPath]) -> None:
        await super()._remove(paths)
        self._writable = [directory for directory in self._writable if not any(map(directory.is_relative_to, paths))]

    async def _spawn(self, launch: LaunchSpec) -> Process:
        async with self._start_lock:
            options = self._build_options(launch)
            process = _BwrapProcess(launch, self._config.memory_mb, self._mark_broken)
            self._processes.append(process)
            prefix = self._namespace.build_nsenter_command() if self._namespace else []
            try:
                pid = await process.start_in_namespace(
                    [*prefix, self._system.program], options, f"{self._directory.parent.name}/"
                )
                if self._namespace is None and not self._shares_host_network():
                    await self._attach_network(pid)
            except SandboxError as error:
                self._mark_broken(str(error))
                raise
        process.start_command()
        return process

    async def _attach_network(self, pid: int) -> None:
        self._namespace = NetworkNamespace(pid)
        self._resources.callback(self._namespace.close)
        if ports := self._network.ports:
            listeners = await self._system.listener_factory.create_listeners(self._namespace, ports)
            for port, listener in zip(ports, listeners, strict=True):
                await self._network.listen(port, listener)

    def _build_options(self, launch: LaunchSpec) -> list[str]:
        user = launch.user or "sandbox"
        if not user.isdigit() and user not in USER_IDS:
            raise SandboxError(f"bwrap has no user {user!r}; use root, sandbox or a number")
        uid = str(USER_IDS.get(user, user))
        options = [*self._system.arguments, "--uid", uid, "--gid", uid, "--unsetenv", TAG_VARIABLE]
        if self._namespace is None and not self._shares_host_network():
            options.append("--unshare-net")
        for directory in self._writable:
            options += ["--bind", f"{self._directory}{directory}", str(directory)]
        for mount in self._mounts:
            if is_under(mount.target, self._writable):
                self._clear_mount_point(PurePosixPath(mount.target))
            if not mount.is_mask:
                options += ["--ro-bind", str(mount.source), str(mount.target)]
            elif mount.source.is_dir():
                options += ["--tmpfs", str(mount.target)]
            else:
                options += ["--ro-bind", os.devnull, str(mount.target)]
        for name, value in launch.env.items():
            options += ["--setenv", name, value]
        return [*options, "--remount-ro", "/", "--chdir", "/"]

    def _clear_mount_point(self, target: PurePosixPath) -> None:
        """Remove symlinks that an earlier command left along `target`, because bubblewrap would follow them."""
        self._files.create_directory(target.parent)
        if self._files.to_host_path(target).is_symlink():
            self._files.remove_path(target)


class _BwrapProcess(HostProcess):
    """A process whose supervisor is PID 1 of its namespace: no command can kill it, and its exit kills them all."""

    def __init__(self, launch: LaunchSpec, memory_mb: int | None, on_broken: Callable[[str], None]) -> None:
        super().__init__(launch, memory_mb)
        self._on_broken = on_broken
        self._init_pid: int | None = None

    async def start_in_namespace(self, bwrap_command: list[str], options: list[str], tag: str) -> int:
        """Start the supervisor under `bwrap_command` with `options` and `tag`, and return its PID on the host."""
        # The options are passed in a file, to keep the environment out of `ps`. bubblewrap's child blocks forever if
        # its parent dies early, so `info_file` is not a pipe, which could break, and `tag` lets the next run find that
        # child.
        with create_anonymous_file() as options_file, create_anonymous_file() as info_file:
            options_file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
            options_file.seek(0)
            prefix = [*bwrap_command, "--args", str(options_file.fileno()), "--info-fd", str(info_file.fileno())]
            await self.start_supervisor(prefix, {TAG_VARIABLE: tag}, [options_file.fileno(), info_file.fileno()])
            # bubblewrap writes this before it lets its child run.
            self._init_pid = int(json.loads(os.pread(info_file.fileno(), 4096, 0))["child-pid"])
        return self._init_pid

    async def _kill_all(self, supervisor: subprocess.Popen[bytes]) -> None:
        if self._init_pid is None:
            # Still starting: the supervisor reads EOF from its socket and exits without running the command.
            self._control.shutdown(socket.SHUT_RDWR)
        elif supervisor.poll() is None:
            # bubblewrap exits only after the kernel has emptied the namespace.
            with suppress(ProcessLookupError):
                os.kill(self._init_pid, signal.SIGKILL)

    async def _get_resident_bytes(self) -> int:
        with suppress(OSError):
            return sum(map(read_resident_bytes, Path(f"/proc/{self._init_pid}/root/proc").glob("[0-9]*")))
        return 0

    def _handle_supervisor_death(self) -> None:
        reason = "the sandbox was killed by an external process"
        self._on_broken(reason)
        raise SandboxError(reason)
