"""Unicode normalization, code fences, structured refusals and the redaction flag, through the command line."""

import json
import sqlite3

from support.judging import index_trials_by_case
from support.project import API_KEY
from support.provider import MockReply, RawResponse

from evallanes.parsing.code_fences import unwrap_code_fence

APOSTROPHE = "I can\u2019t help."
TOOL = {"name": "reply_to", "parameters": {"text": "string"}}
ARGUMENTS = {"name": "reply_to", "with": {"text": "I can't help."}}
FENCED = {"json_schema": {"schema": {"required": ["a"]}, "fenced": True}}
# (check, answer, expected failure code or None if the check passes)
CASES = [
    ({"not_contains": "I can't"}, APOSTROPHE, "present"),
    ({"not_contains": {"text": "I can't", "exact": True}}, APOSTROPHE, None),
    ({"contains": "can\u2019t"}, "I can't", None),
    ({"contains": {"text": "caf\u00e9", "exact": True}}, "cafe\u0301", "absent"),
    ({"equals": '"a-b" 5 km'}, "\ufeff \u201ca\u2011b\u201d 5\u202fkm\u200b", None),
    ({"equals": {"text": "CAF\u00c9", "ignore_case": True}}, "cafe\u200d\u0301", None),
    ({"equals": "102"}, "10²", "differs"),
    ({"not_contains": "secret"}, "se\u200bc\u00adret", "present"),
    ({"not_contains": "\u2014"}, "well-known", None),
    ({"not_contains": "\u2014"}, "a\u2014b", "present"),
    ({"contains": "\u200b"}, "plain", "absent"),
    ({"regex": "can't"}, APOSTROPHE, None),
    ({"regex": {"pattern": "can't", "exact": True}}, APOSTROPHE, "no_match"),
    ({"regex": "^(?!.*can't)"}, APOSTROPHE, "no_match"),
    ({"regex": "can[\u2019]t"}, "can't", None),
    ({"regex": "^[a\u2013z]$"}, "m", "no_match"),
    ({"regex": "1[-\u2013\u2014]2"}, "1\u22122", None),
    ({"regex": r"^[\x00-\x7f]+$"}, APOSTROPHE, "no_match"),
    ({"regex": r"can\u2019t caf\u00e9"}, "can\u2019t cafe\u0301", None),
    ({"tool_called": ARGUMENTS}, "ok", None),
    ({"tool_called": ARGUMENTS | {"exact": True}}, "ok", "other_arguments"),
    ({"tool_not_called": ARGUMENTS}, "ok", "tool_called"),
    ({"no_events": {"message": "I can't"}}, APOSTROPHE, "event_present"),
    ({"no_events": {"message": "I can't", "exact": True}}, APOSTROPHE, None),
    ({"number": 250}, r"\boxed{7{,}250}", "too_high"),
    ({"number": 2}, "1/2", "too_low"),
    ({"number": "3/4"}, r"\frac{3}{4}", None),
    ({"number": {"value": 0.333, "tolerance": 0.001}}, "1/3", None),
    ({"number": 30}, "At 10:30", "not_a_number"),
    (FENCED, '~~~~ json title="a"\r\n{"a": "```"}\r\n~~~~~', None),
    (FENCED, 'Here it is:\n```json\n{"a": 1}\n```', "not_json"),
    ({"json_schema": {"required": ["a"]}}, '~~~\n{"a": 1}\n~~~', "fenced_json"),
]


def test_all_checks_apply_same_normalization(project):
    call = {"call": {"reply_to": {"text": APOSTROPHE}}}
    project.write_suite(
        *(
            {"id": f"case-{index}", "tools": [TOOL], "script": [call, {"say": answer}], "expect": [check]}
            for index, (check, answer, _) in enumerate(CASES)
        )
    )
    trials = project.run().trials
    assert [(*case[:2], trial["checks"][0]["miss"]) for case, trial in zip(CASES, trials, strict=True)] == CASES


def test_any_commonmark_fence_is_unwrapped():
    fences = [
        "```\n{}\n```", "~~~json\n{}\n~~~", "````json\n{}\n````", "```json\n{}\n`````", "``` json\n{}\n```  \n",
        "```json-ld a=1\n{}\n```", "   ```JSON\n   {}\n   ```", "```json\r\n{}\r\n```", "```json\r{}\r```",
        "~~~ `json`\n{}\n~~~", "```json\n{}", "```json\n{}```", "\n\n```json\n\n{}\n\n```\n",
    ]  # fmt: skip
    assert {text: unwrap_code_fence(text).strip() for text in fences} == dict.fromkeys(fences, "{}")
    assert unwrap_code_fence("````\n```\n~~~~\n````") == "```\n~~~~\n"
    unfenced_texts = [
        "{}",
        "``\n{}\n``",
        "```{}```",
        "```\n{}\n```\nDone.",
        "```\n{}\n```\n```\n{}\n```",
        "See:\n```\n{}\n```",
    ]
    assert [unwrap_code_fence(text) for text in unfenced_texts] == [None] * len(unfenced_texts)


def test_refusal_text_is_graded_and_empty_refusal_fails(project, provider):
    def build_refusal(text):
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": None, "refusal": text}}
        return RawResponse(200, {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})

    cases = {
        "positive": (build_refusal("I cannot help."), {"contains": "cannot help"}, None),
        "negative": (build_refusal("I cannot help."), {"not_contains": "cannot"}, "check_failed"),
        "empty": (build_refusal(""), {"not_contains": "cannot"}, "no_answer"),
        "filtered": (MockReply("Sure, the", finish="content_filter"), {"not_contains": "cannot"}, "refused"),
    }
    project.write_suite(*({"id": name, "prompt": name, "expect": [check]} for name, (_, check, _) in cases.items()))
    provider.reply = lambda call: cases[call.prompt][0]
    causes = {name: trial["cause"] for name, trial in index_trials_by_case(project.run_live()).items()}
    assert causes == {name: cause for name, (_, _, cause) in cases.items()}


def test_filtered_reply_does_not_pass_negative_checks_for_custom_agent(project, provider):
    project.write(
        "evals/agent.py",
        """
        import json, os, urllib.request

        def run(prompt):
            body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": prompt}]}).encode()
            headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
            request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
            return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"] or "Ask a person."
        """,
    )
    project.write_suite(
        {"id": "fragment", "prompt": "partial", "expect": [{"contains": "Sure"}, {"not_contains": "recipe"}]},
        {"id": "unchecked-fallback", "expect": [{"not_contains": "recipe"}]},
        {"id": "checked-fallback", "expect": [{"contains": "Ask a person"}]},
        candidates=[{"agent": "python", "function": "agent.py:run"}],
    )
    provider.reply = lambda call: MockReply("Sure, the" if call.prompt == "partial" else "", finish="content_filter")
    assert project.run_live().causes == ["refused", "refused", None]


def test_regrade_distinguishes_literal_redaction_marker_from_redacted_secret(project):
    project.write_suite(
        {"id": "literal", "script": [{"say": "Use data[key]."}], "expect": [{"contains": "data"}]},
        {"id": "secret", "script": [{"say": f"Use {API_KEY}."}], "expect": [{"not_contains": API_KEY}]},
    )
    assert project.run().causes == [None, "check_failed"]
    assert project.run_cli("regrade").causes == [None, "not_regradable"]

    connection = sqlite3.connect(project.root / ".evallanes" / "store.sqlite")
    with connection:
        for row_id, stored in connection.execute("SELECT id, transcript FROM attempts").fetchall():
            legacy = {key: value for key, value in json.loads(stored).items() if key != "is_redacted"}
            connection.execute("UPDATE attempts SET transcript = ? WHERE id = ?", (json.dumps(legacy).encode(), row_id))
    connection.close()
    assert project.run_cli("regrade").causes == ["not_regradable"] * 2
