"""Loads one entry of a scenario's `expect`, and turns the outcome of its check into a `CheckResult`."""

import sys
import traceback
from collections.abc import Collection, Sequence
from contextlib import suppress
from math import isfinite
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

from pydantic import ValidationError

from evallanes.checks.base import (
    PLACEHOLDER_ANSWER,
    Check,
    CheckContext,
    CheckUnavailableError,
    Evidence,
    GraderError,
    Missed,
    Scored,
    WorkspaceCheck,
    is_about_empty_answer,
)
from evallanes.checks.cells import CellDecoder, FieldType, get_field_types, is_plain_text
from evallanes.checks.entry import CheckEntry
from evallanes.checks.reasoning import grade_check
from evallanes.common.errors import Diagnostic, InputError, InvalidSettingError
from evallanes.common.text import to_text
from evallanes.config.base import translate_validation_error
from evallanes.gateway.types import TrialError
from evallanes.parsing.templates import Template, Variables
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.transcript import Comparison
from evallanes.results.trial import CheckResult
lazy from evallanes.checks.metric_names import declare_metric
lazy from evallanes.checks.negation import Negation
lazy from evallanes.checks.transform import apply_transform, parse_transform
lazy from evallanes.pyworker.runtime.exceptions import find_declared_type
lazy from evallanes.sandbox import SandboxError


class ResultGroup(Protocol):
    """Checks that are decided together. `groups.py` implements it."""

    def revise_results(self, results: dict[Expectation, CheckResult]) -> dict[Expectation, CheckResult]:
        """Return the replacements for `results` that the group's verdict implies."""


def get_first_field(check_class: type[Check]) -> str:
    """Return the YAML key of the field of `check_class` that the short form sets."""
    return next((field.alias or name for name, field in check_class.model_fields.items()), "")


class Expectation:
    """One entry of a scenario's `expect`. It renders the check for each row, and grades attempts with it."""

    calls_model = False
    """True for a `ModelGradedExpectation`."""
    reads_context = False
    metric: str | None = None
    group: ResultGroup | None = None
    """The outermost `any_of` or `weighted` that contains the check."""
    can_fail = True
    """False in a group whose threshold is 0."""

    def __init__(self, entry: CheckEntry, context: CheckContext) -> None:
        self.name = f"not {entry.name}" if entry.is_negated else entry.name
        self.is_negated = entry.is_negated
        self._node = entry.settings
        check_class = self._check_class = entry.check_class
        self.reads_context = check_class.reads_context
        self.dimension = entry.dimension
        self.metric = entry.metric
        self._description = f"{self.name}: {to_text(entry.settings.value)}" if entry.is_negated else ""
        self._context = context
        self.is_workspace_check = issubclass(check_class, WorkspaceCheck)
        self.required_files: Collection[str] = ()
        self._needs_placeholder_validation = self.is_workspace_check and not self.is_negated
        self._first_field = get_first_field(check_class)
        first_type = get_field_types(check_class).get(self._first_field)
        self._is_first_field_text = first_type is not None and first_type.kind in ("text", "list")
        self._passed_result = CheckResult(self.name, True, self._node.location.line, metric=self.metric)
        self.template = Template(self._node, marks_cells=True)
        if check_class.has_source_code and "trial" in self.template.variable_names:
            message = f"'{entry.name}' inserts 'trial' into its code, where the answer would be evaluated"
            raise InputError(Diagnostic(self._node.location, message, "Use the variable `answer`, without braces."))
        self._transforms = (
            [Expectation(step, context) for step in parse_transform(entry.transform)] if entry.transform else []
        )
        for step in self._transforms:
            self.reads_context = True
            self.template.add_row_keys(
                step.template.row_keys | (step.template.variable_names - {"row", "trial"}), step.template.optional_names
            )
        self._decoder = CellDecoder(self.name, check_class.is_negative or self.is_negated)
        self._constant_check: Check | None = None
        self._files: Sequence[Path] = ()
        if self.template.is_constant:
            self._files = self._prepare_check({})
            self._constant_check = self._render_check({})
            self.template.add_row_keys(*self._constant_check.find_row_keys())
            if not (self.is_negated or self._transforms):
                self._reject_conflicts(self._constant_check)
        if self.metric:
            declare_metric(entry, context, reads_answer="trial" in self.template.variable_names)

    def _reject_conflicts(self, check: Check) -> None:
        try:
            for other in self._context.constant_checks:
                check.reject_conflict(other)
                other.reject_conflict(check)
        except InvalidSettingError as error:
            raise InputError(error.to_diagnostic(self._node.location)) from None
        self._context.constant_checks.append(check)

    def prepare(self, variables: Variables) -> Sequence[Path]:
        """Validate the check with one row's `variables`, unless it reads the answer. Return its files."""
        files = self._prepare_check(variables)
        for step in self._transforms:
            files = [*files, *step.prepare(variables)]
        return files

    def _prepare_check(self, variables: Variables) -> Sequence[Path]:
        if self._needs_placeholder_validation:
            self._needs_placeholder_validation = False
            with suppress(InvalidSettingError):  # The template may need an answer in a specific format.
                check = self._render_check({**variables, "trial": SimpleNamespace(answer=PLACEHOLDER_ANSWER)})
                assert isinstance(check, WorkspaceCheck)
                self.required_files = check.get_required_files()
        if self._constant_check or "trial" in self.template.variable_names:
            return self._files
        try:
            return self._build_graded_check(variables).prepare(self._context)
        except InvalidSettingError as error:
            raise InputError(error.to_diagnostic(self._node.location)) from None

    def requires_output(self, variables: Variables) -> bool:
        """Return `Check.requires_output` for the row in `variables`."""
        try:
            return not self.group and self._build_graded_check(variables).requires_output
        except InvalidSettingError, InputError:
            return True  # `grade` reports the error.

    def get_expected_label(self, variables: Variables) -> str | None:
        """Return `Check.get_expected_label` for the row in `variables`."""
        return self._build_graded_check(variables).get_expected_label(self._context)

    def _build_graded_check(self, variables: Variables) -> Check:
        check = self._constant_check or self._render_check(variables)
        if not self.is_negated:
            return check
        return check.create_prohibition() or Negation(check=check, description=self._description)

    def _render_check(self, variables: Variables) -> Check:
        value: Any = self.template.render(variables)
        if not (self.template.is_constant or (self._is_first_field_text and is_plain_text(value))):
            value = self._decoder.decode(value, self._get_value_type(value))
        is_short = self._is_short_form(value)
        try:
            return self._check_class.model_validate({self._first_field: value} if is_short else value)
        except ValidationError as error:
            # Another required key that a short form lacks is reported under its own name.
            skip = int(
                is_short and all(details["type"] != "missing" or details["loc"][1:] for details in error.errors())
            )
            raise translate_validation_error(
                error, self._check_class, self._node, f"'{self.name}'", skip=skip
            ) from None

    def _is_short_form(self, value: Any) -> bool:
        return not isinstance(value, dict) or (
            self._check_class.is_first_field_mapping and self._first_field not in value
        )

    def _get_value_type(self, value: Any) -> FieldType:
        if not self._is_short_form(value):
            return FieldType("object", model=self._check_class)
        first_type = get_field_types(self._check_class).get(self._first_field, FieldType("text"))
        return (
            FieldType("object") if first_type.kind == "any" and self._check_class.is_first_field_mapping else first_type
        )

    async def grade(self, evidence: Evidence, variables: Variables) -> tuple[CheckResult, Comparison | None]:
        """Return the public result of the check on `evidence` and its private details, if there are any."""
        try:
            for step in self._transforms:
                evidence = await apply_transform(step._build_graded_check(variables), evidence)
            outcome = await grade_check(self._build_graded_check(variables), evidence)
            if outcome is None:
                return self._passed_result, None
            if isinstance(outcome, Scored):
                return self._build_scored_result(outcome, evidence)
            return self._build_failed_result(outcome, evidence)
        except InvalidSettingError as error:
            detail = f"{error.message} ({error.private})"
        except InputError as error:
            detail = error.diagnostics[0].message
        except GraderError as error:
            return self._build_error_result(error.failure_code, str(error), error.raised)
        except Exception as error:
            if isinstance(error, SandboxError | TrialError):  # Neither is an error in the check.
                raise
            raised = _summarize_exception(error, self._check_class)
            return self._build_error_result(CheckFailureCode.GRADER_ERROR, traceback.format_exc(limit=-3), raised)
        return self._build_error_result(CheckFailureCode.GRADER_ERROR, detail)

    def _build_scored_result(self, outcome: Scored, evidence: Evidence) -> tuple[CheckResult, Comparison | None]:
        if not 0 <= outcome.score <= 1:
            raise CheckUnavailableError(CheckFailureCode.INVALID_SCORE, f"the score is {outcome.score}")
        comparison: Comparison | None
        if outcome.failure:
            result, comparison = self._build_failed_result(outcome.failure, evidence)
            if outcome.reason:
                comparison.got += f"\n{'The judge' if self.calls_model else 'Reason'}: {outcome.reason}"
        else:
            result = CheckResult(self.name, True, self._node.location.line, metric=self.metric)
            # A judge's reason is already in the transcript's `judgements`.
            comparison = Comparison(got=outcome.reason) if outcome.reason and not self.calls_model else None
        result.score, result.label = float(outcome.score), outcome.label
        return result, comparison

    def _build_failed_result(self, failure: Missed, evidence: Evidence) -> tuple[CheckResult, Comparison]:
        is_empty = is_about_empty_answer(failure, evidence)
        failure_code = CheckFailureCode.EMPTY_ANSWER if is_empty else failure.failure_code
        message_args = tuple(map(float, failure.message_args))
        if not all(map(isfinite, message_args)):
            raise ValueError("a message argument is not finite")
        # With too few arguments, fail here and not in the report.
        failure_code.message_template.format(*message_args)
        result = CheckResult(self.name, False, self._node.location.line, failure_code, message_args, metric=self.metric)
        return result, Comparison(failure.expected, failure.got)

    def _build_error_result(
        self, failure_code: CheckFailureCode, detail: str, raised: str | None = None
    ) -> tuple[CheckResult, Comparison]:
        line = self._node.location.line
        result = CheckResult(self.name, False, line, failure_code, raised=raised, metric=self.metric)
        return result, Comparison(got=detail)


def _summarize_exception(error: Exception, check_class: type[Check]) -> str | None:
    """Return the type of `error` and the last line that it passed in the file of `check_class`, if any.

    The result is published, so it omits the exception's message and the source text, which may contain an answer.
    """
    path = getattr(sys.modules.get(check_class.__module__), "__file__", None)
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path]
    return f"{find_declared_type(error)} at {Path(path).name}:{lines[-1]}" if path and lines else None
