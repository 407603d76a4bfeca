"""The publishable part of an exception in the user's code. It has no message and no source text."""

from dataclasses import dataclass
from typing import Literal

from evallanes.results.causes import Cause

CRASH_CAUSES = frozenset(
    {
        Cause.AGENT_CRASHED,
        Cause.AGENT_NOT_STARTED,
        Cause.BAD_STREAM,
        Cause.GRADER_ERROR,
        Cause.RESET_ERROR,
        Cause.TOOL_ERROR,
    }
)
"""The causes that an exception in the user's code can have."""

MissingKind = Literal["variable", "unlisted_variable", "fixture", "file", "module", "agent_module", "function"]
_MISSING_MESSAGES: dict[MissingKind, str] = {
    "variable": "the environment variable {} is not set: export it",
    "unlisted_variable": "the environment variable {} is not set: export it, and list it in the candidate's `env`",
    "fixture": "the fixture {} is not defined: add it to conftest.py, or install its plugin",
    "file": "the file {} does not exist: commit it, or create it before the run",
    "module": "the module {} cannot be found: add it to the project's dependencies",
    "agent_module": "the module {} cannot be found: add it to the project's dependencies, "
    "or set the candidate's `python` to an interpreter that has it",
    "function": "{} cannot be found: correct its name in the candidate",
}


@dataclass(frozen=True, slots=True)
class Frame:
    """A line of the user's code. `file` is relative to the project root."""

    file: str
    line: int


@dataclass(frozen=True, slots=True)
class RaisedException:
    """One exception of a crash."""

    type: str | None
    """The nearest class that the language, the project or an installed library declares, if it is known."""
    frames: tuple[Frame, ...]
    """Innermost first."""

    @property
    def location(self) -> str:
        """The frames as a phrase that starts with a space, or "" if there are none."""
        frames = [f"{frame.file}:{frame.line}" for frame in self.frames]
        callers = f", called from {', '.join(frames[1:])}" if frames[1:] else ""
        return f" at {frames[0]}{callers}" if frames else ""

    @property
    def description(self) -> str:
        """The type and the frames."""
        return f"{self.type or 'an exception'}{self.location}"


@dataclass(frozen=True, slots=True)
class MissingInput:
    """What the code needed and did not find. The project's own files contain `name`."""

    kind: MissingKind
    name: str

    @property
    def description(self) -> str:
        """The problem and its fix."""
        return _MISSING_MESSAGES[self.kind].format(self.name)


@dataclass(frozen=True, slots=True)
class Crash:
    """An exception that ended a trial."""

    exceptions: tuple[RaisedException, ...]
    """The exception, followed by its causes and the members of its group."""
    missing: MissingInput | None = None

    @property
    def description(self) -> str:
        """All of the fields, on one line."""
        chain = "; caused by ".join(exception.description for exception in self.exceptions)
        return f"{chain}; {self.missing.description}" if self.missing else chain
