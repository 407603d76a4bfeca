"""The base classes of an agent whose trials run in the processes of an `AgentWorkerPool`."""

import os
import time
from collections.abc import Hashable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from evallanes.agents.base import Assignment, Session
from evallanes.agents.environment import AgentEnvironment, CustomAgentCandidate
from evallanes.agents.pool.replay_lease import ReplayLease, current_lease
from evallanes.agents.pool.worker_factory import EnvironmentOverrides, Worker, WorkerAgent, WorkerFactory
from evallanes.agents.source_files import CODE_SUFFIXES
from evallanes.config.project import Project
from evallanes.sandbox import process_scan
lazy from evallanes.agents.pool.worker_pool import AgentWorkerPool
lazy from evallanes.gateway.server import GatewayServer
lazy from evallanes.recording.replay_source import ReplaySource

_HOST_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_BEDROCK_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"


class PooledCandidate(CustomAgentCandidate):
    isolation: Literal["trial", "shared"] = Field(
        "trial", description="`trial` gives each trial a process in its initial state; `shared` shares one."
    )
    workers: int | None = Field(None, gt=0, le=1000, description="The candidate's maximum number of concurrent trials.")


class PooledAgent(WorkerAgent):
    """An agent in processes that the harness starts. A subclass implements `spawn_worker` and `session`."""

    calls_over_http = True
    candidate: PooledCandidate
    pool: AgentWorkerPool
    """Assigned when a run opens."""

    def __init__(self, candidate: PooledCandidate, project: Project, directory: Path) -> None:
        super().__init__(candidate, project, directory)
        self.project = project
        self.directory = directory
        self.environment = AgentEnvironment(candidate)
        self.is_shared = candidate.isolation == "shared"
        self.max_workers = candidate.workers
        self.serial_key: Hashable | None = None
        """Trials of agents with the same key never overlap, from their start to the end of their checks."""

    @cached_property
    def settings_key(self) -> str:
        """Equal for a candidate that several suites repeat."""
        return repr(self.candidate.model_dump())

    @cached_property
    def identity(self) -> Hashable:
        return self.settings_key, self.project.root, self.directory

    @cached_property
    def _reads_bedrock_key(self) -> bool:
        """Only such an agent gets the variable: with it set, AnthropicBedrock rejects an access key in code."""
        if not (self.candidate.model or "").startswith("bedrock/"):
            return False
        paths = (path for path in self.get_source_files() if path.suffix in CODE_SUFFIXES)
        return any(_BEDROCK_KEY_VARIABLE.encode() in path.read_bytes() for path in paths)

    def get_secrets(self) -> Iterable[str]:
        return self.environment.iter_secrets()

    def build_process_environment(
        self, overrides: EnvironmentOverrides, variables: dict[str, str], tag: str
    ) -> dict[str, str]:
        """Return the environment of a process with `overrides` and `tag`, given `AgentEnvironment`'s `variables`."""
        host_variables = {name: os.environ[name] for name in _HOST_VARIABLES if name in os.environ}
        # An override replaces a variable that the candidate passes through, but none that points at the gateway.
        overrides = {
            name: value
            for name, value in overrides.items()
            if name not in self.environment.key_variables and (name not in variables or name in self.candidate.env)
        }
        defaults = self.environment.placeholders | host_variables
        if self._reads_bedrock_key:
            defaults[_BEDROCK_KEY_VARIABLE] = variables["EVALLANES_TOKEN"]
        merged = defaults | variables | overrides | {process_scan.TAG_VARIABLE: tag}
        return {name: value for name, value in merged.items() if value is not None}

    async def start(self, server: GatewayServer) -> None:
        await self.pool.verify_agent(self, server)

    async def verify_without_run(self) -> str:
        """Load the agent up to its first call. Return its version, or "" if it made one. Raises `AgentError`."""
        server, pool = GatewayServer(), AgentWorkerPool(1)
        try:
            await server.start()
            return await pool.verify_agent(self, server)
        finally:
            await pool.close()
            await server.close()


class PooledSession(Session):
    """Holds a `worker` from `start` to `close`, with its calls routed to the trial. A subclass implements `send`."""

    def __init__(self, agent: PooledAgent, assignment: Assignment) -> None:
        self.agent = agent
        self.assignment = assignment
        self.worker: Worker | None = None
        self.is_between_turns = True
        """A subclass clears this during a turn. It stays cleared if the turn is cancelled or the worker exits."""
        self._factory: WorkerFactory | None = None
        self._lease: ReplayLease | None = None
        self._start_time = 0.0

    async def start(self) -> None:
        agent, assignment = self.agent, self.assignment
        assert assignment.server and assignment.access_token
        # A recording has no calls to the scenario's tools, so it cannot show that a reused process omitted one.
        lease = None if agent.is_shared or assignment.scenario.tools else current_lease.get()
        source = assignment.channel.source
        if lease and source.name == "recorded" and isinstance(source, ReplaySource) and source.is_reusable:
            self._lease, lease.source, lease.observation = lease, source, assignment.observation
        self._factory = await agent.pool.acquire_factory(agent, assignment.server, assignment.environment)
        self.worker = await agent.pool.acquire_worker(self._factory, self._lease)
        self._start_time = time.monotonic()
        if agent.runs_concurrent_trials:
            agent.environment.authorize_token(assignment.access_token)
        else:
            self.worker.access_token.bind_channel(assignment.channel)

    async def close(self) -> None:
        factory, worker, self._factory, self.worker = self._factory, self.worker, None, None
        if not factory:
            return
        try:
            if worker:
                await self._release_worker(factory, worker)
        finally:
            factory.user_count -= 1

    def forbid_reuse(self) -> None:
        """Declare a result that the recording cannot verify, so that only new processes' results count from now on."""
        if self._lease and self._factory:
            self._lease.source = None
            self.agent.pool.disable_reuse(self._factory)

    async def stop_concurrent_trial(self, worker: Worker) -> bool:
        """Stop what this trial runs in `worker`, which other trials are using. Return whether that succeeded."""
        return self.is_between_turns

    async def _release_worker(self, factory: WorkerFactory, worker: Worker) -> None:
        is_reusable = False
        try:
            if self.agent.runs_concurrent_trials:
                is_reusable = await self.stop_concurrent_trial(worker)
            else:
                await worker.access_token.unbind_channel()
                may_be_reused = self.agent.is_shared or bool(self._lease and self._lease.factory)
                is_reusable = may_be_reused and self.is_between_turns and await worker.is_idle()
        finally:
            if self._lease:
                self._lease.seconds = time.monotonic() - self._start_time
            await self.agent.pool.release_worker(factory, worker, self._lease, is_reusable=is_reusable)
