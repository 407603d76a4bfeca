"""Encodes and normalizes the messages of an Anthropic request."""

import re
from collections.abc import Sequence
from typing import Any

from evallanes.common.errors import InvalidSettingError
from evallanes.gateway.protocols.types import Json
lazy from evallanes.config.messages import SYSTEM_ROLES, Message, format_content, get_parts, has_only_text
lazy from evallanes.parsing.cell_decoding import decode_collection

_DATA_URL = r"(?s)data:([^;,]+);base64,(.*)"
# Claude Code describes the repository that it runs in, with commit hashes that change at every set-up.
_CONTEXT_START = "<system-reminder>\nAs you answer the user's questions, you can use the following context:\n"
_CONTEXT_END = "Claude Code attached this context automatically"
_GIT_STATUS = rf"(?s)# gitStatus\nThis is the git status at .*?\n(?=# \w+\n|{_CONTEXT_END}|</system-reminder>)"


def join_system_prompt(system: str, messages: Sequence[Message]) -> str:
    """Return `system` followed by the system messages in `messages`."""
    system_messages = [message for message in messages if message["role"] in SYSTEM_ROLES]
    if len(system_messages) == len(messages) or not has_only_text(system_messages):
        message = "Anthropic's protocol requires a user message, and system messages of text only"
        raise InvalidSettingError(message, "Move the task and any attachment to a message with role 'user'.")
    return "\n\n".join(filter(None, (system, *map(format_content, system_messages))))


def encode_history(messages: Sequence[Message]) -> list[Json]:
    """Encode `messages`, except the system messages."""
    history: list[Json] = []
    previous_role = ""
    for message in messages:
        role, content = message["role"], message["content"]
        if role in SYSTEM_ROLES:
            continue
        if isinstance(content, list) or "tool_calls" in message:
            content = [*map(_encode_part, get_parts(message)), *map(_encode_tool_use, message.get("tool_calls", ()))]
        if role != "tool":
            history.append({"role": role, "content": content})
        else:
            # The results of parallel calls belong in one user message.
            if previous_role != "tool":
                history.append({"role": "user", "content": []})
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
            history[-1]["content"].append(result)
        previous_role = role
    return history


def remove_git_status(message: Any) -> Any:
    """Return a copy of `message` without Claude Code's description of the git repository."""
    if not (isinstance(message, dict) and isinstance(message.get("content"), list)):
        return message
    blocks = []
    for block in message["content"]:
        if isinstance(block, dict) and isinstance(text := block.get("text"), str) and text.startswith(_CONTEXT_START):
            block = {**block, "text": re.sub(_GIT_STATUS, "", text)}
            if block["text"].removeprefix(_CONTEXT_START).startswith((_CONTEXT_END, "</system-reminder>")):
                continue
        blocks.append(block)
    return {**message, "content": blocks}


def _encode_part(part: Json) -> Json:
    if part["type"] != "image_url":
        return part
    url = part["image_url"]["url"]
    if match := re.fullmatch(_DATA_URL, url):
        return {"type": "image", "source": {"type": "base64", "media_type": match[1], "data": match[2]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _encode_tool_use(call: Json) -> Json:
    function = call["function"]
    if not isinstance(arguments := decode_collection(function["arguments"] or "{}"), dict):
        raise InvalidSettingError(
            "the 'arguments' of a tool call are not a JSON object", 'Write them like {"order": 17}.'
        )
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": arguments}
