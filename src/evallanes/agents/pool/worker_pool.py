"""The worker processes of all of a run's agents."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable

from evallanes.agents.base import AgentError
from evallanes.agents.pool.replay_lease import ReplayLease, ReuseState
from evallanes.agents.pool.worker_factory import (
    EnvironmentOverrides,
    ImportDeferredError,
    ProcessHost,
    Worker,
    WorkerAgent,
    WorkerFactory,
)
from evallanes.gateway.types import TrialError
lazy from evallanes.agents.pool.import_probe import probe_import
lazy from evallanes.gateway.server import GatewayServer, TrialToken

# Two candidates alternate in every comparison, even at a concurrency of 1.
MIN_LOADED_AGENTS = 2


class AgentWorkerPool(ProcessHost):
    """Keeps at most `concurrency` agents loaded and `concurrency` workers alive, however many candidates there are."""

    def __init__(self, concurrency: int) -> None:
        super().__init__(self._probe_import)
        self._concurrency = concurrency
        self._factories: dict[Hashable, WorkerFactory] = {}
        self._loaded_factories: dict[WorkerFactory, None] = {}
        """The least recently used first."""
        self._eviction_lock = asyncio.Lock()
        self._reuse_states: dict[WorkerFactory, ReuseState] = defaultdict(ReuseState)
        self._verification_slots = asyncio.Semaphore(concurrency)
        self._busy_count = 0

    async def verify_agent(self, agent: WorkerAgent, server: GatewayServer) -> str:
        """Load `agent` up to its first call to `server`. Return its version, or "" if there was such a call."""
        async with self._verification_slots:
            try:
                factory = await self.acquire_factory(agent, server, {})
            except ImportDeferredError:
                return ""
            factory.user_count -= 1
            if not (agent.keeps_verified_worker or factory.user_count):
                await factory.stop()
        return factory.version

    async def acquire_factory(
        self, agent: WorkerAgent, server: GatewayServer, overrides: EnvironmentOverrides
    ) -> WorkerFactory:
        """Return the prepared factory of `agent` with `overrides`. The caller decrements its `user_count`."""
        key = (agent.identity, frozenset(overrides.items()))
        # Suites that repeat a candidate share its import, unless that makes calls, which each suite records.
        for factory_key in (key, (*key, agent)):
            if (factory := self._factories.get(factory_key)) is None:
                factory = self._factories[factory_key] = agent.create_factory(self, server, overrides)
            if factory.has_import_calls and factory.agent is not agent:
                continue
            try:
                await self._prepare_factory(factory)
            except AgentError, TrialError:
                if factory.agent is agent or not factory.has_import_calls:
                    raise
                continue
            if factory.agent is agent or not factory.has_import_calls:
                return factory
            factory.user_count -= 1
        raise AssertionError("the second key belongs to the agent")

    async def acquire_worker(self, factory: WorkerFactory, lease: ReplayLease | None) -> Worker:
        """Return a worker of `factory`. It has served another trial only if `lease` or `isolation` allows that."""
        if factory.agent.runs_concurrent_trials:
            return await self._acquire_shared_worker(factory)
        accepts_reused_worker = factory.agent.is_shared
        if lease and (reuse_state := self._reuse_states[factory]).is_enabled:
            if lease.accepts_reused_worker:
                await reuse_state.wait_for_capacity(factory)
            reuse_state.leased_count += 1
            lease.factory = factory
            accepts_reused_worker = lease.accepts_reused_worker and reuse_state.is_enabled
            lease.is_reused = accepts_reused_worker and bool(factory.idle_workers)
        self._busy_count += 1
        try:
            if accepts_reused_worker and factory.idle_workers:
                return factory.idle_workers.pop()
            if factory.agent.max_workers and factory.idle_workers:  # It may hold a lock on a file.
                await factory.close_unassigned_worker()
            await self._close_surplus_workers()
            return await factory.start_worker(may_be_reused=accepts_reused_worker)
        except BaseException:
            self._busy_count -= 1
            raise

    async def release_worker(
        self, factory: WorkerFactory, worker: Worker, lease: ReplayLease | None, *, is_reusable: bool
    ) -> None:
        """End a trial's use of `worker`. If it `is_reusable`, it waits for the next trial or for `resolve_lease`."""
        if factory.agent.runs_concurrent_trials:
            worker.trial_count -= 1
            if not is_reusable and factory.shared_worker is worker:
                factory.shared_worker = None
            if not worker.trial_count and factory.shared_worker is not worker:
                await factory.close_worker(worker)
            return
        self._busy_count -= 1
        if not is_reusable:
            await factory.close_worker(worker)
        elif lease:
            lease.idle_worker = worker
            factory.user_count += 1
        else:
            factory.idle_workers.append(worker)

    async def resolve_lease(self, lease: ReplayLease, *, is_reproduced: bool) -> None:
        """Make the worker of `lease` available to other replays if its trial `is_reproduced`, else kill it."""
        if not (factory := lease.factory):
            return
        reuse_state, worker = self._reuse_states[factory], lease.idle_worker
        reuse_state.release_lease(lease.seconds if lease.is_reused and is_reproduced else float("inf"))
        if worker:
            try:
                if is_reproduced and reuse_state.is_enabled:
                    factory.idle_workers.append(worker)
                else:
                    await factory.close_worker(worker)
            finally:
                factory.user_count -= 1

    def disable_reuse(self, factory: WorkerFactory) -> None:
        """Give each later trial of `factory`, whose agent carries state between trials, a new worker."""
        self._reuse_states[factory].is_enabled = False

    async def close(self) -> None:
        """Kill every process. No trial may be running."""
        if not self._factories:
            return
        try:
            while self._factories:
                await self._factories.popitem()[1].stop()
        finally:
            self._loaded_factories.clear()
            self.reaper.close()
            del self.reaper

    async def _probe_import(
        self, factory: WorkerFactory, access_token: TrialToken, load: Callable[[], Awaitable[None]]
    ) -> None:
        # A paused import keeps one of the `import_slots`, for which other agents would wait.
        may_pause = factory.agent.keeps_verified_worker and len(self._factories) <= (os.process_cpu_count() or 1)
        await probe_import(factory, access_token, load, may_pause=may_pause)

    async def _prepare_factory(self, factory: WorkerFactory) -> None:
        async with self._eviction_lock:
            self._loaded_factories.pop(factory, None)
            while len(self._loaded_factories) >= max(self._concurrency, MIN_LOADED_AGENTS) and (
                unused := next((loaded for loaded in self._loaded_factories if not loaded.user_count), None)
            ):
                del self._loaded_factories[unused]
                await unused.stop()
            self._loaded_factories[factory] = None
            factory.user_count += 1
        try:
            if not factory.is_loaded:
                await self._close_surplus_workers(starting_count=1)
            await factory.prepare()
        except BaseException:
            factory.user_count -= 1
            raise

    async def _acquire_shared_worker(self, factory: WorkerFactory) -> Worker:
        async with factory.shared_worker_lock:
            worker = factory.shared_worker = factory.shared_worker or await factory.start_worker()
            worker.trial_count += 1
            return worker

    async def _close_surplus_workers(self, starting_count: int = 0) -> None:
        while factories := [factory for factory in self._loaded_factories if factory.unassigned_count]:
            unassigned_count = sum(factory.unassigned_count for factory in factories)
            if self._busy_count + starting_count + unassigned_count <= self._concurrency:
                return
            await factories[0].close_unassigned_worker()
