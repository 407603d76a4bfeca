"""Builds a validated plan from files and options, collecting every diagnostic on the way."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import replace
from enum import IntEnum, auto
from pathlib import Path
from typing import Any, Self

from evallanes.checks.base import SharedResources
from evallanes.common.errors import DiagnosticCollector, SourceLocation, is_archive_enabled
from evallanes.config.lane import Lane
from evallanes.config.project import Project
from evallanes.config.report import AlertSettings, ReportSettings
from evallanes.loading.suite import LoadedSuite, load_suites
from evallanes.parsing.dataset import RowSpool
from evallanes.parsing.yaml_loader import Node
from evallanes.planning import preflight, selection, sharding
from evallanes.planning.options import (
    RunOptions,
    check_history_directory,
    check_otlp_endpoint,
    read_pinned_date,
    read_run_id,
    resolve_cap,
)
from evallanes.planning.plan import Plan, Trial, TrialGroup
from evallanes.planning.routes import resolve_routes
lazy from evallanes.planning.judge_models import assign_judge_models
lazy from evallanes.planning.last_failed import select_failed_positions
lazy from evallanes.planning.metric_names import check_metric_gates
lazy from evallanes.planning.rotation import resolve_schedule, sort_in_lane_order
lazy from evallanes.planning.simulated_user import assign_user_models
lazy from evallanes.store.archive.keys import read_recipients

MAX_TRIALS = 2_000_000
ExtraSuiteLoader = Callable[[Plan, DiagnosticCollector], list[LoadedSuite]]
"""Returns suites that no YAML file defines. `plan.suites` already contains the YAML suites."""


class _Stage(IntEnum):
    EMPTY = auto()
    LOADED = auto()
    SELECTED = auto()
    SHARDED = auto()


class PlanBuilder:
    """Builds a `Plan` in stages: load suites, select trials, narrow them, take a shard.

    A step that is called out of order raises `RuntimeError`. Input errors are added to the diagnostics, and the plan
    may run only if there are none. As a context manager, the builder closes the plan's resources on an exception.
    """

    def __init__(self, plan: Plan, stage: _Stage, diagnostics: DiagnosticCollector, prefix: str = "--") -> None:
        self._plan = plan
        self._stage = stage
        self._diagnostics = diagnostics
        self._prefix = prefix
        self._lane_node = Node(None, SourceLocation(f"{prefix}lane"))
        self._paths: Sequence[Path] = ()

    @classmethod
    def from_options(
        cls, project: Project, options: RunOptions, diagnostics: DiagnosticCollector, prefix: str = "--"
    ) -> Self:
        """Start a plan with the lane and cap that `options` select. `prefix` precedes option names in messages."""
        lane, lane_node = project.load_lane(options.lane, diagnostics)
        cap = resolve_cap(options, lane, diagnostics)
        plan = Plan(project, options, lane, cap, SharedResources(project), RowSpool())
        builder = cls(plan, _Stage.EMPTY, diagnostics, prefix)
        builder._lane_node = lane_node
        return builder

    @classmethod
    def from_flags(
        cls, project: Project, flags: Mapping[str, Any], diagnostics: DiagnosticCollector, prefix: str = "--"
    ) -> Self:
        """Start a plan from unparsed `flags`, keyed as in `RUN_FLAGS`."""
        builder = cls.from_options(project, RunOptions.from_flags(flags, prefix, diagnostics), diagnostics, prefix)
        check_otlp_endpoint(diagnostics)
        if is_archive_enabled():
            with diagnostics.collect_errors():
                read_recipients()
        return builder

    @classmethod
    def from_plan(cls, plan: Plan) -> Self:
        """Continue from a built `plan`, to narrow or shard it. `plan` is not changed."""
        return cls(plan, _Stage.SHARDED if plan.selection.unsharded else _Stage.SELECTED, DiagnosticCollector())

    @classmethod
    def from_resources(cls, plan: Plan, options: RunOptions) -> Self:
        """Start an empty plan with `options` that shares the lane, cap and open resources of `plan`."""
        empty_plan = Plan(plan.project, options, plan.lane, plan.cap, plan.resources, plan.row_spool)
        return cls(empty_plan, _Stage.LOADED, DiagnosticCollector())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type:
            self._plan.close()

    @property
    def draft(self) -> Plan:
        """A snapshot of the plan so far."""
        return self._plan

    def load_suites(self, files: list[Path]) -> Self:
        """Load exactly the suites in `files`."""
        self._advance("load_suites", _Stage.EMPTY, _Stage.LOADED)
        return self.add_suites(load_suites(files, self._plan.resources, self._plan.row_spool, self._diagnostics))

    def discover_suites(self, paths: Sequence[Path], *, allow_empty: bool = False) -> Self:
        """Load the lane's suites under `paths`. With `allow_empty`, finding no YAML suite is not an error."""
        self._require_stage("discover_suites", _Stage.EMPTY)
        self._paths = paths
        return self.load_suites(selection.find_suite_files(self._plan, paths, self._diagnostics, allow_empty))

    def add_suites(self, suites: Iterable[LoadedSuite]) -> Self:
        """Append `suites` to those already loaded."""
        self._require_stage("add_suites", _Stage.LOADED)
        self._plan = replace(self._plan, suites=(*self._plan.suites, *suites))
        return self

    def set_lane(self, lane: Lane) -> Self:
        """Replace the lane's settings with `lane`."""
        self._require_stage("set_lane", _Stage.LOADED)
        self._plan = replace(self._plan, lane=lane)
        return self

    def select_trials(self, *, excludes_skipped: bool = False) -> Self:
        """Apply the selectors, the schedule and the limit, then resolve and validate the models of those trials.

        With `excludes_skipped`, the cases that have `skip` are omitted instead of reported as skipped.
        """
        self._advance("select_trials", _Stage.LOADED, _Stage.SELECTED)
        diagnostics = self._diagnostics
        groups = selection.match_groups(self._plan, self._lane_node, self._prefix, diagnostics)
        self._set_groups(selection.remove_skipped_cases(groups, diagnostics) if excludes_skipped else groups)
        self._apply_lane_settings()
        self._update_selection(scheduled_count=len(self._plan.positions))
        self._read_report_settings()
        keeps_failures = self._plan.options.last_failed and not diagnostics.items
        if keeps_failures and (failed_positions := select_failed_positions(self._plan, self._prefix, diagnostics)):
            self._keep_positions(failed_positions)
        self._apply_limit()
        if self._plan.options.lane.is_live:
            resolve_routes(self._plan.candidates, diagnostics)
        self._resolve_judges()
        preflight.check_provider_names(self._plan, self._lane_node, diagnostics)
        if self._plan.lane.min_metrics:
            check_metric_gates(self._plan, self._lane_node, diagnostics)
        for group in self._plan.groups:
            preflight.check_inputs(group, diagnostics)
        return self

    def select_groups(self, groups: Iterable[TrialGroup], include: Callable[[Trial], bool] | None = None) -> Self:
        """Select the trials of `groups` for which `include` is true, ignoring selectors, schedule and limit."""
        self._advance("select_groups", _Stage.LOADED, _Stage.SELECTED)
        self._set_groups(groups)
        if include:
            self._keep_positions([trial.position for trial in self._plan.iter_trials() if include(trial)])
        self._update_selection(selected_groups=self._plan.groups, scheduled_count=len(self._plan.positions))
        self._resolve_judges()
        return self

    def narrow(self, positions: Sequence[int]) -> Self:
        """Keep only the trials at `positions`, an ascending subset of the current positions."""
        self._require_stage("narrow", _Stage.SELECTED)
        self._keep_positions(positions)
        return self

    def skip_trials(self, positions: Iterable[int]) -> Self:
        """Mark the trials at `positions` as skipped: they are reported but not run."""
        self._require_stage("skip_trials", _Stage.SELECTED)
        self._plan = replace(self._plan, skipped_positions=self._plan.skipped_positions.union(positions))
        return self

    def take_shard(self) -> Self:
        """With `--shard`, keep this shard's share of the trials, the cap and the rate limits."""
        self._advance("take_shard", _Stage.SELECTED, _Stage.SHARDED)
        if self._plan.options.shard:
            shard = sharding.compute_shard(self._plan, *self._plan.options.shard)
            self._update_selection(unsharded=self._plan)
            self._keep_positions(shard.positions)
            self._plan = replace(self._plan, cap=shard.cap, lane=shard.lane)
        return self

    def build(self) -> Plan:
        """Return the plan. The caller must close it."""
        self._require_stage("build", _Stage.SELECTED, _Stage.SHARDED)
        return self._plan

    def _require_stage(self, step_name: str, *stages: _Stage) -> None:
        if self._stage not in stages:
            expected = " or ".join(stage.name for stage in stages)
            raise RuntimeError(f"PlanBuilder.{step_name} requires stage {expected}; the stage is {self._stage.name}")

    def _advance(self, step_name: str, expected_stage: _Stage, next_stage: _Stage) -> None:
        self._require_stage(step_name, expected_stage)
        self._stage = next_stage

    def _update_selection(self, **changes: Any) -> None:
        self._plan = replace(self._plan, selection=replace(self._plan.selection, **changes))

    def _set_groups(self, groups: Iterable[TrialGroup]) -> None:
        """Number the trials of `groups` consecutively and select all of them."""
        numbered_groups: list[TrialGroup] = []
        end = 0
        for group in groups:
            numbered_groups.append(replace(group, start=end))
            end = numbered_groups[-1].end
        self._plan = replace(self._plan, groups=tuple(numbered_groups), positions=range(end))
        self._update_selection(selected_groups=self._plan.groups)

    def _keep_positions(self, positions: Sequence[int]) -> None:
        if len(positions) >= len(self._plan.positions):
            return
        groups = tuple(
            group
            for group in self._plan.groups
            if bisect_right(positions, group.end - 1) > bisect_right(positions, group.start - 1)
        )
        immutable_positions = positions if isinstance(positions, range) else tuple(positions)
        self._plan = replace(self._plan, groups=groups, positions=immutable_positions)

    def _apply_lane_settings(self) -> None:
        """Set the date and run id, apply the schedule and check the budgets."""
        diagnostics, lane = self._diagnostics, self._plan.lane
        pinned_date = read_pinned_date(diagnostics)
        self._update_selection(day=pinned_date or self._plan.selection.day, run_id=read_run_id(diagnostics))
        if not (lane.schedule or lane.budgets) and selection.covers_project(self._plan.project, self._paths):
            return
        suites = list(self._plan.suites)
        lane_files, unloaded_files = selection.list_lane_files(self._plan)
        if unloaded_files:
            self._update_selection(named_suites=tuple(sorted(suite.name for suite in suites)))
        if lane.schedule:
            if unloaded_files:
                suites += load_suites(unloaded_files, self._plan.resources, self._plan.row_spool, diagnostics)
            self._apply_schedule(sort_in_lane_order(suites, lane_files), is_date_pinned=pinned_date is not None)
        if lane.schedule or not unloaded_files:
            preflight.check_budget_names(lane, suites, self._lane_node, diagnostics)

    def _apply_schedule(self, lane_suites: list[LoadedSuite], *, is_date_pinned: bool) -> None:
        node = self._lane_node.get_child("schedule")
        schedule = resolve_schedule(self._plan, lane_suites, node, self._diagnostics, is_date_pinned=is_date_pinned)
        if schedule is None:
            return
        self._update_selection(day=schedule.day, week=schedule.week)
        self._set_groups(schedule.restrict_groups(self._plan))
        if (positions := schedule.sample_positions(self._plan, self._diagnostics)) is not None:
            self._keep_positions(positions)

    def _read_report_settings(self) -> None:
        project, options = self._plan.project, self._plan.options
        ReportSettings.load_from_project(project, self._diagnostics)
        if (options.lane.is_live or options.history) and not (options.record or options.shard):
            self._update_selection(alerts=AlertSettings.load_from_project(project, self._diagnostics))
            check_history_directory(options.history, self._diagnostics)

    def _apply_limit(self) -> None:
        self._keep_positions(self._plan.positions[: self._plan.options.limit])
        if (trial_count := len(self._plan.positions)) > MAX_TRIALS:
            message = f"{trial_count:,} trials are over the limit of {MAX_TRIALS:,}"
            hint = f"Use fewer repeats, or {self._prefix}limit."
            self._diagnostics.add(self._plan.groups[-1].scenario.node.location, message, hint)

    def _resolve_judges(self) -> None:
        plan = self._plan
        if judged_groups := [
            group for group in plan.selection.selected_groups if group.scenario.model_graded_expectations
        ]:
            assign_judge_models(plan.project, judged_groups, self._diagnostics, is_live=plan.options.lane.is_live)
        if user_groups := [group for group in plan.selection.selected_groups if group.scenario.user]:
            assign_user_models(plan.project, user_groups, self._diagnostics, is_live=plan.options.lane.is_live)


def build_plan(
    project: Project,
    paths: Sequence[Path],
    flags: Mapping[str, Any],
    prefix: str = "--",
    load_extra_suites: ExtraSuiteLoader | None = None,
) -> Plan:
    """Return the unsharded plan for `paths` and `flags`, or raise `InputError` with every diagnostic.

    `flags` are keyed as in `RUN_FLAGS`; `prefix` precedes their names in messages.
    """
    diagnostics = DiagnosticCollector()
    plan = build_unchecked_plan(project, paths, flags, diagnostics, prefix, load_extra_suites)
    if diagnostics.items:
        with plan:
            diagnostics.raise_if_any()
    return plan


def build_unchecked_plan(
    project: Project,
    paths: Sequence[Path],
    flags: Mapping[str, Any],
    diagnostics: DiagnosticCollector,
    prefix: str = "--",
    load_extra_suites: ExtraSuiteLoader | None = None,
) -> Plan:
    """Like `build_plan`, but add errors to `diagnostics`. The plan may run only if there are none."""
    with PlanBuilder.from_flags(project, flags, diagnostics, prefix) as builder:
        builder.discover_suites(paths, allow_empty=load_extra_suites is not None)
        if load_extra_suites:
            builder.add_suites(load_extra_suites(builder.draft, diagnostics))
        return builder.select_trials().build()
