"""Replaces a directory atomically, so that a reader or a killed process never sees a mix of old and new files."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import ctypes

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replace_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `directory` on exit. First cleans up after a killed process."""
    staging_path, backup_path = (
        directory.with_name(f".{directory.name}.evallanes-{name}") for name in ("draft", "aside")
    )
    if backup_path.is_dir() and not os.path.lexists(directory):
        backup_path.rename(directory)
    _remove_paths(staging_path, backup_path)
    staging_path.mkdir(parents=True)
    try:
        yield staging_path
        if not os.path.lexists(directory):
            staging_path.rename(directory)
        elif not _exchange_paths(staging_path, directory):
            directory.rename(backup_path)
            staging_path.rename(directory)
            _remove_paths(backup_path)
    finally:
        _remove_paths(staging_path)


def _exchange_paths(first: Path, second: Path) -> bool:
    """Swap `first` and `second` atomically, which `os` cannot. Return False if unsupported, as on NFS."""
    libc = ctypes.CDLL(None)
    if sys.platform == "darwin":
        return not libc.renamex_np(bytes(first), bytes(second), _RENAME_EXCHANGE)
    renameat2 = getattr(libc, "renameat2", None)
    return renameat2 is not None and not renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)


def _remove_paths(*paths: Path) -> None:
    for path in paths:
        if path.is_symlink() or path.is_file():
            path.unlink()
        shutil.rmtree(path, ignore_errors=True)
