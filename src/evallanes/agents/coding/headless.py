"""The base of coding agents that run once per turn, read the prompt from stdin and print their events."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

from evallanes.agents.base import AgentError, Assignment, Session
from evallanes.agents.coding.base import CodingAgent
from evallanes.agents.coding.session import CodingSession
from evallanes.agents.coding.settings import ProgramCandidate
from evallanes.agents.streams import StreamResult, create_reader
from evallanes.config.project import Project
from evallanes.gateway.types import Request


class HeadlessAgent(CodingAgent):
    """A coding agent that is driven through its command line. Subclasses set `profile` and `default_program`."""

    settings: ClassVar[type[ProgramCandidate]] = ProgramCandidate
    default_program: ClassVar[str]

    def __init__(self, candidate: ProgramCandidate, project: Project, directory: Path) -> None:
        super().__init__(candidate, project, directory)
        self._program = candidate.program or self.default_program
        self.args = candidate.args

    @abstractmethod
    def build_arguments(self, home: str, session_id: str | None) -> list[str]:
        """Return one turn's arguments for the home directory `home`. They resume `session_id` if it is set."""

    def format_stdin(self, prompt: str) -> str:
        """Return the text to write to stdin for `prompt`."""
        return prompt

    def is_side_call(self, request: Request) -> bool:
        has_no_tools = {"--no-tools", "-nt", "--tools="} & set(self.args) or ("--tools", "") in pairwise(self.args)
        return not has_no_tools and super().is_side_call(request)

    def get_program_names(self) -> Sequence[str]:
        return [self._program]

    def session(self, assignment: Assignment) -> Session:
        return _HeadlessSession(self, assignment)


class _HeadlessSession(CodingSession):
    _agent: HeadlessAgent

    _unsaved_prompts = ""
    """The prompts sent so far, until a completed turn proves that the session is on disk."""
    _is_saved = False

    async def _run_turn(self, prompt: str) -> StreamResult:
        channel = self._assignment.channel
        may_be_unsaved, request_count = self.session_id and not self._is_saved, channel.usage_meter.request_count
        self._unsaved_prompts = f"{self._unsaved_prompts}\n\n{prompt}" if may_be_unsaved else prompt
        try:
            result = await self._run_program(prompt)
        except AgentError:
            # If it was killed in its first turn, the program may not have saved the session to resume.
            if not may_be_unsaved or channel.usage_meter.request_count > request_count:
                raise
            await self.close()
            self.session_id = None
            result = await self._run_program(self._unsaved_prompts)
        self._is_saved = True
        return result

    async def _run_program(self, prompt: str) -> StreamResult:
        agent = self._agent
        command = [str(agent.programs[0].executable), *agent.build_arguments(self._sandbox.home, self.session_id)]
        return await self._run_to_exit(command, agent.format_stdin(prompt), create_reader(agent.profile.name))
