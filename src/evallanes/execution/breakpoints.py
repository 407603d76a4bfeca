"""Pauses an agent at each point where a step may be due, so that the timing of a step is deterministic."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass

from evallanes.config.steps import PermissionDecision, When
from evallanes.results.events import BreakpointKind, Event, Observation, TurnInterruptedError


@dataclass(frozen=True, slots=True)
class _Pause:
    kind: str
    tool: str
    future: asyncio.Future[PermissionDecision | None]


class Breakpoints:
    """The pauses of the agent whose events go to `observation`. Only `scenario_tools` can pause it."""

    def __init__(self, observation: Observation, scenario_tools: Collection[str]) -> None:
        self.changed = asyncio.Event()
        """Set when the agent pauses, gets a model reply or ends its turn."""
        self._events = observation.events
        self._scenario_tools = scenario_tools
        self._pauses_since_step: list[_Pause] = []
        self._previous_events: dict[int, Event] = {}
        """The events before the previous step, by `id()`, because a session may insert a message among them."""
        self._active_pauses: list[_Pause] = []

    @property
    def is_paused(self) -> bool:
        """Whether the agent is paused at a breakpoint."""
        return bool(self._active_pauses)

    async def pause_at(self, kind: BreakpointKind, tool: str) -> None:
        """Block until `resume_agent` is called. A `kind` of "model_reply" only sets `changed`."""
        if kind == "model_reply":
            self.changed.set()
        else:
            await self._pause_agent(kind, tool)

    async def await_permission(self, tool: str) -> PermissionDecision | None:
        """Block the permission request for `tool`. Return the decision, or None if no step made one."""
        return await self._pause_agent("permission_request", tool)

    async def _pause_agent(self, kind: str, tool: str) -> PermissionDecision | None:
        pause = _Pause(kind, tool, asyncio.get_running_loop().create_future())
        self._active_pauses.append(pause)
        self._pauses_since_step.append(pause)
        self.changed.set()
        try:
            return await pause.future
        finally:
            self._active_pauses = [other for other in self._active_pauses if other is not pause]

    def has_reached(self, when: When) -> bool:
        """Return whether the running agent is paused at the event `when`, counted from the previous step."""
        active_kinds = {pause.kind for pause in self._active_pauses}
        pauses = [
            pause for pause in self._pauses_since_step if pause.kind == when.event and when.name in (None, pause.tool)
        ]
        events = [event for event in self._events if when.matches(event) and id(event) not in self._previous_events]
        if when.event == "tool_call":
            # The agent's built-in tools run outside the harness, so they cannot be paused.
            return len(pauses) + sum(event.name not in self._scenario_tools for event in events) >= when.nth
        if when.event in ("model_request", "permission_request"):
            return len(pauses) >= when.nth and when.event in active_kinds
        if when.event == "tool_result":
            return len(events) >= when.nth and "model_request" in active_kinds
        return len(events) >= when.nth and bool(active_kinds)

    def mark_step_done(self, *, keeps_events: bool = False) -> None:
        """Restart the counts for the next step. With `keeps_events`, the events so far still count."""
        self._pauses_since_step = []
        if not keeps_events:
            self._previous_events = {id(event): event for event in self._events}
        for pause in self._active_pauses:  # The agent has not received these results yet.
            results = [event for event in self._events if (event.kind, event.name) == ("tool_result", pause.tool)]
            if pause.kind == "tool_call" and results:
                self._previous_events.pop(id(results[-1]), None)

    def find_permission_request(self, tool: str | None) -> _Pause | None:
        """Return the latest pending permission request for `tool`, or for any tool if `tool` is None."""
        requests = (pause for pause in reversed(self._active_pauses) if pause.kind == "permission_request")
        return next((pause for pause in requests if tool in (None, pause.tool)), None)

    def resolve_permission(self, tool: str | None, decision: PermissionDecision) -> None:
        """Answer the pending permission request for `tool` with `decision`."""
        pause = self.find_permission_request(tool)
        assert pause
        self._events.append(Event("permission", name=decision))
        self._active_pauses.remove(pause)
        pause.future.set_result(decision)

    def resume_agent(self, *, interrupt: bool = False) -> None:
        """End every pause. With `interrupt`, each paused call raises `TurnInterruptedError`."""
        pauses, self._active_pauses = self._active_pauses, []
        for pause in pauses:
            if pause.future.done():
                continue
            if interrupt:
                pause.future.set_exception(TurnInterruptedError())
            else:
                pause.future.set_result(None)
