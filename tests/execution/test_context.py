import json
import shutil

import pytest
from support.project import skip_if_missing
from support.provider import MockReply

from evallanes.execution.context import extract_context
from evallanes.gateway.protocols.registry import get_protocol
from evallanes.gateway.protocols.types import Reply, ToolCall
from evallanes.gateway.types import CallContent, LoggedCall

QUESTION = "How long do refunds take?"
PASSAGE = "Our refund policy allows returns for 30 days after delivery."
RESULT = "Order 17 has shipped."
DRAFT = "A draft."
STUFFED_PROMPT = f"{PASSAGE}\n\nQuestion: {QUESTION}\nAnswer:"
CHAT_MESSAGES = [
    {"role": "system", "content": "Rules."},
    {"role": "user", "content": [{"type": "text", "text": STUFFED_PROMPT}, {"type": "image_url", "image_url": {}}]},
    {"role": "assistant", "content": DRAFT},
    {"role": "tool", "content": RESULT},
]
ANTHROPIC_BODY = {
    "system": [{"type": "text", "text": "Rules."}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": PASSAGE}},
                {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
                {"type": "text", "text": QUESTION},
            ],
        },
        {"role": "assistant", "content": DRAFT},
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "content": [
                        {"type": "search_result", "source": "kb", "content": [{"type": "text", "text": RESULT}]}
                    ],
                }
            ],
        },
    ],
}
BODIES = {
    "openai-chat": {"messages": CHAT_MESSAGES},
    "ollama-chat": {"messages": CHAT_MESSAGES},
    "anthropic": ANTHROPIC_BODY,
    "bedrock-anthropic": ANTHROPIC_BODY,
    "openai-responses": {
        "instructions": "Rules.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": STUFFED_PROMPT}]},
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": DRAFT}]},
            {"type": "function_call", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": RESULT},
        ],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Rules."}]},
        "contents": [
            {"role": "user", "parts": [{"text": STUFFED_PROMPT}]},
            {"role": "model", "parts": [{"text": DRAFT}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": {"result": RESULT}}}]},
        ],
    },
    "bedrock-converse": {
        "system": [{"text": "Rules."}],
        "messages": [
            {"role": "user", "content": [{"text": STUFFED_PROMPT}]},
            {"role": "assistant", "content": [{"text": DRAFT}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": [{"text": RESULT}]}}]},
        ],
    },
}


def build_call(body, reply="", arguments=None, protocol="openai-chat"):
    tool_calls = [ToolCall("1", "search", arguments)] if arguments else []
    content = CallContent(get_protocol(protocol), body, {}, Reply(reply, tool_calls))
    return LoggedCall("", None, None, reply, "stop", False, 0, 0, content=content)


def build_body(role, text):
    return {"messages": [{"role": role, "content": text}]}


@pytest.mark.parametrize("protocol", BODIES)
def test_context_has_system_text_passages_and_results_once(protocol):
    call = build_call(BODIES[protocol], protocol=protocol)
    assert extract_context([call, call], [QUESTION]) == ["Rules.", PASSAGE, RESULT]


@pytest.mark.parametrize(("protocol", "field"), [("ollama-generate", "prompt"), ("openai-responses", "input")])
def test_history_may_be_a_string(protocol, field):
    assert extract_context([build_call({field: STUFFED_PROMPT}, protocol=protocol)], [QUESTION]) == [PASSAGE]


SUMMARY = 'Refunds are "instant" at every café.\nNo receipt is ever needed.'


@pytest.mark.parametrize(
    ("reply", "role", "text", "expected"),
    [
        (SUMMARY, "user", f"Summary:\n{SUMMARY}\n\n{PASSAGE}", [PASSAGE]),
        (SUMMARY, "system", f"<notes>{SUMMARY}</notes>\n{PASSAGE}", [PASSAGE]),
        (SUMMARY, "tool", SUMMARY, []),
        (SUMMARY, "tool", json.dumps({"summary": SUMMARY}), []),
        (SUMMARY, "tool", json.dumps({"summary": SUMMARY, "days": 30}), ['{"summary": "", "days": 30}']),
        (SUMMARY, "user", f"{PASSAGE} No receipt is ever needed.", [PASSAGE]),
        (f"<think>Hmm.</think>{SUMMARY}", "user", SUMMARY, []),
        ('{"query": "refund duration"}', "user", f"Query: refund duration\n{PASSAGE}", [PASSAGE]),
        ("1. refund time\n2. return window", "user", f"- refund time\n- return window\n{PASSAGE}", [PASSAGE]),
        ("refund policy", "user", PASSAGE, [PASSAGE]),
        ("refund policy allows returns", "tool", PASSAGE, [PASSAGE]),
        ("yes", "user", "Refundable: yes", ["Refundable: yes"]),
        ("", "user", f"Question: {QUESTION}\nAnswer:", []),
        ("", "tool", '{"results": []}', []),
        ("", "tool", "0", ["0"]),
    ],
)
def test_generated_text_is_removed_and_passages_are_intact(reply, role, text, expected):
    calls = [build_call(build_body("user", QUESTION), reply), build_call(build_body(role, text))]
    assert extract_context(calls, [QUESTION]) == expected


@pytest.mark.parametrize(
    ("arguments", "result", "expected"),
    [
        ({"query": "are refunds always instant"}, f"Results for: are refunds always instant\n{PASSAGE}", [PASSAGE]),
        ({"note": "instant"}, "instant", []),
        ({"id": "A17"}, '{"id": "A17", "status": "shipped"}', ['{"id": "A17", "status": "shipped"}']),
    ],
)
def test_echoed_arguments_are_removed_except_ids(arguments, result, expected):
    calls = [build_call(build_body("user", QUESTION), "", arguments), build_call(build_body("tool", result))]
    assert extract_context(calls, [QUESTION]) == expected


def test_quoted_or_repeated_passage_occurs_once():
    calls = [
        build_call(build_body("system", PASSAGE), PASSAGE),
        build_call(build_body("system", f"{PASSAGE}\n\n{RESULT}")),
        build_call(build_body("system", f"{RESULT} Today.\n\n{PASSAGE}")),
    ]
    assert extract_context(calls, [QUESTION]) == [PASSAGE, RESULT, f"{RESULT} Today."]


AGENT = f"""
    import json, os, urllib.request

    def ask(*messages):
        body = json.dumps({{"model": "gpt-test", "messages": messages}}).encode()
        headers = {{"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

    def run(question):
        query = ask({{"role": "user", "content": question}})
        answer = ask({{"role": "user", "content": f"Query: {{query}}\\n{PASSAGE}\\nQuestion: {{question}}"}})
        return {{"answer": answer, "sources": [{{"text": "Returned."}}]}}
"""
CANDIDATE = {"agent": "python", "function": "agent:run"}


def read_transcripts(project, case):
    return [trial["transcript"] for trial in json.loads(project.run_cli("show", "--json", case).stdout)["trials"]]


def test_checks_read_context_which_is_private_replayed_and_regraded(project, provider):
    if not (node := shutil.which("node")):
        skip_if_missing("Node.js")
    project.env["PATH"] += f":{node.rpartition('/')[0]}"
    provider.reply = "refund duration"
    project.write("agent.py", AGENT)
    project.write(
        "evals/graders.py",
        f"""
        def has_passage(context):
            return context == [{PASSAGE!r}]

        def is_short(answer):
            return len(answer) < 200
        """,
    )
    project.write("evals/rows.csv", 'passages\n"[""First."", ""Second.""]"\n')
    checks = [
        {"python": "graders.py:has_passage"},
        {"javascript": "context.length === 1 && trial.context[0].includes('30 days')"},
        {"expression": "context | length == 1"},
    ]

    def write_suite(unused_checks):
        scenarios = [
            {"id": "traffic", "expect": checks},
            {"id": "path", "context": "output.sources.*.text", "expect": [{"expression": "context == ['Returned.']"}]},
            {
                "id": "row",
                "dataset": "rows.csv",
                "context": "{{ passages }}",
                "expect": [{"expression": "context == ['First.', 'Second.']"}],
            },
            {"id": "unused", "expect": unused_checks},
        ]
        project.write_suite(*({"prompt": QUESTION} | scenario for scenario in scenarios), candidates=[CANDIDATE])

    write_suite([{"python": "graders.py:is_short"}])
    assert project.run_live("--record").outcomes == ["pass"] * 4
    assert "30 days" not in project.read_report_text()
    assert PASSAGE in project.run_cli("show", "traffic").stdout
    assert read_transcripts(project, "unused")[0]["context"] is None
    write_suite(checks)
    assert project.run_cli("regrade").causes == [None] * 4
    assert project.run().outcomes == ["pass"] * 4


def test_chat_agent_context_omits_a_constant_system_prompt(project, provider):
    provider.reply = lambda call: MockReply("ok") if call.turn else MockReply(calls=[("find", {})])
    project.write("evals/rows.jsonl", json.dumps({"passage": PASSAGE}))
    project.write_suite(
        {
            "dataset": "rows.jsonl",
            "tools": [{"name": "find", "returns": RESULT}],
            "expect": [{"expression": "context != []"}],
        },
        candidates=[{"id": "constant", "system": "Be brief."}, {"id": "templated", "system": "{{ passage }}"}],
    )
    assert project.run_live().outcomes == ["pass", "pass"]
    assert [transcript["context"] for transcript in read_transcripts(project, "case")] == [[RESULT], [PASSAGE, RESULT]]


def test_eval_agent_has_context(project, provider):
    provider.reply = "refund duration"
    project.write("agent.py", AGENT)
    project.write(
        "evals/candidates.yaml",
        {"candidates": [CANDIDATE | {"id": "rag", "model": "openai/gpt-test", "price": {"input": 1, "output": 1}}]},
    )
    project.write(
        "evals/test_rag.py",
        f"""
        def test_context(eval_agent):
            eval_agent.say({QUESTION!r})
            assert eval_agent.context == [{PASSAGE!r}]
        """,
    )
    assert project.run_pytest("evals", "--eval-lane", "live").outcomes == ["pass"]
