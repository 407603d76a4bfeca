"""Provides an attempt's sandbox, which is opened only if its agent or one of its checks needs it."""

import os
from contextlib import AsyncExitStack, suppress
from functools import cached_property
from pathlib import Path

from evallanes.agents.base import Agent, AgentError, SandboxRequirements
from evallanes.agents.model_free import ModelFreeAgent
from evallanes.common.errors import DiagnosticCollector, build_unset_variable_diagnostic
from evallanes.common.filesystem import StorageWriteError, check_writable
from evallanes.common.temp_directories import get_sandboxes_directory, get_temp_directory
from evallanes.gateway.types import TrialError
from evallanes.loading.scenario import LoadedScenario
from evallanes.parsing.templates import Variables
from evallanes.planning.plan import Plan, Trial
from evallanes.results.causes import Cause
from evallanes.results.events import Event, Observation
lazy from evallanes.execution.sandbox_config import build_sandbox_config
lazy from evallanes.sandbox import Config, Sandbox, SandboxError, Sandboxes, SandboxUnavailableError
lazy from evallanes.sandbox.cache_usage import CACHE_DIRECTORY, CacheUser
lazy from evallanes.sandbox.run_directory import remove_dead_runs

_AGENT_FAILURE_CAUSES = (Cause.TIMEOUT, Cause.AGENT_CRASHED, Cause.NO_ANSWER, Cause.REQUEST_CAP)
"""After these causes a Harbor task's tests still run, and the reward counts."""


class SandboxProvider:
    """The state that the sandboxes of `plan` share. The sandbox package loads lazily, since most runs need none."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._sandboxes: Sandboxes | None = None

    @property
    def sandboxes(self) -> Sandboxes:
        """The sandbox manager, created on first use."""
        if self._sandboxes is None:
            self._sandboxes = Sandboxes(self.plan.project.state_directory / CACHE_DIRECTORY)
        return self._sandboxes

    @property
    def is_initialized(self) -> bool:
        """Whether the sandbox manager has been created."""
        return self._sandboxes is not None

    @cached_property
    def hidden_paths(self) -> tuple[Path, ...]:
        """The paths that may reveal an answer: the store, suite directories with their recordings, and git history."""
        project = self.plan.project
        scenarios = [scenario for group in self.plan.groups for scenario in group.suite.scenarios]
        answer_files = {path for scenario in scenarios for path in scenario.answer_files}
        suite_files = {path for group in self.plan.groups for path in (group.suite.path, group.suite.path.resolve())}
        ancestors = {parent for path in answer_files | suite_files for parent in path.parents}
        git_directories = {directory / ".git" for directory in ancestors}
        paths = {
            project.evals_directory,
            project.root / ".env",
            *answer_files,
            *git_directories,
            *(path.parent for path in suite_files),
        }
        return project.state_directory, *sorted(path for path in paths if path.exists())

    async def verify_requirements(self) -> None:
        """Raise `InputError` if a `task_env` variable is unset, or no backend can provide a needed `sandbox: auto`."""
        diagnostics = DiagnosticCollector()
        for group in self.plan.groups:
            scenario = group.scenario
            if all(marks.skip for marks in scenario.list_marks()):
                continue
            for name in scenario.list_unset_variables(os.environ):
                diagnostics.items.append(
                    build_unset_variable_diagnostic(scenario.node.get_child("task_env").location, name)
                )
            for candidate in group.candidates:
                if candidate.agent.candidate.sandbox == "auto" and is_sandbox_required(candidate.agent, scenario):
                    try:
                        await self.sandboxes.select_backend(
                            Config(backend="docker" if scenario.needs_docker else "auto")
                        )
                    except SandboxUnavailableError as error:
                        if write_error := check_writable(get_temp_directory()):
                            raise StorageWriteError(get_temp_directory(), write_error) from None
                        location = scenario.node.location if scenario.needs_docker else candidate.node.location
                        diagnostics.add(location, error.reason, error.hint)
        diagnostics.raise_if_any()

    async def aclose(self) -> None:
        """Close the sandbox manager, and remove the directories of killed runs."""
        if self._sandboxes:
            await self._sandboxes.close()
        if any(get_sandboxes_directory().glob("run-*")):
            remove_dead_runs()


class translate_sandbox_errors:
    """Converts `SandboxError` to `TrialError`. A `contextmanager` would be five times slower."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # Naming `SandboxError` imports its package, which a success or a cancellation does not need.
        if isinstance(error, Exception) and isinstance(error, SandboxError):
            raise TrialError(Cause.SANDBOX_ERROR, str(error)) from None


def _get_sandbox_requirements(agent: Agent, scenario: LoadedScenario) -> SandboxRequirements | None:
    return (
        agent.get_scenario_requirements(scenario.settings)
        if isinstance(agent, ModelFreeAgent)
        else agent.get_sandbox_requirements()
    )


def _find_incompatibility(agent: Agent, scenario: LoadedScenario) -> str | None:
    if isinstance(agent, ModelFreeAgent):
        if agent.requires_solution and not scenario.has_solution:
            return "the scenario has no solution"
    elif scenario.needs_sandboxed_agent and not agent.get_sandbox_requirements():
        return "the scenario checks files, and this agent does not work in the sandbox"
    if not scenario.needs_docker:
        return None
    uses_sandbox = scenario.checks_workspace or _get_sandbox_requirements(agent, scenario)
    if uses_sandbox and agent.candidate.sandbox not in ("auto", "docker"):
        return f"the scenario needs Docker, and this candidate's sandbox is {agent.candidate.sandbox}"
    return None


def is_sandbox_required(agent: Agent, scenario: LoadedScenario) -> bool:
    """Return whether running `scenario` on `agent` opens a sandbox."""
    with suppress(Exception):  # The trials report a missing program.
        is_required = scenario.checks_workspace or _get_sandbox_requirements(agent, scenario)
        return bool(is_required) and not _find_incompatibility(agent, scenario)
    return False


class AttemptSandbox:
    """The sandbox of one attempt at `trial`, opened on demand."""

    def __init__(self, provider: SandboxProvider, trial: Trial, variables: Variables) -> None:
        self._provider = provider
        self._trial = trial
        self._agent = trial.candidate.agent
        self._scenario = trial.group.scenario
        self._variables = variables
        self._exit_stack: AsyncExitStack | None = None
        self._sandbox: Sandbox | None = None
        self._keeps_processes = self._scenario.settings.keep_processes

    def get_requirements(self) -> SandboxRequirements | None:
        """Return what the agent needs in its sandbox, or None if it runs this scenario outside one."""
        return _get_sandbox_requirements(self._agent, self._scenario)

    def require_compatibility(self) -> None:
        """Raise `TrialError` if the scenario does not apply to the agent."""
        if reason := _find_incompatibility(self._agent, self._scenario):
            raise TrialError(Cause.NOT_APPLICABLE, reason)

    def handle_agent_error(self, error: TrialError | AgentError, observation: Observation) -> bool:
        """Return whether grading continues after `error`. Raises `TrialError` if the sandbox failed.

        In a Harbor task, an agent failure is added to `observation`, and the tests still run.
        """
        if self._sandbox and self._sandbox.failure:
            raise TrialError(Cause.SANDBOX_ERROR, self._sandbox.failure) from None
        if not (self._scenario.task and self._sandbox and error.cause in _AGENT_FAILURE_CAUSES):
            return False
        observation.events.append(Event("error", f"{error.cause.agent_message}. {error.detail}".strip()))
        observation.answer = observation.answer or ""
        self._keeps_processes &= error.cause is not Cause.TIMEOUT
        return True

    async def open_for_agent(self, requirements: SandboxRequirements, gateway_socket: Path | None) -> Sandbox:
        """Open a sandbox that meets `requirements` and can reach `gateway_socket`."""
        provider = self._provider
        options = provider.plan.options
        config = build_sandbox_config(
            self._scenario,
            self._variables,
            # A recording must replay offline, so it is made without network access too.
            is_live=options.lane.is_live and not options.record,
            backend=self._agent.candidate.sandbox,
            mounts=requirements.mounts,
            path=requirements.path,
            hidden=provider.hidden_paths,
            gateway=gateway_socket,
        )
        user = self._build_cache_user() if config.setup or config.dockerfile else None
        self._exit_stack = AsyncExitStack()
        self._sandbox = await self._exit_stack.enter_async_context(provider.sandboxes.open(config, user))
        return self._sandbox

    def _build_cache_user(self) -> CacheUser:
        result = self._trial.create_result(None)
        suite_file = os.path.relpath(self._trial.group.suite.path, self._provider.plan.project.root)
        return CacheUser(suite_file, result.scenario, result.row, result.candidate)

    async def open_for_checks(self) -> Sandbox:
        """Return the agent's sandbox after ending its processes, or a new one if the agent used none."""
        if self._sandbox is None:
            return await self.open_for_agent(SandboxRequirements(), None)
        if not self._keeps_processes:
            await self._sandbox.end_processes()
        return self._sandbox

    async def close(self) -> None:
        """Close the sandbox, if one was opened."""
        if self._exit_stack:
            await self._exit_stack.aclose()
