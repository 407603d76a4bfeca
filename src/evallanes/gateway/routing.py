"""Resolves the URL, credentials and pricing of a candidate's calls."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import urlencode, urlsplit

from evallanes.common.errors import InvalidSettingError
from evallanes.config.candidate import ModelSettings, Price
from evallanes.gateway.credentials import CREDENTIAL_NAME
from evallanes.gateway.prices import ModelPricing, get_pricing
from evallanes.gateway.protocols.registry import get_family_protocol
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.providers import PROVIDERS, Provider, get_protocol_family, get_provider, split_model

_VARIABLE = re.compile(r"\$\{(\w+)\}")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OPENAI_MODEL = re.compile(r"gpt-|o\d|chatgpt|codex|ft:")


@dataclass(frozen=True)
class Route:
    """The endpoint, credentials, parameters and pricing for one model."""

    provider: str
    model: str
    base_url: str
    query: str
    headers: dict[str, str] = field(repr=False)
    secrets: frozenset[str] = field(repr=False)
    missing_variables: tuple[str, ...]
    pricing: ModelPricing
    limit_field: str
    output_limit: int | None
    """The candidate's max_output_tokens."""
    family: str
    params: Json
    priced_like: str | None
    """The known model whose prices apply, unless the candidate sets explicit prices."""
    is_provider_free: bool
    key: str = field(default="", repr=False)
    custom_headers: dict[str, str] = field(default_factory=dict, repr=False)
    """The candidate's `headers`."""
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    """The variables of every built-in provider, for calls to the others and for signing."""
    max_call_cost_usd: float | None = None
    has_custom_url: bool = False
    """Whether `base_url` is not the provider's default."""
    is_candidate_server: bool = True
    """If false, the candidate's price and `params` do not apply."""
    is_agent_url: bool = False
    """Whether the URL and credentials are the agent's own."""
    is_priced_by_reply: bool = False
    """Whether `pricing` is provisional, because only the reply names the model."""

    @property
    def families(self) -> tuple[str | None, ...]:
        """The protocol families that the server is known to have."""
        return self.family, PROVIDERS[self.provider].native_family if self.provider in PROVIDERS else None

    def convert_to_family(self, family: str) -> Route:
        """Return the route to the same server for a protocol of `family`."""
        if family == self.family:
            return self
        protocol = get_family_protocol(family)
        auth_headers = protocol.build_auth_headers(self.key, None) if self.key else {}
        headers = {"content-type": "application/json", **auth_headers, **self.custom_headers}
        base_url = protocol.normalize_base_url(self.base_url)
        params = self.params if family in self.families else {}
        return replace(self, family=family, base_url=base_url, headers=headers, params=params)

    @property
    def is_served_by_openai(self) -> bool:
        """Whether OpenAI itself appears to serve the model, rather than a compatible server."""
        return self.provider == "openai" and self.limit_field == "max_completion_tokens"

    @cached_property
    def endpoint_key(self) -> tuple[object, ...]:
        """Routes with the same key share a circuit breaker."""
        return self.base_url, self.model, self.query, tuple(self.headers.items())


class VariableReader:
    """Reads environment variables, and collects the missing names and the values to redact."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.missing_names: list[str] = []
        self.secrets: set[str] = set()

    def read_secret(self, name: str) -> str:
        """Return the value of the variable `name`, and add it to `secrets`."""
        value = self._environment.get(name, "").strip()
        if not value:
            self.missing_names.append(name)
        elif not value.isprintable():
            raise InvalidSettingError(
                f"the environment variable {name} contains a line break or control character", "Export it again."
            )
        self.secrets.add(value)
        return value

    def expand_variables(self, text: str) -> str:
        """Replace each ${NAME} in `text`."""
        return _VARIABLE.sub(lambda match: self.read_secret(match[1]), text)

    def expand_values(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Expand the values of `settings`, and add those with credential names to `secrets`."""
        expanded = {name: self.expand_variables(value) for name, value in settings.items()}
        self.secrets.update(
            value.rpartition(" ")[2] for name, value in expanded.items() if CREDENTIAL_NAME.search(name)
        )
        return expanded


def resolve_route(candidate: ModelSettings, environment: Mapping[str, str]) -> Route:
    """Return the route of `candidate`. Raises `InvalidSettingError`; unset variables are in `missing_variables`."""
    route = _build_route(candidate, environment)
    variables = {
        name: value
        for provider in PROVIDERS.values()
        for name in (provider.key_variable, *provider.url_variables, *provider.signing_variables)
        if name and (value := environment.get(name, "").strip())
    }
    keys = {value for name, value in variables.items() if CREDENTIAL_NAME.search(name) and value.isprintable()}
    return replace(route, environment=variables, secrets=route.secrets | keys)


def resolve_provider_route(provider_name: str, candidate_route: Route) -> Route | None:
    """Return the route to a provider that the candidate does not name; None if its variables are invalid."""
    # Only the URL and key matter: each call has its own model and price.
    settings = ModelSettings.model_construct(
        model=f"{provider_name}/gpt-any", price=Price(like=None, input=0, output=0)
    )
    try:
        route = _build_route(settings, candidate_route.environment)
    except InvalidSettingError:
        return None
    return replace(
        route,
        output_limit=candidate_route.output_limit,
        max_call_cost_usd=candidate_route.max_call_cost_usd,
        environment=candidate_route.environment,
        secrets=candidate_route.secrets,
        is_candidate_server=False,
    )


def select_limit_field(provider_name: str, model: str, base_url: str) -> str:
    """Return the Chat Completions field that limits the output of `model` of `provider_name` at `base_url`."""
    # OpenAI's reasoning models reject max_tokens, and many compatible servers ignore its successor.
    is_openai = provider_name == "azure" or (
        provider_name == "openai" and (base_url == PROVIDERS["openai"].url or _OPENAI_MODEL.match(model))
    )
    return "max_completion_tokens" if is_openai else "max_tokens"


def _build_route(candidate: ModelSettings, environment: Mapping[str, str]) -> Route:
    provider = get_provider(candidate)
    provider_name, model = split_model(candidate.model or "")
    protocol = get_family_protocol(get_protocol_family(candidate))
    variables = VariableReader(environment)

    headers, custom_headers, key = {"content-type": "application/json"}, {}, ""
    key_variable = provider.get_key_variable(environment)
    if provider.is_key_optional_with_base_url and candidate.base_url and not environment.get(key_variable or ""):
        key_variable = None
    if key_variable := candidate.api_key_env or key_variable:
        key = variables.read_secret(key_variable)
        headers |= protocol.build_auth_headers(key, provider.key_header)
    for name, value in variables.expand_values(candidate.headers).items():
        if not HEADER_NAME.fullmatch(name) or not value.isprintable():
            raise InvalidSettingError(
                "a header has a space in its name or a line break in its value", "Remove it.", key="headers"
            )
        custom_headers[name.lower()] = value

    base_url, query = _resolve_base_url(candidate, provider, environment, variables)
    base_url = protocol.normalize_base_url(base_url)
    pricing = get_pricing(candidate)
    return Route(
        provider=provider_name,
        model=model,
        base_url=base_url,
        query="&".join(filter(None, [query, urlencode(variables.expand_values(candidate.query))])),
        headers=headers | custom_headers,
        secrets=frozenset(variables.secrets),
        missing_variables=tuple(dict.fromkeys(variables.missing_names)),
        pricing=pricing,
        limit_field=select_limit_field(provider_name, model, base_url),
        output_limit=candidate.max_output_tokens,
        family=protocol.family,
        params={key: value for key, value in candidate.params.items() if key not in ("model", "stream")},
        priced_like=candidate.price.like if candidate.price else candidate.model,
        is_provider_free=provider.is_free and pricing.is_free,
        key=key,
        custom_headers=custom_headers,
        max_call_cost_usd=candidate.max_call_cost_usd,
        has_custom_url=not base_url.startswith(provider.get_default_url(environment) or base_url),
    )


def _resolve_base_url(
    candidate: ModelSettings, provider: Provider, environment: Mapping[str, str], variables: VariableReader
) -> tuple[str, str]:
    """Return the base URL and its query string."""
    setting_name = next((name for name in provider.url_variables if environment.get(name, "").strip()), None)
    if candidate.base_url:
        setting_name, url = "base_url", variables.expand_variables(candidate.base_url)
    elif setting_name:
        url = environment[setting_name].strip()
    else:
        url = provider.get_default_url(environment) or variables.read_secret(provider.url_variables[0])
    if not candidate.base_url:
        variables.missing_names += provider.list_missing_variables(environment)
    if variables.missing_names:
        return url, ""
    if setting_name == "OLLAMA_HOST" and "://" not in url:
        url = f"http://{url}" if re.search(r":\d+(/|$)", url) else f"http://{url}:11434"
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InvalidSettingError(
            f"{setting_name} is not an http or https URL", "Write it like http://127.0.0.1:8000/v1.", key="base_url"
        )
    if parts.username:
        raise InvalidSettingError(
            f"{setting_name} contains a user name", "Send credentials with api_key_env or headers.", key="base_url"
        )
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/') or provider.api_path}", parts.query
