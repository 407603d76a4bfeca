"""`evallanes sample --export`: writes the failing interactions as a suite.

Ids and tags are published by later runs, so they are built from criterion ids and log locations, never from log text.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, SourceLocation
from evallanes.common.filesystem import translate_write_errors
from evallanes.common.text import replace_lone_surrogates
from evallanes.config.discovery import discover_suite_files
from evallanes.config.messages import Message
from evallanes.config.project import YAML_SUFFIXES, Project
from evallanes.gateway.credentials import find_credentials
from evallanes.gateway.environment_secrets import find_environment_secrets
from evallanes.gateway.redaction import SecretRedactor
from evallanes.parsing.text_file import MAX_DOCUMENT_CHARACTERS
from evallanes.parsing.yaml_writer import dump_yaml, escape_template, map_strings
from evallanes.reporting.formatting import format_count
from evallanes.results.sampling import SamplingResult
from evallanes.sampling.evidence import split_request
from evallanes.sampling.export_checks import convert_rule
from evallanes.sampling.export_yaml import rebase_paths
from evallanes.sampling.options import SamplingOptions
from evallanes.sampling.scoring import ScoringRule
from evallanes.sampling.selection import InteractionSampler, Sample

MAX_EXPORTED_SCENARIOS = 1000
MAX_SCENARIO_CHARACTERS = 2_000_000
_TAG = "production"
_HEADER = """\
# This file contains user text from production logs. Review it before you commit or share it.
# Recognized credentials are replaced with [key]; personal data is not removed.
# Each scenario ends at the user's last message. The candidates supply the system prompt and the tools.
"""
_OMISSIONS = {
    "no_prompt": "the log has no user message",
    "duplicate": "an exported scenario has the same messages and checks",
    "too_large": f"the scenario is over {MAX_SCENARIO_CHARACTERS:,} characters",
    "over_limit": "the suite is at its size limit",
}


def validate_export_path(path: Path, project: Project) -> None:
    """Raise `InputError` unless `path` can be a new suite, outside the directory that CI caches and publishes."""
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if path.exists(follow_symlinks=False):
        message, hint = f"{path} already exists", "Name a new file."
    elif path.suffix.lower() not in YAML_SUFFIXES:
        message, hint = f"{path} is not a YAML file name", "End it with .yaml."
    elif any(
        path.resolve().is_relative_to(root.resolve()) for root in (project.state_directory, project.report_directory)
    ):
        message, hint = f"{path} is in a directory that is cached or published", "Name a file in evals/."
    elif not (directory.is_dir() and os.access(directory, os.W_OK)):
        message, hint = f"{path} cannot be created", "Name a file in a writable directory."
    else:
        return
    raise InputError(Diagnostic(SourceLocation("--export"), message, hint))


def export_failures(
    path: Path, sampling: SamplingResult, sampler: InteractionSampler, options: SamplingOptions
) -> list[str]:
    """Write the failed samples of `sampler` to the new file `path`. Return terminal lines, which have no log text."""
    if sampling.failure == "interrupted":
        return [f"{path} was not written, because the sampling was interrupted."]
    builder = _SuiteBuilder(options, path.absolute().parent)
    samples = [sample for group in sampler.samples_by_model.values() for sample in group.samples if sample.interaction]
    for sample in sorted(samples, key=lambda sample: -(sample.time or 0)):
        builder.add_sample(sample)
    lines = [
        f"Not exported: {format_count(omitted_count, 'failing interaction')}, because {_OMISSIONS[reason]}."
        for reason, omitted_count in builder.omissions.items()
    ]
    if not builder.scenario_texts:
        return [*lines, f"{path} was not written: there is no failing interaction to export."]
    candidates = _find_suite_candidates(options.project, path.absolute().parent)
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.writelines([_HEADER, builder.format_settings(candidates), "scenarios:\n", *builder.scenario_texts])
    if builder.omitted_rule_ids:
        lines.append(f"A scenario has no equivalent of these criteria: {', '.join(builder.omitted_rule_ids)}.")
    if candidates == []:
        lines.append("The project has no candidates. Add them to evals/candidates.yaml, or to the suite.")
    return [
        *lines,
        f"Exported {format_count(len(builder.scenario_texts), 'scenario')} to {path}. "
        "The file contains user text: review it before you commit or share it.",
        f"To run and record them: evallanes run {path} --record",
    ]


def _find_suite_candidates(project: Project, directory: Path) -> list[Any] | None:
    """Return None if `project` has shared candidates, else those of its suites, for a suite in `directory`."""
    shared_paths = project.find_candidate_files()
    candidates: dict[str, Any] = {}
    for path in (*shared_paths, *discover_suite_files(project, [project.evals_directory], DiagnosticCollector())):
        with suppress(InputError):  # `evallanes check` reports an invalid file.
            items = project.load_document(path).get_child("candidates").list_items()
            if items and path in shared_paths:
                return None
            for settings in (item.value for item in items if isinstance(item.value, dict)):
                candidates.setdefault(str(settings.get("id")), rebase_paths(settings, path.parent, directory))
    return list(candidates.values())


class _SuiteBuilder:
    """Converts failed samples to the scenarios of a suite in `directory`."""

    def __init__(self, options: SamplingOptions, directory: Path) -> None:
        self.scenario_texts: list[str] = []
        self.omissions: Counter[str] = Counter()
        self.omitted_rule_ids: dict[str, None] = {}
        self._options, self._rules, self._directory = options, options.rules, directory
        self._redactor = SecretRedactor((), find_environment_secrets(options.project.root))
        self._used_ids: set[str] = set()
        self._contents: set[str] = set()
        self._character_count = 0

    def format_settings(self, candidates: list[Any] | None) -> str:
        """Return the suite's keys other than `scenarios`. `candidates` are None if the project shares some."""
        settings: dict[str, Any] = {"candidates": candidates} if candidates else {}
        if judge := self._options.settings.judge:
            settings["judge"] = judge.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return dump_yaml(settings) if settings else ""

    def add_sample(self, sample: Sample) -> None:
        """Add a scenario for `sample` if it failed, or count why there is none."""
        assert sample.interaction
        pass_mark = self._options.settings.pass_mark
        failed_rules = [
            rule
            for index, rule in enumerate(self._rules)
            if sample.has_failed(index, rule.info.get_pass_mark(pass_mark))
        ]
        if not failed_rules:
            return
        if not (messages := _pair_tool_messages(split_request(sample.interaction)[0])):
            self.omissions["no_prompt"] += 1
            return
        messages = map_strings(messages, self._convert_text)
        content: dict[str, Any] = {"messages": messages} if messages[1:] else {"prompt": messages[0]["content"]}
        content["expect"] = list(self._iter_checks(sample, failed_rules)) or [{"regex": r"\S"}]
        if (key := repr(content)) in self._contents:
            self.omissions["duplicate"] += 1
        elif len(key) > MAX_SCENARIO_CHARACTERS:
            self.omissions["too_large"] += 1
        elif len(self._contents) >= MAX_EXPORTED_SCENARIOS or self._character_count > MAX_DOCUMENT_CHARACTERS // 2:
            self.omissions["over_limit"] += 1
        else:
            self._contents.add(key)
            description = f"{sample.location} failed {', '.join(rule.info.id for rule in failed_rules)}."
            scenario_id = self._create_id(sample, failed_rules[0])
            scenario = {"id": scenario_id, "description": description, "tags": [_TAG], **content}
            self.scenario_texts.append(dump_yaml([scenario]))
            self._character_count += len(self.scenario_texts[-1])

    def _iter_checks(self, sample: Sample, failed_rules: Sequence[ScoringRule]) -> Iterator[dict[str, Any]]:
        assert sample.interaction
        row = sample.interaction.fields.get("record", {})
        for rule, score in zip(self._rules, sample.scores, strict=True):
            if score in ("no_latency", "no_tokens", "no_tool_calls", "no_context", "no_cost", "no_field"):
                continue
            if score == "grader_error" and rule.log_check and rule.log_check.columns:
                continue  # The record's values may be invalid settings.
            if entry := convert_rule(rule, self._options, self._directory, row, self._convert_text):
                yield entry
            elif rule in failed_rules:
                self.omitted_rule_ids[rule.info.id] = None

    def _convert_text(self, text: str) -> str:
        text = self._redactor(replace_lone_surrogates(text))
        parts, offset = [], 0
        for start, end in sorted(find_credentials(text)):
            if start >= offset:
                parts += [text[offset:start], "[key]"]
            offset = max(offset, end)
        return escape_template("".join([*parts, text[offset:]]))

    def _create_id(self, sample: Sample, rule: ScoringRule) -> str:
        words = re.findall(r"\w+", f"{rule.info.id[:40]} {Path(sample.file).name.partition('.')[0][:40]} {sample.line}")
        names = ("-".join(words if number == 1 else [*words, str(number)]) for number in count(1))
        scenario_id = next(name for name in names if name.casefold() not in self._used_ids)
        self._used_ids.add(scenario_id.casefold())
        return scenario_id


def _pair_tool_messages(messages: Sequence[Message]) -> list[Message]:
    """Return `messages` without system messages, with each tool call followed by its result, as providers require.

    Calls and results that cannot be paired are omitted.
    """
    paired: list[Message] = []
    for index, message in enumerate(messages):
        if message["role"] in ("system", "tool"):
            continue
        end = next((end for end in range(index + 1, len(messages)) if messages[end]["role"] != "tool"), len(messages))
        pending, results = list(messages[index + 1 : end]), []
        calls: list[dict[str, Any]] = []
        for call in message.get("tool_calls", ()):
            result = next(
                (item for item in pending if item["tool_call_id"] in (call["id"], "") or not call["id"]), None
            )
            if result and call["function"]["name"]:
                pending.remove(result)
                call_id = call["id"] or f"call_{index}_{len(calls)}"
                calls.append(call | {"id": call_id})
                results.append(result | {"tool_call_id": call_id})
        if calls:
            paired += [message | {"tool_calls": calls}, *results]
        elif message["content"]:
            paired.append({"role": message["role"], "content": message["content"]})
    return paired
