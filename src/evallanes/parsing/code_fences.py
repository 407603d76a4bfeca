"""Fenced code blocks in model text, as CommonMark defines them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

lazy from markdown_it import MarkdownIt

_LINE_ENDING = re.compile(r"\r\n?|\n")


@dataclass(frozen=True, slots=True)
class CodeBlock:
    """A fenced code block. `is_closed` is whether its closing fence is on a separate line."""

    content: str
    start: int
    end: int
    """Character offsets of the block's lines, fences included."""
    is_closed: bool


@cache
def _create_parser() -> MarkdownIt:
    # An HTML block would hide a fence that follows a line such as `<think>`.
    return MarkdownIt("commonmark").disable(["inline", "html_block"])


def find_code_blocks(text: str) -> Iterator[CodeBlock]:
    """Yield the fenced code blocks of `text`, in order."""
    if "```" not in text and "~~~" not in text:
        return
    offsets = [0, *(line_ending.end() for line_ending in _LINE_ENDING.finditer(text)), len(text)]
    for token in _create_parser().parse(text if text.endswith("\n") else f"{text}\n"):
        if token.type == "fence" and token.map:
            first, last = token.map
            is_closed = last - first == token.content.count("\n") + 2
            # Models also put the closing fence at the end of the last line of code, where CommonMark ignores it.
            content = token.content if is_closed else token.content.rstrip().removesuffix(token.markup)
            yield CodeBlock(content, offsets[first], offsets[last], is_closed)


def unwrap_code_fence(text: str) -> str | None:
    """Return the code if `text` is exactly one fenced block, ignoring outer whitespace; otherwise None."""
    text = text.strip()
    block = next(find_code_blocks(text), None)
    return block.content if block and (block.start, block.end) == (0, len(text)) else None
