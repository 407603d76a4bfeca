"""Profiles requests in Bedrock's Converse protocol."""

from evallanes.gateway.bounds.profile import (
    ASSUMED_TOOL_CALLS,
    CODE_RESULT_TOKENS,
    Media,
    MediaKind,
    ProviderTool,
    RequestProfile,
)
from evallanes.gateway.protocols.body_fields import require_string
from evallanes.gateway.protocols.types import Json

_DOCUMENT_KINDS: dict[str, MediaKind] = {"pdf": "pdf", "txt": "text", "md": "text", "csv": "text", "html": "text"}
_MEDIA_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "other", "document": "other"}


def profile_converse_request(body: Json) -> RequestProfile:
    """Return the profile of the Converse request `body`."""
    profile = RequestProfile()
    for message in body.get("messages") or ():
        _collect_media(message["content"], profile)
    for tool in (body.get("toolConfig") or {}).get("tools") or ():
        if (name := (tool.get("systemTool") or {}).get("name")) == "nova_code_interpreter":
            profile.tools.append(ProviderTool(ASSUMED_TOOL_CALLS, CODE_RESULT_TOKENS))
        elif name == "nova_grounding":
            profile.tools.append(ProviderTool(ASSUMED_TOOL_CALLS, CODE_RESULT_TOKENS, is_search=True))
        elif name:
            profile.unbounded_feature = require_string(name)
    return profile


def _collect_media(blocks: list[Json], profile: RequestProfile) -> None:
    for block in blocks:
        for field, value in block.items():
            if field == "toolResult":
                _collect_media(value["content"], profile)
            elif field in _MEDIA_KINDS and not value["source"].keys() & {"text", "content"}:
                kind = _DOCUMENT_KINDS.get(value.get("format"), _MEDIA_KINDS[field])
                profile.media.append(Media(kind, require_string(value["source"].get("bytes") or "")))
