"""Formats the findings of an import."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from evallanes.common.errors import SourceLocation
from evallanes.common.text import escape_control_characters
from evallanes.promptfoo.findings import Finding, FindingKind

_HEADINGS = {FindingKind.UNTRANSLATED: "Not imported:", FindingKind.DIFFERENCE: "Imported with a difference:"}


def format_findings(findings: Iterable[Finding], max_locations: int | None = None) -> Iterator[str]:
    """Yield a line for each of `findings`, by kind. A repeated one is listed at its first `max_locations` locations."""
    groups: dict[FindingKind, dict[tuple[str, str], list[SourceLocation]]] = defaultdict(lambda: defaultdict(list))
    for finding in sorted(findings, key=lambda finding: (finding.location.file, finding.location.line or 0)):
        groups[finding.kind][finding.message, finding.hint].append(finding.location)
    for kind in (kind for kind in _HEADINGS if kind in groups):
        yield from ("", _HEADINGS[kind])
        for (message, hint), locations in groups[kind].items():
            shown_locations = locations[:max_locations]
            yield from (escape_control_characters(f"  {location}: {message}. {hint}") for location in shown_locations)
            if omitted_count := len(locations) - len(shown_locations):
                yield f"  ... and the same at {omitted_count:,} more locations."
