"""Removes known texts, such as a model's earlier reply, from a text that embeds them.

A short text can also occur by coincidence: the query "refund policy" is in most passages that it retrieves. So the
shorter a text is, the more clearly it must be delimited to be removed.
"""

import json
import re
from collections.abc import Iterable, Iterator

from evallanes.results.events import parse_output

_MIN_PHRASE_WORDS = 3
_MIN_PHRASE_LENGTH = 16
_MIN_DISTINCTIVE_LENGTH = 50
"""A text of this length is removed wherever it occurs."""
_MIN_LABELLED_LENGTH = 6
"""A shorter text, such as "yes", is removed only if it is an entire line."""
_CONTEXT_LENGTH = 200
_MARKER = "\ue001"
_LABEL = r"(?:[#*]{1,4} ?)?\w+(?: \w+){0,4}\*{0,2}:\*{0,2}"
_ROLE_LABEL = re.compile(r"[#* ]*(?:user|human|customer|assistant|ai|agent|bot)\**:[* ]*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_LIST_MARKER = re.compile(r"^\s*(?:[-*\u2022]|\d{1,3}[.)])\s+")
_EMPTY_ELEMENT = re.compile(rf"<([\w-]++)[^<>]*+>[\s{_MARKER}]*{_MARKER}\s*</\1>")
_EMPTY_LINE = re.compile(
    rf"^(?:{_LABEL}[ \t]*\n?)?[ \t]*(?:\d{{1,3}}[.)])?[^\w\n{_MARKER}]*{_MARKER}[^\w\n]*(?:\n|\Z)", re.MULTILINE
)
_TRAILING_LABELS = re.compile(rf"(?:^{_LABEL}\s*)+\Z", re.MULTILINE)
_SENTENCE_CONTINUATION = re.compile(r",? \w")
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]")


def list_leaves(value: object) -> Iterator[object]:
    """Yield the scalars in the JSON `value`."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from list_leaves(item)
    else:
        yield value


def list_fragments(text: str) -> list[str]:
    """Return `text`, and the parts of it that an agent may pass on: its JSON strings, lines and sentences."""
    value = parse_output(text.strip().removeprefix("```json").strip("`\n"))
    leaves = [leaf for leaf in list_leaves(value) if isinstance(leaf, str)] if isinstance(value, dict | list) else []
    lines = [_LIST_MARKER.sub("", line) for leaf in leaves or [text] for line in leaf.splitlines()]
    sentences = [sentence for line in lines for sentence in _SENTENCE_END.split(line) if is_phrase(sentence)]
    fragments = (fragment.strip() for fragment in (text, text.strip().strip("\"'"), *leaves, *lines, *sentences))
    return [fragment for fragment in dict.fromkeys(fragments) if any(map(str.isalnum, fragment))]


def is_phrase(text: str) -> bool:
    """Return whether `text` has several words, unlike a name or an id."""
    return len(text.split()) >= _MIN_PHRASE_WORDS or len(_UNSPACED_SCRIPT.findall(text)) >= 2 * _MIN_PHRASE_WORDS


def iter_escaped_forms(texts: Iterable[str]) -> Iterator[str]:
    """Yield each of `texts`, and its forms inside a JSON or Python string."""
    for text in texts:
        json_forms = (json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
        yield from dict.fromkeys((text, *json_forms, repr(text)[1:-1]))


def remove_fragments(text: str, fragments: Iterable[str], *, is_tool_result: bool) -> str:
    """Return `text` without `fragments`, nor the labels and tags that then have no content."""
    original_text = text
    for fragment in sorted(fragments, key=len, reverse=True):
        if fragment in text:
            text = _mark_occurrences(text, fragment, is_tool_result)
    if text == original_text:
        return text
    if not isinstance(parse_output(text), dict | list):
        text = _EMPTY_LINE.sub("", _EMPTY_ELEMENT.sub(_MARKER, text))
        text = _TRAILING_LABELS.sub("", text)
    return text.replace(_MARKER, "").strip()


def _mark_occurrences(text: str, fragment: str, is_tool_result: bool) -> str:
    if len(fragment) >= _MIN_DISTINCTIVE_LENGTH:
        return text.replace(fragment, _MARKER)
    pieces = text.split(fragment)
    marked_pieces = pieces[:1]
    for index in range(1, len(pieces)):
        before = ((fragment if index > 1 else "") + pieces[index - 1][-_CONTEXT_LENGTH:]).rpartition("\n")[2]
        after = (pieces[index][:_CONTEXT_LENGTH] + (fragment if index + 1 < len(pieces) else "")).partition("\n")[0]
        marked_pieces += (
            _MARKER if _is_delimited(fragment, before, after, is_tool_result) else fragment,
            pieces[index],
        )
    return "".join(marked_pieces)


def _is_delimited(fragment: str, before: str, after: str, is_tool_result: bool) -> bool:
    """Return whether `fragment` was inserted between `before` and `after`, the rest of its line."""
    is_line_end = not after.strip() or after.startswith("</")
    if is_line_end and (not _LIST_MARKER.sub("", before).strip() or before.endswith(">")):
        return True
    if is_line_end and not is_tool_result and _ROLE_LABEL.fullmatch(before):  # A conversation as one text.
        return True
    if not is_phrase(fragment) and len(fragment) < _MIN_PHRASE_LENGTH:
        is_labelled = before.rstrip(" *").endswith(":") and is_line_end and not is_tool_result
        return is_labelled and (len(fragment) >= _MIN_LABELLED_LENGTH or fragment.endswith((".", "?", "!")))
    if fragment.endswith((".", "?", "!", "\u3002", "\uff1f")) or before.rstrip().endswith(":"):
        return True
    is_inside_word = before[-1:].isalnum() or after[:1].isalnum()
    ends_sentence = before[-2:-1].isalnum() and before.endswith(" ") and after.startswith((".", ",", ";", "!", "?"))
    return not (is_inside_word or ends_sentence or _SENTENCE_CONTINUATION.match(after))
