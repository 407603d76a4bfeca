"""The values that a user's function or expression can read."""

from collections.abc import Callable, Iterable
from typing import Any

from evallanes.checks.base import Evidence, GraderError

_EVENT_FIELDS = ("kind", "name", "text", "arguments", "failed", "call_id")
ARGUMENT_GETTERS: dict[str, Callable[[Evidence], Any]] = {
    "answer": lambda evidence: evidence.answer,
    "output": lambda evidence: evidence.output,
    "prompt": lambda evidence: evidence.prompt,
    "messages": lambda evidence: evidence.messages,
    "context": lambda evidence: list(evidence.retrieved_texts),
    "row": lambda evidence: evidence.row,
    "tool_calls": lambda evidence: [
        {"name": call.name, "arguments": call.arguments} for call in evidence.observation.tool_calls
    ],
    "events": lambda evidence: [
        {key: getattr(event, key) for key in _EVENT_FIELDS} for event in evidence.observation.events
    ],
    "state": lambda evidence: evidence.state,
    "seconds": lambda evidence: evidence.seconds,
    "cost_usd": lambda evidence: evidence.cost_usd,
}


def build_arguments(evidence: Evidence, names: Iterable[str] = ARGUMENT_GETTERS) -> dict[str, Any]:
    """Return the JSON-compatible value in `evidence` of each of `names`."""
    return {name: ARGUMENT_GETTERS[name](evidence) for name in names}


def require_logged_arguments(evidence: Evidence, names: Iterable[str | None]) -> None:
    """Raise `GraderError` if `evidence` is from a log that lacks one of `names`. An empty value could pass a check."""
    if unlogged_names := evidence.unlogged_arguments.intersection(names):
        raise GraderError(f"the check reads '{min(unlogged_names)}', which the log does not have")
