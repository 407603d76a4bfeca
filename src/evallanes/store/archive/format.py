"""The names and lines of archives and journals."""

import os
import zlib
from dataclasses import dataclass

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from evallanes.results.run import RunSummary

FORMAT_VERSION = 1
ARCHIVE_NAME = "transcripts.age"
PARTIAL_ARCHIVE_NAME = "transcripts.partial"
"""A link to the journal of the current run, which remains if the run is killed."""
JOURNALS_DIRECTORY = "journals"
_NONCE_BYTES = 12


@dataclass(frozen=True, slots=True)
class ArchiveHeader:
    """The run that an archive belongs to."""

    format: int
    run: RunSummary
    written_at: float
    """In seconds since the epoch."""
    experiment: str | None = None
    """The id of the experiment, if the run is one."""


class ArchiveLine(msgspec.Struct, omit_defaults=True):
    """One line. The package's docstring lists the combinations of fields."""

    header: msgspec.Raw = msgspec.Raw()
    index: int | None = None
    result: msgspec.Raw = msgspec.Raw()
    transcript: msgspec.Raw = msgspec.Raw()
    key: bytes = b""
    sealed: bytes = b""


decode_line = msgspec.json.Decoder(ArchiveLine).decode


def encode_line(line: ArchiveLine) -> bytes:
    """Return `line` as JSON, with a line terminator."""
    return msgspec.json.encode(line) + b"\n"


class JournalCipher:
    """Encrypts a journal's lines with `key`. An age file for each line would cost a millisecond per trial."""

    def __init__(self, key: bytes) -> None:
        self._cipher = ChaCha20Poly1305(key)

    def seal_line(self, line: ArchiveLine) -> bytes:
        """Return the journal's line that contains `line`."""
        nonce = os.urandom(_NONCE_BYTES)
        ciphertext = self._cipher.encrypt(nonce, zlib.compress(encode_line(line), 1), None)
        return encode_line(ArchiveLine(sealed=nonce + ciphertext))

    def unseal_line(self, line: bytes, max_size: int = 0) -> bytes:
        """Return the encoded line inside a result of `seal_line`, truncated to `max_size` unless that is 0.

        Raises `InvalidTag` if it was modified.
        """
        sealed = decode_line(line).sealed
        compressed = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        return zlib.decompressobj().decompress(compressed, max_size)


def is_complete_line(line: bytes) -> bool:
    """Return False for a journal's line that a kill or a full disk truncated."""
    return line.endswith(b"}\n")
