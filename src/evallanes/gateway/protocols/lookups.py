"""The routes that cost nothing: model lists, stored responses, token counts and moderation.

They are forwarded, recorded and replayed like embeddings. A script gets a stub.
"""

import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import unquote, urlencode

from pydantic_core import to_json

from evallanes.gateway.protocols.anthropic import AnthropicMessages
from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.gemini_base import MODELS_PATH, GeminiProtocol
from evallanes.gateway.protocols.ollama import OllamaProtocol
from evallanes.gateway.protocols.openai import OpenAIProtocol, match_azure_route
from evallanes.gateway.protocols.types import BilledUsage, Json, Reply, RouteMatch
from evallanes.results.trial import Usage

_STATUS_FIELD = "$status"
"""In a stored reply: the provider's status, if it is not 200."""
_MISSING_ROUTE_STATUSES = (404, 405, 501)
_UNRECORDED_PARAMETERS = ("key", "api-key", "api_key", "api-version", "client_version")
_BYTES_PER_TOKEN = 4
_EPOCH = "1970-01-01T00:00:00Z"


class Lookup(Protocol):
    """A request's body is its `method`, `path`, `query` and JSON `content`, and the candidate's `model`."""

    is_conversational = False
    is_billed = False
    usage_keys: ClassVar[tuple[str, ...]] = ()
    path = "/models"
    routes: ClassVar[dict[str, re.Pattern[str]]]
    """The pattern for the end of the path, by method. The group `id` is the resource that it names."""

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        parts = self.routes[method].search(path) if method in self.routes else None
        if not parts or query.get("stream") == "true":
            return None
        parameters = urlencode([(name, value) for name, value in query.items() if name not in _UNRECORDED_PARAMETERS])
        fields = {"method": method, "path": parts[0], "query": parameters, "id": unquote(parts["id"] or "")}
        provider = "vertex" if parts.groupdict().get("vertex") else None
        return RouteMatch(path[: parts.start()], parts[0], fields, provider, query=parameters)

    def is_model_request(self, body: Json, match: RouteMatch) -> bool:
        return False  # Any API may have such a path, and other HTTP is recorded too.

    def read_body(self, body: Json, match: RouteMatch) -> Json:
        return {key: value for key, value in {**match.fields, "content": body}.items() if value}

    def write_body(self, body: Json) -> Json:
        return dict(body.get("content") or {})

    def get_method(self, body: Json) -> str:
        return str(body["method"])

    def normalize_request(self, body: Json) -> Json:
        return {key: value for key, value in body.items() if key != "model"}

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        return 0

    def has_web_search(self, body: Json) -> bool:
        return False

    def get_tool_schemas(self, body: Json) -> dict[str, Json | None]:
        return {}

    def read_error_reply(self, status: int, error: Json, request_body: Json) -> Json | None:
        if status in _MISSING_ROUTE_STATUSES and not request_body.get("id"):
            return self.write_side_reply(request_body)  # Many compatible servers have only the model calls.
        return {**error, _STATUS_FIELD: status} if status in (400, 404) else None

    def build_http_response(self, status: int, body: Json) -> tuple[int, Json, dict[str, str]]:
        content = {key: value for key, value in body.items() if key != _STATUS_FIELD}
        return super().build_http_response(body.get(_STATUS_FIELD, status), content)

    def read_reply(self, body: Json) -> Reply:
        return Reply("", [])

    def read_usage(self, body: Json) -> BilledUsage:
        return BilledUsage(Usage())

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        return {}

    @abstractmethod
    def write_side_reply(self, body: Json) -> Json:
        """Return the stub for the request `body`."""


class OpenAILookup(Lookup, OpenAIProtocol):
    """Models, stored responses, input tokens and moderations."""

    name = "openai-lookup"
    routes: ClassVar = {
        "GET": re.compile(r"/(?:models|(?:models|responses)/(?P<id>.+?)(?:/input_items)?)$"),
        "DELETE": re.compile(r"/responses/(?P<id>[^/]+)$"),
        "POST": re.compile(r"/(?:responses/input_tokens|moderations)(?P<id>)$"),
    }

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        match = super().match_route(method, path, query, headers)
        return match and match_azure_route(match, query)

    def write_side_reply(self, body: Json) -> Json:
        path, content = body["path"], body.get("content") or {}
        if path.startswith("/models"):
            model = {"id": body.get("id") or body.get("model"), "object": "model", "created": 0, "owned_by": "scripted"}
            return model if "id" in body else {"object": "list", "data": [model]}
        if path == "/moderations":
            inputs = content.get("input")
            count = len(inputs) if isinstance(inputs, list) and all(isinstance(item, str) for item in inputs) else 1
            result = {"flagged": False, "categories": {}, "category_scores": {}, "category_applied_input_types": {}}
            return {"id": "modr-scripted", "model": content.get("model") or "scripted", "results": [result] * count}
        if path == "/responses/input_tokens":
            return {"object": "response.input_tokens", "input_tokens": _estimate_tokens(content)}
        if path.endswith("/input_items"):
            return {"object": "list", "data": [], "has_more": False}
        if body["method"] == "DELETE":
            return {"id": body["id"], "object": "response", "deleted": True}
        return {**self.write_error("not_found", "evallanes: the script has no such response"), _STATUS_FIELD: 404}


class AnthropicLookup(Lookup, AnthropicMessages):
    """Models. The paths are the same as OpenAI's."""

    name = "anthropic-lookup"
    routes: ClassVar = {"GET": re.compile(r"/models(?:/(?P<id>[^/]+))?$")}

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        return super().match_route(method, path, query, headers) if "anthropic-version" in headers else None

    def write_side_reply(self, body: Json) -> Json:
        name = body.get("id") or body.get("model")
        model = {"id": name, "type": "model", "display_name": name, "created_at": _EPOCH}
        return model if "id" in body else {"data": [model], "has_more": False, "first_id": name, "last_id": name}


class GeminiLookup(Lookup, GeminiProtocol):
    """Models and countTokens."""

    name = "gemini-lookup"
    routes: ClassVar = {
        "GET": re.compile(rf"{MODELS_PATH}(?:/(?P<id>[^/:]+))?$"),
        "POST": re.compile(rf"{MODELS_PATH}/[^/:]+(?::|%3A)countTokens(?P<id>)$"),
    }

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        # OpenAI has /v1/models too.
        is_gemini = method == "POST" or "x-goog-api-key" in headers or "key" in query
        return super().match_route(method, path, query, headers) if is_gemini else None

    def write_side_reply(self, body: Json) -> Json:
        if body["method"] == "POST":
            return {"totalTokens": _estimate_tokens(body.get("content"))}
        name = body.get("id") or body.get("model")
        model = {"name": f"models/{name}", "displayName": name, "supportedGenerationMethods": ["generateContent"]}
        return model if "id" in body else {"models": [model]}


class OllamaLookup(Lookup, OllamaProtocol):
    """The installed and loaded models, a model's details, and the server's version."""

    name = "ollama-lookup"
    routes: ClassVar = {
        "GET": re.compile(r"/api/(?:tags|ps|version)(?P<id>)$"),
        "POST": re.compile(r"/api/(?P<id>show)$"),
    }

    def write_side_reply(self, body: Json) -> Json:
        if body["method"] == "POST":
            return {"template": "{{ .Tools }}", "model_info": {}, "capabilities": ["completion", "tools"]}
        if body["path"].endswith("/version"):
            return {"version": "0.0.0"}
        return {"models": [{"name": body.get("model"), "model": body.get("model"), "modified_at": _EPOCH, "size": 0}]}


def _estimate_tokens(content: object) -> int:
    return len(to_json(content)) // _BYTES_PER_TOKEN + 1


OPENAI_LOOKUP = OpenAILookup()
ANTHROPIC_LOOKUP = AnthropicLookup()
GEMINI_LOOKUP = GeminiLookup()
OLLAMA_LOOKUP = OllamaLookup()
