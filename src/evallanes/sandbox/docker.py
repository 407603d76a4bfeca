"""The Docker backend: one container for the attempt, and an exec for each command."""

import asyncio
import re
import socket
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from evallanes.sandbox.base import DEFAULT_WORKSPACE, MAX_OUTPUT_BYTES, Sandbox, translate_os_errors
from evallanes.sandbox.concurrency import copy_stream, create_stream_pair, run_in_thread
from evallanes.sandbox.config import Config, Result, SandboxError
from evallanes.sandbox.docker_init import ControlChannel, build_init_command, demultiplex_output
from evallanes.sandbox.file_tree import Entry
from evallanes.sandbox.host_files import remove_tree
from evallanes.sandbox.process import KILLED_EXIT_CODE, LaunchSpec, Process
lazy from evallanes.sandbox.docker_client import DockerClient, Image

# The launcher waits for a line on stdin, because the `docker` package can drop output that arrives with its HTTP
# response. The marker distinguishes a started command from the daemon's error message.
_STARTED_MARKER = b"started\n"
_LAUNCHER_SCRIPT = 'read -r _ && echo started && cd "$1" && shift && unset OLDPWD && exec "$@"'
_ENTRYPOINT_COMMAND = ": >/dev/shm/.started; exec sleep 2147483647"
_WAIT_FOR_ENTRYPOINT_SCRIPT = "until rm /dev/shm/.started 2>/dev/null; do sleep 0.05; done; cd /proc; echo [0-9]*"
# Kills every process except the PIDs in the arguments and their descendants. Orphans are children of PID 1.
_KILL_OTHERS_SCRIPT = """
spared=" $* $$ "
for round in 1 2 3; do for entry in /proc/[0-9]*; do
    pid=${entry#/proc/}; at=$pid
    while [ "$at" -gt 1 ]; do
        case $spared in *" $at "*) continue 2;; esac
        read -r line <"/proc/$at/stat" || break
        set -- ${line##*) }; at=$2
    done
    [ "$pid" = 1 ] || kill -9 "$pid"
done; done 2>/dev/null; true
"""
_FALLBACK_HOME = "/home/sandbox"
_ROOT_USERS = ("", "0", "root", "0:0", "root:root")


class DockerSandbox(Sandbox):
    """A sandbox that is one container of `image`."""

    backend = "docker"

    def __init__(self, config: Config, directory: Path, client: DockerClient, image: Image) -> None:
        super().__init__(config, directory)
        self.name = f"evallanes-{directory.parent.name}-{directory.name}"
        self.workspace = config.workdir or image.workdir or ("/" if config.uses_image_defaults else DEFAULT_WORKSPACE)
        self.image_user = image.user or "0"
        self.home = image.env.get("HOME", "/root")
        self._client = client
        self._image = image
        self._user = config.user or image.user
        self._owner = (0, 0)
        self._oom_kill_count = 0
        self._service_pids: list[str] = []
        self._executions: list[_Execution] = []
        self._search_path = image.env.get("PATH", self._search_path)

    async def start(self) -> None:
        command = [*build_init_command(), *map(str, self._network.ports)]
        create_future = run_in_thread(
            self._client.create_container, self.name, self._image, command, self._config, self.workspace
        )
        self._resources.push_async_callback(self._remove_container, create_future)
        connection = await asyncio.open_connection(sock=await asyncio.shield(create_future))
        self._control = ControlChannel(connection, self._network, self._mark_broken)
        self._resources.push_async_callback(self._kill_executions)
        self._resources.callback(self._control.close)
        await self._control.wait_until_started()
        if self._user not in _ROOT_USERS:
            await self._set_up_user()
        if self._config.shared_directories:
            await self.create_shared_directories(self._config.shared_directories)
        if self._config.uses_image_defaults and self._image.entrypoint:
            await self._run_entrypoint()
        for path in self._config.preserved_directories:
            await run_in_thread(self._client.save_directory, self.name, path, self._get_snapshot_path(path))

    def _get_snapshot_path(self, path: str) -> Path:
        return self._directory / f"{path.replace('/', '-')}.tar"

    async def _restore_directory(self, path: str) -> None:
        if (snapshot := self._get_snapshot_path(path)).exists():
            with self._guard_operation(f"restore {path}"):
                await run_in_thread(self._client.restore_directory, self.name, path, snapshot)

    async def _run_entrypoint(self) -> None:
        """Run the image's ENTRYPOINT until it starts its command. Processes started by then survive `end_processes`."""
        command = [*self._image.entrypoint, "sh", "-c", _ENTRYPOINT_COMMAND]
        await self.run(["/bin/sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh", *command], user=self.image_user)
        try:
            self._service_pids = (await self._run_script(_WAIT_FOR_ENTRYPOINT_SCRIPT)).stdout.decode().split()
        except SandboxError:
            raise SandboxError("the image's ENTRYPOINT did not run its command within 60 s") from None

    async def commit(self, tag: str) -> None:
        """Save the container's filesystem as the image `tag`."""
        with self._guard_operation("save the result of setup"):
            await run_in_thread(self._client.commit_container, self.name, tag)

    async def _remove_container(self, create_future: asyncio.Future[socket.socket]) -> None:
        # A cancelled creation continues in its thread, so wait for it before removing the container.
        with suppress(OSError, SandboxError):
            (await create_future).close()
        await run_in_thread(self._client.remove_container, self.name)
        if self._directory.exists():  # Created only for snapshots.
            await run_in_thread(remove_tree, self._directory)

    async def _kill_executions(self) -> None:
        for execution in self._executions:
            execution.kill()
        await asyncio.gather(
            *(execution.wait_for_exit_code() for execution in self._executions), return_exceptions=True
        )

    async def _set_up_user(self) -> None:
        identity = await self._run_script('id -u && id -g && echo "$HOME"', user=self._user)
        uid, gid, self.home = identity.stdout.decode().splitlines()
        self._owner = (int(uid), int(gid))
        user_owned_paths = [] if self.workspace in (self._image.workdir, "/") else [self.workspace]
        if self.home in ("/", "/nonexistent", ""):
            self.home = _FALLBACK_HOME
            user_owned_paths.append(self.home)
        directories = [Entry(PurePosixPath(path).relative_to("/"), stat.S_IFDIR | 0o755) for path in user_owned_paths]
        await self.write_entries(directories, "/")

    async def _run_script(self, script: str, *arguments: str, user: str = "0") -> Result:
        launch = LaunchSpec(["/bin/sh", "-c", script, "sh", *arguments], {}, "/", user, 60, MAX_OUTPUT_BYTES)
        result = await (await self._start_execution(launch, watch_memory=False)).wait()
        if not result.ok:
            raise SandboxError(f"`{script}` failed in the container: {result.stderr.decode(errors='replace').strip()}")
        return result

    def _build_environment(self) -> dict[str, str]:
        env = super()._build_environment()
        return env | {name: self._image.env[name] for name in ("LANG", "TMPDIR") if name in self._image.env}

    async def _spawn(self, launch: LaunchSpec) -> Process:
        return await self._start_execution(launch, watch_memory=self._config.memory_mb is not None)

    async def _start_execution(self, launch: LaunchSpec, *, watch_memory: bool) -> Process:
        argv = ["/bin/sh", "-c", _LAUNCHER_SCRIPT, "sh", launch.cwd, *launch.argv]
        env = dict(launch.env)
        if launch.user not in (None, self._user) and env.get("HOME") == self.home:
            del env["HOME"]  # Docker then sets that user's home.
        exec_id, connection = await run_in_thread(
            self._client.start_exec, self.name, argv, env, launch.user or self._user
        )
        execution = _Execution(launch, self, exec_id, watch_memory)
        await execution.attach(connection)
        self._executions.append(execution)
        return execution

    async def _end_processes(self) -> None:
        if self._service_pids:
            await self._run_script(_KILL_OTHERS_SCRIPT, *self._service_pids)
        else:
            await self._control.send_request("kill")

    async def _has_new_oom_kill(self) -> bool:
        """Return whether the OOM killer has run since the last call. Reads cgroups v2, then v1."""
        counters = await self._run_script("cd /sys/fs/cgroup; cat memory.events memory/memory.oom_control; true")
        match = re.search(rb"^oom_kill (\d+)", counters.stdout, re.MULTILINE)
        previous_count, self._oom_kill_count = self._oom_kill_count, int(match[1]) if match else 0
        return self._oom_kill_count > previous_count

    def _write_entries(self, entries: Iterable[Entry], directory: PurePosixPath) -> None:
        self._client.write_entries(self.name, list(entries), directory, self._owner)

    def _read(self, path: PurePosixPath, max_bytes: int) -> bytes | None:
        return self._client.read_file(self.name, str(path), max_bytes)

    async def read(self, path: str, *, max_bytes: int = MAX_OUTPUT_BYTES) -> bytes | None:
        content = await super().read(path, max_bytes=max_bytes)
        if content is None:
            await self._control.send_request("ping")  # A missing container looks like a missing file.
        return content

    async def _remove(self, paths: Sequence[PurePosixPath]) -> None:
        await self._run_script('rm -rf -- "$@"', *map(str, paths))


class _OutputReader(asyncio.StreamReader):
    """Keeps buffered output readable after a reset, which the engine causes when it closes with unread input."""

    def set_exception(self, exc: BaseException | type[BaseException]) -> None:
        self.feed_eof()


class _Execution(Process):
    """One `docker exec` in a container."""

    def __init__(self, launch: LaunchSpec, container: DockerSandbox, name: str, watch_memory: bool) -> None:
        super().__init__(launch)
        self._container = container
        self._exec_id, self._user = name, launch.user
        self._watch_memory = watch_memory

    async def attach(self, connection: socket.socket) -> None:
        """Start the command over `connection`, and supervise it once the launcher confirms the start."""
        # If the command could not start, the engine has closed the socket. A stream write would discard the error.
        with suppress(ConnectionError):
            connection.send(b"\n")
        loop, reader = asyncio.get_running_loop(), _OutputReader()
        transport, protocol = await loop.create_connection(
            lambda: asyncio.StreamReaderProtocol(reader), sock=connection
        )
        self._writer = asyncio.StreamWriter(transport, protocol, reader, loop)
        self._chunks = demultiplex_output(reader)
        try:
            chunk, is_stderr = await self._read_chunk()
            while is_stderr:  # stdout and stderr are not ordered relative to each other.
                self._append_output(chunk, is_stderr=True)
                chunk, is_stderr = await self._read_chunk()
            if not chunk.startswith(_STARTED_MARKER):
                await self._container._control.send_request("ping")
                error_text = (chunk + self._stderr).decode(errors="replace").strip()
                user = f" as the user {self._user}" if self._user else ""  # A busy engine may omit its error text.
                raise SandboxError(f"the container could not start a command{user}: {error_text or 'no reason given'}")
            self._append_output(chunk.removeprefix(_STARTED_MARKER), is_stderr=False)
            # A separate socket pair, because stdout must stay open after the caller closes stdin.
            (_, self.stdin), self._input = await create_stream_pair()
        except BaseException:
            self._writer.close()
            raise
        self._supervise()

    async def _read_chunk(self) -> tuple[bytes, bool]:
        return await anext(self._chunks, (b"", False))

    async def _wait_for_exit(self) -> int:
        upload = asyncio.create_task(copy_stream(self._input[0], self._writer))
        try:
            async for chunk, is_stderr in self._chunks:
                self._append_output(chunk, is_stderr=is_stderr)
        finally:
            upload.cancel()
            self._input[1].close()
            self._writer.transport.abort()
        with translate_os_errors("get the command's exit code"):
            while (exit_code := await run_in_thread(self._container._client.get_exit_code, self._exec_id)) is None:
                await self._container._control.send_request("ping")
                await asyncio.sleep(0.01)
            if exit_code != 0:
                await self._container._control.send_request("ping")  # Stopping a container kills its commands too.
            may_be_oom_kill = exit_code == KILLED_EXIT_CODE and self._watch_memory and not self._kill_requested.done()
            if may_be_oom_kill and await self._container._has_new_oom_kill():
                self._exceeded_limit = "memory"
        return exit_code

    async def _terminate(self) -> None:
        if self._watch_memory:
            await self._container._end_processes()
        else:  # An internal script, possibly the one that `_end_processes` itself runs.
            await self._container._control.send_request("kill")
