"""The scenarios and programs bundled with the package, which a project references as `evallanes:NAME`."""

import sys
from collections.abc import Sequence
from pathlib import Path

BUNDLED_PREFIX = "evallanes:"
_PACKAGE = Path(__file__).parents[1]
_WORKFLOWS = _PACKAGE / "workflows"
_PROGRAMS = {f"{BUNDLED_PREFIX}reference": _WORKFLOWS / "reference_agent.py"}


def list_bundled_scenarios() -> dict[str, list[Path]]:
    """Return the bundled scenario files by `include` name: all workflows, or one by id. Files are in numeric order."""
    files = sorted(_WORKFLOWS.glob("*.yaml"))
    name = f"{BUNDLED_PREFIX}{_WORKFLOWS.name}"
    return {name: files} | {f"{name}/{file.stem.partition('-')[2]}": [file] for file in files}


def get_bundled_name(path: Path) -> str | None:
    """Return a name for `path` that is independent of the install location, or None if it is not a bundled file."""
    return BUNDLED_PREFIX + path.relative_to(_PACKAGE).as_posix() if path.is_relative_to(_WORKFLOWS) else None


def resolve_bundled_command(command: Sequence[str]) -> list[str]:
    """Resolve a bundled program in `command`. It runs on the current interpreter, which need not be on PATH."""
    program = _PROGRAMS.get(command[0])
    return [sys.executable, str(program), *command[1:]] if program else list(command)
