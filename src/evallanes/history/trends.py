"""Computes a finished run's trend from its history, and adds the run to that history."""

import re
from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path

from evallanes.common.file_locks import lock_directory
from evallanes.common.filesystem import translate_write_errors, write_atomically
from evallanes.config.project import Project
from evallanes.config.report import AlertSettings
from evallanes.config.salt import SALT_FILE, Salt, load_salt
from evallanes.history.stored_runs import MERGED_RUNS_DIRECTORY, compare_with_stored_runs
from evallanes.history.trial_table import build_trial_table
from evallanes.planning.digests import compute_digest
from evallanes.planning.plan import Plan
from evallanes.results.digests import get_salt_id
from evallanes.results.run import Results, RunSummary
from evallanes.results.statistics import MAX_HISTORY_ENTRIES
from evallanes.results.trend import HISTORY_DAYS, RECORDING_COMPONENT, SELECTION_COMPONENT
from evallanes.results.trial import TrialResult
from evallanes.stats.run_comparison import build_history, compare_runs, find_comparable_run, renumber_runs
from evallanes.stats.run_statistics import RunStatistics
from evallanes.store.database import Store, deserialize_json
from evallanes.store.results_json import InvalidResultsFileError, iter_results_json, read_results, read_summary
lazy from evallanes.stats.trend import StoredRunReport, compute_trend

_MAX_RUNS_SEARCHED = 2 * HISTORY_DAYS
_NO_SHARED_SALT = (
    "Warning: the last run had another salt, so scenarios were matched by name and edits were not detected. "
    f"Run `openssl rand -hex 16 > {SALT_FILE}` and commit the file."
)
_ENTRY_FILE_NAME = re.compile(r"\d{4}-\d\d-\d\d-[0-9a-f]{16}\.json")


def attach_history(plan: Plan, results: Results, store: Store) -> None:
    """Set the interval, trend, changes and history of `results`. Call it before the summary is saved."""
    run = results.run
    run.interval = RunStatistics(results.trials).compute_interval()
    may_have_history = (
        plan.options.history or run.number > 1 or (plan.project.state_directory / MERGED_RUNS_DIRECTORY).is_dir()
    )
    if plan.selection.alerts and may_have_history:
        update_trend(results, plan.options.history, plan.project, store, plan.selection.alerts)
    compare_with_stored_runs(results, build_trial_table(plan), store)


def update_trend(
    results: Results,
    history: str | None,
    project: Project,
    store: Store,
    settings: AlertSettings,
    *,
    merged: bool = False,
) -> None:
    """Set the trend of `results` from the `history` directory, else from `store` and the project's merged runs."""
    run = results.run
    directory = _HistoryDirectory(Path(history) if history else project.state_directory / MERGED_RUNS_DIRECTORY)
    reports = [*directory.iter_reports(), *(() if history else _iter_stored_reports(store, run))]
    earlier_reports = _select_earlier_reports(run, reports)
    salt = load_salt(project.root)
    for report in earlier_reports:
        _apply_salt_to_old_digests(report.run, salt)
    trend = run.trend = compute_trend(results, earlier_reports, settings)
    if history or merged:
        compare_with_reports(results, earlier_reports)
        if run.tally.scored:
            directory.add_results(results)
    trend.warnings = list(dict.fromkeys(directory.warnings))
    if not salt.is_shared and earlier_reports and _get_salt_ids(earlier_reports[0].run) - _get_salt_ids(run):
        trend.warnings.append(_NO_SHARED_SALT)


def _apply_salt_to_old_digests(run: RunSummary, salt: Salt) -> None:
    """Apply `salt` to the digests of `run` that an earlier release published unsalted."""
    for infos in (run.scenarios, run.candidates):
        for info in infos:
            if info.digest and not get_salt_id(info.digest):
                info.digest = salt.hash_with_id(info.digest)


def _get_salt_ids(run: RunSummary) -> set[str]:
    return {get_salt_id(scenario.digest) for scenario in run.scenarios if scenario.digest}


def compare_with_reports(results: Results, earlier_reports: list[StoredRunReport]) -> None:
    """Set `results.history` and `results.changes` from `earlier_reports`, which are newest first."""
    runs = renumber_runs([*(report.run for report in reversed(earlier_reports)), results.run])
    results.history, results.changes = build_history(runs, len(runs)), None
    earlier_runs = runs[-2::-1]
    if previous_run := find_comparable_run(results.run, earlier_runs):
        report = next(report for report, run in zip(earlier_reports, earlier_runs, strict=True) if run is previous_run)
        if trials := report.load_trials():
            results.changes = compare_runs(results, Results(1, previous_run, list(trials)))


def _select_earlier_reports(run: RunSummary, reports: list[StoredRunReport]) -> list[StoredRunReport]:
    """Return the `reports` that count toward the trend of `run`: newest first, and the latest of each run."""
    latest = {
        _compute_run_key(report.run): report
        for report in sorted(reports, key=lambda report: get_chronological_key(report.run))
    }
    latest.pop(_compute_run_key(run), None)
    eligible_reports = [
        report
        for report in latest.values()
        if report.run.lane == run.lane
        and report.run.tally.scored
        and 0 <= _count_days_before(report.run.day, run) <= HISTORY_DAYS
        if not (
            report.run.shard
            or report.run.merge_problems
            or report.run.regraded_from
            or RECORDING_COMPONENT in report.run.bundle
        )
    ]
    return sorted(eligible_reports, key=lambda report: get_chronological_key(report.run), reverse=True)


def _compute_run_key(run: RunSummary) -> str:
    return compute_digest(run.bundle_id, run.id or (run.started_at, run.number))


def get_chronological_key(run: RunSummary) -> tuple[str, str, int]:
    """Return a key that sorts `run` chronologically."""
    return run.day, run.started_at, run.number


def _count_days_before(day: str, run: RunSummary) -> int:
    return (date.fromisoformat(run.day) - date.fromisoformat(day)).days


def _iter_stored_reports(store: Store, run: RunSummary) -> Iterator[StoredRunReport]:
    """Yield the lane's latest runs, and as many of this selection as a trend can use, however large `store` is."""

    def load_trials(number: int) -> list[TrialResult]:
        return list(store.load_results(number).values())

    query = """SELECT number, summary FROM runs WHERE json_extract(summary, '$.lane') = :lane
               AND (:selection IS NULL OR json_extract(summary, :path) = :selection)
               ORDER BY number DESC LIMIT :limit"""
    summaries: dict[int, str] = {}
    for selection, limit in ((None, MAX_HISTORY_ENTRIES), (run.bundle.get(SELECTION_COMPONENT), _MAX_RUNS_SEARCHED)):
        parameters = {
            "lane": run.lane,
            "path": f'$.bundle."{SELECTION_COMPONENT}"',
            "selection": selection,
            "limit": limit,
        }
        summaries.update(store.connection.execute(query, parameters))
    for number, text in summaries.items():
        if (summary := deserialize_json(RunSummary, text)).verdict:
            yield StoredRunReport(summary, partial(load_trials, number))


class _HistoryDirectory:
    """A history directory. Any results file under it counts; only files named by `add_results` are ever deleted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.warnings: list[str] = []

    def iter_reports(self) -> Iterator[StoredRunReport]:
        for path in sorted(self._path.rglob("*.json")):
            if path.name != "manifest.json" and path.is_file():
                try:
                    yield StoredRunReport(read_summary(path), partial(self._read_trials, path))
                except InvalidResultsFileError as error:
                    self._add_warning(path, error)

    def _read_trials(self, path: Path) -> list[TrialResult] | None:
        try:
            return read_results(path).trials
        except InvalidResultsFileError as error:
            self._add_warning(path, error)
            return None

    def _add_warning(self, path: Path, error: InvalidResultsFileError) -> None:
        self.warnings.append(
            f"Warning: skipped the corrupted history file {path.relative_to(self._path)}, which {error}."
        )

    def add_results(self, results: Results) -> None:
        run = results.run
        suffix = f"-{_compute_run_key(run)}.json"
        entry = self._path / f"{run.day}{suffix}"
        with translate_write_errors(self._path), lock_directory(self._path):
            write_atomically(entry, iter_results_json(results), self._path / ".draft")
            # A date pinned in the future must not empty the history.
            oldest = min(date.fromisoformat(day).toordinal() for day in (run.day, run.started_at[:10])) - HISTORY_DAYS
            first_day = date.fromordinal(max(1, oldest)).isoformat()
            for path in self._path.iterdir():
                is_history_entry = path != entry and _ENTRY_FILE_NAME.fullmatch(path.name)
                if is_history_entry and (path.name.endswith(suffix) or path.name < first_day):
                    path.unlink(missing_ok=True)
