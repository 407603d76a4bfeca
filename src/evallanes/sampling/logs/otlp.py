"""Converts OTLP spans to log records: OpenInference, OpenLLMetry and the GenAI conventions, old and new.

A call's messages may be log records that are exported separately from its span. Such parts are stored in a temporary
database until every log is read, and are then joined by span id.
"""

import pickle
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from evallanes.sampling.logs.messages import PromptWithInstructions, decode_if_json
from evallanes.sampling.logs.openinference import (
    ATTRIBUTE_PREFIXES,
    SPAN_KIND,
    convert_llm_attributes,
    flatten_attributes,
)
from evallanes.sampling.logs.retrieval_spans import CONTEXT_PREFIXES, extract_context_texts, parse_span_time
from evallanes.sampling.logs.span_rows import parse_span_row

Json = dict[str, Any]
_SIGNALS = {"resourceSpans": ("scopeSpans", "spans"), "resourceLogs": ("scopeLogs", "logRecords")}
EXPORT_KEYS = frozenset({*_SIGNALS, "resourceMetrics"})
_INFERENCE_OPERATIONS = (None, "chat", "generate_content", "text_completion", "completion")
_CLIENT_SPAN_KINDS, _ERROR_STATUS_CODES = (3, "SPAN_KIND_CLIENT"), (2, "STATUS_CODE_ERROR")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_INDEXED_MESSAGE_KEY = re.compile(
    r"gen_ai\.(prompt|completion)\.(\d{1,6})\.(role|content|refusal|tool_calls|function_call)\b"
)
_GEN_AI_EVENT_KEYS = ("error.type", "event.name", "content", "message")
_SPAN_PREFIXES = ("gen_ai.", "error.type", "traceloop.span.kind", *ATTRIBUTE_PREFIXES)
_INPUT_KEY, _OUTPUT_KEY = "gen_ai.input.messages", "gen_ai.output.messages"
_LEGACY_KEYS = {"gen_ai.prompt": _INPUT_KEY, "gen_ai.completion": _OUTPUT_KEY}


class SpanAssembler:
    """Joins spans and their events into one flat record per model call.

    With `collects_context`, a call also gets the texts that its trace retrieved before it, so every call is deferred.
    """

    def __init__(self, *, collects_context: bool = False) -> None:
        self._collects_context = collects_context
        self.skipped_count = 0
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE parts (span TEXT, file TEXT, line INTEGER, part BLOB)")
        self._database.execute("CREATE TABLE emitted (span TEXT, start TEXT, PRIMARY KEY (span, start)) WITHOUT ROWID")
        self._database.execute("CREATE TABLE parents (span TEXT PRIMARY KEY) WITHOUT ROWID")
        self._database.execute("CREATE TABLE retrievals (trace TEXT, start REAL, texts BLOB)")
        self._database.execute("CREATE INDEX retrievals_by_trace ON retrievals (trace)")
        self._unlinked_count = 0

    def add_export(self, export: Json, file: str, line: int) -> list[Json]:
        """Add an OTLP `export`, read at `file` and `line`. Return the calls whose span already contains its reply."""
        if self._collects_context:
            for _, item in _iter_items(export):
                attributes = _decode_attributes(item, CONTEXT_PREFIXES)
                self._add_retrieval(item.get("traceId"), int(item.get("startTimeUnixNano") or 0), attributes)
        return self._add_parts(((item, convert(item)) for convert, item in _iter_items(export)), file, line)

    def add_row(self, row: Json, named_values: Json, file: str, line: int) -> list[Json]:
        """Like `add_export`, for a `row` that satisfies `is_span_row`. --field selects `named_values`."""
        span, attributes = parse_span_row(row)
        if self._collects_context:
            self._add_retrieval(span["traceId"], span["start_time"], attributes)
        record = _convert_attributes(attributes, None)
        if record is not None:
            record |= {key: span[key] for key in ("start_time", "end_time")} | named_values
            if span["success"] is not None:
                record["success"] = span["success"]
        return self._add_parts([(span, record)], file, line)

    def _add_retrieval(self, trace_id: object, start_time: object, attributes: Json) -> None:
        if trace_id and (texts := extract_context_texts(attributes)):
            row = str(trace_id), parse_span_time(start_time), pickle.dumps(texts)
            self._database.execute("INSERT INTO retrievals VALUES (?, ?, ?)", row)

    def _find_context(self, span_key: str, record: Json) -> Json:
        query = "SELECT texts FROM retrievals WHERE trace = ? AND coalesce(start <= ?, 1) ORDER BY start, rowid"
        rows = self._database.execute(query, (span_key.rpartition("/")[0], parse_span_time(record.get("start_time"))))
        texts = [text for (blob,) in rows for text in pickle.loads(blob)]
        return {"retrieved_contexts": texts} if texts else {}

    def _add_parts(self, parts: Iterable[tuple[Json, Json | None]], file: str, line: int) -> list[Json]:
        complete_records, deferred_rows = [], []
        for item, part in parts:
            if not part:
                self.skipped_count += 1
                continue
            if not (span := item.get("spanId")):
                self._unlinked_count += 1
            key = f"{item.get('traceId')}/{span}" if span else str(self._unlinked_count)
            if SPAN_KIND in part and (parent_id := item.get("parentSpanId")) and parent_id != span:
                self._database.execute(
                    "INSERT OR IGNORE INTO parents VALUES (?)", (f"{item.get('traceId')}/{parent_id}",)
                )
            if self._collects_context or _OUTPUT_KEY not in part or "start_time" not in part or SPAN_KIND in part:
                deferred_rows.append((key, file, line, pickle.dumps(part)))
            elif self._database.execute(
                "INSERT OR IGNORE INTO emitted VALUES (?, ?)", (key, str(part["start_time"]))
            ).rowcount:
                complete_records.append(_normalize_messages(part))
        self._database.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", deferred_rows)
        return complete_records

    def iter_deferred_records(self) -> Iterator[tuple[str, int, Json]]:
        """Yield the file, line and record of each deferred call. A span that was exported twice counts once."""
        # A framework's LLM span around the SDK's LLM span describes the same call, so only the inner one counts.
        self.skipped_count += self._database.execute(
            "DELETE FROM parts WHERE span IN (SELECT span FROM parents)"
        ).rowcount
        query = "SELECT * FROM parts WHERE span NOT IN (SELECT span FROM emitted) ORDER BY span, rowid"
        for span_key, rows in groupby(self._database.execute(query), itemgetter(0)):
            parts = [(file, line, pickle.loads(part)) for _, file, line, part in rows]
            spans = {entry[2]["start_time"]: entry for entry in parts if "start_time" in entry[2]}
            events = [entry for entry in parts if "start_time" not in entry[2]]
            # Without a span, each event that describes a complete call counts as one call.
            call_events = [entry for entry in events if "gen_ai.request.model" in entry[2]]
            calls = spans.values() or call_events or events[:1]
            for file, line, record in calls:
                if len(calls) == 1:
                    for _, _, event in events:
                        if event is not record:
                            _merge_event(record, event)
                context = self._find_context(span_key, record) if self._collects_context else {}
                yield file, line, _normalize_messages(record) | context
        self._database.close()


def _iter_items(export: Json) -> Iterator[tuple[Callable[[Json], Json | None], Json]]:
    for signal, (scopes, items) in _SIGNALS.items():
        convert = _convert_span if items == "spans" else _convert_event
        for resource in export.get(signal) or ():
            for scope in resource.get(scopes) or ():
                yield from ((convert, item) for item in scope.get(items) or ())


def _convert_attributes(attributes: Json, otel_kind: object) -> Json | None:
    """Return the log record for a span's attributes, or None if the span is not a model call."""
    record = {key: value for key, value in attributes.items() if key.startswith(("gen_ai.", "error.type"))}
    if (kind := str(attributes.get(SPAN_KIND, "UNKNOWN")).upper()) != "UNKNOWN":
        if kind != "LLM":
            return None
        return record | convert_llm_attributes(flatten_attributes(attributes)) | {SPAN_KIND: kind}
    # OpenLLMetry has its own names for the operation, and for the spans around a call.
    operation = record.get("gen_ai.operation.name") or attributes.get("llm.request.type")
    operation = None if operation == "unknown" else operation or attributes.get("traceloop.span.kind")
    # An agent in this process has its model's calls as child spans; a remote one has none.
    if operation not in _INFERENCE_OPERATIONS and not (operation == "invoke_agent" and otel_kind in _CLIENT_SPAN_KINDS):
        return None
    return record if operation or "gen_ai.request.model" in record or "gen_ai.response.model" in record else None


def _convert_span(span: Json) -> Json | None:
    if (record := _convert_attributes(_decode_attributes(span, _SPAN_PREFIXES), span.get("kind"))) is None:
        return None
    start, end = int(span.get("startTimeUnixNano") or 0), int(span.get("endTimeUnixNano") or 0)
    record["start_time"] = start or None
    record["latency_seconds"] = (end - start) / 1e9 if 0 < start <= end else None
    record["success"] = (span.get("status") or {}).get("code") not in _ERROR_STATUS_CODES
    for event in span.get("events") or ():
        _merge_event(record, _convert_event(event) or {})
    return record


def _convert_event(event: Json) -> Json | None:
    record = _decode_attributes(event, ("gen_ai.",))
    name = event.get("eventName") or event.get("name") or record.get("event.name") or ""
    if not name.startswith("gen_ai.") or name == "gen_ai.evaluation.result":
        return None
    if record.get("gen_ai.operation.name") not in _INFERENCE_OPERATIONS:
        return None
    body = decode_if_json(_decode_any_value(event.get("body") or {}) or record.pop("gen_ai.event.content", None))
    body = body if isinstance(body, dict) else {key: decode_if_json(value) for key, value in record.items()}
    if match := _MESSAGE_EVENT.fullmatch(name):
        record["history"] = [{"role": match[1], "content": body["content"]}] if "content" in body else []
    elif name == "gen_ai.choice" and not body.get("index"):
        record |= {_OUTPUT_KEY: [body]} | ({"error": True} if body.get("finish_reason") == "error" else {})
    elif name.endswith(".exception"):
        record["error"] = True
    record["created"] = int(event.get("timeUnixNano") or 0) or int(event.get("observedTimeUnixNano") or 0) or None
    return record


def _merge_event(record: Json, event: Json) -> None:
    history = record.get("history", []) + event.get("history", [])
    record.update(event | record, history=history)


def _normalize_messages(record: Json) -> Json:
    indexed_messages: dict[str, dict[int, Json]] = {}
    if _OUTPUT_KEY not in record:
        for key in list(record):
            if match := _INDEXED_MESSAGE_KEY.match(key):
                messages_by_index = indexed_messages.setdefault(f"gen_ai.{match[1]}", {})
                messages_by_index.setdefault(int(match[2]), {})[match[3]] = record.pop(key)
    for legacy_key, name in _LEGACY_KEYS.items():
        if legacy_key in indexed_messages:
            # OpenLLMetry logs Anthropic's reasoning as a completion with a separate role.
            messages = [message for _, message in sorted(indexed_messages[legacy_key].items())]
            record.setdefault(name, [message for message in messages if message.get("role") != "thinking"])
        elif legacy_key in record:
            record.setdefault(name, record.pop(legacy_key))
    if history := record.pop("history", None):
        record.setdefault(_INPUT_KEY, history)
    if _OUTPUT_KEY in record:
        choices = decode_if_json(record[_OUTPUT_KEY])
        record[_OUTPUT_KEY] = choices[:1] if isinstance(choices, list) else choices
    if _INPUT_KEY in record:
        # Nested, so that a history that ends with the model's turn is not read as containing the reply.
        record[_INPUT_KEY] = PromptWithInstructions(
            [decode_if_json(record.get("gen_ai.system_instructions")), [record[_INPUT_KEY]]]
        )
    return record


def _decode_attributes(item: Json, prefixes: tuple[str, ...]) -> Json:
    """Keep only the conventions' keys, so that an application's `status` or `input` is not taken for the call's."""
    return {
        key: _decode_any_value(pair.get("value") or {})
        for pair in item.get("attributes") or ()
        if (key := pair["key"]).startswith(prefixes) or key in _GEN_AI_EVENT_KEYS
    }


def _decode_any_value(value: Json) -> Any:
    for kind, payload in value.items():
        if kind == "arrayValue":
            return [_decode_any_value(item) for item in payload.get("values") or ()]
        if kind == "kvlistValue":
            return {pair["key"]: _decode_any_value(pair.get("value") or {}) for pair in payload.get("values") or ()}
        return int(payload) if kind == "intValue" else payload
    return None
