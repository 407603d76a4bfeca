"""Errors that the candidate caused are FAIL, and those of the configuration or the provider are INFRA."""

import json

import pytest
from gateway.test_error_attribution import AGENT_SOURCE, PYTHON_CANDIDATE, build_scenarios, get_field_by_scenario
from support.provider import MockReply, RawResponse, build_sse_response, format_sse_events

from evallanes.gateway.attribution import attribute_rejection, attribute_timeout, classify_response, infer_http_status
from evallanes.results.causes import Cause


def build_error(message, code=None):
    return {"error": {"message": message, "type": "invalid_request_error", "code": code}}


TOOL_USE_FAILED = build_error("Failed to call a function.", "tool_use_failed")
OVERFLOW = build_error("input length and `max_tokens` exceed context limit")


@pytest.mark.parametrize(
    ("status", "message", "first_builtin_request", "first_agent_request", "later_request"),
    [
        (400, "messages with role 'tool' must follow 'tool_calls'", "request_rejected", *["invalid_request"] * 2),
        (400, "Invalid schema for function 'refund'", "request_rejected", *["invalid_request"] * 2),
        (400, "input length and `max_tokens` exceed context limit", "request_rejected", *["invalid_request"] * 2),
        (500, "the request exceeds the available context size", "request_rejected", *["invalid_request"] * 2),
        (413, "request_too_large", "request_rejected", *["invalid_request"] * 2),
        (422, "Input should be a valid string", "request_rejected", *["invalid_request"] * 2),
        (400, "Unsupported parameter: 'max_tokens'", *["request_rejected"] * 2, "invalid_request"),
        (400, "tool_use_failed: insufficient_quota was generated", *["invalid_output"] * 3),
        (500, "error parsing tool call: raw='{'", *["invalid_output"] * 3),
        (500, "Failed to parse tool call arguments as JSON", *["invalid_output"] * 3),
        (400, "Output blocked by content filtering policy", *["refused"] * 3),
        (400, "content_filter", *["refused"] * 3),
        (403, "flagged_input", *["refused"] * 3),
        (400, "x is not a valid model ID", *["request_rejected"] * 3),
        (400, "gemma does not support tools", *["request_rejected"] * 3),
        (413, "rate_limit_exceeded", *["request_rejected"] * 3),
        (400, "Your credit balance is too low", *["unqualified"] * 3),
        (403, "Forbidden", *["unqualified"] * 3),
        (429, "See our usage policy", *["rate_limited"] * 3),
        (503, "See our usage policy", *["outage"] * 3),
    ],
)
def test_error_response_is_attributed_by_status_message_and_request_origin(
    status, message, first_builtin_request, first_agent_request, later_request
):
    body, causes = json.dumps(build_error(message)), []
    for is_agent_request, has_model_output in ((False, False), (True, False), (False, True)):
        if (cause := classify_response(status, body)) is Cause.REQUEST_REJECTED:
            cause = attribute_rejection(
                body,
                is_agent_request=is_agent_request,
                has_model_output=has_model_output,
                configured_parameters=["max_tokens"],
            )
        causes.append(cause)
    assert causes == [first_builtin_request, first_agent_request, later_request]


def test_http_status_is_inferred_from_in_band_error():
    errors = [{"code": "400"}, {"status_code": 422}, {"type": "BadRequestError"}, {"type": "overloaded_error"}, "text"]
    assert list(map(infer_http_status, errors)) == [400, 422, 400, 500, 500]


@pytest.mark.parametrize(
    ("provider_waits", "expected"),
    [
        ([(0, 100)], "provider_stalled"),
        ([(0, 30), (31, 61), (62, 92), (93, 100)], "provider_stalled"),
        ([(0, 90)], "provider_stalled"),
        ([(0, 20)], "timeout"),
        ([(0, 20)] * 10, "timeout"),
        ([(second, second + 1) for second in range(100)], "timeout"),
    ],
    ids=["stall", "slow-calls", "slow-then-idle", "agent-hangs", "parallel-calls", "agent-loops"],
)
def test_timeout_is_attributed_by_provider_wait_intervals(provider_waits, expected):
    assert attribute_timeout(provider_waits, 100) == expected


def test_rejection_of_model_output_fails_threshold_and_replays(project, provider):
    def select_reply(call):
        if call.prompt == "resent":
            return (
                RawResponse(400, build_error("Invalid JSON in arguments"))
                if call.turn
                else MockReply(calls=[("look", "{")])
            )
        return {
            "in-band": build_sse_response(format_sse_events(TOOL_USE_FAILED)),
            "long-prompt": RawResponse(400, OVERFLOW),
        }.get(call.prompt, "ok")

    provider.reply = select_reply
    project.write("lanes/live.yaml", {"min_pass_rate": 1, "min_scored": 0.5})
    scenarios = [{"id": name, "prompt": name, "tools": [{"name": "look"}]} for name in ("good", "resent", "in-band")]
    project.write_suite(*scenarios, *build_scenarios(long_prompt="long-prompt"), candidates=[{"stream": True}])
    expected = [None, "invalid_request", "invalid_output"]
    result = project.run_live()
    assert (result.exit_code, result.causes, len(provider.calls)) == (1, [*expected, "request_rejected"], 5)
    project.run("--record")
    assert project.run().causes == [*expected, "recording_missing"]


def test_invalid_agent_request_is_scored_but_invalid_params_and_slow_provider_are_not(project, provider):
    replies = {
        "schema": RawResponse(400, build_error("Invalid schema for function 'refund'")),
        "params": RawResponse(400, build_error("Unsupported value: 'temperature' does not support 0.2")),
        "slow": MockReply("ok", delay=0.8),
    }
    provider.reply = lambda call: replies[call.prompt]
    project.write("agent.py", AGENT_SOURCE)
    scenarios = build_scenarios(schema="try_post('schema')", params="post('params')")
    scenarios.append({"id": "slow", "prompt": "[post('slow') for _ in range(9)]", "timeout": 2})
    project.write_suite(*scenarios, candidates=[PYTHON_CANDIDATE | {"params": {"temperature": 0.2}}])
    expected = {"schema": "invalid_request", "params": "request_rejected", "slow": "provider_stalled"}
    assert get_field_by_scenario(project.run_live()) == expected
