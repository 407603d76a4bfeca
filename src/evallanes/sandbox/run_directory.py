"""A run's private temporary directory, locked for the lifetime of the harness process."""

import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from evallanes.common.file_locks import try_lock
from evallanes.common.temp_directories import create_locked_directory, get_sandboxes_directory, lock_if_abandoned
from evallanes.sandbox import process_scan
from evallanes.sandbox.config import SandboxError
from evallanes.sandbox.host_files import remove_tree


class RunDirectory:
    """Creates and locks the directory that contains a run's sandboxes."""

    def __init__(self) -> None:
        self._parent = get_sandboxes_directory()
        self._parent.mkdir(mode=0o700, exist_ok=True)
        if not _is_owned_by_user(self._parent):
            raise SandboxError(f"{self._parent} is not a directory owned by the current user; remove it or set TMPDIR")
        self.path, self._lock = create_locked_directory(self._parent, "run-", 12)

    @property
    def scope(self) -> str:
        """An id shared by the runs whose locks are visible here; other machines may use the same Docker daemon."""
        link = self._parent / "scope"
        with suppress(FileExistsError):
            link.symlink_to(secrets.token_hex(8))
        return str(link.readlink())

    def is_run_dead(self, run_name: str) -> bool:
        """Return whether the directory of `run_name` is missing or unlocked."""
        try:
            descriptor = os.open(self._parent / run_name, os.O_RDONLY)
        except FileNotFoundError:
            return True
        try:
            return try_lock(descriptor)
        finally:
            os.close(descriptor)

    def remove(self) -> None:
        """Remove the directory and release its lock."""
        remove_tree(self.path)
        os.close(self._lock)


def remove_dead_runs() -> None:
    """Kill the processes and remove the directories of runs whose harness has exited."""
    parent = get_sandboxes_directory()
    if not _is_owned_by_user(parent):
        return
    for directory in parent.glob("run-*"):
        with lock_if_abandoned(directory) as is_abandoned:
            if is_abandoned:
                process_scan.kill_processes(f"{directory.name}/")
                remove_tree(directory)


def _is_owned_by_user(directory: Path) -> bool:
    status = directory.lstat()
    return status.st_uid == os.getuid() and stat.S_ISDIR(status.st_mode)
