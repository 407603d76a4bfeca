"""Serves `agent.py` on the port in $PORT, with no memory between requests."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

import agent


class PromptHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        agent.messages.clear()
        body = agent.answer_prompt(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), PromptHandler).serve_forever()
