"""Redirects `socket.connect` to a tunnel through the gateway, and resolves names without a network."""

from __future__ import annotations

import _socket
import errno
import os
import sys
from contextlib import closing, suppress
from typing import Any

from evallanes.pyworker.runtime.interception.local_servers import is_agent_server
from evallanes.pyworker.runtime.interception.state import (
    ALIASES_HEADER,
    RESOLVER_PATH,
    TOKEN_PREAMBLE,
    get_token,
    is_host_allowed,
    is_loopback,
    state,
)

# RFC 7526 retired this range. Unlike the documentation ranges, it passes an agent's check for private addresses.
_PLACEHOLDER_PREFIX = "192.88.99."
_PLACEHOLDER_COUNT = 254
_placeholders: dict[str, str] = {}
_names_by_address: dict[str, list[str]] = {}
"""The names that resolved to each address, the latest last."""


def patch_socket(socket: Any) -> None:
    """Patch the module `socket`."""
    socket.socket.connect = _connect
    socket.socket.connect_ex = _connect_ex
    socket.socket.bind = _bind
    original_getaddrinfo = socket.getaddrinfo

    def getaddrinfo(host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0) -> Any:
        name = _decode_host(host)
        if _is_numeric(name) or flags & socket.AI_NUMERICHOST:
            return original_getaddrinfo(host, port, family, type, proto, flags)
        results = None
        # A live trial gets real addresses, which a C library such as libpq connects to directly.
        if is_loopback(name) or name == socket.gethostname().lower() or _should_resolve(name, port):
            with suppress(socket.gaierror):  # The harness's upstream proxy may still resolve it.
                results = original_getaddrinfo(host, port, family, type, proto, flags)
        if not results:
            address = _placeholders.setdefault(
                name, f"{_PLACEHOLDER_PREFIX}{len(_placeholders) % _PLACEHOLDER_COUNT + 1}"
            )
            numeric_host = f"::ffff:{address}" if family == socket.AF_INET6 else address
            results = original_getaddrinfo(numeric_host, port, family, type, proto, socket.AI_NUMERICHOST)
        for *_, (address, *_) in results:
            _names_by_address[address] = [
                *(other for other in _names_by_address.get(address, ()) if other != name),
                name,
            ]
        return results

    def gethostbyname(host: Any) -> Any:
        return getaddrinfo(host or "0.0.0.0", None, socket.AF_INET, socket.SOCK_STREAM)[0][4][0]

    socket.getaddrinfo = getaddrinfo
    socket.gethostbyname = gethostbyname


def _decode_host(host: Any) -> str:
    name = host.decode() if isinstance(host, (bytes, bytearray)) else host or ""
    return (name if name.isascii() else name.encode("idna").decode()).lower()


def _is_numeric(name: str) -> bool:
    return not name or ":" in name or name.replace(".", "").isdigit()


def _bind(self: Any, address: Any) -> None:
    """Also registers a port that is bound only to find a free one, which a child process then listens on."""
    _socket.socket.bind(self, address)
    if _is_tcp(self):
        state.listening_ports.add(self.getsockname()[1])


def _is_tcp(connection: Any) -> bool:
    return connection.family in (_socket.AF_INET, _socket.AF_INET6) and connection.type == _socket.SOCK_STREAM


def _connect(self: Any, address: Any) -> None:
    if not _redirect_connection(self, address):
        _socket.socket.connect(self, address)


def _connect_ex(self: Any, address: Any) -> int:
    try:
        # Callers use this method to test a local port, and a tunnel would report every port as open.
        if _is_tcp(self) and is_loopback(_decode_host(address[0])):
            with closing(_socket.socket(self.family)) as probe:
                probe.connect(address)
        return 0 if _redirect_connection(self, address) else _socket.socket.connect_ex(self, address)
    except OSError as error:
        return error.errno or errno.ETIMEDOUT


def _redirect_connection(connection: Any, address: Any) -> bool:
    """Connect `connection` to `address` through the gateway, or return False if it must connect directly."""
    if not (_is_tcp(connection) and isinstance(address, tuple) and len(address) > 1 and isinstance(address[1], int)):
        return False
    host, port = _decode_host(address[0]) or "localhost", address[1]
    names = _names_by_address.get(host, [])
    if is_loopback(host):
        if port == state.gateway_port:
            _send_to_gateway(connection)
            return True
        if _is_allowed(host, port) or is_agent_server(port):
            return False
        # A tunnel to ::1 succeeds, so the client would never fall back to 127.0.0.1.
        host = "localhost" if "localhost" in names else host
    else:
        is_real_address = _PLACEHOLDER_PREFIX not in host
        if is_real_address and (_is_allowed(host, port) or (names and all(_is_allowed(name, port) for name in names))):
            return False
        host = names[-1] if names else host
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if _send_to_gateway(connection, f"CONNECT {authority}", f"{ALIASES_HEADER}: {' '.join(names)}") != 200:
        raise ConnectionRefusedError(errno.ECONNREFUSED, f"evallanes: the gateway refused a connection to {authority}")
    state.has_other_tcp |= port not in (80, 443) and not is_loopback(host)
    return True


def _is_allowed(host: str, port: int) -> bool:
    # A wildcard may match a model server, so the gateway decides whether to relay the connection unread.
    exact_rules = (rule for rule in state.allowed_hosts if not rule.startswith("*"))
    return not state.has_private_network and is_host_allowed(exact_rules, host, port)


def _should_resolve(name: str, port: Any) -> bool:
    return not state.has_private_network and query_gateway(RESOLVER_PATH, name, port)


def query_gateway(path: str, host: str, port: Any) -> bool:
    """Return the gateway's answer to the question at `path` about `host` and `port`."""
    if host.isprintable() and " " not in host:
        query = f"host={host}&port={port if str(port).isdigit() else ''}"
        with suppress(OSError), closing(_socket.socket()) as connection:
            return _send_to_gateway(connection, f"GET {path}?{query}", "Connection: close") == 200
    return False


def is_socket_patched() -> bool:
    """Return False if a library such as gevent has replaced the class that `patch_socket` patched."""
    return sys.modules["socket"].socket.bind is _bind


def _send_to_gateway(connection: Any, method_and_target: str = "", header: str = "") -> int | None:
    """Connect and send the token, then any request with `method_and_target` and `header`. Return its status.

    It blocks even on a non-blocking socket, because the gateway responds without contacting any server.
    """
    raw_socket = _socket.socket  # An SSLSocket's own methods would encrypt.
    timeout = connection.gettimeout()
    connection.settimeout(None)
    try:
        host = "::ffff:127.0.0.1" if connection.family == _socket.AF_INET6 else "127.0.0.1"
        raw_socket.connect(connection, (host, state.gateway_port))
        request = f"{method_and_target} HTTP/1.1\r\nHost: gateway\r\n{header}\r\n\r\n" if method_and_target else ""
        raw_socket.sendall(connection, TOKEN_PREAMBLE + f"{get_token()}\r\n{request}".encode())
        head = b""
        while request and not head.endswith(b"\r\n\r\n"):
            # One byte at a time: a server's greeting may follow the response.
            if not (byte := raw_socket.recv(connection, 1)):
                raise ConnectionResetError(errno.ECONNRESET, os.strerror(errno.ECONNRESET))
            head += byte
        return int(head.split()[1]) if request else None
    finally:
        connection.settimeout(timeout)
