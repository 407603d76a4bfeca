"""Reads stored samplings, and compares each with the previous one."""

from evallanes.reporting.history import format_delta
from evallanes.results.sampling import SamplingResult
from evallanes.store.database import Store
from evallanes.store.records import load_latest_records, load_record, save_record


def list_latest_samplings(store: Store, limit: int, up_to: int | None = None) -> list[SamplingResult]:
    """Return at most `limit` samplings of `store`, numbered `up_to` or lower, newest first.

    A sampling that a killed process left running is marked as failed.
    """
    samplings = load_latest_records(store, SamplingResult, limit, up_to)
    for index, sampling in enumerate(samplings):
        if sampling.status == "running" and store.claim_run(sampling.number):
            # It may have ended since it was read.
            sampling = samplings[index] = load_record(store, SamplingResult, sampling.number) or sampling
            if sampling.status == "running":
                sampling.status, sampling.failure = "failed", "killed"
                save_record(store, sampling.number, sampling)
    return samplings


def describe_change(sampling: SamplingResult, store: Store, unsalted_digest: str | None = None) -> str:
    """Describe the change from the previous sampling in `store` to `sampling`.

    `unsalted_digest` is the digest of the criteria as earlier releases stored it.
    """
    for previous in list_latest_samplings(store, 1, up_to=sampling.number - 1):
        if previous.criteria_digest == unsalted_digest:
            previous.criteria_digest = sampling.criteria_digest
        pass_count_delta = (
            sampling.passed - previous.passed
            if _get_comparison_key(sampling) == _get_comparison_key(previous)
            else None
        )
        return format_delta(previous.number, previous.status, pass_count_delta)
    return format_delta(None, None, None)


def _get_comparison_key(sampling: SamplingResult) -> object:
    """Pass counts are comparable only with the same criteria, models and sample counts."""
    counts = {
        cohort.model: (cohort.scored, [result.total > 0 for result in cohort.criteria]) for cohort in sampling.cohorts
    }
    return sampling.criteria_digest, counts
