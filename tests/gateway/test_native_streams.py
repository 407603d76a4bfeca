"""Google's and Ollama's SDKs read equal data from a live stream and from its replay, unknown fields included."""

import json

import httpx2
import pytest
from gateway.test_stream_fidelity import SECRET, SECRET_FRAGMENTS, record_and_replay, relay_live
from hypothesis import given, settings
from hypothesis import strategies as st
from support.provider import format_sse_events

from evallanes.gateway.protocols.framing import JsonLines
from evallanes.gateway.protocols.gemini import GEMINI
from evallanes.gateway.protocols.ollama import OLLAMA_CHAT
from evallanes.gateway.protocols.sse import parse_events, split_payloads

TEXTS = st.text(max_size=8) | st.sampled_from(["a long text that is stored by reference " * 2, "\x85\u2028"])
FUNCTIONS = st.fixed_dictionaries({"name": st.just("look"), "args": st.dictionaries(st.just("text"), TEXTS)})
GEMINI_PARTS = st.fixed_dictionaries(
    {"text": TEXTS}, optional={"thought": st.just(True), "thoughtSignature": st.just("c2ln"), "xText": TEXTS}
) | st.fixed_dictionaries({"functionCall": FUNCTIONS}, optional={"thoughtSignature": st.just("c2ln")})
OLLAMA_MESSAGES = st.fixed_dictionaries(
    {"role": st.just("assistant"), "content": TEXTS},
    optional={
        "thinking": TEXTS,
        "x_text": TEXTS,
        "tool_calls": st.just([{"function": {"name": "look", "arguments": {"text": "a"}}}]),
    },
)


def build_gemini_stream(part_lists):
    events = [{"candidates": [{"content": {"role": "model", "parts": parts}}], "xField": 1} for parts in part_lists]
    events[-1]["candidates"][0]["finishReason"] = "STOP"
    return format_sse_events(*events, {"usageMetadata": {"promptTokenCount": 3}}).encode()


def build_ollama_stream(messages):
    events = [
        {"model": "m", "created_at": f"2027-01-01T00:00:{index:02}Z", "message": message, "done": False}
        for index, message in enumerate(messages)
    ]
    events[-1] |= {"done": True, "done_reason": "stop", "eval_count": 2}
    return format_sse_events(*events).encode()


@pytest.fixture(scope="module")
def read_gemini_stream():
    from google import genai

    contents = []
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=contents.pop()))
    options = {"base_url": "http://127.0.0.1", "httpx_client": httpx2.Client(transport=transport)}
    client = genai.Client(api_key="dummy", vertexai=False, http_options=options)

    def read_stream(content):
        contents.append(content)
        chunks = client.models.generate_content_stream(model="m", contents="Hello.")
        return [chunk.model_dump(exclude={"sdk_http_response"}) for chunk in chunks]

    return read_stream


def read_ollama_stream(content):
    import httpx
    import ollama

    lines = b"".join(map(JsonLines().encode_event, split_payloads(content)))
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=lines))
    chunks = list(ollama.Client("http://127.0.0.1", transport=transport).chat("m", [], stream=True))
    return {
        "content": "".join(chunk.message.content for chunk in chunks),
        "thinking": "".join(chunk.message.thinking or "" for chunk in chunks),
        "calls": [call for chunk in chunks for call in chunk.message.tool_calls or ()],
        "unknown": [text for event in parse_events(content) if (text := event["message"].get("x_text"))],
        "ending": chunks[-1].model_dump(exclude={"message"}),
    }


@settings(max_examples=25)
@given(part_lists=st.lists(st.lists(GEMINI_PARTS, min_size=1, max_size=2), min_size=1, max_size=5))
def test_gemini_replay_has_the_chunks_of_the_live_stream(read_gemini_stream, part_lists):
    content = build_gemini_stream(part_lists)
    live, (_, replayed) = relay_live(GEMINI, content, {}), record_and_replay(GEMINI, content, {})
    assert parse_events(replayed) == parse_events(live) == parse_events(content)
    assert read_gemini_stream(replayed) == read_gemini_stream(live)


@settings(max_examples=25)
@given(messages=st.lists(OLLAMA_MESSAGES, min_size=1, max_size=6))
def test_ollama_sdk_assembles_equal_objects_from_live_and_replayed_streams(messages):
    content = build_ollama_stream(messages)
    live, (_, replayed) = relay_live(OLLAMA_CHAT, content, {}), record_and_replay(OLLAMA_CHAT, content, {})
    assert read_ollama_stream(replayed) == read_ollama_stream(live) == read_ollama_stream(content)


def test_ollama_recording_omits_the_emptied_chunks():
    content = build_ollama_stream([{"role": "assistant", "content": "word "}] * 50)
    assert len(parse_events(record_and_replay(OLLAMA_CHAT, content, {})[1])) == 2


@settings(max_examples=25)
@given(events=st.lists(st.dictionaries(TEXTS, TEXTS), max_size=4), chunk_size=st.integers(1, 20))
def test_json_lines_are_decoded_at_any_chunk_boundary(events, chunk_size):
    content, framing = "\r\n".join(json.dumps(event, ensure_ascii=False) for event in events).encode(), JsonLines()
    chunks = [content[start : start + chunk_size] for start in range(0, len(content), chunk_size)]
    assert [json.loads(line) for chunk in [*chunks, b""] for line in framing.decode_chunk(chunk)] == events


@pytest.mark.parametrize(
    ("protocol", "content"),
    [
        (GEMINI, build_gemini_stream([[{"text": text}] for text in SECRET_FRAGMENTS])),
        (GEMINI, build_gemini_stream([[{"text": text, "thought": True}] for text in SECRET_FRAGMENTS])),
        (OLLAMA_CHAT, build_ollama_stream([{"content": text} for text in SECRET_FRAGMENTS])),
        (OLLAMA_CHAT, build_ollama_stream([{"content": "", "x_text": text} for text in SECRET_FRAGMENTS])),
    ],
    ids=["gemini-text", "gemini-thought", "ollama-text", "ollama-unknown"],
)
def test_secret_that_spans_chunks_is_redacted(protocol, content):
    stored, _ = record_and_replay(protocol, content, {}, lambda text: text.replace(SECRET, "[card]"))
    assert "[card]" in stored
    assert "2222" not in stored


def test_gemini_history_has_the_joined_text_of_a_streamed_reply():
    contents = [{"role": "model", "parts": [{"text": text}]} for text in SECRET_FRAGMENTS]
    (content,) = GEMINI.normalize_request({"contents": contents})["contents"]
    assert content["parts"] == [{"text": "".join(SECRET_FRAGMENTS)}]
