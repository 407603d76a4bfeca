"""A mock corporate proxy on loopback, which itself answers for every `.test` name, with a private authority."""

import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import trustme

GREETING_PORT = 2525
"""An echo server that speaks first."""
ECHO_PORT = 6379
TLS_ECHO_PORT = 6380
UNTRUSTED_HOST = "untrusted.test"


@dataclass
class ReceivedRequest:
    method: str
    host: str
    path: str
    headers: dict
    body: bytes


class MockNetwork:
    """`url` is also an ordinary HTTP server. `env` makes the harness use the proxy and trust its authority."""

    def __init__(self, directory):
        self.requests = []
        self.tunnels = []
        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(certificate_path := directory / "private-ca.pem")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.network, self._server.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "HTTP_PROXY": self.url,
            "HTTPS_PROXY": self.url,
            "NO_PROXY": "127.0.0.1",
            "SSL_CERT_FILE": str(certificate_path),
        }
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        network, (host, _, port) = self.server.network, self.path.rpartition(":")
        network.tunnels.append(self.path)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        if int(port) in (443, TLS_ECHO_PORT):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            (trustme.CA() if host == UNTRUSTED_HOST else network.authority).issue_cert(host).configure_cert(context)
            self.request = context.wrap_socket(self.connection, server_side=True)
            self.setup()
        self.close_connection = int(port) in (GREETING_PORT, ECHO_PORT, TLS_ECHO_PORT)
        if int(port) == GREETING_PORT:
            self.wfile.write(b"220 ready\r\n")
        while self.close_connection and (data := self.rfile.read1()):
            self.wfile.write(data)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path, host = urlsplit(self.path).path, self.headers["host"]
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.network.requests.append(ReceivedRequest(self.command, host, path, headers, body))
        if headers.get("upgrade") == "websocket":
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
            while data := self.rfile.read1():
                self.wfile.write(data)
            return
        content = f"ok {path}".encode()
        if path.endswith("/chat/completions"):
            choice = {"index": 0, "message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
            content = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}).encode()
        self.send_response(302 if path == "/redirect" else 200)
        self.send_header("Location", "/target")
        # The stream never reaches its length.
        self.send_header("Content-Length", str(len(content) + (path == "/stream")))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET
