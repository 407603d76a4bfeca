"""Verifies a trace file. Every value in the summary is derived from the file's lines."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from hashlib import sha256

from msgspec import DecodeError
from msgspec.json import Decoder

from evallanes.results.trace import CHANNELS, DISPOSITIONS, LINEAGES, Lineage, TraceErrorKind, TraceStatus, TraceSummary
from evallanes.trace.records import Frame, Interpretation, Status

_NEWLINE = ord("\n")
_decode_record = Decoder(Frame | Interpretation | Status).decode
_DISPOSITIONS_WITH_EVENTS, _DISPOSITIONS_WITHOUT_EVENTS = ("mapped", "generic"), DISPOSITIONS[1:]


class _TraceError(Exception):
    def __init__(self, error_kind: TraceErrorKind) -> None:
        self.kind = error_kind


def build_failed_summary(error_kind: TraceErrorKind) -> TraceSummary:
    """Return the summary of a trace that failed verification with `error_kind`."""
    return TraceSummary(verified=False, ordered=False, status="incomplete", flaw=error_kind)


def verify_trace(lines: Iterable[bytes], written_sha256: str) -> TraceSummary:
    """Verify and summarize `lines`, which include their line endings.

    `written_sha256`, computed while writing, detects changes that the records' own fields cannot.
    """
    try:
        summary = _summarize_lines(lines)
    except _TraceError as error:
        return build_failed_summary(error.kind)
    except DecodeError, ValueError, RecursionError:
        return build_failed_summary("bad_record")
    return summary if summary.sha256 == written_sha256 else build_failed_summary("altered")


def _summarize_lines(lines: Iterable[bytes]) -> TraceSummary:
    digest, frame_count, size = sha256(), 0, 0
    sequences: dict[str, int] = {}
    statuses: dict[str, str] = {}
    uninterpreted: dict[int, str] = {}
    dispositions = set()
    event_id_lists = []
    for line in lines:
        digest.update(line)
        record = _decode_record(line)
        channel, sequence = record.channel, record.seq
        if line[-1] != _NEWLINE:
            raise _TraceError("bad_record")
        if sequence != sequences.get(channel, 0) + 1 or channel in statuses:
            raise _TraceError("sequence")
        sequences[channel] = sequence
        if isinstance(record, Frame):
            if record.id != (frame_count := frame_count + 1):
                raise _TraceError("frame_order")
            size += _validate_frame(record)
            uninterpreted[frame_count] = channel
        elif isinstance(record, Interpretation):
            is_valid = record.disposition in (
                _DISPOSITIONS_WITH_EVENTS if record.events else _DISPOSITIONS_WITHOUT_EVENTS
            )
            if uninterpreted.pop(record.frame, None) != channel or not is_valid:
                raise _TraceError("interpretation")
            dispositions.add(record.disposition)
            if record.events:
                event_id_lists.append(record.events)
        elif record.acknowledged == sequence - 1 and record.status in ("complete", "truncated"):
            statuses[channel] = record.status
        else:
            raise _TraceError("unclosed")
    status: TraceStatus = "truncated" if "truncated" in statuses.values() else "complete"
    if not frame_count and status == "complete":
        raise _TraceError("no_frame")
    if len(statuses) != len(sequences):
        raise _TraceError("unclosed")
    if uninterpreted and status == "complete":
        raise _TraceError("interpretation")
    channels_and_dispositions = (
        tuple(filter(statuses.__contains__, CHANNELS)),
        tuple(filter(dispositions.__contains__, DISPOSITIONS)),
    )
    return TraceSummary(
        True,
        True,
        status,
        frame_count,
        size,
        *channels_and_dispositions,
        _classify_lineage(event_id_lists),
        digest.hexdigest(),
    )


def _validate_frame(frame: Frame) -> int:
    encoded = frame.base64
    try:
        raw = a2b_base64(encoded)
    except ValueError:
        raise _TraceError("bad_base64") from None
    if b2a_base64(raw, newline=False).decode() != encoded:
        raise _TraceError("bad_base64")
    if len(raw) != frame.length:
        raise _TraceError("bad_length")
    if sha256(raw).hexdigest() != frame.sha256:
        raise _TraceError("bad_digest")
    return len(raw)


def _classify_lineage(event_id_lists: list[list[int]]) -> tuple[Lineage, ...]:
    """Classify the frame-to-event mappings, given the event ids of each frame."""
    is_shared: dict[int, bool] = {}
    for events in event_id_lists:
        for event in events:
            is_shared[event] = event in is_shared
    lineages = {"many_to_one"} if True in is_shared.values() else set()
    for events in event_id_lists:
        if len(events) > 1:
            lineages.add("one_to_many")
        elif not is_shared[events[0]]:
            lineages.add("one_to_one")
    return tuple(filter(lineages.__contains__, LINEAGES))
