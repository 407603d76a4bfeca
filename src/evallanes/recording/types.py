"""The data types of a trial's recording, and helpers for its JSON values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from evallanes.gateway.protocols.types import Json
from evallanes.results.events import Event

FORMAT_VERSION = 1
FUNCTION_PROTOCOL = "function"
"""The `protocol` of a call to a user's `@recorded` function."""
HTTP_PROTOCOL = "http"
"""The `protocol` of an HTTP request other than a model call."""
TOOL_PROTOCOLS = (FUNCTION_PROTOCOL, HTTP_PROTOCOL)


@dataclass(slots=True)
class RecordedCall:
    """One model call, function call or HTTP request, with its outcome."""

    protocol: str
    request: Json
    reply: Json | None = None
    """The non-streamed body. None if the call was rejected, or the agent ended without waiting for it."""
    rejected: str | None = None
    cost: int | None = 0
    """Picodollars."""
    optional: bool = False
    """Whether a replay may omit this call."""
    stream: list[Json] | None = None
    """The provider's events, if the agent received them. See `recorded_stream.py`."""

    @property
    def is_embedding(self) -> bool:
        """Whether this is a request for embeddings, in any protocol."""
        return self.protocol.endswith("embeddings")


@dataclass(frozen=True, slots=True)
class Clock:
    """The start time of a trial, and its machine's UTC offset in seconds."""

    at: int
    """Seconds since the epoch."""
    utc_offset: int


@dataclass(slots=True)
class Recording:
    """The calls of one trial, and what is needed to match them in a replay."""

    setup: Json
    """The candidate's settings that affect a reply, whether or not its agent puts them in the request."""
    clock: Clock | None = None
    given_dates: list[str] = field(default_factory=list)
    """The dates in the scenario that equaled the date of the recording."""
    folders: list[str] = field(default_factory=list)
    """The names of the directory placeholders that the calls contain."""
    redaction: str | None = None
    """A digest of the `redact` patterns."""
    calls: list[RecordedCall] = field(default_factory=list)
    is_declared_repeat: bool = False
    """A repeat after the first that a suite or lane file requested, as opposed to `--repeats`."""
    answers: list[str] | None = None
    """The agent's answer in each turn. None in the files of earlier releases."""
    outcome: str | None = None
    """`pass` or `fail`, if the trial was scored when it was recorded."""

    @property
    def has_model_reply(self) -> bool:
        """Whether any model call has a reply."""
        return any(call.protocol not in TOOL_PROTOCOLS and call.reply for call in self.calls)


def map_strings(value: Any, transform: Callable[[str], str], *, include_keys: bool = True) -> Any:
    """Copy the JSON `value`, applying `transform` to each string, and to each key if `include_keys`."""
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, list):
        return [map_strings(item, transform, include_keys=include_keys) for item in value]
    if isinstance(value, dict):
        return {
            transform(key) if include_keys else key: map_strings(item, transform, include_keys=include_keys)
            for key, item in value.items()
        }
    return value


def list_strings(value: Any) -> list[str]:
    """Return every string in the JSON `value`, including keys."""
    strings: list[str] = []
    _collect_strings((value,), strings)
    return strings


def _collect_strings(values: Iterable[Any], strings: list[str]) -> None:
    for value in values:
        if isinstance(value, str):
            strings.append(value)
        elif isinstance(value, dict):
            _collect_strings((*value, *value.values()), strings)
        elif isinstance(value, list):
            _collect_strings(value, strings)


def list_answers(events: list[Event]) -> list[str]:
    """Return the agent's answer in each turn of `events`."""
    return [event.text for event in events if event.kind == "reply"]


def is_system_message(item: Any) -> bool:
    """Return whether the history `item` is a system or developer message."""
    return isinstance(item, dict) and item.get("role") in ("system", "developer")
