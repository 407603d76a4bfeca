"""Exports each attempt's spans to an OTLP collector. An export failure never affects the run."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from evallanes.execution.spans import write_spans
from evallanes.gateway.types import LoggedCall
from evallanes.planning.options import OTLP_VARIABLE
from evallanes.planning.plan import Trial
from evallanes.results.events import Event
from evallanes.results.run import RunSummary
from evallanes.results.trial import TrialResult
from evallanes.version import __version__

MAX_QUEUED_SPANS = 50_000
_TRACES_PATH = "/v1/traces"
_IDLE_TIMEOUT_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 30


class _CountingExporter(OTLPSpanExporter):
    accepted_count = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self.accepted_count += len(spans)
        return result


class RunSpanExporter:
    """Sends the spans of `run` to `endpoint` from a background thread."""

    def __init__(self, endpoint: str, run: RunSummary) -> None:
        # The SDK's log messages quote the endpoint and malformed headers, which may contain credentials.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL + 1)
        self._exporter = _CountingExporter(endpoint.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH)
        resource: dict[str, str | int] = {
            "service.name": "evallanes",
            "service.version": __version__,
            "evallanes.run": run.number,
            "evallanes.lane": run.lane,
            "evallanes.bundle_id": run.bundle_id,
        }
        self._provider = TracerProvider(ALWAYS_ON, Resource.create(resource), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(self._exporter, max_queue_size=MAX_QUEUED_SPANS))
        self._tracer = self._provider.get_tracer("evallanes", __version__)
        self._written_count = 0

    def export_attempt(
        self, trial: Trial, result: TrialResult, events: Sequence[Event], calls: Sequence[LoggedCall]
    ) -> None:
        """Queue the spans of one attempt at `trial`."""
        self._written_count += write_spans(self._tracer, trial, result, events, calls)

    async def close(self) -> list[str]:
        """Flush the queue for as long as the collector accepts spans. Return a notice if any were dropped."""
        # A daemon thread, so that an unresponsive collector does not block the exit.
        shutdown_thread = threading.Thread(target=self._provider.shutdown, daemon=True)
        shutdown_thread.start()
        previous_count, deadline = -1, time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        while (
            shutdown_thread.is_alive()
            and self._exporter.accepted_count > previous_count
            and time.monotonic() < deadline
        ):
            previous_count = self._exporter.accepted_count
            await asyncio.to_thread(shutdown_thread.join, _IDLE_TIMEOUT_SECONDS)
        if dropped_count := self._written_count - self._exporter.accepted_count:
            counts = f"{dropped_count:,} of {self._written_count:,}"
            return [f"{counts} spans did not reach the collector. Check {OTLP_VARIABLE}."]
        return []
