"""The gateway's own routes: model calls and the extension handlers. `server.py` identifies the trial."""

import re
from collections.abc import Iterator

lazy from aiohttp import web

from evallanes.gateway.call_matching import ModelCall, match_model_call, parse_object
from evallanes.gateway.channel import Channel
from evallanes.gateway.model_calls import build_error_response as build_error_response
from evallanes.gateway.model_calls import build_json_response, serve_model_call
from evallanes.gateway.protocols.registry import list_protocols
from evallanes.gateway.providers import PROVIDERS
from evallanes.gateway.tool_names import MCP_PATH

MAX_REQUEST_BYTES = 64 * 2**20
_KEY_HEADERS = tuple(dict.fromkeys(name for protocol in list_protocols() for name in protocol.key_headers))
_SIGV4_ACCESS_KEY = re.compile(r"Credential=([^/]+)/")
# For an SDK that sends no key.
_TOKEN_PATH = re.compile(r"/token/([^/]+)")
_EXTENSION_PREFIX = "/evallanes/"


def build_client_environment(gateway_url: str, token: str, provider_name: str = "") -> dict[str, str]:
    """Return the variables that point SDKs at `gateway_url` with `token`, for a candidate of `provider_name`."""
    environment: dict[str, str] = {}
    for protocol in list_protocols():
        environment |= protocol.build_client_environment(gateway_url, token)
    if provider := PROVIDERS.get(provider_name):
        provider.update_agent_environment(environment, gateway_url, token)
    return environment


def iter_api_keys(http_request: web.BaseRequest) -> Iterator[str]:
    """Yield each value that `http_request` may have sent as its API key."""
    for name in _KEY_HEADERS:
        if value := http_request.headers.get(name):
            yield signature[1] if (signature := _SIGV4_ACCESS_KEY.search(value)) else value.rpartition(" ")[2]
    if prefix := _TOKEN_PATH.match(http_request.path):
        yield prefix[1]
    yield from http_request.query.getall("key", ())


async def serve_route(
    http_request: web.BaseRequest, channel: Channel, call: ModelCall | None = None
) -> web.StreamResponse:
    """Serve `http_request`, which `channel`'s agent sent to the gateway, or to another URL if it matched `call`."""
    if http_request.headers.get("upgrade", "").lower() == "websocket":  # On 426, Codex falls back to HTTP.
        return build_error_response(http_request, 426, "invalid_request_error", "the gateway serves no WebSocket")
    if call:
        return await serve_model_call(http_request, call, channel)
    if http_request.path == MCP_PATH and http_request.method != "POST":  # In MCP, 405 means no stream and no session.
        return web.Response(status=405, headers={"allow": "POST"})
    try:
        content = await http_request.read()
    except web.HTTPRequestEntityTooLarge:
        return build_error_response(
            http_request, 413, "request_too_large", f"the limit on a request is {MAX_REQUEST_BYTES >> 20} MiB"
        )
    except ConnectionError, web.RequestPayloadError:
        return build_error_response(http_request, 400, "invalid_request_error", "the body is not a JSON object")
    if http_request.path.startswith(_EXTENSION_PREFIX):
        return await _serve_extension(http_request, content, channel)
    call = match_model_call(
        http_request.method, http_request.rel_url, http_request.headers, content, is_gateway_url=True
    )
    assert call
    return await serve_model_call(http_request, call, channel)


async def _serve_extension(http_request: web.BaseRequest, content: bytes, channel: Channel) -> web.Response:
    handler = channel.extension_handlers.get(http_request.path.removeprefix(_EXTENSION_PREFIX))
    if handler is None or http_request.method != "POST":
        message = f"the gateway does not serve {http_request.method} {http_request.path}"
        return build_error_response(http_request, 404, "not_found_error", message)
    if (body := parse_object(content)) is None:
        return build_error_response(http_request, 400, "invalid_request_error", "the body is not a JSON object")
    status, response_body = await handler(body)
    return web.Response(status=status) if status == 202 else build_json_response(status, response_body)
