"""Reads and writes the `.recordings` directory next to a suite file."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json, to_json

from evallanes.common.errors import InputError
from evallanes.common.file_locks import lock_directory
from evallanes.common.filesystem import StorageWriteError, check_writable, is_storage_error, write_atomically
from evallanes.config.project import Project
from evallanes.gateway.protocols.types import MALFORMED_ERRORS
from evallanes.gateway.types import TrialError
from evallanes.recording.serialization import RecordingEncoder, decode_recording, decode_value
from evallanes.recording.types import FORMAT_VERSION, Recording
from evallanes.results.causes import Cause

RecordingKind = Literal["", ".functions", ".judge", ".user"]
BLOCKS_DIRECTORY = "_blocks"
IMPORTS_DIRECTORY = "_imports"
BLOCK_ID = "[0-9a-f]{16}"
MAX_NAME_LENGTH = 48
_PLAIN_NAME = re.compile(rf"(?!(?:con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{{0,{MAX_NAME_LENGTH - 1}}}")
_VARIABLE_NAME = re.compile(r"[\w.-]+")
FILE_NAME = re.compile(
    r"(?P<candidate>[\w~-]+)(?:@(?P<row>[\w~-]+))?(?:\+(?P<repeat>\d+))?"
    r"(?:\.(?:functions|judge|user|variables))?\.json"
)


@cache
def to_safe_file_name(name: str) -> str:
    """Return a file name for `name`. Distinct names stay distinct, even on a case-insensitive file system."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    readable = "-".join(re.findall("[a-z0-9]+", name.lower()))[:MAX_NAME_LENGTH] or "x"
    return f"{readable}~{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:10]}"


class VariableNames(NamedTuple):
    """The environment variables that an agent had when it was recorded."""

    credentials: frozenset[str] = frozenset()
    settings: frozenset[str] = frozenset()
    """The other variables of its `.env` files."""


class RecordingStore:
    """A suite's recordings. Methods raise a `TrialError` whose detail names a file, but quotes none of its content."""

    def __init__(
        self, project: Project, suite: Path, on_write_error: Callable[[StorageWriteError], None] = lambda _: None
    ) -> None:
        """`on_write_error` is called if the disk is full or read-only."""
        self._on_write_error = on_write_error
        self.directory = suite.with_suffix(".recordings")
        self._project = project
        self._blocks: dict[str, Any] = {}

    def get_path(self, scenario: str, row: str | None, candidate: str, repeat: int, kind: RecordingKind = "") -> Path:
        """Return a trial's file. Each `kind` has a separate one, so that it never overwrites a paid recording."""
        name = to_safe_file_name(candidate) + (f"@{to_safe_file_name(row)}" if row is not None else "")
        suffix = (f"+{repeat}" if repeat > 1 else "") + kind
        return self.directory / f"{to_safe_file_name(scenario)}/{name}{suffix}.json"

    def get_import_path(self, candidate: str) -> Path:
        """Return the file for the calls that the agent of `candidate` makes while it is imported."""
        return self.directory / IMPORTS_DIRECTORY / f"{to_safe_file_name(candidate)}.json"

    def get_display_name(self, path: Path) -> str:
        """Return `path` as messages show it."""
        return self._project.get_text_file(path).name

    def read_recording(self, path: Path) -> Recording | None:
        """Return the recording at `path`, or None if there is no such file."""
        return self.load_recording(path) if path.exists() else None

    def load_recording(self, path: Path, *, include_streams: bool = True) -> Recording:
        """Return the recording at `path`, which must exist. Only a replay needs the providers' streams."""

        def decode_document(document: Any) -> Recording:
            if document["format"] != FORMAT_VERSION:
                raise self._build_error(
                    path, f"is not in format {FORMAT_VERSION}, which this version of evallanes reads"
                )
            return decode_recording(document, self._load_block, include_streams=include_streams)

        return self._read_document(path, decode_document)

    def write_recording(self, path: Path, recording: Recording) -> None:
        """Write `recording` to `path` atomically, with its shared blocks."""
        with self._lock_for_write(path):
            try:
                self._write_encoded(path, recording)
            except OSError as error:
                self._report_storage_error(error)
                self._write_encoded(path, recording)  # The callback frees some disk space.

    def read_variable_names(self, candidate: str) -> VariableNames:
        """Return the names of the variables that `candidate` had when it was recorded."""
        if not (path := self.get_import_path(candidate).with_suffix(".variables.json")).exists():
            return VariableNames()
        return self._read_document(
            path,
            lambda document: VariableNames(
                frozenset(filter(_VARIABLE_NAME.fullmatch, document["credential_variables"])),
                frozenset(filter(_VARIABLE_NAME.fullmatch, document.get("dotenv_settings", ()))),
            ),
        )

    def write_variable_names(self, candidate: str, names: VariableNames) -> None:
        """Save `names` for `read_variable_names`. No file is needed if there are none."""
        path = self.get_import_path(candidate).with_suffix(".variables.json")
        document = {"format": FORMAT_VERSION, "credential_variables": sorted(names.credentials)}
        if names.settings:
            document["dotenv_settings"] = sorted(names.settings)
        if names.credentials or names.settings or path.exists():
            with self._lock_for_write(path):
                write_atomically(path, [_serialize_document(document)])

    def require_writable(self) -> None:
        """Raise `TrialError` if the directory cannot be written. Call this before paying for replies."""
        if write_error := check_writable(self.directory):
            self._on_write_error(StorageWriteError(self.directory, write_error))
            raise self._build_error(self.directory, f"cannot be written: {write_error.strerror}")

    def _write_encoded(self, path: Path, recording: Recording) -> None:
        write_atomically(path, [_serialize_document(RecordingEncoder(self._store_block).encode_recording(recording))])

    def _report_storage_error(self, error: OSError) -> None:
        if is_storage_error(error):
            self._on_write_error(StorageWriteError(self.directory, error))

    def _get_block_path(self, block_id: str) -> Path:
        if not re.fullmatch(BLOCK_ID, block_id):
            raise ValueError("not the id of a block")
        return self.directory / BLOCKS_DIRECTORY / f"{block_id}.json"

    def _load_block(self, block_id: str) -> Any:
        if block_id not in self._blocks:
            decode_block = partial(self._decode_block, block_id)
            self._blocks[block_id] = self._read_document(self._get_block_path(block_id), decode_block)
        return self._blocks[block_id]

    def _decode_block(self, block_id: str, block: Any) -> Any:
        if _compute_block_id(block) != block_id:
            raise ValueError("the block was edited")
        return decode_value(block, self._load_block)

    def _store_block(self, block: Any) -> str:
        block_id = _compute_block_id(block)
        path = self._get_block_path(block_id)
        if not path.is_file() or path.read_bytes() != _serialize_document(block):
            write_atomically(path, [_serialize_document(block)])
        return block_id

    def _read_file(self, path: Path) -> str:
        """Return the text of a recording or a block. Raises `InputError`, or `ValueError` if it is corrupted."""
        return self._project.get_text_file(path).read_text()

    def _read_document[ValueT](self, path: Path, decode: Callable[[Any], ValueT]) -> ValueT:
        text = ""
        try:
            text = self._read_file(path)
            return decode(from_json(text))  # Unlike `json.loads`, this rejects what could not be serialized again.
        except InputError as error:
            raise TrialError(
                Cause.BAD_RECORDING, f"{self.get_display_name(path)}: {error.diagnostics[0].message}"
            ) from None
        except (*MALFORMED_ERRORS, RecursionError):
            has_merge_conflict = re.search(r"^(?:<{7}|>{7}) ", text, re.MULTILINE)
            raise self._build_error(
                path, "has an unresolved merge conflict" if has_merge_conflict else "is corrupted"
            ) from None

    @contextmanager
    def _lock_for_write(self, path: Path) -> Iterator[None]:
        """The lock ensures that `evallanes prune` cannot delete a block that a run has just reused."""
        try:
            with lock_directory(self.directory.parent):
                yield
        except OSError as error:
            self._report_storage_error(error)
            raise self._build_error(path, f"cannot be written: {error.strerror}") from None

    def _build_error(self, path: Path, reason: str) -> TrialError:
        return TrialError(Cause.BAD_RECORDING, f"{self.get_display_name(path)} {reason}")


def _compute_block_id(block: Any) -> str:
    return hashlib.sha256(json.dumps(block).encode()).hexdigest()[:16]


def _serialize_document(document: Any) -> bytes:
    return to_json(document, indent=2) + b"\n"
