"""Imports only the used parts of the two SDKs, which halves the agent's start-up time."""

import gc
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# The `__init__` of each only re-exports names: hundreds of API types, or an entire MCP server.
_INDEX_PACKAGES = ("openai.types", "openai.types.responses", "openai.resources", "mcp", "mcp.client")


class _DeferredInitLoader(SourceFileLoader):
    """Runs a package's `__init__` only on access to an attribute that is not a submodule."""

    def exec_module(self, module: ModuleType) -> None:
        def resolve_attribute(name: str) -> Any:
            if importlib.util.find_spec(f"{self.name}.{name}"):
                return importlib.import_module(f"{self.name}.{name}")
            del module.__dict__["__getattr__"]
            SourceFileLoader.exec_module(self, module)
            return getattr(module, name)

        module.__dict__["__getattr__"] = resolve_attribute


class _IndexFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _INDEX_PACKAGES else None
        if spec and spec.origin:
            spec.loader = _DeferredInitLoader(name, spec.origin)
        return spec


@contextmanager
def optimize_imports() -> Iterator[None]:
    """Defer package initializers and pydantic validators, and pause garbage collection in the block."""
    gc.disable()  # Importing creates many objects and no garbage.
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True  # A model's validator is then built on first use, and few are used.
    sys.meta_path.insert(0, _IndexFinder())
    yield
    gc.freeze()
    gc.enable()
