"""Removes a model's reasoning from texts that may quote its whole reply, such as an exception's message."""

import json
from collections.abc import Sequence

from evallanes.gateway.types import LoggedCall
from evallanes.parsing.reasoning import strip_reasoning
lazy from evallanes.execution.context import iter_generated_texts
lazy from evallanes.execution.text_removal import list_leaves

_PLACEHOLDER = "[reasoning]"
_MIN_LENGTH = 8
"""A shorter text is too likely to occur by coincidence."""
_MAX_ESCAPE_DEPTH = 2


class ReasoningRemover:
    """Knows the reasoning in the replies of `calls`."""

    def __init__(self, calls: Sequence[LoggedCall]) -> None:
        self._calls = calls
        self._replacements: dict[int, list[tuple[str, str]]] = {}

    def remove_reasoning(self, text: str, call_count: int | None = None) -> str:
        """Return `text` without the reasoning of the first `call_count` calls, by default all."""
        for index in range(len(self._calls) if call_count is None else call_count):
            if index not in self._replacements:
                self._replacements[index] = _list_replacements(self._calls[index])
            for old, new in self._replacements[index]:
                text = text.replace(old, new)
        return text


def _list_replacements(call: LoggedCall) -> list[tuple[str, str]]:
    reply, answer = call.text.strip(), strip_reasoning(call.text).strip()
    visible_text, texts = answer, [reply]
    if call.content:
        arguments = list_leaves([tool_call.arguments for tool_call in call.content.reply.tool_calls])
        visible_text = "\n".join([answer, *map(str, arguments)])
        texts += map(str.strip, iter_generated_texts(call.content.response_body))
    texts = [text for text in texts if text not in visible_text]
    # Lines are searched for separately, since a log may indent or truncate the reply. One may quote the system prompt.
    lines = {line.strip() for text in texts for line in text.replace(answer or "\n", "\n").splitlines()}
    fragments = {
        fragment
        for fragment in (*texts, *lines)
        if len(fragment) >= _MIN_LENGTH and fragment not in visible_text and fragment not in (call.system_prompt or "")
    } - {reply}
    for _ in range(_MAX_ESCAPE_DEPTH):
        fragments |= {form for fragment in fragments for form in _list_escaped_forms(fragment)}
    replacements = [(fragment, _PLACEHOLDER) for fragment in sorted(fragments, key=lambda text: (-len(text), text))]
    return replacements if reply == answer else [(reply, answer), *replacements]


def _list_escaped_forms(text: str) -> list[str]:
    """Return `text` as it appears inside a repr with either quote, and inside a JSON string."""
    return [
        repr(text)[1:-1],
        repr(f'"{text}')[2:-1],
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
    ]
