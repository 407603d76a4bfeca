"""Translates a promptfoo model provider, such as `openai:chat:gpt-4.1`, to a candidate's or judge's model settings."""

import ipaddress
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from evallanes.common.errors import InvalidSettingError, SourceLocation
from evallanes.config.candidate import ModelSettings
from evallanes.gateway.prices import get_pricing
from evallanes.gateway.providers import PROVIDERS
from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo import model_parameters as parameters
from evallanes.promptfoo.context import ImportContext
from evallanes.promptfoo.credentials import ENVIRONMENT_REFERENCE
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.model_parameters import Parameters, ProviderConfig
from evallanes.promptfoo.provider_entries import ProviderEntry, parse_provider_entry

# Above the price of nearly every model, so that the cap holds until the user sets the real one.
_PLACEHOLDER_PRICE = {"input": 15, "output": 75}
_API_NAMES = ("chat", "responses", "messages", "completion", "converse", "embedding", "embeddings")
_OTHER_SERVICES = re.compile(
    r"(?:codex(?:-sdk|-app-server|-security)?|claude-(?:agent-sdk|code)|assistant|agents?|realtime|image|video"
    r"|moderation|transcription|live|kb|foundry-agent)(?::|$)"
)
_SCRIPT_PREFIXES = ("file", "python", "exec")
_CODING_AGENTS = {"anthropic:claude-(?:agent-sdk|code)": "claude-code", "openai:codex": "codex", "opencode": "opencode"}


@dataclass(frozen=True, slots=True)
class _Vendor:
    """`provider` is the evallanes name. `url` and `key_variable` are set if evallanes does not know it."""

    provider: str
    build_parameters: Callable[[str, ProviderConfig], Parameters] = parameters.build_chat_parameters
    url: str | None = None
    key_variable: str | None = None
    other_api: str | None = None
    """The API that evallanes calls, if promptfoo calls another."""


_AZURE = _Vendor("azure", parameters.build_azure_parameters, other_api="Azure's /openai/v1 API")
_VENDORS = {
    "openai": _Vendor("openai"),
    "openrouter": _Vendor("openrouter"),
    "groq": _Vendor("groq"),
    "anthropic": _Vendor("anthropic", parameters.build_anthropic_parameters),
    "mistral": _Vendor("mistral", parameters.build_mistral_parameters),
    "azure": _AZURE,
    "azureopenai": _AZURE,
    "google": _Vendor("gemini", parameters.build_google_parameters, other_api="Gemini's OpenAI-compatible API"),
    "ollama": _Vendor("ollama", parameters.build_ollama_parameters, other_api="Ollama's OpenAI-compatible API"),
    "bedrock": _Vendor("bedrock", parameters.build_bedrock_parameters, other_api="Bedrock's Converse API"),
    "deepseek": _Vendor("deepseek", url="https://api.deepseek.com/v1", key_variable="DEEPSEEK_API_KEY"),
    "xai": _Vendor("xai", url="https://api.x.ai/v1", key_variable="XAI_API_KEY"),
    "togetherai": _Vendor("together", url="https://api.together.xyz/v1", key_variable="TOGETHER_API_KEY"),
    "cerebras": _Vendor("cerebras", url="https://api.cerebras.ai/v1", key_variable="CEREBRAS_API_KEY"),
    "perplexity": _Vendor("perplexity", url="https://api.perplexity.ai", key_variable="PERPLEXITY_API_KEY"),
}


@dataclass(slots=True)
class TranslatedModel:
    """`settings` has the keys that candidates and judges share. `api` is chat, responses, messages or converse."""

    settings: dict[str, Any]
    api: str


def translate_model(node: Node, context: ImportContext) -> dict[str, Any]:
    """Return the model settings of the grading or embedding provider at `node`. Raises `UntranslatableError`."""
    entry = parse_provider_entry(node, context)
    return translate_model_entry(_convert_http_grader(entry) or entry, context, is_grader=True).settings


def _convert_http_grader(entry: ProviderEntry) -> ProviderEntry | None:
    """Return the OpenAI provider that is equivalent to `entry`, if that posts to a Chat Completions URL."""
    url, headers = str(entry.config.get("url", entry.id)), entry.config.get("headers")
    model = re.search(r"""["']model["']:\s*["']([^"']+)""", str(entry.config.get("body")))
    if not (model and url.endswith("/chat/completions") and isinstance(headers, dict)):
        return None
    config: dict[str, Any] = {"apiBaseUrl": url.removesuffix("/chat/completions"), "headers": {}}
    for name, value in headers.items():
        if name.lower() == "authorization":
            config["apiKey"] = str(value).removeprefix("Bearer ").strip()
        elif name.lower() != "content-type":
            config["headers"][name] = value
    return replace(entry, id=f"openai:chat:{model[1]}", config=config)


def translate_model_entry(entry: ProviderEntry, context: ImportContext, *, is_grader: bool = False) -> TranslatedModel:
    """Translate the provider `entry`. A grader gets none of promptfoo's default parameters."""
    location, config = entry.location, ProviderConfig(entry.config)
    prefix, _, model = resolve_text(entry.id, location, context).partition(":")
    api, _, name = model.partition(":")
    api, model = (api, name) if api in _API_NAMES else ("", model)
    model = model or str(config.take_value("model", ""))
    if not (vendor := _VENDORS.get(prefix)) or not model or (not api and _OTHER_SERVICES.match(model)):
        kind = f"{prefix}:{model.partition(':')[0]}" if vendor else prefix
        hint = (
            "Add a candidate: `base_url` calls any OpenAI-compatible API, and `agent` runs a program or coding agent."
        )
        if agent := next((name for pattern, name in _CODING_AGENTS.items() if re.match(pattern, kind)), None):
            hint = (
                f"Add a candidate with `agent: {agent}`, and give its scenarios `files`. It may use all of its tools."
            )
        if kind.startswith("promptfoo"):
            hint = "For a simulated user, give the scenario a `user`."
        message = f"the provider '{kind[:60]}' has no equivalent"
        if is_grader:
            hint = "Name a model as the grader's provider, and import again."
            message = "the grader is a script, but a judge must be a model" if kind in _SCRIPT_PREFIXES else message
        raise UntranslatableError(location, message, hint)
    if api == "completion" and prefix in ("openai", "azure"):
        raise UntranslatableError(location, "the legacy Completions API is not supported", "Use a chat model.")
    settings: dict[str, Any] = {"model": f"{vendor.provider}/{model}"}
    settings |= _translate_connection(vendor, config, entry, context)
    is_responses = api == "responses" or (
        not api and prefix == "openai" and parameters.uses_responses_by_default(model)
    )
    build_parameters = parameters.build_responses_parameters if is_responses else vendor.build_parameters
    if is_grader:
        params = config.take_values("temperature", "reasoning_effort") if "embedding" not in api else {}
        params = {} if vendor.provider == "bedrock" or parameters.is_reasoning_model(model) else params
    else:
        params = build_parameters(model, config)
        _report_differences(vendor, params, config, location, context)
    settings |= select_price(settings, location, context) | ({"params": params} if params else {})
    native_api = {"anthropic": "messages", "bedrock": "converse"}.get(vendor.provider, "chat")
    return TranslatedModel(settings, "responses" if is_responses else native_api)


def resolve_text(text: str, location: SourceLocation, context: ImportContext) -> str:
    """Return `text`, in which each `{{env.NAME}}` must be set here or in the config's `env`, or have a default."""

    def read_variable(match: re.Match[str]) -> str:
        name, value = match["name"], os.environ.get(match["name"], "")
        if not value or context.credentials.has_secret(name, value):
            hint = f"Export {name}, and import again."
            raise UntranslatableError(location, f"the model's name reads the environment variable {name}", hint)
        message = f"the current value of the environment variable {name} was imported as a constant"
        context.findings.add_difference(location, message, "Edit `model` to change it.")
        return value

    return ENVIRONMENT_REFERENCE.sub(read_variable, context.substitute_environment(text, location))


def translate_setting(name: str, value: Any, entry: ProviderEntry, context: ImportContext) -> str:
    """Return the URL, header or query `value` of the setting `name`, with `${NAME}` for variables and credentials."""
    text = context.credentials.replace_secrets(name, str(value), entry.location, entry.variable_prefix)
    text = ENVIRONMENT_REFERENCE.sub(r"${\g<name>}", context.substitute_environment(text, entry.location))
    if "{{" in text:
        hint = "Write a constant, or ${NAME} for an environment variable."
        raise UntranslatableError(entry.location, f"the provider's '{name[:60]}' is a template", hint)
    return text


def _translate_connection(
    vendor: _Vendor, config: ProviderConfig, entry: ProviderEntry, context: ImportContext
) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    known_provider, environment = PROVIDERS.get(vendor.provider), context.templates.environment | entry.environment
    url_variables = [f"{vendor.provider.upper()}_{suffix}" for suffix in ("BASE_URL", "API_BASE_URL")]
    url = config.take_value("apiBaseUrl") or next(filter(None, map(environment.get, url_variables)), vendor.url)
    if host := config.take_value("apiHost"):
        url = (host if "://" in str(host) else f"https://{host}") + ("/v1" if vendor.provider == "openai" else "")
    if (region := config.take_value("region")) and vendor.provider == "bedrock":
        url = f"https://bedrock-runtime.{region}.amazonaws.com"
    if url:
        settings["base_url"] = translate_setting("url", url, entry, context)
        if re.search("://[^/]*@", settings["base_url"]):
            raise UntranslatableError(entry.location, "the URL has a user name", "Send credentials with `headers`.")
    default_variable = vendor.key_variable or (known_provider and known_provider.key_variable)
    variable, key = config.take_value("apiKeyEnvar"), str(config.take_value("apiKey", ""))
    if reference := ENVIRONMENT_REFERENCE.fullmatch(key) or re.fullmatch(r"\$\{?(?P<name>[A-Z_][A-Z_\d]*)\}?", key):
        variable = reference["name"]
    elif key and (default_variable or url):
        # The provider's usual key must not go to another company's server.
        is_other_server = url not in (None, vendor.url) and not _is_local_url(settings["base_url"])
        is_other_server &= not (known_provider and known_provider.has_host(_get_host(str(url))))
        variable = f"{entry.variable_prefix}_CUSTOM_API_KEY" if is_other_server else default_variable
        if variable:
            context.credentials.report_literal(key, variable, entry.location)
    if variable := variable or vendor.key_variable:
        if not re.fullmatch(r"[A-Za-z_]\w*", str(variable)) or context.credentials.has_secret("", variable):
            raise UntranslatableError(entry.location, "'apiKeyEnvar' is not a variable's name", "Correct it.")
        settings |= {"api_key_env": variable} if not known_provider or variable != known_provider.key_variable else {}
    headers = config.take_mapping("headers")
    if organization := config.take_value("organization"):
        headers["OpenAI-Organization"] = organization
    if headers:
        settings["headers"] = {name: translate_setting(name, value, entry, context) for name, value in headers.items()}
    return settings


def _get_host(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _is_local_url(url: str) -> bool:
    host = _get_host(url)
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_private
    return host in ("localhost", "host.docker.internal")


def select_price(settings: dict[str, Any], location: SourceLocation, context: ImportContext) -> dict[str, Any]:
    """Return `price` if the model has no known one, because the live lane rejects an unpriced model."""
    with suppress(InvalidSettingError):
        get_pricing(ModelSettings.model_construct(model=settings["model"], base_url=settings.get("base_url")))
        return {}
    if settings["model"].endswith(":free") or _is_local_url(settings.get("base_url", "")):
        message, price = "is assumed to be free", {"input": 0, "output": 0}
    else:
        message, price = "has a high placeholder, so that the cap holds", dict(_PLACEHOLDER_PRICE)
    hint = "Set its `price`, in USD per million tokens."
    context.findings.add_difference(location, f"{settings['model']} has no known price, and {message}", hint)
    return {"price": price}


def _report_differences(
    vendor: _Vendor, params: Parameters, config: ProviderConfig, location: SourceLocation, context: ImportContext
) -> None:
    findings = context.findings
    if vendor.other_api:
        config.take_value("apiVersion")
        findings.add_difference(location, f"evallanes calls {vendor.other_api}", "Check the candidate's `params`.")
    if not params.keys() & {"max_tokens", "max_completion_tokens", "max_output_tokens"}:
        message = "evallanes limits a reply to 4,096 tokens, including reasoning"
        findings.add_difference(location, message, "Set the candidate's `max_output_tokens` to change that.")
    if vendor.provider == "openai":
        message = "the gateway adds 'service_tier' to requests; for Responses, also 'store' and 'include'"
        findings.add_difference(location, message, "Responses also gets text as one user message.")
    if config.take_value("showThinking"):
        findings.add_difference(location, "reasoning is never part of the answer", "Check only the final text.")
    for key in config.take_values("mcp", "functionToolCallbacks", "systemInstruction", "dataSources", "safetySettings"):
        hint = "Use the candidate's `system` or `params`, or the scenario's `tools`."
        raise UntranslatableError(location, f"the provider setting '{key}' has no equivalent", hint)
    if config.unread:
        names = ", ".join(sorted(config.unread))[:200]
        findings.add_difference(location, f"these provider settings are not sent: {names}", "Add any to `params`.")
