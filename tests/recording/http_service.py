"""An HTTP service on loopback, for the tools of a recorded agent."""

import gzip
import json
import secrets
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

ACCESS_TOKEN = "issued/Ocelot+77abc"
IMAGE = bytes(range(256)) * 8


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-").title(), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        self.server.paths.append(path)
        origin = f"http://{self.headers['host']}"
        match path:
            case "/counter":
                self.send({"count": self.server.paths.count(path)})
            case "/gzip":
                self.send(gzip.compress(b'{"city":"Z\xc3\xbcrich","price":1.50}\n'), content_encoding="gzip")
            case "/deflate":
                self.send(zlib.compress(b"first\r\nsecond"), content_encoding="deflate")
            case "/latin":
                self.send("café".encode("latin-1"), content_type="text/plain; charset=iso-8859-1")
            case "/image":
                self.send(IMAGE, content_type="image/png")
            case "/redirect":
                self.send(b"", 302, location=f"{origin}/counter")
            case "/truncated":
                self.send(b"part", content_length=100)
            case "/reset":
                pass
            case "/events":
                self.send(
                    b': comment\n\nid: 1\ndata: {"n": 1}\n\ndata: a\ndata: b\n\n', content_type="text/event-stream"
                )
            case "/oauth":
                self.send({"access_token": ACCESS_TOKEN, "token_type": "Bearer", "max_tokens": 100})
            case "/login":
                self.send({}, set_cookie="sid=walrus5150; Path=/; Expires=Fri, 01 Jan 2100 00:00:00 GMT")
            case "/account":
                has_access = ACCESS_TOKEN in self.headers.get("authorization", "") or "walrus" in self.headers["cookie"]
                self.send(
                    {"note": f"you sent {self.headers['authorization'] or self.headers['cookie']}", "ok": has_access}
                )
            case "/link":
                signature = quote("heron+" + secrets.token_hex(16))
                self.send({"url": f"{origin}/image?X-Amz-Expires=60&X-Amz-Signature={signature}"})
            case "/credentials":
                self.send(b"<Result><SecretAccessKey>lemur/Key+2024</SecretAccessKey></Result>")
            case "/page":
                self.send({"items": [2]} if "page-2-of-9" in self.path else {"next_page_token": "page-2-of-9"})
            case _:
                self.send({"path": self.path, "size": len(body), "request_id": self.headers["idempotency-key"]})

    do_POST = do_GET


@contextmanager
def run_service():
    """Yield a server with its `url`, and the `paths` that it was asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
