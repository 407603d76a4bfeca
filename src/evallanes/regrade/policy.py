"""The run policy of a regrade."""

import os

from evallanes.execution.policy import RunPolicy, RunState
from evallanes.execution.resume import open_run_by_identity
from evallanes.execution.services import RunServices
from evallanes.history.stored_transcripts import MAX_RUNS_SEARCHED, StoredTranscripts, get_trial_key
from evallanes.planning.plan import Plan, Trial
from evallanes.regrade.attempt import RegradedAttempt
from evallanes.results.trial import TrialResult
from evallanes.store.database import Store

_MAX_PREVIOUS_REGRADES = 5


class RegradePolicy(RunPolicy):
    """Grades the transcripts of `original` as a new run. `notices` are printed at its end."""

    verifies_agents = False
    exports_spans = False
    writes_archive = False  # It would replace the archive that is being regraded.
    supports_resume = False

    def __init__(self, original: StoredTranscripts, notices: list[str]) -> None:
        self._original = original
        self._notices = notices
        self._previous_regrades: list[StoredTranscripts] = []
        """Regrades of the same run, whose judgements are reused instead of paid for again."""

    def open_run(self, plan: Plan, store: Store) -> RunState:
        """Create a run with the original's bundle and candidates, even if their files have changed since."""
        original = self._original.run
        if any(group.scenario.model_graded_expectations for group in plan.groups):
            summaries = [stored_run.summary for stored_run in store.list_runs(limit=MAX_RUNS_SEARCHED)]
            numbers = [summary.number for summary in summaries if summary.regraded_from == original.number]
            self._previous_regrades = [StoredTranscripts(store, number) for number in numbers[:_MAX_PREVIOUS_REGRADES]]
        candidate_ids = {candidate.id for candidate in plan.candidates}
        summary, _ = open_run_by_identity(plan, store, f"regrade {original.number} {os.urandom(8).hex()}")
        summary.regraded_from = original.number
        summary.date, summary.week = original.date, original.week
        summary.bundle_id, summary.bundle = original.bundle_id, original.bundle
        summary.candidates = [candidate for candidate in original.candidates if candidate.id in candidate_ids]
        store.save_summary(summary)
        return RunState(plan, store, summary, is_resumed=False, closing_notices=list(self._notices))

    def create_attempt(self, trial: Trial, services: RunServices) -> RegradedAttempt:
        key = get_trial_key(trial.create_result(None))
        original_transcript = self._original.load_transcript(key)
        transcripts = [original_transcript, *(regrade.load_transcript(key) for regrade in self._previous_regrades)]
        judgements = [judgement for transcript in transcripts if transcript for judgement in transcript.judgements]
        return RegradedAttempt(trial, services, self._original.trials[key], original_transcript, judgements)

    def should_retry(self, state: RunState, trial_index: int, result: TrialResult) -> bool:
        return False
