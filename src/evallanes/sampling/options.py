"""The options of a sampling, validated before any log is read."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from evallanes.checks.base import CheckContext, SharedResources
from evallanes.checks.factory import select_model_graded
from evallanes.common.errors import DiagnosticCollector, InvalidSettingError, SourceLocation, is_private_output_allowed
from evallanes.common.filesystem import translate_write_errors, write_atomically
from evallanes.config.base import parse_settings
from evallanes.config.criteria import CriteriaFile, Criterion
from evallanes.config.judge import JudgeSettings
from evallanes.config.lane import Lane
from evallanes.config.project import Project
from evallanes.config.salt import load_salt
from evallanes.gateway.prices import ModelPricing
from evallanes.parsing.text_file import TextFile
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.options import RunOptions, resolve_cap
from evallanes.sampling.check_loading import (
    NO_JUDGE_HINT,
    create_check_context,
    load_checks,
    resolve_check_models,
    split_criteria_document,
)
from evallanes.sampling.log_checks import LogCheck
from evallanes.sampling.pricing import build_custom_pricing
from evallanes.sampling.scoring import ScoringRule, build_scoring_rules
from evallanes.sampling.selection import MAX_JUDGED_SAMPLES
lazy from evallanes.judge.model import load_project_judge, resolve_judge

if TYPE_CHECKING:  # A lazy import would be resolved when the dataclass `SamplingOptions` is defined.
    from evallanes.judge.model import JudgeModel

_GENERATED_CRITERIA_HEADER = (
    "# A judge drafted these from real interactions, and may have quoted them. Read them before you commit.\n"
)
_FLAGS_BY_KEY = {"models": "--model", "fields": "--field"}


@dataclass(slots=True)
class SamplingOptions:
    """The validated flags and criteria file of one `evallanes sample` command."""

    project: Project
    logs: list[TextFile]
    criteria_file: TextFile
    """The file need not exist."""
    settings: CriteriaFile
    prices: dict[str, ModelPricing]
    lane: Lane
    """The live lane, which sets the judge's retries and rate limits."""
    cap_usd: float
    judge: JudgeModel | None
    task: str | None
    """The agent's purpose, if the judge is to generate criteria."""
    check_context: CheckContext
    log_checks: list[LogCheck]
    check_models: dict[LogCheck, list[JudgeModel]] = field(default_factory=dict)
    """The models of each model-graded check. The last one receives its embedding requests."""

    @property
    def judge_models(self) -> list[JudgeModel]:
        """Every model that may be called."""
        return list(filter(None, dict.fromkeys([self.judge, *chain(*self.check_models.values())])))

    @property
    def rules(self) -> list[ScoringRule]:
        """The scoring rule of each criterion."""
        return build_scoring_rules(self.settings, self.log_checks)

    @property
    def digest(self) -> str:
        """The published, salted digest of the criteria."""
        return load_salt(self.project.root).hash_digest(self.unsalted_digest)

    @property
    def unsalted_digest(self) -> str:
        """The digest of all settings that affect the scores."""
        rules, settings = self.rules, self.settings
        judge = self.judge.name if self.judge and any(rule.info.kind == "judge" for rule in rules) else None
        criteria = sorted((rule.info.kind, rule.info.budget or 0, rule.text) for rule in rules)
        criteria += [("check", 0, model.name) for model in chain(*self.check_models.values())]
        return hashlib.sha256(repr((criteria, settings.pass_mark, settings.window_hours, judge)).encode()).hexdigest()[
            :12
        ]

    @property
    def command_digest(self) -> str:
        """Identifies repeats of one command: the same criteria on the same log files."""
        return hashlib.sha256(repr((self.digest, sorted(log.name for log in self.logs))).encode()).hexdigest()[:16]

    def save_generated_criteria(self, rubrics: Sequence[str]) -> None:
        """Append `rubrics` to the criteria file under `drafted`, and add them to `settings`."""
        entries, path = [{"judge": rubric} for rubric in rubrics], self.criteria_file.path
        existing = path.read_bytes() if path.exists() else b""
        appended = _GENERATED_CRITERIA_HEADER + yaml.safe_dump({"drafted": entries}, allow_unicode=True, width=120)
        with translate_write_errors(path):
            write_atomically(path.resolve(), [existing, b"\n" if existing else b"", appended.encode()])
        self.settings = self.settings.model_copy(update={"drafted": list(map(Criterion.model_validate, entries))})


def load_sampling_options(
    resources: SharedResources,
    logs: Sequence[Path],
    criteria: Path | None,
    overrides: Mapping[str, Any],
    max_cost: str | None,
    task: str | None,
) -> SamplingOptions:
    """Validate the paths `logs` and `criteria`, and the flags. Raises `InputError`.

    `overrides` has keys of the criteria file, and takes precedence over it. `max_cost` and `task` are the values of
    --max-cost and --draft. `resources` has the project, and owns the worker processes of checks.
    """
    project, diagnostics = resources.project, DiagnosticCollector()
    path = (
        criteria.absolute()
        if criteria
        else next(iter(project.find_criteria_files()), project.evals_directory / "criteria.yaml")
    )
    file, node, settings = (
        project.get_text_file(path),
        Node(None, SourceLocation("--judge")),
        CriteriaFile.model_construct(),
    )
    entries: list[Node] = []
    with diagnostics.collect_errors():
        if (path.exists() or (criteria and task is None)) and (
            document := project.load_document(path)
        ).value is not None:
            node, entries = split_criteria_document(document)
            settings = parse_settings(CriteriaFile, node)
    context = create_check_context(path.parent, resources)
    log_checks = load_checks(entries, context, diagnostics)
    settings = _apply_overrides(settings, overrides, diagnostics)
    _validate_unique_ids(node, entries, diagnostics)
    task = None if settings.drafted else task
    if task is not None:
        _validate_draft_flag(file, task, diagnostics)
        settings = settings.model_copy(update={"drafted": [Criterion.model_construct(id="drafted", judge="")]})
    files = _resolve_log_files(project, logs, diagnostics)
    prices = {}
    for model, price in settings.prices.items():
        try:
            prices[model] = build_custom_pricing(price)
        except InvalidSettingError as error:
            diagnostics.items.append(error.to_diagnostic(node.get_descendant(["prices", model]).location))
    lane, _ = project.load_lane("live", diagnostics)
    cap = resolve_cap(RunOptions.from_flags({"max-cost": max_cost}, "--", diagnostics), lane, diagnostics)
    sampling_options = SamplingOptions(
        project, files, file, settings, prices, lane, cap.usd, None, task, context, log_checks
    )
    # Logs go to a judge only if this sampling requests one: a project-level judge setting is not sufficient.
    has_rubrics = any(rule.info.kind == "judge" for rule in sampling_options.rules)
    if settings.judge or has_rubrics:
        with diagnostics.collect_errors():
            sampling_options.judge = _resolve_judge_model(
                sampling_options,
                SourceLocation("--judge") if overrides.get("judge") else node.get_child("judge").location,
                diagnostics,
            )
    for check in log_checks:
        for expectation in select_model_graded([check.expectation]):
            with diagnostics.collect_errors():
                models = resolve_check_models(expectation, _merge_judge_settings(sampling_options))
                sampling_options.check_models[check] = models
    if sampling_options.judge_models and not 0 < (settings.latest or 0) <= MAX_JUDGED_SAMPLES:
        message = f"a judge reads at most {MAX_JUDGED_SAMPLES:,} interactions of each model"
        diagnostics.add(SourceLocation("--latest"), message, "Lower --latest, or remove the judge.")
    diagnostics.raise_if_any()
    return sampling_options


def _apply_overrides(
    settings: CriteriaFile, overrides: Mapping[str, Any], diagnostics: DiagnosticCollector
) -> CriteriaFile:
    values = {}
    for key, value in overrides.items():
        if value is not None:
            with diagnostics.collect_errors():
                location = SourceLocation(_FLAGS_BY_KEY.get(key) or f"--{key.replace('_', '-')}")
                values[key] = getattr(parse_settings(CriteriaFile, Node({key: value}, location)), key)
    if "fields" in values:
        values["fields"] = settings.fields | values["fields"]
    if "judge" in values and settings.judge:
        values["judge"] = values["judge"].merge_with_defaults(settings.judge)
    return settings.model_copy(update=values)


def _validate_unique_ids(document: Node, entries: list[Node], diagnostics: DiagnosticCollector) -> None:
    visited_ids = set()
    for item in document.get_child("criteria").list_items() + entries + document.get_child("drafted").list_items():
        if isinstance(name := item.get_child("id").value, str):
            if name in visited_ids:
                diagnostics.add(
                    item.get_child("id").location, f"duplicate id '{name}'", "Give each criterion a unique id."
                )
            visited_ids.add(name)


def _validate_draft_flag(file: TextFile, task: str, diagnostics: DiagnosticCollector) -> None:
    location = SourceLocation("--draft")
    if not task.strip():
        diagnostics.add(location, "the value is empty", "Describe the agent's purpose in one sentence.")
    elif not is_private_output_allowed():
        hint = "Draft them where the CI environment variable is unset, and commit the file."
        diagnostics.add(location, "criteria that are drafted in CI would be lost", hint)
    elif not os.access(next(path for path in (file.path, *file.path.parents) if path.exists()), os.W_OK):
        diagnostics.add(
            location, f"{file.name} cannot be written", "Make it writable, or name another with --criteria."
        )
    elif file.path.is_file() and (
        file.read_prefix().lstrip().startswith("{") or "\ndrafted:" in f"\n{file.read_text()}"
    ):
        diagnostics.add(
            location, f"'drafted' cannot be added to {file.name}", "Use block-style YAML with no 'drafted' key."
        )


def _resolve_log_files(project: Project, paths: Sequence[Path], diagnostics: DiagnosticCollector) -> list[TextFile]:
    files = {}
    for path in paths:
        file = project.get_text_file(path.absolute())
        if file.name.startswith("../"):  # The name is published, so omit the directories outside the project.
            file = replace(file, name=path.name)
        if path.is_dir():
            diagnostics.add(SourceLocation(file.name), "this is a directory", "Name the log files, as in logs/*.jsonl.")
        elif not path.exists():
            diagnostics.add(SourceLocation(file.name), "no such file", "Check the path.")
        elif not path.is_file():
            diagnostics.add(SourceLocation(file.name), "this is not a regular file", "Save the log to a file first.")
        files[path.resolve()] = file
    return list(files.values())


def _merge_judge_settings(options: SamplingOptions) -> JudgeSettings | None:
    command_settings, project_settings = options.settings.judge, load_project_judge(options.project)
    if command_settings and project_settings:
        return command_settings.merge_with_defaults(project_settings)
    return command_settings or project_settings


def _resolve_judge_model(
    options: SamplingOptions, location: SourceLocation, diagnostics: DiagnosticCollector
) -> JudgeModel | None:
    settings = _merge_judge_settings(options)
    if not (settings and settings.model):
        diagnostics.add(SourceLocation(options.criteria_file.name), "no judge is named", NO_JUDGE_HINT)
        return None
    try:
        judge = resolve_judge(settings, os.environ)
    except InvalidSettingError as error:
        diagnostics.items.append(error.to_diagnostic(location))
        return None
    if options.task is not None and judge.missing_variables:
        diagnostics.add(
            SourceLocation("--draft"), "the judge has no credentials", f"Export {', '.join(judge.missing_variables)}."
        )
    return judge
