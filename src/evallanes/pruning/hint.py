"""Tells a run's user when `evallanes prune` would free much space."""

import sqlite3
from contextlib import suppress

lazy import msgspec

from evallanes.common.errors import InputError, is_private_output_allowed
from evallanes.common.filesystem import StorageWriteError
from evallanes.config.project import Project
from evallanes.store.records import EXPERIMENTS_DIRECTORY
lazy from evallanes.pruning.items import format_size
lazy from evallanes.pruning.sandbox_cache import find_unused_entries, iter_cache_items
lazy from evallanes.pruning.stores import RetentionPolicy, find_store_items, list_store_directories, select_old_runs
lazy from evallanes.store.database import Store

MIN_FREED_BYTES = 50 * 2**20
ESTIMATE_NAME = "prune-estimate.json"
_REESTIMATION_GROWTH = 1.2
"""An estimate reads the stores, so it is repeated only when they have grown by this factor."""


def list_prune_hints(project: Project) -> list[str]:
    """Return a notice if a prune would free `MIN_FREED_BYTES`. Usually this costs only a few `stat` calls."""
    if not is_private_output_allowed():  # Nobody prunes a CI job's directory.
        return []
    with suppress(OSError, sqlite3.Error, InputError, StorageWriteError):
        if (freed_bytes := _estimate_freed_bytes(project)) >= MIN_FREED_BYTES:
            size = format_size(freed_bytes)
            return [f"`evallanes prune` would free about {size} of old transcripts and caches, and keep all results."]
    return []


def _estimate_freed_bytes(project: Project) -> int:
    state = project.state_directory
    stores = (state / "store.sqlite", state / EXPERIMENTS_DIRECTORY / "store.sqlite")
    store_bytes = sum(path.stat().st_size for path in stores if path.exists())
    unused_entries = find_unused_entries(project, {}) if (state / "cache").is_dir() else {}
    if store_bytes < MIN_FREED_BYTES and not unused_entries:
        return 0
    entry_names = [path.name for path in unused_entries]
    with suppress(FileNotFoundError, msgspec.DecodeError):
        estimate = msgspec.json.decode((state / ESTIMATE_NAME).read_bytes(), type=tuple[int, list[str], int])
        previous_store_bytes, previous_names, freed_bytes = estimate
        if previous_names == entry_names and 1 <= store_bytes / max(previous_store_bytes, 1) < _REESTIMATION_GROWTH:
            return freed_bytes
    items = list(iter_cache_items(project, unused_entries))
    policy = RetentionPolicy()
    for directory in list_store_directories(project):
        with Store(directory) as store:
            if select_old_runs(store, policy.retained_run_count):
                items += find_store_items(project, store, policy)
    freed_bytes = sum(item.size_bytes for item in items)
    (state / ESTIMATE_NAME).write_bytes(msgspec.json.encode((store_bytes, entry_names, freed_bytes)))
    return freed_bytes
