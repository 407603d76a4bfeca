"""Matching for checks that forbid or limit a call: whatever is unknown about an event counts as a match."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from evallanes.checks.base import Missed
from evallanes.checks.matching import Pattern, format_events
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import ANY_TOOL, Event


def assume_match(event: Event, name: str | None, arguments: dict[str, Any]) -> Event:
    """Return `event` with `name` and `arguments` substituted for its unknown parts."""
    if event.kind not in ("tool_call", "tool_result"):
        return event
    if name and _is_same_tool_name(event.name, name):
        event = replace(event, name=name)
    if event.certainty != "exact":
        event = replace(event, arguments=arguments | (event.arguments or {}), certainty="exact")
    return event


def _is_same_tool_name(called_name: str, name: str) -> bool:
    """Agents differ in letter case (`Bash`), add a server or namespace prefix, and replace hyphens."""
    called_name, name = (tool_name.lower().replace("-", "_") for tool_name in (called_name, name))
    is_qualified = called_name.startswith(("mcp_", "mcp.", "functions."))
    return called_name in (name, ANY_TOOL) or (is_qualified and called_name.endswith((f"__{name}", f".{name}")))


def find_possible_matches(pattern: Pattern, events: Iterable[Event]) -> list[Event]:
    """Return the `events` that match `pattern`, or that might if their unknown parts were known."""
    return [
        event
        for event in events
        if pattern.find_match_end(assume_match(event, pattern.name, pattern.arguments)) is not None
    ]


def check_count_determined(pattern: Pattern, events: Sequence[Event]) -> Missed | None:
    """Return a failure if one of `events` may or may not match `pattern`, so that no upper bound is provable."""
    uncertain_events = [
        event for event in events if event.certainty != "exact" and pattern.find_match_end(event) is None
    ]
    if matches := find_possible_matches(pattern, uncertain_events):
        return Missed(CheckFailureCode.CALLS_UNDETERMINED, (), f"a known number of {pattern}", format_events(matches))
    return None
