"""Validates each candidate's requirements on this machine. An invalid setting does not skip the other checks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from evallanes.agents.base import Agent, AgentError
from evallanes.agents.command import CommandAgent
from evallanes.agents.http.service import ServiceAgent
from evallanes.agents.model_free import ModelFreeAgent
from evallanes.agents.registry import AGENTS
from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCollector,
    InputError,
    InvalidSettingError,
    build_unset_variable_diagnostic,
    is_private_output_allowed,
)
from evallanes.config.base import parse_valid_keys
from evallanes.config.candidate import Candidate, Price
from evallanes.config.project import Project
from evallanes.config.salt import load_salt
from evallanes.execution.sandboxes import SandboxProvider, is_sandbox_required
from evallanes.gateway.namespace.agent_network import format_bypass_notice
from evallanes.gateway.namespace.namespace import AgentNamespace
from evallanes.gateway.prices import get_pricing
from evallanes.gateway.routing import resolve_route
from evallanes.loading.candidate_expansion import list_candidate_entries
from evallanes.loading.scenario import LoadedScenario
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.digests import compute_content_digest, compute_digest
from evallanes.planning.plan import Plan
from evallanes.results.validation import ValidatedCandidate
from evallanes.sandbox import Config, SandboxError, SandboxUnavailableError
from evallanes.validation.categories import CategorizedDiagnostics

_ZERO_PRICE = Price(like=None, input=0, output=0)


@dataclass(slots=True, eq=False)
class CandidateUnderCheck:
    """A candidate being validated, with its entry in the report."""

    node: Node
    settings: Candidate
    agent: Agent | None
    """None if `settings` has too many errors to create the agent."""
    report_entry: ValidatedCandidate


def iter_candidates(plan: Plan) -> Iterator[CandidateUnderCheck]:
    """Yield every candidate in the shared files and YAML suites of `plan`, including invalid ones."""
    project = plan.project
    shared_files = project.find_candidate_files()
    for path in [*shared_files, *(suite.path for suite in plan.suites if suite.path.suffix != ".py")]:
        with suppress(InputError):  # Planning has reported it.
            document = project.load_document(path)
            entries = document if isinstance(document.value, list) else document.get_child("candidates")
            nodes = list_candidate_entries(entries, DiagnosticCollector())
            yield from (_load_candidate(node, path, project) for node in nodes if isinstance(node.value, dict))


def _load_candidate(node: Node, path: Path, project: Project) -> CandidateUnderCheck:
    diagnostics, agent = DiagnosticCollector(), None
    settings = parse_valid_keys(Candidate, node, DiagnosticCollector(), {"id": "?"})
    with suppress(InvalidSettingError, InputError, ValidationError):
        if agent_class := AGENTS.find_class(settings.agent):
            agent = agent_class(
                parse_valid_keys(agent_class.settings, node, diagnostics, {"id": "?"}), project, path.parent
            )
            settings = agent.candidate
    report_entry = ValidatedCandidate(settings.id, node.location.file, settings.agent, settings.model)
    if agent and not diagnostics.items:
        with suppress(OSError):
            files = sorted(
                (project.get_text_file(file).name, compute_content_digest(file)) for file in agent.get_source_files()
            )
            report_entry.digest = compute_digest(settings.model_dump(mode="json", exclude_defaults=True), files)
            if not is_private_output_allowed():  # A CI log is published.
                report_entry.digest = load_salt(project.root, saves_new_salt=False).hash_digest(report_entry.digest)
    return CandidateUnderCheck(node, settings, agent, report_entry)


def check_route(candidate: CandidateUnderCheck, diagnostics: CategorizedDiagnostics) -> frozenset[str]:
    """Check the price and the credentials of `candidate` separately, so both are reported. Return its secrets."""
    settings, node = candidate.settings, candidate.node
    if not settings.model:
        return frozenset()
    if settings.price or node.get_child("price").value is None:
        with diagnostics.collect_errors("prices", node):
            get_pricing(settings)
    with diagnostics.collect_errors("credentials", node):
        route = resolve_route(settings.model_copy(update={"price": _ZERO_PRICE}), os.environ)
        for name in route.missing_variables:
            diagnostics.add("credentials", build_unset_variable_diagnostic(node.location, name))
        return route.secrets
    return frozenset()


async def check_program(candidate: CandidateUnderCheck, diagnostics: CategorizedDiagnostics, *, is_live: bool) -> None:
    """Check that the program or endpoint of `candidate` is usable, and add its version to the report."""
    if agent := candidate.agent:
        # A deployed endpoint needs only its environment variables, and is called only in the live lane.
        is_endpoint = not agent.is_metered
        try:
            if is_live or not is_endpoint:
                with diagnostics.collect_errors("credentials" if is_endpoint else "programs", candidate.node):
                    candidate.report_entry.program = await agent.inspect_program()
        finally:
            await agent.close()
        if _may_bypass_gateway(agent):
            candidate.report_entry.network_note = _describe_bypass(agent.candidate.id)


def _may_bypass_gateway(agent: Agent) -> bool:
    if isinstance(agent, CommandAgent):
        return agent.candidate.sandbox == "none" and agent.may_ignore_proxy
    return isinstance(agent, ServiceAgent) and agent.may_ignore_proxy


def _describe_bypass(candidate_id: str) -> str | None:
    try:
        AgentNamespace().close()
    except OSError as error:
        return format_bypass_notice(error.strerror or str(error), {candidate_id})
    return None


async def check_sandboxes(
    plan: Plan,
    candidate_scenarios: Sequence[tuple[CandidateUnderCheck, Sequence[LoadedScenario]]],
    diagnostics: CategorizedDiagnostics,
) -> None:
    """Start once each sandbox that a run of `candidate_scenarios` would use."""
    async with aclosing(SandboxProvider(plan)) as provider:
        for candidate, scenarios in candidate_scenarios:
            if not (agent := candidate.agent):
                continue
            backend = candidate.settings.sandbox
            configs = [
                (scenario.node.location, Config(backend="docker"))
                if scenario.needs_docker
                else (candidate.node.location, Config(backend=backend))
                for scenario in scenarios
                if is_sandbox_required(agent, scenario)
            ]
            if not configs and _is_sandboxed(agent):
                configs = [(candidate.node.location, Config(backend=backend))]
            for location, config in configs:
                try:
                    selected_backend = await provider.sandboxes.select_backend(config)
                    candidate.report_entry.sandboxes = sorted({*candidate.report_entry.sandboxes, selected_backend})
                except SandboxUnavailableError as error:
                    diagnostics.add("sandbox", Diagnostic(location, error.reason, error.hint))
                except SandboxError as error:
                    diagnostics.add(
                        "sandbox",
                        Diagnostic(location, "the sandbox cannot be used", "Fix the sandbox error.", str(error)),
                    )


def _is_sandboxed(agent: Agent) -> bool:
    try:
        return not isinstance(agent, ModelFreeAgent) and agent.get_sandbox_requirements() is not None
    except AgentError:  # Its program is missing, and would run in one.
        return True
