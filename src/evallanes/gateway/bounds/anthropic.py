"""Profiles requests in Anthropic's protocol, and limits their provider-side tools."""

from typing import Any

from evallanes.gateway.bounds.profile import (
    ASSUMED_TOOL_CALLS,
    CODE_RESULT_TOKENS,
    RETRIEVAL_RESULT_TOKENS,
    SMALL_RESULT_TOKENS,
    TYPED_TOOL_TOKENS,
    Media,
    MediaKind,
    ProviderTool,
    RequestProfile,
)
from evallanes.gateway.protocols.anthropic import get_tool_type, is_compaction, list_tools
from evallanes.gateway.protocols.body_fields import get_token_count, require_string
from evallanes.gateway.protocols.types import Json

DEFAULT_MAX_USES = 5
DEFAULT_MAX_CONTENT_TOKENS = 50_000
# A result is billed again in each later round of the same request.
_WEB_RESULT_TOKENS = 50_000
_CONTAINER_HOUR_USD = 0.05
# One toolset entry expands to as many as 31 tool definitions.
_TOOLSET_TOKENS = 16_384
_CLIENT_TOOLS = ("custom", "bash", "text_editor", "computer", "browser", "memory", "wait")
_TOOLS_WITH_MAX_USES = ("web_search", "web_fetch", "advisor")


def profile_messages_request(body: Json) -> RequestProfile:
    """Return the profile of the Messages request `body`, and set `max_uses` on the tools that need one."""
    edits = (body.get("context_management") or {}).get("edits") or ()
    profile = RequestProfile(may_compact=any(map(is_compaction, edits)))
    _collect_media(body["messages"], profile)
    if previous_id := (body.get("thread") or {}).get("previous_message_id"):
        profile.stored_ids.append(require_string(previous_id))
    if body.get("tools"):
        body["tools"] = [_limit_tool(tool) for tool in body["tools"]]
    for tool in list_tools(body):
        tool_type = get_tool_type(tool)
        if tool_type != "custom":
            profile.definition_tokens += _TOOLSET_TOKENS if "toolset" in tool_type else TYPED_TOOL_TOKENS
        if not tool_type.startswith((*_CLIENT_TOOLS, "mcp_toolset")):
            _add_provider_tool(tool, profile)
    if body.get("mcp_servers"):
        profile.tools.append(ProviderTool(ASSUMED_TOOL_CALLS, RETRIEVAL_RESULT_TOKENS))
    if body.get("fallbacks"):
        profile.unbounded_feature = "fallbacks"
    return profile


def _limit_tool(tool: Json) -> Json:
    tool_type = get_tool_type(tool)
    if tool_type.startswith(_TOOLS_WITH_MAX_USES):
        tool = tool | {"max_uses": get_token_count(tool, "max_uses") or DEFAULT_MAX_USES}
    if tool_type.startswith("web_fetch"):
        tool["max_content_tokens"] = get_token_count(tool, "max_content_tokens") or DEFAULT_MAX_CONTENT_TOKENS
    return tool


def _add_provider_tool(tool: Json, profile: RequestProfile) -> None:
    tool_type, call_count = get_tool_type(tool), get_token_count(tool, "max_uses") or ASSUMED_TOOL_CALLS
    if tool_type.startswith("web_search"):
        profile.tools.append(ProviderTool(call_count, _WEB_RESULT_TOKENS, is_search=True))
    elif tool_type.startswith("web_fetch"):
        profile.tools.append(
            ProviderTool(call_count, get_token_count(tool, "max_content_tokens") or _WEB_RESULT_TOKENS)
        )
    elif tool_type.startswith("code_execution"):
        profile.tools.append(ProviderTool(call_count, CODE_RESULT_TOKENS, _CONTAINER_HOUR_USD))
    elif tool_type.startswith("tool_search"):
        profile.tools.append(ProviderTool(call_count, SMALL_RESULT_TOKENS))
    elif tool_type.startswith("advisor"):
        advice_tokens = get_token_count(tool, "max_tokens") or SMALL_RESULT_TOKENS
        profile.tools.append(ProviderTool(call_count, advice_tokens, model=f"anthropic/{tool.get('model')}"))
    else:
        profile.unbounded_feature = tool_type


def _collect_media(value: Any, profile: RequestProfile) -> None:
    """Add the media in `value`, which is a message, a content block or a list of them."""
    if isinstance(value, list):
        for block in value:
            _collect_media(block, profile)
    elif isinstance(value, dict) and value.get("type") in ("image", "document"):
        source = value["source"]
        if source["type"] in ("text", "content"):
            _collect_media(source.get("content"), profile)
        else:
            kind: MediaKind = "image" if value["type"] == "image" else "pdf"
            profile.media.append(Media(kind, require_string(source.get("data") or "")))
    elif isinstance(value, dict):
        _collect_media(value.get("content"), profile)
