"""Patches a module when the agent imports it, so that a process pays only for the modules that it uses."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any


def patch_on_import(patches: dict[str, Callable[[Any], None]]) -> None:
    """Call each of `patches` with the module that its key names, now or as soon as that module is imported."""
    sys.meta_path.insert(0, _PatchingFinder(patches))
    for name, patch in patches.items():
        if module := sys.modules.get(name):
            patch(module)


class _PatchingFinder:
    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches
        self._active_names: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Another finder that delegates to `sys.meta_path` calls this one again.
        if name not in self._patches or name in self._active_names:
            return None
        self._active_names.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._active_names.discard(name)
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec.loader, self._patches[name])
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any, patch: Callable[[Any], None]) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)
