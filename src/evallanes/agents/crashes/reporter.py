"""Builds the `Crash` of a trial, or of an agent that cannot start."""

from collections.abc import Iterable, Mapping
from copy import replace
from pathlib import Path
from typing import Any

from evallanes.agents.base import AgentError
from evallanes.agents.crashes.declarations import Declarations
from evallanes.agents.crashes.missing_inputs import find_missing_input
from evallanes.agents.crashes.tracebacks import PrivateException, parse_tracebacks, read_worker_exceptions
from evallanes.config.candidate import Candidate
from evallanes.gateway.types import TrialError
from evallanes.pyworker.process import WorkerError
from evallanes.results.crash import Crash, Frame, RaisedException

MAX_EXCEPTIONS = 5
MAX_FRAMES = 12
_OUTER_FRAME_COUNT = 3


class CrashReporter:
    """Publishes only what was declared before the Unix time `started_at`, at which no agent had run."""

    def __init__(self, started_at: float) -> None:
        self._started_at = started_at
        self._declarations: dict[Path, Declarations] = {}

    def get_declarations(self, root: Path) -> Declarations:
        """Return the declarations of the project at `root`."""
        if root not in self._declarations:
            self._declarations[root] = Declarations(root, self._started_at)
        return self._declarations[root]

    def build_crash(self, error: AgentError | TrialError, root: Path, candidate: Candidate | None) -> Crash | None:
        """Return the exception behind `error`, if there is one, in the project at `root`.

        `candidate` is None for code that is not the agent's, and so inherits every environment variable.
        """
        declarations = self.get_declarations(root)
        return _build_crash(_find_exception_chain(error, declarations), declarations, candidate)

    def summarize_exceptions(self, exceptions: Iterable[Mapping[str, Any]], root: Path) -> str | None:
        """Describe a worker's `exceptions` with base names for files, or return None if no frame is in `root`."""
        crash = _build_crash(read_worker_exceptions(exceptions), self.get_declarations(root), None)
        if not (crash and any(exception.frames for exception in crash.exceptions)):
            return None
        short_exceptions = (
            replace(exception, frames=tuple(Frame(Path(frame.file).name, frame.line) for frame in exception.frames))
            for exception in crash.exceptions
        )
        return Crash(tuple(short_exceptions), crash.missing).description


def _build_crash(
    chain: list[PrivateException], declarations: Declarations, candidate: Candidate | None
) -> Crash | None:
    if not chain:
        return None
    first, *causes = dict.fromkeys(_build_public_exception(exception, declarations) for exception in chain)
    # A library wraps its errors several times, so the causes in the user's code take priority.
    causes = [cause for cause in causes if cause.frames] or [cause for cause in causes if cause.type][-1:]
    if not (first.type or first.frames or causes):
        return None
    missing_inputs = (find_missing_input(exception, declarations, candidate) for exception in chain)
    return Crash((first, *causes)[:MAX_EXCEPTIONS], next(filter(None, missing_inputs), None))


def _find_exception_chain(error: AgentError | TrialError, declarations: Declarations) -> list[PrivateException]:
    cause: BaseException | None = error
    while cause and not isinstance(cause, WorkerError):
        cause = cause.__cause__
    if isinstance(cause, WorkerError):
        return read_worker_exceptions(cause.exceptions)
    if isinstance(error, TrialError):
        return []
    # An exception's message may quote another program's traceback, which has no frame in the project.
    tracebacks = parse_tracebacks(error.detail)[::-1]
    for chain in tracebacks:
        if any(declarations.find_frame(*frame) for exception in chain for frame in exception.frames):
            return chain
    return tracebacks[0] if tracebacks else []


def _build_public_exception(exception: PrivateException, declarations: Declarations) -> RaisedException:
    # A recursion repeats its frames.
    frames = list(filter(None, (declarations.find_frame(*frame) for frame in dict.fromkeys(exception.frames[::-1]))))
    del frames[MAX_FRAMES - _OUTER_FRAME_COUNT : -_OUTER_FRAME_COUNT]
    type_name = declarations.find_type(exception.types, [file for file, _ in exception.frames])
    return RaisedException(type_name, tuple(frames))
