"""An `http` agent with `start`: the harness runs the user's server, whose calls pass through the gateway."""

import sys
import time
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from pydantic_core import to_json

from evallanes.agents.base import AgentError, Assignment, Session
from evallanes.agents.checkout import Checkout
from evallanes.agents.http.command import ServiceCommand
from evallanes.agents.http.reply import HttpReply
from evallanes.agents.http.request import RequestTemplate
from evallanes.agents.http.settings import PORT_PLACEHOLDER, HttpCandidate
from evallanes.agents.pool.agent import PooledAgent, PooledSession
from evallanes.agents.pool.worker_factory import Worker, WorkerFactory
from evallanes.agents.runtimes import is_intercepted_program
from evallanes.agents.startup_error import summarize_startup_error
from evallanes.common.errors import InvalidSettingError
from evallanes.config.messages import Message
from evallanes.config.project import Project
from evallanes.config.suite import Scenario
from evallanes.nodeworker.command import add_node_interception
from evallanes.results.causes import Cause
lazy from evallanes.agents.http.client import HttpClient
lazy from evallanes.agents.http.process import ServiceProcess, reserve_port
lazy from evallanes.agents.http.reset import run_reset_command
lazy from evallanes.gateway.tokens import TrialToken
lazy from evallanes.pyworker.runtime.interception.child_processes import prepend_startup_directory


class ServiceAgent(PooledAgent):
    """Posts each prompt to a process of the candidate's `start` command, which serves one trial at a time."""

    settings = HttpCandidate
    timeout_seconds = 300
    max_requests = 50
    abilities = frozenset({"cancel", "follow_up"})
    candidate: HttpCandidate

    def __init__(self, candidate: HttpCandidate, project: Project, directory: Path) -> None:
        # `headers` and `query` are for the service. The model's route would also send them to the provider.
        super().__init__(candidate.model_copy(update={"headers": {}, "query": {}}), project, directory)
        assert candidate.start
        if candidate.cost_usd:
            hint = "Remove it: the gateway meters a started service's model calls."
            raise InvalidSettingError("'cost_usd' applies only to a deployed endpoint", hint, key="cost_usd")
        self.request = RequestTemplate(candidate)
        self._command = ServiceCommand("start", candidate.start, project, directory)
        self._reset_command: ServiceCommand | None = None
        if reset := candidate.reset:
            if any(map(PORT_PLACEHOLDER.search, reset)):
                hint = "It runs before the service starts, so change the files or the database directly."
                raise InvalidSettingError("'reset' cannot use {{ port }}", hint, key="reset")
            self._reset_command = ServiceCommand("reset", reset, project, directory)
            self.serial_key = tuple(reset)
            self.keeps_verified_worker = False  # It may have read what `reset` replaces.

    @cached_property
    def identity(self) -> Hashable:
        return super().identity, self.request.url, frozenset(self.request.headers.items())

    @cached_property
    def may_ignore_proxy(self) -> bool:
        """Whether the service is a program whose sockets are not intercepted in process."""
        return not is_intercepted_program(self._command.name, self._command.build_search_path())

    def get_source_files(self) -> Sequence[Path]:
        commands = filter(None, (self._command, self._reset_command))
        return list({path for command in commands for path in command.find_source_files()})

    def get_secrets(self) -> Iterable[str]:
        return [*super().get_secrets(), *self.request.variable_reader.secrets]

    def validate_messages(self, messages: Sequence[Message], scenario: Scenario) -> None:
        """The `body` template receives the list."""

    def validate_attachments(self, paths: Sequence[Path], scenario: Scenario) -> None:
        self.request.require_attachments()

    async def inspect_program(self) -> str:
        started_at = time.time()
        try:
            await self.verify_without_run()
        except AgentError as error:
            if error.cause is not Cause.AGENT_CRASHED:
                hint = "Export it." if error.cause is Cause.NO_CREDENTIALS else "Install it, or fix its name."
                raise InvalidSettingError(error.detail, hint, key="start") from None
            public, private = summarize_startup_error(error, self, self.project.root, started_at)
            hint = "Make it listen on {{ port }}; pass environment variables with 'env'."
            message = "the service does not start" + (f": {public}" if public else "")
            raise InvalidSettingError(message, hint, key="start", private=private) from None
        return f"{self._command.name}, with {len(self.get_source_files()):,} of the project's files"

    def session(self, assignment: Assignment) -> Session:
        return _ServiceSession(self, assignment)

    async def run_reset(self, assignment: Assignment) -> None:
        """Run the candidate's `reset` command, if any, as part of the trial of `assignment`. Raises `AgentError`."""
        if not self._reset_command:
            return
        server, access_token = assignment.server, assignment.access_token
        assert server and access_token
        variables = self._build_variables(access_token, server.url)
        env = self.build_process_environment(assignment.environment, variables, self.pool.create_tag())
        enter_namespace = await server.agent_network.prepare_process(access_token)
        arguments = self._reset_command.build_arguments()
        await run_reset_command(arguments, self.project.root, env, enter_namespace, self.pool.reaper)

    async def spawn_worker(self, factory: WorkerFactory, access_token: TrialToken) -> Worker:
        self.request.require_variables()
        variables = self._build_variables(access_token, factory.server.url)
        bypassing_id = self.candidate.id if self.may_ignore_proxy else None
        enter_namespace = await factory.server.agent_network.prepare_process(access_token, bypassing_id)
        port_lock, tag = reserve_port(), factory.pool.create_tag()
        port = port_lock.getsockname()[1]
        client = HttpClient(PORT_PLACEHOLDER.sub(str(port), self.request.url), self.request.headers, is_deployed=False)
        process = ServiceProcess(access_token, self.candidate, client, port_lock, factory.pool.reaper, tag)
        try:
            env = self.build_process_environment(factory.overrides, variables | {"PORT": str(port)}, tag)
            await process.spawn(self._command.build_arguments(port), self.project.root, env, enter_namespace)
        except BaseException:
            await process.close()
            raise
        return process

    def _build_variables(self, access_token: TrialToken, gateway_url: str) -> dict[str, str]:
        variables = add_node_interception(self.environment.build_variables(access_token, gateway_url))
        if isinstance(self.project, Checkout):
            prefixes = [Path(sys.prefix), *(root / ".venv" for root in self.project.environment_roots)]
            # The interception's sitecustomize must stay first: it runs the import guard's, but not the reverse.
            variables = prepend_startup_directory(self.project.redirect_imports(variables, prefixes))
        # Buffered output would be missing from the transcript of a service that is killed.
        return variables | {"PATH": self._command.build_search_path(), "PYTHONUNBUFFERED": "1"}


class _ServiceSession(PooledSession):
    agent: ServiceAgent

    async def start(self) -> None:
        await self.agent.run_reset(self.assignment)
        await super().start()
        # A shared process that exited after its last trial is not this trial's failure.
        while self.agent.is_shared and self.worker and self._process.has_served and not await self.worker.is_idle():
            await self.close()
            await super().start()
        self._process.begin_trial()

    @property
    def _process(self) -> ServiceProcess:
        assert isinstance(self.worker, ServiceProcess)
        return self.worker

    async def send(self, prompt: str) -> str:
        if not self.is_between_turns:
            raise AgentError(
                Cause.STEP_UNSUPPORTED, "a service whose request was cancelled cannot take another message"
            )
        assignment, paths = self.assignment, self.agent.candidate.reply_paths
        payload = to_json(self.agent.request.render_body(assignment, prompt, assignment.session_id))
        self.is_between_turns = False
        try:
            reply = HttpReply(await self._process.client.post(payload, paths), paths)
            answer_event, reported_calls = reply.read_answer_event(), reply.read_tool_calls()
        except AgentError as error:
            raise await self._process.add_output(error) from None
        self.is_between_turns = True
        # The gateway has added the calls that a model requested.
        observed_names = {call.name for call in assignment.observation.tool_calls}
        if unrecorded_calls := [call for call in reported_calls if call.name not in observed_names]:
            assignment.observation.events += unrecorded_calls
            self.forbid_reuse()
        assignment.observation.events.append(answer_event)
        return answer_event.text
