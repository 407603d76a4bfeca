"""An agent that is a function, which workers call over the protocol of `pyworker/runtime/jobs.py`."""

import asyncio
import json
import socket
import subprocess
import time
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from evallanes.agents.base import AgentError, Assignment, Session
from evallanes.agents.pool.agent import PooledAgent, PooledCandidate, PooledSession
from evallanes.agents.pool.worker_factory import Worker, WorkerFactory
from evallanes.agents.startup_error import summarize_startup_error
from evallanes.common.errors import InvalidSettingError
from evallanes.common.processes import kill_process_group
from evallanes.common.text import replace_lone_surrogates
from evallanes.config.base import create_validation_error
from evallanes.config.messages import Message
from evallanes.config.project import Project
from evallanes.config.suite import Scenario
from evallanes.pyworker.connection import WorkerConnection
from evallanes.pyworker.process import IMPORT_TIMEOUT_SECONDS, ResponseTooLargeError, WorkerError, WorkerLostError
from evallanes.results.causes import Cause
from evallanes.results.events import create_answer_event
lazy from evallanes.gateway.server import TrialToken

CONTROL_TIMEOUT_SECONDS = 5
"""For a job that runs none of the user's code."""


def _validate_function_name(target: str) -> str:
    module, _, name = target.rpartition(":")
    if not module or not all(part.isidentifier() for part in name.split(".")):
        raise create_validation_error("must be module:name", "Write it like support.agent:run, or agent.py:run.")
    return target


FunctionName = Annotated[str, AfterValidator(_validate_function_name)]


class FunctionCandidate(PooledCandidate):
    function: FunctionName = Field(description="module:name, or file.py:name.")
    reset: FunctionName | None = Field(
        None, description="A function that resets files or databases before each trial. The trials then run serially."
    )
    keeps_session: bool = Field(False, description="Has no effect: a function always accepts follow-ups.")


class FunctionWorker(Worker):
    """A worker of `agent` that serves jobs on `connection`. `load_arguments` are those of its `load_job`."""

    def __init__(self, access_token: TrialToken, connection: WorkerConnection, load_arguments: dict[str, Any]) -> None:
        super().__init__(access_token)
        self.connection = connection
        self.load_arguments = load_arguments
        self.load_job = "agent:load"
        self.inherited_descriptors: Sequence[int] = ()
        """The process's numbers of the file descriptors that were passed to it."""

    async def load(self) -> None:
        try:
            result = await self.connection.run_job(self.load_job, IMPORT_TIMEOUT_SECONDS, **self.load_arguments)
        except WorkerError as error:
            raise AgentError(detail=f"{self.load_arguments['target']} cannot be imported:\n{error}") from error
        self.version = result["version"]

    async def is_idle(self) -> bool:
        with suppress(WorkerError):
            return bool(await self.connection.run_job("agent:is_idle", CONTROL_TIMEOUT_SECONDS))
        return False


class SpawnedWorker(FunctionWorker):
    """A worker in `process`, whose descendants have `tag`."""

    factory: WorkerFactory
    process: subprocess.Popen[bytes]
    tag: str

    async def close(self) -> None:
        if self.process.returncode is None:
            kill_process_group(self.process.pid)
        self.connection.close()
        try:
            await self.factory.pool.reaper.kill_processes(self.tag)
        finally:
            self.process.wait()


class FunctionAgent(PooledAgent):
    """Calls the candidate's `function`. A subclass provides the command of a worker for its language."""

    timeout_seconds = 300
    max_requests = 50
    abilities = frozenset({"cancel", "follow_up"})
    program_key: ClassVar[str]
    """The candidate's key that names the interpreter."""
    program_hint: ClassVar[str]
    candidate: FunctionCandidate

    def __init__(self, candidate: FunctionCandidate, project: Project, directory: Path) -> None:
        super().__init__(candidate, project, directory)
        self.runs_concurrent_trials = self.is_shared
        # Two candidates with one reset function use the same files or database.
        self.serial_key = candidate.reset
        self._has_attachments = False

    @cached_property
    def identity(self) -> Hashable:
        return super().identity, self._has_attachments

    @abstractmethod
    def get_command(self) -> list[str]:
        """Return the arguments of a worker process. Raises `AgentError` if the interpreter is missing."""

    def extend_variables(self, variables: dict[str, str]) -> dict[str, str]:
        """Return the environment `variables` with those that this language's workers need."""
        return variables

    def validate_messages(self, messages: Sequence[Message], scenario: Scenario) -> None:
        """The function receives the list as its argument."""

    def validate_attachments(self, paths: Sequence[Path], scenario: Scenario) -> None:
        """The import then verifies that the function has a `context` parameter."""
        self._has_attachments = True

    async def inspect_program(self) -> str:
        started_at = time.time()
        try:
            return await self.verify_without_run() or await asyncio.to_thread(self._read_interpreter_version)
        except AgentError as error:
            if error.cause is Cause.PROGRAM_MISSING:
                raise InvalidSettingError(error.detail, self.program_hint, key=self.program_key) from None
            public, private = summarize_startup_error(error, self, self.project.root, started_at)
            message = f"'{self.candidate.function}' cannot be used" + (f": {public}" if public else "")
            hint = "Name an importable function that takes the prompt; pass environment variables with 'env'."
            raise InvalidSettingError(message, hint, key="function", private=private) from None

    def session(self, assignment: Assignment) -> Session:
        return FunctionSession(self, assignment)

    async def spawn_worker(
        self, factory: WorkerFactory, access_token: TrialToken, pass_fds: Sequence[int] = ()
    ) -> FunctionWorker:
        """The process also inherits the file descriptors `pass_fds`."""
        return await self.spawn_process(factory, access_token, pass_fds, {})

    def build_load_arguments(self) -> dict[str, Any]:
        """Return the arguments of a worker's load job."""
        return {
            "target": self.candidate.function,
            "directory": str(self.directory),
            "requires_context": self._has_attachments,
            "reset": self.candidate.reset,
        }

    def build_worker_environment(self, factory: WorkerFactory, access_token: TrialToken, tag: str) -> dict[str, str]:
        """Return the environment of a worker of `factory` that has `access_token` and `tag`."""
        variables = self.extend_variables(self.environment.build_variables(access_token, factory.server.url))
        return self.build_process_environment(factory.overrides, variables, tag)

    async def spawn_process(
        self, factory: WorkerFactory, access_token: TrialToken, pass_fds: Sequence[int], variables: dict[str, str]
    ) -> SpawnedWorker:
        """Like `spawn_worker`, but always start a new process, which also has the environment `variables`."""
        command, tag, load_arguments = self.get_command(), factory.pool.create_tag(), self.build_load_arguments()
        environment = self.build_worker_environment(factory, access_token, tag) | variables
        enter_namespace = await factory.server.agent_network.prepare_process(access_token)
        harness_socket, worker_socket = socket.socketpair()
        with worker_socket:
            worker = SpawnedWorker(access_token, await WorkerConnection.open(harness_socket), load_arguments)
            worker.factory, worker.tag, worker.inherited_descriptors = factory, tag, pass_fds
            worker.process = subprocess.Popen(
                command,
                cwd=self.project.root,
                env=environment,
                stdin=worker_socket.fileno(),
                stdout=worker_socket.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=pass_fds,
                preexec_fn=enter_namespace,
            )
        return worker

    def _read_interpreter_version(self) -> str:
        return subprocess.run([self.get_command()[0], "--version"], capture_output=True, text=True).stdout.strip()


class FunctionSession(PooledSession):
    """Calls the function once per turn, in the same process."""

    agent: FunctionAgent

    async def start(self) -> None:
        await super().start()
        if reset := self.agent.candidate.reset:
            try:
                await self._run_job("agent:reset", IMPORT_TIMEOUT_SECONDS)
            except WorkerError as error:
                detail = replace_lone_surrogates(f"{reset} failed:\n{error}")
                raise AgentError(Cause.RESET_ERROR, detail) from error

    async def send(self, prompt: str) -> str:
        if not self.is_between_turns:
            raise AgentError(Cause.STEP_UNSUPPORTED, "a function that was cancelled cannot take another message")
        assignment = self.assignment
        try:
            result = await self._run_job(
                "agent:run", None, input=assignment.get_input(prompt), context=assignment.build_context()
            )
        except WorkerError as error:
            cause = Cause.LIMIT_EXCEEDED if isinstance(error, ResponseTooLargeError) else Cause.AGENT_CRASHED
            raise AgentError(cause, replace_lone_surrogates(str(error))) from error
        if result["answer"] is None:
            raise AgentError(Cause.NO_ANSWER, "the function returned None")
        answer = replace_lone_surrogates(result["answer"])
        if metadata := result.get("metadata"):
            metadata = json.loads(replace_lone_surrogates(json.dumps(metadata, ensure_ascii=False)))
        assignment.observation.events.append(
            create_answer_event(answer, is_data="is_data" in result, metadata=metadata)
        )
        return answer

    async def stop_concurrent_trial(self, worker: Worker) -> bool:
        assert isinstance(worker, FunctionWorker)
        if self.is_between_turns:
            return True
        with suppress(WorkerError):
            return bool(await worker.connection.run_job("agent:cancel", CONTROL_TIMEOUT_SECONDS, token=self._token))
        return False

    @property
    def _token(self) -> str | None:
        """The token that identifies the trial's calls in a worker that other trials are using."""
        assert self.assignment.access_token
        return self.assignment.access_token.value if self.agent.runs_concurrent_trials else None

    async def _run_job(self, job: str, timeout_seconds: float | None, **arguments: Any) -> Any:
        assert isinstance(self.worker, FunctionWorker)
        self.is_between_turns = False
        try:
            result = await self.worker.connection.run_job(job, timeout_seconds, token=self._token, **arguments)
        except WorkerError as error:
            self.is_between_turns = not isinstance(error, WorkerLostError)
            raise
        self.is_between_turns = True
        return result
