"""Validates a request against a worker's capabilities and plans its children.

The server does this at submission, and the worker does it again when it claims the request.
"""

import hashlib
from collections.abc import Sequence

from pydantic_core import to_json

from evallanes.common.money import sum_if_known
from evallanes.workspace.capabilities import Cell, Message, Profile, WorkerCapabilities
from evallanes.workspace.requests import (
    CheckRequest,
    EvaluationRequest,
    RequestRejectedError,
    RunRequest,
    SamplingRequest,
)
from evallanes.workspace.views import EvaluationKind, PlannedChild, Preview

MAX_TRIALS = 500_000


class StaleRequestError(RequestRejectedError):
    """The worker's files changed after the approval or the preview, or have errors."""

    def __init__(self, message: str) -> None:
        super().__init__("conflict", message)


class ChildPlan(Message):
    """The plan of one child: a candidate's run, a sampling or a check."""

    kind: EvaluationKind
    name: str | None = None
    trials: int = 0
    worst_case_usd: float | None = 0.0
    is_metered: bool = True
    digests: dict[str, str] = {}
    """Keyed by suite name or log name."""

    @property
    def may_spend(self) -> bool:
        """False for a no-model check, which needs no cap."""
        return self.kind != "check" or self.worst_case_usd != 0


class EvaluationPlan(Message):
    """The cap and the children of an evaluation."""

    cap_usd: float
    children: list[ChildPlan]

    @property
    def digest(self) -> str:
        """A digest of the profiles that the children use."""
        return hashlib.sha256(to_json([(child.name, child.digests) for child in self.children])).hexdigest()[:16]

    def to_preview(self) -> Preview:
        """Return the trial count and worst-case cost of this plan."""
        total_usd = sum_if_known(child.worst_case_usd for child in self.children)
        worst_case_usd = self.cap_usd if total_usd is None else min(self.cap_usd, total_usd)
        return Preview(
            trials=sum(child.trials for child in self.children),
            cap_usd=self.cap_usd,
            worst_case_usd=worst_case_usd if all(child.is_metered for child in self.children) else None,
            children=[
                PlannedChild(child.kind, child.name, child.trials, child.worst_case_usd) for child in self.children
            ],
            digest=self.digest,
        )


def count_children(request: EvaluationRequest) -> int:
    """Return the number of children that `request` has."""
    if not isinstance(request, RunRequest):
        return 1
    return len(request.candidates) + (1 if request.check_first else 0)


def plan_evaluation(request: EvaluationRequest, capabilities: WorkerCapabilities) -> EvaluationPlan:
    """Plan `request` for a worker with `capabilities`. Raises `RequestRejectedError`."""
    if isinstance(request, CheckRequest):
        return EvaluationPlan(cap_usd=capabilities.max_cost_usd, children=[_plan_check(request, capabilities)])
    lane = request.lane if isinstance(request, RunRequest) else "live"
    if problem := capabilities.lane_problems.get("live") or capabilities.lane_problems.get(lane):
        raise StaleRequestError(f"The worker has an error in {problem}")
    cap_usd = request.max_cost_usd or capabilities.max_cost_usd
    children = (
        _plan_runs(request, capabilities)
        if isinstance(request, RunRequest)
        else [_plan_sampling(request, capabilities)]
    )
    if cap_usd > capabilities.max_cost_usd:
        raise RequestRejectedError(
            "invalid", f"This worker's operator allows a cap of at most {capabilities.max_cost_usd:g} USD."
        )
    return EvaluationPlan(cap_usd=cap_usd, children=children)


def plan_and_verify_digest(request: EvaluationRequest, capabilities: WorkerCapabilities) -> EvaluationPlan:
    """Like `plan_evaluation`, but also reject `request` unless its digest matches `capabilities`."""
    plan = plan_evaluation(request, capabilities)
    if not isinstance(request, CheckRequest):
        if request.digest is None:
            raise RequestRejectedError("invalid", "A submission requires the digest from its preview.")
        if request.digest != plan.digest:
            raise StaleRequestError(
                "The digest is stale: the worker's files changed after the preview. Preview it again."
            )
    return plan


def _select_profiles(
    names: Sequence[str], profiles: list[Profile], profile_kind: str, *, must_be_ready: bool = True
) -> list[Profile]:
    profiles_by_name = {profile.name: profile for profile in profiles}
    if len(set(names)) < len(names):
        raise RequestRejectedError("invalid", f"A {profile_kind} is listed twice.")
    if not profiles_by_name.keys() >= set(names):
        raise RequestRejectedError("invalid", f"A selected {profile_kind} is not approved on this worker. Remove it.")
    for profile in (profiles_by_name[name] for name in names if must_be_ready):
        if profile.state == "changed":
            raise StaleRequestError(
                f"The {profile_kind} '{profile.name}' changed since it was approved. Approve it again on the worker."
            )
        if profile.state == "broken":
            detail = profile.problem or "Run the check to list them."
            raise StaleRequestError(f"The {profile_kind} '{profile.name}' has errors. {detail}")
    return [profiles_by_name[name] for name in names]


def _plan_runs(request: RunRequest, capabilities: WorkerCapabilities) -> list[ChildPlan]:
    _select_profiles(request.suites, capabilities.suites, "suite")
    _select_profiles(request.candidates, capabilities.candidates, "candidate")
    if request.repeats > capabilities.max_repeats:
        raise RequestRejectedError(
            "invalid", f"This worker's operator allows at most {capabilities.max_repeats} repeats."
        )
    cells = [
        cell
        for cell in capabilities.cells
        if cell.lane == request.lane and cell.suite in request.suites and cell.candidate in request.candidates
    ]
    for profile_kind, names in (("suite", request.suites), ("candidate", request.candidates)):
        if unused_names := sorted(set(names) - {getattr(cell, profile_kind) for cell in cells}):
            raise RequestRejectedError(
                "invalid", f"The {profile_kind} '{unused_names[0]}' has no trial in this selection. Remove it."
            )
    for cell in cells:
        if cell.obstacle == "credentials":
            message = f"The worker has no API key for '{cell.candidate}'. Export it there and restart the worker."
            raise RequestRejectedError("conflict", message)
        if cell.obstacle:
            raise RequestRejectedError(
                "conflict", f"'{cell.candidate}' is not ready for this lane. Run the check to see why."
            )
    if sum(cell.trials for cell in cells) * request.repeats > MAX_TRIALS:
        raise RequestRejectedError("invalid", f"An evaluation is limited to {MAX_TRIALS:,} trials. Select fewer.")
    runs = [_plan_run(name, [cell for cell in cells if cell.candidate == name], request) for name in request.candidates]
    return [ChildPlan(kind="check"), *runs] if request.check_first else runs


def _plan_run(candidate: str, cells: list[Cell], request: RunRequest) -> ChildPlan:
    total_usd = sum_if_known(cell.worst_case_usd for cell in cells)
    return ChildPlan(
        kind="run",
        name=candidate,
        trials=sum(cell.trials for cell in cells) * request.repeats,
        worst_case_usd=None if total_usd is None else round(total_usd * request.repeats, 12),
        is_metered=all(cell.is_metered for cell in cells),
        digests={cell.suite: cell.digest for cell in cells},
    )


def _plan_sampling(request: SamplingRequest, capabilities: WorkerCapabilities) -> ChildPlan:
    (log,) = _select_profiles([request.log], capabilities.logs, "log")
    criterion_ids = [criterion.id for criterion in request.criteria if criterion.id]
    if len(set(criterion_ids)) < len(criterion_ids):
        raise RequestRejectedError("invalid", "Two criteria have the same id.")
    is_judged = any(criterion.kind == "judge" for criterion in request.criteria)
    if is_judged and not capabilities.judge:
        raise RequestRejectedError("invalid", "This worker's operator approved no judge. Remove the judged criteria.")
    return ChildPlan(
        kind="sample",
        name=log.name,
        worst_case_usd=None if capabilities.judge else 0.0,
        digests={log.name: log.digest or ""},
    )


def _plan_check(request: CheckRequest, capabilities: WorkerCapabilities) -> ChildPlan:
    """Plan a check. Broken profiles are allowed, unless `request.case` asks for a real trial."""
    calls_model = request.case is not None
    for names, profiles, profile_kind in (
        (request.suites, capabilities.suites, "suite"),
        (request.candidates, capabilities.candidates, "candidate"),
    ):
        _select_profiles(
            names or [profile.name for profile in profiles], profiles, profile_kind, must_be_ready=calls_model
        )
    if not capabilities.suites:
        raise RequestRejectedError("conflict", "This worker has no approved suite.")
    return ChildPlan(kind="check", worst_case_usd=None if calls_model else 0.0)
