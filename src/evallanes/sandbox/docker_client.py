"""The Docker API wrapper. All methods except `ensure_image` block, and all raise OSError or `SandboxError`."""

import asyncio
import socket
import stat
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from copy import replace
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import docker
from docker.context import ContextAPI
from docker.errors import APIError, DockerException, NotFound
from docker.types import LogConfig, Mount
from docker.utils import kwargs_from_env

from evallanes.sandbox import archive, file_tree
from evallanes.sandbox.cache_usage import IMAGE_MARKER_SUFFIX
from evallanes.sandbox.concurrency import acquire_file_lock, run_in_thread
from evallanes.sandbox.config import MIB, Config, FileTooLargeError, SandboxError
from evallanes.sandbox.mounts import plan_mounts
from evallanes.sandbox.run_directory import RunDirectory

DEFAULT_IMAGE = "python:3.12-slim"
SCOPE_LABEL = "evallanes.scope"
RUN_LABEL = "evallanes.run"

# Docker reports a file's mode as Go's fs.FileMode, whose type bits are these.
_GO_TYPE_BITS = 0x8F280000
_MAX_PROCESSES = 4096
# The daemon sends nothing until a commit finishes, which can exceed the `docker` package's default of 60 s.
_API_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Image:
    """The id of an image, and the defaults from its configuration."""

    id: str
    user: str
    workdir: str
    env: dict[str, str]
    entrypoint: Sequence[str]


class DockerClient:
    """A connection to the Docker daemon. On creation, removes the containers of runs that are no longer alive."""

    def __init__(self, run_directory: RunDirectory | None) -> None:
        """Without a `run_directory`, the client must not create containers."""
        self._labels = {SCOPE_LABEL: run_directory.scope, RUN_LABEL: run_directory.path.name} if run_directory else {}
        try:
            settings = kwargs_from_env()
            if "base_url" not in settings and (context := ContextAPI.get_current_context()) and context.Host:
                settings["base_url"] = context.Host
            if "tls" in settings or settings.get("base_url", "").startswith(("ssh:", "https:")):
                raise SandboxError("Docker over TLS or SSH is not supported; point DOCKER_HOST at a local socket")
            self._api = docker.APIClient(**settings, max_pool_size=64)
            if run_directory:
                self._remove_dead_containers(run_directory)
            self._api.timeout = _API_TIMEOUT_SECONDS
        except (DockerException, OSError) as error:
            raise SandboxError(f"the Docker engine is unreachable; start it or set DOCKER_HOST ({error})") from error

    def _remove_dead_containers(self, run_directory: RunDirectory) -> None:
        for container in self._api.containers(all=True, filters={"label": f"{SCOPE_LABEL}={run_directory.scope}"}):
            if run_directory.is_run_dead(container["Labels"][RUN_LABEL]):
                self.remove_container(container["Id"])

    def close(self) -> None:
        """Close the connections to the daemon."""
        self._api.close()

    async def ensure_image(self, name: str, config: Config, cache_directory: Path) -> Image:
        """Return the image `name` of `config`, pulling or building it if needed under a lock in `cache_directory`."""
        if image := await run_in_thread(self.find_image, name):
            return image
        cancelled = threading.Event()
        try:
            async with (
                acquire_file_lock(cache_directory / f"image-{file_tree.compute_digest((), name)}.lock"),
                asyncio.timeout(config.prepare_timeout_seconds),
            ):
                if await run_in_thread(self.find_image, name) is None:
                    await run_in_thread(self._pull_or_build, name, config, cancelled)
                    if config.dockerfile:
                        await run_in_thread(self.write_image_marker, name, cache_directory)
        except TimeoutError:
            raise SandboxError(f"the image {name} was not ready after {config.prepare_timeout_seconds:g} s") from None
        finally:
            cancelled.set()
        if image := await run_in_thread(self.find_image, name):
            return image
        raise SandboxError(f"the image {name} is missing")

    def find_image(self, name: str) -> Image | None:
        """Return the local image `name`, or None."""
        try:
            details = self._api.inspect_image(name)  # type: ignore[no-untyped-call]
        except NotFound:
            return None
        settings = details.get("Config") or {}
        env = dict(variable.partition("=")[::2] for variable in settings.get("Env") or ())
        user, workdir = settings.get("User") or "", settings.get("WorkingDir") or ""
        return Image(details["Id"], user, workdir, env, settings.get("Entrypoint") or ())

    def write_image_marker(self, tag: str, cache_directory: Path) -> None:
        """Record in `cache_directory` that its project created the image `tag`, with the size of its own layers."""
        with suppress(NotFound):
            # Entries are newest first, and the next one with a tag is the base image.
            newest, *older = self._api.history(tag)  # type: ignore[no-untyped-call]
            untagged_layers = [newest, *takewhile(lambda layer: not layer.get("Tags"), older)]
            size_bytes = sum(layer["Size"] for layer in untagged_layers)
            (cache_directory / f"{tag}{IMAGE_MARKER_SUFFIX}").write_text(str(size_bytes))

    def remove_image(self, tag: str) -> bool:
        """Remove `tag`, and return whether that deleted its image. Raises `APIError` if a container uses it."""
        try:
            return any("Deleted" in change for change in self._api.remove_image(tag))
        except NotFound:
            return False

    def _pull_or_build(self, name: str, config: Config, cancelled: threading.Event) -> None:
        output = ""
        try:
            if config.dockerfile is None:
                progress = self._api.pull(name, stream=True, decode=True)
            else:
                progress = self._api.build(
                    path=str(config.dockerfile),
                    tag=name,
                    network_mode=None if config.network else "none",
                    use_config_proxy=False,
                    forcerm=True,
                    rm=True,
                    decode=True,
                )
            for step in progress:
                output = (output + step.get("stream", ""))[-2000:]
                if cancelled.is_set():
                    return
                if "errorDetail" in step:
                    raise DockerException(step["errorDetail"]["message"])
        except Exception as error:  # A broken stream raises urllib3's own errors.
            is_offline = config.dockerfile is not None and not config.network
            action = f"build {config.dockerfile}" if config.dockerfile else f"pull {name}"
            hint = " (with no network, since none is allowed)" if is_offline else ""
            raise SandboxError(f"could not {action}{hint}: {error}\n{output}".strip()) from error

    def create_container(
        self, name: str, image: Image, command: Sequence[str], config: Config, workdir: str
    ) -> socket.socket:
        """Create and start the container `name` from `image`, with `command` as PID 1 in `workdir`.

        Returns a socket attached to its standard streams. Closing the socket stops and removes the container.
        """
        planned_mounts = plan_mounts(config.mounts, config.hidden)
        mounts = []
        for mount in planned_mounts:
            if mount.is_mask and mount.source.is_dir():
                mounts.append(Mount(str(mount.target), None, type="tmpfs"))
            else:
                source = "/dev/null" if mount.is_mask else str(mount.source)
                mounts.append(Mount(str(mount.target), source, "bind", read_only=True))
        memory = config.memory_mb * MIB if config.memory_mb else None
        host_config = self._api.create_host_config(
            auto_remove=True,
            network_mode="default" if config.network == "all" else "none",
            mounts=mounts,
            mem_limit=memory,
            memswap_limit=memory,
            cpu_period=100_000 if config.cpus else None,
            cpu_quota=int(config.cpus * 100_000) if config.cpus else None,
            pids_limit=_MAX_PROCESSES,
            security_opt=["no-new-privileges"],
            # PID 1's output is the model traffic, which must not be logged to the daemon's disk.
            log_config=LogConfig(type="none"),
        )
        settings = {
            "Image": image.id,
            "Entrypoint": list(command),
            "Hostname": "sandbox",
            "User": "0",
            "WorkingDir": workdir,
            "Labels": self._labels,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": host_config,
        } | dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True)
        self._api.create_container_from_config(settings, name)  # type: ignore[no-untyped-call]
        connection = _duplicate_socket(
            self._api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        )
        try:
            self._api.start(name)
        except BaseException:
            connection.close()
            raise
        return connection

    def remove_container(self, container: str) -> None:
        """Remove `container` and wait until it is gone. Returns silently if the daemon is unreachable."""
        with suppress(OSError):
            try:
                self._api.remove_container(container, force=True, v=True)
            except APIError as error:
                if error.status_code == 409:  # Automatic removal is in progress.
                    self._api.wait(container, timeout=10, condition="removed")

    def commit_container(self, container: str, tag: str) -> None:
        """Save `container` as the image `tag`, without the run's labels."""
        repository, _, version = tag.partition(":")
        labels = dict.fromkeys(self._labels, "")
        self._api.commit(container, repository, version, conf={"Labels": labels})

    def start_exec(self, container: str, argv: list[str], env: dict[str, str], user: str) -> tuple[str, socket.socket]:
        """Run `argv` in `container` as `user` with `env`; return the exec id and the attached socket."""
        created = self._api.exec_create(container, argv, stdin=True, environment=env, user=user, workdir="/")
        return created["Id"], _duplicate_socket(self._api.exec_start(created["Id"], socket=True))

    def get_exit_code(self, exec_id: str) -> int | None:
        """Return the exit code of `exec_id`, or None while it is running."""
        details = self._api.exec_inspect(exec_id)
        return None if details["Running"] else details["ExitCode"]

    def write_entries(
        self, container: str, entries: list[file_tree.Entry], directory: PurePosixPath, owner: tuple[int, int]
    ) -> None:
        """Write `entries` under `directory` in `container`, creating it if needed; `owner` is the uid and gid."""
        try:
            self._api.put_archive(container, str(directory), archive.create_archive(entries, owner))
        except APIError as error:
            is_missing = isinstance(error, NotFound) or "not a directory" in str(error)
            if not is_missing or not directory.name:
                raise
            # World-writable, because later commands may run as other users.
            directory_entry = file_tree.Entry(PurePosixPath(directory.name), stat.S_IFDIR | 0o777)
            nested_entries = [replace(entry, name=directory.name / entry.name) for entry in entries]
            self.write_entries(container, [directory_entry, *nested_entries], directory.parent, owner)

    def save_directory(self, container: str, path: str, snapshot: Path) -> None:
        """Write the container's `path` to the tar file `snapshot`, unless `path` does not exist."""
        try:
            chunks, _ = self._api.get_archive(container, path)
        except NotFound:
            return
        with closing(chunks):
            snapshot.parent.mkdir(exist_ok=True)
            with snapshot.open("wb") as file:
                file.writelines(chunks)

    def restore_directory(self, container: str, path: str, snapshot: Path) -> None:
        """Extract the tar file `snapshot` to the container's `path`."""
        with snapshot.open("rb") as file:
            self._api.put_archive(container, str(PurePosixPath(path).parent), file)

    def read_file(self, container: str, path: str, max_bytes: int) -> bytes | None:
        """Implement `Sandbox.read` for `path` in `container`. Docker resolves symlinks inside the container's root."""
        try:
            chunks, status = self._api.get_archive(container, path)
        except APIError as error:
            if isinstance(error, NotFound) or "not a directory" in str(error) or "too many links" in str(error):
                return None
            raise
        assert status is not None
        with closing(chunks):
            if status["linkTarget"] and status["linkTarget"] != path:
                return self.read_file(container, status["linkTarget"], max_bytes)
            if status["mode"] & _GO_TYPE_BITS:
                return None
            if status["size"] > max_bytes:
                raise FileTooLargeError(f"{path} is larger than {max_bytes} bytes")
            return archive.extract_file(b"".join(chunks))


def _duplicate_socket(stream: Any) -> socket.socket:
    """Duplicate the socket of `stream`, because its HTTP response closes the original when garbage-collected."""
    with closing(stream._response):  # The package offers no public way to release it.
        return socket.socket(fileno=socket.dup(stream.fileno()))
