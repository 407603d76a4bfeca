"""Writes a supervisor's counts and events to its job directory, for the daemon to relay."""

import os
import signal
import threading
import time
from collections import deque
from contextlib import suppress
from copy import replace
from typing import Self

from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.trial import TrialResult
from evallanes.workspace.capabilities import Problem
from evallanes.workspace.progress import MAX_EVENTS, Event, EventKind, Snapshot
from evallanes.workspace.worker.jobs import JobDirectory, Progress
lazy from evallanes.execution.run import Run

_POLL_INTERVAL_SECONDS = 0.2
_HEARTBEAT_SECONDS = 5
_MAX_TRIAL_NAME_LENGTH = 1000


class ProgressReporter:
    """Observes a run and polls for stop requests. A background thread writes, so no trial waits for I/O."""

    def __init__(self, job_directory: JobDirectory) -> None:
        self.outcome_counts, self.charged_usd = OutcomeCounts(), 0.0
        self.problems: list[Problem] = []
        self._job_directory = job_directory
        self._run: Run | None = None
        self._events: deque[tuple[int, float, EventKind, str | None]] = deque(maxlen=MAX_EVENTS)
        self._event_count = self._sequence = 0
        self._lock, self._write_lock, self._ended = threading.RLock(), threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._write_periodically, daemon=True)

    def __enter__(self) -> Self:
        self._add_event("started")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self._add_event("ended")
        self._write_progress()

    def on_run_start(self, run: Run) -> None:
        """Start observing `run`."""
        self._run = run
        run.on_start = lambda trial: self._add_event("running", f"{trial.group.suite.name}::{trial.name}")
        self._write_progress()  # Before anything is spent, so that the run can be found after a kill.

    def on_trial_end(self, trial_index: int, result: TrialResult) -> None:
        """Count `result` and add its event."""
        with self._lock:
            self.outcome_counts.add_trial(result)
            self._add_event(result.outcome, f"{result.suite}::{result.name}")

    def on_run_end(self) -> None:
        """Do nothing: `__exit__` writes the last snapshot."""

    def _add_event(self, kind: EventKind, trial: str | None = None) -> None:
        with self._lock:
            self._event_count += 1
            self._events.append((self._event_count, time.time(), kind, trial))

    def _write_periodically(self) -> None:
        written_count, written_at, is_stopping = 0, 0.0, False
        while not self._ended.wait(_POLL_INTERVAL_SECONDS):
            if not is_stopping and self._job_directory.is_stop_requested:
                is_stopping = True
                self._add_event("stopping")
                os.kill(os.getpid(), signal.SIGINT)
            if written_count < self._event_count or time.monotonic() - written_at > _HEARTBEAT_SECONDS:
                written_count, written_at = self._event_count, time.monotonic()
                self._write_progress()

    def _write_progress(self) -> None:
        """Write a snapshot. Errors are ignored, so that they stop neither the run nor its cancellation."""
        with self._write_lock, suppress(OSError, ValueError):
            with self._lock:
                run, outcome_counts, events = self._run, replace(self.outcome_counts), list(self._events)
            self._sequence += 1
            snapshot = Snapshot(
                sequence=self._sequence,
                passed=outcome_counts.passed,
                failed=outcome_counts.failed,
                infra=outcome_counts.infra,
                skipped=outcome_counts.skipped,
                not_applicable=outcome_counts.not_applicable,
                problems=self.problems,
                charged_usd=run.charged_usd if run else self.charged_usd,
                events=[
                    Event(
                        sequence=number,
                        at=at,
                        kind=kind,
                        trial=name and name[:_MAX_TRIAL_NAME_LENGTH].replace("\0", ""),
                    )
                    for number, at, kind, name in events
                ],
            )
            self._job_directory.write_message(
                Progress(snapshot=snapshot, run=run.summary.number if run else None), durably=False
            )
