"""The stored summary of an attempt's trace: only counts, enum values and a digest, so it is publishable."""

from dataclasses import dataclass
from typing import Literal, get_args

Disposition = Literal["mapped", "generic", "ignored", "rejected", "operator_only"]
Lineage = Literal["one_to_one", "one_to_many", "many_to_one"]
ChannelName = Literal["gateway", "agent", "stderr"]
TraceStatus = Literal["complete", "truncated", "incomplete"]
TraceErrorKind = Literal[
    "unwritable",
    "unreadable",
    "no_frame",
    "bad_record",
    "bad_base64",
    "bad_length",
    "bad_digest",
    "frame_order",
    "sequence",
    "interpretation",
    "unclosed",
    "altered",
]
DISPOSITIONS: tuple[Disposition, ...] = get_args(Disposition)
LINEAGES: tuple[Lineage, ...] = get_args(Lineage)
CHANNELS: tuple[ChannelName, ...] = get_args(ChannelName)

TRACE_ERROR_DESCRIPTIONS: dict[TraceErrorKind, str] = {
    "unwritable": "the file could not be written",
    "unreadable": "the file could not be read back",
    "no_frame": "the file contains no frames",
    "bad_record": "a line is not a complete record",
    "bad_base64": "a frame is not in canonical base64",
    "bad_length": "a frame does not match its declared length",
    "bad_digest": "a frame does not match its declared SHA-256",
    "frame_order": "the frames are out of order",
    "sequence": "a channel's records are missing or out of order",
    "interpretation": "a frame does not have exactly one valid interpretation",
    "unclosed": "a channel does not end in a status that acknowledges its last record",
    "altered": "the file was modified after it was written",
}


@dataclass(slots=True)
class TraceSummary:
    """The result of verifying a trace. An attempt that exchanged no frames has no trace and no summary."""

    verified: bool
    ordered: bool
    """Whether all records were in order. Also False if verification stopped before checking the order."""
    status: TraceStatus
    """"truncated" if the trace reached its size limit; its contents are still verified."""
    frames: int = 0
    bytes: int = 0
    """The total size of the frames, before encoding."""
    channels: tuple[ChannelName, ...] = ()
    dispositions: tuple[Disposition, ...] = ()
    lineage: tuple[Lineage, ...] = ()
    sha256: str | None = None
    """The digest of the trace file, if it was verified."""
    flaw: TraceErrorKind | None = None
    receipts: int = 0
    """The number of tool calls that the agent's output stream reported as finished."""

    @property
    def completeness(self) -> float:
        """The fraction of three conditions that are met: verified, ordered and complete."""
        return (self.verified + self.ordered + (self.status == "complete")) / 3

    @property
    def short_description(self) -> str:
        """The verification result, without the frame and byte counts."""
        return f"not verified: {TRACE_ERROR_DESCRIPTIONS[self.flaw]}" if self.flaw else f"verified, {self.status}"

    @property
    def description(self) -> str:
        """`short_description`, followed by the frame and byte counts of a verified trace."""
        if self.flaw:
            return self.short_description
        return f"{self.short_description}; {self.frames:,} frames of {self.bytes:,} bytes"
