"""Reads promptfoo tests from YAML, JSON, JSONL and CSV files."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from evallanes.common.errors import SourceLocation
from evallanes.parsing.text_file import MAX_LINE_CHARACTERS, TextFile
from evallanes.parsing.yaml_loader import Node, create_node
from evallanes.promptfoo.assertions.csv_cells import parse_expected_cell
from evallanes.promptfoo.context import DATA_SUFFIXES, ImportContext
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.values import list_one_or_more

_THRESHOLD_COLUMN = re.compile(r"__config:__expected(\d{0,3}):threshold")


def read_case_file(path: Path, location: SourceLocation, context: ImportContext) -> list[Node]:
    """Return the tests in the file at `path`, which the config names at `location`."""
    file, suffix = context.project.get_text_file(path), path.suffix.lower()
    if suffix == ".csv":
        return list(_iter_csv_cases(file))
    if suffix == ".jsonl":
        return list(_iter_jsonl_cases(file))
    if suffix in DATA_SUFFIXES:
        return list_one_or_more(context.documents.load_dereferenced(path))
    message = f"tests cannot be read from a {suffix[:20] or 'plain'} file"
    raise UntranslatableError(location, message, "Save them as CSV, JSONL or YAML, and import again.")


def _iter_jsonl_cases(file: TextFile) -> Iterator[Node]:
    for number, line in enumerate(file.iter_lines(), 1):
        if line.strip():
            try:
                yield create_node(json.loads(line), SourceLocation(file.name, number))
            except ValueError, RecursionError:
                raise file.create_input_error(number, "this is not valid JSON", "Write one object per line.") from None


def _iter_csv_cases(file: TextFile) -> Iterator[Node]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    reader = csv.reader(io.StringIO(file.read_text()), strict=False)
    try:
        header = [name.strip() for name in next(reader, [])]
        line = reader.line_num + 1
        for cells in reader:
            if cells and len(cells) != len(header):
                message = f"this row has {len(cells)} cells, but the header has {len(header)}"
                raise file.create_input_error(
                    line, message, "Separate cells with commas, and quote those that contain one."
                )
            if cells:
                yield create_node(_build_case(dict(zip(header, cells, strict=True))), SourceLocation(file.name, line))
            line = reader.line_num + 1
    except csv.Error:
        raise file.create_input_error(reader.line_num, "this is not valid CSV", "Close its quotes.") from None


def _build_case(row: dict[str, str]) -> dict[str, Any]:
    case: dict[str, Any] = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    thresholds = {}
    for name, cell in row.items():
        key = name.removeprefix("__")
        if key == name:
            case["vars"][name] = cell
        elif not cell.strip():
            continue
        elif key.startswith("expected"):
            case["assert"].append(parse_expected_cell(cell.strip()))
        elif key in ("prefix", "suffix"):
            case["options"][key] = cell
        elif key in ("description", "providerOutput", "metric"):
            case[key] = cell
        elif key.startswith("metadata:"):
            items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell)]
            case["metadata"][key.partition(":")[2].removesuffix("[]")] = items if key.endswith("[]") else cell
        elif (match := _THRESHOLD_COLUMN.fullmatch(name)) or key == "threshold":
            with suppress(ValueError):
                thresholds[int(match[1] or 1) - 1 if match else None] = float(cell)
        else:
            case["vars"][name] = cell
    metric = case.pop("metric", None)
    for index, assertion in enumerate(case["assert"]):
        assertion |= {"metric": metric} if metric else {}
        assertion |= {"threshold": thresholds[index]} if index in thresholds else {}
    return case | ({"threshold": thresholds[None]} if None in thresholds else {})
