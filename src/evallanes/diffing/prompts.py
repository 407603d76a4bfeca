"""Finds the edits between the requests of two recordings."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import UNSET
from rapidfuzz.distance import Indel

from evallanes.common.json_codec import encode_json
from evallanes.diffing.behavior import Behavior, Prompt, normalize_tool_name, read_input_text
from evallanes.diffing.calls import format_value
from evallanes.diffing.normalization import TextComparer
from evallanes.diffing.types import PromptEdit
from evallanes.diffing.word_diff import build_replacement
from evallanes.gateway.protocols.types import Json

_STATE_FIELDS = ("model", "previous_response_id", "conversation", "context", "cachedContent")
_TOOL_CONTAINERS = ("tools", "function", "toolSpec", "custom", "functionDeclarations", "function_declarations")
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_MIN_SIMILARITY = 0.5
_MAX_SIMILARITY_LENGTH = 2000
_MAX_PAIRED_PROMPTS = 20


def compare_prompts(old: Behavior, new: Behavior, comparer: TextComparer, *, has_user: bool) -> list[PromptEdit]:
    """Return the edits to the model, parameters, system prompts, tool definitions and user messages.

    With `has_user`, a simulated user wrote all messages but the first.
    """
    edits: list[PromptEdit] = []
    old_setup, new_setup = old.recording.setup, new.recording.setup
    if has_other_model := old_setup.get("model") != new_setup.get("model"):
        models = (str(setup.get("model", "")) for setup in (old_setup, new_setup))
        edits.append(PromptEdit("model", "", build_replacement(*models)))
    for old_prompt, new_prompt in _pair_prompts(old.prompts, new.prompts):
        old_model, new_model = old_prompt.request.get("model", ""), new_prompt.request.get("model", "")
        if old_model != new_model and not has_other_model:
            edits.append(PromptEdit("model", "", build_replacement(str(old_model), str(new_model))))
        if words := comparer.diff_texts(old_prompt.read_system_text(), new_prompt.read_system_text(), is_prompt=True):
            edits.append(PromptEdit("system prompt", "", words))
        edits += _compare_tools(old_prompt, new_prompt, comparer)
        edits += _compare_parameters(_read_parameters(old_prompt, old_setup), _read_parameters(new_prompt, new_setup))
    for old_message, new_message in zip(old.messages[: 1 if has_user else None], new.messages, strict=False):
        count = new_message.reply_count
        # A message that quotes a changed reply is an effect of the edit.
        if count != old_message.reply_count or old.replies[: count or 0] != new.replies[: count or 0]:
            break
        if old_message.items != new_message.items:
            old_text, new_text = (read_input_text(item.protocol, item.items) for item in (old_message, new_message))
            if words := comparer.diff_texts(old_text, new_text, is_prompt=True):
                edits.append(PromptEdit("user message", "", words))
    return edits


def _pair_prompts(old: list[Prompt], new: list[Prompt]) -> Iterator[tuple[Prompt, Prompt]]:
    """A prompt without a counterpart belongs to a subagent that only one side reached, which is not an edit."""
    if not (old and new):
        return
    # Concurrent subagents may start in either order.
    are_swapped = old[0].prefix in [item.prefix for item in new[1:]] and new[0].prefix in [
        item.prefix for item in old[1:]
    ]
    start = 0 if are_swapped else 1
    if not are_swapped:
        yield old[0], new[0]
    candidates = [(_list_first_words(prompt), prompt) for prompt in old[start:_MAX_PAIRED_PROMPTS]]
    for prompt in new[start:_MAX_PAIRED_PROMPTS]:
        words = _list_first_words(prompt)
        scores = [Indel.normalized_similarity(words, other_words) for other_words, _ in candidates]
        if scores and max(scores) >= _MIN_SIMILARITY:
            yield candidates.pop(scores.index(max(scores)))[1], prompt


def _list_first_words(prompt: Prompt) -> list[str]:
    return prompt.read_system_text()[:_MAX_SIMILARITY_LENGTH].split()


def _read_parameters(prompt: Prompt, setup: Json) -> Json:
    protocol = prompt.protocol
    excluded = (protocol.history_field, *protocol.system_fields, *protocol.tool_fields, *_STATE_FIELDS)
    # The gateway applies the candidate's settings after the agent's request is recorded.
    return (
        {key: value for key, value in prompt.request.items() if key not in excluded}
        | {key: value for key, value in setup.items() if key not in ("model", "params")}
        | dict(setup.get("params") or {})
    )


def _compare_parameters(old: Json, new: Json, prefix: str = "") -> Iterator[PromptEdit]:
    for key in old | new:
        old_value, new_value = old.get(key, UNSET), new.get(key, UNSET)
        if isinstance(old_value, dict) and isinstance(new_value, dict):
            yield from _compare_parameters(old_value, new_value, f"{prefix}{key}.")
        elif old_value != new_value:
            words = build_replacement(format_value(old_value), format_value(new_value))
            yield PromptEdit("parameters", prefix + key, words)


def _compare_tools(old: Prompt, new: Prompt, comparer: TextComparer) -> Iterator[PromptEdit]:
    old_value, new_value = (
        [prompt.request[key] for key in prompt.protocol.tool_fields if key in prompt.request] for prompt in (old, new)
    )
    if old_value != new_value:
        old_tools, new_tools = _format_tools(encode_json(old_value)), _format_tools(encode_json(new_value))
        for name in old_tools | new_tools:
            if words := comparer.diff_texts(old_tools.get(name, ""), new_tools.get(name, ""), is_prompt=True):
                yield PromptEdit("tool definition", name, words)


def list_tool_names(behavior: Behavior) -> set[str]:
    """Return the names of the tools that the requests of `behavior` offer to the model."""
    keys = {key for prompt in behavior.prompts for key in prompt.protocol.tool_fields}
    tool_lists = {encode_json(call.request.get(key)) for call in behavior.recording.calls for key in keys}
    return {name for tools in tool_lists for name in _format_tools(tools)}


@lru_cache(maxsize=64)
def _format_tools(serialized_tools: bytes) -> dict[str, str]:
    return dict(_iter_definitions(json.loads(serialized_tools)))


def _iter_definitions(value: Any) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each tool definition in `value`. The text is the same in every protocol."""
    if isinstance(value, list):
        for item in value:
            yield from _iter_definitions(item)
    elif isinstance(value, dict) and (containers := [value[key] for key in _TOOL_CONTAINERS if key in value]):
        yield from _iter_definitions(containers)
    elif isinstance(value, dict) and value:
        fields = {"parameters" if key in _SCHEMA_KEYS else key: item for key, item in value.items()}
        name = fields.pop("name", None) or fields.get("type") or next(iter(fields), "")
        lines = [str(fields.pop("description", None) or "")]
        lines += (
            f"{key}: {format_value(item)}"
            for key, item in sorted(fields.items())
            if key != "cache_control" and (key, item) != ("type", "function")
        )
        yield normalize_tool_name(str(name)), "\n".join(filter(None, lines)) or str(name)
