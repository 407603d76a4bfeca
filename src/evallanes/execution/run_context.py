"""Start-up shared by all commands: the event loop, the store, sandboxes and signal handlers."""

import asyncio
import gc
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import Any

lazy import uvloop

from evallanes.common.filesystem import translate_write_errors
from evallanes.store.database import Store
lazy from evallanes.agents.pool.agent import PooledAgent
lazy from evallanes.agents.pool.worker_pool import AgentWorkerPool
lazy from evallanes.common.temp_directories import remove_abandoned_directories
lazy from evallanes.execution.agent_startup import start_agents
lazy from evallanes.execution.sandboxes import SandboxProvider
lazy from evallanes.gateway.server import GatewayServer
lazy from evallanes.planning.plan import Plan


class RunContext:
    """The resources that `open_run_context` keeps open for one command."""

    def __init__(
        self,
        store: Store,
        sandbox_provider: SandboxProvider | None,
        server: GatewayServer | None,
        worker_pool: AgentWorkerPool | None,
        started_at: float,
    ) -> None:
        self.started_at = started_at
        """The Unix time before any agent was started."""
        self.store = store
        self.sandbox_provider = sandbox_provider
        """None if the command has no plan, and so runs no trials."""
        self.server = server
        """The gateway server, if agents were started before the run."""
        self.worker_pool = worker_pool
        """None if no agent of the plan is a `PooledAgent`."""


def run_event_loop[T](coroutine: Coroutine[Any, Any, T], plan: Plan | None = None) -> T:
    """Run `coroutine` on a new event loop and return its result. A `plan` tunes the process for its trials."""
    if plan is not None:
        # Everything loaded so far lives until exit, so the garbage collector need not traverse it.
        gc.freeze()
        remove_abandoned_directories()
    uses_uvloop = plan is not None and _is_dominated_by_http_calls(plan)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop if uses_uvloop else asyncio.new_event_loop) as runner:
        return runner.run(coroutine)


def _is_dominated_by_http_calls(plan: Plan) -> bool:
    """Return whether the harness's HTTP calls are the workload. Only then is uvloop worth its import time."""
    has_only_direct_calls = all(
        candidate.route and not candidate.agent.calls_over_http for candidate in plan.candidates
    )
    return has_only_direct_calls and not any(group.scenario.checks_workspace for group in plan.groups)


@asynccontextmanager
async def open_run_context(
    store_directory: Path, plan: Plan | None = None, *, verifies_agents: bool = False
) -> AsyncIterator[RunContext]:
    """Open the store in `store_directory` and, given a `plan`, its sandbox provider.

    `verifies_agents` starts the plan's agents first. An unusable sandbox or agent raises `InputError` before the
    store is opened, so it leaves no run behind.
    """
    started_at = time.time()
    with translate_write_errors(store_directory):
        async with AsyncExitStack() as stack:
            sandbox_provider = server = worker_pool = None
            if plan is not None:
                sandbox_provider = await stack.enter_async_context(aclosing(SandboxProvider(plan)))
                await sandbox_provider.verify_requirements()
                if worker_pool := _create_worker_pool(plan):
                    stack.push_async_callback(worker_pool.close)
                if verifies_agents:
                    server = await stack.enter_async_context(start_agents(plan, sandbox_provider))
            store = stack.enter_context(Store(store_directory))
            yield RunContext(store, sandbox_provider, server, worker_pool, started_at)


def _create_worker_pool(plan: Plan) -> AgentWorkerPool | None:
    """Create a pool and assign it to each `PooledAgent` of `plan`. Return None if there is none."""
    agents = [candidate.agent for candidate in plan.candidates if candidate.agent.calls_over_http]
    if not (pooled_agents := [agent for agent in agents if isinstance(agent, PooledAgent)]):
        return None
    pool = AgentWorkerPool(plan.options.concurrency or plan.lane.concurrency)
    for agent in pooled_agents:
        agent.pool = pool
    return pool


def cancel_on_signals(cancel: Callable[[int], object]) -> None:
    """Call `cancel` with the signal number on each SIGINT and SIGTERM. Does nothing outside the main thread.

    The handlers stay until the event loop closes, so that a second signal cannot truncate the report.
    """
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, cancel, int(signal_number))


async def run_until_signal(coroutine: Coroutine[Any, Any, object]) -> int | None:
    """Await `coroutine`. Return the number of the signal that cancelled it, or None if it finished."""
    task = asyncio.create_task(coroutine)
    signal_numbers: list[int] = []

    def cancel_once(signal_number: int) -> None:
        if not signal_numbers:  # A second cancellation would interrupt the task's cleanup.
            task.cancel()
        signal_numbers.append(signal_number)

    cancel_on_signals(cancel_once)
    try:
        await task
    except asyncio.CancelledError:
        if not signal_numbers:
            raise
        return signal_numbers[0]
    return None
