"""The jobs of the `python` agent."""

from __future__ import annotations

import asyncio
import dataclasses
import gc
import inspect
import json
import os
import sys
from collections.abc import AsyncIterator, Iterator
from types import SimpleNamespace
from typing import Any

from evallanes.pyworker.runtime import interception, leak_detection
from evallanes.pyworker.runtime.functions import find_function, get_event_loop, resolve_awaitable

# An import allocates little garbage, and each collection traverses everything that it has allocated.
_IMPORT_GC_THRESHOLD = 2_000_000
_TRIAL_GC_THRESHOLD = 20_000


@dataclasses.dataclass
class _State:
    is_prepared: bool = False
    function: Any = None
    reset_function: Any = None
    accepts_context: bool = False


state = _State()


def prepare_import() -> None:
    """Prepare the process for importing the user's code and libraries."""
    if not state.is_prepared:
        state.is_prepared = True
        interception.install(os.environ)
        gc.set_threshold(_IMPORT_GC_THRESHOLD)
    asyncio.set_event_loop(get_event_loop())


def load(target: str, directory: str, reset: str | None, requires_context: bool) -> dict[str, Any]:
    """Import the functions `target` and `reset` from `directory`, and verify their signatures."""
    prepare_import()
    function = state.function = find_function(target, directory)[1]
    parameters = list(inspect.signature(function).parameters.values())[1:2]
    state.accepts_context = any(
        parameter.name == "context" and parameter.default is parameter.empty for parameter in parameters
    )
    if requires_context and not state.accepts_context:
        raise TypeError(f"{target} needs a second parameter `context`, with no default, to receive attachments")
    arguments, keywords = build_arguments("", SimpleNamespace())
    _verify_signature(function, target, "the prompt as its only argument, or also `context`", *arguments, **keywords)
    if reset:
        state.reset_function = find_function(reset, directory)[1]
        _verify_signature(state.reset_function, reset, "a call without arguments")
    leak_detection.record_baseline()
    gc.freeze()
    if gc.get_threshold()[0] == _IMPORT_GC_THRESHOLD:
        gc.set_threshold(_TRIAL_GC_THRESHOLD)
    return {"version": f"Python {sys.version.split()[0]}"}


def reset(token: None) -> None:
    """Call the candidate's `reset` function. `token` is set only for `shared.py`."""
    asyncio.set_event_loop(get_event_loop())
    resolve_awaitable(state.reset_function())


def run(input: Any, context: dict[str, Any], token: None) -> dict[str, Any]:
    """Call the agent's function with `input` and `context`. `token` is set only for `shared.py`."""
    asyncio.set_event_loop(get_event_loop())  # An `asyncio.run` in the last turn unset it.
    context_argument = SimpleNamespace(**context, metadata={})
    arguments, keywords = build_arguments(input, context_argument)
    value = resolve_awaitable(state.function(*arguments, **keywords))
    if isinstance(value, AsyncIterator):
        value = resolve_awaitable(join_chunks(value))
    return build_result(value, context_argument.metadata)


def is_idle() -> bool:
    """Return whether the trial left no task, thread or process running."""
    return not leak_detection.has_running_work()


def build_arguments(input: Any, context: SimpleNamespace) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and keyword arguments that pass `input` and `context` to the agent's function."""
    if not state.accepts_context:
        return [input], {}
    parameter = inspect.signature(state.function).parameters["context"]
    if parameter.kind is parameter.KEYWORD_ONLY:
        return [input], {"context": context}
    return [input, context], {}


async def join_chunks(chunks: AsyncIterator[str]) -> str:
    """Return the concatenation of `chunks`."""
    return "".join([chunk async for chunk in chunks])


def build_result(value: Any, metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the job's result for the function's return `value`. The `answer` for data is its JSON text."""
    if isinstance(value, Iterator):
        value = "".join(value)
    result = {"metadata": json.loads(_to_json_text(dict(metadata)))} if metadata else {}
    if value is None or isinstance(value, str):
        return {**result, "answer": value}
    return {**result, "answer": _to_json_text(value), "is_data": True}


def _to_json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_to_json_data)


def _verify_signature(function: Any, target: str, expected: str, /, *arguments: Any, **keywords: Any) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        raise TypeError(f"{getattr(function, '__name__', target)}{signature} must accept {expected}") from None


def _to_json_data(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    # Not `str(value)`: an SDK's result object also prints its prompt, which could satisfy a check.
    raise TypeError(f"the function returned {type(value).__name__}; it must return text or JSON data")
