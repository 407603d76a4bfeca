"""Comparisons of many recordings at once. The replies come from the mock providers' serializers."""

import json
import shutil

import pytest
from support.bedrock import build_converse_response
from support.native_responses import build_gemini_response, build_ollama_response
from support.project import REPOSITORY
from support.provider import (
    MockReply,
    RecordedCall,
    build_anthropic_response,
    build_openai_response,
    build_responses_response,
)
from support.recorded_project import commit_all, index_changes, run_json_diff

from evallanes.config.project import Project
from evallanes.recording import types
from evallanes.recording.storage import RecordingStore

WRITERS = {
    "openai-chat": build_openai_response,
    "openai-responses": build_responses_response,
    "anthropic": build_anthropic_response,
    "bedrock-anthropic": build_anthropic_response,
    "bedrock-converse": build_converse_response,
    "gemini": build_gemini_response,
    "ollama-chat": build_ollama_response,
}
UUIDS = [f"0b6c1a52-5d4e-4f0a-9c1b-00000000000{number}" for number in range(4)]


def build_request(protocol, system, prompt, description):
    tool, schema = {"name": "lookup", "description": description}, {"type": "object"}
    messages = [{"role": "user", "content": prompt}]
    match protocol:
        case "openai-responses":
            return {"instructions": system, "input": prompt, "tools": [tool | {"type": "function"}]}
        case "anthropic" | "bedrock-anthropic":
            return {"system": system, "messages": messages, "tools": [tool | {"input_schema": schema}]}
        case "bedrock-converse":
            messages = [{"role": "user", "content": [{"text": prompt}]}]
            return {"system": [{"text": system}], "messages": messages, "toolConfig": {"tools": [{"toolSpec": tool}]}}
        case "gemini":
            return {
                "systemInstruction": {"parts": [{"text": system}]},
                "contents": [{"role": "user", "parts": [{"text": prompt}]}],
                "tools": [{"functionDeclarations": [tool]}],
            }
    messages.insert(0, {"role": "system", "content": system})
    return {"messages": messages, "tools": [{"type": "function", "function": tool}]}


@pytest.fixture
def write_recording(project):
    store = RecordingStore(Project(project.root), project.root / "evals/suite.yaml")
    (project.root / "evals").mkdir()

    def write(name, *calls, answer="ok", protocol="openai-chat", system="Help.", prompt="Hi.", **settings):
        request = {"model": "m", **build_request(protocol, system, prompt, settings.pop("description", "Finds."))}
        if examples := settings.pop("examples", None):
            request["messages"][1:1] = examples
        mock_call = RecordedCall(
            "/converse" if "bedrock" in protocol else "/chat", {}, {}, request | {"stream": False}, 0
        )
        responses = [
            WRITERS[protocol](reply, mock_call)
            for reply in (*(MockReply(calls=[call]) for call in calls), MockReply(answer))
        ]
        recorded_calls = [types.RecordedCall(protocol, request, getattr(item, "body", item)) for item in responses]
        scenario, _, row = name.partition("/")
        recording = types.Recording({"model": "p/m"} | settings, calls=recorded_calls)
        store.write_recording(store.get_path(scenario, row or None, "model", 1), recording)

    return write


def format_words(words):
    formats = {"equal": "{}", "removed": "[-{}-]", "added": "[+{}+]"}
    return "".join(formats[segment["operation"]].format(segment["text"]) for segment in words)


def test_same_change_in_every_protocol_is_one_group(project, write_recording):
    for protocol in WRITERS:
        write_recording(protocol, ("lookup", {"id": 1}), ("refund", {}), protocol=protocol, params={"top_p": 1})
    commit_all(project)
    for protocol in WRITERS:
        edits = {"system": "Help now.", "prompt": "Hello.", "description": "Reads.", "params": {"top_p": 0.5}}
        write_recording(protocol, ("lookup", {"id": 2}), answer="ok then", protocol=protocol, model="p/n", **edits)
    diff = run_json_diff(project)
    assert [(group["title"], group["scenario_count"]) for group in diff["groups"]] == [
        ("no longer calls `refund`, calls `lookup` with other arguments", 7)
    ]
    assert {format_words(changes[2]["words"]) for changes in index_changes(diff).values()} == {"ok [+then+]"}
    assert {change["scenario_count"] for change in diff["prompt_changes"]} == {7}
    assert [(change["part"], change["name"], format_words(change["words"])) for change in diff["prompt_changes"]] == [
        ("model", "", "[-p/m-][+p/n+]"),
        ("parameters", "top_p", "[-1-][+0.5+]"),
        ("system prompt", "", "Help [+now+]."),
        ("tool definition", "lookup", '[-Finds-][+Reads+].\nparameters: {"type": "object"}'),
        ("user message", "", "[-Hi-][+Hello+]."),
    ]
    assert (diff["old"]["tokens"], diff["new"]["tokens"]) == (7 * 45, 7 * 30)


def test_template_edit_is_shown_once_across_batches(project, write_recording):
    names = [f"{name} {number}" for number in range(100) for name in ("Ann", "Please", "the client")]
    for row, name in enumerate(names):
        write_recording(f"rows/{row}", system=f"Serve {name}. Be brief.", prompt=f"{name} asks")
    commit_all(project)
    for row, name in enumerate(names):
        system = f"Serve {name}. Be thorough. Tier: t{row}" if row else "Serve nobody. Be thorough. Tier: t0"
        write_recording(f"rows/{row}", system=system, prompt=f"Please answer: {name} asks")
    diff = run_json_diff(project)
    assert (diff["changed_count"], diff["unchanged_count"]) == (0, 300)
    assert [
        (item["scenario_count"], format_words(item["words"]), item["variants"][:2]) for item in diff["prompt_changes"]
    ] == [
        (300, "Serve nobody. Be [-brief-][+thorough+]. [+Tier: t0+]", ["t1", "t2"]),
        (300, "[+Please answer:+] Ann 0 asks", []),
        (1, "Serve [-Ann 0-][+nobody+]. Be thorough. Tier: t0", []),
    ]


def test_call_alignment_and_generated_values(project, write_recording):
    a, b = ("a", {"n": 1}), ("b", {})

    def call_with(*values):
        return [[("a", {"value": value})] for value in values]

    listing = ("list", {"ids": UUIDS[:2]})
    cases = {
        "swapped": ([a, b], [b, a], "makes calls in another order"),
        "repeated": ([a], [a, a], "calls `a` more often"),
        "first_of_two": ([a, b, a], [b, a], "calls `a` less often"),
        "inserted": ([a], [b, a], "now calls `b`"),
        "key_order": ([("a", {"x": 1, "y": 2})], [("a", {"y": 2, "x": 1})], None),
        "uuid": (*call_with(UUIDS[2], UUIDS[3]), None),
        "random_id": (*call_with("req_a81c77f09b", "req_9Zk2LmQ41x"), None),
        "timestamp": (*call_with("2020-05-01T10:00:07Z", "2020-05-02T11:30:00.25Z"), None),
        "placeholder": (*call_with("Bearer __secret_1__ ⟦redacted 2⟧", "Bearer __secret_4__ ⟦redacted 1⟧"), None),
        "appointment": (*call_with("2020-05-01T10:00:00Z", "2020-05-01T15:00:00Z"), "calls `a` with other arguments"),
        "end_of_day": (*call_with("2020-05-01T23:59:59Z", "2020-05-31T23:59:59Z"), "calls `a` with other arguments"),
        "date": (*call_with("2020-05-01", "2020-05-02"), "calls `a` with other arguments"),
        "type": (*call_with(1, True), "calls `a` with other arguments"),
        "known_uuid": (*([listing, *calls] for calls in call_with(*UUIDS[:2])), "calls `a` with other arguments"),
    }
    for name, (old_calls, _, _) in cases.items():
        write_recording(name, *old_calls)
    commit_all(project)
    for name, (_, new_calls, _) in cases.items():
        write_recording(name, *new_calls)
    groups = run_json_diff(project)["groups"]
    titles = {trial["key"]["scenario"]: group["title"] for group in groups for trial in group["trials"]}
    assert titles == {name: title for name, (_, _, title) in cases.items() if title}


def test_shared_block_examples_and_recordings_with_the_old_prompt(project, write_recording):
    customers = ("cus_N1fr2eUf9V", "cus_Q7xb3kLm4T")
    system = f"Customers: {', '.join(customers)}."  # A system prompt is stored as a shared block.

    def write_examples(answer):
        examples = [{"role": "user", "content": "Rate 5."}, {"role": "assistant", "content": answer}]
        write_recording("examples", examples=examples, system="Rate.")

    write_recording("switched", ("refund", {"customer": customers[0]}), system=system)
    write_examples("Good")
    for name in ("edited", "crashed", "capped"):
        write_recording(name)
    commit_all(project)
    write_recording("switched", ("refund", {"customer": customers[1]}), system=system)
    write_examples("Great")
    write_recording("edited", system="Help now.")
    diff = run_json_diff(project)
    assert diff["summary"] == (
        "1 of 5 scenarios changed behavior; 1 calls `refund` with other arguments; "
        "2 are still recorded with the old prompt or settings"
    )
    assert [format_words(change["words"]) for change in diff["prompt_changes"]] == [
        "Help [+now+].",
        "Rate 5.\n\n[-Good-][+Great+]\n\nHi.",
    ]


def test_only_declared_tool_names_are_published(project, write_recording):
    project.write("agent.py", "def lookup(): 'Mention canary_in_prompt.'")
    for name in ("removed", "invented", "quoted"):
        write_recording(name, ("lookup", {}))
    commit_all(project)
    project.write("agent.py", "'Mention canary_in_prompt.'")  # Only the commit still declares `lookup`.
    write_recording("removed")
    write_recording("invented", ("lookup", {"canary_key": 1}), ("canary_invented", {}))
    write_recording("quoted", ("canary_in_prompt", {}), ("lookup", {}))
    diff = run_json_diff(project, env={"CI": "true"})
    assert "1 no longer calls `lookup`; 2 now call a tool" in diff["summary"]
    assert "canary" not in json.dumps(diff)
    project.write("agent.py", "def lookup_order(): ...")
    (project.root / ".git").rename(project.root.parent / "old-git")
    commit_all(project)
    write_recording("quoted")
    assert "lookup" not in project.run_cli("diff", env={"CI": "true"}).output


def test_retrieval_verdict_of_the_example_project(project):
    shutil.copytree(REPOSITORY / "examples/support/evals", project.root / "evals")
    commit_all(project)
    path = project.root / "evals/support.recordings/policy/support@returns.judge.json"
    path.write_text(path.read_text().replace(r"\"supported\": true", r"\"supported\": false", 1))
    diff = run_json_diff(project)
    ((change,),) = index_changes(diff).values()
    assert (change["name"], change["old"], change["new"], diff["unreadable"]) == (
        "supported claims",
        "1.00",
        "0.50",
        [],
    )
