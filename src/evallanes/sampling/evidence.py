"""Builds the input of a check from a logged interaction."""

from copy import replace
from typing import TYPE_CHECKING, Any, Literal

from evallanes.checks.base import CheckContext, Evidence, GraderError
from evallanes.common.money import to_usd
from evallanes.common.text import replace_lone_surrogates, to_text
from evallanes.config.messages import Message, format_messages
from evallanes.gateway.types import LoggedCall
from evallanes.results.events import Event, Observation
from evallanes.results.trial import Usage
from evallanes.sampling.logs.conversation import find_reply_calls, parse_documents, parse_request, parse_tool_calls
from evallanes.sampling.logs.interaction import Interaction
from evallanes.sampling.logs.messages import decode_if_json

if TYPE_CHECKING:
    from evallanes.sandbox import Sandbox

MAX_JUDGED_PROMPT_CHARACTERS = 20_000
Datum = Literal["answer", "prompt", "tool_calls", "context", "seconds", "tokens", "cost_usd"]
"""A part of `Evidence` that a log may lack."""
DATA_BY_ARGUMENT: dict[str, Datum] = {
    "answer": "answer", "raw_answer": "answer", "output": "answer", "prompt": "prompt", "messages": "prompt",
    "context": "context", "tool_calls": "tool_calls", "events": "tool_calls", "seconds": "seconds",
    "cost_usd": "cost_usd",
}  # fmt: skip


def split_request(interaction: Interaction) -> tuple[list[Message], list[Message]]:
    """Return the messages of `interaction` up to the user's last one, and the agent's messages after it."""
    try:
        messages = parse_request(interaction.prompt)
    except RecursionError:
        return [], []
    end = max((index + 1 for index, message in enumerate(messages) if message["role"] == "user"), default=0)
    return messages[:end], messages[end:]


def build_text_evidence(context: CheckContext, prompt: str, answer: str) -> Evidence:
    """Return evidence that has only `prompt` and `answer`."""
    return Evidence(context, prompt, answer, {}, Observation([], answer), 0.0, None, _reject_sandbox)


def build_evidence(context: CheckContext, interaction: Interaction, cost: int | None) -> tuple[Evidence, set[Datum]]:
    """Return the evidence in `interaction`, which cost `cost` picodollars, and the data that its log lacks."""
    history, turn = split_request(interaction)
    answer, fields = replace_lone_surrogates(interaction.reply or ""), interaction.fields
    prompt = replace_lone_surrogates(format_messages(history))
    reply_calls = _find_reply_calls(interaction)
    events = [Event("prompt", prompt)]
    for message in (*turn, {"role": "assistant", "tool_calls": reply_calls or ()}):
        if message["role"] == "tool":
            events.append(Event("tool_result", message["content"], call_id=message["tool_call_id"]))
        events += map(_build_call_event, message.get("tool_calls", ()))
    if answer:
        events += [Event("message", answer), Event("reply", answer)]
    tool_results = [message["content"] for message in (*history, *turn) if message["role"] == "tool"]
    texts = dict.fromkeys([*parse_documents(fields.get("context")), *filter(str.strip, tool_results)])
    usage = interaction.billed_usage.usage if interaction.billed_usage else None
    evidence = Evidence(
        context,
        prompt,
        answer,
        fields.get("record", {}),
        Observation(events, answer),
        interaction.seconds,  # type: ignore[arg-type]  # With None, a function that compares it raises; 0 would pass.
        None if cost is None else to_usd(cost),
        _reject_sandbox,
        model_calls=[_build_logged_call(interaction.model, usage, cost, answer)],
        retrieved_texts=list(map(replace_lone_surrogates, texts)),
        first_messages=history or None,
    )
    availability: dict[Datum, bool] = {
        "answer": interaction.reply is not None or bool(interaction.failed),
        "prompt": bool(history),
        "tool_calls": reply_calls is not None,
        "context": bool(texts),
        "seconds": interaction.seconds is not None,
        "tokens": usage is not None,
        "cost_usd": cost is not None,
    }
    missing = {datum for datum, is_logged in availability.items() if not is_logged}
    unlogged_arguments = {"state", *(name for name, datum in DATA_BY_ARGUMENT.items() if datum in missing)}
    return replace(evidence, unlogged_arguments=frozenset(unlogged_arguments)), missing


def truncate_prompt(evidence: Evidence) -> Evidence:
    """Return `evidence` with only the end of its prompt, which limits the cost of a judge's request."""
    prompt = evidence.prompt[-MAX_JUDGED_PROMPT_CHARACTERS:]
    observation = Observation([Event("prompt", prompt), *evidence.observation.events[1:]], evidence.answer)
    return replace(evidence, prompt=prompt, observation=observation)


def _find_reply_calls(interaction: Interaction) -> list[dict[str, Any]] | None:
    """Return None if the log does not show which tools the reply calls."""
    fields = interaction.fields
    try:
        calls = find_reply_calls(interaction.raw_reply)
        if not calls and "tool_calls" in fields:
            # A count does not show which tools were called, unless it is 0.
            if (text := to_text(fields["tool_calls"])).isdigit() or isinstance(fields["tool_calls"], int | float):
                return [] if text in ("0", "0.0", "false") else None
            calls = parse_tool_calls(fields["tool_calls"])
    except RecursionError:
        return None
    is_complete = all(call["function"]["name"] for call in calls) if calls else not interaction.calls_tools
    return calls if is_complete else None


def _build_call_event(call: dict[str, Any]) -> Event:
    arguments = decode_if_json(call["function"]["arguments"])
    arguments = arguments if isinstance(arguments, dict) else None
    return Event("tool_call", name=call["function"]["name"], call_id=call["id"], arguments=arguments)


def _build_logged_call(model: str, usage: Usage | None, cost: int | None, answer: str) -> LoggedCall:
    return LoggedCall(model, usage, cost, answer, "stop", is_side_call=False, started_at=0.0, ended_at=0.0)


async def _reject_sandbox() -> Sandbox:
    raise GraderError("a logged interaction has no workspace")
