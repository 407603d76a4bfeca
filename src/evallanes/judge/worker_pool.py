"""Sends many judge requests concurrently, for the commands that run no trials."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from evallanes.gateway.types import TrialError
from evallanes.judge.parsing import InvalidVerdictError


async def map_judge_requests[Item](
    send_request: Callable[[Item], Awaitable[None]],
    items: Iterable[Item],
    *,
    concurrency: int,
    on_error: Callable[[Item, TrialError | InvalidVerdictError], None],
) -> None:
    """Await `send_request` for each of `items`, in order, with at most `concurrency` in flight.

    A request that gets no verdict is passed to `on_error`, and the remaining items are still sent. Any other exception
    cancels the requests in flight and is raised.
    """
    pending_items = iter(items)

    async def run_worker() -> None:
        for item in pending_items:
            try:
                await send_request(item)
            except (TrialError, InvalidVerdictError) as error:
                on_error(item, error)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(run_worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
