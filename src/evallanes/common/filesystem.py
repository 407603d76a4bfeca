"""Atomic file writes, and handling of full or read-only disks."""

import errno
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evallanes.common.text import escape_control_characters

TEMP_FILE_SUFFIX = ".unfinished"
_STORAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_SQLITE_STORAGE_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
_MIN_FREE_BYTES = 2**20


class StorageWriteError(Exception):
    """A write to `target` failed. The command exits with code 3, because not all of its results are stored."""

    def __init__(self, target: Path | str, error: Exception) -> None:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        with suppress(ValueError):
            target = Path(target).relative_to(Path.cwd())
        super().__init__(
            escape_control_characters(f"{target}: cannot be written ({reason}). Data stored so far is preserved. ")
            + "Free disk space or make the path writable, then repeat the command (for a run, add --resume)."
        )


def is_storage_error(error: BaseException) -> bool:
    """Return whether `error` indicates a full or read-only disk."""
    if isinstance(error, OSError):
        return error.errno in _STORAGE_ERRNOS
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _SQLITE_STORAGE_CODES


@contextmanager
def translate_write_errors(target: Path | str) -> Iterator[None]:
    """Translate any `OSError` or SQLite operational error in the block to a `StorageWriteError` that names `target`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, sqlite3.OperationalError) as error:
        raise StorageWriteError(target, error) from None


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    """Translate full-disk and read-only errors to `StorageWriteError`.

    Wraps an entire command, to cover the writes outside `translate_write_errors`.
    """
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if not is_storage_error(error):
            raise
        target = (error.filename or "a file or stdout") if isinstance(error, OSError) else "the store"
        raise StorageWriteError(target, error) from None


def check_writable(path: Path) -> OSError | None:
    """Return the error that a write to `path` would raise, or None if it is writable. `path` need not exist."""
    directory = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
    disk = os.statvfs(directory)
    if disk.f_flag & os.ST_RDONLY:
        error_number = errno.EROFS
    elif (disk.f_blocks and disk.f_bavail * disk.f_frsize < _MIN_FREE_BYTES) or (disk.f_files and not disk.f_favail):
        error_number = errno.ENOSPC
    elif not os.access(directory, os.W_OK):
        error_number = errno.EACCES
    else:
        return None
    return OSError(error_number, os.strerror(error_number))


def write_atomically(
    path: Path, content: bytes | Iterable[bytes], temp_path: Path | None = None, *, fsync: bool = False
) -> None:
    """Replace `path` with `content`. After a kill or on a full disk, the file has either the old content or the new.

    Creates the parent directory and preserves the file's mode. `temp_path` defaults to `path` + `TEMP_FILE_SUFFIX`, so
    concurrent writers must each pass a unique one. With `fsync`, the write also survives a power loss.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = temp_path or path.with_name(path.name + TEMP_FILE_SUFFIX)
    temp_path.unlink(missing_ok=True)
    try:
        with temp_path.open("wb") as file:
            with suppress(FileNotFoundError):
                temp_path.chmod(path.stat().st_mode)
            file.writelines([content] if isinstance(content, bytes) else content)
            if fsync:
                file.flush()
                os.fsync(file.fileno())
        temp_path.replace(path)
    except BaseException:
        temp_path.unlink(missing_ok=True)
        raise
    if fsync:
        _fsync_directory(path.parent)


def _fsync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
