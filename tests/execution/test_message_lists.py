import csv
import io
import json

import pytest

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import Cell
from evallanes.config.messages import find_messages
from evallanes.gateway.protocols.anthropic import ANTHROPIC
from evallanes.gateway.protocols.openai_chat import OPENAI_CHAT
from evallanes.gateway.protocols.openai_responses import OPENAI_RESPONSES

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "I'm Bo."},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "Who am I?"},
]
TEXT_FORM = "[system] Be brief.\n[user] I'm Bo.\n[assistant] Hello.\n[user] Who am I?"
SCENARIO = {"dataset": "rows.jsonl", "prompt": "{{ input }}"}


def write_rows(project, *inputs):
    project.write("evals/rows.jsonl", "\n".join(json.dumps({"input": value}) for value in inputs))


def test_chat_agent_sends_message_list_in_each_protocol(project, provider):
    write_rows(project, MESSAGES)
    table = io.StringIO()
    csv.writer(table).writerows([["input"], [json.dumps(MESSAGES)], [repr(MESSAGES)]])
    project.write("evals/rows.csv", table.getvalue().encode())
    project.write("evals/graders.py", f"def check_prompt(prompt):\n    return prompt == {TEXT_FORM!r}\n")
    expect = [{"python": "graders.py:check_prompt"}]
    project.write_suite(
        SCENARIO | {"id": "jsonl", "expect": expect},
        SCENARIO | {"id": "csv", "dataset": "rows.csv", "expect": expect},
        {"id": "inline", "prompt": MESSAGES, "expect": expect},
        candidates=[
            {"id": "chat", "system": "Be kind."},
            {"id": "responses", "system": "Be kind.", "api": "responses"},
            {"id": "anthropic", "system": "Be kind.", "model": "anthropic/claude-test"},
        ],
    )
    assert project.run_live("--record").outcomes == ["pass"] * 12
    expected = {
        "completions": (None, [{"role": "system", "content": "Be kind."}, *MESSAGES]),
        "responses": ("Be kind.", MESSAGES),
        "messages": ("Be kind.\n\nBe brief.", MESSAGES[1:]),
    }
    assert len(provider.calls) == 12
    for call in provider.calls:
        system = call.body.get("system", call.body.get("instructions"))
        assert (system, call.history) == expected[call.path.rpartition("/")[2]]
    assert project.run_cli("regrade").outcomes == ["pass"] * 12
    assert project.run_pytest("evals").outcomes == ["pass"] * 12


def test_python_agent_receives_message_list_and_other_prompts_as_text(project):
    people = [{"name": "Bo", "role": "user"}]
    write_rows(project, MESSAGES)
    project.write("evals/data.jsonl", "\n".join(json.dumps({"input": value}) for value in (people, [1, 2], "[ ]")))
    project.write("evals/agent.py", "def run(prompt):\n    return f'{type(prompt).__name__} {prompt}'\n")
    project.write_suite(
        SCENARIO | {"id": "list", "expect": [{"equals": f"list {MESSAGES}"}]},
        SCENARIO | {"id": "json", "prompt": "{{ input | tojson }}", "expect": [{"regex": r"^str \[\{"}]},
        SCENARIO | {"id": "data", "dataset": "data.jsonl", "expect": [{"equals": "str {{ input }}"}]},
        candidates=[{"agent": "python", "function": "agent.py:run", "model": None, "price": None}],
    )
    assert project.run().outcomes == ["pass"] * 5


def test_faults_treat_message_list_like_text_prompt(project):
    script = [{"if": {"text": "Hello."}, "call": "find"}, {"say": "ok"}]
    scenario = {"script": script, "tools": [{"name": "find"}], "expect": [{"tool_called": "find"}]}
    project.write_suite(scenario | {"id": "text"}, scenario | {"id": "list", "prompt": MESSAGES})
    trials = project.run("--lane", "chaos").trials
    text, messages = (
        {trial["fault"]: trial["outcome"] for trial in trials if trial["scenario"] == name} for name in ("text", "list")
    )
    assert messages == text and "pass" in text.values()


def test_unsupported_message_lists_are_rejected_before_any_call(project, provider):
    write_rows(project, MESSAGES[1:2], MESSAGES[:1])
    candidates = [{"id": "cli", "agent": "pi"}, {"id": "claude", "model": "anthropic/test"}]
    project.write_suite(SCENARIO, candidates=candidates)
    result = project.run_live()
    assert (result.exit_code, provider.calls) == (2, [])
    assert "candidate 'cli' and row '2', the prompt is a message list" in result.stderr
    assert "candidate 'claude' and row '2', Anthropic's protocol requires a user message" in result.stderr


def test_message_list_cell_in_step_is_rejected(project):
    write_rows(project, json.dumps(MESSAGES))
    project.write_suite(SCENARIO | {"prompt": None, "steps": [{"say": "{{ input }}"}]})
    result = project.run()
    assert result.exit_code == 2 and "rows.jsonl:1: with this row, 'say' is a message list" in result.stderr


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (MESSAGES[:3], "last message has role 'assistant'"),
        ([MESSAGES[1], "Hello."], "message 2 of the prompt has no known 'role'"),
        ([{"role": "usr", "content": "Hello."}], "no known 'role'"),
        ([{"role": "user", "content": " "}], "no 'content'"),
        ([{"role": "user", "parts": [{"text": "Hello."}]}], "no 'content'"),
        ([{"role": "user", "content": [{"type": "text"}]}], "malformed content part"),
        ([{"role": "tool", "content": "17"}], "no 'tool_call_id'"),
        (Cell(json.dumps(MESSAGES)[:-5]), "cannot be decoded"),
    ],
)
def test_malformed_message_list_is_rejected(value, error):
    with pytest.raises(InvalidSettingError, match=error):
        find_messages(value)


def test_sharegpt_and_numpy_formats_are_normalized():
    cell = Cell("[{'from': 'human', 'value': 'a'}\n {'from': 'gpt', 'value': 'b'}\n {'role': 'User', 'content': 7}]")
    assert [tuple(message.values()) for message in find_messages(cell)] == [
        ("user", "a"),
        ("assistant", "b"),
        ("user", "7"),
    ]


def test_images_and_tool_calls_are_translated_for_each_protocol():
    url = "data:image/png;base64,AAAA"
    text, image = {"type": "text", "text": "Whose?"}, {"type": "image_url", "image_url": {"url": url}}
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"n": 1}'}}
    original = [
        {"role": "user", "content": [text, image]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Bo"},
    ]
    messages = find_messages(original)
    assert OPENAI_CHAT.build_request("", messages, ())["messages"] == original
    input_image = {"type": "input_image", "image_url": url, "detail": "auto"}
    assert OPENAI_RESPONSES.build_request("", messages, ())["input"] == [
        {"role": "user", "content": [{"type": "input_text", "text": "Whose?"}, input_image]},
        {"type": "function_call", "call_id": "c1", "name": "find", "arguments": '{"n": 1}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Bo"},
    ]
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    assert ANTHROPIC.build_request("", messages, ())["messages"] == [
        {"role": "user", "content": [text, {"type": "image", "source": source}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "find", "input": {"n": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Bo"}]},
    ]
    with pytest.raises(InvalidSettingError, match="content part"):
        ANTHROPIC.build_request("", find_messages([{"role": "user", "content": [{"type": "input_audio"}]}]), ())
