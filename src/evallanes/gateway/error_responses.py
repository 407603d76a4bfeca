"""Converts a `TrialError` to the HTTP response that the agent's SDK receives."""

from contextlib import suppress

from pydantic_core import from_json

from evallanes.gateway.protocols.types import MALFORMED_ERRORS
from evallanes.gateway.types import (
    Request,
    Response,
    TrialError,
)
from evallanes.results.causes import Cause

# No SDK retries a 402, so it is the status whenever a retry cannot help.
_STATUS_BY_CAUSE = {Cause.OUTAGE: 502, Cause.RATE_LIMITED: 429}
_BAD_REQUEST_CAUSES = (Cause.REQUEST_REJECTED, Cause.UNBOUNDED_REQUEST)
NO_RETRY_HEADERS = {"x-should-retry": "false"}


def build_trial_error_response(request: Request, error: TrialError, *, is_repeated: bool) -> Response:
    """Return the response to `request` for `error`. `is_repeated` is whether the agent already received one."""
    if error.cause is Cause.REQUEST_REJECTED and error.http_status:
        # Agents read the provider's own error, to drop a beta feature or to shorten their history.
        with suppress(*MALFORMED_ERRORS):
            if (body := from_json(error.detail))["error"]:
                return Response(error.http_status, body, headers=NO_RETRY_HEADERS)
    # The gateway has retried already. An agent that ignores the header gets a 402 the next time.
    if error.cause in _BAD_REQUEST_CAUSES:
        status = 400
    else:
        status = 402 if is_repeated else _STATUS_BY_CAUSE.get(error.cause, 402)
    message = f"evallanes: {error.cause.agent_message}. {error.detail}".strip()
    return Response(status, request.protocol.write_error(error.cause, message), headers=NO_RETRY_HEADERS)
