"""Every tool type that the installed SDKs define is classified, and only provider-executed ones get a worst case."""

import json
from pkgutil import resolve_name
from typing import get_args, get_type_hints

import pytest

from evallanes.gateway.bounds.worst_case import profile_request

ANTHROPIC_PROVIDER_TOOLS = ("web_", "code_execution", "advisor", "tool_search")
RESPONSES_PROVIDER_TOOLS = ("web_", "file_search", "mcp", "code_interpreter", "clock", "programmatic", "image_")


def list_literals(annotation):
    if isinstance(annotation, str):
        return [annotation]
    return [literal for argument in get_args(annotation) for literal in list_literals(argument)]


def classify_tool(protocol, tool):
    profile = profile_request(protocol, {"messages": [], "input": [], "tools": [tool]})
    return "unbounded" if profile.unbounded_feature else "provider" if profile.tools else "client"


@pytest.mark.parametrize(
    ("protocol", "union_name", "provider_tools"),
    [
        ("anthropic", "anthropic.types.beta:BetaToolUnionParam", ANTHROPIC_PROVIDER_TOOLS),
        ("openai-responses", "openai.types.responses:ToolParam", RESPONSES_PROVIDER_TOOLS),
    ],
    ids=["anthropic", "responses"],
)
def test_every_sdk_tool_is_bounded(protocol, union_name, provider_tools):
    tools = [
        {"type": tool_type} | ({"execution": "client"} if "execution" in hints else {})
        for hints in map(get_type_hints, get_args(resolve_name(union_name)))
        for tool_type in list_literals(hints["type"])
    ]
    assert len(tools) > 15
    actual = {tool["type"]: classify_tool(protocol, tool) for tool in tools}
    assert actual == {name: "provider" if name.startswith(provider_tools) else "client" for name in actual}


def test_hosted_variants_have_a_worst_case_and_unknown_types_are_unbounded():
    for protocol, tool, expected in [
        ("openai-responses", {"type": "tool_search"}, "provider"),
        ("openai-responses", {"type": "shell", "environment": {"type": "container_auto"}}, "provider"),
        ("openai-responses", {"type": "video_read", "execution": "server"}, "unbounded"),
        ("openai-chat", {"type": "browser_search"}, "unbounded"),
        ("anthropic", {"type": "unknown_20990101"}, "unbounded"),
    ]:
        assert classify_tool(protocol, tool) == expected, tool


def test_toolset_is_forwarded_only_if_its_definitions_fit_under_cap(project, provider):
    project.write(
        "agent.py",
        """
        import json, os, urllib.request

        def run(prompt):
            body = {"model": "claude-test", "max_tokens": 9, "messages": [{"role": "user", "content": prompt}]}
            content = json.dumps(body | {"tools": [{"type": prompt}]}).encode()
            url, headers = os.environ["ANTHROPIC_BASE_URL"], {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
            request = urllib.request.Request(url + "/v1/messages", content, headers)
            return urllib.request.urlopen(request).read().decode()
        """,
    )
    scenarios = [{"id": name, "prompt": name} for name in ("browser_toolset_20260801", "wait_20261101")]
    project.write_suite(
        *scenarios, candidates=[{"agent": "python", "function": "agent:run", "model": "anthropic/claude-test"}]
    )
    assert project.run_live().outcomes == ["pass", "pass"]
    assert {json.dumps(call.body["tools"]) for call in provider.calls} == {
        json.dumps([{"type": scenario["id"]}]) for scenario in scenarios
    }
    assert project.run_live("--max-cost", 0.015, "--case", "browser_toolset_20260801").causes == ["budget"]
    assert len(provider.calls) == 2
