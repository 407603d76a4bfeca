"""Runs one sampling: reads the logs, scores the samples and stores the record."""

import asyncio
import time
from contextlib import closing
from datetime import UTC, datetime

from evallanes.execution.run_context import open_run_context, run_event_loop, run_until_signal
from evallanes.results.judge import JudgeSpend
from evallanes.results.sampling import LogCounts, SamplingResult
from evallanes.sampling.grading import SampleGrader
from evallanes.sampling.history import describe_change
from evallanes.sampling.logs.reader import LogReader
from evallanes.sampling.options import SamplingOptions
from evallanes.sampling.private_details import PrivateDetails
from evallanes.sampling.scorecards import build_scorecards, compute_sample_metrics, set_verdict
from evallanes.sampling.selection import InteractionSampler
from evallanes.store.records import SAMPLINGS_DIRECTORY, save_record
lazy from evallanes.sampling.judging import judge_sampling


def run_sampling(
    options: SamplingOptions, reader: LogReader, details: PrivateDetails, *, retains_failures: bool
) -> tuple[SamplingResult, InteractionSampler]:
    """Score the logs that `options` names, read by `reader`. Unpublished text is added to `details`.

    Invalid logs are rejected before the sampling gets a number, and before anything is spent.
    """
    started_at, start_time = datetime.now(UTC), time.monotonic()
    rules, has_judge = options.rules, bool(options.judge_models)
    with asyncio.Runner() as runner, closing(options.check_context.resources):
        grader = SampleGrader(rules, options.check_context, details, runner)
        sampler = InteractionSampler(
            options.settings,
            rules,
            options.prices,
            grader.apply_free_checks,
            retains_text=has_judge,
            retains_failures=retains_failures,
        )
        sampler.sample_interactions(reader.read_interactions(options.logs))

    async def score_and_store() -> SamplingResult:
        async with open_run_context(options.project.state_directory / SAMPLINGS_DIRECTORY) as context:
            store = context.store
            with store.create_run(options.command_digest, {}) as number:
                sampling = _create_record(number, started_at, options, reader.counts)
                save_record(store, number, sampling)
            signal_number = None
            if has_judge:
                signal_number = await run_until_signal(judge_sampling(sampling, options, sampler, store, details))
            build_scorecards(sampling, sampler)
            sampling.metrics = compute_sample_metrics(sampler, options.rules)
            set_verdict(sampling)
            _set_status(sampling, signal_number)
            sampling.movement = None if sampling.failure else describe_change(sampling, store, options.unsalted_digest)
            sampling.seconds = round(time.monotonic() - start_time, 3)
            save_record(store, number, sampling)
            return sampling

    return run_event_loop(score_and_store()), sampler


def _set_status(sampling: SamplingResult, signal_number: int | None) -> None:
    if signal_number:
        sampling.failure = "interrupted"
        sampling.verdict = "interrupted"
        sampling.exit_code = 128 + signal_number
    elif not sampling.cohorts:
        sampling.failure = "no_samples"
    sampling.status = "failed" if sampling.failure else "complete"


def _create_record(
    number: int, started_at: datetime, options: SamplingOptions, log_counts: LogCounts
) -> SamplingResult:
    settings, models = options.settings, options.judge_models
    return SamplingResult(
        number,
        started_at.isoformat(timespec="seconds"),
        settings.latest,
        settings.pass_mark,
        settings.min_pass_rate,
        settings.window_hours,
        options.cap_usd,
        [rule.info for rule in options.rules],
        options.digest,
        log_counts,
        # If the process is killed, the judge's spend stays unknown.
        judge=JudgeSpend(list(dict.fromkeys(model.name for model in models)), cost_usd=None) if models else None,
        missing_variables=tuple(dict.fromkeys(name for model in models for name in model.missing_variables)),
    )
