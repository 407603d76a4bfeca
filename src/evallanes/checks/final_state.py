"""The `state`, `nothing_pending` and `progress` checks."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evallanes.checks.base import Check, CheckContext, Evidence, Missed
from evallanes.checks.json_paths import find_value
from evallanes.checks.matching import Pattern, format_events, matches_value
from evallanes.checks.text import Exact
from evallanes.common.errors import InvalidSettingError, suggest_name
from evallanes.common.text import to_text
from evallanes.config.base import DataMapping
from evallanes.parsing.yaml_loader import resolve_scalar_types
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import Event

_REQUEST_BY_RESPONSE = {
    "answer": "question",
    "approval": "review",
    "rejection": "review",
    "child_done": "child_task",
    "permission": "permission_request",
}


def _require_initial_value(path: str, context: CheckContext, action: str) -> None:
    initial = context.scenario.state
    if path not in initial and (head := path.partition(".")[0]) not in initial:
        message = f"this {action} a key that is not in 'state', so a misspelling would pass"
        raise InvalidSettingError(message, f"Give it an initial value. {suggest_name(head, initial)}", private=path)


class State(Check):
    """The tools' final state has these values, each under a key or a dotted path."""

    is_first_field_mapping = True

    matches: DataMapping = Field(min_length=1)
    exact: Exact = False

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        for path, expected_value in self.matches.items():
            if expected_value in (None, {}):
                _require_initial_value(path, context, "expects no value under")
        return ()

    def validate_negation(self, context: CheckContext) -> None:
        for path in self.matches:
            _require_initial_value(path, context, "forbids a value under")

    async def grade(self, evidence: Evidence) -> Missed | None:
        for number, (path, expected_value) in enumerate(self.matches.items(), 1):
            actual_value = find_value(evidence.state, path)
            if not (
                actual_value == {}
                if expected_value == {}
                else matches_value(expected_value, actual_value, exact=self.exact)
            ):
                expected, actual = (
                    f"{path}: {to_text(value) or 'nothing'}" for value in (expected_value, actual_value)
                )
                return Missed(CheckFailureCode.OTHER_STATE, (number, len(self.matches)), expected, actual)
        return None


class NothingPending(Check):
    """Every question, review, child task, permission request and call to the scenario's tools was answered."""

    dimension = "lifecycle"

    holds: Annotated[Literal[True], BeforeValidator(resolve_scalar_types)]

    async def grade(self, evidence: Evidence) -> Missed | None:
        tools = {tool.name for tool in evidence.context.scenario.tools}
        pending: Counter[str] = Counter()
        for event in evidence.observation.events:
            if event.kind in _REQUEST_BY_RESPONSE.values():
                pending[event.kind] += 1
            elif event.kind in _REQUEST_BY_RESPONSE and (event.kind, event.name) != ("answer", "partial"):
                pending -= Counter([_REQUEST_BY_RESPONSE[event.kind]])
            elif event.kind == "tool_call" and event.name in tools:
                pending["tool_call"] += 1
            elif event.kind == "tool_result" and event.name in tools:
                pending -= Counter(["tool_call"])
            elif event.kind == "cancel":
                pending.clear()
            elif event.kind == "restart":  # These two end when the process is killed.
                del pending["tool_call"], pending["permission_request"]
        if pending:
            return Missed(
                CheckFailureCode.LEFT_PENDING, (pending.total(),), "nothing pending", ", ".join(pending.elements())
            )
        return None


def _parse_progress_pattern(value: Any) -> Any:
    return None if resolve_scalar_types(value) is True else value


class Progress(Check):
    """Before its last reply, the agent reported progress: a message between tool calls, or a `progress` event."""

    dimension = "presentation"

    by: Annotated[Pattern | None, BeforeValidator(_parse_progress_pattern, bool | str | dict[str, Any])] = Field(
        None, description="Only this event counts."
    )
    within_seconds: float | None = Field(None, gt=0, description="The deadline, measured from the first prompt.")

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        if self.by:
            self.by.reject_unknown_names(context.scenario)
        return ()

    async def grade(self, evidence: Evidence) -> Missed | None:
        events = evidence.observation.events
        earlier_events = events[: _find_last_index(events, "reply", len(events))]
        progress_events = self.by.filter_events(earlier_events) if self.by else _find_progress_events(earlier_events)
        if not progress_events:
            return Missed(
                CheckFailureCode.NO_PROGRESS,
                (),
                str(self.by or "progress, or a message between calls"),
                format_events(events),
            )
        if self.within_seconds and (seconds := progress_events[0].at - events[0].at) > self.within_seconds:
            return Missed(CheckFailureCode.TOO_SLOW, (seconds, self.within_seconds))
        return None


def _find_last_index(events: Sequence[Event], kind: str, default: int) -> int:
    return max((index for index, event in enumerate(events) if event.kind == kind), default=default)


def _find_progress_events(events: Sequence[Event]) -> list[Event]:
    last_result_index = _find_last_index(events, "tool_result", 0)
    return [
        event
        for index, event in enumerate(events)
        if (event.kind, event.name) == ("raised", "progress")
        or (event.kind == "message" and event.text.strip() and index < last_result_index)
    ]
