"""An agent's traffic that exceeds a limit of the gateway, its proxy or a recording gets the expected cause."""

import json
import struct
import threading
import zlib
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from limits.fuzzing.messages import encode_pdf
from limits.resource_limited_cli import MEBIBYTE, make_gzip_payload, run_with_resource_limits
from support.bedrock import EVENT_STREAM
from support.provider import MockReply

AGENT_SOURCE = """
    import gzip, json, os, pathlib, urllib.error, urllib.request

    def get_status(url, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
                while response.read(2**20):
                    pass
                return response.status
        except urllib.error.HTTPError as error:
            return error.code

    def call_model(path, body, **headers):
        url, key = os.environ["OPENAI_BASE_URL"] + path, os.environ["OPENAI_API_KEY"]
        body = json.dumps({"model": "gpt-test", **body}).encode() if isinstance(body, dict) else body
        return get_status(url, body, authorization=f"Bearer {key}", **headers)

    def compress_zeros(mebibytes):
        return gzip.compress(bytes(2**20)) * mebibytes

    def send_pdf():
        part = {"type": "file", "file": {"file_data": pathlib.Path("pdf.txt").read_text()}}
        return call_model("/chat/completions", {"messages": [{"role": "user", "content": [part]}]})

    def upload_file(url, mebibytes):
        body = b"--edge\\r\\n\\r\\n%s\\r\\n--edge--\\r\\n" % os.urandom(mebibytes * 2**20)
        return get_status(url, body, content_type="multipart/form-data; boundary=edge")

    def run(prompt):
        return f"status {eval(prompt)}"
"""


class ToolHandler(BaseHTTPRequestHandler):
    """Responds with a body that its path selects."""

    def do_GET(self):
        self.rfile.read(int(self.headers["content-length"] or 0))
        headers, body = {}, b"ok"
        if self.path == "/compressed":
            headers, body = {"content-encoding": "gzip"}, make_gzip_payload(b" ", 2000)
        elif self.path == "/large":
            body = bytes(65 * MEBIBYTE)
        elif self.path.endswith("-stream"):
            lengths = struct.pack(">II", 2**31, 0)
            headers, body = {"content-type": EVENT_STREAM}, lengths + zlib.crc32(lengths).to_bytes(4)
        self.send_response(200)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def tool_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), ToolHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run_expressions(project, expected, *arguments, lowered_limits=(), **settings):
    """Run the agent on each expression in `expected`, whose values are the HTTP status and the trial's cause."""
    project.write("agent.py", AGENT_SOURCE)
    no_calls = {"model_calls": {"exactly": 0}}
    scenarios_by_suite = defaultdict(list)
    for number, (expression, (status, cause)) in enumerate(expected.items()):
        scenario = {"id": f"s{number}", "prompt": expression, "expect": [{"equals": f"status {status}"}, no_calls]}
        # After an unrecordable trial, the candidate's other trials in that suite are not paid for.
        scenarios_by_suite["unrecordable" if cause == "bad_recording" else "suite"].append(scenario | settings)
    for name, scenarios in scenarios_by_suite.items():
        project.write_suite(*scenarios, candidates=[{"agent": "python", "function": "agent.py:run"}], name=name)
    result = run_with_resource_limits(project, "run", "--concurrency", "1", *arguments, lowered_limits=lowered_limits)
    causes = {list(expected)[int(trial["scenario"][1:])]: trial["cause"] for trial in result.trials}
    assert causes == {expression: cause for expression, (_, cause) in expected.items()}, result.output


def test_compressed_or_long_message_that_exceeds_limit_gets_expected_cause(project, tool_url):
    project.write("pdf.txt", encode_pdf(b" " * 9 * MEBIBYTE, page_count=50))
    project.write("lanes/live.yaml", {"max_cost_usd": 1})  # The context window costs more.
    expected = {
        f"get_status('{tool_url}')": (200, None),
        f"get_status('{tool_url}', x_long='x' * 70_000)": (400, None),
        f"get_status('{tool_url}/' + 'x' * 70_000)": (400, None),
        f"get_status('{tool_url}/compressed')": (200, "bad_recording"),
        f"get_status('{tool_url}', compress_zeros(2000), content_encoding='gzip')": (200, None),
        "send_pdf()": (402, "budget"),
    }
    run_expressions(project, expected, "--record")
    assert max(path.stat().st_size for path in project.root.glob("evals/*.recordings/**/*.json")) < 2000


@pytest.mark.slow
def test_large_body_that_exceeds_limit_gets_expected_cause(project, tool_url):
    expected = {
        f"get_status('{tool_url}/large')": (200, "bad_recording"),
        f"upload_file('{tool_url}', 63)": (200, None),
        f"upload_file('{tool_url}', 64)": (413, "connection_blocked"),
        "call_model('/responses', compress_zeros(200), content_encoding='gzip')": (413, None),
    }
    run_expressions(project, expected, "--record")


@pytest.mark.slow
def test_side_calls_that_exceed_limit_are_rejected(project):
    expected = {
        "call_model('/embeddings', {'input': ['a'] * 2049, 'dimensions': 1})": (400, None),
        "call_model('/embeddings', {'input': 'a', 'dimensions': 8193})": (400, None),
        "[call_model('/embeddings', {'input': 'a', 'dimensions': 1}) for _ in range(6)][-1]": (402, "request_cap"),
    }
    lowered_limits = [("gateway.channel", "MAX_SIDE_CALLS", 5)]
    run_expressions(project, expected, lowered_limits=lowered_limits, script=[], max_requests=5)


@pytest.mark.slow
def test_reply_or_import_that_exceeds_limit_ends_only_its_trial(project, provider, tool_url):
    import_calls = "    [call_model('/chat/completions', {'messages': []}) for _ in range(3)]\n"
    project.write("importing.py", AGENT_SOURCE + import_calls)
    project.write("lanes/live.yaml", {"retries": 0, "max_cost_usd": 10})
    project.env["AWS_BEARER_TOKEN_BEDROCK"] = "dummy-key-for-tests"
    provider.reply = lambda call: MockReply("ok", usage=(10**9 + 1, 5) if call.model == "usage" else (10, 5))
    candidates = [
        {"id": "frame", "model": "bedrock/test", "base_url": tool_url, "agent": "python", "function": "agent.py:run"},
        {"id": "import", "agent": "python", "function": "importing.py:run"},
        {"id": "usage", "model": "openai/usage"},
    ]
    url = "os.environ['AWS_ENDPOINT_URL_BEDROCK_RUNTIME'] + '/model/test/converse-stream'"
    project.write("agent.py", AGENT_SOURCE)
    project.write_suite({"prompt": f"get_status({url}, b'{{}}')"}, candidates=candidates)
    lowered_limits = [("execution.pooled_workers", "MAX_IMPORT_REQUESTS", 2)]
    result = run_with_resource_limits(project, "run", "--lane", "live", lowered_limits=lowered_limits)
    assert result.causes == ["outage", "request_cap", None], result.output
    assert "not valid application/vnd.amazon.eventstream" in result.output
    assert result.trials[2]["cost_usd"] is None, json.dumps(result.trials[2])
