"""The Gemini protocol: generateContent and streamGenerateContent."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from evallanes.gateway.protocols.body_fields import get_pricing_tier, get_token_count, parse_arguments, require_string
from evallanes.gateway.protocols.finish_reasons import classify_finish_reason
from evallanes.gateway.protocols.fragments import Fragment, FragmentCollector
from evallanes.gateway.protocols.framing import JsonArray
from evallanes.gateway.protocols.gemini_base import GeminiProtocol, get_field, set_field, to_list
from evallanes.gateway.protocols.sse import serialize_events
from evallanes.gateway.protocols.types import (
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

_WEB_TOOLS = ("googleSearch", "googleSearchRetrieval", "urlContext", "enterpriseWebSearch", "googleMaps")
_TEXT_PART_FIELDS = frozenset({"text", "thought", "thoughtSignature"})
_FUNCTION_FIELDS = ("functionCall", "function_call", "functionResponse", "function_response")
_INVALID_OUTPUT_REASONS = ("UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MALFORMED_RESPONSE")
_TIERS_BY_TRAFFIC_TYPE = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}
# The field of generationConfig for each Chat Completions parameter.
_CONFIG_FIELDS_BY_PARAM = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "stop": "stopSequences",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
    "max_tokens": "maxOutputTokens",
    "max_completion_tokens": "maxOutputTokens",
}


class Gemini(GeminiProtocol):
    """POST /models/MODEL:generateContent and :streamGenerateContent."""

    name = "gemini"
    is_conversational = True
    path = "/models/MODEL:generateContent"
    actions = ("generateContent", "streamGenerateContent")
    history_field = "contents"
    system_fields = ("systemInstruction", "system_instruction")
    last_event_markers = ("finishReason", "blockReason")
    has_trailing_events = True  # The usage, or another candidate.
    delta_fields = ("candidates",)

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        match = super().match_route(method, path, query, headers)
        if match and path.endswith("streamGenerateContent"):
            match.fields["stream"] = True
            match.query = "alt=sse"
            match.framing = None if "sse" in (query.get("alt"), query.get("$alt")) else JsonArray
        return match

    def read_body(self, body: Json, match: RouteMatch) -> Json:
        # The tier selects the price, and is read under this spelling.
        renamed = {"service_tier" if key == "serviceTier" else key: value for key, value in body.items()}
        return self.write_body(renamed) | match.fields

    def apply_params(self, body: Json, params: Json) -> Json:
        if not params:
            return body
        config, body = get_field(body, "generationConfig"), dict(body)
        for name, value in params.items():
            if field := _CONFIG_FIELDS_BY_PARAM.get(name):
                config = set_field(config, field, to_list(value) if name == "stop" else value)
            elif name == "reasoning_effort":
                config = set_field(config, "thinkingConfig", {"thinkingLevel": value})
            elif name == "generationConfig":
                for field, item in value.items():
                    config = set_field(config, field, item)
            else:
                body = set_field(body, name, value)
        return set_field(body, "generationConfig", config or {})

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        config = get_field(body, "generationConfig")
        # The limit includes the thinking tokens. A budget of -1 lets the model decide.
        thinking_budget = int(get_field(get_field(config, "thinkingConfig"), "thinkingBudget") or 0)
        default_limit = limit if limit > thinking_budget else limit + thinking_budget
        requested_limit = _get_count(config, "maxOutputTokens") or default_limit
        output_tokens = min(requested_limit, ceiling or requested_limit)
        body.pop("generation_config", None)
        body["generationConfig"] = set_field(config, "maxOutputTokens", output_tokens)
        return output_tokens * (_get_count(config, "candidateCount") or 1)

    def has_web_search(self, body: Json) -> bool:
        return any(get_field(tool, name) is not None for tool in to_list(body.get("tools")) for name in _WEB_TOOLS)

    def get_tool_schemas(self, body: Json) -> dict[str, Json | None]:
        return {
            function["name"]: _lowercase_types(
                get_field(function, "parametersJsonSchema") or function.get("parameters") or {}
            )
            for tool in to_list(body.get("tools"))
            for function in to_list(get_field(tool, "functionDeclarations"))
        }

    def read_tool_results(self, body: Json) -> Iterator[ToolResult]:
        for content in to_list(body["contents"]):
            for part in to_list(content.get("parts")):
                if function_response := get_field(part, "functionResponse"):
                    yield _read_result(function_response)

    def is_model_output(self, item: Json) -> bool:
        return item.get("role") == "model"

    def normalize_request(self, body: Json) -> Json:
        request = {key: value for key, value in body.items() if key not in ("stream", "labels")}
        contents = request.get("contents")
        if isinstance(contents, list) and all(isinstance(content, dict) for content in contents):
            request["contents"] = list(_normalize_contents(contents))
        return request

    def read_reply(self, body: Json) -> Reply:
        if body.get("error"):
            raise InBandError(body["error"])
        if not (candidates := body.get("candidates")):
            if _is_prompt_blocked(body):
                return Reply("", [], "refused")
            raise MissingReplyError("the body has no 'candidates'")
        reasons = [candidate.get("finishReason", "STOP") for candidate in candidates]
        if invalid_reason := next((reason for reason in reasons if reason in _INVALID_OUTPUT_REASONS), None):
            raise InBandError({"code": invalid_reason, "message": "the model produced invalid output"})
        finish, *_ = map(classify_finish_reason, reasons)
        content = candidates[0].get("content") or {}
        parts = content.get("parts") or ()
        text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
        calls = [_read_call(part["functionCall"]) for part in parts if part.get("functionCall")]
        return Reply(text, calls, finish, [content] if parts else [])

    def read_usage(self, body: Json) -> BilledUsage:
        metadata = body["usageMetadata"]
        prompt_tokens = get_token_count(metadata, "promptTokenCount", required=True)
        thinking_tokens = get_token_count(metadata, "thoughtsTokenCount")
        input_tokens = prompt_tokens + get_token_count(metadata, "toolUsePromptTokenCount")
        output_tokens = get_token_count(metadata, "candidatesTokenCount") + thinking_tokens
        # The API omits a count of 0, so the absence of a count is valid only for a reply without output.
        if metadata.get("candidatesTokenCount") is None and _has_output(body):
            output_tokens = get_token_count(metadata, "totalTokenCount") - input_tokens
            if output_tokens <= thinking_tokens:
                raise ValueError("the usage has no count of output tokens")
        usage = Usage(
            input_tokens,
            output_tokens,
            cache_read=min(prompt_tokens, get_token_count(metadata, "cachedContentTokenCount")),
            reasoning=thinking_tokens,
        )
        tier = _TIERS_BY_TRAFFIC_TYPE.get(metadata.get("trafficType")) or metadata.get("serviceTier")
        groundings = (candidate.get("groundingMetadata") or {} for candidate in body.get("candidates") or ())
        return BilledUsage(
            usage,
            search_count=sum(len(grounding.get("webSearchQueries") or ()) for grounding in groundings),
            tier=get_pricing_tier({"service_tier": tier if tier in ("flex", "priority") else None}),
            tokens_by_kind=_count_tokens_by_kind(metadata) | {"output_reasoning": thinking_tokens},
        )

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        parts: list[Json] = [{"text": reply.text}] if reply.text or not reply.tool_calls else []
        parts += ({"functionCall": {"name": call.name, "args": call.arguments}} for call in reply.tool_calls)
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0},
            "modelVersion": model,
            "responseId": f"scripted-{number}",
        }

    def is_last_event(self, event: Json) -> bool:
        candidates = to_list(event.get("candidates"))
        return _is_prompt_blocked(event) or any(
            isinstance(candidate, dict) and candidate.get("finishReason") for candidate in candidates
        )

    def assemble_stream(self, events: Iterable[Json]) -> Json:
        body: Json = {}
        usage: Json = {}
        candidates: dict[int, Json] = {}
        for event in events:
            if event.get("error"):
                raise InBandError(event["error"])
            if _has_output(event):  # The earlier counts do not include this output.
                usage.pop("candidatesTokenCount", None)
                usage.pop("totalTokenCount", None)
            usage |= event.get("usageMetadata") or {}
            body |= event | {"usageMetadata": usage}
            for chunk in event.get("candidates") or ():
                candidate = candidates.setdefault(chunk.get("index") or 0, {})
                candidate.update((key, value) for key, value in chunk.items() if key != "content" and value is not None)
                if content := chunk.get("content"):
                    parts = candidate.get("content", {}).get("parts", [])
                    parts += content.get("parts") or ()
                    candidate["content"] = {**candidate.get("content", {}), **content, "parts": parts}
        is_complete = candidates and all(candidate.get("finishReason") for candidate in candidates.values())
        if not (is_complete or _is_prompt_blocked(body)):
            raise MissingReplyError("the stream ended early")
        for content in filter(None, (candidate.get("content") for candidate in candidates.values())):
            content["parts"] = _join_parts(content["parts"])
        return body | {"candidates": [candidates[index] for index in sorted(candidates)]} if candidates else body

    def write_stream(self, body: Json) -> bytes:
        """The finish reason gets an event of its own, so that a stream that is cut after the text is incomplete."""
        if not (candidates := body.get("candidates")):
            return serialize_events([body])
        envelope = {key: value for key, value in body.items() if key != "usageMetadata"}
        contents = [
            {"content": candidate.get("content"), "index": candidate.get("index", 0)} for candidate in candidates
        ]
        # The SDK's chat omits from its history a reply that has a chunk without parts.
        empty_content = {"role": "model", "parts": [{"text": ""}]}
        final_candidates = [{**candidate, "content": empty_content} for candidate in candidates]
        return serialize_events([{**envelope, "candidates": contents}, {**body, "candidates": final_candidates}])

    def write_recorded_stream(self, events: list[Json], request_body: Json) -> bytes:
        return serialize_events(events)

    def group_fragments(self, events: Iterable[Json]) -> list[list[Fragment]]:
        """No field counts as concatenated, since the SDK's chat keeps each chunk as a message of its own."""
        collector = FragmentCollector()
        for event_index, event in enumerate(events):
            for candidate in event.get("candidates") or ():
                for part in (candidate.get("content") or {}).get("parts") or ():
                    if not part.get("functionCall"):
                        collector.add_delta(
                            event_index, (candidate.get("index") or 0, bool(part.get("thought"))), part, ()
                        )
        return collector.groups


def _get_count(config: Json | None, name: str) -> int:
    return get_token_count({name: get_field(config, name)}, name)


def _has_output(body: Json) -> bool:
    """Return whether the response or event `body` has a text or a call, apart from its thoughts."""
    contents = (candidate.get("content") or {} for candidate in body.get("candidates") or ())
    parts = (part for content in contents for part in content.get("parts") or ())
    return any((part.get("text") or part.get("functionCall")) and not part.get("thought") for part in parts)


def _is_prompt_blocked(body: Json) -> bool:
    return isinstance(feedback := body.get("promptFeedback"), dict) and bool(feedback.get("blockReason"))


def _lowercase_types(schema: Json) -> Json:
    """Gemini's own schema format has types such as STRING."""
    properties = {
        name: {**value, "type": str(value.get("type")).lower()} if isinstance(value, dict) else {}
        for name, value in (schema.get("properties") or {}).items()
    }
    return {**schema, "properties": properties}


def _read_call(function_call: Json) -> ToolCall:
    """The name serves as the id. The API's ids are optional, and clients invent the missing ones."""
    if function_call.get("willContinue") or function_call.get("partialArgs"):
        raise ValueError("streamFunctionCallArguments is not supported")
    name = require_string(function_call["name"])
    return ToolCall(name, name, parse_arguments(function_call.get("args") or {}))


def _read_result(function_response: Json) -> ToolResult:
    """A response is always an object, so clients wrap other values in one with a single field."""
    response = function_response.get("response") or {}
    is_wrapper = len(response) == 1 and response.keys() <= {"result", "output", "return_value", "content", "error"}
    value = next(iter(response.values())) if is_wrapper else response
    text = value if isinstance(value, str) else to_json(value).decode()
    return ToolResult(function_response["name"], text, failed=bool(response.get("error")))


def _join_parts(parts: Iterable[Any]) -> list[Any]:
    """Return `parts` with adjacent texts joined. A signature ends the text that it belongs to."""
    groups: list[list[Any]] = []
    for part in parts:
        if part == {"text": ""} and groups:
            continue
        previous: Any = groups[-1][-1] if groups else None
        is_continuation = (
            _is_text_part(part)
            and _is_text_part(previous)
            and "thoughtSignature" not in previous
            and bool(previous.get("thought")) == bool(part.get("thought"))
        )
        if is_continuation:
            groups[-1].append(part)
        else:
            groups.append([part])
    return [_join_text_parts(group) if len(group) > 1 else group[0] for group in groups]


def _join_text_parts(parts: list[Json]) -> Json:
    fields = {key: value for part in parts for key, value in part.items()}
    return fields | {"text": "".join(part["text"] for part in parts)}


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str) and part.keys() <= _TEXT_PART_FIELDS


def _normalize_contents(contents: list[Json]) -> Iterator[Json]:
    """Join the chunks of a streamed reply, so that redaction sees its whole text, and remove the calls' ids."""
    for is_model, group in groupby(contents, lambda content: content.get("role") == "model"):
        if is_model:
            parts = _join_parts(_remove_id(part) for content in group for part in to_list(content.get("parts")))
            yield {"role": "model", "parts": parts}
        else:
            yield from ({**content, "parts": [*map(_remove_id, to_list(content.get("parts")))]} for content in group)


def _remove_id(part: Any) -> Any:
    for field in _FUNCTION_FIELDS:
        if isinstance(part, dict) and isinstance(function := part.get(field), dict):
            return {**part, field: {key: value for key, value in function.items() if key != "id"}}
    return part


def _count_tokens_by_kind(metadata: Json) -> dict[str, int]:
    counts: dict[str, int] = {}
    for direction, field in (("input", "promptTokensDetails"), ("output", "candidatesTokensDetails")):
        for detail in metadata.get(field) or ():
            counts[f"{direction}_{str(detail.get('modality')).lower()}"] = get_token_count(detail, "tokenCount")
    for detail in metadata.get("cacheTokensDetails") or ():
        kind = f"input_{str(detail.get('modality')).lower()}"
        counts[kind] = max(0, counts.get(kind, 0) - get_token_count(detail, "tokenCount"))
    return counts


GEMINI = Gemini()
