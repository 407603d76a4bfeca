"""The provider protocols by name. A protocol's module is imported on first use."""

import pkgutil
from functools import cache
from typing import NamedTuple

from evallanes.gateway.protocols.base import ChatProtocol, Protocol


class _Registration(NamedTuple):
    target: str
    """MODULE:INSTANCE, relative to this package."""
    family: str
    """A provider's `family` or `native_family`. The first registration of a family is its default."""
    api: str | None
    """The value of a candidate's `api` setting, unique across families; None unless it is a `ChatProtocol`."""


_REGISTRATIONS = {
    "openai-chat": _Registration("openai_chat:OPENAI_CHAT", "openai", "chat"),
    "openai-responses": _Registration("openai_responses:OPENAI_RESPONSES", "openai", "responses"),
    "anthropic": _Registration("anthropic:ANTHROPIC", "anthropic", "messages"),
    "embeddings": _Registration("embeddings:EMBEDDINGS", "openai", None),
    "bedrock-converse": _Registration("bedrock.converse:BEDROCK_CONVERSE", "bedrock", "converse"),
    "bedrock-embeddings": _Registration("bedrock.invoke:BEDROCK_EMBEDDINGS", "bedrock", None),
    "bedrock-anthropic": _Registration("bedrock.invoke:BEDROCK_ANTHROPIC", "bedrock", None),
    "openai-compaction": _Registration("openai_compaction:OPENAI_COMPACTION", "openai", None),
    "gemini": _Registration("gemini:GEMINI", "gemini", None),
    "gemini-embeddings": _Registration("gemini_embeddings:GEMINI_EMBEDDINGS", "gemini", None),
    "ollama-chat": _Registration("ollama:OLLAMA_CHAT", "ollama", None),
    "ollama-generate": _Registration("ollama:OLLAMA_GENERATE", "ollama", None),
    "ollama-embeddings": _Registration("ollama:OLLAMA_EMBEDDINGS", "ollama", None),
    # Of several protocols with a route for one path, the earlier has precedence.
    "anthropic-lookup": _Registration("lookups:ANTHROPIC_LOOKUP", "anthropic", None),
    "gemini-lookup": _Registration("lookups:GEMINI_LOOKUP", "gemini", None),
    "ollama-lookup": _Registration("lookups:OLLAMA_LOOKUP", "ollama", None),
    "openai-lookup": _Registration("lookups:OPENAI_LOOKUP", "openai", None),
}


@cache
def get_protocol(name: str) -> Protocol:
    """Return the protocol registered as `name`. Raises `KeyError` if there is none."""
    protocol: Protocol = pkgutil.resolve_name(f"evallanes.gateway.protocols.{_REGISTRATIONS[name].target}")
    return protocol


def find_protocol(name: str) -> Protocol | None:
    """Return the protocol registered as `name`, or None."""
    return get_protocol(name) if name in _REGISTRATIONS else None


@cache
def list_protocols() -> tuple[Protocol, ...]:
    """Import and return every protocol, in registration order."""
    return tuple(map(get_protocol, _REGISTRATIONS))


def get_family_protocol(family: str) -> Protocol:
    """Return the default protocol of `family`."""
    return get_protocol(next(name for name, entry in _REGISTRATIONS.items() if entry.family == family))


def list_apis(family: str) -> list[str]:
    """Return the `api` values of the conversational protocols in `family`, the default first."""
    return [entry.api for entry in _REGISTRATIONS.values() if entry.family == family and entry.api]


def get_api_family(api: str) -> str:
    """Return the family of the protocol that `api` selects."""
    return next(entry.family for entry in _REGISTRATIONS.values() if entry.api == api)


@cache
def select_protocol(family: str, api: str | None = None, tool_model: str | None = None) -> ChatProtocol:
    """Return the protocol that `api` selects, else the default one of `family`.

    `tool_model` is the provider/name of a model that is given tools, which may require another of the family's APIs.
    """
    selected_api = api or list_apis(family)[0]
    protocol = get_protocol(next(name for name, entry in _REGISTRATIONS.items() if entry.api == selected_api))
    assert isinstance(protocol, ChatProtocol)
    if not api and tool_model and (tool_api := protocol.find_required_tool_api(tool_model)):
        return select_protocol(family, tool_api)
    return protocol


def find_usage_protocols(usage: dict[str, object]) -> list[Protocol]:
    """Return the protocols that may have produced the logged `usage` object, the most specific first."""
    protocols = [protocol for protocol in list_protocols() if any(key in usage for key in protocol.usage_keys)]
    return sorted(protocols, key=lambda protocol: -protocol.usage_priority)
