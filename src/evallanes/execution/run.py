"""Executes a plan's trials concurrently on one event loop, and commits each attempt as it ends."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from evallanes.common.errors import is_archive_enabled, is_private_output_allowed
from evallanes.common.filesystem import StorageWriteError, check_writable, translate_write_errors
from evallanes.common.json_codec import ENCODING_ERRORS
from evallanes.common.money import to_pico, to_usd
from evallanes.common.temp_directories import get_temp_directory
from evallanes.execution.attempt_state import RunnableAttempt
from evallanes.execution.policy import RunPolicy
from evallanes.execution.run_context import RunContext
from evallanes.execution.scheduler import Schedule
from evallanes.execution.services import RunServices
from evallanes.execution.transcript_encoding import encode_transcript
from evallanes.gateway.budget import Budget
from evallanes.planning.options import get_otlp_endpoint
from evallanes.planning.plan import Plan, Trial
from evallanes.planning.unfinished_runs import CI_RESUME_NOTICE, find_unfinished_regrades
from evallanes.results.causes import Cause
from evallanes.results.run import Results
from evallanes.results.trial import TrialResult
from evallanes.store.batch_writer import BatchWriter
from evallanes.store.database import REPLY_RETAINING_CAUSES
from evallanes.store.replies import ReplyStore, delete_run_replies, find_runs_with_replies
lazy from evallanes.execution.otlp import RunSpanExporter  # Needs an optional extra, and is slow to import.
lazy from evallanes.execution.pooled_workers import PooledTrialRunner
lazy from evallanes.store.archive.keys import read_recipients
lazy from evallanes.store.archive.writer import ArchiveWriter

_WRITE_FAILURE_CAUSES = (Cause.BUDGET, Cause.BAD_RECORDING, Cause.SANDBOX_ERROR, Cause.BAD_TRACE)
_ARCHIVE_HINT = "To read them: evallanes show --archive FILE --identity KEY"
ResultListener = Callable[[int, TrialResult], None]
"""Called on the event loop with each finished trial's index and result."""


class Run:
    """One run of `plan` in `context`. Pass a `RunPolicy` to change its behavior; do not subclass it."""

    def __init__(self, plan: Plan, context: RunContext, policy: RunPolicy) -> None:
        store = context.store
        state = self._state = policy.open_run(plan, store)
        self.plan = plan
        self.policy = policy
        self.summary = state.summary
        self.is_resumed = state.is_resumed
        self.results = state.results
        self.initial_notices = state.initial_notices
        self.closing_notices = state.closing_notices
        self.on_start: Callable[[Trial], None] | None = None
        """Called before each trial's first attempt. An observer may set it when the run starts."""
        run_number = self.summary.number
        stored_results = self._restore_results() if self.is_resumed else {}
        self._previous_results = stored_results if plan.options.record else {}
        self._batch_writer = BatchWriter(store, run_number)
        self._budget = Budget(
            to_pico(self.summary.cap_usd), store.get_charged_picodollars(run_number), self._batch_writer
        )
        regrades = find_unfinished_regrades(store, self.summary) if self.summary.regraded_from else None
        self._reply_store = ReplyStore(store, self._batch_writer, run_number, regrades)
        self._services = RunServices(plan, context, self._budget, self._reply_store)
        self._services.gateway.is_circuit_breaker_enabled = policy.uses_circuit_breaker
        self._worker_pool = context.worker_pool
        self._pooled_runner = context.worker_pool and PooledTrialRunner(plan, context.worker_pool, self._services)
        self._stores_transcripts = is_private_output_allowed()
        has_remaining_trials = self.is_resumed and len(self.results) < self.summary.planned
        if has_remaining_trials and self._budget.charged and not self._stores_transcripts:
            self.initial_notices.append(CI_RESUME_NOTICE)
        self._archive: ArchiveWriter | None = None
        self.summary.has_archive = policy.writes_archive and is_archive_enabled()
        if self.summary.has_archive:
            state_directory = plan.project.state_directory
            with translate_write_errors(state_directory):
                self._archive = ArchiveWriter(state_directory, self.summary, read_recipients(), policy.experiment_id)
        self._workers: list[asyncio.Task[None]] = []
        endpoint = get_otlp_endpoint() if policy.exports_spans else None
        self._span_exporter = RunSpanExporter(endpoint, self.summary) if endpoint else None

    @property
    def finished_count(self) -> int:
        """The number of finished trials."""
        return sum(self.policy.is_trial_finished(self._state, trial_index) for trial_index in self.results)

    @property
    def charged_usd(self) -> float:
        """The amount charged against the cap so far."""
        return to_usd(self._budget.charged)

    def stop(self, signal_number: int | None = None) -> None:
        """Stop spending. Running trials are cancelled only once, so that their cleanup is not interrupted."""
        state = self._state
        state.signal_number = state.signal_number or signal_number
        if not state.is_stopped:
            state.is_stopped = True
            for worker in self._workers:
                worker.cancel()

    async def execute(self, listener: ResultListener) -> Results:
        """Run the policy's schedules, passing each finished trial to `listener`, and return the results."""
        start_time = time.monotonic()
        concurrency = self.plan.options.concurrency or self.plan.lane.concurrency
        try:
            for schedule, max_workers in self.policy.iter_schedules(self._state, concurrency):
                async with asyncio.TaskGroup() as group:
                    count = min(max_workers, len(schedule))
                    self._workers = [group.create_task(self._run_worker(schedule, listener)) for _ in range(count)]
                if self._batch_writer.failure:
                    break
        finally:
            if self._worker_pool:
                await self._worker_pool.close()
            self.closing_notices += await self._services.close()
            self.closing_notices += self._budget.list_notices()
            self._batch_writer.flush()
            if self._span_exporter:
                self.closing_notices += await self._span_exporter.close()
        self._batch_writer.close()
        self.summary.seconds = round(self.summary.seconds + time.monotonic() - start_time, 3)
        results = self.policy.finalize_results(self._state)
        if self.summary.status == "complete":
            self._delete_unneeded_replies()
        if archive := self._archive:
            load_stored_transcript = partial(self._state.store.load_encoded_transcript, self.summary.number)
            with translate_write_errors(archive.path):
                archive.write_archive(self.results, load_stored_transcript)
            self.closing_notices.append(f"Encrypted transcripts: {os.path.relpath(archive.path)}. {_ARCHIVE_HINT}")
        return results

    def _restore_results(self) -> dict[int, TrialResult]:
        """Load the void counts and the results that the policy keeps. Return all stored results."""
        state, run_number = self._state, self.summary.number
        stored_results = state.store.load_results(run_number)
        if stored_results:
            state.void_counts.update(state.store.list_trial_indexes_with_cause(run_number, self.policy.void_causes))
        for trial_index, result in stored_results.items():
            if self.policy.should_keep_result(state, trial_index, result):
                self.results[trial_index] = result
        return stored_results

    def _delete_unneeded_replies(self) -> None:
        """Delete the replies of this run and of the unfinished runs it replaces, unless --resume needs them."""
        has_retryable_trials = any(result.cause in REPLY_RETAINING_CAUSES for result in self.results.values())
        if self.policy.supports_resume and has_retryable_trials:
            return
        store, run_number = self._state.store, self.summary.number
        delete_run_replies(store, [run_number, *find_runs_with_replies(store, store.get_selection(run_number))])

    async def _run_worker(self, schedule: Schedule, listener: ResultListener) -> None:
        state, policy = self._state, self.policy
        await self._services.yield_throttled()
        while not (state.is_stopped or self._batch_writer.failure) and (next_trial := schedule.pop_trial()):
            trial_index, queue = next_trial
            trial = self.plan.get_trial(trial_index)
            if self.on_start:
                self.on_start(trial)
            while (result := await self._run_attempt(trial)) is None or policy.should_retry(state, trial_index, result):
                self.results.pop(trial_index, None)
            if policy.is_trial_finished(state, trial_index):
                listener(trial_index, result)
            await asyncio.sleep(0)  # The attempt is committed in the event loop's next iteration.
            queue.running_count -= 1

    async def _run_attempt(self, trial: Trial) -> TrialResult | None:
        """Run and save one attempt. Return None if it only showed that `trial` must run again."""
        attempt = self.policy.create_attempt(trial, self._services)
        is_verified = True
        try:
            if self._pooled_runner:
                is_verified = await self._pooled_runner.run_attempt(trial, attempt)
            else:
                await attempt.run()
        finally:
            result = attempt.build_result()
            is_discarded = not is_verified or self._services.reply_sources.finish_attempt(
                trial, attempt.reply_source, result, attempt.build_transcript
            )
            if result.outcome != "pass":
                self._cancel_result_on_disk_error(result)
            if not is_discarded:
                self._restore_live_metrics(trial, result)
                self._save_attempt(trial, attempt, result)
        if result.cause in self.policy.void_causes:
            self._state.void_counts[trial.position] += 1
        return None if is_discarded else result

    def _restore_live_metrics(self, trial: Trial, result: TrialResult) -> None:
        """Copy the original cost and latency to `result` when a resumed --record replays what this run paid for."""
        previous = self._previous_results.pop(trial.position, None)
        if previous is None or previous.is_unsaved:
            return
        if (previous.replies, result.replies) == ("live", "recorded"):
            result.replies, result.cost_usd, result.seconds = "live", previous.cost_usd, previous.seconds
        if result.user_cost_usd == 0 and previous.cause in REPLY_RETAINING_CAUSES:
            result.user_cost_usd = previous.user_cost_usd
        if previous.judge and previous.cause in REPLY_RETAINING_CAUSES:
            result.judge = previous.judge.add(result.judge) if result.judge else previous.judge
            result.judge_cost_usd = result.judge.cost_usd

    def _cancel_result_on_disk_error(self, result: TrialResult) -> None:
        """Mark `result` as cancelled if a full or read-only disk may have caused it, so that --resume retries it."""
        used_temp_directory = result.cause is Cause.BAD_TRACE or self._services.sandbox_provider.is_initialized
        if used_temp_directory and (write_error := check_writable(get_temp_directory())):
            self._batch_writer.halt_writes(StorageWriteError(get_temp_directory(), write_error))
        elif not (self._batch_writer.failure and result.cause in _WRITE_FAILURE_CAUSES):
            return
        result.outcome = "skip"
        result.cause = Cause.CANCELLED
        result.checks = ()
        result.scorecard = None

    def _save_attempt(self, trial: Trial, attempt: RunnableAttempt, result: TrialResult) -> None:
        self.results[trial.position] = result
        transcript = attempt.build_transcript()
        encoded_transcript = None
        if self._stores_transcripts or self._archive:
            with suppress(*ENCODING_ERRORS):  # Text that cannot be encoded must not lose a paid result.
                encoded_transcript = encode_transcript(transcript, self._services.gateway.redactor.redact_json)
        if self._archive:
            try:
                self._archive.add_attempt(trial.position, result, encoded_transcript)
            except OSError as error:
                self._batch_writer.halt_writes(StorageWriteError(self._archive.path, error))
        self._batch_writer.add_attempt(trial.position, result, encoded_transcript if self._stores_transcripts else None)
        if result.cause not in REPLY_RETAINING_CAUSES:
            self._reply_store.delete_replies(trial.position)
        if self._span_exporter:
            self._span_exporter.export_attempt(trial, result, transcript.events, attempt.model_calls)
