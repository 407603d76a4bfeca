"""MCP server responses to invalid requests, and deduplication of calls seen in both model replies and MCP traffic."""

import json
import sys

import pytest
from support.coding_agents import load_transcripts

from evallanes.gateway.protocols.openai_chat import OPENAI_CHAT
from evallanes.gateway.protocols.types import Reply, ToolCall
from evallanes.gateway.tool_call_tracker import ToolCallTracker
from evallanes.gateway.types import Request
from evallanes.results.events import Event

AGENT = """
import json, os, sys, urllib.error, urllib.request

for method, token, body in json.load(sys.stdin):
    headers = {"Authorization": "Bearer " + (token or os.environ["EVALLANES_TOKEN"])}
    request = urllib.request.Request(os.environ["EVALLANES_MCP_URL"], json.dumps(body).encode(), headers, method=method)
    try:
        response = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        response = error
    reply = json.loads(response.read() or "{}")
    print(response.status, reply["error"]["code"] if "jsonrpc" in reply and "error" in reply else "ok")
"""


def test_invalid_requests_receive_protocol_errors(project):
    envelope = {"jsonrpc": "2.0", "id": 1}
    cases = [
        ("POST", None, envelope | {"method": "ping"}, "200 ok"),
        ("POST", None, {"jsonrpc": "2.0", "method": "notifications/initialized"}, "202 ok"),
        ("POST", "another-token", envelope | {"method": "tools/list"}, "401 ok"),
        ("GET", None, None, "405 ok"),
        ("POST", None, [envelope], "400 ok"),
        ("POST", None, {"method": "ping"}, "400 -32600"),
        ("POST", None, envelope | {"method": "ping", "params": [1]}, "400 -32600"),
        ("POST", None, envelope | {"method": "resources/list"}, "200 -32601"),
        ("POST", None, envelope | {"method": "tools/call", "params": {"name": 7}}, "200 -32602"),
    ]
    # With -I, the agent's sockets are not intercepted, so only the Authorization header identifies its trial.
    project.write_suite(
        {"prompt": "{% raw %}" + json.dumps([case[:3] for case in cases]) + "{% endraw %}", "script": []},
        candidates=[{"agent": "command", "command": [sys.executable, "-I", "-c", AGENT], "sandbox": "none"}],
    )
    result = project.run()
    assert result.outcomes == ["pass"], result.output
    assert load_transcripts(project)["model"]["answer"].splitlines() == [case[3] for case in cases]


@pytest.mark.parametrize(
    ("operations", "expected_orders"),
    [
        ("request:1 serve:1", [1]),
        ("serve:1 request:1", [1]),
        ("request:1 request:1 serve:1", [1]),
        ("request:1 serve:1 serve:1", [1, 1]),
        ("request:1 serve:1 request:1 serve:1", [1, 1]),
        ("request:1 serve:2", [1, 2]),
    ],
)
def test_tool_calls_are_recorded_exactly_once(operations, expected_orders):
    """`request` is a tool call in a model reply to the same history; `serve` is a call received by the MCP server."""
    events, request = [], Request(OPENAI_CHAT, {"messages": []})
    tracker = ToolCallTracker(events, ["pay"])
    for operation in operations.split():
        arguments = {"order": int(operation[-1])}
        if operation.startswith("request"):
            tracker.read_reply(request, Reply("", [ToolCall("id", "mcp__evallanes__pay", arguments)]))
        else:
            tracker.record_served_call(Event("tool_call", name="pay", arguments=arguments))
    assert [(event.name, event.arguments["order"]) for event in events] == [("pay", order) for order in expected_orders]
