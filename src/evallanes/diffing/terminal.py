"""Renders a diff for the terminal."""

from collections.abc import Iterator

from evallanes.common.text import escape_control_characters, format_count, format_truncated_list
from evallanes.diffing.view_model import DiffViewModel, Row, TotalChange

_LABEL_WIDTH = 9
_MAX_NAMES = 6
_MARKERS = {"added": "+", "removed": "-"}
_ESCAPE_CODES = {"added": "32", "removed": "31", "heading": "1", "note": "2"}
_BRACKETS = {"added": "{{+{}+}}", "removed": "[-{}-]"}
"""As in `git diff --word-diff`."""


class TerminalRenderer:
    """Renders `view_model`, with at most `limit` entries in each list. `color` enables escape codes."""

    def __init__(self, view_model: DiffViewModel, limit: int, *, color: bool) -> None:
        self._view_model = view_model
        self._limit = limit
        self._color = color

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines of the whole diff."""
        view_model, diff = self._view_model, self._view_model.diff
        yield self._apply_style(f"Recordings at {diff.ref} ({diff.commit[:7]}) against the working tree", "note")
        for change in diff.prompt_changes[: self._limit]:
            row = view_model.build_prompt_row(change)
            title = " ".join(filter(None, (row.label.capitalize(), row.name, row.action)))
            yield from ("", self._format_heading(title, format_count(change.scenario_count, "scenario")))
            yield from self._format_words(row, "  ", "  ") if row.words else ()
        yield from self._format_omitted(len(diff.prompt_changes) - self._limit, "prompt change")
        for group in diff.groups[: self._limit]:
            yield from (
                "",
                self._format_heading(group.title[:1].upper() + group.title[1:], view_model.format_group_size(group)),
            )
            variants, omitted_count = view_model.build_variants(group, self._limit)
            for variant in variants:
                yield f"  {self._apply_style(format_truncated_list(variant.names, _MAX_NAMES))}"
                for row in variant.rows:
                    yield from self._format_row(row)
                if variant.total_changes:
                    yield f"      {self._apply_style(_format_total_changes(variant.total_changes), 'note')}"
            yield from self._format_omitted(omitted_count, "trial")
        yield from self._format_omitted(len(diff.groups) - self._limit, "group")
        for title, keys in (("Added", diff.added), ("Removed", diff.removed)):
            if keys:
                names = [view_model.format_trial(key) for key in keys[: self._limit]]
                yield from ("", self._format_heading(title, format_count(len(keys), "recording")))
                yield f"  {self._apply_style(format_truncated_list(names, self._limit, len(keys)))}"
        if diff.unreadable:
            yield from ("", self._format_heading("Not compared", format_count(len(diff.unreadable), "recording")))
            for item in diff.unreadable[: self._limit]:
                fix = f" at {diff.ref}." if item.side == "old" else ". Restore it, or run `evallanes run --record`."
                yield f"  {self._apply_style(item.message + fix)}"
            yield from self._format_omitted(len(diff.unreadable) - self._limit, "recording")
        yield ""
        if diff.unchanged_count:
            yield self._format_heading("Unchanged", format_count(diff.unchanged_count, "scenario"))
        if total_changes := [total for total in view_model.total_changes if total.old != total.new]:
            yield f"In total: {_format_total_changes(total_changes)}"
        yield self._apply_style(view_model.headline, "heading")

    def _apply_style(self, text: str, style: str = "") -> str:
        text = escape_control_characters(text.expandtabs(4))
        return f"\x1b[{_ESCAPE_CODES[style]}m{text}\x1b[0m" if self._color and style in _ESCAPE_CODES else text

    def _format_heading(self, title: str, count: str) -> str:
        return f"{self._apply_style(title, 'heading')}: {count}"

    def _format_omitted(self, count: int, noun: str) -> Iterator[str]:
        if count > 0:
            yield self._apply_style(f"  {format_count(count, f'more {noun}')}: raise --limit, or use --case.", "note")

    def _format_row(self, row: Row) -> Iterator[str]:
        label = f"{_MARKERS.get(row.action, '~')} {row.label:<{_LABEL_WIDTH}}"
        prefix = f"    {self._apply_style(label, row.action)} {self._apply_style(row.name)}{row.name and ' '}"
        return self._format_words(row, prefix, " " * (len(label) + 5))

    def _format_words(self, row: Row, prefix: str, indent: str) -> Iterator[str]:
        lines = [prefix]
        for index, segment in enumerate(row.words):
            text = segment.text
            if not row.is_text:
                lines[-1] += " → " if index else ""
            elif segment.operation != "equal":
                # Without color, and around whitespace, only brackets show an edit. Color needs a separator.
                has_brackets = not self._color or text.isspace()
                text = _BRACKETS[segment.operation].format(text) if has_brackets else text
                lines[-1] += " " if self._color and index and row.words[index - 1].operation == "removed" else ""
            first, *rest = (self._apply_style(line, segment.operation) for line in text.split("\n"))
            lines[-1] += first
            lines += (indent + line for line in rest)
        yield from "\n".join(map(str.rstrip, lines)).rstrip("\n").split("\n")
        for line in row.note.splitlines():
            yield indent + self._apply_style(line, "note")


def _format_total_changes(total_changes: list[TotalChange]) -> str:
    return ", ".join(
        f"{label} {old} → {new}" + (f" ({change})" if change and label in ("tokens", "cost") else "")
        for label, old, new, change in total_changes
    )
