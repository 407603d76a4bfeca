"""Imports a user's function and awaits its result."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import re
import sys
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+(\.+)[\w.]*[ \t]+import\b", re.MULTILINE)


@cache
def load_module(name: str, directory: str) -> ModuleType:
    """Import `name`, a module or a .py file, searching `directory`, the project root and its src/."""
    root = Path.cwd()
    sys.path[:0] = [directory, str(root)]
    sys.path.append(str(root / "src"))
    # A file in the suite's directory is loaded by path, because two suites may each have a checks.py.
    path = Path(directory, name if name.endswith(".py") else f"{name}.py")
    if not path.exists():
        if not name.endswith(".py"):
            return importlib.import_module(name)
        path = root / name
    if levels := [len(dots) for dots in _RELATIVE_IMPORT.findall(path.read_bytes())]:
        return _import_from_package(path.resolve(), max(levels))
    sys.path.insert(0, str(path.parent))
    # Use the file's stem if it is free, because recordings identify a function by its module name.
    alias = f"{path.stem}_{len(sys.modules)}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(alias, path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_from_package(path: Path, level: int) -> ModuleType:
    """Import the file `path` as a module of its package, which is at least `level` directories deep."""
    package = path.parents[level - 1]
    while (package.parent / "__init__.py").is_file():
        package = package.parent
    sys.path.insert(0, str(package.parent))
    name = package.name.replace(".", "_")
    imported = sys.modules.get(name)
    if not imported or str(package) not in getattr(imported, "__path__", ()):
        name = f"{name}_{len(sys.modules)}" if imported else name
        initializer = package / "__init__.py"
        spec = importlib.util.spec_from_file_location(name, initializer) if initializer.is_file() else None
        spec = spec or importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(package)]
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if initializer.is_file() and spec.loader:
            spec.loader.exec_module(module)
    parts = path.relative_to(package).with_suffix("").parts
    return importlib.import_module(".".join([name, *parts]).removesuffix(".__init__"))


def find_function(target: str, directory: str) -> tuple[ModuleType, Any]:
    """Return the module and the function for `target` (`module:name`), searching `directory` first."""
    module_name, _, name = target.rpartition(":")
    module = load_module(module_name, directory)
    return module, attrgetter(name)(module)


@cache
def get_event_loop() -> asyncio.AbstractEventLoop:
    """Return the worker's only event loop: a cached async client is bound to the loop that first used it."""
    import asyncio
    import selectors

    # Forks would share an epoll instance, whereas `poll` has no kernel state.
    return asyncio.SelectorEventLoop(selectors.PollSelector() if sys.platform == "linux" else None)


def resolve_awaitable(value: Any) -> Any:
    """Return `value`, or its result if it is awaitable."""
    return get_event_loop().run_until_complete(value) if inspect.isawaitable(value) else value
