"""Merges the runs of an evaluation's candidates into one run, treating each as a shard."""

from collections import Counter
from copy import replace
from dataclasses import dataclass

from evallanes.history.merge import merge_results
from evallanes.history.verdict import get_run_status
from evallanes.planning.digests import compute_digest
from evallanes.results.run import Results, ShardInfo
from evallanes.results.trend import SELECTION_COMPONENT
from evallanes.stats.run_comparison import build_trial_key
from evallanes.workspace.requests import RunRequest
from evallanes.workspace.views import EvaluationState


@dataclass(frozen=True, slots=True)
class IncompleteChild:
    """A child that did not complete."""

    candidate: str
    state: EvaluationState
    is_capped: bool
    finished: int
    planned: int

    @property
    def description(self) -> str:
        """The entry for the merged run's `merge_problems`."""
        if self.is_capped:
            outcome = "reached the cap"
        elif self.state == "failed":
            outcome = "failed"
        else:
            outcome = f"was {self.state}"
        return f"The run of {self.candidate} {outcome} after {self.finished:,} of its {self.planned:,} trials."


def is_valid_child_result(
    results: Results, request: RunRequest, candidate: str, planned: int, *, is_complete: bool
) -> bool:
    """Return whether `results` contains only trials of `candidate` that `request` asked for.

    With `is_complete`, it must have exactly `planned` trials; otherwise it may have fewer.
    """
    run, trials = results.run, results.trials
    scenarios = {(scenario.suite, scenario.id) for scenario in run.scenarios if scenario.suite in request.suites}
    trial_keys = set(map(build_trial_key, trials))
    return (
        run.lane == request.lane
        and [run_candidate.id for run_candidate in run.candidates] == [candidate]
        and len(trial_keys) == len(trials)
        and ((len(trials), get_run_status(trials)) == (planned, "complete") if is_complete else len(trials) <= planned)
        and all(
            trial.candidate == candidate
            and (trial.suite, trial.scenario) in scenarios
            and trial.repeat <= request.repeats
            for trial in trials
        )
    )


def merge_child_results(
    evaluation_id: str,
    request: RunRequest,
    child_results: list[Results],
    *,
    planned: int,
    cap_usd: float,
    incomplete_children: list[IncompleteChild],
) -> Results:
    """Merge `child_results` into one run of `planned` trials, with the id `evaluation_id` and `cap_usd`.

    If there are `incomplete_children`, the run cannot pass.
    """
    scenarios = {(scenario.suite, scenario.id): scenario for child in child_results for scenario in child.run.scenarios}
    bundle = {name: value for child in child_results for name, value in child.run.bundle.items()}
    bundle[SELECTION_COMPONENT] = f"evaluation {compute_digest(sorted(request.suites), sorted(request.candidates))[:8]}"
    shards = [
        replace(
            child.run,
            id=evaluation_id,
            scenarios=list(scenarios.values()),
            candidates=[candidate for sibling in child_results for candidate in sibling.run.candidates],
            bundle=bundle,
            bundle_id=compute_digest(bundle),
            merge_problems=[],
            shard=ShardInfo(index, len(child_results), planned, {}, ranks),
        )
        for index, (child, ranks) in enumerate(
            zip(child_results, _compute_ranks(child_results, list(scenarios)), strict=True), 1
        )
    ]
    files = [("", Results(1, run, child.trials)) for run, child in zip(shards, child_results, strict=True)]
    results = merge_results(files, [incomplete.description for incomplete in incomplete_children])
    run = results.run
    run.cap_usd, run.seconds = cap_usd, round(sum(child.run.seconds for child in child_results), 3)
    if incomplete_children:
        run.status = "capped" if all(incomplete.is_capped for incomplete in incomplete_children) else "interrupted"
    return results


def _compute_ranks(child_results: list[Results], scenarios: list[tuple[str, str]]) -> list[list[int]]:
    """Return each trial's index in a normal run: ordered by scenario, then row, repeat and fault, then candidate."""
    scenario_indexes = {scenario: index for index, scenario in enumerate(scenarios)}
    keys: list[list[tuple[int, int, int]]] = []
    for index, child in enumerate(child_results):
        trial_counts: Counter[int] = Counter()
        keys.append([])
        for trial in child.trials:
            scenario_index = scenario_indexes[trial.suite, trial.scenario]
            trial_counts[scenario_index] += 1
            keys[-1].append((scenario_index, trial_counts[scenario_index], index))
    ranks = {key: rank for rank, key in enumerate(sorted(key for child_keys in keys for key in child_keys))}
    return [[ranks[key] for key in child_keys] for child_keys in keys]
