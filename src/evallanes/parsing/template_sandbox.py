"""Jinja's sandbox, with limits on the size and CPU time of one rendering."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any

from jinja2 import Environment, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from evallanes.parsing.text_file import MEBIBYTE
from evallanes.parsing.time_limit import Deadline

MAX_SECONDS = 3
MAX_OUTPUT_LENGTH = 16 * MEBIBYTE
MAX_INTERMEDIATE_LENGTH = 256 * MEBIBYTE
MAX_DIGITS = 4000
_ITEM_SIZE = 8
_FIELD_WIDTH = re.compile(r"(?:%(?:\(\w*\))?[-+ #]*|\{[^{}:]*:[^{}\d]{0,4})(\d{0,20})(?:\.(\d{1,20}))?")


class TemplateLimitError(Exception):
    """A template exceeded a limit. The message contains no user text, and completes "the template ..."."""


class _RenderBudget:
    """The limits of the current rendering, and the total size of the values that it has created."""

    __slots__ = ("deadline", "max_length", "total_size")

    def __init__(self, timeout: float, max_length: int) -> None:
        self.deadline = Deadline(timeout)
        self.max_length = max_length
        self.total_size = 0


_budget: ContextVar[_RenderBudget] = ContextVar("render_budget")


def run_with_limits[Value](
    function: Callable[[Any], Value], argument: Any, timeout: float | None = None, max_length: int | None = None
) -> Value:
    """Return `function(argument)`, which compiles or renders a template. Raises `TemplateLimitError`.

    `timeout` defaults to `MAX_SECONDS`, and `max_length` to `MAX_OUTPUT_LENGTH`.
    """
    timeout = timeout or MAX_SECONDS
    _budget.set(_RenderBudget(timeout, max_length or MAX_OUTPUT_LENGTH))
    try:
        return function(argument)
    except TimeoutError as error:
        raise TemplateLimitError(f"takes more than {timeout:g} s").with_traceback(error.__traceback__) from None


def check_length(length: int) -> None:
    """Raise `TemplateLimitError` if `length` characters exceed the current rendering's limit."""
    if length > (max_length := _budget.get().max_length):
        raise TemplateLimitError(f"produces more than {max_length // MEBIBYTE} MiB of text")


class LimitedEnvironment(ImmutableSandboxedEnvironment):
    """A sandboxed environment that enforces the limits of `run_with_limits` on calls, operators and filters."""

    intercepted_binops = frozenset({"*", "**", "%", "+"})

    def limit_filters(self) -> None:
        """Wrap all filters in limit checks. Call this after registering custom filters."""
        self.filters = {name: _limit_filter(name, function) for name, function in self.filters.items()}
        # These names are not valid in template syntax. `pass_context` stops Jinja from constant-folding the calls.
        self.filters["(counted)"] = pass_context(lambda _, value: _track_size(value))
        self.filters["(paced)"] = pass_context(lambda _, items: _iter_with_deadline(items))

    def instrument_tree(self, tree: nodes.Template) -> nodes.Template:
        """Insert limit checks into `tree` wherever Jinja's sandbox has no hook, and return `tree`."""
        tree.body = [
            child if isinstance(child, nodes.Output) else _OutputCheckInserter().visit(child) for child in tree.body
        ]
        _LimitCheckInserter().visit(tree).set_environment(self)
        return tree

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A column called `items` or `values` takes precedence over the dict method of that name.
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        _budget.get().deadline.raise_if_expired()
        method = getattr(obj, "__wrapped__", obj)
        if isinstance(text := getattr(method, "__self__", None), str):
            arguments = [*args, *(value for key, value in kwargs.items() if key not in ("_loop_vars", "_block_vars"))]
            subject, *rest = [*arguments, text] if method.__name__ == "join" else [text, *arguments]
            check_length(_predict_added_length(method.__name__, subject, rest))
        return _track_size(super().call(context, obj, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "*":
            for sequence, times in ((left, right), (right, left)):
                if isinstance(sequence, str | bytes | list | tuple) and isinstance(times, int):
                    check_length(_estimate_size(sequence) * times)
        elif operator == "%" and isinstance(left, str):
            check_length(_predict_added_length("format", left, list(right) if isinstance(right, tuple) else [right]))
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            _check_bits((abs(left).bit_length() - 1) * right)
        return _track_size(super().call_binop(context, operator, left, right))


class _LimitCheckInserter(NodeTransformer):
    """Adds a deadline check to each loop, and a size check to each concatenation and collection literal."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _wrap_in_filter("(paced)", node.iter)
        creates_value = isinstance(node, nodes.Concat | nodes.List | nodes.Dict | nodes.Tuple)
        return _wrap_in_filter("(counted)", node) if creates_value and getattr(node, "ctx", "load") == "load" else node


class _OutputCheckInserter(NodeTransformer):
    """Adds size checks inside macros and `set` blocks, whose output is buffered where the caller cannot measure it."""

    def visit_Output(self, node: nodes.Output) -> nodes.Output:
        node.nodes = [_wrap_in_filter("(counted)", child) for child in node.nodes]
        return node


def _wrap_in_filter(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _limit_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def run_filter(*args: Any, **kwargs: Any) -> Any:
        _budget.get().deadline.raise_if_expired()
        start = int(isinstance(args[0], Context | nodes.EvalContext | Environment))
        subject, *rest = args[start:]
        subject = list(subject) if name == "join" else subject
        check_length(_predict_added_length(name, subject, [*rest, *kwargs.values()]))
        return _track_size(function(*args[:start], subject, *rest, **kwargs))

    return run_filter


def _iter_with_deadline[Value](items: Iterable[Value]) -> Iterator[Value]:
    deadline = _budget.get().deadline
    for item in items:
        deadline.raise_if_expired()
        yield item


def _track_size[Value](value: Value) -> Value:
    budget = _budget.get()
    if isinstance(value, int):
        _check_bits(value.bit_length())
    check_length(size := _estimate_size(value))
    budget.deadline.raise_if_expired()
    budget.total_size += size
    if budget.total_size > MAX_INTERMEDIATE_LENGTH:
        raise TemplateLimitError(f"produces more than {MAX_INTERMEDIATE_LENGTH // MEBIBYTE} MiB of intermediate text")
    return value


def _check_bits(bits: int) -> None:
    if bits * 0.301 > MAX_DIGITS:
        raise TemplateLimitError(f"produces a number of more than {MAX_DIGITS:,} digits")


def _estimate_size(value: Any) -> int:
    """Estimate the length of `value` as text. An item that occurs twice counts twice."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, Mapping):
        return _estimate_size([*value, *value.values()])
    return sum(map(_estimate_size, value), _ITEM_SIZE * len(value)) if isinstance(value, list | tuple) else 0


def _predict_added_length(name: str, subject: Any, arguments: list[Any]) -> int:
    """Predict the length that the filter or method `name` adds, for those that can exhaust memory in one call."""
    match name, subject, arguments:
        case "center" | "ljust" | "rjust" | "zfill" | "batch" | "slice", _, [int(width), *_]:
            return width
        case "join", list() | tuple() | range() | str(), [str(separator), *_]:
            return len(subject) * len(separator)
        case "replace", str(), [str(old), str(new), *count_arguments]:
            times = (
                count_arguments[0]
                if count_arguments and isinstance(count_arguments[0], int) and count_arguments[0] >= 0
                else len(subject) + 1
            )
            return min(subject.count(old), times) * (len(new) - len(old))
        case "indent" | "expandtabs", str(), [int() | str() as width, *_]:
            lines = subject.count("\t") if name == "expandtabs" else subject.count("\n") + 1
            return lines * (width if isinstance(width, int) else len(width))
        case "format" | "format_map", str(), _:
            fields = _FIELD_WIDTH.findall(subject)
            dynamic_widths = (
                [argument for argument in arguments if isinstance(argument, int)]
                if re.search(r"[%.]\*|:.?.?\{", subject)
                else []
            )
            return sum(int(digits or 0) for field in fields for digits in field) + sum(map(abs, dynamic_widths))
    return 0
