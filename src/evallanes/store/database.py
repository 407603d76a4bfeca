"""The SQLite store of a project's runs. Several processes may use it concurrently."""

import fcntl
import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import quote

from pydantic import TypeAdapter
from pydantic_core import to_json

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.common.file_locks import lock_file, try_lock
from evallanes.common.filesystem import StorageWriteError, check_writable, is_storage_error
from evallanes.results.causes import UNFINISHED_CAUSES, Cause
from evallanes.results.judge import JudgeSpend
from evallanes.results.run import RunSummary
from evallanes.results.transcript import Transcript
from evallanes.results.trial import TrialResult
from evallanes.store.migrations import MIGRATIONS
from evallanes.store.transcripts import PRUNED_TRANSCRIPT, pack_transcript, unpack_transcript

BUSY_TIMEOUT_SECONDS = 60
REPLY_RETAINING_CAUSES = UNFINISHED_CAUSES | {Cause.BAD_RECORDING}
"""An attempt that ends with one of these keeps its stored replies for the trial's next attempt."""


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A run's summary, and in `setup` the inputs that must be unchanged for a resume."""

    summary: RunSummary
    setup: dict[str, Any]


@dataclass(frozen=True, slots=True)
class LedgerSpend:
    """The ledger totals of one purpose, in picodollars."""

    known: int = 0
    unknown: int = 0
    """The reservations of calls whose usage never arrived."""


class Store:
    """A connection to `store.sqlite`, and the file locks of the runs that this process has claimed."""

    def __init__(self, directory: Path, *, allow_read_only: bool = False) -> None:
        """Open or create the store in `directory`. With `allow_read_only`, it also opens on an unwritable disk."""
        self.directory = directory
        self._path = directory / "store.sqlite"
        self._uri = f"file://{quote(bytes(self._path.absolute()))}"  # `as_uri` would import urllib.request.
        self._locks: dict[int, IO[bytes]] = {}
        try:
            try:
                self._open_writable()
            except (OSError, sqlite3.Error) as error:
                if not (isinstance(error, PermissionError) or is_storage_error(error)):
                    raise
                if not allow_read_only:
                    raise StorageWriteError(directory, check_writable(directory) or error) from None
                self._open_read_only()
        except (OSError, sqlite3.Error) as error:
            hint = "Check the file's permissions. If it is corrupted, move it elsewhere to start a new store."
            raise _create_store_error(f"the store cannot be opened: {error}", hint) from None

    def _open_writable(self) -> None:
        (self.directory / "locks").mkdir(parents=True, exist_ok=True)
        with lock_file(self.directory / "locks" / "schema"):
            if not self._path.exists():
                (self.directory / ".gitignore").write_text("*\n")
                self._path.touch(mode=0o600)  # SQLite gives its -wal and -shm files the same mode.
            self._connect_database(self._uri)

    def _open_read_only(self) -> None:
        """Open without creating files. The WAL index is a file too, so without a WAL use `immutable`."""
        wal_path = self._path.with_name(self._path.name + "-wal")
        has_wal = wal_path.exists() and wal_path.stat().st_size
        try:
            query = "?mode=ro&readonly_shm=1" if has_wal else "?immutable=1"
            self._connect_database(self._uri + query, is_read_only=True)
        except sqlite3.Error as error:
            is_initialized = self._path.exists() and error.sqlite_errorcode != sqlite3.SQLITE_READONLY
            if is_initialized:
                raise
            self._connect_database("file::memory:")  # The disk filled before the tables were created, so it is empty.

    def _connect_database(self, uri: str, *, is_read_only: bool = False) -> None:
        self.connection = sqlite3.connect(uri, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, uri=True)
        try:
            self._apply_migrations(is_read_only=is_read_only)
        except BaseException:
            self.connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()
        for lock in self._locks.values():
            with suppress(OSError):
                Path(lock.name).unlink()
            lock.close()

    def _apply_migrations(self, *, is_read_only: bool) -> None:
        # In WAL mode, NORMAL survives any kill of the process without a disk flush for each commit.
        self.connection.execute("PRAGMA synchronous = NORMAL")
        # A deleted reply may hold reasoning, which must not remain in a free page.
        self.connection.execute("PRAGMA secure_delete = ON")
        (version,) = self.connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise _create_store_error("the store was written by a newer evallanes", "Upgrade evallanes.")
        # Reading needs only the first migration's tables, so an older store also opens on a read-only disk.
        if version < (1 if is_read_only else len(MIGRATIONS)):
            self.connection.execute("PRAGMA journal_mode = WAL")
            with self.begin_transaction():
                for migration in MIGRATIONS[version:]:
                    for statement in migration:
                        self.connection.execute(statement)
                self.connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Run the block in a write transaction."""
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield

    @contextmanager
    def begin_snapshot(self) -> Iterator[None]:
        """Give all queries in the block one view of the database, without blocking writers."""
        self.connection.execute("SAVEPOINT snapshot")
        try:
            yield
        finally:
            if self.connection.in_transaction:  # An I/O error rolls back the savepoint.
                self.connection.execute("RELEASE snapshot")

    @contextmanager
    def create_run(self, selection: str, setup: dict[str, Any]) -> Iterator[int]:
        """Insert and claim a run with the `selection` digest and `setup`, and yield its number.

        The caller must save the run's summary before the block ends.
        """
        with self.begin_transaction():
            insert = "INSERT INTO runs (selection, setup, summary) VALUES (?, ?, '')"
            number = self.connection.execute(insert, (selection, json.dumps(setup))).lastrowid
            assert number is not None
            self.claim_run(number)
            yield number

    def save_summary(self, summary: RunSummary, setup: dict[str, Any] | None = None) -> None:
        """Update a run's `summary`, and its `setup` if given."""
        update = "UPDATE runs SET summary = ?, setup = coalesce(?, setup) WHERE number = ?"
        self.connection.execute(update, (to_json(summary).decode(), setup and json.dumps(setup), summary.number))

    def set_selection(self, number: int, selection: str) -> None:
        """Set the `selection` digest of run `number`."""
        self.connection.execute("UPDATE runs SET selection = ? WHERE number = ?", (selection, number))

    def get_selection(self, number: int) -> str:
        """Return the selection digest of run `number`."""
        return str(self.connection.execute("SELECT selection FROM runs WHERE number = ?", (number,)).fetchone()[0])

    def claim_run(self, number: int) -> bool:
        """Lock run `number` for this process; return False if another process has it. A kill releases the lock."""
        lock = self._get_lock_path(number).open("ab")
        if not try_lock(lock):
            lock.close()
            return False
        self._locks[number] = lock
        return True

    def _get_lock_path(self, number: int) -> Path:
        return self.directory / "locks" / f"run-{number}"

    def is_claimed(self, number: int) -> bool:
        """Return whether a live process has locked run `number`."""
        try:
            with self._get_lock_path(number).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def has_claimed_runs(self) -> bool:
        """Return whether a live process has locked any run."""
        names = (path.name.removeprefix("run-") for path in (self.directory / "locks").glob("run-*"))
        return any(self.is_claimed(int(name)) for name in names if name.isdecimal())

    def list_runs(
        self, *, limit: int, selection: str | None = None, before: int | None = None, lane: str | None = None
    ) -> list[StoredRun]:
        """Return up to `limit` runs, newest first, filtered by `selection`, `lane` and numbers below `before`."""
        query = """SELECT summary, setup FROM runs
                   WHERE selection = coalesce(:selection, selection) AND number < coalesce(:before, number + 1)
                   AND (:lane IS NULL OR json_extract(summary, '$.lane') = :lane)
                   ORDER BY number DESC LIMIT :limit"""
        rows = self.connection.execute(query, {"selection": selection, "before": before, "limit": limit, "lane": lane})
        runs = [StoredRun(deserialize_json(RunSummary, summary), json.loads(setup)) for summary, setup in rows]
        for run in runs:
            if run.summary.status == "running" and not self.is_claimed(run.summary.number):
                run.summary.status = "killed"
        return runs

    def count_runs(self) -> int:
        """Return the number of stored runs."""
        return int(self.connection.execute("SELECT count(*) FROM runs").fetchone()[0])

    def load_results(self, run: int) -> dict[int, TrialResult]:
        """Return the result of each trial's latest attempt in `run`, by trial index."""
        rows = self.connection.execute(
            "SELECT position, result FROM attempts WHERE run = ? ORDER BY position, id", (run,)
        )
        return {position: deserialize_json(TrialResult, result) for position, result in rows}

    def list_trial_indexes_with_cause(self, run: int, causes: Collection[str]) -> list[int]:
        """Return the trial index of each attempt in `run` that ended with one of `causes`, with duplicates."""
        query = """SELECT position FROM attempts WHERE run = ?
                   AND json_extract(CAST(result AS TEXT), '$.cause') IN (SELECT value FROM json_each(?))"""
        return [position for (position,) in self.connection.execute(query, (run, json.dumps(list(causes))))]

    def count_trials_without_cause(self, run: int, causes: Collection[str]) -> int:
        """Count the trials of `run` with at least one attempt whose cause is not in `causes`."""
        query = """SELECT count(DISTINCT position) FROM attempts WHERE run = ?
                   AND coalesce(json_extract(CAST(result AS TEXT), '$.cause'), '')
                       NOT IN (SELECT value FROM json_each(?))"""
        return int(self.connection.execute(query, (run, json.dumps(list(causes)))).fetchone()[0])

    def load_judge_spends(self, run: int) -> list[JudgeSpend]:
        """Return the judge spend of each attempt in `run`.

        Skips an unfinished attempt that has a successor, because the successor reuses and counts its verdicts.
        """
        query = """SELECT json_extract(CAST(result AS TEXT), '$.judge') FROM attempts AS attempt
                   WHERE run = :run AND (
                       id = (SELECT max(id) FROM attempts WHERE run = :run AND position = attempt.position)
                       OR coalesce(json_extract(CAST(result AS TEXT), '$.cause'), '')
                          NOT IN (SELECT value FROM json_each(:causes)))"""
        rows = self.connection.execute(query, {"run": run, "causes": json.dumps(list(REPLY_RETAINING_CAUSES))})
        return [deserialize_json(JudgeSpend, spend) for (spend,) in rows if spend]

    def load_transcript(self, run: int, trial_index: int) -> Transcript | None:
        """Return the transcript of the latest attempt at `trial_index` in `run`, if one was stored."""
        encoded_transcript = self.load_encoded_transcript(run, trial_index)
        return deserialize_json(Transcript, encoded_transcript) if encoded_transcript else None

    def load_encoded_transcript(self, run: int, trial_index: int) -> bytes | None:
        """Return the JSON of the transcript that `load_transcript` returns, or `PRUNED_TRANSCRIPT`."""
        query = "SELECT transcript FROM attempts WHERE run = ? AND position = ? ORDER BY id DESC LIMIT 1"
        with self.begin_snapshot():  # A concurrent prune must not delete its texts between the queries.
            row = self.connection.execute(query, (run, trial_index)).fetchone()
            return unpack_transcript(self.connection, row[0]) if row else None

    def has_pruned_transcripts(self, run: int) -> bool:
        """Return whether `evallanes prune` deleted any transcript of `run`."""
        query = "SELECT 1 FROM attempts WHERE run = ? AND transcript = ? LIMIT 1"
        return self.connection.execute(query, (run, PRUNED_TRANSCRIPT)).fetchone() is not None

    def add_attempt(self, run: int, trial_index: int, result: TrialResult, transcript: bytes | None) -> None:
        """Add an attempt at `trial_index` in `run`, with `result` and the serialized `transcript`."""
        insert_attempts(self.connection, [(run, trial_index, to_json(result), transcript)])

    def copy_attempt(self, source_run: int, source_index: int, run: int, trial_index: int, result: TrialResult) -> None:
        """Add an attempt at `trial_index` in `run` with `result`, and the latest transcript of the source trial."""
        insert = """INSERT INTO attempts (run, position, result, transcript)
                    SELECT ?, ?, ?, transcript FROM attempts WHERE run = ? AND position = ? ORDER BY id DESC LIMIT 1"""
        self.connection.execute(insert, (run, trial_index, to_json(result), source_run, source_index))

    def get_spend_by_purpose(self, run: int) -> dict[str, LedgerSpend]:
        """Return the ledger totals of `run`, by purpose."""
        query = """SELECT purpose, coalesce(sum(settled), 0), sum(iif(settled IS NULL, reserved, 0))
                   FROM ledger WHERE run = ? GROUP BY purpose"""
        return {
            purpose: LedgerSpend(known, unknown) for purpose, known, unknown in self.connection.execute(query, (run,))
        }

    def get_charged_picodollars(self, run: int) -> int:
        """Return what counts against the cap of `run`. A call of unknown cost counts at its worst case."""
        return sum(spend.known + spend.unknown for spend in self.get_spend_by_purpose(run).values())

    def get_last_call_id(self, run: int) -> int:
        """Return the highest call id in the ledger of `run`, or 0."""
        return int(
            self.connection.execute("SELECT coalesce(max(call), 0) FROM ledger WHERE run = ?", (run,)).fetchone()[0]
        )


def insert_attempts(connection: sqlite3.Connection, attempts: Iterable[tuple[int, int, bytes, bytes | None]]) -> None:
    """Insert each run number, trial index, result JSON and transcript JSON. The caller holds a write transaction."""
    rows = [(run, index, result, pack_transcript(connection, text)) for run, index, result, text in attempts]
    connection.executemany("INSERT INTO attempts (run, position, result, transcript) VALUES (?, ?, ?, ?)", rows)


def _create_store_error(message: str, hint: str) -> InputError:
    return InputError(Diagnostic(SourceLocation(".evallanes/store.sqlite"), message, hint))


@cache
def _get_type_adapter(value_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)


def deserialize_json[T](value_type: type[T], text: str | bytes) -> T:
    """Parse the JSON `text` as a `value_type`. Raises pydantic's `ValidationError`."""
    value: T = _get_type_adapter(value_type).validate_json(text)  # type: ignore[arg-type]
    return value
