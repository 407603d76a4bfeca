"""Reads a stored run's private transcripts, for `regrade` and `judge`."""

from pathlib import Path

from evallanes.common.errors import Diagnostic, InputError, SourceLocation, is_private_output_allowed
from evallanes.config.project import Project
from evallanes.history.stored_runs import create_missing_run_error, load_stored_results
from evallanes.results.run import RunSummary
from evallanes.results.transcript import Transcript
from evallanes.results.trial import TrialResult
from evallanes.store.database import Store

MAX_RUNS_SEARCHED = 200
TrialKey = tuple[str, str, str | None, str, int]


def get_trial_key(trial: TrialResult) -> TrialKey:
    """Return a key for `trial` that is stable across runs of a lane without faults."""
    return trial.suite, trial.scenario, trial.row, trial.candidate, trial.repeat


class StoredTranscripts:
    """The results and transcripts of one stored run."""

    def __init__(self, store: Store, number: int) -> None:
        results = load_stored_results(store, number)
        assert results
        self.run: RunSummary = results.run
        self.trials = {get_trial_key(trial): trial for trial in results.trials}
        self._store = store
        self._positions = {get_trial_key(trial): position for position, trial in store.load_results(number).items()}

    def load_transcript(self, key: TrialKey) -> Transcript | None:
        """Return the stored transcript of the trial `key`, if any."""
        position = self._positions.get(key)
        return None if position is None else self._store.load_transcript(self.run.number, position)

    def list_suite_files(self, project: Project) -> list[Path]:
        """Return the distinct paths of the run's suites in `project`."""
        return list(dict.fromkeys(project.root / scenario.suite_file for scenario in self.run.scenarios))


def open_store(project: Project, location: SourceLocation) -> Store:
    """Open the store of `project`, or raise `InputError` at `location` if it has none."""
    if not project.state_directory.is_dir():
        raise create_missing_run_error(location, None)
    return Store(project.state_directory)


def load_stored_transcripts(store: Store, number: int | None, location: SourceLocation) -> StoredTranscripts:
    """Return the transcripts of run `number`, by default the latest. A regrade resolves to its source run."""
    latest_runs = [stored.summary for stored in store.list_runs(limit=MAX_RUNS_SEARCHED, before=number and number + 1)]
    run = next((run for run in latest_runs if (run.number == number if number else not run.regraded_from)), None)
    if run is None:
        raise create_missing_run_error(location, number)
    reject_chaos_run(run, location)
    if not is_private_output_allowed():
        raise InputError(Diagnostic(location, "transcripts are not stored or read when CI is set", "Unset CI."))
    transcripts = StoredTranscripts(store, run.regraded_from or run.number)
    if store.has_pruned_transcripts(transcripts.run.number):
        message = f"the transcripts of run #{transcripts.run.number} were deleted by `evallanes prune`"
        raise InputError(Diagnostic(location, message, "Run it again to store them, or name a later run."))
    if not any(map(transcripts.load_transcript, transcripts.trials)):
        message = f"run #{transcripts.run.number} has no stored transcripts; a run stores none when CI is set"
        hint = "Run it again to store them, or name another run."
        if run.has_archive:
            hint = "Read them from its archive: evallanes regrade --archive FILE --identity KEY."
        raise InputError(Diagnostic(location, message, hint))
    return transcripts


def reject_chaos_run(run: RunSummary, location: SourceLocation) -> None:
    """Raise `InputError` at `location` if `run` injected faults."""
    if run.lane.injects_faults:
        message = f"run #{run.number} is a chaos lane run, whose faults are evaluated as they occur"
        raise InputError(
            Diagnostic(location, message, "Run that lane again, which costs nothing, or name another run.")
        )
