"""Shows a run's progress: a bar on a terminal, or a periodic line in a log."""

import os
import time
from typing import TextIO
lazy import asyncio

lazy from rich import progress as rich_progress
lazy from rich.console import Console

lazy from evallanes.execution.run import Run
lazy from evallanes.reporting import formatting
lazy from evallanes.results.trial import TrialResult

_BAR_INTERVAL_SECONDS = 0.2
_LOG_INTERVAL_SECONDS = 15


def should_use_color(stream: TextIO) -> bool:
    """Return whether `stream` is a terminal that allows color."""
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class TerminalProgress:
    """The run observer that prints progress to a stream."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._has_bar = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._bar: rich_progress.Progress | None = None
        self._finished_count = self._passed_count = 0

    def on_run_start(self, run: Run) -> None:
        self._run = run
        self._start_time = time.monotonic()
        self._finished_count = self._resumed_count = run.finished_count
        self._passed_count = sum(result.outcome == "pass" for result in run.results.values())
        self._print_header()
        self._schedule_draw()

    def _print_header(self) -> None:
        print(self._format_header(), *self._run.initial_notices, sep="\n", file=self._stream, flush=True)

    def _format_header(self) -> str:
        return formatting.format_run_header(self._run.summary, self._resumed_count if self._run.is_resumed else None)

    def on_trial_end(self, trial_index: int, result: TrialResult) -> None:
        self._finished_count += 1
        self._passed_count += result.outcome == "pass"

    def on_run_end(self) -> None:
        self._timer.cancel()
        if self._bar:
            self._bar.stop()

    def _schedule_draw(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(
            _BAR_INTERVAL_SECONDS if self._has_bar else _LOG_INTERVAL_SECONDS, self._draw_progress
        )

    def _draw_progress(self) -> None:
        if self._has_bar:
            self._bar = self._bar or self._start_bar()
            self._bar.update(
                self._bar.task_ids[0], completed=self._finished_count, description=self._format_status(), refresh=True
            )
        else:
            print(self._format_status(), file=self._stream, flush=True)
        self._schedule_draw()

    def _format_status(self) -> str:
        summary = self._run.summary
        segments = [f"{self._finished_count:,}/{summary.planned:,} done", f"{self._passed_count:,} passed"]
        if summary.lane.is_live:
            segments.append(
                f"{formatting.format_usd(self._run.charged_usd)} of {formatting.format_usd(summary.cap_usd)}"
            )
        if new_count := self._finished_count - self._resumed_count:
            seconds_per_trial = (time.monotonic() - self._start_time) / new_count
            minutes, seconds = divmod(round(seconds_per_trial * (summary.planned - self._finished_count)), 60)
            segments.append(f"{minutes}:{seconds:02} left")
        return ", ".join(segments)

    def _start_bar(self) -> rich_progress.Progress:
        columns = rich_progress.BarColumn(24), rich_progress.TextColumn("{task.description}", markup=False)
        bar = rich_progress.Progress(
            *columns, console=Console(file=self._stream), auto_refresh=False, transient=True, redirect_stdout=False
        )
        bar.add_task("", total=self._run.summary.planned)
        bar.start()
        return bar
