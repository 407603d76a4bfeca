"""Plans which host paths a sandbox mounts and which it masks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evallanes.sandbox.config import SandboxError

SYSTEM_DIRECTORIES = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")))


@dataclass(frozen=True)
class Mount:
    """A read-only mount of the host path `source` at `target`."""

    target: Path
    source: Path
    is_mask: bool = False
    """Mount an empty file or directory over `target` instead of `source`."""


def is_under(path: Path, directories: Sequence[Path]) -> bool:
    """Return whether `path` is one of `directories` or inside one."""
    # `is_relative_to` is slow enough to measurably delay every command's start.
    return any(path.parts[: len(directory.parts)] == directory.parts for directory in directories)


def plan_mounts(visible: Sequence[Path], hidden: Sequence[Path], already_mounted: Sequence[Path] = ()) -> list[Mount]:
    """Return the ordered mounts that expose `visible` and mask `hidden`, given the paths in `already_mounted`.

    The deepest rule takes precedence, and `hidden` wins a tie.
    """
    try:
        mounts = {path.absolute(): Mount(path.absolute(), path.resolve(strict=True)) for path in visible}
    except OSError as error:
        raise SandboxError(f"cannot mount {error.filename}: {error.strerror}") from error
    visible_mounts = [*mounts.values(), *(Mount(path, path) for path in already_mounted)]
    for hidden_path in map(Path, map(os.path.realpath, hidden)):
        for visible_mount in visible_mounts:
            if is_under(hidden_path, [visible_mount.source]) and hidden_path.exists():
                target = visible_mount.target / hidden_path.relative_to(visible_mount.source)
                mounts[target] = Mount(target, hidden_path, is_mask=True)
    # A mount is needed only if it reverses the visibility of its nearest ancestor.
    planned: list[Mount] = []
    for mount in sorted(mounts.values(), key=lambda mount: mount.target.parts):
        ancestors = [other for other in planned if mount.target.is_relative_to(other.target)]
        is_visible = not ancestors[-1].is_mask if ancestors else is_under(mount.target, already_mounted)
        if is_visible == mount.is_mask:
            planned.append(mount)
    return planned
