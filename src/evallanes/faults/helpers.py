"""Functions for faults that reply in place of the model, or that add to a conversation."""

import re
from collections.abc import Callable, Iterable

from evallanes.agents.base import Assignment
from evallanes.config.steps import AgentCapability
from evallanes.faults.base import FaultTarget, create_inapplicable_error
from evallanes.gateway.protocols.types import Reply
from evallanes.gateway.types import Request, Response, StreamWriter
from evallanes.recording.types import list_strings
from evallanes.results.events import BreakpointKind, Event


def require_capabilities(target: FaultTarget, *capabilities: AgentCapability) -> None:
    """Skip the trial unless the agent of `target` has `capabilities` and calls a model through the gateway.

    A fault's effect on the agent is observed in its model requests.
    """
    if not target.agent.candidate.model or not target.agent.is_metered:
        raise create_inapplicable_error("the agent calls no model through the gateway")
    if missing := [capability for capability in capabilities if capability not in target.agent.abilities]:
        raise create_inapplicable_error(f"the fault needs an agent that supports the step '{missing[0]}'")


def hide_calls_from_steps(assignment: Assignment, intercepts_next_call: Callable[[], bool]) -> None:
    """Keep steps from triggering on a model call of `assignment` for which `intercepts_next_call` is true.

    The steps then run at the same points as without the fault.
    """

    async def pause_at(breakpoint_kind: BreakpointKind) -> None:
        if breakpoint_kind != "model_request" or not intercepts_next_call():
            await assignment.observation.pause_at(breakpoint_kind)

    assignment.channel.pause_handler = pause_at


async def inject_reply(
    request: Request, stream_writer: StreamWriter | None, reply: Reply, reply_number: int
) -> Response:
    """Answer `request` with `reply`, consuming no script step.

    The reply's ids use the negative of `reply_number`, so that they differ from the script's.
    """
    protocol = request.protocol
    body = protocol.write_reply(reply, request.model, -reply_number)
    if stream_writer:
        await stream_writer.write(protocol.write_stream(body))
    return Response(200, body, protocol.read_reply(body))


def count_mentions(request: Request, text: str) -> int:
    """Count `text` in the history of `request`, comparing only letters and digits, as agents quote and escape."""
    search_text, history = _strip_punctuation(text), request.body.get(request.protocol.history_field)
    return (
        sum(_strip_punctuation(message_text).count(search_text) for message_text in list_strings(history))
        if search_text
        else 1
    )


def _strip_punctuation(text: str) -> str:
    return re.sub(r"\\[nrt]|[\W_]", "", text)


def exclude_from_checks(events: Iterable[Event]) -> None:
    """Hide `events` from the scenario's checks, but keep them in the transcript."""
    for event in events:
        event.kind, event.name = "generic", f"fault: {event.kind} {event.name}".strip()
