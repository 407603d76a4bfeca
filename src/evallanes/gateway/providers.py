"""The built-in providers. Each reads only its own environment variables."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from evallanes.common.errors import InvalidSettingError, suggest_name
from evallanes.config.candidate import ModelSettings


@dataclass(frozen=True)
class Provider:
    """A provider's default URL, environment variables and protocol family."""

    url: str | None = None
    url_variables: tuple[str, ...] = ()
    key_variable: str | None = None
    price_catalog_id: str | None = None
    """The provider's id in genai-prices."""
    family: str = "openai"
    api_path: str = ""
    """Added to a base URL that is a bare host."""
    key_header: str | None = None
    """If None, the protocol's default header."""
    is_free: bool = False
    native_family: str | None = None
    """A further family that agents may call with the same origin and key."""
    host_pattern: str | None = None
    """A regular expression for the provider's hosts."""
    agent_variables: tuple[tuple[str, str], ...] = ()
    """Set only for this provider's candidates, since they alter other SDKs. Values may have {url} and {token}."""
    agent_defaults: tuple[tuple[str, str], ...] = ()
    """As `agent_variables`, but evallanes's own environment has precedence."""
    unsupported_fields: tuple[str, ...] = ()
    """Fields that the gateway adds to a request, but that this provider rejects."""
    signing_variables: tuple[str, ...] = ()
    """The variables that `Protocol.sign_request` and the methods below read. Credential-named ones are redacted."""
    is_key_optional_with_base_url: bool = False
    """Whether the provider's name is also used for its open models on other servers."""

    def get_default_url(self, environment: Mapping[str, str]) -> str | None:
        """Return the base URL to use if none of `url_variables` is in `environment`."""
        return self.url

    def get_key_variable(self, environment: Mapping[str, str]) -> str | None:
        """Return the variable that must have the key; None if `environment` has other credentials or none is needed."""
        return self.key_variable

    def list_missing_variables(self, environment: Mapping[str, str]) -> list[str]:
        """Return the variables that the default URL needs and `environment` lacks."""
        return []

    def update_agent_environment(self, environment: dict[str, str], gateway_url: str, token: str) -> None:
        """Adapt the `environment` of an agent whose candidate uses this provider."""
        environment |= {name: value.format(url=gateway_url, token=token) for name, value in self.agent_variables}
        environment |= {name: os.environ.get(name) or value for name, value in self.agent_defaults}

    def has_host(self, host: str) -> bool:
        """Return whether `host` is the provider's."""
        return bool(self.host_pattern and re.fullmatch(self.host_pattern, host.lower().rstrip(".")))


# Google's other APIs read the first one too.
_GOOGLE_KEY_VARIABLES = (("GOOGLE_API_KEY", "{token}"), ("GOOGLE_GENERATIVE_AI_API_KEY", "{token}"))
AWS_CREDENTIAL_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class _Bedrock(Provider):
    """Has a URL per region, and accepts an access key in place of its API key."""

    def get_default_url(self, environment: Mapping[str, str]) -> str:
        return f"https://bedrock-runtime.{_find_aws_region(environment) or 'us-east-1'}.amazonaws.com"

    def get_key_variable(self, environment: Mapping[str, str]) -> str | None:
        names = (self.key_variable or "", *AWS_CREDENTIAL_VARIABLES[:2])
        has_api_key, *has_access_key = (bool(environment.get(name, "").strip()) for name in names)
        return None if all(has_access_key) and not has_api_key else self.key_variable

    def list_missing_variables(self, environment: Mapping[str, str]) -> list[str]:
        return [] if _find_aws_region(environment) or any(map(environment.get, self.url_variables)) else ["AWS_REGION"]

    def update_agent_environment(self, environment: dict[str, str], gateway_url: str, token: str) -> None:
        # Not an API key: botocore sends one only over HTTPS, and AnthropicBedrock rejects one beside an access key.
        region = _find_aws_region(os.environ) or "us-east-1"
        environment |= dict.fromkeys(AWS_CREDENTIAL_VARIABLES, token) | {"AWS_EC2_METADATA_DISABLED": "true"}
        environment |= dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_REGION_NAME"), region)


def _find_aws_region(environment: Mapping[str, str]) -> str | None:
    region = (environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION") or "").strip()
    return region if re.fullmatch(r"[a-z0-9-]+", region) else None


PROVIDERS = {
    "bedrock": _Bedrock(
        None,
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
        "AWS_BEARER_TOKEN_BEDROCK",
        "aws",
        "bedrock",
        native_family="bedrock",
        host_pattern=r"(.+\.)?bedrock-(runtime|mantle)(-fips)?\.[a-z0-9-]+\.((vpce\.)?amazonaws\.com|api\.aws)",
        signing_variables=(*AWS_CREDENTIAL_VARIABLES, "AWS_REGION", "AWS_DEFAULT_REGION"),
        is_key_optional_with_base_url=True,
    ),
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL",),
        "OPENAI_API_KEY",
        "openai",
        host_pattern=r"(\w+\.)?api\.openai\.com",
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
        "ANTHROPIC_API_KEY",
        "anthropic",
        "anthropic",
        host_pattern=r"api\.anthropic\.com",
    ),
    "azure": Provider(
        None,
        ("AZURE_OPENAI_ENDPOINT",),
        "AZURE_OPENAI_API_KEY",
        "azure",
        api_path="/openai/v1",
        key_header="api-key",
        host_pattern=r".+\.openai\.azure\.(com|us)",
        agent_variables=(
            *((name, "{url}/provider/azure") for name in ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE")),
            *((name, "{token}") for name in ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY")),
            # The openai module's own client refuses to guess between two keys.
            ("OPENAI_API_TYPE", "openai"),
        ),
        agent_defaults=(("OPENAI_API_VERSION", "2025-04-01-preview"),),
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_BASE_URL",),
        "OPENROUTER_API_KEY",
        "openrouter",
        host_pattern=r"openrouter\.ai",
        agent_variables=(("OPENROUTER_API_BASE", "{url}/provider/openrouter/v1"), ("OPENROUTER_API_KEY", "{token}")),
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com",
        ("GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"),
        "GEMINI_API_KEY",
        "google",
        api_path="/v1beta/openai",
        native_family="gemini",
        host_pattern=r"generativelanguage\.googleapis\.com",
        agent_variables=_GOOGLE_KEY_VARIABLES,
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434",
        ("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        api_path="/v1",
        is_free=True,
        native_family="ollama",
    ),
    "vertex": Provider(
        "https://aiplatform.googleapis.com",
        ("GOOGLE_VERTEX_BASE_URL",),
        "GOOGLE_API_KEY",
        "google",
        native_family="gemini",
        host_pattern=r"([\w-]+-)?aiplatform\.googleapis\.com",
        agent_variables=_GOOGLE_KEY_VARIABLES,
        is_key_optional_with_base_url=True,
    ),
    "mistral": Provider(
        "https://api.mistral.ai",
        ("MISTRAL_BASE_URL",),
        "MISTRAL_API_KEY",
        "mistral",
        api_path="/v1",
        host_pattern=r"api\.mistral\.ai",
        unsupported_fields=("stream_options",),
        is_key_optional_with_base_url=True,
    ),
    "groq": Provider(
        "https://api.groq.com",
        ("GROQ_BASE_URL",),
        "GROQ_API_KEY",
        "groq",
        api_path="/openai/v1",
        host_pattern=r"api\.groq\.com",
        is_key_optional_with_base_url=True,
    ),
}
_OTHER_VENDORS = {
    "api.cerebras.ai": "cerebras",
    "api.cohere.ai": "cohere",
    "api.cohere.com": "cohere",
    "api.deepinfra.com": "deepinfra",
    "api.deepseek.com": "deepseek",
    "api.fireworks.ai": "fireworks",
    "api.minimax.io": "minimax",
    "api.moonshot.ai": "moonshotai",
    "api.novita.ai": "novita",
    "api.perplexity.ai": "perplexity",
    "api.together.ai": "together",
    "api.together.xyz": "together",
    "api.voyageai.com": "voyageai",
    "api.x.ai": "x-ai",
    "api.z.ai": "zai",
}
KEY_VARIABLES = (
    *filter(None, (provider.key_variable for provider in PROVIDERS.values())),
    *("ANTHROPIC_AUTH_TOKEN", "CODEX_API_KEY", "OPENAI_ADMIN_KEY"),
)
# A shorter value, such as a local server's placeholder, is not a key and would match ordinary words.
MIN_KEY_LENGTH = 12


def read_api_keys(variables: Iterable[str | None]) -> list[str]:
    """Return the values of the environment `variables` that could be API keys."""
    values = (os.environ.get(name, "").strip() for name in variables if name)
    return [value for value in values if len(value) >= MIN_KEY_LENGTH and value.isprintable()]


@lru_cache(maxsize=256)
def find_host_provider(host: str) -> str | None:
    """Return the name of the provider that has `host`, or None."""
    return next((name for name, provider in PROVIDERS.items() if provider.has_host(host)), None)


def find_other_vendor(host: str) -> str | None:
    """Return the genai-prices id of the model vendor that has `host` and is not a built-in provider, or None."""
    return _OTHER_VENDORS.get(host.lower().rstrip("."))


def is_provider_host(host: str) -> bool:
    """Return whether `host` is a built-in provider's."""
    return find_host_provider(host) is not None


def get_family_provider(family: str) -> str:
    """Return the name of the provider that defines the protocol `family`."""
    return next(name for name, provider in PROVIDERS.items() if family in (provider.family, provider.native_family))


def split_model(model: str) -> tuple[str, str]:
    """Split `model` into its provider and name, at the first slash."""
    provider, _, name = model.partition("/")
    return provider, name


def get_provider(candidate: ModelSettings) -> Provider:
    """Return the provider of `candidate`. Raises `InvalidSettingError` if it is unknown and has no `base_url`."""
    name, _ = split_model(candidate.model or "")
    if name not in PROVIDERS and not candidate.base_url:
        hint = f"{suggest_name(name, PROVIDERS)} For any other server, add base_url."
        raise InvalidSettingError(f"unknown provider '{name}'", hint, key="model")
    return PROVIDERS.get(name) or Provider(price_catalog_id=name)


def get_protocol_family(candidate: ModelSettings) -> str:
    """Return the protocol family that `candidate` sets, else its provider's."""
    provider = get_provider(candidate)
    # With a `base_url`, such a provider's name denotes any OpenAI-compatible server.
    is_compatible_server = candidate.base_url and provider.is_key_optional_with_base_url
    return candidate.protocol or ("openai" if is_compatible_server else provider.family)
