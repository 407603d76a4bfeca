"""Each captured stream parses to the events and result of its recorded run."""

import subprocess
import sys

import pytest
from support.captured_streams import get_streams_directory, parse_stream, read_stream_lines, summarize_events
from support.expected_streams import EXPECTED, KILLED, PROGRAMS

from evallanes.agents.streams import StreamError, StreamErrorKind, create_reader


def test_every_captured_stream_has_expectation():
    stream_names = {f"{path.parent.name}/{path.stem}" for path in get_streams_directory().glob("*/*.jsonl")}
    assert stream_names == {*EXPECTED, *KILLED}


@pytest.mark.parametrize("name", EXPECTED)
def test_parsed_events_answer_outcome_and_usage_match_expectation(name):
    expected = EXPECTED[name]
    events, result = parse_stream(name, read_stream_lines(name))
    usage = result.usage
    assert summarize_events(events) == expected.events
    assert (result.outcome, result.answer, result.http_status) == (
        expected.outcome,
        expected.answer,
        expected.http_status,
    )
    assert (usage and (usage.input_tokens, usage.cached_tokens, usage.output_tokens)) == expected.tokens
    assert bool(result.error) == (expected.outcome == "error")
    assert result.session_id
    for excluded_text in ("Six time", "[removed]", "Partial answer", "pi v1."):
        assert excluded_text not in repr((events, result))


@pytest.mark.parametrize("name", KILLED)
def test_stream_of_killed_program_is_reported_as_truncated(name):
    with pytest.raises(StreamError) as error_info:
        parse_stream(name, read_stream_lines(name))
    assert (error_info.value.kind, error_info.value.line_number) == (
        StreamErrorKind.TRUNCATED,
        len(read_stream_lines(name)),
    )


@pytest.mark.parametrize(
    ("name", "arguments", "output"),
    [
        ("codex/shell-tool", {"command": "/bin/bash -lc 'echo hello'"}, "hello\n"),
        ("codex/file-write", {"changes": [{"path": "/workspace/hello.txt", "kind": "add"}]}, ""),
        ("claude/shell-tool", {"command": "echo hello"}, "hello"),
        ("opencode/shell-tool", {"command": "echo hello"}, "hello\n"),
        ("pi/shell-tool", {"command": "echo hello"}, "hello\n"),
        ("acpx/shell-tool", {"command": "echo hello", "cwd": "/workspace"}, "hello\n"),
        ("acpx/claude-shell-tool", {"command": "touch made.txt"}, "(Bash completed with no output)"),
        ("acpx/codex-shell-tool", {"command": "touch made.txt", "cwd": "/workspace"}, ""),
        ("acpx/pi-shell-tool", {"command": "touch made.txt"}, "(no output)"),
    ],
)
def test_tool_call_has_final_arguments_and_matching_result(name, arguments, output):
    events, _ = parse_stream(name, read_stream_lines(name))
    call, result = (event for event in events if event.call_id)
    assert (call.arguments, result.text, result.call_id) == (arguments, output, call.call_id)


@pytest.mark.parametrize("program", PROGRAMS)
def test_session_id_is_preserved_on_resume(program):
    first, second, other = (
        parse_stream(program, read_stream_lines(f"{program}/{name}"))[1].session_id
        for name in ("resume-turn1", "resume-turn2", "text-answer")
    )
    assert first == second != other


@pytest.mark.parametrize(
    ("name", "scope"),
    [("codex/resume-turn2", "session"), ("acpx/shell-tool", "last_request"), ("acpx/codex-shell-tool", "turn")],
)
def test_usage_reports_its_scope(name, scope):
    assert parse_stream(name, read_stream_lines(name))[1].usage.scope == scope


def test_unknown_reader_name_is_rejected_with_valid_choices():
    with pytest.raises(ValueError, match=r"'claude'.*claude-code, codex"):
        create_reader("claude")


def test_only_requested_reader_is_imported():
    code = "import sys; from evallanes.agents.streams import create_reader; create_reader('pi'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "evallanes.agents.streams.pi" in modules
    assert "evallanes.agents.streams.codex" not in modules
