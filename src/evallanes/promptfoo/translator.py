"""Translates a whole promptfoo config to the files of one suite."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError
from evallanes.config.suite import MAX_REPEATS
from evallanes.loading.candidate import load_shared_candidates
from evallanes.parsing.yaml_loader import Node
from evallanes.parsing.yaml_writer import dump_yaml, map_strings
from evallanes.promptfoo.assertions.translator import AssertionTranslator
from evallanes.promptfoo.candidates import CandidateBuilder, ImportedCandidate, is_model_provider, matches_filter
from evallanes.promptfoo.cases import CaseLoader
from evallanes.promptfoo.config_keys import REQUEST_OPTIONS, report_config_keys, report_test_options
from evallanes.promptfoo.context import DATA_SUFFIXES, ImportContext, ImportedTest
from evallanes.promptfoo.conversations import translate_conversation
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.prompt_validation import RenderedTraits, inspect_prompt
from evallanes.promptfoo.prompts import ImportedPrompt, load_prompts, translate_prompt
from evallanes.promptfoo.provider_entries import (
    FIXED_OUTPUT_ID,
    ProviderEntry,
    list_provider_nodes,
    parse_provider_entry,
)
from evallanes.promptfoo.scenarios import ANSWER_CHECK, ScenarioLayout, TranslatedTest, format_scenarios, to_suite_value
from evallanes.promptfoo.values import list_one_or_more, to_compact_json, to_javascript_string
from evallanes.promptfoo.variables import resolve_variables, share_variable_transform

SUITE_FILE = "suite.yaml"
_CONVERSATION_TAG = re.compile(r"\{[{%][^}]*\b_conversation\b")
MAX_OPTION_SETS = 50
"""Each distinct set of request settings in tests adds a candidate for every provider and prompt."""


@dataclass(frozen=True, slots=True)
class ImportSummary:
    """The size of a translated config."""

    candidate_count: int
    test_count: int
    skipped_count: int


class ConfigTranslator:
    """Translates the config of `context` to its `output_files` and `findings`. Raises `InputError`."""

    def __init__(self, context: ImportContext) -> None:
        self._context, self._findings = context, context.findings
        self._config = self._load_config()
        context.credentials.register_secrets(self._config.value)
        context.templates.environment = context.read_environment(self._config.get_child("env"))
        self._tests = CaseLoader(context).load_tests(self._config)
        self._test_providers: dict[str, ProviderEntry] = {}

    def translate_config(self) -> ImportSummary:
        """Add the suite and its other files to `output_files`."""
        context, config = self._context, self._config
        providers, shared_ids = self._load_providers(), self._list_shared_candidate_ids()
        providers += self._load_test_providers(providers)
        prompts = load_prompts(config.get_child("prompts"), context)
        self._resolve_tests(prompts)
        builder = CandidateBuilder(self._translate_prompts(prompts), shared_ids, context)
        providers = self._share_transform(providers)
        context.provider_configs = [
            entry.config if is_model_provider(entry) else None
            for entry in providers
            if entry.id != FIXED_OUTPUT_ID and not entry.id.startswith("promptfoo:")
        ]
        # The assertions come first, because an agent must return what their scripts read.
        assertions = AssertionTranslator(context)
        tests = [self._translate_test(test, assertions) for test in self._tests]
        candidates = builder.build_candidates(providers, option_sets := self._list_option_sets())
        if not candidates:
            message, hint = "no provider and prompt could be imported", "Add a candidate, and remove each `skip`."
            finding = self._findings.add_untranslated(config.get_child("providers").location, message, hint)
            for test in self._tests:
                test.skip_finding = test.skip_finding or finding
        else:
            self._assign_candidates(tests, candidates, is_selective=bool(self._test_providers) or len(option_sets) > 1)
        for skipped in (translated for translated in tests if translated.test.skip_finding):
            skipped.entries = skipped.entries or [ANSWER_CHECK]
            skipped.keys |= {"prompt": "Not imported."} if builder.default_prompt and skipped.needs_placeholder else {}
        layout = ScenarioLayout(tests, context)
        entries = [candidate.settings for candidate in candidates] or [{"id": "not-imported", "agent": "nop"}]
        assertion_keys = assertions.finish()
        defaults = {
            **to_suite_value(assertion_keys.pop("defaults", {})),
            # The candidates in evals/candidates.yaml belong to the project's other suites.
            "candidates": [entry["id"] for entry in entries] if shared_ids else None,
            "prompt": builder.default_prompt,
            "expect": layout.default_entries,
        }
        sections = {
            "description": to_javascript_string(config.get_child("description").value),
            "candidates": entries,
            **assertion_keys,
            "repeats": self._find_repeats(),
            "defaults": {key: value for key, value in defaults.items() if value},
            "include": layout.includes,
        }
        texts = [dump_yaml({key: value}) for key, value in sections.items() if value]
        texts += [format_scenarios(layout.scenarios)] if layout.scenarios else []
        context.output_files.add_file(SUITE_FILE, "\n".join(texts))
        context.output_files.texts = {
            name: context.credentials.redact(text) for name, text in context.output_files.texts.items()
        }
        report_config_keys(config, self._findings)
        if any("model" in entry and "agent" not in entry for entry in entries):
            message = "a reply that is empty, refused or cut at the token limit fails without being graded"
            self._findings.add_difference(
                config.get_child("providers").location, message, "Raise a limit that cuts it."
            )
        return ImportSummary(len(candidates), len(tests), sum(bool(test.skip_finding) for test in self._tests))

    def _load_config(self) -> Node:
        context = self._context
        file = context.project.get_text_file(context.config_path)
        if file.path.is_file() and file.path.suffix.lower() not in DATA_SUFFIXES:
            hint = "An import runs no code: save the config as YAML or JSON, and import that."
            raise file.create_input_error(None, "this is not a YAML or JSON config", hint)
        config = context.documents.load_dereferenced(file.path)
        if not isinstance(config.value, dict) or not (config.value.get("providers") or config.value.get("targets")):
            hint = "Name the promptfoo config, which has 'providers', 'prompts' and 'tests'."
            raise InputError(Diagnostic(config.location, "this file has no 'providers'", hint))
        return config

    def _list_shared_candidate_ids(self) -> set[str]:
        return set(load_shared_candidates(self._context.project, DiagnosticCollector()).locations)

    def _load_providers(self) -> list[ProviderEntry]:
        providers = []
        for item in list_one_or_more(
            self._config.get_child("targets" if "targets" in self._config.value else "providers")
        ):
            try:
                nodes = list_provider_nodes(item, self._context)
                providers += [parse_provider_entry(node, self._context) for node in nodes]
            except UntranslatableError as error:
                self._findings.add(error.finding)
        return providers

    def _load_test_providers(self, providers: list[ProviderEntry]) -> list[ProviderEntry]:
        """Return the other providers that tests name. A string may name one of the listed `providers`."""
        entries = self._test_providers
        for test in self._tests:
            if (output := test.settings.get("providerOutput")) and output.value not in ("", 0):
                members = {"transform": node} if providers and (node := providers[0].members.get("transform")) else {}
                entry = ProviderEntry(FIXED_OUTPUT_ID, "", {}, {}, members, output.location, is_listed=False)
                test.settings["provider"] = Node(FIXED_OUTPUT_ID, output.location)
                entries.setdefault(repr(FIXED_OUTPUT_ID), entry)
                message = f"tests with 'providerOutput' run on the candidate {FIXED_OUTPUT_ID}, not on each provider"
                self._findings.add_difference(entries[repr(FIXED_OUTPUT_ID)].location, message, "It calls no model.")
            if (node := test.settings.get("provider")) and (key := repr(node.value)) not in entries:
                with self._skip_if_untranslatable(test):
                    listed_entry = next((entry for entry in providers if node.value in (entry.id, entry.label)), None)
                    entries[key] = listed_entry or replace(parse_provider_entry(node, self._context), is_listed=False)
        return [entry for entry in entries.values() if not entry.is_listed]

    @contextmanager
    def _skip_if_untranslatable(self, test: ImportedTest) -> Iterator[None]:
        try:
            yield
        except UntranslatableError as error:
            finding = self._findings.add(error.finding)
            test.skip_finding = test.skip_finding or finding

    def _resolve_tests(self, prompts: list[ImportedPrompt]) -> None:
        renders_values = not all(prompt.is_json for prompt in prompts)
        try:
            share_variable_transform(self._tests, self._context)
        except UntranslatableError as error:
            for test in (test for test in self._tests if test.options.pop("transformVars", None)):
                test.skip_finding = self._findings.add(error.finding)
        for test in self._tests:
            with self._skip_if_untranslatable(test):
                resolve_variables(test, self._context, renders_values=renders_values)
            if output := test.settings.get("providerOutput"):  # It is neither a template nor a file's name.
                test.variables["provider_output"] = output.value
        for key in ("prefix", "suffix"):
            if affix := self._extract_affix(key):
                for prompt in prompts:
                    prompt.text = affix + prompt.text if key == "prefix" else prompt.text + affix
                    if prompt.function:
                        message = f"'{key}' is not added to a prompt function's result"
                        self._findings.add_difference(prompt.location, message, "promptfoo ignores it too.")
        self._context.templates.set_test_variables([test.variables for test in self._tests])

    def _extract_affix(self, key: str) -> str:
        """Return the template of the option `key`. If tests differ in it, its text becomes a variable."""
        texts = [to_javascript_string(node.value) if (node := test.options.get(key)) else "" for test in self._tests]
        if len(set(texts)) == 1:
            return texts[0]
        for test, text in zip(self._tests, texts, strict=True):
            with self._skip_if_untranslatable(test):
                if test.reads_computed_variable(text):
                    raise UntranslatableError(
                        test.location, f"'{key}' reads a computed variable", "Move it to the prompt."
                    )
                rendered = self._context.templates.render_template(text, test.variables, test.location)
                test.variables[f"prompt_{key}"] = rendered
        return f"{{{{ prompt_{key} }}}}"

    def _translate_prompts(self, prompts: list[ImportedPrompt]) -> list[tuple[ImportedPrompt, RenderedTraits]]:
        translated_prompts = []
        for prompt in prompts:
            tests = [test for test in self._tests if matches_filter(test.settings.get("prompts"), prompt.labels)]
            prompt.reads_computed_variables = any(test.reads_computed_variable(prompt.text) for test in tests)
            try:
                if len(prompts) == 1 and _CONVERSATION_TAG.search(prompt.text):
                    translate_conversation(prompt, tests, self._context)
                    return [(prompt, RenderedTraits())]
                translate_prompt(prompt, self._context)
                if (not prompt.path or self._context.adapter_needs) and self._context.credentials.redact(
                    prompt.text
                ) != prompt.text:
                    message, hint = (
                        "this prompt contains what appears to be a credential",
                        "Remove it, and import again.",
                    )
                    raise UntranslatableError(prompt.location, message, hint)
                translated_prompts.append((prompt, inspect_prompt(prompt, tests, self._context)))
            except UntranslatableError as error:
                self._findings.add(error.finding)
        return translated_prompts

    def _list_option_sets(self) -> list[dict[str, Any]]:
        """Return the distinct request settings in the tests' `options`. Tests past the limit are skipped."""
        option_sets: list[dict[str, Any]] = []
        for test in self._tests:
            if (options := _get_request_options(test)) not in option_sets and len(option_sets) < MAX_OPTION_SETS:
                option_sets.append(options)
            elif options not in option_sets:
                message = f"the tests have more than {MAX_OPTION_SETS} different request settings"
                test.skip_finding = self._findings.add_untranslated(test.location, message, "Split the config.")
        if len(option_sets) > 1:
            location = next(filter(_get_request_options, self._tests)).location
            message = "tests with their own request settings run on their own candidates"
            self._findings.add_difference(location, message, "See each scenario's `candidates`.")
        return option_sets

    def _share_transform(self, providers: list[ProviderEntry]) -> list[ProviderEntry]:
        """Checks apply a provider's `transform`, so return the providers that have the same one as the first."""
        transforms = [provider.members.get("transform") for provider in providers]
        if transforms and transforms[0]:
            for test in self._tests:
                test.options["providerTransform"] = transforms[0]
        kept_providers = []
        for provider, transform in zip(providers, transforms, strict=True):
            if (transform and transform.value) == (transforms[0] and transforms[0].value):
                kept_providers.append(provider)
            else:
                message, hint = "this provider's 'transform' differs from the first's", "Import it in its own config."
                self._findings.add_untranslated(provider.location, message, hint)
        return kept_providers

    def _assign_candidates(
        self, tests: list[TranslatedTest], candidates: list[ImportedCandidate], *, is_selective: bool
    ) -> None:
        """Restrict each of `tests` that has a filter, or all of them if `is_selective`, to its own `candidates`."""
        for translated in tests:
            test = translated.test
            if is_selective or test.settings.keys() & {"providers", "prompts"}:
                provider = (
                    self._test_providers.get(repr(node.value)) if (node := test.settings.get("provider")) else None
                )
                with self._skip_if_untranslatable(test):
                    translated.keys |= _select_candidates(test, provider, candidates)

    def _translate_test(self, test: ImportedTest, assertions: AssertionTranslator) -> TranslatedTest:
        translated = TranslatedTest(
            test, [], {"steps": test.steps} if test.steps else {}, needs_placeholder=bool(test.skip_finding)
        )
        with self._skip_if_untranslatable(test):
            translated.entries = assertions.translate_test(test)
            if not translated.entries and not test.skip_finding:
                message = "this test has no assertion that can fail, but a scenario needs a check"
                location = test.location if len(self._tests) <= 200 or not test.source else self._config.location
                self._findings.add_difference(location, message, "It now requires an answer: add a real check.")
                translated.entries = [ANSWER_CHECK]
        with self._skip_if_untranslatable(test):
            test.metadata = map_strings(test.metadata, self._context.credentials.redact)
            report_test_options(test, self._findings)
            text = to_compact_json([test.variables, translated.entries, test.steps])
            if self._context.credentials.redact(text) != text:
                hint = "It was replaced with [REDACTED]: read it from the environment in your agent."
                raise UntranslatableError(test.location, "this test contains what appears to be a credential", hint)
        if (repeat := test.options.get("repeat")) and _is_repeat_count(repeat.value):
            translated.keys["repeats"] = repeat.value
        return translated

    def _find_repeats(self) -> int | None:
        values = (
            self._config.get_child(key).get_child("repeat").value for key in ("commandLineOptions", "evaluateOptions")
        )
        return next(filter(_is_repeat_count, values), None)


def _is_repeat_count(value: Any) -> bool:
    return isinstance(value, int) and 1 < value <= MAX_REPEATS


def _get_request_options(test: ImportedTest) -> dict[str, Any]:
    return {key: node.value for key, node in test.options.items() if key in REQUEST_OPTIONS}


def _select_candidates(
    test: ImportedTest, provider: ProviderEntry | None, candidates: list[ImportedCandidate]
) -> dict[str, list[str]]:
    ids = [
        candidate.settings["id"]
        for candidate in candidates
        if (candidate.provider is provider if provider else candidate.provider.is_listed)
        and candidate.request_options == _get_request_options(test)
        and (
            candidate.provider.id == FIXED_OUTPUT_ID
            or matches_filter(test.settings.get("providers"), [candidate.provider.label, candidate.provider.id])
        )
        and matches_filter(test.settings.get("prompts"), candidate.prompt.labels)
    ]
    if not ids:
        hint = "Name a candidate in the scenario's `candidates`."
        raise UntranslatableError(test.location, "this test selects no imported provider and prompt", hint)
    return {"candidates": ids} if len(ids) < len(candidates) else {}
