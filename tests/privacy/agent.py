"""An agent that emits canaries on every output, usable as a function, a command, an ACP program or a runner."""

import json
import os
import sys
import time
import urllib.request
from base64 import b64encode
from pathlib import Path


def call_model(prompt):
    body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": prompt}]}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]


def run_agent(prompt):
    token = os.environ["TEAM_TOKEN"]
    print("canaryStderr", prompt, token, file=sys.stderr)
    if "crash" in prompt:
        raise ValueError("canaryRaised", prompt, json.dumps(token), b64encode(f"me:{token}".encode()))
    return f"{call_model(prompt)} {token}"


def serve_acp():
    def send_message(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    for request in map(json.loads, sys.stdin):
        result = {"protocolVersion": 1, "sessionId": "canaryResult", "agentInfo": {"name": "canaryResult"}}
        result["agentCapabilities"] = {"mcpCapabilities": {"http": True}}
        if request["method"] == "session/prompt":
            answer_content = {"type": "text", "text": run_agent(request["params"]["prompt"][-1]["text"])}
            for update in (
                {"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": "canaryReasoning"}},
                {"sessionUpdate": "tool_call", "toolCallId": "canaryTool", "title": "canaryTool", "status": "failed"},
                {"sessionUpdate": "canaryTool"},
                {"sessionUpdate": "agent_message_chunk", "content": answer_content},
            ):
                send_message(method="session/update", params={"sessionId": "canaryResult", "update": update})
            result = {"stopReason": "end_turn"}
        send_message(id=request.get("id"), result=result)


def run_as_runner():
    request = json.loads(Path(sys.argv[-1]).read_text())
    output_directory, prompt = Path(request["output_dir"]), Path(request["task_file"]).read_text()
    session = {"role": "canaryTool", "start": time.time(), "tokens": {run_agent(prompt): {"input": 10, "output": 5}}}
    (output_directory / "sessions.json").write_text(
        json.dumps({"version": 1, "sessions": [session | {"end": time.time()}]})
    )
    (output_directory / "result.json").write_text(
        json.dumps({"version": 1, "outcome": "failed", "cause": "canaryRaised"})
    )


if __name__ == "__main__":
    {"acp": serve_acp, "runner": run_as_runner}.get(sys.argv[1], lambda: print(run_agent(sys.stdin.read())))()
