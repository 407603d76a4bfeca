"""Renders each prompt for each test, to find the tests and the candidates that need special handling."""

import re
from dataclasses import dataclass

from evallanes.common.errors import InputError, InvalidSettingError
from evallanes.common.text import Cell, to_text
from evallanes.config.messages import find_messages, parse_messages
from evallanes.parsing.templates import Template
from evallanes.parsing.yaml_loader import create_node
from evallanes.promptfoo.context import ImportContext, ImportedTest
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.nunjucks import MARKUP, SIMPLE_OUTPUT
from evallanes.promptfoo.prompts import ImportedPrompt, parse_json_container

_UNTRIMMED_LINE = re.compile(r"(?:\A|\n)\s|\s(?:\n|\Z)")
_JSON_SCALAR = re.compile(r'-?\d+(?:\.\d+)?|true|false|null|"[^"\n]*"')
_ROLE_LINE = re.compile(r"^[^\S\n]*(?:system|user|assistant|thinking):", re.MULTILINE)


@dataclass(slots=True)
class RenderedTraits:
    """What is true of a prompt's rendered text in at least one test."""

    is_blank: bool = False
    is_structured: bool = False
    """The text is a JSON list or object."""
    has_other_json: bool = False
    """The text is JSON, but not a message list."""
    has_untrimmed_lines: bool = False
    has_role_lines: bool = False


def inspect_prompt(prompt: ImportedPrompt, tests: list[ImportedTest], context: ImportContext) -> RenderedTraits:
    """Render `prompt` for `tests`, and skip each test for which that fails. Raises `UntranslatableError`."""
    traits = RenderedTraits()
    if prompt.is_built_by_adapter:
        return traits
    try:
        template = Template(create_node(prompt.template, prompt.location))
    except InputError as error:
        raise UntranslatableError(prompt.location, error.diagnostics[0].message, "Rewrite it in Jinja.") from None
    active_tests = [test for test in tests if not test.skip_finding]
    for name in sorted(template.variable_names - {"row"}) if active_tests else ():
        if not any(name in test.variables for test in active_tests):
            message = f"this prompt reads '{name[:60]}', which no test defines, so it is empty as in promptfoo"
            context.findings.add_difference(prompt.location, message, "Check the variable's name, or the CSV header.")
    # A text that only inserts variables renders 2.5 times as fast without Jinja.
    is_simple = not (
        prompt.is_json or isinstance(prompt.template, list) or MARKUP.search(SIMPLE_OUTPUT.sub("", prompt.text))
    )
    for test in active_tests:
        try:
            value = (
                context.templates.render_template(prompt.text, test.variables, test.location)
                if is_simple
                else template.render({**test.variables, "row": test.variables})
            )
            if isinstance(prompt.template, list):
                parse_messages(value)
                continue
            text = to_text(value)
            traits.is_blank |= not text.strip()
            traits.is_structured |= (is_container := parse_json_container(text) is not None)
            if not find_messages(Cell(text)):
                traits.has_other_json |= is_container or bool(_JSON_SCALAR.fullmatch(text.strip()))
                traits.has_untrimmed_lines = traits.has_untrimmed_lines or bool(_UNTRIMMED_LINE.search(text))
                traits.has_role_lines = traits.has_role_lines or bool(_ROLE_LINE.search(text))
            if text.lstrip().startswith("- role:"):
                raise InvalidSettingError("the prompt is a message list in YAML", "Write the list as JSON.")
        except InvalidSettingError as error:
            message = f"with this test, {error.message} at {prompt.location}"
            test.skip_finding = context.findings.add_untranslated(test.location, message, error.hint)
    return traits
