"""Computes word diffs in bounded time."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from rapidfuzz.distance import Indel, Postfix, Prefix

from evallanes.diffing.types import Segment, WordDiff

MAX_COMPARED_PAIRS = 10**8
"""An alignment takes time and memory in proportion to the product of its lengths. Above this, it is skipped."""
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[^\W{_UNSPACED_SCRIPTS}]+(?:(?:['\u2019]|(?<=\d)[.,](?=\d))\w+)*|⟦[^⟧\n]{{1,20}}⟧|\S"
_TOKEN = re.compile(rf"\s*(?:{_WORD})|\s+")
_TOKEN_OR_WHITESPACE = re.compile(rf"{_WORD}|\s+")
_MIN_LENGTH_FOR_LINE_DIFF = 400
_CONTEXT_LENGTH = 60


@lru_cache(maxsize=1024)
def compute_word_diff(old: str, new: str) -> WordDiff:
    """Return the segments that turn `old` into `new`. Changed whitespace is marked only if no word changed."""
    if len(new) < _MIN_LENGTH_FOR_LINE_DIFF:
        segments = list(_diff_words(old, new))
    else:
        segments = []
        old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
        # A blank line would align unrelated paragraphs, so each one is unique.
        keys = [line if line.strip() else index for index, line in enumerate(new_lines)]
        for is_equal, old_range, new_range in _align_sequences(old_lines, keys):
            old_text, new_text = "".join(old_lines[old_range]), "".join(new_lines[new_range])
            segments += [Segment("equal", new_text)] if is_equal else _diff_words(old_text, new_text)
    if old != new and all(segment.operation == "equal" for segment in segments):
        old_tokens, new_tokens, segments = _TOKEN_OR_WHITESPACE.findall(old), _TOKEN_OR_WHITESPACE.findall(new), []
        for is_equal, old_range, new_range in _align_sequences(old_tokens, new_tokens):
            old_text, new_text = "".join(old_tokens[old_range]), "".join(new_tokens[new_range])
            segments += [Segment("equal", new_text)] if is_equal else build_replacement(old_text, new_text)
    return merge_segments(segments)


def build_replacement(old: str, new: str) -> WordDiff:
    """Return the word diff that replaces all of `old` with `new`."""
    return tuple(segment for segment in (Segment("removed", old), Segment("added", new)) if segment.text)


def merge_segments(segments: Sequence[Segment]) -> WordDiff:
    """Join the adjacent `segments` that have the same operation, and drop empty ones."""
    merged: list[Segment] = []
    for segment in segments:
        if merged and merged[-1].operation == segment.operation:
            merged[-1] = Segment(segment.operation, merged[-1].text + segment.text)
        elif segment.text:
            merged.append(segment)
    return tuple(merged)


def list_edits(words: WordDiff) -> list[tuple[int, str, str]]:
    """Return the index of the first segment, the removed text and the added text of each edit in `words`."""
    edits: list[tuple[int, str, str]] = []
    for index, segment in enumerate(words):
        if segment.operation == "removed":
            edits.append((index, segment.text, ""))
        elif segment.operation == "added" and index and words[index - 1].operation == "removed":
            edits[-1] = (index - 1, edits[-1][1], segment.text)
        elif segment.operation == "added":
            edits.append((index, "", segment.text))
    return edits


def split_words(text: str) -> list[str]:
    """Return the words and punctuation marks of `text`."""
    return [word for token in _TOKEN.findall(text) if (word := token.strip())]


def shorten_context(words: WordDiff) -> WordDiff:
    """Return `words` with an ellipsis for the unchanged text that is far from any edit."""
    shortened = list(words)
    for index, segment in enumerate(words):
        if segment.operation == "equal" and len(segment.text) > 3 * _CONTEXT_LENGTH:
            head, tail = segment.text[:_CONTEXT_LENGTH], segment.text[-_CONTEXT_LENGTH:]
            head = f"{head.rpartition(' ')[0] or head} " if index else ""
            tail = f" {tail.partition(' ')[2] or tail}" if index < len(words) - 1 else ""
            shortened[index] = Segment("equal", f"{head}…{tail}")
    return tuple(shortened)


def _diff_words(old: str, new: str) -> Iterator[Segment]:
    if old == new:
        yield Segment("equal", new)
        return
    # Tokenizing is the slow part, so it omits what the texts share at either end, apart from one word.
    prefix_length = Prefix.similarity(old, new)
    suffix_length = min(Postfix.similarity(old, new), min(len(old), len(new)) - prefix_length)
    head, suffix = "".join(new[:prefix_length].rsplit(" ", 2)[:-2]), new[len(new) - suffix_length :]
    tail = "".join(f" {text}" for text in suffix.split(" ", 2)[2:])
    yield Segment("equal", head)
    yield from _diff_tokens(*(_TOKEN.findall(text[len(head) : len(text) - len(tail)]) for text in (old, new)))
    yield Segment("equal", tail)


def _diff_tokens(old_tokens: list[str], new_tokens: list[str]) -> Iterator[Segment]:
    for is_equal, old_range, new_range in _align_sequences(
        list(map(str.lstrip, old_tokens)), list(map(str.lstrip, new_tokens))
    ):
        old_text, new_text = "".join(old_tokens[old_range]), "".join(new_tokens[new_range])
        if is_equal:
            yield Segment("equal", new_text)
            continue
        # The whitespace around an edit is context, so that the edit is the same wherever it occurs.
        text = new_text or old_text
        yield Segment("equal", text[: len(text) - len(text.lstrip())])
        yield from build_replacement(old_text.strip(), new_text.strip())
        if text.strip():
            yield Segment("equal", text[len(text.rstrip()) :])
        if not (new_text or new_range.start) and old_range.stop < len(old_tokens):
            following_token = old_tokens[old_range.stop]
            yield Segment("equal", following_token.removesuffix(following_token.lstrip()))


def _align_sequences(old: Sequence[object], new: Sequence[object]) -> Iterator[tuple[bool, slice, slice]]:
    """Yield whether they are equal, and the range in `old` and in `new`, of alternating equal and changed runs."""
    start = end = 0
    if len(old) * len(new) > MAX_COMPARED_PAIRS:
        shortest = min(len(old), len(new))
        start = next((index for index in range(shortest) if old[index] != new[index]), shortest)
        end = next((index for index in range(shortest - start) if old[~index] != new[~index]), shortest - start)
    if (len(old) - start - end) * (len(new) - start - end) > MAX_COMPARED_PAIRS:
        blocks = [(0, 0, start), (len(old) - end, len(new) - end, end), (len(old), len(new), 0)]
    else:
        blocks = [(block.a, block.b, block.size) for block in Indel.editops(old, new).as_matching_blocks()]
    old_index = new_index = 0
    for old_start, new_start, size in blocks:
        if old_index < old_start or new_index < new_start:
            yield False, slice(old_index, old_start), slice(new_index, new_start)
        old_index, new_index = old_start + size, new_start + size
        if size:
            yield True, slice(old_start, old_index), slice(new_start, new_index)
