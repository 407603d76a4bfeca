"""Encodes the built-in agent's messages for Converse, by way of Anthropic's content blocks."""

from collections.abc import Sequence
from itertools import count, groupby

from evallanes.common.errors import InvalidSettingError
from evallanes.config.messages import Message
from evallanes.gateway.protocols import anthropic_messages
from evallanes.gateway.protocols.types import Json


def encode_history(messages: Sequence[Message]) -> list[Json]:
    """Encode `messages`, except the system messages. Converse requires the roles to alternate."""
    document_names = map("Document {}".format, count(1))  # Each must be unique in the request.

    def encode_content(content: str | list[Json]) -> list[Json]:
        return [{"text": content}] if isinstance(content, str) else list(map(encode_block, content))

    def encode_block(block: Json) -> Json:
        match block:
            case {"type": "text", "text": text}:
                return {"text": text}
            case {"type": "tool_use", "id": call_id, "name": name, "input": arguments}:
                return {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}
            case {"type": "tool_result", "tool_use_id": call_id, "content": content}:
                return {"toolResult": {"toolUseId": call_id, "content": encode_content(content)}}
            case {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}:
                media = {"format": media_type.partition("/")[2], "source": {"bytes": data}}
                return {kind: media | ({"name": next(document_names)} if kind == "document" else {})}
        raise InvalidSettingError("Converse accepts only text, and inline images and documents", "Attach the file.")

    return [
        {"role": role, "content": [block for message in group for block in encode_content(message["content"])]}
        for role, group in groupby(anthropic_messages.encode_history(messages), lambda message: message["role"])
    ]
