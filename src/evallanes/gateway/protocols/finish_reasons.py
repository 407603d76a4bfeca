"""Classifies finish reasons. One table serves all protocols, since proxies mix their values."""

from typing import Any

from evallanes.gateway.protocols.types import FinishReason, InBandError, Json

_COMPLETE = (
    *("stop", "tool_calls", "function_call"),  # OpenAI, vLLM, Ollama, Mistral, Gemini, OpenRouter, DeepSeek
    *("end_turn", "stop_sequence", "tool_use"),  # Anthropic, Bedrock
    *("eos", "eos_token"),  # Together, Text Generation Inference
    *("complete", "tool_call"),  # Cohere, OpenTelemetry
    "completed",  # Responses
)
_LIMIT_REACHED = (
    *("length", "model_length", "max_tokens", "model_context_window_exceeded", "pause_turn", "compaction"),
    *("max_output_tokens", "max_messages", "reasoning_deadline_exceeded"),
)
# The server stopped the reply because of the model's own output, so the trial is scored.
_INVALID_OUTPUT = ("repetition", "schema_enforcement_failed")
_FILTERED = (
    *("content_filter", "refusal", "content_filtered", "guardrail_intervened"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii", "language", "escalation"),  # Gemini
    *("image_safety", "image_prohibited_content", "image_recitation", "model_armor"),
)
_FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(_COMPLETE, "stop"),
    **dict.fromkeys((*_LIMIT_REACHED, *_INVALID_OUTPUT), "truncated"),
    **dict.fromkeys(_FILTERED, "refused"),
}
# In order of precedence: next to `finish_reason`, vLLM's `stop_reason` is the stop string that matched.
_LOGGED_REASON_KEYS = (
    *("finish_reason", "finishReason", "gen_ai.response.finish_reasons", "llm.finish_reason"),
    *("stop_reason", "stopReason", "done_reason"),
)
_LOGGED_RESPONSE_KEYS = (
    *("response", "response_body", "reply", "completion", "result", "body", "output", "gen_ai.output.messages"),
    *("choices", "candidates", "message", "attributes", "metadata", "response_metadata", "data", "payload"),
)
_EMPTY_CELLS = frozenset({"", "-", "n/a", "na", "null", "none", "nan"})


class UnknownFinishReasonError(ValueError):
    """A finish reason that does not indicate a complete, truncated or refused reply."""

    def __init__(self, reason: object) -> None:
        super().__init__(f"the finish reason {reason!r} does not indicate a complete reply")


def classify_finish_reason(reason: object) -> FinishReason:
    """Classify `reason`. Raises `UnknownFinishReasonError` for one such as "abort" or None."""
    if finish := _find_finish_reason(reason):
        return finish
    if "malformed_function_call" in str(reason).lower():  # Gemini; other servers report this as an error.
        raise InBandError({"code": reason})
    raise UnknownFinishReasonError(reason)


def get_response_finish_reason(response: Json) -> Any:
    """Return the `status` of the Responses body `response`, or the reason for an "incomplete" one."""
    status = response.get("status") or "completed"
    details = response.get("incomplete_details")
    return details.get("reason") or status if status == "incomplete" and isinstance(details, dict) else status


def has_unknown_finish_reason(record: Any) -> bool:
    """Return whether the log `record` names an unknown finish reason. Many logs name none, which is not an error."""
    if isinstance(record, list):
        return any(map(has_unknown_finish_reason, record))
    if not isinstance(record, dict):
        return False
    if record.get("object") == "response":
        return not _find_finish_reason(get_response_finish_reason(record))
    if value := next(filter(None, map(record.get, _LOGGED_REASON_KEYS)), None):
        reasons = value if isinstance(value, list) else [value]
        return not all(_find_finish_reason(reason) or str(reason).lower() in _EMPTY_CELLS for reason in reasons)
    return any(has_unknown_finish_reason(record[key]) for key in _LOGGED_RESPONSE_KEYS if key in record)


def _find_finish_reason(reason: object) -> FinishReason | None:
    # Gemini appends a cause, as in "content_filter: SAFETY". The Vercel AI SDK logs "tool-calls".
    return _FINISH_REASONS.get(str(reason).partition(":")[0].lower().replace("-", "_"))
