"""Extracts tokens and code blocks from the Markdown documentation."""

from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt
from support.project import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = [README, REPOSITORY / "CHANGELOG.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


@dataclass
class CodeBlock:
    page: str
    line: int
    text: str

    def __str__(self):
        return f"{self.page}-{self.line}"


@cache
def parse_page(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def find_inline_tokens(page, *kinds):
    return [child for token in parse_page(page) for child in token.children or () if child.type in kinds]


def find_code_blocks(*languages):
    return [
        CodeBlock(page.stem, token.map[0] + 1, token.content)
        for page in PAGES
        for token in parse_page(page)
        if token.type == "fence" and token.info in languages
    ]
