"""Executes a job (a run, a check or a sampling) after verifying it against the operator's approval."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCollector,
    InputError,
    SourceLocation,
    is_private_output_allowed,
)
from evallanes.common.text import format_truncated_list
from evallanes.config.project import Project
from evallanes.config.salt import load_salt
from evallanes.execution.driver import run_and_report
from evallanes.execution.run_context import run_event_loop
from evallanes.planning.builder import build_plan
from evallanes.planning.plan import Plan
from evallanes.results.run import Results
from evallanes.results.sampling import SamplingResult
from evallanes.results.validation import ValidationReport
from evallanes.workspace.job_planning import plan_evaluation
from evallanes.workspace.progress import MAX_PROBLEMS, Reason
from evallanes.workspace.requests import CheckRequest, RequestRejectedError, RunRequest, SamplingRequest
from evallanes.workspace.result_codec import ChildRecord, build_problem
from evallanes.workspace.run_summaries import count_sampling_outcomes
from evallanes.workspace.worker import digests, logs
from evallanes.workspace.worker.approval import Approval
from evallanes.workspace.worker.jobs import Job, JobDirectory, Outcome
from evallanes.workspace.worker.reporter import ProgressReporter
lazy from evallanes.reporting.sampling.failure_groups import describe_logged_models
lazy from evallanes.validation.project import validate_project
lazy from evallanes.workspace.worker.capability_scan import CapabilityScan
lazy from evallanes.workspace.worker.sampling_job import sample_log


class JobRejectedError(Exception):
    """The job must not run, for `reason`."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


def _require(condition: object, reason: Reason = Reason.NOT_APPROVED) -> None:
    if not condition:
        raise JobRejectedError(reason)


@dataclass(slots=True)
class JobExecutor:
    """Executes `job` inside its supervisor."""

    job: Job
    project: Project
    approval: Approval
    job_directory: JobDirectory
    reporter: ProgressReporter

    def execute_job(self) -> tuple[Outcome, ChildRecord]:
        """Run the job and return its outcome and record. Raises `JobRejectedError`."""
        request = self.job.request
        if self.job.child.may_spend:
            _require(self.job.cap_usd <= digests.get_max_cost_usd(self.project, self.approval))
        if isinstance(request, SamplingRequest):
            return self._execute_sampling(request)
        if isinstance(request, CheckRequest) or self.job.child.kind == "check":
            return self._execute_check(request)
        return self._execute_run(request)

    def _resolve_approved_paths(self, suites: Iterable[str], candidates: Iterable[str]) -> list[Path]:
        """Look up `suites` and `candidates` among the approved names. No name is ever joined to a path."""
        approved = digests.find_approved_suites(self.project, self.approval, DiagnosticCollector())
        _require(approved.keys() >= set(suites))
        _require(not self.approval.candidates or set(self.approval.candidates) >= set(candidates))
        return [approved[name] for name in suites]

    def _build_outcome(self, *, was_stopped: bool, charged_usd: float | None) -> Outcome:
        if was_stopped and not self.job_directory.is_stop_requested:
            return Outcome(state="interrupted", reason=Reason.STOPPED, charged_usd=charged_usd)
        return Outcome(state="cancelled" if was_stopped else "completed", charged_usd=charged_usd)

    def _execute_run(self, request: RunRequest) -> tuple[Outcome, Results]:
        child = self.job.child
        assert child.name
        _require(request.repeats <= self.approval.max_repeats)
        flags = {
            "lane": request.lane,
            "candidate": [child.name],
            "repeats": request.repeats,
            "max-cost": self.job.cap_usd,
        }
        with build_plan(
            digests.UnfilteredProject(self.project.root),
            self._resolve_approved_paths(child.digests, [child.name]),
            flags,
        ) as plan:
            self._verify_plan(plan)
            run_outcome = run_and_report(plan, self.reporter, use_color=False)
        run = run_outcome.results.run
        self.reporter.outcome_counts = run.tally
        if run.status == "capped":
            return Outcome(state="interrupted", reason=Reason.CAPPED, charged_usd=run.charged_usd), run_outcome.results
        return self._build_outcome(
            was_stopped=run.status == "interrupted", charged_usd=run.charged_usd
        ), run_outcome.results

    def _verify_plan(self, plan: Plan) -> None:
        """Check the digests of `plan` itself, so that files cannot change between the check and the run."""
        pairs = {(group.suite.name, candidate): group.suite for group in plan.groups for candidate in group.candidates}
        cell_digests = [digests.compute_cell_digests(plan, suite, candidate) for (_, candidate), suite in pairs.items()]
        child = self.job.child
        matches_request = {entry.suite_name: entry.cell for entry in cell_digests} == child.digests
        _require(matches_request and len(plan.positions) == child.trials, Reason.STALE)
        _require(all(self.approval.is_approved(entry.pins) for entry in cell_digests))

    def _execute_check(self, request: RunRequest | CheckRequest) -> tuple[Outcome, ValidationReport]:
        case = request.case if isinstance(request, CheckRequest) else None
        if case is not None:
            try:
                plan_evaluation(request, CapabilityScan(self.project.root, self.approval).capabilities)
            except RequestRejectedError:
                raise JobRejectedError(Reason.STALE) from None
        paths = self._resolve_approved_paths(request.suites, request.candidates) or self.approval.resolve_suite_paths(
            self.project
        )
        candidate_names = ",".join(request.candidates or self.approval.candidates) or None
        project = self.project if isinstance(request, CheckRequest) else digests.UnfilteredProject(self.project.root)
        cap = None if case is None else str(self.job.cap_usd)
        validation = run_event_loop(
            validate_project(project, candidate_names, suites=paths, case=case, lane=request.lane, max_cost=cap)
        )
        report = validation.report
        # Digests that leave this machine are salted exactly once. Validation salts them only when CI is set.
        if is_private_output_allowed():
            salt = load_salt(self.project.root)
            report.digests = {name: salt.hash_digest(unsalted) for name, unsalted in report.digests.items()}
            for candidate in report.candidates:
                candidate.digest = candidate.digest and salt.hash_digest(candidate.digest)
        spent_usd = validation.dry_run.summary.charged_usd if validation.dry_run else 0.0
        self.reporter.charged_usd = spent_usd
        return Outcome(state="completed", charged_usd=spent_usd, lets_others_run=report.ok), report

    def _execute_sampling(self, request: SamplingRequest) -> tuple[Outcome, SamplingResult]:
        approval, name = self.approval, request.log
        _require(name in approval.logs)
        grader_files = logs.find_grader_files(self.project, approval)
        unsalted_digest = logs.compute_log_digest(self.project, approval, name, grader_files)
        _require(
            {name: load_salt(self.project.root).hash_digest(unsalted_digest)} == self.job.child.digests, Reason.STALE
        )
        _require(approval.is_approved(logs.build_log_pin(name, unsalted_digest)))
        is_judged = any(criterion.judge for criterion in request.criteria)
        _require(not is_judged or logs.get_judge_model(self.project, approval))
        try:
            sampling = sample_log(self.project, approval, request, self.job.cap_usd, self.job_directory.path)
        except InputError as error:
            print(error, file=sys.stderr)
            self.reporter.problems = [build_problem(item) for item in error.diagnostics[:MAX_PROBLEMS]]
            raise JobRejectedError(Reason.BAD_SAMPLING_INPUT) from None
        self.reporter.outcome_counts = count_sampling_outcomes(sampling)
        cost = sampling.judge.cost_usd if sampling.judge else 0.0
        self.reporter.charged_usd = self.job.cap_usd if cost is None else cost  # Unknown: assume the cap.
        if sampling.models_without_samples and sampling.logged_models:
            names = format_truncated_list(sampling.models_without_samples, MAX_PROBLEMS)
            message, hint = f"no interaction has the model {names}", describe_logged_models(sampling)
            self.reporter.problems = [build_problem(Diagnostic(SourceLocation(name), message, hint))]
        if sampling.failure == "no_samples":
            reason = Reason.UNKNOWN_MODEL if sampling.logged_models else Reason.NO_SAMPLES
            return Outcome(state="failed", reason=reason), sampling
        return self._build_outcome(was_stopped=sampling.failure is not None, charged_usd=None), sampling
