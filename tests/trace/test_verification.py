"""Verification of valid and corrupted trace files."""

import asyncio
import json
import tempfile
from base64 import b64decode, b64encode
from hashlib import sha256
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evallanes.gateway.call_tracer import LineTracer
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.server import TrialToken
from evallanes.results.events import Event
from evallanes.trace.sidecar import TraceManager
from evallanes.trace.verify import verify_trace

SECRET = "dummy-secret-for-tests"
MULTILINE_SECRET = 'dummy "secret"\nsecond line'
payloads = st.lists(st.binary(max_size=40), min_size=2, max_size=6)


@pytest.fixture(autouse=True, scope="module")
def isolated_temp_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("traces")))
        yield


def record_trace(write_frames):
    """Call `write_frames` with a new trace, verify the trace, and return its summary and the file's lines."""

    async def record_and_verify():
        manager = TraceManager(SecretRedactor([SECRET, MULTILINE_SECRET]).redact_bytes)
        trace = manager.create_trace([])
        try:
            trace.file.append_line(b"")
            trace.file.flush()  # Creates the file on disk; an unflushed trace stays in memory and has no path.
            write_frames(trace)
            await trace.verify()
            return trace.summary, trace.file.path.read_bytes().splitlines(keepends=True)
        finally:
            manager.close()

    return asyncio.run(record_and_verify())


def make_frame_writer(frames, max_bytes=None):
    def write_frames(trace):
        trace.max_bytes = max_bytes or trace.max_bytes
        for index, raw in enumerate(frames):
            channel = ("gateway", "agent")[index % 2]
            trace.interpret_frame(
                channel, trace.add_frame(channel, "from_provider", "http", "test", raw), "generic", "test"
            )

    return write_frames


def get_error_kind(lines):
    """Return the verification error of `lines`. Passes their own digest, so only record validation can fail."""
    return verify_trace(lines, sha256(b"".join(lines)).hexdigest()).flaw


def find_frame_indexes(lines):
    return [index for index, line in enumerate(lines) if json.loads(line)["kind"] == "frame"]


@given(payloads)
def test_unmodified_trace_verifies_with_correct_counts_and_digest(frames):
    summary, lines = record_trace(make_frame_writer(frames))
    assert (summary.verified, summary.ordered, summary.status) == (True, True, "complete")
    assert (summary.frames, summary.bytes) == (len(frames), sum(map(len, frames)))
    assert summary.sha256 == sha256(b"".join(lines)).hexdigest()


def test_bit_flip_in_any_byte_is_detected():
    summary, lines = record_trace(make_frame_writer([b"request", b"a reply"]))
    content = b"".join(lines)
    for index in range(len(content)):
        for mask in (0x01, 0x20, 0x80):
            corrupted = content[:index] + bytes([content[index] ^ mask]) + content[index + 1 :]
            assert not verify_trace(corrupted.splitlines(keepends=True), summary.sha256).verified, (index, mask)


@given(payloads, st.data())
def test_dropped_record_is_detected(frames, data):
    _, lines = record_trace(make_frame_writer(frames))
    del lines[data.draw(st.integers(0, len(lines) - 1))]
    assert get_error_kind(lines) in ("sequence", "unclosed")


@given(payloads, st.data())
def test_swapped_frames_are_detected(frames, data):
    _, lines = record_trace(make_frame_writer(frames))
    first_index, second_index = data.draw(st.permutations(find_frame_indexes(lines)))[:2]
    lines[first_index], lines[second_index] = lines[second_index], lines[first_index]
    assert get_error_kind(lines) in ("sequence", "frame_order")


def test_truncation_at_any_offset_is_detected():
    content = b"".join(record_trace(make_frame_writer([b"request", b"a reply", b"more"]))[1])
    error_kinds = {get_error_kind(content[:end].splitlines(keepends=True)) for end in range(len(content))}
    assert error_kinds == {"no_frame", "bad_record", "unclosed"}


@pytest.mark.parametrize(
    ("line_index", "overrides", "expected_error"),
    [
        (0, {"base64": b64encode(b"b").decode()}, "bad_digest"),
        (0, {"base64": "YR=="}, "bad_base64"),
        (0, {"base64": "YQ"}, "bad_base64"),
        (0, {"length": 2}, "bad_length"),
        (0, {"id": 2}, "frame_order"),
        (0, {"direction": "invalid"}, "bad_record"),
        (1, {"frame": 2}, "interpretation"),
        (1, {"disposition": "mapped"}, "interpretation"),
        (1, {"disposition": "ignored", "events": [1]}, "interpretation"),
        (2, {"acknowledged": 1}, "unclosed"),
        (2, {"status": "incomplete"}, "unclosed"),
    ],
)
def test_invalid_record_reports_specific_error_kind(line_index, overrides, expected_error):
    _, lines = record_trace(make_frame_writer([b"a"]))
    lines[line_index] = json.dumps(json.loads(lines[line_index]) | overrides).encode() + b"\n"
    assert get_error_kind(lines) == expected_error


def test_frame_without_interpretation_fails_verification():
    summary, _ = record_trace(lambda trace: trace.add_frame("gateway", "to_provider", "http", "test", b"a"))
    assert summary.flaw == "interpretation"


@pytest.mark.parametrize(
    ("events_by_frame", "expected_lineage"),
    [
        ([[0], [1]], ("one_to_one",)),
        ([[0, 1]], ("one_to_many",)),
        ([[0], [0]], ("many_to_one",)),
        ([[0], [0, 1], [2]], ("one_to_one", "one_to_many", "many_to_one")),
    ],
)
def test_lineage_is_derived_from_frame_to_event_mapping(events_by_frame, expected_lineage):
    events = [Event("message", "the same") for _ in range(3)]

    def write_frames(trace):
        for event_indexes in events_by_frame:
            frame = trace.add_frame("agent", "from_provider", "stdio", "test", b"a")
            trace.interpret_frame("agent", frame, "mapped", "test", [events[index] for index in event_indexes])

    assert record_trace(write_frames)[0].lineage == expected_lineage


@given(payloads, st.integers(600, 3000))
def test_trace_never_exceeds_max_bytes_and_reports_truncation(frames, max_bytes):
    summary, lines = record_trace(make_frame_writer(frames, max_bytes))
    assert summary.verified
    assert sum(map(len, lines)) <= max_bytes
    assert summary.status == "truncated" or summary.frames == len(frames)


def test_default_max_bytes_is_64_mib():
    summary, lines = record_trace(make_frame_writer([bytes(2**20)] * 50))
    assert (summary.verified, summary.status, summary.frames) == (True, "truncated", 47)
    assert sum(map(len, lines)) <= 64 * 2**20


@given(st.lists(st.integers(0, 60), max_size=5))
def test_key_is_redacted_at_any_chunk_boundary(split_offsets):
    stream, frames = f"data: a\n\ndata: {SECRET}\n\ndata: {SECRET}".encode(), []

    class FakeFrameRecorder:
        record_received = frames.append

    line_tracer, boundaries = (
        LineTracer(FakeFrameRecorder, SecretRedactor([SECRET]).redact_bytes),
        [0, *sorted(split_offsets), len(stream)],
    )
    for start, end in pairwise(boundaries):
        line_tracer.add_chunk(stream[start:end])
    line_tracer.flush()
    assert b"".join(frames) == stream.replace(SECRET.encode(), b"[key]")


def test_secrets_and_trial_token_are_redacted_from_stderr():
    output = f"{SECRET} {MULTILINE_SECRET} {TrialToken().value}".encode()
    _, lines = record_trace(lambda trace: trace.create_stream_tracer("codex").trace_stderr(output))
    assert b64decode(json.loads(lines[0])["base64"]) == b"[key] [key] [key]"
