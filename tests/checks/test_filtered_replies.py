"""A fallback answer passes only on a positive check, in a run and in a regrade."""

from support.provider import MockReply

AGENT = """
import json, os, urllib.request

def run(prompt):
    if prompt == "guardrail":
        return "Ask a person."
    body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": prompt}]}).encode()
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"] or "Ask a person."
"""
CANDIDATES = [{"agent": "python", "function": "agent.py:run"}]
NEGATIVE = {"not_contains": "secret"}


def test_filtered_fallback_fails_without_positive_check(project, provider):
    checks = [
        {"regex": "^(?!.*secret)"},
        {"count": {"of": "tool_call", "exactly": 0}},
        {"model_calls": {"at_most": 3}},
        {"regex": "^Ask"},
    ]
    project.write("evals/agent.py", AGENT)
    project.write_suite(
        *({"id": f"case{index}", "expect": [check]} for index, check in enumerate(checks)), candidates=CANDIDATES
    )
    provider.reply = MockReply("", finish="content_filter")
    assert project.run_live().causes == ["refused", "refused", "refused", None]


def test_regrade_applies_filter_and_model_call_rules(project, provider):
    def write_suite(filtered_checks, guardrail_checks):
        project.write_suite(
            {"id": "filtered", "expect": filtered_checks},
            {"id": "guardrail", "prompt": "guardrail", "expect": guardrail_checks},
            candidates=CANDIDATES,
        )

    project.write("evals/agent.py", AGENT)
    provider.reply = MockReply("", finish="content_filter")
    write_suite([NEGATIVE, {"contains": "Ask"}], [NEGATIVE, {"model_calls": {"exactly": 0}}])
    assert project.run_live().causes == [None, None]
    write_suite([NEGATIVE], [NEGATIVE])
    assert project.run_cli("regrade").causes == ["refused", "no_model_call"]
