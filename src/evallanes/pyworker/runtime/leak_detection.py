"""Detects work that a trial left running, whose model calls would be charged to the next trial."""

from __future__ import annotations

import asyncio
import queue
import sys
import threading
import traceback
from concurrent.futures import thread as pools
from types import FrameType

from evallanes.pyworker.runtime import processes
from evallanes.pyworker.runtime.exceptions import is_library_file
from evallanes.pyworker.runtime.functions import get_event_loop

_GRACE_STEPS, _STEP_SECONDS = 10, 0.005
_import_pids: set[int] = set()


def record_baseline() -> None:
    """Record the child processes that the import started, which do not belong to a trial."""
    if processes.can_list_children():
        processes.become_subreaper()
        _import_pids.update(processes.list_children())


def has_running_work() -> bool:
    """Return whether a task, thread or process is still busy after a short grace period for closing connections."""
    for _ in range(_GRACE_STEPS):
        if not (asyncio.all_tasks(get_event_loop()) or _has_busy_thread() or _has_new_child()):
            return False
        get_event_loop().run_until_complete(asyncio.sleep(_STEP_SECONDS))
    return True


def _has_new_child() -> bool:
    return not processes.list_children() <= _import_pids if _import_pids else processes.has_children()


def _has_busy_thread() -> bool:
    frames = sys._current_frames()
    return any(
        isinstance(thread, threading.Timer) or not _is_thread_idle(frames[thread.ident])
        for thread in threading.enumerate()
        if thread.ident in frames and thread is not threading.current_thread() and thread.name != "evallanes"
    )


def _is_thread_idle(top_frame: FrameType) -> bool:
    """Return whether the thread at `top_frame` waits for work, or is a library's thread between iterations."""
    stack = [(frame.f_code.co_filename, frame.f_code.co_name) for frame, _ in traceback.walk_stack(top_frame)]
    if stack[0] == (pools.__file__, "_worker") or (queue.__file__, "get") in stack:
        return True
    in_libraries = all(is_library_file(file) for file, _ in stack)
    return in_libraries and stack[0] == (threading.__file__, "wait") and (pools.__file__, "run") not in stack
