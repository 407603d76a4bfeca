"""Finds changed files by comparing snapshots. File system events only wake the watch, so none can be lost."""

import hashlib
import os
import re
import stat
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import watchfiles

from evallanes.common.errors import Diagnostic, InputError, SourceLocation

MAX_FILES = 200_000
_MAX_HASHED_BYTES = 2**20
_EVENT_INTERVAL_MILLISECONDS = 20
_BURST_QUIET_SECONDS, _MAX_BURST_STEPS = 0.08, 25
_INSTALL_QUIET_SECONDS = 1
_IGNORED_DIRECTORY = re.compile(r"\..*|__pycache__|node_modules|site-packages|.*\.egg-info")
_IGNORED_FILE = re.compile(
    r"(?!\.env\b|\.python-version$)[.#].*|\d+|.*~|.*___jb_\w+___"  # Editors' temporary files.
    r"|.*\.(sw.|tmp|bak|orig|pyc|pid|lock|out|log(\.[\d-]+)?|(db|sqlite3?|duckdb)([-.](wal|shm|journal))?)"
)


def is_ignored_file(path: Path) -> bool:
    """Return whether `path` is named like a temporary file, a log or a database."""
    return bool(_IGNORED_FILE.fullmatch(path.name))


class ProjectSnapshot:
    """The state of the files under `root`, and of the installed packages."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._extra_files: set[str] = set()
        self._directories: list[str] = []
        self._package_directories = {sysconfig.get_path("purelib")}
        self._statuses = self._read_statuses()
        self._digests = {path: _compute_digest(path, status) for path, status in self._statuses.items()}
        self._packages = self._list_packages()

    def __contains__(self, path: Path) -> bool:
        return str(path) in self._statuses

    def add_files(self, paths: set[Path], read_at_ns: int) -> None:
        """Also watch `paths`, which may be outside the root. One modified after `read_at_ns` counts as changed."""
        for path in {str(path) for path in paths} - self._statuses.keys() - self._extra_files:
            if not is_ignored_file(Path(path)) and not Path(path).is_relative_to(self._root / ".evallanes"):
                self._extra_files.add(path)
                if (status := _read_status(path)) and status[0] < read_at_ns:
                    self._statuses[path], self._digests[path] = status, _compute_digest(path, status)

    def discard_digests(self, paths: Iterable[Path]) -> None:
        """Make the next save of each of `paths` a change, even if the content is the same."""
        for path in paths:
            self._digests[str(path)] = object()

    def collect_changes(self) -> dict[Path, bool]:
        """Return the files whose content differs from the last call's, and whether each is new."""
        previous, self._statuses = self._statuses, self._read_statuses()
        changes = {}
        for path in {path for path, _ in previous.items() ^ self._statuses.items()}:
            if path.endswith(".py"):
                _delete_bytecode(Path(path))
            previous_digest = self._digests.pop(path, None)
            if status := self._statuses.get(path):
                self._digests[path] = _compute_digest(path, status)
            if self._digests.get(path) != previous_digest:
                changes[Path(path)] = path not in previous
        return changes

    def collect_burst(self) -> set[Path]:
        """Return the files of `collect_changes`, and if there are any, also those that change right after them."""
        changed_files = set(self.collect_changes())
        for _ in range(_MAX_BURST_STEPS if changed_files else 0):
            time.sleep(_BURST_QUIET_SECONDS)
            if not (changes := self.collect_changes()):
                break
            changed_files.update(changes)
        return changed_files

    def has_package_changes(self) -> bool:
        """Return whether a package was installed or removed. If so, first wait until the installer is quiet."""
        if (packages := self._list_packages()) == self._packages:
            return False
        while packages != self._packages:
            time.sleep(_INSTALL_QUIET_SECONDS)
            self._packages, packages = packages, self._list_packages()
        return True

    def wait_until(self, is_changed: Callable[[], bool]) -> None:
        """Call `is_changed` after each burst of file system events, until it returns True."""
        while True:
            directories = self._list_watched_directories()
            # Not recursive, which would also watch every directory of .venv and node_modules.
            events = watchfiles.watch(
                *directories,
                watch_filter=lambda _, path: not is_ignored_file(Path(path)),
                step=_EVENT_INTERVAL_MILLISECONDS,
                rust_timeout=1,
                yield_on_timeout=True,
                recursive=False,
                ignore_permission_denied=True,
                force_polling=True if sys.platform == "darwin" else None,  # A fork after FSEvents is unsafe.
            )
            with closing(events), suppress(FileNotFoundError):
                for index, batch in enumerate(events):
                    # The first call finds what changed before the watcher had started.
                    if batch or not index:
                        if is_changed():
                            return
                        if self._list_watched_directories() != directories:
                            break

    def _list_watched_directories(self) -> set[str]:
        parents = (str(Path(path).parent) for path in self._extra_files)
        return set(filter(os.path.isdir, {*self._directories, *self._package_directories, *parents}))

    def _list_packages(self) -> set[tuple[str, int]]:
        packages: set[tuple[str, int]] = set()
        for directory in self._package_directories:
            with suppress(OSError), os.scandir(directory) as entries:
                packages.update(
                    (entry.path, entry.stat().st_mtime_ns)
                    for entry in entries
                    if entry.name.endswith((".dist-info", ".pth", ".package-lock.json", ".modules.yaml"))
                )
        return packages

    def _read_statuses(self) -> dict[str, tuple[int, ...]]:
        statuses = {}
        for path in (*self._iter_project_files(), *self._extra_files):
            if status := _read_status(path):
                statuses[path] = status
        return statuses

    def _iter_project_files(self) -> Iterator[str]:
        self._directories, file_count = [], 0
        for directory, directory_names, file_names in os.walk(self._root):
            if "pyvenv.cfg" in file_names or "conda-meta" in directory_names:
                self._package_directories.update(map(str, Path(directory).glob("lib/python*/site-packages")))
                directory_names.clear()
                continue
            if "node_modules" in directory_names:
                self._package_directories.add(f"{directory}/node_modules")
            self._directories.append(directory)
            directory_names[:] = [
                name for name in directory_names if name == ".venv" or not _IGNORED_DIRECTORY.fullmatch(name)
            ]
            if (file_count := file_count + len(file_names)) > MAX_FILES:
                message = f"the project has over {MAX_FILES:,} files, which is the limit"
                hint = "Move generated data to a directory whose name starts with a dot."
                raise InputError(Diagnostic(SourceLocation("--watch"), message, hint))
            yield from (f"{directory}/{name}" for name in file_names if not _IGNORED_FILE.fullmatch(name))


def _read_status(path: str) -> tuple[int, ...] | None:
    """Return the modification time, size, change time and inode of `path`, or None if it is not a regular file."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
            return status.st_mtime_ns, status.st_size, status.st_ctime_ns, status.st_ino
    return None


def _compute_digest(path: str, status: tuple[int, ...]) -> object:
    if status[1] <= _MAX_HASHED_BYTES:
        with suppress(OSError):
            return hashlib.sha256(Path(path).read_bytes()).digest()
    return status


def _delete_bytecode(source: Path) -> None:
    """Python would accept the bytecode of an earlier `source` with the same size and the same second."""
    with suppress(OSError):
        for cached in (source.parent / "__pycache__").iterdir():
            if cached.name.startswith(f"{source.stem}."):
                cached.unlink()
