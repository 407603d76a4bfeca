import asyncio
import contextlib
import hashlib

import pytest
from sandbox.support import BASE_IMAGE, wait_until

from evallanes.sandbox import SandboxError
from evallanes.sandbox.proxy import is_host_allowed

CONNECT_SCRIPT = "import socket, sys; s = socket.create_connection(('127.0.0.1', int(sys.argv[1].split(':')[-1])))\n"
FETCH_SCRIPT = """
import http.client, os, sys, urllib.parse
proxy, port = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"]).netloc, int(sys.argv[2])
connection = http.client.HTTPConnection(proxy)
if sys.argv[1] == "tunnel":
    connection.set_tunnel("127.0.0.1", port)
connection.request("GET", "/a?b" if sys.argv[1] == "tunnel" else f"http://127.0.0.1:{port}/a?b")
reply = connection.getresponse()
print(reply.status, reply.read().decode())
"""


@contextlib.asynccontextmanager
async def serve_echo(path):
    connections = []

    async def echo_data(reader, writer):
        connections.append(writer)
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async with await asyncio.start_unix_server(echo_data, path):
        yield connections


@contextlib.asynccontextmanager
async def serve_http():
    async def handle_request(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + request.splitlines()[0])
        writer.close()

    async with await asyncio.start_server(handle_request, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


async def assert_gateway_works(sandbox, connections):
    # Each byte is sent only after the previous one is echoed, so the script hangs if the relay buffers.
    lockstep_script = CONNECT_SCRIPT + "for n in range(20): s.sendall(bytes([n])); assert s.recv(1) == bytes([n])"
    bulk_script = CONNECT_SCRIPT + (
        "import hashlib; s.sendall(bytes(range(256)) * 8000); s.shutdown(1)\n"
        "print(hashlib.sha256(s.makefile('rb').read()).hexdigest())"
    )
    results = await asyncio.gather(
        *(sandbox.run(["python3", "-c", code, sandbox.gateway_url]) for code in (lockstep_script, bulk_script))
    )
    assert results[0].ok, results[0].stderr
    assert results[1].stdout.decode().strip() == hashlib.sha256(bytes(range(256)) * 8000).hexdigest()
    blocked_process = await sandbox.spawn(["python3", "-c", CONNECT_SCRIPT + "s.recv(1)", sandbox.gateway_url])
    await wait_until(lambda: len(connections) == 3)
    await sandbox.end_processes()
    assert (await blocked_process.wait()).exit_code == 137
    await wait_until(lambda: all(writer.is_closing() for writer in connections))
    assert (await sandbox.run(["python3", "-c", lockstep_script, sandbox.gateway_url])).ok


async def test_gateway_is_reachable_on_loopback_port(sandboxes, backend_config, short_tmp_path):
    async with (
        serve_echo(short_tmp_path / "s") as connections,
        sandboxes.open(backend_config(gateway=short_tmp_path / "s")) as sandbox,
    ):
        assert sandbox.gateway_url.startswith("http://127.0.0.1:")
        await assert_gateway_works(sandbox, connections)


async def test_image_without_perl_uses_python_relay(sandboxes, docker_config, short_tmp_path, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\nRUN rm /usr/bin/perl\n")
    config = docker_config(image=None, dockerfile=tmp_path, gateway=short_tmp_path / "s")
    async with serve_echo(short_tmp_path / "s") as connections, sandboxes.open(config) as sandbox:
        await assert_gateway_works(sandbox, connections)


async def test_image_without_interpreter_fails_only_if_gateway_is_set(sandboxes, docker_config, short_tmp_path):
    (short_tmp_path / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\nRUN rm /usr/bin/perl /usr/bin/python3\n")
    async with sandboxes.open(docker_config(image=None, dockerfile=short_tmp_path)) as sandbox:
        assert (await sandbox.run(["true"])).ok
    with pytest.raises(SandboxError, match="needs perl or python3"):
        async with sandboxes.open(docker_config(image=None, dockerfile=short_tmp_path, gateway=short_tmp_path / "s")):
            pass


async def test_none_backend_accepts_gateway_url(sandboxes, none_config):
    async with serve_http() as port, sandboxes.open(none_config(gateway=f"http://127.0.0.1:{port}")) as sandbox:
        assert sandbox.gateway_url == f"http://127.0.0.1:{port}"


async def test_host_network_is_unreachable_by_default(sandboxes, isolated_config):
    async with serve_http() as port, sandboxes.open(isolated_config()) as sandbox:
        for _ in range(2):
            assert b"ConnectionRefusedError" in (await sandbox.run(["python3", "-c", CONNECT_SCRIPT, str(port)])).stderr


async def test_network_all_allows_host_network(sandboxes, bwrap_config, short_tmp_path):
    config = bwrap_config(network="all", gateway=short_tmp_path / "s")
    async with serve_http() as port, serve_echo(short_tmp_path / "s") as connections, sandboxes.open(config) as sandbox:
        fetch_script = CONNECT_SCRIPT + r"s.sendall(b'GET /\r\n\r\n'); print(s.recv(99))"
        assert b"200 OK" in (await sandbox.run(["python3", "-c", fetch_script, str(port)])).stdout
        await assert_gateway_works(sandbox, connections)


async def test_proxy_allows_only_allowlisted_hosts(sandboxes, backend_config):
    async with (
        serve_http() as allowed_port,
        serve_http() as blocked_port,
        sandboxes.open(backend_config(network=[f"127.0.0.1:{allowed_port}"])) as sandbox,
    ):
        for proxy_mode in ("tunnel", "forward"):
            allowed_result = await sandbox.run(["python3", "-c", FETCH_SCRIPT, proxy_mode, str(allowed_port)])
            assert allowed_result.stdout == b"200 GET /a?b HTTP/1.1\n"
            blocked_result = await sandbox.run(["python3", "-c", FETCH_SCRIPT, proxy_mode, str(blocked_port)])
            assert b"403" in blocked_result.stdout + blocked_result.stderr


@pytest.mark.parametrize(
    ("rule", "host", "expected"),
    [
        ("Example.test", "example.test", True),
        ("example.test", "a.example.test", False),
        ("*.example.test", "a.b.example.test", True),
        ("*.example.test", "badexample.test", False),
        ("*.example.test:443", "a.example.test", True),
        ("example.test:80", "example.test", False),
    ],
)
def test_allowlist_rule_matches_host_and_port(rule, host, expected):
    assert is_host_allowed([rule], host, 443) is expected
