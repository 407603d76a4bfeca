"""Reads the texts that a request gives to a model, in any conversational protocol."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import to_json

from evallanes.config.messages import SYSTEM_ROLES
from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.types import Json

_CONTENT_KEYS = (
    *("text", "content", "parts", "output", "stdout"),
    *("source", "document", "searchResult", "guardContent", "toolResult"),
)
"""The keys that lead to text. The others hold ids, settings or media."""
_GEMINI_RESULT_KEYS = frozenset({"functionResponse", "function_response"})
_RESULT_TYPE_SUFFIXES = ("tool_result", "_call_output")


class InputText(NamedTuple):
    """The text of one message, content part or document."""

    text: str
    is_tool_result: bool


def iter_input_texts(protocol: Protocol, body: Json) -> Iterator[InputText]:
    """Yield the system prompt, the messages and the tool results of the request `body`, without the model's turns."""
    for field in (*protocol.system_fields, "documents"):
        yield from _iter_texts(protocol, body.get(field), is_tool_result=False)
    history = body.get(protocol.history_field)
    for item in history if isinstance(history, list) else [history]:
        if not (isinstance(item, dict) and (protocol.is_model_output(item) or item.get("type") == "reasoning")):
            yield from _iter_texts(protocol, item, is_tool_result=False)


def read_system_prompt(protocol: Protocol, body: Json) -> str:
    """Return the text of the system fields and the system messages of the request `body`."""
    parts = [body[field] for field in protocol.system_fields if field in body]
    if isinstance(history := body.get(protocol.history_field), list):
        parts += [item for item in history if isinstance(item, dict) and item.get("role") in SYSTEM_ROLES]
    return "\n\n".join([text for text, _ in _iter_texts(protocol, parts, is_tool_result=False)]) if parts else ""


def _iter_texts(protocol: Protocol, value: Any, *, is_tool_result: bool) -> Iterator[InputText]:
    if isinstance(value, str):
        yield InputText(value, is_tool_result)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_texts(protocol, item, is_tool_result=is_tool_result)
    elif isinstance(value, dict):
        yield from _iter_part_texts(protocol, value, is_tool_result=is_tool_result)


def _iter_part_texts(protocol: Protocol, part: Json, *, is_tool_result: bool) -> Iterator[InputText]:
    is_tool_result = (
        is_tool_result
        or part.get("role") in ("tool", "function")
        or str(part.get("type")).endswith(_RESULT_TYPE_SUFFIXES)
        or "toolResult" in part
    )
    if not _GEMINI_RESULT_KEYS.isdisjoint(part):
        results = protocol.read_tool_results({protocol.history_field: [{"parts": [part]}]})
        yield from (InputText(result.text, True) for result in results)
    elif "json" in part:
        yield InputText(to_json(part["json"]).decode(), is_tool_result)
    elif part.get("type") == "text" and isinstance(part.get("data"), str):  # The source of an Anthropic document.
        yield InputText(part["data"], is_tool_result)
    else:
        for key in _CONTENT_KEYS:
            if key != "source" or not isinstance(part.get(key), str):  # A search result's source is its URL.
                yield from _iter_texts(protocol, part.get(key), is_tool_result=is_tool_result)
