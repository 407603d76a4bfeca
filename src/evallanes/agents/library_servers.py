"""Keeps the libraries of `python` agents imported between the runs of `run --watch`.

The watching process owns the servers. Each run is a fork of it, and starts its workers as forks of a server.
"""

import json
import os
import secrets
import select
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evallanes.agents.base import AgentError
from evallanes.agents.function import FunctionAgent, FunctionWorker, SpawnedWorker
from evallanes.agents.pool.worker_factory import WorkerFactory
from evallanes.common.processes import kill_process_group
from evallanes.gateway.persistent_endpoint import PersistentEndpoint
from evallanes.gateway.tokens import TrialToken
from evallanes.pyworker.connection import WorkerConnection
from evallanes.pyworker.process import IMPORT_TIMEOUT_SECONDS, WorkerError, WorkerLostError, read_response
from evallanes.pyworker.runtime.access_log import LOG_VARIABLE
from evallanes.sandbox.process_scan import TAG_VARIABLE, kill_processes
lazy from evallanes.gateway.namespace.seccomp import SuspendedCall, install_filter

_UNBOUND_TOKEN = "evallanes-library-server"


@dataclass(frozen=True, slots=True)
class ServerSpec:
    """How the workers for the function `target` are started. Workers with equal specs can share a server."""

    target: str
    command: tuple[str, ...]
    variables: tuple[tuple[str, str], ...]


class LibraryServer:
    """The process of `spec`, in the directory `root` and in the namespace of `endpoint`."""

    def __init__(self, spec: ServerSpec, root: Path, endpoint: PersistentEndpoint) -> None:
        self._endpoint = endpoint
        self._tag = f"{secrets.token_hex(8)}/"
        self._filter_descriptors: list[int] = []
        self._job_socket, remote_job_socket = socket.socketpair()
        self._descriptor_socket, remote_socket = socket.socketpair()
        self._remote_descriptor = remote_socket.fileno()

        def enter_namespace() -> None:
            if endpoint.namespace:
                endpoint.namespace.enter()
                socket.send_fds(remote_socket, [b"\0"], [install_filter()])

        with remote_job_socket, remote_socket:
            self._process = subprocess.Popen(
                [*spec.command[:-1], "trial"],
                cwd=root,
                env=dict(spec.variables) | {TAG_VARIABLE: self._tag},
                stdin=remote_job_socket.fileno(),
                stdout=remote_job_socket.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=[self._remote_descriptor],
                preexec_fn=enter_namespace,
            )
        if endpoint.namespace:
            self._filter_descriptors = socket.recv_fds(self._descriptor_socket, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
            endpoint.filter_descriptors.update(self._filter_descriptors)

    def run_job(self, job: str, **arguments: Any) -> Any:
        """Between runs, call `job` of `library_server.py` with `arguments`. Raises `WorkerError`."""
        return self._run_job(job, arguments, self._filter_descriptors)

    def fork_process(self, descriptors: Sequence[int], **arguments: Any) -> list[int]:
        """In a run, return the result of the job `fork_process` for `descriptors` and `arguments`."""
        with suppress(ConnectionError):
            socket.send_fds(self._descriptor_socket, [b"\0"], descriptors)
        numbers: list[int] = self._run_job("fork_process", {"socket_descriptor": self._remote_descriptor, **arguments})
        return numbers

    def close(self) -> None:
        """Kill the server and its descendants."""
        kill_processes(self._tag)
        self._process.kill()
        self._process.wait()
        self._job_socket.close()
        self._descriptor_socket.close()
        for descriptor in self._filter_descriptors:
            self._endpoint.filter_descriptors.remove(descriptor)
            os.close(descriptor)

    def _run_job(self, job: str, arguments: dict[str, Any], filter_descriptors: Sequence[int] = ()) -> Any:
        """Calls that `filter_descriptors` suspend, such as libc's to nscd, continue inside the namespace."""
        poller, line, deadline = select.poll(), b"", time.monotonic() + IMPORT_TIMEOUT_SECONDS
        for descriptor in (self._job_socket.fileno(), *filter_descriptors):
            poller.register(descriptor, select.POLLIN)
        with suppress(ConnectionError):
            self._job_socket.sendall(json.dumps([f"library_server:{job}", arguments, 0]).encode() + b"\n")
            while events := dict(poller.poll(max(0, deadline - time.monotonic()) * 1000)):
                if events.pop(self._job_socket.fileno(), None):
                    if not (chunk := self._job_socket.recv(2**16)):
                        break
                    if (line := line + chunk).endswith(b"\n"):
                        return read_response(json.loads(line))
                for descriptor in (descriptor for descriptor, mask in events.items() if mask & select.POLLIN):
                    with suppress(OSError):
                        SuspendedCall(descriptor).respond(None)
        raise WorkerLostError("the library server has exited or timed out")


class WatchedWorker(FunctionWorker):
    """A worker of a watched run: the `spawned` one, or else the library server's fork `pid`."""

    factory: WorkerFactory
    context: WatchContext
    spawned: SpawnedWorker | None = None
    pid: int
    tag: str

    async def load(self) -> None:
        try:
            result = await self.connection.run_job(
                "library_server:load_agent", IMPORT_TIMEOUT_SECONDS, job=self.load_job, **self.load_arguments
            )
        except WorkerError as error:
            raise AgentError(detail=f"{self.load_arguments['target']} cannot be imported:\n{error}") from error
        if "is_stale" in result:
            self.context.has_stale_server = True
            self.context.stop_run()
            raise AgentError(detail="the agent's libraries were imported with other environment variables")
        self.version = result["version"]

    async def close(self) -> None:
        if self.spawned:
            await self.spawned.close()
            return
        kill_process_group(self.pid)  # The server reaps it only after the run.
        self.connection.close()
        await self.factory.pool.reaper.kill_processes(self.tag)


@dataclass(slots=True)
class WatchContext:
    """What one watched run gets from the watching process: its `servers`, and a `log_directory` for access logs."""

    servers: dict[ServerSpec, LibraryServer]
    log_directory: Path
    stop_run: Callable[[], object] = lambda: None
    logs: dict[tuple[str, ServerSpec | None], Path] = field(default_factory=dict)
    """The access log of each candidate id, and of each spec for which a server is useful."""
    has_stale_server: bool = False

    async def start_worker(
        self, agent: FunctionAgent, factory: WorkerFactory, access_token: TrialToken, pass_fds: Sequence[int]
    ) -> WatchedWorker:
        """Return a worker of `agent` and `factory` with `access_token` and `pass_fds`, forked if it has a server."""
        spec = None
        # A fixture's variables differ from run to run, and another gateway has another address.
        if factory.server.persistent_endpoint and not factory.overrides:
            variables = agent.build_worker_environment(factory, access_token, "")
            items = ((name, value.replace(access_token.value, _UNBOUND_TOKEN)) for name, value in variables.items())
            spec = ServerSpec(agent.candidate.function, tuple(agent.get_command()), tuple(sorted(items)))
        log_path = self.logs.setdefault((agent.candidate.id, spec), self.log_directory / f"{len(self.logs)}.jsonl")
        worker = None
        if spec and (server := self.servers.get(spec)):
            with suppress(WorkerError):
                worker = await self._fork_worker(server, agent, factory, access_token, pass_fds, log_path)
        if not worker:
            spawned = await agent.spawn_process(factory, access_token, pass_fds, {LOG_VARIABLE: str(log_path)})
            worker = WatchedWorker(access_token, spawned.connection, spawned.load_arguments)
            worker.spawned, worker.inherited_descriptors = spawned, pass_fds
        worker.factory, worker.context = factory, self
        return worker

    async def _fork_worker(
        self,
        server: LibraryServer,
        agent: FunctionAgent,
        factory: WorkerFactory,
        access_token: TrialToken,
        pass_fds: Sequence[int],
        log_path: Path,
    ) -> WatchedWorker:
        await factory.server.agent_network.prepare_process(access_token)  # Serves the namespace, which the fork is in.
        tag = factory.pool.create_tag()
        harness_socket, worker_socket = socket.socketpair()
        with harness_socket, worker_socket:
            pid, *descriptors = server.fork_process(
                [worker_socket.fileno(), *pass_fds],
                token=access_token.value,
                variables={TAG_VARIABLE: tag, LOG_VARIABLE: str(log_path)},
                isolation=agent.candidate.isolation,
            )
            connection = await WorkerConnection.open(harness_socket.dup())
        worker = WatchedWorker(access_token, connection, agent.build_load_arguments())
        worker.pid = access_token.process_group_id = pid
        worker.tag, worker.inherited_descriptors = tag, descriptors
        return worker
