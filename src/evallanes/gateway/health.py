"""The rate limiter and circuit breaker for a provider's endpoint."""

import asyncio
import time

from evallanes.gateway.types import TrialError

FAILURES_TO_STOP_RETRYING = 3
FAILURES_TO_OPEN_CIRCUIT = 8


class RateLimiter:
    """Spaces requests evenly, so that the limit is met in any window that the provider may use."""

    def __init__(self, requests_per_minute: float) -> None:
        self._interval_seconds = 60 / requests_per_minute
        self._next_request_time = 0.0
        self._lock = asyncio.Lock()

    async def acquire(self, circuit_breaker: CircuitBreaker) -> None:
        """Wait until the next request may be sent. Raises `TrialError` if `circuit_breaker` is open."""
        async with self._lock:
            circuit_breaker.raise_if_open()
            await asyncio.sleep(max(0.0, self._next_request_time - time.monotonic()))
            self._next_request_time = time.monotonic() + self._interval_seconds


class CircuitBreaker:
    """Counts consecutive calls that failed after their retries. Any reply resets the count."""

    def __init__(self) -> None:
        self.open_error: TrialError | None = None
        self.is_enabled = True
        self._failure_count = 0
        self._last_error: TrialError | None = None
        self._in_flight_count = 0
        self._call_ended = asyncio.Event()

    @property
    def allows_retries(self) -> bool:
        """Whether a failed try may be retried."""
        return self._failure_count < FAILURES_TO_STOP_RETRYING and not self.open_error

    def raise_if_open(self) -> None:
        """Raise a copy of `open_error` if the circuit is open."""
        if self.open_error:
            raise TrialError(self.open_error.cause, self.open_error.detail, http_status=self.open_error.http_status)

    async def begin_call(self) -> None:
        """Register a call. Raises `TrialError` if the circuit is open."""
        # Fast failures of a few prompts can arrive before slow replies, so the calls in flight are awaited first.
        while self.is_enabled and self._failure_count >= FAILURES_TO_OPEN_CIRCUIT and not self.open_error:
            if not self._in_flight_count:
                self.open_error = self._last_error
                break
            self._call_ended.clear()
            await self._call_ended.wait()
        self.raise_if_open()
        self._in_flight_count += 1

    def end_call(self) -> None:
        """Unregister a call that `begin_call` registered."""
        self._in_flight_count -= 1
        self._call_ended.set()

    def record_success(self) -> None:
        """Reset the failure count."""
        self._failure_count = 0

    def record_failure(self, error: TrialError, *, is_permanent: bool = False) -> None:
        """Count a call that failed with `error`. If `is_permanent`, open the circuit immediately."""
        self._failure_count += 1
        self._last_error = error
        if is_permanent:
            self.open_error = error
