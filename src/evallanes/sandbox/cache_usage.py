"""Records which trials use each entry of a project's sandbox cache, so that `evallanes prune` can find the unused."""

import fcntl
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from evallanes.common.file_locks import lock_directory
from evallanes.common.filesystem import write_atomically

CACHE_DIRECTORY = "cache"
"""The cache's directory, inside the project's state directory."""
LOCK_NAME = "usage.lock"
"""Each run that uses the cache has a shared lock on this file."""
IMAGE_MARKER_SUFFIX = ".image"
"""A file with a Docker tag as its stem shows that this project created that image."""
_USAGE_NAME = "usage.json"


class CacheUser(NamedTuple):
    """The trials that share a sandbox configuration."""

    suite_file: str
    scenario: str
    row: str | None
    candidate: str


class CacheUsage(msgspec.Struct):
    """The content of usage.json. An entry is the name of a directory or a Docker tag."""

    entries_by_user: list[tuple[CacheUser, set[str]]] = []
    """The entries of each user's latest run."""
    last_used_at: dict[str, float] = {}
    """Seconds since the epoch, by entry."""


def read_cache_usage(cache: Path) -> CacheUsage:
    """Return the usage of `cache`, which is empty if the file is missing or invalid."""
    try:
        return msgspec.json.decode((cache / _USAGE_NAME).read_bytes(), type=CacheUsage)
    except OSError, msgspec.DecodeError:
        return CacheUsage()


def write_cache_usage(cache: Path, usage: CacheUsage) -> None:
    """Replace the usage of `cache`."""
    write_atomically(cache / _USAGE_NAME, msgspec.json.encode(usage))


class CacheLease:
    """One run's use of `cache`. Construction waits for a prune to end; no other prune starts until `close`."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._entries_by_user: dict[CacheUser | None, set[str]] = {}
        cache.mkdir(parents=True, exist_ok=True)
        self._lock = (cache / LOCK_NAME).open("ab")
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    def add_entry(self, user: CacheUser | None, entry: str) -> None:
        """Record that `user` needs `entry`."""
        self._entries_by_user.setdefault(user, set()).add(entry)

    def close(self) -> None:
        """Save the usage, unless the disk is full, and release the lock."""
        with self._lock, suppress(OSError), lock_directory(self._cache):
            usage = read_cache_usage(self._cache)
            used_entries = set().union(*self._entries_by_user.values())
            usage.last_used_at |= dict.fromkeys(used_entries, time.time())
            current_entries = {user: entries for user, entries in self._entries_by_user.items() if user}
            usage.entries_by_user = list((dict(usage.entries_by_user) | current_entries).items())
            write_cache_usage(self._cache, usage)
