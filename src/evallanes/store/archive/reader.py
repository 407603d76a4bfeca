"""Decrypts archives and journals in memory."""

import io
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyrage
from cryptography.exceptions import InvalidTag

from evallanes.common.errors import RECIPIENTS_VARIABLE, Diagnostic, InputError, SourceLocation
from evallanes.results.trial import TrialResult
from evallanes.store.archive.format import (
    ARCHIVE_NAME,
    FORMAT_VERSION,
    PARTIAL_ARCHIVE_NAME,
    ArchiveHeader,
    JournalCipher,
    decode_line,
    is_complete_line,
)
from evallanes.store.archive.keys import Identity, read_identities
from evallanes.store.database import deserialize_json

MAX_ARCHIVE_BYTES = 4096 * 2**20
"""For the file, and for its lines after decompression."""
_AGE_PREFIX = b"age-encryption.org/"
_PLAINTEXT_PREFIXES = (b'{"header":', b'{"key":')
_NOT_ARCHIVE = "this is not an evallanes transcript archive"
_ARCHIVE_HINT = f"Pass the {ARCHIVE_NAME} that a run with {RECIPIENTS_VARIABLE} wrote."
_IDENTITY_HINT = f"Pass --identity with the private key of a recipient that the run had in {RECIPIENTS_VARIABLE}."


@dataclass(frozen=True, slots=True)
class Archive:
    """The content of one archive. Both mappings are by trial index."""

    header: ArchiveHeader
    results: dict[int, TrialResult]
    transcripts: dict[int, bytes]
    """Serialized, since few of a large run's transcripts are read."""


def read_archives(archive_paths: Sequence[Path], identity_paths: Sequence[Path]) -> list[Archive]:
    """Read the files `archive_paths`, and the archives in those that are directories. Raises `InputError`."""
    identities = read_identities(identity_paths)
    return [_read_archive(path, identities) for archive_path in archive_paths for path in _find_archives(archive_path)]


def _find_archives(path: Path) -> list[Path]:
    if not (path := path.expanduser()).is_dir():
        return [path]
    if paths := sorted(filter(Path.is_file, [*path.rglob("*.age"), *path.rglob(PARTIAL_ARCHIVE_NAME)])):
        return paths
    raise _create_error(path, "the directory contains no .age file", _ARCHIVE_HINT)


def _read_archive(path: Path, identities: list[Identity]) -> Archive:
    try:
        file = path.open("rb")
    except OSError as error:
        hint = _ARCHIVE_HINT if path.suffix else "If this is a case or a run's number, put it before --archive."
        raise _create_error(path, f"the archive cannot be read ({error.strerror})", hint) from None
    parser = _ArchiveParser(path, identities)
    with file:
        _require_size_within_limit(path, os.fstat(file.fileno()).st_size)
        prefix = file.peek(len(_AGE_PREFIX))
        if prefix.startswith(_AGE_PREFIX):
            return parser.parse_lines(_decrypt_file(path, file, identities))
        if prefix.startswith(_PLAINTEXT_PREFIXES):
            return parser.parse_lines(file)
    raise _create_error(path, _NOT_ARCHIVE, "Unzip it first." if prefix.startswith(b"PK") else _ARCHIVE_HINT)


def _decrypt_file(path: Path, file: io.BufferedReader, identities: list[Identity]) -> io.BytesIO:
    if not identities:
        raise _create_error(path, "the archive is encrypted", _IDENTITY_HINT)
    plaintext = io.BytesIO()
    try:
        pyrage.decrypt_io(file, plaintext, identities)
    except (pyrage.DecryptError, OSError) as error:
        if "no matching keys" in str(error).lower():
            raise _create_error(path, "the identity does not match any of its recipients", _IDENTITY_HINT) from None
        raise _create_error(path, "the archive is truncated or corrupted", "Download it again.") from None
    plaintext.seek(0)
    return plaintext


class _ArchiveParser:
    def __init__(self, path: Path, identities: list[Identity]) -> None:
        self._path = path
        self._identities = identities
        self._has_unreadable_key = False

    def parse_lines(self, lines: Iterable[bytes]) -> Archive:
        header, results, transcripts = None, {}, {}
        try:
            for line in map(decode_line, self._unseal_lines(lines)):
                if line.header:
                    header = self._parse_header(bytes(line.header))
                elif line.index is not None:
                    results[line.index] = deserialize_json(TrialResult, bytes(line.result))
                    if line.transcript:
                        transcripts[line.index] = bytes(line.transcript)
        except ValueError, msgspec.DecodeError, zlib.error, InvalidTag:
            raise _create_error(self._path, f"{_NOT_ARCHIVE}, or it is corrupted", _ARCHIVE_HINT) from None
        if header is not None:
            return Archive(header, results, transcripts)
        if self._has_unreadable_key:
            raise _create_error(self._path, "the identity does not match any of its recipients", _IDENTITY_HINT)
        raise _create_error(self._path, _NOT_ARCHIVE, _ARCHIVE_HINT)

    def _parse_header(self, encoded_header: bytes) -> ArchiveHeader:
        if msgspec.json.decode(encoded_header, type=dict).get("format") != FORMAT_VERSION:
            raise _create_error(self._path, "the archive was written by a newer evallanes", "Upgrade evallanes.")
        return deserialize_json(ArchiveHeader, encoded_header)

    def _unseal_lines(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Yield `lines`, with those of a journal decrypted. Skips those that were written for other recipients."""
        cipher, byte_count = None, 0
        for line in filter(is_complete_line, lines):
            if line.startswith(b'{"key":'):
                cipher = None
                with suppress(pyrage.DecryptError):
                    cipher = JournalCipher(pyrage.decrypt(decode_line(line).key, self._identities))
                self._has_unreadable_key |= cipher is None
            elif not line.startswith(b'{"sealed":'):
                yield line
            elif cipher:
                unsealed_line = cipher.unseal_line(line, MAX_ARCHIVE_BYTES - byte_count + 1)
                _require_size_within_limit(self._path, byte_count := byte_count + len(unsealed_line))
                yield unsealed_line


def _require_size_within_limit(path: Path, byte_count: int) -> None:
    if byte_count > MAX_ARCHIVE_BYTES:
        message = f"the archive exceeds the limit of {MAX_ARCHIVE_BYTES >> 20:,} MiB"
        raise _create_error(path, message, "Split the run with --shard, and read each shard's archive separately.")


def _create_error(path: Path, message: str, hint: str) -> InputError:
    return InputError(Diagnostic(SourceLocation(str(path)), message, hint))
