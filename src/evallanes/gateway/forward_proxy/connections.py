"""Accepts an agent's connections: reads the token preamble and CONNECT, and passes HTTP to the server's handler."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus

from aiohttp import web
from yarl import URL

from evallanes.gateway.forward_proxy.forwarder import MAX_HEADER_BYTES
from evallanes.gateway.forward_proxy.streams import Stream
from evallanes.gateway.forward_proxy.tunnels import Tunnel
from evallanes.gateway.tokens import TrialToken, read_proxy_token
from evallanes.pyworker.runtime.interception.state import ALIASES_HEADER, TOKEN_HEADER, TOKEN_PREAMBLE, is_loopback

PROXY_CHALLENGE = 'Basic realm="evallanes"'
_CONNECT = b"CONNECT "
# aiohttp's reports of malformed HTTP quote what the agent sent, and would reach the CI log.
_DISABLED_LOGGER = logging.getLogger("evallanes.gateway.http")
_DISABLED_LOGGER.disabled = True


class HttpConnection(web.RequestHandler):
    """An HTTP connection that was opened with `token`. `tunnel` is None if it is addressed to the gateway."""

    def __init__(
        self, server: web.Server, token: TrialToken | None, tunnel: Tunnel | None, *, is_proxied: bool
    ) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            logger=_DISABLED_LOGGER,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            auto_decompress=not is_proxied,
        )
        self.token = token
        self.tunnel = tunnel
        self.on_disconnect: Callable[[], object] | None = None

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.on_disconnect:
            self.on_disconnect()


class ConnectionAcceptor:
    """Serves the connections of every listener. `tokens` are the valid tokens, by value."""

    def __init__(self, server: web.Server, tokens: Mapping[str, TrialToken]) -> None:
        self.port = 0
        """The gateway's TCP port."""
        self._server = server
        self._tokens = tokens
        self._tasks: set[asyncio.Task[None]] = set()

    def create_protocol(self) -> Stream:
        """Return the protocol for a new connection."""
        return Stream(self.serve_stream)

    def is_gateway_address(self, token: TrialToken, host: str, port: int) -> bool:
        """Return whether `host` and `port` denote the gateway itself to the agent with `token`."""
        sandbox_port = token.network_policy and token.network_policy.sandbox_gateway_port
        return port in (self.port, sandbox_port) and is_loopback(host)

    async def close(self) -> None:
        """Close the connections that do not carry HTTP."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def serve_stream(self, stream: Stream, tunnel: Tunnel | None = None) -> None:
        """Serve `stream` in a task. With `tunnel`, it was redirected here, and has no CONNECT request."""
        self._tasks.add(task := asyncio.create_task(self._serve_connection(stream, tunnel)))
        task.add_done_callback(self._tasks.discard)

    async def _serve_connection(self, stream: Stream, tunnel: Tunnel | None) -> None:
        is_attached = False
        try:
            with suppress(OSError, ValueError):  # The connection broke, or has an invalid host.
                if http_stream := await _relay_or_open(stream, tunnel) if tunnel else stream:
                    is_attached = await self._negotiate(http_stream, tunnel)
        finally:
            if not is_attached:
                stream.transport.close()

    async def _negotiate(self, stream: Stream, tunnel: Tunnel | None) -> bool:
        """Return whether `stream` was passed to the HTTP server."""
        token = tunnel.token if tunnel else None
        while True:  # A tunnel may lead to the gateway itself, or to a proxy that the agent's code names.
            await stream.wait_until(lambda buffer: b"\n" in buffer)
            if stream.buffer.startswith(TOKEN_PREAMBLE):
                line = await stream.read_until(b"\r\n")
                token = self._tokens.get(line.removeprefix(TOKEN_PREAMBLE).decode("latin-1"))
                continue
            if not stream.buffer.startswith(_CONNECT):
                is_proxied = bool(tunnel) or not stream.buffer.partition(b" ")[2].startswith(b"/")
                stream.attach(HttpConnection(self._server, token, tunnel, is_proxied=is_proxied))
                return True
            if not (tunnel := await self._read_connect_request(stream, token)):
                return False
            token = tunnel.token
            if self.is_gateway_address(token, tunnel.host, tunnel.port):
                tunnel = None
                _write_status(stream, HTTPStatus.OK)
            elif http_stream := await self._open_tunnel(stream, tunnel):
                stream = http_stream
            else:
                return False

    async def _read_connect_request(self, stream: Stream, token: TrialToken | None) -> Tunnel | None:
        request_line, *lines = (await stream.read_until(b"\r\n\r\n")).decode("latin-1").split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        token = self._tokens.get(headers.get(TOKEN_HEADER, "")) or token
        token = token or self._tokens.get(read_proxy_token(headers.get("proxy-authorization", "")) or "")
        if not token:
            _write_status(stream, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED)
            return None
        try:
            url = URL(f"//{request_line.split()[1]}")
            host, port = url.raw_host, url.explicit_port
        except ValueError, IndexError:
            host = port = None
        if not (host and port and token.network_policy):
            _write_status(stream, HTTPStatus.BAD_REQUEST if token.network_policy else HTTPStatus.FORBIDDEN)
            return None
        return Tunnel(token, token.network_policy, host, port, tuple(headers.get(ALIASES_HEADER, "").split()))

    async def _open_tunnel(self, stream: Stream, tunnel: Tunnel) -> Stream | None:
        policy, host, port = tunnel.policy, tunnel.host, tunnel.port
        if not (policy.is_reachable(host, port) or policy.is_model_server(host, port)):
            _write_status(stream, HTTPStatus.FORBIDDEN)
            return None
        _write_status(stream, HTTPStatus.OK)
        return await _relay_or_open(stream, tunnel)


async def _relay_or_open(stream: Stream, tunnel: Tunnel) -> Stream | None:
    if all(tunnel.policy.is_direct(name, tunnel.port) for name in (tunnel.host, *tunnel.aliases)):
        await tunnel.relay(stream)
        return None
    return await tunnel.open_http_stream(stream)


def _write_status(stream: Stream, status: HTTPStatus) -> None:
    headers = "" if status.is_success else "Content-Length: 0\r\nConnection: close\r\n"
    if status is HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        headers += f"Proxy-Authenticate: {PROXY_CHALLENGE}\r\n"
    stream.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{headers}\r\n".encode())
