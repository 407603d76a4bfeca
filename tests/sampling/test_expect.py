import json

import pytest
from support.logs import index_cohorts, make_log_record, run_sample, to_jsonl
from support.provider import RawResponse

from evallanes.sampling.logs.conversation import find_reply_calls, parse_request

JUDGE = {"model": "openai/judge", "price": {"input": 1, "output": 1}}
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"order": 17}'}}
FAITHFUL_VERDICT = {"segment_1": [{"claim": "It is in Paris.", "supported": True}]}
HISTORY = [
    {"role": "user", "content": "Where is it?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "In Paris."},
]


def summarize_criteria(record):
    criteria = index_cohorts(record)["mini"]["criteria"]
    return {name: (result["passed"], result["total"], result["unscored"]) for name, result in criteria.items()}


def test_checks_are_evaluated_only_where_the_log_has_their_data(project):
    reply = {"role": "assistant", "content": '{"city": "Paris"}'}
    records = [
        make_log_record(reply=reply, prompt=HISTORY, latency_ms=900, cost=0.5, gold="Paris"),
        make_log_record(reply="CANARY"),
        make_log_record(reply={"role": "assistant", "tool_calls": [CALL]}),
        make_log_record(reply="", status=500),
    ]
    project.write("log.jsonl", to_jsonl(records))
    project.write(
        "evals/graders.py",
        """
        def is_short(answer):
            return 0.75 if len(answer) < 10 else 0.25
        def has_no_secret(context):
            return all("secret" not in text for text in context)
        def raise_error(answer):
            raise ValueError(answer)
        """,
    )
    project.write(
        "evals/criteria.yaml",
        """
        criteria:
          - {id: city, json: {city: Paris}}
        expect:
          - not: {contains: CANARY}
          - tool_called: {name: find, with: {order: 17}}
          - tool_not_called: refund
          - max_seconds: 1
          - max_cost_usd: 0.1
          - expression: output.city == row.gold
          - {python: {function: "graders.py:is_short", threshold: 0.5}, metric: brevity}
          - {id: context, python: "graders.py:has_no_secret"}
          - {id: broken, not: {python: "graders.py:raise_error"}}
        """,
    )
    record = run_sample(project, "log.jsonl", env={"CI": "1"})
    assert summarize_criteria(record) == {
        "city": (1, 3, {"not_applicable": 1}),
        "not contains": (1, 2, {"not_applicable": 2}),
        "tool_called": (2, 2, {"no_tool_calls": 1, "not_applicable": 1}),
        "tool_not_called": (2, 2, {"no_tool_calls": 1, "not_applicable": 1}),
        "max_seconds": (1, 1, {"no_latency": 2, "not_applicable": 1}),
        "max_cost_usd": (0, 1, {"no_cost": 2, "not_applicable": 1}),
        "expression": (1, 1, {"no_field": 2, "not_applicable": 1}),
        "brevity": (1, 3, {"not_applicable": 1}),
        "context": (1, 1, {"no_context": 2, "not_applicable": 1}),
        "broken": (0, 0, {"grader_error": 3, "not_applicable": 1}),
    }
    (metric,) = record["metrics"]
    assert (metric["name"], metric["count"], metric["mean"]) == ("brevity", 3, pytest.approx(1 / 3))
    assert metric["low"] < metric["mean"] < metric["high"]
    assert "CANARY" not in project.read_report_text() and "0.333 (" in project.read_report_text()


def test_checks_that_cannot_grade_a_log_are_rejected_before_any_spend(project, provider):
    project.write("log.jsonl", to_jsonl([make_log_record()]))
    checks = ["command: make", "state: {a: 1}", "expression: state.done", "classification: a", "contians: a"]
    project.write("evals/criteria.yaml", "expect:\n" + "".join(f"- {check}\n" for check in [*checks, "judge: Polite."]))
    result = project.run_cli("sample", "log.jsonl")
    locations = [line.partition(": ")[0] for line in result.stderr.splitlines()[:-1]]
    assert locations == [f"evals/criteria.yaml:{line}" for line in range(2, 8)]
    assert (result.exit_code, provider.calls) == (2, [])


def make_span(trace_id, start_seconds, attributes):
    start = (1_800_000_000 + start_seconds) * 10**9
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    span = {"traceId": trace_id, "spanId": f"s{start_seconds}", "startTimeUnixNano": start, "attributes": pairs}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span | {"endTimeUnixNano": start + 1}]}]}]}


def test_judges_receive_the_context_that_the_trace_retrieved_before_the_call(project, provider):
    call = {
        "gen_ai.request.model": "mini",
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Where?"}]}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Paris."}]}]),
    }
    retriever = {"openinference.span.kind": "RETRIEVER"}
    spans = [
        make_span("a", 2, call),
        make_span("b", 5, call),
        make_span("a", 1, retriever | {"retrieval.documents.0.document.content": "EARLIER passage"}),
        make_span("a", 3, retriever | {"retrieval.documents.0.document.content": "LATER passage"}),
    ]
    project.write("log.jsonl", to_jsonl(spans))
    checks = [{"faithfulness": {"threshold": 0.8}}, {"not": {"judge": "It is rude."}, "metric": "politeness"}]
    project.write("evals/criteria.yaml", {"expect": checks, "judge": JUDGE})
    provider.reply = lambda call: json.dumps(
        {"reason": "r", "score": 0.25, "pass": False} if "It is rude." in call.prompt else FAITHFUL_VERDICT
    )
    record = run_sample(project, "log.jsonl")
    assert summarize_criteria(record) == {"faithfulness": (1, 1, {"no_context": 1}), "politeness": (2, 2, {})}
    assert (record["exit_code"], len(provider.calls)) == (3, 3)
    assert {metric["name"]: metric["mean"] for metric in record["metrics"]} == {"faithfulness": 1, "politeness": 0.75}
    requests = "".join(call.prompt for call in provider.calls)
    assert "EARLIER passage" in requests and "LATER" not in requests


def test_embedding_requests_go_to_the_embedding_model(project, provider):
    def build_reply(call):
        if call.path.endswith("/embeddings"):
            data = [{"index": index, "embedding": [1, 0]} for index in range(len(call.body["input"]))]
            return RawResponse(200, {"data": data, "usage": {"prompt_tokens": 1, "total_tokens": 1}})
        return json.dumps({f"question_{number}": "Where?" for number in (1, 2, 3)} | {"noncommittal": False})

    provider.reply = build_reply
    project.write("log.jsonl", to_jsonl([make_log_record(gold="It shipped.")]))
    project.write("evals/checks.yaml", {"expect": [{"answer_relevance": {}}, {"similar": "{{ gold }}"}]})
    arguments = "log.jsonl", "--criteria", "evals/checks.yaml", "--judge"
    assert project.run_cli("sample", *arguments, "anthropic/claude-haiku-4-5").exit_code == 2
    record = run_sample(project, *arguments, "openai/gpt-5.6-luna")
    assert summarize_criteria(record) == {"answer_relevance": (1, 1, {}), "similar": (1, 1, {})}
    assert sorted(call.body["model"] for call in provider.calls) == ["gpt-5.6-luna", *["text-embedding-3-small"] * 2]


@pytest.mark.parametrize(
    "turn",
    [
        HISTORY[1:],
        [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c1", "name": "find", "input": {"order": 17}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "In Paris."}]},
        ],
        [
            {"type": "function_call", "call_id": "c1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": "In Paris."},
        ],
        [
            {"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "find", "args": {"order": 17}}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": "c1", "response": "In Paris."}}]},
        ],
        [
            {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", **CALL["function"]}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "In Paris."}]},
        ],
        [
            {
                "role": "assistant",
                "tool_calls": {
                    "tool_calls.0.tool_call.id": "c1",
                    **{f"tool_calls.0.tool_call.function.{key}": value for key, value in CALL["function"].items()},
                },
            },
            HISTORY[2],
        ],
    ],
    ids=["chat", "anthropic", "responses", "gemini", "genai", "openinference"],
)
def test_tool_messages_have_one_shape_in_every_format(turn):
    assert parse_request({"messages": [HISTORY[0], *turn]}) == HISTORY
    assert find_reply_calls(turn[0]) == [CALL]
