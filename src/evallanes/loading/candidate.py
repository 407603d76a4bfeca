"""Loads candidates from YAML and constructs their agents."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evallanes.agents.base import Agent
from evallanes.agents.registry import AGENTS
from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCollector,
    InputError,
    InvalidSettingError,
    SourceLocation,
    suggest_name,
)
from evallanes.config.base import parse_settings
from evallanes.config.project import Project
from evallanes.config.selector import Selector
from evallanes.config.suite import CandidatesFile
from evallanes.gateway.routing import Route
from evallanes.loading.candidate_expansion import list_candidate_entries, list_selector_names
from evallanes.parsing.yaml_loader import Node
lazy from evallanes.loading.candidate_prompt import CandidatePrompt

if TYPE_CHECKING:
    from evallanes.agents.checkout import Checkout


@dataclass(slots=True, eq=False)
class LoadedCandidate:
    """A candidate's definition and its agent."""

    id: str
    node: Node
    path: Path
    agent: Agent
    route: Route | None = None
    """Resolved only for the live lane."""
    checkout: Checkout | None = None
    """The checkout of an experiment arm that comes from another git ref."""
    prompt: CandidatePrompt | None = None

    def list_source_files(self) -> list[Path]:
        """Return the files that define the agent and the prompt, other than the candidate's own file."""
        return [*self.agent.get_source_files(), *(self.prompt.files if self.prompt else ())]


@dataclass(slots=True)
class CandidateSet:
    """The candidates that one suite can use."""

    locations: dict[str, SourceLocation]
    """The location of every id, including invalid candidates, so that those are not also reported as unknown."""
    loaded: list[LoadedCandidate]

    def select_ids(self, selector: Selector) -> set[str]:
        """Return the ids that `selector` matches, directly or by the id of the entry that they are expanded from."""
        return {name for name in self.locations if selector.matches(name)} | {
            candidate.id for candidate in self.loaded if selector.matches(*list_selector_names(candidate.node))
        }

    def copy_with_entries(
        self, entries: Node, path: Path, project: Project, diagnostics: DiagnosticCollector
    ) -> CandidateSet:
        """Return a copy that also has the candidates in `entries`, which the file `path` defines."""
        candidate_set = CandidateSet(dict(self.locations), list(self.loaded))
        for node in list_candidate_entries(entries, diagnostics):
            with diagnostics.collect_errors():
                register_id(node, candidate_set.locations, diagnostics)
                candidate_set.loaded.append(load_candidate(node, path, project))
        return candidate_set


def load_shared_candidates(project: Project, diagnostics: DiagnosticCollector) -> CandidateSet:
    """Load the candidates that all suites of `project` share."""
    candidate_set = CandidateSet({}, [])
    for path in project.find_candidate_files():
        with diagnostics.collect_errors():
            document = project.load_document(path)
            is_bare_list = isinstance(document.value, list)
            candidate_set = candidate_set.copy_with_entries(
                document if is_bare_list else document.get_child("candidates"), path, project, diagnostics
            )
            if not is_bare_list:
                parse_settings(CandidatesFile, document)
    return candidate_set


def register_id(node: Node, locations: dict[str, SourceLocation], diagnostics: DiagnosticCollector) -> None:
    """Add the id of `node` to `locations`, or report it as a duplicate."""
    id_node = node.get_child("id")
    if (
        isinstance(id_node.value, str)
        and (first_location := locations.setdefault(id_node.value, id_node.location)) is not id_node.location
    ):
        diagnostics.add(
            id_node.location, f"duplicate id '{id_node.value}', first used at {first_location}", "Rename one of them."
        )


@contextmanager
def attach_location(node: Node) -> Iterator[None]:
    """Convert an `InvalidSettingError` into an `InputError` located at its key in `node`."""
    try:
        yield
    except InvalidSettingError as error:
        raise InputError(error.to_diagnostic(node.get_child(error.key or "").location)) from None


def load_candidate(node: Node, path: Path, project: Project) -> LoadedCandidate:
    """Load the candidate that `node` defines in the file `path`. Raises `InputError`."""
    name = str(node.get_child("agent").value or "chat")
    with attach_location(node):
        agent_class = AGENTS.find_class(name)
        if agent_class is None:
            raise InputError(
                Diagnostic(
                    node.get_child("agent").location, f"unknown agent '{name}'", suggest_name(name, AGENTS.list_names())
                )
            )
        candidate = parse_settings(agent_class.settings, node)
        loaded = LoadedCandidate(candidate.id, node, path, agent_class(candidate, project, path.parent))
        if candidate.prompt is not None or candidate.prompt_file or candidate.trim_prompt:
            loaded.prompt = CandidatePrompt(candidate, node, project, path.parent)
        return loaded
