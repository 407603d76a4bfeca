"""The per-trial context and base classes that recording and replay share."""

import re
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path

from evallanes.gateway.http_types import HostError, HttpForwarder, HttpRequest, HttpResponseWriter, HttpSource
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.types import (
    ExtensionHandler,
    ReplySource,
    Request,
    Response,
    StreamWriter,
    TrialError,
    UsageMeter,
)
from evallanes.recording.types import Clock, RecordedCall
from evallanes.results.causes import Cause
from evallanes.results.trial import ReplyOrigin
lazy from evallanes.recording.masks import Masks
lazy from evallanes.recording.storage import RecordingStore


class DirectoryPlaceholders:
    """Converts between machine-specific directory paths and placeholders such as ⟦workspace⟧."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        self.used_names: set[str] = set()

    def add_project(self, root: str) -> None:
        """Register the project's `root` directory."""
        self._paths["project"] = root

    def add_sandbox(self, workspace: str, home: str, tmp: str) -> None:
        """Register the sandbox's `workspace`, `home` and `tmp` directories."""
        # Claude Code names one of its directories after the workspace.
        dashed = "/projects/" + re.sub(r"[^a-zA-Z0-9]", "-", workspace)
        self._paths = {"workspace": workspace, "home": home, "tmp": tmp, "dashed workspace": dashed} | self._paths

    def replace_paths(self, text: str) -> str:
        """Replace each registered path in `text` with its placeholder."""
        for name, path in sorted(self._paths.items(), key=lambda entry: -len(entry[1])):
            # /tmp is the same everywhere, and prompts and models name it for their own reasons.
            if path in text and path not in ("/", "/tmp"):
                start = r"(?:(?<![\w.~⟧-])|(?<=\\[nt]))" if path.count("/") == 1 else ""
                text, count = re.subn(rf"{start}{re.escape(path)}(?![\w-])", f"⟦{name}⟧", text)
                if count:
                    self.used_names.add(name)
        return text

    def restore_paths(self, text: str) -> str:
        """Replace each placeholder in `text` with its path."""
        if "⟦" in text:
            for name, path in self._paths.items():
                text = text.replace(f"⟦{name}⟧", path)
        return text


def _read_clock() -> Clock:
    return Clock(int(time.time()), time.localtime().tm_gmtoff)


@dataclass(slots=True)
class RecordingContext:
    """The file, settings and environment with which one trial is recorded or replayed."""

    recording_store: RecordingStore
    path: Path
    setup: Json
    masks: Masks
    get_scenario_literals: Callable[[], set[str]]
    """Returns the UUIDs, timestamps and dates in the scenario and in the agent's own files."""
    directories: DirectoryPlaceholders = field(default_factory=DirectoryPlaceholders)
    clock: Clock = field(default_factory=_read_clock)
    is_declared_repeat: bool = False
    get_scenario_text: Callable[[], str] = str
    project_text: Container[str] = ()
    """Contains a UUID or timestamp if one of the project's files does."""
    agent_secrets: set[str] = field(default_factory=set)
    """For a judge's recording, the secrets that were found in the agent's calls."""
    find_embedding_call: Callable[[str, Json], RecordedCall | None] | None = None
    """Searches the candidate's other recordings for a protocol's name and a normalized request."""


class FunctionSource(ReplySource, HttpSource):
    """A source that also records or replays an agent's tools: its `@recorded` functions and HTTP requests."""

    def __init__(self, context: RecordingContext) -> None:
        self.context = context
        self.tool_error: TrialError | None = None
        """A tool call that could not be recorded or replayed. The agent may have swallowed the error."""
        self.host_error: HostError | None = None
        """The error that `close` returned, if it concerns a host."""

    def list_secrets(self) -> set[str]:
        """Return the values that are redacted in this trial's recording."""
        return set()

    def set_sandbox_directories(self, workspace: str, home: str, tmp: str) -> None:
        self.context.directories.add_sandbox(workspace, home, tmp)

    def close(self, error: TrialError | None) -> TrialError | None:
        error = self.tool_error or error
        self.host_error = error if isinstance(error, HostError) else None
        return error

    def _build_handler(self, build_response: Callable[[Json], Json]) -> ExtensionHandler:
        async def handle_request(body: Json) -> tuple[int, Json]:
            try:
                if self.tool_error:
                    raise self.tool_error
                return 200, build_response(body)
            except TrialError as error:
                self.tool_error = error
                return 402, {"error": {"message": f"evallanes: {error.detail}"}}

        return handle_request


def build_function_request(body: Json) -> Json:
    """Return the recorded form of the function call in `body`, which `@recorded` sent."""
    name = str(body.get("name"))
    raise_if_unrecordable(name, body)
    return {"name": name, "arguments": str(body.get("arguments"))}


def raise_if_unrecordable(name: str, body: Json) -> None:
    """Raise `TrialError` if `body` reports that the call to the function `name` cannot be recorded."""
    if reason := body.get("flaw"):
        raise TrialError(Cause.AGENT_CRASHED, f"{name} cannot be recorded: {reason}")


class PassThroughSource(ReplySource, HttpSource):
    """Passes model calls to `source`, and allows HTTP requests and `@recorded` functions without recording them."""

    is_online = True

    def __init__(self, source: ReplySource) -> None:
        self.name = source.name
        self._source = source

    def set_sandbox_directories(self, workspace: str, home: str, tmp: str) -> None:
        self._source.set_sandbox_directories(workspace, home, tmp)

    def get_extension_handlers(self) -> dict[str, ExtensionHandler]:
        return {"function": _allow_function_call}

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        return await self._source.serve(request, usage_meter, stream_writer)

    async def serve_http(self, request: HttpRequest, writer: HttpResponseWriter, forward: HttpForwarder) -> None:
        await forward(request, writer)

    def admit_connection(self, host: str, port: int) -> None:
        pass

    def close(self, error: TrialError | None) -> TrialError | None:
        return self._source.close(error)


class LazySource(ReplySource):
    """Defers `create_source`, which may need a key and a part of the budget, until the source is first needed."""

    def __init__(self, name: ReplyOrigin | None, create_source: Callable[[], ReplySource]) -> None:
        self.name = name
        self._create_source = create_source
        self._source: ReplySource | None = None
        self._sandbox_directories: tuple[str, str, str] | None = None

    def open_source(self) -> ReplySource:
        """Return the source, creating it if necessary. Raises `TrialError` if it cannot reply."""
        if self._source is None:
            self._source = self._create_source()
            if self._sandbox_directories:
                self._source.set_sandbox_directories(*self._sandbox_directories)
        return self._source

    def set_sandbox_directories(self, workspace: str, home: str, tmp: str) -> None:
        self._sandbox_directories = workspace, home, tmp
        if self._source:
            self._source.set_sandbox_directories(workspace, home, tmp)

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        return await self.open_source().serve(request, usage_meter, stream_writer)

    def close(self, error: TrialError | None) -> TrialError | None:
        return self._source.close(error) if self._source else error


async def _allow_function_call(body: Json) -> tuple[int, Json]:
    return 200, {}
