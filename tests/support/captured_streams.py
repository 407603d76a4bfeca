"""Finding, reading and editing the captured output of the real programs."""

import json
from pathlib import Path
from typing import Any

from support.project import get_reference_data_path

from evallanes.agents.streams import StreamResult, create_reader
from evallanes.results.events import Event

Message = dict[str, Any]

_READER_BY_DIRECTORY = {"claude": "claude-code", "acpx": "acp"}


def get_streams_directory() -> Path:
    return get_reference_data_path("streams")


def read_stream_lines(name: str) -> list[bytes]:
    return (get_streams_directory() / f"{name}.jsonl").read_bytes().splitlines()


def read_stream_messages(name: str) -> list[Message]:
    return [json.loads(line) for line in read_stream_lines(name)]


def get_reader_name(name: str) -> str:
    program = name.partition("/")[0]
    return _READER_BY_DIRECTORY.get(program, program)


def parse_stream(name: str, lines: list[bytes] | list[Message]) -> tuple[list[Event], StreamResult]:
    """Parse `lines` with the reader of the program that produced the stream `name`."""
    reader = create_reader(get_reader_name(name))
    events = []
    for line in lines:
        events += reader.feed_line(line if isinstance(line, bytes) else json.dumps(line))
    return events, reader.finish()


def summarize_events(events: list[Event]) -> list[str]:
    """Return a one-line summary of each non-generic event."""
    return [_summarize_event(event) for event in events if event.kind != "generic"]


def _summarize_event(event: Event) -> str:
    match event.kind:
        case "message":
            return event.text
        case "tool_call":
            return f"call {event.name}"
        case "tool_result":
            return f"{'failed' if event.failed else 'ran'} {event.name}"
        case _:
            return "fatal" if event.failed else "warning"
