"""Computes this machine's capabilities. The daemon runs it as a subprocess, so that it never loads user files."""

import sys
from collections import Counter, defaultdict
from copy import replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError
from pydantic_core import to_json

from evallanes.common.errors import DiagnosticCollector, InputError, SourceLocation
from evallanes.common.money import sum_if_known
from evallanes.config.salt import load_salt
from evallanes.gateway.redaction import SecretRedactor
from evallanes.loading.candidate import LoadedCandidate
from evallanes.planning.builder import build_unchecked_plan
from evallanes.planning.cost_estimate import estimate_trial_worst_case_usd
from evallanes.planning.digests import compute_digest
from evallanes.planning.plan import Plan
from evallanes.workspace.capabilities import Cell, Problem, Profile, ProfileState, WorkerCapabilities, WorkspaceLane
from evallanes.workspace.result_codec import build_problem
from evallanes.workspace.worker import digests, logs
from evallanes.workspace.worker.approval import Approval
from evallanes.workspace.worker.digests import CellDigests, UnfilteredProject


class CapabilityScan:
    """Loads everything under `root` that `approval` covers, and describes it in `capabilities`."""

    def __init__(self, root: Path, approval: Approval) -> None:
        self._project, self._approval = UnfilteredProject(root), approval
        self.diagnostics = DiagnosticCollector()
        self.pins: dict[str, str] = {}
        self.all_candidate_ids: list[str] = []
        """Every candidate's id, approved or not."""
        self.watched_files = {root / approval.criteria} if approval.criteria else set()
        """A change to one of them may change the capabilities."""
        self._lane_problems: dict[WorkspaceLane, Problem] = {}
        max_cost_usd = self._scan_lanes()
        self.suite_paths = (
            digests.find_approved_suites(self._project, approval, self.diagnostics) if self._has_suites() else {}
        )
        self._cells: list[Cell] = []
        self._candidates: dict[str, list[tuple[LoadedCandidate, CellDigests]]] = {
            name: [] for name in approval.candidates
        }
        suites = [self._scan_suite(name, path) for name, path in self.suite_paths.items()]
        self.capabilities = WorkerCapabilities(
            suites=[suite for suite in suites if suite],
            candidates=[profile for name in self._candidates if (profile := self._build_candidate_profile(name))],
            logs=[self._build_log_profile(name) for name in approval.logs],
            judge=self._build_judge_profile(),
            cells=self._cells,
            max_repeats=approval.max_repeats,
            max_cost_usd=max_cost_usd,
            lane_problems=self._lane_problems,
        )

    def _scan_lanes(self) -> float:
        """Record the first error of each lane file. Return the limit per evaluation, or 0 if it is unknown."""
        for lane in ("deterministic", "chaos"):
            self._project.load_lane(lane, diagnostics := DiagnosticCollector())
            if diagnostics.items:
                self._lane_problems[lane] = build_problem(diagnostics.items[0])
        try:
            return digests.get_max_cost_usd(self._project, self._approval)
        except InputError as error:
            self.diagnostics.items += error.diagnostics
            self._lane_problems["live"] = build_problem(error.diagnostics[0])
            return 0

    def _has_suites(self) -> bool:
        """Return False if the machine offers only logs."""
        approval = self._approval
        return bool(approval.paths) or (
            approval.follows_suite_edits and (self._project.evals_directory.is_dir() or not approval.logs)
        )

    def _record_pins(self, pins: dict[str, str]) -> ProfileState:
        """Add `pins` to the scan's pins, and return whether they are still approved as a profile state."""
        self.pins |= pins
        if "live" in self._lane_problems:
            return "broken"
        return "ready" if self._approval.is_approved(pins) else "changed"

    def _salt_digest(self, unsalted_digest: str) -> str:
        """Salt a digest for the server. An approval pins unsalted digests, which stay on this machine."""
        return load_salt(self._project.root).hash_digest(unsalted_digest)

    def _create_profile(self, **fields: object) -> Profile | None:
        try:
            return Profile.model_validate(fields)
        except ValidationError:
            hint = "Rename it, in one line of up to 200 characters."
            self.diagnostics.add(SourceLocation(str(fields["name"])[:200]), "the workspace cannot show this name", hint)
            return None

    def _scan_suite(self, name: str, path: Path) -> Profile | None:
        self.watched_files.add(path)
        diagnostics, broken_profile = (
            DiagnosticCollector(),
            self._create_profile(name=name, state="broken", digest=None),
        )
        with build_unchecked_plan(self._project, [path], {"repeats": 1}, diagnostics) as plan:
            for suite in plan.suites:
                self.watched_files |= digests.list_suite_inputs(suite)
                self.all_candidate_ids += suite.candidate_set.locations
                if not self._approval.candidates:
                    for candidate_id in suite.candidate_set.locations:
                        self._candidates.setdefault(candidate_id, [])
            self.diagnostics.items += diagnostics.items
            if diagnostics.items or not broken_profile:
                return broken_profile
            (suite,), cell_digests = plan.suites, {}
            for candidate in plan.candidates:
                if candidate.id not in self._candidates:
                    continue
                self.watched_files.update(candidate.list_source_files())
                cell_digests[candidate.id] = digests.compute_cell_digests(plan, suite, candidate)
                self._candidates[candidate.id].append((candidate, cell_digests[candidate.id]))
            unsalted_digest = digests.compute_suite_digest(plan, suite)
            self._add_cells(plan, cell_digests, DiagnosticCollector())
        for lane in ("live", "chaos") if cell_digests else ():
            flags, diagnostics = {"lane": lane, "repeats": 1, "candidate": list(cell_digests)}, DiagnosticCollector()
            with build_unchecked_plan(self._project, [path], flags, diagnostics) as plan:
                self._add_cells(plan, cell_digests, diagnostics)
        return Profile(
            name=name,
            state=self._record_pins(digests.build_suite_pin(name, unsalted_digest)),
            digest=self._salt_digest(unsalted_digest),
        )

    def _add_cells(self, plan: Plan, cell_digests: dict[str, CellDigests], diagnostics: DiagnosticCollector) -> None:
        lane, faults = plan.options.lane, digests.list_faults(plan)
        trial_counts: Counter[str] = Counter()
        for group in plan.groups:
            for candidate in group.candidates:
                trial_counts[candidate.id] += (group.end - group.start) // len(group.candidates)
        worst_cases: dict[str, list[float | None]] = defaultdict(list)
        for trial in plan.iter_trials() if lane.is_live else ():
            worst_cases[trial.candidate.id].append(estimate_trial_worst_case_usd(plan, trial))
        # A candidate without a route (no price, for example) explains the errors, and does not block the others.
        unrouted = [
            candidate for candidate in plan.candidates if candidate.agent.candidate.model and not candidate.route
        ]
        misconfigured = ((lane.is_live and unrouted) or plan.candidates) if diagnostics.items else []
        for candidate in plan.candidates:
            if (candidate_digests := cell_digests.get(candidate.id)) and candidate.id.isprintable():
                obstacle: Literal["credentials", "set-up"] | None = None
                if candidate in misconfigured:
                    obstacle = "set-up"
                elif candidate.route and candidate.route.missing_variables:
                    obstacle = "credentials"
                cell = Cell(
                    lane=lane.value,
                    suite=candidate_digests.suite_name,
                    candidate=candidate.id,
                    digest=replace(candidate_digests, faults=faults).cell,
                    trials=trial_counts[candidate.id],
                    worst_case_usd=sum_if_known(worst_cases[candidate.id]),
                    is_metered=not lane.is_live or candidate.agent.is_metered,
                    obstacle=obstacle,
                )
                self._cells.append(cell)

    def _build_candidate_profile(self, name: str) -> Profile | None:
        if not (entries := self._candidates[name]):
            is_unused = not self.diagnostics.items and name in self.all_candidate_ids
            return None if is_unused else self._create_profile(name=name, state="broken", digest=None)
        settings = entries[0][0].agent.candidate
        return self._create_profile(
            name=name,
            state=self._record_pins(dict(cell_digests.candidate_pin for _, cell_digests in entries)),
            digest=self._salt_digest(compute_digest(sorted({cell_digests.candidate for _, cell_digests in entries}))),
            agent=settings.agent,
            model=settings.model and settings.model[:200],
        )

    def _build_log_profile(self, name: str) -> Profile:
        if not (path := self._project.root / self._approval.logs[name]).exists():
            self.watched_files.add(path)
        try:
            grader_files = logs.find_grader_files(self._project, self._approval)
            self.watched_files |= grader_files
            unsalted_digest = logs.compute_log_digest(self._project, self._approval, name, grader_files)
        except InputError as error:
            self.diagnostics.items += error.diagnostics
            return Profile(name=name, state="broken", digest=None, problem=build_problem(error.diagnostics[0]))
        return Profile(
            name=name,
            state=self._record_pins(logs.build_log_pin(name, unsalted_digest)),
            digest=self._salt_digest(unsalted_digest),
        )

    def _build_judge_profile(self) -> Profile | None:
        with self.diagnostics.collect_errors():
            if self._approval.logs and (model := logs.get_judge_model(self._project, self._approval)):
                return self._create_profile(name=model, model=model, state="ready", digest=compute_digest(model))
        return None


def main(is_local: bool) -> bytes:
    """Return the capabilities and the files to watch as JSON. `is_local` is true for the server's own worker."""
    root = Path.cwd()
    try:
        scan = CapabilityScan(root, Approval.read(UnfilteredProject(root), is_local=is_local))
    except InputError as error:
        print(SecretRedactor(())(str(error.diagnostics[0])), file=sys.stderr)
        return to_json([WorkerCapabilities(), []])
    return to_json([scan.capabilities, list(scan.watched_files)])


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(main(sys.argv[2] == "True"))
