"""Ollama's own protocols: chat, generate and embed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.body_fields import (
    extract_text,
    get_required,
    get_token_count,
    parse_arguments,
    require_string,
)
from evallanes.gateway.protocols.embeddings import build_scripted_vectors
from evallanes.gateway.protocols.finish_reasons import classify_finish_reason
from evallanes.gateway.protocols.fragments import Fragment, FragmentCollector
from evallanes.gateway.protocols.framing import JsonLines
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

_TEXT_FIELDS = ("content", "response", "thinking")
_LIST_FIELDS = ("tool_calls", "images", "logprobs")
_OPTION_PARAMS = ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
_SCRIPTED_DIMENSIONS = 768


class OllamaProtocol(Protocol):
    """The routing and errors that Ollama's protocols share."""

    family = "ollama"
    key_headers = ("authorization",)
    server_errors = ((500, "server_error"), (503, "server_error"))
    rate_limit_code = "rate_limit_exceeded"

    def build_auth_headers(self, key: str, key_header: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def build_client_environment(self, gateway_url: str, token: str) -> dict[str, str]:
        # Its clients send no key.
        url = f"{gateway_url}/token/{token}/provider/ollama"
        return {"OLLAMA_HOST": url, "OLLAMA_API_BASE": url, "OLLAMA_BASE_URL": f"{url}/v1"}

    def normalize_base_url(self, base_url: str) -> str:
        return base_url.removesuffix("/v1")

    def has_web_search(self, body: Json) -> bool:
        return False

    def normalize_request(self, body: Json) -> Json:
        return {key: value for key, value in body.items() if key not in ("stream", "keep_alive")}

    def write_error(self, code: str, message: str) -> Json:
        return {"error": message}

    def write_error_event(self, status: int, body: Json) -> bytes:
        return serialize_events([body])


class _OllamaGeneration(OllamaProtocol):
    """A reply has the fields of its chunks, with their texts and lists joined."""

    is_conversational = True
    framing = JsonLines
    last_event_markers = ('"done":true', '"done": true')
    delta_fields = ("message", "response", "thinking", "logprobs")
    per_event_fields = ("created_at",)
    empty_content: ClassVar[Json]
    """The content of a chunk that has none."""

    def read_body(self, body: Json, match: RouteMatch) -> Json:
        return body | {"stream": body.get("stream") is not False}

    def apply_params(self, body: Json, params: Json) -> Json:
        body, options = dict(body), dict(body.get("options") or {})
        for name, value in params.items():
            if name in _OPTION_PARAMS:
                options[name] = value
            elif name in ("max_tokens", "max_completion_tokens"):
                options["num_predict"] = value
            elif name == "stop":
                options[name] = [value] if isinstance(value, str) else value
            elif name == "reasoning_effort":
                body["think"] = value != "none" and value
            elif name == "options":
                options |= value
            else:
                body[name] = value
        return body | {"options": options}

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        options = body.get("options") or {}
        # A negative value means no limit.
        requested_limit = max(0, int(options.get("num_predict") or 0)) or limit
        output_tokens = min(requested_limit, ceiling or requested_limit)
        body["options"] = {**options, "num_predict": output_tokens}
        return output_tokens

    def read_reply(self, body: Json) -> Reply:
        if body.get("error"):
            raise InBandError(body["error"])
        if body.get("done", True) is not True:
            raise MissingReplyError("the reply is not done")
        # A request without input only loads or unloads the model.
        reason = body.get("done_reason") or "stop"
        reply = self._read_content(body)
        reply.finish = "stop" if reason in ("load", "unload") else classify_finish_reason(reason)
        return reply

    def _read_content(self, body: Json) -> Reply:
        return Reply(require_string(get_required(body, "response")), [])

    def read_usage(self, body: Json) -> BilledUsage:
        # The input count is omitted if the whole prompt was cached.
        return BilledUsage(
            Usage(get_token_count(body, "prompt_eval_count"), get_token_count(body, "eval_count", required=True))
        )

    def _write_envelope(self, model: str, content: Json) -> Json:
        final_fields = {"done": True, "done_reason": "stop", "prompt_eval_count": 0, "eval_count": 0}
        return {"model": model, "created_at": "1970-01-01T00:00:00Z", **content, **final_fields}

    def is_last_event(self, event: Json) -> bool:
        return event.get("done") is True

    def assemble_stream(self, events: Iterable[Json]) -> Json:
        chunks = []
        for event in events:
            if event.get("error"):
                raise InBandError(event["error"])
            chunks.append(event)
            if self.is_last_event(event):
                return _merge_chunks(chunks)
        raise MissingReplyError("the stream ended early")

    def write_stream(self, body: Json) -> bytes:
        content = {key: body[key] for key in ("model", "created_at", *self.delta_fields) if key in body}
        final_fields = {key: value for key, value in body.items() if key not in self.delta_fields}
        return serialize_events([{**content, "done": False}, {**final_fields, **self.empty_content, "done": True}])

    def write_recorded_stream(self, events: list[Json], request_body: Json) -> bytes:
        return serialize_events(events)

    def group_fragments(self, events: Iterable[Json]) -> list[list[Fragment]]:
        collector = FragmentCollector()
        for event_index, event in enumerate(events):
            collector.add_delta(event_index, None, event, _TEXT_FIELDS)
        return [group for group in collector.groups if group[0].key not in ("model", "created_at")]

    def compact_events(self, events: list[Json]) -> list[Json]:
        return [event for event in events if _has_content(event)]


class OllamaChat(_OllamaGeneration):
    """POST /api/chat."""

    name = "ollama-chat"
    path = "/api/chat"
    empty_content: ClassVar = {"message": {"role": "assistant", "content": ""}}

    def get_tool_schemas(self, body: Json) -> dict[str, Json | None]:
        functions = [tool["function"] for tool in body.get("tools") or ()]
        return {function["name"]: function.get("parameters") or {} for function in functions}

    def read_tool_results(self, body: Json) -> Iterator[ToolResult]:
        """A result need not name its call, so calls and results have no id and are paired by their order."""
        for message in body.get("messages") or ():
            if message.get("role") == "tool":
                yield ToolResult("", extract_text(message.get("content")))

    def _read_content(self, body: Json) -> Reply:
        message = get_required(body, "message")
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [
            ToolCall("", require_string(function["name"]), parse_arguments(function.get("arguments") or {}))
            for function in functions
        ]
        return Reply(require_string(message.get("content") or ""), calls, messages=[message])

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        message: Json = {"role": "assistant", "content": reply.text}
        if reply.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
                for call in reply.tool_calls
            ]
        return self._write_envelope(model, {"message": message})


class OllamaGenerate(_OllamaGeneration):
    """POST /api/generate."""

    name = "ollama-generate"
    path = "/api/generate"
    history_field = "prompt"
    system_fields = ("system",)
    empty_content: ClassVar = {"response": ""}

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        return self._write_envelope(model, {"response": reply.text})


class OllamaEmbeddings(OllamaProtocol):
    """POST /api/embed, and /api/embeddings, its predecessor with a single `prompt`."""

    name = "ollama-embeddings"
    path = "/api/embed"
    history_field = "input"

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        if method == "POST" and path.endswith(legacy_path := "/api/embeddings"):
            return RouteMatch(path.removesuffix(legacy_path), legacy_path)
        return super().match_route(method, path, query, headers)

    def is_model_request(self, body: Json, match: RouteMatch) -> bool:
        return "model" in body and ("input" if match.path == self.path else "prompt") in body

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        return 0

    def read_reply(self, body: Json) -> Reply:
        if body.get("error"):
            raise InBandError(body["error"])
        get_required(body, "embedding" if "embedding" in body else "embeddings")
        return Reply("", [])

    def read_usage(self, body: Json) -> BilledUsage:
        return BilledUsage(Usage(get_token_count(body, "prompt_eval_count", required=True)))

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        return {"model": model, "prompt_eval_count": 0}

    def write_side_reply(self, body: Json) -> Json:
        value = body["prompt"] if "prompt" in body else body["input"]
        dimensions = get_token_count(body, "dimensions") or _SCRIPTED_DIMENSIONS
        vectors = build_scripted_vectors(value if isinstance(value, list) else [value], dimensions)
        content = {"embedding": vectors[0]} if "prompt" in body else {"embeddings": vectors}
        return self.write_reply(Reply("", []), body["model"]) | content


def _has_content(chunk: Json) -> bool:
    return any(
        _has_content(value) if key == "message" and value else value
        for key, value in chunk.items()
        if key not in ("model", "created_at", "role")
    )


def _merge_chunks(chunks: list[Json]) -> Json:
    values_by_key: defaultdict[str, list[Any]] = defaultdict(list)
    for chunk in chunks:
        for key, value in chunk.items():
            values_by_key[key].append(value)
    return {key: _merge_values(key, values) for key, values in values_by_key.items()}


def _merge_values(key: str, values: list[Any]) -> Any:
    if not (present_values := [value for value in values if value is not None]):
        return None
    if key == "message":
        return _merge_chunks(present_values)
    if key in _TEXT_FIELDS:
        return "".join(present_values)
    return [item for items in present_values for item in items] if key in _LIST_FIELDS else values[-1]


OLLAMA_CHAT = OllamaChat()
OLLAMA_GENERATE = OllamaGenerate()
OLLAMA_EMBEDDINGS = OllamaEmbeddings()
