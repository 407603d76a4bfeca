"""One promptfoo assertion of one test, with its value resolved on demand."""

import re
from typing import Any

from evallanes.common.errors import SourceLocation
from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo.context import (
    DATA_SUFFIXES,
    FILE_PREFIX,
    SCRIPT_SUFFIXES,
    ImportContext,
    ImportedTest,
    split_function_reference,
)
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.values import TemplateText, list_members, to_javascript_string

Entry = dict[str, Any]
"""An item of a scenario's `expect`."""
MARKUP = re.compile(r"\{[{%#]")
_LONE_EXPRESSION = re.compile(r"\{\{-?((?:(?!\}\}).)+?)-?\}\}", re.DOTALL)


class DifferenceReporter:
    """Reports each general difference once, since thousands of assertions may share it."""

    def __init__(self, context: ImportContext) -> None:
        self._findings = context.findings
        self._reported_messages: set[str] = set()

    def report_once(self, location: SourceLocation, message: str, hint: str) -> None:
        """Report `message` at `location`, unless it was reported before."""
        if message not in self._reported_messages:
            self._reported_messages.add(message)
            self._findings.add_difference(location, message, hint)


class Assertion:
    """The assertion at `node`, as `test` uses it. Methods raise `UntranslatableError`."""

    def __init__(self, node: Node, test: ImportedTest, context: ImportContext, reporter: DifferenceReporter) -> None:
        self.node, self.location, self.test, self.context = node, node.location, test, context
        self._reporter = reporter
        self.members = list_members(node)
        full_type = self.get_setting("type")
        if not isinstance(full_type, str):
            raise self.create_error("an assertion has no 'type'", "Add one, and import again.")
        self.type, self.is_negated = full_type.removeprefix("not-"), full_type.startswith("not-")
        self.depends_on_test = False
        """Whether the translation has read the test's variables or metadata, and so cannot be reused."""

    def get_setting(self, key: str) -> Any:
        """Return the value of `key`, or None."""
        return node.value if (node := self.members.get(key)) else None

    def get_number(self, key: str) -> float | None:
        """Return the number at `key`, or None."""
        value = self.get_setting(key)
        if isinstance(value, bool) or not isinstance(value, int | float | None):
            raise self.create_error(f"an assertion's '{key}' is not a number", "Fix it, and import again.")
        return value

    def get_score_threshold(self, default: float) -> float:
        """Return `threshold`, which must be from 0 to 1, or `default`."""
        threshold = self.get_number("threshold")
        if threshold is not None and not 0 <= threshold <= 1:
            raise self.create_error("a 'threshold' is outside 0 to 1", "Scale it: every score is from 0 to 1.")
        return default if threshold is None else threshold

    def get_option(self, key: str) -> Node | None:
        """Return the assertion's `key`, or else the test's option of that name."""
        return self.members.get(key) or self.test.options.get(key)

    def create_error(self, message: str, hint: str) -> UntranslatableError:
        """Return the error for an assertion that has no translation."""
        return UntranslatableError(self.location, message, hint)

    def create_value_error(self, expected: str) -> UntranslatableError:
        """Return the error for a value that is not what `expected` describes."""
        message = f"the value of '{self.type}' is not {expected}, which is an error in promptfoo too"
        return self.create_error(message, "Fix the value, and import again.")

    def report_difference(self, message: str, hint: str) -> None:
        """Report a difference that all assertions of this kind share."""
        self._reporter.report_once(self.location, message, hint)

    def apply_negation(self, check: Entry) -> Entry:
        """Return `check`, under `not` if the assertion is negated."""
        return {"not": check} if self.is_negated else check

    def load_value(self) -> Any:
        """Return `value` with files read. Each string that promptfoo renders is a `NunjucksText`."""
        value = self.get_setting("value")
        if isinstance(value, list):
            return [self.load_item(item) for item in value]
        return self.load_item(value)

    def load_item(self, value: Any, *, renders_files: bool = False) -> Any:
        """Like `load_value`, for the single `value`. With `renders_files`, a file's text is a template too."""
        if not isinstance(value, str):
            return value
        if value.startswith("package:") or (
            value.startswith(FILE_PREFIX) and split_function_reference(value)[0].endswith((*SCRIPT_SUFFIXES, ".rb"))
        ):
            raise self.create_error(
                f"the value of '{self.type}' is computed by code", "Write a `python` or `javascript` check."
            )
        if value.startswith(FILE_PREFIX):
            path = self.context.resolve_path(value, self.location)
            if path.suffix in DATA_SUFFIXES:
                return self.context.documents.load_document(path).value
            # promptfoo inlines the references of a test file before it reads the assertions.
            is_inlined = self.location.file != self.context.project.get_text_file(self.context.config_path).name
            value = self.context.read_text(path)
            if path.suffix != ".txt" and not is_inlined:
                message = "promptfoo reports an error for a value in a file that is not .txt, .json or .yaml"
                self.report_difference(message, "The check uses the file's text.")
            value = value.strip() if path.suffix == ".txt" else value
            if not (renders_files or is_inlined):
                return value
        return NunjucksText(value) if MARKUP.search(value) else value

    def render_text(self, value: Any) -> str:
        """Return the text of `value`, a result of `load_value`, for this test."""
        if not isinstance(value, NunjucksText):
            return to_javascript_string(value)
        self.depends_on_test = True
        self.reject_computed_variables(value)
        return self.context.templates.render_template(str(value), self.test.variables, self.location)

    def reject_computed_variables(self, template: str) -> None:
        """Raise `UntranslatableError` if `template` reads a variable that is computed during a trial."""
        if self.test.reads_computed_variable(template):
            message = f"'{self.type}' reads a variable that a script or 'transformVars' may compute"
            raise self.create_error(message, "Read it from `context.vars` in a `javascript` or `python` assertion.")

    def translate_text(self, value: Any) -> str:
        """Like `render_text`, but return a template if other tests can share it."""
        text = self.render_text(value)
        is_own_assertion = self.test.source is not None and self.location.file == self.test.location.file
        if not isinstance(value, NunjucksText) or is_own_assertion or not text.strip():
            return text
        template = self.context.templates.translate_template(str(value), self.location)
        if isinstance(template, TemplateText) and (match := _LONE_EXPRESSION.fullmatch(template)):
            # A lone expression keeps its type, and without the filter a check decodes text that looks like a list.
            if not all(isinstance(self.test.variables.get(name, ""), str) for name in re.findall(r"\w+", value)):
                return text
            expression = match[1].strip()
            return TemplateText(f"{{{{ {expression if expression.isidentifier() else f'({expression})'} | string }}}}")
        return template


class NunjucksText(str):
    """A string that contains template markup."""

    __slots__ = ()
