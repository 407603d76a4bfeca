"""OpenInference and OpenLLMetry spans, in each export format."""

import csv
import io
import json

import pytest

from evallanes.config.project import Project
from evallanes.sampling.logs.messages import format_prompt
from evallanes.sampling.logs.reader import LogReader

ANSWER = "The shop opens at nine on weekdays and at ten on Saturdays."
START_SECONDS = 1_799_500_000
OUTPUT = "llm.output_messages"


def build_attributes(overrides, kind="LLM"):
    return {"openinference.span.kind": kind, "llm.system": "openai", "llm.model_name": "gpt-4o"} | overrides


def build_reply(text):
    return {f"{OUTPUT}.0.message.role": "assistant", f"{OUTPUT}.0.message.content": text}


def build_part(message_index, part_index, kind, text):
    prefix = f"{OUTPUT}.{message_index}.message.contents.{part_index}.message_content"
    return {f"{prefix}.type": kind, f"{prefix}.text": text}


def build_export(attributes, span_id, parent_id=None, **fields):
    span = {
        "traceId": "1" * 32,
        "spanId": f"{span_id:016}",
        "parentSpanId": f"{parent_id:016}" if parent_id else "",
        "startTimeUnixNano": str((START_SECONDS + span_id) * 10**9),
        "endTimeUnixNano": str((START_SECONDS + span_id + 2) * 10**9),
        "attributes": [
            {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
            for key, value in attributes.items()
        ],
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span | fields]}]}]}


def format_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read_interactions(directory, text, name="spans.jsonl", fields=None):
    (directory / name).write_text(text)
    reader = LogReader(fields or {}, None, None, skips_bad_lines=False)
    return list(reader.read_interactions([Project.discover_from(directory).get_text_file(directory / name)]))


def test_sample_scores_each_llm_call_once_and_groups_failed_calls_by_requested_model(project):
    request = {"llm.invocation_parameters": '{"model": "gpt-4o"}', "llm.input_messages.0.message.content": "When?"}
    usage = {"llm.token_count.prompt": 10, "llm.token_count.completion": 15}
    call = build_attributes(request | usage | build_reply(ANSWER) | {"llm.model_name": "gpt-4o-2024-08-06"})
    failed_call = {"openinference.span.kind": "LLM"} | request
    exports = [
        build_export(build_attributes({"output.value": ANSWER, "gen_ai.request.model": "gpt-4o"}, "CHAIN"), 1),
        build_export(call, 2, parent_id=1),
        *[build_export(call, 3, parent_id=2)] * 2,
        *(build_export(build_attributes({"output.value": "x"}, kind), 4) for kind in ("TOOL", "AGENT", "EMBEDDING")),
        build_export(failed_call, 5, parent_id=1, status={"code": 2}),
    ]
    project.write("spans.jsonl", format_jsonl(exports))
    result = project.run_cli("sample", "spans.jsonl", "--json")
    sampling = json.loads(result.stdout)
    (cohort,) = sampling["cohorts"]
    assert (result.exit_code, cohort["model"], cohort["passed"], cohort["scored"]) == (1, "gpt-4o", 1, 2)
    assert (cohort["mean_seconds"], cohort["mean_input_tokens"], cohort["mean_output_tokens"]) == (2, 10, 15)
    assert cohort["cost"]["total_usd"] > 0 and sampling["logs"]["other_records"] == 5
    assert ANSWER not in project.read_report_text()


COMPLETION = {"id": "1", "model": "gpt-4o", "choices": [{"message": {"role": "assistant", "content": "Hi"}}]}


@pytest.mark.parametrize(
    ("attributes", "expected_reply", "expected_calls_tools"),
    [
        (build_reply("Hi") | {"output.value": "raw"}, "Hi", False),
        (build_reply("Hi") | {f"{OUTPUT}.1.message.content": "Second choice"}, "Hi", False),
        (build_reply("[1, 2]"), "[1, 2]", False),
        (
            build_part(0, 10, "text", "i") | build_part(0, 2, "text", "H") | build_part(0, 0, "reasoning", "?"),
            "Hi",
            False,
        ),
        (build_part(0, 0, "reasoning", "Hmm") | build_part(1, 0, "text", "Hi"), "Hi", False),
        ({f"{OUTPUT}.0.message.tool_calls.0.tool_call.function.name": "search"}, "", True),
        ({f"{OUTPUT}.0.message.function_call_name": "search"}, "", True),
        ({f"{OUTPUT}.0.message.contents.0.message_content.type": "tool_use"}, "", True),
        ({f"{OUTPUT}.0.message.role": "assistant"}, "", False),
        ({"llm.prompts.0.prompt.text": "Say hi", "llm.choices.0.completion.text": "Hi"}, "Hi", False),
        ({"input.value": "Say hi", "output.value": "Hi"}, "Hi", False),
        ({"output.value": json.dumps(COMPLETION)}, "Hi", False),
        ({"output.value": '{"generations": [[{"text": "Hi"}]]}'}, "Hi", False),
        ({"output.value": '{"text": "an answer in JSON"}'}, '{"text": "an answer in JSON"}', False),
        ({"output.value": "__REDACTED__"}, None, False),
        (build_reply("__REDACTED__"), None, False),
        ({"llm.input_messages.0.message.role": "assistant", "llm.input_messages.0.message.content": "Hi"}, None, False),
    ],
)
def test_reply_is_extracted_from_openinference_attributes(tmp_path, attributes, expected_reply, expected_calls_tools):
    (interaction,) = read_interactions(tmp_path, format_jsonl([build_export(build_attributes(attributes), 1)]))
    assert (interaction.reply, interaction.calls_tools) == (expected_reply, expected_calls_tools)


def test_aborted_openinference_call_counts_as_failed(tmp_path):
    spans = [build_attributes(build_reply("Hi") | {"llm.finish_reason": reason}) for reason in ("stop", "abort")]
    calls = read_interactions(tmp_path, format_jsonl(build_export(span, index) for index, span in enumerate(spans, 1)))
    assert [call.failed for call in calls] == [False, True]


def build_phoenix_exports():
    """Return a chain and its LLM child in each format, keyed by file name."""
    times = {"start_time": "2027-01-09T10:00:00+00:00", "end_time": "2027-01-09T10:00:02+00:00"}
    question, answer = ({"role": "user", "content": "When?"}, {"role": "assistant", "content": "It's nine."})
    counts = {"prompt": 10, "completion": 15}
    llm = {"model_name": "gpt-4o", "input_messages": [{"message": question}], "output_messages": [{"message": answer}]}
    chain = {"context": {"trace_id": "t", "span_id": "a"}, "span_kind": "CHAIN", "status_code": "OK", **times}
    chain["attributes"] = {"output.value": "It's nine."}
    child = chain | {"context": {"trace_id": "t", "span_id": "b"}, "span_kind": "LLM", "parent_id": "a"}
    child["attributes"] = {"llm": llm | {"token_count": counts}}
    columns = {
        "attributes.llm.model_name": "gpt-4o",
        "attributes.llm.input_messages": [{f"message.{key}": value for key, value in question.items()}],
        "attributes.llm.output_messages": [{f"message.{key}": value for key, value in answer.items()}],
        **{f"attributes.llm.token_count.{name}": float(value) for name, value in counts.items()},
    }
    common = {"context.trace_id": "t", "status_code": "OK", "attributes.output.value": "raw", **times}
    rows = [
        common | {"context.span_id": "a", "span_kind": "CHAIN", "parent_id": None} | dict.fromkeys(columns),
        common | {"context.span_id": "b", "span_kind": "LLM", "parent_id": "a"} | columns,
    ]
    writer = csv.DictWriter(table := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    console_spans = [
        {"context": span["context"], "status": {"status_code": "OK"}, **times}
        | {"attributes": span["attributes"] | {"openinference.span.kind": span["span_kind"]}}
        for span in (chain, child)
    ]
    return {
        "dataframe.jsonl": format_jsonl(rows),
        "dataframe.csv": table.getvalue(),
        "rest.json": json.dumps({"data": [chain, child], "next_cursor": None}),
        "traces.json": json.dumps([{"traceId": "t", "spans": [chain, child]}], indent=2),
        "console.json": "\n".join(json.dumps(span, indent=4) for span in console_spans),
    }


@pytest.mark.parametrize("name", build_phoenix_exports())
def test_span_export_formats_parse_to_same_interaction(tmp_path, name):
    (call,) = read_interactions(tmp_path, build_phoenix_exports()[name], name)
    assert (call.model, format_prompt(call.prompt), call.reply) == ("gpt-4o", "user: When?", "It's nine.")
    assert (call.seconds, call.input_tokens, call.output_tokens, call.failed) == (2, 10, 15, False)


def test_field_option_selects_phoenix_export_column(tmp_path):
    text = build_phoenix_exports()["dataframe.jsonl"]
    (call,) = read_interactions(tmp_path, text, fields={"reply": "attributes.output.value"})
    assert call.reply == "raw"


def test_openllmetry_spans_exclude_reasoning_filter_results_and_other_operations(tmp_path):
    request = {"gen_ai.request.model": "model", "gen_ai.prompt.0.content": "When?", "llm.request.type": "chat"}
    usage = {"gen_ai.usage.prompt_tokens": 10, "gen_ai.usage.completion_tokens": 1}
    completions = [
        {"0.content": "Nine", "0.content_filter_results": "{}"},
        {"0.role": "thinking", "0.content": "Hmm", "1.role": "assistant", "1.content": "Nine"},
        {"0.role": "assistant", "0.refusal": "No"},
        {"0.role": "assistant", "0.tool_calls.0.name": "search"},
    ]
    spans = [
        request
        | usage
        | {"gen_ai.usage.cache_read_input_tokens": 4}
        | {f"gen_ai.completion.{key}": value for key, value in completion.items()}
        for completion in completions
    ]
    spans += [request | {"llm.request.type": kind} for kind in ("embedding", "rerank")]
    spans.append({"gen_ai.request.model": "model", "traceloop.span.kind": "agent"})
    calls = read_interactions(tmp_path, format_jsonl(build_export(span, index) for index, span in enumerate(spans)))
    expected = [("Nine", False), ("Nine", False), ("No", False), ("", True)]
    assert [(call.reply, call.calls_tools) for call in calls] == expected
    assert {call.billed_usage.usage.cache_read for call in calls} == {4}
