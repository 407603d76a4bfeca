"""Logs what a worker of `run --watch` uses: the files that it reads and writes, and the libraries that it imports."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from contextlib import suppress
from types import FrameType
from typing import Any

from evallanes.pyworker.runtime.exceptions import is_library_file

LOG_VARIABLE = "EVALLANES_ACCESS_LOG"
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
_log_paths: list[str] = []
project_variables: dict[str, str] = {}
"""The environment variables that the project's modules have set at import, which a library's import may read."""


def start_logging() -> None:
    """Append a `[kind, value]` line to the file that `LOG_VARIABLE` names for each access from now on."""
    _log_paths.append(os.environ.pop(LOG_VARIABLE))
    root, logged = os.path.join(os.getcwd(), ""), set()  # noqa: PTH109, PTH118

    def log_file(kind: str, file: Any) -> None:
        if isinstance(file, int) or is_library_file(path := os.path.abspath(os.fsdecode(file))):  # noqa: PTH100
            return
        if kind == "read" and path.endswith(".pyc"):
            path = importlib.util.source_from_cache(path)
        if (path.startswith(root) or path.endswith(".py")) and (kind, path) not in logged:
            logged.add((kind, path))
            append_record(kind, path)

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in {"open", "os.rename", "os.remove", "os.putenv"}:
            with suppress(OSError, TypeError, ValueError):  # An exception would replace the operation's own result.
                if event == "open":
                    log_file("write" if arguments[2] & _WRITE_FLAGS else "read", arguments[0])
                elif event != "os.putenv":
                    log_file("write", arguments[1 if event == "os.rename" else 0])
                elif _is_importing_project(sys._getframe()):
                    project_variables[os.fsdecode(arguments[0])] = os.fsdecode(arguments[1])

    sys.addaudithook(handle_event)


def append_record(kind: str, value: object) -> None:
    """Log `value` as `kind`, if this process logs. One `write` keeps the lines of concurrent workers apart."""
    for path in _log_paths:
        with open(path, "ab", buffering=0) as log:  # noqa: PTH123
            log.write(json.dumps([kind, value]).encode() + b"\n")


def _is_importing_project(frame: FrameType | None) -> bool:
    """Return whether the innermost module that is being imported, from `frame` outward, is the project's."""
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame is not None and not is_library_file(frame.f_code.co_filename)
