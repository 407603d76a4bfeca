"""Parsing of replies from compatible servers: delta shapes, finish reasons, refusals and lenient JSON."""

import json
from collections import Counter

import pytest
from support.provider import MockReply, RawResponse, build_sse_response, format_sse_events

from evallanes.gateway.protocols.openai_chat import OPENAI_CHAT
from evallanes.gateway.protocols.openai_responses import OPENAI_RESPONSES
from evallanes.gateway.protocols.sse import parse_body, parse_events
from evallanes.sampling.logs.records import extract_fields, parse_interaction

USAGE = {"prompt_tokens": 10, "completion_tokens": 5}
THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
RAW_AGENT = """
    import json, os, urllib.request

    def run(prompt):
        \"\"\"Return the response body, or "ok" if both attempts raise an error.\"\"\"
        path = {"a": "messages", "r": "responses"}.get(prompt[0], "chat/completions")
        body = {"model": "gpt-test", "stream": "stream" in prompt, "messages": [{"role": "user", "content": prompt}]}
        body["model"] = "claude-haiku-4-5" if path == "messages" else body["model"]
        url, headers = os.environ["OPENAI_BASE_URL"], {"x-api-key": os.environ["OPENAI_API_KEY"]}
        for _ in range(2):
            try:
                return urllib.request.urlopen(
                    urllib.request.Request(f"{url}/{path}", json.dumps(body).encode(), headers)
                ).read().decode()
            except Exception:
                pass
        return "ok"
"""


def build_completion(message, finish_reason="stop", **fields):
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": USAGE, **fields}


def build_chunks(*deltas, finish_reason="stop"):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return format_sse_events(*chunks, {"choices": [{"delta": None, "finish_reason": finish_reason}], "usage": USAGE})


def build_response(*parts, **fields):
    output = [{"type": "message", "role": "assistant", "content": list(parts)}]
    return {"object": "response", "status": "completed", "output": output, **fields}


def run_replies(project, provider, replies, *arguments, expect=({"contains": "ok"},), **candidate):
    """Run one scenario for each entry of `replies`, and return each scenario's cause, or "pass"."""
    project.write_suite(
        *({"id": name, "prompt": name, "expect": list(expect)} for name in replies), candidates=[candidate]
    )
    provider.reply = lambda call: replies[call.prompt]
    return {trial["scenario"]: trial["cause"] or "pass" for trial in project.run(*arguments).trials}


def list_recorded_scenarios(project):
    return {path.parent.name for path in project.root.glob("evals/*.recordings/*/*.json")} - {"_blocks"}


def test_compatible_servers_and_lenient_json_are_graded_recorded_and_replayed(project, provider):
    parts = [THINKING, {"type": "text", "text": "o"}, {"type": "reference"}, {"type": "text", "text": "k"}]
    plain, chunks = json.dumps(build_completion({"content": "ok"})), build_chunks({"content": "o"}, {"content": "k"})
    lenient = {"nan": float("nan"), "infinity": float("-inf"), "huge": 10**400, "\ud800": "\udc00\0"}
    replies = {
        "parts": RawResponse(200, build_completion({"content": parts})),
        "parts-stream": build_sse_response(build_chunks({"content": ""}, {"content": parts[:2]}, {"content": "k"})),
        "parts-then-empty": build_sse_response(build_chunks({"content": "o"}, {"content": parts[2:]}, {"content": ""})),
        "nulls": build_sse_response(
            format_sse_events(
                {"choices": None}, None, {"choices": [None]}, {"choices": [{"delta": {"tool_calls": None}}]}
            )
            + chunks
            + format_sse_events({"usage": USAGE})
        ),
        "crlf-comments": build_sse_response(
            (": ping\n\nid: 1\nretry: 5\n\n" + chunks + ": end\n\n").replace("\n", "\r\n")
        ),
        "no-last-newline": build_sse_response(chunks.rstrip()),
        "text-after-done": build_sse_response(chunks + "data: [DONE]\n\ndata: bye\n\n"),
        "stream-as-json": RawResponse(200, ": ping\n\n" + chunks),
        "json-as-stream": build_sse_response(plain),
        "message-in-stream": build_sse_response(f"data: {plain}\n\n"),
        "bom": RawResponse(200, "\ufeff" + plain),
        "bom-stream": build_sse_response("\ufeff" + chunks),
        "lenient": RawResponse(200, build_completion({"content": "ok", "extra": lenient}, extra=lenient)),
        "lenient-stream": build_sse_response(build_chunks({"content": "ok", "extra": lenient})),
        "deep": RawResponse(200, plain[:-1] + ', "deep": ' + "[" * 400 + "]" * 400 + "}"),
        "refusal": RawResponse(200, build_completion({"content": None, "refusal": "ok"})),
        "refusal-stream": build_sse_response(build_chunks({"refusal": "o"}, {"refusal": "k"})),
        "refusal-part": RawResponse(200, build_completion({"content": [{"type": "refusal", "refusal": "ok"}]})),
        **{f"finish-{name.lower()}": MockReply("ok", finish=name) for name in ("eos", "eos_token", "STOP", "end_turn")},
    }
    for arguments in (["--record"], []):
        actual = run_replies(project, provider, replies, *arguments, expect=[{"equals": "ok"}], stream=True)
        assert actual == dict.fromkeys(replies, "pass")
    assert len(provider.calls) == len(replies)


def test_lone_surrogates_and_nonfinite_tool_arguments_are_stored_and_replayed(project, provider):
    text = "ok 😀 \ud800 \0"
    arguments = {"a": float("nan"), "b": 10**400, "c": "\ud800"}
    replies = {
        "escaped": MockReply(text),
        "split": build_sse_response(
            build_chunks({"content": "ok \ud83d"}, {"content": "\ude00 \ud800"}, {"content": " \0"})
        ),
    }
    tool_calls = {"object": arguments, "string": json.dumps({"c": "\ud800"})}

    def select_reply(call):
        if call.prompt in replies or call.turn:
            return replies.get(call.prompt, text)
        function = {"name": "lookup", "arguments": tool_calls[call.prompt]}
        return RawResponse(
            200, build_completion({"tool_calls": [{"id": "call_1", "function": function}]}, "tool_calls")
        )

    provider.reply = select_reply
    tools = [{"name": "lookup", "description": "Look up.", "returns": "found"}]
    expect = [{"equals": "ok 😀 � \0"}]
    tool_settings = {"tools": tools, "expect": [*expect, {"tool_called": {"name": "lookup", "with": {"c": "�"}}}]}
    project.write_suite(
        *({"id": name, "prompt": name, "expect": expect} for name in replies),
        *({"id": name, "prompt": name, **tool_settings} for name in tool_calls),
    )
    assert project.run("--record").outcomes == project.run().outcomes == ["pass"] * 4
    assert len(provider.calls) == 6
    assert project.run_cli("regrade").outcomes == ["pass"] * 4


@pytest.mark.parametrize("content", [b'"\xed\xa0\x80"', b'"\\ud800"'], ids=["raw", "escaped"])
def test_lone_surrogate_becomes_replacement_character(content):
    assert parse_body(b'{"text": %s}' % content) == parse_events(b'data: {"text": %s}' % content)[0] == {"text": "�"}


def build_call(name=None, arguments=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize(
    "deltas",
    [
        [build_call("f", '{"a"', id="1"), build_call(None, ":1}"), build_call("g", "{}", id="2")],
        [build_call("f", '{"a"'), build_call(None, ":1}"), build_call("g", "{}")],
        [
            build_call("f", '{"a"', id="1", index=0),
            build_call("f", ":1}", id="1", index=0),
            build_call("g", "", index=1),
        ],
        [build_call("f", '{"a":1}', id="0", index=0), build_call("g", "{}", id="0", index=0)],
        [build_call("f", '{"a":1}', id="0", index=0), build_call("g", "{}", id="0", index=1)],
        [
            build_call("f", "", id="1", index=0),
            build_call(None, {"a": 1}, index=0),
            build_call("g", {}, id="2", index=0),
        ],
        [build_call("f", '{"a"', id="1"), build_call("g", "{}", id="2"), build_call("", ":1}", id="1")],
        [build_call("f", '{"a"', id="1", index=0), build_call(None, ":1}", id=""), build_call("g", "{}", index=1)],
    ],
)
def test_tool_call_deltas_are_assigned_to_their_calls(deltas):
    body = OPENAI_CHAT.assemble_stream(
        parse_events(build_chunks(*({"tool_calls": [delta]} for delta in deltas)).encode())
    )
    calls = OPENAI_CHAT.read_reply(body).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("f", {"a": 1}), ("g", {})]


def test_builtin_agent_neither_retries_nor_records_incomplete_or_unsupported_reply(project, provider):
    second_aborted = build_completion({"content": "ok"})
    second_aborted["choices"].append({"message": {"content": "o"}, "finish_reason": "abort"})
    incomplete = {
        **{name: MockReply("ok", finish=name) for name in ("abort", "insufficient_system_resource", "unload")},
        "null": RawResponse(200, build_completion({"content": "ok"}, None)),
        "abort-stream": build_sse_response(build_chunks({"content": "ok"}, finish_reason="abort")),
        "second-choice": RawResponse(200, second_aborted),
    }
    unsupported = RawResponse(200, build_completion({"content": 7}))
    replies = incomplete | {"unsupported": unsupported, "limit": MockReply("ok", finish="model_length")}
    expected = dict.fromkeys(incomplete, "incomplete_reply") | {
        "unsupported": "unsupported_reply",
        "limit": "truncated",
    }
    assert run_replies(project, provider, replies, "--record", expect=[{"not_contains": "4111"}]) == expected
    assert Counter(call.prompt for call in provider.calls) == dict.fromkeys(replies, 1)
    assert list_recorded_scenarios(project) == {"limit"}


def test_custom_agent_cannot_pass_with_incomplete_reply(project, provider):
    text = {"type": "output_text", "text": "ok"}
    mislabelled = {"type": "response.completed", "response": build_response(text, status="cancelled")}
    incomplete = {
        **dict.fromkeys(("chat", "chat-stream", "anthropic", "anthropic-stream"), MockReply("ok", finish="abort")),
        "responses-steered": MockReply("ok", finish="steered"),
        "responses-queued": RawResponse(200, build_response(text, status="queued")),
        "responses-stream": build_sse_response(format_sse_events(mislabelled, named=True)),
    }
    replies = incomplete | {"responses-refusal": RawResponse(200, build_response({"type": "refusal", "refusal": "ok"}))}
    project.write("agent.py", RAW_AGENT)
    actual = run_replies(project, provider, replies, "--record", agent="python", function="agent:run")
    assert actual == dict.fromkeys(incomplete, "incomplete_reply") | {"responses-refusal": "pass"}
    assert Counter(call.prompt for call in provider.calls) == dict.fromkeys(replies, 1)
    assert list_recorded_scenarios(project) == {"responses-refusal"}


def test_responses_refusal_part_becomes_reply_text():
    parsed = OPENAI_RESPONSES.read_reply(build_response({"type": "refusal", "refusal": "I cannot help."}))
    assert (parsed.text, parsed.finish) == ("I cannot help.", "stop")


def test_aborted_judge_reply_produces_no_verdict(project, provider):
    verdict = MockReply(json.dumps({"reason": "Polite.", "score": 1, "pass": True}), finish="abort")
    provider.reply = lambda call: verdict if call.body["model"] == "judge" else "ok"
    judge = {"model": "openai/judge", "price": {"input": 1, "output": 1}}
    project.write_suite({"expect": [{"judge": "It is polite."}]}, judge=judge)
    assert project.run("--record").causes == ["judge_unavailable"]
    assert not list(project.root.glob("evals/*.recordings/*/*.judge.json"))


@pytest.mark.parametrize(
    ("fields", "is_failed"),
    [
        ({"response": build_completion({"content": "ok"}, "abort")}, True),
        ({"response": json.dumps(build_completion({"content": "ok"}, "abort", model="m"))}, True),
        ({"response": build_response(status="cancelled")}, True),
        ({"role": "assistant", "content": "ok", "stop_reason": "server_timeout"}, True),
        ({"reply": "ok", "gen_ai.response.finish_reasons": ["abort"]}, True),
        ({"reply": "ok", "finish_reason": "stop", "stop_reason": "</answer>"}, False),
        ({"reply": "ok", "finish_reason": "tool-calls"}, False),
        ({"reply": "ok", "finish_reason": "N/A"}, False),
        ({"response": build_completion({"content": "ok"}, None)}, False),
    ],
)
def test_logged_reply_with_unknown_finish_reason_is_failed_call(fields, is_failed):
    interaction = parse_interaction(
        extract_fields({"model": "m", "prompt": "Hello.", **fields}, {}), "log.jsonl", 1, None
    )
    assert bool(interaction.failed) is is_failed
