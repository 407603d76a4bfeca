"""The `command` agent: any program that reads the prompt from stdin and writes the answer to stdout."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evallanes.agents.base import Agent, AgentError, Assignment, SandboxRequirements, Session
from evallanes.agents.checkout import IMPORT_GUARD_DIRECTORY, Checkout
from evallanes.agents.command_line import Command, CommandLine
from evallanes.agents.environment import AgentEnvironment, CustomAgentCandidate
from evallanes.agents.runner.schemas import RunnerSettings
from evallanes.agents.runtimes import is_intercepted_program
from evallanes.agents.source_files import SourceFiles, is_private, iter_editable_roots
from evallanes.common.errors import DiagnosticCode, InvalidSettingError
from evallanes.common.text import to_text
from evallanes.config.messages import Message, is_plain_prompt
from evallanes.config.project import Project
from evallanes.config.suite import Scenario
from evallanes.results.causes import Cause
from evallanes.results.events import Event
from evallanes.sandbox import Program, find_program
from evallanes.sandbox.mounts import SYSTEM_DIRECTORIES, is_under
lazy from evallanes.agents.runner.runner import Runner
lazy from evallanes.nodeworker.command import RUNTIME_DIRECTORY
lazy from evallanes.pyworker.runtime.interception.child_processes import STARTUP_DIRECTORY, prepend_startup_directory

_NOT_FOUND_EXIT_CODE = 127
_MAX_STDERR_BYTES = 32_000  # A framework's traceback has dozens of frames below the user's.


def _normalize_runner(runner: Any) -> Any:
    if isinstance(runner, bool):
        return {} if runner else None
    return runner


class CommandCandidate(CustomAgentCandidate):
    command: Command = Field(description="A program with its arguments, or one string for the shell.")
    mounts: list[str] = Field(
        [], description="Additional files and directories that the agent may read in the sandbox."
    )
    programs: list[str] = Field([], description="Additional programs on PATH that the agent starts.")
    keeps_session: bool = Field(False, description="The agent saves its history in $HOME, so it accepts follow-ups.")
    runner: Annotated[RunnerSettings | None, BeforeValidator(_normalize_runner, RunnerSettings | bool | None)] = Field(
        None, description="Makes the agent a custom runner, which receives a request.json and commits its work."
    )


class CommandAgent(Agent):
    """Runs the candidate's `command` in the sandbox, once per turn."""

    settings = CommandCandidate
    timeout_seconds = 300
    max_requests = 50
    calls_over_http = True
    needs_startup_probe = True
    candidate: CommandCandidate

    def __init__(self, candidate: CommandCandidate, project: Project, directory: Path) -> None:
        super().__init__(candidate, project, directory)
        self._project = project
        self._directory = directory
        self.environment = AgentEnvironment(candidate)
        self._mounts = [self._resolve_path(name, "mounts") for name in candidate.mounts]
        command = candidate.command
        if any("\0" in argument for argument in command):
            raise InvalidSettingError("'command' contains a NUL character", "Remove it.", key="command")
        self._runner = None
        if settings := candidate.runner:
            runner_directory = self._resolve_path(settings.directory, "runner") if settings.directory else None
            home = {target: self._resolve_path(source, "runner") for target, source in settings.home.items()}
            self._runner = Runner(settings, candidate, runner_directory, home)
            self._mounts += filter(None, [runner_directory])
            command = self._runner.expand_command(command)
            self.timeout_seconds, self.max_requests = 1800, 1000  # type: ignore[misc]
        else:
            self.abilities = frozenset({"cancel", "follow_up", "restart"} if candidate.keeps_session else {"cancel"})
        self._command_line = CommandLine(command, project, directory)
        for file in self._command_line.files:
            self._reject_private_path(file, "command")

    def _resolve_path(self, name: str, key: str) -> Path:
        for base in (self._project.root, self._directory):
            if os.path.exists(path := Path(os.path.normpath(base / os.path.expanduser(name)))):  # noqa: PTH110, PTH111
                self._reject_private_path(path, key)
                if Path.home().is_relative_to(path) and path != self._project.root:
                    raise InvalidSettingError(
                        f"'{key}' would mount the entire home directory", "Use a subdirectory.", key=key
                    )
                return path
        hint = "Use a path relative to the project root, or to this file's directory."
        raise InvalidSettingError(
            f"'{key}' names a path that does not exist: {name[:200]}",
            hint,
            key=key,
            code=DiagnosticCode.UNREADABLE_FILE,
        )

    def _reject_private_path(self, path: Path, key: str) -> None:
        if is_private(path, self._project):
            message = f"'{key}' names {self._project.get_text_file(path).name}, which may contain keys or answers"
            raise InvalidSettingError(
                message, "Use 'env' for environment variables; keep data outside evals/.", key=key
            )

    def _find_program(self, name: str) -> Program | None:
        return find_program(name, protected_paths=[self._project.root])

    @cached_property
    def _programs(self) -> dict[str, Program | None]:
        names = [self._command_line.program, *self.candidate.programs, *self._command_line.other_programs]
        return {name: self._find_program(name) for name in dict.fromkeys(names)}

    @cached_property
    def _source_files(self) -> SourceFiles:
        programs = list(filter(None, self._programs.values()))
        roots = [*self._module_roots, *iter_editable_roots(self._prefixes)]
        if isinstance(checkout := self._project, Checkout):
            roots = [
                *checkout.find_import_roots(self._prefixes),
                *(checkout.to_worktree_path(root.resolve()) for root in roots),
            ]
        # A console script of an editable install leads to its package.
        scripts = [program.executable for program in programs if not is_under(program.executable, SYSTEM_DIRECTORIES)]
        return SourceFiles(
            self._project, [*self._command_line.files, *self._command_line.modules, *self._mounts, *scripts], roots
        )

    @property
    def _prefixes(self) -> list[Path]:
        return [mount for program in self._programs.values() if program for mount in program.mounts]

    @cached_property
    def _import_variables(self) -> dict[str, str]:
        inherited_path = os.environ.get("PYTHONPATH") if "PYTHONPATH" in self.candidate.env else None
        path = ":".join(filter(None, [*map(str, self._module_roots), inherited_path]))
        variables = {"PYTHONPATH": path} if path else {}
        if isinstance(self._project, Checkout):
            return self._project.redirect_imports(variables, self._prefixes)
        return variables

    @property
    def _module_roots(self) -> list[Path]:
        return [module.parent for module in self._command_line.modules]

    @cached_property
    def may_ignore_proxy(self) -> bool:
        """Whether the command starts a program whose sockets are not intercepted in process."""
        return not all(map(is_intercepted_program, self._command_line.other_programs or [self._command_line.program]))

    def get_source_files(self) -> Sequence[Path]:
        project_files = [
            file for file in self._source_files.files if is_under(file, [self._project.root, *self._command_line.files])
        ]
        return [*project_files, *(self._runner.home.values() if self._runner else ())]

    def validate_messages(self, messages: Sequence[Message], scenario: Scenario) -> None:
        """The program reads the list as JSON. A runner's request has only a text prompt."""
        if self._runner:
            super().validate_messages(messages, scenario)

    def validate_attachments(self, paths: Sequence[Path], scenario: Scenario) -> None:
        """The workspace has copies, which EVALLANES_ATTACHMENTS lists."""

    def get_secrets(self) -> Iterable[str]:
        return self.environment.iter_secrets()

    def get_sandbox_requirements(self) -> SandboxRequirements:
        for name in (self._command_line.program, *self.candidate.programs):
            if not self._programs[name] and self.candidate.sandbox != "docker":  # The image may provide it.
                raise AgentError(Cause.PROGRAM_MISSING, f"{name} is not an executable file or a program on PATH")
        programs = list(filter(None, self._programs.values()))
        mounts = [mount for program in programs for mount in program.mounts]
        mounts += sorted(path for path in self._source_files.mounts if not is_under(path, mounts))
        mounts += [Path(STARTUP_DIRECTORY).parent, RUNTIME_DIRECTORY]
        if isinstance(self._project, Checkout):
            mounts.append(IMPORT_GUARD_DIRECTORY)
        return SandboxRequirements(
            mounts, list(dict.fromkeys(directory for program in programs for directory in program.path))
        )

    async def inspect_program(self) -> str:
        """Return the program's name, not its version: running it with `--version` could start the agent itself."""
        try:
            self.get_sandbox_requirements()
        except AgentError as error:
            raise InvalidSettingError(error.detail, "Install it, or fix its name.", key="command") from None
        if self._runner:
            self._runner.validate_role_prices()
        return f"{Path(self._command_line.program).name}, with {len(self.get_source_files()):,} of the project's files"

    def session(self, assignment: Assignment) -> Session:
        if self._runner:
            script = next(iter(self._command_line.files), None)
            return self._runner.create_session(
                assignment, self.run_command, script.parent if script else self._project.root
            )
        return _CommandSession(self, assignment)

    async def run_command(self, assignment: Assignment, stdin: str, *extra_arguments: str) -> str:
        """Run the command in the sandbox of `assignment`, with `stdin` and `extra_arguments`; return its stdout."""
        sandbox, access_token = assignment.sandbox, assignment.access_token
        assert sandbox and access_token
        env = await self.environment.prepare_sandbox(access_token, sandbox, assignment.scenario)
        env = assignment.override_sandbox_variables(env, self.candidate.env)
        # Without a sandbox to hide it, a .env file would restore the real key.
        env |= {"PYTHON_DOTENV_DISABLED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        env = prepend_startup_directory(env | self._import_variables)
        if assignment.attachments:
            env["EVALLANES_ATTACHMENTS"] = "\n".join(assignment.list_attachment_paths())
        name, program = self._command_line.program, self._programs[self._command_line.program]
        # An image may have a system program in a different directory than the host.
        executable = (
            name if not program or is_under(program.executable, SYSTEM_DIRECTORIES) else str(program.executable)
        )
        argv = [executable, *self._command_line.build_arguments(assignment.scenario.files), *extra_arguments]
        enter_namespace = None
        if sandbox.backend == "none":
            assert assignment.server
            bypassing_id = self.candidate.id if self.may_ignore_proxy else None
            enter_namespace = await assignment.server.agent_network.prepare_process(access_token, bypassing_id)
        result = await sandbox.run(
            argv, stdin=stdin.encode(errors="replace"), env=env, preexec_function=enter_namespace
        )
        if not result.ok:
            stderr = result.stderr[-_MAX_STDERR_BYTES:].decode(errors="replace")
            if result.exceeded_limit:
                raise AgentError(
                    Cause.LIMIT_EXCEEDED, f"the command exceeded its {result.exceeded_limit} limit\n{stderr}"
                )
            is_missing = result.exit_code == _NOT_FOUND_EXIT_CODE and not program
            cause = Cause.PROGRAM_MISSING if is_missing else Cause.AGENT_CRASHED
            raise AgentError(cause, f"the command exited with {result.exit_code}\n{stderr}")
        answer = result.stdout.decode(errors="replace")
        assignment.observation.events.append(Event("message", answer))
        return answer


class _CommandSession(Session):
    def __init__(self, agent: CommandAgent, assignment: Assignment) -> None:
        self._agent = agent
        self._assignment = assignment

    async def send(self, prompt: str) -> str:
        messages = self._assignment.messages
        if messages and not is_plain_prompt(messages):
            prompt = to_text(self._assignment.get_input(prompt))
        return await self._agent.run_command(self._assignment, prompt)
