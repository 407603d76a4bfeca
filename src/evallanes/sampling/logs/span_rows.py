"""Spans that are exported one per record instead of as OTLP: by Phoenix, or by the SDK's console exporter."""

from typing import Any

from evallanes.sampling.logs.openinference import SPAN_KIND, Json, flatten_attributes

_MARKER_KEYS = frozenset({"attributes", "span_kind", SPAN_KIND, f"attributes.{SPAN_KIND}"})
_MARKER_ATTRIBUTES = frozenset({SPAN_KIND, "openinference", "llm.request.type", "gen_ai.prompt.0.content"})


def is_span_row(record: Any) -> bool:
    """Return whether `record` is a span that was exported as one record."""
    if not isinstance(record, dict) or _MARKER_KEYS.isdisjoint(record):
        return False
    if isinstance(attributes := record.get("attributes"), dict):
        return ("span_kind" in record and "context" in record) or not _MARKER_ATTRIBUTES.isdisjoint(attributes)
    return any(str(key).startswith(("attributes.", SPAN_KIND)) for key in record)


def parse_span_row(row: Json) -> tuple[Json, Json]:
    """Return the span fields of `row` (ids under their OTLP names, times, status), and its flattened attributes."""
    cells = {key: value for key, value in row.items() if value != ""}
    attributes = flatten_attributes(cells.pop("attributes", None) or {})
    attributes |= flatten_attributes({str(key).removeprefix("attributes."): value for key, value in cells.items()})
    if "span_kind" in cells:
        attributes.setdefault(SPAN_KIND, cells["span_kind"])
    status = attributes.get("status_code") or attributes.get("status.status_code")
    span = {
        "traceId": attributes.get("context.trace_id") or cells.get("trace_id"),
        "spanId": attributes.get("context.span_id") or cells.get("span_id"),
        "parentSpanId": cells.get("parent_id"),
        "start_time": cells.get("start_time"),
        "end_time": cells.get("end_time"),
        "success": None if status is None else not str(status).upper().endswith("ERROR"),
    }
    return span, attributes
