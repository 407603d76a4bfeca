"""Converts logged requests and replies, in any supported format, to the message list that scenarios use."""

import re
from collections.abc import Iterator
from typing import Any

from evallanes.common.text import to_text
from evallanes.config.messages import Message
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.sampling.logs.messages import PromptWithInstructions, decode_if_json, decode_provider_payload

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
_ROLES |= {"developer": "system", "human": "user", "function": "tool"} | dict.fromkeys(
    ("model", "ai", "bot"), "assistant"
)
_REQUEST_KEYS = ("messages", "contents", "input", "prompt")
_RESPONSE_KEYS = ("choices", "candidates", "message", "output", "body", "content", "parts")
_CALL_TYPES = ("tool_call", "tool_use", "function_call", "custom_tool_call")
_RESULT_TYPES = ("tool_result", "tool_call_response", "function_call_output", "custom_tool_call_output")
_TEXT_TYPES = (None, "text", "input_text", "output_text")
_FLAT_CALL_KEY = re.compile(r"(?:tool_calls\.(\d+)\.|function_call[._])(?:.*\.)?(id|name|arguments)(?:_json)?")
_DOCUMENT_KEYS = ("text", "content", "page_content", "document.content")


def parse_request(value: Any) -> list[Message]:
    """Return the text messages, tool calls and tool results in the logged prompt `value`."""
    if isinstance(value, PromptWithInstructions):
        return [*_iter_messages(value[0], "system"), *_iter_messages(value[1], "user")]
    return list(_iter_messages(value, "user"))


def find_reply_calls(value: Any) -> list[dict[str, Any]] | None:
    """Return the tool calls in the logged reply `value`, or None if its format would not show any."""
    value = decode_provider_payload(value)
    if isinstance(value, list):
        call_lists = [calls for item in value if (calls := find_reply_calls(item)) is not None]
        return [call for calls in call_lists for call in calls] if call_lists else None
    if not isinstance(value, dict):
        return None
    if call := _parse_call_part(value):
        return [call]
    calls = parse_tool_calls(value.get("tool_calls") or value.get("function_call"))
    key = next((key for key in _RESPONSE_KEYS if value.get(key)), "")
    inner = value.get(key)
    inner_calls = find_reply_calls(inner[:1] if key in ("choices", "candidates") and isinstance(inner, list) else inner)
    is_message = inner_calls is not None or not {"role", "tool_calls", "finish_reason"}.isdisjoint(value)
    return calls or inner_calls or ([] if is_message or value.get("type") == "text" else None)


def parse_tool_calls(value: Any) -> list[dict[str, Any]]:
    """Return the calls in `value`: a list of calls or names, one call, or a span's flattened attributes."""
    value = decode_if_json(value)
    if isinstance(value, dict):
        calls_by_index: dict[str, dict[str, Any]] = {}
        for key, item in value.items():
            if match := _FLAT_CALL_KEY.fullmatch(str(key)):
                calls_by_index.setdefault(match[1], {})[match[2]] = item
        value = list(calls_by_index.values()) or [value]
    items = value if isinstance(value, list) else re.findall(r"[^,;\s]+", value) if isinstance(value, str) else []
    return [_build_call(item if isinstance(item, dict) else {"name": item}) for item in items if item]


def parse_documents(value: Any) -> list[str]:
    """Return the texts in `value`: one text, or a list of texts or documents."""
    value = decode_if_json(value)
    texts = (
        next((item[key] for key in _DOCUMENT_KEYS if key in item), None) if isinstance(item, dict) else item
        for item in (value if isinstance(value, list) else [value])
    )
    return [str(text) for text in texts if isinstance(text, str) and text.strip()]


def _get_first(mapping: dict[str, Any], *keys: str) -> Any:
    return next((mapping[key] for key in keys if mapping.get(key) is not None), "")


def _build_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = _get_first(function, "arguments", "input", "args") or "{}"
    return {
        "id": to_text(_get_first(call, "call_id", "id", "toolUseId")),
        "type": "function",
        "function": {"name": to_text(_get_first(function, "name", "tool")), "arguments": to_text(arguments)},
    }


def _parse_call_part(part: dict[str, Any]) -> dict[str, Any] | None:
    call = part if part.get("type") in _CALL_TYPES else _get_first(part, "functionCall", "toolUse")
    return _build_call(call) if isinstance(call, dict) else None


def _parse_result_part(part: dict[str, Any]) -> Message | None:
    result = part if part.get("type") in _RESULT_TYPES else _get_first(part, "functionResponse", "toolResult")
    if not isinstance(result, dict):
        return None
    content = _get_first(result, "content", "output", "response", "result")
    call_id = _get_first(result, "tool_use_id", "call_id", "toolUseId", "id")
    text = "\n".join(parse_documents(content)) if isinstance(content, list) else ""
    return {"role": "tool", "content": text or to_text(content), "tool_call_id": to_text(call_id)}


def _iter_messages(value: Any, role: str) -> Iterator[Message]:
    value = decode_provider_payload(value)
    if isinstance(value, list):
        for item in value:
            yield from _iter_messages(item, role)
    elif not isinstance(value, dict):
        if value is not None and to_text(value).strip():
            yield {"role": role, "content": to_text(value)}
    elif "role" in value:
        yield from _split_message(value, _ROLES.get(str(value["role"]).lower(), "user"))
    elif (call := _parse_call_part(value)) or (
        "type" in value and value["type"] in (*_RESULT_TYPES, "reasoning", "text")
    ):
        yield from _split_message({"content": [value]}, "assistant" if call else role)
    elif key := next((key for key in _REQUEST_KEYS if value.get(key)), None):
        for system_key in ("system", "instructions"):
            yield from _iter_messages(value.get(system_key), "system")
        yield from _iter_messages(value[key], role)
    elif value:
        yield {"role": role, "content": to_text(value)}


def _split_message(message: dict[str, Any], role: str) -> Iterator[Message]:
    """Yield the tool results that `message` contains, then the rest of it."""
    content = _get_first(message, "content", "parts", "text")
    texts, calls = [], parse_tool_calls(message.get("tool_calls") or message.get("function_call"))
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            texts.append(to_text(part))
        elif result := _parse_result_part(part):
            yield result
        elif call := _parse_call_part(part):
            calls += [] if call in calls else [call]
        elif part.get("type") in _TEXT_TYPES and not part.get("thought") and (documents := parse_documents(part)):
            texts += documents
        elif role == "tool":
            texts.append(to_text(part))
    text = "\n".join(filter(None, texts))
    if role == "tool" and texts:
        yield {"role": role, "content": text, "tool_call_id": to_text(_get_first(message, "tool_call_id", "id"))}
    elif role == "assistant" and calls:
        yield {"role": role, "content": strip_reasoning(text) or None, "tool_calls": calls}
    elif (text := strip_reasoning(text) if role == "assistant" else text).strip():
        yield {"role": role, "content": text}
