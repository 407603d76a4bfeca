"""The package's entry point: selects a backend, opens sandboxes and owns the resources that they share."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager
from copy import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from evallanes.sandbox import file_tree
from evallanes.sandbox.base import Sandbox, translate_os_errors
from evallanes.sandbox.bwrap import BubblewrapSandbox
from evallanes.sandbox.bwrap_system import BwrapSystem
from evallanes.sandbox.cache_usage import CacheLease, CacheUser
from evallanes.sandbox.concurrency import acquire_file_lock, run_in_thread
from evallanes.sandbox.config import Backend, Config, Repository, SandboxError, SandboxUnavailableError
from evallanes.sandbox.docker import DockerSandbox
from evallanes.sandbox.host import HostSandbox
from evallanes.sandbox.host_files import remove_tree
from evallanes.sandbox.process_reaper import ProcessReaper
from evallanes.sandbox.repository import check_out_repository
from evallanes.sandbox.run_directory import RunDirectory, remove_dead_runs
from evallanes.sandbox.unsandboxed import UnisolatedSandbox
lazy from evallanes.sandbox.docker_client import DEFAULT_IMAGE, DockerClient, Image  # `docker` imports in 0.1 s.

InitialFiles = dict[str, Iterable[file_tree.Entry]]
"""Entries by the `Sandbox` attribute that names their destination: `workspace` or `home`."""

_CLOSE_TIMEOUT_SECONDS = 0.5
_INSTALL_HINT = (
    "On Linux, install bubblewrap (`apt install bubblewrap`; Ubuntu 24.04 must also allow user namespaces: "
    "`sysctl kernel.apparmor_restrict_unprivileged_userns=0`). Or start Docker. "
    "To run with no isolation, set `sandbox: none`."
)


class Sandboxes:
    """Opens sandboxes on one event loop, caching setup results in `cache`. Backends are probed on first use."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache.absolute()
        self._directory_ids = itertools.count()
        self._shared_tasks: dict[Hashable, asyncio.Future[Any]] = {}
        self._cleanup_tasks: set[asyncio.Future[None]] = set()
        self._resources = ExitStack()
        self._close_timeout_seconds: float | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Release the shared resources. After a cancellation, slow removals are left to the next run's clean-up."""
        for task in self._shared_tasks.values():
            task.cancel()
        await asyncio.gather(*self._shared_tasks.values(), return_exceptions=True)
        if self._cleanup_tasks:
            await asyncio.wait(self._cleanup_tasks, timeout=self._close_timeout_seconds)
        self._resources.close()
        if run_directory := vars(self).pop("_run", None):
            timeout_seconds = None if self._close_timeout_seconds is None else self._close_timeout_seconds / 2
            await asyncio.wait([run_in_thread(run_directory.remove)], timeout=timeout_seconds)

    async def select_backend(self, config: Config) -> Backend:
        """Return the backend that `open` would use for `config`. Raises `SandboxError` if none is available."""
        _validate_config(config)
        if config.backend == "none":
            return "none"
        if config.backend == "docker" or config.image or config.dockerfile:
            try:
                await self._get_docker_client()
            except SandboxError as error:
                raise SandboxUnavailableError(
                    f"Docker is required, but {error}", "Start Docker, or deselect what needs it."
                ) from None
            return "docker"
        try:
            await self._get_bwrap_system()
        except SandboxError as bwrap_error:
            if config.backend == "bwrap":
                raise SandboxUnavailableError(
                    f"no sandbox is available. bubblewrap: {bwrap_error}", _INSTALL_HINT
                ) from None
            try:
                await self._get_docker_client()
            except SandboxError as docker_error:
                reason = f"no sandbox is available. bubblewrap: {bwrap_error}. Docker: {docker_error}"
                raise SandboxUnavailableError(reason, _INSTALL_HINT) from None
            return "docker"
        return "bwrap"

    @asynccontextmanager
    async def open(self, config: Config, user: CacheUser | None = None) -> AsyncIterator[Sandbox]:
        """Yield a new, populated sandbox for `config`. Closes it on exit, even after a cancellation.

        `evallanes prune` keeps the cache entries that `user` last needed.
        """
        with translate_os_errors("prepare the sandbox"):
            config = replace(config, backend=await self.select_backend(config), hidden=[*config.hidden, self._cache])
            if isinstance(repository := config.source, Repository):
                source = await self._run_once(
                    (repository, *config.hidden), partial(self._check_out, repository, config)
                )
                config = replace(config, source=source)
            prepare = self._prepare_container if config.backend == "docker" else self._prepare_on_host
            sandbox, initial_files = await prepare(config, user)
        async with self._manage_sandbox(sandbox, initial_files):
            yield sandbox

    @cached_property
    def _run(self) -> RunDirectory:
        run_directory = RunDirectory()
        self._schedule_cleanup(run_in_thread(remove_dead_runs))
        return run_directory

    def _allocate_directory(self) -> Path:
        return self._run.path / str(next(self._directory_ids))

    async def _run_once[T](self, key: Hashable, create_coroutine: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `create_coroutine` once per `key`, and share its result or exception. Cancelling a caller does not stop
        it.
        """
        if key not in self._shared_tasks:
            self._shared_tasks[key] = asyncio.create_task(create_coroutine())
        result: T = await asyncio.shield(self._shared_tasks[key])
        return result

    def _schedule_cleanup(self, awaitable: Awaitable[None]) -> asyncio.Future[None]:
        future = asyncio.ensure_future(awaitable)
        self._cleanup_tasks.add(future)
        future.add_done_callback(self._cleanup_tasks.discard)
        return future

    @asynccontextmanager
    async def _manage_sandbox[S: Sandbox](self, sandbox: S, initial_files: InitialFiles) -> AsyncIterator[S]:
        timeout_seconds = None
        try:
            with translate_os_errors("start the sandbox"):
                await sandbox.start()
            for attribute, entries in initial_files.items():
                await sandbox.write_entries(entries, getattr(sandbox, attribute))
            yield sandbox
        except asyncio.CancelledError:
            timeout_seconds = self._close_timeout_seconds = _CLOSE_TIMEOUT_SECONDS
            raise
        finally:
            await asyncio.wait([self._schedule_cleanup(sandbox.close())], timeout=timeout_seconds)

    async def _get_bwrap_system(self) -> BwrapSystem:
        async def probe_bwrap() -> BwrapSystem:
            with translate_os_errors("set up bubblewrap"):
                system = await run_in_thread(BwrapSystem, self._run.path)
            self._resources.callback(system.close)
            async with self._manage_sandbox(
                BubblewrapSandbox(Config(), self._allocate_directory(), system), {}
            ) as sandbox:
                for _ in range(2):  # The second command joins the first one's network, a different code path.
                    await sandbox.run(["true"])
            return system

        return await self._run_once("bwrap", probe_bwrap)

    async def _get_docker_client(self) -> DockerClient:
        async def connect_client() -> DockerClient:
            client = await run_in_thread(DockerClient, self._run)
            self._resources.callback(client.close)
            return client

        return await self._run_once("docker", connect_client)

    async def _use_cache_entry(self, user: CacheUser | None, entry: str) -> None:
        async def acquire_lease() -> CacheLease:
            lease = await run_in_thread(CacheLease, self._cache)
            self._resources.callback(lease.close)
            return lease

        (await self._run_once("lease", acquire_lease)).add_entry(user, entry)

    async def _check_out(self, repository: Repository, config: Config) -> Path:
        directory = self._allocate_directory()
        await run_in_thread(check_out_repository, repository, directory, config.hidden, config.prepare_timeout_seconds)
        return directory

    async def _create_host_sandbox(self, config: Config) -> HostSandbox:
        async def start_reaper() -> ProcessReaper:
            reaper = ProcessReaper(self._run.path.name)
            self._resources.callback(reaper.close)
            return reaper

        if config.backend == "bwrap":
            return BubblewrapSandbox(config, self._allocate_directory(), await self._get_bwrap_system())
        return UnisolatedSandbox(config, self._allocate_directory(), await self._run_once("reaper", start_reaper))

    async def _prepare_on_host(self, config: Config, user: CacheUser | None) -> tuple[Sandbox, InitialFiles]:
        if config.setup is None:
            return await self._create_host_sandbox(config), _get_initial_files(config)
        cached_directory = self._cache / f"setup-{await run_in_thread(_compute_setup_digest, config)}"
        await self._use_cache_entry(user, cached_directory.name)
        attributes = ("workspace", "home")

        async def run_cached_setup() -> None:
            async with acquire_file_lock(cached_directory.with_suffix(".lock")):
                if cached_directory.exists():
                    return
                partial_directory = cached_directory.with_suffix(".partial")
                await run_in_thread(remove_tree, partial_directory)
                partial_directory.mkdir()
                setup_sandbox = await self._create_host_sandbox(replace(config, gateway=None))
                async with self._manage_sandbox(setup_sandbox, _get_initial_files(config)):
                    await _run_setup(setup_sandbox, config)
                    for attribute in attributes:
                        await run_in_thread(
                            setup_sandbox.export_directory,
                            getattr(setup_sandbox, attribute),
                            partial_directory / attribute,
                        )
                partial_directory.rename(cached_directory)

        await self._run_once(cached_directory, run_cached_setup)
        return await self._create_host_sandbox(config), {
            attribute: file_tree.from_directory(cached_directory / attribute) for attribute in attributes
        }

    async def _prepare_container(self, config: Config, user: CacheUser | None) -> tuple[Sandbox, InitialFiles]:
        client = await self._get_docker_client()
        name = config.image or DEFAULT_IMAGE
        if config.dockerfile:
            name = await self._run_once(("tag", config.dockerfile), partial(_compute_build_tag, config.dockerfile))
            await self._use_cache_entry(user, name)
        # A build may fail offline and work with a network.
        key = ("image", name, bool(config.network))
        image = await self._run_once(key, lambda: client.ensure_image(name, config, self._cache))
        if config.setup is None:
            return DockerSandbox(config, self._allocate_directory(), client, image), _get_initial_files(config)
        tag = f"evallanes-setup:{await run_in_thread(_compute_setup_digest, config, image.id)}"
        await self._use_cache_entry(user, tag)

        async def run_cached_setup() -> Image:
            async with acquire_file_lock(self._cache / f"{tag}.lock"):
                if await run_in_thread(client.find_image, tag) is None:
                    setup_sandbox = DockerSandbox(
                        replace(config, gateway=None), self._allocate_directory(), client, image
                    )
                    async with self._manage_sandbox(setup_sandbox, _get_initial_files(config)):
                        await _run_setup(setup_sandbox, config)
                        await setup_sandbox.commit(tag)
                        await run_in_thread(client.write_image_marker, tag, self._cache)
            return replace(image, id=tag)

        return DockerSandbox(
            config, self._allocate_directory(), client, await self._run_once(tag, run_cached_setup)
        ), {}


def _validate_config(config: Config) -> None:
    if config.image and config.dockerfile:
        raise SandboxError("set an image or a Dockerfile, not both")
    if (config.image or config.dockerfile) and config.backend not in ("auto", "docker"):
        raise SandboxError(f"an image or a Dockerfile needs Docker, but the sandbox is {config.backend}")
    if any(limit is not None and not limit > 0 for limit in (config.memory_mb, config.cpus)):
        raise SandboxError("the memory and CPU limits must be positive")
    if isinstance(config.gateway, str) and config.backend != "none":
        raise SandboxError("an isolated sandbox needs the gateway's Unix socket, not its URL")
    if isinstance(config.network, str) and config.network != "all":
        raise SandboxError(f"the network must be 'all' or a list of hosts, not {config.network!r}")
    if config.workdir is not None and (not config.workdir.startswith("/") or ".." in config.workdir.split("/")):
        raise SandboxError(f"the working directory {config.workdir!r} must be an absolute path without '..'")


def _iter_workspace_entries(config: Config) -> Iterator[file_tree.Entry]:
    if isinstance(config.source, Path):
        yield from file_tree.from_directory(config.source, config.hidden)
    yield from file_tree.from_files(config.files)


def _get_initial_files(config: Config) -> InitialFiles:
    if config.source:
        return {"workspace": _iter_workspace_entries(config)}
    return {"workspace": list(_iter_workspace_entries(config))} if config.files else {}


async def _compute_build_tag(context_directory: Path) -> str:
    digest = await run_in_thread(file_tree.compute_digest, file_tree.from_directory(context_directory))
    return f"evallanes-build:{digest}"


def _compute_setup_digest(config: Config, image_id: str | None = None) -> str:
    # `network` is excluded, so that a result cached online is also used by offline runs.
    settings = (config.backend, config.setup, config.workdir, config.user, dict(config.env), config.mounts, config.path)
    return file_tree.compute_digest(_iter_workspace_entries(config), image_id, *settings)


async def _run_setup(sandbox: Sandbox, config: Config) -> None:
    assert config.setup is not None
    result = await sandbox.run(config.setup, timeout=config.prepare_timeout_seconds)
    if not result.ok:
        network_note = "" if config.network else "\n(it ran with no network)"
        raise SandboxError(f"setup {result.summary}{network_note}")
    await sandbox.end_processes()
