"""The interface that an agent type implements: `Agent` for a run, `Session` for an attempt."""

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import to_text
from evallanes.config.candidate import Candidate
from evallanes.config.messages import Message, format_messages, is_plain_prompt
from evallanes.config.project import Project
from evallanes.config.steps import AgentCapability, PermissionDecision
from evallanes.config.suite import Scenario
from evallanes.gateway.channel import Channel
from evallanes.gateway.types import Request
from evallanes.parsing.templates import Variables
from evallanes.results.causes import Cause
from evallanes.results.events import Event, Observation
from evallanes.tools.executor import ToolExecutor

if TYPE_CHECKING:
    from evallanes.gateway.server import GatewayServer, TrialToken
    from evallanes.sandbox import Sandbox

HOME_VARIABLE = re.compile(r"HOME|XDG_\w+_HOME|CODEX_HOME|CLAUDE_CONFIG_DIR|OPENCODE_CONFIG(_DIR)?|PI_CODING_AGENT_DIR")


CAUSE_BY_FINISH_REASON = {"truncated": Cause.TRUNCATED, "refused": Cause.REFUSED}


class AgentError(Exception):
    """The turn ended without an answer. If the channel recorded a `TrialError`, that is reported instead."""

    def __init__(self, cause: Cause = Cause.AGENT_CRASHED, detail: str = "") -> None:
        super().__init__(cause.description)
        self.cause = cause
        self.detail = detail
        """Private: stored only in the transcript."""


class TurnCancelledError(AgentError):
    """The agent reported that its turn was cancelled. This counts as a crash unless a step cancelled it."""

    def __init__(self) -> None:
        super().__init__(detail="the program reported that its turn was cancelled")


@dataclass(frozen=True, slots=True)
class SandboxRequirements:
    """The host paths to mount, and the PATH entries to add, for an agent's program."""

    mounts: Sequence[Path] = ()
    path: Sequence[Path] = ()


@dataclass(slots=True)
class Assignment:
    """The inputs and services that one attempt provides to its agent."""

    scenario: Scenario
    variables: Variables
    channel: Channel
    observation: Observation
    tool_executor: ToolExecutor
    server: GatewayServer | None = None
    access_token: TrialToken | None = None
    """Set, with `server`, if `Agent.calls_over_http`. The token is bound to `channel`."""
    sandbox: Sandbox | None = None
    """Set if `Agent.get_sandbox_requirements` returns a value."""
    permission_handler: Callable[[str], Awaitable[PermissionDecision | None]] | None = None
    """Set while steps remain. Takes a tool name, and returns a step's decision on the permission request, if any."""
    messages: list[Message] | None = None
    """Set if the scenario's prompt is a message list. `Session.send` is then given its text form."""
    input_data: Any = None
    """The scenario's `input`, any JSON value but null. `Session.send` is then given its text form."""
    attachments: Sequence[Path] = ()
    """The absolute host paths of the scenario's attachments. A sandbox has copies, by name, in its workspace."""
    environment: Mapping[str, str | None] = field(default_factory=dict)
    """This trial's overrides of the agent's environment; None unsets a variable. They contain no provider's key."""
    _session_id: str = ""

    @property
    def session_id(self) -> str:
        """A UUID that is constant during the attempt, and that no other attempt or run has."""
        self._session_id = self._session_id or str(uuid.uuid4())
        return self._session_id

    def get_input(self, prompt: str) -> Any:
        """Return `messages` or `input_data` if `prompt` is their text form, else `prompt`."""
        if self.input_data is not None and prompt == to_text(self.input_data):
            return self.input_data
        return self.messages if self.messages and prompt == format_messages(self.messages) else prompt

    def list_attachment_paths(self) -> list[str]:
        """Return the absolute paths at which the agent can read `attachments`."""
        sandbox = self.sandbox
        return [f"{sandbox.workspace.rstrip('/')}/{path.name}" if sandbox else str(path) for path in self.attachments]

    def override_sandbox_variables(self, variables: dict[str, str], inherited_names: Sequence[str]) -> dict[str, str]:
        """Return `variables` with `environment` applied. Of those already set, only `inherited_names` are replaced."""
        overrides = {
            name: value
            for name, value in self.environment.items()
            if (name not in variables or name in inherited_names)
            and not (name in ("PATH", "TMPDIR") or HOME_VARIABLE.fullmatch(name))  # These name host paths.
        }
        return {name: value for name, value in (variables | overrides).items() if value is not None}

    async def copy_attachments(self) -> None:
        """Copy `attachments` into the workspace, if the agent runs in a sandbox."""
        if self.sandbox and self.attachments:
            await self.sandbox.write({path.name: path.read_bytes() for path in self.attachments})

    def build_context(self) -> dict[str, Any]:
        """Return the JSON data of a user's `context`. Within `Session.send`, `messages` ends with the new message."""
        return {
            "session_id": self.session_id,
            "messages": self.observation.list_messages(self.messages),
            "attachments": self.list_attachment_paths(),
            "row": self.variables["row"],
        }

    async def request_permission(self, tool: str, default: PermissionDecision) -> PermissionDecision:
        """Return a step's decision on using `tool`, else the candidate's `default`. Raises if a step interrupts the
        turn.
        """
        self.observation.events.append(Event("permission_request", name=tool))
        if self.permission_handler and (decision := await self.permission_handler(tool)):
            return decision
        self.observation.events.append(Event("permission", name=default))
        return default


class Session(ABC):
    """One attempt. The engine cancels a turn by cancelling its task, and always calls `close`."""

    message_id = ""
    """The id of the message being sent or steered. A duplicate delivery has the same id."""

    async def start(self) -> None:  # noqa: B027
        """Prepare the session. This does not count against the trial's timeout."""

    @abstractmethod
    async def send(self, prompt: str) -> str:
        """Run one turn with `prompt` and return the answer, adding events to the observation as they occur."""

    async def is_unsupported(self, ability: AgentCapability) -> bool:
        """Return whether the running program does not support `ability`, although `Agent.abilities` lists it."""
        return False

    async def steer(self, text: str) -> None:
        """Inject `text` into the running turn, and return once the agent has received it."""
        raise NotImplementedError

    def request_stop(self) -> bool:
        """Ask the running turn to end with `TurnCancelledError`. If this returns False, the turn is killed instead."""
        return False

    async def restart(self) -> None:
        """Kill the agent, whose turn has been cancelled. The next `send` resumes its session."""
        await self.close()

    async def close(self) -> None:  # noqa: B027
        """Stop the agent and its calls. The checks run after this."""


class Agent(ABC):
    """One candidate's agent, for the duration of a run."""

    settings: ClassVar[type[Candidate]] = Candidate
    timeout_seconds: ClassVar[float] = 180
    max_requests: ClassVar[int] = 25
    has_program: ClassVar[bool] = False
    """Whether `inspect_program` returns an external program's version, which is part of a live run's bundle."""

    abilities: frozenset[AgentCapability] = frozenset()
    """The kinds of step that the agent supports after its first prompt."""
    system = ""
    """The candidate's system prompt, before `render_system_prompt`."""
    receives_message_ids = False
    """Whether the agent receives message ids, and so can distinguish a duplicate delivery from a repeated text."""
    calls_over_http = False
    """If true, tool calls are read from the gateway traffic, and the agent must not add them to the observation."""
    is_metered = True
    """False if the agent's model calls bypass the gateway, so that the cap cannot cover them."""
    needs_startup_probe = False
    """Whether the agent must be run up to its first request to verify that it can start."""

    def __init__(self, candidate: Candidate, project: Project, directory: Path) -> None:
        """Validate `candidate`, raising `InvalidSettingError`. Relative paths start at `directory`, which has its file.

        This also runs for unselected candidates, so it must be fast and must not require the agent to be installed.
        """
        self.candidate = candidate

    def get_source_files(self) -> Sequence[Path]:
        """Return the files that define the agent. A resume is rejected if one has changed."""
        return ()

    def get_secrets(self) -> Iterable[str]:
        """Return the values passed to the agent that must be redacted from transcripts and recordings."""
        return ()

    def get_sandbox_requirements(self) -> SandboxRequirements | None:
        """Return what the agent needs in the sandbox, or None if it runs outside. Called for each trial.

        Raises `AgentError` if the agent's program is missing.
        """
        return None

    def validate_messages(self, messages: Sequence[Message], scenario: Scenario) -> None:
        """Raise `InvalidSettingError` if the agent cannot receive `messages` as the prompt of `scenario`."""
        if not is_plain_prompt(messages):
            hint = "Send one message, as in {{ messages[-1].content }}, or the list as text: {{ messages | tojson }}."
            raise InvalidSettingError("the prompt is a message list, but this kind of agent accepts only text", hint)

    def validate_attachments(self, paths: Sequence[Path], scenario: Scenario) -> None:
        """Raise `InvalidSettingError` if the agent cannot receive the files at `paths` in `scenario`."""
        hint = "Remove 'attachments', or list the other candidates in the scenario's 'candidates'."
        raise InvalidSettingError("this kind of agent cannot receive attachments", hint)

    def is_side_call(self, request: Request) -> bool:
        """Return whether `request` is auxiliary, such as title generation, and so consumes no script step."""
        return False

    async def start(self, server: GatewayServer) -> None:
        """Raise `AgentError` if no trial could start. Called with the gateway `server` before a paid run, if
        `calls_over_http`.
        """
        self.get_sandbox_requirements()

    async def inspect_program(self) -> str | None:
        """Return the program's version without a model call. Raises `InvalidSettingError` if it cannot run."""
        return None

    @abstractmethod
    def session(self, assignment: Assignment) -> Session:
        """Return a new session for the attempt that `assignment` describes."""

    async def close(self) -> None:  # noqa: B027
        """Release the resources that the agent's sessions shared."""


def load_system_prompt(
    text: str | None, file_name: str | None, project: Project, directory: Path
) -> tuple[str, list[Path]]:
    """Return the system prompt, from `text` or from `file_name` in `directory`, and the files that were read."""
    if not file_name:
        return text or "", []
    if text:
        raise InvalidSettingError("both 'system' and 'system_file' are set", "Remove one of them.", key="system_file")
    path = project.resolve_file_setting(directory, file_name, "system_file")
    return project.get_text_file(path).read_text(), [path]
