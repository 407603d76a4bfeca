"""Describes an exception of the user's code, for the harness, which decides what may be published."""

from __future__ import annotations

import builtins
import importlib
import os
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[2]}{os.sep}"
_STANDARD_LIBRARY = f"{Path(os.__file__).parent}{os.sep}"
_STARTED_AT = time.time()
_MAX_CHAIN_LENGTH = 20
_MAX_MESSAGE_LENGTH = 5000


def is_library_file(file_name: str) -> bool:
    """Return whether `file_name` belongs to evallanes, the standard library or an installed package."""
    return file_name.startswith((_PACKAGE_DIRECTORY, _STANDARD_LIBRARY)) or "-packages/" in file_name


def describe_exception(error: BaseException) -> dict[str, Any]:
    """Return the response for `error`. Every field is private."""
    chain = _list_chain(error)
    return {
        "error": "Caused by:\n".join(map(_format_traceback, chain)),
        "exceptions": [
            {
                "types": [f"{base.__module__}.{base.__name__}" for base in type(item).__mro__[:-1]],
                "message": _format_message(item),
                "frames": _list_frames(item),
            }
            for item in chain
        ],
    }


def find_declared_type(error: BaseException) -> str:
    """Return the nearest class name of `error` that was in a file at start-up. Another may be model text."""
    for base in type(error).__mro__:
        if getattr(builtins, base.__name__, None) is base:
            return str(base.__name__)
        file = getattr(sys.modules.get(base.__module__), "__file__", None) or ""
        # A library may define its classes in C.
        declaration = base.__name__ if is_library_file(file) else f"class {base.__name__}("
        with suppress(OSError, UnicodeError):
            if Path(file).stat().st_ctime < _STARTED_AT and declaration.encode() in Path(file).read_bytes():
                return base.__name__
    return "BaseException"


def _list_chain(error: BaseException) -> list[BaseException]:
    """Return `error`, followed by its group members and causes, breadth first."""
    chain = [error]
    for item in chain:
        is_group = any(base.__name__ == "BaseExceptionGroup" for base in type(item).__mro__)
        cause = item.__cause__ if item.__suppress_context__ else item.__context__
        for related in (*(item.exceptions if is_group else ()), cause):  # type: ignore[attr-defined]
            if related is not None and len(chain) < _MAX_CHAIN_LENGTH and all(related is not seen for seen in chain):
                chain.append(related)
    return chain


def _list_frames(error: BaseException) -> list[tuple[str, int]]:
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and isinstance(error.filename, str) and isinstance(error.lineno, int):
        frames.append((error.filename, error.lineno))
    return frames


def _format_message(error: BaseException) -> str:
    try:
        return str(error)[:_MAX_MESSAGE_LENGTH]
    except Exception:
        return ""


def _format_traceback(error: BaseException) -> str:
    worker_prefixes = (_PACKAGE_DIRECTORY, "<frozen", importlib.__file__)
    all_frames = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in all_frames if not frame.filename.startswith(worker_prefixes)]
    # Keep the outermost frames, which are the user's, and the innermost, where the error occurred.
    del frames[3:-3]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(type(error), error)])
