"""The project's parsers raise only their documented exceptions, on any input."""

import json
from contextlib import suppress
from hashlib import sha256
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from limits.json_mutation import MUTATION_SAMPLE_SIZE, generate_mutations, serialize_mutation
from pydantic_core import to_json

from evallanes.common.json_codec import decode_json
from evallanes.gateway.protocols.openai_chat import OPENAI_CHAT
from evallanes.gateway.protocols.sse import parse_events
from evallanes.gateway.protocols.types import Reply
from evallanes.gateway.stream_relay import SseRelayBuffer
from evallanes.judge.parsing import InvalidVerdictError, extract_verdict, parse_criteria, parse_score, parse_winner
from evallanes.trace.verify import verify_trace


def build_concatenation_strategy(*fragments):
    return st.lists(st.sampled_from(fragments), max_size=25).map(fragments[0][:0].join)


@given(
    build_concatenation_strategy(
        b"data:", b" ", b"\n", b"\r", b"\n\n", b"{}", b"[1]", b'{"error":', b"1", b"}", b"[DONE]", b":", b"\xff"
    ),
    st.integers(0, 99),
)
def test_sse_parsers_raise_only_value_error_on_arbitrary_bytes(content, offset):
    relay_buffer = SseRelayBuffer(bytes, OPENAI_CHAT, {})
    relay_buffer.add_chunk(content[:offset])
    relay_buffer.add_chunk(content[offset:])
    relay_buffer.flush()
    with suppress(ValueError):
        assert len(parse_events(content)) <= content.count(b"data:")


@given(build_concatenation_strategy("\\ud83d", "\\ude00", "\\uD83D", "\\\\", "ud83d", "\\n", "é"))
def test_decode_json_replaces_only_lone_surrogates(text):
    expected = json.loads(f'"{text}"').encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert decode_json(f'"{text}"'.encode()) == expected


@pytest.mark.parametrize(
    ("valid", "parse_verdict"),
    [
        ({"reason": "Wrong.", "score": 0.1, "pass": False}, parse_score),
        ({"reason": "Both.", "winner": "tie"}, lambda verdict: parse_winner(verdict, ["A", "B"])),
        ({"criteria": [{"name": f"n{n}", "rubric": "Brief."} for n in range(4)]}, parse_criteria),
    ],
)
def test_malformed_verdict_is_rejected_or_serializable_and_never_passes(valid, parse_verdict):
    judge_prompt = SimpleNamespace(untrusted_text="The answer.", fields=list(valid))
    for change, mutated in generate_mutations(valid, MUTATION_SAMPLE_SIZE * 5):
        with suppress(InvalidVerdictError):
            parsed = parse_verdict(extract_verdict(Reply(serialize_mutation(mutated), []), judge_prompt))
            assert to_json(parsed) and not getattr(parsed, "passed", False), change


def test_mutated_trace_fails_verification():
    frame = {"id": 1, "direction": "to_provider", "base64": "", "length": 0, "sha256": sha256().hexdigest()}
    frame |= {"time_ns": 1, "transport": "http", "provider": "mock"}
    interpretation = {"frame": 1, "rule": "reply", "disposition": "mapped", "events": [0]}
    valid = [
        {"kind": "frame", "channel": "gateway", "seq": 1, **frame},
        {"kind": "interpretation", "channel": "gateway", "seq": 2, **interpretation},
        {"kind": "status", "channel": "gateway", "seq": 3, "acknowledged": 2, "status": "complete", "reason": ""},
    ]
    lines = [f"{serialize_mutation(record)}\n".encode() for record in valid]
    digest = sha256(b"".join(lines)).hexdigest()
    assert verify_trace(lines, digest).verified
    for change, mutated in generate_mutations(valid, MUTATION_SAMPLE_SIZE * 10):
        mutated_lines = [f"{serialize_mutation(record)}\n".encode() for record in mutated]
        assert mutated_lines == lines or not verify_trace(mutated_lines, digest).verified, change
