"""The base class of coding agents: their settings, programs and limits."""

import asyncio
import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from evallanes.agents.base import HOME_VARIABLE, Agent, AgentError, Assignment, SandboxRequirements, load_system_prompt
from evallanes.agents.coding.settings import AgentConfigContext, CodingCandidate, ProgramProfile, select_api
from evallanes.agents.environment import AgentEnvironment
from evallanes.agents.streams.fields import JsonFields
from evallanes.common.errors import InvalidSettingError
from evallanes.common.temp_directories import open_scratch_directory
from evallanes.config.project import Project
from evallanes.config.suite import Scenario
from evallanes.gateway.tool_names import MCP_PATH
from evallanes.gateway.types import Request
from evallanes.parsing.system_prompt import render_system_prompt
from evallanes.results.causes import Cause
from evallanes.sandbox import Program, find_program

_VERSION = re.compile(r"\d+\.\d+[\w.+-]*")
_VERSION_TIMEOUT_SECONDS = 60


class CodingAgent(Agent):
    """An agent that runs a coding program in the sandbox, configured by its `profile`."""

    timeout_seconds = 30 * 60
    max_requests = 200
    has_program = True
    calls_over_http = True
    abilities = frozenset({"follow_up", "cancel", "restart"})

    profile: ProgramProfile
    over_acp = False
    relays_replies = True
    """Whether the program's answer is the model's last reply, verbatim."""
    receives_mcp_server_over_acp = False
    """Whether the MCP server is passed when the ACP session opens, instead of in a configuration file."""

    def __init__(self, candidate: CodingCandidate, project: Project, directory: Path) -> None:
        super().__init__(candidate, project, directory)
        self._settings = candidate
        self._project = project
        self._api = select_api(candidate, self.profile)
        self._environment = AgentEnvironment(candidate)
        if name := next(filter(HOME_VARIABLE.fullmatch, candidate.env), None):
            raise InvalidSettingError(
                f"'env' names {name}, which would override the agent's home", "Remove it.", key="env"
            )
        if candidate.effort and candidate.effort not in self.profile.efforts:
            hint = f"Use one of: {', '.join(self.profile.efforts)}." if self.profile.efforts else "Remove it."
            raise InvalidSettingError(
                f"{self.profile.name} does not support the effort '{candidate.effort}'", hint, key="effort"
            )
        self.system, self._files = load_system_prompt(candidate.system, candidate.system_file, project, directory)

    @abstractmethod
    def get_program_names(self) -> Sequence[str]:
        """Return the names of the required programs, the main one first."""

    def get_source_files(self) -> Sequence[Path]:
        return self._files

    def validate_attachments(self, paths: Sequence[Path], scenario: Scenario) -> None:
        """Accept any file: the program finds it in its workspace."""

    def get_secrets(self) -> Iterable[str]:
        return self._environment.iter_secrets()

    @cached_property
    def programs(self) -> list[Program]:
        """The required programs, then the installed helpers. Raises `AgentError` if a required one is missing."""
        programs = []
        for name in self.get_program_names():
            program = self._find_program(name)
            if program is None and self.candidate.sandbox != "docker":  # The image may provide it.
                raise AgentError(Cause.PROGRAM_MISSING, f"{name} is not an executable file or a program on PATH")
            programs.append(program or Program(Path(name), (), ()))
        return [*programs, *filter(None, map(self._find_program, self.profile.helper_programs))]

    def _find_program(self, name: str) -> Program | None:
        root = self._project.root
        return find_program(str(root / name) if "/" in name else name, protected_paths=[root])

    def get_sandbox_requirements(self) -> SandboxRequirements:
        mounts = dict.fromkeys(mount for program in self.programs for mount in program.mounts)
        path = dict.fromkeys(directory for program in self.programs for directory in program.path)
        return SandboxRequirements(list(mounts), list(path))

    def is_side_call(self, request: Request) -> bool:
        """Return whether `request` is for a title or a summary: unlike the agent's turns, those offer no tools."""
        # The exception is codex-acp's title request, which offers tools like any other thread.
        is_title_request = JsonFields(request.body).find_value("text.format.schema.required", list) == ["title"]
        return not (request.body.get("tools") or request.protocol.get_tool_schemas(request.body)) or is_title_request

    async def write_configuration(self, assignment: Assignment) -> dict[str, str]:
        """Write the program's configuration to the home directory in `assignment`'s sandbox; return its environment."""
        sandbox, access_token = assignment.sandbox, assignment.access_token
        assert sandbox and access_token
        url = sandbox.gateway_url
        mcp_url = url + MCP_PATH if assignment.scenario.tools else None
        if mcp_url and not self.profile.supports_mcp:
            raise AgentError(Cause.NOT_APPLICABLE, f"{self.profile.name} has no MCP client for the tools")
        # The program's arguments name the prompt's file, so it must exist even if the row leaves it empty.
        system = self.system and (render_system_prompt(self.system, assignment.variables) or "\n")
        context = AgentConfigContext(self._settings, self._api, system, url, sandbox.home, self.over_acp, mcp_url)
        config_files = self.profile.configure(context)
        await sandbox.write(config_files.files, sandbox.home)
        variables = {**config_files.env, **self._environment.build_sdk_variables(access_token, url)}
        return assignment.override_sandbox_variables(variables, self._settings.env)

    async def inspect_program(self) -> str:
        try:
            self.get_sandbox_requirements()
        except AgentError as error:
            raise InvalidSettingError(error.detail, "Install it, or fix its name.", key="agent") from None
        name = self.get_program_names()[0]
        version = await self.read_version() if self._find_program(name) else "from the image"
        return f"{Path(name).name} {version}".strip()

    async def read_version(self) -> str:
        """Return the version that the main program prints for `--version`."""
        exit_code, output = await _run_version_command(self.programs[0])
        if exit_code == 0 and (version := _VERSION.search(output)):
            return version[0]
        if self.over_acp:  # The protocol does not require the option.
            return ""
        raise InvalidSettingError("the program's --version failed", "Reinstall it.", key="agent", private=output[-500:])


async def _run_version_command(program: Program) -> tuple[int | None, str]:
    """Return the exit code and output of `program --version`, run on the host with an empty home and only PATH."""
    with open_scratch_directory() as home:
        try:
            process = await asyncio.create_subprocess_exec(
                program.executable,
                "--version",
                cwd=home,
                env={"HOME": str(home), "PATH": os.pathsep.join([*map(str, program.path), os.environ.get("PATH", "")])},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            return None, str(error)
        try:
            output, errors = await asyncio.wait_for(process.communicate(), _VERSION_TIMEOUT_SECONDS)
        except TimeoutError:
            process.kill()
            await process.wait()
            return None, f"timed out after {_VERSION_TIMEOUT_SECONDS} s"
        return process.returncode, (errors if process.returncode else output).decode(errors="replace")
