"""Finds and kills a worker's descendants without scanning every process. Only `has_children` works outside Linux."""

from __future__ import annotations

import os
import signal
from collections.abc import Container
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36


def can_list_children() -> bool:
    """Return whether the kernel provides what `list_children` reads."""
    return Path(f"/proc/self/task/{os.getpid()}/children").exists()


def list_children() -> set[int]:
    """Return the pids of this process's children."""
    pids: set[int] = set()
    for thread_directory in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            pids.update(map(int, (thread_directory / "children").read_bytes().split()))
    return pids


def has_children() -> bool:
    """Return whether this process has a child. It reaps one that has exited."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def become_subreaper() -> None:
    """Adopt orphaned descendants, so that neither a new session nor a double fork hides one."""
    _get_prctl()(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_children(spared_pids: Container[int] = ()) -> None:
    """Kill and reap the children not in `spared_pids`. A subreaper then inherits their children, and repeats this."""
    while pids := [pid for pid in list_children() if pid not in spared_pids]:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pid in pids:
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)


@cache
def _get_prctl() -> Any:
    import ctypes

    return ctypes.CDLL(None).prctl
