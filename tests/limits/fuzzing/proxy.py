"""Fuzz targets for the gateway's server, its forward proxy and the namespace's name server."""

import asyncio
import base64
import gzip
import json
import ssl
import struct
from contextlib import asynccontextmanager, suppress
from functools import cache
from types import SimpleNamespace
from unittest.mock import Mock, patch

from limits.fuzzing.gateway_driver import open_channel
from limits.fuzzing.messages import MODEL_ROUTES
from limits.fuzzing.mutation import mutate_bytes, split_into_chunks

from evallanes.config.suite import ScriptStep
from evallanes.gateway.forward_proxy import forwarder, tunnels
from evallanes.gateway.forward_proxy.sniffing import is_http, is_identifiable, parse_client_hello
from evallanes.gateway.namespace.resolver import StubResolver
from evallanes.gateway.network_policy import NetworkPolicy
from evallanes.gateway.script import ScriptedSource
from evallanes.gateway.server import GatewayServer
from evallanes.pyworker.runtime.interception.state import ADMISSION_PATH, RESOLVER_PATH, TOKEN_PREAMBLE
from evallanes.results.causes import Cause

_SCRIPT = [ScriptStep.model_validate({"say": "ok"})]
_DNS_QUERY = b"\x12\x34\x01\0\0\x01" + bytes(6) + b"\x04tool\x07invalid\0\0\x01\0\x01"


@cache
def _build_client_hello():
    context, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(["http/1.1"])
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="tool.invalid").do_handshake()
    return outgoing.read()


def _mutate_client_hello(generator):
    """The record keeps a valid length, so that the proxy parses it."""
    hello = _build_client_hello()
    start = hello.index(b"tool.invalid") - 9
    name = mutate_bytes(generator, b"tool.invalid")[:1000]
    extension = struct.pack("!HHHBH", 0, len(name) + 5, len(name) + 3, 0, len(name)) + name
    body = hello[5:start] + extension + hello[start + 21 :] if generator.random() < 0.5 else hello[5:]
    body = mutate_bytes(generator, body) if generator.random() < 0.5 else body
    return hello[:3] + len(body).to_bytes(2) + body


def _generate_connection(generator, token):
    """Return what an agent with `token` sends on one connection, with one part mutated."""
    route = generator.choice(MODEL_ROUTES)
    query = "?host=tool.invalid&port=443"
    path = generator.choice([route.path] * 4 + ["/v1/models/a", ADMISSION_PATH + query, RESOLVER_PATH + query])
    body, headers = json.dumps(route.request).encode(), b"Host: tool.invalid\r\n"
    if generator.random() < 0.3:
        body, headers = gzip.compress(body), headers + b"Content-Encoding: gzip\r\n"
    body = mutate_bytes(generator, body) if generator.random() < 0.1 else body
    headers += b"Content-Length: %d\r\nConnection: close\r\n" % len(body)
    credentials = b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(b"user:" + token)
    method, target = generator.choice((b"POST ", b"POST ", b"GET ")), path.encode()
    connect = [b"CONNECT ", b"tool.invalid:443", b" HTTP/1.1\r\n", credentials, b"\r\n"]
    request = [method, target, b" HTTP/1.1\r\n", headers, b"\r\n", body]
    parts = generator.choice(
        [
            [TOKEN_PREAMBLE, token, b"\r\n", *request],
            [method, b"http://tool.invalid:443", target, b" HTTP/1.1\r\n", credentials, headers, b"\r\n", body],
            connect + request,
            [*connect, _mutate_client_hello(generator)],
        ]
    )
    index = generator.randrange(len(parts))
    parts[index] = mutate_bytes(generator, parts[index])
    return b"".join(parts)


@asynccontextmanager
async def open_gateway():
    """Yield a started server and a token. No upstream connection is possible, and the loop's errors are raised."""
    server, errors = GatewayServer(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    handle_request = server._handle_request

    async def handle_and_log_errors(request):
        try:
            return await handle_request(request)
        except Exception as error:
            errors.append({"exception": error})
            raise

    server._handle_request = handle_and_log_errors
    with (
        patch.object(tunnels, "connect_upstream", side_effect=ConnectionRefusedError),
        patch.object(forwarder.Forwarder, "forward", side_effect=AssertionError),
    ):
        await server.start()
        try:
            token = server.issue_token()
            token.network_policy = NetworkPolicy(reachable_hosts=["tool.invalid"])
            yield server, token
        finally:
            await server.close()
    for context in errors:
        raise context.get("exception") or AssertionError(context["message"])


async def send_chunks(server, chunks):
    """Send `chunks` on a new connection to `server`, end the stream, and return the response."""
    reader, writer = await asyncio.open_unix_connection(server.socket_path)
    try:
        with suppress(OSError):
            for chunk in chunks:
                writer.write(chunk)
                await writer.drain()
                for _ in range(5):  # The server reads each chunk separately.
                    await asyncio.sleep(0)
            writer.write_eof()
            return await reader.read()
        return b""
    finally:
        writer.close()


async def fuzz_proxy_connection(generator):
    """Any connection ends when its client does, without an unhandled exception or status 500."""
    async with open_gateway() as (server, token), open_channel(ScriptedSource(_SCRIPT)) as channel:
        token.bind_channel(channel)
        response = await send_chunks(
            server, split_into_chunks(generator, _generate_connection(generator, token.value.encode()))
        )
        await server.revoke_token(token)
    assert b" 500 Internal" not in response and not (channel.error and channel.error.cause is Cause.HARNESS_ERROR)


async def fuzz_sniffing(generator):
    """Once the first bytes identify a protocol, more bytes do not change it."""
    data = generator.choice([mutate_bytes(generator, b"GET /a HTTP/1.1\r\n\r\n"), _mutate_client_hello(generator)])
    prefix = data[: generator.randint(0, len(data))]
    if is_identifiable(prefix):
        assert (is_http(prefix), bool(parse_client_hello(prefix))) == (is_http(data), bool(parse_client_hello(data)))


async def fuzz_dns_query(generator):
    """Any query gets no response, or one with its id. No query is forwarded."""
    query, responses = mutate_bytes(generator, _DNS_QUERY), []
    server = SimpleNamespace(recvfrom=lambda size: (query, None), sendto=lambda data, _: responses.append(data))
    namespace = SimpleNamespace(create_socket=Mock(side_effect=OSError))
    StubResolver(namespace, lambda name: False)._answer_query(server)
    assert all(response[:2] == query[:2] for response in responses)
