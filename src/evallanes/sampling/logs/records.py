"""Converts a log record or table row to an `Interaction`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evallanes.config.criteria import DateOrder, LogField
from evallanes.gateway.protocols.finish_reasons import has_unknown_finish_reason
from evallanes.gateway.protocols.registry import find_usage_protocols
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, BilledUsage
from evallanes.results.trial import Usage
from evallanes.sampling.logs import value_parsing
from evallanes.sampling.logs.field_aliases import FIELDS_BY_CONTAINER, map_keys_to_fields, normalize_key
from evallanes.sampling.logs.interaction import UNKNOWN_MODEL, Interaction
from evallanes.sampling.logs.messages import decode_if_json, decode_provider_payload, extract_reply, split_off_reply
from evallanes.sampling.logs.value_parsing import parse_timestamp

Fields = dict[str, Any]
"""A record's values, by the keys of `FIELD_ALIASES`, and the `record` itself."""
_BLANK_VALUES = frozenset({"", "-", "N/A", "n/a", "NA", "null", "NULL", "None", "nan", "NaN"})
_FALSE_VALUES = frozenset({"", "0", "false", "no", "none", "null", "-", "n/a", "nan", "ok"})
_ERROR_STATUS = re.compile(r"[45]\d\d\b|error|fail|time[d_ ]*out|exception|rate.?limit|overload", re.IGNORECASE)
_MASKED_TEXT = re.compile(r"(?:__REDACTED__)+")
"""What OpenInference logs in place of hidden text."""
_UNITS_BY_LATENCY_FIELD = {"latency_ms": 1000, "latency_seconds": 1, "latency": None}
_MEASUREMENT_FIELDS = frozenset(
    {*_UNITS_BY_LATENCY_FIELD, "end", "usage", "input_tokens", "output_tokens", "error", "status", "success"}
)


def extract_fields(record: dict[str, Any], field_paths: Mapping[LogField, str]) -> Fields:
    """Return the known fields of `record`. `field_paths` overrides where to find a field."""
    fields: Fields = {"record": record}
    _collect_fields(record, None, fields)
    if "reply" not in fields:  # Anthropic's response is itself a message, and Ollama's contains one.
        for message in (record, record.get("message")):
            if isinstance(message, dict) and message.get("role") == "assistant":
                fields["reply"] = message
    for field, path in field_paths.items():
        for replaced_field in _UNITS_BY_LATENCY_FIELD if field in _UNITS_BY_LATENCY_FIELD else (field,):
            fields.pop(replaced_field, None)
        with suppress(LookupError, TypeError, ValueError):
            fields[field] = _get_at_path(record, path)
    if has_unknown_finish_reason([record, decode_provider_payload(fields.get("reply"))]):
        fields["error"] = True
    return fields


def _collect_fields(container: dict[str, Any], target_fields: frozenset[str] | None, fields: Fields) -> None:
    field_keys, nested_keys = map_keys_to_fields(tuple(container), target_fields)
    for key, _ in nested_keys:
        container[key] = decode_provider_payload(container[key])
    for field, key in field_keys:
        if (existing := fields.get(field)) is None or existing == "":
            fields[field] = container[key]
        elif field == "model" and target_fields is FIELDS_BY_CONTAINER["response"]:
            fields["served_by"] = container[key]
    for key, nested_fields in nested_keys:
        if isinstance(container[key], dict):
            _collect_fields(container[key], nested_fields, fields)


def _get_at_path(value: Any, path: str) -> Any:
    """Return the value at `path`: a key, or keys and indexes joined by dots. Raises `LookupError`."""
    if isinstance(value, dict):
        for key in (path, *value):
            if key in value and normalize_key(key) == normalize_key(path):
                return value[key]
    first, _, rest = path.partition(".")
    if isinstance(value, list):
        return _get_at_path(value[int(first)], rest) if rest else value[int(first)]
    if not rest:
        raise LookupError
    return _get_at_path(decode_if_json(_get_at_path(value, first)), rest)


def select_named_values(record: dict[str, Any], field_paths: Mapping[LogField, str]) -> dict[str, Any]:
    """Return the value at each of `field_paths` that `record` has, keyed by that path."""
    values = {}
    for path in field_paths.values():
        with suppress(LookupError, TypeError, ValueError):
            values[path] = _get_at_path(record, path)
    return values


def is_request_only(fields: Fields) -> bool:
    """Return whether `fields` has a prompt, but no reply or measurement."""
    return "prompt" in fields and "reply" not in fields and _MEASUREMENT_FIELDS.isdisjoint(fields)


def parse_interaction(fields: Fields, file: str, line: int, dates: DateOrder | None) -> Interaction | None:
    """Convert `fields`, read at `file` and `line`, or return None if they do not describe a model call.

    `dates` resolves ambiguous dates. Raises `InvalidSettingError` for a value that cannot be parsed.
    """
    values = {
        field: value
        for field, value in fields.items()
        if value is not None and not (isinstance(value, str) and value in _BLANK_VALUES)
    }
    is_call = (
        not _MEASUREMENT_FIELDS.isdisjoint(fields)
        if "model" in values
        else "input_tokens" in values or "output_tokens" in values
    )
    if not (is_call or "prompt" in values or "reply" in values or ("model" in values and "reply" in fields)):
        return None
    model = _parse_name(values.get("model")) or _parse_name(values.get("served_by")) or UNKNOWN_MODEL
    if "embed" in model and "reply" not in values:
        return None
    prompt, reply, calls_tools = values.get("prompt"), None, False
    raw_reply = None
    if "reply" in fields:
        raw_reply = decode_provider_payload(fields["reply"])
        reply, calls_tools = extract_reply(raw_reply)
    elif (split := split_off_reply(decode_provider_payload(prompt)))[1]:
        prompt, raw_reply = split
        reply, calls_tools = extract_reply(raw_reply)
    if reply and _MASKED_TEXT.fullmatch(reply):
        prompt = reply = None  # With a prompt, a missing reply would count as an unanswered call.
    timestamp = _parse_start_time(values, dates)
    billed_usage = _parse_usage(values)
    input_tokens, output_tokens = (
        (billed_usage.usage.input, billed_usage.usage.output) if billed_usage else (None, None)
    )
    if not billed_usage and "output_tokens" in values:
        output_tokens = value_parsing.parse_token_count(values["output_tokens"])
    return Interaction(
        file,
        line,
        timestamp,
        model,
        _parse_name(values.get("served_by")),
        _parse_name(values.get("provider")),
        prompt,
        reply,
        calls_tools,
        _parse_failure_flag(fields),
        _parse_latency(values, timestamp, dates),
        input_tokens,
        output_tokens,
        billed_usage,
        _parse_cost(values.get("cost_usd")),
        raw_reply,
        fields,
    )


def _parse_name(value: Any) -> str | None:
    if isinstance(value, dict):
        value = value.get("name") or value.get("id") or value.get("model")
    return str(value).strip()[:500] if isinstance(value, str | int | float) else None


def _parse_start_time(values: Fields, dates: DateOrder | None) -> float | None:
    if (value := values.get("time")) is None:
        return None
    if "date" in values and isinstance(value, str) and re.match(r"\d\d?:\d\d", value):
        value = f"{values['date']} {value}"
    return parse_timestamp(value, dates)


def _parse_latency(values: Fields, start: float | None, dates: DateOrder | None) -> float | None:
    for field in ("latency_ms", "latency_seconds", "end", "latency"):
        if field == "end":
            if field in values and start and (duration := parse_timestamp(values[field], dates) - start) >= 0:
                return round(duration, 6)
        elif field in values:
            return value_parsing.parse_duration(values[field], _UNITS_BY_LATENCY_FIELD[field])
    return None


def _parse_cost(value: Any) -> float | None:
    value = value.get("total") if isinstance(value, dict) else value
    return None if value is None else value_parsing.parse_amount(value, "cost")


def _parse_failure_flag(fields: Fields) -> bool | None:
    if "error" not in fields and "status" not in fields and "success" not in fields:
        return None
    error, status, success = fields.get("error"), fields.get("status"), fields.get("success")
    status = status.get("status_code", status.get("code")) if isinstance(status, dict) else status
    return bool(
        (error and str(error).strip().lower() not in _FALSE_VALUES)
        or (status and _ERROR_STATUS.match(str(status).strip()))
        or str(success).strip().lower() in ("0", "false", "no")
    )


def _parse_usage(values: Fields) -> BilledUsage | None:
    """Parse a provider's usage object as the gateway does, because each provider counts cached tokens differently."""
    if isinstance(usage := values.get("usage"), dict):
        for protocol in find_usage_protocols(usage):
            with suppress(*MALFORMED_ERRORS):
                return protocol.read_usage({"usage": usage})
    if "input_tokens" not in values or "output_tokens" not in values:
        return None
    cache_read, cache_write = (
        value_parsing.parse_token_count(values.get("cache_read", 0)),
        value_parsing.parse_token_count(values.get("cache_write", 0)),
    )
    total = value_parsing.parse_token_count(values["input_tokens"])
    # Cached tokens are part of the input count, unless they exceed it and so must have been counted separately.
    if cache_read + cache_write > total:
        total += cache_read + cache_write
    return BilledUsage(Usage(total, value_parsing.parse_token_count(values["output_tokens"]), cache_read, cache_write))
