"""Finds the cached `setup` results and Docker images that no scenario of a project uses."""

import os
import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from evallanes.common.file_locks import try_lock
from evallanes.config.project import Project
from evallanes.pruning.items import Deletion, ObsoleteItem, compute_tree_bytes
from evallanes.sandbox import SandboxError
from evallanes.sandbox.cache_usage import (
    CACHE_DIRECTORY,
    IMAGE_MARKER_SUFFIX,
    LOCK_NAME,
    CacheUser,
    read_cache_usage,
    write_cache_usage,
)
from evallanes.sandbox.host_files import remove_tree
lazy from evallanes.sandbox.docker_client import DockerClient

MAX_UNUSED_DAYS = 30
_PARTIAL_SUFFIX = ".partial"
_DIRECTORY_NAME = re.compile(r"setup-[0-9a-f]+(\.partial)?")
_MARKER_NAME = re.compile(r"evallanes-(setup|build):[0-9a-f]+\.image")


def find_unused_entries(
    project: Project, scenario_ids: Mapping[Path, Collection[str]], *, includes_current: bool = False
) -> dict[Path, str]:
    """Return the directory or image marker of each unused entry, with the reason.

    `scenario_ids` has the scenarios of the suite files that were loaded. `includes_current` returns every entry.
    """
    cache = project.state_directory / CACHE_DIRECTORY
    usage = read_cache_usage(cache)

    def is_defined(user: CacheUser) -> bool:
        path = project.root / user.suite_file
        return user.scenario in scenario_ids[path] if path in scenario_ids else path.exists()

    current_entries = {entry for user, entries in usage.entries_by_user if is_defined(user) for entry in entries}
    reasons = {}
    for path in sorted(cache.glob("*")):
        is_directory = _DIRECTORY_NAME.fullmatch(path.name) and path.is_dir() and not path.is_symlink()
        if not (is_directory or _MARKER_NAME.fullmatch(path.name)):
            continue
        last_used_at = usage.last_used_at.get(path.stem)
        if path.suffix == _PARTIAL_SUFFIX:
            reasons[path] = "its setup or deletion did not finish"
        elif last_used_at and path.stem not in current_entries:
            reasons[path] = "its scenario changed or was removed"
        elif time.time() - (last_used_at or path.stat().st_mtime) > MAX_UNUSED_DAYS * 86_400:
            reasons[path] = f"unused for {MAX_UNUSED_DAYS} days"
        elif includes_current:
            reasons[path] = "the next run creates it again"
    return reasons


def lock_cache(project: Project, locks: ExitStack) -> bool:
    """Keep runs from using the cache of `project` until `locks` closes. Return False if one is using it."""
    cache = project.state_directory / CACHE_DIRECTORY
    return not cache.is_dir() or try_lock(locks.enter_context((cache / LOCK_NAME).open("ab")))


def iter_cache_items(project: Project, reasons: Mapping[Path, str]) -> Iterator[ObsoleteItem]:
    """Yield an item for each of the `reasons` from `find_unused_entries`. Its deletion needs `lock_cache`."""
    for path, reason in reasons.items():
        if path.suffix == IMAGE_MARKER_SUFFIX:
            size_text = path.read_text(errors="replace")
            size_bytes = int(size_text) if size_text.isdecimal() else 0
            yield ObsoleteItem(path.stem, reason, partial(_delete_image, path), size_bytes, "Docker image")
        else:
            name, delete = os.path.relpath(path, project.root), partial(_delete_directory, path)
            yield ObsoleteItem(name, reason, delete, compute_tree_bytes(path), "sandbox cache")


def delete_stale_usage(project: Project) -> None:
    """Delete the usage records and lock files of entries that no longer exist. Needs `lock_cache`."""
    cache = project.state_directory / CACHE_DIRECTORY
    usage = read_cache_usage(cache)
    for path in [*cache.glob("setup-*.lock"), *cache.glob("image-*.lock"), *cache.glob("evallanes-setup:*.lock")]:
        path.unlink()
    if deleted_entries := usage.last_used_at.keys() - {path.stem for path in cache.glob("*")}:
        usage.last_used_at = {entry: at for entry, at in usage.last_used_at.items() if entry not in deleted_entries}
        usage.entries_by_user = [pair for pair in usage.entries_by_user if pair[1] - deleted_entries]
        write_cache_usage(cache, usage)


def _delete_directory(path: Path) -> None:
    partial_path = path.with_suffix(_PARTIAL_SUFFIX)
    remove_tree(partial_path)
    if path != partial_path:
        path.rename(partial_path)  # After a kill, a half-deleted directory must not be taken for a cached setup.
        remove_tree(partial_path)


def _delete_image(marker: Path) -> Deletion | None:
    try:
        with closing(DockerClient(None)) as client:
            is_freed = client.remove_image(marker.stem)
    except (SandboxError, OSError) as error:
        return Deletion(0, f"It was not deleted: {error}", is_done=False)
    marker.unlink()
    return None if is_freed else Deletion(0)
