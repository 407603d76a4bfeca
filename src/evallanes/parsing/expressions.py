"""Jinja expressions over an agent's output, in which reading a missing value is always an error."""

import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, meta, nodes, pass_context
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import Cell
from evallanes.parsing.cell_decoding import decode_for_comparison, decode_scalar, decode_value
from evallanes.parsing.template_sandbox import LimitedEnvironment, TemplateLimitError, run_with_limits
from evallanes.parsing.templates import find_row_keys

MAX_EXPRESSION_LENGTH = 10_000
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)


def _require_value(_: Context, value: Any) -> Any:
    """Without this, `output.missing is not none` is true, and `output.title` of a string is a method."""
    if isinstance(value, Undefined):
        str(value)  # Raises the error that names the path.
    if callable(value):
        raise UndefinedError(f"there is no value called '{getattr(value, '__name__', '')}'")
    return value


def _hide_method(_: Context, value: Any) -> Any:
    return StrictUndefined() if callable(value) else value


@cache
def _get_environment() -> LimitedEnvironment:
    environment = LimitedEnvironment(undefined=StrictUndefined, optimized=False)
    environment.globals = {}
    environment.filters["from_json"] = decode_value
    environment.limit_filters()
    environment.filters["(required)"] = pass_context(_require_value)
    environment.filters["(optional)"] = pass_context(_hide_method)
    return environment


class _ValueCheckInserter(NodeTransformer):
    """Requires every path and filter to give a value, unless `default` or `is defined` guards it."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        match node:
            case nodes.Call(node=nodes.Filter(name="(required)", node=nodes.Expr() as method)):
                node.node = method
            case nodes.Filter(name="default" | "d") | nodes.Test(name="defined" | "undefined"):
                if isinstance(node.node, nodes.Filter):
                    node.node.name = "(optional)"
        if isinstance(node, nodes.Getattr | nodes.Getitem | nodes.Filter | nodes.CondExpr):
            return nodes.Filter(node, "(required)", [], [], None, None, lineno=node.lineno)
        return node


class CompiledExpression:
    """The expression in `source`. Raises `InvalidSettingError` if it is invalid."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_EXPRESSION_LENGTH:
            message = f"the expression is over {MAX_EXPRESSION_LENGTH:,} characters"
            raise InvalidSettingError(message, "Use the `python` check.")
        try:
            run_with_limits(self._compile, source)
        except (TemplateSyntaxError, TemplateLimitError, RecursionError, SyntaxError, ValueError) as error:
            hint = "Write one expression without braces, such as `output.total <= 5 and answer | length > 0`."
            detail = error.message if isinstance(error, TemplateSyntaxError) else str(error)
            raise InvalidSettingError("the expression is not valid Jinja", hint, private=detail or "") from None

    def _compile(self, source: str) -> None:
        environment = _get_environment()
        parser = Parser(environment, source, state="variable")
        expression = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail("there is text after the expression")
        tree = nodes.Template([nodes.Assign(nodes.Name("result", "store"), expression, lineno=1)], lineno=1)
        tree.set_environment(environment)
        self.variable_names = meta.find_undeclared_variables(tree)
        self.row_keys, self.optional_row_keys = find_row_keys(tree)
        _ValueCheckInserter().visit(tree)
        self._template = environment.from_string(environment.instrument_tree(tree))

    def evaluate(self, variables: dict[str, Any]) -> Any:
        """Return the value for `variables`. Raises `UndefinedError`, `TemplateLimitError` or an operator's error."""
        return run_with_limits(self._evaluate, variables)

    def _evaluate(self, variables: dict[str, Any]) -> Any:
        context = self._template.new_context(variables, shared=True)
        for _ in self._template.root_render_func(context):
            pass
        return context.vars["result"]


def _decode_text(text: str) -> Any:
    return decode_scalar(text.cell if isinstance(text, _CellOperand) else Cell(text))


def _decode_number(value: Any) -> int | float | None:
    number = _decode_text(value) if isinstance(value, str) else value
    return number if isinstance(number, int | float) and not isinstance(number, bool) else None


def _create_operator(function: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply_operator(cell: _CellOperand, other: Any) -> Any:
        operands: tuple[Any, Any] = _decode_number(cell), _decode_number(other)
        if function in _ORDERINGS and operands.count(None) == 1:  # As text, "$500" is less than "100".
            raise TypeError("a number is compared with a value that is not a number")
        if None in operands:
            operands = str(cell), str(other) if isinstance(other, str) else other
        return function(*reversed(operands)) if is_reflected else function(*operands)

    return apply_operator


class _CellOperand(str):
    """A dataset's text. A table has no types, so it acts as a number or a boolean when the other operand is one."""

    cell: Cell

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str.__eq__(self, other)
        return bool(decode_for_comparison(self.cell, other) == other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return bool(_decode_text(self))

    __hash__ = str.__hash__
    __lt__, __le__, __gt__, __ge__ = map(_create_operator, _ORDERINGS)
    __add__, __sub__, __mul__, __truediv__ = map(_create_operator, _ARITHMETIC)
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_create_operator(item, is_reflected=True) for item in _ARITHMETIC)


def wrap_cells(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `row` in which each string can be compared with a number, as in `output.total <= row.limit`."""
    wrapped_row = dict(row)
    for column, value in row.items():
        if isinstance(value, str):
            operand = wrapped_row[column] = _CellOperand(value)
            operand.cell = value if isinstance(value, Cell) else Cell(value)
    return wrapped_row
