"""A CPU time limit for user-supplied templates and schemas, usable in any thread."""

import time


class Deadline:
    """Expires after `seconds` of the current thread's CPU time, so it is independent of machine load."""

    __slots__ = ("_end", "_seconds")

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end: float | None = None

    def raise_if_expired(self) -> None:
        """Raise `TimeoutError` if expired. Timing starts at the first call, so work without checks reads no clock."""
        if self._end is None:
            self._end = time.thread_time() + self._seconds
        elif time.thread_time() > self._end:
            raise TimeoutError
