"""Copies an archived run into the store, so that a regrade has a source run to be compared with."""

from collections.abc import Iterable
from copy import replace
from itertools import product

from evallanes.common.errors import Diagnostic, InputError, is_private_output_allowed
from evallanes.common.filesystem import translate_write_errors
from evallanes.common.json_codec import encode_json
from evallanes.history.run_transcripts import RunTranscripts
from evallanes.history.stored_transcripts import StoredTranscripts, TrialKey, get_trial_key, reject_chaos_run
from evallanes.history.trial_table import TrialGroupNames, TrialTable
from evallanes.planning.digests import compute_digest
from evallanes.regrade.planning import COMMAND_LOCATION
from evallanes.results.transcript import Transcript
from evallanes.store.database import Store
from evallanes.store.records import save_record


def select_archived_run(runs: list[RunTranscripts], number: int | None) -> RunTranscripts:
    """Return the only one of `runs`, or the only one with `number`. Raises `InputError` if it cannot be regraded."""
    matches = [archived for archived in runs if number in (None, archived.run.number)]
    if len(matches) != 1:
        message = f"the archives contain {len(matches)} different runs" if matches else f"no archive has run #{number}"
        raise InputError(Diagnostic(COMMAND_LOCATION, message, "Pass only the archives of one run."))
    if matches[0].experiment_id:
        message = "the archive is an experiment's, whose arms are not candidates of the suites"
        raise InputError(Diagnostic(COMMAND_LOCATION, message, "Run the experiment again."))
    reject_chaos_run(matches[0].run, COMMAND_LOCATION)
    return matches[0]


def import_archived_run(store: Store, archived: RunTranscripts) -> StoredTranscripts:
    """Add `archived` to `store`, unless it is already there. When `CI` is set, its transcripts stay in memory."""
    stores_text = is_private_output_allowed()
    source_indexes = {get_trial_key(result): index for index, result in archived.results.items()}
    identity = f"archive {compute_digest(encode_json([archived.run, list(archived.results), stores_text]).decode())}"
    if stored_runs := store.list_runs(limit=1, selection=identity):
        number = stored_runs[0].summary.number
    else:
        groups, keys = _build_trial_groups(source_indexes)
        outcomes = (archived.results[source_indexes[key]].outcome[0] if key in source_indexes else " " for key in keys)
        with translate_write_errors(store.directory), store.create_run(identity, {}) as number:
            store.save_summary(replace(archived.run, number=number, shard=None))
            save_record(store, number, TrialTable(groups, "".join(outcomes)))
            for position, key in enumerate(keys):
                if (index := source_indexes.get(key)) is not None:
                    transcript = archived.load_encoded_transcript(index) if stores_text else None
                    store.add_attempt(number, position, archived.results[index], transcript)
    return _ImportedTranscripts(store, number, archived, source_indexes)


class _ImportedTranscripts(StoredTranscripts):
    def __init__(
        self, store: Store, number: int, archived: RunTranscripts, source_indexes: dict[TrialKey, int]
    ) -> None:
        super().__init__(store, number)
        self._archived, self._source_indexes = archived, source_indexes

    def load_transcript(self, key: TrialKey) -> Transcript | None:
        return self._archived.load_transcript(self._source_indexes[key])


def _build_trial_groups(keys: Iterable[TrialKey]) -> tuple[list[TrialGroupNames], list[TrialKey]]:
    """Return the smallest groups that contain `keys`, and the key at each of their positions."""
    keys_by_scenario: dict[tuple[str, str], list[TrialKey]] = {}
    for key in keys:
        keys_by_scenario.setdefault(key[:2], []).append(key)
    groups = []
    ordered_keys: list[TrialKey] = []
    for (suite, scenario), group_keys in keys_by_scenario.items():
        rows = list(dict.fromkeys(row for _, _, row, _, _ in group_keys))
        candidates = list(dict.fromkeys(candidate for _, _, _, candidate, _ in group_keys))
        repeats = max(repeat for *_, repeat in group_keys)
        groups.append(TrialGroupNames(suite, scenario, len(ordered_keys), rows, repeats, [None], candidates))
        ordered_keys += (
            (suite, scenario, row, candidate, repeat)
            for row, repeat, candidate in product(rows, range(1, repeats + 1), candidates)
        )
    return groups, ordered_keys
