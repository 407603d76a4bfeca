"""Computes `context`: the texts that an agent gave its model beyond the scenario's own messages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from evallanes.common.sequences import count_common_prefix
from evallanes.config.messages import Message, get_parts
from evallanes.execution.text_removal import (
    is_phrase,
    iter_escaped_forms,
    list_fragments,
    list_leaves,
    remove_fragments,
)
from evallanes.gateway.protocols.input_texts import InputText, iter_input_texts
from evallanes.gateway.types import CallContent, LoggedCall
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.results.events import Event, parse_output

_GENERATED_KEYS = frozenset({"text", "content", "thinking", "reasoning", "reasoning_content"})
_PARAGRAPH_BREAK = re.compile(r"(\n\s*\n)")
_MIN_DUPLICATE_LENGTH = 40
"""A shorter paragraph, such as "Price: $5", can belong to several passages."""


def list_scenario_texts(events: Iterable[Event], messages: Sequence[Message] | None, system: str) -> list[str]:
    """Return the texts that the suite itself sent: the prompts in `events`, `messages` and the `system` prompt."""
    texts = [event.text for event in events if event.kind in ("prompt", "steer")]
    # An agent may format the fields of a JSON `input` separately.
    texts += [leaf for text in texts for leaf in list_leaves(parse_output(text)) if isinstance(leaf, str)]
    texts += [part["text"] for message in messages or () for part in get_parts(message) if part["type"] == "text"]
    return [text.strip() for text in dict.fromkeys([*texts, system]) if text.strip()]


def extract_context(model_calls: Iterable[LoggedCall], scenario_texts: Sequence[str]) -> list[str]:
    """Return the distinct texts in the requests of `model_calls`, without `scenario_texts` or generated text."""
    extractor = _ContextExtractor(scenario_texts)
    for call in model_calls:
        if call.content and call.is_conversational:
            if not call.is_side_call:  # Whether a title request finishes in time varies between runs.
                extractor.read_request(call.content)
            extractor.read_reply(call.content)
    return list(extractor.context)


class _ContextExtractor:
    """Reads calls in order, so that a passage that the model later quotes is not mistaken for generated text."""

    def __init__(self, scenario_texts: Sequence[str]) -> None:
        self.context: dict[str, None] = {}
        self._scenario_texts = list(iter_escaped_forms(scenario_texts))
        self._excluded_texts = set(scenario_texts)
        """The texts that are omitted if they are an entire message or result."""
        self._fragments: dict[str, None] = {}
        """The generated texts that are also removed from inside others."""
        self._seen_texts: set[str] = set()
        self._seen_paragraphs: set[str] = set()
        self._previous_history: list[Any] = []

    def read_request(self, content: CallContent) -> None:
        body, history_field = content.request_body, content.protocol.history_field
        if isinstance(history := body.get(history_field), list):
            # Each request repeats the conversation, so reading all of it would take quadratic time.
            body = body | {history_field: history[count_common_prefix(self._previous_history, history) :]}
            self._previous_history = history
        for input_text in iter_input_texts(content.protocol, body):
            text = input_text.text.strip()
            if text not in self._seen_texts and text not in self._excluded_texts:
                self._seen_texts.add(text)
                if _has_content(text := self._remove_known_text(InputText(text, input_text.is_tool_result))):
                    self.context[text] = None

    def _remove_known_text(self, input_text: InputText) -> str:
        text, is_tool_result = input_text
        scenario_texts = filter(is_phrase, self._scenario_texts) if is_tool_result else self._scenario_texts
        text = remove_fragments(text, [*scenario_texts, *self._fragments], is_tool_result=is_tool_result)
        if is_tool_result:
            return text
        # An agent that rebuilds its prompt for each call repeats passages inside a different message.
        pieces = _PARAGRAPH_BREAK.split(text)
        paragraphs = zip(["", *pieces[1::2]], pieces[::2], strict=True)
        text = "".join(gap + paragraph for gap, paragraph in paragraphs if paragraph not in self._seen_paragraphs)
        self._seen_paragraphs.update(piece for piece in pieces[::2] if len(piece) >= _MIN_DUPLICATE_LENGTH)
        return text.strip()

    def read_reply(self, content: CallContent) -> None:
        reply = content.reply
        for reply_text in dict.fromkeys([reply.text, strip_reasoning(reply.text)]):
            self._add_fragments(list_fragments(reply_text))
        arguments = list_leaves([call.arguments for call in reply.tool_calls])
        for text in (*arguments, *iter_generated_texts(content.response_body)):
            if isinstance(text, str):
                self._excluded_texts.add(text.strip())
                if text == reply.text:  # All of its fragments have been added.
                    continue
                # A name or an id that a result repeats identifies what the result is about.
                phrases = filter(is_phrase, list_fragments(text))
                self._add_fragments(phrase for phrase in phrases if not self._is_copied(phrase))

    def _add_fragments(self, fragments: Iterable[str]) -> None:
        self._fragments |= dict.fromkeys(iter_escaped_forms(fragments))

    def _is_copied(self, phrase: str) -> bool:
        return any(phrase in text for text in (*self._scenario_texts, *self.context))


def iter_generated_texts(value: Any) -> Iterator[str]:
    """Yield the texts in a response body, which include reasoning and further choices."""
    if isinstance(value, list):
        for item in value:
            yield from iter_generated_texts(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in _GENERATED_KEYS and isinstance(item, str):
                yield item
            else:
                yield from iter_generated_texts(item)


def _has_content(text: str) -> bool:
    """Return False for punctuation, and for JSON with no value, such as `{"results": []}`."""
    return any(leaf is not None and any(map(str.isalnum, str(leaf))) for leaf in list_leaves(parse_output(text)))
