"""Formats the differences between a run and an earlier one."""

from msgspec import Struct

from evallanes.reporting import formatting
from evallanes.results.run import Results
from evallanes.results.statistics import Change, Changes
from evallanes.results.trial import TrialResult


class ChangedTrial(Struct, frozen=True):
    """A trial whose outcome differs from the earlier run's."""

    trial: TrialResult
    name: str
    previous_outcome: str
    """Such as "was PASS", or "new"."""
    reason: str

    def __str__(self) -> str:
        text = f"{self.name} ({self.previous_outcome})"
        return f"{text}: {self.reason}" if self.reason else text


class ChangeList(Struct, frozen=True):
    """The newly failing or the newly passing trials."""

    title: str
    total: int
    trials: list[ChangedTrial]
    """The first few of `total`."""


def format_changes(changes: Changes, baseline_name: str | None = None, emphasis: str = "") -> str:
    """Return the counts in `changes` as one sentence.

    `baseline_name` replaces "run #N", and `emphasis` is the markup around the newly failing and passing counts.
    """
    primary_counts = {"newly failing": changes.newly_failing, "newly passing": changes.newly_passing}
    secondary_counts = {
        "still failing": changes.still_failing,
        "newly skipped": changes.newly_skipped,
        "added": changes.added,
        "no longer run": changes.removed,
    }
    counts = [f"{emphasis}{number:,} {label}{emphasis}" for label, number in primary_counts.items()]
    counts += [f"{number:,} {label}" for label, number in secondary_counts.items() if number]
    return f"Against {baseline_name or f'run #{changes.against}'}: {', '.join(counts)}."


def build_change_lists(changes: Changes, results: Results) -> list[ChangeList]:
    """Return the newly failing, then the newly passing trials of `results`, omitting an empty list."""
    files = {(scenario.suite, scenario.id): scenario.file for scenario in results.run.scenarios}

    def describe_change(change: Change) -> ChangedTrial:
        trial = results.trials[change.trial]
        reason = "; ".join(formatting.list_failure_reasons(trial, files[trial.suite, trial.scenario]))
        previous_outcome = f"was {change.was.upper()}" if change.was else "new"
        return ChangedTrial(trial, formatting.format_trial_name(trial), previous_outcome, reason)

    lists = [
        ChangeList("Newly failing", changes.newly_failing, list(map(describe_change, changes.first_failing))),
        ChangeList("Newly passing", changes.newly_passing, list(map(describe_change, changes.first_passing))),
    ]
    return [change_list for change_list in lists if change_list.total]
