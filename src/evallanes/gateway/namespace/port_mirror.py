"""Makes the servers in the namespace reachable on the host's loopback interface, for the harness and for checks."""

import asyncio
import socket
from contextlib import suppress
from functools import partial

from evallanes.gateway.forward_proxy.streams import Stream, join_streams
from evallanes.gateway.namespace.namespace import AgentNamespace, list_listening_ports

_LOOPBACK_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_FIRST_PRUNE_SIZE = 16


class PortMirror:
    """Relays the host's loopback ports to the same ports in `namespace`."""

    def __init__(self, namespace: AgentNamespace) -> None:
        self.listeners: dict[int, socket.socket] = {}
        """The host's listeners, by port."""
        self._namespace = namespace
        self._tasks: set[asyncio.Task[None]] = set()
        self._prune_size = _FIRST_PRUNE_SIZE

    def add_server(self, server: socket.socket) -> None:
        """Mirror `server`, a listening socket in the namespace, unless the host's port is in use."""
        host, port, *_ = server.getsockname()
        self._remove_listener(port)
        # The kernel does not report that a server has closed.
        if len(self.listeners) >= self._prune_size:
            for closed_port in self.listeners.keys() - list_listening_ports(self._namespace.pid):
                self._remove_listener(closed_port)
            self._prune_size = len(self.listeners) + _FIRST_PRUNE_SIZE
        with suppress(OSError):
            listener = self.listeners[port] = socket.create_server(("127.0.0.1", port))
            listener.setblocking(False)
            address = (_LOOPBACK_ADDRESSES.get(host, host), port)
            asyncio.get_running_loop().add_reader(listener, self._accept_connection, listener, server.family, address)

    async def close(self) -> None:
        """Close the listeners and their connections."""
        for port in list(self.listeners):
            self._remove_listener(port)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _remove_listener(self, port: int) -> None:
        if listener := self.listeners.pop(port, None):
            asyncio.get_running_loop().remove_reader(listener)
            listener.close()

    def _accept_connection(self, listener: socket.socket, family: int, address: tuple[str, int]) -> None:
        with suppress(OSError):
            client = listener.accept()[0]
            self._tasks.add(task := asyncio.create_task(self._relay_connection(client, family, address)))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: client.close())

    async def _relay_connection(self, client: socket.socket, family: int, address: tuple[str, int]) -> None:
        loop, streams = asyncio.get_running_loop(), []
        open_stream = partial(loop.create_connection, Stream)
        try:
            with self._namespace.create_socket(family) as server:
                await loop.sock_connect(server, address)
                for connection in (client, server):
                    streams.append((await open_stream(sock=connection.dup()))[1])
            join_streams(*streams)
            for stream in streams:
                await stream.closed.wait()
        except OSError:
            self._remove_listener(address[1])
        finally:
            for stream in streams:
                stream.transport.close()
