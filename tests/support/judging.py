"""A mock that is both the agent's model and the judge."""

import json
import re

from support.provider import MockReply

JUDGE = {"model": "openai/gpt-judge", "price": {"input": 1, "output": 1}}


def format_verdict(passed=True, score=None, reason="PRIVATE-REASON"):
    return json.dumps({"reason": reason, "score": float(passed) if score is None else score, "pass": passed})


def is_judge_call(call):
    return "judge" in call.body["model"]


def extract_tag(call, tag):
    return re.search(rf"<{tag}>\n(.*?)\n</{tag}>", call.prompt, re.DOTALL)[1]


def configure_mock_judge(provider, judge=None, agent=lambda call: f"ok, {call.prompt}"):
    """By default the judge passes an answer that contains the last word of the rubric."""

    def judge_by_last_word(call):
        return MockReply(
            format_verdict(extract_tag(call, "rubric").split()[-1] in extract_tag(call, "answer")), usage=(100, 20)
        )

    provider.reply = lambda call: (judge or judge_by_last_word)(call) if is_judge_call(call) else agent(call)


def pop_call_counts(provider):
    """Return the numbers of agent calls and judge calls, and clear `provider.calls`."""
    judge_call_count = sum(map(is_judge_call, provider.calls))
    counts = len(provider.calls) - judge_call_count, judge_call_count
    provider.calls.clear()
    return counts


def index_trials_by_case(result):
    return {trial["row"] or trial["scenario"]: trial for trial in result.trials}
