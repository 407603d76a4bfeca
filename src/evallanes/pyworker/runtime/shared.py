"""`isolation: shared`: runs trials concurrently, async functions as tasks and others in a thread each."""

from __future__ import annotations

import asyncio
import inspect
import json
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, NoReturn

from evallanes.pyworker.runtime import agent, interception
from evallanes.pyworker.runtime.exceptions import describe_exception
from evallanes.pyworker.runtime.functions import get_event_loop
from evallanes.pyworker.runtime.jobs import Connection

# The trials share the default executor, whose usual size of a few threads would serialize them.
_MAX_EXECUTOR_THREADS = 1024
_CANCEL_TIMEOUT_SECONDS = 0.5
_MAX_RESULT_BYTES, _ENVELOPE_BYTES = 16 * 2**20, 64


class _Dispatcher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._tasks: set[asyncio.Task[None]] = set()
        self._calls: dict[str, asyncio.Task[Any] | None] = {}
        """By token. None for a call in a thread, which cannot be cancelled."""

    def start_job(self, job: str, arguments: dict[str, Any], request_id: int) -> None:
        task = asyncio.ensure_future(self._serve_job(job, arguments, request_id))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve_job(self, job: str, arguments: dict[str, Any], request_id: int) -> None:
        handlers: dict[str, Any] = {"agent:run": self._run, "agent:reset": self._reset, "agent:cancel": self._cancel}
        try:
            response = {"value": await handlers[job](**arguments)}
        except BaseException as error:
            response = describe_exception(error)
        self._connection.write_response(request_id, response)

    async def _reset(self, token: str) -> None:
        await self._call_function(token, agent.state.reset_function, [], {})

    async def _run(self, input: Any, context: dict[str, Any], token: str) -> dict[str, Any]:
        context_argument = SimpleNamespace(**context, metadata={})
        value = await self._call_function(token, agent.state.function, *agent.build_arguments(input, context_argument))
        result = agent.build_result(value, context_argument.metadata)
        # The harness would close the connection, which the other trials are using.
        if len(json.dumps(result)) > _MAX_RESULT_BYTES - _ENVELOPE_BYTES:
            raise ValueError(f"the result exceeds {_MAX_RESULT_BYTES >> 20} MiB")
        return result

    async def _cancel(self, token: str) -> bool:
        if task := self._calls.get(token):
            task.cancel()
            await asyncio.wait([task], timeout=_CANCEL_TIMEOUT_SECONDS)
        return token not in self._calls

    async def _call_function(self, token: str, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        def call_function() -> Any:
            value = function(*arguments, **keywords)
            return "".join(value) if isinstance(value, Iterator) else value

        interception.trial_token.set(token)
        self._calls[token] = None
        try:
            is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
            value = call_function() if is_async else await _run_in_thread(call_function)
            self._calls[token] = asyncio.current_task()
            if inspect.isawaitable(value):
                value = await value
            return await agent.join_chunks(value) if isinstance(value, AsyncIterator) else value
        finally:
            del self._calls[token]


async def _run_in_thread(function: Callable[[], Any]) -> Any:
    future: Future[Any] = Future()

    def run_function() -> None:
        # A synchronous function may call `asyncio.get_event_loop()`, as it can in the main thread.
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        try:
            future.set_result(function())
        except StopIteration as error:  # An asyncio future rejects this exception.
            future.set_exception(RuntimeError(repr(error)).with_traceback(error.__traceback__))
        except BaseException as error:
            future.set_exception(error)
        finally:
            loop.close()

    threading.Thread(target=run_function, daemon=True).start()
    return await asyncio.wrap_future(future)


def _propagate_trial_token() -> None:
    """Make a new thread, and a function submitted to an executor, belong to the trial that started it."""
    start_thread, submit_function = threading.Thread.start, ThreadPoolExecutor.submit

    def bind_token(function: Callable[..., Any]) -> Callable[..., Any]:
        token = interception.get_token()

        def call_with_token(*arguments: Any, **keywords: Any) -> Any:
            interception.trial_token.set(token)
            return function(*arguments, **keywords)

        return call_with_token

    def start(thread: threading.Thread) -> None:
        thread.run = bind_token(thread.run)  # type: ignore[method-assign]
        start_thread(thread)

    def submit(executor: ThreadPoolExecutor, function: Any, /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return submit_function(executor, bind_token(function), *arguments, **keywords)

    threading.Thread.start = start  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]


def serve_concurrently(connection: Connection) -> NoReturn:
    """Serve the `agent:load` job of `connection`, then all later jobs concurrently."""
    _propagate_trial_token()
    connection.serve_job()
    loop, dispatcher = get_event_loop(), _Dispatcher(connection)
    asyncio.set_event_loop(loop)
    loop.set_default_executor(ThreadPoolExecutor(_MAX_EXECUTOR_THREADS))

    def read_requests() -> None:
        while True:
            loop.call_soon_threadsafe(dispatcher.start_job, *connection.read_request())

    threading.Thread(target=read_requests, name="evallanes", daemon=True).start()
    while True:
        loop.run_forever()
