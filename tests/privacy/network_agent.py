"""An agent whose model chooses its hosts, paths, models and exceptions. With a port argument, it is an HTTP service."""

import json
import os
import socket
import sys
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

TOOL_PATH = "first"


def call_model(prompt, model="gpt-test"):
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": prompt}]}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]


def run(prompt):
    text, token = call_model(prompt), os.environ["TOOL_TOKEN"]
    print(text, token, file=sys.stderr)
    if "crash" in prompt:
        raise type(text, (ValueError,), {"__module__": text})(text, token)
    if "model" in prompt:
        return call_model(text, model=text)
    if "socket" in prompt:
        with socket.create_connection((f"{text}.test", 6379)) as connection:
            connection.sendall(b"PING\r\n")
            connection.recv(1)
    url = f"https://{text}.test/{TOOL_PATH}/{text}?{text}={text}&api_key={token}"
    request = urllib.request.Request(url, text.encode(), {"authorization": f"Bearer {token}", text: text})
    return {text: urllib.request.urlopen(request).read().decode(), "token": token}


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        content = json.dumps({"answer": run(body["prompt"])}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), RequestHandler).serve_forever()
