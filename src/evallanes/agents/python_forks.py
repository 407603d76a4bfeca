"""Starts a `python` agent's workers by forking a process that has already imported it."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import Any

from evallanes.agents.base import AgentError
from evallanes.agents.function import CONTROL_TIMEOUT_SECONDS, FunctionAgent, FunctionWorker
from evallanes.agents.pool.worker_factory import Worker, WorkerFactory
from evallanes.common.processes import kill_process_group
from evallanes.pyworker.connection import WorkerConnection
from evallanes.pyworker.process import IMPORT_TIMEOUT_SECONDS, WorkerError, WorkerLostError
lazy from evallanes.gateway.server import TrialToken

_EXIT_TIMEOUT_SECONDS = 1
_MAX_SERVER_DEATHS = 2
_FIRST_REPORT_TIMEOUT_SECONDS = 1
# A report costs more than a trial, and libraries are warm after a few, so only workers 1, 4, 16 and so on are asked.
_REPORT_INTERVAL_FACTOR = 4


class ForkServer:
    """The process `worker`, which forks a worker for each socket that is sent over `descriptor_socket`."""

    def __init__(self, worker: FunctionWorker, descriptor_socket: socket.socket) -> None:
        self.worker = worker
        self.descriptor_socket = descriptor_socket
        self.has_agent = True
        """False if the server has imported only libraries, so that each fork imports the project's modules."""
        self.collects_warm_up = True
        self._warm_up: dict[str, Any] | None = None
        self._applied_model_names: set[str] = set()
        self._ended_worker_count = 0
        self._next_reporting_worker = 1
        self._fork_lock = asyncio.Lock()
        self._has_requested_report = False
        self._first_report = asyncio.Event()

    async def fork_worker(self, access_token: TrialToken, *, is_warmed: bool = True) -> ForkedWorker:
        """Return a new worker with `access_token`. Raises `WorkerError` if the server has died.

        If `is_warmed`, the server first imports what earlier workers did, which takes as long as two of them.
        """
        async with self._fork_lock:
            is_first = is_warmed and not self._has_requested_report
            self._has_requested_report |= is_first
            if is_warmed and not is_first and not self._first_report.is_set():
                # Otherwise every concurrent trial would repeat the first one's lazy imports.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._first_report.wait(), _FIRST_REPORT_TIMEOUT_SECONDS)
                self._first_report.set()
            harness_socket, worker_socket = socket.socketpair()
            with worker_socket:
                connection = await WorkerConnection.open(harness_socket)
                connection.on_notification = self._accept_warm_up
                with suppress(ConnectionError):
                    socket.send_fds(self.descriptor_socket, [b"\0"], [worker_socket.fileno()])
            warm_up = self._take_warm_up() if is_warmed else None
            try:
                pid = await self.worker.connection.run_job(
                    "fork_server:fork_worker",
                    socket_descriptor=self.worker.inherited_descriptors[0],
                    token=access_token.value,
                    warm_up=warm_up,
                    reports_early=is_first,
                )
            except BaseException:
                connection.close()  # A worker exits at EOF.
                raise
        return ForkedWorker(access_token, connection, self, pid)

    async def collect_warm_up(self, connection: WorkerConnection) -> None:
        """Query the idle worker on `connection` for the library initialization that later forks can inherit."""
        self._ended_worker_count += 1
        if self.collects_warm_up and self._ended_worker_count == self._next_reporting_worker:
            self._next_reporting_worker *= _REPORT_INTERVAL_FACTOR
            with suppress(WorkerError):
                self._accept_warm_up(await connection.run_job("fork_server:describe_warm_up", CONTROL_TIMEOUT_SECONDS))

    def _take_warm_up(self) -> dict[str, Any] | None:
        """Return the latest report, unless the server has already applied all of it."""
        warm_up, self._warm_up = self._warm_up, None
        if not warm_up or not (warm_up["module_names"] or set(warm_up["model_names"]) - self._applied_model_names):
            return None
        self._applied_model_names.update(warm_up["model_names"])
        return warm_up

    def _accept_warm_up(self, warm_up: dict[str, Any] | None) -> None:
        self._warm_up = warm_up or self._warm_up
        self._first_report.set()


class ForkedWorker(FunctionWorker):
    """The process `pid`, which is a child of `server`."""

    def __init__(self, access_token: TrialToken, connection: WorkerConnection, server: ForkServer, pid: int) -> None:
        super().__init__(access_token, connection, server.worker.load_arguments)
        self._server = server
        self._pid = access_token.process_group_id = pid

    async def close(self) -> None:
        server = self._server
        try:
            if self.connection.is_idle:
                await server.collect_warm_up(self.connection)
        finally:
            # The pid cannot have been reused while the server, which has not reaped it, is alive.
            if not server.worker.connection.disconnected.is_set():
                kill_process_group(self._pid)
            try:
                # The server would block in `waitpid` while the kernel frees the worker's memory.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.connection.disconnected.wait(), _EXIT_TIMEOUT_SECONDS)
            finally:
                self.connection.close()
        with suppress(WorkerError):
            await server.worker.connection.run_job("fork_server:reap_worker", pid=self._pid)


class ForkingFactory(WorkerFactory):
    """Forks from the imported agent if that is safe, else from its libraries if that is safe, else spawns."""

    agent: FunctionAgent

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._fork_server: ForkServer | None = None
        self._dead_servers: list[ForkServer] = []
        self._libraries: dict[str, Any] | None = None
        """Set if the agent's import cannot be forked, until its libraries prove that they cannot either."""
        self._can_fork_agent = True
        self._server_lock = asyncio.Lock()

    async def _load_first_worker(self) -> None:
        if self._can_fork_agent:
            await self._start_agent_server()
        else:
            await super()._load_first_worker()

    async def _start_next_worker(self, *, may_be_reused: bool = False) -> Worker:
        while server := await self._get_fork_server():
            try:
                fork_worker = partial(server.fork_worker, is_warmed=not may_be_reused)
                return await (fork_worker(self.issue_token()) if server.has_agent else self.load_worker(fork_worker))
            except WorkerLostError:
                if self._fork_server is server:  # Its workers may still be running.
                    self._dead_servers.append(server)
                    self._fork_server = None
                if len(self._dead_servers) >= _MAX_SERVER_DEATHS:
                    self._can_fork_agent, self._libraries = False, None
            except WorkerError as error:
                raise RuntimeError(f"the fork server failed: {error}") from error
        return await super()._start_next_worker()

    async def _get_fork_server(self) -> ForkServer | None:
        async with self._server_lock:
            if not self._fork_server and self._can_fork_agent:
                await self._start_agent_server()
            if not self._fork_server and self._libraries:
                await self._start_library_server(self._libraries)
            return self._fork_server

    async def _spawn_server(self, access_token: TrialToken) -> ForkServer:
        descriptor_socket, remote_socket = socket.socketpair()
        with remote_socket:
            try:
                worker = await self.agent.spawn_worker(self, access_token, [remote_socket.fileno()])
            except BaseException:
                descriptor_socket.close()
                raise
            worker.connection.on_disconnect = descriptor_socket.close
            return ForkServer(worker, descriptor_socket)

    async def _start_agent_server(self) -> None:
        server: ForkServer | None = None

        async def spawn_worker(access_token: TrialToken) -> FunctionWorker:
            nonlocal server
            server = await self._spawn_server(access_token)
            server.worker.load_job = "fork_server:load_agent"
            return server.worker

        worker = await self.load_worker(spawn_worker)
        try:
            state = await worker.connection.run_job("fork_server:prepare_forks", IMPORT_TIMEOUT_SECONDS)
        except BaseException as error:
            await self.close_worker(worker)
            if isinstance(error, WorkerError):
                raise AgentError(detail=f"{self.agent.candidate.function} failed after its import:\n{error}") from error
            raise
        if state["can_fork"]:
            self._fork_server = server
        else:
            self._can_fork_agent, self._libraries, self._unused_worker = False, state["libraries"], worker

    async def _start_library_server(self, libraries: dict[str, Any]) -> None:
        server = await self._spawn_server(self.issue_token())
        server.has_agent, worker = False, server.worker
        arguments = {"target": self.agent.candidate.function, **libraries}
        try:
            with suppress(WorkerError):
                if await worker.connection.run_job("fork_server:load_libraries", IMPORT_TIMEOUT_SECONDS, **arguments):
                    self._fork_server = server
                    return
            self._libraries = None
        finally:
            if self._fork_server is not server:
                await self.close_worker(worker)

    def _detach_servers(self) -> list[Worker]:
        if self._fork_server and not self.server.persistent_endpoint:  # A watch uses the report in its next run.
            self._fork_server.collects_warm_up = False
        servers, self._fork_server, self._dead_servers = [self._fork_server, *self._dead_servers], None, []
        return [server.worker for server in servers if server]
