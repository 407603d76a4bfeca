"""Error attribution and cost when a custom agent times out, retries or continues after a provider error."""

import signal

import pytest
from support.project import API_KEY, wait_until
from support.provider import HANG, MockReply, RawResponse

AGENT_SOURCE = """
    import json, os, sys, urllib.request

    def post(text, path="/chat/completions", timeout=60, **fields):
        history = {"messages": [{"role": "user", "content": text}]} if "chat" in path else {"input": text}
        body = json.dumps({"model": "gpt-test", **history, **fields}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, body, headers)
        return urllib.request.urlopen(request, timeout=timeout).read().decode()

    def try_post(*arguments, **fields):
        try:
            return post(*arguments, **fields)
        except OSError as error:
            return f"ok, despite {error} {getattr(error, 'read', str)()}"

    def embed(text):
        return try_post(text, "/embeddings", model="text-embedding-3-small")

    def run(prompt):
        return eval(prompt)

    if __name__ == "__main__":
        print(run(sys.stdin.read()))
"""
COMMAND_CANDIDATE = {"id": "command", "agent": "command", "command": ["python", "agent.py"], "sandbox": "none"}
PYTHON_CANDIDATE = {"id": "python", "agent": "python", "function": "agent:run"}
REPLIES = {
    "hang": HANG,
    "down": RawResponse(500, headers={"x-should-retry": "false"}),
    "busy": RawResponse(429, headers={"retry-after": "30"}),
    "bad": RawResponse(400),
    "incomplete": MockReply(finish="max_output_tokens", usage=(0, 16)),
    "tool": MockReply(calls=[("refund", {"order": 17})]),
}


@pytest.fixture(autouse=True)
def _install_agent(project, provider):
    project.write("agent.py", AGENT_SOURCE)
    provider.reply = lambda call: REPLIES.get(call.prompt, "ok")


def build_scenarios(**prompts):
    return [{"id": name, "prompt": prompt} for name, prompt in prompts.items()]


def get_field_by_scenario(result, field="cause"):
    return {trial["scenario"]: trial[field] for trial in result.trials}


@pytest.mark.parametrize("candidate", [COMMAND_CANDIDATE, PYTHON_CANDIDATE], ids=["command", "python"])
def test_client_timeout_on_stalled_provider_is_not_scored(project, candidate):
    scenarios = build_scenarios(
        crashed="post('hang', timeout=1.5)",
        swallowed="try_post('hang', timeout=1.5)",
        limited="post('busy', timeout=1.5)",
        recovered="try_post('hang', timeout=1.5) + post('again')",
    )
    project.write_suite(*scenarios, candidates=[candidate])
    stalled = dict.fromkeys(["crashed", "swallowed", "limited"], "provider_stalled")
    assert get_field_by_scenario(project.run_live()) == {**stalled, "recovered": None}


def test_answer_after_provider_error_is_scored_only_if_provider_recovered(project):
    scenarios = build_scenarios(
        swallowed="try_post('down')",
        embedding="embed('down') + post('x')",
        embedding_again="embed('down') + embed('x') + post('x')",
        embedding_rejected="embed('bad') + post('x')",
        incomplete="post('incomplete', '/responses') + 'ok'",
    )
    failed_twice = {"id": "twice", "prompt": "try_post('down') + try_post('down')"}
    retried = {"id": "retried", "prompt": "post('tool') + post('tool')"}
    retried["expect"] = [{"tool_called": {"name": "refund", "times": 1}}]
    project.write_suite(*scenarios, failed_twice, retried, candidates=[PYTHON_CANDIDATE], publish=["answers"])
    result = project.run_live()
    causes = {name: cause for name, cause in get_field_by_scenario(result).items() if cause}
    assert causes == {"swallowed": "outage", "embedding": "outage", "twice": "outage", "incomplete": "truncated"}
    trials = {trial["scenario"]: trial for trial in result.trials}
    first, _, second = trials["twice"]["published_answer"].partition("Error 402")
    assert "Error 502" in first and second
    assert trials["incomplete"]["cost_usd"] == pytest.approx(16e-6)


def test_output_limit_is_sent_only_in_field_that_server_supports(project, provider):
    provider.reply = lambda call: MockReply("ok", usage=(1, call.body.get("max_tokens", 100_000)))
    candidates = [PYTHON_CANDIDATE | {"model": "openai/compatible"}, COMMAND_CANDIDATE | {"params": {"max_tokens": 7}}]
    scenarios = [
        {"id": "older", "prompt": "post('x', model='compatible', max_completion_tokens=9)", "candidates": ["python"]},
        {"id": "params", "prompt": "post('x', max_completion_tokens=9)", "candidates": ["command"]},
    ]
    project.write_suite(*scenarios, candidates=candidates)
    result = project.run_live("--max-cost", 0.01)
    assert get_field_by_scenario(result, "cost_usd") == pytest.approx({"older": 10e-6, "params": 8e-6})
    assert not any("max_completion_tokens" in call.body for call in provider.calls)


def test_api_key_echoed_in_401_is_redacted_for_agent_and_in_files(project, provider):
    provider.reply = RawResponse(401, {"error": {"message": f"Incorrect API key: {API_KEY}"}})
    project.write_suite(*build_scenarios(echo="try_post('x')"), candidates=[COMMAND_CANDIDATE], publish=["answers"])
    result = project.run_live()
    assert result.causes == ["unqualified"] and "Incorrect API key: [key]" in result.trial["published_answer"]
    assert API_KEY not in result.output
    assert not [path for path in project.root.rglob("*") if path.is_file() and API_KEY.encode() in path.read_bytes()]


def test_interrupt_cancels_wait_for_abandoned_call(project, provider):
    project.write_suite(
        *build_scenarios(abandoned="try_post('hang', timeout=1) + str(open('abandoned', 'w'))"),
        candidates=[PYTHON_CANDIDATE],
    )
    process = project.start("run", "--lane", "live")
    wait_until((project.root / "abandoned").exists)
    process.send_signal(signal.SIGINT)
    result = project.wait_for_exit(process)
    assert (result.exit_code, result.trial["cause"], result.trial["cost_usd"]) == (130, "cancelled", None)
