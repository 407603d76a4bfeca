"""Starts an agent's processes in the namespace, and redirects their TCP connections to the gateway's tunnels.

The namespace is what blocks traffic. The seccomp filter only shows which trial connects where, before it can exit.
"""

import asyncio
import errno
import os
import re
import select
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from evallanes.gateway.forward_proxy.streams import Stream
from evallanes.gateway.namespace.namespace import AgentNamespace, list_listening_ports
from evallanes.gateway.namespace.resolver import StubResolver
from evallanes.gateway.namespace.seccomp import SuspendedCall, install_filter
from evallanes.gateway.tokens import TrialToken
from evallanes.pyworker.runtime.interception.state import is_loopback
lazy from evallanes.gateway.forward_proxy.tunnels import Tunnel
lazy from evallanes.gateway.namespace.port_mirror import PortMirror

_BACKLOG = 4096
_TCP_ESTABLISHED = 1
_TOKEN_PREFIX = b"EVALLANES_TOKEN="
_ADDRESS_SLICES = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


def _parse_address(data: bytes) -> tuple[str, int] | None:
    """Return the host and port of the `struct sockaddr` in `data`, or None if it is not an IP address."""
    if not (host_slice := _ADDRESS_SLICES.get(int.from_bytes(data[:2], "little"))):  # type: ignore[call-overload]
        return None
    return str(ip_address(data[host_slice])).removeprefix("::ffff:"), int.from_bytes(data[2:4])


def _is_tcp(connection: socket.socket) -> bool:
    return connection.family in _ADDRESS_SLICES and connection.type == socket.SOCK_STREAM


def _resolve_name(name: str) -> set[str]:
    with suppress(OSError, ValueError):
        return {str(address[0]) for *_, address in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)}
    return set()


class ConnectionRedirector:
    """Serves `namespace` for the gateway at `gateway_port`, whose valid `tokens` are keyed by value."""

    def __init__(self, namespace: AgentNamespace, gateway_port: int, tokens: Mapping[str, TrialToken]) -> None:
        self._namespace = namespace
        self._gateway_port = gateway_port
        self._tokens = tokens
        self._loop = asyncio.get_running_loop()
        self._resolver = StubResolver(namespace, self._is_name_reachable)
        self._mirror = PortMirror(namespace)
        self._servers: list[asyncio.Server] = []
        self._filter_descriptors: set[int] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._pending_tunnels: dict[tuple[str, int], Tunnel] = {}
        """The tunnels that are not yet accepted, by the client's address."""
        self._filter_receiver, self._filter_sender = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._loop.add_reader(self._filter_receiver, self._receive_filter)

    async def start(self, serve_stream: Callable[[Stream, Tunnel | None], None]) -> None:
        """Listen on the gateway's port in the namespace, and pass each connection to `serve_stream`."""

        def accept_stream(stream: Stream) -> None:
            serve_stream(stream, self._pending_tunnels.pop(stream.transport.get_extra_info("peername")[:2], None))

        listeners = [self._namespace.create_socket(socket.AF_INET, host="127.0.0.1", port=self._gateway_port)]
        with suppress(OSError):  # IPv6 is disabled.
            listeners.append(self._namespace.create_socket(socket.AF_INET6, host="::1", port=self._gateway_port))
        for listener in listeners:
            server = await self._loop.create_server(partial(Stream, accept_stream), sock=listener, backlog=_BACKLOG)
            self._servers.append(server)

    def enter_namespace(self, token: TrialToken) -> None:
        """The `preexec_fn` of a process that has `token`."""
        self._namespace.enter()
        socket.send_fds(self._filter_sender, [token.value.encode()], [install_filter()])

    async def close(self) -> None:
        """Close every socket and filter."""
        for server in self._servers:
            server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for descriptor in list(self._filter_descriptors):
            self._close_filter(descriptor)
        self._loop.remove_reader(self._filter_receiver)
        for resource in (self._filter_receiver, self._filter_sender, self._resolver):
            resource.close()
        await self._mirror.close()

    def add_filter(self, descriptor: int, process_token: TrialToken | None = None) -> None:
        """Own and serve the seccomp filter `descriptor`. `process_token` is for a process that has no other."""
        self._filter_descriptors.add(descriptor)
        self._loop.add_reader(descriptor, self._receive_call, descriptor, process_token)

    def _is_name_reachable(self, name: str) -> bool:
        host = re.sub(r"^(_[^.]*\.)+", "", name)  # An SRV name starts with the service and the protocol.
        return any(
            (token.channel and token.channel.is_online)
            or (token.network_policy and token.network_policy.is_direct(host, None))
            for token in self._tokens.values()
        )

    def _receive_filter(self) -> None:
        value, descriptors, _, _ = socket.recv_fds(self._filter_receiver, 256, 1, socket.MSG_CMSG_CLOEXEC)
        for descriptor in descriptors:
            self.add_filter(descriptor, self._tokens.get(value.decode()))

    def _close_filter(self, descriptor: int) -> None:
        self._filter_descriptors.remove(descriptor)
        self._loop.remove_reader(descriptor)
        os.close(descriptor)

    def _receive_call(self, descriptor: int, process_token: TrialToken | None) -> None:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        events = dict(poller.poll(0)).get(descriptor, 0)
        if events & select.POLLHUP:  # Its last process has exited.
            self._close_filter(descriptor)
        elif events & select.POLLIN:
            with suppress(OSError):
                call = self._handle_call(SuspendedCall(descriptor), process_token)
                self._tasks.add(task := asyncio.Task(call, loop=self._loop, eager_start=True))
                task.add_done_callback(self._tasks.discard)

    async def _handle_call(self, call: SuspendedCall, process_token: TrialToken | None) -> None:
        error_number = None
        try:
            # After an error the kernel executes the call, which cannot leave the namespace.
            with suppress(OSError, ValueError, OverflowError):
                if not call.is_connect:
                    self._mirror_server(call)
                elif (address := _parse_address(call.read_address())) and address != ("127.0.0.1", self._gateway_port):
                    with socket.socket(fileno=call.copy_socket_descriptor()) as client:
                        if _is_tcp(client) and (token := self._find_token(call.thread_id) or process_token):
                            error_number = await self._redirect_connection(client, token, *address)
        finally:
            with suppress(OSError):
                call.respond(error_number)

    def _mirror_server(self, call: SuspendedCall) -> None:
        with socket.socket(fileno=call.copy_socket_descriptor()) as server:
            if _is_tcp(server):
                server.listen()  # Before the host's port accepts. The agent's call then sets its own backlog.
                self._mirror.add_server(server)

    def _find_token(self, thread_id: int) -> TrialToken | None:
        """A child has its trial's token in its environment. A forked worker has the fork server's there."""
        variables = Path(f"/proc/{thread_id}/environ").read_bytes().split(b"\0")
        value = next((entry.removeprefix(_TOKEN_PREFIX) for entry in variables if entry.startswith(_TOKEN_PREFIX)), b"")
        if (token := self._tokens.get(value.decode("latin-1"))) and token.channel:
            return token
        group_id = os.getpgid(thread_id)
        return next((token for token in self._tokens.values() if token.process_group_id == group_id), None)

    async def _redirect_connection(self, client: socket.socket, token: TrialToken, host: str, port: int) -> int | None:
        """Connect `client` to the gateway and return the `errno`, or return None to connect in the namespace."""
        if not (policy := token.network_policy) or not port:
            return None
        tunnel = None
        if not is_loopback(host):
            tunnel = Tunnel(token, policy, await self._find_host_name(token, host), port, is_redirected=True)
        elif port != policy.sandbox_gateway_port:
            # A tunnel to ::1 succeeds, so the client would never fall back to 127.0.0.1.
            tunnel = Tunnel(token, policy, "localhost" if host == "::1" else host, port, is_redirected=True)
            if not self._is_host_service(tunnel):
                return None
        is_mapped = client.family == socket.AF_INET6 and ":" not in host
        gateway_host = "::1" if ":" in host else "::ffff:127.0.0.1" if is_mapped else "127.0.0.1"
        # Some clients repeat a non-blocking `connect` to read its result.
        is_new = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != _TCP_ESTABLISHED
        error_number = client.connect_ex((gateway_host, self._gateway_port))
        if tunnel and is_new and error_number in (0, errno.EINPROGRESS):
            client_host, client_port, *_ = client.getsockname()
            self._pending_tunnels[client_host.removeprefix("::ffff:"), client_port] = tunnel
            tunnel.watch_trial_end()
        return error_number

    def _is_host_service(self, tunnel: Tunnel) -> bool:
        """Return whether the loopback `tunnel` is for a server outside the namespace, or for its recording.

        Otherwise the connection reaches the agent's own server, or is refused while that server starts.
        """
        port, channel = tunnel.port, tunnel.token.channel
        if port in list_listening_ports(self._namespace.pid):
            return False
        if tunnel.policy.is_model_server(tunnel.host, port) or (channel and channel.has_recorded_loopback_port(port)):
            return True
        return port not in self._mirror.listeners and port in list_listening_ports()

    async def _find_host_name(self, token: TrialToken, address: str) -> str:
        """Return the name that resolved to `address`. /etc/hosts and nscd answer without the stub resolver."""
        if name := self._resolver.names_by_address.get(address):
            return name
        assert token.network_policy
        for rule in token.network_policy.allowed_hosts:
            name = rule.partition(":")[0]
            if not name.startswith(("*", "[")) and address in await asyncio.to_thread(_resolve_name, name):
                return name
        return address
