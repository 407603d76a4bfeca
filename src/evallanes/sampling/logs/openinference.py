"""Converts the attributes of an OpenInference LLM span to a flat log record."""

import re
from contextlib import suppress
from typing import Any
lazy import ast

from evallanes.sampling.logs.messages import decode_if_json

Json = dict[str, Any]
SPAN_KIND = "openinference.span.kind"
ATTRIBUTE_PREFIXES = ("openinference.", "llm.", "input.value", "output.value")
_OPAQUE_ATTRIBUTES = frozenset({"input.value", "output.value", "llm.invocation_parameters"})
_LIST_ATTRIBUTES = frozenset(
    {"llm.input_messages", "llm.output_messages", "llm.prompts", "llm.choices", "retrieval.documents"}
)
_FIELDS_BY_ATTRIBUTE = {
    "llm.token_count.prompt": "input_tokens",
    "llm.token_count.completion": "output_tokens",
    "llm.token_count.prompt_details.cache_read": "cache_read_tokens",
    "llm.token_count.prompt_details.cache_write": "cache_write_tokens",
    "llm.cost.total": "cost_usd",
    "llm.finish_reason": "finish_reason",
}


def flatten_attributes(value: Any, key: str = "") -> Json:
    """Flatten `value`, located at `key`, to dotted keys with list indexes, as in OTLP.

    Exports nest attributes partly or fully, and pad them with nulls.
    """
    if key in _LIST_ATTRIBUTES and isinstance(value, str):
        value = _parse_list_cell(value)
    if key in _OPAQUE_ATTRIBUTES or not isinstance(value, dict | list):
        return {} if value is None else {key: value}
    flattened: Json = {}
    for name, child in value.items() if isinstance(value, dict) else enumerate(value):
        flattened |= flatten_attributes(child, f"{key}.{name}" if key else str(name))
    return flattened


def convert_llm_attributes(attributes: Json) -> Json:
    """`attributes` must be flattened. The result has only the fields that the span has."""
    parameters = decode_if_json(attributes.get("llm.invocation_parameters"))
    parameters = parameters if isinstance(parameters, dict) else {}
    # llm.model_name is the model in the response, which a failed call does not have. A cohort is the requested model.
    response_model = attributes.get("llm.response.model_name") or attributes.get("llm.model_name")
    record = {
        "model": attributes.get("llm.request.model_name") or parameters.get("model") or response_model,
        "response.model": response_model,
        "provider": attributes.get("llm.provider") or attributes.get("llm.system"),
        "prompt": _extract_prompt(attributes),
        "reply": _extract_reply(attributes, has_several_choices=parameters.get("n") not in (None, 1)),
        **{field: attributes.get(name) for name, field in _FIELDS_BY_ATTRIBUTE.items()},
    }
    return {field: value for field, value in record.items() if value is not None}


def _parse_list_cell(cell: str) -> Any:
    """A table cell has a list as JSON, or as the Python literal that pandas writes."""
    if isinstance(value := decode_if_json(cell), str) and value.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError):
            return ast.literal_eval(value)
    return value


def _list_items(attributes: Json, list_key: str, item_prefix: str) -> list[Json]:
    """Group the keys `list_key.N.item_prefix.NAME` by N, in numeric order. `item_prefix` is optional in a key."""
    pattern = re.compile(rf"{re.escape(list_key)}\.(\d{{1,6}})(?:\.{item_prefix})?(?:\.(.+))?")
    items: dict[int, Json] = {}
    for key, value in attributes.items():
        if key.startswith(list_key) and (match := pattern.fullmatch(key)):
            items.setdefault(int(match[1]), {})[match[2] or "text"] = value
    return [items[index] for index in sorted(items)]


def _convert_message(message: Json) -> Json:
    """Only text parts are kept, so reasoning is never scored or sent to a judge."""
    parts = _list_items(message, "contents", "message_content")
    texts = [str(part["text"]) for part in parts if "text" in part and part.get("type") in (None, "text", "refusal")]
    tool_calls = {key: value for key, value in message.items() if key.startswith(("tool_calls.", "function_call_"))}
    return {
        "role": message.get("role"),
        "content": "".join(texts) or message.get("content", ""),
        "tool_calls": tool_calls or [part for part in parts if part.get("type") == "tool_use"],
    } | ({"tool_call_id": message["tool_call_id"]} if "tool_call_id" in message else {})


def _extract_prompt(attributes: Json) -> Any:
    if messages := _list_items(attributes, "llm.input_messages", "message"):
        # Nested, so that a history that ends with an assistant message is not read as containing the reply.
        return [list(map(_convert_message, messages))]
    prompts = [prompt.get("text") for prompt in _list_items(attributes, "llm.prompts", "prompt")]
    return prompts or attributes.get("input.value")


def _extract_reply(attributes: Json, *, has_several_choices: bool) -> Any:
    if messages := _list_items(attributes, "llm.output_messages", "message"):
        # Chat completions have one message per choice. The Responses API has one per item of a single reply.
        if has_several_choices or all("content" in message for message in messages):
            del messages[1:]
        return [_convert_message(message) | {"role": "assistant"} for message in messages]
    if choices := _list_items(attributes, "llm.choices", "completion"):
        return choices[0].get("text")
    output = attributes.get("output.value")
    if isinstance(response := decode_if_json(output), dict):
        with suppress(LookupError, TypeError):
            return response["generations"][0][0]["text"]  # LangChain's LLMResult.
        if "choices" in response or "candidates" in response:
            return response
    return output
