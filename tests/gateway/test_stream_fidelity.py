"""A client assembles equal objects from a live stream and from its replay, and redaction covers the stored events."""

import json
import re
from pathlib import Path

import httpx2
import pytest
from gateway.stream_strategies import (
    CHAT_ENVELOPE,
    CITATION,
    MESSAGE,
    generate_anthropic_events,
    generate_chat_events,
    generate_responses_events,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import LAZY_SDK_IMPORTS
from support.provider import MockReply, build_sse_response, format_sse_events

from evallanes.gateway.protocols.anthropic import ANTHROPIC
from evallanes.gateway.protocols.openai_chat import OPENAI_CHAT
from evallanes.gateway.protocols.openai_responses import OPENAI_RESPONSES
from evallanes.gateway.protocols.sse import parse_events
from evallanes.gateway.stream_relay import SseRelayBuffer
from evallanes.recording.recorded_stream import pack_events, redact_reply, replay_stream, unpack_events
from evallanes.recording.types import RecordedCall

MESSAGES = [{"role": "user", "content": "Hello."}]
SECRET = "4111-2222-3333"
SECRET_FRAGMENTS = ["card 4111-", "2222", "-3333."]


class SdkClient:
    """The official SDKs, with a transport that answers each request with the stream given to `assemble_response`."""

    def __init__(self):
        import anthropic
        import openai

        transport = httpx2.MockTransport(
            lambda _: httpx2.Response(200, content=self._content, headers={"content-type": "text/event-stream"})
        )
        options = {
            "api_key": "dummy",
            "base_url": "http://127.0.0.1",
            "http_client": httpx2.Client(transport=transport),
        }
        self._openai, self._anthropic = openai.OpenAI(**options), anthropic.Anthropic(**options)

    def assemble_response(self, protocol, content):
        self._content = content
        if protocol is OPENAI_CHAT:
            with self._openai.chat.completions.stream(model="m", messages=MESSAGES) as sdk_stream:
                result = sdk_stream.get_final_completion()
        elif protocol is OPENAI_RESPONSES:
            with self._openai.responses.stream(model="m", input=MESSAGES) as sdk_stream:
                result = sdk_stream.get_final_response()
        else:
            with self._anthropic.beta.messages.stream(model="m", max_tokens=9, messages=MESSAGES) as sdk_stream:
                result = sdk_stream.get_final_message()
        return result.to_dict(warnings=False)


@pytest.fixture(scope="module")
def sdk_client():
    return SdkClient()


def relay_live(protocol, content, request):
    relay_buffer = SseRelayBuffer(bytes, protocol, request)
    return (
        b"".join(relay_buffer.add_chunk(content[start : start + 97]) for start in range(0, len(content), 97))
        + relay_buffer.flush()
    )


def record_and_replay(protocol, content, request, redact=str):
    """Return what a recording stores of the stream `content`, and the stream that a replay sends."""
    received = parse_events(content, protocol)
    call = RecordedCall(protocol.name, request, protocol.assemble_stream(received), stream=received)
    reply, stored_events = redact_reply(call, redact)
    stored = json.dumps([reply, pack_events(stored_events)])
    reply, lines = json.loads(stored)
    return stored, replay_stream(protocol, unpack_events(lines), reply, request)


def select_unknown_events(content):
    return [event for event in parse_events(content) if re.search(r"'(x_delta|response\.x_text\.delta)'", repr(event))]


@pytest.mark.parametrize(
    ("protocol", "strategy"),
    [
        (OPENAI_CHAT, generate_chat_events()),
        (OPENAI_RESPONSES, generate_responses_events()),
        (ANTHROPIC, generate_anthropic_events()),
    ],
    ids=["chat", "responses", "anthropic"],
)
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # The SDK dumps the items of unknown type.
@settings(max_examples=40)
@given(data=st.data(), include_usage=st.booleans())
def test_sdk_assembles_equal_objects_from_live_and_replayed_streams(
    sdk_client, protocol, strategy, data, include_usage
):
    content = format_sse_events(*data.draw(strategy), named=protocol is not OPENAI_CHAT).encode()
    request = {"stream_options": {"include_usage": include_usage}}
    live, (_, replayed) = relay_live(protocol, content, request), record_and_replay(protocol, content, request)
    assert sdk_client.assemble_response(protocol, replayed) == sdk_client.assemble_response(protocol, live)
    assert select_unknown_events(replayed) == select_unknown_events(live)
    assert protocol.assemble_stream(parse_events(replayed)) == protocol.assemble_stream(parse_events(live))


def build_chat_events(*deltas, **choice_fields):
    choices = [{"index": 0, "delta": delta} for delta in ({"role": "assistant"}, *deltas)]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop", **choice_fields})
    return [{**CHAT_ENVELOPE, "choices": [choice]} for choice in choices]


def build_anthropic_events(block, *deltas):
    return [
        {"type": "message_start", "message": {**MESSAGE, "usage": {"input_tokens": 3, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ]


def build_secret_streams():
    """Yield (protocol, events), each with `SECRET` split across the deltas of another field."""
    for build_delta in (
        lambda text: {"content": text},
        lambda text: {"x_text": text},
        lambda text: {"x_list": [text]},
        lambda text: {"x_parts": [{"index": 0, "value": text}]},
        lambda text: {"content": text if "2222" in text else [{"type": "text", "text": text}]},
        lambda text: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]},
        lambda text: {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]},
        lambda text: {"audio": {"transcript": text}},
        lambda text: {"tool_calls": [{"id": "call_1", "function": {"name": "pay", "arguments": text}}]},
    ):
        yield OPENAI_CHAT, build_chat_events(*map(build_delta, SECRET_FRAGMENTS))
    tokens = [{"token": text, "logprob": -1, "bytes": [4111]} for text in SECRET_FRAGMENTS]
    yield OPENAI_CHAT, build_chat_events({"content": SECRET}, logprobs={"content": tokens})
    for delta_type, field in (("text_delta", "text"), ("x_delta", "x_text")):
        deltas = [{"type": delta_type, field: text} for text in SECRET_FRAGMENTS]
        yield ANTHROPIC, build_anthropic_events({"type": "text", "text": ""}, *deltas)
        yield ANTHROPIC, build_anthropic_events({"type": "text", "text": "", field: SECRET_FRAGMENTS[0]}, *deltas[1:])
    deltas = [{"type": "input_json_delta", "partial_json": text} for text in ('{"a": "4111\\u002d22', '22-3333"}')]
    yield ANTHROPIC, build_anthropic_events({"type": "tool_use", "id": "toolu_1", "name": "pay", "input": {}}, *deltas)
    for name in ("output_text", "x_text"):
        deltas = [{"type": f"response.{name}.delta", "output_index": 0, "delta": text} for text in SECRET_FRAGMENTS]
        yield OPENAI_RESPONSES, [*deltas, {"type": "response.completed", "response": {"output": []}}]


@pytest.mark.parametrize(("protocol", "events"), list(build_secret_streams()))
def test_redaction_covers_value_split_across_deltas(protocol, events):
    stored, replayed = record_and_replay(
        protocol, format_sse_events(*events).encode(), {}, lambda text: text.replace(SECRET, "XXX")
    )
    assert not re.search("4111|2222|3333", stored)
    assert b"XXX" in replayed


def test_recording_size_does_not_depend_on_chunk_count():
    for repeated in ({}, {"role": "assistant"}):
        content = format_sse_events(*build_chat_events(*[repeated | {"content": "word "}] * 1000)).encode()
        stored, _ = record_and_replay(OPENAI_CHAT, content, {})
        assert stored.count("word") == 1000 and len(stored) < 6500


def test_recorded_streams_replay_through_cli(project, provider):
    """The agent sends each assembled object back, so a replay that differs in any field is stale."""
    citation = {"type": "citations_delta", "citation": CITATION | {"cited_text": "We open at nine."}}
    texts = ["ok \ud83d", "\ude00 ", "\ud800 ", *SECRET_FRAGMENTS]
    tokens = [{"token": "ok", "logprob": -0.5, "bytes": [111, 107], "top_logprobs": []}]
    anthropic_deltas = [citation, *({"type": "text_delta", "text": text} for text in texts)]
    replies = {
        "chat": build_sse_response(
            format_sse_events(*build_chat_events(*({"content": text, "x_text": text} for text in texts)))
        ),
        "chat-logprobs": build_sse_response(
            format_sse_events(*build_chat_events({"content": "ok 😀 �"}, logprobs={"content": tokens}))
        ),
        "messages": build_sse_response(
            format_sse_events(*build_anthropic_events({"type": "text", "text": ""}, *anthropic_deltas), named=True)
        ),
        "responses": MockReply("ok 😀 \ud800", reasoning="Hm."),
    }
    provider.reply = lambda call: replies[call.prompt] if len(call.history) == 1 else "ok"
    project.write("sdk_agent.py", LAZY_SDK_IMPORTS + Path(__file__).with_name("sdk_agent.py").read_text())
    project.write(
        "echo_agent.py",
        """
        from sdk_agent import CLAUDE, GPT, call_model

        def run(prompt):
            protocol = prompt.partition("-")[0]
            settings = {"model": CLAUDE, "max_tokens": 9} if protocol == "messages" else {"model": GPT}
            field, history = "input" if protocol == "responses" else "messages", [{"role": "user", "content": prompt}]
            assembled = call_model(protocol, "stream", **settings, **{field: history}).to_json(warnings=False)
            call_model(protocol, "stream", **settings, **{field: [*history, {"role": "user", "content": assembled}]})
            return assembled
        """,
    )
    scenarios = [{"id": name, "prompt": name, "expect": [{"contains": "ok 😀 �"}]} for name in replies]
    candidate = {"agent": "python", "function": "echo_agent:run", "recording": {"redact": [r"\d{4}-\d{4}-\d{4}"]}}
    project.write_suite(*scenarios, candidates=[candidate])
    assert project.run("--record", "--concurrency", 1).outcomes == ["pass"] * 4
    assert project.run("--concurrency", 1).outcomes == ["pass"] * 4
    assert len(provider.calls) == 8
    stored = "".join(path.read_text() for path in project.root.glob("evals/*.recordings/**/*.json"))
    assert "We open at nine." in stored and not re.search("4111-|-3333", stored)
