"""Bedrock's Converse protocol."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import to_json

from evallanes.config.tools import Tool
from evallanes.gateway.protocols.base import ChatProtocol
from evallanes.gateway.protocols.bedrock.base import BedrockProtocol
from evallanes.gateway.protocols.bedrock.framing import ConverseFraming
from evallanes.gateway.protocols.body_fields import (
    extract_text,
    get_required,
    get_token_count,
    parse_arguments,
    require_string,
)
from evallanes.gateway.protocols.finish_reasons import classify_finish_reason
from evallanes.gateway.protocols.fragments import Fragment, decode_argument_fragments
from evallanes.gateway.protocols.sse import serialize_events
from evallanes.gateway.protocols.types import BilledUsage, InBandError, Json, Reply, RouteMatch, ToolCall, ToolResult
from evallanes.results.trial import Usage
lazy from evallanes.config.messages import Message
lazy from evallanes.gateway.protocols import anthropic_messages
lazy from evallanes.gateway.protocols.anthropic import limit_output
lazy from evallanes.gateway.protocols.bedrock import converse_stream as bedrock_converse_stream
lazy from evallanes.gateway.protocols.bedrock import messages as bedrock_messages

_INFERENCE_PARAMS = {
    **{name: name for name in ("maxTokens", "temperature", "topP", "stopSequences")},
    "max_tokens": "maxTokens",
    "top_p": "topP",
    "stop_sequences": "stopSequences",
    "max_completion_tokens": "maxTokens",
    "stop": "stopSequences",
}
# The gateway's name of each pricing tier, and its location in this API.
_TIER_FIELDS = {"service_tier": ("serviceTier", "type"), "speed": ("performanceConfig", "latency")}
_VENDOR_FIELDS = "additionalModelRequestFields"
_BYTES_PER_TOKEN = 4


class BedrockConverse(BedrockProtocol, ChatProtocol):
    """Converse and ConverseStream."""

    name = "bedrock-converse"
    operations = ("converse", "converse-stream", "count-tokens")
    framing = ConverseFraming
    system_fields = ("system",)
    tool_fields = ("toolConfig",)
    first_event_type = "messageStart"
    last_event_types = ("messageStop",)
    has_trailing_events = True
    cache_price_section = "anthropic_defaults"
    part_types = frozenset({"text", "image_url", "image", "document"})

    def is_model_request(self, body: Json, match: RouteMatch) -> bool:
        return bool(body.keys() & {"messages", "promptVariables", "input"})

    def build_local_response(self, path: str, content: bytes) -> Json | None:
        # The token count is an estimate, so that it is the same in every lane.
        return {"inputTokens": len(content) // _BYTES_PER_TOKEN + 1} if path.endswith("/count-tokens") else None

    def read_body(self, body: Json, match: RouteMatch) -> Json:
        body = {"messages": []} | body | match.fields  # A stored prompt needs no messages.
        for name, (container, key) in _TIER_FIELDS.items():
            if isinstance(body.get(container), dict) and key in body[container]:
                body[name] = body.pop(container)[key]
        return body

    def write_body(self, body: Json) -> Json:
        body = super().write_body(body)
        for name, (container, key) in _TIER_FIELDS.items():
            if name in body:
                body[container] = {key: body.pop(name)}
        return body

    def apply_params(self, body: Json, params: Json) -> Json:
        body = dict(body)
        for name, value in params.items():
            if name in _INFERENCE_PARAMS:
                value = [value] if isinstance(value, str) else value  # OpenAI accepts a single `stop`.
                name, value = "inferenceConfig", {_INFERENCE_PARAMS[name]: value}
            elif name in ("thinking", "top_k"):
                name, value = _VENDOR_FIELDS, {name: value}
            body[name] = (body.get(name) or {}) | value if isinstance(value, dict) else value
        return body

    def adapt_request(self, body: Json, params: Json, limit_field: str, *, is_served_by_openai: bool) -> Json:
        # A judge's request has its `params` at the top level.
        return self.apply_params({key: value for key, value in body.items() if params.get(key, ...) != value}, params)

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        config, vendor_fields = body.get("inferenceConfig") or {}, body.get(_VENDOR_FIELDS) or {}
        limited = vendor_fields | {"max_tokens": config.get("maxTokens") or vendor_fields.get("max_tokens")}
        output_tokens = limit_output(limited, limit, ceiling)
        body["inferenceConfig"] = config | {"maxTokens": output_tokens}
        if vendor_fields:
            body[_VENDOR_FIELDS] = {key: value for key, value in limited.items() if key in vendor_fields}
        return output_tokens

    def has_web_search(self, body: Json) -> bool:
        return any((tool.get("systemTool") or {}).get("name") == "nova_grounding" for tool in _list_tools(body))

    def get_tool_schemas(self, body: Json) -> dict[str, Json | None]:
        specifications = [tool["toolSpec"] for tool in _list_tools(body) if "toolSpec" in tool]
        return {tool["name"]: (tool.get("inputSchema") or {}).get("json") or {} for tool in specifications}

    def read_tool_results(self, body: Json) -> Iterator[ToolResult]:
        for message in body["messages"]:
            for result in filter(None, (block.get("toolResult") for block in message["content"])):
                text = "".join(extract_text(part.get("text") or part.get("json")) for part in result["content"])
                yield ToolResult(result["toolUseId"], text, result.get("status") == "error")

    def normalize_request(self, body: Json) -> Json:
        return {key: value for key, value in super().normalize_request(body).items() if key != "requestMetadata"}

    def read_reply(self, body: Json) -> Reply:
        blocks = get_required(get_required(body, "output"), "message")["content"]
        if (stop_reason := body.get("stopReason")) in ("malformed_model_output", "malformed_tool_use"):
            raise InBandError({"code": stop_reason})
        finish = classify_finish_reason(stop_reason)
        parts = [part for block in blocks for part in block.get("citationsContent", {}).get("content") or [block]]
        calls = [
            ToolCall(require_string(call["toolUseId"]), require_string(call["name"]), parse_arguments(call["input"]))
            for block in blocks
            if (call := block.get("toolUse")) and call.get("type") != "server_tool_use"
        ]
        # The API rejects an empty text block, or input that is not an object, even in its own reply.
        history_blocks = [
            {"toolUse": call | {"input": parse_arguments(call["input"]) or {}}}
            if (call := block.get("toolUse"))
            else block
            for block in blocks
            if block.get("text") != ""
        ]
        history = [{"role": "assistant", "content": history_blocks}] if history_blocks else []
        return Reply("".join(part.get("text") or "" for part in parts), calls, finish, history)

    def read_usage(self, body: Json) -> BilledUsage:
        usage = body["usage"]
        cache_read, cache_write = (get_token_count(usage, f"cache{kind}InputTokens") for kind in ("Read", "Write"))
        input_tokens = get_token_count(usage, "inputTokens", required=True) + cache_read + cache_write
        details = usage.get("cacheDetails") or ()
        blocks = ((body.get("output") or {}).get("message") or {}).get("content") or ()
        return BilledUsage(
            Usage(input_tokens, get_token_count(usage, "outputTokens", required=True), cache_read, cache_write),
            min(cache_write, sum(get_token_count(item, "inputTokens") for item in details if item["ttl"] == "1h")),
            sum((block.get("toolUse") or {}).get("name") == "nova_grounding" for block in blocks),
        )

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        blocks: list[Json] = [{"text": reply.text}] if reply.text or not reply.tool_calls else []
        blocks += [
            {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}} for call in reply.tool_calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": "tool_use" if reply.tool_calls else "end_turn",
            "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
            "metrics": {"latencyMs": 0},
        }

    def assemble_stream(self, events: Iterable[Json]) -> Json:
        return bedrock_converse_stream.assemble_response(events)

    def write_stream(self, body: Json) -> bytes:
        return serialize_events(bedrock_converse_stream.iter_events(body))

    def write_recorded_stream(self, events: list[Json], request_body: Json) -> bytes:
        for event in events:
            if isinstance(arguments := (event.get("delta") or {}).get("toolUse", {}).get("input"), dict):
                event["delta"] = {"toolUse": {"input": to_json(arguments).decode()}}
        return serialize_events(events)

    def group_fragments(self, events: Iterable[Json]) -> list[list[Fragment]]:
        return bedrock_converse_stream.group_fragments(events)

    def decode_tool_inputs(self, events: list[Json]) -> None:
        decode_argument_fragments(self.group_fragments(events), "input")

    def build_prompt_request(self, system: str | None, prompt: str, tools: Sequence[Tool]) -> Json:
        body: Json = {"messages": [self.build_user_message(prompt)]}
        if system:
            body["system"] = [{"text": system}]
        if tools:
            # The API rejects an empty description.
            specifications = [
                {
                    "name": tool.name,
                    "description": tool.description or tool.name,
                    "inputSchema": {"json": tool.parameters},
                }
                for tool in tools
            ]
            body["toolConfig"] = {"tools": [{"toolSpec": specification} for specification in specifications]}
        return body

    def encode_messages(self, system: str, messages: Sequence[Message]) -> tuple[str, list[Json]]:
        return anthropic_messages.join_system_prompt(system, messages), bedrock_messages.encode_history(messages)

    def build_user_message(self, text: str) -> Json:
        return {"role": "user", "content": [{"text": text}]}

    def build_tool_messages(self, results: Sequence[ToolResult]) -> list[Json]:
        # Only some models accept `status`, and the API rejects an empty text.
        blocks = [
            {"toolUseId": result.call_id, "content": [{"text": result.text or "(empty)"}]}
            | ({"status": "error"} if result.failed else {})
            for result in results
        ]
        return [{"role": "user", "content": [{"toolResult": block} for block in blocks]}]

    def add_response_schema(self, body: Json, name: str, schema: Json) -> Json:
        structure = {"jsonSchema": {"name": name, "schema": to_json(schema).decode()}}
        return self.apply_params(
            body, {"outputConfig": {"textFormat": {"type": "json_schema", "structure": structure}}}
        )


def _list_tools(body: Json) -> list[Json]:
    return (body.get("toolConfig") or {}).get("tools") or []


BEDROCK_CONVERSE = BedrockConverse()
