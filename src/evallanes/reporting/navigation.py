"""Links from the latest run to the report's earlier runs, experiments and sampling evaluations."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evallanes.reporting.history import HistoryRow, HistoryTable

NAVIGATION_PLACEHOLDER = "<!--elsewhere-->"
"""Marks where the navigation links go in a run page. A page without links can be moved to another directory.

Existing reports contain this value, so it must not change.
"""


@dataclass(frozen=True, slots=True)
class RecordPages:
    """The rendered pages of one experiment or sampling evaluation."""

    number: int
    started_at: str
    label: str
    """PASS, FAIL, or INFRA for no verdict."""
    headline: str
    files: Mapping[str, str]
    """Each file's text by its path in the record's directory. Includes index.html."""


@dataclass(frozen=True, slots=True)
class RecordLink:
    """A link to an experiment or sampling evaluation. The fields are keys in manifest.json."""

    path: str
    title: str
    number: int
    started_at: str
    label: str
    headline: str


@dataclass(slots=True)
class ReportNavigation:
    """Everything that the history page and the navigation links list."""

    history: HistoryTable
    experiments: list[RecordLink] = field(default_factory=list)
    """Newest first, like `samplings`."""
    samplings: list[RecordLink] = field(default_factory=list)
    permanent_path: str | None = None
    """The latest run's page under runs/, which later runs do not replace."""
    last_full_run: HistoryRow | None = None
    """Set only if the latest run is a subset."""
