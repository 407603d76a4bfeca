"""Extracts an external agent's tool calls and their results from its model traffic.

A call to the MCP server appears twice, there and in the traffic, in either order. It is recorded once.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from evallanes.common.text import to_text
from evallanes.gateway.nested_calls import find_nested_calls
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, Reply, ToolResult
from evallanes.gateway.tool_names import strip_mcp_prefix
from evallanes.gateway.types import Request
from evallanes.results.events import Event


@dataclass(slots=True, eq=False)
class _PendingCall:
    """A call that has no result yet, and its copies in replies to the same history."""

    event: Event
    history: Any
    event_indexes: list[tuple[str, int]]
    """For each copy, its result's id and the number of earlier results with that id, since some servers reuse ids."""
    is_answered: bool = False
    is_served: bool = False
    """Whether the tool executor ran the call, in which case it records the result itself."""
    nested_calls: list[Event] = field(default_factory=list)


class ToolCallTracker:
    """Appends tool calls and results to `events`. `tool_names` are the scenario's tools."""

    def __init__(self, events: list[Event], tool_names: Collection[str] = ()) -> None:
        self._events = events
        self._tool_names = tool_names
        self._pending_calls: list[_PendingCall] = []
        self._served_early: list[Event] = []
        """Calls served since the last request. A program may act on a streamed reply before its end."""

    def record_served_call(self, call: Event) -> Event:
        """Record that the tool executor received `call`, and return the event that represents it."""
        unserved = [
            candidate
            for candidate in reversed(self._pending_calls)
            if not (candidate.is_served or candidate.is_answered)
        ]
        unserved.sort(key=lambda candidate: candidate.event.arguments != call.arguments)
        if pending := next((candidate for candidate in unserved if _is_same_call(candidate.event, call)), None):
            pending.is_served = True
            if call.arguments:
                pending.event.arguments = (pending.event.arguments or {}) | call.arguments
            return pending.event
        self._events.append(call)
        self._served_early.append(call)
        return call

    def read_request(self, request: Request) -> None:
        """Record the results that `request` contains for pending calls."""
        self._served_early.clear()
        if not self._pending_calls:
            return
        results = _group_results_by_id(request)
        for pending in self._pending_calls:
            for call_id, occurrence in [
                result_key for result_key in pending.event_indexes if len(results[result_key[0]]) > result_key[1]
            ]:
                pending.event_indexes.remove((call_id, occurrence))
                if pending.is_served:
                    pending.is_answered = True
                    continue
                if pending.is_answered:  # A copy with a result of its own was not a retry.
                    self._events.append(duplicate := replace(pending.event, call_id=call_id))
                    pending.nested_calls = self._add_nested_calls(duplicate)
                else:
                    pending.event.call_id, pending.is_answered = call_id, True
                result = results[call_id][occurrence]
                name, arguments = pending.event.name, pending.event.arguments
                # The traffic has only the wrapper's result, so each nested call gets that one.
                self._events += [
                    replace(call, kind="tool_result", text=result.text, failed=result.failed, at=time.time())
                    for call in pending.nested_calls
                ]
                self._events.append(Event("tool_result", result.text, name, call_id, arguments, result.failed))
        self._pending_calls = [pending for pending in self._pending_calls if pending.event_indexes]

    def read_reply(self, request: Request, reply: Reply) -> None:
        """Record the tool calls in `reply`, except those that repeat an earlier reply to the history of `request`."""
        if not reply.tool_calls:
            return
        history = request.body.get(request.protocol.history_field)
        result_counts = Counter({call_id: len(results) for call_id, results in _group_results_by_id(request).items()})
        retried = [pending for pending in self._pending_calls if not pending.is_answered and pending.history == history]
        for call in reply.tool_calls:
            result_key = call.id, result_counts[call.id]
            result_counts[call.id] += 1
            name = strip_mcp_prefix(call.name, self._tool_names)
            event = Event("tool_call", name=name, call_id=call.id, arguments=call.arguments)
            original = next(
                (
                    pending
                    for pending in retried
                    if (pending.event.name, pending.event.arguments) == (name, call.arguments)
                ),
                None,
            )
            if early_call := next(
                (served_call for served_call in self._served_early if _is_same_call(event, served_call)), None
            ):
                self._served_early.remove(early_call)
                self._pending_calls.append(_PendingCall(early_call, history, [result_key], is_served=True))
            elif original is None:
                self._events.append(event)
                self._pending_calls.append(
                    _PendingCall(event, history, [result_key], nested_calls=self._add_nested_calls(event))
                )
            else:
                retried.remove(original)
                if result_key not in original.event_indexes:
                    original.event_indexes.append(result_key)

    def _add_nested_calls(self, call: Event) -> list[Event]:
        """A call to one of the scenario's tools over MCP is omitted, since the tool executor records it."""
        nested_calls = [] if call.name in self._tool_names else find_nested_calls(call)
        nested_calls = [
            nested_call
            for nested_call in nested_calls
            if strip_mcp_prefix(nested_call.name, self._tool_names) == nested_call.name
        ]
        self._events += nested_calls
        return nested_calls


def _is_same_call(requested: Event, served: Event) -> bool:
    """A program may add, drop or retype arguments on their way from the model to the server."""
    requested_arguments, served_arguments = requested.arguments or {}, served.arguments or {}
    return requested.name == served.name and all(
        to_text(requested_arguments[key]) == to_text(served_arguments[key])
        for key in requested_arguments
        if key in served_arguments
    )


def _group_results_by_id(request: Request) -> defaultdict[str, list[ToolResult]]:
    results: defaultdict[str, list[ToolResult]] = defaultdict(list)
    with suppress(*MALFORMED_ERRORS):  # The reply source rejects a malformed request.
        for result in request.protocol.read_tool_results(request.body):
            results[result.call_id].append(result)
    return results
