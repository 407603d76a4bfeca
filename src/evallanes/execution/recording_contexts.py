"""Builds the context of each recording: its path, settings and masks, and the literals of its scenario."""

from collections.abc import Callable
from copy import replace
from functools import cache, partial
from pathlib import Path

from evallanes.common.filesystem import StorageWriteError
from evallanes.config.candidate import RecordingSettings
from evallanes.config.project import Project
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.redaction import SecretRedactor
from evallanes.loading.candidate import LoadedCandidate
from evallanes.parsing.templates import Variables
from evallanes.planning.digests import compute_attachments_digest
from evallanes.planning.plan import Plan, Trial
from evallanes.recording.context import RecordingContext
from evallanes.recording.masks import Masks
from evallanes.recording.project_text import ProjectText
from evallanes.recording.storage import RecordingKind, RecordingStore
from evallanes.recording.types import RecordedCall, list_strings
lazy from evallanes.recording.embedding_index import EmbeddingIndex
lazy from evallanes.recording.matching import find_volatile_values

_MAX_SEARCHED_BYTES = 2**20


class RecordingContextFactory:
    """Builds the recording contexts of the trials in `plan`, and caches what they share."""

    def __init__(
        self, plan: Plan, redactor: SecretRedactor, on_write_error: Callable[[StorageWriteError], None]
    ) -> None:
        self.project_text = ProjectText(plan.project.root)
        self._plan = plan
        self._redactor = redactor
        self._stores = {
            group.suite.path: RecordingStore(plan.project, group.suite.path, on_write_error) for group in plan.groups
        }
        self._embedding_indexes: dict[tuple[Path, str], EmbeddingIndex] = {}
        self._get_masks = cache(self._build_masks)
        self._get_candidate_literals = cache(_find_candidate_literals)

    def build_context(self, trial: Trial, variables: Variables, kind: RecordingKind) -> RecordingContext:
        """Return the context of the recording of `kind` for `trial`, whose row has `variables`."""
        scenario, agent = trial.group.scenario, trial.candidate.agent
        project, suite_path = self._plan.project, trial.group.suite.path
        if checkout := trial.candidate.checkout:  # An arm from another git ref replays that ref's recordings.
            project, suite_path = checkout, checkout.to_worktree_path(suite_path)
            self._stores.setdefault(suite_path, RecordingStore(project, suite_path))
        recording_store = self._stores[suite_path]
        row_name, candidate = scenario.get_row_name(trial.row_index), agent.candidate
        model_settings = {
            "model": candidate.model,
            "params": candidate.params,
            "max_output_tokens": candidate.max_output_tokens,
            "attachments": None
            if kind or not variables
            else compute_attachments_digest(self._plan, scenario, variables),
        }

        def find_literals() -> set[str]:
            texts = [
                scenario.render_prompt(variables),
                *scenario.settings.files.values(),
                *list_strings(variables["row"]),
            ]
            return find_volatile_values(texts) | self._get_candidate_literals(trial.candidate)

        context = RecordingContext(
            recording_store,
            recording_store.get_path(scenario.settings.id, row_name, candidate.id, trial.repeat, kind),
            {key: value for key, value in model_settings.items() if value and not kind},
            self._get_masks(trial.candidate, frozenset(self._redactor.secrets)),  # A fixture may add secrets.
            find_literals,
            is_declared_repeat=trial.repeat > 1 and not self._plan.options.repeats,
            get_scenario_text=lambda: "\n".join(list_strings([scenario.node.value, variables["row"]])),
            project_text=self.project_text,
        )
        if agent.calls_over_http:
            context.directories.add_project(str(project.root))
            if not kind:
                context.find_embedding_call = partial(self._find_embedding_call, project, suite_path, candidate.id)
        return context

    def build_import_context(self, trial: Trial) -> RecordingContext:
        """Return the context of the calls that the agent of `trial` makes at import."""
        candidate = trial.candidate
        store = self.open_candidate_store(candidate)
        return replace(
            self.build_context(trial, {}, ""),
            recording_store=store,
            path=store.get_import_path(candidate.agent.candidate.id),
            get_scenario_literals=partial(self._get_candidate_literals, candidate),
            get_scenario_text=str,
            is_declared_repeat=False,
        )

    def open_candidate_store(self, candidate: LoadedCandidate) -> RecordingStore:
        """Return the store next to the file that defines `candidate`."""
        if checkout := candidate.checkout:
            return RecordingStore(checkout, checkout.to_worktree_path(candidate.path))
        return RecordingStore(self._plan.project, candidate.path)

    def _find_embedding_call(
        self, project: Project, suite_path: Path, candidate: str, protocol: str, request: Json
    ) -> RecordedCall | None:
        if (key := (suite_path.parent, candidate)) not in self._embedding_indexes:
            self._embedding_indexes[key] = EmbeddingIndex(project, *key)
        return self._embedding_indexes[key].find_call(protocol, request)

    def _build_masks(self, candidate: LoadedCandidate, secrets: frozenset[str]) -> Masks:
        agent = candidate.agent
        settings = agent.candidate.recording or RecordingSettings.model_construct()
        return Masks(settings.ignore, settings.redact, secrets, is_exact=not agent.calls_over_http)


def _find_candidate_literals(candidate: LoadedCandidate) -> set[str]:
    return find_volatile_values(
        [*list_strings(candidate.node.value), *map(_read_prefix, candidate.list_source_files())]
    )


def _read_prefix(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_MAX_SEARCHED_BYTES).decode(errors="replace")
