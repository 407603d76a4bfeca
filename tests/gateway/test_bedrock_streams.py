"""Bedrock's event stream and signatures, compared with botocore's implementations."""

import json
from itertools import pairwise

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given, settings
from hypothesis import strategies as st
from support.bedrock import AWS_CREDENTIALS, compute_signature, encode_frame

from evallanes.gateway.protocols.bedrock.converse import BEDROCK_CONVERSE
from evallanes.gateway.protocols.bedrock.framing import ConverseFraming
from evallanes.gateway.protocols.sse import parse_events, split_payloads
from evallanes.gateway.protocols.types import MissingReplyError, UpstreamRequest
from evallanes.recording.recorded_stream import pack_events, redact_reply, replay_stream, unpack_events
from evallanes.recording.types import RecordedCall

FAST = settings(max_examples=40, derandomize=True, deadline=None)
TEXTS = st.text(min_size=1, max_size=80)
METADATA = {"usage": {"inputTokens": 3, "outputTokens": 4, "totalTokens": 7}, "metrics": {"latencyMs": 5}}


def split_at_random(draw, data):
    offsets = sorted(draw(st.sets(st.integers(0, len(data)), max_size=5)) | {0, len(data)})
    return [data[start:end] for start, end in pairwise(offsets)]


@st.composite
def converse_streams(draw):
    """Return a response, and the (type, payload) of each event that streams it."""
    blocks, events = [], [("messageStart", {"role": "assistant"})]
    for index, kind in enumerate(draw(st.lists(st.sampled_from(["text", "tool", "reasoning", "cited"]), max_size=4))):
        position, text = {"contentBlockIndex": index}, draw(TEXTS)
        deltas = [{"text": part} for part in split_at_random(draw, text)]
        if kind == "tool":
            start, arguments = (
                {"toolUseId": f"id{index}", "name": "tool"},
                draw(st.dictionaries(TEXTS, TEXTS, max_size=2)),
            )
            blocks.append({"toolUse": start | {"input": arguments}})
            events.append(("contentBlockStart", position | {"start": {"toolUse": start}}))
            deltas = [{"toolUse": {"input": part}} for part in split_at_random(draw, json.dumps(arguments))]
        elif kind == "reasoning":
            blocks.append({"reasoningContent": {"reasoningText": {"text": text, "signature": "signed"}}})
            deltas = [{"reasoningContent": delta} for delta in (*deltas, {"signature": "signed"})]
        elif kind == "cited":
            citations = [{"title": "a", "sourceContent": [{"text": draw(TEXTS)}]} for _ in range(2)]
            blocks.append({"citationsContent": {"content": [{"text": text}], "citations": citations}})
            deltas += [{"citation": citation} for citation in citations]
        else:
            blocks.append({"text": text})
        events += [
            *(("contentBlockDelta", position | {"delta": delta}) for delta in deltas),
            ("contentBlockStop", position),
        ]
    response = {"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": "end_turn", **METADATA}
    return response, [*events, ("messageStop", {"stopReason": "end_turn"}), ("metadata", METADATA)]


def decode_frames(chunks):
    framing = ConverseFraming()
    return [json.loads(payload) for chunk in chunks for payload in framing.decode_chunk(chunk)]


def read_with_botocore(sse_stream):
    buffer = EventStreamBuffer()
    buffer.add_data(b"".join(map(ConverseFraming().encode_event, split_payloads(sse_stream))))
    return [{"type": frame.headers[":event-type"], **json.loads(frame.payload)} for frame in buffer]


@FAST
@given(converse_streams(), st.data())
def test_live_replayed_and_generated_streams_assemble_to_the_same_response(stream, data):
    response, frames = stream
    content = b"".join(encode_frame(name, payload | {"p": "abc"}) for name, payload in frames)
    events = decode_frames(split_at_random(data.draw, content))
    assert events == [{"type": name, **payload} for name, payload in frames]
    assert BEDROCK_CONVERSE.assemble_stream(events) == response

    reply, stored_events = redact_reply(RecordedCall("bedrock-converse", {}, reply=response, stream=events), str)
    replayed = replay_stream(BEDROCK_CONVERSE, unpack_events(pack_events(stored_events)), reply, {})
    for sse_stream in (replayed, BEDROCK_CONVERSE.write_stream(response)):
        assert read_with_botocore(sse_stream) == parse_events(sse_stream)
        assert BEDROCK_CONVERSE.assemble_stream(parse_events(sse_stream)) == response

    with pytest.raises(MissingReplyError):
        BEDROCK_CONVERSE.assemble_stream(events[: data.draw(st.integers(0, len(events) - 2))])


def test_every_corrupted_byte_is_detected():
    frame = encode_frame("messageStop", {"stopReason": "end_turn"})
    for index, byte in enumerate(frame):
        with pytest.raises(ValueError, match="a frame has an invalid"):
            decode_frames([frame[:index] + bytes([byte ^ 1]) + frame[index + 1 :]])


@FAST
@given(st.text("az09-_.:/ %+~é", min_size=1).filter(lambda model: model.strip(".")), st.binary(max_size=20))
def test_signature_equals_botocores(model, payload):
    for base_url, region in (
        ("https://bedrock-runtime.eu-west-3.aws.test:443", "eu-west-3"),
        ("http://a.test:81/v", "x-1"),
    ):
        path = BEDROCK_CONVERSE.build_route_match({"model": model}).path
        headers = {"content-type": "application/json", "x-amzn-bedrock-trace": " a  b"}
        request = UpstreamRequest("POST", f"{base_url}{path}?b=%2F&a=", headers, payload)
        BEDROCK_CONVERSE.sign_request(request, AWS_CREDENTIALS | {"AWS_DEFAULT_REGION": "x-1"})
        assert f"/{region}/bedrock/" in headers["authorization"]
        assert headers["authorization"].endswith(compute_signature("POST", request.url, headers, payload))
