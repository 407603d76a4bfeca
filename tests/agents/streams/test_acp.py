"""The ACP reader as used by a live client: parsed messages in both directions, across several prompts."""

import pytest
from support.captured_streams import summarize_events

from evallanes.agents.streams import create_reader


def build_request(request_id, method, **params):
    return {"id": request_id, "method": method, "params": {"sessionId": "s", **params}}


def build_response(request_id, **result):
    return {"id": request_id, "result": result}


def build_error_response(request_id, message="no"):
    return {"id": request_id, "error": {"code": -32603, "message": message}}


def build_update(kind, **fields):
    return {"method": "session/update", "params": {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}}


def build_chunk(text, **fields):
    return build_update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def feed_messages(reader, *messages):
    return [event for message in messages for event in reader.feed_message({"jsonrpc": "2.0", **message})]


PROMPT = build_request(2, "session/prompt")
END_TURN = build_response(2, stopReason="end_turn")


@pytest.fixture
def reader():
    return create_reader("acp")


def test_prompts_have_separate_results(reader):
    feed_messages(reader, PROMPT, build_error_response(2, "API Error: 429 slow down"))
    assert (reader.finish().outcome, reader.finish().http_status) == ("error", 429)
    feed_messages(
        reader, build_request(3, "session/prompt"), build_chunk("Two."), build_response(3, stopReason="end_turn")
    )
    assert (reader.finish().answer, reader.finish().error) == ("Two.", None)
    feed_messages(reader, build_request(4, "session/prompt"), build_response(4, stopReason="end_turn"))
    assert reader.finish().outcome == "no_answer"


@pytest.mark.parametrize(
    "client_response", [build_response(2, content="text"), {"id": 2, "result": None}, build_error_response(2)]
)
def test_client_response_does_not_end_prompt_with_same_id(reader, client_response):
    feed_messages(
        reader, PROMPT, build_request(2, "fs/read_text_file"), client_response, build_chunk("Read."), END_TURN
    )
    assert reader.finish().answer == "Read."


def test_prompt_can_end_while_request_with_same_id_is_pending(reader):
    permission_request = build_request(
        2, "session/request_permission", toolCall={"toolCallId": "c", "kind": "edit", "title": "Edit a"}
    )
    events = feed_messages(
        reader,
        PROMPT,
        permission_request,
        build_response(2, stopReason="cancelled"),
        build_response(2, outcome={"outcome": "cancelled"}),
    )
    assert (summarize_events(events), reader.finish().outcome) == (["call edit"], "cancelled")


def test_cancelled_prompt_has_no_answer_regardless_of_stop_reason(reader):
    feed_messages(
        reader, PROMPT, build_chunk("Part"), {"method": "session/cancel", "params": {"sessionId": "s"}}, END_TURN
    )
    assert reader.finish().outcome == "cancelled"


def test_max_turn_requests_stop_reason_is_error(reader):
    feed_messages(reader, PROMPT, build_chunk("Part"), build_response(2, stopReason="max_turn_requests"))
    assert reader.finish().outcome == "error"


def test_replayed_history_is_excluded_from_prompt_events(reader):
    events = feed_messages(
        reader,
        build_request(1, "session/load"),
        build_chunk("Old.", messageId="m"),
        build_response(1),
        PROMPT,
        END_TURN,
    )
    assert (events, reader.finish().outcome) == ([], "no_answer")


def test_failed_resume_is_fatal_until_client_creates_new_session(reader):
    feed_messages(reader, build_request(0, "session/resume"), build_error_response(0))
    assert reader.finish().outcome == "error"
    feed_messages(
        reader, build_request(1, "session/new"), build_response(1, sessionId="s"), PROMPT, build_chunk("New."), END_TURN
    )
    assert reader.finish().answer == "New."


def test_error_response_without_id_is_fatal(reader):
    feed_messages(reader, PROMPT, build_chunk("Part"), build_error_response(None, "Timed out"))
    assert reader.finish().error == "Timed out"


def test_answer_excludes_startup_banner_received_after_prompt(reader):
    session_response = build_response(1, sessionId="s", _meta={"piAcp": {"startupInfo": "pi v1\n"}})
    feed_messages(
        reader,
        build_request(1, "session/new"),
        session_response,
        PROMPT,
        build_chunk("pi v1\n"),
        build_chunk("Hi."),
        END_TURN,
    )
    assert reader.finish().answer == "Hi."


@pytest.mark.parametrize(
    "retry_updates",
    [
        [build_chunk("Part", messageId="a"), build_chunk("Complete.", messageId="b")],
        [
            build_chunk("Part"),
            build_update("session_info_update", _meta={"codex": {"error": {"willRetry": True}}}),
            build_chunk("Complete."),
        ],
        [
            build_chunk("Part"),
            build_chunk("Retrying (attempt 1/3, waiting 2s)..."),
            build_chunk("Complete."),
            build_chunk("Retry finished, resuming."),
        ],
    ],
    ids=["new message id", "codex-acp", "pi-acp"],
)
def test_answer_excludes_text_of_interrupted_reply(reader, retry_updates):
    feed_messages(reader, PROMPT, *retry_updates, END_TURN)
    assert reader.finish().answer == "Complete."


@pytest.mark.parametrize(
    "exit_fields", [{"rawOutput": {"metadata": {"exit": 3}}}, {"_meta": {"terminal_exit": {"exit_code": 3}}}]
)
def test_completed_command_with_nonzero_exit_code_is_marked_failed(reader, exit_fields):
    call = build_update("tool_call", toolCallId="c", title="bash")
    events = feed_messages(
        reader, PROMPT, call, build_update("tool_call_update", toolCallId="c", status="completed", **exit_fields)
    )
    assert summarize_events(events) == ["call bash", "failed bash"]


def test_parallel_call_order_is_preserved(reader):
    calls = [build_update("tool_call", toolCallId=name, name=name) for name in ("first", "second")]
    events = feed_messages(
        reader, PROMPT, *calls, build_update("tool_call_update", toolCallId="second", status="completed")
    )
    assert summarize_events(events) == ["call first", "call second", "ran second"]
