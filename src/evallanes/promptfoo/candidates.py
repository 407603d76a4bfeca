"""Builds one candidate for each combination of a provider and a prompt."""

import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PurePosixPath
from typing import Any

from evallanes.parsing.yaml_loader import Node
from evallanes.parsing.yaml_writer import dump_yaml
from evallanes.promptfoo import http_provider
from evallanes.promptfoo.adapter_modules import AdapterModule, is_custom_provider
from evallanes.promptfoo.context import ImportContext, split_function_reference
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.models import select_price, translate_model_entry
from evallanes.promptfoo.prompt_validation import RenderedTraits
from evallanes.promptfoo.prompts import ImportedPrompt
from evallanes.promptfoo.provider_entries import ProviderEntry
from evallanes.promptfoo.values import create_unique_name, list_one_or_more

_MAX_INLINE_PROMPT_LENGTH = 200
_CONVERSATION_MESSAGE = "`_conversation` is imported only for a model without tools or adapters"
_CONVERSATION_HINT = "Read `context.messages` in your own agent."


@dataclass(slots=True)
class ImportedCandidate:
    """The suite entry `settings`, which runs `prompt` with `provider`."""

    settings: dict[str, Any]
    provider: ProviderEntry
    prompt: ImportedPrompt
    request_options: dict[str, Any]
    """The test options that override the provider's settings."""


def is_model_provider(entry: ProviderEntry) -> bool:
    """Return whether `entry` names a model, as opposed to the user's own service or code."""
    return not (http_provider.is_http_provider(entry) or is_custom_provider(entry))


def matches_filter(node: Node | None, labels: list[str]) -> bool:
    """Return whether the `prompts` or `providers` filter at `node`, if there is one, selects any of `labels`."""
    if node is None:
        return True
    references = [str(item.value) for item in list_one_or_more(node)]
    prefixes = tuple(name[:-1] if name.endswith("*") else f"{name}:" for name in references)
    return any(label in references or label.startswith(prefixes) for label in labels)


class CandidateBuilder:
    """Builds the candidates for `prompts`, each of which has its traits. `used_ids` are those that already exist."""

    def __init__(
        self, prompts: list[tuple[ImportedPrompt, RenderedTraits]], used_ids: set[str], context: ImportContext
    ) -> None:
        self._prompts, self._used_ids, self._context = prompts, set(used_ids), context
        prompt_names: set[str] = set()
        for number, (prompt, _) in enumerate(prompts, 1):
            prompt.name = create_unique_name(prompt.name, prompt_names, f"prompt-{number}", 40)
        self.default_prompt: str | list[Any] | None = None
        """Set if the only prompt belongs in the suite's `defaults`."""

    def build_candidates(
        self, providers: list[ProviderEntry], option_sets: list[dict[str, Any]]
    ) -> list[ImportedCandidate]:
        """Return the candidates of `providers`, for each of the tests' `option_sets`. Others are reported."""
        candidates = []
        for options, provider, (prompt, traits) in product(option_sets, providers, self._prompts):
            if matches_filter(provider.members.get("prompts"), prompt.labels):
                try:
                    overrides = prompt.config | self._context.inline_files(options, provider.location)
                    settings = self._build_settings(provider, prompt, traits, overrides)
                    candidates.append(ImportedCandidate(settings, provider, prompt, options))
                except UntranslatableError as error:
                    self._context.findings.add(error.finding)
        self._assign_prompts(candidates)
        return candidates

    def _build_settings(
        self, provider: ProviderEntry, prompt: ImportedPrompt, traits: RenderedTraits, overrides: dict[str, Any]
    ) -> dict[str, Any]:
        context, name = self._context, _suggest_name(provider, self._context)
        name = create_unique_name(
            f"{name}-{prompt.name}" if len(self._prompts) > 1 else name, self._used_ids, "agent", 110
        )
        module = AdapterModule(provider, prompt, context)
        needs_adapter = prompt.is_built_by_adapter or bool(context.adapter_needs)
        if prompt.is_conversation and (needs_adapter or not is_model_provider(provider)):
            raise UntranslatableError(provider.location, _CONVERSATION_MESSAGE, _CONVERSATION_HINT)
        if overrides and not is_model_provider(provider):
            message = "a prompt's `config` and a test's request options do not reach this provider"
            context.findings.add_difference(provider.location, message, "Move them to its `config`.")
        if http_provider.is_http_provider(provider):
            config = http_provider.normalize_http_config(provider, context)
            needs_adapter |= traits.is_structured
            if needs_adapter or not (settings := http_provider.build_http_candidate(config, provider, context)):
                http_provider.validate_adapter_templates(config, provider)
                settings = module.build_http_candidate(name, config)
            return {"id": name, **settings}
        if is_custom_provider(provider):
            settings = module.build_custom_candidate(name)
            price = select_price(settings, provider.location, context) if "model" in settings else {}
            return {"id": name, **settings, **price}
        model = translate_model_entry(replace(provider, config=provider.config | overrides), context)
        settings = model.settings
        # The `chat` agent would run the tools, but in promptfoo the calls are the output.
        params = settings.get("params", {})
        if prompt.is_conversation and params.keys() & {"tools", "functions"}:
            raise UntranslatableError(provider.location, _CONVERSATION_MESSAGE, _CONVERSATION_HINT)
        if needs_adapter or params.keys() & {"tools", "functions"}:
            formats = [params.get(key) for key in ("response_format", "text", "output_config")]
            model_name, is_structured = settings["model"].partition("/")[2], "'type': 'json_schema'" in str(formats)
            settings = settings | module.build_model_candidate(name, model.api, model_name, is_structured=is_structured)
        elif model.api == "responses":
            settings["api"] = "responses"
        if model.api == "chat" and traits.has_other_json:
            message = "a prompt that is JSON but not a message list is sent as a user message"
            context.findings.add_difference(prompt.location, message, "promptfoo sends it as 'messages', which fails.")
        if model.api == "messages" and traits.has_role_lines:
            message = "promptfoo splits this prompt into messages for Anthropic, at lines such as 'system:'"
            context.findings.add_difference(prompt.location, message, "Write it as a list of messages.")
        if model.api == "messages" and traits.has_untrimmed_lines:
            settings["trim_prompt"] = "lines"
        return {"id": name, **settings}

    def _assign_prompts(self, candidates: list[ImportedCandidate]) -> None:
        if len(self._prompts) == 1 and not any("trim_prompt" in candidate.settings for candidate in candidates):
            prompt, traits = self._prompts[0]
            if not (
                prompt.is_conversation
                or prompt.path
                or prompt.is_built_by_adapter
                or traits.is_blank
                or traits.is_structured
            ):
                self.default_prompt = prompt.template
                return
        for candidate in candidates:
            trim_setting = candidate.settings.pop("trim_prompt", None)
            candidate.settings |= self._build_prompt_settings(candidate.prompt)
            candidate.settings |= {"trim_prompt": trim_setting} if trim_setting else {}

    def _build_prompt_settings(self, prompt: ImportedPrompt) -> dict[str, Any]:
        files, template = self._context.output_files, prompt.template
        if prompt.is_conversation:
            return {"system": prompt.system} if prompt.system else {}
        if prompt.is_built_by_adapter:  # This text is what judges and transcripts get.
            return {"prompt": "{{ row | to_json }}"}
        if prompt.path:
            is_trimmed = isinstance(template, str) and template != self._context.read_text(prompt.path)
            return {"prompt_file": files.get_relative_path(prompt.path)} | (
                {"trim_prompt": "ends"} if is_trimmed else {}
            )
        stem = prompt.name if prompt.name.startswith("prompt") else f"prompt-{prompt.name}"
        if isinstance(template, list):
            return {"prompt_file": files.add_file(f"{stem}.yaml", dump_yaml(template))}
        if len(template) > _MAX_INLINE_PROMPT_LENGTH:
            return {"prompt_file": files.add_file(f"{stem}.txt", template)}
        return {"prompt": template or "{{ '' }}"}


def _suggest_name(provider: ProviderEntry, context: ImportContext) -> str:
    """Ids are published, so a URL or a command is never part of one."""
    if re.search(r"\w", provider.label):
        return context.credentials.redact(provider.label)
    if http_provider.is_http_provider(provider):
        return "http"
    if provider.id.startswith("exec:"):
        return "command"
    if is_custom_provider(provider):
        path, function = split_function_reference(provider.id.removeprefix("python:"))
        return function or PurePosixPath(path).stem
    name = context.substitute_environment(provider.id, provider.location)
    return re.sub(r"^\w+:(?:(?:chat|responses|messages|completion|converse):)?(?:.*/)?", "", name) or "model"
