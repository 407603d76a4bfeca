"""The routes, authentication and errors that Gemini's protocols share, on the Developer API and on Vertex AI."""

import re
from collections.abc import Mapping
from functools import cache
from http import HTTPStatus
from typing import Any, ClassVar
from urllib.parse import unquote

from pydantic_core import to_json

from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.types import Json, RouteMatch

_VERSION = r"/v1(?:(?:alpha|beta)\d*)?"
MODELS_PATH = (
    rf"(?P<version>{_VERSION})?(?P<vertex>(?:/projects/[^/]+/locations/[^/]+)?/publishers/google)?"
    r"/(?:models|tunedModels)"
)
_ACTION_PATH = re.compile(rf"{MODELS_PATH}/(?P<model>[^/:]+)(?::|%3A)(?P<action>\w+)$")
_VERSION_SUFFIX = re.compile(rf"{_VERSION}(?:/openai)?$")
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
}


class GeminiProtocol(Protocol):
    """A method of a model, as in POST /v1beta/models/MODEL:ACTION."""

    family = "gemini"
    key_headers = ("x-goog-api-key", "authorization")
    identifying_header = "x-goog-api-key"
    server_errors = ((500, "INTERNAL"), (503, "UNAVAILABLE"))
    rate_limit_code = "RESOURCE_EXHAUSTED"
    actions: ClassVar[tuple[str, ...]]

    def build_auth_headers(self, key: str, key_header: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def build_client_environment(self, gateway_url: str, token: str) -> dict[str, str]:
        return {
            **dict.fromkeys(("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"), gateway_url),
            "GEMINI_API_BASE": f"{gateway_url}/v1beta",
            "GEMINI_API_KEY": token,
        }

    def normalize_base_url(self, base_url: str) -> str:
        return _VERSION_SUFFIX.sub("", base_url)

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        parts = _ACTION_PATH.search(path) if method == "POST" and path.endswith(self.actions) else None
        if not parts or parts["action"] not in self.actions:
            return None
        provider = "vertex" if parts["vertex"] else None
        return RouteMatch(path[: parts.start()], parts[0], {"model": unquote(parts["model"])}, provider)

    def is_model_request(self, body: Json, match: RouteMatch) -> bool:
        return True

    def write_body(self, body: Json) -> Json:
        return {key: value for key, value in body.items() if key not in ("model", "stream")}

    def build_upstream_url(self, base_url: str, provider: str, match: RouteMatch | None) -> str:
        assert match
        return base_url + ("" if match.path.startswith("/v1") else "/v1beta") + match.path

    def build_http_response(self, status: int, body: Json) -> tuple[int, Json, dict[str, str]]:
        if status >= HTTPStatus.BAD_REQUEST and isinstance(error := body.get("error"), dict) and "code" not in error:
            body = {"error": {**error, "code": status, "status": _STATUS_NAMES.get(status, "UNAVAILABLE")}}
        return status, body, {}

    def has_web_search(self, body: Json) -> bool:
        return False

    def write_error(self, code: str, message: str) -> Json:
        return {"error": {"message": message}}

    def write_error_event(self, status: int, body: Json) -> bytes:
        return b"data: %s\n\n" % to_json(self.build_http_response(status, body)[1])


@cache
def to_snake_case(name: str) -> str:
    """Return the other spelling of the camelCase field `name`. The API accepts both."""
    return re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", name)


def get_field(container: Json | None, name: str) -> Any:
    """Return the request field `name` of `container`, in either spelling; None if it is absent."""
    container = container or {}
    return container.get(name, container.get(to_snake_case(name)))


def set_field(container: Json | None, name: str, value: Any) -> Json:
    """Return a copy of `container` in which the field `name`, in either spelling, is replaced with `value`."""
    return {key: item for key, item in (container or {}).items() if key != to_snake_case(name)} | {name: value}


def to_list(value: Any) -> list[Any]:
    """Return `value` as a list. The API accepts a single object for a repeated field."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
