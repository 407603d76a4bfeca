"""Reuses a baseline's recent trials, so that iterating on the challenger pays for one arm."""

from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any

from evallanes.config.project import Project
from evallanes.execution.policy import RunState
from evallanes.experiments.digests import describe_scenario_graders
from evallanes.experiments.pairing import is_scored
from evallanes.experiments.planning import ExperimentDesign
from evallanes.planning.bundle import compute_scenario_digest
from evallanes.planning.digests import compute_content_digest, compute_digest
from evallanes.results.causes import Cause
from evallanes.results.experiment import BASELINE_REUSE_HOURS, Experiment
from evallanes.results.trial import TrialResult
from evallanes.store.database import Store
from evallanes.version import __version__

_LOCK_FILE_PATTERNS = ("*.lock", "*-lock.json", "*-lock.yaml", "pylock*.toml", "requirements*.txt", "constraints*.txt")
_TrialKey = tuple[str, str, str | None, int]
"""The suite, scenario, row and repeat."""


class BaselineReuse:
    """Copies baseline trials of `history` into the run of `design`. `run_inputs` is stored with that run."""

    def __init__(
        self, design: ExperimentDesign, history: Sequence[Experiment], state: RunState, run_inputs: dict[str, Any]
    ) -> None:
        self._design, self._state, self._run_inputs = design, state, run_inputs
        self.reused_indexes: list[int] = run_inputs.setdefault("reused", [])
        self._sources: dict[_TrialKey, tuple[int, int, TrialResult]] = {}
        """The run number, trial index and result of each reusable trial."""
        if not design.plan.options.lane.is_live:
            return
        digests = run_inputs["baseline_digests"] = _compute_baseline_digests(design)
        state.store.save_summary(state.summary, run_inputs)
        # A provider's latency changes by the hour, so a limit on the time ratio needs both arms to run together.
        if design.acceptance_criteria.max_time_ratio:
            return
        metric = design.acceptance_criteria.metric
        cutoff = datetime.now(UTC) - timedelta(hours=BASELINE_REUSE_HOURS)
        for experiment in takewhile(lambda other: datetime.fromisoformat(other.started_at) > cutoff, history):
            if experiment.id != design.id and experiment.baseline.digest == design.baseline.digest:
                for index, result in _iter_reusable_trials(state.store, experiment, digests, metric):
                    self._sources.setdefault(_get_key(result), (experiment.number, index, result))

    def copy_trials(self, trial_indexes: Iterable[int]) -> None:
        """Give a stored result to each baseline trial among `trial_indexes` that has not been attempted."""
        state, store = self._state, self._state.store
        if not self._sources:
            return
        with store.begin_transaction():
            for index in trial_indexes:
                if index % 2 or index in state.results or state.void_counts[index]:
                    continue
                placeholder = self._design.plan.get_trial(index).create_result(None)
                if source := self._sources.get(_get_key(placeholder)):
                    run_number, source_index, result = source
                    # The judge's spend belongs to the experiment that paid it.
                    result = state.results[index] = replace(result, candidate=placeholder.candidate, judge=None)
                    store.copy_attempt(run_number, source_index, state.summary.number, index, result)
                    self.reused_indexes.append(index)
            store.save_summary(state.summary, self._run_inputs)


def _get_key(result: TrialResult) -> _TrialKey:
    return result.suite, result.scenario, result.row, result.repeat


def _iter_reusable_trials(
    store: Store, experiment: Experiment, digests: dict[str, str], metric: str | None
) -> Iterator[tuple[int, TrialResult]]:
    """Yield the scored baseline trials that `experiment` ran itself, on scenarios whose `digests` are unchanged."""
    stored_inputs = store.list_runs(limit=1, selection=experiment.id)[0].setup
    unchanged_names = {name for name, _ in digests.items() & stored_inputs.get("baseline_digests", {}).items()}
    if not unchanged_names:
        return
    copied_indexes = set(stored_inputs["reused"])
    results = {index: result for index, result in store.load_results(experiment.number).items() if index % 2 == 0}
    # The cause of a broken baseline, such as a missing package, may have been fixed outside the digest.
    if 2 * sum(result.cause is Cause.AGENT_CRASHED for result in results.values()) > len(results):
        return
    for index, result in results.items():
        is_unchanged = f"{result.suite}::{result.scenario}" in unchanged_names
        if is_unchanged and index not in copied_indexes and is_scored(result, metric):
            yield index, result


def _compute_baseline_digests(design: ExperimentDesign) -> dict[str, str]:
    """Return, by scenario name, the digest of everything but the arm that determines the baseline's results."""
    plan, criteria = design.plan, design.acceptance_criteria
    lock_files = [(path.name, compute_content_digest(path)) for path in _find_lock_files(plan.project)]
    shared_digest = compute_digest(__version__, lock_files, criteria.seed, criteria.timeout_seconds, design.setup)
    return {
        f"{group.suite.name}::{group.scenario.settings.id}": compute_digest(
            shared_digest, compute_scenario_digest(plan, group), describe_scenario_graders(plan, [group.scenario])
        )
        for group in plan.groups
    }


def _find_lock_files(project: Project) -> list[Path]:
    """Return the lock files in the root of `project` and in its ancestors, up to the repository's root."""
    directories = [project.root, *project.root.parents]
    depth = next((index for index, directory in enumerate(directories) if (directory / ".git").exists()), 0)
    paths = (
        path for directory in directories[: depth + 1] for name in _LOCK_FILE_PATTERNS for path in directory.glob(name)
    )
    return sorted(filter(Path.is_file, paths))
