"""Runs the harness in a child process, and detects its descendants that outlive it. It inspects no other process."""

import ctypes
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_EXIT_TIMEOUT_SECONDS = 30


def fork_supervised(log_path):
    """Return in a child that leads a new process group. The parent logs leaked processes and exits like the child."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if not (harness_pid := os.fork()):
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        os.setpgid(0, 0)
        return
    pid = status = None
    while pid != harness_pid:
        pid, status = os.wait()
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    with suppress(ChildProcessError), Path(log_path).open("a", buffering=1) as log:
        while True:
            if time.monotonic() > deadline:
                _kill_children(log)
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.01)
    if os.WIFSIGNALED(status):
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        signal.raise_signal(os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


def _kill_children(log):
    for pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
        with suppress(OSError):
            print(f"leaked {Path(f'/proc/{pid}/cmdline').read_bytes()[:300]!r}", file=log)
            os.kill(int(pid), signal.SIGKILL)
