"""The keys under which logs store each field. Case, spaces and punctuation are ignored; an earlier alias wins."""

import re
from functools import lru_cache

FIELD_ALIASES = {
    "time": "timestamp time ts start_time started_at created_at created datetime @t logged_at event_time "
    "request_time_utc timestamp_ms timestamp_utc time_utc asctime date",
    "date": "date",
    "end": "end_time ended_at finished_at completed_at",
    "model": "gen_ai.request.model model model_name model_id request.model llm_model llm.model_name llm deployment",
    "served_by": "gen_ai.response.model response.model model_version",
    "provider": "gen_ai.provider.name gen_ai.system provider custom_llm_provider llm_provider",
    "prompt": "gen_ai.input.messages gen_ai.prompt messages request request_body prompt input inputs input_text "
    "question query user_message user_input conversation",
    "reply": "gen_ai.output.messages gen_ai.completion reply response response_body response_text completion answer "
    "output output_text outputs assistant_message assistant_response model_output model_response assistant "
    "generated_text choices candidates result",
    "error": "error error.type error_message error_code error_str err exception is_error has_error failed",
    "status": "status status_code http_status",
    "success": "success ok succeeded",
    "latency_ms": "latency_ms duration_ms elapsed_ms response_time_ms response_ms time_ms total_time_ms took_ms "
    "latency_millis duration_millis latency_milliseconds",
    "latency_seconds": "latency_seconds latency_s latency_sec latency_secs duration_seconds duration_s duration_sec "
    "elapsed_seconds elapsed_s response_time_s response_time_seconds seconds",
    "latency": "latency duration elapsed response_time elapsed_time",
    "input_tokens": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens input_tokens prompt_tokens tokens_in "
    "tokens_input tokens_prompt usage.input_tokens usage.prompt_tokens prompt_token_count prompt_eval_count",
    "output_tokens": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens output_tokens completion_tokens "
    "tokens_out tokens_output tokens_completion usage.output_tokens usage.completion_tokens response_tokens "
    "candidates_token_count eval_count",
    "cache_read": "gen_ai.usage.cache_read.input_tokens cached_tokens cache_read_tokens cached_content_token_count",
    "cache_write": "gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens cache_write_tokens",
    "usage": "usage token_usage usage_metadata usage_details tokens",
    "cost_usd": "cost_usd cost total_cost total_cost_usd response_cost gen_ai.usage.cost spend",
    "context": "retrieved_contexts retrieved_context retrieval_context retrieved_documents contexts context documents",
    "tool_calls": "tool_calls tools_called",
    "id": "request_id custom_id call_id correlation_id id",
}
_RESPONSE_FIELDS = frozenset({"time", "model", "served_by", "error", "status", "usage", "cost_usd", "latency_ms"})
FIELDS_BY_CONTAINER: dict[str, frozenset[str] | None] = {
    **dict.fromkeys(("request", "requestbody", "params", "kwargs"), frozenset({"model", "provider", "time"})),
    **dict.fromkeys(("response", "responsebody", "result"), _RESPONSE_FIELDS),
    **dict.fromkeys(("metadata", "meta", "metrics", "timing"), frozenset(FIELD_ALIASES) - {"prompt", "reply", "id"}),
    **dict.fromkeys(
        ("usage", "tokenusage", "usagemetadata", "usagedetails", "tokens"),
        frozenset({"input_tokens", "output_tokens", "cache_read", "cache_write", "cost_usd"}),
    ),
    **dict.fromkeys(("body", "message", "data", "attributes", "payload", "jsonpayload", "extra", "fields"), None),
}
"""The nested objects to search, with the fields to search for. None inherits the enclosing object's fields."""
_USAGE_ALIASES = {
    "input": "inputtokens",
    "prompt": "inputtokens",
    "output": "outputtokens",
    "completion": "outputtokens",
}


def normalize_key(name: str) -> str:
    """Return `name` in lowercase, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.casefold())


_NORMALIZED_ALIASES = {field: [normalize_key(name) for name in names.split()] for field, names in FIELD_ALIASES.items()}
COLUMNS = [name for names in FIELD_ALIASES.values() for name in names.split()]

KeyMapping = tuple[list[tuple[str, str]], list[tuple[str, frozenset[str] | None]]]


@lru_cache(maxsize=4096)
def map_keys_to_fields(keys: tuple[str, ...], target_fields: frozenset[str] | None) -> KeyMapping:
    """Return the (field, key) pairs in `keys` for `target_fields`, best first, and the nested keys to search.

    A log has few distinct key sets, so the cache almost always hits.
    """
    original_keys = {normalize_key(key): key for key in keys}
    if target_fields is FIELDS_BY_CONTAINER["usage"]:
        original_keys = {_USAGE_ALIASES.get(name, name): key for name, key in original_keys.items()}
    fields = [
        (field, original_keys[name])
        for field, names in _NORMALIZED_ALIASES.items()
        if target_fields is None or field in target_fields
        for name in names
        if name in original_keys
    ]
    return fields, [
        (original_keys[name], nested_fields or target_fields)
        for name, nested_fields in FIELDS_BY_CONTAINER.items()
        if name in original_keys
    ]
