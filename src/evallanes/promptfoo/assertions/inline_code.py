"""Turns the inline code of an assertion into a function body that contains no variable's text.

promptfoo renders the code as a template, so a quote in a variable can change it. Here each `{{ tag }}` becomes a
placeholder, which the adapter fills with data when the code runs.
"""

import re
from typing import NamedTuple

_TAG = re.compile(r"\{\{(.+?)\}\}", re.DOTALL)
_PLACEHOLDER = re.compile(r"@@(\w+)@@")
_QUOTED = r"""'(?:\\.|[^\\'\n])*+'|"(?:\\.|[^\\"\n])*+\""""
# A slash starts a regular expression unless it follows a value.
_JAVASCRIPT_REGEX = (
    r"(?:(?<=[(,=:\[!&|?{;>])|(?<=return)|^)\s*+/(?![/*])(?:\\.|\[(?:\\.|[^\]\\])*+\]|[^/\\\n])++/[a-z]*"
)
_TOKENS = {
    "javascript": re.compile(
        rf"//[^\n]*|/\*.*?\*/|(?P<literal>{_QUOTED}|`(?:\\.|[^\\`])*+`|{_JAVASCRIPT_REGEX})"
        r"|@@(?P<name>\w+)@@|(?P<punctuation>[;()\[\]{}])",
        re.DOTALL | re.MULTILINE,
    ),
    "python": re.compile(
        rf"""#[^\n]*|(?P<literal>(?:\b[rRfFuU]{{1,2}})?(?:'{{3}}.*?'{{3}}|"{{3}}.*?"{{3}}|{_QUOTED}))|@@(?P<name>\w+)@@""",
        re.DOTALL,
    ),
}
_INTERPOLATED_PLACEHOLDER = re.compile(r"(?:^`.*\$|^[rR]?[fF].*)\{[^}]*@@\w+@@", re.DOTALL)


class UnsupportedTemplateError(Exception):
    """A template in the code cannot be replaced with data."""


class InlineCode(NamedTuple):
    """`code` with the Nunjucks template of each placeholder. Those in `literal_names` were outside any string."""

    code: str
    templates: dict[str, str]
    literal_names: set[str]


def extract_templates(code: str, language: str) -> InlineCode:
    """Replace the tags of `code` with calls of `fill` and `literal`. Raises `UnsupportedTemplateError`."""
    templates: dict[str, str] = {}
    literal_names: set[str] = set()

    def replace_tag(tag: re.Match[str]) -> str:
        expression = tag[1].strip()
        name = expression if expression.isidentifier() and expression.isascii() else f"{len(templates) + 1}"
        templates[name] = tag[0]
        return f"@@{name}@@"

    def replace_token(token: re.Match[str]) -> str:
        if token["name"]:
            literal_names.add(token["name"])
            return f'literal("{token["name"]}")'
        if not _PLACEHOLDER.search(text := token["literal"] or ""):
            return token[0]
        if _INTERPOLATED_PLACEHOLDER.match(text):
            raise UnsupportedTemplateError
        return f"{text.removesuffix(text.lstrip())}fill({text.lstrip()})"

    if "{%" in code or _PLACEHOLDER.search(code):
        raise UnsupportedTemplateError
    return InlineCode(_TOKENS[language].sub(replace_token, _TAG.sub(replace_tag, code)), templates, literal_names)


def build_function_body(code: str, language: str) -> str:
    """Return `code` with the `return` that promptfoo adds to an assertion of one line."""
    code = code.rstrip() if language == "javascript" else code
    if "\n" in code:
        return code
    if language == "python":
        return f"return {code}"
    code = code.strip().rstrip(";")
    if not re.match(r"(?:const|let|var)\s", code):
        return f"return {code}"
    depth, offset = 0, 0
    for token in _TOKENS[language].finditer(code):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == ";" and depth == 0:
            offset = token.end()
    return f"{code[:offset]} return {code[offset:].strip()}" if offset else code
