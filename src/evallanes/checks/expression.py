"""The `expression` check: a Jinja expression, evaluated in the sandbox of templates."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from jinja2 import TemplateError, UndefinedError
from pydantic import Field

from evallanes.checks.arguments import ARGUMENT_GETTERS, build_arguments, require_logged_arguments
from evallanes.checks.base import Check, CheckContext, CheckOutcome, Evidence, GraderError, Missed
from evallanes.checks.scores import Threshold, interpret_return_value
from evallanes.checks.text import Phrase
from evallanes.common.errors import InvalidSettingError, suggest_name
from evallanes.parsing.expressions import CompiledExpression, wrap_cells
from evallanes.parsing.template_sandbox import TemplateLimitError
from evallanes.results.check_failures import CheckFailureCode


@lru_cache(maxsize=1024)
def _compile_expression(source: str) -> CompiledExpression:
    expression = CompiledExpression(source)
    if unknown_names := expression.variable_names - ARGUMENT_GETTERS.keys():
        name = min(unknown_names)
        hint = f"{suggest_name(name, ARGUMENT_GETTERS)} Write a column as row.NAME, and text in quotes."
        raise InvalidSettingError("the expression reads an unknown variable", hint, private=name)
    return expression


class Expression(Check):
    """This Jinja expression is true, or is a score of at least `threshold`.

    Variables: output, answer, row, prompt, messages, context, tool_calls, events, state, seconds, cost_usd.
    """

    reads_context = True
    has_source_code = True

    expression: Phrase = Field(description="The expression, without braces, such as `output.total <= row.limit`.")
    threshold: Threshold = None

    @property
    def requires_output(self) -> bool:
        return False  # It may be a prohibition, such as `'secret' not in answer`.

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        _compile_expression(self.expression)
        return ()

    def find_row_keys(self) -> tuple[set[str], set[str]]:
        expression = _compile_expression(self.expression)
        return expression.row_keys, expression.optional_row_keys

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        expression = _compile_expression(self.expression)
        require_logged_arguments(evidence, expression.variable_names)
        variables = build_arguments(evidence, expression.variable_names)
        if "row" in variables:
            variables["row"] = wrap_cells(evidence.row)
        try:
            value = expression.evaluate(variables)
        except (UndefinedError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            return self._build_undefined_failure(str(error), evidence)
        except (TemplateError, TemplateLimitError) as error:
            raise GraderError(f"the expression cannot be evaluated: {error}") from None
        if isinstance(value, bool):
            return None if value else Missed(CheckFailureCode.EXPRESSION_FALSE, (), self.expression, evidence.answer)
        if isinstance(value, int | float):
            return interpret_return_value(value, self.threshold, "the expression", evidence.answer)
        return self._build_undefined_failure("its value is not true, false or a number", evidence)

    def _build_undefined_failure(self, detail: str, evidence: Evidence) -> Missed:
        return Missed(CheckFailureCode.EXPRESSION_UNDEFINED, (), f"{self.expression} ({detail})", evidence.answer)
