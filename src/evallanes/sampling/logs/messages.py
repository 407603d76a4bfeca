"""Extracts text from requests and replies, in the formats of providers and of the GenAI conventions."""

import json
from contextlib import suppress
from typing import Any

from evallanes.common.text import to_text

_PROVIDER_REPLY_KEYS = ("choices", "candidates", "message", "output", "parts", "content", "body", "text", "output_text")
_CUSTOM_REPLY_KEYS = ("reply", "response", "answer", "completion", "refusal")
_CHOICE_LIST_KEYS = ("choices", "candidates")
_TOOL_CALL_TYPES = frozenset({"tool_call", "tool_use", "function_call", "custom_tool_call", "computer_call"})
_NON_TEXT_TYPES = frozenset({"reasoning", "thinking", "redacted_thinking", "blob", "uri", "file", "image", "image_url"})
_ENVELOPE_KEYS = frozenset({"role", "finish_reason", "status_code", "error", "usage", "index", "model"})
_MODEL_ROLES = (None, "assistant", "model", "ai", "bot")


class PromptWithInstructions(list[Any]):
    """A prompt whose first item is the system instructions, which have no role in the log."""


def decode_if_json(value: Any) -> Any:
    """Return `value` parsed if it is a string that contains a JSON object or array, and else unchanged."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def decode_provider_payload(value: Any) -> Any:
    """Return `value` parsed if it is a provider's request or response logged as a string, and else unchanged."""
    return inner if isinstance(value, str) and _is_from_provider(inner := decode_if_json(value)) else value


def _is_from_provider(value: Any) -> bool:
    """Return whether `value` is a response or a message list, and not an answer that happens to be JSON."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and (
        ("role" in first and ("content" in first or "parts" in first))
        or ("model" in first and ("usage" in first or "messages" in first or "id" in first))
    )


def extract_reply(value: Any) -> tuple[str | None, bool]:
    """Return the text of the reply `value` without reasoning (None if not logged), and whether it calls a tool."""
    if isinstance(value, str):
        return value, False
    if value is None:
        return "", False
    if isinstance(value, list):
        return _extract_reply_from_parts(value)
    if not isinstance(value, dict):
        return to_text(value), False
    kind = str(value.get("type"))
    if kind == "text" and isinstance(text := value.get("text", value.get("content")), str):
        return text, False
    if kind in _TOOL_CALL_TYPES or "functionCall" in value or "toolUse" in value:
        return "", True
    if (
        kind in _NON_TEXT_TYPES
        or kind.endswith(("_call", "_use", "_result", "_response"))
        or value.get("thought") is True
    ):
        return "", False
    calls_tools = bool(value.get("tool_calls") or value.get("function_call"))
    reply_keys = [key for key in (*_PROVIDER_REPLY_KEYS, *_CUSTOM_REPLY_KEYS) if key in value]
    for key in reply_keys:
        if inner := value[key]:
            reply_text, inner_calls_tools = extract_reply(
                inner[0] if key in _CHOICE_LIST_KEYS and isinstance(inner, list) else inner
            )
            return reply_text, calls_tools or inner_calls_tools
    if reply_keys or calls_tools:
        return "", calls_tools
    return to_text(value) if value and _ENVELOPE_KEYS.isdisjoint(value) else None, False


def _extract_reply_from_parts(parts: list[Any]) -> tuple[str | None, bool]:
    """If `parts` is an entire conversation, use only the model's last turn."""
    if len(parts) == 1 and isinstance(parts[0], dict) and parts[0].get("role") in _MODEL_ROLES:
        return extract_reply(parts[0])
    start = len(parts)
    while start and (not isinstance(part := parts[start - 1], dict) or part.get("role") in _MODEL_ROLES):
        start -= 1
    replies = [extract_reply(part) for part in parts[start:]]
    texts = [text for text, _ in replies if text is not None]
    return "".join(texts) if texts or not replies else None, any(calls_tools for _, calls_tools in replies)


def split_off_reply(messages: Any) -> tuple[Any, Any]:
    """Split `messages` into the prompt and the final model message, which is None if there is none."""
    last = messages[-1] if isinstance(messages, list) and messages else None
    if isinstance(last, dict) and last.get("role") in _MODEL_ROLES[1:]:
        return messages[:-1], last
    return messages, None


def format_prompt(value: Any) -> str:
    """Format the logged prompt or conversation `value` as text for a judge."""
    value = decode_provider_payload(value)
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(format_prompt, value)))
    if isinstance(value, dict):
        if "role" in value:
            return (
                f"{value['role']}: "
                f"{format_prompt(value.get('content') or value.get('parts') or value.get('tool_calls'))}"
            )
        if str(value.get("type")) in _NON_TEXT_TYPES:
            return ""
        keys = ("system", "instructions", "messages", "contents", "input", "prompt", "text", "content")
        if contents := [value[key] for key in keys if isinstance(value.get(key), str | list)]:
            return format_prompt(contents)
    return to_text(value)
