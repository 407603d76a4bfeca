"""The OpenAI Chat Completions protocol, including the variations of compatible servers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from evallanes.config.tools import Tool
from evallanes.gateway.protocols.base import ChatProtocol
from evallanes.gateway.protocols.body_fields import (
    extract_text,
    get_required,
    get_token_count,
    parse_arguments,
    require_string,
)
from evallanes.gateway.protocols.finish_reasons import classify_finish_reason
from evallanes.gateway.protocols.openai import OpenAIProtocol, build_billed_usage
from evallanes.gateway.protocols.openai_tool_fees import get_chat_search_fee_usd
from evallanes.gateway.protocols.sse import DONE_EVENT, serialize_events
from evallanes.gateway.protocols.types import (
    BilledUsage,
    InBandError,
    Json,
    MissingReplyError,
    Reply,
    ToolCall,
    ToolResult,
)
from evallanes.results.trial import Usage
lazy from evallanes.config.messages import Message
lazy from evallanes.gateway.protocols.chat_deltas import ToolCallAccumulator, join_fragments, merge_delta
lazy from evallanes.gateway.protocols.fragments import TEXT_FIELDS, Fragment, FragmentCollector

_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
# From GPT-5.4 on, this API rejects tools for a reasoning model, and the later models reason by default.
_TOOLS_NEED_RESPONSES = re.compile(r"(openai|azure)/gpt-(5\.[4-9]|[6-9])")


class OpenAIChat(OpenAIProtocol, ChatProtocol):
    """POST /chat/completions."""

    name = "openai-chat"
    path = "/chat/completions"
    tool_fields = ("tools", "functions")
    delta_fields = ("choices",)
    usage_keys = ("prompt_tokens",)
    part_types = frozenset({"text", "image_url", "input_audio", "file", "refusal", "video_url", "audio_url"})

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        requested_limits = {field: count for field in _LIMIT_FIELDS if (count := get_token_count(body, field))} or {
            limit_field: limit
        }
        limits = {field: min(count, ceiling or count) for field, count in requested_limits.items()}
        body.update(limits)
        if body.get("stream"):
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
        return max(limits.values()) * (get_token_count(body, "n") or 1)

    def has_web_search(self, body: Json) -> bool:
        tool_types = [tool.get("type") or "" for tool in body.get("tools") or ()]
        return any("web_search" in tool_type for tool_type in tool_types) or super().has_web_search(body)

    def get_tool_schemas(self, body: Json) -> dict[str, Json | None]:
        functions = [tool["function"] for tool in body.get("tools") or () if "function" in tool]
        return {function["name"]: function.get("parameters") or {} for function in functions}

    def read_tool_results(self, body: Json) -> Iterator[ToolResult]:
        for message in body["messages"]:
            if message.get("role") in ("tool", "function"):
                yield ToolResult(message.get("tool_call_id") or "", extract_text(message.get("content")))

    def assemble_stream(self, events: Iterable[Json]) -> Json:
        body: Json = {}
        choices: dict[int, Json] = {}
        tool_calls: defaultdict[int, ToolCallAccumulator] = defaultdict(ToolCallAccumulator)
        for event in events:
            if event.get("error"):
                raise InBandError(event["error"])
            body.update((key, value) for key, value in event.items() if value)
            for chunk in filter(None, event.get("choices") or ()):
                index = chunk.get("index") or 0
                choice = choices.setdefault(index, {"index": index, "message": {"role": "assistant", "content": None}})
                # A server that cannot stream may send its complete `message` as the only chunk.
                is_only_message = "delta" not in chunk and choice["message"]["content"] is None
                delta = dict(chunk.get("message" if is_only_message else "delta") or {})
                for call in filter(None, delta.pop("tool_calls", None) or ()):
                    tool_calls[index].add_delta(call)
                merge_delta(choice["message"], delta)
                for key, value in chunk.items():
                    if key == "logprobs":
                        merge_delta(choice, {key: value})
                    elif value and key not in ("delta", "message", "text"):
                        choice[key] = value
        # Some servers never send [DONE], so a finish reason is the only evidence that the reply is complete.
        if not choices or not all(choice.get("finish_reason") for choice in choices.values()):
            raise MissingReplyError("the stream ended early")
        body.pop("obfuscation", None)
        body["choices"] = [join_fragments(choices[index]) for index in sorted(choices)]
        for choice in body["choices"]:
            if calls := tool_calls[choice["index"]].calls:
                choice["message"]["tool_calls"] = [
                    join_fragments({key: value for key, value in call.items() if key != "index"}) for call in calls
                ]
        return {**body, "object": "chat.completion"}

    def read_reply(self, body: Json) -> Reply:
        if body.get("error"):
            raise InBandError(body["error"])
        if not (choices := body.get("choices")):
            raise MissingReplyError("the body has no 'choices'")
        for choice in choices:
            if choice.get("finish_reason") == "error":
                raise InBandError(choice.get("error"))
        # An agent may use any choice, so all must be complete. Minimal servers omit the field from plain replies.
        finish, *_ = [classify_finish_reason(choice.get("finish_reason", "stop")) for choice in choices]
        # Gemini sends no message with a filtered reply.
        message = get_required(choices[0], "message") if finish == "stop" else choices[0].get("message") or {}
        texts = _read_text(message.get("content")), _read_text(message.get("refusal"))
        calls = [_read_call(call) for call in message.get("tool_calls") or ()]
        if legacy_call := message.get("function_call"):
            calls.append(_read_call({"function": legacy_call}))
        # The API rejects a message that has neither content nor calls.
        history_message = {"role": "assistant", "content": None if calls else ""}
        history_message.update((key, value) for key, value in message.items() if value)
        return Reply("\n".join(filter(None, texts)), calls, finish, [history_message])

    def read_usage(self, body: Json) -> BilledUsage:
        usage = body["usage"]
        prompt = get_token_count(usage, "prompt_tokens", required=True)
        # Gemini omits thinking from completion_tokens, but not from the total.
        output_tokens = max(
            get_token_count(usage, "completion_tokens", required=True), get_token_count(usage, "total_tokens") - prompt
        )
        details = usage.get("prompt_tokens_details"), usage.get("completion_tokens_details")
        billed_usage = build_billed_usage(body, Usage(prompt, output_tokens), *details)
        billed_usage.tool_fee_usd = get_chat_search_fee_usd(str(body.get("model")))
        return billed_usage

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        message: Json = {"role": "assistant", "content": reply.text if reply.text or not reply.tool_calls else None}
        if reply.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": to_json(call.arguments).decode()},
                }
                for call in reply.tool_calls
            ]
        return {
            "id": f"chatcmpl-scripted-{number}",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [
                {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.tool_calls else "stop"}
            ],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def write_stream(self, body: Json) -> bytes:
        envelope = {**body, "object": "chat.completion.chunk", "usage": None}
        chunks = []
        for choice in body["choices"]:
            delta = dict(choice.get("message") or {})
            if delta.get("tool_calls"):
                delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(delta["tool_calls"])]
            fields = {"index": 0} | {key: value for key, value in choice.items() if key != "message"}
            last_chunk: Json = {
                "index": fields["index"],
                "delta": {},
                "finish_reason": choice.get("finish_reason") or "stop",
            }
            chunks.append({**envelope, "choices": [{**fields, "delta": delta, "finish_reason": None}]})
            chunks.append({**envelope, "choices": [last_chunk]})
        chunks[-1]["usage"] = body.get("usage")
        return serialize_events(chunks) + DONE_EVENT

    def write_recorded_stream(self, events: list[Json], request_body: Json) -> bytes:
        return super().write_recorded_stream(events, request_body) + DONE_EVENT

    def group_fragments(self, events: Iterable[Json]) -> list[list[Fragment]]:
        collector = FragmentCollector()
        tool_calls: defaultdict[int, ToolCallAccumulator] = defaultdict(ToolCallAccumulator)
        for event_index, event in enumerate(events):
            for choice in filter(None, event.get("choices") or ()):
                index, delta = choice.get("index") or 0, choice.get("delta") or {}
                for call in filter(None, delta.get("tool_calls") or ()):
                    scope = index, tool_calls[index].add_delta(call)
                    collector.add_delta(event_index, scope, call, ("arguments", "input"))
                collector.add_delta(event_index, index, delta, TEXT_FIELDS)
            collector.add_event(event_index, event)
        return collector.groups

    def is_unrequested_event(self, event: Json, request_body: Json) -> bool:
        # The gateway always requests the usage-only chunk.
        if not event.get("usage") or event.get("choices") or "type" in event:
            return False
        options = request_body.get("stream_options")
        return not (isinstance(options, dict) and options.get("include_usage"))

    def find_required_tool_api(self, model: str) -> str | None:
        return "responses" if _TOOLS_NEED_RESPONSES.match(model) else None

    def encode_messages(self, system: str, messages: Sequence[Message]) -> tuple[str, list[Json]]:
        return system, [_encode_message(message) for message in messages]

    def build_prompt_request(self, system: str | None, prompt: str, tools: Sequence[Tool]) -> Json:
        messages = [{"role": "user", "content": prompt}]
        if system:
            messages.insert(0, {"role": "system", "content": system})
        if not tools:
            return {"messages": messages}
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters} for tool in tools
        ]
        return {"messages": messages, "tools": [{"type": "function", "function": function} for function in functions]}

    def build_tool_messages(self, results: Sequence[ToolResult]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": result.call_id, "content": result.text} for result in results]

    def add_response_schema(self, body: Json, name: str, schema: Json) -> Json:
        json_schema = {"name": name, "strict": True, "schema": schema}
        return {**body, "response_format": {"type": "json_schema", "json_schema": json_schema}}


def _encode_message(message: Message) -> Json:
    if not isinstance(parts := message["content"], list):
        return message
    content = [{"type": "text", "text": part["text"]} if part["type"] == "text" else part for part in parts]
    return message | {"content": content}


def _read_call(call: Json) -> ToolCall:
    call_id = require_string(call.get("id") or "")
    if custom := call.get("custom"):
        return ToolCall(call_id, require_string(custom["name"]), {"input": custom.get("input") or ""})
    function = call["function"]
    return ToolCall(call_id, require_string(function["name"]), parse_arguments(function.get("arguments") or ""))


def _read_text(content: Any) -> str:
    """Return the text and refusal parts of `content`, without thinking parts or media."""
    if isinstance(content, list):
        return "".join(map(_read_text, content))
    if isinstance(content, dict):
        is_answer = content.get("type") in (None, "text", "output_text", "refusal") and not content.get("thought")
        return require_string(content.get("text") or content.get("refusal") or "") if is_answer else ""
    return "" if content is None else require_string(content)


OPENAI_CHAT = OpenAIChat()
