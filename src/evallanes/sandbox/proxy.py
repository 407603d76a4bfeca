"""An HTTP proxy that connects only to allowed hosts."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from urllib.parse import urlsplit

from evallanes.sandbox.concurrency import relay_connections

_REPLACED_HEADERS = ("host:", "connection:", "proxy-")


def is_host_allowed(allowed_hosts: Sequence[str], host: str, port: int) -> bool:
    """Return whether `host` and `port` match one of `allowed_hosts`: `name`, `*.name` or `name:port`."""
    names = (host, f"{host}:{port}")
    return any(
        name.endswith(rule[1:]) if rule.startswith("*.") else name == rule
        for rule in map(str.lower, allowed_hosts)
        for name in names
    )


async def serve_proxy(allowed_hosts: Sequence[str], reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Serve one connection, restricted to `allowed_hosts`. It stays bound to the host of its first request."""
    try:
        request_line, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        method, target, version = request_line.split(" ")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        host, port = url.hostname or "", url.port or 80
    except ValueError, OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError:
        return _write_error_response(writer, HTTPStatus.BAD_REQUEST, "this is not a proxy request")
    if not is_host_allowed(allowed_hosts, host, port):
        return _write_error_response(
            writer, HTTPStatus.FORBIDDEN, f"{host}:{port} is not among this sandbox's allowed hosts"
        )
    try:
        upstream = await asyncio.open_connection(host, port)
    except OSError, ValueError:
        return _write_error_response(writer, HTTPStatus.BAD_GATEWAY, f"{host}:{port} cannot be reached")
    if method == "CONNECT":
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    else:
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        forwarded_headers = [header for header in headers if not header.lower().startswith(_REPLACED_HEADERS)]
        lines = [
            f"{method} {path} {version}",
            f"Host: {url.netloc.rpartition('@')[2]}",
            *forwarded_headers,
            "Connection: close",
        ]
        upstream[1].write("\r\n".join([*lines, "", ""]).encode("latin-1"))
    return await relay_connections((reader, writer), upstream)


def _write_error_response(writer: asyncio.StreamWriter, status: HTTPStatus, reason: str) -> None:
    writer.write(f"HTTP/1.1 {status.value} {status.phrase}\r\nConnection: close\r\n\r\nevallanes: {reason}\n".encode())
