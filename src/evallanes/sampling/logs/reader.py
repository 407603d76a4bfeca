"""Streams the interactions in a set of log files."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, InvalidSettingError, SourceLocation
from evallanes.config.criteria import DateOrder, LogField
from evallanes.gateway.protocols.types import MALFORMED_ERRORS
from evallanes.parsing.tables import get_file_format, read_rows
from evallanes.parsing.text_file import TextFile
from evallanes.results.sampling import LogCounts
from evallanes.sampling.logs.field_aliases import COLUMNS
from evallanes.sampling.logs.interaction import Interaction
from evallanes.sampling.logs.otlp import EXPORT_KEYS, SpanAssembler
from evallanes.sampling.logs.records import (
    Fields,
    extract_fields,
    is_request_only,
    parse_interaction,
    select_named_values,
)
from evallanes.sampling.logs.span_rows import is_span_row

_TABLE_FORMATS = ("csv", "tsv", "xlsx", "xlsm", "xls", "yaml", "yml")
_MAX_DIAGNOSTICS = 10
_MAX_PENDING_REQUESTS = 20_000
_DOCUMENT_START = re.compile(r"\s*(\[\s*[{\]]|\{(.*[\[{,])?[ \t]*\n\s*[^\s{]|\{.*\[[ \t]*\n)")
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
"""NaN is how pandas writes a missing value."""
_RECORD_LIST_KEYS = ("data", "items", "records", "rows", "logs", "results", "interactions")


class LogReader:
    """Reads log files. `fields` overrides field paths, `dates` sets the date order and `sheet` the XLSX sheet."""

    def __init__(
        self,
        fields: Mapping[LogField, str],
        dates: DateOrder | None,
        sheet: str | None,
        *,
        skips_bad_lines: bool,
        collects_context: bool = False,
    ) -> None:
        self.counts = LogCounts()
        self._field_paths, self._dates, self._skips_bad_lines = fields, dates, skips_bad_lines
        self._sheet = sheet
        self._diagnostics = DiagnosticCollector()
        self._spans = SpanAssembler(collects_context=collects_context)
        self._pending_requests: dict[str, tuple[Fields, str, int]] = {}
        self._unmatched_fields = set(fields) - {"error"}  # A log may contain no errors.

    def read_interactions(self, files: Sequence[TextFile]) -> Iterator[Interaction]:
        """Yield the interactions in `files`, and update `counts`. Raises `InputError` for invalid records."""
        self.counts.files = [file.name for file in files]
        for fields, file, line in self._iter_fields(files):
            try:
                interaction = parse_interaction(fields, file, line, self._dates)
            except InvalidSettingError as error:
                self.counts.bad_interactions += 1
                self._report_invalid_line(error.to_diagnostic(SourceLocation(file, line)))
            except RecursionError:
                self._report_invalid_line(_build_nesting_diagnostic(file, line))
            else:
                if interaction is None:
                    self.counts.other_records += 1
                else:
                    self.counts.interactions += 1
                    self.counts.undated += interaction.time is None
                    yield interaction
        self.counts.other_records += self._spans.skipped_count
        for field in sorted(self._unmatched_fields):
            message = f"no record has '{self._field_paths[field]}', which is named as the {field}"
            self._diagnostics.add(
                SourceLocation(files[0].name), message, "Write its key, with dots between nested ones."
            )
        self._diagnostics.raise_if_any()

    def _iter_fields(self, files: Sequence[TextFile]) -> Iterator[tuple[Fields, str, int]]:
        for file in files:
            for line, record in (
                self._read_table(file) if get_file_format(file) in _TABLE_FORMATS else self._read_json(file)
            ):
                if not isinstance(record, dict):
                    self._report_invalid_line(
                        Diagnostic(SourceLocation(file.name, line), "this is not an object", "Log one object per line.")
                    )
                elif EXPORT_KEYS.isdisjoint(record) and not is_span_row(record):
                    yield from self._pair_with_request(record, file.name, line)
                else:
                    for call in self._extract_calls(record, file.name, line):
                        yield self._extract_fields(call), file.name, line
        yield from self._pending_requests.values()
        for name, line, record in self._spans.iter_deferred_records():
            yield self._extract_fields(record), name, line

    def _extract_fields(self, record: dict[str, Any]) -> Fields:
        fields = extract_fields(record, self._field_paths)
        if self._unmatched_fields:
            self._unmatched_fields.difference_update(fields)
        return fields

    def _pair_with_request(self, record: dict[str, Any], file: str, line: int) -> Iterator[tuple[Fields, str, int]]:
        """Buffer a request that is logged separately until the response with its id is read."""
        try:
            fields = self._extract_fields(record)
        except RecursionError:
            self._report_invalid_line(_build_nesting_diagnostic(file, line))
            return
        request_id = str(fields.get("id") or "")
        if request_id and is_request_only(fields):
            if request_id in self._pending_requests or len(self._pending_requests) >= _MAX_PENDING_REQUESTS:
                yield self._pending_requests.pop(
                    request_id if request_id in self._pending_requests else next(iter(self._pending_requests))
                )
            self._pending_requests[request_id] = fields, file, line
        elif request_id in self._pending_requests and "prompt" not in fields:
            request = self._pending_requests.pop(request_id)[0]
            merged_record = {"record": record | request["record"]}
            yield {"served_by": fields.get("model")} | fields | request | merged_record, file, line
        else:
            yield fields, file, line

    def _read_table(self, file: TextFile) -> Iterator[tuple[int, Any]]:
        diagnostics = DiagnosticCollector()
        for row in read_rows(file, [*COLUMNS, *self._field_paths.values()], diagnostics, self._sheet):
            while diagnostics.items:
                self._report_invalid_line(diagnostics.items.pop(0))
            yield row
        for diagnostic in diagnostics.items:
            self._report_invalid_line(diagnostic)

    def _read_json(self, file: TextFile) -> Iterator[tuple[int, Any]]:
        """Detect the format from the content: the OpenTelemetry Collector writes JSON Lines to `.json` files."""
        is_document = _DOCUMENT_START.match(file.read_prefix())
        for line, value in self._read_json_document(file) if is_document else self._read_json_lines(file):
            if isinstance(value, dict) and len(value) < 6:
                value = next((value[key] for key in _RECORD_LIST_KEYS if isinstance(value.get(key), list)), value)
            for record in value if isinstance(value, list) else (value,):
                spans = record.get("spans") if isinstance(record, dict) else None
                if isinstance(spans, list) and any(map(is_span_row, spans)):  # A trace from Phoenix.
                    yield from ((line, span) for span in spans)
                else:
                    yield line, record

    def _read_json_document(self, file: TextFile) -> Iterator[tuple[int, Any]]:
        """Parse indented JSON: consecutive objects, or a list of them."""
        text, decode = file.read_text(), _DECODER.raw_decode
        line, counted_offset, offset = 1, 0, 0
        while offset < len(text):
            if text[offset] in "[], \t\r\n":
                offset += 1
                continue
            line, counted_offset = line + text.count("\n", counted_offset, offset), offset
            try:
                value, offset = decode(text, offset)
            except RecursionError:
                raise file.create_nesting_error(line) from None
            except ValueError as error:
                raise file.create_input_error(
                    getattr(error, "lineno", line), "not valid JSON", "Fix the syntax on this line."
                ) from None
            yield line, value

    def _read_json_lines(self, file: TextFile) -> Iterator[tuple[int, Any]]:
        decode = _DECODER.decode
        for line, text in enumerate(file.iter_lines(), 1):
            try:
                value = decode(text.lstrip("\ufeff"))
            except RecursionError:
                self._report_invalid_line(_build_nesting_diagnostic(file.name, line))
            except ValueError:
                if text.isspace():
                    continue
                if line > 1 and text[0] == "{" and text[-1] != "\n":
                    self.counts.bad_lines += 1  # The log is still being written.
                else:
                    hint = "Write one JSON object on each line, or add --skip-bad-lines."
                    self._report_invalid_line(Diagnostic(SourceLocation(file.name, line), "not valid JSON", hint))
            else:
                yield line, value

    def _extract_calls(self, export: dict[str, Any], file: str, line: int) -> list[dict[str, Any]]:
        try:
            if EXPORT_KEYS.isdisjoint(export):
                return self._spans.add_row(export, select_named_values(export, self._field_paths), file, line)
            return self._spans.add_export(export, file, line)
        except (*MALFORMED_ERRORS, OverflowError, RecursionError):
            self._report_invalid_line(
                Diagnostic(SourceLocation(file, line), "this is not a valid OTLP export", "Export it as OTLP JSON.")
            )
            return []

    def _report_invalid_line(self, diagnostic: Diagnostic) -> None:
        self.counts.bad_lines += 1
        if not self._skips_bad_lines:
            self._diagnostics.items.append(diagnostic)
            if len(self._diagnostics.items) >= _MAX_DIAGNOSTICS:
                raise InputError(*self._diagnostics.items)


def _build_nesting_diagnostic(file: str, line: int) -> Diagnostic:
    return Diagnostic(SourceLocation(file, line), "this is nested too deeply", "Flatten it, or add --skip-bad-lines.")
