"""Selects the old runs of a project's stores, and deletes their transcripts or, on request, their results."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby
from pathlib import Path

from evallanes.common.text import format_truncated_list, pluralize
from evallanes.config.project import Project
from evallanes.pruning.items import Deletion, ObsoleteItem
from evallanes.results.experiment import BASELINE_REUSE_HOURS
from evallanes.results.run import RunSummary
from evallanes.stats.run_comparison import build_comparable_run
from evallanes.store import compaction
from evallanes.store.database import Store
from evallanes.store.records import EXPERIMENTS_DIRECTORY
from evallanes.store.replies import RETENTION_DAYS, find_runs_with_replies

DEFAULT_RETAINED_RUN_COUNT = 5
_MIN_FREE_BYTES = 2**20
"""Fewer unused pages are not worth a VACUUM: the next run fills them."""
_MAX_LISTED_RANGES = 8


@dataclass(frozen=True, slots=True)
class RetentionPolicy:
    """Which runs are old, and what is deleted of them."""

    retained_run_count: int = DEFAULT_RETAINED_RUN_COUNT
    """The number of latest runs to keep in each lane."""
    deletes_results: bool = False


def list_store_directories(project: Project) -> list[Path]:
    """Return the directories of the existing stores of `project` that contain transcripts."""
    directories = (project.state_directory, project.state_directory / EXPERIMENTS_DIRECTORY)
    return [directory for directory in directories if (directory / "store.sqlite").is_file()]


def select_old_runs(store: Store, retained_run_count: int) -> list[int]:
    """Return the runs of `store` outside the `retained_run_count` latest of a lane that no other work needs."""
    runs = [stored.summary for stored in store.list_runs(limit=-1)]
    retained_numbers = {run.number for run in runs if _is_in_use(store, run)} | set(find_runs_with_replies(store))
    run_counts: Counter[object] = Counter()
    lanes_with_full_run = set()
    for run in runs:
        # Regrades are counted separately, so that they do not displace the runs that they were made from.
        group = (run.lane, bool(run.regraded_from))
        run_counts[group] += 1
        is_full = run.status == "complete" and not run.regraded_from and not build_comparable_run(run).is_subset
        if run_counts[group] <= retained_run_count or (
            retained_run_count and is_full and run.lane not in lanes_with_full_run
        ):
            retained_numbers.add(run.number)
        if is_full:
            lanes_with_full_run.add(run.lane)
    # A regrade reads its source run, and reuses the paid verdicts of that run's other regrades.
    retained_numbers |= {run.regraded_from for run in runs if run.regraded_from and run.number in retained_numbers}
    return sorted(run.number for run in runs if retained_numbers.isdisjoint((run.number, run.regraded_from)))


def _is_in_use(store: Store, run: RunSummary) -> bool:
    """Return whether `run` is running, can be continued, or has baseline trials that an experiment may reuse."""
    age = datetime.now(UTC) - datetime.fromisoformat(run.started_at)
    if store.is_claimed(run.number):
        return True
    if _is_experiment_store(store):
        return run.status != "complete" or (run.lane.is_live and age < timedelta(hours=BASELINE_REUSE_HOURS))
    return run.status != "complete" and age < timedelta(days=RETENTION_DAYS)


def _is_experiment_store(store: Store) -> bool:
    return store.directory.name == EXPERIMENTS_DIRECTORY


def find_store_items(project: Project, store: Store, policy: RetentionPolicy) -> Iterator[ObsoleteItem]:
    """Yield an item for `store` if `policy` deletes anything in it, or if it can shrink."""
    old_runs = select_old_runs(store, policy.retained_run_count)
    transcript_bytes = compaction.get_transcript_bytes_by_run(store)
    if not policy.deletes_results:
        old_runs = [number for number in old_runs if number in transcript_bytes]
    free_bytes = compaction.get_free_bytes(store)
    text_bytes = compaction.TextCollector(store, old_runs).unused_bytes
    if not (old_runs or text_bytes or free_bytes >= _MIN_FREE_BYTES or compaction.list_unpacked_attempts(store)):
        return
    content_bytes = text_bytes + sum(transcript_bytes.get(number, 0) for number in old_runs)
    if policy.deletes_results:
        content_bytes += compaction.get_result_bytes(store, old_runs)
    noun = "experiment" if _is_experiment_store(store) else "run"
    content = "results and transcripts" if policy.deletes_results else "transcripts"
    reason = f"the {content} of {pluralize(len(old_runs), noun)} {_format_run_numbers(old_runs)}"
    yield ObsoleteItem(
        os.path.relpath(store.directory / "store.sqlite", project.root),
        reason if old_runs else "unused space and repeated text",
        partial(_prune_store, store, old_runs, policy),
        free_bytes + int(content_bytes * compaction.compute_storage_overhead(store)),
        kind=f"the {content} of {{}} {pluralize(len(old_runs), noun)}",
        count=len(old_runs),
    )


def _prune_store(store: Store, old_runs: Sequence[int], policy: RetentionPolicy) -> Deletion:
    initial_bytes = compaction.get_store_bytes(store.directory)
    for number in old_runs:
        compaction.delete_transcripts(store, number)  # In batches, which keeps the transaction of `delete_run` short.
        if policy.deletes_results:
            compaction.delete_run(store, number)
    compaction.pack_attempts(store)
    compaction.TextCollector(store).delete_unused_texts()
    reason = compaction.shrink_file(store)
    note = f"The file did not shrink, because {reason}. New runs reuse its space; prune again later." if reason else ""
    return Deletion(max(0, initial_bytes - compaction.get_store_bytes(store.directory)), note)


def _format_run_numbers(numbers: Sequence[int]) -> str:
    """Return the sorted `numbers` as in "#1 to #7, #9"."""
    ranges = []
    for _, group in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        first, *others = (number for _, number in group)
        ranges.append(f"#{first} to #{others[-1]}" if others else f"#{first}")
    return format_truncated_list(ranges, _MAX_LISTED_RANGES)
