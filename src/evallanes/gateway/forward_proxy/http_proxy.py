"""Serves an HTTP request that an agent addressed to another server: as a model call, or through the channel."""

import asyncio
from contextlib import suppress

from aiohttp import web
from yarl import URL

from evallanes.gateway.call_matching import ModelCall, match_model_call, may_be_model_call
from evallanes.gateway.content_coding import decompress_body
from evallanes.gateway.forward_proxy.connections import HttpConnection
from evallanes.gateway.forward_proxy.forwarder import Forwarder, remove_hop_by_hop_headers
from evallanes.gateway.forward_proxy.streams import Stream
from evallanes.gateway.forward_proxy.tunnels import Tunnel
from evallanes.gateway.http_types import Headers, HostError, HttpConnectionError, HttpRequest
from evallanes.gateway.model_routes import MAX_REQUEST_BYTES, build_error_response, serve_route
from evallanes.gateway.network_policy import NetworkPolicy
from evallanes.gateway.tokens import TrialToken
from evallanes.gateway.unsupported_routes import UnsupportedRouteError
from evallanes.pyworker.runtime.interception.state import TOKEN_HEADER
from evallanes.results.causes import Cause


def get_target_url(http_request: web.BaseRequest, tunnel: Tunnel | None) -> URL | None:
    """Return the URL that `http_request` names, or None for a path on the gateway. Raises `ValueError`."""
    if not http_request.raw_path.startswith(("/", "*")):
        url = URL(http_request.raw_path, encoded=True)
        scheme, host, port, path = url.scheme, url.raw_host or "", url.port, url.raw_path_qs
    elif tunnel:
        host = tunnel.select_host(URL(f"//{http_request.headers.get('host', '')}").raw_host)
        scheme, port, path = "https" if tunnel.server_name else "http", tunnel.port, http_request.raw_path
    else:
        return None
    if scheme not in ("http", "https", "ws") or not host:
        raise ValueError(scheme)
    origin = URL.build(scheme="http" if scheme == "ws" else scheme, host=host, port=port)
    return URL(f"{origin}{path}", encoded=True)


async def serve_proxied_request(
    http_request: web.BaseRequest, url: URL, token: TrialToken, forwarder: Forwarder
) -> web.StreamResponse:
    """Serve `http_request`, which the agent with `token` addressed to `url`."""
    policy, host, port = token.network_policy, url.raw_host or "", url.port or 0
    if not policy or not (policy.is_reachable(host, port) or policy.is_model_server(host, port)):
        return _build_unreachable_response(http_request, url)
    try:
        content = await http_request.read()
    except web.HTTPRequestEntityTooLarge:
        message = f"the limit on a request is {MAX_REQUEST_BYTES >> 20} MiB; add the host to allow_hosts"
        if token.channel:
            token.channel.reject_request(HostError(Cause.CONNECTION_BLOCKED, message, host))
        return build_error_response(http_request, 413, "request_too_large", message)
    except ConnectionError, web.RequestPayloadError:
        return build_error_response(http_request, 400, "invalid_request_error", "the body is incomplete")
    is_direct, channel = policy.is_direct(host, port), token.channel
    if not is_direct:
        if not channel:
            return build_unbound_response(http_request)
        if call := _match_call(http_request, url, content, policy):
            if call.protocol is None and http_request.method == "POST":
                # Unlike a probe, it may be a model call in an unknown protocol, whose failure the agent may swallow.
                error = UnsupportedRouteError(http_request.method, http_request.path)
                channel.record_route_error(error, is_probe=error.is_probe and error.is_telemetry)
            return await serve_route(http_request, channel, call)
        if not policy.is_reachable(host, port):
            return _build_unreachable_response(http_request, url)
    connection, task = http_request.protocol, asyncio.current_task()
    assert isinstance(connection, HttpConnection) and task
    if http_request.headers.get("upgrade", "").lower() == "websocket":
        token.active_calls.discard(task)  # Like any other TCP connection, it may outlast its trial.
        server_name = host if url.scheme == "https" else None
        return await _relay_websocket(http_request, url, Tunnel(token, policy, host, port, (), server_name))
    request = HttpRequest(
        http_request.method, str(url), remove_hop_by_hop_headers(list(http_request.headers.items())), content
    )
    writer = _ResponseWriter(http_request)
    # Unlike a model call, it has no usage to wait for, and an event stream may never end.
    token.unbind_callbacks.add(cancel := task.cancel)
    connection.on_disconnect = cancel
    try:
        if is_direct or not channel:
            await forwarder.forward(request, writer)
        else:
            await channel.call_http(request, writer, forwarder.forward)
    except HttpConnectionError:
        connection.force_close()
    finally:
        connection.on_disconnect = None
        token.unbind_callbacks.discard(cancel)
    return writer.response


def build_unbound_response(http_request: web.BaseRequest) -> web.Response:
    """Return the response to `http_request` if its token is unknown or not bound to a trial."""
    return build_error_response(http_request, 401, "authentication_error", "this token belongs to no running trial")


def _build_unreachable_response(http_request: web.BaseRequest, url: URL) -> web.Response:
    message = f"{url.host}:{url.port} is not among this sandbox's allowed hosts"
    return build_error_response(http_request, 403, "permission_error", message)


def _match_call(http_request: web.BaseRequest, url: URL, content: bytes, policy: NetworkPolicy) -> ModelCall | None:
    call = None
    if may_be_model_call(http_request.method, url):
        with suppress(ValueError):
            coding = http_request.headers.get("content-encoding", "").lower()
            content = decompress_body(content, coding, MAX_REQUEST_BYTES)
        call = match_model_call(http_request.method, url, http_request.headers, content, is_gateway_url=False)
    return call or (ModelCall(None, None) if policy.is_model_api(url) else None)


async def _relay_websocket(http_request: web.BaseRequest, url: URL, tunnel: Tunnel) -> web.Response:
    """Take the connection over from the HTTP server, and relay it from its handshake on."""
    if transport := http_request.transport:
        stream = Stream()
        transport.set_protocol(stream)
        stream.connection_made(transport)
        stream.buffer += f"{http_request.method} {url.raw_path_qs} HTTP/1.1\r\n".encode(errors="surrogateescape")
        for name, value in http_request.raw_headers:
            if not name.lower().startswith((b"proxy-", TOKEN_HEADER.encode())):
                stream.buffer += b"%s: %s\r\n" % (name, value)
        stream.buffer += b"\r\n"
        try:
            with suppress(OSError):
                await tunnel.relay(stream)
        finally:
            http_request.protocol.connection_lost(None)
    return web.Response()


class _ResponseWriter:
    def __init__(self, http_request: web.BaseRequest) -> None:
        self._http_request = http_request
        self.response = web.StreamResponse()

    async def start(self, status: int, headers: Headers) -> None:
        if self.response.prepared:  # An error follows part of another response.
            raise HttpConnectionError
        self.response = web.StreamResponse(status=status, headers=headers)
        with suppress(ConnectionError):
            await self.response.prepare(self._http_request)

    async def write(self, chunk: bytes) -> None:
        with suppress(ConnectionError):
            await self.response.write(chunk)
