"""Starts the workers of one agent: processes that have loaded it, each with its own gateway token."""

import asyncio
import itertools
import os
import secrets
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from functools import cached_property

from evallanes.agents.base import Agent, AgentError
from evallanes.agents.environment import AgentEnvironment
from evallanes.gateway.types import TrialError
from evallanes.results.causes import PROVIDER_CAUSES
from evallanes.sandbox.process_reaper import ProcessReaper
lazy from evallanes.gateway.server import GatewayServer, TrialToken

EnvironmentOverrides = Mapping[str, str | None]
"""None unsets a variable."""
type ImportRunner = Callable[[WorkerFactory, TrialToken, Callable[[], Awaitable[None]]], Awaitable[None]]
"""Awaits a function that loads a factory's worker, with that worker's token bound to a channel."""


class ImportDeferredError(Exception):
    """The agent calls the gateway while it is imported, which only a run can pay for or replay."""


class Worker(ABC):
    """A process that calls the gateway with `access_token`."""

    def __init__(self, access_token: TrialToken) -> None:
        self.access_token = access_token
        self.version = ""
        """The program's name and version, once loaded."""
        self.trial_count = 0
        """The number of trials that are using the worker."""

    @abstractmethod
    async def load(self) -> None:
        """Wait until the agent is ready for a trial. Raises `AgentError`."""

    @abstractmethod
    async def is_idle(self) -> bool:
        """Return whether the last trial left nothing running, which could make calls in the next one."""

    @abstractmethod
    async def close(self) -> None:
        """Kill the process and all of its descendants."""


class WorkerAgent(Agent):
    """What a pool needs from an agent whose trials run in workers."""

    environment: AgentEnvironment
    is_shared: bool
    runs_concurrent_trials = False
    """Whether one worker serves all trials at once. Otherwise a shared worker serves them in sequence."""
    max_workers: int | None = None
    keeps_verified_worker = True
    """Whether the worker that was loaded to verify the agent, before any trial, may serve one."""

    @property
    @abstractmethod
    def identity(self) -> Hashable:
        """Equal for agents whose workers are interchangeable."""

    def create_factory(
        self, pool: ProcessHost, server: GatewayServer, overrides: EnvironmentOverrides
    ) -> WorkerFactory:
        """Return a factory in `pool` for workers that call `server` and have the environment `overrides`."""
        return WorkerFactory(self, pool, server, overrides)

    @abstractmethod
    async def spawn_worker(self, factory: WorkerFactory, access_token: TrialToken) -> Worker:
        """Start a process of `factory` that has `access_token`, without waiting for it. Raises `AgentError`."""


class ProcessHost:
    """What a pool provides to its factories. `probe_import` loads their workers until `serve_imports` is called."""

    def __init__(self, probe_import: ImportRunner) -> None:
        self.run_import = probe_import
        self.serves_imports = False
        self.import_slots = asyncio.Semaphore(os.process_cpu_count() or 1)
        self._name = secrets.token_hex(8)
        self._tag_numbers = itertools.count()

    def serve_imports(self, run_import: ImportRunner) -> None:
        """From now on, load workers with `run_import`, which serves their calls."""
        self.run_import, self.serves_imports = run_import, True

    @cached_property
    def reaper(self) -> ProcessReaper:
        """Kills the processes with a tag from `create_tag`, and all of them if the harness crashes."""
        return ProcessReaper(self._name)

    def create_tag(self) -> str:
        """Return a value of `process_scan.TAG_VARIABLE` that identifies one process and its descendants."""
        assert self.reaper  # Its watchdog must precede the process.
        return f"{self._name}/{next(self._tag_numbers)}/"


class WorkerFactory:
    """Spawns the workers of `agent`, with the environment `overrides`. The first one is loaded before any other."""

    def __init__(
        self, agent: WorkerAgent, pool: ProcessHost, server: GatewayServer, overrides: EnvironmentOverrides
    ) -> None:
        self.agent = agent
        self.pool = pool
        self.server = server
        self.overrides = overrides
        self.version = ""
        self.has_import_calls = False
        """Whether loading the agent calls the gateway."""
        self.user_count = 0
        """The number of trials that have, or wait for, a worker. At 0 the pool may stop the factory's processes."""
        self.loading_count = 0
        """The number of trials that wait for a new worker to start."""
        self.idle_workers: deque[Worker] = deque()
        """Workers that have served a trial."""
        self.shared_worker: Worker | None = None
        self.shared_worker_lock = asyncio.Lock()
        self._unused_worker: Worker | None = None
        self._preparation: asyncio.Task[None] | None = None
        self._import_paused: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._import_requested = asyncio.Event()
        """Set once a run needs the agent."""
        self._startup_error: AgentError | TrialError | None = None

    @property
    def is_loaded(self) -> bool:
        """Whether `prepare` would start no process."""
        return bool(self._preparation or self._startup_error)

    @property
    def unassigned_count(self) -> int:
        """The number of workers that no trial has or waits for."""
        return len(self.idle_workers) + bool(self._unused_worker and not self.user_count)

    async def close_unassigned_worker(self) -> None:
        """Kill one of the workers in `unassigned_count`."""
        if self.idle_workers:
            await self.close_worker(self.idle_workers.popleft())
        elif worker := self._unused_worker:
            self._unused_worker = None
            await self.close_worker(worker)

    async def prepare(self) -> None:
        """Load the agent once. Raises the `AgentError` or `TrialError` that would fail every trial.

        Before the pool serves imports, it raises `ImportDeferredError` at the agent's first call.
        """
        if self.pool.serves_imports:
            self._import_requested.set()
            with suppress(ImportDeferredError):  # The paused import could not be resumed.
                await self._wait_for_preparation()
                return
        await self._wait_for_preparation()

    async def pause_import(self, timeout_seconds: float) -> bool:
        """Make `prepare` raise `ImportDeferredError`. Return whether a run calls it again within `timeout_seconds`."""
        self._import_paused.set_result(None)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._import_requested.wait(), timeout_seconds)
            return True
        return False

    async def _wait_for_preparation(self) -> None:
        if self._startup_error:
            raise self._startup_error.with_traceback(None)
        if not (preparation := self._preparation):
            self._import_paused = asyncio.get_running_loop().create_future()
            # A task, so that cancelling one trial does not cancel the import that others wait for.
            preparation = self._preparation = asyncio.create_task(self._load_first_worker())
            # asyncio would log an exception that nothing awaits.
            preparation.add_done_callback(lambda task: task.cancelled() or task.exception())
        if not preparation.done():
            awaited = [preparation] if self.pool.serves_imports else [preparation, self._import_paused]
            await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        if not preparation.done():
            raise ImportDeferredError
        try:
            preparation.result()
        except Exception as error:
            if self._preparation is preparation:
                self._preparation = None
            is_transient = isinstance(error, TrialError) and error.cause in PROVIDER_CAUSES
            if isinstance(error, AgentError | TrialError) and not is_transient:
                self._startup_error = error
            raise

    async def start_worker(self, *, may_be_reused: bool = False) -> Worker:
        """Return a worker that has served no trial. If it `may_be_reused`, few others will be started."""
        await self.prepare()
        worker, self._unused_worker = self._unused_worker, None
        self.loading_count += 1
        try:
            return worker or await self._start_next_worker(may_be_reused=may_be_reused)
        finally:
            self.loading_count -= 1

    async def load_worker[W: Worker](self, create_worker: Callable[[TrialToken], Awaitable[W]]) -> W:
        """Return a loaded worker from `create_worker`. Its calls until then are the candidate's import calls."""
        # More concurrent imports than CPUs would only delay the first trials.
        async with self.pool.import_slots:
            worker = await create_worker(self.issue_token())
            # The harness's own slow imports then overlap with the agent's.
            asyncio.get_running_loop().call_soon(self.server.prepare_http)
            try:
                await self.pool.run_import(self, worker.access_token, worker.load)
            except BaseException:
                await self.close_worker(worker)
                raise
        self.version = worker.version
        return worker

    def issue_token(self) -> TrialToken:
        """Return a new token for one of the agent's processes."""
        access_token = self.server.issue_token()
        self.agent.environment.authorize_token(access_token)
        return access_token

    async def close_worker(self, worker: Worker) -> None:
        """Kill `worker` and revoke its token."""
        try:
            await worker.close()
        finally:
            await self.server.revoke_token(worker.access_token)

    async def stop(self) -> None:
        """Kill the factory's processes. A later `start_worker` loads the agent again."""
        preparation, self._preparation = self._preparation, None
        if preparation and not preparation.done():
            preparation.cancel()
            await asyncio.wait([preparation])
        workers, servers = [*self.idle_workers, self._unused_worker, self.shared_worker], self._detach_servers()
        self.idle_workers.clear()
        self._unused_worker = self.shared_worker = None
        await asyncio.gather(*map(self.close_worker, filter(None, workers)))
        for server in servers:  # They have reaped the workers.
            await self.close_worker(server)

    async def _load_first_worker(self) -> None:
        self._unused_worker = await self._start_next_worker()

    async def _start_next_worker(self, *, may_be_reused: bool = False) -> Worker:
        return await self.load_worker(lambda access_token: self.agent.spawn_worker(self, access_token))

    def _detach_servers(self) -> list[Worker]:
        """Forget and return the processes that a subclass keeps for starting workers."""
        return []
