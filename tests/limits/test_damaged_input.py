"""Malformed input never crashes evallanes or makes a failing check pass."""

import json
from argparse import Namespace

from limits.json_mutation import MUTATION_SAMPLE_SIZE, generate_mutations, serialize_mutation
from support.project import REPOSITORY
from support.provider import (
    MockReply,
    RawResponse,
    RecordedCall,
    build_anthropic_response,
    build_openai_response,
    build_responses_response,
    build_sse_response,
)

from evallanes.cli import report
from evallanes.common.errors import InputError

FAILING_CHECKS = [{"contains": "absent text"}]
TOOL = {"name": "refund", "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}}}
RELAY_AGENT_SOURCE = """
    import http.client, os, re, urllib.parse

    def post_request(path, body):
        address = urllib.parse.urlsplit(os.environ["EVALLANES_MCP_URL"])
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("POST", path or address.path, body, {"x-api-key": os.environ["EVALLANES_TOKEN"]})
        reply = connection.getresponse()
        assert reply.status < 500
        return reply.read().decode()

    def run(prompt):
        path, body = prompt.split("|", 1)
        if '"model": "test"' in body:  # A valid reply in between keeps the circuit breaker closed.
            post_request(path, re.sub(r'"content": "\\d+"', '"content": "good"', body))
        post_request(path, body)
        return "ok"
"""


def assert_all_handled(result, changes, *, may_pass=False):
    assert len(result.trials) == len(changes)
    forbidden_causes = ("harness_error", "grader_error") if may_pass else ("harness_error", "grader_error", None)
    assert [
        (change, cause) for change, cause in zip(changes, result.causes, strict=True) if cause in forbidden_causes
    ] == []


def write_relay_suite(project, prompts, **overrides):
    """Write a suite whose agent posts each of `prompts`, in the form "PATH|BODY", to the gateway."""
    project.write("relay.py", RELAY_AGENT_SOURCE)
    project.write("evals/rows.jsonl", "".join(json.dumps({"request": prompt}) + "\n" for prompt in prompts))
    agent = {"agent": "python", "function": "relay.py:run", "workers": 1}
    project.write_suite(
        {"dataset": "rows.jsonl", "prompt": "{{ request }}", "tools": [TOOL], **overrides}, candidates=[agent]
    )


def test_malformed_provider_reply_causes_no_internal_error(project, provider):
    mock_reply, replies, prompts, changes = MockReply("Done.", [("refund", {"order": 17})], reasoning="Hm."), [], [], []
    for path, build_response in {
        "chat/completions": build_openai_response,
        "messages": build_anthropic_response,
        "responses": build_responses_response,
    }.items():
        for is_streamed in (False, True):
            request_body = {
                "model": "m",
                "messages": [],
                "stream": is_streamed,
                "stream_options": {"include_usage": True},
            }
            valid = build_response(mock_reply, RecordedCall("", {}, {}, request_body, 0)).body
            if is_streamed:
                valid = [json.loads(line[5:]) for line in valid.splitlines() if line.startswith("data: {")]
            for change, mutated in generate_mutations(valid, MUTATION_SAMPLE_SIZE // 3):
                if is_streamed:
                    events = "".join(f"data: {serialize_mutation(event)}\n\n" for event in mutated)
                    replies.append(build_sse_response(events))
                else:
                    replies.append(RawResponse(200, serialize_mutation(mutated)))
                field = "input" if path == "responses" else "messages"
                message = {"role": "user", "content": str(len(prompts))}
                prompts.append(f"/v1/{path}|" + json.dumps({"model": "test", field: [message], "stream": True}))
                changes.append(f"{path} {change}")
    provider.reply = lambda call: "ok" if call.prompt == "good" else replies[int(call.prompt)]
    project.write("lanes/live.yaml", {"retries": 0, "max_cost_usd": 1000})
    project.write("relay.py", RELAY_AGENT_SOURCE)
    project.write(
        "evals/claude.jsonl",
        "".join(json.dumps({"request": prompt}) + "\n" for prompt in prompts if "/v1/messages" in prompt),
    )
    project.write(
        "evals/rows.jsonl",
        "".join(json.dumps({"request": prompt}) + "\n" for prompt in prompts if "/v1/messages" not in prompt),
    )
    for name, model in (("rows", "openai/test"), ("claude", "anthropic/test")):
        agent = {"id": name, "model": model, "agent": "python", "function": "relay.py:run", "workers": 1}
        scenario = {"dataset": f"{name}.jsonl", "prompt": "{{ request }}", "expect": [{"tool_called": "refund"}]}
        project.write_suite(scenario, candidates=[agent], name=name)
    result = project.run_live()
    assert len(provider.calls) == 2 * len(replies), result.output
    ordered_changes = sorted(changes, key=lambda change: not change.startswith("messages"))
    assert_all_handled(result, ordered_changes, may_pass=True)
    assert {None, "unsupported_reply"} <= set(result.causes)


def test_malformed_agent_request_causes_no_internal_error(project):
    call = {"id": "a", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "ok"}]}
    valid = {
        "": {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "refund", "arguments": {"order": 1}},
        },
        "/v1/chat/completions": {
            "model": "gpt-test",
            "messages": [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "a", "content": "ok"},
            ],
            "tools": [{"type": "function", "function": TOOL}],
            "max_tokens": 5,
            "stream": True,
        },
        "/v1/messages": {"model": "gpt-test", "messages": [{"role": "user", "content": [result]}], "tools": [TOOL]},
        "/v1/responses": {
            "model": "gpt-test",
            "input": [{"type": "function_call_output", "call_id": "a", "output": "ok"}],
            "tools": [{"type": "function", **TOOL}],
        },
        "/v1/embeddings": {"model": "gpt-test", "input": ["a"], "dimensions": 2},
    }
    prompts_by_change = {
        f"{path} {change}": f"{path}|{serialize_mutation(mutated)}"
        for path, body in valid.items()
        for change, mutated in generate_mutations(body, MUTATION_SAMPLE_SIZE // 3)
    }
    write_relay_suite(project, prompts_by_change.values(), script=[{"call": {"refund": {"order": 1}}}])
    command_result = project.run()
    assert_all_handled(command_result, prompts_by_change, may_pass=True)
    assert None in command_result.causes


def test_malformed_coding_agent_stream_neither_crashes_nor_passes(project):
    changes = []
    for program in ("acpx", "claude-code", "codex", "opencode", "pi"):
        lines = (REPOSITORY / f"evals/streams/{program}/shell.jsonl").read_text().splitlines()
        mutations = list(generate_mutations(list(map(json.loads, lines)), MUTATION_SAMPLE_SIZE // 2))
        for number, (change, mutated) in enumerate(mutations):
            project.write(f"{program}/s{number}.jsonl", "".join(f"{serialize_mutation(event)}\n" for event in mutated))
            changes.append(f"{program} {change}")
        agent = {"id": program, "agent": "stream", "format": "acp" if program == "acpx" else program}
        scenarios = ({"id": f"s{number}", "expect": FAILING_CHECKS} for number in range(len(mutations)))
        project.write_suite(
            *scenarios, candidates=[agent | {"path": f"../{program}", "model": None, "price": None}], name=program
        )
    result = project.run()
    assert_all_handled(result, changes)
    assert {"bad_stream", "check_failed"} <= set(result.causes)


def test_malformed_recording_neither_crashes_nor_passes(project, provider):
    provider.set_reply_sequence(MockReply(calls=[("refund", {"order": 17})]), "Done.\nBye.")
    project.write_suite({"tools": [TOOL], "expect": FAILING_CHECKS})
    project.run("--record")
    mutations = dict(
        generate_mutations(json.loads((project.root / "evals/suite.recordings/case/model.json").read_text()))
    )
    for number, mutated in enumerate(mutations.values(), 1):
        project.write(f"evals/suite.recordings/case/model@{number}.json", serialize_mutation(mutated))
    # A recorded call without a reply was abandoned by the agent, so replaying it blocks until the timeout.
    project.write_suite(
        {
            "tools": [TOOL],
            "expect": FAILING_CHECKS,
            **project.write_dataset(len(mutations)),
            "prompt": "Hello.",
            "timeout": 3,
        }
    )
    result = project.run()
    assert_all_handled(result, mutations)
    assert {"bad_recording", "check_failed"} <= set(result.causes)
    assert len(provider.calls) == 2


def test_malformed_results_file_does_not_crash_report(project, provider, monkeypatch):
    project.write_suite({}, {"id": "other", "expect": FAILING_CHECKS})
    valid = project.run_live().results
    nan_results = {**valid, "trials": [{**trial, "seconds": "@nan"} for trial in valid["trials"]]}
    monkeypatch.chdir(project.root)
    exit_codes, crashes = set(), []
    for change, mutated in [*generate_mutations(valid, MUTATION_SAMPLE_SIZE // 2), ("NaN", nan_results)]:
        project.write("mutated.json", serialize_mutation(mutated))
        try:
            exit_codes.add(report.execute(Namespace(sources=["mutated.json"], out="site", json=False)))
        except InputError:
            exit_codes.add(2)
        except Exception as error:
            crashes.append((change, repr(error)[:100]))
    assert crashes == []
    assert exit_codes == {0, 2}
