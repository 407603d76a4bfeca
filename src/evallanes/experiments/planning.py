"""Builds an experiment's design from its options: the plan, the task order and the id."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, SourceLocation, suggest_name
from evallanes.config.lane import Lane
from evallanes.config.project import Project
from evallanes.execution.run_context import run_event_loop
from evallanes.experiments.arms import ArmLoader, resolve_arm_names
from evallanes.experiments.digests import describe_graders
from evallanes.experiments.options import ExperimentOptions
from evallanes.experiments.recheck_plan import RecheckPlan
from evallanes.loading.candidate import CandidateSet
from evallanes.planning.builder import ExtraSuiteLoader, PlanBuilder
from evallanes.planning.bundle import compute_scenario_digest
from evallanes.planning.digests import compute_content_digest, compute_digest, compute_input_digests
from evallanes.planning.plan import Plan, TrialGroup
from evallanes.results.experiment import SIDES, AcceptanceCriteria, Arm

_OPTIONAL_CRITERIA = ("has_auto_repeats", "metric")


class Task(NamedTuple):
    """One row of a scenario. Its trials have consecutive indexes, alternating between baseline and challenger."""

    group: TrialGroup
    start: int

    @property
    def trial_indexes(self) -> range:
        """The indexes of the task's trials in both arms."""
        return range(self.start, self.start + 2 * self.group.repeats)


@dataclass(slots=True)
class ExperimentDesign:
    """Everything about an experiment that is fixed before its first trial."""

    id: str
    subject: str
    """The digest of the arms and the tasks, without the acceptance criteria."""
    plan: RecheckPlan
    acceptance_criteria: AcceptanceCriteria
    baseline: Arm
    challenger: Arm
    tasks: list[Task]
    """In their seeded order."""
    excluded_scenario_count: int
    setup: str | None
    """The --setup command, if an arm is at a ref."""


class ExperimentPlanner:
    """Plans the experiment that `options` describe. Call `build_plan`, then `build_design`."""

    def __init__(self, options: ExperimentOptions) -> None:
        self._options = options
        self._loaders: list[ArmLoader] = []
        self._excluded_scenario_count = 0

    def build_plan(
        self,
        project: Project,
        paths: Sequence[Path],
        run_flags: Mapping[str, Any],
        load_extra_suites: ExtraSuiteLoader | None = None,
    ) -> RecheckPlan:
        """Return the plan of the suites under `paths`, with the two arms as candidates. The caller must close it."""
        if run_flags["lane"] == "chaos":
            raise InputError(
                Diagnostic(SourceLocation("--lane"), "an experiment injects no faults", "Use live or deterministic.")
            )
        diagnostics = DiagnosticCollector()
        with PlanBuilder.from_flags(project, run_flags, diagnostics) as builder:
            builder.discover_suites(paths, allow_empty=True)
            if load_extra_suites:
                builder.add_suites(load_extra_suites(builder.draft, diagnostics))
            builder.set_lane(self._assign_arms(builder.draft, diagnostics))
            plan = builder.select_trials(excludes_skipped=True).build()
            diagnostics.raise_if_any()
        return RecheckPlan.from_plan(plan)

    def _assign_arms(self, plan: Plan, diagnostics: DiagnosticCollector) -> Lane:
        """Make the two arms every suite's only candidates before selection, and return the lane to use."""
        options, suites = self._options, plan.suites
        if not suites and not diagnostics.items:
            diagnostics.add(
                SourceLocation("PATH"), "there is no suite here for this lane", "Name a YAML file with 'scenarios'."
            )
        diagnostics.raise_if_any()
        metrics = {
            name: None for suite in suites for scenario in suite.scenarios for name in scenario.check_context.metrics
        }
        if options.metric and options.metric not in metrics:
            hint = suggest_name(options.metric, metrics) if metrics else "Add `metric: NAME` to a check."
            raise InputError(
                Diagnostic(SourceLocation("--metric"), f"no check has the metric '{options.metric}'", hint)
            )
        candidates_by_arm, names = [], resolve_arm_names(options.baseline, options.challenger, plan)
        if not options.challenger and names[0] == names[1]:
            raise InputError(
                Diagnostic(SourceLocation("--challenger"), "is missing", "Name one, or give the baseline an @REF.")
            )
        for side, name in zip(SIDES, names, strict=True):
            with diagnostics.collect_errors():
                self._loaders.append(loader := ArmLoader(side, name, plan, options.setup))
                if side == "challenger" and name == names[0]:
                    loader.name += " (again)"
                candidates_by_arm.append(loader.load_candidates(suites))
        diagnostics.raise_if_any()
        locations = {arm_loader.name: SourceLocation("--baseline") for arm_loader in self._loaders}
        candidate_ids = {arm_loader.id for arm_loader in self._loaders}
        for suite, *arms in zip(suites, *candidates_by_arm, strict=True):
            suite.candidate_set = CandidateSet(locations, list(filter(None, arms)))
            for scenario in suite.scenarios:
                is_paired = all(arms) and candidate_ids <= set(scenario.settings.candidates or candidate_ids)
                is_paired = is_paired and (not options.metric or options.metric in scenario.check_context.metrics)
                is_paired = is_paired and not all(marks.skip for marks in scenario.list_marks())
                if not is_paired:
                    self._excluded_scenario_count += 1
                timeout = options.timeout or scenario.settings.timeout
                changes: dict[str, Any] = {"candidates": None if is_paired else [], "timeout": timeout}
                scenario.settings = scenario.settings.model_copy(update=changes)
        if self._excluded_scenario_count == sum(len(suite.scenarios) for suite in suites):
            raise InputError(
                Diagnostic(SourceLocation("--challenger"), "no scenario runs on both arms", "Choose other candidates.")
            )
        budgets = {
            arm_loader.name: budget for arm_loader in self._loaders if (budget := plan.lane.budgets.get(arm_loader.id))
        }
        return plan.lane.model_copy(update={"candidates": None, "schedule": None, "budgets": budgets})

    def build_design(self, plan: RecheckPlan) -> ExperimentDesign:
        """Order and limit the tasks of `plan`, inspect both arms and compute the experiment's id."""
        options = self._options
        tasks = [
            Task(group, start) for group in plan.groups for start in range(group.start, group.end, 2 * group.repeats)
        ]
        cases = [
            (group.suite.name, compute_scenario_digest(plan, group), compute_digest(list(group.rows)))
            for group in plan.groups
        ]
        random.Random(options.seed).shuffle(tasks)
        task_count = len(tasks)
        if options.metric:
            tasks = _select_tasks_with_metric(plan, tasks, options.metric)
        if len(tasks := tasks[: options.limit]) < task_count:
            trial_indexes = sorted(index for task in tasks for index in task.trial_indexes)
            plan = RecheckPlan.from_plan(PlanBuilder.from_plan(plan).narrow(trial_indexes).build())
        baseline, challenger = run_event_loop(self._build_arms(plan))
        criteria = options.build_acceptance_criteria(
            max(group.repeats for group in plan.groups), is_live=plan.options.lane.is_live
        )
        subject = compute_digest(baseline.digest, challenger.digest, plan.options.lane, cases)
        setup_command = options.setup if baseline.ref or challenger.ref else None
        layout = [baseline.name, challenger.name, len(tasks), [group.repeats for group in plan.groups]]
        input_digests = sorted(compute_input_digests(plan).values()), _hash_recordings(plan), describe_graders(plan)
        # Unset optional criteria are omitted, so that stored experiments keep their ids.
        settings = {name: value for name, value in asdict(criteria).items() if value or name not in _OPTIONAL_CRITERIA}
        identity = compute_digest(subject, settings, setup_command, layout, input_digests)[:12]
        return ExperimentDesign(
            identity, subject, plan, criteria, baseline, challenger, tasks, self._excluded_scenario_count, setup_command
        )

    async def _build_arms(self, plan: Plan) -> list[Arm]:
        diagnostics, arms = DiagnosticCollector(), []
        for side, loader in enumerate(self._loaders):
            with diagnostics.collect_errors():
                arms.append(
                    await loader.build_arm(list(dict.fromkeys(group.candidates[side] for group in plan.groups)))
                )
        diagnostics.raise_if_any()
        return arms


def _select_tasks_with_metric(plan: Plan, tasks: list[Task], metric: str) -> list[Task]:
    """Return the `tasks` that have `metric`. Rows that supply their own checks differ in their metrics."""
    selected = [task for task in tasks if metric in plan.get_trial(task.start).group.scenario.check_context.metrics]
    if not selected:
        message = f"no selected row has the metric '{metric}'"
        raise InputError(Diagnostic(SourceLocation("--metric"), message, "Select other cases."))
    return selected


def _hash_recordings(plan: Plan) -> list[str]:
    """Return the digests of the recording directories of `plan`, which determine the results of a replay."""
    if plan.options.lane.is_live:
        return []
    paths = dict.fromkeys(
        candidate.checkout.to_worktree_path(path) if candidate.checkout else path
        for group in plan.groups
        for candidate in group.candidates
        for path in (group.suite.path, candidate.path)  # The calls at import are recorded in the candidate's directory.
    )
    return [
        compute_content_digest(directory) for path in paths if (directory := path.with_suffix(".recordings")).is_dir()
    ]
