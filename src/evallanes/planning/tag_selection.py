"""Selects cases by their tags."""

from collections.abc import Collection, Sequence

from evallanes.common.errors import DiagnosticCollector, SourceLocation, suggest_name
from evallanes.loading.suite import LoadedSuite


class TagSelector:
    """Matches the cases that have any plain tag in `entries` and none that starts with "!"."""

    def __init__(self, entries: Sequence[str]) -> None:
        names = [name.strip() for entry in entries for name in entry.split(",")]
        self._included = {name for name in names if not name.startswith("!")}
        self._excluded = {name[1:].strip() for name in names if name.startswith("!")}

    def matches(self, tags: Collection[str]) -> bool:
        """Return whether a case with `tags` is selected."""
        return self._excluded.isdisjoint(tags) and not (self._included and self._included.isdisjoint(tags))

    def report_unknown_tags(
        self, suites: Sequence[LoadedSuite], location: SourceLocation, diagnostics: DiagnosticCollector
    ) -> None:
        """Report at `location` each selected or excluded tag that no case of `suites` has."""
        scenarios = [scenario for suite in suites for scenario in suite.scenarios]
        known_tags = {tag for scenario in scenarios for marks in scenario.list_marks() for tag in marks.tags}
        for name in sorted((self._included | self._excluded) - known_tags):
            hint = suggest_name(name, sorted(known_tags)) if known_tags else "Add `tags` to a scenario."
            diagnostics.add(location, f"no scenario or row has the tag '{name}'", hint)
