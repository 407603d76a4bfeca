"""Rewrites the file paths in a check's or candidate's settings for a suite in another directory."""

import os
from pathlib import Path
from typing import Any

_PATH_KEYS = ("function", "rubric_file", "schema", "system_file", "prompt_file", "reset")
_CHECKS_WITH_FILES = ("python", "javascript", "judge", "json_schema")


def _rebase_path(value: Any, source: Path, target: Path) -> Any:
    """`value` is unchanged unless it names a file or a function in the directory `source`."""
    if not isinstance(value, str) or source == target:
        return value
    name, separator, function = value.rpartition(":") if ":" in value else (value, "", "")
    paths = (source / name, source / f"{name.replace('.', '/')}.py")
    path = next(filter(os.path.isfile, paths), None)
    return f"{Path(os.path.relpath(path, target)).as_posix()}{separator}{function}" if path else value


def rebase_paths(settings: dict[str, Any], source: Path, target: Path) -> dict[str, Any]:
    """Return a check's or candidate's `settings` in the directory `source`, for a file in the directory `target`."""
    return {key: _rebase_path(value, source, target) if key in _PATH_KEYS else value for key, value in settings.items()}


def rebase_check_paths(entry: Any, source: Path, target: Path) -> Any:
    """Return the `expect` `entry` of a file in the directory `source`, for a file in the directory `target`."""

    if not isinstance(entry, dict):
        return entry  # The loader reports it.
    rebased = dict(entry)
    for name, settings in entry.items():
        if name == "not":
            rebased[name] = rebase_check_paths(settings, source, target)
        elif name in _CHECKS_WITH_FILES and isinstance(settings, dict):
            rebased[name] = rebase_paths(settings, source, target)
        elif name in ("python", "json_schema"):
            rebased[name] = _rebase_path(settings, source, target)
    return rebased
