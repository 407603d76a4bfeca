"""An agent whose prompt is the name of one of its functions and an argument. It also runs as a command."""

import asyncio
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer


def fetch_with_urllib(url):
    return urllib.request.urlopen(url).read().decode()


def fetch_with_requests(url):
    import requests

    return requests.get(url).text


def fetch_with_httpx(url):
    import httpx

    return httpx.Client(trust_env=False).get(url).text


def fetch_with_aiohttp(url, run_coroutine=asyncio.run):
    import aiohttp

    async def fetch():
        async with aiohttp.ClientSession() as session, session.get(url) as response:
            return await response.text()

    return run_coroutine(fetch())


def fetch_with_uvloop(url):
    import uvloop

    async def fetch():
        _, _, host, path = url.split("/")
        reader, writer = await asyncio.open_connection(host, 443, ssl=ssl.create_default_context())
        writer.write(f"GET /{path} HTTP/1.0\r\nHost: {host}\r\n\r\n".encode())
        return (await reader.read()).decode().rpartition("\n")[2]

    return uvloop.run(fetch())


def fetch_with_curl(url):
    """The environment is restricted, as it is for a stdio MCP server."""
    return subprocess.check_output(["curl", "-sS", url], env={"PATH": os.environ["PATH"]}, text=True)


def fetch_in_child(url):
    source = (
        "import http.client as h; c = h.HTTPSConnection(%r); c.request('GET', '/%s'); print(c.getresponse().read())"
    )
    return subprocess.check_output([sys.executable, "-c", source % tuple(url.split("/")[2:])], env={}, text=True)


def read_redirect(host):
    connection = http.client.HTTPSConnection(host)
    connection.request("GET", "/redirect")
    return f"ok {connection.getresponse().status}"


def read_stream_start(url):
    return urllib.request.urlopen(url).read(10).decode()


def post_message(url):
    return urllib.request.urlopen(url, json.dumps({"channel": "C1", "text": "Hello."}).encode()).read().decode()


def call_model(base_url):
    body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": "Hello."}]}).encode()
    request = urllib.request.Request(f"{base_url}/chat/completions", body, {"Authorization": "Bearer own-key-123456"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]


def fetch_from_agent_server(_):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nok own")

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.handle_request).start()
    return fetch_with_urllib(f"http://localhost:{server.server_port}")


def open_socket(address):
    host, _, port = address.partition(":")
    connection = socket.socket()
    connection.connect((host, int(port)))
    return connection


def read_greeting(address):
    return f"ok {open_socket(address).recv(100).decode()}"


def echo(address, connection=None):
    connection = connection or open_socket(address)
    connection.sendall(b"ok echo\r\n")
    return connection.recv(100).decode()


def echo_over_tls(address):
    context = ssl.create_default_context()
    return echo(address, context.wrap_socket(open_socket(address), server_hostname=address.partition(":")[0]))


def echo_over_websocket(address):
    connection = open_socket(address)
    connection.sendall(
        f"GET / HTTP/1.1\r\nHost: {address}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n".encode()
    )
    assert b"101" in connection.recv(100)
    return echo(address, connection)


def probe_port(address):
    open_socket(address).close()
    return "ok"


def query_postgres(host):
    import psycopg

    with suppress(psycopg.OperationalError):
        psycopg.connect(f"postgresql://{host}/app")
    return "ok"


def run(prompt):
    """Swallow errors, so that only the gateway can fail the trial. The model call is what makes a trial count."""
    name, _, argument = prompt.strip().partition(" ")
    answer = "ok swallowed"
    with suppress(OSError, AssertionError):
        answer = globals()[name](argument)
    with suppress(OSError):
        call_model(os.environ["OPENAI_BASE_URL"])
    return answer


if __name__ == "__main__":
    print(run(sys.stdin.read()))
