"""Process reuse in a replay. A result from a reused process counts only if it reproduces its recording."""

import asyncio
import math
import os
from contextvars import ContextVar
from dataclasses import dataclass

from evallanes.agents.pool.worker_factory import Worker, WorkerFactory
from evallanes.results.events import Observation
lazy from evallanes.recording.replay_source import ReplaySource

# A trial that takes longer than this is assumed to spend the rest waiting, and so to leave a CPU to other workers.
_CPU_BOUND_TRIAL_SECONDS = 0.04
_MAX_WAIT_SECONDS = 1


@dataclass(slots=True)
class ReplayLease:
    """One attempt's use of a worker, which is verified after the attempt. The session fills in the last fields."""

    accepts_reused_worker: bool
    factory: WorkerFactory | None = None
    source: ReplaySource | None = None
    observation: Observation | None = None
    is_reused: bool = False
    idle_worker: Worker | None = None
    """Set if the worker can serve another trial, provided that this one is verified."""
    seconds: float = math.inf


current_lease: ContextVar[ReplayLease | None] = ContextVar("current_lease", default=None)
"""The lease of the attempt that this task runs. None if the attempt cannot be run again, and so is never verified."""


class ReuseState:
    """Whether one factory's workers are reused, and how many of them are worth starting."""

    def __init__(self) -> None:
        self.is_enabled = True
        self.leased_count = 0
        self._min_trial_seconds = math.inf
        self._min_worker_limit = 0
        self._queue_lock = asyncio.Lock()
        self._released = asyncio.Event()

    async def wait_for_capacity(self, factory: WorkerFactory) -> None:
        """Wait until `factory` has an idle worker, or a new one, whose first trial is slow, would have a free CPU."""
        async with self._queue_lock:
            while self.is_enabled and not factory.idle_workers and self.leased_count >= self._get_worker_limit():
                self._released.clear()
                was_loading = factory.loading_count
                try:
                    async with asyncio.timeout(_MAX_WAIT_SECONDS):
                        await self._released.wait()
                except TimeoutError:
                    # A slow import uses a CPU, whereas a slow trial is assumed to wait.
                    if not (was_loading or factory.loading_count):
                        self._min_worker_limit = 2 * self.leased_count

    def release_lease(self, trial_seconds: float) -> None:
        """Count the end of a lease whose trial took `trial_seconds`, which is infinite if the worker was new."""
        self.leased_count -= 1
        self._min_trial_seconds = min(self._min_trial_seconds, trial_seconds)
        if math.isfinite(trial_seconds):
            self._min_worker_limit = 0
        self._released.set()

    def _get_worker_limit(self) -> int:
        seconds = self._min_trial_seconds if math.isfinite(self._min_trial_seconds) else 0
        workers_per_cpu = max(1, math.ceil(seconds / _CPU_BOUND_TRIAL_SECONDS))
        return max(self._min_worker_limit, (os.process_cpu_count() or 1) * workers_per_cpu + 1)
