"""Computes the digests of suites and candidates, which an approval pins and a submission references."""

from dataclasses import dataclass
from pathlib import Path

from evallanes.common.errors import DiagnosticCollector
from evallanes.config.discovery import discover_suite_files
from evallanes.config.lane import Lane
from evallanes.config.project import Project
from evallanes.config.salt import Salt, load_salt
from evallanes.judge.model import load_project_judge
from evallanes.loading.candidate import LoadedCandidate
from evallanes.loading.suite import LoadedSuite
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.digests import compute_digest, get_file_digests
from evallanes.planning.options import RunOptions, resolve_cap
from evallanes.planning.plan import Plan
from evallanes.workspace.worker.approval import Approval


class UnfilteredProject(Project):
    """A project whose lanes have no selection or schedule, so that a workspace request runs in full."""

    def load_lane(self, name: str, diagnostics: DiagnosticCollector) -> tuple[Lane, Node]:
        lane, node = super().load_lane(name, diagnostics)
        return lane.model_copy(update=dict.fromkeys(("suites", "candidates", "cases", "schedule"))), node


@dataclass(frozen=True, slots=True)
class CellDigests:
    """The unsalted digests of a suite and of one of its candidates."""

    suite_name: str
    candidate_id: str
    suite: str
    candidate: str
    salt: Salt
    faults: tuple[str, ...]
    """Empty outside the chaos lane."""

    @property
    def cell(self) -> str:
        """The salted digest of the pair, as sent to the server."""
        return self.salt.hash_digest(compute_digest(self.suite, self.candidate, *self.faults))

    @property
    def candidate_pin(self) -> tuple[str, str]:
        """The candidate's key and value in `Approval.pins`."""
        return f"candidate {self.candidate_id} in {self.suite_name}", self.candidate

    @property
    def pins(self) -> dict[str, str]:
        """The entries of the suite and the candidate in `Approval.pins`."""
        return build_suite_pin(self.suite_name, self.suite) | dict([self.candidate_pin])


def build_suite_pin(name: str, unsalted_digest: str) -> dict[str, str]:
    """Return the `Approval.pins` entry of suite `name` with `unsalted_digest`."""
    return {f"suite {name}": unsalted_digest}


def list_suite_inputs(suite: LoadedSuite) -> set[Path]:
    """Return the file of `suite` and every file that its scenarios use."""
    return {suite.path, *(path for scenario in suite.scenarios for path in scenario.files)}


def compute_suite_digest(plan: Plan, suite: LoadedSuite) -> str:
    """Return a digest of the files of `suite` in `plan`, and of the project's judge if it uses one."""
    is_judged = any(scenario.model_graded_expectations or scenario.user for scenario in suite.scenarios)
    return compute_digest(
        _hash_files(plan, list_suite_inputs(suite)), is_judged and serialize_project_judge(plan.project)
    )


def serialize_project_judge(project: Project) -> str | None:
    """Return the judge settings of `project` as JSON, or None."""
    judge = load_project_judge(project)
    return judge.model_dump_json(exclude_unset=True) if judge else None


def compute_cell_digests(plan: Plan, suite: LoadedSuite, candidate: LoadedCandidate) -> CellDigests:
    """Return the digests of `suite` and `candidate` in `plan`."""
    candidate_digest = compute_digest(candidate.node.value, _hash_files(plan, set(candidate.list_source_files())))
    suite_digest, salt = compute_suite_digest(plan, suite), load_salt(plan.project.root)
    return CellDigests(suite.name, candidate.id, suite_digest, candidate_digest, salt, list_faults(plan))


def list_faults(plan: Plan) -> tuple[str, ...]:
    """Return the names of the faults that `plan` injects."""
    return tuple(fault for group in plan.groups[:1] for fault in group.faults if fault)


def _hash_files(plan: Plan, paths: set[Path]) -> list[tuple[str, str]]:
    return sorted(
        (plan.project.get_text_file(path).name, content) for path, content in get_file_digests(plan, paths).items()
    )


def find_approved_suites(project: Project, approval: Approval, diagnostics: DiagnosticCollector) -> dict[str, Path]:
    """Return the suite files that `approval` covers, by name. Excludes Python suites, which need pytest."""
    files = discover_suite_files(
        project, approval.resolve_suite_paths(project) or [project.evals_directory], diagnostics
    )
    return {project.get_suite_name(path): path for path in files if path.suffix != ".py"}


def get_max_cost_usd(project: Project, approval: Approval) -> float:
    """Return the maximum cap per evaluation: that of `approval`, or else of the live lane of `project`.

    Raises `InputError` if that lane is invalid, because the default cap may exceed the one that it was meant to set.
    """
    options, diagnostics = RunOptions.model_validate({"max-cost": approval.max_cost}), DiagnosticCollector()
    cap = resolve_cap(options, project.load_lane("live", diagnostics)[0], diagnostics)
    diagnostics.raise_if_any()
    return cap.usd
