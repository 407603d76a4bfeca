"""Runs CPU-bound work in a forked process, so that it can use a second core despite the GIL."""

import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable
lazy import ctypes

_PR_SET_PDEATHSIG = 1


def compute_in_fork[ResultT](compute: Callable[[], ResultT], parent_task: Callable[[], object]) -> ResultT:
    """Return `compute()`, evaluated in a child process while this process calls `parent_task`.

    Where forking is unsafe, both run here. If the child fails, `compute` is repeated here so that its error is raised.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        parent_task()
        return compute()
    read_descriptor, write_descriptor = os.pipe()
    parent_pid = os.getpid()
    # The remaining threads are native and idle, such as libuv's resolver pool, and the child does not use them.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child_pid = os.fork()
    if not child_pid:
        try:
            exit_with_parent(parent_pid)
            os.close(read_descriptor)
            with os.fdopen(write_descriptor, "wb") as pipe:
                pipe.write(pickle.dumps(compute()))
        finally:
            os._exit(0)
    os.close(write_descriptor)
    try:
        with os.fdopen(read_descriptor, "rb") as pipe:
            parent_task()
            payload = pipe.read()
    finally:
        os.waitpid(child_pid, 0)
    result: ResultT = pickle.loads(payload) if payload else compute()
    return result


def exit_with_parent(parent_pid: int) -> None:
    """On Linux, have the kernel kill this process when its parent, `parent_pid`, ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent_pid:
        os._exit(0)
