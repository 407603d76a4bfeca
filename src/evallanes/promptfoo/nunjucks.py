"""Translates Nunjucks templates to Jinja templates that render the same text."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from evallanes.common.errors import Diagnostic, InputError, InvalidSettingError, SourceLocation
from evallanes.common.text import to_text
from evallanes.parsing.template_sandbox import MAX_OUTPUT_LENGTH
from evallanes.parsing.templates import Template
from evallanes.parsing.yaml_loader import Node
from evallanes.parsing.yaml_writer import escape_template
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.nunjucks_expressions import ExpressionTranslator, UnsupportedSyntaxError, ValueSamples
from evallanes.promptfoo.values import TemplateText, to_javascript_string

MARKUP = re.compile(r"\{[{%#]")
SIMPLE_OUTPUT = re.compile(r"\{\{\s*([^\W\d]\w*)\s*\}\}")
_RAW_BLOCK = re.compile(r"\{%\s*raw\s*%\}")
_UNCLOSED_TAG = re.compile(r"\{%[^%\n]*+$|\{\{[^}\n]*+$|\{#[^#\n]*+$", re.MULTILINE)
_TAG = re.compile(
    r"\{%\s*(?P<block>raw|verbatim)\s*%\}(?P<raw>.*?)\{%\s*end(?P=block)\s*%\}"
    r"|(?P<comment>(?:(?<!\s)\s*\{#-|\{#).*?(?:-#\}\s*|#\}))"
    r"|(?P<open>\{[{%]-?)(?P<body>.*?)(?P<close>-?[%}]\})",
    re.DOTALL,
)
_LOOP = re.compile(r"(\s*\w+\s*(?:,\s*\w+\s*)?\sin\s)(.*)", re.DOTALL)
_LONE_GUARD = re.compile(r"\s*\(([\w.]+ \| default\(''\))\)\s*")
_HINT = "Write it as a Jinja template, or put the rendered text in a variable."


class InvalidTemplateError(UntranslatableError):
    """The template has a syntax error, or fails for a test's variables."""


def to_jinja(text: str) -> str:
    """Return the template source of a translated `text`, which is literal unless it is a `TemplateText`."""
    return str(text) if isinstance(text, TemplateText) else escape_template(text)


@lru_cache(maxsize=1024)
def _compile_template(source: str) -> Template:
    return Template(Node(source, SourceLocation("template")))


class TemplateTranslator:
    """Its methods raise `UntranslatableError` at `location`."""

    def __init__(self) -> None:
        self.environment: dict[str, str] = {}
        """The values in the config's `env` that are not credentials."""
        self.samples = ValueSamples(())
        self._translations: dict[str, str] = {}

    def set_test_variables(self, variables: Sequence[Mapping[str, Any]]) -> None:
        """Set the `variables` of every test, for which `translate_template` must be correct."""
        self.samples, self._translations = ValueSamples(variables), {}

    def translate_template(self, text: str, location: SourceLocation) -> str:
        """Return a `TemplateText` that renders like `text` for every test, or a plain string if it is constant."""
        if text not in self._translations:
            self._translations[text] = self._translate_text(text, self.samples, location)
        return self._translations[text]

    def render_template(self, text: str, variables: Mapping[str, Any], location: SourceLocation) -> str:
        """Return the text that Nunjucks renders for `variables`."""
        if not MARKUP.search(SIMPLE_OUTPUT.sub("", text)):
            names = SIMPLE_OUTPUT.findall(text)
            values = {name: to_javascript_string(variables.get(name)) for name in set(names)}
            if sum(len(values[name]) for name in names) > MAX_OUTPUT_LENGTH:
                message = f"a template expands to over {MAX_OUTPUT_LENGTH >> 20} MiB"
                raise InputError(Diagnostic(location, message, "Shorten its variables."))
            return SIMPLE_OUTPUT.sub(lambda match: values[match[1]], text)
        translation = self._translate_text(text, ValueSamples([variables]), location)
        if not isinstance(translation, TemplateText):
            return translation
        try:
            return to_text(_compile_template(str(translation)).render({**variables, "row": variables}))
        except InvalidSettingError as error:
            raise InvalidTemplateError(location, error.message, _HINT) from None

    def _translate_text(self, text: str, samples: ValueSamples, location: SourceLocation) -> str:
        if not MARKUP.search(text) or (_UNCLOSED_TAG.search(text) and not _RAW_BLOCK.search(text)):
            return text
        expressions = ExpressionTranslator(samples, self.environment)
        try:
            source = _TAG.sub(lambda match: _translate_tag(match, expressions), text)
            _compile_template(source)
        except UnsupportedSyntaxError as error:
            raise UntranslatableError(location, f"the template uses {error}", _HINT) from None
        except InputError as error:
            raise InvalidTemplateError(location, error.diagnostics[0].message, _HINT) from None
        return TemplateText(source)


def _translate_tag(match: re.Match[str], expressions: ExpressionTranslator) -> str:
    if match["comment"]:
        return ""
    if match["block"]:
        return f"{{% raw %}}{match['raw']}{{% endraw %}}"
    if match["open"].startswith("{%"):
        return match["open"] + _translate_statement(match["body"], expressions) + match["close"]
    expression = expressions.translate_output(match["body"])
    if guard := _LONE_GUARD.fullmatch(expression):
        expression = f" {guard[1]} "
    return match["open"] + expression + match["close"]


def _translate_statement(body: str, expressions: ExpressionTranslator) -> str:
    head, rest = re.findall(r"(\s*\w*)(.*)", body, re.DOTALL)[0]
    match head.strip():
        case "else" | "endif" | "endfor" | "endset":
            return body
        case "if" | "elif" | "elseif":
            return f"{head.replace('elseif', 'elif')}{expressions.translate_condition(rest)}"
        case "set":
            name, operator, value = rest.partition("=")
            expression = expressions.translate_expression(value)
            expressions.local_names[name.strip()] = ValueSamples(())
            return f"{head}{name}{operator}{expression}"
        case "for" if loop := _LOOP.fullmatch(rest):
            names, samples = re.findall(r"\w+", loop[1])[:-1], expressions.find_samples(loop[2])
            iterable = expressions.translate_expression(loop[2])
            is_mapping = len(names) == 2 and "object" in samples.kinds
            expressions.local_names |= dict.fromkeys(names, ValueSamples(()))
            if is_mapping or len(names) == 1:
                expressions.local_names[names[-1]] = samples.collect_items()
            return f"{head}{loop[1]}" + (f"({iterable.strip()} or {{}}) | items " if is_mapping else iterable)
    raise UnsupportedSyntaxError(f"the tag '{head.strip()[:30]}'")
