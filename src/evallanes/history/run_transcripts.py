"""A run's results and private transcripts, whether they come from the store or from encrypted archives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from evallanes.history.stored_runs import find_stored_run, load_stored_results
from evallanes.results.run import Results, RunSummary
from evallanes.results.transcript import Transcript
from evallanes.results.trial import TrialResult
from evallanes.store.database import Store, deserialize_json


@dataclass(frozen=True, slots=True)
class RunTranscripts:
    """One run. The caller decides whether its transcripts may be displayed."""

    run: RunSummary
    results: dict[int, TrialResult]
    """The latest attempt of each trial that started, in the order of their trial indexes."""
    load_encoded_transcript: Callable[[int], bytes | None]
    """Returns the JSON of the transcript for a key of `results`, or `PRUNED_TRANSCRIPT`."""
    load_reported_results: Callable[[], Results | None]
    """Returns the run as its report shows it."""
    experiment_id: str | None = None

    def load_transcript(self, trial_index: int) -> Transcript | None:
        """Return the transcript for a key of `results`, if it has one."""
        encoded_transcript = self.load_encoded_transcript(trial_index)
        return deserialize_json(Transcript, encoded_transcript) if encoded_transcript else None


def read_stored_run(store: Store, number: int | None, experiment_id: str | None = None) -> RunTranscripts | None:
    """Return run `number` of `store`, by default the latest. It is usable while `store` is open."""
    if (run := find_stored_run(store, number)) is None:
        return None
    return RunTranscripts(
        run,
        store.load_results(run.number),
        partial(store.load_encoded_transcript, run.number),
        partial(load_stored_results, store, run.number),
        experiment_id,
    )
