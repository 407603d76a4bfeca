"""The agents that use no model: `oracle` follows the reference solution, and `nop` does nothing."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar, get_args

from evallanes.agents.base import Agent, AgentError, Assignment, SandboxRequirements, Session
from evallanes.common.errors import SourceLocation
from evallanes.common.text import to_text
from evallanes.config.candidate import Candidate
from evallanes.config.messages import Message
from evallanes.config.project import Project
from evallanes.config.steps import AgentCapability
from evallanes.config.suite import Scenario
from evallanes.parsing.templates import Template
from evallanes.parsing.yaml_loader import Node
from evallanes.results.causes import Cause
from evallanes.results.events import Event
lazy from evallanes.config.harbor import TaskScenario
lazy from evallanes.sandbox import Result


class ModelFreeAgent(Agent):
    """Tests the scenario rather than a model, so it needs no key, price or script in any lane."""

    requires_solution: ClassVar[bool] = False

    def __init__(self, candidate: Candidate, project: Project, directory: Path) -> None:
        super().__init__(candidate.model_copy(update={"model": None}), project, directory)

    def validate_messages(self, messages: Sequence[Message], scenario: Scenario) -> None:
        """Accept any message list, because the prompt is not read."""

    def validate_attachments(self, paths: Sequence[Path], scenario: Scenario) -> None:
        """Accept any file. A solution finds them in its workspace."""

    def get_scenario_requirements(self, scenario: Scenario) -> SandboxRequirements | None:
        """Return the sandbox requirements for `scenario`. Unlike other agents, these use a sandbox only sometimes."""
        return None


class NopAgent(ModelFreeAgent):
    """Returns an empty answer. A scenario that it passes is broken."""

    abilities = frozenset(get_args(AgentCapability))  # So that it fails a scenario with steps, and is not skipped.

    def session(self, assignment: Assignment) -> Session:
        return _NopSession()


class _NopSession(Session):
    async def send(self, prompt: str) -> str:
        return ""


# Output goes to a file, as in Harbor, so that a service started by the solution can keep writing.
_SOLVE_SCRIPT = (
    "/solution/solve.sh >/logs/agent/oracle.txt 2>&1; code=$?; tail -c 2000 /logs/agent/oracle.txt; exit $code"
)


class OracleAgent(ModelFreeAgent):
    """Follows the scenario's reference solution. A scenario that it fails is broken."""

    timeout_seconds = 1800
    requires_solution = True

    def get_sandbox_requirements(self) -> SandboxRequirements:
        return SandboxRequirements()

    def get_scenario_requirements(self, scenario: Scenario) -> SandboxRequirements | None:
        return SandboxRequirements() if scenario.task or (scenario.solution and scenario.solution.shell) else None

    def session(self, assignment: Assignment) -> Session:
        return _OracleSession(assignment)


@cache
def _compile_template(text: str) -> Template:
    """Compile `text`. The loader has already rendered it for every row, so it cannot fail here."""
    return Template(Node(text, SourceLocation("solution")))


class _OracleSession(Session):
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment

    async def send(self, prompt: str) -> str:
        scenario, sandbox = self._assignment.scenario, self._assignment.sandbox
        if isinstance(scenario, TaskScenario):
            assert sandbox
            await sandbox.install(scenario.task_folder / "solution", "/solution", executable_name="solve.sh")
            env = {"DEBIAN_FRONTEND": "noninteractive"} | scenario.expand_variables(
                scenario.task_file.solution.env, os.environ
            )
            answer = _get_stdout(await sandbox.run(["bash", "-c", _SOLVE_SCRIPT], env=env))
        elif solution := scenario.solution:
            answer = (
                _get_stdout(await sandbox.run(self._render_template(solution.shell)))
                if sandbox and solution.shell
                else ""
            )
            if solution.answer is not None:
                answer = self._render_template(solution.answer)
        else:
            raise AgentError(Cause.NOT_APPLICABLE, "the scenario has no solution")
        self._assignment.observation.events.append(Event("message", answer))
        return answer

    def _render_template(self, text: str) -> str:
        return to_text(_compile_template(text).render(self._assignment.variables))


def _get_stdout(result: Result) -> str:
    if not result.ok:
        cause = Cause.LIMIT_EXCEEDED if result.exceeded_limit else Cause.AGENT_CRASHED
        raise AgentError(cause, f"the solution {result.summary}")
    return result.stdout.decode(errors="replace")
