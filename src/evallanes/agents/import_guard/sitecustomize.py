"""Runs at the start of each Python process of an agent from another git ref, and blocks the current checkout's modules.

An editable install points to the current checkout through a path or an import hook, so both arms would otherwise run
the same code. Uses only the standard library of Python 3.9.
"""

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

REPOSITORY, WORKTREE = map(Path, json.loads(os.environ["EVALLANES_CHECKOUTS"]))
_PREFIXES = (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())
_EXEMPT_DIRECTORIES = [WORKTREE, *(prefix for prefix in _PREFIXES if REPOSITORY in prefix.parents)]


def to_worktree_path(name: str) -> Path | None:
    """Return the worktree's equivalent of the path `name`, or None if it is not in the current checkout."""
    path = Path(name).resolve()
    is_foreign = path.is_relative_to(REPOSITORY) and "site-packages" not in path.parts
    if is_foreign and not any(path.is_relative_to(directory) for directory in _EXEMPT_DIRECTORIES):
        return WORKTREE / path.relative_to(REPOSITORY)
    return None


class WorktreeFinder:
    """A meta path finder that redirects imports from the current checkout to the worktree."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:  # A submodule is found from its package.
            return None
        finders = (finder for finder in sys.meta_path if finder is not cls and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
        if spec is None:
            return None
        locations = list(
            spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
        )
        if not (worktree_locations := list(filter(None, map(to_worktree_path, locations)))):
            return spec
        if worktree_spec := PathFinder.find_spec(name, [str(location.parent) for location in worktree_locations]):
            return worktree_spec
        raise ModuleNotFoundError(f"No module named {name!r} at this git ref", name=name)


sys.path[:] = [str(to_worktree_path(entry) or entry) if entry else entry for entry in sys.path]
sys.meta_path.insert(0, WorktreeFinder)
