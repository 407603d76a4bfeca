"""Loads an agent before its run has started, when no call can be paid for or replayed."""

import asyncio
from collections.abc import Awaitable, Callable

from evallanes.agents.pool.request_probe import ProbeSource
from evallanes.agents.pool.worker_factory import ImportDeferredError, WorkerFactory
from evallanes.config.suite import Scenario
from evallanes.gateway.channel import Channel
from evallanes.trace.sidecar import TraceManager
lazy from evallanes.gateway.tokens import TrialToken

MAX_PAUSE_SECONDS = 1.0
"""A pause counts against the timeout of the agent's HTTP client, which is 5 s by default in httpx."""


class _RequestGate:
    """Delays HTTP requests until `opened` is set."""

    def __init__(self) -> None:
        self.first_request: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.opened = asyncio.Event()
        self._connection_checks: list[Callable[[], bool]] = []

    @property
    def has_abandoned_request(self) -> bool:
        """Whether a client has closed the connection of a delayed request."""
        return not all(is_connected() for is_connected in self._connection_checks)

    async def delay_request(self, is_connected: Callable[[], bool]) -> None:
        """Wait until `opened` is set. `is_connected` returns whether the request's client still waits."""
        self._connection_checks.append(is_connected)
        if not self.first_request.done():
            self.first_request.set_result(None)
        await self.opened.wait()


async def probe_import(
    factory: WorkerFactory, access_token: TrialToken, load: Callable[[], Awaitable[None]], *, may_pause: bool
) -> None:
    """Await `load` without serving any call of `access_token`. Raises `ImportDeferredError` at the first one.

    If `may_pause`, that call waits briefly instead, so that the run can serve it and need not repeat the import.
    """
    source, traces, gate = ProbeSource(), TraceManager(bytes), _RequestGate()
    trace = traces.create_trace([])
    channel = Channel(source, 1, Scenario.model_construct(id="import"), None, factory.agent.is_side_call, trace)
    access_token.bind_channel(channel)
    access_token.delay_request = gate.delay_request if may_pause else None
    loading = asyncio.ensure_future(load())

    def open_gate() -> None:
        access_token.delay_request = None
        gate.opened.set()

    async def resume_loading() -> None:
        open_gate()
        await loading

    try:
        await asyncio.wait([loading, source.first_request, gate.first_request], return_when=asyncio.FIRST_COMPLETED)
        is_resumed = gate.first_request.done() and await factory.pause_import(MAX_PAUSE_SECONDS)
        # Otherwise the agent has seen a failure that the probe caused.
        if is_resumed and not (source.first_request.done() or channel.error or gate.has_abandoned_request):
            await factory.pool.run_import(factory, access_token, resume_loading)
            return
    finally:
        loading.cancel()
        await asyncio.gather(loading, return_exceptions=True)
        channel.has_timed_out = True  # The blocked request gets no grace period.
        try:
            await access_token.unbind_channel()
        finally:
            open_gate()
        trace.destroy()
        traces.close()
    if source.first_request.done() or gate.first_request.done():
        raise ImportDeferredError
    loading.result()
