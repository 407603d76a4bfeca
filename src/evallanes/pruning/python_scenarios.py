"""Statically analyzes a Python test file's scenarios, because importing it would depend on the environment."""

import ast
import re
from pathlib import Path

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.project import Project
from evallanes.recording.storage import MAX_NAME_LENGTH

_DYNAMIC_NAMES = frozenset({"globals", "locals", "vars", "setattr", "exec", "type"})


class PythonTestFile:
    """The test names that a file's source may define."""

    def __init__(self, project: Project, path: Path) -> None:
        """Parse the file at `path`, or raise `InputError`."""
        try:
            source = path.read_bytes()
            nodes = list(ast.walk(ast.parse(source)))
        except (OSError, SyntaxError, ValueError) as error:
            location = SourceLocation(project.get_text_file(path).name, getattr(error, "lineno", None))
            raise InputError(
                Diagnostic(location, "this file cannot be parsed as Python", "Fix or remove it.")
            ) from None
        self._can_define_any_test = any(map(_can_define_any_test, nodes))
        self._test_names = {
            _normalize_name(name) for name in re.findall(r"\w+", source.decode(errors="replace")) if "test" in name
        }

    def may_define(self, directory_name: str) -> bool:
        """Return whether the file may define the scenario whose safe name is `directory_name`."""
        readable_name, _, name_hash = directory_name.partition("~")
        name = _normalize_name(readable_name)
        if self._can_define_any_test or "test" not in name:
            return True
        if not name_hash:
            return name in self._test_names
        # The name is `Class::test/row`, reduced to its words and possibly truncated.
        return len(readable_name) >= MAX_NAME_LENGTH or any(
            f"-{test_name}-" in f"-{name}-" for test_name in self._test_names
        )


def _normalize_name(name: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", name.lower()))


def _can_define_any_test(node: ast.AST) -> bool:
    match node:
        case ast.alias(name="*") | ast.ClassDef(bases=[_, *_]) | ast.ClassDef(decorator_list=[_, *_]):
            return True
        case ast.alias(name=name):
            return name.startswith("Test")
        case ast.Call(func=ast.Name(id=name)):
            return name in _DYNAMIC_NAMES
    return False
