"""Counts trials by outcome and by gate status."""

from dataclasses import dataclass, field

from evallanes.results.causes import INAPPLICABLE_CAUSES
from evallanes.results.trial import GateStatus, TrialResult


@dataclass(slots=True)
class OutcomeCounts:
    """The number of trials with each outcome."""

    passed: int = 0
    failed: int = 0
    infra: int = 0
    skipped: int = 0
    not_applicable: int = 0
    """The number of skipped trials that could never have run."""
    xfail_passed: int = 0
    """The number of passed trials that have `xfail`."""
    gate_statuses: dict[GateStatus, int] = field(default_factory=dict)
    """The number of passed or failed trials with each `gate_status`."""

    def add_trial(self, trial: TrialResult) -> None:
        """Increment the count for the outcome of `trial`."""
        outcome = trial.outcome
        if trial.gate_status:
            self.gate_statuses[trial.gate_status] = self.count_status(trial.gate_status) + 1
        if outcome == "pass":
            self.passed += 1
            self.xfail_passed += bool(trial.xfail)
        elif outcome == "fail":
            self.failed += 1
        elif outcome == "infra":
            self.infra += 1
        else:
            self.skipped += 1
            self.not_applicable += trial.cause in INAPPLICABLE_CAUSES

    def count_status(self, *statuses: GateStatus) -> int:
        """Return the number of trials with any of `statuses`."""
        return sum(self.gate_statuses.get(status, 0) for status in statuses)

    @property
    def gated_passed(self) -> int:
        """The number of passed trials that are evidence for the gate."""
        return self.passed - self.xfail_passed

    @property
    def gated_failed(self) -> int:
        """The number of failed trials that neither `xfail` nor a scenario's `min_pass_rate` excuses."""
        return self.failed - self.count_status("expected_failure", "tolerated_failure")

    @property
    def gated_scored(self) -> int:
        """The denominator of the pass rate that a lane gates on."""
        return self.gated_passed + self.gated_failed

    @property
    def scored(self) -> int:
        """The number of trials that passed or failed."""
        return self.passed + self.failed

    @property
    def total(self) -> int:
        """The number of trials with any outcome."""
        return self.scored + self.infra + self.skipped

    @property
    def applicable(self) -> int:
        """The number of trials that could have been scored."""
        return self.total - self.not_applicable

    def meets_min_scored(self, min_scored: float) -> bool:
        """Return whether the scored fraction of applicable trials is at least `min_scored`.

        False if none was scored.
        """
        return self.scored > 0 and self.scored / self.applicable >= min_scored


@dataclass(slots=True)
class TagResult:
    """The outcomes of one candidate's trials that have `tag`."""

    tag: str
    candidate: str
    tally: OutcomeCounts
