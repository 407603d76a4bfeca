"""Attributes errors: to the candidate (FAIL), or to the configuration or the provider (INFRA)."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from evallanes.results.causes import Cause

# These come with 400 or 429: no credit or a spending limit at OpenAI, the same at Anthropic, and a bad key at Gemini.
_ACCOUNT_ERRORS = (
    *("insufficient_quota", "credit_balance_exhausted", "_spend_limit_exceeded", "_usage_limit_exceeded"),
    *("billing_error", "credit balance is too low", "_spend_limit_reached", "API usage limits", "organization_on_hold"),
    *("API key not valid", "API_KEY_INVALID", "Please pass a valid API key"),
)
# The patterns are compiled on first use, since most runs have no provider error.
# The server could not parse what the model generated. Groq sends 400; Ollama and llama.cpp send 500.
_MODEL_OUTPUT_ERROR = (
    r"(?i)tool_use_failed|json_validate_failed|output_parse_failed|failed_generation"
    r"|malformed_(function_call|tool_use|model_output)"
    r"|error parsing tool call|failed to parse tool call|invalid tool call arguments|model produced invalid"
)
# OpenRouter's moderation sends 403; the others send 400.
_CONTENT_FILTER_ERROR = (
    r"(?i)content_filter(?!_error)|content filtering|content[_ ](management )?policy|usage policy|(cyber|bio)_policy"
    r"|invalid_prompt|flagged_input|was flagged|prohibited_content|data_?inspection_?failed|content exists risk"
)
# llama.cpp has sent this with 500.
_CONTEXT_OVERFLOW_ERROR = (
    r"(?i)context[_ ](length|window|limit)|maximum context|exceed\w* (the available )?context.size"
    r"|context size has been exceeded|(prompt|input) is too long|input token count.{0,40}exceeds"
)
# No request can succeed with this model, account or server, although the status is 400 or 413.
_CONFIGURATION_ERROR = (
    r"(?i)model_not_found|model_decommissioned|(invalid|unknown)[_ ]model|not a valid model|model identifier is invalid"
    r"|model.{0,80}(does not exist|not exist|not found)|does not support (tools|chat|thinking)|enable-auto-tool-choice"
    r"|--jinja|must be verified|location is not supported|data_residency_mismatch|rate_limit_exceeded"
    r"|on-demand throughput|doesn.t support tool use"
)
_REJECTED_INPUT_CODE = r"image|_policy|data_residency_mismatch"
_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "BadRequestError": 400,
    "INVALID_ARGUMENT": 400,
    "invalid_api_key": 401,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
GATEWAY_PARAMETERS = frozenset(
    {"max_tokens", "max_completion_tokens", "max_output_tokens", "service_tier", "stream_options"}
    | {"maxTokens", "maxOutputTokens", "num_predict"}
)
"""The gateway adds these to a request that does not set them."""
_SLOW_CALL_FRACTION = 0.1


def classify_response(status: int, body: str) -> Cause:
    """Return the cause of an error with `status` and `body`. `attribute_rejection` later refines `REQUEST_REJECTED`."""
    if status not in (401, 402, 429) and _is_content_error(status, body):
        return Cause.REQUEST_REJECTED
    if is_account_error(status, body):
        return Cause.ACCESS_DENIED
    if status in (402, 429):
        return Cause.RATE_LIMITED
    if status in (408, 409, 424) or status >= 500:
        return Cause.OUTAGE
    return Cause.ACCESS_DENIED if status in (403, 404, 405, 407) or status < 400 else Cause.REQUEST_REJECTED


def _is_content_error(status: int, body: str) -> bool:
    """Whether `body` names the request's or the reply's content. A 502 or 503 page may mention a policy by chance."""
    if re.search(_MODEL_OUTPUT_ERROR, body):
        return True
    return status in (400, 403, 500) and bool(
        re.search(_CONTENT_FILTER_ERROR, body) or re.search(_CONTEXT_OVERFLOW_ERROR, body)
    )


def is_account_error(status: int, body: str) -> bool:
    """Return whether `status` and `body` mean that every other call with this key would fail in the same way."""
    # OpenRouter answers 402 while the calls in flight have reserved all the credit.
    is_unauthorized = status == 401 or (status == 402 and "in_flight_budget" not in body)
    return is_unauthorized or any(marker in body for marker in _ACCOUNT_ERRORS)


def infer_http_status(error: Any) -> int:
    """Return the HTTP status that `error`, sent in-band after HTTP 200, would have had."""
    if not isinstance(error, dict):
        return 500
    for label in map(error.get, ("code", "status_code", "status", "type")):
        if re.fullmatch(r"[45][0-9][0-9]", label := str(label)):
            return int(label)
        if label in _STATUS_BY_ERROR_TYPE:
            return _STATUS_BY_ERROR_TYPE[label]
        if re.search(_REJECTED_INPUT_CODE, label):
            return 400
    return 500


def attribute_rejection(
    body: str, *, is_agent_request: bool, has_model_output: bool, configured_parameters: Collection[str]
) -> Cause:
    """Return the cause of a trial whose last request was rejected with `body`.

    `is_agent_request` is false for the built-in agent, whose first request has only configuration and the scenario.
    `has_model_output` is true once the provider has accepted that configuration and replied.
    `configured_parameters` are the request fields that evallanes set, and not the agent.
    """
    if re.search(_MODEL_OUTPUT_ERROR, body):
        return Cause.INVALID_OUTPUT
    if re.search(_CONTENT_FILTER_ERROR, body):
        return Cause.REFUSED
    if re.search(_CONFIGURATION_ERROR, body):
        return Cause.REQUEST_REJECTED
    if has_model_output:
        return Cause.INVALID_REQUEST
    # An overflow message quotes max_tokens as one term of its sum.
    names_parameter = not re.search(_CONTEXT_OVERFLOW_ERROR, body) and any(
        re.search(rf"\b{re.escape(name)}\b", body) for name in configured_parameters
    )
    return Cause.INVALID_REQUEST if is_agent_request and not names_parameter else Cause.REQUEST_REJECTED


def attribute_timeout(provider_waits: Iterable[tuple[float, float]], timeout: float) -> Cause:
    """Return the cause of a trial that reached `timeout`, given the (start, end) of each wait for the provider.

    The provider caused it if slow calls took over half of the time. Many fast calls are the agent's own loop.
    """
    slow_seconds, covered_until = 0.0, float("-inf")
    for start, end in sorted(provider_waits):
        if end - start > timeout * _SLOW_CALL_FRACTION and end > covered_until:
            slow_seconds += end - max(start, covered_until)
            covered_until = end
    return Cause.PROVIDER_STALLED if slow_seconds > timeout / 2 else Cause.TIMEOUT
