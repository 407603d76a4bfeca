"""Selects candidates and cases by name or glob."""

from collections.abc import Sequence
from fnmatch import fnmatchcase


class Selector:
    """Matches names against `entries`, and tracks the patterns that matched nothing.

    With no entries, all names match.
    """

    def __init__(self, entries: Sequence[str], *, globs: bool) -> None:
        # An entry is either a comma-separated list or one name that contains a comma.
        self._patterns_by_entry = {
            entry: [pattern.strip() for pattern in entry.split(",") if pattern.strip()] or [entry] for entry in entries
        }
        self._patterns = {
            *self._patterns_by_entry,
            *(pattern for patterns in self._patterns_by_entry.values() for pattern in patterns),
        }
        self._globs = [pattern for pattern in self._patterns if globs and not set("*?[").isdisjoint(pattern)]
        self._matched: set[str] = set()

    def matches(self, *names: str) -> bool:
        """Return whether any of `names` is selected."""
        matched_patterns = self._patterns.intersection(names)
        matched_patterns.update(glob for glob in self._globs if any(fnmatchcase(name, glob) for name in names))
        self._matched |= matched_patterns
        return bool(matched_patterns) or not self._patterns

    def matches_case(self, suite: str, scenario: str, row: str | None = None) -> bool:
        """Return whether `scenario` of `suite`, or its `row`, is selected under any of its accepted names."""
        names = [scenario, f"{suite}::{scenario}", f"{suite}/{scenario}"]
        if row is not None:
            names += [f"{name}/{row}" for name in names]
        return self.matches(*names)

    def select_rows(self, suite: str, scenario: str, names: Sequence[str] | None) -> Sequence[int]:
        """Return the indexes of the selected rows in `names`.

        Without a dataset, `names` is None and the only row is 0.
        """
        if names is None:
            return range(1 if self.matches_case(suite, scenario) else 0)
        if not self._patterns:
            return range(len(names))
        return [index for index, name in enumerate(names) if self.matches_case(suite, scenario, name)]

    def get_unmatched_patterns(self) -> list[str]:
        """Return the patterns that have not matched any name so far."""
        unmatched_entries = (
            patterns for entry, patterns in self._patterns_by_entry.items() if entry not in self._matched
        )
        return [pattern for patterns in unmatched_entries for pattern in patterns if pattern not in self._matched]
