"""An invalid stream is rejected with a line number and a `StreamErrorKind`. Unknown event types are accepted."""

import pytest
from support.captured_streams import get_reader_name, parse_stream, read_stream_lines, read_stream_messages
from support.expected_streams import DONE, PROGRAMS

from evallanes.agents.streams import StreamError, StreamErrorKind, create_reader
from evallanes.results.events import Event


def get_stream_error(name, lines):
    with pytest.raises(StreamError) as error_info:
        parse_stream(name, lines)
    return error_info.value.line_number, error_info.value.kind


def find_line_index(lines, marker):
    return next(index for index, line in enumerate(lines) if marker in line)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    ("line", "error_kind"),
    [
        (b'{"type": "SECRET', StreamErrorKind.NOT_JSON),
        (b'["SECRET"]', StreamErrorKind.NOT_JSON),
        (b'{"SECRET": NaN}', StreamErrorKind.NOT_JSON),
        (b'{"SECRET": "\xff"}', StreamErrorKind.NOT_JSON),
        pytest.param(b"[" * 100_000, StreamErrorKind.NOT_JSON, id="deep"),
        (b'{"type": ["SECRET"]}', StreamErrorKind.WRONG_SHAPE),
    ],
)
def test_malformed_line_error_has_line_number_without_content(program, line, error_kind):
    reader = create_reader(get_reader_name(program))
    first, *rest = read_stream_lines(f"{program}/text-answer")
    reader.feed_line(first)
    reader.feed_line("\r\n")
    for operation in (lambda: reader.feed_line(line), lambda: reader.feed_line(rest[0]), reader.finish):
        with pytest.raises(StreamError) as error_info:
            operation()
        assert str(error_info.value) == f"the agent's event stream, line 3: {error_kind}"
        assert error_info.value.__context__ is None


@pytest.mark.parametrize("program", PROGRAMS)
def test_empty_stream_is_reported_as_truncated(program):
    assert get_stream_error(program, []) == (0, StreamErrorKind.TRUNCATED)


@pytest.mark.parametrize(
    ("name", "dropped_marker", "rejected_marker", "error_kind"),
    [
        ("codex/shell-tool", b"item.started", b"command_execution", StreamErrorKind.RESULT_BEFORE_CALL),
        ("claude/shell-tool", b'"type":"tool_use"', b'"type":"tool_result"', StreamErrorKind.RESULT_BEFORE_CALL),
        ("pi/shell-tool", b"tool_execution_start", b"tool_execution_end", StreamErrorKind.RESULT_BEFORE_CALL),
        ("acpx/shell-tool", b'"tool_call"', b"tool_call_update", StreamErrorKind.RESULT_BEFORE_CALL),
        ("acpx/shell-tool", b"session/new", b'"result":{"sessionId"', StreamErrorKind.RESULT_BEFORE_CALL),
        ("codex/shell-tool", b"thread.started", b"item.completed", StreamErrorKind.BEFORE_START),
        ("codex/shell-tool", b"turn.started", b"agent_message", StreamErrorKind.BEFORE_START),
        ("claude/shell-tool", b'"init"', b"assistant", StreamErrorKind.BEFORE_START),
        ("opencode/shell-tool", b"step_start", b"Running it.", StreamErrorKind.BEFORE_START),
        ("pi/shell-tool", b'"session"', b"agent_start", StreamErrorKind.BEFORE_START),
        ("acpx/shell-tool", b"session/prompt", b"agent_message_chunk", StreamErrorKind.BEFORE_START),
        ("opencode/shell-tool", b"step_finish", None, StreamErrorKind.OUT_OF_SEQUENCE),
        ("pi/shell-tool", b"agent_end", b"agent_settled", StreamErrorKind.OUT_OF_SEQUENCE),
    ],
)
def test_event_without_required_predecessor_is_rejected(name, dropped_marker, rejected_marker, error_kind):
    lines = read_stream_lines(name)
    index = find_line_index(lines, dropped_marker)
    del lines[index]
    assert get_stream_error(name, lines) == (
        (find_line_index(lines, rejected_marker) if rejected_marker else index) + 1,
        error_kind,
    )


@pytest.mark.parametrize("program", PROGRAMS)
def test_text_after_final_event_is_rejected(program):
    lines = read_stream_lines(f"{program}/shell-tool")
    lines.append(lines.pop(find_line_index(lines, b"Runni")))
    assert get_stream_error(program, lines) == (len(lines), StreamErrorKind.AFTER_END)


@pytest.mark.parametrize("program", PROGRAMS)
def test_duplicated_stream_is_rejected(program):
    lines = read_stream_lines(f"{program}/shell-tool")
    assert get_stream_error(program, lines * 2)[1] == StreamErrorKind.OUT_OF_SEQUENCE


@pytest.mark.parametrize("program", ["claude", "opencode", "acpx"])
def test_line_from_another_session_is_rejected(program):
    lines, other_lines = read_stream_lines(f"{program}/text-answer"), read_stream_lines(f"{program}/reasoning")
    index = find_line_index(lines, b"The answ")
    lines[index] = other_lines[find_line_index(other_lines, b"The answ")]
    assert get_stream_error(program, lines) == (index + 1, StreamErrorKind.OTHER_SESSION)


@pytest.mark.parametrize("count", ["100", True, -1, 1.5, None])
def test_token_count_must_be_nonnegative_integer(count):
    messages = read_stream_messages("codex/text-answer")
    messages[-1]["usage"]["input_tokens"] = count
    assert get_stream_error("codex", messages) == (len(messages), StreamErrorKind.WRONG_SHAPE)


@pytest.mark.parametrize(
    ("program", "unknown_event", "name"),
    [
        *((program, {"type": "novel", "text": "SECRET"}, "novel") for program in ("codex", "claude", "opencode", "pi")),
        ("codex", {"type": "item.completed", "item": {"id": "x", "type": "novel", "text": "SECRET"}}, "novel"),
        ("claude", {"type": "system", "subtype": "novel", "text": "SECRET"}, "system/novel"),
        ("acpx", {"jsonrpc": "2.0", "method": "_novel", "params": ["SECRET"]}, "_novel"),
        ("acpx", {"jsonrpc": "2.0", "method": "session/update", "params": {"update": {"sessionUpdate": "new"}}}, "new"),
    ],
)
def test_unknown_event_type_is_preserved_by_name_only(program, unknown_event, name):
    messages = read_stream_messages(f"{program}/shell-tool")
    messages.insert(-1, unknown_event)
    events, result = parse_stream(program, messages)
    assert [event for event in events if event.kind == "generic"] == [Event("generic", name=name)]
    assert result.answer == DONE
