"""The `python` agent: a user's function, sync or async, that takes the input and returns the answer."""

import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pydantic import Field

from evallanes.agents.base import AgentError
from evallanes.agents.checkout import Checkout, find_shared_program
from evallanes.agents.function import FunctionAgent, FunctionCandidate, FunctionWorker
from evallanes.agents.pool.worker_factory import EnvironmentOverrides, ProcessHost, WorkerFactory
from evallanes.agents.python_forks import ForkingFactory
from evallanes.agents.source_files import SourceFiles, find_module
from evallanes.common.errors import InvalidSettingError
from evallanes.pyworker.interpreter import find_default_interpreter
from evallanes.pyworker.process import RUNTIME_DIRECTORY
from evallanes.pyworker.runtime.interception.child_processes import prepend_startup_directory
from evallanes.results.causes import Cause
lazy from evallanes.agents.library_servers import WatchContext
lazy from evallanes.gateway.server import GatewayServer, TrialToken


class PythonCandidate(FunctionCandidate):
    python: str | None = Field(None, description="The interpreter, 3.9 or later; by default, the project's.")


class PythonAgent(FunctionAgent):
    """Calls the candidate's `function` in forks of a process that has imported it."""

    settings = PythonCandidate
    program_key = "python"
    program_hint = "Create that environment, or fix the path."
    candidate: PythonCandidate
    watch_context: WatchContext | None = None
    """Assigned in a run of `--watch`."""

    def get_source_files(self) -> Sequence[Path]:
        return [path for path in self._source_files if path.exists()]  # The agent may have deleted one.

    @cached_property
    def _source_files(self) -> list[Path]:
        root = self.project.root
        roots = [self.directory, root, root / "src"]
        entry_points: list[Path] = []
        for target in filter(None, (self.candidate.function, self.candidate.reset)):
            module = target.rpartition(":")[0]
            entry_points += [base / module for base in roots] if module.endswith(".py") else find_module(module, roots)
        return list(SourceFiles(self.project, entry_points, roots).files)

    def create_factory(
        self, pool: ProcessHost, server: GatewayServer, overrides: EnvironmentOverrides
    ) -> WorkerFactory:
        # macOS's system frameworks crash in a forked process.
        can_fork = sys.platform == "linux" and not self.is_shared
        return (ForkingFactory if can_fork else WorkerFactory)(self, pool, server, overrides)

    async def spawn_worker(
        self, factory: WorkerFactory, access_token: TrialToken, pass_fds: Sequence[int] = ()
    ) -> FunctionWorker:
        if self.watch_context:
            return await self.watch_context.start_worker(self, factory, access_token, pass_fds)
        return await super().spawn_worker(factory, access_token, pass_fds)

    def get_command(self) -> list[str]:
        return [self._interpreter, str(RUNTIME_DIRECTORY), self.candidate.isolation]

    def extend_variables(self, variables: dict[str, str]) -> dict[str, str]:
        if isinstance(self.project, Checkout):
            # Only the interception's sitecustomize also runs the next one on the path.
            return prepend_startup_directory(
                self.project.redirect_imports(variables, Path(self._interpreter).parents[1:2])
            )
        return variables

    @cached_property
    def _interpreter(self) -> str:
        try:
            name = self.candidate.python or find_default_interpreter(self.project.environment_roots)
        except InvalidSettingError as error:
            raise AgentError(Cause.PROGRAM_MISSING, f"{error.message}. {error.hint}") from None
        shared_paths = filter(None, [find_shared_program(name, self.project)])
        paths = (self.project.root / name, self.directory / name, *shared_paths) if "/" in name else (name,)
        if interpreter := next(filter(None, map(shutil.which, paths)), None):
            return str(interpreter)
        raise AgentError(Cause.PROGRAM_MISSING, f"there is no interpreter at {name}")
