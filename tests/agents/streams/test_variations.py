"""Cases that no captured stream covers, built by editing the most similar one."""

import pytest
from support.captured_streams import parse_stream, read_stream_messages, summarize_events
from support.expected_streams import DONE

from evallanes.agents.streams import StreamError, StreamErrorKind


def build_claude_rounds():
    """Return two rounds of one process, as produced when a background task triggers another model call."""
    first, second = read_stream_messages("claude/resume-turn1"), read_stream_messages("claude/resume-turn2")
    second[-1]["result_index"] = 1
    return first, second


@pytest.mark.parametrize("is_result_deferred", [False, True])
def test_claude_code_answer_comes_from_last_round(is_result_deferred):
    first, second = build_claude_rounds()
    messages = [*first[:-1], *second[:-1], first[-1], second[-1]] if is_result_deferred else first + second
    _, result = parse_stream("claude", messages)
    assert (result.answer, result.usage.input_tokens) == ("It was blue.", 200)
    with pytest.raises(StreamError) as error_info:
        parse_stream("claude", messages[:-1])
    assert error_info.value.kind == StreamErrorKind.TRUNCATED


def test_claude_code_counts_cache_writes_as_input():
    messages = read_stream_messages("claude/text-answer")
    messages[-1]["usage"]["cache_creation_input_tokens"] = 7
    usage = parse_stream("claude", messages)[1].usage
    assert (usage.input_tokens, usage.cached_tokens) == (107, 40)


def test_text_before_tool_call_is_not_used_as_answer():
    messages = read_stream_messages("codex/shell-tool")
    del messages[-2]
    assert parse_stream("codex", messages)[1].outcome == "no_answer"


def test_codex_discards_text_preceding_retry():
    *leading_events, retry, message, end = read_stream_messages("codex/cut-stream-once")
    assert parse_stream("codex", [*leading_events, message, retry, end])[1].outcome == "no_answer"


def test_codex_mcp_call_uses_tool_name():
    *leading_events, started, completed, message, end = read_stream_messages("codex/shell-fail")
    item = {"id": "item_1", "type": "mcp_tool_call", "server": "shop", "tool": "refund", "arguments": {"order": 17}}
    started["item"] = {**item, "status": "in_progress"}
    completed["item"] = {**item, "status": "completed", "result": {"content": [{"type": "text", "text": "ok"}]}}
    (_, call, result, _), _ = parse_stream("codex", [*leading_events, started, completed, message, end])
    assert (call.name, call.arguments, result.text, result.failed) == ("refund", {"order": 17}, "ok", False)


def test_opencode_discards_text_of_restarted_step():
    start, restart, text, finish = read_stream_messages("opencode/cut-stream-once")
    partial = {**text, "part": {**text["part"], "id": "partial", "text": "Partial "}}
    events, result = parse_stream("opencode", [start, partial, restart, text, finish])
    assert (summarize_events(events), result.answer) == ([DONE], DONE)


def test_opencode_continues_after_tool_call_with_stop_finish_reason():
    messages = read_stream_messages("opencode/shell-tool")
    messages[3]["part"]["reason"] = "stop"
    assert parse_stream("opencode", messages)[1].answer == DONE
    with pytest.raises(StreamError, match="truncated"):
        parse_stream("opencode", messages[:4])


def test_aborted_pi_turn_is_reported_as_cancelled():
    messages = read_stream_messages("pi/text-answer")
    messages[-1]["aborted"] = True
    _, result = parse_stream("pi", messages)
    assert (result.outcome, result.answer) == ("cancelled", None)
