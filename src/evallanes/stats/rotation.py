"""The balanced schedule: which candidates run each case in each week of a rotation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

MIN_WEEKS = 7
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True, slots=True)
class CaseGroup:
    """One scenario's cases. Case numbers continue from the previous scenario."""

    name: str
    case_numbers: range
    eligible_candidates: frozenset[str]
    """The candidates that can run the scenario."""


@dataclass(frozen=True, slots=True)
class Rotation:
    """An assignment of `slots`, each a list of candidates, to cases that repeats every `weeks` weeks."""

    slots: Mapping[str, Sequence[str]]
    slots_per_case: int
    weeks: int

    def get_week(self, day: date) -> int:
        """Return the zero-based week of the rotation that contains `day`."""
        return (day - _EPOCH).days // 7 % self.weeks

    def get_active_candidates(self, week: int, eligible_candidates: frozenset[str]) -> list[str]:
        """Return the candidate of each slot in `week`, omitting any that is not in `eligible_candidates`."""
        return [name for slot in self.slots.values() if (name := slot[week % len(slot)]) in eligible_candidates]

    def select_candidates(self, case: int, week: int, active_candidates: Sequence[str]) -> set[str]:
        """Return the `active_candidates` that run `case` in `week`: evenly spaced, shifted by one per case and week."""
        size, selected_count = len(active_candidates), min(self.slots_per_case, len(active_candidates))
        return {
            active_candidates[(case + week - (-index * size // selected_count)) % size]
            for index in range(selected_count)
        }

    def iter_coverage_gaps(self, groups: Sequence[CaseGroup]) -> Iterator[str]:
        """Yield a message for each slot or candidate that `groups` do not cover. Using every slot uses every tier."""
        slot_by_candidate = {name: slot for slot, names in self.slots.items() for name in names}
        # Cases that are `len(self.slots)` apart use the same slots.
        cases = [(group, number) for group in groups for number in group.case_numbers[: len(self.slots)]]
        candidates_by_case: list[set[str]] = [set() for _ in cases]
        first_unused_week: dict[str, int] = {}
        for week in range(self.weeks):
            active_by_eligible = {
                eligible_candidates: self.get_active_candidates(week, eligible_candidates)
                for eligible_candidates in {group.eligible_candidates for group in groups}
            }
            weekly_candidates: set[str] = set()
            for (group, number), case_candidates in zip(cases, candidates_by_case, strict=True):
                selected = self.select_candidates(number, week, active_by_eligible[group.eligible_candidates])
                case_candidates |= selected
                weekly_candidates |= selected
            first_unused_week = (
                dict.fromkeys(self.slots.keys() - {slot_by_candidate[name] for name in weekly_candidates}, week)
                | first_unused_week
            )
        yield from (
            f"week {first_unused_week[slot]} does not use the slot '{slot}'"
            for slot in self.slots
            if slot in first_unused_week
        )
        scheduled_candidates = set().union(*candidates_by_case)
        yield from (
            f"the candidate '{name}' is never scheduled"
            for name in slot_by_candidate
            if name not in scheduled_candidates
        )
        for (group, _), case_candidates in zip(cases, candidates_by_case, strict=True):
            missing_slots = {
                slot_by_candidate[name] for name in group.eligible_candidates if name in slot_by_candidate
            } - {slot_by_candidate[name] for name in case_candidates}
            yield from (f"'{group.name}' never runs in the slot '{slot}'" for slot in sorted(missing_slots))


def build_rotation(
    slots: Mapping[str, Sequence[str]], groups: Sequence[CaseGroup], slots_per_case: int | None, weeks: int | None
) -> Rotation:
    """Return the rotation of `slots` over the cases of `groups`.

    If `slots_per_case` or `weeks` is None, use the minimum that covers everything, but at least 2 slots and 7 weeks.
    """
    weeks = weeks or max(MIN_WEEKS, len(slots), *map(len, slots.values()))
    if slots_per_case:
        return Rotation(slots, slots_per_case, weeks)
    min_size = max(2, -(-len(slots) // max(1, sum(len(group.case_numbers) for group in groups))))
    full_rotation = Rotation(slots, len(slots), weeks)
    if any(full_rotation.iter_coverage_gaps(groups)):
        return full_rotation
    rotations = (Rotation(slots, size, weeks) for size in range(min_size, len(slots)))
    return next((rotation for rotation in rotations if not any(rotation.iter_coverage_gaps(groups))), full_rotation)
