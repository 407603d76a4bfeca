"""Read models of workers and evaluations, returned by the API and rendered by the pages."""

from dataclasses import dataclass
from typing import Literal

from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import Verdict
from evallanes.results.validation import ValidationReport
from evallanes.workspace.capabilities import Problem, WorkerCapabilities
from evallanes.workspace.progress import EventKind, FinalState, Reason
from evallanes.workspace.requests import EvaluationRequest

OFFLINE_AFTER_SECONDS = 45
DELAYED_AFTER_SECONDS = 20
EvaluationKind = Literal["run", "sample", "check"]
EvaluationState = Literal["queued", "running", "cancelling"] | FinalState
WorkerState = Literal["waiting", "online", "offline", "revoked"]
"""`waiting` until the worker first connects."""
MonitoringState = Literal["live", "delayed", "worker_offline"]
"""`delayed`: the worker is online, but its running child has not reported progress."""


@dataclass(frozen=True, slots=True)
class WorkerView:
    """A worker's state and, in `offer`, its approved capabilities."""

    id: str
    name: str
    state: WorkerState
    paired_at: float
    seen_at: float | None
    offer: WorkerCapabilities


@dataclass(frozen=True, slots=True)
class Pairing:
    """A newly paired worker and its credentials."""

    worker: WorkerView
    database_url: str
    """Contains the worker's password, which is not stored. Set it as EVALLANES_WORKER_URL on that machine."""


@dataclass(frozen=True, slots=True)
class PlannedChild:
    """One child of a previewed evaluation."""

    kind: EvaluationKind
    name: str | None
    """The candidate or log name."""
    trials: int
    worst_case_usd: float | None
    """Ignores the cap. None if only the cap bounds the cost."""


@dataclass(frozen=True, slots=True)
class Preview:
    """The trial count and cost bounds of a request."""

    trials: int
    cap_usd: float
    worst_case_usd: float | None
    """At most the cap. None if a candidate has unmetered model calls."""
    children: list[PlannedChild]
    digest: str
    """The digest of the selected profiles. Submit it with the request."""


@dataclass(frozen=True, slots=True)
class Counts:
    """Trial counts by outcome, and the amount charged against the cap."""

    planned: int
    finished: int
    passed: int
    failed: int
    infra: int
    skipped: int
    charged_usd: float
    not_applicable: int = 0
    """The skipped trials that could never have run, such as those to which a fault does not apply."""

    def to_outcome_counts(self) -> OutcomeCounts:
        """Return the counts by outcome alone."""
        return OutcomeCounts(self.passed, self.failed, self.infra, self.skipped)


@dataclass(frozen=True, slots=True)
class ChildView:
    """The state of one child: a candidate's run, a sampling or a check."""

    kind: EvaluationKind
    name: str | None
    state: EvaluationState
    reason: Reason | None
    """Why the child did not complete. Pages show `reason.description`."""
    counts: Counts
    """Once the child has ended, each planned trial that it did not finish is skipped."""
    problems: list[Problem]
    """The errors in a sampling's log, criteria and model names."""


@dataclass(frozen=True, slots=True)
class EventView:
    """A progress event of the child named `child`."""

    at: float
    child: str | None
    kind: EventKind
    trial: str | None


@dataclass(frozen=True, slots=True)
class EvaluationView:
    """An evaluation's request, state and progress."""

    id: str
    """The request id."""
    number: int | None
    """None for a check."""
    kind: EvaluationKind
    request: EvaluationRequest
    worker_id: str
    worker_name: str
    state: EvaluationState
    monitoring: MonitoringState | None
    """None after the evaluation has ended."""
    created_at: float
    reported_at: float | None
    """When the worker last reported progress. Timers stop here unless monitoring is live."""
    ended_at: float | None
    cap_usd: float
    counts: Counts
    children: list[ChildView]
    events: list[EventView]
    """The latest 200, oldest first. Empty in a list."""
    run_number: int | None
    """The merged run's number in the history. None until the evaluation ends, or if no child produced a result."""
    verdict: Verdict | None
    exit_code: int | None
    """The verdict of that run, and the exit code that `evallanes run` or `sample` would give. None without a run."""
    checkup: ValidationReport | None
    """The report of a check, including one from `check_first`. None in a list."""


@dataclass(frozen=True, slots=True)
class EvaluationList:
    """One page of evaluations."""

    total: int
    evaluations: list[EvaluationView]
    """Newest first."""
