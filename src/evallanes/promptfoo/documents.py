"""Reads YAML and JSON files as promptfoo does: with the YAML 1.2 core schema, and with `$ref` dereferenced."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.project import Project, to_absolute_path
from evallanes.parsing.text_file import MAX_NESTING
from evallanes.parsing.yaml_loader import MAX_VALUES, Node, PlainScalar, create_node, load_yaml

_CONSTANTS: dict[str, Any] = {
    spelling: value
    for name, value in (("null", None), ("true", True), ("false", False))
    for spelling in (name, name.title(), name.upper())
}
_INTEGER = re.compile(r"[-+]?\d{1,300}|(0x[\da-fA-F]{1,200}|0o[0-7]{1,200})", re.ASCII)
_FLOAT = re.compile(r"[-+]?(?:\.\d+|\d+(?:\.\d*)?)(?:[eE][-+]?\d{1,2})?", re.ASCII)
_SCHEMA_KEYS = frozenset({"tools", "functions", "response_format", "output_format", "schema"})
"""A `$ref` under these keys, or in an assertion's value, belongs to a JSON Schema."""


def _resolve_scalar(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if match := _INTEGER.fullmatch(text):
        return int(text, 0 if match[1] else 10)
    if _FLOAT.fullmatch(text):
        number = float(text)
        return int(number) if number.is_integer() and abs(number) < 1e21 else number
    return str(text)


def _resolve_scalars(container: Any) -> None:
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(value, PlainScalar):
            container[key] = _resolve_scalar(value)
        elif isinstance(value, dict | list):
            _resolve_scalars(value)


class DocumentLoader:
    """Loads and caches the YAML and JSON files of `project`."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._documents: dict[Path, Node] = {}
        self._remaining_value_count = MAX_VALUES

    def load_document(self, path: Path) -> Node:
        """Return the file at `path`, with JavaScript's types. Raises `InputError`."""
        if path not in self._documents:
            document = load_yaml(self._project.get_text_file(path), allows_number_comments=True)
            _resolve_scalars(wrapper := [document.value])
            self._documents[path] = Node(wrapper[0], document.location)
        return self._documents[path]

    def has_loaded(self, path: Path) -> bool:
        """Return whether the import has read the file at `path`."""
        return path in self._documents

    def load_dereferenced(self, path: Path) -> Node:
        """Return the file at `path`, with each `$ref` replaced by its target. Raises `InputError`."""
        document = self.load_document(path)
        if "$ref" not in self._project.get_text_file(path).read_text():
            return document
        return Node(self._dereference(document, path, 0), document.location)

    def _dereference(self, node: Node, path: Path, depth: int) -> Any:
        value = node.value
        self._remaining_value_count -= 1
        if depth > MAX_NESTING or self._remaining_value_count < 0:
            hint = "Remove the cycle, or move the repeated data to a file."
            raise InputError(Diagnostic(node.location, "'$ref' is circular or expands to too many values", hint))
        if isinstance(value, list):
            value[:] = [self._dereference(item, path, depth + 1) for item in node.list_items()]
        elif isinstance(value, dict) and isinstance(reference := value.get("$ref"), str):
            target, target_path = self._find_target(reference, path, node.location)
            result = self._dereference(target, target_path, depth + 1)
            if len(value) > 1 and isinstance(result, dict):
                result = {**result, **{key: item for key, item in value.items() if key != "$ref"}}
            elif target_path == path:
                return result
            return create_node(result, node.location).value
        elif isinstance(value, dict):
            is_json_assertion = str(value.get("type")).endswith("-json")
            for key in value.keys() - _SCHEMA_KEYS:
                child = node.get_child(key)
                has_definitions = isinstance(child.value, dict) and child.value.keys() & {"$defs", "definitions"}
                if not (is_json_assertion and has_definitions):
                    value[key] = self._dereference(child, path, depth + 1)
        return value

    def _find_target(self, reference: str, path: Path, location: SourceLocation) -> tuple[Node, Path]:
        name, _, pointer = reference.partition("#")
        path = to_absolute_path(path.parent / name.removeprefix("file://")) if name else path
        node = self.load_document(path) if path.is_file() else Node(None, location)
        for token in unquote(pointer).split("/")[1:]:
            key = token.replace("~1", "/").replace("~0", "~")
            node = node.get_child(int(key) if isinstance(node.value, list) and key.isdecimal() else key)
        if node.value is None:
            raise InputError(Diagnostic(location, "the target of '$ref' does not exist", "Check its file and path."))
        return node, path
