"""Profiles requests in Gemini's protocol, which has no parameter that limits its provider-side tools."""

from typing import Any

from pydantic.alias_generators import to_snake

from evallanes.gateway.bounds.profile import (
    ASSUMED_TOOL_CALLS,
    CODE_RESULT_TOKENS,
    RETRIEVAL_RESULT_TOKENS,
    SMALL_RESULT_TOKENS,
    TYPED_TOOL_TOKENS,
    Media,
    ProviderTool,
    RequestProfile,
    get_media_kind,
)
from evallanes.gateway.protocols.body_fields import require_string
from evallanes.gateway.protocols.gemini_base import to_list
from evallanes.gateway.protocols.types import Json

_COMPUTER_USE_TOKENS = 8192
_PROVIDER_TOOLS = {
    "google_search": ProviderTool(ASSUMED_TOOL_CALLS, SMALL_RESULT_TOKENS, is_search=True),
    "google_search_retrieval": ProviderTool(ASSUMED_TOOL_CALLS, SMALL_RESULT_TOKENS, is_search=True),
    "url_context": ProviderTool(ASSUMED_TOOL_CALLS, RETRIEVAL_RESULT_TOKENS),
    "file_search": ProviderTool(ASSUMED_TOOL_CALLS, RETRIEVAL_RESULT_TOKENS),
    "code_execution": ProviderTool(ASSUMED_TOOL_CALLS, CODE_RESULT_TOKENS),
}


def profile_gemini_request(body: Json) -> RequestProfile:
    """Return the profile of the generateContent or embedContent request `body`."""
    profile, fields = RequestProfile(), _normalize_keys(body)
    contents = [fields.get("system_instruction"), fields.get("content"), *to_list(fields.get("contents"))]
    contents += [request.get("content") for request in fields.get("requests") or ()]
    for content in contents:
        _collect_media(content, profile)
    if cache_name := fields.get("cached_content"):
        profile.stored_ids.append(require_string(cache_name))
    for tool in to_list(fields.get("tools")):
        for name in _normalize_keys(tool):
            if name == "computer_use":
                profile.definition_tokens += _COMPUTER_USE_TOKENS
            elif name in _PROVIDER_TOOLS:
                profile.definition_tokens += TYPED_TOOL_TOKENS
                profile.tools.append(_PROVIDER_TOOLS[name])
            elif name != "function_declarations":
                profile.unbounded_feature = name
    return profile


def _normalize_keys(container: Json) -> Json:
    """The API accepts both camelCase and snake_case."""
    return {key if key.islower() else to_snake(key): value for key, value in container.items() if value is not None}


def _collect_media(content: Any, profile: RequestProfile) -> None:
    if not isinstance(content, dict):
        return
    for part in map(_normalize_keys, to_list(content.get("parts"))):
        if blob := _normalize_keys(part.get("inline_data") or part.get("file_data") or {}):
            level = (part.get("media_resolution") or {}).get("level") or "auto"
            kind, data = get_media_kind(blob.get("mime_type") or ""), require_string(blob.get("data") or "")
            profile.media.append(Media(kind, data, level.lower().removeprefix("media_resolution_")))
        _collect_media(part.get("function_response"), profile)
