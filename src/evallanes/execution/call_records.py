"""Converts a channel's model calls to the records that a transcript stores."""

from collections.abc import Sequence
from copy import replace

from evallanes.common.money import to_usd
from evallanes.execution.quoted_reasoning import ReasoningRemover
from evallanes.gateway.types import LoggedCall
from evallanes.parsing.reasoning import has_reasoning_tag, strip_reasoning
from evallanes.results.transcript import ModelCall, Transcript


def add_model_calls(transcript: Transcript, logged_calls: Sequence[LoggedCall]) -> None:
    """Add `logged_calls` and their distinct system prompts to `transcript`, without reasoning."""
    messages = {event.text.strip() for event in transcript.events if event.kind == "message"}
    remover = ReasoningRemover(logged_calls)
    prompt_indexes: dict[str, int] = {}
    for index, call in enumerate(logged_calls):
        if call.system_prompt and call.system_prompt not in prompt_indexes:
            prompt_indexes[call.system_prompt] = len(prompt_indexes)
            # An agent may build one model's system prompt from another's complete reply.
            transcript.system_prompts.append(remover.remove_reasoning(call.system_prompt, index))
        text = "" if call.is_side_call else strip_reasoning(call.text).strip()
        transcript.model_calls.append(
            ModelCall(
                call.model,
                "embedding" if not call.is_conversational else "side" if call.is_side_call else "main",
                call.usage,
                None if call.cost is None else to_usd(call.cost),
                call.ended_at,
                round(call.ended_at - call.started_at, 4),
                call.finish,
                prompt_indexes.get(call.system_prompt),
                "" if text in messages else text,
            )
        )
    _remove_quoted_reasoning(transcript, remover)


def _remove_quoted_reasoning(transcript: Transcript, remover: ReasoningRemover) -> None:
    """Remove reasoning from the errors, test output and check details in `transcript`."""
    transcript.error = transcript.error and remover.remove_reasoning(transcript.error)
    transcript.events = [
        replace(event, text=remover.remove_reasoning(event.text))
        if (event.kind, event.name) == ("generic", "pytest") or event.kind == "error"
        else event
        for event in transcript.events
    ]
    for comparison in filter(None, transcript.comparisons):  # A user's check may quote `raw_answer`.
        comparison.expected, comparison.got = (
            remover.remove_reasoning(text) if has_reasoning_tag(text) else text
            for text in (comparison.expected, comparison.got)
        )
