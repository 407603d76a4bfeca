"""Combines encrypted archives into runs. A run has one archive for each shard, and for each resume on a new runner."""

from collections.abc import Hashable, Sequence
from copy import replace
from pathlib import Path

from evallanes.history.merge import merge_results
from evallanes.history.run_transcripts import RunTranscripts
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import Results, RunSummary
from evallanes.results.trial import TrialResult
from evallanes.store.archive.reader import Archive, read_archives


def read_archived_runs(archive_paths: Sequence[Path], identity_paths: Sequence[Path]) -> list[RunTranscripts]:
    """Decrypt `archive_paths` in memory and return their runs, newest first. Raises `InputError`."""
    archives_by_run: dict[Hashable, list[Archive]] = {}
    for archive in sorted(read_archives(archive_paths, identity_paths), key=lambda archive: archive.header.written_at):
        archives_by_run.setdefault(_get_run_key(archive.header.run), []).append(archive)
    groups = sorted(archives_by_run.values(), key=lambda archives: archives[-1].header.written_at, reverse=True)
    return [_combine_archives(archives) for archives in groups]


def _get_run_key(run: RunSummary) -> Hashable:
    """Shards share an id only if EVALLANES_RUN_ID was set, so they are matched by the values that `merge` compares."""
    if run.shard and run.is_partial_shard:
        return run.lane, run.bundle_id, run.shard.count, *run.shard.agreed.items()
    return run.lane, run.bundle_id, run.id


def _combine_archives(archives: list[Archive]) -> RunTranscripts:
    """Combine the `archives` of one run, which are oldest first."""
    shards: dict[int, tuple[RunSummary, dict[int, TrialResult]]] = {}
    transcripts: dict[int, bytes] = {}
    for archive in archives:
        run = archive.header.run
        shard_index = run.shard.index if run.shard else 1
        earlier_results = shards[shard_index][1] if shard_index in shards else {}
        shards[shard_index] = run, earlier_results | archive.results
        transcripts |= archive.transcripts
    shard_results = [(f"shard {index}", _build_results(*shard)) for index, shard in sorted(shards.items())]
    reported = merge_results(shard_results, []) if len(shards) > 1 else shard_results[0][1]
    results = {index: result for _, attempts in shards.values() for index, result in attempts.items()}
    return RunTranscripts(
        reported.run, dict(sorted(results.items())), transcripts.get, lambda: reported, archives[-1].header.experiment
    )


def _build_results(run: RunSummary, results: dict[int, TrialResult]) -> Results:
    trial_indexes = sorted(results)
    if run.shard:  # An archive omits the trials that never started.
        run = replace(run, shard=replace(run.shard, ranks=trial_indexes))
    if run.status == "running":
        run = replace(run, status="killed", tally=OutcomeCounts(), cost_usd=None, judge_cost_usd=None)
        for result in results.values():
            run.tally.add_trial(result)
        run.tally.skipped += run.planned - len(results)
    return Results(1, run, [results[index] for index in trial_indexes])
