"""A scenario's dataset: its rows are validated once, then spooled until a trial needs them."""

import pickle
import re
import tempfile
from array import array
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from evallanes.common.errors import (
    MAX_LISTED_DIAGNOSTICS,
    Diagnostic,
    DiagnosticCollector,
    SourceLocation,
    find_close_match,
    suggest_name,
)
from evallanes.common.filesystem import StorageWriteError
from evallanes.common.temp_directories import get_temp_directory
from evallanes.common.text import to_text
from evallanes.parsing.tables import (
    HEADER_REQUIRED_HINT,
    Row,
    is_table,
    normalize_column_name,
    read_rows,
    report_invalid_row,
)
from evallanes.parsing.text_file import TextFile

MAX_ROW_NAME_CHARACTERS = 200
_MAX_BYTES_IN_MEMORY = 8 * 2**20
_LENGTH_BYTES = 8


class RowSpool:
    """Stores rows in an anonymous temporary file, so that memory use is independent of dataset size."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        self._end = 0

    def write_row(self, row: Row) -> int:
        """Append `row`, and return its offset."""
        offset, content = self._file.seek(self._end), pickle.dumps(row)
        try:
            self._end += self._file.write(len(content).to_bytes(_LENGTH_BYTES) + content)
            self._file.flush()
        except OSError as error:
            raise StorageWriteError(get_temp_directory(), error) from None
        return offset

    def read_row(self, offset: int) -> Row:
        """Return the row at `offset`."""
        self._file.seek(offset)
        row: Row = pickle.loads(self._file.read(int.from_bytes(self._file.read(_LENGTH_BYTES))))
        return row

    def close(self) -> None:
        """Close and delete the temporary file."""
        with suppress(OSError):  # Closing retries a write that failed on a full disk.
            self._file.close()


class Dataset:
    """The rows of `file` (of its `sheet`, for a workbook), stored in `spool`. `names` lists the row ids."""

    def __init__(self, file: TextFile, spool: RowSpool, sheet: str | None = None) -> None:
        self.file = file
        self._sheet = sheet
        self.names: list[str] = []
        self._spool = spool
        self._offsets = array("q")

    def __getitem__(self, index: int) -> Row:
        return self._spool.read_row(self._offsets[index])

    def load_rows(
        self, columns: Collection[str], diagnostics: DiagnosticCollector
    ) -> Iterator[tuple[SourceLocation, Row]]:
        """Validate, spool and yield each row with its location. Invalid rows are reported to `diagnostics`.

        A column that matches a name in `columns` except for case or spacing is also stored under that name.
        """
        expected_names = frozenset({"id", *columns})
        line_by_name: dict[str, int] = {}
        initial_diagnostic_count = len(diagnostics.items)
        for line, row in read_rows(self.file, columns, diagnostics, self._sheet):
            location = SourceLocation(self.file.name, line)
            aliases = _match_column_names(tuple(row), expected_names)
            if aliases is None:
                hint = "Rename one, or write the name exactly in the template."
                raise self.file.create_input_error(line, "two columns differ only in case or spacing", hint)
            row.update({expected_name: row[actual_name] for expected_name, actual_name in aliases})
            name = to_text(row["id"]).strip() if "id" in row else str(len(self.names) + 1)
            if not 0 < len(name) <= MAX_ROW_NAME_CHARACTERS or _has_lone_surrogate(row):
                report_invalid_row(diagnostics, location, *_describe_invalid_row(name))
            elif (first_line := line_by_name.setdefault(name, line)) != line or len(line_by_name) == len(self.names):
                message = f"duplicate id '{name}', first used on line {first_line}"
                report_invalid_row(diagnostics, location, message, "Give each row a unique id.")
            else:
                self.names.append(name)
                self._offsets.append(self._spool.write_row(row))
                yield location, row
        if not self.names and len(diagnostics.items) == initial_diagnostic_count:
            raise self.file.create_input_error(1, "the dataset has no rows", self.prepend_header_hint("Add a row."))

    def prepend_header_hint(self, hint: str) -> str:
        """Prefix `hint` with a reminder that a table's first row is read as its header. Other formats keep `hint`."""
        return f"{HEADER_REQUIRED_HINT} {hint}" if is_table(self.file) else hint

    def report_missing_columns(
        self,
        missing_rows: dict[str, list[SourceLocation]],
        template_locations: dict[str, SourceLocation],
        present_columns: Collection[str],
        diagnostics: DiagnosticCollector,
    ) -> None:
        """Report to `diagnostics` the columns that templates read but rows do not have.

        `missing_rows` and `template_locations` are keyed by column. `present_columns` are the columns of those rows.
        """
        for column, locations in sorted(missing_rows.items()):
            if len(locations) < len(self.names):
                hint = f"Add it, or write {{{{ {column} | default('') }}}} at {template_locations[column]}."
                diagnostics.items += [
                    Diagnostic(location, f"this row has no '{column}'", hint) for location in locations
                ]
            else:
                # Without a header, the column names are the first row's cells, so the list is private.
                if find_close_match(column, present_columns):
                    hint = suggest_name(column, present_columns)
                elif any(name in present_columns for name in ("id", *template_locations)):
                    hint = "Add the column to the dataset, or fix the template."
                else:
                    hint = self.prepend_header_hint("Add one above the data, or fix the template.")
                column_list = f"it has: {', '.join(list(present_columns)[:MAX_LISTED_DIAGNOSTICS])}"[:300]
                diagnostics.add(
                    template_locations[column], f"{self.file.name} has no column '{column}'", hint, column_list
                )


@lru_cache(maxsize=256)
def _match_column_names(actual_names: tuple[str, ...], expected_names: frozenset[str]) -> list[tuple[str, str]] | None:
    """Return (expected name, actual name) pairs, or None if an expected name matches two columns."""
    pairs = [
        (name, key)
        for name in expected_names.difference(actual_names)
        for key in actual_names
        if normalize_column_name(key) == normalize_column_name(name)
    ]
    return pairs if len(dict(pairs)) == len(pairs) else None


_SURROGATE = re.compile("[\ud800-\udfff]")


def _has_lone_surrogate(value: Any) -> bool:
    """JSON can encode a lone surrogate, which no provider accepts."""
    if isinstance(value, str):
        return not value.isascii() and bool(_SURROGATE.search(value))
    if isinstance(value, dict):
        return any(map(_has_lone_surrogate, value.values()))
    return isinstance(value, list) and any(map(_has_lone_surrogate, value))


def _describe_invalid_row(name: str) -> tuple[str, str]:
    if not name:
        return "this row's id is empty", "Fill it in, or remove the id column."
    if len(name) > MAX_ROW_NAME_CHARACTERS:
        return f"this row's id is over {MAX_ROW_NAME_CHARACTERS} characters", "Shorten it: ids are published."
    return "this row contains a lone surrogate", r"Remove the lone \ud800-\udfff escape."
