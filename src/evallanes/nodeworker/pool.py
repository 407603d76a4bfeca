"""The Node.js workers that a run's checks share."""

import asyncio
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any

from evallanes.common.errors import InvalidSettingError
from evallanes.common.processes import kill_process_group
from evallanes.config.project import Project
from evallanes.nodeworker.command import NODE_HINT, build_worker_command
from evallanes.pyworker.connection import WorkerConnection
from evallanes.pyworker.pool import FunctionRole, WorkerPool
from evallanes.pyworker.process import WorkerLostError


class NodeWorkerPool(WorkerPool):
    """Sends all calls to one worker without waiting for earlier ones, which is far cheaper than a thread per call.

    If that worker hangs or exits, the cause is unknown, so its pending calls are repeated in separate workers.
    """

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._shared_worker: _SharedWorker | None = None
        self._unshared_targets: set[str] = set()

    def get_command(self) -> list[str]:
        if not (node := shutil.which("node")):
            raise InvalidSettingError("the 'javascript' check needs Node.js, but node is not on PATH", NODE_HINT)
        return build_worker_command([node], "check")

    async def call_function(
        self, role: FunctionRole, target: str, directory: Path, timeout_seconds: float, **arguments: Any
    ) -> Any:
        if target not in self._unshared_targets:
            worker = self._get_shared_worker()
            try:
                connection = (
                    worker.connect_task.result()
                    if worker.connect_task.done()
                    else await asyncio.shield(worker.connect_task)
                )
                return await connection.run_job(
                    f"{role}:run", timeout_seconds, target=target, directory=str(directory), **arguments
                )
            except WorkerLostError:
                self._unshared_targets.add(target)
                worker.kill()
        return await super().call_function(role, target, directory, timeout_seconds, **arguments)

    def _get_shared_worker(self) -> _SharedWorker:
        worker = self._shared_worker
        if worker and worker.connect_task.get_loop() is not asyncio.get_running_loop():
            worker.kill()
        if not worker or worker.is_killed:
            worker = self._shared_worker = _SharedWorker(self.get_command(), self._project.root)
        return worker

    def close(self) -> None:
        if self._shared_worker:
            self._shared_worker.kill()
        super().close()


class _SharedWorker:
    def __init__(self, command: list[str], root: Path) -> None:
        harness_socket, worker_socket = socket.socketpair()
        with worker_socket:
            self._process = subprocess.Popen(
                command,
                cwd=root,
                stdin=worker_socket.fileno(),
                stdout=worker_socket.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.connect_task = asyncio.create_task(WorkerConnection.open(harness_socket))
        self.is_killed = False

    def kill(self) -> None:
        """Kill the worker's process group. The connection then closes, which fails its pending jobs."""
        if not self.is_killed:
            self.is_killed = True
            kill_process_group(self._process.pid)
            self._process.wait()
