"""An agent that calls a model, an HTTPS tool and the model again. With a port argument, it is an HTTP service.

Each turn leaves a daemon behind, which the harness must kill.
"""

import json
import os
import subprocess
import sys
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

SECOND_PROMPT = "Summarize"


def call_model(prompt):
    body = json.dumps({"model": "model", "messages": [{"role": "user", "content": prompt}]}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]


def run(prompt):
    subprocess.run(["sh", "-c", "setsid sleep 600 </dev/null >/dev/null 2>&1 &"], check=True)
    plan = call_model(prompt)
    url = f"https://tool.test/canaryArgument/{prompt.split()[1]}"
    request = urllib.request.Request(url, headers={"authorization": "Bearer " + os.environ["TOOL_TOKEN"]})
    tool_result = urllib.request.urlopen(request).read().decode()
    print("canaryStderr", file=sys.stderr)
    return call_model(f"{SECOND_PROMPT} {plan} {tool_result}")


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
    if sys.argv[1:]:
        HTTPServer(("127.0.0.1", int(sys.argv[1])), RequestHandler).serve_forever()
    print(run(sys.stdin.read()))
