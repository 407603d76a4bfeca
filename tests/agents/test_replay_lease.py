"""The number of workers that a replay starts."""

import asyncio
import os
from types import SimpleNamespace

from evallanes.agents.pool import replay_lease


def test_slow_import_starts_no_more_workers_but_slow_trials_do(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(replay_lease, "_MAX_WAIT_SECONDS", 0)
    state, factory = replay_lease.ReuseState(), SimpleNamespace(idle_workers=[], loading_count=1)

    async def lease_worker():
        await state.wait_for_capacity(factory)
        state.leased_count += 1

    async def lease_workers():
        leases = asyncio.gather(*(lease_worker() for _ in range(16)))
        for _ in range(100):
            await asyncio.sleep(0)
        assert state.leased_count == 3
        factory.loading_count = 0
        await leases
        assert state.leased_count == 16

    asyncio.run(lease_workers())
