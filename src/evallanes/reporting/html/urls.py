"""Assigns a page and URL to each scenario and attempt. No URL depends on an outcome, so links survive a new run."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from math import ceil

from msgspec import Struct

from evallanes.reporting.grid import GridRow
from evallanes.results.trial import TrialResult

MAX_ATTEMPT_PAGES = 1000
MAX_SCENARIO_PAGES = 100
"""In a large run with more scenarios than this, small scenarios share pages."""
ATTEMPTS_PER_PAGE = 500
_MAX_FULL_PAGES = 400


class AttemptListPage(Struct, eq=False):
    """A page that lists some or all attempts of one scenario, or the attempts of several scenarios."""

    path: str
    scenarios: list[tuple[GridRow, list[TrialResult]]] = []
    is_shared: bool = False

    @property
    def trials(self) -> list[TrialResult]:
        """All trials on the page."""
        return [trial for _, trials in self.scenarios for trial in trials]

    @property
    def failure_counts_text(self) -> str:
        """Such as "3 FAIL", shown in the page index."""
        counts = Counter([trial.label for trial in self.trials if trial.outcome != "pass" or trial.gate_status])
        return ", ".join(f"{counts[label]:,} {label}" for label in ("FAIL", "XPASS", "INFRA") if counts[label])


class ReportUrls:
    """The URLs of a run's pages, relative to the report root."""

    def __init__(self, rows: list[GridRow], linked_trials: Iterable[TrialResult]) -> None:
        """Paginate the trials of `rows`. Each of `linked_trials` gets an attempt page, even in a large run."""
        total = sum(len(row.trials) for row in rows)
        self.is_large = total > MAX_ATTEMPT_PAGES
        trials_with_pages = linked_trials if self.is_large else (trial for row in rows for trial in row.trials)
        self.attempt_pages = {
            id(trial): (f"attempts/{_build_trial_slug(trial)}.html", trial) for trial in trials_with_pages
        }
        self.page_series: list[list[AttemptListPage]] = []
        """Each item is a sequence of pages that share a pager."""
        self._page_size = max(ATTEMPTS_PER_PAGE, ceil(total / _MAX_FULL_PAGES))
        self._pages: dict[GridRow, list[AttemptListPage]] = {}
        self._slugs: dict[GridRow, str] = {}
        shared_pages: list[AttemptListPage] = []
        remaining_rows = 0
        for row in rows:
            slug = self._slugs[row] = _build_slug(row.scenario.id, row.scenario.suite, row.scenario.id)
            if self.is_large and len(rows) > MAX_SCENARIO_PAGES and len(row.trials) <= self._page_size // 2:
                if len(row.trials) > remaining_rows:
                    shared_pages.append(AttemptListPage(f"scenarios/{len(shared_pages) + 1}.html", is_shared=True))
                    remaining_rows = self._page_size
                shared_pages[-1].scenarios.append((row, row.trials))
                remaining_rows -= len(row.trials)
                self._pages[row] = shared_pages[-1:]
            else:
                self._pages[row] = self._paginate_scenario(row, slug)
                self.page_series.append(self._pages[row])
        if shared_pages:
            self.page_series.append(shared_pages)

    def get_scenario_url(self, row: GridRow) -> str:
        """Return the URL of the first page of the scenario `row`."""
        page = self._pages[row][0]
        return f"{page.path}#{self.get_scenario_anchor(row)}" if page.is_shared else page.path

    def get_scenario_anchor(self, row: GridRow) -> str:
        """Return the anchor of the scenario `row` on a shared page."""
        return self._slugs[row][-10:]

    def get_row_url(self, row: GridRow, index: int) -> str:
        """Return the URL of the table row for `row.trials[index]`."""
        return f"{self._pages[row][index // self._page_size].path}#{build_attempt_anchor(row.trials[index])}"

    def get_attempt_anchor(self, trial: TrialResult) -> str:
        """Return the id of `trial` in its table and in the trial index."""
        return build_attempt_anchor(trial)

    def get_attempt_url(self, trial: TrialResult) -> str | None:
        """Return the URL of the attempt page of `trial`, or None if it has none."""
        entry = self.attempt_pages.get(id(trial))
        return entry[0] if entry else None

    def _paginate_scenario(self, row: GridRow, slug: str) -> list[AttemptListPage]:
        pages = []
        for number, start in enumerate(range(0, len(row.trials), self._page_size), 1):
            path = f"scenarios/{slug}.html" if number == 1 else f"scenarios/{slug}-{number}.html"
            pages.append(AttemptListPage(path, [(row, row.trials[start : start + self._page_size])]))
        return pages


def build_attempt_anchor(trial: TrialResult) -> str:
    """Return the id of the table row for `trial`."""
    return _compute_digest(trial.suite, trial.scenario, trial.row, trial.candidate, trial.fault, trial.repeat)


def _build_trial_slug(trial: TrialResult) -> str:
    return _build_slug(trial.name, trial.suite, trial.scenario, trial.row, trial.candidate, trial.fault, trial.repeat)


def _build_slug(name: str, *identity: object) -> str:
    """Return a file name from `name` and a digest of `identity`, unique even on a case-insensitive file system."""
    return f"{re.sub('[^a-z0-9]+', '-', name.lower())[:60].strip('-')}-{_compute_digest(*identity)}".lstrip("-")


def _compute_digest(*identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:10]
