"""Pure, incremental readers from an agent program's JSON lines to provider-neutral events."""

from importlib import import_module

from evallanes.agents.streams.base import StreamReader
from evallanes.agents.streams.errors import StreamError, StreamErrorKind
from evallanes.agents.streams.turn import ReportedUsage, StreamResult, TurnOutcome

__all__ = [
    "READERS",
    "ReportedUsage",
    "StreamError",
    "StreamErrorKind",
    "StreamReader",
    "StreamResult",
    "TurnOutcome",
    "create_reader",
]

READERS = {
    "acp": "acp:AcpReader",
    "claude-code": "claude_code:ClaudeCodeReader",
    "codex": "codex:CodexReader",
    "opencode": "opencode:OpenCodeReader",
    "pi": "pi:PiReader",
}


def create_reader(name: str) -> StreamReader:
    """Return a new reader for the stream format `name`, importing only that reader's module."""
    if name not in READERS:
        raise ValueError(f"no stream reader is named {name!r}; choose from {', '.join(READERS)}")
    module, _, class_name = READERS[name].partition(":")
    reader: StreamReader = getattr(import_module(f"{__name__}.{module}"), class_name)()
    return reader
