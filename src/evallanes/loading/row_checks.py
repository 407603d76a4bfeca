"""Loads the checks that dataset rows supply through an `expect` entry such as "{{ checks }}".

A row is data: its text is never rendered as a template, and it cannot run code or select a model.
"""

from copy import replace
from typing import Any, NamedTuple

from evallanes.checks.base import CheckContext, WorkspaceCheck
from evallanes.checks.entry import parse_entry
from evallanes.checks.expectation import Expectation
from evallanes.checks.factory import create_expectation, load_expectations, select_model_graded
from evallanes.checks.registry import CHECKS
from evallanes.common.errors import Diagnostic, InputError, InvalidSettingError
from evallanes.loading.defaults import list_entries
from evallanes.parsing.cell_decoding import decode_collection
from evallanes.parsing.templates import Template, Variables
from evallanes.parsing.text_file import TextFile
from evallanes.parsing.yaml_loader import Node, create_node, parse_yaml

MAX_CHECKS_PER_ROW = 100
_CODE_CHECKS = ("python", "javascript", "expression")
_SYNTAX_HINT = 'Write `contains: refund`, or a list such as [{"contains": "refund"}, {"not": {"regex": "sorry"}}].'


class RowChecks(NamedTuple):
    """One row's own checks. `context` also has the metrics of the scenario's checks."""

    expectations: list[Expectation]
    context: CheckContext


class RowCheckLoader:
    """Loads the checks that `templates` read from the rows of `file`. Rows with equal checks share the objects."""

    def __init__(self, templates: list[Template], context: CheckContext, file: TextFile) -> None:
        self._templates, self._context, self._file = templates, context, file
        self.distinct_checks: dict[str, RowChecks] = {}

    def load_checks(self, variables: Variables) -> RowChecks:
        """Return the checks of the row in `variables`. Raises `InputError`."""
        cells = [(template, _render_cell(template, variables)) for template in self._templates]
        key = repr([cell for _, cell in cells])
        if key not in self.distinct_checks:
            base = self._context
            context = replace(base, constant_checks=list(base.constant_checks), metrics=dict(base.metrics))
            entries = [entry for template, cell in cells for entry in self._parse_cell(cell, template.node)]
            expectations = [
                item for entry in entries for item in load_expectations(entry, context, _create_expectation)
            ]
            self.distinct_checks[key] = RowChecks(expectations, context)
        return self.distinct_checks[key]

    def _parse_cell(self, cell: Any, source: Node) -> list[Node]:
        if isinstance(cell, str) and (collection := decode_collection(cell)) is not None:
            cell = collection
        elif isinstance(cell, str):
            try:
                cell = parse_yaml(self._file, str(cell)).value
            except InputError as error:
                message, detail = "the checks are not valid JSON or YAML", error.diagnostics[0].message
                raise InputError(Diagnostic(source.location, message, _SYNTAX_HINT, detail)) from None
        if not isinstance(cell, list | dict | None):
            raise InputError(Diagnostic(source.location, "the value is not a check or a list of checks", _SYNTAX_HINT))
        node = create_node(cell, source.location, is_literal=True)
        is_one_check = isinstance(cell, dict) and not cell.keys().isdisjoint(("metric", "dimension", "transform"))
        entries = [node] if is_one_check else list_entries(node)
        if len(entries) > MAX_CHECKS_PER_ROW:
            message = f"there are more than {MAX_CHECKS_PER_ROW} checks"
            raise InputError(Diagnostic(source.location, message, "Split the row."))
        return entries


def _render_cell(template: Template, variables: Variables) -> Any:
    try:
        return template.render(variables)
    except InvalidSettingError as error:
        raise InputError(error.to_diagnostic(template.node.location)) from None


def _create_expectation(node: Node, context: CheckContext) -> Expectation:
    entry = parse_entry(node)
    if entry.name in _CODE_CHECKS or entry.name not in CHECKS.built_in or issubclass(entry.check_class, WorkspaceCheck):
        message = f"a dataset cannot supply the check '{entry.name}', which runs code or reads the workspace"
        raise InputError(Diagnostic(node.location, message, "Write it in the suite, where it can read the row."))
    if entry.transform:
        message = "a dataset cannot supply a 'transform', which runs code"
        raise InputError(Diagnostic(node.location, message, "Write it in the suite, where it can read the row."))
    expectation = create_expectation(node, context)
    if any(judge.model_override or judge.embeddings_override for judge in select_model_graded([expectation])):
        message = "a dataset cannot set a check's model or connection"
        raise InputError(Diagnostic(node.location, message, "Set them under the suite's `judge`."))
    return expectation
