"""Resolves an arm, written `ID` or `ID@REF`, to its candidate in each suite."""

from collections.abc import Iterator, Sequence
from copy import replace
from itertools import filterfalse
from pathlib import Path

from evallanes.agents.checkout import is_installed
from evallanes.agents.environment import CustomAgentCandidate
from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCollector,
    InputError,
    InvalidSettingError,
    SourceLocation,
    suggest_name,
)
from evallanes.config.salt import load_salt
from evallanes.experiments.digests import (
    compute_repository_digest,
    describe_model_connection,
    hash_agent_environment,
    hash_files_by_name,
)
from evallanes.experiments.isolation import reject_current_checkout_code, reject_worktree_installs
from evallanes.experiments.worktrees import check_out_ref
from evallanes.gateway.routing import resolve_provider_route
from evallanes.loading.candidate import LoadedCandidate, attach_location, load_candidate
from evallanes.loading.candidate_expansion import list_candidate_entries
from evallanes.loading.suite import LoadedSuite
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.digests import compute_digest
from evallanes.planning.plan import Plan
from evallanes.results.experiment import Arm, Side


def resolve_arm_names(baseline: str, challenger: str, plan: Plan) -> list[str]:
    """Return the full names of `baseline` and `challenger`.

    An arm without an id takes the other arm's, or that of the only candidate in the lane of `plan`.
    """
    defined_ids = list(dict.fromkeys(name for suite in plan.suites for name in suite.candidate_set.locations))
    explicit_ids = [_parse_candidate_id(name, plan) for name in (baseline, challenger)]
    ids = list(filter(None, explicit_ids)) or plan.lane.candidates or defined_ids
    if not any(explicit_ids) and len(ids) != 1:
        raise InputError(
            Diagnostic(SourceLocation("--baseline"), "no candidate is named before the @", suggest_name("", ids))
        )
    return [
        name if explicit_id else ids[0] + name
        for name, explicit_id in zip((baseline, challenger), explicit_ids, strict=True)
    ]


def _parse_candidate_id(name: str, plan: Plan) -> str:
    """Return the candidate id in `name`. Both an id and a ref may contain "@", so the longest known id wins."""
    matching_ids = [
        known_id
        for suite in plan.suites
        for known_id in suite.candidate_set.locations
        if f"{name}@".startswith(f"{known_id}@")
    ]
    return max(matching_ids, key=len, default=name.partition("@")[0])


class ArmLoader:
    """Loads the arm `name`, checking out its ref and running `setup` there. Every method may raise `InputError`."""

    def __init__(self, side: Side, name: str, plan: Plan, setup: str | None) -> None:
        self.name = name
        self._location, self._plan = SourceLocation(f"--{side}"), plan
        self.id = _parse_candidate_id(name, plan)
        self._ref = name[len(self.id) + 1 :] if name != self.id else None
        self._checkout, self._commit = None, None
        if self._ref is not None:
            try:
                self._checkout, self._commit = check_out_ref(plan.project, self._ref, setup)
            except InvalidSettingError as error:
                raise InputError(error.to_diagnostic(self._location)) from None
        self.project = self._checkout or plan.project
        self._candidates_by_path: dict[Path, LoadedCandidate] = {}

    def load_candidates(self, suites: Sequence[LoadedSuite]) -> list[LoadedCandidate | None]:
        """Return the arm's candidate for each of `suites`, or None where it has none. A suite may define its own."""
        try:
            entries_by_suite = [
                {str(node.get_child("id").value): (node, path) for node, path in self._iter_entries(suite)}
                for suite in suites
            ]
            candidates = [
                self._load_candidate(*entries[self.id]) if self.id in entries else None for entries in entries_by_suite
            ]
        except InputError as error:
            raise InputError(*map(self._prefix_location_with_ref, error.diagnostics)) from None
        if suites and not any(candidates):
            message = f"unknown candidate '{self.id}'" + (f" at {self._ref}" if self._ref else "")
            hint = suggest_name(self.id, (name for entries in entries_by_suite for name in entries))
            raise InputError(Diagnostic(self._location, message, hint))
        return candidates

    def _iter_entries(self, suite: LoadedSuite) -> Iterator[tuple[Node, Path]]:
        suite_path = self._checkout.to_worktree_path(suite.path) if self._checkout else suite.path
        paths = list(self.project.find_candidate_files())
        is_yaml_file = suite_path.is_file() and suite_path.suffix != ".py"
        if is_yaml_file and not (self._checkout and suite_path == suite.path):
            paths.append(suite_path)
        for path in paths:
            document = self.project.load_document(path)
            entries = document if isinstance(document.value, list) else document.get_child("candidates")
            yield from ((node, path) for node in list_candidate_entries(entries, DiagnosticCollector()))

    def _load_candidate(self, node: Node, path: Path) -> LoadedCandidate:
        if path not in self._candidates_by_path:
            loaded = load_candidate(node, path, self.project)
            self._candidates_by_path[path] = replace(loaded, id=self.name, checkout=self._checkout)
        return self._candidates_by_path[path]

    def _prefix_location_with_ref(self, diagnostic: Diagnostic) -> Diagnostic:
        if not self._ref:
            return diagnostic
        location = diagnostic.location
        return replace(diagnostic, location=replace(location, file=f"{self._ref}:{location.file}"))

    async def build_arm(self, candidates: Sequence[LoadedCandidate]) -> Arm:
        """Verify, without spending, that each of `candidates` can run its ref's code, and return the arm."""
        try:
            digests = [await self._compute_digest(candidate) for candidate in candidates]
        except InputError as error:
            raise InputError(*map(self._prefix_location_with_ref, error.diagnostics)) from None
        settings = candidates[0].agent.candidate
        is_metered = all(candidate.agent.is_metered for candidate in candidates)
        arm_digest = load_salt(self._plan.project.root).hash_digest(compute_digest(digests))
        return Arm(self.name, self.id, self._ref, self._commit, arm_digest, settings.agent, settings.model, is_metered)

    async def _compute_digest(self, candidate: LoadedCandidate) -> str:
        agent, plan = candidate.agent, self._plan
        with attach_location(candidate.node):
            version = await agent.inspect_program()
            if self._checkout:
                reject_current_checkout_code(candidate, self._checkout)
            if isinstance(agent.candidate, CustomAgentCandidate):
                reject_worktree_installs(plan.project, self._checkout)
        settings, route = agent.candidate, candidate.route
        runs_project_code = isinstance(settings, CustomAgentCandidate)
        return compute_digest(
            {key: value for key, value in candidate.node.value.items() if key != "id"},
            hash_files_by_name(plan, filterfalse(is_installed, candidate.list_source_files())),
            compute_repository_digest(self.project) if runs_project_code or settings.agent == "http" else None,
            describe_model_connection(settings, route, plan.project),
            _describe_other_routes(candidate),
            hash_agent_environment(settings.env, plan.project) if isinstance(settings, CustomAgentCandidate) else None,
            version if agent.has_program else None,
            repr(plan.lane.budgets.get(self.name)),
        )


def _describe_other_routes(candidate: LoadedCandidate) -> str | bool | None:
    """Return the base URLs that `candidate` can reach in other protocol families. Stored digests hash this value."""
    if not (route := candidate.route):
        return None
    provider_names = (name for name in ("openai", "anthropic") if name != route.family)
    if not (other_routes := [other for name in provider_names if (other := resolve_provider_route(name, route))]):
        return None
    if not candidate.agent.calls_over_http:
        return False
    return " ".join(other_route.base_url for other_route in other_routes)
