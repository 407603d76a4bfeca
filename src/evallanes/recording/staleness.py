"""The errors for a recording that is stale although no request differs: changed settings and omitted calls."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from evallanes.gateway.http_types import HostError
from evallanes.gateway.types import TrialError
from evallanes.recording.context import RecordingContext
from evallanes.recording.types import HTTP_PROTOCOL, TOOL_PROTOCOLS, RecordedCall, Recording, list_strings
from evallanes.results.causes import Cause
from evallanes.results.trial import RecordingMismatch
lazy from evallanes.recording.recorded_stream import list_stream_texts


def build_stale_error(mismatch: RecordingMismatch, detail: str) -> TrialError:
    """Return the error for `mismatch`, with the private `detail`."""
    return TrialError(Cause.RECORDING_STALE, detail, mismatch=mismatch)


def check_setup(context: RecordingContext, recording: Recording, is_equivalent: Callable[[Any, Any], bool]) -> None:
    """Raise `TrialError` if `recording` was made with other settings than those in `context`."""
    masks, setup = context.masks, context.setup
    for key in sorted(setup.keys() | recording.setup.keys(), key=lambda key: (key != "model", key)):
        old, new = recording.setup.get(key), setup.get(key)
        if key == "attachments" and old != new:
            raise build_stale_error(RecordingMismatch(1, "attachments"), "the scenario's attachments changed")
        if old != new and not is_equivalent(old, new):
            raise build_stale_error(
                RecordingMismatch(1, "model" if key == "model" else "settings"), f"the candidate's {key} changed"
            )
    if masks.redaction_digest and masks.redaction_digest != recording.redaction:
        texts = set(list_strings([[call.request, call.reply, call.rejected] for call in recording.calls]))
        texts.update(recording.answers or ())
        texts.update(text for call in recording.calls if call.stream for text in list_stream_texts(call))
        if any(map(masks.has_redacted_text, texts)):
            raise build_stale_error(
                RecordingMismatch(1, "settings"), "the recording contains text that `redact` now matches"
            )


def build_omission_error(
    missing_calls: list[RecordedCall], request_count: int, function_call_count: int, http_request_count: int
) -> TrialError | None:
    """Return the error for any `missing_calls`. The counts are of the calls that the agent did make."""
    if not missing_calls:
        return None
    if any(call.protocol not in TOOL_PROTOCOLS for call in missing_calls):
        return build_stale_error(
            RecordingMismatch(request_count + 1, "number of requests"), "the agent ended before this request"
        )
    request = missing_calls[0].request
    if missing_calls[0].protocol == HTTP_PROTOCOL:
        url, mismatch = str(request.get("url")), RecordingMismatch(http_request_count + 1, "HTTP request")
        detail = f"the agent no longer sends {request.get('method')} {url}"
        return HostError(Cause.RECORDING_STALE, detail, urlsplit(url).hostname or "", mismatch)
    detail = f"the agent no longer calls {request.get('name')}"
    return build_stale_error(RecordingMismatch(function_call_count + 1, "function call"), detail)
