"""A mock of GitHub's REST API, on loopback. It shares no code with the product."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "dummy-github-token"
HEAD = "a" * 40
BOT = "github-actions[bot]"
FORBIDDEN = (403, {"message": "Resource not accessible by integration"}, {})


class MockGitHub:
    def __init__(self):
        self.comments = []
        self.calls = []
        self.users = {"owner": 1001, "colleague": 1002, "outsider": 6666}
        self.account = BOT
        self.head = HEAD
        self.approvals = []
        self.is_read_only = False
        self.queued_responses = []
        """(status, body, headers) for the next calls."""
        self.lost_response_count = 0
        """The number of upcoming writes that are applied but return HTTP 502."""
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def handle_api_request(self):
                payload = self.rfile.read(int(self.headers.get("content-length", 0)))
                mock.calls.append((self.command, self.path))
                status, body, headers = mock._route_request(self, json.loads(payload) if payload else None)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            do_GET = do_POST = do_PATCH = handle_api_request

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add_comment(self, login, body):
        self.comments.append({"id": len(self.comments) + 1, "user": login and {"login": login}, "body": body})
        return self.comments[-1]

    def _route_request(self, request, payload):
        url = urlsplit(request.path)
        if self.queued_responses:
            return self.queued_responses.pop(0)
        if request.headers["authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}, {}
        if request.command != "GET":
            return self._write_comment(request.command, url.path, payload["body"])
        if url.path == "/user":
            return FORBIDDEN if self.account == BOT else (200, {"login": self.account}, {})
        if (login := unquote(url.path.removeprefix("/users/"))) in self.users:
            return 200, {"login": login, "id": self.users[login]}, {}
        if re.fullmatch(r"/repos/shop/agent/actions/runs/\d+/approvals", url.path):
            return 200, self.approvals, {}
        if url.path == "/repos/shop/agent/pulls/7":
            return 200, {"head": {"sha": self.head}}, {}
        if url.path == "/repos/shop/agent/issues/7/comments":
            query = {name: int(value) for name, (value,) in parse_qs(url.query).items()}
            size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
            link = {"link": f'<{self.url}{url.path}?per_page={size}&page={page + 1}>; rel="next"'}
            return 200, self.comments[size * (page - 1) : size * page], link if size * page < len(self.comments) else {}
        return 404, {"message": "Not Found"}, {}

    def _write_comment(self, method, path, body):
        if self.is_read_only:
            return FORBIDDEN
        if len(body) > 65_536:
            return 422, {"message": "Body is too long"}, {}
        if (method, path) == ("POST", "/repos/shop/agent/issues/7/comments"):
            comment = self.add_comment(self.account, body)
        elif method == "PATCH" and (match := re.fullmatch(r"/repos/shop/agent/issues/comments/(\d+)", path)):
            comment = self.comments[int(match[1]) - 1]
            comment["body"] = body
        else:
            return 404, {"message": "Not Found"}, {}
        if self.lost_response_count:
            self.lost_response_count -= 1
            return 502, {}, {}
        return 201 if method == "POST" else 200, comment, {}
