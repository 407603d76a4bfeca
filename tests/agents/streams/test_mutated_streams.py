"""A mutated stream is either rejected or yields no answer other than the original one."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.captured_streams import get_streams_directory, parse_stream, read_stream_lines, read_stream_messages
from support.expected_streams import EXPECTED, PROGRAMS

from evallanes.agents.streams import StreamError

hypothesis_settings = settings(derandomize=True, database=None, deadline=None, max_examples=120)
parametrize_programs = pytest.mark.parametrize("program", PROGRAMS)
REPLACEMENT_VALUES = [None, True, -1, 1.5, "x", [], [None], [{}], {}, {"type": []}]


@pytest.fixture(scope="module", autouse=True)
def _require_captured_streams():
    """Skip or fail before Hypothesis starts, so that a missing directory does not trigger shrinking."""
    get_streams_directory()


def build_stream_name_strategy(program):
    return st.sampled_from([name for name in EXPECTED if name.startswith(f"{program}/")])


def parse_answer(name, lines):
    """Return the parsed answer, or None on `StreamError`. Any other exception fails the test."""
    try:
        result = parse_stream(name, lines)[1]
    except StreamError:
        return None
    assert (result.answer is not None) == (result.outcome == "finished")
    return result.answer


def is_unsequenced(line):
    """ACP text chunks and tool calls have no sequence numbers, so reordering or loss is undetectable."""
    return b"agent_message_chunk" in line or b'"tool_call"' in line


def iter_json_locations(value):
    """Yield every (container, key) pair in the JSON `value`, recursively."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from iter_json_locations(value[key])


@pytest.mark.parametrize("name", EXPECTED)
def test_truncation_at_any_line_before_final_event_is_rejected(name):
    lines = read_stream_lines(name)
    if name.startswith("acpx/claude"):
        lines.pop()  # A title update follows the final event.
    for length in range(len(lines)):
        with pytest.raises(StreamError):
            parse_stream(name, lines[:length])


@parametrize_programs
@hypothesis_settings
@given(data=st.data())
def test_truncation_inside_line_is_rejected(program, data):
    name = data.draw(build_stream_name_strategy(program))
    lines = read_stream_lines(name)
    last_index = data.draw(st.integers(0, len(lines) - 1))
    length = data.draw(st.integers(1, len(lines[last_index]) - 1))
    with pytest.raises(StreamError) as error_info:
        parse_stream(name, [*lines[:last_index], lines[last_index][:length]])
    assert error_info.value.line_number == last_index + 1


@parametrize_programs
@hypothesis_settings
@given(data=st.data())
def test_moved_line_never_produces_wrong_answer(program, data):
    name = data.draw(build_stream_name_strategy(program))
    lines = read_stream_lines(name)
    movable_indexes = [index for index, line in enumerate(lines) if not is_unsequenced(line)]
    line = lines.pop(data.draw(st.sampled_from(movable_indexes)))
    lines.insert(data.draw(st.integers(0, len(lines))), line)
    assert parse_answer(name, lines) in (None, EXPECTED[name].answer)


@parametrize_programs
@hypothesis_settings
@given(data=st.data())
def test_shuffled_lines_never_produce_wrong_answer(program, data):
    name = data.draw(build_stream_name_strategy(program))
    lines = read_stream_lines(name)
    unsequenced_lines = iter(filter(is_unsequenced, lines))
    shuffled = [next(unsequenced_lines) if is_unsequenced(line) else line for line in data.draw(st.permutations(lines))]
    assert parse_answer(name, shuffled) in (None, EXPECTED[name].answer)


@parametrize_programs
@hypothesis_settings
@given(data=st.data())
def test_value_of_wrong_type_never_produces_wrong_answer(program, data):
    name = data.draw(build_stream_name_strategy(program))
    messages = read_stream_messages(name)
    container, key = data.draw(st.sampled_from(list(iter_json_locations(data.draw(st.sampled_from(messages))))))
    replacements = [value for value in REPLACEMENT_VALUES if type(value) is not type(container[key])]
    if key == "messageId":
        replacements.remove(None)  # Valid ACP: a chunk without an id is a separate message.
    container[key] = data.draw(st.sampled_from(replacements))
    assert parse_answer(name, messages) in (None, EXPECTED[name].answer)


@parametrize_programs
@hypothesis_settings
@given(data=st.data())
def test_overwritten_bytes_raise_only_stream_error_with_line_number(program, data):
    name = data.draw(build_stream_name_strategy(program))
    lines = read_stream_lines(name)
    index = data.draw(st.integers(0, len(lines) - 1))
    start = data.draw(st.integers(0, len(lines[index]) - 1))
    random_bytes = data.draw(st.binary(min_size=1, max_size=8))
    lines[index] = lines[index][:start] + random_bytes + lines[index][start + len(random_bytes) :]
    try:
        json.loads(lines[index].decode())
    except ValueError:
        with pytest.raises(StreamError) as error_info:
            parse_stream(name, lines)
        assert error_info.value.line_number == index + 1
    else:  # Still valid JSON: the answer text may have changed, but it must not contain the reasoning.
        assert "Six time" not in (parse_answer(name, lines) or "")
