"""Host access to directories that an agent can write to. The kernel is never allowed to follow a symlink."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath, PurePosixPath

from evallanes.sandbox.config import FileTooLargeError, SandboxError
from evallanes.sandbox.file_tree import Entry

_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_SYMLINKS = 40


def remove_tree(path: Path) -> None:
    """Remove the directory `path` recursively, ignoring errors."""
    try:
        shutil.rmtree(path)
    except OSError, RecursionError:
        # An agent can leave directories that are read-only, or nested too deeply for Python.
        if path.is_dir() and not path.is_symlink():
            subprocess.run(["chmod", "-R", "u+rwx", path], stderr=subprocess.DEVNULL)
            subprocess.run(["rm", "-rf", path], stderr=subprocess.DEVNULL)


class HostFiles:
    """File operations under the host directory `root`, which commands see as `sandbox_root`."""

    def __init__(self, root: Path, sandbox_root: PurePosixPath) -> None:
        self._root = root
        self._sandbox_root = sandbox_root

    def to_host_path(self, path: PurePath | str) -> Path:
        """Return the host path of the sandbox's `path`, without resolving symlinks."""
        return self._root.joinpath(*self._get_relative_parts(PurePosixPath(path)))

    def create_initial_directories(self, paths: Iterable[str]) -> None:
        """Create `paths` and their parents. No command may have run yet, since symlinks would be followed."""
        for path in paths:
            host_path = str(self._root)
            for name in self._get_relative_parts(PurePosixPath(path)):
                with suppress(FileExistsError):
                    os.mkdir(host_path := f"{host_path}/{name}", 0o755)  # noqa: PTH102

    def write_entries(self, entries: Iterable[Entry], directory: PurePosixPath) -> None:
        """Write `entries` under `directory`, replacing existing paths."""
        if not (isinstance(entries, list) and entries):  # Otherwise the first entry creates it.
            self.create_directory(directory)
        for entry in entries:
            path = directory / entry.name
            if stat.S_ISDIR(entry.mode):
                self.create_directory(path)
                continue
            with self._open_directory(path.parent, create=True) as parent:
                self._remove_entry(path, parent)
                if stat.S_ISLNK(entry.mode):
                    os.symlink(entry.data, path.name, dir_fd=parent)
                    continue
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with os.fdopen(os.open(path.name, flags, stat.S_IMODE(entry.mode), dir_fd=parent), "wb") as file:
                    file.write(entry.data)
                    file.flush()
                    if entry.mtime is not None:
                        os.utime(file.fileno(), (entry.mtime, entry.mtime))

    def create_directory(self, path: PurePosixPath) -> None:
        """Create the directory `path` and its parents, replacing any file or symlink at those paths."""
        with self._open_directory(path, create=True):
            pass

    def read_file(self, path: PurePosixPath, max_bytes: int) -> bytes | None:
        """Implement `Sandbox.read` for `path`, with the limit `max_bytes`."""
        self._get_relative_parts(path)
        try:
            target = self._resolve_symlinks(path)
            with self._open_directory(target.parent) as parent:
                descriptor = os.open(target.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        except OSError, SandboxError:
            return None
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                return None
            with os.fdopen(descriptor, "rb", closefd=False) as file:
                data = file.read(max_bytes + 1)
        finally:
            os.close(descriptor)
        if len(data) > max_bytes:
            raise FileTooLargeError(f"{path} is larger than {max_bytes} bytes")
        return data

    def remove_path(self, path: PurePosixPath) -> None:
        """Remove the file or directory `path`, if it exists."""
        self._get_relative_parts(path)
        with suppress(FileNotFoundError, NotADirectoryError, SandboxError):
            directory = self._resolve_symlinks(path.parent)
            with self._open_directory(directory) as parent:
                os.fchmod(parent, 0o755)
                self._remove_entry(directory / path.name, parent)

    def _remove_entry(self, path: PurePosixPath, parent: int) -> None:
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(path.name, dir_fd=parent).st_mode):
                _restore_directory_access(path.name, parent)
                for _, subdirectories, _, descriptor in os.fwalk(path.name, dir_fd=parent):
                    for name in subdirectories:
                        _restore_directory_access(name, descriptor)
                shutil.rmtree(path.name, dir_fd=parent)
            else:
                os.unlink(path.name, dir_fd=parent)

    def _get_relative_parts(self, path: PurePosixPath) -> tuple[str, ...]:
        depth = len(self._sandbox_root.parts)
        if path.parts[:depth] != self._sandbox_root.parts:
            raise SandboxError(f"{path} is outside the sandbox's directories; absolute paths need bwrap or Docker")
        return path.parts[depth:]

    def _resolve_symlinks(self, path: PurePosixPath) -> PurePosixPath:
        """Resolve the symlinks in `path` as a command would: an absolute target starts at the sandbox's root."""
        resolved, pending, symlink_count = PurePosixPath("/"), list(reversed(path.parts)), 0
        while pending:
            part = pending.pop()
            resolved = resolved.parent if part == ".." else resolved / part
            if resolved.is_relative_to(self._sandbox_root) and self.to_host_path(resolved).is_symlink():
                if (symlink_count := symlink_count + 1) > _MAX_SYMLINKS:
                    raise FileNotFoundError(path)
                pending += reversed(self.to_host_path(resolved).readlink().parts)
                resolved = resolved.parent
        return resolved

    @contextmanager
    def _open_directory(self, path: PurePosixPath, *, create: bool = False) -> Iterator[int]:
        parts = self._get_relative_parts(path)
        current = os.open(self._root, _DIRECTORY_FLAGS)
        try:
            for name in parts:
                if create:
                    _ensure_directory(name, current)
                current, parent = os.open(name, _DIRECTORY_FLAGS, dir_fd=current), current
                os.close(parent)
            yield current
        finally:
            os.close(current)


def _ensure_directory(name: str, parent: int) -> None:
    with suppress(FileNotFoundError):
        if _restore_directory_access(name, parent):
            return
        os.unlink(name, dir_fd=parent)
    with suppress(FileExistsError):
        os.mkdir(name, 0o755, dir_fd=parent)


def _restore_directory_access(name: str, parent: int) -> bool:
    """Return whether `name` in `parent` is a directory; if so, restore its owner's permissions."""
    mode = os.lstat(name, dir_fd=parent).st_mode
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(name, 0o755, dir_fd=parent, follow_symlinks=False)
    return stat.S_ISDIR(mode)
