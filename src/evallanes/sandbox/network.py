"""The loopback ports through which a sandbox reaches the gateway and the proxy."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from evallanes.sandbox.concurrency import relay_connections
from evallanes.sandbox.config import Config, SandboxError
from evallanes.sandbox.proxy import serve_proxy

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

# The same in every private network, so that an agent's settings do not vary between attempts.
GATEWAY_PORT = 18765
PROXY_PORT = 18766


class Network:
    """The host side of each port. A backend supplies either the listening sockets or the accepted connections."""

    def __init__(self, config: Config) -> None:
        self._gateway = config.gateway
        self._handlers: dict[int, Handler] = {}
        self._host_ports: dict[int, int] = {}
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.Future[None]] = set()
        if isinstance(config.gateway, Path):
            self._handlers[GATEWAY_PORT] = partial(_forward_to_unix_socket, config.gateway)
        if config.network and config.network != "all":
            self._handlers[PROXY_PORT] = partial(serve_proxy, config.network)

    @property
    def ports(self) -> list[int]:
        """The ports that must be reachable inside the sandbox."""
        return list(self._handlers)

    @property
    def gateway_url(self) -> str:
        """The gateway's URL inside the sandbox."""
        if self._gateway is None:
            raise SandboxError("this sandbox was opened without a gateway")
        return self._gateway if isinstance(self._gateway, str) else self._build_url(GATEWAY_PORT)

    @property
    def env(self) -> dict[str, str]:
        """The proxy environment variables; empty unless `Config.network` lists hosts."""
        if PROXY_PORT not in self._handlers:
            return {}
        url = self._build_url(PROXY_PORT)
        variables = {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost"}
        return variables | {name.upper(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}

    async def listen(self, port: int, listener: socket.socket) -> None:
        """Serve the connections of `listener` with the handler of `port`."""
        # Two steps, so that a cancellation cannot occur between opening the server and storing it.
        server = await asyncio.start_server(partial(self.handle_connection, port), sock=listener, start_serving=False)
        self._servers.append(server)
        await server.start_serving()

    async def listen_on_host(self) -> None:
        """Listen on ephemeral ports, because the fixed ones may be in use on the host's network."""
        for port in self.ports:
            listener = socket.create_server(("127.0.0.1", 0))
            self._host_ports[port] = listener.getsockname()[1]
            await self.listen(port, listener)

    def handle_connection(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection (`reader`, `writer`) with the handler of `port`, in a background task."""
        connection: socket.socket = writer.get_extra_info("socket")
        if connection.family == socket.AF_INET:
            # asyncio does this only for sockets that were created with an explicit protocol number.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        task = asyncio.ensure_future(self._handlers[port](reader, writer))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: writer.close())

    def close(self) -> None:
        """Close all servers and cancel all connections."""
        for server in self._servers:
            server.close()
        for connection in self._connections:
            connection.cancel()

    def _build_url(self, port: int) -> str:
        return f"http://127.0.0.1:{self._host_ports.get(port, port)}"


async def _forward_to_unix_socket(path: Path, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        upstream = await asyncio.open_unix_connection(path)
    except OSError:
        return
    await relay_connections((reader, writer), upstream)
