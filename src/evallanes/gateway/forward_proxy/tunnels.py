"""Decides what a CONNECT tunnel carries, and relays the traffic that is not HTTP."""

import asyncio
import ssl
from dataclasses import dataclass

from yarl import URL

from evallanes.gateway.forward_proxy.forwarder import connect_upstream
from evallanes.gateway.forward_proxy.sniffing import is_http, is_identifiable, parse_client_hello
from evallanes.gateway.forward_proxy.streams import Stream, join_streams
from evallanes.gateway.network_policy import NetworkPolicy
from evallanes.gateway.providers import is_provider_host
from evallanes.gateway.tokens import TrialToken
from evallanes.gateway.types import TrialError
from evallanes.pyworker.runtime.interception.state import is_loopback
from evallanes.results.causes import Cause

WEB_PORTS = (80, 443)
SILENCE_TIMEOUT_SECONDS = 5
"""A tunnel whose client sends nothing for this long is not HTTP."""
_GREETING_DELAY_SECONDS = 0.1
"""How long a silent client waits before the server is contacted, in case that server speaks first."""


def build_tunnel_url(host: str, port: int) -> URL:
    """Return the URL that selects the upstream proxy for a connection to `host` and `port`."""
    return URL.build(scheme="http" if port == WEB_PORTS[0] else "https", host=host, port=port)


@dataclass(slots=True, eq=False)
class Tunnel:
    """A connection that the agent with `token` and `policy` addressed to `host` and `port`."""

    token: TrialToken
    policy: NetworkPolicy
    host: str
    port: int
    aliases: tuple[str, ...] = ()
    """The names that the agent resolved to the address that it connected to."""
    server_name: str | None = None
    """Set once the gateway has terminated the tunnel's TLS."""
    is_redirected: bool = False
    """Whether the client does not know of the tunnel, and so may not trust the run's authority."""
    _unidentified_stream: Stream | None = None

    def select_host(self, name: str | None) -> str:
        """Return `name`, from a Host header or a ClientHello, if it identifies the server. Otherwise return `host`."""
        if name and (name in self.aliases or is_provider_host(name) or (is_loopback(name) and is_loopback(self.host))):
            return name
        return self.host

    async def connect(self) -> Stream:
        """Connect to the server, with TLS if the gateway terminated the agent's. Raises `OSError`."""
        url, is_web_traffic = build_tunnel_url(self.host, self.port), self.port in WEB_PORTS
        return await connect_upstream(url, is_web_traffic=is_web_traffic, server_name=self.server_name)

    def admit_connection(self) -> bool:
        """Return whether the tunnel may carry traffic that the gateway does not read. A refusal fails the trial."""
        host, port, channel = self.host, self.port, self.token.channel
        if self.policy.is_direct(host, port):
            return True
        if self.policy.is_model_server(host, port):
            if channel:
                detail = f"a connection to {host}:{port} is not HTTP/1, so it cannot be metered"
                channel.reject_request(TrialError(Cause.UNSUPPORTED_ROUTE, detail))
            return False
        if not self.policy.is_reachable(host, port):
            return False
        return is_loopback(host) or bool(channel and channel.admit_connection(host, port))

    async def relay(self, stream: Stream, upstream: Stream | None = None) -> None:
        """Relay `stream` to the server until it closes, if that is admitted. `upstream` is an open connection."""
        self.token.unbind_callbacks.discard(self._admit_unidentified_connection)
        try:
            if self.admit_connection():
                upstream = upstream or await self.connect()
                join_streams(stream, upstream)
                await stream.closed.wait()
        finally:
            if upstream:
                upstream.transport.close()

    async def open_http_stream(self, stream: Stream) -> Stream | None:
        """Return the decrypted `stream` if it carries HTTP. Otherwise relay or refuse it, and return None."""
        self._unidentified_stream = stream
        self.watch_trial_end()
        try:
            return await self._identify_protocol(stream)
        finally:
            self.token.unbind_callbacks.discard(self._admit_unidentified_connection)

    def watch_trial_end(self) -> None:
        """Ensure that the tunnel is admitted or refused, even if its trial ends before it has carried any data."""
        if not self._expects_http():
            self.token.unbind_callbacks.add(self._admit_unidentified_connection)

    def _admit_unidentified_connection(self) -> None:
        """Count a tunnel that is still unidentified at the end of its trial as other TCP, so that it cannot pass."""
        if not (self._unidentified_stream and is_http(self._unidentified_stream.buffer)):
            self.admit_connection()

    async def _identify_protocol(self, stream: Stream) -> Stream | None:
        if upstream := await self._wait_for_first_bytes(stream):
            await self.relay(stream, upstream)
        elif stream.buffer:
            await stream.wait_until(is_identifiable, SILENCE_TIMEOUT_SECONDS)
            if is_http(stream.buffer):
                return stream
            if not self.server_name and (hello := parse_client_hello(bytes(stream.buffer))):
                self.host = self.select_host(hello.server_name)
                # A database's native client, such as Redis's, sends no ALPN and trusts only its own authority.
                is_database = self.is_redirected and not (hello.has_alpn or self._expects_http())
                if hello.accepts_http1 and not is_database and not self.policy.is_direct(self.host, self.port):
                    return await self._terminate_tls(stream, hello.server_name or self.host)
            await self.relay(stream)
        elif not self._expects_http():  # An HTTP client may open a connection and then not need it.
            self.admit_connection()
        return None

    async def _terminate_tls(self, stream: Stream, server_name: str) -> Stream | None:
        assert self.token.authority
        try:
            decrypted = await stream.start_tls(self.token.authority.get_server_context(server_name))
        except ssl.SSLError:  # The client does not trust the authority, so its request can never be replayed.
            self.admit_connection()
            raise
        self.server_name, http_stream = server_name, None
        try:
            return (http_stream := await self.open_http_stream(decrypted))
        finally:
            if not http_stream:
                decrypted.transport.close()

    def _expects_http(self) -> bool:
        return self.port in WEB_PORTS or self.policy.is_model_server(self.host, self.port)

    async def _wait_for_first_bytes(self, stream: Stream) -> Stream | None:
        """Wait until either side has sent data or given up. Return the server's stream if the server was first."""
        if self._expects_http():
            await stream.wait_until(bool)
            return None
        if await stream.wait_until(bool, _GREETING_DELAY_SECONDS) or stream.has_ended:
            return None
        if is_loopback(self.host) or (self.token.channel and self.token.channel.is_online):
            return await self._wait_for_greeting(stream)
        await stream.wait_until(bool, SILENCE_TIMEOUT_SECONDS)
        return None

    async def _wait_for_greeting(self, stream: Stream) -> Stream | None:
        """Nothing is relayed until one side speaks, so a slow HTTP client is never mistaken for another protocol."""

        async def read_greeting() -> Stream | None:
            try:
                upstream = await self.connect()
            except OSError:
                await asyncio.sleep(SILENCE_TIMEOUT_SECONDS)  # A recorded server need not be running.
                return None
            has_greeting = False
            try:
                has_greeting = await upstream.wait_until(bool)
            finally:
                if not has_greeting:
                    upstream.transport.close()
            return upstream if has_greeting else None

        tasks = (asyncio.create_task(read_greeting()), asyncio.create_task(stream.wait_until(bool)))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return tasks[0].result() if tasks[0].done() else None
        finally:
            for task in tasks:
                task.cancel()
