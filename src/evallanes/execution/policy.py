"""The decisions that differ between kinds of run, and the state that they are made on."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from evallanes.execution.attempt import Attempt
from evallanes.execution.attempt_state import RunnableAttempt
from evallanes.execution.python_scenario import iter_default_schedules
from evallanes.execution.resume import create_or_resume_run
from evallanes.execution.scheduler import Schedule
from evallanes.execution.services import RunServices
from evallanes.history.trends import attach_history
from evallanes.history.unrecorded import is_unrecorded, list_unrecorded_trials
from evallanes.history.verdict import compute_totals, decide_verdict, get_run_status
from evallanes.planning.plan import Plan, Trial
from evallanes.results.causes import UNFINISHED_CAUSES, VOID_CAUSES, Cause
from evallanes.results.run import Results, RunSummary
from evallanes.results.trial import TrialResult
from evallanes.store.database import Store

VOID_RETRIES = 2


@dataclass(slots=True)
class RunState:
    """The progress of one run. `Run` updates it, and passes it to each method of its policy."""

    plan: Plan
    store: Store
    summary: RunSummary
    is_resumed: bool
    initial_notices: list[str] = field(default_factory=list)
    """Lines printed before anything is spent."""
    closing_notices: list[str] = field(default_factory=list)
    results: dict[int, TrialResult] = field(default_factory=dict)
    """The latest result of each trial, by trial index."""
    void_counts: Counter[int] = field(default_factory=Counter)
    """The number of attempts that ended with one of the policy's `void_causes`, by trial index."""
    is_stopped: bool = False
    signal_number: int | None = None


class RunPolicy:
    """The policy of `evallanes run`. Experiments, regrades and dry runs override parts of it."""

    verifies_agents = True
    """Whether a paid run starts every agent before it spends anything."""
    exports_spans = True
    writes_archive = True
    """Whether the run encrypts its transcripts to the recipients, if there are any."""
    experiment_id: str | None = None
    supports_resume = True
    """Whether `--resume` can continue the run, and so needs the stored replies of its unfinished trials."""
    uses_circuit_breaker = True
    """Whether the gateway stops calling an endpoint that keeps failing."""
    void_causes: Collection[Cause] = VOID_CAUSES

    def open_run(self, plan: Plan, store: Store) -> RunState:
        """Create or resume the run of `plan` in `store`."""
        notices: list[str] = []
        summary, is_resumed = create_or_resume_run(plan, store, notices)
        return RunState(plan, store, summary, is_resumed, initial_notices=notices)

    def should_keep_result(self, state: RunState, trial_index: int, result: TrialResult) -> bool:
        """Return whether a resumed run keeps the stored `result` instead of running its trial again."""
        if state.plan.options.record and is_unrecorded(result):
            return False
        return result.cause not in UNFINISHED_CAUSES and not self.should_retry(state, trial_index, result)

    def iter_schedules(self, state: RunState, concurrency: int) -> Iterator[tuple[Schedule, int]]:
        """Yield each schedule with its worker count. A schedule finishes before the next one is requested."""
        return iter_default_schedules(state.plan, state.results, state.summary.seed, concurrency)

    def create_attempt(self, trial: Trial, services: RunServices) -> RunnableAttempt:
        """Return a new attempt at `trial`."""
        return Attempt(trial, services)

    def should_retry(self, state: RunState, trial_index: int, result: TrialResult) -> bool:
        """Return whether the trial that just ended with `result` is attempted again immediately."""
        return result.cause in VOID_CAUSES and state.void_counts[trial_index] <= VOID_RETRIES

    def is_trial_finished(self, state: RunState, trial_index: int) -> bool:
        """Return whether the trial at `trial_index` counts as finished in progress reports."""
        return trial_index in state.results

    def finalize_results(self, state: RunState) -> Results:
        """Compute the totals and the verdict, save them, and return the run's results."""
        plan, summary = state.plan, state.summary
        trials = [
            state.results.get(index) or plan.get_trial(index).create_result(Cause.CANCELLED) for index in plan.positions
        ]
        summary.status = get_run_status(trials)
        summary.unrecorded_trials = list_unrecorded_trials(trials) if plan.options.record else []
        compute_totals(summary, trials, state.store)
        decide_verdict(summary, state.signal_number)
        results = Results(1, summary, trials)
        attach_history(plan, results, state.store)
        state.store.save_summary(summary)
        return results
