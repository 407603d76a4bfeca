"""A timeout for an agent or a judge that excludes the gateway's own waits."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from evallanes.gateway.types import UsageMeter

_MIN_RECHECK_SECONDS = 0.02


class ActiveTimeout:
    """Cancels its block after `timeout_seconds`, calls `on_timeout`, and suppresses the `TimeoutError`.

    The time that `usage_meter` excludes does not count.
    """

    def __init__(
        self, usage_meter: UsageMeter, timeout_seconds: float, on_timeout: Callable[[float], None] | None = None
    ) -> None:
        self._usage_meter = usage_meter
        self._timeout_seconds = timeout_seconds
        self._on_timeout = on_timeout
        self._started_at = time.monotonic()
        self._timeout = asyncio.timeout(None)

    def get_elapsed_seconds(self) -> float:
        """Return the time since construction, without the excluded time."""
        return max(0.0, time.monotonic() - self._started_at - self._usage_meter.get_excluded_seconds())

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._timer = asyncio.get_running_loop().call_later(self._timeout_seconds, self._check_deadline)

    async def __aexit__(self, *exception_info: Any) -> bool:
        self._timer.cancel()
        try:
            await self._timeout.__aexit__(*exception_info)
        except TimeoutError:
            return True
        return False

    def _check_deadline(self) -> None:
        loop = asyncio.get_running_loop()
        if (remaining_seconds := self._timeout_seconds - self.get_elapsed_seconds()) > 0:
            self._timer = loop.call_later(max(remaining_seconds, _MIN_RECHECK_SECONDS), self._check_deadline)
        else:
            if self._on_timeout:
                self._on_timeout(self._timeout_seconds)
            self._timeout.reschedule(loop.time())
