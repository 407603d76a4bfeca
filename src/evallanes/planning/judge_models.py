"""Resolves and prices the model of each model-graded check, before anything is spent."""

import os
from collections.abc import Iterable
from copy import copy

from evallanes.common.errors import DiagnosticCollector, InvalidSettingError
from evallanes.config.project import Project
from evallanes.gateway.providers import get_provider
from evallanes.judge.model import (
    JudgeModel,
    find_project_judge_node,
    get_judge_node,
    merge_judge_settings,
    parse_judge_settings,
    resolve_judge,
)
from evallanes.loading.candidate import attach_location, load_shared_candidates
from evallanes.loading.suite import LoadedSuite
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.plan import TrialGroup
lazy from evallanes.judge.embeddings import EmbeddingModel, select_embedding_settings


def assign_judge_models(
    project: Project, groups: Iterable[TrialGroup], diagnostics: DiagnosticCollector, *, is_live: bool
) -> None:
    """Set the model of every model-graded check in `groups`. Routes are resolved only if `is_live`."""
    for group in groups:
        # A dataset may supply thousands of checks without an override, whose models are all equal.
        default_models: dict[bool, JudgeModel] = {}
        for judge in group.scenario.model_graded_expectations:
            is_default = not (judge.model_override or judge.embedding_model)
            if is_default and judge.uses_embeddings in default_models:
                judge.model = copy(default_models[judge.uses_embeddings])
                continue
            with diagnostics.collect_errors():
                resolve_model = _resolve_embedding_model if judge.uses_embeddings else resolve_judge_model
                judge.model = resolve_model(
                    project, group.suite, judge.model_override, Node(None, judge.location), is_live=is_live
                )
                if is_default:
                    default_models[judge.uses_embeddings] = judge.model
                if judge.embedding_model:
                    judge.embedding_model = _resolve_embedding_model(
                        project, group.suite, judge.embeddings_override, Node(None, judge.location), is_live=is_live
                    )


def _resolve_embedding_model(
    project: Project, suite: LoadedSuite | None, override: Node | None, usage_node: Node, *, is_live: bool
) -> JudgeModel:
    """Return the embedding model that `override` configures. It may share the connection of the suite's judge."""
    judge = resolve_judge_model(project, suite, None, usage_node, is_live=False)
    with attach_location(override or usage_node):
        settings = select_embedding_settings(parse_judge_settings(override) if override else None, judge.settings)
        return EmbeddingModel(settings, resolve_judge(settings, os.environ).route if is_live else None)


def resolve_judge_model(
    project: Project, suite: LoadedSuite | None, override: Node | None, usage_node: Node, *, is_live: bool
) -> JudgeModel:
    """Return the judge that `override`, else `suite`, else `project` configures.

    Raises `InputError` at the most specific entry that sets the judge, or at `usage_node` if none does.
    """
    suite_entry = get_judge_node(project.load_document(suite.path)) if suite and suite.path.suffix != ".py" else None
    entries = [
        entry
        for entry in (find_project_judge_node(project), suite_entry, override)
        if entry and entry.value is not None
    ]
    candidate_set = suite.candidate_set if suite else load_shared_candidates(project, DiagnosticCollector())
    settings = merge_judge_settings(entries, (candidate.agent.candidate for candidate in candidate_set.loaded))
    with attach_location(entries[-1] if entries else usage_node):
        try:
            get_provider(settings)
            return resolve_judge(settings, os.environ) if is_live else JudgeModel(settings)
        except InvalidSettingError as error:
            raise InvalidSettingError(
                f"for the judge, {error.message}", error.hint, key=error.key, code=error.code
            ) from None
