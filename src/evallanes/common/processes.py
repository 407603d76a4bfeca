"""Signals to child processes."""

import os
import signal
from contextlib import suppress


def kill_process_group(group_id: int) -> None:
    """Kill the process group `group_id`, if it exists. Its leader must not be reaped yet, or the id may be reused."""
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group of zombies.
        os.killpg(group_id, signal.SIGKILL)
