"""Reads users' text files as UTF-8, optionally gzipped, within size limits."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
lazy import gzip

from evallanes.common.errors import Diagnostic, DiagnosticCode, InputError, SourceLocation

MEBIBYTE = 2**20
MAX_DOCUMENT_CHARACTERS = 128 * MEBIBYTE
MAX_STREAMED_CHARACTERS = 4096 * MEBIBYTE
MAX_LINE_CHARACTERS = 16 * MEBIBYTE
MAX_NESTING = 100
_PREFIX_LENGTH = 4096


@dataclass(frozen=True, slots=True)
class TextFile:
    """A user's file. Every read failure raises an `InputError` that names it."""

    path: Path
    name: str
    """The display name for messages and reports."""

    def create_input_error(self, line: int | None, message: str, hint: str, private: str = "") -> InputError:
        """Return an error at `line` of this file. The other parameters are the fields of `Diagnostic`."""
        return InputError(Diagnostic(SourceLocation(self.name, line), message, hint, private))

    def create_read_error(self, error: OSError) -> InputError:
        """Return an input error for the `error` that reading this file raised."""
        message = f"cannot be read: {error.strerror or error}"
        return InputError(
            Diagnostic(
                SourceLocation(self.name),
                message,
                "Check its path and permissions.",
                code=DiagnosticCode.UNREADABLE_FILE,
            )
        )

    def create_nesting_error(self, line: int) -> InputError:
        """Return the error for exceeding `MAX_NESTING` at `line`."""
        return self.create_input_error(line, f"nested more than {MAX_NESTING} levels deep", "Flatten it.")

    def create_count_error(self, line: int, limit: str) -> InputError:
        """Return the error for exceeding `limit`, such as "1,000 values", at `line`."""
        return self.create_input_error(
            line, f"the file contains more than {limit}", "Split it, or save its rows as .jsonl."
        )

    def read_text(self) -> str:
        """Return the entire text."""
        with self._open_stream() as stream:
            text = stream.read(MAX_DOCUMENT_CHARACTERS + 1)
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            raise self._create_size_error(None, "the file", MAX_DOCUMENT_CHARACTERS)
        return self._validate_utf8(text, 1)

    def read_prefix(self) -> str:
        """Return enough of the start of the text to detect its format."""
        with self._open_stream() as stream:
            return stream.read(_PREFIX_LENGTH)

    def iter_lines(self) -> Iterator[str]:
        """Yield each line, including its newline."""
        total = 0
        with self._open_stream() as stream:
            for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                total += len(line)
                if len(line) > MAX_LINE_CHARACTERS:
                    raise self._create_size_error(number, "the line", MAX_LINE_CHARACTERS)
                if total > MAX_STREAMED_CHARACTERS:
                    raise self._create_size_error(number, "the file", MAX_STREAMED_CHARACTERS)
                yield self._validate_utf8(line, number)

    def _create_size_error(self, line: int | None, subject: str, limit: int) -> InputError:
        return self.create_input_error(line, f"{subject} exceeds the limit of {limit // MEBIBYTE:,} MiB", "Split it.")

    def _validate_utf8(self, text: str, first_line: int) -> str:
        """Return `text` if it is valid UTF-8. Invalid bytes were decoded as surrogates, to find their line."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            line = first_line + text.count("\n", 0, error.start)
            raise self.create_input_error(line, "this is not UTF-8 text", "Save the file as UTF-8.") from None
        return text

    @contextmanager
    def _open_stream(self) -> Iterator[io.TextIOWrapper]:
        try:
            with gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb") as raw:
                yield io.TextIOWrapper(raw, encoding="utf-8-sig", errors="surrogateescape")
        except gzip.BadGzipFile, EOFError, zlib.error:
            raise self.create_input_error(
                None, "this is not a valid gzip file", "Compress it again, or remove '.gz'."
            ) from None
        except OSError as error:
            raise self.create_read_error(error) from None
