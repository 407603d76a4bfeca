"""A prompt that is a list of chat messages, normalized to the shape of OpenAI's Chat Completions API."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import Cell, to_text
from evallanes.parsing.cell_decoding import KEEP_AS_TEXT_HINT, decode_collection

Message = dict[str, Any]
"""`role` and `content`, and optionally `name`, `tool_calls` and `tool_call_id`."""
SYSTEM_ROLES = ("system", "developer")
_ROLES = {role: role for role in (*SYSTEM_ROLES, "user", "assistant", "tool")}
_ROLES |= {"human": "user", "ai": "assistant", "gpt": "assistant", "model": "assistant"}
_SERIALIZED_START = re.compile(r"""\s*\[\s*\{\s*["'\u2018\u201c](?:role|content)["'\u2019\u201d]""")
_TEXT_PART_TYPES = ("text", "input_text", "output_text")
_MESSAGE_FORMAT_HINT = 'Write each message like {"role": "user", "content": "Hello."}.'


def find_messages(value: Any) -> list[Message] | None:
    """Parse the rendered prompt `value` as a message list, or return None if it is text or other data.

    Raises `InvalidSettingError` for a malformed list.
    """
    if isinstance(value, Cell) and value.lstrip().startswith("["):
        cell, value = value, decode_collection(value)
        if value is None and _SERIALIZED_START.match(cell):
            message = "the prompt looks like a message list but cannot be decoded"
            raise InvalidSettingError(message, f"Write the cell as JSON. {KEEP_AS_TEXT_HINT}")
    return parse_messages(value) if isinstance(value, list) and any(map(_is_message, value)) else None


def parse_messages(items: Sequence[Any]) -> list[Message]:
    """Normalize `items` to messages. Raises `InvalidSettingError` if any is malformed."""
    messages = [_parse_message(item, number) for number, item in enumerate(items, 1)]
    if messages[-1]["role"] == "assistant":
        # In a fine-tuning file that message is the reference answer, which the model must not see.
        raise InvalidSettingError(
            "the prompt's last message has role 'assistant'", "Remove it, as in {{ messages[:-1] }}."
        )
    return messages


def get_parts(message: Message) -> list[dict[str, Any]]:
    """Return the content of `message` as a list of parts."""
    content = message["content"]
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def has_only_text(messages: Sequence[Message]) -> bool:
    """Return whether every content part of `messages` is text."""
    return all(part["type"] == "text" for message in messages for part in get_parts(message))


def is_plain_prompt(messages: Sequence[Message]) -> bool:
    """Whether `messages` is one user message of text, which is equivalent to a text prompt."""
    return len(messages) == 1 and messages[0]["role"] == "user" and has_only_text(messages)


def format_content(message: Message) -> str:
    """Return the content of `message` as text, with a placeholder for each attachment."""
    return "\n".join(map(_format_part, get_parts(message)))


def format_messages(messages: Sequence[Message]) -> str:
    """Return `messages` as the text that judges, transcripts and Python checks receive."""
    if is_plain_prompt(messages):
        return format_content(messages[0])
    lines = []
    for message in messages:
        if content := format_content(message):
            speaker = " ".join(filter(None, (message["role"], message.get("name"))))
            lines.append(f"[{speaker}] {content}")
        functions = (call["function"] for call in message.get("tool_calls", ()))
        lines += (f"[tool call] {function['name']}({function['arguments']})" for function in functions)
    return "\n".join(lines)


def _format_part(part: dict[str, Any]) -> str:
    if part["type"] == "text":
        return str(part["text"])
    if part["type"] in ("tool_use", "tool_result"):
        return to_text(part)
    # The digest lets a regrade detect a changed attachment without copying its bytes into the transcript.
    return f"<{part['type']} {hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:8]}>"


def _get_role(item: dict[str, Any]) -> str | None:
    """`from` and `value` are ShareGPT's names for `role` and `content`."""
    return _ROLES.get(to_text(item.get("role", item.get("from"))).strip().lower())


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    if "role" in item:
        return "content" in item or (_get_role(item) is not None and not {"parts", "text"}.isdisjoint(item))
    return "value" in item and _get_role(item) is not None


def _parse_message(item: Any, number: int) -> Message:
    subject = f"message {number} of the prompt"
    if not isinstance(item, dict) or (role := _get_role(item)) is None:
        hint = "Use system, developer, user, assistant or tool. To send the list as text, write {{ column | tojson }}."
        raise InvalidSettingError(f"{subject} has no known 'role'", hint)
    content = item.get("content", item.get("value"))
    if isinstance(content, dict):
        content = [content]
    if isinstance(content, list):
        content = [_parse_part(part, subject) for part in content]
    elif content is not None:
        content = to_text(content)
    message: Message = {"role": role, "content": content}
    message |= {key: str(item[key]) for key in ("name", "tool_call_id") if item.get(key)}
    if calls := item.get("tool_calls"):
        message["tool_calls"] = _parse_tool_calls(calls, subject)
    elif content is None or (role != "tool" and not format_content(message).strip()):
        raise InvalidSettingError(f"{subject} has no 'content'", _MESSAGE_FORMAT_HINT)
    if role == "tool" and "tool_call_id" not in message:
        raise InvalidSettingError(
            f"{subject} has role 'tool' but no 'tool_call_id'", "Add the id of the call that it answers."
        )
    return message


def _parse_part(part: Any, subject: str) -> dict[str, Any]:
    """Text and images have one shape for every protocol. Other parts are passed through."""
    # Parquet exports give every part the keys of all the others, set to null.
    part = {key: value for key, value in part.items() if value is not None} if isinstance(part, dict) else part
    match part:
        case str(text):
            return {"type": "text", "text": str(text)}
        case {"type": part_type, "text": str(text)} if part_type in _TEXT_PART_TYPES:
            cache_control = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
            return {"type": "text", "text": str(text), **cache_control}
        case {"type": "image_url", "image_url": {"url": str()}}:
            return dict(part)
        case {"type": "image_url" | "input_image", "image_url": str(url)} | {
            "type": "image",
            "source": {"url": str(url)},
        }:
            detail = {"detail": part["detail"]} if "detail" in part else {}
            return {"type": "image_url", "image_url": {"url": url, **detail}}
        case {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}:
            return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}
        case {"type": str(part_type)} if part_type not in (*_TEXT_PART_TYPES, "image_url"):
            return dict(part)
    raise InvalidSettingError(
        f"{subject} has a malformed content part", 'Write it like {"type": "text", "text": "Hello."}.'
    )


def _parse_tool_calls(calls: Any, subject: str) -> list[dict[str, Any]]:
    parsed = []
    for call in calls if isinstance(calls, list) else [calls]:
        match call:
            case {"id": str(call_id), "function": {"name": str(name), "arguments": str() | dict() as arguments}}:
                function = {"name": name, "arguments": to_text(arguments)}
                parsed.append({"id": call_id, "type": "function", "function": function})
            case _:
                hint = 'Write it like {"id": "1", "function": {"name": "find", "arguments": "{}"}}.'
                raise InvalidSettingError(f"{subject} has a malformed tool call", hint)
    return parsed
