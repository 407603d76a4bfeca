"""The immutable plan of a run. Trials are numbered by position and created on demand, never stored as a list."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from evallanes.checks.base import SharedResources
from evallanes.config.lane import Lane
from evallanes.config.project import Project
from evallanes.loading.candidate import LoadedCandidate
from evallanes.loading.marks import NO_MARKS, Marks
from evallanes.loading.scenario import LoadedScenario
from evallanes.loading.suite import LoadedSuite
from evallanes.parsing.dataset import RowSpool
from evallanes.planning.options import ResolvedCap, RunOptions
from evallanes.results.causes import Cause
from evallanes.results.trial import TrialResult, build_trial_name

if TYPE_CHECKING:
    from evallanes.config.report import AlertSettings


@dataclass(frozen=True, slots=True)
class PlanSelection:
    """Metadata on how a plan's trials were selected, for the bundle, the trend and merges."""

    day: date = field(default_factory=lambda: datetime.now(UTC).date())
    run_id: str | None = None
    """From EVALLANES_RUN_ID, which the shards and reruns of one run share."""
    week: int | None = None
    """The zero-based week of the schedule's rotation."""
    selected_groups: tuple[TrialGroup, ...] = ()
    """The groups that the selectors matched, before weekly sampling, a limit or a shard excluded any trial."""
    named_suites: tuple[str, ...] = ()
    """The names of the loaded suites if path arguments excluded some of the lane's; otherwise empty."""
    scheduled_count: int = 0
    """The number of trials after the schedule, before a limit or pytest deselected any."""
    unsharded: Plan | None = None
    """The plan before it was narrowed to a shard."""
    alerts: AlertSettings | None = None
    """None if the run has no trend."""


@dataclass(frozen=True, slots=True, eq=False)
class TrialGroup:
    """One scenario's trials, ordered by row, then repeat, then fault, then candidate."""

    suite: LoadedSuite
    scenario: LoadedScenario
    rows: Sequence[int]
    repeats: int
    candidates: tuple[LoadedCandidate, ...]
    start: int = 0
    """The position of the first trial. `PlanBuilder` assigns it."""
    faults: tuple[str | None, ...] = (None,)
    """Fault names in the chaos lane."""

    @property
    def end(self) -> int:
        """The position after the last trial."""
        return self.start + len(self.rows) * self.repeats * len(self.faults) * len(self.candidates)


@dataclass(slots=True)
class Trial:
    """One combination of scenario row, repeat, fault and candidate."""

    position: int
    group: TrialGroup
    row_index: int
    repeat: int
    candidate: LoadedCandidate
    fault: str | None = None
    is_skipped: bool = False
    """Whether `skip` or pytest skips the trial, which is then reported but never run."""

    @property
    def marks(self) -> Marks:
        """The tags, `skip` and `xfail` of the trial's case."""
        return self.group.scenario.get_marks(self.row_index)

    @property
    def cell_key(self) -> tuple[object, ...] | None:
        """The key that the trial's repeats share if the gate evaluates them together; otherwise None."""
        if self.marks.xfail or self.group.scenario.settings.min_pass_rate:
            return self.group.start, self.row_index, self.fault, self.candidate.id
        return None

    @property
    def name(self) -> str:
        """The display name, unique within the suite."""
        scenario = self.group.scenario
        row = scenario.get_row_name(self.row_index)
        return build_trial_name(scenario.settings.id, row, self.candidate.id, self.repeat, self.fault)

    def create_result(self, cause: Cause | None) -> TrialResult:
        """Return a new result with the outcome of `cause`, or a pass if `cause` is None."""
        suite, scenario = self.group.suite, self.group.scenario
        row, outcome = scenario.get_row_name(self.row_index), cause.outcome if cause else "pass"
        result = TrialResult(
            suite.name, scenario.settings.id, row, self.candidate.id, self.fault, self.repeat, outcome, cause
        )
        if metrics := scenario.check_context.metrics:
            result.scores = dict.fromkeys(metrics)
        if (marks := self.marks) != NO_MARKS or scenario.settings.min_pass_rate:
            result.tags, result.skip_reason, result.xfail = marks
            result.min_pass_rate = scenario.settings.min_pass_rate
        return result


@dataclass(frozen=True, slots=True)
class Plan:
    """The trials of a run and their settings, made by `PlanBuilder`. Exiting its context closes its resources."""

    project: Project
    options: RunOptions
    lane: Lane
    cap: ResolvedCap
    resources: SharedResources
    row_spool: RowSpool
    suites: tuple[LoadedSuite, ...] = ()
    """Every loaded suite, selected or not."""
    groups: tuple[TrialGroup, ...] = ()
    positions: range | tuple[int, ...] = ()
    """The positions of the trials to run, ascending."""
    skipped_positions: frozenset[int] = frozenset()
    selection: PlanSelection = field(default_factory=PlanSelection)
    file_digests: dict[Path, str] = field(default_factory=dict, compare=False)
    """The cache of `get_file_digests`, shared with derived plans."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the check resources and the dataset spool, which derived plans share."""
        self.resources.close()
        self.row_spool.close()

    def get_trial(self, position: int) -> Trial:
        """Return the trial at `position`."""
        group = self.groups[bisect_right(self.groups, position, key=lambda group: group.start) - 1]
        quotient, candidate_index = divmod(position - group.start, len(group.candidates))
        quotient, fault_index = divmod(quotient, len(group.faults))
        row_offset, repeat_index = divmod(quotient, group.repeats)
        row_index = group.rows[row_offset]
        if row_index < len(group.scenario.row_checks):
            group = replace(group, scenario=group.scenario.copy_for_row(row_index))
        candidate, is_skipped = group.candidates[candidate_index], group.scenario.get_marks(row_index).skip is not None
        if candidate.prompt and not is_skipped:
            group = replace(group, scenario=group.scenario.copy_with_prompt(candidate.prompt))
        return Trial(
            position,
            group,
            row_index,
            repeat_index + 1,
            candidate,
            group.faults[fault_index],
            is_skipped or position in self.skipped_positions,
        )

    def iter_trials(self) -> Iterator[Trial]:
        """Yield the trials to run, in position order."""
        return map(self.get_trial, self.positions)

    @property
    def candidates(self) -> list[LoadedCandidate]:
        """The distinct candidates of all groups, in order of first use."""
        return list(dict.fromkeys(candidate for group in self.groups for candidate in group.candidates))
