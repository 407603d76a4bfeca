"""A model's errors and latency over a time window, counted per minute so that memory is independent of log size."""

from dataclasses import dataclass

from evallanes.sampling.logs.interaction import Interaction


@dataclass(slots=True)
class CallCounts:
    """The totals of a period. `timed` successful calls have a latency, and `seconds` is their sum."""

    calls: int = 0
    errors: int = 0
    timed: int = 0
    seconds: float = 0.0


class WindowMetrics:
    """One model's call counts per minute, for a window of `hours`."""

    def __init__(self, hours: int) -> None:
        self.has_error_status = False
        """Whether any record has a success or error field. Without one, the error rate is unknown, not 0."""
        self._window_minutes = hours * 60
        self._counts_by_minute: dict[int, CallCounts] = {}

    def add_interaction(self, timestamp: float, interaction: Interaction) -> None:
        """Count `interaction` in the minute of `timestamp`."""
        if (counts := self._counts_by_minute.get(minute := int(timestamp // 60))) is None:
            if len(self._counts_by_minute) > 2 * self._window_minutes:
                self._counts_by_minute = self._select_window(max(self._counts_by_minute))
            counts = self._counts_by_minute[minute] = CallCounts()
        counts.calls += 1
        self.has_error_status = self.has_error_status or interaction.failed is not None
        if interaction.failed:
            counts.errors += 1
        elif interaction.seconds is not None:
            counts.timed += 1
            counts.seconds += interaction.seconds

    def sum_window(self, end_timestamp: float) -> CallCounts:
        """Return the totals of the window that ends at `end_timestamp`."""
        minutes = self._select_window(int(end_timestamp // 60)).values()
        return CallCounts(*(sum(getattr(counts, name) for counts in minutes) for name in CallCounts.__slots__))

    def _select_window(self, last_minute: int) -> dict[int, CallCounts]:
        return {
            minute: counts
            for minute, counts in self._counts_by_minute.items()
            if minute > last_minute - self._window_minutes
        }
