"""Groups the trials that changed in the same way, and describes a diff in words."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from evallanes.common.text import format_count
from evallanes.diffing.types import CALL_KINDS, BehaviorDiff, Change, Group, Totals, TrialDiff
from evallanes.recording.storage import IMPORTS_DIRECTORY

_MAX_HEADLINE_EFFECTS = 3
_UNNAMED_CALLS = {"tool": "a tool", "mcp": "an MCP tool", "function": "a function", "http": "an HTTP service"}


class _Effect(NamedTuple):
    """A predicate for one scenario or several, such as "no longer calls `refund`"."""

    rank: int
    """The order in a title. Those from `_MINOR_RANK` are omitted from the headline."""
    before_verb: str
    verb: str
    after_verb: str

    def format_phrase(self, scenario_count: int = 1) -> str:
        suffix = "" if scenario_count != 1 else "es" if self.verb.endswith("s") else "s"
        return f"{self.before_verb} {self.verb}{suffix} {self.after_verb}".strip()


_HTTP_RANK, _OUTCOME_RANK, _MINOR_RANK = 3, 4, 5
_FAILURE, _PASS = _Effect(_OUTCOME_RANK, "now", "fail", ""), _Effect(_OUTCOME_RANK, "now", "pass", "")
_ANSWER = _Effect(_MINOR_RANK + 1, "", "answer", "differently")
_COUNT_EFFECTS = {"turns": "turns", "model_calls": "model calls"}


def count_scenarios(diffs: Iterable[TrialDiff]) -> int:
    """Return the number of distinct scenarios and dataset rows in `diffs`."""
    return len({diff.key.case for diff in diffs if diff.key.scenario != IMPORTS_DIRECTORY})


def sum_totals(items: Iterable[Totals]) -> Totals:
    """Return the sum of `items`."""
    totals = Totals()
    for item in items:
        totals.add(item)
    totals.cost_usd = totals.cost_usd and round(totals.cost_usd, 12)
    return totals


def group_trials(diffs: Iterable[TrialDiff]) -> list[Group]:
    """Group `diffs` by their effects. New failures come first, and changes to only the answer last."""
    groups: dict[tuple[_Effect, ...], list[TrialDiff]] = defaultdict(list)
    for diff in diffs:
        groups[_list_effects(diff)].append(diff)
    ordered_effects = sorted(
        groups, key=lambda effects: (_FAILURE not in effects, effects[0].rank >= _MINOR_RANK, -len(groups[effects]))
    )
    return [
        Group(", ".join(map(_Effect.format_phrase, effects)), count_scenarios(groups[effects]), groups[effects])
        for effects in ordered_effects
    ]


def format_headline(diff: BehaviorDiff) -> str:
    """Return a line such as "12 of 40 scenarios changed behavior; 3 no longer call `verify_identity`; cost +18%"."""
    trials_by_effect: dict[_Effect, list[TrialDiff]] = defaultdict(list)
    for group in diff.groups:
        for effect in _list_effects(group.trials[0]):
            trials_by_effect[effect] += group.trials
    counts = {effect: count for effect, trials in trials_by_effect.items() if (count := count_scenarios(trials))}
    effects = sorted(counts, key=lambda effect: (effect.rank, -counts[effect]))
    # Most HTTP requests result from a tool call, which says the same.
    call_effects = [effect for effect in effects if effect.rank < _HTTP_RANK] or [
        effect for effect in effects if effect.rank == _HTTP_RANK
    ]
    parts = [f"{diff.changed_count:,} of {format_count(diff.scenario_count, 'scenario')} changed behavior"]
    for effect in (*call_effects[:_MAX_HEADLINE_EFFECTS], *filter(counts.get, (_FAILURE, _PASS))):
        parts.append(f"{counts[effect]:,} {effect.format_phrase(counts[effect])}")
    if count := diff.old_prompt_count:
        parts.append(f"{count:,} {'is' if count == 1 else 'are'} still recorded with the old prompt or settings")
    if diff.old.cost_usd and diff.new.cost_usd is not None:
        label, change = "cost", format_relative_change(diff.old.cost_usd, diff.new.cost_usd)
    else:
        label, change = "tokens", format_relative_change(diff.old.tokens, diff.new.tokens)
    if change:
        parts.append(f"{label} {change}")
    for keys, state in ((diff.added, "added"), (diff.removed, "removed"), (diff.unreadable, "unreadable")):
        if keys:
            parts.append(f"{format_count(len(keys), 'recording')} {state}")
    return "; ".join(parts)


def format_relative_change(old: float | None, new: float | None) -> str:
    """Return the change from `old` to `new`, such as "+18%", or "" if it is undefined or rounds to 0%."""
    # The inner rounding removes floating-point noise, so that proportional tokens and costs agree.
    percent = round(round(100 * (new - old) / old, 6)) if old and new is not None else 0
    return f"{percent:+,}%" if percent else ""


def _list_effects(diff: TrialDiff) -> tuple[_Effect, ...]:
    effects = set(filter(None, map(_find_effect, diff.changes)))
    if any(effect.rank < _MINOR_RANK for effect in effects):
        effects.discard(_ANSWER)  # Otherwise the wording of answers would split a group.
    effects -= {effect._replace(rank=_MINOR_RANK, after_verb="a judge") for effect in effects & {_FAILURE, _PASS}}
    if not effects:
        change = diff.changes[0]
        noun = _COUNT_EFFECTS.get(change.kind)
        effects.add(
            _Effect(_MINOR_RANK + 2, "", "take", f"{'more' if int(change.new) > int(change.old) else 'fewer'} {noun}")
            if noun
            else _Effect(
                _MINOR_RANK + 2, "", "get", "another score" if change.kind == "verdict" else "other user messages"
            )
        )
    return tuple(sorted(effects))


def _find_effect(change: Change) -> _Effect | None:
    if change.kind in CALL_KINDS:
        name = f"`{change.name}`" if change.name else _UNNAMED_CALLS[change.kind]
        rank = _HTTP_RANK if change.kind == "http" else ("removed", "added", "changed").index(change.action)
        if change.action == "changed":
            return _Effect(rank, "", "call", f"{name} with other arguments")
        if change.is_on_both_sides:
            return _Effect(max(rank, 2), "", "call", f"{name} {'more' if change.action == 'added' else 'less'} often")
        return _Effect(rank, "now" if change.action == "added" else "no longer", "call", name)
    if change.kind == "order":
        return _Effect(2, "", "make", "calls in another order")
    if change.kind == "outcome":
        return _FAILURE if change.new == "fail" else _PASS
    if change.kind == "verdict" and {change.old[:4], change.new[:4]} == {"pass", "fail"}:
        return _Effect(_MINOR_RANK, "now", change.new[:4], "a judge")
    return _ANSWER if change.kind == "answer" else None
