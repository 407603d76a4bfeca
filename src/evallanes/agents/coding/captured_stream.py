"""The `stream` agent: replays a captured event stream through its reader, without the program installed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from evallanes.agents.base import Agent, AgentError, Assignment, Session
from evallanes.agents.coding.outcome import get_answer
from evallanes.agents.streams import StreamError, create_reader
from evallanes.common.errors import InvalidSettingError
from evallanes.config.candidate import Candidate
from evallanes.config.project import Project
from evallanes.parsing.text_file import MEBIBYTE
from evallanes.results.causes import Cause

MAX_FILE_BYTES = 64 * MEBIBYTE


class StreamCandidate(Candidate):
    format: Literal["codex", "claude-code", "opencode", "pi", "acp"] = Field(description="The stream's format.")
    path: str = Field(description="A file, or a directory of SCENARIO.jsonl files; relative to this file.")


class StreamAgent(Agent):
    """Reads each attempt's events and answer from the candidate's `path`."""

    settings = StreamCandidate

    def __init__(self, candidate: StreamCandidate, project: Project, directory: Path) -> None:
        super().__init__(candidate, project, directory)
        self._format = candidate.format
        self._paths_by_scenario = {path.stem: path for path in sorted((directory / candidate.path).glob("*.jsonl"))}
        self._single_path = (
            None if self._paths_by_scenario else project.resolve_file_setting(directory, candidate.path, "path")
        )
        if any(path.stat().st_size > MAX_FILE_BYTES for path in self.get_source_files()):
            raise InvalidSettingError(
                f"a stream is over {MAX_FILE_BYTES // MEBIBYTE} MiB", "Capture a shorter run.", key="path"
            )

    def get_source_files(self) -> Sequence[Path]:
        return [self._single_path] if self._single_path else list(self._paths_by_scenario.values())

    def session(self, assignment: Assignment) -> Session:
        if (path := self._single_path or self._paths_by_scenario.get(assignment.scenario.id)) is None:
            raise AgentError(Cause.BAD_STREAM, f"the candidate's directory has no {assignment.scenario.id}.jsonl")
        return _StreamSession(path, self._format, assignment)


class _StreamSession(Session):
    def __init__(self, path: Path, stream_format: str, assignment: Assignment) -> None:
        self._path = path
        self._format = stream_format
        self._tracer = assignment.channel.trace.create_stream_tracer(stream_format)
        self._events = assignment.observation.events

    async def send(self, prompt: str) -> str:
        reader = create_reader(self._format)
        try:
            with self._path.open("rb") as lines:
                for line in lines:
                    self._events += self._tracer.trace_line(line, reader.feed_line)
            return get_answer(reader.finish())
        except StreamError as error:
            raise AgentError(Cause.BAD_STREAM, str(error)) from None
