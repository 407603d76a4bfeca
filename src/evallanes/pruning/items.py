"""The types that all finders of obsolete data share."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SIZE_UNITS = ("KiB", "MiB", "GiB", "TiB")


@dataclass(frozen=True, slots=True)
class Deletion:
    """The outcome of a deletion that differs from the `ObsoleteItem`'s estimate."""

    freed_bytes: int
    note: str = ""
    is_done: bool = True


@dataclass(frozen=True, slots=True)
class ObsoleteItem:
    """Data that `evallanes prune` can delete, with its display name and the reason."""

    name: str
    reason: str
    delete: Callable[[], Deletion | None]
    size_bytes: int
    kind: str = "file"
    """The summary's phrase for this item: a singular noun, or a template with `{}` for the number of runs."""
    count: int = 1


def format_size(byte_count: int) -> str:
    """Return `byte_count` as in "512 bytes" or "1.5 MiB"."""
    exponent = min((byte_count.bit_length() - 1) // 10, len(_SIZE_UNITS))
    return f"{byte_count / 1024**exponent:.1f} {_SIZE_UNITS[exponent - 1]}" if exponent > 0 else f"{byte_count} bytes"


def compute_tree_bytes(directory: Path) -> int:
    """Return the total size of the files under `directory`. Symbolic links are not followed."""
    size = 0
    pending: list[Path | str] = [directory]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    size += entry.stat(follow_symlinks=False).st_size
    return size
