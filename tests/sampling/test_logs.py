import gzip
import json
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import openpyxl
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.logs import GOOD_REPLY, START_TIMESTAMP, index_cohorts, make_log_record, run_sample, to_jsonl

from evallanes.common.errors import InvalidSettingError
from evallanes.sampling.logs.field_aliases import COLUMNS, FIELDS_BY_CONTAINER
from evallanes.sampling.logs.records import extract_fields, parse_interaction
from evallanes.sampling.logs.value_parsing import parse_timestamp

START_ISO_TIME = "2026-09-21T14:13:20+00:00"
USER_MESSAGES = [{"role": "user", "content": "Where is it?"}]
ASSISTANT_MESSAGE = {"role": "assistant", "content": GOOD_REPLY}
CHAT_COMPLETION = {
    "choices": [{"message": ASSISTANT_MESSAGE}, {"message": {"content": "no"}}],
    "usage": {"prompt_tokens": 7, "completion_tokens": 3},
}
CONTENT_BLOCKS = [{"type": "thinking", "thinking": "hidden"}, {"type": "text", "text": GOOD_REPLY}]
USAGE = {"input_tokens": 7, "output_tokens": 3}
EXACT_REPLY_CRITERIA = {"criteria": ["reply_present", {"contains": f"^{GOOD_REPLY}$"}]}


def assert_cohorts_are_identical(record, names):
    keys = "samples", "passed", "last_at", "mean_seconds", "mean_input_tokens", "mean_output_tokens"
    actual = {name: [cohort[key] for key in keys] for name, cohort in index_cohorts(record).items()}
    assert actual == {name: [1, 1, START_ISO_TIME, 1.5, 7, 3] for name in names}
    assert record["exit_code"] == 0


def test_record_and_table_formats_parse_identically(project):
    timing = {"ts": START_TIMESTAMP, "duration_ms": 1500}
    cached_usage = {"input_tokens": 2, "cache_read_input_tokens": 5, "output_tokens": 3}
    output_items = [
        {"type": "reasoning", "summary": []},
        {"type": "message", "content": [{"type": "output_text", "text": GOOD_REPLY}]},
    ]
    records = [
        {
            "createdAt": START_TIMESTAMP * 1000,
            "modelName": "camel",
            "answer": GOOD_REPLY,
            "latency": "1500 ms",
            "tokens": {"input": 7, "output": 3},
        },
        {
            **timing,
            "request": {"model": "chat", "messages": USER_MESSAGES},
            "response": {"model": "chat-2026", **CHAT_COMPLETION},
        },
        {
            **timing,
            "request": json.dumps({"model": "quoted", "messages": USER_MESSAGES}),
            "response": json.dumps({"model": "q", **CHAT_COMPLETION}),
        },
        {**timing, "model": "message", "role": "assistant", "content": CONTENT_BLOCKS, "usage": cached_usage},
        {
            "created_at": START_TIMESTAMP,
            "elapsed": 1.5,
            "model": "responses",
            "output": output_items,
            "usage": USAGE,
            "error": None,
        },
        {
            **timing,
            "model": "conversation",
            "messages": [*USER_MESSAGES, ASSISTANT_MESSAGE, *USER_MESSAGES, ASSISTANT_MESSAGE],
            "metadata": {"usage": USAGE},
        },
        {
            "startTime": START_ISO_TIME,
            "endTime": "2026-09-21 16:13:21,5+02:00",
            "model": "ends",
            "output": {"text": GOOD_REPLY},
            **USAGE,
        },
        {"custom_id": "a", "body": {"model": "batch", "messages": USER_MESSAGES}},
        {"level": "info", "message": "not a call"},
        {**timing, "model": "text-embedding-3-small", "input": "text to embed", "usage": {"prompt_tokens": 1}},
        {
            **timing,
            "id": "b1",
            "custom_id": "a",
            "response": {"status_code": 200, "body": {"model": "b", **CHAT_COMPLETION}},
        },
    ]

    def build_flat_record(model):
        return make_log_record(model, latency_s=1.5, **USAGE)

    header = ["Date", "Time", "Model Name", "Reply", "Latency (s)", "Input Tokens", "Output Tokens"]
    files = {
        "log.jsonl": b"\xef\xbb\xbf" + to_jsonl(records).replace(b"\n", b"\r\n\r\n") + b'{"model": "half',
        "log.1.gz": gzip.compress(to_jsonl([build_flat_record("gzipped")])),
        "list.json": json.dumps([build_flat_record("listed"), build_flat_record("listed-too")], indent=1).encode(),
        "page.json": json.dumps({"data": [build_flat_record("wrapped")], "more": False}).encode(),
        "indented.json": (
            json.dumps(build_flat_record("one"), indent=2) + json.dumps(build_flat_record("two"), indent=2)
        ).encode(),
        "export.csv": (
            f"Calls in September\n{';'.join(header)}\n21.09.2026;14:13:20;semicolons;{GOOD_REPLY};1,5;7;3\n"
        ).encode(),
    }
    for name, content in files.items():
        project.write(name, content)
    workbook = openpyxl.Workbook()
    workbook.active.append(["Calls in September"])
    workbook.active.append(header[1:])
    workbook.active.append([datetime(2026, 9, 21, 14, 13, 20), "workbook", GOOD_REPLY, 1.5, 7, 3])
    workbook.save(project.root / "export.xlsx")
    project.write("evals/criteria.yaml", EXACT_REPLY_CRITERIA)
    record = run_sample(project, *files, "export.xlsx")
    names = "camel chat quoted message responses conversation ends batch gzipped listed listed-too wrapped one two"
    assert_cohorts_are_identical(record, [*names.split(), "semicolons", "workbook"])
    assert (record["logs"]["other_records"], record["logs"]["bad_lines"]) == (2, 1)


def encode_any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": encode_attributes(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(encode_any_value, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def encode_attributes(values, prefix=""):
    return [{"key": prefix + key, "value": encode_any_value(value)} for key, value in values.items()]


def build_span(model, values=(), **fields):
    values = {"request.model": model, "usage.input_tokens": 7, "usage.output_tokens": 3, **dict(values)}
    times = {
        "startTimeUnixNano": str(START_TIMESTAMP * 10**9),
        "endTimeUnixNano": str(START_TIMESTAMP * 10**9 + 15 * 10**8),
    }
    return {
        "traceId": "ab",
        "spanId": model.encode().hex(),
        **times,
        "attributes": encode_attributes(values, "gen_ai."),
        **fields,
    }


def build_trace_export(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def test_all_genai_convention_versions_are_parsed(project):
    def build_log_event(model, name, **fields):
        return {"traceId": "ab", "spanId": model.encode().hex(), "eventName": name, **fields}

    parts = [{"type": "reasoning", "content": "hidden"}, {"type": "text", "content": GOOD_REPLY}]
    output = [{"role": "assistant", "parts": parts, "finish_reason": "stop"}]
    current_span = build_span("current", {"operation.name": "chat", "output.messages": json.dumps(output)})
    completion = {
        "name": "gen_ai.content.completion",
        "attributes": encode_attributes({"gen_ai.completion": json.dumps([ASSISTANT_MESSAGE])}),
    }
    exports = [
        build_trace_export(
            current_span,
            build_span("structured", {"output.messages": output}),
            build_span("details"),
            build_span("choices"),
        ),
        build_trace_export(current_span, build_span("oldest", events=[completion])),
        build_trace_export(
            build_span("numbered", {"completion.0.role": "assistant", "completion.0.content": GOOD_REPLY})
        ),
        build_trace_export(
            build_span("agent", {"operation.name": "invoke_agent"}, kind=1),
            build_span("vectors", {"operation.name": "embeddings"}),
        ),
    ]
    details_event_name = "gen_ai.client.inference.operation.details"
    events = [
        build_log_event(
            "details", details_event_name, attributes=build_span("details", {"output.messages": output})["attributes"]
        ),
        build_log_event("current", details_event_name, attributes=current_span["attributes"]),
        build_log_event("choices", "gen_ai.user.message", body=encode_any_value({"content": "Where is it?"})),
        build_log_event("choices", "gen_ai.choice", body=encode_any_value({"index": 1, "message": {"content": "no"}})),
        build_log_event(
            "choices",
            "",
            attributes=encode_attributes({"event.name": "gen_ai.choice"}),
            body=encode_any_value({"index": 0, "message": ASSISTANT_MESSAGE}),
        ),
    ]
    project.write("traces.json", to_jsonl(exports))
    project.write(
        "logs.json.gz", gzip.compress(to_jsonl([{"resourceLogs": [{"scopeLogs": [{"logRecords": events}]}]}]))
    )
    project.write("evals/criteria.yaml", EXACT_REPLY_CRITERIA)
    record = run_sample(project, "logs.json.gz", "traces.json")
    assert_cohorts_are_identical(record, ["current", "structured", "details", "choices", "oldest", "numbered"])

    tool_call_messages = [{"role": "assistant", "parts": [{"type": "tool_call", "name": "look"}]}]
    cache_attributes = {"provider.name": "anthropic", "usage.input_tokens": 1000, "usage.cache_read.input_tokens": 900}
    spans = (
        build_span("claude-haiku-4-5", cache_attributes),
        build_span("failed", status={"code": 2}),
        build_span("tool", {"output.messages": tool_call_messages}),
    )
    project.write("traces.json", to_jsonl([build_trace_export(*spans)]))
    cohorts = index_cohorts(run_sample(project, "traces.json"))
    reply_states = {name: cohort["criteria"]["reply_present"]["state"] for name, cohort in cohorts.items()}
    assert reply_states == {"claude-haiku-4-5": "skipped", "failed": "below", "tool": "cleared"}
    assert cohorts["claude-haiku-4-5"]["cost"]["total_usd"] == approx((100 * 1 + 900 * 0.1 + 3 * 5) / 1e6)


def test_invalid_and_ambiguous_lines_are_reported(project):
    invalid_records = [
        make_log_record(timestamp="01/02/2026 10:00"),
        make_log_record(timestamp="0001-01-01T00:00:00+05:00"),
        make_log_record(latency=850),
        make_log_record(cost="CANARY"),
        7,
    ]
    project.write(
        "log.jsonl",
        to_jsonl(invalid_records)
        + b"CANARY\n"
        + b'{"a":' * 1_000_000
        + b"\n"
        + b'{"resourceSpans": [1]}\n'
        + to_jsonl([make_log_record()]),
    )
    result = project.run_cli("sample", "log.jsonl", env={"CI": "1"})
    expected_messages = (
        "day first",
        "time cannot",
        "no unit",
        "cost cannot",
        "not an object",
        "not valid JSON",
        "too deeply",
        "OTLP",
    )
    for line_number, (line, expected_message) in enumerate(
        zip(result.stderr.splitlines()[:-1], expected_messages, strict=True), 1
    ):
        assert line.startswith(f"log.jsonl:{line_number}: ") and expected_message in line
    assert result.exit_code == 2 and "CANARY" not in result.output
    record = run_sample(
        project, "log.jsonl", "--skip-bad-lines", "--dates", "day-first", "--field", "latency_ms=latency"
    )
    mini = index_cohorts(record)["mini"]
    assert (record["logs"]["bad_lines"], mini["samples"], mini["mean_seconds"]) == (6, 3, 0.85)
    assert (mini["first_at"], record["verdict"]) == ("2026-02-01T10:00:00+00:00", "no_verdict")


@given(st.datetimes(datetime(2002, 1, 1), datetime(2068, 1, 1)), st.integers(-11, 12))
def test_timestamp_formats_parse_to_same_epoch(naive, hours):
    utc = naive.replace(microsecond=0, tzinfo=UTC)
    local, epoch = utc.astimezone(timezone(timedelta(hours=hours))), int(utc.timestamp())
    zoned_formats = (
        "%d/%b/%Y:%H:%M:%S %z",
        "%a %b %d %Y %H:%M:%S GMT%z (Somewhere)",
        "%Y-%m-%d %H:%M:%S.000000000 %z XYZ",
    )
    utc_formats = (
        "%Y-%m-%d %H:%M:%S,000",
        "%Y/%m/%d %H:%M:%S UTC",
        "%m/%d/%Y %I:%M:%S %p",
        "%B %d, %Y %I:%M:%S %p",
        "%Y%m%dT%H%M%SZ",
    )
    representations = [
        local.isoformat(),
        format_datetime(local),
        *map(local.strftime, zoned_formats),
        *map(utc.strftime, utc_formats),
    ]
    representations += [epoch, str(epoch * 1000), epoch * 10**6, str(epoch * 10**9), {"$date": epoch * 1000}]
    assert [parse_timestamp(value, "month-first") for value in representations] == [epoch] * len(representations)
    assert parse_timestamp(utc.strftime("%d.%m.%Y %H:%M:%S"), None) == epoch


_KEYS = st.sampled_from([*COLUMNS, *FIELDS_BY_CONTAINER, "role", "type", "content", "parts", "total", "seconds"])
_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123456789:-/., TZems[]{}", max_size=20)
_VALUES = st.recursive(
    _LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3), max_leaves=4
)


@given(st.dictionaries(_KEYS, _VALUES, max_size=6))
def test_arbitrary_record_is_parsed_or_rejected_with_hint(record):
    try:
        interaction = parse_interaction(
            extract_fields({"reply": GOOD_REPLY, "model": "m"} | record, {}), "log", 1, None
        )
    except InvalidSettingError as error:
        assert error.hint
    else:
        assert interaction is None or isinstance(interaction.reply, str | None)
