"""Splits CSV and TSV lines into records, and detects a literal quote that would merge several rows."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, tee

from evallanes.common.errors import InputError
from evallanes.parsing.text_file import TextFile

Record = tuple[int, list[str]]
_QUOTING_HINT = 'Put the entire cell in quotes, and double each quote inside it ("").'
_ESCAPED_CELL = re.compile(r'(?:^|\t)"[^"\t]*+(?:""[^"\t]*+)++"(?:\t|$)')
_PROSE_SEPARATOR = re.compile(r"[,;|] |(?<![\d,])\d{1,3}(?:,\d{3})+(?!\d)")


def read_records(file: TextFile, header_index: int, separator: str) -> Iterator[Record]:
    """Yield each non-empty record of `file` with its line number, from the zero-based line `header_index`."""
    if separator == "\t" and _is_unquoted_tsv(file, header_index):
        return _read_unquoted(file, header_index)
    return _read_quoted(file, header_index, separator)


def _read_unquoted(file: TextFile, header_index: int) -> Iterator[Record]:
    for line_number, text in islice(enumerate(file.iter_lines(), 1), header_index, None):
        if text.strip():
            yield line_number, [cell.strip(" ") for cell in text.removesuffix("\n").split("\t")]


def _is_unquoted_tsv(file: TextFile, header_index: int) -> bool:
    """TSV has two dialects: IANA's has no quoting, while Excel and pandas quote as in CSV.

    A file is read without quoting only if it is a complete table that way and malformed the other way.
    """
    if not any(text.startswith('"') or '\t"' in text for text in file.iter_lines()):
        return False
    width = 0
    for _, cells in _read_unquoted(file, header_index):
        width = width or len(cells)
        if len(cells) != width or _ESCAPED_CELL.search("\t".join(cells)):
            return False
    try:
        reader = csv.reader(islice(file.iter_lines(), header_index, None), delimiter="\t", strict=True)
        return any(len(cells) != width for cells in reader if any(map(str.strip, cells)))
    except csv.Error:
        return True


def _read_quoted(file: TextFile, header_index: int, separator: str) -> Iterator[Record]:
    start, header = header_index + 1, ""
    lines, source_lines = tee(islice(file.iter_lines(), header_index, None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            source = list(islice(source_lines, header_index + reader.line_num + 1 - start))
            if len(source) > 1 and header and _is_merged_record(source, header, separator):
                raise _build_merge_error(file, start, len(source), has_one_column=separator not in header)
            text = "".join(source)
            header = header or text
            if any(map(str.strip, cells)):
                yield start, [_strip_padding(cell, text) for cell in cells]
            start += len(source)
    except csv.Error as error:
        raise file.create_input_error(start, f"a quote is misplaced: {error}", _QUOTING_HINT) from None


def _is_merged_record(source: list[str], header: str, separator: str) -> bool:
    """Whether the lines of a multi-line record are separate rows when its quotes are read as literal text."""
    rows = [line.removesuffix("\n").split(separator) for line in source if line.strip()]
    width = header.count(separator) + 1
    text = "".join(source)
    is_fully_quoted = text.startswith('"') and f'"{separator}"' in text
    if len(rows) < 2 or len(rows[0]) != width or is_fully_quoted:
        return False
    if width == 1:
        # Both TSV dialects are valid here, so a multi-line cell needs evidence of deliberate quoting.
        return separator == "\t" and not header.startswith('"') and '""' not in text
    # An indented line of source code starts with a tab, which a row rarely does.
    are_complete_rows = [len(row) == width and bool(row[0].strip('" ')) for row in rows[1:]]
    if separator == "\t":
        return any(are_complete_rows)
    if not all(are_complete_rows) or '""' in text:
        return False
    # Commas are common inside a cell, so any other sign of prose or of deliberate quoting is accepted.
    is_prose = f"{separator} " not in header and _PROSE_SEPARATOR.search("".join(source[1:]))
    return not is_prose and sum(cell.lstrip(" ").startswith('"') for row in rows for cell in row) == 1


def _build_merge_error(file: TextFile, start: int, line_count: int, *, has_one_column: bool) -> InputError:
    message = (
        f"a quote at the start of a cell merges lines {start} to {start + line_count - 1} into one row,"
        " but they look like separate rows"
    )
    cells_to_quote = "the header too" if has_one_column else "every cell of its row"
    hint = f"If the quote is literal: {_QUOTING_HINT} If the cell does span lines, quote {cells_to_quote}."
    return file.create_input_error(start, message, hint)


def _strip_padding(cell: str, source: str) -> str:
    """Strip trailing spaces unless they are quoted in `source`; `csv` does the same for leading spaces."""
    return cell.rstrip(" ") if cell.endswith(" ") and '"' + cell.replace('"', '""') + '"' not in source else cell
