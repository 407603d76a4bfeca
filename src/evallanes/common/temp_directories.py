"""Private temporary directories. Each is locked while in use, so an unlocked one was left by a killed process."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from evallanes.common.filesystem import translate_write_errors

SHORT_TEMP_DIRECTORY = Path("/tmp")
"""The parent directory for Unix sockets, whose paths are limited to about 100 bytes."""
_DIRECTORY_NAME = re.compile(r"evallanes-(?:traces|scratch)-[0-9a-f]{16}")
_OPEN_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def get_temp_directory() -> Path:
    """Return the system's temporary directory. Raises `StorageWriteError` if none is usable."""
    with translate_write_errors("the temporary directory"):
        return Path(tempfile.gettempdir())


def create_anonymous_file() -> IO[bytes]:
    """Return an unbuffered file that has no name, and that is in memory where the system supports it."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("evallanes"), "w+b", buffering=0)
    with suppress(OSError):  # Python builds for old versions of glibc lack memfd_create; macOS lacks both.
        return tempfile.TemporaryFile(buffering=0, dir="/dev/shm")
    return tempfile.TemporaryFile(buffering=0)


def get_sandboxes_directory() -> Path:
    """Return the parent of the current user's per-run sandbox directories."""
    return get_temp_directory().resolve() / f"evallanes-sandboxes-{os.getuid()}"


def create_locked_directory(parent: Path, prefix: str, digits: int = 16) -> tuple[Path, int]:
    """Create a directory in `parent`, named `prefix` plus `digits` random hex digits.

    Returns its path and the descriptor that owns its lock.
    """
    while True:
        path = parent / (prefix + os.urandom(digits // 2).hex())
        path.mkdir(mode=0o700)
        # Until it is locked, another run may remove it as abandoned.
        with suppress(FileNotFoundError):
            descriptor = os.open(path, _OPEN_FLAGS)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if path.exists():
                return path, descriptor
            os.close(descriptor)


@contextmanager
def open_scratch_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new locked directory in `parent` (default: the temporary directory), and remove it on exit."""
    with translate_write_errors(parent := parent or get_temp_directory()):
        path, lock_descriptor = create_locked_directory(parent, "evallanes-scratch-")
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)
        os.close(lock_descriptor)


@contextmanager
def lock_if_abandoned(path: Path) -> Iterator[bool]:
    """Yield whether the directory `path` is unlocked and owned by the current user. If so, lock it for the block."""
    descriptor, is_abandoned = None, False
    with suppress(OSError):
        descriptor = os.open(path, _OPEN_FLAGS)
        if os.fstat(descriptor).st_uid == os.getuid():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_abandoned = True
    try:
        yield is_abandoned
    finally:
        if descriptor is not None:
            os.close(descriptor)


def remove_abandoned_directories() -> None:
    """Remove the trace and scratch directories that killed processes left behind."""
    for parent in {get_temp_directory(), SHORT_TEMP_DIRECTORY}:
        with suppress(OSError):
            for name in filter(_DIRECTORY_NAME.fullmatch, os.listdir(parent)):  # noqa: PTH208 - Paths are slow.
                with lock_if_abandoned(parent / name) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(parent / name, ignore_errors=True)
