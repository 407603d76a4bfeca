"""OTLP span export, tested against a mock collector on loopback."""

import socket

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from support.collector import serve_mock_collector
from support.project import API_KEY
from support.provider import MockReply

ENDPOINT_VARIABLE = "EVALLANES_OTLP_ENDPOINT"
SCRIPT = {"script": [{"say": "ok"}]}


@pytest.fixture
def collector():
    with serve_mock_collector() as server:
        yield server


def get_spans(collector):
    batches = [ExportTraceServiceRequest.FromString(body) for _, _, body in collector.requests]
    return [span for batch in batches for resource in batch.resource_spans for span in resource.scope_spans[0].spans]


def get_attributes(span_or_event):
    return {
        attribute.key: getattr(attribute.value, attribute.value.WhichOneof("value"))
        for attribute in span_or_event.attributes
    }


def test_spans_follow_semantic_conventions_and_contain_no_private_data(project, provider, collector):
    calls = [("look", {"at": "CANARY-argument"}), ("CANARY-invented-tool", {})]
    provider.set_reply_sequence(
        MockReply("CANARY-text", calls, reasoning="CANARY-reasoning"), MockReply("CANARY-answer")
    )
    tool = {"name": "look", "description": "CANARY-description", "parameters": {"at": "string"}, "returns": "CANARY"}
    project.write_suite(
        {"prompt": "CANARY-prompt", "tools": [tool], "expect": [{"equals": "CANARY-expected"}]},
        candidates=[{"system": "CANARY-system"}],
        publish=["answers"],
    )
    result = project.run_live(env={ENDPOINT_VARIABLE: collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=evals"})
    assert result.causes == ["check_failed"], result.output
    assert {(path, headers["x-team"]) for path, headers, _ in collector.requests} == {("/v1/traces", "evals")}
    exported_bytes = b"".join(body for _, _, body in collector.requests)
    assert not [secret for secret in (b"CANARY", API_KEY.encode(), b"call_0") if secret in exported_bytes]

    *children, root = spans = get_spans(collector)
    names = ["chat gpt-test", "chat gpt-test", "execute_tool", "execute_tool look", "invoke_agent model"]
    assert sorted(span.name for span in spans) == names
    for child in children:
        assert (child.trace_id, child.parent_span_id) == (root.trace_id, root.span_id)
        assert root.start_time_unix_nano <= child.start_time_unix_nano <= child.end_time_unix_nano
        assert child.end_time_unix_nano <= root.end_time_unix_nano
    assert get_attributes(root).items() >= {
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.usage.input_tokens", 20),
        ("gen_ai.usage.output_tokens", 10),
        ("error.type", "check_failed"),
        ("evallanes.trace.sha256", result.trial["trace"]["sha256"]),
    }
    assert get_attributes(root.events[-1])["gen_ai.evaluation.score.label"] == "fail"
    used_keys = {
        key
        for span_or_event in (*spans, *root.events)
        for key in get_attributes(span_or_event)
        if key.startswith("gen_ai.")
    }
    assert used_keys <= {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


def test_otel_variables_alone_do_not_enable_export(project, collector):
    project.write_suite(SCRIPT)
    names = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    assert project.run(env=dict.fromkeys(names, collector.url) | {"OTEL_TRACES_EXPORTER": "otlp"}).exit_code == 0
    assert not collector.requests


@pytest.mark.parametrize("is_listening", [False, True], ids=["connection_refused", "no_response"])
def test_unavailable_collector_does_not_fail_or_block_run(project, is_listening):
    project.write_suite(SCRIPT)
    with socket.socket() as collector_socket:
        collector_socket.bind(("127.0.0.1", 0))
        if is_listening:
            collector_socket.listen()
        endpoint = f"http://user:CANARY@127.0.0.1:{collector_socket.getsockname()[1]}"
        result = project.run(env={ENDPOINT_VARIABLE: endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"})
    assert result.exit_code == 0
    assert "2 of 2 spans did not reach the collector" in result.output
    assert "CANARY" not in result.output


def test_invalid_endpoint_is_rejected_before_run(project, provider):
    project.write_suite()
    result = project.run_live(env={ENDPOINT_VARIABLE: "collector"})
    assert (result.exit_code, provider.calls) == (2, [])
    assert f"{ENDPOINT_VARIABLE}: this is not a plain HTTP URL" in result.output
