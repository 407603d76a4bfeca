"""The workers that a run's Python checks and tools share."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from evallanes.common.errors import InvalidSettingError
from evallanes.config.project import Project
from evallanes.pyworker.interpreter import find_default_interpreter
from evallanes.pyworker.process import (
    IMPORT_TIMEOUT_SECONDS,
    RUNTIME_DIRECTORY,
    WorkerError,
    WorkerLostError,
    WorkerProcess,
)

MAX_WORKERS = 8
FunctionRole = Literal["check", "tool"]
"""A module of `pyworker.runtime`, with the jobs `load` and `run`."""


class WorkerPool:
    """Runs the Python checks and tools of `project` in up to `MAX_WORKERS` processes, started on demand."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._idle_workers: list[WorkerProcess] = []
        self._workers: set[WorkerProcess] = set()
        self._executor = ThreadPoolExecutor(MAX_WORKERS)
        self._sources: dict[str, str | WorkerError | None] = {}
        self._check_parameters: dict[tuple[str, Path], list[str | None]] = {}

    def get_command(self) -> list[str]:
        """Return the arguments of a worker process. A subclass overrides this for another language."""
        return [find_default_interpreter(self._project.environment_roots), str(RUNTIME_DIRECTORY)]

    def locate_function(
        self, role: FunctionRole, target: str, directory: Path, hint: str, **load_arguments: Any
    ) -> list[Path]:
        """Import `target` from `directory`, and return a list with its source file, if it has one.

        Raises `InvalidSettingError` with `hint` if the import fails, or if the signature does not fit `role`.
        """
        key = json.dumps([role, target, str(directory), load_arguments])
        if key not in self._sources:
            try:
                self._sources[key] = self._run_job(role, target, directory, None, load_arguments)
            except WorkerError as error:
                self._sources[key] = error
        if isinstance(source := self._sources[key], WorkerError):
            raise InvalidSettingError(f"'{target}' cannot be used", hint, private=str(source).strip().splitlines()[-1])
        return [Path(source)] if source else []

    def list_check_parameters(self, target: str, directory: Path) -> list[str | None]:
        """Return the parameter names of the check `target`, imported from `directory`. Raises `WorkerError`."""
        if (key := (target, directory)) not in self._check_parameters:
            self._check_parameters[key] = self._run_job("check", target, directory, None, {"lists_parameters": True})
        return self._check_parameters[key]

    async def call_function(
        self, role: FunctionRole, target: str, directory: Path, timeout_seconds: float, **arguments: Any
    ) -> Any:
        """Call `target` from `directory` as a `role` with `arguments`, and return the job's result.

        Raises `WorkerError` if the function raises, exceeds `timeout_seconds` or terminates its process.
        """
        return await asyncio.wrap_future(
            self._executor.submit(self._run_job, role, target, directory, timeout_seconds, arguments)
        )

    def _run_job(
        self, role: FunctionRole, target: str, directory: Path, timeout_seconds: float | None, arguments: dict[str, Any]
    ) -> Any:
        """Run the `load` job on an idle or new worker, then the `run` job unless `timeout_seconds` is None."""
        try:
            worker = self._idle_workers.pop()
        except IndexError:
            self._workers.add(worker := WorkerProcess(self._project.root, self.get_command()))
        function = {"target": target, "directory": str(directory)}
        try:
            if timeout_seconds is None:
                return worker.run_job(f"{role}:load", IMPORT_TIMEOUT_SECONDS, **function, **arguments)
            # The function is imported first, so that a slow import does not count against its timeout.
            worker.run_job(f"{role}:load", IMPORT_TIMEOUT_SECONDS, **function)
            return worker.run_job(f"{role}:run", timeout_seconds, **function, **arguments)
        except WorkerLostError:
            self._workers.discard(worker)
            worker.kill()
            raise
        finally:
            if worker in self._workers:
                self._idle_workers.append(worker)

    def close(self) -> None:
        """Cancel the queued calls and kill all workers."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        for worker in list(self._workers):
            worker.kill()
