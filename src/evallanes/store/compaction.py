"""Deletes transcripts and runs from a store, and returns the space to the file system.

Other processes may be writing, so each transaction is short, and a kill between any two leaves a valid store. Only one
process may compact a store at a time.
"""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evallanes.common.file_locks import lock_file
from evallanes.common.filesystem import is_storage_error
from evallanes.store.database import BUSY_TIMEOUT_SECONDS, Store
from evallanes.store.transcripts import MIN_PACKED_BYTES, PRUNED_TRANSCRIPT, mark_used_texts, pack_transcript

_BATCH_BYTES = 2**20
_ROW_OVERHEAD_BYTES = 256
"""Added to each row's size, so that a batch of small rows is short too."""
_WRITER_PAUSE_SECONDS = 0.11
"""SQLite polls a busy database every 0.1 s at most, so a waiting run gets the lock within this time."""
_MAX_CONCURRENT_VACUUM_BYTES = 32 * 2**20
"""VACUUM blocks a running run's commits, which counts against its trials' timeouts."""
_CHECKPOINT_TIMEOUT_SECONDS = 2
_MAX_STORAGE_OVERHEAD = 1.4
"""A higher ratio is due to other tables."""
_IN_RUNS = "run IN (SELECT value FROM json_each(?))"


def get_store_bytes(directory: Path) -> int:
    """Return the size of the store in `directory`, with its write-ahead log; 0 if there is none."""
    size = 0
    for name in ("store.sqlite", "store.sqlite-wal"):
        with suppress(FileNotFoundError):
            size += (directory / name).stat().st_size
    return size


def get_free_bytes(store: Store) -> int:
    """Return the size of the unused pages of `store`."""
    return _read_pragma(store, "freelist_count") * _read_pragma(store, "page_size")


def _get_used_bytes(store: Store) -> int:
    return _read_pragma(store, "page_count") * _read_pragma(store, "page_size") - get_free_bytes(store)


def compute_storage_overhead(store: Store) -> float:
    """Return the ratio of the used pages' size to their content's, which indexes and partly filled pages raise."""
    query = """SELECT (SELECT total(length(result)) + total(length(transcript)) FROM attempts)
                      + (SELECT total(length(packed)) + total(length(content)) FROM texts)
                      + (SELECT total(length(summary)) + total(length(setup)) FROM runs)"""
    content_bytes = float(store.connection.execute(query).fetchone()[0])
    return min(_get_used_bytes(store) / max(content_bytes, 1), _MAX_STORAGE_OVERHEAD)


def _read_pragma(store: Store, name: str) -> int:
    return int(store.connection.execute(f"PRAGMA {name}").fetchone()[0])


def get_transcript_bytes_by_run(store: Store) -> dict[int, int]:
    """Return the size of the transcripts, without their shared texts, of each run that has any."""
    query = "SELECT run, sum(length(transcript)) AS size FROM attempts GROUP BY run HAVING size > 0"
    return dict(store.connection.execute(query))


def get_result_bytes(store: Store, runs: Collection[int]) -> int:
    """Return the size of the results of `runs`."""
    queries = (
        f"SELECT total(length(result)) FROM attempts WHERE {_IN_RUNS}",
        f"SELECT total(length(body)) FROM records WHERE {_IN_RUNS}",
        "SELECT total(length(summary) + length(setup)) FROM runs WHERE number IN (SELECT value FROM json_each(?))",
    )
    return sum(int(store.connection.execute(query, (json.dumps(list(runs)),)).fetchone()[0]) for query in queries)


class TextCollector:
    """Mark-and-sweep collection of the texts that only `ignored_runs`, or no transcripts at all, refer to."""

    def __init__(self, store: Store, ignored_runs: Collection[int] = ()) -> None:
        self._store = store
        self._used_ids: set[int] = set()
        execute = store.connection.execute
        with store.begin_snapshot():
            (self._last_attempt_id,) = execute("SELECT coalesce(max(id), 0) FROM attempts").fetchone()
            rows = execute(f"SELECT transcript FROM attempts WHERE NOT {_IN_RUNS}", (json.dumps(list(ignored_runs)),))
            mark_used_texts(store.connection, (transcript for (transcript,) in rows), self._used_ids)
            # A text is deleted before its chunks, which have lower ids, because a run may find it again by its digest.
            rows = execute("SELECT id, coalesce(length(content), length(packed)) FROM texts ORDER BY id DESC")
            self._unused_texts = [(text_id, size) for text_id, size in rows if text_id not in self._used_ids]
        self.unused_bytes: int = sum(size for _, size in self._unused_texts)

    def delete_unused_texts(self) -> None:
        """Delete the texts that were unused at construction, except those that a new attempt refers to."""
        connection = self._store.connection
        for text_ids in _iter_batches(self._unused_texts):
            with _begin_batch(self._store):
                query = "SELECT id, transcript FROM attempts WHERE id > ? ORDER BY id"
                for attempt_id, transcript in connection.execute(query, (self._last_attempt_id,)):
                    mark_used_texts(connection, [transcript], self._used_ids)
                    self._last_attempt_id = attempt_id
                unused_ids = [(text_id,) for text_id in text_ids if text_id not in self._used_ids]
                connection.executemany("DELETE FROM texts WHERE id = ?", unused_ids)


def delete_transcripts(store: Store, run: int) -> None:
    """Replace each transcript of `run` with `PRUNED_TRANSCRIPT`. Their texts are left to a `TextCollector`."""
    query = "SELECT id, length(transcript) FROM attempts WHERE run = ? AND length(transcript) > 0"
    for attempt_ids in _iter_batches(store.connection.execute(query, (run,)).fetchall()):
        with _begin_batch(store):
            rows = [(PRUNED_TRANSCRIPT, attempt_id) for attempt_id in attempt_ids]
            store.connection.executemany("UPDATE attempts SET transcript = ? WHERE id = ?", rows)


def delete_run(store: Store, run: int) -> None:
    """Delete `run` and its results in one transaction, unless a process has claimed it. Its number is not reused."""
    with _begin_batch(store):
        if not store.is_claimed(run):
            for table in ("attempts", "ledger", "records", "replies"):
                store.connection.execute(f"DELETE FROM {table} WHERE run = ?", (run,))
            store.connection.execute("DELETE FROM runs WHERE number = ?", (run,))


def list_unpacked_attempts(store: Store) -> list[tuple[int, int]]:
    """Return the id and size of each long transcript that an earlier release stored as plain JSON."""
    query = """SELECT id, length(transcript) FROM attempts
               WHERE length(transcript) >= ? AND substr(transcript, 1, 1) = CAST('{' AS BLOB)"""
    return store.connection.execute(query, (MIN_PACKED_BYTES,)).fetchall()


def pack_attempts(store: Store) -> None:
    """Deduplicate the transcripts that `list_unpacked_attempts` returns."""
    connection = store.connection
    for attempt_ids in _iter_batches(list_unpacked_attempts(store)):
        with _begin_batch(store):
            for attempt_id in attempt_ids:
                (plain,) = connection.execute("SELECT transcript FROM attempts WHERE id = ?", (attempt_id,)).fetchone()
                packed = pack_transcript(connection, plain)
                connection.execute("UPDATE attempts SET transcript = ? WHERE id = ?", (packed, attempt_id))


def shrink_file(store: Store) -> str | None:
    """Return the unused pages of `store` to the file system. If that must wait, return the reason."""
    reason = None
    # A process that opens the store meanwhile waits for this lock, which has no timeout.
    with lock_file(store.directory / "locks" / "schema"):
        if _get_used_bytes(store) > _MAX_CONCURRENT_VACUUM_BYTES and store.has_claimed_runs():
            reason = "a run is using it"
        else:
            try:
                store.connection.execute("VACUUM")
            except sqlite3.OperationalError as error:
                if not is_storage_error(error):
                    raise
                reason = "the disk has no room for a temporary copy of what remains (a lower --keep needs less)"
        # Until this succeeds, the database and its log contain the previous versions of the changed pages.
        store.connection.execute(f"PRAGMA busy_timeout = {1000 * _CHECKPOINT_TIMEOUT_SECONDS}")
        is_busy, *_ = store.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        store.connection.execute(f"PRAGMA busy_timeout = {1000 * BUSY_TIMEOUT_SECONDS}")
    return reason or ("another process is reading it" if is_busy else None)


@contextmanager
def _begin_batch(store: Store) -> Iterator[None]:
    with store.begin_transaction():
        yield
    store.connection.execute("PRAGMA wal_checkpoint(PASSIVE)")  # The log stays small enough for a nearly full disk.
    if store.has_claimed_runs():
        time.sleep(_WRITER_PAUSE_SECONDS)


def _iter_batches(rows: Iterable[tuple[int, int]]) -> Iterator[list[int]]:
    """Yield the ids of `rows`, which are ids and sizes, in groups of about `_BATCH_BYTES`."""
    batch, batch_bytes = [], 0
    for row_id, size in rows:
        batch.append(row_id)
        if (batch_bytes := batch_bytes + size + _ROW_OVERHEAD_BYTES) >= _BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch
