"""The namespace's name server. It gives each name a placeholder address, so that a connection identifies its host."""

import asyncio
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Network
from pathlib import Path

from evallanes.gateway.namespace.namespace import AgentNamespace

# Reserved for tests and never routed. Unlike the documentation ranges, it passes a check for private addresses.
_PLACEHOLDERS = IPv4Network("44.128.0.0/16")
_DNS_PORT = 53
_HEADER_BYTES = 12
_TYPE_A, _TYPE_AAAA = 1, 28
_MAX_MESSAGE_BYTES = 2**16
_FORWARD_TIMEOUT_SECONDS = 5
_RESPONSE_FLAGS = 0x8180  # A response, with recursion desired and available.
_QUESTION_NAME_POINTER = 0xC000 | _HEADER_BYTES
_CLASS_IN = 1
_TTL_SECONDS = 60


def _read_name_servers() -> set[str]:
    with suppress(OSError):
        rows = [line.split() for line in Path("/etc/resolv.conf").read_text(errors="replace").splitlines()]
        if addresses := {row[1] for row in rows if len(row) > 1 and row[0] == "nameserver"}:
            return addresses
    return {"127.0.0.1"}


def _parse_question(query: bytes) -> tuple[str, int, bytes]:
    """Return the name, the record type and the question section of `query` (RFC 1035, section 4.1.2)."""
    labels, offset = [], _HEADER_BYTES
    while length := query[offset]:
        labels.append(query[offset + 1 : offset + 1 + length].decode("ascii").lower())
        offset += 1 + length
    record_type, _ = struct.unpack_from("!HH", query, offset + 1)
    return ".".join(labels), record_type, query[_HEADER_BYTES : offset + 5]


async def _forward_query(query: bytes, server: socket.socket, client_address: tuple[str, int]) -> None:
    with suppress(OSError), socket.socket(server.family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as upstream:
        upstream.connect(server.getsockname())  # The same address, outside the namespace.
        upstream.send(query)
        async with asyncio.timeout(_FORWARD_TIMEOUT_SECONDS):
            server.sendto(await asyncio.get_running_loop().sock_recv(upstream, _MAX_MESSAGE_BYTES), client_address)


class StubResolver:
    """Answers the queries that processes in `namespace` send to the system's name servers.

    It forwards a query for a record that is not an address, such as MongoDB's SRV, if `may_forward` accepts the name.
    """

    def __init__(self, namespace: AgentNamespace, may_forward: Callable[[str], bool]) -> None:
        self._may_forward = may_forward
        self._tasks: set[asyncio.Task[None]] = set()
        self.names_by_address: dict[str, str] = {}
        self._addresses: dict[str, bytes] = {}
        self._sockets: list[socket.socket] = []
        for address in _read_name_servers():
            with suppress(OSError):
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                self._sockets.append(server := namespace.create_socket(family, socket.SOCK_DGRAM, address, _DNS_PORT))
                asyncio.get_running_loop().add_reader(server, self._answer_query, server)

    def close(self) -> None:
        """Close the sockets."""
        for task in self._tasks:
            task.cancel()
        for server in self._sockets:
            asyncio.get_running_loop().remove_reader(server)
            server.close()

    def _answer_query(self, server: socket.socket) -> None:
        with suppress(OSError, IndexError, ValueError, struct.error):  # A malformed query gets no response.
            query, client_address = server.recvfrom(_MAX_MESSAGE_BYTES)
            name, record_type, question = _parse_question(query)
            if record_type not in (_TYPE_A, _TYPE_AAAA) and self._may_forward(name):
                self._tasks.add(task := asyncio.create_task(_forward_query(query, server, client_address)))
                task.add_done_callback(self._tasks.discard)
                return
            answer = b""
            if record_type == _TYPE_A:
                answer = struct.pack("!HHHIH", _QUESTION_NAME_POINTER, _TYPE_A, _CLASS_IN, _TTL_SECONDS, 4)
                answer += self._assign_address(name)
            header = query[:2] + struct.pack("!5H", _RESPONSE_FLAGS, 1, bool(answer), 0, 0)
            server.sendto(header + question + answer, client_address)

    def _assign_address(self, name: str) -> bytes:
        if name not in self._addresses:
            address = _PLACEHOLDERS[len(self._addresses) + 1]
            self._addresses[name], self.names_by_address[str(address)] = address.packed, name
        return self._addresses[name]
