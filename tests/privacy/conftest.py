"""A project with a canary in every text field."""

import json
from pathlib import Path

import pytest
from privacy.canaries import KEYS, encode_key_variants
from support.judging import JUDGE, is_judge_call
from support.logs import make_log_record, to_jsonl
from support.provider import MockReply, RawResponse

GRADERS = """
    import os, sys

    def raise_with_secrets(answer):
        print(answer, file=sys.stderr)
        raise ValueError("canaryRaised", answer, os.environ["OPENAI_API_KEY"], os.environ["ANTHROPIC_API_KEY"])

    def assert_empty_answer(answer):
        assert not answer, answer
    """
CHECKS = [
    *({name: "canaryExpected"} for name in ("equals", "regex")),
    {"contains": "{{ cell }}"},
    {"not_contains": "canaryAnswer"},
    {"json_schema": {"const": "canaryExpected"}},
    {"tool_called": {"name": "look", "with": {"q": "canaryExpected"}}},
    *({"python": f"graders.py:{name}"} for name in ("raise_with_secrets", "assert_empty_answer")),
]
JUDGE_RESPONSES = {
    "score": {"reason": "canaryProse", "score": 0, "pass": False},
    "verdict": {"reason": "canaryProse", "winner": "A"},
    "recommend": {"recommendation": "canaryProse"},
    "define": {"criteria": [{"name": f"canaryProse {n}", "rubric": f"canaryRubric {n}"} for n in range(3)]},
}


def reply_with_canaries(request):
    """Reply with canaries and echo the request's credentials, as some providers do."""
    credentials = [request.headers.get(name, "").removeprefix("Bearer ") for name in ("authorization", "x-api-key")]
    echoed_credentials = " ".join(
        encode_key_variants(credential) for credential in (*credentials, request.headers.get("x-team")) if credential
    )
    if (is_locked := "x-locked" in request.headers) or "reject" in json.dumps(request.body):
        masked_key = "sk-warbler***cdef" if any(credentials) else ""
        return RawResponse(
            401 if is_locked else 400,
            {"error": {"message": f"canaryBody {echoed_credentials} {masked_key}", "code": "canaryBody"}},
        )
    if request.path == "/endpoint":
        calls = [{"name": "canaryTool", "arguments": {"q": "canaryArgument"}}]
        return RawResponse(200, {"answer": f"canaryAnswer {echoed_credentials}", "tool_calls": calls})
    if is_judge_call(request):
        purpose = request.body["response_format"]["json_schema"]["name"]
        return "canaryProse" if "garble" in request.prompt else json.dumps(JUDGE_RESPONSES[purpose])
    calls = (
        [("look", {"q": "canaryArgument"}), ("canaryTool", {})]
        if request.body.get("tools") and not request.turn
        else []
    )
    return MockReply(f"canaryAnswer {echoed_credentials}", calls, reasoning="canaryReasoning")


def build_candidates(provider):
    process_options = {"env": ["TEAM_TOKEN"], "sandbox": "none"}
    chat_options = {"system": "canarySystem", "headers": {"X-Team": "${TEAM_TOKEN}"}, "params": {"stop": "canaryParam"}}
    no_model_options = {"model": None, "price": None}
    runner = {"directory": "runner", "roles": {"coder": {"model": "openai/gpt-test"}}}
    return [
        {"id": "gpt", **chat_options},
        {"id": "claude", **chat_options, "model": "anthropic/claude-test", "stream": True},
        {"id": "locked", "headers": chat_options["headers"] | {"X-Locked": "yes"}},
        {"id": "python", "agent": "python", "function": "agent:run_agent", "env": ["TEAM_TOKEN"]},
        {"id": "command", "agent": "command", "command": ["python", "agent.py", "canaryParam"], **process_options},
        {"id": "acp", "agent": "acp", "command": ["python", "agent.py", "acp"], **process_options},
        {
            "id": "runner",
            "agent": "command",
            "command": "python {runner_dir}/agent.py runner",
            "runner": runner,
            **process_options,
        },
        {
            "id": "http",
            "agent": "http",
            "url": f"{provider.url}/endpoint",
            "headers": chat_options["headers"],
            **no_model_options,
        },
        *({"id": name, "agent": name, "sandbox": "none", **no_model_options} for name in ("oracle", "nop")),
    ]


@pytest.fixture
def canary_project(project, provider):
    provider.reply = reply_with_canaries
    project.env |= KEYS
    for name in ("agent.py", "runner/agent.py"):
        project.write(name, Path(__file__).with_name("agent.py").read_text())
    project.write("evals/graders.py", GRADERS)
    project.write("evals/rows.csv", "cell\ncanaryCell\n")
    project.write("labels.csv", "answer,label\ncanaryAnswer,pass\ncanaryAnswer garble,pass\ncanaryAnswer reject,fail\n")
    script = [{"call": {"look": {"q": "canaryArgument"}}}, {"say": "canaryAnswer"}]
    checked_options = {
        "dataset": "rows.csv",
        "tools": [{"name": "look", "description": "canaryTool", "returns": "canaryResult"}],
    }
    judged_options = {"candidates": ["gpt", "claude"], "expect": [{"judge": "canaryRubric"}]}
    project.write_suite(
        {"id": "checked", "prompt": "canaryPrompt {{ cell }}", **checked_options, "script": script, "expect": CHECKS},
        {
            "id": "broken",
            "prompt": "canaryPrompt crash reject",
            "script": [{"say": "canaryAnswer"}],
            "solution": {"shell": "echo canaryAnswer; echo canaryStderr >&2; exit 1"},
        },
        *(
            {"id": name, "prompt": f"canaryPrompt {trigger}", **judged_options}
            for name, trigger in [("a", ""), ("b", "garble")]
        ),
        candidates=build_candidates(provider),
        judge=JUDGE,
    )
    records = [
        make_log_record(
            model, f"canaryLogged {KEYS['OPENAI_API_KEY']} {trigger}", prompt="canaryPrompt", id="canaryLogged"
        )
        for model in ("mini", "a canaryLogged model")
        for trigger in ("", "garble", "reject")
    ]
    project.write("log.jsonl", to_jsonl([*records, make_log_record(error="canaryBody")]))
    criteria = [{"contains": "canaryExpected"}, {"not_contains": "canaryLogged"}, {"judge": "canaryRubric"}]
    project.write("evals/criteria.yaml", {"criteria": criteria, "judge": JUDGE})
    return project
