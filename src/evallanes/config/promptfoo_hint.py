"""Suggests `evallanes import promptfoo` to a user who has a promptfoo config in place of a suite."""

import shlex
from pathlib import Path
from typing import Any

from evallanes.config.project import Project


def find_promptfoo_config(directory: Path) -> Path | None:
    """Return the file in `directory` that has promptfoo's default config name, preferring YAML."""
    suffixes = ("yaml", "yml", "json", "js", "cjs", "mjs", "ts")
    return next(filter(Path.is_file, (directory / f"promptfooconfig.{suffix}" for suffix in suffixes)), None)


def is_promptfoo_config(path: Path, document: Any) -> bool:
    """Return whether the file at `path`, parsed as `document`, is a promptfoo config."""
    keys = document.keys() if isinstance(document, dict) else set()
    if keys & {"candidates", "include", "defaults"}:
        return False
    has_config_keys = keys & {"providers", "targets"} and keys & {"prompts", "tests", "defaultTest", "redteam"}
    return bool(has_config_keys) or (path.name.startswith("promptfooconfig") and "scenarios" not in keys)


def format_import_hint(path: Path, project: Project) -> str:
    """Return the hint that tells the user to import the config at `path`."""
    return f"Convert it with: evallanes import promptfoo {shlex.quote(project.get_text_file(path).name)}"
