"""A trial that exceeds a limit gets the expected cause, and the run continues."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from limits.resource_limited_cli import MEBIBYTE, make_gzip_payload, run_with_resource_limits

SLOW_PATTERN, SLOW_TEXT = "^(a|aa|aaa)+$", "a" * 200 + "!"
FUNCTIONS_SOURCE = """
    import http.client, os, urllib.parse

    def return_large_text(prompt):
        return "ok" * 2**23

    def return_nested_list(prompt):
        value = "ok"
        for _ in range(400):
            value = [value]
        return value

    def return_lone_surrogate(prompt):
        return "ok \\ud83d"

    def send_oversized_request(prompt):
        connection = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]).netloc)
        connection.request("POST", "/v1/responses", b" " * (2**26 + 1), {"x-api-key": os.environ["OPENAI_API_KEY"]})
        reply = connection.getresponse()
        return "ok" if reply.status == 413 and b"64 MiB" in reply.read() else "accepted"
"""


class EndlessResponseHandler(BaseHTTPRequestHandler):
    """Sends a response body that never ends."""

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if "streamed" in self.path else "application/json")
        if "compressed" in self.path:
            self.send_header("content-encoding", "gzip")
        self.end_headers()
        chunk = make_gzip_payload(b" ", 100) if "compressed" in self.path else b"data: " + b" " * MEBIBYTE + b"\n\n"
        with suppress(OSError):
            while True:
                self.wfile.write(chunk)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endless_server_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), EndlessResponseHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_oversized_reply_or_output_ends_only_its_trial(project, endless_server_url):
    project.write("custom.py", FUNCTIONS_SOURCE)
    no_model = {"model": None, "price": None}
    expected = {
        "streamed": ({"base_url": f"{endless_server_url}/streamed"}, "outage"),
        "compressed": ({"base_url": f"{endless_server_url}/compressed"}, "outage"),
        "http": ({"agent": "http", "url": f"{endless_server_url}/compressed", **no_model}, "limit_exceeded"),
        "command": ({"agent": "command", "command": "yes ok", "sandbox": "none"}, "limit_exceeded"),
        "acp": ({"agent": "acp", "command": ["sh", "-c", "cat /dev/zero >&2"], "sandbox": "none"}, "limit_exceeded"),
        "large": ({"agent": "python", "function": "custom.py:return_large_text"}, "limit_exceeded"),
        "surrogate": ({"agent": "python", "function": "custom.py:return_lone_surrogate", **no_model}, None),
        "request": ({"agent": "python", "function": "custom.py:send_oversized_request", **no_model}, None),
    }
    project.write_suite(
        {"expect": [{"regex": "^ok"}]},
        candidates=[{"id": name, **settings} for name, (settings, _) in expected.items()],
    )
    result = run_with_resource_limits(project, "run", "--lane", "live", "--concurrency", "1")
    assert {trial["candidate"]: trial["cause"] for trial in result.trials} == {
        name: cause for name, (_, cause) in expected.items()
    }, result.output
    assert "over the limit of 64 MiB" in result.output


def test_check_or_tool_that_exceeds_limit_does_not_pass(project):
    def build_check_scenario(answer, check):
        return {"script": [{"say": answer}], "expect": [check]}

    def build_tool_scenario(arguments, **tool):
        return {"tools": [{"name": "use", **tool}], "script": [{"call": {"use": arguments}}, {"say": "ok"}]}

    project.write("evals/custom.py", FUNCTIONS_SOURCE.replace("(prompt)", "(call)"))
    # `$schema` makes jsonschema select its default validator, which has no time limit, when it follows the `$ref`.
    recursive_schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "additionalProperties": {"$ref": "#"},
        "patternProperties": {SLOW_PATTERN: {}},
    }
    large_array_json = json.dumps([{"n": n} for n in range(20_000)], indent=0)
    expected = {
        "regex": (build_check_scenario(SLOW_TEXT, {"regex": SLOW_PATTERN}), "grader_error"),
        "schema-keys": (
            build_check_scenario(f'{{"b": {{"{SLOW_TEXT}": 1}} }}', {"json_schema": recursive_schema}),
            "grader_error",
        ),
        "schema-loop": (build_check_scenario("1", {"json_schema": {"$ref": "#"}}), "grader_error"),
        "schema-unique": (build_check_scenario(large_array_json, {"json_schema": {"uniqueItems": True}}), None),
        "template": (build_check_scenario("ok", {"contains": "{{ trial.answer * 99999999 }}"}), "grader_error"),
        "tool-schema": (
            build_tool_scenario(
                {"a": SLOW_TEXT}, parameters={"type": "object", "properties": {"a": {"pattern": SLOW_PATTERN}}}
            ),
            "tool_broken",
        ),
        "tool-large": (build_tool_scenario({}, function="custom.py:return_large_text"), "tool_broken"),
        "tool-deep": (build_tool_scenario({}, function="custom.py:return_nested_list"), "tool_broken"),
        "tool-surrogate": (build_tool_scenario({}, function="custom.py:return_lone_surrogate"), None),
    }
    project.write_suite(*({"id": name, **scenario} for name, (scenario, _) in expected.items()))
    result = run_with_resource_limits(project, "run", lowered_limits=[("parsing.patterns", "MAX_MATCH_SECONDS", 0.2)])
    assert {trial["scenario"]: trial["cause"] for trial in result.trials} == {
        name: cause for name, (_, cause) in expected.items()
    }, result.output
