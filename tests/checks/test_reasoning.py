"""Inline reasoning is never graded, stored or published, except that negative checks read a custom agent's output."""

from hypothesis import given
from hypothesis import strategies as st
from support.judging import JUDGE, configure_mock_judge, extract_tag, index_trials_by_case, is_judge_call
from support.logs import index_cohorts, make_log_record, run_sample, to_jsonl
from support.provider import MockReply
from support.stores import read_store_bytes

from evallanes.parsing.reasoning import strip_reasoning

REASONING = "PRIVATE Oslo or Bergen?"
TEMPLATES = [
    "<think>%s</think>Bergen",
    "\n<think>\n%s\n</think>\n\nBergen",
    "%s</think>Bergen",
    "%s </think> Bergen",
    "%s\r\n</think>\r\n\r\nBergen",
    "<thinking>%s</thinking>\nBergen",
    "<THINK>%s</THINK>Bergen",
    "<thought>%s</thought>Bergen",
    "<reasoning>%s</reasoning>Bergen",
    "[THINK]%s[/THINK]Bergen",
    "◁think▷%s◁/think▷Bergen",
    "<seed:think>%s<seed:cot_budget_reflect>9 left</seed:cot_budget_reflect></seed:think>Bergen",
    "<|channel>thought\n%s<channel|>Bergen",
    "<|channel|>analysis<|message|>%s<|end|><|start|>assistant<|channel|>final<|message|>Bergen<|return|>",
    "<|start|>assistant<|channel|>analysis<|message|>%s<|end|><|channel|>final <|constrain|>json<|message|>Bergen",
    "%s<|end|><|start|>assistant<|channel|>final<|message|>Bergen",
    "analysis%sassistantfinalBergen",
    "<think></think>\n<think>%s</think>\n<thinking>More.</thinking>Bergen",
    "<think>First.</think>%s</think>Bergen",
    "<think>I close with `</think>`. %s</think>Bergen",
    "<think>%s\n```python\nx = 1\n</think>\nBergen",
    "%s I use <think> here.\n</think>\nBergen",
    "\ufeff<think>%s</think>Bergen",
]
MENTIONS = [
    "Wrap it in <think> and </think>.",
    "R1 writes <think>like this</think> first.",
    "The tag `</think>` ends it.",
    "Use `text.split('</think>')[1]` to get it.",
    'Split on "</think>" first.',
    "Reasoning ends at </think> in that model.",
    "The closing tag is </think>",
    "</think> is the closing tag.",
    "<think> is the opening tag.",
    "<think> and </think> enclose it.",
    "Example:\n```\n<think>\nplan\n</think>\nanswer\n```",
    "Example:\n~~~\nplan\n</think>\n~~~\n",
    "Example:\n<think>\nplan\n</think>\nanswer",
    '{"output": "plan</think>answer"}',
    "Harmony has <|channel|>final<|message|> in it.",
    "analysis of the assistantfinal marker",
    "  An answer with no tag.\n",
]
CUSTOM_AGENT = """
    def run(prompt):
        return "<think>PRIVATE Oslo or Bergen?</think>Bergen"
"""
CUSTOM_CANDIDATE = {"agent": "python", "function": "agent.py:run", "model": None, "price": None}


def find_files_with_reasoning(project):
    """Return the names of the store and report files that contain `REASONING`."""
    files = (path for path in (project.root / ".evallanes").rglob("*") if path.is_file())
    contents = [(path.name, path.read_bytes()) for path in files] + [("transcripts", read_store_bytes(project))]
    return [name for name, content in contents if REASONING.encode() in content]


def test_every_reasoning_format_is_stripped():
    assert {template: strip_reasoning(template % REASONING) for template in TEMPLATES} == dict.fromkeys(
        TEMPLATES, "Bergen"
    )


def test_tag_mentions_are_preserved():
    assert [strip_reasoning(text) for text in MENTIONS] == MENTIONS
    answers = [text.lstrip() for text in MENTIONS]
    assert [strip_reasoning(f"<think>Plan.</think>\n\n{text}") for text in answers] == answers


def test_unclosed_and_interleaved_reasoning_is_stripped_and_indentation_is_preserved():
    assert strip_reasoning("<think>Oslo, or") == strip_reasoning("<|channel|>analysis<|message|>Oslo") == ""
    assert strip_reasoning("<think>a</think>One.\n<think>b</think>\nTwo.") == "One.\nTwo."
    assert strip_reasoning("<think>a</think>One. <think>b</think>Two.<think>c") == "One. Two."
    assert strip_reasoning("<think>a</think>\n\n    return 1\n") == "    return 1\n"
    assert strip_reasoning('It is "Oslo."</think>"Bergen"') == '"Bergen"'


@given(st.text(alphabet="ab .\n`'\"(", max_size=30), st.text(alphabet="ab .\n`'\"),", max_size=30))
def test_leading_block_is_removed_regardless_of_text_around_closing_tag(reasoning, answer):
    assert strip_reasoning(f"<think>X{reasoning}</think>{answer}").strip() == answer.strip()


def test_chat_agent_reasoning_is_never_graded_stored_or_published(project, provider):
    tool = {"name": "look_up", "parameters": {}, "returns": "done"}
    positive = [{"equals": "Bergen"}, {"not_contains": "Oslo"}, {"no_events": {"message": "Oslo"}}]
    project.write_suite(
        {"id": "answer", "tools": [tool], "expect": [*positive, {"judge": "Says Bergen"}]},
        {"id": "reasoning", "expect": [{"contains": "Oslo"}]},
        {"id": "unclosed", "prompt": "unclosed", "expect": [{"not_contains": "sorry"}]},
        judge=JUDGE,
        publish=["answers"],
    )

    def build_reply(call):
        if call.body.get("tools") and not call.turn:
            return MockReply(f"<think>{REASONING}</think>", calls=[("look_up", {})])
        return f"<think>{REASONING}" if call.prompt == "unclosed" else f"{REASONING}</think>Bergen"

    configure_mock_judge(provider, agent=build_reply)
    trials = index_trials_by_case(project.run_live())
    assert {name: (trial["cause"], trial["published_answer"]) for name, trial in trials.items()} == {
        "answer": (None, "Bergen"),
        "reasoning": ("check_failed", "Bergen"),
        "unclosed": ("no_answer", ""),
    }
    assert "mapped" in trials["reasoning"]["trace"]["dispositions"]
    assert find_files_with_reasoning(project) == []
    assert [extract_tag(call, "answer") for call in provider.calls if is_judge_call(call)] == ["Bergen"]
    (follow_up,) = (call for call in provider.calls if call.turn)
    assert follow_up.history[1]["content"] == f"<think>{REASONING}</think>"


def test_negative_checks_apply_to_custom_agent_reasoning_in_run_and_regrade(project):
    project.write("evals/agent.py", CUSTOM_AGENT)
    project.write("evals/graders.py", "def omits_oslo(raw_answer):\n    return 'Oslo' not in raw_answer\n")
    checks = {
        "equals": ({"equals": "Bergen"}, None),
        "contains": ({"contains": "Oslo"}, "absent"),
        "absent": ({"not_contains": "Paris"}, None),
        "not-contains": ({"not_contains": "Oslo"}, "present_in_reasoning"),
        "no-events": ({"no_events": {"message": "Oslo"}}, "present_in_reasoning"),
        "count": ({"count": {"of": {"reply": "Oslo"}, "exactly": 0}}, "present_in_reasoning"),
        "regex": ({"regex": "(?s)^(?!.*Oslo)"}, "present_in_reasoning"),
        "python": ({"python": "graders.py:omits_oslo"}, "rejected"),
        "edited": ({"not_contains": "Rome"}, None),
    }

    def run_checks(*command):
        scenarios = ({"id": name, "expect": [check]} for name, (check, _) in checks.items())
        project.write_suite(*scenarios, candidates=[CUSTOM_CANDIDATE], publish=["answers"])
        return {
            name: trial["checks"][0]["miss"] for name, trial in index_trials_by_case(project.run_cli(*command)).items()
        }

    expected = {name: failure_code for name, (_, failure_code) in checks.items()}
    assert run_checks("run") == expected
    checks["edited"] = {"not_contains": "Oslo"}, None
    assert run_checks("regrade") == expected | {"edited": "reasoning_not_stored", "python": "grader_error"}
    assert find_files_with_reasoning(project) == []


def test_python_scenario_receives_answer_and_raw_reply(project):
    project.write("evals/agent.py", CUSTOM_AGENT)
    candidate = {"id": "custom", "agent": "python", "function": "agent.py:run"}
    project.write("evals/candidates.yaml", {"candidates": [candidate]})
    project.write(
        "evals/test_city.py",
        """
        import pytest

        @pytest.mark.eval_scenario
        def test_city(eval_agent):
            assert eval_agent.say("Which city?") == "Bergen"
            assert "Oslo" not in str(eval_agent.events) and "Oslo" in eval_agent.raw_reply
        """,
    )
    assert project.run_pytest("--eval-lane", "deterministic", "evals/test_city.py").outcomes == ["pass"]


def test_sampling_strips_reasoning_and_normalizes_text(project):
    project.write("log.jsonl", to_jsonl([make_log_record("mini", f"<think>{REASONING}</think>I can\u2019t say.")]))
    criteria = [
        {"id": "reasoning", "contains": "Oslo"},
        {"id": "normalized", "not_contains": "I can't"},
        {"id": "exact", "not_contains": "I can't", "exact": True},
    ]
    project.write("criteria.yaml", {"criteria": criteria})
    results = index_cohorts(run_sample(project, "log.jsonl", "--criteria", "criteria.yaml"))["mini"]["criteria"]
    assert {name: result["passed"] for name, result in results.items()} == {"reasoning": 0, "normalized": 0, "exact": 1}
