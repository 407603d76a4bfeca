"""The `acp` agent: any program that implements the Agent Client Protocol, driven directly or through acpx."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from evallanes.agents.base import AgentError, Assignment, SandboxRequirements, Session
from evallanes.agents.coding.acp_client import AcpSession
from evallanes.agents.coding.acpx import AcpxSession
from evallanes.agents.coding.base import CodingAgent
from evallanes.agents.coding.claude_code import CLAUDE_CODE
from evallanes.agents.coding.codex import CODEX
from evallanes.agents.coding.opencode import OPENCODE
from evallanes.agents.coding.pi import PI
from evallanes.agents.coding.settings import (
    AgentConfigContext,
    AgentConfigFiles,
    Argument,
    CodingCandidate,
    ProgramProfile,
)
from evallanes.agents.command_line import CommandLine
from evallanes.agents.source_files import SourceFiles, is_private
from evallanes.common.errors import InvalidSettingError
from evallanes.config.bundled_files import resolve_bundled_command
from evallanes.config.project import Project
from evallanes.gateway.types import Request
from evallanes.results.causes import Cause
from evallanes.sandbox.mounts import is_under

_PROFILE_BY_PROGRAM = {"opencode": OPENCODE, "codex-acp": CODEX, "claude-agent-acp": CLAUDE_CODE, "pi-acp": PI}


def _configure_generic_agent(context: AgentConfigContext) -> AgentConfigFiles:
    return AgentConfigFiles({}, {"ANTHROPIC_MODEL" if context.api == "messages" else "OPENAI_MODEL": context.model})


_GENERIC_PROFILE = ProgramProfile(
    "this ACP agent", ["chat", "responses", "messages"], _configure_generic_agent, efforts=()
)


class AcpCandidate(CodingCandidate):
    command: list[Argument] = Field(
        min_length=1, description="The agent's argv. Paths are relative to the project root."
    )
    client: Literal["evallanes", "acpx"] = Field("evallanes", description="The ACP client that drives the agent.")
    permissions: Literal["allow", "deny"] = Field("allow", description="The response to every permission request.")


class AcpAgent(CodingAgent):
    """Runs the candidate's `command` over ACP, with the profile of a known adapter or a generic one."""

    settings = AcpCandidate
    over_acp = True

    def __init__(self, candidate: AcpCandidate, project: Project, directory: Path) -> None:
        self.profile = _PROFILE_BY_PROGRAM.get(Path(candidate.command[0]).name, _GENERIC_PROFILE)
        self.relays_replies = self.profile is not _GENERIC_PROFILE
        self.receives_mcp_server_over_acp = self.profile is _GENERIC_PROFILE
        if self.profile is _GENERIC_PROFILE:
            for key in candidate.model_fields_set & {"system", "system_file", "context_window"}:
                hint = f"Pass it in 'command'. It can be set only for {', '.join(_PROFILE_BY_PROGRAM)}."
                raise InvalidSettingError(f"ACP cannot pass '{key}' to an agent", hint, key=key)
        super().__init__(candidate, project, directory)
        self._command_line = CommandLine(resolve_bundled_command(candidate.command), project, directory)
        if private_file := next((file for file in self._command_line.files if is_private(file, project)), None):
            message = f"'command' names {project.get_text_file(private_file).name}, which may contain keys or answers"
            raise InvalidSettingError(message, "Pass environment variables with 'env'.", key="command")
        self._uses_acpx = candidate.client == "acpx"
        if not self._uses_acpx:
            self.receives_message_ids = True
            if self.profile not in (OPENCODE, PI):
                self.abilities |= {"steer"}
            if self.profile not in (CODEX, PI):  # Codex runs with full access, and Pi has no permissions.
                self.abilities |= {"permission"}
        self._allows_tools = candidate.permissions == "allow"

    @cached_property
    def _source_files(self) -> SourceFiles:
        """The source files of a user-defined agent; empty for a known adapter."""
        entry_points = (
            [*self._command_line.files, *self._command_line.modules] if self.profile is _GENERIC_PROFILE else []
        )
        return SourceFiles(self._project, entry_points, [module.parent for module in self._command_line.modules])

    def get_program_names(self) -> Sequence[str]:
        names = [self._command_line.program]
        if self.profile is PI:  # The other adapters bundle their agent.
            names.append("pi")
        if self._uses_acpx:
            names.append("acpx")
        return names

    def get_source_files(self) -> Sequence[Path]:
        return [*super().get_source_files(), *sorted(self._source_files.files)]

    def get_sandbox_requirements(self) -> SandboxRequirements:
        requirements = super().get_sandbox_requirements()
        source_mounts = sorted(
            path
            for path in {*self._source_files.mounts, *self._command_line.files}
            if not is_under(path, requirements.mounts)
        )
        return SandboxRequirements([*requirements.mounts, *source_mounts], requirements.path)

    async def read_version(self) -> str:
        """Return "" for an unknown program, because `--version` could start the agent itself, outside the sandbox."""
        return "" if self.profile is _GENERIC_PROFILE else await super().read_version()

    async def write_configuration(self, assignment: Assignment) -> dict[str, str]:
        env = {"PI_ACP_PI_COMMAND": str(self.programs[1].executable)} if self.profile is PI else {}
        if self._command_line.modules:
            env["PYTHONPATH"] = os.pathsep.join(str(module.parent) for module in self._command_line.modules)
        return env | await super().write_configuration(assignment)

    def is_side_call(self, request: Request) -> bool:
        return self.profile is not _GENERIC_PROFILE and super().is_side_call(request)

    def session(self, assignment: Assignment) -> Session:
        command = [str(self.programs[0].executable), *self._command_line.build_arguments(assignment.scenario.files)]
        if not self._uses_acpx:
            return AcpSession(self, assignment, command, allows_tools=self._allows_tools)
        if self.receives_mcp_server_over_acp and assignment.scenario.tools:
            raise AgentError(Cause.NOT_APPLICABLE, "only the built-in client passes the tools to an ACP agent")
        acpx = self.programs[len(self.get_program_names()) - 1].executable
        return AcpxSession(self, assignment, str(acpx), command, allows_tools=self._allows_tools)
