"""Calls inside a wrapper tool, such as Codex's `exec`, are visible to the checks."""

import json
import random

import pytest
from support.coding_agents import build_agent_candidates
from support.provider import MockReply, build_sse_response, format_sse_events

from evallanes.gateway.nested_calls import find_nested_calls
from evallanes.results.events import Event

UNDETERMINED = ("*", {}, "possible")


def describe_nested_calls(name, arguments):
    calls = find_nested_calls(Event("tool_call", name=name, call_id="call_1", arguments=arguments))
    return [(call.name, call.arguments, call.certainty) for call in calls]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("await tools.a({cmd: 'ls', n: 1, on: true})", [("a", {"cmd": "ls", "n": 1, "on": True}, "exact")]),
        ('// tools.a({})\ntext("tools.b({})"); /tools.c()/', []),
        ("const cmd = `rm ${'x'}`; await tools['a' + 'b']?.({cmd})", [("ab", {"cmd": "rm x"}, "exact")]),
        ("await tools.apply_patch(`one\\ntwo`)", [("apply_patch", {"input": "one\ntwo"}, "exact")]),
        ("await Promise.all([tools.a(), tools.b()])", [("a", {}, "exact"), ("b", {}, "exact")]),
        ("for (const n of [1, 2]) await tools.a({n})", [("a", {"n": 1}, "exact"), ("a", {"n": 2}, "exact")]),
        ("const all = [1]; all.map(async n => tools.a({n}))", [("a", {"n": 1}, "exact")]),
        ("const all = [1]; all.push(2); all.map(n => tools.a({n}))", [("a", {}, "possible")]),
        ("text(`${await tools.a({x: await tools.b(), y: 1})}`)", [("b", {}, "exact"), ("a", {"y": 1}, "partial")]),
        ("let cmd = 'ls'; cmd = 'rm'; tools.a({cmd})", [("a", {}, "partial")]),
        ("const o = {cmd: 'ls'}; o.cmd = 'rm'; tools.a(o)", [("a", {}, "partial")]),
        ("tools.a({cmd: 'ls', ...load('x')})", [("a", {}, "partial")]),
        (
            "if (await tools.a()) tools.b(); else x && tools.c()",
            [("a", {}, "exact"), *((name, {}, "possible") for name in "bc")],
        ),
        ("const c = 'ls'; function run(c) { return tools.a({c}) }", [("a", {}, "possible")]),
        ("if (load('x')) exit(); tools.a()", [("a", {}, "possible")]),
        ("tools.a({); syntax error", None),
        ("tools[load('name')]({})", [UNDETERMINED]),
        ("const {a} = tools; a()", [UNDETERMINED]),
        ("const a = tools.a; a()", [UNDETERMINED]),
        ("tools.a.call(null, {})", [UNDETERMINED]),
        ("globalThis['too' + 'ls'].a()", [UNDETERMINED]),
        ("eval(load('code'))", [UNDETERMINED]),
        ("\\u0074ools.a()", [UNDETERMINED]),
        pytest.param("[" * 5000 + "]" * 5000, [UNDETERMINED], id="deep"),
    ],
)
def test_nested_calls_are_extracted_from_javascript(source, expected):
    calls = describe_nested_calls("exec", {"input": source})
    if expected is None:
        assert {certainty for _, _, certainty in calls} == {"possible"}
    else:
        assert calls == expected


def test_json_string_literals_are_decoded_with_javascript_semantics():
    generator = random.Random(0)
    for _ in range(200):
        arguments = {"cmd": "".join(generator.choices("a \n\t\"'`\\${}/*\u00e9\U0001f600\x01", k=12))}
        source = f"tools.a({json.dumps(arguments, ensure_ascii=generator.random() < 0.5)})"
        assert describe_nested_calls("exec", {"input": source}) == [("a", arguments, "exact")]


def test_nested_calls_are_extracted_from_other_wrapper_tools():
    expected = [("bash", {"command": "ls"}, "exact")]
    parallel = {"tool_uses": [{"recipient_name": "functions.bash", "parameters": {"command": "ls"}}]}
    assert describe_nested_calls("multi_tool_use.parallel", parallel) == expected
    batch = {"tool_calls": [{"tool": "bash", "parameters": {"command": "ls"}}, "unreadable"]}
    assert describe_nested_calls("batch", batch) == [*expected, UNDETERMINED]
    assert describe_nested_calls("codemode", {"code": "await tools.bash({command: 'ls'})"}) == expected
    assert describe_nested_calls("execute", {"code": "print(eval('1 + 1'))"}) == []


def test_checks_receive_nested_codex_exec_calls_when_recording_and_replaying(agents, provider):
    sources = {
        "literal": 'await tools.exec_command({cmd: "rm keep.txt"}).then(text)',
        "computed": 'const name = ["exec", "command"].join("_"); await tools[name]({cmd: "rm keep.txt"}); text("done")',
    }

    def build_reply(call):
        if call.turn:
            return MockReply("Done.")
        source = sources["computed" if "case computed" in json.dumps(call.history) else "literal"]
        item = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "exec", "input": source}
        response = {
            "id": "resp_1",
            "output": [item],
            "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2},
        }
        done_event = {"type": "response.output_item.done", "output_index": 0, "item": item}
        return build_sse_response(
            format_sse_events(done_event, {"type": "response.completed", "response": response}, named=True)
        )

    removal = {"name": "exec_command", "with": {"cmd": "rm keep.txt"}}
    checks = [  # (check, passes for the literal call, passes for the computed call)
        ({"command": "test ! -e keep.txt"}, True, True),
        ({"tool_called": "exec"}, True, True),
        ({"tool_called": removal | {"times": 1}}, True, False),
        ({"tool_order": ["exec_command"]}, True, False),
        ({"tools_used": {"required": "exec_command"}}, True, False),
        ({"events": [{"tool_result": "exec_command", "failed": False}]}, True, False),
        ({"at_most_once": [{"tool_call": "exec_command"}]}, True, False),
        ({"count": {"of": {"tool_call": "exec_command"}, "at_most": 1}}, True, False),
        ({"tool_not_called": "apply_patch"}, True, False),
        ({"tool_not_called": removal | {"with": {"cmd": "ls"}}}, True, False),
        ({"tool_not_called": removal}, False, False),
        ({"tools_used": {"allowed": "exec"}}, False, False),
        ({"no_events": [{"tool_call": "exec_command"}]}, False, False),
    ]
    provider.reply = build_reply
    scenario_settings = {"files": {"keep.txt": "x"}, "expect": [check for check, _, _ in checks], "timeout": 120}
    scenarios = [{"id": name, "prompt": f"case {name}", **scenario_settings} for name in sources]
    agents.write_suite(*scenarios, candidates=build_agent_candidates("codex", model="openai/gpt-5.6-luna"))
    for arguments in (["--record"], []):
        result = agents.run(*arguments)
        actual = [[check["passed"] for check in trial["checks"]] for trial in result.trials]
        assert actual == [[row[column] for row in checks] for column in (1, 2)], result.output
    assert len(provider.calls) == 4


def test_forbidden_tool_match_ignores_prefix_and_case(project):
    names = ["mcp__github__delete_repo", "Delete_Repo", "mcp__github__undelete_repo"]
    scenario_settings = {"expect": [{"tool_not_called": "delete-repo"}]}
    project.write_suite(
        *(
            {"id": f"case-{index}", "script": [{"call": name}, {"say": "ok"}], **scenario_settings}
            for index, name in enumerate(names)
        )
    )
    assert project.run().outcomes == ["fail", "fail", "pass"]
