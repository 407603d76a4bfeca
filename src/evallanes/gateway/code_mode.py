"""Finds the `tools.NAME(...)` calls in a JavaScript program, such as the input of Codex's `exec`.

The program is parsed and never run, so the result is the same live and in a replay. Whatever depends on a run-time
value is reported as uncertain, never omitted.
"""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from evallanes.results.events import ANY_TOOL, Event

_PARSER = Parser(Language(tree_sitter_javascript.language()))
_UNKNOWN: Any = object()
_MAX_VISITED_NODES = 100_000
# Each of these can reach the `tools` object without a `tools.NAME(...)` call.
_INDIRECT_ACCESS = frozenset({"tools", "globalThis", "self", "global", "eval", "Function", "this", "import"})
_REFERENCES = ("identifier", "shorthand_property_identifier", "this", "import")
_FUNCTIONS = (
    *("arrow_function", "function_expression", "function_declaration", "method_definition", "class_body"),
    *("generator_function", "generator_function_declaration"),
)
_LOOPS = ("for_statement", "for_in_statement", "while_statement", "do_statement")
_BRANCHES = ("if_statement", "ternary_expression", "switch_statement")
_JUMPS = ("break_statement", "continue_statement", "return_statement", "throw_statement")
_SHORT_CIRCUIT_OPERATORS = ("&&", "||", "??", "&&=", "||=", "??=")
_CONSTANTS = {"true": True, "false": False, "null": None}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_Scope = dict[str, Any]
"""The value of each constant that is known before the program runs."""


def find_tool_calls(source: str) -> list[Event]:
    """Return a `tool_call` event for each call in `source`, in evaluation order."""
    root = _PARSER.parse(source.encode(errors="replace")).root_node
    analysis = _Analysis(root)
    try:
        analysis.visit(root, {}, is_certain=not root.has_error)
    except RecursionError, OverflowError:
        analysis.add_undetermined_call()
    return analysis.calls


class _Analysis:
    def __init__(self, root: Node) -> None:
        self.calls: list[Event] = []
        self._reference_counts = Counter(_get_text(node) for node in _walk_tree(root) if node.type in _REFERENCES)
        self._visited_count = 0
        self._may_have_jumped = False

    def add_undetermined_call(self) -> None:
        if all(call.name != ANY_TOOL for call in self.calls):
            self.calls.append(Event("tool_call", name=ANY_TOOL, arguments={}, certainty="possible"))

    def visit(self, node: Node, scope: _Scope, *, is_certain: bool) -> None:
        """`is_certain` means that `node` is evaluated exactly once, unless an earlier call throws."""
        self._visited_count += 1
        if self._visited_count > _MAX_VISITED_NODES:
            raise OverflowError
        node_type, children = node.type, _get_children(node)
        if node_type == "call_expression" and self._visit_call(node, scope, is_certain=is_certain):
            return
        if node_type == "for_in_statement" and _get_text(node.child_by_field_name("operator")) == "of":
            variable, items, body = map(node.child_by_field_name, ("left", "right", "body"))
            is_constant = _get_text(node.child_by_field_name("kind")) == "const"
            if is_constant and self._unroll_loop(variable, items, body, scope, is_certain=is_certain):
                return
        is_constructor = node_type in ("property_identifier", "string_fragment") and _get_text(node) == "constructor"
        # An identifier with a Unicode escape may encode any of those names.
        is_indirect = node_type in _REFERENCES and (_get_text(node) in _INDIRECT_ACCESS or "\\" in _get_text(node))
        if is_constructor or is_indirect:
            self.add_undetermined_call()
        is_branch = (
            node_type in _BRANCHES or _get_text(node.child_by_field_name("operator")) in _SHORT_CIRCUIT_OPERATORS
        )
        had_jumped = self._may_have_jumped
        if node_type in (*_FUNCTIONS, *_LOOPS, "catch_clause"):
            scope, is_certain = {}, False  # Its parameters may shadow any constant.
        elif node_type in ("statement_block", "switch_body"):
            scope = dict(scope)
        for index, child in enumerate(children):
            self.visit(child, scope, is_certain=is_certain and not (is_branch and index))
        if node_type == "variable_declarator":
            is_constant = node.parent is not None and _get_text(node.parent.child(0)) == "const"
            value = _evaluate_constant(node.child_by_field_name("value"), scope) if is_constant else _UNKNOWN
            self._bind_variable(children[0], value, scope)
        if node_type in _FUNCTIONS:
            self._may_have_jumped = had_jumped
        elif node_type in _JUMPS or (node_type == "call_expression" and _get_text(children[0]) == "exit"):
            self._may_have_jumped = True

    def _visit_call(self, node: Node, scope: _Scope, *, is_certain: bool) -> bool:
        """Return whether `node` is a tool call or a `map` over constants, and so has been visited."""
        callee, argument_list = node.child_by_field_name("function"), node.child_by_field_name("arguments")
        if not (callee and argument_list and (target := callee.child_by_field_name("object"))):
            return False
        member = callee.child_by_field_name("property")
        name = _get_text(member) if member else _evaluate_constant(callee.child_by_field_name("index"), scope)
        arguments = _get_children(argument_list) if argument_list.type == "arguments" else [argument_list]
        if name in ("map", "forEach") and len(arguments) == 1 and arguments[0].type == "arrow_function":
            parameter, body = _get_children(arguments[0])
            parameters = _get_children(parameter) if parameter.type == "formal_parameters" else [parameter]
            had_jumped = self._may_have_jumped
            is_unrolled = len(parameters) == 1 and self._unroll_loop(
                parameters[0], target, body, scope, is_certain=is_certain
            )
            self._may_have_jumped = had_jumped
            return is_unrolled
        if _get_text(target) != "tools" or not isinstance(name, str):
            return False
        self.visit(argument_list, scope, is_certain=is_certain)
        known_arguments, is_complete = _evaluate_arguments(arguments, scope)
        call = Event("tool_call", name=name, arguments=known_arguments)
        if self._may_have_jumped or not is_certain:
            call.certainty = "possible"
        elif not is_complete:
            call.certainty = "partial"
        self.calls.append(call)
        return True

    def _unroll_loop(
        self, variable: Node | None, items: Node | None, body: Node | None, scope: _Scope, *, is_certain: bool
    ) -> bool:
        """Visit `body` once for each of `items`. Return false, and visit nothing, unless they are constants."""
        values = _evaluate_constant(items, scope)
        if not (variable and variable.type == "identifier" and body and isinstance(values, list)):
            return False
        for value in values:
            body_scope = dict(scope)
            self._bind_variable(variable, value, body_scope)
            self.visit(body, body_scope, is_certain=is_certain)
        return True

    def _bind_variable(self, pattern: Node, value: Any, scope: _Scope) -> None:
        for node in _walk_tree(pattern):
            scope.pop(_get_text(node), None)
        name = _get_text(pattern)
        # An array or object with a reference besides its declaration and one use may have been mutated.
        is_mutable = isinstance(value, list | dict) and self._reference_counts[name] > 2
        if pattern.type == "identifier" and not is_mutable:
            scope[name] = value


def _evaluate_arguments(arguments: list[Node], scope: _Scope) -> tuple[dict[str, Any], bool]:
    """Return the arguments that are constants, and whether all are. A string is `input`, as for a freeform tool."""
    if not arguments:
        return {}, True
    if arguments[0].type == "object":
        return _evaluate_object(arguments[0], scope)
    value = _evaluate_constant(arguments[0], scope)
    if isinstance(value, str):
        return {"input": value}, True
    return (value, True) if isinstance(value, dict) else ({}, False)


def _evaluate_object(node: Node, scope: _Scope) -> tuple[dict[str, Any], bool]:
    properties: dict[str, Any] = {}
    has_unknown_key = False
    for child in _get_children(node):
        key_node = child.child_by_field_name("key")
        if child.type == "shorthand_property_identifier":
            properties[_get_text(child)] = scope.get(_get_text(child), _UNKNOWN)
        elif key_node and key_node.type in ("property_identifier", "string"):
            key = _evaluate_constant(key_node, scope) if key_node.type == "string" else _get_text(key_node)
            properties[key] = _evaluate_constant(child.child_by_field_name("value"), scope)
        else:  # A spread or a computed key may overwrite any earlier property.
            properties, has_unknown_key = {}, True
    known_properties = {key: value for key, value in properties.items() if _UNKNOWN not in (key, value)}
    return known_properties, len(known_properties) == len(properties) and not has_unknown_key


def _evaluate_constant(node: Node | None, scope: _Scope) -> Any:
    """Return the value of a constant expression, else `_UNKNOWN`."""
    if node is None:
        return _UNKNOWN
    children = _get_children(node)
    match node.type:
        case "identifier":
            return scope.get(_get_text(node), _UNKNOWN)
        case "number":
            with suppress(ValueError, SyntaxError):
                return ast.literal_eval(_get_text(node))
        case "string_fragment":
            return _get_text(node)
        case "escape_sequence":
            return _decode_escape(_get_text(node))
        case "parenthesized_expression" | "template_substitution":
            return _evaluate_constant(children[0], scope) if len(children) == 1 else _UNKNOWN
        case "string" | "template_string" | "binary_expression":
            parts = [_evaluate_constant(child, scope) for child in children]
            is_concatenation = _get_text(node.child_by_field_name("operator")) in ("", "+")
            if is_concatenation and all(isinstance(part, str) for part in parts):
                # The round trip joins a surrogate pair that was written as two escapes.
                return "".join(parts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case "array":
            items = [_evaluate_constant(child, scope) for child in children]
            return _UNKNOWN if _UNKNOWN in items else items
        case "object":
            properties, is_complete = _evaluate_object(node, scope)
            return properties if is_complete else _UNKNOWN
    return _CONSTANTS.get(node.type, _UNKNOWN)


def _decode_escape(escape: str) -> Any:
    with suppress(ValueError, OverflowError):
        if escape[1] in "ux":
            return chr(int(escape[2:].strip("{}"), 16))
        return _ESCAPES.get(escape[1], escape[1:])
    return _UNKNOWN


def _get_text(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def _get_children(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _walk_tree(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += node.named_children
