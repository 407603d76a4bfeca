"""The Anthropic Messages protocol."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from pydantic_core import to_json

from evallanes.config.tools import Tool
from evallanes.gateway.protocols.base import ChatProtocol
from evallanes.gateway.protocols.body_fields import (
    extract_text,
    get_pricing_tier,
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
lazy from evallanes.gateway.protocols import anthropic_messages, anthropic_stream

# Anthropic bills a container for at least 5 minutes, at 0.05 USD per hour.
_CONTAINER_FEE_USD = 0.05 / 12
_MIN_THINKING_TOKENS = 1024
_COUNT_TOKENS_PATH = "/messages/count_tokens"
_BYTES_PER_TOKEN = 4


class AnthropicMessages(ChatProtocol):
    """POST /messages."""

    name = "anthropic"
    path = "/messages"
    family = "anthropic"
    # Later versions reject `temperature`, even for the models that support it.
    headers: ClassVar = {"anthropic-version": "2023-06-01"}
    key_headers: ClassVar[tuple[str, ...]] = ("x-api-key", "authorization")
    forwarded_headers: ClassVar[tuple[str, ...]] = ("anthropic-version", "anthropic-beta")
    identifying_header: ClassVar[str | None] = "anthropic-version"
    system_fields = ("system",)
    server_errors: ClassVar[tuple[tuple[int, str], ...]] = ((500, "api_error"), (529, "overloaded_error"))
    rate_limit_code = "rate_limit_error"
    first_event_type = "message_start"
    last_event_types = ("message_stop",)
    usage_keys: ClassVar[tuple[str, ...]] = ("cache_read_input_tokens", "cache_creation_input_tokens")
    usage_priority = 1  # Proxies log these keys next to OpenAI's.
    cache_price_section = "anthropic_defaults"  # Cache writes always cost more than uncached input.
    part_types = frozenset({"text", "image_url", "image", "document", "search_result", "tool_use", "tool_result"})

    def build_auth_headers(self, key: str, key_header: str | None) -> dict[str, str]:
        return {"x-api-key": key}

    def build_client_environment(self, gateway_url: str, token: str) -> dict[str, str]:
        url_variables = "ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"
        return {**dict.fromkeys(url_variables, gateway_url), "ANTHROPIC_API_KEY": token}

    def normalize_base_url(self, base_url: str) -> str:
        return base_url.removesuffix(self.version_path) + self.version_path

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        if method == "POST" and path.endswith(_COUNT_TOKENS_PATH):
            return RouteMatch(path.removesuffix(_COUNT_TOKENS_PATH), _COUNT_TOKENS_PATH)
        # OpenAI's Assistants API has /threads/ID/messages.
        return None if "/threads/" in path else super().match_route(method, path, query, headers)

    def build_local_response(self, path: str, content: bytes) -> Json | None:
        # The token count is an estimate, so that it is the same in every lane.
        return {"input_tokens": len(content) // _BYTES_PER_TOKEN + 1} if path == _COUNT_TOKENS_PATH else None

    def get_forwarded_query(self, query: Mapping[str, str]) -> str:
        return "beta=true" if query.get("beta") == "true" else ""

    def merge_headers(self, agent_headers: Mapping[str, str], route_headers: Mapping[str, str]) -> dict[str, str]:
        headers = super().merge_headers(agent_headers, route_headers)
        if "anthropic-beta" in agent_headers and "anthropic-beta" in route_headers:
            headers["anthropic-beta"] += f",{agent_headers['anthropic-beta']}"
        return headers

    def normalize_request(self, body: Json) -> Json:
        request = super().normalize_request(body)
        if "system" in request and isinstance(messages := request.get("messages"), list):
            request["messages"] = [anthropic_messages.remove_git_status(message) for message in messages]
        return request

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        return limit_output(body, limit, ceiling)

    def has_web_search(self, body: Json) -> bool:
        return any(get_tool_type(tool).startswith(("web_search", "web_fetch")) for tool in list_tools(body))

    def get_tool_schemas(self, body: Json) -> dict[str, Json | None]:
        return {tool["name"]: tool.get("input_schema") or {} for tool in list_tools(body) if "name" in tool}

    def read_tool_results(self, body: Json) -> Iterator[ToolResult]:
        for message in body["messages"]:
            if not isinstance(message["content"], list):
                continue
            for block in message["content"]:
                if block["type"] == "tool_result":
                    yield ToolResult(
                        block["tool_use_id"], extract_text(block.get("content")), bool(block.get("is_error"))
                    )

    def assemble_stream(self, events: Iterable[Json]) -> Json:
        return anthropic_stream.assemble_message(events)

    def read_reply(self, body: Json) -> Reply:
        if body.get("type") == "error" or body.get("error"):
            raise InBandError(body.get("error"))
        blocks = get_required(body, "content")
        finish = classify_finish_reason(body.get("stop_reason", "end_turn"))
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        tool_uses = [block for block in blocks if block["type"] == "tool_use"]
        calls = [
            ToolCall(
                require_string(tool_use["id"]), require_string(tool_use["name"]), parse_arguments(tool_use["input"])
            )
            for tool_use in tool_uses
        ]
        # The API rejects an empty message or text block, or input that is not an object, even in its own reply.
        history_blocks = [
            {**block, "input": parse_arguments(block["input"]) or {}} if block["type"] == "tool_use" else block
            for block in blocks
            if block["type"] != "text" or block["text"]
        ]
        return Reply(text, calls, finish, [{"role": "assistant", "content": history_blocks}] if history_blocks else [])

    def read_usage(self, body: Json) -> BilledUsage:
        usage = body["usage"]
        billed_usage = _read_tokens(usage)
        billed_usage.search_count = get_token_count(usage.get("server_tool_use"), "web_search_requests")
        billed_usage.tool_fee_usd = _CONTAINER_FEE_USD if body.get("container") else 0
        # The priority tier is prepaid, and has no separate price.
        billed_usage.tier = get_pricing_tier({**usage, "service_tier": None})
        # The totals omit the usage of a compaction and of an advisor.
        for iteration in usage.get("iterations") or ():
            if is_compaction(iteration):
                compaction = _read_tokens(iteration)
                billed_usage.usage.add(compaction.usage)
                billed_usage.cache_write_1h += compaction.cache_write_1h
            elif iteration["type"] == "advisor_message":
                billed_usage.tool_model_usage.append((f"anthropic/{iteration['model']}", _read_tokens(iteration)))
        return billed_usage

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
        blocks += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in reply.tool_calls
        ]
        return {
            "id": f"msg_scripted_{number}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": blocks,
            "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def write_stream(self, body: Json) -> bytes:
        stop_fields = {"stop_reason": body.get("stop_reason"), "stop_sequence": body.get("stop_sequence")}
        if "stop_details" in body:
            stop_fields["stop_details"] = body["stop_details"]
        usage = body.get("usage") or {"input_tokens": 0, "output_tokens": 0}
        events: list[Json] = [
            {"type": "message_start", "message": {**body, **dict.fromkeys(stop_fields), "content": [], "usage": usage}},
            *(
                event
                for index, block in enumerate(body["content"])
                for event in anthropic_stream.iter_block_events(index, block)
            ),
            {"type": "message_delta", "delta": stop_fields, "usage": usage},
            {"type": "message_stop"},
        ]
        return serialize_events(events)

    def write_recorded_stream(self, events: list[Json], request_body: Json) -> bytes:
        for event in events:
            if isinstance(delta := event.get("delta"), dict) and isinstance(delta.get("partial_json"), dict):
                delta["partial_json"] = to_json(delta["partial_json"]).decode()
        return serialize_events(events)

    def group_fragments(self, events: Iterable[Json]) -> list[list[Fragment]]:
        return anthropic_stream.group_fragments(events)

    def decode_tool_inputs(self, events: list[Json]) -> None:
        decode_argument_fragments(self.group_fragments(events), "partial_json")

    def encode_messages(self, system: str, messages: Sequence[Message]) -> tuple[str, list[Json]]:
        return anthropic_messages.join_system_prompt(system, messages), anthropic_messages.encode_history(messages)

    def write_error(self, code: str, message: str) -> Json:
        return {"type": "error", "error": {"type": code, "message": message}}

    def build_prompt_request(self, system: str | None, prompt: str, tools: Sequence[Tool]) -> Json:
        body: Json = {"messages": [{"role": "user", "content": prompt}]}
        if system:
            body["system"] = system
        if tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters} for tool in tools
            ]
        return body

    def build_tool_messages(self, results: Sequence[ToolResult]) -> list[Json]:
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": result.call_id,
                # The API rejects an error with no content.
                "content": result.text or ("Error." if result.failed else ""),
                "is_error": result.failed,
            }
            for result in results
        ]
        return [{"role": "user", "content": blocks}]

    def add_response_schema(self, body: Json, name: str, schema: Json) -> Json:
        output_config = body.get("output_config") or {}
        return {**body, "output_config": {**output_config, "format": {"type": "json_schema", "schema": schema}}}


def get_tool_type(tool: Json) -> str:
    """Return the type of `tool`, which is optional for one with a schema."""
    return tool.get("type") or "custom"


def is_compaction(step: Json) -> bool:
    """Return whether the context edit or usage iteration `step` is a compaction."""
    return require_string(step["type"]).startswith("compact")


def list_tools(body: Json) -> list[Json]:
    """Return the tools of `body`, including those that its messages define."""
    contents = (message["content"] for message in body["messages"])
    blocks = (block for content in contents if isinstance(content, list) for block in content)
    changes = (change for block in blocks for change in block.get("tool_changes") or (block,))
    added_tools = (change["tool"].get("definition") for change in changes if change.get("type") == "tool_addition")
    return [*(body.get("tools") or ()), *filter(None, added_tools)]


def limit_output(body: Json, limit: int, ceiling: int | None) -> int:
    """Set and return the `max_tokens` of `body`: its own, else `limit`, and at most `ceiling`."""
    if body.get("max_tokens") == 0:  # The request only fills the cache.
        return 0
    # The API rejects a limit that is not above the thinking budget.
    thinking = get_token_count(body.get("thinking"), "budget_tokens")
    requested_limit = get_token_count(body, "max_tokens") or (limit if limit > thinking else thinking + limit)
    output_tokens = body["max_tokens"] = min(requested_limit, ceiling or requested_limit)
    if output_tokens < requested_limit and output_tokens <= thinking:
        if output_tokens > _MIN_THINKING_TOKENS:
            body["thinking"] = {**body["thinking"], "budget_tokens": max(_MIN_THINKING_TOKENS, output_tokens // 2)}
        else:
            del body["thinking"]
    return output_tokens


def _read_tokens(usage: Json) -> BilledUsage:
    cache_read = get_token_count(usage, "cache_read_input_tokens")
    cache_write = get_token_count(usage, "cache_creation_input_tokens")
    total = get_token_count(usage, "input_tokens", required=True) + cache_read + cache_write
    thinking = get_token_count(usage.get("output_tokens_details"), "thinking_tokens")
    return BilledUsage(
        Usage(total, get_token_count(usage, "output_tokens", required=True), cache_read, cache_write, thinking),
        min(cache_write, get_token_count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")),
    )


ANTHROPIC = AnthropicMessages()
