"""Converts a stream's result to an answer or an error."""

from evallanes.agents.base import AgentError, TurnCancelledError
from evallanes.agents.streams import StreamResult


def get_answer(result: StreamResult) -> str:
    """Return the answer of `result`, or raise `AgentError`. Empty if the program succeeded without an answer."""
    if result.outcome == "error":
        raise AgentError(detail=result.error or "")
    if result.outcome == "cancelled":
        raise TurnCancelledError
    return result.answer or ""
