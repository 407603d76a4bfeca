"""Provider errors and their retry policy."""

import math
import random
import re
import time
from collections.abc import Mapping
lazy from email.utils import mktime_tz, parsedate_tz

from evallanes.gateway.attribution import classify_response, is_account_error
from evallanes.gateway.types import TrialError
from evallanes.results.causes import Cause

MAX_RETRY_AFTER_SECONDS = 120


class ProviderError(TrialError):
    """The failure of one try."""

    is_retryable = True
    retry_after: float | None = None
    is_account_error = False
    """Whether every other call would fail in the same way."""

    def compute_delay(self, retry_count: int) -> float:
        """Return the seconds to wait before the next try, after `retry_count` retries."""
        if self.retry_after is not None:
            return self.retry_after
        return min(8.0, 0.5 * 2.0**retry_count) * (1 - 0.25 * random.random())


def build_status_error(status: int, headers: Mapping[str, str], body: str) -> ProviderError:
    """Return the error for a response with `status`, `headers` and `body`."""
    cause = classify_response(status, body)
    is_permanent = cause is Cause.ACCESS_DENIED and is_account_error(status, body)
    is_transient = cause in (Cause.RATE_LIMITED, Cause.OUTAGE)
    error = ProviderError(cause, body, http_status=status)
    error.is_account_error = is_permanent
    error.retry_after = _parse_retry_after(headers, body)
    error.is_retryable = {"true": not is_permanent, "false": False}.get(headers.get("x-should-retry", ""), is_transient)
    if (error.retry_after or 0) > MAX_RETRY_AFTER_SECONDS:
        error.is_retryable = False
    return error


def _parse_retry_after(headers: Mapping[str, str], body: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date and date[0] < 10_000 else math.nan
        if seconds >= 0:
            return seconds
    # Gemini sends no header, and rounds its delay down.
    delay = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', body)
    return float(delay[1]) + 1 if delay else None
