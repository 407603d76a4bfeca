"""Serves a stored run's report: the static report's files, built on first request and cached as a zip archive."""

import io
import mimetypes
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from zipfile import ZIP_DEFLATED, ZipFile

from fastapi import Response
from sqlalchemy import Engine

from evallanes.reporting.html.renderer import Renderer
from evallanes.reporting.output.writer import iter_report_files
from evallanes.reporting.sampling.page import render_sampling_pages
from evallanes.results.run import Results
from evallanes.stats.run_comparison import compare_runs, find_comparable_run
from evallanes.workspace import history
from evallanes.workspace.history import HistoryRecord, StoredRun
from evallanes.workspace.requests import RequestRejectedError, SamplingRequest
from evallanes.workspace.status import find_evaluation
from evallanes.workspace.web.criterion_names import rename_criteria

ARCHIVE_CACHE_SIZE = 8
# Charts use inline styles. A report has no form and makes no requests from scripts.
_REPORT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self' 'unsafe-inline'; script-src 'self'; img-src 'self' data:; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)
_PAGE_HEADER_TAG = b'<header class="bar">'


class ReportStore:
    """Reads runs from the database of `engine`, and caches their private reports."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._build_lock = threading.Lock()
        self._get_cached_report = lru_cache(ARCHIVE_CACHE_SIZE)(self._build_report_with_changes)

    def get_run(self, number: int) -> StoredRun:
        """Return run `number`. Raises `RequestRejectedError` if it does not exist."""
        with self._engine.connect() as connection:
            if run := history.find_run(connection, number):
                return run
        raise RequestRejectedError("not_found", "There is no run with that number.")

    def load_record(self, number: int) -> HistoryRecord:
        """Return the full record of run `number`."""
        run = self.get_run(number)
        with self._engine.connect() as connection:
            return history.load_run_record(connection, run)

    def build_snapshot(self, number: int) -> bytes:
        """Return the report of run `number` as a zip archive, without any data from other runs."""
        if isinstance(record := self.load_record(number), Results):
            record.run.trend = None
            record.run.regraded_from = record.run.regraded_from and 0
        return build_archive(record)

    def open_private_report(self, number: int) -> ZipFile:
        """Return the report of run `number`, including its changes since its baseline."""
        with self._build_lock:
            return self._get_cached_report(number)

    def _build_report_with_changes(self, number: int) -> ZipFile:
        record, previous = self.load_record(number), self.get_run(number).previous
        if (
            previous
            and isinstance(record, Results)
            and isinstance(previous_record := self.load_record(previous), Results)
            and find_comparable_run(record.run, [previous_record.run])
        ):
            record.changes = compare_runs(record, previous_record)
        if not isinstance(record, Results) and (evaluation_id := self.get_run(number).evaluation_id):
            with self._engine.connect() as connection:
                request = find_evaluation(connection, evaluation_id).request
            rename_criteria(record, request.criteria if isinstance(request, SamplingRequest) else ())
        return read_archive(build_archive(record, "Report"))


def build_archive(record: HistoryRecord, title: str | None = None) -> bytes:
    """Render the report of `record` with the site `title`, and return it as a zip archive."""
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as zip_file:
        for name, chunks in _iter_report_files(record, title):
            zip_file.writestr(name, b"".join(chunks))
    return buffer.getvalue()


def read_archive(data: bytes) -> ZipFile:
    """Open the zip archive `data`."""
    return ZipFile(io.BytesIO(data))


def _iter_report_files(record: HistoryRecord, title: str | None) -> Iterator[tuple[str, Iterable[bytes]]]:
    if isinstance(record, Results):
        yield from iter_report_files(record, title)
    else:
        renderer = _RootRenderer(title=title)
        texts = (*render_sampling_pages(record, renderer).files.items(), *renderer.iter_assets())
        yield from ((name, [text.encode()]) for name, text in texts)


class _RootRenderer(Renderer):
    """Renders a sampling's page at the root. In a static report, it is two directories deep."""

    def render(self, name: str, /, **values: object) -> str:
        return super().render(name, **values | {"root": ""})


def serve_report_file(report: ZipFile, name: str, navigation_bar: bytes = b"") -> Response:
    """Return file `name` from `report`. In an HTML page, `navigation_bar` is inserted above the header."""
    name = name or "index.html"
    try:
        content = report.read(name)
    except KeyError:
        raise RequestRejectedError("not_found", "This report has no such page.") from None
    if name.endswith(".html"):
        content = content.replace(_PAGE_HEADER_TAG, navigation_bar + _PAGE_HEADER_TAG, 1)
    media_type = mimetypes.guess_type(name)[0] or "text/plain"
    return Response(content, media_type=media_type, headers={"Content-Security-Policy": _REPORT_SECURITY_POLICY})
