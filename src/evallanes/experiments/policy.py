"""The run policy of an experiment. The store alone determines the next batch, so a killed run resumes exactly."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import filterfalse

from evallanes.execution.policy import RunPolicy, RunState
from evallanes.execution.python_scenario import PythonScenario
from evallanes.execution.resume import open_run_by_identity
from evallanes.execution.scheduler import Schedule, SequentialSchedule
from evallanes.experiments.baseline_reuse import BaselineReuse
from evallanes.experiments.outages import is_outage
from evallanes.experiments.pairing import build_pair
from evallanes.experiments.planning import ExperimentDesign
from evallanes.experiments.summary import create_record, finalize_record
from evallanes.history.verdict import compute_totals
from evallanes.planning.plan import Plan
from evallanes.results.causes import Cause
from evallanes.results.experiment import EXIT_CODES, Experiment, ExperimentStatus
from evallanes.results.run import Results, Verdict
from evallanes.results.trial import TrialResult
from evallanes.stats.repeat_rounds import RepeatRounds
from evallanes.stats.stratified_test import StratifiedTest
from evallanes.store.database import Store
from evallanes.store.records import save_record

_UNFINISHED_CAUSES = (Cause.CANCELLED, Cause.BUDGET)
_RUN_VERDICTS: dict[str, Verdict] = {"pass": "pass", "regression": "fail", "inconclusive": "no_verdict"}


class ExperimentPolicy(RunPolicy):
    """Runs the tasks of `design` in batches until its test decides. `history` is the project's stored experiments."""

    supports_resume = False
    uses_circuit_breaker = False
    void_causes = frozenset(cause for cause in Cause if cause.outcome == "infra")
    record: Experiment
    """Created by `open_run` and completed by `finalize_results`."""

    def __init__(self, design: ExperimentDesign, history: Sequence[Experiment]) -> None:
        self._design = design
        self._history = history
        self.experiment_id = design.id
        criteria, task_suites = design.acceptance_criteria, [task.group.suite.name for task in design.tasks]
        self._metric = criteria.metric
        self._rounds = RepeatRounds(criteria.rule, task_suites) if criteria.has_auto_repeats else None
        self._round_count = 0
        self._test = self._rounds.test if self._rounds else StratifiedTest(criteria.rule, task_suites)
        self._trials_by_task: dict[int, list[TrialResult]] = {}
        """The trials that `_test` has analyzed, by task index."""
        self._recheck_indexes: set[int] = set()
        self._previous_batch: list[int] = []
        self._stop_status: ExperimentStatus | None = None

    def open_run(self, plan: Plan, store: Store) -> RunState:
        state = RunState(plan, store, *open_run_by_identity(plan, store, self._design.id))
        self._run_inputs = store.list_runs(limit=1, selection=self._design.id)[0].setup
        state.void_counts.subtract(self._run_inputs.setdefault("pardoned", []))
        self._reuse = BaselineReuse(self._design, self._history, state, self._run_inputs)
        self.record = create_record(self._design, state.summary, self._test, self._history)
        save_record(store, state.summary.number, self.record)
        return state

    def should_keep_result(self, state: RunState, trial_index: int, result: TrialResult) -> bool:
        return result.cause not in _UNFINISHED_CAUSES

    def should_retry(self, state: RunState, trial_index: int, result: TrialResult) -> bool:
        """Return False: a batch's void trials are retried together, after a transient error has had time to end."""
        return False

    def is_trial_finished(self, state: RunState, trial_index: int) -> bool:
        result = state.results.get(trial_index)
        if result is None or result.cause in _UNFINISHED_CAUSES:
            return False
        return (
            result.outcome != "infra" or state.void_counts[trial_index] > self._design.acceptance_criteria.void_retries
        )

    def iter_schedules(self, state: RunState, concurrency: int) -> Iterator[tuple[Schedule, int]]:
        for iter_phase in (self._iter_first_round, self._iter_later_rounds, self._iter_rechecks):
            if not self._stop_status:
                yield from iter_phase(state, concurrency)

    def _iter_first_round(self, state: RunState, concurrency: int) -> Iterator[tuple[Schedule, int]]:
        for task_indexes in self._test.iter_batches():
            groups = [self._design.tasks[index].trial_indexes for index in task_indexes]
            yield from self._schedule_batch(state, groups, concurrency)
            for index, trials in zip(task_indexes, self._iter_finished_groups(state, groups), strict=False):
                self._trials_by_task[index] = trials
                self._test.add_pair(index, build_pair(trials, self._metric))
            if self._stop_status:
                return
        self._round_count = 1

    def _iter_later_rounds(self, state: RunState, concurrency: int) -> Iterator[tuple[Schedule, int]]:
        """Add whole rounds for `--repeats auto`. An incomplete round is not analyzed."""
        if not self._rounds:
            return
        for task_indexes in self._rounds.iter_rounds():
            groups = [self._get_additional_indexes(index, 1) for index in task_indexes]
            state.summary.planned += sum(map(len, groups))
            yield from self._schedule_batch(state, groups, concurrency)
            if self._stop_status:
                return
            round_trials = dict(zip(task_indexes, self._iter_finished_groups(state, groups), strict=True))
            for index, trials in round_trials.items():
                self._trials_by_task[index] += trials
            self._rounds.add_round({index: build_pair(trials, self._metric) for index, trials in round_trials.items()})
            self._test, self._round_count = self._rounds.test, self._rounds.round_count

    def _iter_rechecks(self, state: RunState, concurrency: int) -> Iterator[tuple[Schedule, int]]:
        # A replay has no replies for additional repeats, so it cannot recheck a suite whose pass rate dropped.
        if not state.plan.options.lane.is_live:
            return
        for stage in self._test.iter_recheck_stages():
            groups = [self._get_additional_indexes(index, repeat) for index, repeat in stage]
            state.summary.planned += sum(map(len, groups))
            self._recheck_indexes.update(*groups)
            yield from self._schedule_batch(state, groups, concurrency)
            for (index, _), trials in zip(stage, self._iter_finished_groups(state, groups), strict=False):
                self._test.add_recheck_pair(index, build_pair(trials, self._metric))
            if self._stop_status:
                return

    def _get_additional_indexes(self, task_index: int, repeat: int) -> range:
        """Return the trial indexes of the task's `repeat`, counted from 1 after the complete rounds."""
        task_start = self._design.tasks[task_index].start
        return self._design.plan.get_additional_indexes(task_start, self._round_count - 1 + repeat)

    def finalize_results(self, state: RunState) -> Results:
        summary, record, store = state.summary, self.record, state.store
        reused_indexes = set(self._reuse.reused_indexes)
        executed_results = {index: state.results[index] for index in sorted(state.results.keys() - reused_indexes)}
        trials = list(executed_results.values())
        compute_totals(summary, trials, store)
        finished_indexes = {index for index, trial in executed_results.items() if trial.cause not in _UNFINISHED_CAUSES}
        record.status = self._stop_status or "complete"
        record.trials_run, record.reused_trials = len(finished_indexes), len(reused_indexes)
        record.recheck_trials_run = len(finished_indexes & self._recheck_indexes)
        record.rounds = self._round_count if self._rounds else None
        finalize_record(record, self._design, self._test, self._trials_by_task, summary)
        summary.status = "interrupted" if record.status == "paused" else record.status
        summary.exit_code = 128 + state.signal_number if state.signal_number else int(EXIT_CODES[record.verdict])
        summary.verdict = _RUN_VERDICTS[record.verdict]
        with store.begin_transaction():
            store.save_summary(summary, self._run_inputs)
            save_record(store, summary.number, record)
        return Results(1, summary, trials)

    def _schedule_batch(self, state: RunState, groups: list[range], concurrency: int) -> Iterator[tuple[Schedule, int]]:
        """Yield a batch and its retries, and set `_stop_status` if the experiment must stop.

        Each of `groups` is one task's trial indexes, with the arms alternating.
        """
        max_retries = self._design.acceptance_criteria.void_retries
        # The arms alternate in going first, so that neither always gets the warm cache.
        order = [trial_index ^ (number % 2) for number, group in enumerate(groups) for trial_index in group]
        self._reuse.copy_trials(order)
        for retry in range(max_retries + 1):
            pending = [
                index
                for index in order
                if not self.is_trial_finished(state, index) and state.void_counts[index] <= retry
            ]
            # Test functions run one at a time, because their fixtures share and patch the process.
            serial = [
                index for index in pending if isinstance(state.plan.get_trial(index).group.scenario, PythonScenario)
            ]
            if concurrent := list(filterfalse(set(serial).__contains__, pending)):
                yield SequentialSchedule(concurrent), concurrency
            if serial:
                yield SequentialSchedule(serial), 1
            self._stop_status = self._check_stop_conditions(state, groups, may_be_transient=retry < min(1, max_retries))
            if self._stop_status:
                return
        self._previous_batch = order

    def _iter_finished_groups(self, state: RunState, groups: list[range]) -> Iterator[list[TrialResult]]:
        """Yield each group's trials, up to the first unfinished group. Skipping it would favor fast tasks."""
        for group in groups:
            if not all(self.is_trial_finished(state, trial_index) for trial_index in group):
                return
            yield [state.results[trial_index] for trial_index in group]

    def _check_stop_conditions(
        self, state: RunState, groups: list[range], *, may_be_transient: bool
    ) -> ExperimentStatus | None:
        if state.is_stopped:
            return "interrupted"
        results = {index: state.results[index] for group in groups for index in group if index in state.results}
        if any(result.cause is Cause.BUDGET for result in results.values()):
            return "capped"
        void_indexes = [index for index, result in results.items() if result.outcome == "infra"]
        cause_counts = Counter(results[index].cause for index in void_indexes)
        if Cause.ACCESS_DENIED in cause_counts:
            self._record_pause(state, Cause.ACCESS_DENIED, void_indexes)
            return "paused"
        # A result is missing if its trial was stopped in a later retry, so this check has passed before.
        is_complete = len(results) == sum(map(len, groups))
        may_be_outage = void_indexes and is_complete and not may_be_transient
        if may_be_outage and is_outage(groups, results, len(self._design.tasks)):
            self._record_pause(state, cause_counts.most_common()[0][0], void_indexes)
            return "paused"
        return None

    def _record_pause(self, state: RunState, cause: Cause | None, void_indexes: list[int]) -> None:
        """Record `cause`, and refund the retries that the outage consumed in this batch and the previous one."""
        previous_indexes = [index for index in self._previous_batch if state.results[index].cause is cause]
        refunded = [index for index in (*previous_indexes, *void_indexes) for _ in range(state.void_counts[index])]
        self._run_inputs["pardoned"] += refunded
        state.void_counts.subtract(refunded)
        self.record.stopped_by = cause
