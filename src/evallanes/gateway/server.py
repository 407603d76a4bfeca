"""The gateway's server, on loopback and on a Unix socket. It is also the forward proxy of the agents."""

import asyncio
import traceback
from contextlib import ExitStack
from functools import partial
from pathlib import Path

lazy from aiohttp import web
lazy from yarl import URL

from evallanes.common.temp_directories import SHORT_TEMP_DIRECTORY, open_scratch_directory
from evallanes.gateway.certificate_authority import CertificateAuthority
from evallanes.gateway.namespace.agent_network import AgentNetwork
from evallanes.gateway.persistent_endpoint import PersistentEndpoint
from evallanes.gateway.tokens import TrialToken as TrialToken
from evallanes.gateway.tokens import read_proxy_token
from evallanes.gateway.types import TrialError
from evallanes.results.causes import Cause
lazy from evallanes.gateway.forward_proxy.connections import PROXY_CHALLENGE, ConnectionAcceptor, HttpConnection
lazy from evallanes.gateway.forward_proxy.forwarder import Forwarder
lazy from evallanes.gateway.forward_proxy.http_proxy import (
    build_unbound_response,
    get_target_url,
    serve_proxied_request,
)
lazy from evallanes.gateway.forward_proxy.queries import QUERY_HANDLERS, answer_query
lazy from evallanes.gateway.forward_proxy.streams import Stream
lazy from evallanes.gateway.forward_proxy.tunnels import Tunnel
lazy from evallanes.gateway.model_routes import MAX_REQUEST_BYTES, build_error_response, iter_api_keys, serve_route
lazy from evallanes.pyworker.runtime.interception.state import TOKEN_HEADER

_BACKLOG = 4096
_SHUTDOWN_TIMEOUT_SECONDS = 0.1


class GatewayServer:
    """The HTTP server that all trials of a run share. A request's token identifies its trial."""

    url: str
    socket_path: Path
    agent_network: AgentNetwork

    def __init__(self) -> None:
        self._tokens: dict[str, TrialToken] = {}
        self._cleanup = ExitStack()
        self._listeners: list[asyncio.Server] = []
        self._authority: CertificateAuthority | None = None
        self._is_http_prepared = False
        self.persistent_endpoint: PersistentEndpoint | None = None
        """In a watch, what provides the port, the certificate authority and the namespace."""

    async def start(self) -> None:
        """Start listening, and set `url` and `socket_path`."""
        loop = asyncio.get_running_loop()
        endpoint, PersistentEndpoint.available = PersistentEndpoint.available, None
        self.persistent_endpoint = endpoint
        create_server = partial(loop.create_server, self._create_protocol, backlog=_BACKLOG)
        pending_listener = create_server(sock=endpoint.listener.dup()) if endpoint else create_server("127.0.0.1", 0)
        self._listeners.append(await pending_listener)
        self._port = self._listeners[0].sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        namespace, filters = (endpoint.namespace, endpoint.filter_descriptors) if endpoint else (None, set())
        self.agent_network = AgentNetwork(self._port, self._tokens, self._serve_stream, namespace, filters)
        directory = self._cleanup.enter_context(open_scratch_directory(SHORT_TEMP_DIRECTORY))
        self._authority = endpoint.authority if endpoint else CertificateAuthority(directory)
        self.socket_path = directory / "gateway"
        self._listeners.append(
            await loop.create_unix_server(self._create_protocol, str(self.socket_path), backlog=_BACKLOG)
        )

    def prepare_http(self) -> None:
        """Import and create the HTTP stack, which is slow. Otherwise the first connection waits for that."""
        if self._is_http_prepared or not self._listeners:
            return
        create_request = partial(web.BaseRequest, loop=asyncio.get_running_loop(), client_max_size=MAX_REQUEST_BYTES)
        self._http_server = web.Server(self._handle_request, request_factory=create_request)
        self._acceptor = ConnectionAcceptor(self._http_server, self._tokens)
        self._acceptor.port = self._port
        self._forwarder = Forwarder()
        self._is_http_prepared = True

    def _create_protocol(self) -> asyncio.BaseProtocol:
        self.prepare_http()
        return self._acceptor.create_protocol()

    def _serve_stream(self, stream: Stream, tunnel: Tunnel | None) -> None:
        self.prepare_http()
        self._acceptor.serve_stream(stream, tunnel)

    async def close(self) -> None:
        """Stop listening, close all connections, and remove the socket."""
        listeners, self._listeners = self._listeners, []
        for listener in listeners:
            listener.close()
        if listeners:
            await self.agent_network.close()
        if listeners and self._is_http_prepared:
            await self._acceptor.close()
            self._http_server.pre_shutdown()
            await self._http_server.shutdown(_SHUTDOWN_TIMEOUT_SECONDS)
            await self._forwarder.close()
        self._cleanup.close()

    def issue_token(self) -> TrialToken:
        """Create a token, which is not yet bound to a trial."""
        token = TrialToken(self._authority)
        self._tokens[token.value] = token
        return token

    async def revoke_token(self, token: TrialToken) -> None:
        """Invalidate `token`, and end its calls."""
        self._tokens.pop(token.value, None)
        await token.unbind_channel()

    def _find_token(self, http_request: web.BaseRequest, connection: HttpConnection) -> TrialToken | None:
        """A client may keep a key, a proxy URL or a connection from before its trial, so the newest source is first."""
        headers = http_request.headers
        if value := headers.get(TOKEN_HEADER):
            return self._tokens.get(value)
        if connection.token:
            return connection.token
        if authorization := headers.get("proxy-authorization"):
            return self._tokens.get(read_proxy_token(authorization) or "")
        return next(filter(None, map(self._tokens.get, iter_api_keys(http_request))), None)

    async def _handle_request(self, http_request: web.BaseRequest) -> web.StreamResponse:
        connection = http_request.protocol
        assert isinstance(connection, HttpConnection)
        try:
            url = get_target_url(http_request, connection.tunnel)
        except ValueError:
            return build_error_response(http_request, 400, "invalid_request_error", "the URL is not an HTTP URL")
        if not (token := self._find_token(http_request, connection)):
            if url and not connection.tunnel:
                return web.Response(status=407, headers={"proxy-authenticate": PROXY_CHALLENGE})
            return build_unbound_response(http_request)
        if url and self._acceptor.is_gateway_address(token, url.raw_host or "", url.port or 0):
            url = None
        if http_request.headers.get("expect", "").lower() == "100-continue" and http_request.transport:
            http_request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if token.delay_request and _needs_channel(http_request, url, token):
            await token.delay_request(lambda: connection.transport is not None)
        channel, task = token.channel, asyncio.current_task()
        assert task
        token.active_calls.add(task)
        try:
            return await self._serve_request(http_request, url, token)
        except Exception:
            if channel:  # Otherwise the gateway's error would be attributed to the agent.
                channel.error = TrialError(Cause.HARNESS_ERROR, traceback.format_exc())
            raise
        finally:
            token.active_calls.discard(task)

    async def _serve_request(
        self, http_request: web.BaseRequest, url: URL | None, token: TrialToken
    ) -> web.StreamResponse:
        if url:
            return await serve_proxied_request(http_request, url, token, self._forwarder)
        if http_request.path in QUERY_HANDLERS:
            return answer_query(http_request, token)
        return await serve_route(http_request, token.channel) if token.channel else build_unbound_response(http_request)


def _needs_channel(http_request: web.BaseRequest, url: URL | None, token: TrialToken) -> bool:
    if not url:
        return http_request.path not in QUERY_HANDLERS
    return not (token.network_policy and token.network_policy.is_direct(url.raw_host or "", url.port))
