"""The OpenAI Responses protocol."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import ClassVar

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
from evallanes.gateway.protocols.finish_reasons import classify_finish_reason, get_response_finish_reason
from evallanes.gateway.protocols.fragments import Fragment
from evallanes.gateway.protocols.openai import OpenAIProtocol, build_billed_usage
from evallanes.gateway.protocols.openai_tool_fees import add_tool_fees
from evallanes.gateway.protocols.responses_stream import (
    PART_FIELDS,
    get_message_parts,
    group_event_fragments,
    iter_item_events,
)
from evallanes.gateway.protocols.sse import serialize_events
from evallanes.gateway.protocols.types import (
    MALFORMED_ERRORS,
    BilledUsage,
    InBandError,
    Json,
    MissingReplyError,
    Reply,
    RouteMatch,
    ToolCall,
    ToolResult,
)
from evallanes.results.trial import Usage
lazy from evallanes.config.messages import Message, format_content, has_only_text

_LAST_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed")
# The location of each Chat Completions parameter in this API.
_MOVED_PARAMS = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}


class OpenAIResponses(OpenAIProtocol, ChatProtocol):
    """POST /responses."""

    name = "openai-responses"
    path = "/responses"
    history_field = "input"
    system_fields = ("instructions",)
    first_event_type = "response.created"
    last_event_types = _LAST_EVENT_TYPES
    usage_keys: ClassVar[tuple[str, ...]] = ("input_tokens_details",)
    part_types = frozenset({"text", "image_url", "input_image", "input_file"})

    def is_model_request(self, body: Json, match: RouteMatch) -> bool:
        # A stored prompt may supply both the model and the input.
        prompt = body.get("prompt")
        has_stored_prompt = isinstance(prompt, dict) and str(prompt.get("id")).startswith("pmpt_")
        has_input = any(field in body for field in ("input", "prompt", "previous_response_id", "conversation"))
        return has_stored_prompt or (has_input and isinstance((body | match.fields).get("model"), str))

    def apply_params(self, body: Json, params: Json) -> Json:
        body = body | params
        for name in params:
            if name in _MOVED_PARAMS:
                container, key = _MOVED_PARAMS[name]
                body[container] = {**(body.get(container) or {}), key: body.pop(name)}
            elif name in ("max_tokens", "max_completion_tokens"):
                body["max_output_tokens"] = body.pop(name)
        return body

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        requested_limit = get_token_count(body, "max_output_tokens") or limit
        output_tokens = body["max_output_tokens"] = min(requested_limit, ceiling or requested_limit)
        return output_tokens

    def has_web_search(self, body: Json) -> bool:
        return any(map(_is_search, list_tools(body))) or super().has_web_search(body)

    def get_tool_schemas(self, body: Json) -> dict[str, Json | None]:
        return {
            tool["name"]: None if tool["type"] == "custom" else tool.get("parameters") or {}
            for tool in _flatten_namespaces(list_tools(body))
            if tool["type"] in ("function", "custom")
        }

    def read_tool_results(self, body: Json) -> Iterator[ToolResult]:
        for item in list_input_items(body):
            if (item.get("type") or "").endswith("_call_output"):
                call_id = item.get("call_id") or item["id"]
                yield ToolResult(call_id, extract_text(item.get("output")), item.get("status") == "failed")

    def is_model_output(self, item: Json) -> bool:
        return super().is_model_output(item) or str(item.get("type")).endswith("_call")

    def assemble_stream(self, events: Iterable[Json]) -> Json:
        items = []
        for event in events:
            event_type = event.get("type")
            if event.get("error") or event_type == "error":
                raise InBandError(event.get("error") or event)
            if event_type == "response.output_item.done":
                items.append(event["item"])
            elif event_type in _LAST_EVENT_TYPES:
                # Some servers omit the status, or the items that they have streamed, from the last event.
                response = event["response"]
                status = event_type.removeprefix("response.")
                # Others end every stream with response.completed, whatever its status.
                if status == "completed" and response.get("status") not in (None, "in_progress"):
                    status = response["status"]
                return {**response, "status": status, "output": response.get("output") or items}
        raise MissingReplyError("the stream ended early")

    def read_reply(self, body: Json) -> Reply:
        if body.get("error") or body.get("status") == "failed":
            raise InBandError(body.get("error"))
        finish = classify_finish_reason(get_response_finish_reason(body))
        items = get_required(body, "output")
        messages = [item for item in items if item["type"] == "message"]
        answers = [item for item in messages if item.get("phase") == "final_answer"]
        parts = [part for item in answers or messages for part in get_message_parts(item)]
        text = "".join(part[PART_FIELDS[part["type"]]] for part in parts if part["type"] in PART_FIELDS)
        return Reply(text, [_read_call(item) for item in items if item["type"].endswith("_call")], finish, items)

    def read_usage(self, body: Json) -> BilledUsage:
        usage = body["usage"]
        total = Usage(
            get_token_count(usage, "input_tokens", required=True),
            get_token_count(usage, "output_tokens", required=True),
        )
        billed_usage = build_billed_usage(
            body, total, usage.get("input_tokens_details"), usage.get("output_tokens_details")
        )
        with suppress(*MALFORMED_ERRORS):  # The tokens are billed regardless.
            add_tool_fees(billed_usage, body)
        return billed_usage

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        items = [_write_call(call) for call in reply.tool_calls]
        if reply.text or not items:
            part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
            message = {"type": "message", "id": f"msg_scripted_{number}", "role": "assistant", "content": [part]}
            items.insert(0, {**message, "status": "completed"})
        return {
            "id": f"resp_scripted_{number}",
            "object": "response",
            "created_at": 0,
            "model": model,
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": items,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 0,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 0,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": 0,
            },
        }

    def write_stream(self, body: Json) -> bytes:
        initial_body: Json = {**body, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        events: list[Json] = [
            {"type": "response.created", "response": initial_body},
            *(event for index, item in enumerate(body["output"]) for event in iter_item_events(index, item)),
            {"type": f"response.{body.get('status') or 'completed'}", "response": body},
        ]
        return serialize_events({**event, "sequence_number": number} for number, event in enumerate(events))

    def group_fragments(self, events: Iterable[Json]) -> list[list[Fragment]]:
        return group_event_fragments(events)

    def encode_messages(self, system: str, messages: Sequence[Message]) -> tuple[str, list[Json]]:
        items: list[Json] = []
        for message in messages:
            role, content = message["role"], message["content"]
            if isinstance(content, list):
                # An assistant's input message cannot contain `input_text` parts.
                is_text = role in ("assistant", "tool") and has_only_text([message])
                content = format_content(message) if is_text else list(map(_encode_part, content))
            if role == "tool":
                items.append({"type": "function_call_output", "call_id": message["tool_call_id"], "output": content})
            elif content:
                items.append({"role": role, "content": content})
            calls = message.get("tool_calls", ())
            items += ({"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls)
        return system, items

    def build_prompt_request(self, system: str | None, prompt: str, tools: Sequence[Tool]) -> Json:
        # Nothing is stored, so each request contains all its input, which bounds its cost.
        body: Json = {
            "input": [{"role": "user", "content": prompt}],
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if system:
            body["instructions"] = system
        if tools:
            # Unlike Chat Completions, this API is strict by default, and then makes every parameter required.
            non_strict = {"type": "function", "strict": False}
            body["tools"] = [
                {**non_strict, "name": tool.name, "description": tool.description, "parameters": tool.parameters}
                for tool in tools
            ]
        return body

    def build_tool_messages(self, results: Sequence[ToolResult]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": result.call_id, "output": result.text} for result in results
        ]

    def add_response_schema(self, body: Json, name: str, schema: Json) -> Json:
        text_format = {"type": "json_schema", "name": name, "strict": True, "schema": schema}
        return {**body, "text": {**(body.get("text") or {}), "format": text_format}}


def _encode_part(part: Json) -> Json:
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
    return {"type": "input_text", "text": part["text"]} if part["type"] == "text" else part


def list_input_items(body: Json) -> list[Json]:
    """Return the items of the `input` in `body`; none if it is a string."""
    items = body.get("input")
    return items if isinstance(items, list) else []


def list_tools(body: Json) -> list[Json]:
    """Return the tools of `body`, including those that its input items add."""
    added = [item for item in list_input_items(body) if item.get("type") in ("additional_tools", "tool_search_output")]
    updates = [item.get("tools") or {} for item in list_input_items(body) if item.get("type") == "configuration_update"]
    tool_lists = [container.get("tools") for container in (body, *added)]
    tool_lists += [update.get(operation) for update in updates for operation in ("add", "replace")]
    return [tool for tools in tool_lists for tool in tools or ()]


def _flatten_namespaces(tools: list[Json]) -> Iterator[Json]:
    """A tool in a namespace is named NAMESPACE.NAME. A tool's own name cannot contain a dot."""
    for tool in tools:
        if tool["type"] == "namespace":
            yield from (
                {**nested_tool, "name": f"{tool['name']}.{nested_tool['name']}"} for nested_tool in tool["tools"]
            )
        else:
            yield tool


def _is_search(tool: Json) -> bool:
    return require_string(tool["type"]).startswith("web_search")


def _read_call(item: Json) -> ToolCall:
    call_id = require_string(item.get("call_id") or item.get("id") or "")
    if item["type"] == "custom_tool_call":
        return ToolCall(call_id, require_string(item["name"]), {"input": item["input"]})
    # A built-in tool, such as shell or apply_patch, is named by its type.
    name = item["name"] if item["type"] == "function_call" else item.get("name") or item["type"].removesuffix("_call")
    if str(item.get("namespace")).startswith("mcp__"):
        name = f"{item['namespace']}.{name}"
    arguments = item.get("arguments") or item.get("action") or item.get("operation") or {}
    return ToolCall(call_id, require_string(name), parse_arguments(arguments))


def _write_call(call: ToolCall) -> Json:
    namespace, _, name = call.name.rpartition(".")
    item = {"call_id": call.id, "name": name, "status": "completed"} | ({"namespace": namespace} if namespace else {})
    if call.is_freeform:
        text = extract_text((call.arguments or {}).get("input"))
        return {"type": "custom_tool_call", "id": f"ctc_{call.id}", **item, "input": text}
    return {"type": "function_call", "id": f"fc_{call.id}", **item, "arguments": to_json(call.arguments).decode()}


OPENAI_RESPONSES = OpenAIResponses()
