"""Profiles requests in OpenAI's protocols, and limits their provider-side tools."""

from typing import Any

from pydantic_core import to_json

from evallanes.gateway.bounds.profile import (
    ASSUMED_TOOL_CALLS,
    CODE_RESULT_TOKENS,
    RETRIEVAL_RESULT_TOKENS,
    SMALL_RESULT_TOKENS,
    TYPED_TOOL_TOKENS,
    Media,
    ProviderTool,
    RequestProfile,
    parse_media_url,
)
from evallanes.gateway.protocols.body_fields import get_token_count, require_string
from evallanes.gateway.protocols.types import Json
lazy from evallanes.gateway.protocols import openai_tool_fees
lazy from evallanes.gateway.protocols.openai_responses import list_tools

DEFAULT_MAX_TOOL_CALLS = 10
DEFAULT_MAX_IMAGE_TOOL_CALLS = 4
_IMAGE_FEE_USD = 0.5
_MAX_AUDIO_OUTPUT_TOKENS = 16_384
_SCHEMA_TOOLS = (None, "function", "custom", "namespace")
_CLIENT_TOOLS = (*_SCHEMA_TOOLS, "local_shell", "apply_patch", "computer", "computer_use_preview")
_RESULT_TOKENS = {
    "web_search": 20_000,
    **dict.fromkeys(("file_search", "mcp"), RETRIEVAL_RESULT_TOKENS),
    **dict.fromkeys(("code_interpreter", "shell", "programmatic_tool_calling"), CODE_RESULT_TOKENS),
    **dict.fromkeys(("image_generation", "tool_search", "clock"), SMALL_RESULT_TOKENS),
}
_SEARCHING_MODELS = ("-search-preview", "-search-api", ":online", "perplexity/")
# OpenRouter's most expensive engine, with its default number of results.
_CHAT_SEARCH_FEE_USD = 0.05


def profile_chat_request(body: Json) -> RequestProfile:
    """Return the profile of the Chat Completions request `body`."""
    profile = RequestProfile()
    for message in body["messages"]:
        if isinstance(content := message.get("content"), list):
            _collect_input(content, profile)
        if audio := message.get("audio"):
            profile.stored_ids.append(require_string(audio["id"]))
    if (prediction := body.get("prediction")) is not None:  # Its rejected tokens are billed as output.
        profile.extra_output_tokens += len(to_json(prediction))
    if body.get("audio") is not None:
        profile.extra_output_tokens += _MAX_AUDIO_OUTPUT_TOKENS
    model = body.get("model") or ""
    has_search = body.get("web_search_options") is not None or any(name in model for name in _SEARCHING_MODELS)
    for plugin in body.get("plugins") or ():
        if plugin.get("id") == "web":
            has_search = True
        else:
            profile.unbounded_feature = "plugins"
    if has_search:
        profile.tools.append(ProviderTool(1, RETRIEVAL_RESULT_TOKENS, _CHAT_SEARCH_FEE_USD))
    for tool in body.get("tools") or ():
        if tool.get("type") in ("openrouter:web_search", "openrouter:web_fetch"):
            fee_usd = ASSUMED_TOOL_CALLS * _CHAT_SEARCH_FEE_USD
            profile.tools.append(ProviderTool(ASSUMED_TOOL_CALLS, RETRIEVAL_RESULT_TOKENS, fee_usd))
        elif tool.get("type") not in _SCHEMA_TOOLS:
            profile.unbounded_feature = require_string(tool["type"])
    if "-deep-research" in model:
        profile.unbounded_feature = "deep research"
    return profile


def profile_responses_request(body: Json) -> RequestProfile:
    """Return the profile of the Responses request `body`, and set `max_tool_calls` if it needs one."""
    profile = RequestProfile(may_compact=bool(body.get("context_management")))
    _collect_input(body.get("input"), profile)
    if previous_id := body.get("previous_response_id"):
        profile.stored_ids.append(require_string(previous_id))
    # Other clients can add to a conversation, so the gateway never knows its size.
    profile.stored_ids += [field for field in ("conversation", "prompt") if body.get(field)]
    tools = list_tools(body)
    profile.definition_tokens = TYPED_TOOL_TOKENS * sum(tool["type"] not in _SCHEMA_TOOLS for tool in tools)
    if provider_tools := [tool for tool in tools if not _is_client_tool(tool)]:
        _limit_tools(body, provider_tools, profile)
    if (body.get("reasoning") or {}).get("mode") == "pro":  # It bills several model runs as one.
        profile.unbounded_feature = "reasoning.mode: pro"
    if body.get("multi_agent"):
        profile.unbounded_feature = "multi_agent"
    if body.get("background") and not body.get("stream"):  # It is billed after its call has ended.
        profile.unbounded_feature = "background"
    return profile


def profile_embeddings_request(body: Json) -> RequestProfile:
    """Return the profile of the Embeddings request `body`. Compatible servers accept media as objects."""
    inputs = body["input"] if isinstance(body["input"], list) else [body["input"]]
    return RequestProfile(unbounded_feature="media input" if any(isinstance(item, dict) for item in inputs) else None)


def _is_client_tool(tool: Json) -> bool:
    if tool["type"] == "shell":
        return (tool.get("environment") or {}).get("type") in (None, "local")
    return tool["type"] in _CLIENT_TOOLS or tool.get("execution") == "client"


def _limit_tools(body: Json, tools: list[Json], profile: RequestProfile) -> None:
    """One limit covers all the tools, so every call is assumed to be the most expensive one."""
    kinds = {"web_search" if tool["type"].startswith("web_search") else tool["type"] for tool in tools}
    if unknown_kinds := kinds - _RESULT_TOKENS.keys():
        profile.unbounded_feature = min(unknown_kinds)
    has_images = "image_generation" in kinds
    default_limit = DEFAULT_MAX_IMAGE_TOOL_CALLS if has_images else DEFAULT_MAX_TOOL_CALLS
    call_count = body["max_tool_calls"] = get_token_count(body, "max_tool_calls") or default_limit
    call_fee_usd = max(_IMAGE_FEE_USD * has_images, openai_tool_fees.FILE_SEARCH_FEE_USD * ("file_search" in kinds))
    fee_usd = call_count * call_fee_usd + sum(map(openai_tool_fees.get_container_fee_usd, tools))
    result_tokens = max(_RESULT_TOKENS.get(kind, 0) for kind in kinds)
    profile.tools.append(
        ProviderTool(call_count, result_tokens, fee_usd, is_search="web_search" in kinds, output_tokens=0)
    )


def _collect_input(value: Any, profile: RequestProfile) -> None:
    """Add the media and the stored items in `value`, which is a history item, a content part or a list of them."""
    if isinstance(value, list):
        for item in value:
            _collect_input(item, profile)
    if not isinstance(value, dict):
        return
    match value.get("type"):
        case "text" | "input_text" | "output_text" | "refusal":
            pass
        case "image_url" | "input_image" | "computer_screenshot":
            image = value.get("image_url") or ""
            url, detail = (image["url"], image.get("detail")) if isinstance(image, dict) else (image, None)
            profile.media.append(parse_media_url(url, "image", detail or value.get("detail")))
        case "file" | "input_file":
            file = value.get("file") or value
            data = file.get("file_data") or ""
            is_bare_pdf = data.startswith("JVBER")  # The base64 encoding of "%PDF".
            profile.media.append(Media("pdf", data) if is_bare_pdf else parse_media_url(data, None, file.get("detail")))
        case "input_audio" if isinstance(value.get("input_audio"), dict):
            profile.media.append(Media("audio", require_string(value["input_audio"]["data"])))
        case "image_generation_call":
            profile.media.append(Media("image", require_string(value.get("result") or "")))
        case "reasoning" if not value.get("encrypted_content"):
            profile.stored_ids += [require_string(value["id"])] if value.get("id") else []
        case "item_reference" | None if "role" not in value and "id" in value:
            profile.stored_ids.append(require_string(value["id"]))
        case str(part_type) if part_type.startswith(("input_", "video_", "audio_", "document_")):
            profile.media.append(Media("other"))
        case _:
            _collect_input([value.get("content"), value.get("output")], profile)
