"""Reads dataset rows from CSV, TSV, Excel, JSON, JSONL and YAML files."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, SourceLocation
from evallanes.common.text import DECIMAL_COMMA, LiteralFloat, SemicolonCell
from evallanes.parsing.cell_decoding import build_unique_object
from evallanes.parsing.text_file import MAX_LINE_CHARACTERS, MAX_NESTING, TextFile
from evallanes.parsing.yaml_loader import load_yaml, resolve_scalar_types
lazy from evallanes.parsing.delimited import read_records
lazy from evallanes.parsing.xlsx import read_sheet_records  # openpyxl is slow to import.

Row = dict[str, Any]
NumberedRows = Iterator[tuple[int, Any]]
MAX_JSON_CONTAINERS = 2_000_000
MAX_INVALID_ROWS = 10_000
_MAX_HEADER_SEARCH_LINES = 50
_JSON_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]')
_JSON_DOCUMENT_START = re.compile(r"\s*(?:\[|\{(?:.*[\[{,])?[ \t]*\n)")
_JSON_SEPARATOR = re.compile(r"\s*,?\s*")
HEADER_REQUIRED_HINT = "A header row that names the columns is required."
_ROW_LIST_HINT = "Write a list of rows, or a mapping that contains exactly one such list."


def normalize_column_name(name: str) -> str:
    """Normalize the column `name`, so that `Expected Answer` and `expected_answer` are equal."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def get_file_format(file: TextFile) -> str:
    """Return the lowercase extension of `file`, ignoring `.gz`."""
    return file.path.name.lower().removesuffix(".gz").rpartition(".")[2]


def is_table(file: TextFile) -> bool:
    """Return whether `file` has a format with a header row."""
    return get_file_format(file) in ("csv", "tsv", "xlsx", "xlsm")


def read_rows(
    file: TextFile, columns: Collection[str], diagnostics: DiagnosticCollector, sheet: str | None = None
) -> NumberedRows:
    """Yield each non-empty row of `file` with its line number, and report invalid rows to `diagnostics`.

    The expected `columns` distinguish the header from a title above it. `sheet` selects a workbook's sheet.
    """
    extension = get_file_format(file)
    readers: dict[str, Callable[[], NumberedRows]] = {
        "csv": lambda: _read_delimited(file, ",;\t|", columns, diagnostics),
        "tsv": lambda: _read_delimited(file, "\t,;|", columns, diagnostics),
        "xlsx": lambda: _read_workbook(file, columns, diagnostics, sheet),
        "xlsm": lambda: _read_workbook(file, columns, diagnostics, sheet),
        "jsonl": lambda: _read_json_lines(file, diagnostics),
        "ndjson": lambda: _read_json_lines(file, diagnostics),
        "json": lambda: _read_json(file),
        "yaml": lambda: _read_yaml(file),
        "yml": lambda: _read_yaml(file),
    }
    if extension not in readers:
        raise file.create_input_error(
            None, "unsupported dataset format", "Save it as .csv, .tsv, .xlsx, .json, .jsonl or .yaml."
        )
    if sheet is not None and not extension.startswith("xls"):
        raise file.create_input_error(
            None, "a sheet is specified, but this file is not a workbook", "Remove the sheet name."
        )
    for line, row in readers[extension]():
        if isinstance(row, dict):
            yield line, row
        elif row is not None:
            report_invalid_row(
                diagnostics, SourceLocation(file.name, line), "this row has no named columns", "Write it as a mapping."
            )


def report_invalid_row(
    diagnostics: DiagnosticCollector, location: SourceLocation, message: str, hint: str, private: str = ""
) -> None:
    """Add a diagnostic for a row. Raises `InputError` at `MAX_INVALID_ROWS` diagnostics, to bound memory use."""
    diagnostics.add(location, message, hint, private)
    if len(diagnostics.items) >= MAX_INVALID_ROWS:
        limit_diagnostic = Diagnostic(
            location, f"reading stopped here, after {MAX_INVALID_ROWS:,} problems", "Fix those first."
        )
        diagnostics.items.insert(0, limit_diagnostic)
        raise InputError(limit_diagnostic)


def _read_delimited(
    file: TextFile, separators: str, columns: Collection[str], diagnostics: DiagnosticCollector
) -> NumberedRows:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    first_lines = list(islice(file.iter_lines(), _MAX_HEADER_SEARCH_LINES))
    header_index, separator = _find_header(first_lines, separators, {normalize_column_name(name) for name in columns})
    records = read_records(file, header_index, separator)
    if separator == ";":
        records = ((line, list(map(_mark_decimal_comma, cells))) for line, cells in records)
    hint = f"Add the missing cells, or put quotes around a cell that contains {separator!r}."
    return _map_records_to_header(file, records, diagnostics, hint)


def _mark_decimal_comma(cell: str) -> str:
    return SemicolonCell(cell) if "," in cell and DECIMAL_COMMA.fullmatch(cell) else cell


def _read_workbook(
    file: TextFile, columns: Collection[str], diagnostics: DiagnosticCollector, sheet: str | None
) -> NumberedRows:
    expected_columns = {normalize_column_name(name) for name in columns}
    records = read_sheet_records(
        file, lambda cells: len(expected_columns.intersection(map(normalize_column_name, cells))), sheet
    )
    return _map_records_to_header(file, records, diagnostics, "")


def _map_records_to_header(
    file: TextFile, records: Iterator[tuple[int, list[str]]], diagnostics: DiagnosticCollector, hint: str
) -> NumberedRows:
    header: list[str] = []
    for line, cells in records:
        if not header:
            header = [cell.strip() for cell in cells]
            column_names = [name for name in header if name]
            if len(set(column_names)) < len(column_names):
                raise file.create_input_error(
                    line, "two columns have the same name", f"Rename one. {HEADER_REQUIRED_HINT}"
                )
            width = max(index for index, name in enumerate(header) if name) + 1
        elif len(cells) < width or any(map(str.strip, cells[width:])):
            message = f"this row has {len(cells)} cells, but the header has {width}"
            report_invalid_row(diagnostics, SourceLocation(file.name, line), message, hint)
        else:
            yield line, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _find_header(first_lines: list[str], separators: str, expected_columns: set[str]) -> tuple[int, str]:
    """Return the line index and separator that match most `expected_columns`. Ties: first line, then most columns."""
    best_score, best_header = (-1, 0, 0), (0, separators[0])
    for index, text in enumerate(first_lines):
        for separator in separators:
            with suppress(csv.Error):
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
                names = {normalize_column_name(cell) for cell in cells if len(cell) < 200} - {""}
                if names and (score := (len(names & expected_columns), -index, len(names))) > best_score:
                    best_score, best_header = score, (index, separator)
        if best_score[0] == len(expected_columns) > 1:
            break
    return best_header


_DECODER = json.JSONDecoder(parse_float=LiteralFloat, object_pairs_hook=build_unique_object)


def _format_json_error(error: Exception) -> str:
    return f"not valid JSON: {getattr(error, 'msg', error)}"


def _read_json_lines(file: TextFile, diagnostics: DiagnosticCollector) -> NumberedRows:
    if _JSON_DOCUMENT_START.match(file.read_prefix()):  # An array, or indented objects.
        yield from _read_json(file, is_sequence=True)
        return
    for line, text in enumerate(file.iter_lines(), 1):
        if not text.isspace():
            if text.count("[") + text.count("{") > MAX_NESTING:
                _scan_object_lines(file, text, line)
            try:
                yield line, _DECODER.decode(text)
            except ValueError as error:
                report_invalid_row(
                    diagnostics,
                    SourceLocation(file.name, line),
                    _format_json_error(error),
                    "Write one JSON object on each line.",
                )


def _scan_object_lines(file: TextFile, text: str, line: int) -> dict[str, list[int]]:
    """Return the lines on which objects start, keyed by the enclosing brackets. Enforces the depth and count limits."""
    open_brackets, counted_offset, container_count = "", 0, 0
    lines: dict[str, list[int]] = {}
    for token in _JSON_STRING_OR_BRACKET.finditer(text):
        if (character := text[token.start()]) in "[{":
            line += text.count("\n", counted_offset, token.start())
            counted_offset = token.start()
            if character == "{":
                lines.setdefault(open_brackets, []).append(line)
            if len(open_brackets := open_brackets + character) > MAX_NESTING:
                raise file.create_nesting_error(line)
            if (container_count := container_count + 1) > MAX_JSON_CONTAINERS:
                raise file.create_count_error(line, f"{MAX_JSON_CONTAINERS:,} lists and objects")
        elif character != '"':
            open_brackets = open_brackets[:-1]
    return lines


def _decode_json_values(file: TextFile, text: str) -> list[tuple[int, Any]]:
    """The consecutive top-level values of `text`, each with its line number."""
    values, line, start, end = [], 1, 0, len(text) - len(text.lstrip())
    while end < len(text):
        line, start = line + text.count("\n", start, end), end
        try:
            value, end = _DECODER.raw_decode(text, start)
        except ValueError as error:
            hint = "Write one array of objects, or one object on each line."
            raise file.create_input_error(getattr(error, "lineno", line), _format_json_error(error), hint) from None
        values.append((line, value))
        end = separator.end() if (separator := _JSON_SEPARATOR.match(text, end)) else end
    return values


def _read_json(file: TextFile, *, is_sequence: bool = False) -> NumberedRows:
    """With `is_sequence`, a single top-level object is one row and not a wrapper around the rows."""
    text = file.read_text()
    lines = _scan_object_lines(file, text, 1)
    values = _decode_json_values(file, text)
    document = values[0][1] if values else None
    if len(values) > 1 and all(isinstance(value, list) for _, value in values):
        hint = 'Write each row as an object, such as {"input": [...]}.'
        raise file.create_input_error(
            values[0][0], "the file contains several arrays, which have no column names", hint
        )
    if len(values) > 1 or (is_sequence and isinstance(document, dict)):
        return iter(values)
    rows = _get_row_list(file, document)
    start_lines = iter(lines.get("[" if rows is document else "{[", []))
    return ((next(start_lines) if isinstance(row, dict) else 1, row) for row in rows)


def _read_yaml(file: TextFile) -> NumberedRows:
    rows = _get_row_list(file, load_yaml(file).value)
    return zip(rows.lines, resolve_scalar_types(rows, preserve_case=True), strict=True)


def _get_row_list(file: TextFile, document: Any) -> Any:
    if isinstance(document, list):
        return document
    members = document.values() if isinstance(document, dict) else ()
    lists = [item for item in members if isinstance(item, list) and any(isinstance(row, dict) for row in item)]
    if len(lists) != 1:
        raise file.create_input_error(1, f"there are {len(lists) or 'no'} lists of rows", _ROW_LIST_HINT)
    return lists[0]
