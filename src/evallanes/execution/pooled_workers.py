"""Connects a run to its `AgentWorkerPool`: calls made at import, serial candidates and verified process reuse."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AsyncExitStack
from copy import replace

from evallanes.agents.base import AgentError
from evallanes.agents.pool.agent import PooledAgent
from evallanes.agents.pool.replay_lease import ReplayLease, current_lease
from evallanes.agents.pool.worker_factory import WorkerFactory
from evallanes.agents.pool.worker_pool import AgentWorkerPool
from evallanes.execution.attempt_state import RunnableAttempt
from evallanes.execution.python_scenario import PythonScenario
from evallanes.execution.services import RunServices
from evallanes.gateway.channel import Channel
from evallanes.planning.plan import Plan, Trial
lazy from evallanes.gateway.tokens import TrialToken
lazy from evallanes.recording.recording_source import RecordingSource

MAX_IMPORT_REQUESTS = 1000


class PooledTrialRunner:
    """Runs the attempts of the `PooledAgent`s in `plan`, whose workers are in `pool`."""

    def __init__(self, plan: Plan, pool: AgentWorkerPool, services: RunServices) -> None:
        self._pool = pool
        self._services = services
        self._candidates = {candidate.agent: candidate for candidate in plan.candidates}
        self._latest_trial: Trial | None = None
        self._semaphores: dict[Hashable, asyncio.Semaphore] = {}
        self._diverged_indexes: set[int] = set()
        """The trials whose last attempt, in a reused process, did not reproduce the recording."""
        pool.serve_imports(self._run_import)

    async def run_attempt(self, trial: Trial, attempt: RunnableAttempt) -> bool:
        """Run `attempt`. Return False if it must be discarded, and `trial` run again in a new process."""
        agent = trial.candidate.agent
        if not isinstance(agent, PooledAgent):
            await attempt.run()
            return True
        self._latest_trial = trial
        has_diverged = trial.position in self._diverged_indexes
        self._diverged_indexes.discard(trial.position)
        # A test function cannot run twice.
        lease = None if isinstance(trial.group.scenario, PythonScenario) else ReplayLease(not has_diverged)
        is_reproduced = False
        async with AsyncExitStack() as stack:
            for key, limit in ((agent.settings_key, agent.max_workers), (agent.serial_key, 1)):
                if key and limit:
                    await stack.enter_async_context(self._semaphores.setdefault(key, asyncio.Semaphore(limit)))
            stack.enter_context(current_lease.set(lease))
            try:
                await attempt.run()
                if lease and lease.source and lease.observation:
                    is_reproduced = lease.source.is_reproduced(lease.observation)
            finally:
                if lease:
                    if has_diverged and is_reproduced and lease.factory:
                        self._pool.disable_reuse(lease.factory)
                    await self._pool.resolve_lease(lease, is_reproduced=is_reproduced)
        if lease and lease.is_reused and not is_reproduced:
            self._diverged_indexes.add(trial.position)
            return False
        return True

    async def _run_import(
        self, factory: WorkerFactory, access_token: TrialToken, load: Callable[[], Awaitable[None]]
    ) -> None:
        agent, reply_sources = factory.agent, self._services.reply_sources
        assert self._latest_trial
        # An import belongs to a candidate, so any trial can stand for it.
        trial = replace(self._latest_trial, candidate=self._candidates[agent])
        source, trace = reply_sources.open_import_source(trial), self._services.traces.create_trace([])
        channel = Channel(source, MAX_IMPORT_REQUESTS, trial.group.scenario.settings, None, agent.is_side_call, trace)
        channel.configured_parameters = agent.candidate.params
        access_token.bind_channel(channel)
        crash: AgentError | None = None
        try:
            await load()
        except AgentError as error:
            crash = error
        finally:
            await access_token.unbind_channel()
            call_error = channel.error
            channel.close()
            trace.destroy()
        has_recorded = source.has_recording or (isinstance(source, RecordingSource) and not source.is_empty)
        factory.has_import_calls |= bool(channel.usage_meter.request_count or channel.error or has_recorded)
        # A crash explains the recorded calls that were never made.
        if failure := call_error if crash else channel.error:
            failure.detail = f"while the agent was imported: {failure.detail}"
            raise failure
        if crash:
            raise crash
        reply_sources.finish_import(source)
