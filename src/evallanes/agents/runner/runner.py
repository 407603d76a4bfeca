"""A runner's attempt: writes the request, runs the command, then verifies its result, sessions and commits."""

import json
import posixpath
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from evallanes.agents.base import AgentError, Assignment, Session
from evallanes.agents.runner.repository import BASE_BRANCH, WORK_BRANCH, WorkspaceRepository
from evallanes.agents.runner.schemas import Role, RunnerResult, RunnerSession, RunnerSettings, Sessions, Stream
from evallanes.agents.streams import StreamError, StreamErrorKind, create_reader
from evallanes.common.errors import InvalidSettingError
from evallanes.config.candidate import Candidate
from evallanes.gateway.prices import get_pricing
from evallanes.gateway.providers import split_model
from evallanes.gateway.types import LoggedCall
from evallanes.results.causes import Cause
from evallanes.sandbox import FileTooLargeError


def create_accounting_error(detail: str) -> AgentError:
    """Return an `accounting_gap` error with the private `detail`."""
    return AgentError(Cause.ACCOUNTING_GAP, detail)


def verify_stream(stream: Stream, content: bytes) -> None:
    """Raise `AgentError` unless `content` is a valid stream in the format of `stream`."""
    reader = create_reader(stream.format)
    try:
        for line in content.splitlines():
            reader.feed_line(line)
        reader.finish()
    except StreamError as error:
        # A session that the runner stopped is truncated, but valid.
        if not (error.kind is StreamErrorKind.TRUNCATED and reader.session_id):
            raise create_accounting_error(f"{stream.path} is not a {stream.format} stream: {error}") from None


def verify_calls(sessions: Sequence[RunnerSession], roles: Mapping[str, Role], calls: Sequence[LoggedCall]) -> None:
    """Raise `AgentError` unless `sessions` account for all gateway `calls` and use the models of their `roles`."""
    for session in sessions:
        if roles and session.role not in roles:
            raise create_accounting_error(
                f"a session has the role '{session.role}', which is not in the candidate's 'roles'"
            )
    used_input = used_output = 0
    for call_number, call in enumerate(calls, 1):
        if not (matching_sessions := [session for session in sessions if session.is_active_at(call.started_at)]):
            raise create_accounting_error(
                f"call {call_number} of {len(calls)}, to {call.model}, was made outside every session"
            )
        if call.is_side_call:
            continue
        if roles:
            matching_sessions = [
                session for session in matching_sessions if split_model(roles[session.role].model)[1] == call.model
            ]
            if not matching_sessions:
                raise create_accounting_error(
                    f"call {call_number} of {len(calls)} went to {call.model}, which is not the model of its role"
                )
        if call.usage and not any(session.stream for session in matching_sessions):
            used_input += call.usage.input
            used_output += call.usage.output
    declared = [tokens for session in sessions for tokens in (session.tokens or {}).values()]
    declared_input = sum(tokens.input + tokens.cache_read + tokens.cache_write for tokens in declared)
    declared_output = sum(tokens.output for tokens in declared)
    if declared_input < used_input or declared_output < used_output:
        raise create_accounting_error(
            f"the sessions declare {declared_input:,} tokens in and {declared_output:,} out; "
            f"their calls used {used_input:,} and {used_output:,}"
        )


_PLACEHOLDER = "{runner_dir}"
_FAILURE_CAUSES = {"stopped_to_ask": Cause.INPUT_REQUIRED, "failed": Cause.NO_ANSWER}
ExecuteCommand = Callable[[Assignment, str, str], Awaitable[str]]


@dataclass(slots=True)
class Runner:
    """A candidate's validated `runner` settings, with `directory` and the sources in `home` resolved."""

    settings: RunnerSettings
    candidate: Candidate
    directory: Path | None
    home: dict[str, Path]

    def __post_init__(self) -> None:
        provider = split_model(self.candidate.model or "")[0]
        for name, role in self.settings.roles.items():
            if split_model(role.model)[0] != provider:
                hint = "Use the same provider for the candidate's 'model' and for every role."
                raise InvalidSettingError(
                    f"the role '{name}' uses a different provider than the candidate", hint, key="runner"
                )
        for target, source in self.home.items():
            if not source.is_file() or any(other.startswith(f"{target}/") for other in self.home):
                hint = "Map each target to one file, and do not nest targets."
                raise InvalidSettingError(
                    f"'home' maps a directory, or conflicting files, to {target}", hint, key="runner"
                )

    def expand_command(self, command: Sequence[str]) -> list[str]:
        """Return `command` with `{runner_dir}` expanded, ready to receive the request path as its last argument."""
        if self.directory is None and any(_PLACEHOLDER in argument for argument in command):
            raise InvalidSettingError(
                f"the command uses {_PLACEHOLDER}", "Set the runner's 'directory'.", key="command"
            )
        argv = [argument.replace(_PLACEHOLDER, str(self.directory)) for argument in command]
        if argv[:2] == ["/bin/sh", "-c"] and len(argv) == 3:
            # The request's path is appended to argv, and a shell string must reference it explicitly.
            return [*argv[:2], f'{argv[2].rstrip()} "$0"']
        return argv

    def validate_role_prices(self) -> None:
        """Raise `InvalidSettingError` if the model of a role has no known price."""
        for name, role in self.settings.roles.items():
            if role.model != self.candidate.model:
                try:
                    get_pricing(self.candidate.model_copy(update={"model": role.model, "price": None}))
                except InvalidSettingError:
                    hint = "Use a model with a known price, or the candidate's model."
                    raise InvalidSettingError(
                        f"the model of the role '{name}' has no known price", hint, key="runner"
                    ) from None

    def create_session(self, assignment: Assignment, execute: ExecuteCommand, script_directory: Path) -> Session:
        """Return a session for `assignment` that calls `execute`. `script_directory` is the default `runner_dir`."""
        return _RunnerSession(self, assignment, execute, self.directory or script_directory)


class _RunnerSession(Session):
    def __init__(self, runner: Runner, assignment: Assignment, execute: ExecuteCommand, directory: Path) -> None:
        assert assignment.sandbox
        self._runner = runner
        self._assignment = assignment
        self._execute = execute
        self._runner_directory = directory
        self._sandbox = assignment.sandbox
        self._repository = WorkspaceRepository(self._sandbox)
        self._control_directory = f"{self._sandbox.tmp}/runner"
        self._output_directory = f"{self._control_directory}/output"

    async def start(self) -> None:
        await self._repository.prepare()
        home = {target: source.read_bytes() for target, source in self._runner.home.items()}
        await self._sandbox.write(home, self._sandbox.home)

    async def send(self, prompt: str) -> str:
        await self._write_request(prompt)
        answer = await self._execute(self._assignment, "", f"{self._control_directory}/request.json")
        await self._sandbox.end_processes()
        content = await self._read_output_file("result.json", Cause.BAD_RUNNER_RESULT)
        result = _parse_model(RunnerResult, content, "result.json", Cause.BAD_RUNNER_RESULT)
        if result.outcome == "void":
            raise AgentError(Cause.RUNNER_VOID, f"{result.void_cause}: {result.cause or ''}")
        verify_calls(await self._read_sessions(), self._runner.settings.roles, self._assignment.channel.call_log)
        if result.outcome in _FAILURE_CAUSES:
            raise AgentError(_FAILURE_CAUSES[result.outcome], f"{result.outcome}: {result.cause or ''}")
        await self._repository.reject_excluded_paths(self._runner.settings.exclude)
        await self._repository.discard_uncommitted_changes()
        return answer

    async def _write_request(self, prompt: str) -> None:
        settings = self._runner.settings
        request = {
            "version": 1,
            "repository": self._sandbox.workspace,
            "task_file": f"{self._control_directory}/task.md",
            "task_url": f"file://{self._control_directory}/task.md",
            "base": BASE_BRANCH,
            "base_commit": self._repository.base_commit,
            "branch": WORK_BRANCH,
            "runner_dir": str(self._runner_directory),
            "output_dir": self._output_directory,
            "record_session": f"{self._control_directory}/record-session",
            "roles": {
                name: {"model": split_model(role.model)[1], "effort": role.effort}
                for name, role in settings.roles.items()
            },
            "exclude": settings.exclude,
        }
        files = {
            "request.json": json.dumps(request, indent=2),
            "task.md": prompt,
            "record-session": Path(__file__).with_name("record-session.sh").read_text(),
            "output/recorded-sessions.jsonl": "",
        }
        await self._sandbox.write(files, self._control_directory)

    async def _read_sessions(self) -> list[RunnerSession]:
        cause = Cause.ACCOUNTING_GAP
        recorded = await self._read_output_file("recorded-sessions.jsonl", cause) or b""
        sessions = [_parse_model(RunnerSession, line, "a recorded session", cause) for line in recorded.splitlines()]
        if (declared := await self._read_output_file("sessions.json", cause)) is not None:
            sessions += _parse_model(Sessions, declared, "sessions.json", cause).sessions
        for session in sessions:
            if name := session.stream.path if session.stream else session.transcript:
                if (content := await self._read_output_file(name, cause)) is None:
                    raise create_accounting_error(f"a session names {name}, which does not exist")
                if session.stream:
                    verify_stream(session.stream, content)
        return sessions

    async def _read_output_file(self, name: str, cause: Cause) -> bytes | None:
        try:
            return None if "\0" in name else await self._sandbox.read(posixpath.join(self._output_directory, name))
        except FileTooLargeError:
            raise AgentError(cause, f"{name} is over 16 MiB") from None


def _parse_model[ModelT: BaseModel](model: type[ModelT], content: bytes | None, name: str, cause: Cause) -> ModelT:
    if content is None:
        raise AgentError(cause, f"{name} is not in the output directory")
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        messages = (": ".join([*map(str, detail["loc"]), detail["msg"]]) for detail in error.errors()[:10])
        raise AgentError(cause, f"{name} is not valid: {'; '.join(messages)}") from None
