"""The records of a trace file, one per line."""

from typing import Literal

from msgspec import Struct

from evallanes.results.trace import ChannelName

Direction = Literal["to_provider", "from_provider", "provider_stderr"]


class Record(Struct, tag_field="kind", tag=str.lower, gc=False):
    """The base of all records. `seq` counts from 1 in each channel."""

    channel: ChannelName
    seq: int


class Frame(Record):
    """The raw bytes of one message."""

    id: int
    time_ns: int
    direction: Direction
    transport: str
    provider: str
    length: int
    sha256: str
    base64: str


class Interpretation(Record):
    """How one frame was handled, and the events that it produced."""

    frame: int
    rule: str
    disposition: str
    events: list[int]


class Status(Record):
    """The last record of a channel."""

    acknowledged: int
    status: str
    reason: str
    nonce: str = ""
    """Random, so that the file's published SHA-256 cannot confirm a guess at its frames."""
