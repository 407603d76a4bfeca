"""Computes the mounts that a program on the host's PATH needs to run in a sandbox."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evallanes.sandbox.config import SandboxError
from evallanes.sandbox.mounts import SYSTEM_DIRECTORIES, is_under

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_PRINT_PREFIXES_SCRIPT = "import json, sys; print(json.dumps([sys.executable, sys.prefix, sys.base_prefix]))"
_PROJECT_MARKERS = (".git", "pyproject.toml", "evals", ".evallanes")


@dataclass(frozen=True)
class Program:
    """A host program, with the mounts and PATH entries that it needs."""

    executable: Path
    """The path to run in the sandbox."""
    mounts: tuple[Path, ...]
    """For `Config.mounts`."""
    path: tuple[Path, ...]
    """For `Config.path`."""


def find_program(name: str, *, search_path: str | None = None, protected_paths: Sequence[Path] = ()) -> Program | None:
    """Look up `name` (a name or a path) on `search_path` as a shell would; return None if it is missing.

    May run an interpreter, so cache the result. No mount is, or contains, the home directory, a directory that looks
    like a project root, or one of `protected_paths`.
    """
    located_path = shutil.which(name, path=search_path)
    if located_path is None:
        return None
    executable = _resolve_shim(Path(os.path.abspath(located_path)))  # noqa: PTH100 - a venv's Python must stay a link
    if _PYTHON.fullmatch(executable.name):
        executable, *prefixes = map(Path, json.loads(_run_query(executable, "-I", "-c", _PRINT_PREFIXES_SCRIPT)))
        mounts = [mount for prefix in prefixes for mount in _get_installation_mounts(prefix, protected_paths)]
        mounts += _iter_symlink_chain(executable)
        path = [executable.parent]
    else:
        # Resolve the symlink: mounted alone it would be a regular file, separated from its target's sibling modules.
        link, executable = executable, executable.resolve()
        if not is_under(link, SYSTEM_DIRECTORIES) or "node_modules" in executable.parts:
            mounts = [*_get_package_mounts(executable, protected_paths), executable]
        else:
            executable, mounts = link, list(_iter_symlink_chain(link))
        path = [] if "node_modules" in executable.parts else [executable.parent]
        if "node_modules" in executable.parts and is_under(link, mounts):
            path.append(link.parent)
        for interpreter in _parse_interpreters(executable):
            if interpreter_program := find_program(
                interpreter, search_path=search_path, protected_paths=protected_paths
            ):
                mounts += interpreter_program.mounts
                if "/" in interpreter:
                    mounts.append(Path(interpreter))
                path += interpreter_program.path
    required_mounts = [
        mount for mount in mounts if not is_under(mount, SYSTEM_DIRECTORIES) or "node_modules" in mount.parts
    ]
    outermost = [mount for mount in required_mounts if not any(parent in required_mounts for parent in mount.parents)]
    path_directories = [directory for directory in path if not is_under(directory, SYSTEM_DIRECTORIES)]
    return Program(executable, tuple(dict.fromkeys(outermost)), tuple(dict.fromkeys(path_directories)))


def _run_query(*command: str | Path) -> str:
    try:
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, timeout=30)
    except (OSError, subprocess.SubprocessError) as error:
        raise SandboxError(f"could not determine where {command[0]} is installed: {error}") from error


def _resolve_shim(executable: Path) -> Path:
    """Return the target of `executable` if it is a shim of pyenv, nodenv, asdf or mise, which all support `which`."""
    if executable.parent.name != "shims":
        return executable
    root = executable.parent.parent
    name = root.name.lstrip(".")
    manager = shutil.which(name, path=root / "bin") or shutil.which(name)
    return Path(_run_query(manager, "which", executable.name).strip()) if manager else executable


def _iter_symlink_chain(path: Path) -> Iterator[Path]:
    yield path
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _exposes_private_files(directory: Path, protected_paths: Sequence[Path]) -> bool:
    private = [Path.home(), Path.home() / ".local", *protected_paths]
    contains_private = any(path.resolve().is_relative_to(directory.resolve()) for path in private)
    return contains_private or any((directory / marker).exists() for marker in _PROJECT_MARKERS)


def _get_installation_mounts(prefix: Path, protected_paths: Sequence[Path]) -> list[Path]:
    if not _exposes_private_files(prefix, protected_paths):
        return [prefix]
    return [path for pattern in ("pyvenv.cfg", "lib*/python*", "lib*/libpython*") for path in prefix.glob(pattern)]


def _get_package_mounts(executable: Path, protected_paths: Sequence[Path]) -> list[Path]:
    # The outermost node_modules, because npm installs a package's dependencies as its siblings.
    modules = [directory for directory in executable.parents if directory.name == "node_modules"]
    if modules:
        return [modules[-1]]
    prefix = executable.parent.parent
    if (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists():
        return _get_installation_mounts(prefix, protected_paths)
    return []


def _parse_interpreters(script: Path) -> list[str]:
    try:
        with script.open("rb") as file:
            head = file.read(1024).decode(errors="replace")
    except OSError:
        return []
    if not head.startswith("#!"):
        return []
    # pip's launcher for an interpreter whose path is too long for a `#!` line.
    if launcher := re.search(r"""^'''exec' (?:"([^"]+)"|'([^']+)'|(\S+))""", head, re.MULTILINE):
        return [next(filter(None, launcher.groups()))]
    argv = head[2:].partition("\n")[0].split()
    if argv and Path(argv[0]).name == "env":
        argv = [argument for argument in argv[1:] if not argument.startswith("-") and "=" not in argument]
    return argv[:1]
