"""Batches a run's writes: all writes from one event loop iteration share one commit."""

import asyncio
import sqlite3
import tempfile
from itertools import chain
from typing import IO

from evallanes.common.filesystem import StorageWriteError, check_writable
from evallanes.common.json_codec import encode_json
from evallanes.results.trial import TrialResult
from evallanes.store.database import Store, insert_attempts

_RESERVED_DISK_BYTES = 4 * 2**20


class BatchWriter:
    """Buffers the ledger entries, attempts and replies of run `run_number`, and commits them to `store`."""

    def __init__(self, store: Store, run_number: int) -> None:
        self._store = store
        self._run_number = run_number
        self._last_call_id = store.get_last_call_id(run_number)
        self._reservations: list[tuple[int, int, str, int]] = []
        self._settlements: list[tuple[int, int, int]] = []
        self._attempts: list[tuple[int, int, bytes, bytes | None]] = []
        self._replies: dict[int, list[tuple[int, int, int, bytes]]] = {}
        """Uncommitted replies by trial index."""
        self._is_flush_deferred = False
        self._reply_deletions: list[tuple[int, int]] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._is_flush_scheduled = False
        self._reserve_file: IO[bytes] | None = None
        self.failure: StorageWriteError | None = None
        """The first write error. Once it is set, nothing more may be spent."""

    def halt_writes(self, error: StorageWriteError) -> None:
        """Record `error` as `failure` unless one is already set, and release the reserved disk space."""
        self.failure = self.failure or error
        if self._reserve_file:
            self._reserve_file.close()

    def _reserve_disk_space(self) -> None:
        """Reserve disk space to release when the disk fills, so that trials already paid for can be stored."""
        try:
            self._reserve_file = tempfile.TemporaryFile(dir=self._store.directory, buffering=0)  # noqa: SIM115
            while remaining_bytes := _RESERVED_DISK_BYTES - self._reserve_file.tell():
                self._reserve_file.write(bytes(min(remaining_bytes, 2**18)))
        except OSError as error:
            self.halt_writes(StorageWriteError(self._store.directory, error))

    def add_reservation(self, purpose: str, amount: int) -> int:
        """Add a ledger reservation of `amount` picodollars for `purpose`, and return its call id."""
        if self._reserve_file is None:
            self._reserve_disk_space()
        self._last_call_id += 1
        self._reservations.append((self._run_number, self._last_call_id, purpose, amount))
        return self._last_call_id

    def add_settlement(self, call_id: int, amount: int) -> None:
        """Record `amount` picodollars as the actual cost of `call_id`."""
        self._settlements.append((amount, self._run_number, call_id))
        self._defer_flush()

    def add_attempt(self, trial_index: int, result: TrialResult, transcript: bytes | None) -> None:
        """Queue the `result` and the serialized `transcript` of an attempt at `trial_index`."""
        self._attempts.append((self._run_number, trial_index, encode_json(result), transcript))
        self._schedule_flush()

    def add_reply(self, trial_index: int, created_at: int, reply: bytes) -> None:
        """Queue the serialized `reply` for `trial_index`; `created_at` is in seconds since the epoch."""
        self._replies.setdefault(trial_index, []).append((self._run_number, trial_index, created_at, reply))
        self._defer_flush()

    def delete_replies(self, trial_index: int) -> None:
        """Queue the deletion of the stored replies of `trial_index`."""
        self._replies.pop(trial_index, None)
        self._reply_deletions.append((self._run_number, trial_index))
        self._schedule_flush()

    def wait_for_commit(self) -> asyncio.Future[None]:
        """Return a future that completes when all queued writes would survive a kill, or `failure` is set."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._schedule_flush()
        return waiter

    def _schedule_flush(self) -> None:
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            asyncio.get_running_loop().call_soon(self.flush)

    def _defer_flush(self) -> None:
        """Flush one iteration later than usual. A fast trial has ended by then, so its reply is never written."""
        if not self._is_flush_deferred:
            self._is_flush_deferred = True
            asyncio.get_running_loop().call_soon(self._schedule_deferred_flush)

    def _schedule_deferred_flush(self) -> None:
        self._is_flush_deferred = False
        if self._settlements or self._replies:
            self._schedule_flush()

    def flush(self) -> None:
        """Commit the queued writes and complete the futures from `wait_for_commit`."""
        self._is_flush_scheduled = False
        # The first failure frees the reserved space. If that is not enough, the ledger and the results take priority.
        if not self._commit_batch() and not self._commit_batch() and self._replies:
            self._replies = {}
            self._commit_batch()
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.cancelled():
                waiter.set_result(None)

    def close(self) -> None:
        """Flush and release the reserved disk space. Raises `StorageWriteError` if writes were halted."""
        self.flush()
        if self._reserve_file:
            self._reserve_file.close()
        if self.failure:
            raise self.failure

    def _commit_batch(self) -> bool:
        execute_many = self._store.connection.executemany
        try:
            with self._store.begin_transaction():
                execute_many(
                    "INSERT INTO ledger (run, call, purpose, reserved) VALUES (?, ?, ?, ?)", self._reservations
                )
                execute_many("UPDATE ledger SET settled = ? WHERE run = ? AND call = ?", self._settlements)
                insert_attempts(self._store.connection, self._attempts)
                execute_many("DELETE FROM replies WHERE run = ? AND position = ?", self._reply_deletions)
                execute_many(
                    "INSERT INTO replies (run, position, created_at, reply) VALUES (?, ?, ?, ?)",
                    chain.from_iterable(self._replies.values()),
                )
        except sqlite3.Error as error:
            self.halt_writes(StorageWriteError(self._store.directory, check_writable(self._store.directory) or error))
            return False
        self._reservations, self._settlements, self._attempts = [], [], []
        self._replies, self._reply_deletions = {}, []
        return True
