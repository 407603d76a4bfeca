"""Reads the rows of an Excel workbook, with each cell as its display text."""

import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from typing import Any

import openpyxl

from evallanes.common.errors import suggest_name
from evallanes.parsing.text_file import MEBIBYTE, TextFile
from evallanes.parsing.xlsx_cells import format_cell_value

MAX_UNPACKED_BYTES = 512 * MEBIBYTE
MAX_ROWS = 2**20
_MAX_HEADER_SEARCH_ROWS = 50
_CORRUPT_FILE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    SyntaxError,
    LookupError,
    ValueError,
    TypeError,
    RuntimeError,
)
Record = tuple[int, list[str]]
HeaderScorer = Callable[[list[str]], int]
"""Returns the number of expected columns that a row's cells name."""


def read_sheet_records(file: TextFile, score_header: HeaderScorer, sheet_name: str | None) -> Iterator[Record]:
    """Yield the header and each non-empty row of `file`, with line numbers. Cells outside the header are omitted.

    `score_header` selects the header row and, if `sheet_name` is None, the sheet.
    """
    try:
        with zipfile.ZipFile(file.path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                message = f"the workbook decompresses to more than the limit of {MAX_UNPACKED_BYTES // MEBIBYTE} MiB"
                raise file.create_input_error(None, message, "Save the sheet as CSV.")
        with ExitStack() as stack:
            values = stack.enter_context(closing(_load_workbook(file, as_values=True)))
            sheet, header_line = _find_header(file, values, score_header, sheet_name)
            formulas = stack.enter_context(closing(_load_workbook(file, as_values=False)))
            yield from _iter_records(file, sheet, formulas[sheet.title], header_line)
    except _CORRUPT_FILE_ERRORS:
        raise file.create_input_error(
            None, "this is not a valid workbook", "Save it again as .xlsx, with no password."
        ) from None
    except OSError as error:
        raise file.create_read_error(error) from None


def _load_workbook(file: TextFile, *, as_values: bool) -> Any:
    # openpyxl warns of the styles and extensions that it would lose if it saved the file.
    warnings.filterwarnings("ignore", module="openpyxl")
    workbook = openpyxl.load_workbook(file.path, read_only=True, data_only=as_values, keep_links=False)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # Some programs write too small a size.
    return workbook


def _find_header(file: TextFile, workbook: Any, score_header: HeaderScorer, sheet_name: str | None) -> tuple[Any, int]:
    """Return the sheet and the line number of the row that names the most expected columns."""
    sheets = [
        sheet
        for sheet in workbook.worksheets
        if (
            sheet.sheet_state == "visible"
            if sheet_name is None
            else sheet.title.strip().casefold() == sheet_name.casefold()
        )
    ]
    if sheet_name is not None and not sheets:
        raise file.create_input_error(
            None, f"there is no sheet '{sheet_name}'", suggest_name(sheet_name, workbook.sheetnames)
        )
    headers = {}
    for sheet in sheets:
        first_rows = (list(map(format_cell_value, row)) for row in islice(sheet.iter_rows(), _MAX_HEADER_SEARCH_ROWS))
        if scores := [
            (score_header(cells), -line) for line, cells in enumerate(first_rows, 1) if any(map(str.strip, cells))
        ]:
            headers[sheet] = max(scores)
    if not headers:
        raise file.create_input_error(1, "the workbook has no rows", "Add a header, and rows under it.")
    best_score = max(score for score, _ in headers.values())
    best_sheets = [sheet for sheet, (score, _) in headers.items() if score == best_score]
    if len(best_sheets) > 1:
        titles = " and ".join(f"'{sheet.title}'" for sheet in best_sheets[:5])
        hint = "Select one: set `sheet: NAME` on the scenario, or pass --sheet NAME for a log."
        raise file.create_input_error(None, f"the sheets {titles} match the columns equally well", hint)
    return best_sheets[0], -headers[best_sheets[0]][1]


def _iter_records(file: TextFile, values: Any, formulas: Any, header_line: int) -> Iterator[Record]:
    column_indexes: list[int] = []
    # Formula rows are read on demand, only for an empty cell that may be a formula without a saved result.
    formula_rows, formula_line = enumerate(formulas.iter_rows(), 1), 0
    formula_cells: tuple[Any, ...] = ()
    for line, row in enumerate(values.iter_rows(min_row=header_line), header_line):
        if line > MAX_ROWS:  # The library would generate every row up to a corrupt row number.
            raise file.create_input_error(None, f"the sheet has more than Excel's {MAX_ROWS:,} rows", "Save it as CSV.")
        column_indexes = column_indexes or [index for index, cell in enumerate(row) if format_cell_value(cell).strip()]
        cells = [row[index] for index in column_indexes if index < len(row)]
        for cell in cells:
            if cell.data_type == "e":
                raise file.create_input_error(line, f"cell {cell.coordinate} contains an error", "Fix its formula.")
            if cell.value is None and cell.data_type != "str" and hasattr(cell, "column"):
                while formula_line < line:
                    formula_line, formula_cells = next(formula_rows)
                if formula_cells[cell.column - 1].data_type == "f":
                    hint = "Open the workbook in a spreadsheet program and save it again."
                    raise file.create_input_error(
                        line, f"the formula in cell {cell.coordinate} has no saved result", hint
                    )
        if any(map(str.strip, texts := list(map(format_cell_value, cells)))):
            yield line, list(chain(texts, [""] * (len(column_indexes) - len(texts))))
