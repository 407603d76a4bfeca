"""The parts of a request whose cost its size in bytes does not bound, independent of its protocol."""

from typing import Literal

from msgspec import Struct

TYPED_TOOL_TOKENS = 2048
"""Reserved for the definition of one tool that the provider supplies, such as `bash` or `computer`."""
ASSUMED_TOOL_CALLS = 10
"""The number of calls that is reserved for a provider-side tool that has no limiting parameter."""

# The input tokens that are reserved for one call of each kind of provider-side tool.
SMALL_RESULT_TOKENS = 4_000
CODE_RESULT_TOKENS = 10_000
RETRIEVAL_RESULT_TOKENS = 25_000

MediaKind = Literal["image", "pdf", "audio", "text", "other"]


class Media(Struct):
    """An image, document, audio clip or video in a request."""

    kind: MediaKind
    data: str = ""
    """Base64. Empty if the request has only a URL or a file id."""
    detail: str = "auto"


class ProviderTool(Struct):
    """The worst case of one tool that the provider executes."""

    call_count: int
    result_tokens: int
    """The input tokens that each call adds to the bill."""
    fee_usd: float = 0
    """The fee for all the calls, excluding the model's fee per web search."""
    is_search: bool = False
    output_tokens: int = 2048
    """The output of the model run that precedes each call; 0 if the request's output limit includes it."""
    model: str | None = None
    """The provider/name of another model that reads the conversation in each call."""


class RequestProfile(Struct):
    """What a request can be billed for in addition to its text and its output limit."""

    media: list[Media] = []
    tools: list[ProviderTool] = []
    stored_ids: list[str] = []
    """The server-side responses, items and caches that the model also reads."""
    definition_tokens: int = 0
    """The input that the provider adds for tools declared by type, without a schema."""
    extra_output_tokens: int = 0
    """Output that is billed beyond the output limit."""
    may_compact: bool = False
    """Whether the provider may first summarize the history, in a further model call."""
    unbounded_feature: str | None = None
    """The name of a feature that has no documented worst case."""


def get_media_kind(media_type: str) -> MediaKind:
    """Return the kind of the MIME type `media_type`."""
    match media_type.lower().partition(";")[0].split("/"):
        case ["image" | "audio" | "text" as kind, _]:
            return kind
        case [_, "pdf"]:
            return "pdf"
        case [_, "json"]:
            return "text"
    return "other"


def parse_media_url(url: str, kind: MediaKind | None = None, detail: str | None = None) -> Media:
    """Return the media at `url`, which may be a data URL. If `kind` is None, the URL determines it."""
    header, separator, data = url.partition(";base64,") if url.startswith("data:") else ("", "", "")
    if separator:
        return Media(kind or get_media_kind(header.removeprefix("data:")), data, str(detail or "auto"))
    return Media(kind or "other", "", str(detail or "auto"))
