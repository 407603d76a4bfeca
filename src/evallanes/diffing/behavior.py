"""Reads what an agent was told and what it did from a recording, in any protocol."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, field

from evallanes.common.json_codec import decode_json, encode_json
from evallanes.common.money import to_usd
from evallanes.diffing.types import CallKind, Totals
from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.input_texts import iter_input_texts, read_system_prompt
from evallanes.gateway.protocols.registry import find_protocol
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, InBandError, Json, Reply
from evallanes.gateway.tool_names import MCP_SERVER, strip_mcp_prefix
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.recording.types import FUNCTION_PROTOCOL, HTTP_PROTOCOL, RecordedCall, Recording, is_system_message
lazy from evallanes.recording.http.bodies import list_json_rpc_messages
lazy from evallanes.recording.http.matching import normalize_request

_MCP_SESSION_METHOD = re.compile(r"initialize|ping|notifications/.+|logging/setLevel|.+/(?:discover|list)")
_MCP_CALL_METHODS = ("tools/call", "resources/read", "prompts/get")
_PATH_ID = re.compile(r"(?<=/)(?!v\d+(?:/|$))[^/]*[\d@][^/]*")


class Call(Struct):
    """A call to a tool, an MCP server, a recorded function or an HTTP service."""

    kind: CallKind
    name: str
    arguments: Any
    step: int
    """Calls with the same step may have been concurrent, so their order is not compared."""


class Prompt(Struct):
    """The first `request` that has a particular system prompt."""

    protocol: Protocol
    request: Json
    prefix: list[Any]
    """The system fields, and the first message if it is a system message."""

    def read_system_text(self) -> str:
        """Return the text of the system prompt."""
        protocol, history = self.protocol, self.request.get(self.protocol.history_field)
        body = {key: self.request[key] for key in protocol.system_fields if key in self.request}
        body[protocol.history_field] = list(filter(is_system_message, history)) if isinstance(history, list) else []
        return _read_system_text(protocol, encode_json(body))


class UserMessage(Struct):
    """A request's input that follows the model's last turn."""

    protocol: Protocol
    items: Any
    reply_count: int | None
    """If it starts another conversation, the number of earlier replies, which it may quote."""


class Behavior(Struct):
    """The content of one recording."""

    recording: Recording
    totals: Totals = field(default_factory=Totals)
    prompts: list[Prompt] = field(default_factory=list)
    messages: list[UserMessage] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    replies: list[str] = field(default_factory=list)
    """The model's replies that call no tool. They are the answers of a recording that stores none."""


def read_behavior(recording: Recording) -> Behavior:
    """Return the behavior in `recording`. Raises one of `MALFORMED_ERRORS` or `InBandError` if it is corrupted."""
    behavior = Behavior(recording)
    totals, is_tool_turn, costs = behavior.totals, False, [call.cost for call in recording.calls]
    for call in recording.calls:
        if protocol := find_protocol(call.protocol):
            if call.reply:
                totals.tokens += _count_tokens(protocol, call.reply)
            if protocol.is_conversational and not call.optional:
                _read_request(behavior, protocol, call.request, is_tool_turn=is_tool_turn)
                if call.reply:
                    totals.model_calls += 1
                    is_tool_turn = _read_reply(behavior, protocol.read_reply(call.reply))
        elif call.optional:
            continue
        elif call.protocol == HTTP_PROTOCOL:
            behavior.calls += _read_http_calls(call, totals.model_calls)
        elif call.protocol == FUNCTION_PROTOCOL:
            arguments = call.request["arguments"]
            with suppress(ValueError):  # A redacted number is not JSON.
                arguments = decode_json(arguments.encode(), allow_inf_nan=True)
            behavior.calls.append(Call("function", str(call.request["name"]), arguments, totals.model_calls))
    totals.cost_usd = None if None in costs else to_usd(sum(filter(None, costs)))
    totals.turns = len(recording.answers or behavior.replies)
    return behavior


def list_model_replies(recording: Recording) -> list[tuple[Prompt, Reply]]:
    """Return the readable replies in the `recording` of a judge or a simulated user, each with its request."""
    replies = []
    for call in recording.calls:
        if (protocol := find_protocol(call.protocol)) and protocol.is_conversational and call.reply:
            with suppress(*MALFORMED_ERRORS, InBandError):
                replies.append((Prompt(protocol, call.request, []), protocol.read_reply(call.reply)))
    return replies


def read_input_text(protocol: Protocol, items: Any) -> str:
    """Return the text of the history `items`, without system messages, tool results and the model's turns."""
    items = [item for item in items if not is_system_message(item)] if isinstance(items, list) else items
    texts = iter_input_texts(protocol, {protocol.history_field: items})
    return "\n\n".join([text for text, is_tool_result in texts if not is_tool_result])


def normalize_tool_name(name: str) -> str:
    """Return `name` without the prefix that a coding agent gives to a scenario's tools."""
    return strip_mcp_prefix(name, [name.partition(MCP_SERVER)[2].lstrip("_./")]) if MCP_SERVER in name else name


def _count_tokens(protocol: Protocol, reply: Json) -> int:
    try:
        usage = protocol.read_usage(reply).usage
    except MALFORMED_ERRORS:  # Some servers report no usage.
        return 0
    return usage.input + usage.output


def _read_request(behavior: Behavior, protocol: Protocol, request: Json, *, is_tool_turn: bool) -> None:
    """Texts are slow to extract, so that is left to the comparison of requests that differ."""
    history, prefix = request.get(protocol.history_field), list(map(request.get, protocol.system_fields))
    if history and isinstance(history, list) and is_system_message(history[0]):
        prefix.append(history[0])
    if prefix not in [prompt.prefix for prompt in behavior.prompts]:
        behavior.prompts.append(Prompt(protocol, request, prefix))
    if is_tool_turn:
        return
    reply_count: int | None = len(behavior.replies)
    if behavior.messages and isinstance(history, list):
        for index, item in reversed(list(enumerate(history))):
            if isinstance(item, dict) and protocol.is_model_output(item):
                history, reply_count = history[index + 1 :], None
                break
    if isinstance(history, list):
        history = [item for item in history if not is_system_message(item)]
        if not behavior.totals.model_calls:  # The user wrote these assistant messages, as examples or as history.
            history = [_to_user_message(protocol, item) for item in history]
    behavior.messages.append(UserMessage(protocol, history, reply_count))


def _to_user_message(protocol: Protocol, item: Any) -> Any:
    return item | {"role": "user"} if isinstance(item, dict) and protocol.is_model_output(item) else item


@lru_cache(maxsize=256)
def _read_system_text(protocol: Protocol, serialized_body: bytes) -> str:
    return read_system_prompt(protocol, decode_json(serialized_body))


def _read_reply(behavior: Behavior, reply: Reply) -> bool:
    """Add `reply` to `behavior`, and return whether it calls a tool."""
    for call in reply.tool_calls:
        behavior.calls.append(Call("tool", normalize_tool_name(call.name), call.arguments, len(behavior.calls)))
    if not reply.tool_calls:
        behavior.replies.append(strip_reasoning(reply.text))
    return bool(reply.tool_calls)


def _read_http_calls(call: RecordedCall, step: int) -> list[Call]:
    request = normalize_request(call.request)
    messages = list_json_rpc_messages(request)
    methods = [str(message.get("method", "ping")) for message in messages]
    if messages and all(method in _MCP_CALL_METHODS or _MCP_SESSION_METHOD.fullmatch(method) for method in methods):
        calls = []
        for method, message in zip(methods, messages, strict=True):
            parameters = message.get("params") or {}
            if method == "tools/call":
                calls.append(Call("mcp", str(parameters.get("name")), parameters.get("arguments") or {}, step))
            elif method in _MCP_CALL_METHODS:
                calls.append(Call("mcp", method, parameters, step))
        return calls
    if any(event.get("event") == "endpoint" for event in (call.reply or {}).get("events", ())):
        return []  # It opens the stream of MCP's older transport.
    method, url = request.pop("method"), urlsplit(request.pop("url"))
    path = _PATH_ID.sub("{id}", url.path)
    arguments = {"path": url.path} if path != url.path else {}
    arguments |= {key: value for key, value in request.items() if value}
    return [Call("http", f"{method} {url.hostname}{path}", arguments, step)]
