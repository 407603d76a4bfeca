"""Selects the interpreter for a project's Python code when no `python` key names one."""

import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from evallanes.common.errors import InvalidSettingError

HARNESS_PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
VERSION_FILE = ".python-version"
_PINNED_VERSION = re.compile(r"^\s*(?:c?python[@-]?)?(3\.\d+)", re.MULTILINE)
_ENVIRONMENT_VERSION = re.compile(r"^version(?:_info)?\s*=\s*(3\.\d+)", re.MULTILINE)


def find_default_interpreter(project_roots: Iterable[Path]) -> str:
    """Return the harness's interpreter, unless the project has another Python version or packages that it lacks.

    `project_roots` are searched in order, for a `.venv` and then for a `.python-version`.
    Raises `InvalidSettingError` if the pinned version is not installed.
    """
    roots = list(project_roots)
    for root in roots:
        if version := _read_version(root / ".venv/pyvenv.cfg", _ENVIRONMENT_VERSION):
            is_equivalent = version == HARNESS_PYTHON_VERSION and not _has_additional_packages(root / ".venv")
            return sys.executable if is_equivalent else str(root / ".venv/bin/python")
    version = next(
        filter(None, (_read_version(root / VERSION_FILE, _PINNED_VERSION) for root in roots)), HARNESS_PYTHON_VERSION
    )
    if version == HARNESS_PYTHON_VERSION:
        return sys.executable
    if interpreter := shutil.which(f"python{version}"):
        return interpreter
    raise InvalidSettingError(
        f"{VERSION_FILE} names Python {version}, but there is no .venv and python{version} is not on PATH",
        f"Create .venv with Python {version}, or change {VERSION_FILE}.",
    )


def _has_additional_packages(environment: Path) -> bool:
    """Return whether the virtual environment `environment` is usable and has a package that the harness's lacks."""
    if environment == Path(sys.prefix) or not (environment / "bin/python").exists():
        return False
    names = _list_package_names(environment.glob("lib/python*/site-packages"))
    return bool(names - {"pip"} - _list_package_names(map(Path, sys.path)))


def _list_package_names(directories: Iterable[Path]) -> set[str]:
    # importlib.metadata would parse each package's metadata file.
    return {path.name.partition("-")[0].lower() for directory in directories for path in directory.glob("*.dist-info")}


def _read_version(path: Path, pattern: re.Pattern[str]) -> str | None:
    match = pattern.search(path.read_text("utf-8-sig", errors="replace")) if path.is_file() else None
    return match[1] if match else None
