"""The manual's links, its commands and its generated pages."""

import re
import runpy
import shlex
from itertools import pairwise, takewhile

import pytest
from support.docs_parser import PAGES, README, find_code_blocks, find_inline_tokens, parse_page
from support.project import REPOSITORY

from evallanes.cli.main import COMMANDS, build_command_parser
from evallanes.common.errors import DiagnosticCollector
from evallanes.flags import RUN_FLAGS
from evallanes.planning.options import RunOptions

COMMAND_LINE = re.compile(r"""^(?:\w+=(?:"[^"]*"|\S*) +)*((?:evallanes|pytest) .*)""", re.MULTILINE)


def get_anchors(page):
    """Return the anchors that GitHub generates from the headings of `page`."""
    headings = [text.content for token, text in pairwise(parse_page(page)) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def iter_links(page):
    for span in find_inline_tokens(page, "link_open", "image"):
        if not (address := span.attrs.get("href") or span.attrs["src"]).startswith("https://"):
            path, _, anchor = address.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def list_code_spans(page):
    return [span.content for span in find_inline_tokens(page, "code_inline")]


def test_generated_reference_is_current():
    pages = runpy.run_path(str(REPOSITORY / "scripts/reference.py"))["build_pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert stale == [], "run `make reference`"


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in iter_links(page)
        if not target.exists() or (anchor and anchor not in get_anchors(target))
    ]
    assert broken == []


def test_readme_links_every_page():
    assert set(PAGES) - {target for target, _ in iter_links(README)} == {README}


def test_named_source_files_scripts_and_make_targets_exist():
    makefile = (REPOSITORY / "Makefile").read_text()
    code_spans = [text for page in PAGES for text in list_code_spans(page)]
    targets = [text.split()[1] for text in code_spans if text.startswith("make ")]
    scripts = re.findall(r"\bscripts/[\w.-]+", " ".join(code_spans))
    sources = [
        text
        for text in list_code_spans(REPOSITORY / "docs/development/architecture.md")
        if re.fullmatch(r"\w+/[\w/]*(\.py)?", text)
    ]
    assert targets and scripts and sources
    assert [target for target in targets if f"\n{target}:" not in makefile] == []
    assert [script for script in scripts if not (REPOSITORY / script).exists()] == []
    roots = (REPOSITORY / "src/evallanes", REPOSITORY)
    assert [source for source in sources if not any((root / source).exists() for root in roots)] == []


def list_command_lines():
    texts = [block.text for block in find_code_blocks("sh", "")] + list_code_spans(README)
    return sorted({line.partition(" #")[0].strip() for text in texts for line in COMMAND_LINE.findall(text)})


@pytest.mark.parametrize("line", list_command_lines())
def test_documented_command_parses(line, pytestconfig):
    program, *argv = takewhile(lambda word: word not in ("|", ">", "&&", "||"), shlex.split(line))
    if program == "pytest":
        parsed = pytestconfig._parser.parse(argv)
        flags = {name: getattr(parsed, f"eval_{name}".replace("-", "_")) for name in RUN_FLAGS}
    else:
        assert argv[0] in COMMANDS
        parsed = build_command_parser(argv[0]).parse_intermixed_args(argv[1:])
        flags = {name: getattr(parsed, name) for name in RUN_FLAGS if argv[0] == "run"}
    problems = DiagnosticCollector()  # A run's parser leaves the values of its options to this.
    RunOptions.from_flags(flags, "--", problems)
    problems.raise_if_any()


def test_inline_commands_use_valid_options():
    mentions = {text for page in PAGES for text in list_code_spans(page) if re.match(r"evallanes [a-z]", text)}
    assert mentions
    for mention in mentions:
        name = mention.split()[1]
        assert name in COMMANDS, mention
        valid_options = re.findall(r"--[\w-]+", build_command_parser(name).format_help())
        assert set(re.findall(r"--[\w-]+", mention)) <= set(valid_options), mention
