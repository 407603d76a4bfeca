"""Validates a lane's balanced schedule over all of its suites, and samples one week of the selected trials."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from evallanes.common.errors import DiagnosticCollector, suggest_name
from evallanes.config.lane import BalancedSchedule
from evallanes.config.selector import Selector
from evallanes.loading.scenario import LoadedScenario
from evallanes.loading.suite import LoadedSuite
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.plan import Plan, TrialGroup
from evallanes.planning.unfinished_runs import find_resume_date
from evallanes.stats.rotation import CaseGroup, Rotation, build_rotation

MAX_SLOTS = 200
MAX_SAMPLED_FROM = 10_000_000
_MAX_LISTED_GAPS = 10
_CaseNumbers = dict[LoadedScenario, dict[int, int]]
"""Each case's number in the schedule, by scenario and row index."""


@dataclass(frozen=True, slots=True)
class WeeklySchedule:
    """A lane's schedule, resolved for the week of `day`."""

    rotation: Rotation
    day: date
    week: int
    candidate_ids: frozenset[str]
    """The candidates that are in any slot."""
    repeats: dict[tuple[str, str], int]
    """Overrides, by suite name and scenario id."""
    case_numbers: _CaseNumbers
    node: Node

    def restrict_groups(self, plan: Plan) -> Iterator[TrialGroup]:
        """Yield the groups of `plan` with the schedule's candidates and repeats.

        A candidate that is inactive this week stays in its groups, so that the bundle is the same every week.
        """
        for group in plan.groups:
            if candidates := tuple(candidate for candidate in group.candidates if candidate.id in self.candidate_ids):
                repeats = self.repeats.get((group.suite.name, group.scenario.settings.id), group.repeats)
                yield replace(group, candidates=candidates, repeats=plan.options.repeats or repeats)

    def sample_positions(self, plan: Plan, diagnostics: DiagnosticCollector) -> list[int] | None:
        """Return the positions of `plan` that run this week, or None if `plan` is too large to sample."""
        if len(plan.positions) > MAX_SAMPLED_FROM:
            message = f"the full matrix is over the limit of {MAX_SAMPLED_FROM:,} trials"
            diagnostics.add(self.node.location, message, "Use fewer repeats.")
            return None
        positions = [position for group in plan.groups for position in self._sample_group(group)]
        if not positions and not diagnostics.items:
            message = f"the selection matches no trial of week {self.week} of the schedule"
            hint = "Choose other candidates or cases; --plan without selectors lists this week's trials."
            diagnostics.add(self.node.location, message, hint)
        return positions

    def _sample_group(self, group: TrialGroup) -> Iterator[int]:
        eligible_ids = frozenset(candidate.id for candidate in group.suite.get_candidates(group.scenario))
        active_candidates = self.rotation.get_active_candidates(self.week, eligible_ids)
        case_numbers = self.case_numbers.get(group.scenario, {})
        trials_per_row = (group.end - group.start) // len(group.rows)
        for row_start, row in zip(range(group.start, group.end, trials_per_row), group.rows, strict=True):
            if row not in case_numbers:
                continue
            sampled_ids = self.rotation.select_candidates(case_numbers[row], self.week, active_candidates)
            offsets = [offset for offset, candidate in enumerate(group.candidates) if candidate.id in sampled_ids]
            for start in range(row_start, row_start + trials_per_row, len(group.candidates)):
                for offset in offsets:
                    yield start + offset


def resolve_schedule(
    plan: Plan, suites: list[LoadedSuite], node: Node, diagnostics: DiagnosticCollector, *, is_date_pinned: bool
) -> WeeklySchedule | None:
    """Validate the lane's schedule, defined at `node`, over `suites`: all of the lane's suites, in its order.

    Returns None if there are earlier diagnostics, because balance cannot be checked while suites are missing.
    """
    schedule, day = plan.lane.schedule, plan.selection.day
    assert schedule
    groups, case_numbers = _assign_case_numbers(plan, suites)
    slots = _resolve_slots(plan, schedule, suites, groups, node, diagnostics)
    repeats = _resolve_repeats(schedule, suites, node, diagnostics)
    if diagnostics.items:
        return None
    rotation = build_rotation(slots, groups, schedule.slots_per_case, schedule.weeks)
    for gap in list(dict.fromkeys(rotation.iter_coverage_gaps(groups)))[:_MAX_LISTED_GAPS]:
        hint = "Raise or remove slots_per_case and weeks, and give every candidate a scenario that it can run."
        diagnostics.add(node.location, f"the schedule is not balanced: {gap}", hint)
    if plan.options.resume and not is_date_pinned:
        day = find_resume_date(plan) or day
    candidate_ids = frozenset(name for names in slots.values() for name in names)
    return WeeklySchedule(rotation, day, rotation.get_week(day), candidate_ids, repeats, case_numbers, node)


def sort_in_lane_order(suites: list[LoadedSuite], files: list[Path]) -> list[LoadedSuite]:
    """Return `suites` in the order of `files`, with unlisted suites last."""
    ranks = {path: rank for rank, path in enumerate(files)}
    return sorted(suites, key=lambda suite: ranks.get(suite.path, len(ranks)))


def _assign_case_numbers(plan: Plan, suites: list[LoadedSuite]) -> tuple[list[CaseGroup], _CaseNumbers]:
    case_selector, groups, case_numbers, start = Selector(plan.lane.cases or (), globs=True), [], {}, 0
    for suite in suites:
        for scenario in suite.scenarios:
            name = scenario.settings.id
            if rows := case_selector.select_rows(
                suite.name, name, scenario.dataset.names if scenario.dataset else None
            ):
                eligible_ids = frozenset(candidate.id for candidate in suite.get_candidates(scenario))
                groups.append(CaseGroup(name, range(start, start + len(rows)), eligible_ids))
                case_numbers[scenario] = dict(zip(rows, groups[-1].case_numbers, strict=True))
                start += len(rows)
    return groups, case_numbers


def _resolve_slots(
    plan: Plan,
    schedule: BalancedSchedule,
    suites: list[LoadedSuite],
    groups: list[CaseGroup],
    node: Node,
    diagnostics: DiagnosticCollector,
) -> dict[str, list[str]]:
    candidate_ids = list(dict.fromkeys(name for suite in suites for name in suite.candidate_set.locations))
    if schedule.slots:
        slots = {name: slot.candidates for name, slot in schedule.slots.items()}
    else:
        lane_selector = Selector(plan.lane.candidates or (), globs=False)
        eligible_ids = set().union(*(group.eligible_candidates for group in groups))
        eligible_ids &= {name for suite in suites for name in suite.candidate_set.select_ids(lane_selector)}
        slots = {name: [name] for name in candidate_ids if name in eligible_ids}
    if len(slots) > MAX_SLOTS:
        diagnostics.add(
            node.location, f"{len(slots):,} slots are over the limit of {MAX_SLOTS}", "Put several candidates in each."
        )
    slot_by_candidate: dict[str, str] = {}
    for slot, names in slots.items():
        for index, name in enumerate(names):
            location = node.get_descendant(["slots", slot, "candidates", index]).location
            if candidate_ids and name not in candidate_ids:
                diagnostics.add(location, f"unknown candidate '{name}'", suggest_name(name, candidate_ids))
            elif name in slot_by_candidate:
                diagnostics.add(
                    location, f"'{name}' is already in the slot '{slot_by_candidate[name]}'", "List it once."
                )
            slot_by_candidate.setdefault(name, slot)
    return slots


def _resolve_repeats(
    schedule: BalancedSchedule, suites: list[LoadedSuite], node: Node, diagnostics: DiagnosticCollector
) -> dict[tuple[str, str], int]:
    names = [(suite.name, name) for suite in suites for name in suite.scenario_ids]
    repeats: dict[tuple[str, str], int] = {}
    for pattern, repeat_count in schedule.repeats.items():
        selector = Selector([pattern], globs=True)
        repeats |= {name: repeat_count for name in names if selector.matches_case(*name)}
        if not names:
            continue
        for unmatched in selector.get_unmatched_patterns():
            hint = suggest_name(unmatched, (name for _, name in names))
            diagnostics.add(
                node.get_descendant(["repeats", pattern]).location, f"no scenario matches '{unmatched}'", hint
            )
    return repeats
