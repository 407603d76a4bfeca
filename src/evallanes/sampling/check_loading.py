"""Loads a criteria file, with the scenario checks that it contains, and resolves the models of those checks."""

import os
from collections.abc import Sequence
from pathlib import Path

from evallanes.checks.base import CheckContext, SharedResources
from evallanes.checks.entry import NEGATION_KEY
from evallanes.checks.registry import CHECKS
from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, InvalidSettingError
from evallanes.config.base import parse_settings
from evallanes.config.criteria import CRITERION_KINDS, MAX_CRITERIA_PER_LIST, CriteriaFile, Criterion
from evallanes.config.judge import JudgeSettings
from evallanes.config.suite import Scenario
from evallanes.parsing.yaml_loader import DictWithLines, ListWithLines, Node
from evallanes.sampling.log_checks import LogCheck
lazy from evallanes.checks.model_graded import ModelGradedExpectation
lazy from evallanes.judge.embeddings import EmbeddingModel, select_embedding_settings
lazy from evallanes.judge.model import JudgeModel, parse_judge_settings, resolve_judge

NO_JUDGE_HINT = "Add --judge provider/name, or `judge:` in the criteria file. It is sent real prompts and replies."


def split_criteria_document(document: Node) -> tuple[Node, list[Node]]:
    """Return `document` without its scenario checks, and those checks: all of `expect`, and any under `criteria`."""
    if not isinstance(document.value, dict):
        return document, []
    items, expect = document.get_child("criteria").list_items(), document.get_child("expect")
    entries = [item for item in items if _is_scenario_check(item.value)]
    settings = _remove_keys(document, *(["criteria"] if entries else []))
    if entries and (criteria := [item for item in items if not _is_scenario_check(item.value)]):
        values = settings.value["criteria"] = ListWithLines()
        values += [item.value for item in criteria]
        values.lines = [item.location.line or 0 for item in criteria]
        settings.value.lines["criteria"] = document.get_child("criteria").location.line
    if isinstance(expect.value, dict):
        return settings, entries + [expect.select_key(key) for key in expect.value]
    return settings, entries + expect.list_items()


def parse_criteria_file(document: Node) -> CriteriaFile:
    """Return the settings in `document`. Raises `InputError`."""
    return parse_settings(CriteriaFile, split_criteria_document(document)[0])


def create_check_context(directory: Path, resources: SharedResources) -> CheckContext:
    """Return the context of the checks in a criteria file in `directory`."""
    return CheckContext(Scenario.model_construct(id="sample"), directory, resources)


def load_checks(entries: Sequence[Node], context: CheckContext, diagnostics: DiagnosticCollector) -> list[LogCheck]:
    """Load `entries`, each of which may have an `id`, and add their errors to `diagnostics`."""
    if len(entries) > MAX_CRITERIA_PER_LIST:
        message = f"there are more than {MAX_CRITERIA_PER_LIST} checks"
        diagnostics.add(entries[MAX_CRITERIA_PER_LIST].location, message, "Split them between criteria files.")
    checks = []
    for entry in entries[:MAX_CRITERIA_PER_LIST]:
        with diagnostics.collect_errors():
            if isinstance(entry.value, dict) and "id" in entry.value:
                id_node = entry.select_key("id")
                criterion = parse_settings(Criterion, Node({**id_node.value, "reply_present": True}, id_node.location))
                checks.append(LogCheck(_remove_keys(entry, "id"), criterion.id, context))
            else:
                checks.append(LogCheck(entry, None, context))
    return checks


def resolve_check_models(expectation: ModelGradedExpectation, judge: JudgeSettings | None) -> list[JudgeModel]:
    """Return the model of `expectation`, whose settings override `judge`, then any embedding model that it also uses.

    There is no default provider, because the models receive production data. Raises `InputError`.
    """
    override = parse_judge_settings(expectation.model_override) if expectation.model_override else None
    settings = override.merge_with_defaults(judge) if override and judge else override or judge
    if not (settings and settings.model):
        raise InputError(Diagnostic(expectation.location, "no judge is named", NO_JUDGE_HINT))
    try:
        if expectation.uses_embeddings:
            return [_resolve_embedding_model(override, judge or JudgeSettings.model_construct())]
        models = [resolve_judge(settings, os.environ)]
        if expectation.embedding_model:
            node = expectation.embeddings_override
            models.append(_resolve_embedding_model(parse_judge_settings(node) if node else None, judge or settings))
    except InvalidSettingError as error:
        raise InputError(error.to_diagnostic(expectation.location)) from None
    return models


def _resolve_embedding_model(override: JudgeSettings | None, judge: JudgeSettings) -> JudgeModel:
    settings = select_embedding_settings(override, judge)
    if not (override and override.model) and str(settings.model).split("/")[0] != str(judge.model).split("/")[0]:
        hint = "Name an embedding model on the check. It is sent text from the logs."
        raise InvalidSettingError("the judge's provider has no default embedding model", hint)
    return EmbeddingModel(settings, resolve_judge(settings, os.environ).route)


def _is_scenario_check(item: object) -> bool:
    """A criterion's kind takes precedence over a check with the same name, unless its value is a list or mapping."""
    if not isinstance(item, dict):
        return False
    names = {NEGATION_KEY, *CHECKS.list_names()} if item.keys() - Criterion.model_fields.keys() else set()
    has_settings = any(isinstance(item.get(kind), dict | list) for kind in ("contains", "not_contains", "judge"))
    return has_settings or not names.isdisjoint(item.keys() - set(CRITERION_KINDS))


def _remove_keys(mapping: Node, *keys: str) -> Node:
    remaining = DictWithLines()
    for key in mapping.value:
        if key not in keys:
            remaining[key], remaining.lines[key] = mapping.value[key], mapping.value.lines[key]
    return Node(remaining, mapping.location)
