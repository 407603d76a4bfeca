"""Writes a run's journal and archive. Only ciphertext reaches the disk."""

import hashlib
import io
import os
import time
from collections.abc import Buffer, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyrage
from msgspec import Raw

from evallanes.common.file_locks import lock_directory
from evallanes.common.filesystem import TEMP_FILE_SUFFIX
from evallanes.common.json_codec import encode_json
from evallanes.results.run import RunSummary
from evallanes.results.trial import TrialResult
from evallanes.store.archive.format import (
    ARCHIVE_NAME,
    FORMAT_VERSION,
    JOURNALS_DIRECTORY,
    PARTIAL_ARCHIVE_NAME,
    ArchiveHeader,
    ArchiveLine,
    JournalCipher,
    encode_line,
    is_complete_line,
)
from evallanes.store.archive.keys import Recipient

MAX_JOURNALS = 50


class ArchiveWriter:
    """Encrypts the attempts of `run` to `recipients`, under `state_directory`. Its methods raise `OSError`."""

    def __init__(
        self, state_directory: Path, run: RunSummary, recipients: Sequence[Recipient], experiment_id: str | None
    ) -> None:
        self.path = state_directory / ARCHIVE_NAME
        self._run, self._recipients, self._experiment_id = run, list(recipients), experiment_id
        self._cipher = JournalCipher(journal_key := os.urandom(32))
        self._written_indexes: set[int] = set()
        run_digest = hashlib.sha256(f"{run.id} {run.started_at}".encode()).hexdigest()[:8]
        journal_name = f"{'experiment' if experiment_id else 'run'}-{run.number}-{run_digest}.journal"
        self._journal_path = state_directory / JOURNALS_DIRECTORY / journal_name
        self._journal_path.parent.mkdir(exist_ok=True)
        _delete_stale_files(self._journal_path)
        self._journal = self._journal_path.open("ab", buffering=0)
        self._start_offset = self._journal.tell()
        if self._start_offset:
            self._write_journal(b"\n")  # Terminates a line that a kill truncated.
        encrypted_key = pyrage.encrypt(journal_key, self._recipients)
        self._write_journal(encode_line(ArchiveLine(key=encrypted_key)))
        self._append_line(self._build_header_line())
        self._partial_path = state_directory / PARTIAL_ARCHIVE_NAME
        if not (self._partial_path.exists() and self._partial_path.samefile(self._journal_path)):
            self._partial_path.unlink(missing_ok=True)
            with suppress(OSError):  # Not every file system has hard links.
                self._partial_path.hardlink_to(self._journal_path)
        # If this run is killed, an earlier run's archive must not be mistaken for its own. That run keeps its journal.
        self.path.unlink(missing_ok=True)

    def add_attempt(self, trial_index: int, result: TrialResult, transcript: bytes | None) -> None:
        """Append `result` and the serialized `transcript` to the journal, where they survive a kill."""
        line = ArchiveLine(index=trial_index, result=Raw(encode_json(result)))
        if transcript:
            line.transcript = Raw(transcript)
        self._append_line(line)
        self._written_indexes.add(trial_index)

    def write_archive(
        self, results: Mapping[int, TrialResult], load_stored_transcript: Callable[[int], bytes | None]
    ) -> None:
        """Write the archive, with the run's current summary and its final `results` by trial index."""
        with self._journal:
            for trial_index, result in results.items():
                if trial_index not in self._written_indexes:
                    self.add_attempt(trial_index, result, load_stored_transcript(trial_index))
                elif result.gate_status:  # It is set when the run ends.
                    self.add_attempt(trial_index, result, None)
            self._append_line(self._build_header_line())
        temp_path = self._journal_path.with_suffix(TEMP_FILE_SUFFIX)
        try:
            with lock_directory(temp_path.parent):
                with temp_path.open("wb") as file:
                    lines = io.BufferedReader(_ChunkStream(self._iter_archive_lines()))
                    pyrage.encrypt_io(lines, file, self._recipients)
                temp_path.replace(self.path)
        except pyrage.EncryptError as error:
            raise OSError(str(error)) from None
        finally:
            temp_path.unlink(missing_ok=True)
        self._partial_path.unlink(missing_ok=True)

    def _build_header_line(self) -> ArchiveLine:
        header = ArchiveHeader(FORMAT_VERSION, self._run, time.time(), self._experiment_id)
        return ArchiveLine(header=Raw(encode_json(header)))

    def _append_line(self, line: ArchiveLine) -> None:
        self._write_journal(self._cipher.seal_line(line))

    def _write_journal(self, data: bytes) -> None:
        """Write all of `data` or none of it. After a full disk, a partial line would corrupt the next one."""
        end_offset = self._journal.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[self._journal.write(data) :]
        except OSError:
            self._journal.truncate(end_offset)
            raise

    def _iter_archive_lines(self) -> Iterator[bytes]:
        with self._journal_path.open("rb") as journal:
            for line in filter(is_complete_line, journal):
                if journal.tell() <= self._start_offset:  # An earlier process wrote it, with another key.
                    yield line
                elif line.startswith(b'{"sealed":'):
                    yield self._cipher.unseal_line(line)


def _delete_stale_files(current_path: Path) -> None:
    """Delete the oldest journals beside `current_path`, and the archives that killed runs did not finish writing."""
    with lock_directory(current_path.parent):
        for path in current_path.parent.glob(f"*{TEMP_FILE_SUFFIX}"):
            path.unlink(missing_ok=True)
        paths = (path for path in current_path.parent.glob("*.journal") if path != current_path)
        for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True)[MAX_JOURNALS - 1 :]:
            path.unlink()


class _ChunkStream(io.RawIOBase):
    """Reads the concatenation of `chunks`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer, /) -> int:
        self._pending = self._pending or memoryview(next(self._chunks, b""))
        target = memoryview(buffer)
        size = min(len(target), len(self._pending))
        target[:size], self._pending = self._pending[:size], self._pending[size:]
        return size
