"""What the terminal, the page and the comment show of a diff. Each of them only renders and escapes it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from evallanes.common.text import format_count
from evallanes.diffing.summary import format_headline, format_relative_change, sum_totals
from evallanes.diffing.types import (
    CALL_KINDS,
    BehaviorDiff,
    Change,
    Group,
    PromptChange,
    Segment,
    Totals,
    TrialDiff,
    TrialKey,
    WordDiff,
)
from evallanes.diffing.word_diff import build_replacement, list_edits, shorten_context
from evallanes.recording.storage import IMPORTS_DIRECTORY
from evallanes.reporting.formatting import format_usd

_MAX_SEGMENT_LENGTH = 2000
_MAX_VALUE_LENGTH = 300
_MAX_SEGMENTS = 400
_LABELS = {"mcp": "MCP", "http": "HTTP"}


class Row(NamedTuple):
    """One line of a change: `label`, then `name`, then `words`."""

    label: str
    action: str
    name: str = ""
    words: WordDiff = ()
    is_text: bool = False
    """Whether `words` is a word diff, as opposed to an old and a new value."""
    note: str = ""


class TotalChange(NamedTuple):
    """A total on both sides. `change` is a percentage, or empty."""

    label: str
    old: str
    new: str
    change: str


class Variant(NamedTuple):
    """The trials of a group that have the same edits. `rows` shows the first of them."""

    names: list[str]
    rows: list[Row]
    total_changes: list[TotalChange]


class DiffViewModel:
    """The displayed form of `diff`."""

    def __init__(self, diff: BehaviorDiff) -> None:
        self.diff = diff
        self.headline = format_headline(diff)
        self.total_changes = _build_total_changes(diff.old, diff.new)
        keys = [trial.key for group in diff.groups for trial in group.trials]
        keys += (*diff.added, *diff.removed)
        self._has_several_suites = len({key.suite for key in keys}) > 1

    def format_case(self, key: TrialKey) -> str:
        """Return the name of the scenario or dataset row of `key`."""
        name = "(at import)" if key.scenario == IMPORTS_DIRECTORY else "/".join(filter(None, (key.scenario, key.row)))
        return f"{key.suite}::{name}" if self._has_several_suites else name

    def format_trial(self, key: TrialKey) -> str:
        """Return the name of `key`, with its candidate and repeat."""
        return f"{self.format_case(key)} [{key.candidate}]" + (f" #{key.repeat}" if key.repeat > 1 else "")

    def build_variants(self, group: Group, limit: int) -> tuple[list[Variant], int]:
        """Return the `limit` most common variants of `group`, and the number of trials in the others."""
        trials_by_edits: dict[object, list[TrialDiff]] = defaultdict(list)
        for trial in group.trials:
            trials_by_edits[tuple(map(_get_edit_key, trial.changes))].append(trial)
        variants = [
            Variant(
                [self.format_trial(trial.key) for trial in trials],
                [row for change in trials[0].changes for row in _build_rows(change)],
                _build_variant_total_changes(trials),
            )
            for trials in sorted(trials_by_edits.values(), key=len, reverse=True)[:limit]
        ]
        return variants, len(group.trials) - sum(len(variant.names) for variant in variants)

    @staticmethod
    def build_prompt_row(change: PromptChange) -> Row:
        """Return the row of `change`."""
        is_text = change.part not in ("model", "parameters")
        operations = {segment.operation for segment in change.words}
        action = "added" if operations == {"added"} else "removed" if operations == {"removed"} else "changed"
        variants = " | ".join(_truncate_text(text, 60) for text in change.variants)
        note = variants and f"It differs by scenario. Others have: {variants}"
        return Row(change.part, action, change.name, _shorten_words(change.words), is_text, note)

    @staticmethod
    def format_group_size(group: Group) -> str:
        """Return the number of scenarios in `group`, and of its trials if they are more."""
        scenarios, trials = format_count(group.scenario_count, "scenario"), format_count(len(group.trials), "trial")
        if group.scenario_count == len(group.trials):
            return scenarios
        return f"{scenarios}, {trials}" if group.scenario_count else format_count(len(group.trials), "import")


def _get_edit_key(change: Change) -> object:
    """The key omits what varies by dataset row: unchanged words, and the arguments of an added or removed call."""
    values = () if change.kind in CALL_KINDS else (change.old, change.new)
    edits = tuple(edit[1:] for edit in list_edits(change.words))
    return change.kind, change.action, change.name, values, change.arguments, edits


def _build_rows(change: Change) -> Iterator[Row]:
    label = _LABELS.get(change.kind, change.kind)
    if change.kind in CALL_KINDS:
        for argument in change.arguments:
            name = f"{change.name} {argument.path}:" if argument.path else change.name
            words = _shorten_words(argument.words) or _build_values(argument.old or "(none)", argument.new or "(none)")
            yield Row(label, change.action, name, words, bool(argument.words))
        if not change.arguments:
            arguments = _truncate_text(change.old or change.new, _MAX_VALUE_LENGTH)
            words = (Segment("equal", arguments),) if arguments not in ("", "{}") else ()
            yield Row(label, change.action, change.name or "(name withheld)", words)
    elif change.kind in ("answer", "user"):
        yield Row(
            f"{label}, {change.name}" if change.name else label, change.action, "", _shorten_words(change.words), True
        )
    elif change.kind not in ("turns", "model_calls"):  # Those are among the totals.
        note = ": ".join(
            filter(None, (_truncate_text(change.name, 80), _truncate_text(change.reason, _MAX_VALUE_LENGTH)))
        )
        yield Row(label, "changed", "", _build_values(change.old, change.new), note=note)


def _build_values(old: str, new: str) -> WordDiff:
    return build_replacement(_truncate_text(old, _MAX_VALUE_LENGTH), _truncate_text(new, _MAX_VALUE_LENGTH))


def _build_total_changes(old: Totals, new: Totals) -> list[TotalChange]:
    counts = {
        "turns": (old.turns, new.turns),
        "model calls": (old.model_calls, new.model_calls),
        "tokens": (old.tokens, new.tokens),
    }
    cost_change = format_relative_change(old.cost_usd, new.cost_usd)
    return [
        *(TotalChange(label, f"{a:,}", f"{b:,}", format_relative_change(a, b)) for label, (a, b) in counts.items()),
        TotalChange("cost", format_usd(old.cost_usd), format_usd(new.cost_usd), cost_change),
    ]


def _build_variant_total_changes(trials: list[TrialDiff]) -> list[TotalChange]:
    total_changes = _build_total_changes(
        sum_totals(trial.old for trial in trials), sum_totals(trial.new for trial in trials)
    )
    return [total for total in total_changes if total.old != total.new]


def _shorten_words(words: WordDiff) -> WordDiff:
    segments = [
        Segment(segment.operation, _truncate_text(segment.text, _MAX_SEGMENT_LENGTH))
        for segment in shorten_context(words)[:_MAX_SEGMENTS]
    ]
    if len(words) > _MAX_SEGMENTS:
        segments.append(Segment("equal", " … (--json has the remaining edits)"))
    return tuple(segments)


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[:max_length]}… ({len(text) - max_length:,} more characters)"
