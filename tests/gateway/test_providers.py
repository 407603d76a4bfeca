import socket
import socketserver
import ssl
import threading
from contextlib import closing, suppress
from itertools import pairwise

import pytest
import trustme
from support.project import API_KEY
from support.provider import HANG, MockProvider, MockReply, RawResponse, build_sse_response, format_sse_events

PROTOCOL_CANDIDATES = [
    {"id": f"{provider}-{is_streamed}", "model": f"{provider}/{provider}-{is_streamed}", "stream": is_streamed}
    for provider in ("openai", "anthropic")
    for is_streamed in (False, True)
]
IMMEDIATE_RETRY_HEADERS = {"retry-after-ms": "1"}


def test_tool_loop_works_in_both_protocols_with_and_without_streaming(project, provider):
    tool = {"name": "refund", "parameters": {"order": "integer"}, "returns": {"ok": True}}
    checks = [{"tool_called": {"name": "refund", "with": {"order": 17}}}, {"equals": "Refunded \u2713"}]
    shared_settings = {"system": "Be brief.", "params": {"temperature": 0, "stop": ["007"]}}
    project.write_suite(
        {"tools": [tool], "expect": checks},
        candidates=[candidate | shared_settings for candidate in PROTOCOL_CANDIDATES],
    )
    tool_call_reply = MockReply("Looking.", [("refund", {"order": 17}), ("absent", {})], reasoning="Thinking.")
    provider.reply = lambda call: "Refunded \u2713" if call.turn else tool_call_reply
    result = project.run_live()
    assert [(trial["outcome"], trial["requests"], trial["cost_usd"]) for trial in result.trials] == [
        ("pass", 2, 30e-6)
    ] * 4
    second_requests = {call.body["model"]: call.body for call in provider.calls if call.turn}
    for is_streamed in (False, True):
        system, _, assistant, refunded, absent = second_requests[f"openai-{is_streamed}"]["messages"]
        assert system == {"role": "system", "content": "Be brief."}
        assert (refunded["tool_call_id"], refunded["content"]) == (assistant["tool_calls"][0]["id"], '{"ok": true}')
        assert "no tool named absent" in absent["content"]
        body = second_requests[f"anthropic-{is_streamed}"]
        assert (body["system"], body["temperature"], body["stop"]) == ("Be brief.", 0, ["007"])
        assert body["tools"][0]["input_schema"]["properties"] == {"order": {"type": "integer"}}
        assert body["messages"][1]["content"][0] == {"type": "thinking", "thinking": "Thinking.", "signature": "signed"}
        assert [block["is_error"] for block in body["messages"][2]["content"]] == [False, True]


def test_tool_call_with_invalid_arguments_does_not_satisfy_tool_called(project, provider):
    project.write_suite({"tools": [{"name": "refund"}], "expect": [{"tool_called": "refund"}]})
    provider.set_reply_sequence(MockReply(calls=[("refund", '{"order": ')]), "ok")
    assert project.run_live().outcomes == ["fail"]
    assert "not a JSON object" in provider.calls[1].body["messages"][-1]["content"]


def test_each_provider_reads_only_its_own_variables(project, provider):
    keys = {name: f"key-of-{name}" for name in ("OPENAI", "ANTHROPIC", "AZURE_OPENAI", "OPENROUTER", "GEMINI", "OWN")}
    env = {f"{name}_API_KEY": key for name, key in keys.items()} | {
        "AZURE_OPENAI_ENDPOINT": provider.url + "/",
        "TEAM": "a&b",
    }
    custom_settings = {
        "base_url": f"{provider.url}/own/",
        "headers": {"X-Team": "team ${TEAM}"},
        "query": {"v": "1.10", "t": "${TEAM}"},
    }
    project.write_suite(
        candidates=[
            *({"id": name, "model": f"{name}/gpt-{name}"} for name in ("openai", "anthropic", "gemini")),
            {"id": "azure", "model": "azure/deployment", "price": "openai/gpt-4o-mini"},
            {"id": "openrouter", "model": "openrouter/vendor/name"},
            {"id": "ollama", "model": "ollama/llama3:8b", "price": None},
            {"id": "keyless", "model": "local/keyless", "base_url": provider.url + "/v1"},
            {"id": "own", "model": "openai/own", "api_key_env": "OWN_API_KEY", **custom_settings},
        ]
    )
    result = project.run_live(env=env)
    assert result.outcomes == ["pass"] * 8
    actual = {
        call.body["model"]: (
            call.path,
            {name: value for name, value in call.headers.items() if "key-of" in value},
            next(key for key in call.body if key.startswith("max_")),
        )
        for call in provider.calls
    }
    assert actual == {
        "gpt-openai": ("/v1/chat/completions", {"authorization": "Bearer key-of-OPENAI"}, "max_completion_tokens"),
        "gpt-anthropic": ("/v1/messages", {"x-api-key": "key-of-ANTHROPIC"}, "max_tokens"),
        "gpt-gemini": ("/v1beta/openai/chat/completions", {"authorization": "Bearer key-of-GEMINI"}, "max_tokens"),
        "deployment": ("/openai/v1/chat/completions", {"api-key": "key-of-AZURE_OPENAI"}, "max_completion_tokens"),
        "vendor/name": ("/api/v1/chat/completions", {"authorization": "Bearer key-of-OPENROUTER"}, "max_tokens"),
        "llama3:8b": ("/v1/chat/completions", {}, "max_tokens"),
        "keyless": ("/v1/chat/completions", {}, "max_tokens"),
        "own": ("/own/chat/completions", {"authorization": "Bearer key-of-OWN"}, "max_tokens"),
    }
    call = next(call for call in provider.calls if call.body["model"] == "own")
    assert (call.query, call.headers["x-team"]) == ({"v": "1.10", "t": "a&b"}, "team a&b")
    costs = {trial["candidate"]: trial["cost_usd"] for trial in result.trials}
    assert (costs["ollama"], costs["azure"]) == (0, pytest.approx((10 * 0.15 + 5 * 0.60) / 1e6))


def test_cached_and_reasoning_tokens_are_each_priced_once(project, provider):
    price = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75, "cache_write_1h": 6}
    cache_write_usage = {"input_tokens": 10, "cache_creation_input_tokens": 10_000, "output_tokens": 500}
    counts = {"prompt_tokens": 1000, "completion_tokens": 500}
    details = {"prompt_tokens_details": {"cached_tokens": 800}, "completion_tokens_details": {"reasoning_tokens": 400}}
    cases = {
        "anthropic/written": (cache_write_usage, 0.04503),
        "anthropic/hour": (cache_write_usage | {"cache_creation": {"ephemeral_1h_input_tokens": 10_000}}, 0.06753),
        "anthropic/read": ({"input_tokens": 10, "cache_read_input_tokens": 10_000, "output_tokens": 500}, 0.01053),
        "openai/details": (counts | details, 0.00834),
        "openai/nulls": (counts | dict.fromkeys(details), 0.0105),
        "openai/thinking-only-in-total": (counts | {"total_tokens": 2000}, 0.018),
        "openai/absent": (None, None),
        "openai/zeros": (dict.fromkeys(counts, 0), None),
        "anthropic/absent": (None, None),
    }
    models = [(model, is_streamed) for model in cases for is_streamed in (False, True)]
    project.write_suite(
        candidates=[
            {"id": f"{model}-{is_streamed}", "model": model, "stream": is_streamed, "price": price}
            for model, is_streamed in models
        ]
    )
    provider.reply = lambda call: MockReply(
        "ok", usage=cases.get(("anthropic/" if "messages" in call.path else "openai/") + call.body["model"])[0]
    )
    result = project.run_live()
    assert [(trial["outcome"], trial["cost_usd"]) for trial in result.trials] == [
        ("pass", cases[model][1]) for model, _ in models
    ]
    assert result.trials[6]["usage"] == {
        "input": 1000,
        "output": 500,
        "cache_read": 800,
        "cache_write": 0,
        "reasoning": 400,
    }
    assert (result.summary["cost_usd"], result.summary["judge_cost_usd"]) == (None, 0)
    assert "Agent spend unknown" in result.stdout


def test_long_context_is_billed_at_higher_tier(project, provider):
    project.write_suite(candidates=[{"model": "anthropic/claude-sonnet-4-5", "price": None}])
    provider.reply = MockReply("ok", usage=(200_001, 0))
    assert project.run_live().trial["cost_usd"] == pytest.approx(200_001 * 6 / 1e6)


def test_max_cost_check_passes_only_for_known_cost_within_limit(project, provider):
    project.write_suite({**project.write_dataset(3), "expect": [{"max_cost_usd": 0.00002}]})
    provider.reply = lambda call: MockReply("ok", usage={"case 1": (10, 10), "case 2": (10, 11)}.get(call.prompt))
    assert [trial["checks"][0]["miss"] for trial in project.run_live().trials] == [None, "too_dear", "cost_unknown"]


def test_only_transient_errors_are_retried_up_to_retry_limit(project, provider):
    quota = {"error": {"type": "insufficient_quota", "code": "insufficient_quota"}}
    cases = {
        "server": (RawResponse(500, headers=IMMEDIATE_RETRY_HEADERS), 4, "outage"),
        "overloaded": (RawResponse(529, headers=IMMEDIATE_RETRY_HEADERS), 4, "outage"),
        "limited": (RawResponse(429, headers=IMMEDIATE_RETRY_HEADERS), 4, "rate_limited"),
        "dated": (RawResponse(503, headers={"retry-after": "Mon, 01 Jan 2300 00:00:00 GMT"}), 1, "outage"),
        "one-hour-delay": (RawResponse(429, headers={"retry-after": "3600"}), 1, "rate_limited"),
        "retry-disabled": (RawResponse(500, headers={"x-should-retry": "false"}), 1, "outage"),
        "quota": (RawResponse(429, quota, IMMEDIATE_RETRY_HEADERS), 1, "unqualified"),
        "key": (RawResponse(401), 1, "unqualified"),
        "model": (RawResponse(404), 1, "unqualified"),
        "moved": (RawResponse(307, headers={"location": f"{provider.url}/elsewhere"}), 1, "unqualified"),
        "request": (RawResponse(400), 1, "request_rejected"),
    }
    project.write_suite(candidates=[{"id": name, "model": f"openai/{name}"} for name in cases])
    provider.reply = lambda call: cases[call.body["model"]][0]
    result = project.run_live()
    requested_models = [call.body["model"] for call in provider.calls]
    actual = {
        trial["candidate"]: (requested_models.count(trial["candidate"]), trial["cause"]) for trial in result.trials
    }
    assert actual == {name: case[1:] for name, case in cases.items()}
    assert (result.exit_code, set(result.outcomes), result.summary["charged_usd"]) == (3, {"infra"}, 0)


def test_retry_after_is_honored_and_excluded_from_agent_timeout(project, provider):
    project.write_suite({"timeout": 2})
    provider.set_reply_sequence(RawResponse(429, headers={"retry-after": "3"}), "ok")
    assert project.run_live().outcomes == ["pass"]
    assert provider.calls[1].received_at - provider.calls[0].received_at >= 3


def test_malformed_reply_is_not_graded_and_its_content_is_discarded_on_retry(project, provider):
    chunk = {"choices": [{"index": 0, "delta": {"content": "stale "}}]}
    initial_events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 1, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "stale "}},
    ]
    malformed_replies = {
        "openai/in-band": build_sse_response(format_sse_events(chunk, {"error": {"type": "server_error"}})),
        "openai/disconnected": build_sse_response(format_sse_events(chunk), disconnect=True),
        "openai/ends-early": build_sse_response(format_sse_events(chunk) + "data: [DONE]\n\n"),
        "openai/page": RawResponse(200, "<html>", content_type="text/html"),
        "openai/no-choices": RawResponse(200, {"choices": []}),
        "anthropic/overloaded": build_sse_response(
            format_sse_events(*initial_events, {"type": "error", "error": {"type": "overloaded_error"}}, named=True)
        ),
        "anthropic/no-stop": build_sse_response(format_sse_events(*initial_events, named=True)),
    }
    project.write_suite(
        {"expect": [{"equals": "ok"}]},
        candidates=[{"id": name, "model": name, "stream": True} for name in malformed_replies],
    )
    first_replies = {name.split("/")[1]: reply for name, reply in malformed_replies.items()}
    provider.reply = lambda call: first_replies.pop(call.body["model"], "ok")
    result = project.run_live()
    assert [(trial["outcome"], trial["cost_usd"]) for trial in result.trials] == [("pass", None)] * len(
        malformed_replies
    )


def test_stream_without_done_event_or_usage_is_accepted(project, provider):
    project.write_suite(candidates=[{"stream": True, "price": {"input": 0, "output": 0}}])
    provider.reply = build_sse_response(
        ": keep-alive\r\n\r\n" + format_sse_events({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]})
    )
    trial = project.run_live().trial
    assert (trial["outcome"], trial["cost_usd"]) == ("pass", 0)


def test_requests_per_minute_limits_all_models_of_provider(project, provider):
    project.write("lanes/live.yaml", {"providers": {"openai": {"requests_per_minute": 120}}})
    project.write_suite(
        {**project.write_dataset(3), "timeout": 2},
        candidates=[{"id": name, "model": f"openai/{name}"} for name in "ab"],
    )
    assert project.run_live().outcomes == ["pass"] * 6
    intervals = [
        next_call.received_at - previous_call.received_at for previous_call, next_call in pairwise(provider.calls)
    ]
    assert sum(interval > 0.25 for interval in intervals) >= 4


@pytest.mark.parametrize(
    ("failure_reply", "cause"),
    [
        (RawResponse(503, headers=IMMEDIATE_RETRY_HEADERS), "outage"),
        (HANG, "provider_stalled"),
        (RawResponse(401), "unqualified"),
    ],
)
def test_circuit_breaker_opens_for_failing_provider_and_other_providers_finish(project, provider, failure_reply, cause):
    project.write_suite(
        project.write_dataset(200),
        candidates=[{"id": "failing", "timeout": 1}, {"id": "healthy", "model": "anthropic/healthy"}],
    )
    provider.reply = lambda call: "ok" if call.body["model"] == "healthy" else failure_reply
    result = project.run_live()
    assert {(trial["candidate"], trial["cause"]) for trial in result.trials} == {("failing", cause), ("healthy", None)}
    assert len({call.prompt for call in provider.calls if call.body["model"] != "healthy"}) < 50


def test_few_failing_prompts_do_not_open_circuit_breaker(project, provider):
    project.write_suite(project.write_dataset(100))
    provider.reply = lambda call: (
        RawResponse(500, headers=IMMEDIATE_RETRY_HEADERS) if call.prompt.endswith("0") else MockReply("ok", delay=0.5)
    )
    assert project.run_live("--concurrency", "90").outcomes.count("pass") == 90


def test_refused_connection_costs_nothing(project):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        project.write("lanes/live.yaml", "retries: 0")
        project.write_suite(candidates=[{"base_url": f"http://127.0.0.1:{unused_socket.getsockname()[1]}/v1"}])
        result = project.run_live()
    assert (result.trial["cause"], result.trial["cost_usd"], result.summary["charged_usd"]) == ("outage", 0, 0)


class TunnelHandler(socketserver.StreamRequestHandler):
    """An HTTPS proxy that connects only to the test's mock provider."""

    def handle(self):
        self.server.request_lines.append(self.rfile.readline().decode())
        while self.rfile.readline().strip():
            pass
        with socket.create_connection(("127.0.0.1", self.server.provider_port)) as upstream:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=self.copy_bytes, args=(upstream, self.connection), daemon=True).start()
            self.copy_bytes(self.connection, upstream)

    def copy_bytes(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


def test_proxy_and_certificate_variables_are_honored(project, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with (
        closing(MockProvider(context)) as tls_provider,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), TunnelHandler) as proxy,
    ):
        proxy.request_lines, proxy.provider_port = [], tls_provider.port
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        project.write("lanes/live.yaml", "retries: 0")
        project.write_suite(candidates=[{"base_url": tls_provider.url}])
        assert project.run_live().causes == ["outage"]
        env = {
            "SSL_CERT_FILE": str(tmp_path / "authority.pem"),
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_address[1]}",
        }
        assert project.run_live(env=env | {"NO_PROXY": "example.test,127.0.0.0/8"}).outcomes == ["pass"]
        assert proxy.request_lines == []
        assert project.run_live(env=env).outcomes == ["pass"]
        assert proxy.request_lines == [f"CONNECT 127.0.0.1:{tls_provider.port} HTTP/1.1\r\n"]
        assert [call.headers["authorization"] for call in tls_provider.calls] == [f"Bearer {API_KEY}"] * 2
        proxy.shutdown()
