"""The routes, authentication and errors that Bedrock's protocols share."""

import re
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote, unquote

from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.sse import serialize_events
from evallanes.gateway.protocols.types import Json, RouteMatch, UpstreamRequest
lazy from evallanes.gateway.protocols.bedrock import signing as bedrock_signing

# Some clients do not encode the slash of an ARN.
_MODEL_PATH = re.compile(r"/model/(arn[:%].+|[^/]+)$")
_COMPATIBLE_API_PATH = re.compile(r"(/openai|/anthropic)?(/v1)?$")
_URL_VARIABLES = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEDROCK_RUNTIME_ENDPOINT", "ANTHROPIC_BEDROCK_BASE_URL")
# SDKs choose an exception class, and whether to retry, by this name.
_ERROR_TYPES = {
    **dict.fromkeys((400, 413, 422), "ValidationException"),
    **dict.fromkeys((401, 402, 403), "AccessDeniedException"),
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    **dict.fromkeys((502, 503), "ServiceUnavailableException"),
}


class BedrockProtocol(Protocol):
    """POST /model/ID/OPERATION."""

    family = "bedrock"
    version_path = ""
    headers: ClassVar = {"accept": "application/json"}
    key_headers: ClassVar[tuple[str, ...]] = ("authorization",)
    identifying_header: ClassVar[str | None] = None
    server_errors: ClassVar[tuple[tuple[int, str], ...]] = (
        (500, "InternalServerException"),
        (503, "ServiceUnavailableException"),
    )
    rate_limit_code = "ThrottlingException"
    operations: ClassVar[tuple[str, ...]]
    """The last segment of the plain route, followed by that of the streaming route if there is one."""

    def has_model(self, model: str) -> bool:
        """Return whether this protocol's `operations` have its body format for `model`."""
        return True

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        model_path, _, operation = path.rpartition("/")
        if method != "POST" or operation not in self.operations or not (match := _MODEL_PATH.search(model_path)):
            return None
        fields: Json = {"model": unquote(match[1])} | ({} if operation == self.operations[0] else {"stream": True})
        route_match = RouteMatch(path[: match.start()], path[match.start() :], fields, "bedrock")
        return route_match if self.has_model(fields["model"]) else None

    def build_route_match(self, body: Json) -> RouteMatch:
        return RouteMatch("", f"/model/{quote(body['model'], safe='')}/{self.operations[bool(body.get('stream'))]}")

    def build_upstream_url(self, base_url: str, provider: str, match: RouteMatch | None) -> str:
        assert match
        # Only the region in an ARN serves it.
        if arn := re.match(r"/model/arn:[\w-]+:bedrock:([a-z0-9-]+):", unquote(match.path)):
            base_url = re.sub(r"(?<=^https://bedrock-runtime\.)[a-z0-9-]+(?=\.amazonaws\.com$)", arn[1], base_url)
        return base_url + match.path

    def write_body(self, body: Json) -> Json:
        return {key: value for key, value in body.items() if key not in ("model", "stream")}

    def normalize_base_url(self, base_url: str) -> str:
        return _COMPATIBLE_API_PATH.sub("", base_url)

    def build_client_environment(self, gateway_url: str, token: str) -> dict[str, str]:
        # With the token in the URL, an agent may sign with any credentials.
        return dict.fromkeys(_URL_VARIABLES, f"{gateway_url}/token/{token}")

    def build_auth_headers(self, key: str, key_header: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def sign_request(self, request: UpstreamRequest, environment: Mapping[str, str]) -> None:
        has_access_key = environment.keys() >= {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}
        if has_access_key and "authorization" not in request.headers:
            bedrock_signing.sign_request(request, environment)

    def write_error(self, code: str, message: str) -> Json:
        return {"message": message}

    def build_http_response(self, status: int, body: Json) -> tuple[int, Json, dict[str, str]]:
        if status == 200:
            return status, body, {}
        return status, body, {"x-amzn-errortype": _ERROR_TYPES.get(status, "InternalServerException")}

    def write_error_event(self, status: int, body: Json) -> bytes:
        error = {"status_code": {402: 400, 502: 503}.get(status, status), "message": body.get("message")}
        return serialize_events([{"type": "error", "error": error}])
