"""A backend-independent representation of the files to write into a sandbox."""

import hashlib
import json
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evallanes.sandbox.config import SandboxError


@dataclass(frozen=True)
class Entry:
    """A file, directory or symlink. In a sequence, a directory precedes its contents."""

    name: PurePosixPath
    mode: int
    """Type and permissions, as in `st_mode`."""
    data: bytes = b""
    """A file's content or a link's target."""
    mtime: float | None = None


def from_files(files: Mapping[str, str | bytes]) -> Iterator[Entry]:
    """Yield an entry for each of `files` (content by relative path), preceded by its parent directories."""
    for file_name, content in files.items():
        name = PurePosixPath(file_name)
        if name.is_absolute() or ".." in name.parts or not name.parts or "\0" in file_name:
            raise SandboxError(f"the file name {file_name!r} must be a relative path without '..'")
        for parent in reversed(name.parents[:-1]):
            yield Entry(parent, stat.S_IFDIR | 0o755)
        data = content.encode(errors="replace") if isinstance(content, str) else content
        yield Entry(name, stat.S_IFREG | (0o755 if data.startswith(b"#!") else 0o644), data)


def from_directory(directory: Path, hidden: Collection[Path] = ()) -> Iterator[Entry]:
    """Yield the contents of `directory` except `hidden`. Symlinks are preserved; sockets, pipes and devices are
    skipped.
    """
    root = directory.resolve()
    excluded = {path.resolve() for path in hidden}
    pending = [root]
    while pending:
        for path in sorted(set(pending.pop().iterdir()) - excluded):
            name, status = PurePosixPath(path.relative_to(root)), path.lstat()
            if stat.S_ISDIR(status.st_mode):
                yield Entry(name, stat.S_IFDIR | 0o755)
                pending.append(path)
            elif stat.S_ISLNK(status.st_mode):
                yield Entry(name, stat.S_IFLNK | 0o777, bytes(path.readlink()))
            elif stat.S_ISREG(status.st_mode):
                permissions = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
                yield Entry(name, stat.S_IFREG | permissions, path.read_bytes(), status.st_mtime)


def compute_digest(entries: Iterable[Entry], *settings: object) -> str:
    """Return a 32-character digest of `entries` and `settings`."""
    hasher = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    for entry in entries:
        # Git's metadata differs between two checkouts of the same commit.
        if ".git" not in entry.name.parts[:-1] or entry.name.name == "HEAD" or "heads" in entry.name.parts:
            hasher.update(json.dumps([str(entry.name), entry.mode, len(entry.data)]).encode() + entry.data)
    return hasher.hexdigest()[:32]
