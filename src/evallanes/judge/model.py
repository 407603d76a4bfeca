"""Selects a judge's model from the settings, and builds its requests."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

from pydantic_core import to_json

from evallanes.config.base import parse_settings
from evallanes.config.candidate import ModelSettings
from evallanes.config.judge import DEFAULT_JUDGE, JudgeSettings
from evallanes.config.project import Project
from evallanes.gateway.protocols.base import ChatProtocol
from evallanes.gateway.protocols.registry import select_protocol
from evallanes.gateway.providers import get_protocol_family, split_model
from evallanes.gateway.routing import Route, resolve_route
from evallanes.gateway.types import Request
from evallanes.judge.prompts import JudgePrompt
from evallanes.parsing.yaml_loader import Node
from evallanes.results.digests import remove_prompt_text
lazy from evallanes.gateway.live import DEFAULT_OUTPUT_TOKENS, HIDDEN_INPUT_TOKENS


@dataclass(eq=False)
class JudgeModel:
    """A judge's resolved settings and route."""

    settings: JudgeSettings
    route: Route | None = None
    """None if the judge's verdicts are only replayed."""

    @property
    def name(self) -> str:
        """The model, as `provider/name`."""
        return self.settings.model or DEFAULT_JUDGE

    @property
    def identity(self) -> str:
        """The judge's entry in a run's bundle: its name, and a digest of `params` without any prompt text."""
        params = self.settings.params
        return f"{self.name} ({sha256(to_json(remove_prompt_text(params))).hexdigest()[:8]})" if params else self.name

    @property
    def missing_variables(self) -> tuple[str, ...]:
        """The environment variables that the route needs and that are unset."""
        return self.route.missing_variables if self.route else ()

    @cached_property
    def _protocol(self) -> ChatProtocol:
        return select_protocol(get_protocol_family(self.settings))

    def build_request(self, judge_prompt: JudgePrompt) -> Request:
        """Build the gateway request for `judge_prompt`."""
        protocol, settings = self._protocol, self.settings
        prompt_fields = protocol.build_prompt_request(judge_prompt.instructions, judge_prompt.text, ())
        body = {"model": split_model(self.name)[1], **settings.params, **prompt_fields}
        if settings.structured:
            body = protocol.add_response_schema(body, judge_prompt.purpose, judge_prompt.schema)
        return Request(protocol, body, purpose=judge_prompt.purpose)

    def compute_max_cost(self, judge_prompt: JudgePrompt, extra_tokens: int = 0) -> int:
        """Return the maximum cost in picodollars of `judge_prompt` with `extra_tokens` more input tokens."""
        assert self.route
        route, body = self.route, self.build_request(judge_prompt).body
        output_tokens = self._protocol.apply_limits(
            body, route.limit_field, route.output_limit or DEFAULT_OUTPUT_TOKENS, route.output_limit
        )
        return route.pricing.compute_max_cost(len(to_json(body)) + HIDDEN_INPUT_TOKENS + extra_tokens, output_tokens)


def resolve_judge(settings: JudgeSettings | None, environment: Mapping[str, str]) -> JudgeModel:
    """Resolve the route of `settings`, reading credentials from `environment`.

    Raises `InvalidSettingError` for an unknown provider or price. Missing credentials are listed in
    `missing_variables`.
    """
    default = JudgeSettings.model_construct(model=DEFAULT_JUDGE)
    settings = settings.merge_with_defaults(default) if settings else default
    route = resolve_route(settings, environment)
    # The request already contains this parameter, with the verdict's schema added to it.
    params = {name: value for name, value in route.params.items() if name != "output_config"}
    return JudgeModel(settings, replace(route, params=params))


_SMALL_MODELS = {"openai": DEFAULT_JUDGE, "anthropic": "anthropic/claude-haiku-4-5"}
_INHERITED_FIELDS = ModelSettings.model_fields.keys() - {"params", "max_output_tokens"}


def get_judge_node(document: Node) -> Node:
    """Return the node under the `judge` key of `document`. Its value is None if the key is absent."""
    return document.get_child("judge")


def find_project_judge_node(project: Project) -> Node | None:
    """Return the first `judge` node in the candidate files of `project`, if any."""
    entries = (get_judge_node(project.load_document(path)) for path in project.find_candidate_files())
    return next((entry for entry in entries if entry.value is not None), None)


def parse_judge_settings(entry: Node) -> JudgeSettings:
    """Parse a `judge` `entry`: a mapping, or a model name. Raises `InputError`."""
    return parse_settings(
        JudgeSettings, entry if isinstance(entry.value, dict) else Node({"model": entry.value}, entry.location)
    )


def load_project_judge(project: Project) -> JudgeSettings | None:
    """Return the judge settings of `project`, if it has any. Raises `InputError`."""
    entry = find_project_judge_node(project)
    return parse_judge_settings(entry) if entry else None


def get_default_judge(candidates: Iterable[ModelSettings]) -> JudgeSettings:
    """Return a judge at the provider of the first of `candidates` that has a model.

    That needs no other API key, and sends no answer to another company.
    """
    first_candidate = next((candidate for candidate in candidates if candidate.model), None)
    if first_candidate is None or first_candidate.model is None:
        return JudgeSettings.model_construct(model=DEFAULT_JUDGE)
    fields: dict[str, Any] = {
        name: getattr(first_candidate, name) for name in first_candidate.model_fields_set & _INHERITED_FIELDS
    }
    small_model = _SMALL_MODELS.get(first_candidate.model.partition("/")[0])
    # A custom base URL or price suggests a server that has no other model.
    if small_model and not (first_candidate.base_url or first_candidate.price):
        fields["model"] = small_model
    return JudgeSettings.model_construct(**fields)


def merge_judge_settings(entries: Iterable[Node], candidates: Iterable[ModelSettings]) -> JudgeSettings:
    """Merge `entries`, from the widest scope to the narrowest, over the default for `candidates`.

    Raises `InputError`.
    """
    merged, is_default = get_default_judge(candidates), True
    for settings in map(parse_judge_settings, entries):
        # A judge with an explicit model inherits no base URL or API key from a candidate.
        merged = settings if is_default and settings.model else settings.merge_with_defaults(merged)
        is_default &= not settings.model
    return merged
