"""The temporary directory and files of a run's traces."""

import asyncio
import io
import os
import shutil
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

lazy from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from evallanes.common.errors import is_archive_enabled
from evallanes.common.temp_directories import create_locked_directory
from evallanes.results.trace import TraceSummary
from evallanes.trace.verify import build_failed_summary, verify_trace

BATCH_BYTES = 64 * 2**10
"""Lines are written in batches of this size, and a larger file is verified outside the event loop."""
_CREATE_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL
_REOPEN_FLAGS = os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW


class TraceDirectory:
    """The directory of one run's trace files."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.is_encrypted = is_archive_enabled()
        """Whether the files are encrypted, with keys that exist only in memory."""
        self._descriptor: int | None = None
        self._anonymous_descriptor: int | None = None

    def get_descriptor(self) -> int:
        """Return the directory's file descriptor, creating the directory on first use."""
        if self._descriptor is None:
            self.path, self._descriptor = create_locked_directory(Path(tempfile.gettempdir()), "evallanes-traces-")
        return self._descriptor

    def round_trip_anonymously(self, data: bytes) -> bytes:
        """Write `data` to the run's anonymous file, read it back and truncate the file."""
        if self._anonymous_descriptor is None:
            self._anonymous_descriptor = self._open_anonymous_file()
        try:
            os.pwrite(self._anonymous_descriptor, data, 0)
            return os.pread(self._anonymous_descriptor, len(data) + 1, 0)
        finally:
            os.ftruncate(self._anonymous_descriptor, 0)

    def _open_anonymous_file(self) -> int:
        if hasattr(os, "memfd_create"):  # Missing on macOS, and from Python builds for old versions of glibc.
            descriptor = os.memfd_create("trace")
            os.fchmod(descriptor, 0o600)
            return descriptor
        directory_descriptor = self.get_descriptor()
        descriptor = os.open("anonymous", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory_descriptor)
        os.unlink("anonymous", dir_fd=directory_descriptor)
        return descriptor

    def remove(self) -> None:
        """Delete the directory, and close its descriptors."""
        if self._anonymous_descriptor is not None:
            os.close(self._anonymous_descriptor)
            self._anonymous_descriptor = None
        if self.path and self._descriptor is not None:
            shutil.rmtree(self.path, ignore_errors=True)
            os.close(self._descriptor)
            self._descriptor = None


class _FileCipher:
    """Encrypts one file as it is appended to. The file's digest detects corruption."""

    def __init__(self) -> None:
        self._cipher = Cipher(algorithms.ChaCha20(key=os.urandom(32), nonce=bytes(16)), mode=None)
        self.encrypt_next = self._cipher.encryptor().update

    def decrypt_file(self, content: bytes) -> bytes:
        return self._cipher.decryptor().update(content)


class TraceFile:
    """One attempt's file. It is open only during a write, so that concurrent attempts keep no descriptors."""

    def __init__(self, directory: TraceDirectory, name: str) -> None:
        self.size = 0
        self.has_write_error = False
        """Whether a write failed. Nothing is raised, because the agent must not be affected."""
        self._directory = directory
        self._name = name
        self._batch: list[bytes] = []
        self._written_bytes = 0
        self._digest = sha256()
        self._exists = False
        self._cipher = _FileCipher() if directory.is_encrypted else None

    @property
    def path(self) -> Path:
        """The file's path. Available after the first write."""
        assert self._directory.path
        return self._directory.path / self._name

    def append_line(self, line: bytes) -> None:
        """Buffer `line`, and flush once the buffer exceeds `BATCH_BYTES`."""
        if not self.has_write_error:
            self._batch.append(line)
            self.size += len(line)
            if self.size - self._written_bytes > BATCH_BYTES:
                self.flush()

    def flush(self) -> None:
        """Write the buffered lines."""
        if self._batch:
            self._write_batch()

    async def verify_contents(self) -> TraceSummary:
        """Write the buffered lines, then read the file back and verify it."""
        is_small = self.size <= BATCH_BYTES
        content = self._write_batch(is_last=is_small)
        if self.has_write_error:
            return build_failed_summary("unwritable")
        if is_small:
            content = self._cipher.decrypt_file(content) if self._cipher else content
            return verify_trace(content.splitlines(keepends=True), self._digest.hexdigest())
        return await asyncio.to_thread(self._verify_by_line)

    def remove(self) -> None:
        """Delete the file, and discard the buffered lines."""
        self._batch.clear()
        if self._exists:
            with suppress(OSError):  # The directory is deleted at the end of the run anyway.
                os.unlink(self._name, dir_fd=self._directory.get_descriptor())

    def _write_batch(self, *, is_last: bool = False) -> bytes:
        """Write the buffer. If `is_last`, return the contents of the entire file."""
        data = b"".join(self._batch)
        self._batch.clear()
        self._written_bytes = self.size
        self._digest.update(data)
        if self._cipher:
            data = self._cipher.encrypt_next(data)
        try:
            # A file that is written once needs no name, and creating one is a tenth of a fast attempt's time.
            if is_last and not self._exists:
                return self._directory.round_trip_anonymously(data)
            descriptor = os.open(
                self._name,
                _REOPEN_FLAGS if self._exists else _CREATE_FLAGS,
                0o600,
                dir_fd=self._directory.get_descriptor(),
            )
            self._exists = True
            try:
                while data:
                    data = data[os.write(descriptor, data) :]
                return os.pread(descriptor, self.size + 1, 0) if is_last else b""
            finally:
                os.close(descriptor)
        except OSError:
            self.has_write_error = True
            return b""

    def _verify_by_line(self) -> TraceSummary:
        try:
            with self.path.open("rb") as file:
                lines = io.BytesIO(self._cipher.decrypt_file(file.read(self.size + 1))) if self._cipher else file
                return verify_trace(iter(lambda: lines.readline(self.size + 1), b""), self._digest.hexdigest())
        except OSError:
            return build_failed_summary("unreadable")
