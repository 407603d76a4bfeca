"""Reservations for media, server-side history and provider-side tools."""

import base64
import json
import struct
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfWriter
from support.provider import MockReply, RawResponse

from evallanes.gateway.bounds.images import find_image_formula
from evallanes.gateway.bounds.media import count_media_tokens
from evallanes.gateway.bounds.profile import Media
from evallanes.gateway.bounds.worst_case import profile_request

AGENT = """
    import json, os, urllib.request

    def run(prompt):
        for path, body in json.load(open("requests.json"))[prompt]:
            url, key = os.environ["ANTHROPIC_BASE_URL"] + path, os.environ["ANTHROPIC_API_KEY"]
            request = urllib.request.Request(url, json.dumps(body).encode(), {"authorization": f"Bearer {key}"})
            urllib.request.urlopen(request).read()
        return "ok"
"""
# The providers' published examples: model, size, detail and tokens.
DOCUMENTED_IMAGES = [
    ("gpt-4o", (1024, 1024), "high", 765),
    ("gpt-4o", (2048, 4096), "high", 1105),
    ("gpt-4o-2024-08-06", (4096, 8192), "low", 85),
    ("gpt-4o-mini", (1024, 1024), "auto", 25_501),
    ("gpt-5", (512, 512), "auto", 210),
    ("gpt-4.1-mini", (1024, 1024), "auto", 1659),
    ("gpt-6-astra", (2048, 2048), "high", 3000),
    ("gpt-5.6-luna", (4000, 3000), "auto", 14_100),
    ("claude-sonnet-4-6", (1000, 1000), "auto", 1334),
    ("us.anthropic.claude-sonnet-4-20250514-v1:0", (3840, 2160), "auto", 1568),
    ("claude-opus-4-7", (3840, 2160), "auto", 4784),
    ("gemini-2.5-flash", (384, 300), "auto", 258),
    ("gemini-3-flash", (4000, 3000), "auto", 1120),
]


def encode_png(width, height, byte_count=0):
    header = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII5B", 13, b"IHDR", width, height, 8, 2, 0, 0, 0)
    return base64.b64encode(header + bytes(16 + byte_count)).decode()


def encode_pdf(page_count):
    writer, output = PdfWriter(), BytesIO()
    for _ in range(page_count):
        writer.add_blank_page(612, 792)
    writer.write(output)
    return base64.b64encode(output.getvalue()).decode()


def build_responses_call(name, *parts, model="gpt-5", **fields):
    content = [{"type": "input_text", "text": name}, *parts]
    body = {"model": model, "input": [{"role": "user", "content": content}], "max_output_tokens": 100}
    return "/v1/responses", body | fields


def build_messages_call(name, *parts, **fields):
    messages = [{"role": "user", "content": [{"type": "text", "text": name}, *parts]}]
    return "/v1/messages", {"model": "claude-sonnet-4-6", "max_tokens": 100, "messages": messages, **fields}


def write_agent(project, requests, **candidate):
    project.write("agent.py", AGENT)
    project.write("requests.json", json.dumps(requests))
    project.write_suite(
        *({"id": name, "prompt": name, "web_search": True} for name in requests),
        candidates=[{"agent": "python", "function": "agent:run", "model": "openai/gpt-5", "price": None} | candidate],
    )


def map_trials(result, field):
    return {trial["scenario"]: trial[field] for trial in result.trials}


@pytest.mark.parametrize(("model", "size", "detail", "expected"), DOCUMENTED_IMAGES)
def test_image_bound_is_close_above_the_documented_tokens(model, size, detail, expected):
    actual = count_media_tokens(Media("image", encode_png(*size), detail), find_image_formula(model))
    assert expected <= actual <= 1.08 * expected


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.tuples(st.integers(1, 20_000), st.integers(1, 20_000)), st.sampled_from(["auto", "low", "high", "original"]))
def test_image_of_unknown_size_has_the_highest_bound(size, detail):
    for model in {"unknown", "gpt-5.5", *(model for model, *_ in DOCUMENTED_IMAGES)}:
        formula = find_image_formula(model)
        assert 0 < formula(size, detail) <= count_media_tokens(Media("image", detail=detail), formula), model


def test_pdf_is_bounded_by_its_pages_and_damaged_media_by_the_maximum():
    formula = find_image_formula("claude-sonnet-4-6")
    assert [count_media_tokens(Media("pdf", encode_pdf(count)), formula) for count in (1, 60)] == [4640, 60 * 4640]
    for data in ("", "%", "JVBERi0xLjQK", "é"):
        assert count_media_tokens(Media("pdf", data), formula) is None
        assert count_media_tokens(Media("image", data), formula) == 1640


def test_media_is_found_in_tool_results_of_gemini_and_converse():
    image = {"inline_data": {"mimeType": "image/png", "data": "AAAA"}}
    parts = [{"functionResponse": {"parts": [image]}}, {"fileData": {"mimeType": "application/pdf", "fileUri": "f"}}]
    gemini_body = {"contents": [{"parts": parts}]}
    document = {"document": {"format": "pdf", "source": {"s3Location": {}}}}
    blocks = [{"toolResult": {"content": [{"image": {"format": "png", "source": {"bytes": "AAAA"}}}]}}, document]
    for protocol, body in (("gemini", gemini_body), ("bedrock-converse", {"messages": [{"content": blocks}]})):
        assert profile_request(protocol, body).media == [Media("image", "AAAA"), Media("pdf")]


def test_media_and_known_history_fit_under_a_small_cap(project, provider):
    photo = {"type": "input_image", "image_url": f"data:image/png;base64,{encode_png(3000, 2000, 10**6)}"}
    pdf_source = {"type": "base64", "media_type": "application/pdf", "data": encode_pdf(3)}
    url_source = {"type": "url", "url": "https://images.test/a.png"}
    write_agent(
        project,
        {
            "inline": [build_responses_call("inline", photo)],
            "file-id": [build_responses_call("file-id", {"type": "input_image", "file_id": "file_1"})],
            "url": [build_messages_call("url", {"type": "image", "source": url_source})],
            "pdf": [build_messages_call("pdf", {"type": "document", "source": pdf_source})],
            "history": [
                build_responses_call("history"),
                build_responses_call("next", previous_response_id="resp_mock_0"),
            ],
            "unknown-history": [build_responses_call("unknown-history", previous_response_id="resp_other_0")],
        },
    )
    causes = map_trials(project.run_live("--max-cost", 0.25), "cause")
    assert {name: cause for name, cause in causes.items() if cause} == {"unknown-history": "budget"}
    assert len(provider.calls) == 6


def test_provider_tools_are_limited_and_their_fees_are_metered(project, provider):
    tools = [{"type": name} for name in ("web_search", "file_search", "image_generation")]
    tools.append({"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "4g"}})
    items = [{"type": f"{tool['type']}_call", "id": "1", "quality": "high", "size": "1024x1024"} for tool in tools]
    tokens = {"input_tokens": 1000, "output_tokens": 100}
    advice = {"type": "advisor_message", "model": "claude-opus-4-6", **tokens}
    replies = {
        "openai": RawResponse(200, {"status": "completed", "output": items, "tools": tools, "usage": tokens}),
        "anthropic": MockReply(
            "ok", usage=tokens | {"server_tool_use": {"web_search_requests": 2}, "iterations": [advice]}
        ),
    }
    provider.reply = lambda call: replies.get(call.prompt, "ok")
    anthropic_tools = [
        {"type": "web_search_20260209", "name": "web_search"},
        {"type": "web_fetch_20260209", "name": "web_fetch", "max_uses": 2},
        {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-4-6"},
    ]
    requests = {
        "openai": [build_responses_call("openai", tools=tools)],
        "anthropic": [build_messages_call("anthropic", tools=anthropic_tools)],
        "conversation": [build_responses_call("conversation", conversation="conv_1")],
        "pro": [build_responses_call("pro", reasoning={"mode": "pro"})],
    }
    write_agent(project, requests)
    result = project.run_live("--record")
    assert {name for name, cause in map_trials(result, "cause").items() if cause == "unbounded_request"} == {"pro"}
    costs = map_trials(result, "cost_usd")
    assert costs["openai"] == pytest.approx(0.00225 + 0.01 + 0.0025 + 4160 * 40e-6 + 0.12)
    assert costs["anthropic"] == pytest.approx(0.0045 + 0.02 + 0.0075)
    bodies = {call.prompt: call.body for call in provider.calls}
    assert bodies["openai"]["max_tool_calls"] == 4
    assert [tool["max_uses"] for tool in bodies["anthropic"]["tools"]] == [5, 2, 5]
    # The limits are not part of the recorded requests.
    assert project.run("--case", "anthropic").outcomes == ["pass"]


def test_ceiling_replaces_the_worst_case_and_an_overrun_is_reported(project, provider):
    requests = {name: [build_responses_call(name, tools=[{"type": "web_search"}])] for name in ("first", "second")}
    write_agent(project, requests)
    assert project.run_live("--max-cost", 0.1).causes == ["budget", "budget"]

    write_agent(
        project, requests | {"pro": [build_responses_call("pro", reasoning={"mode": "pro"})]}, max_call_cost_usd=0.06
    )
    result = project.run_live("--max-cost", 0.1)
    assert result.outcomes == ["pass"] * 3 and "exceeded" not in result.output

    provider.reply = MockReply("ok", usage=(100_000, 0))
    result = project.run_live("--max-cost", 0.1)
    assert sorted(result.outcomes) == ["pass", "skip", "skip"]
    assert "The cap of $0.1 was exceeded: $0.125 was charged" in result.output
