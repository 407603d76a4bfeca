"""Patches for TLS, HTTP clients and uvloop.

A pooled connection may serve many trials, so each request names its trial in a header, which the gateway removes.
"""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from evallanes.pyworker.runtime.interception.child_processes import build_child_environment
from evallanes.pyworker.runtime.interception.sockets import is_socket_patched
from evallanes.pyworker.runtime.interception.state import TOKEN_HEADER, get_token, is_host_allowed, is_loopback, state


def patch_ssl(ssl: Any) -> None:
    """Make every client context trust the run's certificate authority, even one with its own bundle."""

    def patch_method(original: Any) -> Any:
        @wraps(original)
        def wrap_connection(context: Any, *arguments: Any, **keywords: Any) -> Any:
            if not (keywords.get("server_side") or any(argument is True for argument in arguments[1:3])):
                _extend_trust(context)
            return original(context, *arguments, **keywords)

        return wrap_connection

    ssl.SSLContext.wrap_socket = patch_method(ssl.SSLContext.wrap_socket)
    ssl.SSLContext.wrap_bio = patch_method(ssl.SSLContext.wrap_bio)


def _extend_trust(context: Any) -> None:
    if not (path := state.variables.get("EVALLANES_CA_FILE")):
        return
    if not hasattr(context, "evallanes_missing_files"):
        # A context with only one authority usually has it from SSL_CERT_FILE, in place of the usual roots.
        has_only_gateway_ca = context.cert_store_stats()["x509"] == 1 and "evallanes" in str(context.get_ca_certs())
        trusted_files = state.variables.get("EVALLANES_TRUSTED_FILES", "").split(os.pathsep)
        context.load_verify_locations(path)
        context.evallanes_missing_files = trusted_files if has_only_gateway_ca else []
    # The roots are slow to load, and only STARTTLS needs them: that handshake is with the real server.
    if state.has_other_tcp:
        for trusted_file in context.evallanes_missing_files:
            with suppress(OSError):
                context.load_verify_locations(trusted_file)
        context.evallanes_missing_files = []


def _needs_token(host: str, port: int | None) -> bool:
    if is_loopback(host) and port == state.gateway_port:
        return True
    if is_loopback(host) and port in state.listening_ports:
        return False
    return not is_host_allowed(state.allowed_hosts, host, port)


def patch_http_client(client: Any) -> None:
    """Add the token to the requests of `http.client`, which urllib, urllib3, requests and botocore use."""
    original_putrequest = client.HTTPConnection.putrequest

    @wraps(original_putrequest)
    def putrequest(connection: Any, *arguments: Any, **keywords: Any) -> None:
        original_putrequest(connection, *arguments, **keywords)
        tunnel_host = getattr(connection, "_tunnel_host", None)
        address = (tunnel_host, connection._tunnel_port) if tunnel_host else (connection.host, connection.port)
        if _needs_token(*address):
            connection.putheader(TOKEN_HEADER, get_token())

    client.HTTPConnection.putrequest = putrequest


def patch_urllib(request: Any) -> None:
    """Hide the proxy variables from Python's clients, whose sockets are redirected already.

    A client would send its requests for the agent's own servers to the proxy too.
    """
    original_getproxies = request.getproxies_environment

    def getproxies() -> Any:
        return {} if is_socket_patched() else original_getproxies()

    request.getproxies = request.getproxies_environment = getproxies


def patch_h11(h11: Any) -> None:
    """Add the token to the requests of `h11`, which httpcore and httpx use."""
    original_send = h11.Connection.send

    @wraps(original_send)
    def send(connection: Any, event: Any) -> Any:
        data = original_send(connection, event)
        if type(event) is not h11.Request:
            return data
        authority = next((value for name, value in event.headers if name == b"host"), b"").decode("latin-1")
        host, _, port = authority.rpartition(":")
        if _needs_token(host, int(port)) if port.isdigit() else _needs_token(authority, None):
            return data[:-2] + f"{TOKEN_HEADER}: {get_token()}\r\n\r\n".encode()
        return data

    h11.Connection.send = send


def patch_aiohttp(aiohttp: Any) -> None:
    """Add the token to the requests of `aiohttp`, and keep it from resolving names with c-ares."""
    aiohttp.connector.DefaultResolver = aiohttp.ThreadedResolver
    original_init = aiohttp.ClientRequest.__init__

    @wraps(original_init)
    def initialize_request(request: Any, *arguments: Any, **keywords: Any) -> None:
        original_init(request, *arguments, **keywords)
        if _needs_token(request.url.raw_host or "", request.url.port):
            request.headers[TOKEN_HEADER] = get_token()

    aiohttp.ClientRequest.__init__ = initialize_request


def patch_botocore(auth: Any) -> None:
    """Let the module `auth` send a Bedrock API key to the gateway's loopback URL. It requires HTTPS otherwise."""
    if not hasattr(auth, "BearerAuth"):
        return
    original_add_auth = auth.BearerAuth.add_auth

    @wraps(original_add_auth)
    def add_auth(signer: Any, request: Any) -> None:
        # The gateway's URL has the trial's token, and the gateway uses the candidate's credentials.
        if not request.url.startswith(f"http://127.0.0.1:{state.gateway_port}/"):
            original_add_auth(signer, request)

    auth.BearerAuth.add_auth = add_auth


def patch_uvloop(uvloop: Any) -> None:
    """Make `uvloop` resolve, connect and spawn through the patched modules, instead of in libuv."""
    import asyncio
    import socket

    loop_class = uvloop.Loop
    original_create_connection = loop_class.create_connection

    async def getaddrinfo(_loop: Any, host: Any, port: Any, **keywords: Any) -> Any:
        return await asyncio.to_thread(partial(socket.getaddrinfo, host, port, **keywords))

    async def create_connection(loop: Any, factory: Any, host: Any = None, port: Any = None, **keywords: Any) -> Any:
        if host is not None:
            local_address = keywords.pop("local_addr", None)
            keywords["sock"] = await asyncio.to_thread(socket.create_connection, (host, port), None, local_address)
            if keywords.get("ssl") and keywords.get("server_hostname") is None:
                keywords["server_hostname"] = host
        return await original_create_connection(loop, factory, **keywords)

    def patch_spawn(original: Any) -> Any:
        async def spawn(loop: Any, *arguments: Any, env: Any = None, **keywords: Any) -> Any:
            return await original(loop, *arguments, env=build_child_environment(env), **keywords)

        return spawn

    loop_class.getaddrinfo = getaddrinfo
    loop_class.create_connection = create_connection
    loop_class.subprocess_exec = patch_spawn(loop_class.subprocess_exec)
    loop_class.subprocess_shell = patch_spawn(loop_class.subprocess_shell)
