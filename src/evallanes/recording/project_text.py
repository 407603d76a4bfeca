"""Searches the project's files for a UUID or timestamp, to show that no run generated it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

_MAX_FILE_BYTES = 4 * 2**20
_MAX_TOTAL_BYTES = 32 * 2**20
_MAX_FILE_COUNT = 5000


def walk_project(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Walk `root` like `Path.walk`, without hidden directories, caches and installed packages."""
    for directory, subdirectories, names in root.walk():
        if "pyvenv.cfg" in names and directory != root:
            subdirectories.clear()
            continue
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] != "." and name not in ("node_modules", "__pycache__")
        )
        yield directory, subdirectories, sorted(names)


class ProjectText:
    """The content of the files under `root`. Files modified later, such as an agent's log, are excluded."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._created_at = time.time()

    def __contains__(self, value: object) -> bool:
        return str(value).encode() in self._content

    @cached_property
    def _content(self) -> bytearray:
        content, file_count = bytearray(), 0
        for directory, subdirectories, names in walk_project(self._root):
            subdirectories[:] = [name for name in subdirectories if not name.endswith(".recordings")]
            for path in (directory / name for name in names):
                file_count += 1
                if file_count > _MAX_FILE_COUNT or len(content) > _MAX_TOTAL_BYTES:
                    return content
                with suppress(OSError):
                    file_stat = path.stat()
                    if (
                        path.is_file()
                        and file_stat.st_size <= _MAX_FILE_BYTES
                        and file_stat.st_mtime < self._created_at
                    ):
                        content += path.read_bytes() + b"\n"
        return content
