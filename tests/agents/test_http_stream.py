import json

import pytest
from support.provider import RawResponse, build_sse_response, format_sse_events

from evallanes.agents.base import AgentError
from evallanes.agents.http.reply import HttpReply, ReplyPaths
from evallanes.agents.http.stream import assemble_stream

DONE = "data: [DONE]\n\n"
ARGUMENTS = {"id": 17}


def format_chunk(delta, finish_reason=None):
    return format_sse_events({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


def read_stream(text, *, is_framed=True, is_json_lines=False, **paths):
    body = assemble_stream(text, ReplyPaths(**paths), is_json_lines=is_json_lines, is_framed=is_framed)
    reply = HttpReply(body, ReplyPaths(**paths))
    return reply.read_answer(), [(call.name, call.arguments) for call in reply.read_tool_calls()]


STREAMS_WITH_TOOL_CALL = {
    "openai": format_chunk({"tool_calls": [{"index": 0, "function": {"name": "find", "arguments": '{"id"'}}]})
    + format_chunk({"tool_calls": [{"index": 0, "function": {"arguments": ": 17}"}}]}, "tool_calls")
    + format_chunk({"reasoning_content": "hidden"})
    + format_chunk({"content": "It "})
    + format_chunk({"content": "shipped."}, "stop"),
    "ai-sdk": format_sse_events(
        {"type": "start-step"},
        {"type": "reasoning-delta", "delta": "hidden"},
        {"type": "tool-input-delta", "inputTextDelta": "{"},
        {"type": "tool-input-available", "toolName": "find", "input": ARGUMENTS},
        {"type": "tool-output-error", "errorText": "not fatal"},
        {"type": "start-step"},
        {"type": "text-delta", "delta": "retried"},
        {"type": "reset-step"},
        {"type": "data-weather", "data": "sunny"},
        {"type": "text-delta", "delta": "It "},
        {"type": "text-delta", "delta": "shipped."},
        {"type": "finish", "finishReason": "stop"},
    ),
    "anthropic": format_sse_events(
        {"type": "message_start", "message": {"content": []}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "hidden"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "name": "find"}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": json.dumps(ARGUMENTS)}},
        {"type": "content_block_delta", "index": 2, "delta": {"type": "text_delta", "text": "It shipped."}},
        {"type": "message_stop"},
        named=True,
    ),
    "responses": format_sse_events(
        {"type": "response.created"},
        {"type": "response.function_call_arguments.delta", "delta": "{"},
        {
            "type": "response.output_item.done",
            "item": {"type": "function_call", "name": "find", "arguments": ARGUMENTS},
        },
        {"type": "response.output_text.delta", "delta": "It shipped."},
        {"type": "response.output_text.done", "text": "It shipped."},
        {"type": "response.completed", "response": {"error": None}},
    ),
}
TEXT_STREAMS = [
    "data: It\n\n: ping\n\ndata:  shipped.\n\n",
    "event: status\r\ndata: busy\r\n\r\nevent: token\r\ndata: It shipped.\r\n\r\nevent: done\r\ndata: bye\r\n\r\n",
    'data: "It "\n\ndata: "shipped."\n\ndata: [DONE]',
    format_sse_events({"delta": "It "}, {"delta": "shipped."}, {"answer": "It shipped."}) + DONE,
    format_sse_events({"token": "It "}, {"token": "shipped."}, {"done": True}),
    format_sse_events({"type": "tool_result", "content": "17"}, {"type": "token", "content": "It shipped."}),
    format_sse_events({"type": "text", "text": "It"}, {"type": "final", "text": "It shipped."}),
    format_sse_events({"event": "message", "answer": "It "}, {"event": "message", "answer": "shipped."}),
]


@pytest.mark.parametrize("stream", TEXT_STREAMS)
def test_text_is_assembled(stream):
    assert read_stream(stream) == ("It shipped.", [])


@pytest.mark.parametrize("name", STREAMS_WITH_TOOL_CALL)
def test_known_format_is_read_whole_and_rejected_if_cut_anywhere(name):
    stream = STREAMS_WITH_TOOL_CALL[name]
    assert read_stream(stream) == ("It shipped.", [("find", ARGUMENTS)])
    for length in range(len(stream)):
        with pytest.raises(AgentError):
            read_stream(stream[:length])


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("event: error\ndata: ok\n\n", "agent_crashed"),
        ("data: [ERROR] ok\n\n", "agent_crashed"),
        (format_sse_events({"error": {"message": "ok"}}), "agent_crashed"),
        (format_sse_events({"type": "error", "errorText": "ok"}), "agent_crashed"),
        (format_sse_events({"type": "abort"}), "agent_crashed"),
        (format_sse_events({"type": "finish", "finishReason": "error"}), "agent_crashed"),
        (format_chunk({}, "length"), "truncated"),
    ],
)
def test_error_after_text_fails_even_if_stream_ends_normally(ending, cause):
    with pytest.raises(AgentError) as error:
        read_stream("data: ok\n\n" + ending + DONE)
    assert error.value.cause.value == cause


def test_stream_that_ends_with_its_connection_needs_end_event():
    assert read_stream("data: ok\n\n" + DONE, is_framed=False) == ("ok", [])
    with pytest.raises(AgentError):
        read_stream("data: ok\n\n", is_framed=False)


def test_answer_path_selects_text_or_data_from_events():
    stream = format_sse_events({"part": {"value": "o"}, "text": "x"}, {"part": {"value": "k"}}, {"total": {"n": 2}})
    assert read_stream(stream, answer="part.value") == ("ok", [])
    assert read_stream(stream, answer="total") == ({"n": 2}, [])


def test_deployed_endpoint_streams_are_recorded_and_replayed(project, provider):
    stream = STREAMS_WITH_TOOL_CALL["ai-sdk"] + DONE
    lines = '{"response": "It ", "done": false}\n{"response": "shipped.", "done": true}\n'
    replies = {
        "events": build_sse_response(stream),
        "mislabelled": RawResponse(200, stream, content_type="text/plain"),
        "lines": RawResponse(200, lines, content_type="application/x-ndjson"),
        "disconnected": build_sse_response("data: It shipped.\n\n", disconnect=True),
    }
    provider.reply = lambda call: replies[call.body["history"][-1]["content"]]
    candidate = {
        "agent": "http",
        "url": provider.url,
        "model": None,
        "price": None,
        "body": {"history": "{{ messages }}"},
    }
    scenarios = ({"id": name, "prompt": name, "expect": [{"equals": "It shipped."}]} for name in replies)
    project.write_suite(*scenarios, candidates=[candidate])
    assert project.run("--record").causes == [None, None, None, "agent_crashed"]
    assert project.run().causes[:3] == [None] * 3
    assert len(provider.calls) == len(replies)


def test_body_sends_structured_input_and_attachments(project, provider):
    provider.reply = RawResponse(200, {"output": {"total": 3}})
    project.write("evals/note.txt", "hi")
    scenario = {
        "prompt": None,
        "input": {"id": 17},
        "attachments": ["note.txt"],
        "expect": [{"expression": "output.total == 3"}],
    }
    candidate = {"agent": "http", "url": provider.url, "model": None, "price": None}
    project.write_suite(scenario, candidates=[candidate | {"body": {"id": "{{ input.id }}"}}])
    assert "'body' does not use them" in project.run_live().stderr
    custom = candidate | {"id": "custom", "body": {"id": "{{ input.id }}", "files": "{{ attachments }}"}}
    project.write_suite(scenario, candidates=[custom, candidate | {"id": "default"}])
    assert project.run_live().causes == [None, None]
    files = [{"name": "note.txt", "media_type": "text/plain", "data": "aGk="}]
    bodies = sorted((call.body for call in provider.calls), key=list)
    assert bodies == [{"id": 17, "files": files}, {"prompt": {"id": 17}, "attachments": files}]
