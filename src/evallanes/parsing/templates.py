"""Jinja templates in suite files. A template is rendered once: a row's values are never rendered as templates."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, meta, nodes
from jinja2.environment import TemplateExpression

from evallanes.common.errors import Diagnostic, DiagnosticCode, InputError, InvalidSettingError
from evallanes.common.text import Cell, to_text
from evallanes.parsing.cell_decoding import decode_value
from evallanes.parsing.template_sandbox import LimitedEnvironment, TemplateLimitError, check_length, run_with_limits
from evallanes.parsing.yaml_loader import LiteralText, Node

MAX_TAGS = 10_000
SIMPLIFY_HINT = "Simplify it, or put the text in the dataset."
Variables = Mapping[str, Any]
_Render = Callable[[Variables], Any]
_MARKUP = re.compile(r"\{[{%]")


@cache
def _get_environment() -> LimitedEnvironment:
    # `{#` is common in shell scripts and Markdown, where a Jinja comment would silently drop text.
    environment = LimitedEnvironment(
        undefined=StrictUndefined,
        finalize=to_text,
        keep_trailing_newline=True,
        comment_start_string="{\0#",
        optimized=False,
    )
    environment.globals = {"range": environment.globals["range"]}
    environment.filters["regex_escape"] = lambda value: re.escape(to_text(value))
    environment.filters["from_json"] = decode_value
    environment.filters["to_json"] = _encode_json
    environment.limit_filters()
    return environment


def _encode_json(value: Any, indent: int = 0) -> str:
    """Unlike Jinja's `tojson`, this keeps the order of keys and does not escape for HTML."""
    separators = None if indent else (",", ":")
    return json.dumps(
        _require_defined(value), ensure_ascii=False, indent=min(indent, 10) or None, separators=separators
    )


class Template:
    """A compiled YAML value, in which any string may contain Jinja."""

    def __init__(self, node: Node, *, marks_cells: bool = False) -> None:
        """Compile `node`.

        With `marks_cells`, a string that a lone `{{ expression }}` reads from the row is a `Cell`.
        """
        self.node = node
        self._marks_cells = marks_cells
        self.variable_names: set[str] = set()
        """The variables that the template reads."""
        self.row_keys: set[str] = set()
        """The columns that the template reads as `row.name` or `row["name"]`."""
        self.optional_names: set[str] = set()
        """The variables and columns that are guarded with `default` or `is defined`."""
        self.is_constant = True
        self._runs_jinja = False
        self._render = self._compile(node)

    def render(self, variables: Variables) -> Any:
        """Render with `variables`. A lone `{{ expression }}` keeps its value's type. Raises `InvalidSettingError`."""
        try:
            return run_with_limits(self._render, variables) if self._runs_jinja else self._render(variables)
        except TemplateLimitError as error:
            raise InvalidSettingError(
                f"the template {error}", SIMPLIFY_HINT, code=DiagnosticCode.TEMPLATE_LIMIT
            ) from None
        except (UndefinedError, KeyError) as error:
            hint = "Add the value, or write {{ name | default('') }}."
            raise InvalidSettingError("the template reads a value that is missing", hint, private=str(error)) from None
        except Exception as error:
            hint = "Fix the template or the value."
            raise InvalidSettingError(f"the template raised {type(error).__name__}", hint, private=str(error)) from None

    def _compile(self, node: Node) -> _Render:
        value = node.value
        if isinstance(value, dict):
            members = {key: self._compile(node.get_child(key)) for key in value}
            return lambda variables: {key: render(variables) for key, render in members.items()}
        if isinstance(value, list):
            items = [self._compile(item) for item in node.list_items()]
            return lambda variables: [render(variables) for render in items]
        if not isinstance(value, str) or isinstance(value, LiteralText) or not _MARKUP.search(value):
            return lambda _: value
        self.is_constant = False
        if value.count("{{") + value.count("{%") > MAX_TAGS:
            raise _create_limit_error(node, f"has more than {MAX_TAGS:,} tags")
        try:
            tree = _get_environment().parse(value)
            is_cell = self._marks_cells and _is_cell_expression(tree)
            render = run_with_limits(self._compile_text, tree)
            return (lambda variables: _mark_cell(render(variables))) if is_cell else render
        except TemplateLimitError as error:
            raise _create_limit_error(node, str(error)) from None
        except RecursionError, SyntaxError:  # The code that Jinja generates exceeded Python's nesting limits.
            raise _create_limit_error(node, "is nested too deeply") from None
        except (TemplateSyntaxError, ValueError) as error:
            hint = "Fix it, or put literal braces between {% raw %} and {% endraw %}."
            raise InputError(Diagnostic(node.location, "the template is not valid Jinja", hint, str(error))) from None

    def _compile_text(self, tree: nodes.Template) -> _Render:
        match tree.body:
            case [nodes.Output(nodes=[nodes.Name(name=name)])]:
                self.variable_names.add(name)
                return lambda variables: variables[name]
        self._runs_jinja = True
        self._collect_variable_names(tree)
        match _get_environment().instrument_tree(tree).body:
            case [nodes.Output(nodes=[expression])]:
                assignment = nodes.Assign(nodes.Name("result", "store"), expression, lineno=1)
                module = nodes.Template([assignment], lineno=1).set_environment(_get_environment())
                evaluate = TemplateExpression(_get_environment().from_string(module), undefined_to_none=False)  # type: ignore[arg-type]
                return lambda variables: _require_defined(evaluate(variables))
        template = _get_environment().from_string(tree)

        def render(variables: Variables) -> str:
            chunks, length = [], 0
            for chunk in template.generate(variables):
                chunks.append(chunk)
                check_length(length := length + len(chunk))
            return "".join(chunks)

        return render

    def _collect_variable_names(self, tree: nodes.Template) -> None:
        self.variable_names |= meta.find_undeclared_variables(tree)
        self.add_row_keys(*find_row_keys(tree))

    def add_row_keys(self, row_keys: set[str], optional_names: set[str]) -> None:
        """Declare that the value also reads the columns `row_keys`, of which `optional_names` may be missing."""
        self.row_keys |= row_keys
        self.optional_names |= optional_names


def find_row_keys(tree: nodes.Template) -> tuple[set[str], set[str]]:
    """Return the columns that `tree` reads from `row`, and the names that it guards with `default` or `is defined`."""
    optional_names = set()
    for guard in tree.find_all((nodes.Filter, nodes.Test)):
        match guard:
            case nodes.Filter(name="default" | "d") | nodes.Test(name="defined" | "undefined"):
                optional_names.add(guard.node.name if isinstance(guard.node, nodes.Name) else _get_row_key(guard.node))
    return set(filter(None, map(_get_row_key, tree.find_all((nodes.Getattr, nodes.Getitem))))), optional_names


def _create_limit_error(node: Node, reason: str) -> InputError:
    return InputError(
        Diagnostic(node.location, f"the template {reason}", SIMPLIFY_HINT, code=DiagnosticCode.TEMPLATE_LIMIT)
    )


def _is_cell_expression(tree: nodes.Template) -> bool:
    match tree.body:
        case [nodes.Output(nodes=[nodes.Filter(name="string" | "tojson" | "from_json")])]:
            return False
        case [nodes.Output(nodes=[_])]:
            names = {name.name for name in tree.find_all(nodes.Name)}
            return bool(names) and "trial" not in names
    return False


def _mark_cell(value: Any) -> Any:
    """The items of a list or an object already have their types."""
    return Cell(value) if isinstance(value, str) and not isinstance(value, Cell) else value


def _get_row_key(node: nodes.Node | None) -> str:
    match node:
        case nodes.Getattr(node=nodes.Name(name="row"), attr=key) if not hasattr(dict, key):
            return key
        case nodes.Getitem(node=nodes.Name(name="row"), arg=nodes.Const(value=str(key))):
            return key
    return ""


def _require_defined(value: Any) -> Any:
    """Copy `value`, raising `UndefinedError` if it is or contains an undefined value."""
    if isinstance(value, Undefined):
        return str(value)
    if isinstance(value, dict):
        return {key: _require_defined(item) for key, item in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    return [_require_defined(item) for item in value] if hasattr(value, "__iter__") else to_text(value)
