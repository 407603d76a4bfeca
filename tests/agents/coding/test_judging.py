"""Invalid settings, and stub programs with failure modes that cannot be triggered in the real programs."""

import json

from support.coding_agents import get_causes_by_candidate, load_transcripts, summarize_transcript
from support.project import API_KEY, BIN

ACP_AGENT = """
    import json, os, sys, urllib.request

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def call_model(text):
        body = {"model": os.environ["OPENAI_MODEL"], "messages": [{"role": "user", "content": text}]}
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
        return json.load(reply)["choices"][0]["message"]["content"]

    for line in sys.stdin:
        request = json.loads(line)
        if request["method"] == "initialize":
            send(id=request["id"], result={"protocolVersion": 1})
        elif request["method"] == "session/new":
            send(id=request["id"], result={"sessionId": "s"})
        else:
            case = request["params"]["prompt"][0]["text"]
            text = "ok" if case == "no-model-call" else "Agent: " + call_model(case)
            if case == "sends-requests":
                send(id=1, method="fs/read_text_file", params={"sessionId": "s", "path": "a"})
                options = [{"optionId": kind, "kind": kind} for kind in ("allow_always", "reject_once", "allow_once")]
                call = {"toolCallId": "c", "title": "shell"}
                params = {"sessionId": "s", "toolCall": call, "options": options}
                send(id=2, method="session/request_permission", params=params)
                read_response, permission_response = json.loads(input()), json.loads(input())
                text += f" {read_response['error']['code']} {permission_response['result']['outcome']['optionId']}"
            update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
            send(method="session/update", params={"sessionId": "s", "update": update})
            if case == "non-json-output":
                print("loading...", flush=True)
            elif case == "crashes":
                sys.exit("fatal agent error")
            elif case == "exits-early":
                break
            elif case == "error-response":
                send(id=request["id"], error={"code": -32603, "message": "broken"})
            elif case != "hangs":
                send(id=request["id"], result={"stopReason": "end_turn"})
"""


def test_acp_agent_outcome_depends_on_its_messages_and_gateway_log(project):
    project.write("agent.py", ACP_AGENT)
    expected = {
        "succeeds": None,
        "sends-requests": None,
        "no-model-call": "no_answer",
        "non-json-output": "bad_stream",
        "exits-early": "bad_stream",
        "crashes": "agent_crashed",
        "error-response": "agent_crashed",
        "hangs": "timeout",
    }
    project.write_suite(
        *(
            {"id": case, "prompt": case, "script": [{"say": "ok"}], "timeout": 2 if case == "hangs" else 60}
            for case in expected
        ),
        candidates=[{"agent": "acp", "command": [str(BIN / "python"), "agent.py"], "sandbox": "none"}],
    )
    result = project.run()
    assert {trial["scenario"]: trial["cause"] for trial in result.trials} == expected, result.output
    transcripts = load_transcripts(project, "scenario")
    assert transcripts["succeeds"]["answer"] == "Agent: ok"
    assert transcripts["sends-requests"]["answer"] == "Agent: ok -32601 allow_once"
    assert "fatal agent error" in transcripts["crashes"]["error"]


def test_custom_acp_agent_imports_project_modules_in_sandbox(agents):
    agents.write("agent.py", "import helper")
    agents.write("helper.py", ACP_AGENT)
    commands = {"script": ["agent.py"], "module": ["-m", "agent"]}
    agents.write_suite(
        {"script": [{"say": "ok"}]},
        candidates=[
            {"id": name, "agent": "acp", "command": ["python", *arguments]} for name, arguments in commands.items()
        ],
    )
    result = agents.run()
    assert result.outcomes == ["pass", "pass"], result.output


def test_pass_requires_zero_exit_code_valid_stream_and_model_call(project):
    events = [
        {"type": "thread.started", "thread_id": "t"},
        {"type": "turn.started"},
        {"type": "item.completed", "item": {"id": "item_0", "type": "agent_message", "text": "ok"}},
        {"type": "turn.completed", "usage": {"input_tokens": 1, "output_tokens": 1}},
    ]
    lines = [f"echo '{json.dumps(event)}'" for event in events]
    programs = {
        "no-model-call": (lines, "no_answer"),
        "truncated": (lines[:-1], "bad_stream"),
        "plain-text": (["echo ok"], "bad_stream"),
        "crashes-late": ([*lines, "exit 1"], "agent_crashed"),
        "crashes-early": (["echo unknown option >&2", "exit 2"], "agent_crashed"),
    }
    for name, (script, _) in programs.items():
        project.write(f"bin/{name}", "\n".join(["#!/bin/sh", *script])).chmod(0o755)
    project.write_suite(
        {"script": [{"say": "ok"}]},
        candidates=[
            {"id": name, "agent": "codex", "program": f"bin/{name}", "sandbox": "none"}
            for name in [*programs, "absent"]
        ],
    )
    expected = {name: cause for name, (_, cause) in programs.items()} | {"absent": "program_missing"}
    assert get_causes_by_candidate(project.run()) == expected


def test_invalid_settings_are_all_rejected_at_load_time_with_hints(project):
    claude = "anthropic/claude-sonnet-4-6"
    cases = {
        "codex supports only OpenAI's Responses API, and the provider 'anthropic'": {"agent": "codex", "model": claude},
        "Use an anthropic/ model": {"agent": "claude-code"},
        "Remove 'api'": {"agent": "codex", "api": "chat"},
        "'api' is messages": {"agent": "pi", "api": "messages"},
        "the effort 'minimal'": {"agent": "claude-code", "model": claude, "effort": "minimal"},
        "key in OPENAI_API_KEY": {"agent": "opencode", "env": ["OPENAI_API_KEY"]},
        "key in COPY": {"agent": "opencode", "env": ["COPY"]},
        "'env' names CODEX_HOME": {"agent": "codex", "env": ["CODEX_HOME"]},
        "'model' is missing": {"agent": "pi", "model": None},
        "'system_file' names a file that does not exist": {"agent": "pi", "system_file": "none.md"},
        "ACP cannot pass 'system' to an agent": {"agent": "acp", "command": ["custom-agent"], "system": "Be brief."},
        "'path' names a file that does not exist": {"agent": "stream", "format": "pi", "path": "none"},
    }
    project.write_suite(candidates=[{"id": f"c{index}", **settings} for index, settings in enumerate(cases.values())])
    result = project.run(env={"COPY": API_KEY})
    assert result.exit_code == 2
    assert [message for message in cases if message not in result.stderr] == [], result.stderr
    assert API_KEY not in result.output


CODEX_STUB = """
    #!/usr/bin/env python3
    import json, os, sys, urllib.request

    def call_model(*history):
        body = json.dumps({"model": "m", "input": history, "tools": [{"type": "function", "name": "bash"}]})
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        url = os.environ["OPENAI_BASE_URL"] + "/responses"
        urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)).read()

    call_model()
    print(json.dumps({"type": "thread.started", "thread_id": "t"}))
    print(json.dumps({"type": "turn.started"}))
    item = {"id": "item_0", "type": "agent_message", "text": sys.stdin.read()}
    print(json.dumps({"type": "item.completed", "item": item}))
    print(json.dumps({"type": "turn.completed", "usage": {"input_tokens": 1, "output_tokens": 1}}))
"""


def test_builtin_program_answer_comes_from_model_reply(project):
    project.write("bin/codex", CODEX_STUB).chmod(0o755)
    printed_answers = {
        "same": "All done.",
        "banner": "v1.0\nPartial All done.",
        "program-error": "Error: no route to the host",
    }
    project.write_suite(
        *(
            {"id": name, "prompt": text, "script": [{"say": "All done."}], "expect": [{"equals": "All done."}]}
            for name, text in printed_answers.items()
        ),
        candidates=[{"agent": "codex", "program": "bin/codex", "sandbox": "none"}],
    )
    assert project.run().causes == [None, None, "agent_crashed"]
    assert summarize_transcript(load_transcripts(project, "scenario")["banner"]) == ["All done."]
