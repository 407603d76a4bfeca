"""Separates the answer from reasoning that a model writes inline, as it does when its server has no parser for it."""

import re
from bisect import bisect_right
from collections.abc import Callable

from pydantic_core import from_json

lazy from evallanes.parsing.code_fences import find_code_blocks

_TAG_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
_CLOSING_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in _TAG_NAMES},
    "[think]": "[/think]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma
}
_HARMONY_CHANNEL = "<|channel|>"
_TAG = re.compile(
    "|".join(map(re.escape, (*_CLOSING_TAGS, *_CLOSING_TAGS.values(), _HARMONY_CHANNEL))), re.IGNORECASE | re.ASCII
)
_HARMONY_START = re.compile(
    r"\s*(?:<\|start\|>assistant[^<]{0,99})?<\|channel\|>\w+[^<]{0,99}<\|(?:message|constrain)\|>"
)
_HARMONY_FINAL = re.compile(
    r"<\|channel\|>final\s*(?:<\|constrain\|>\s*\w*\s*)?<\|message\|>(.*?)(?:<\|(?:end|return|start)\|>|\Z)", re.DOTALL
)
# What remains of the harmony format when the server drops its special tokens.
_DECODED_HARMONY = re.compile(r"\s*analysis\S.*?assistantfinal", re.DOTALL)
_WHITESPACE = re.compile(r"[\s\ufeff\u200b]*")
_BLANK_LINES = re.compile(r"\A(?:\s*\n|[ \t]*)")

_CONTEXT_LENGTH = 80
_QUOTES = {"`": "`", '"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019", "(": ")", "*": "*"}
_SENTENCE_BEFORE = re.compile(r"[\w,:][ \t]\Z")
_SENTENCE_AFTER = re.compile(r"[.,;:!?)](?!\w)|[ \t]+[a-z]|\s*\Z")
_ANSWER_START = re.compile(r"[\w\r\n{]")
_NOUN_CONTEXT = re.compile(r"[ \t]+(?:tags?|tokens?|blocks?|is|are|and|opens|starts|marks|closes|ends)\b")


def has_reasoning_tag(text: str) -> bool:
    """Return whether `text` contains any opening or closing reasoning tag."""
    return bool(_TAG.search(text))


def may_contain_reasoning(text: str) -> bool:
    """Return False if `text` has none of the substrings that every reasoning marker needs. This is the fast path."""
    return "<" in text or "[" in text or "\u25c1" in text or "assistantfinal" in text


def strip_reasoning(text: str) -> str:
    """Return the answer in `text`, which is empty if the reasoning never ends. A mention of a tag is preserved."""
    if not may_contain_reasoning(text):
        return text
    if decoded := _DECODED_HARMONY.match(text):
        return text[decoded.end() :]
    tags = list(_TAG.finditer(text))
    if not tags or _is_json(text):
        return text
    is_in_code = _create_code_lookup(text)
    first = tags[0]
    if _HARMONY_START.match(text) or (
        text.endswith("<|end|><|start|>assistant", 0, first.start())
        and _HARMONY_FINAL.match(text, first.start())
        and "<|message|>" not in text[: first.start()]
        and not is_in_code(first.start())
    ):
        return "\n".join(_HARMONY_FINAL.findall(text))
    return _strip_blocks(text, tags, is_in_code)


def _strip_blocks(text: str, tags: list[re.Match[str]], is_in_code: Callable[[int], bool]) -> str:
    names = [tag[0].lower() for tag in tags]
    is_mention = [is_in_code(tag.start()) or _is_in_sentence(tag) for tag in tags]
    answer_parts: list[str] = []
    block_end, answer_start = 0, _skip_whitespace(text, 0)
    example_openings: dict[str, int] = {}  # The index of each opening tag that starts no block, by its closing tag.
    for index, tag in enumerate(tags):
        if tag.start() < block_end or names[index] == _HARMONY_CHANNEL:
            continue
        if closing_tag := _CLOSING_TAGS.get(names[index]):
            is_interleaved = block_end and not is_mention[index] and not _is_introduced(tag)
            is_block = tag.start() == answer_start or is_interleaved
            end = _find_block_end(tags, names, is_mention, index) if is_block else None
            if end is None:
                example_openings[closing_tag] = index
                continue
            if tag.start() > answer_start:
                answer_parts.append(text[block_end : tag.start()])
            block_end = end
        else:
            opening_index = example_openings.pop(names[index], None)
            ends_example = opening_index is not None and not (
                is_mention[opening_index] and _ANSWER_START.match(text, tag.end())
            )
            if is_mention[index] or ends_example:
                continue
            # The chat template supplied the opening tag, so all text so far is reasoning.
            answer_parts.clear()
            block_end = tag.end()
        answer_start = _skip_whitespace(text, block_end)
        if text.startswith("{", answer_start) and _is_json(text[answer_start:]):
            break
    if not block_end:
        return text
    return "".join(_BLANK_LINES.sub("", part) for part in (*answer_parts, text[block_end:]))


def _is_introduced(tag: re.Match[str]) -> bool:
    """Whether the text before the tag presents it as an example: an unfinished sentence, a quote or a colon."""
    before = tag.string[max(0, tag.start() - _CONTEXT_LENGTH) : tag.start()]
    return bool(_SENTENCE_BEFORE.search(before)) or before[-1:] in _QUOTES or before.rstrip().endswith(":")


def _find_block_end(
    tags: list[re.Match[str]], names: list[str], is_mention: list[bool], opening_index: int
) -> int | None:
    """Return the offset after the block that `tags[opening]` starts, or None if that tag is only mentioned."""
    text, closing_tag = tags[opening_index].string, _CLOSING_TAGS[names[opening_index]]
    fallback = None
    for index in range(opening_index + 1, len(tags)):
        if names[index] == closing_tag:
            if not is_mention[index]:
                return tags[index].end()
            fallback = fallback or tags[index].end()
        elif fallback and names[index] == names[opening_index]:
            break
    return None if _NOUN_CONTEXT.match(text, tags[opening_index].end()) else fallback or len(text)


def _is_in_sentence(tag: re.Match[str]) -> bool:
    """Whether the tag is quoted, in a code span, or a word of a sentence."""
    text, (start, end) = tag.string, tag.span()
    before = text[max(0, start - _CONTEXT_LENGTH) : start].rpartition("\n")[2]
    after = text[end : end + _CONTEXT_LENGTH].partition("\n")[0]
    return bool(
        (before and after and _QUOTES.get(before[-1]) == after[0] and before[-2:-1] in " ([{:=*")
        or (before.count("`") % 2 and "```" not in before and "`" in after)
        or (_SENTENCE_BEFORE.search(before) and _SENTENCE_AFTER.match(text, end))
        or _NOUN_CONTEXT.match(after)
    )


def _create_code_lookup(text: str) -> Callable[[int], bool]:
    """Return a predicate for offsets inside closed code fences. Reasoning may end inside an unclosed one."""
    boundaries = [offset for block in find_code_blocks(text) if block.is_closed for offset in (block.start, block.end)]
    return lambda offset: bisect_right(boundaries, offset) % 2 == 1


def _skip_whitespace(text: str, offset: int) -> int:
    whitespace = _WHITESPACE.match(text, offset)
    return whitespace.end() if whitespace else offset


def _is_json(text: str) -> bool:
    """A tag inside a JSON string is data."""
    try:
        from_json(text)
    except ValueError:
        return False
    return True
