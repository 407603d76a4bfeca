"""The protocol-independent types that a wire protocol reads and writes."""

from typing import Any, Literal

from msgspec import Struct

from evallanes.results.trial import Usage
lazy from evallanes.gateway.protocols.framing import Framing

Json = dict[str, Any]
FinishReason = Literal["stop", "truncated", "refused"]
PricingTier = tuple[str, str, str]
"""OpenAI's `service_tier`, and Anthropic's `speed` and `inference_geo`, each empty when it is the standard one."""
STANDARD_TIER: PricingTier = ("", "", "")
MALFORMED_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
"""The exceptions that reading JSON of an unexpected structure or magnitude can raise."""


class ToolCall(Struct):
    """A model's call to a tool."""

    id: str
    name: str
    arguments: Json | None
    """None when the model's arguments are not a JSON object."""
    is_freeform: bool = False
    """In a scripted reply: the tool takes plain text, which is the argument `input`."""


class Reply(Struct):
    """The content of a model's response."""

    text: str
    tool_calls: list[ToolCall]
    finish: FinishReason = "stop"
    messages: list[Json] = []
    """The reply as the next request must repeat it, signatures included."""


class ToolResult(Struct):
    """The result of the tool call `call_id`."""

    call_id: str
    text: str
    failed: bool = False


class BilledUsage(Struct):
    """The usage that a provider reported for one call, with the details that affect its price."""

    usage: Usage
    cache_write_1h: int = 0
    """The part of `usage.cache_write` that is cached for an hour or more, at a higher price."""
    search_count: int = 0
    tier: PricingTier = STANDARD_TIER
    """The tier that served the call. An account's settings can select one that the request does not name."""
    reported_usd: float | None = None
    tokens_by_kind: dict[str, int] = {}
    """The parts of `usage` that may be priced separately, such as `input_audio`."""
    model: str = ""
    """The model that the reply names."""
    tool_fee_usd: float = 0
    """Fees of provider-side tools other than web search."""
    tool_model_usage: list[tuple[str, BilledUsage]] = []
    """The provider/name and usage of each other model that a provider-side tool ran."""


class RouteMatch(Struct):
    """The result of matching a request's path with a protocol's routes. Paths are percent-encoded."""

    base_path: str
    """What precedes `path`."""
    path: str
    """The protocol's part of the path, which follows a base URL."""
    fields: Json = {}
    """The values in the path that other protocols send in the body, such as `model` and `stream`."""
    provider: str | None = None
    """The provider that has this form of the route, if only one does."""
    framing: type[Framing] | None = None
    """The framing that the client requested, if it is not the protocol's."""
    query: str = ""
    """Parameters that the provider must receive, whatever the server."""


class UpstreamRequest(Struct):
    """One try of a request to a provider."""

    method: str
    url: str
    headers: dict[str, str]
    payload: bytes


class InBandError(Exception):
    """An error object that the provider sent after HTTP 200."""

    def __init__(self, error: Any) -> None:
        super().__init__()
        self.error = error


class MissingReplyError(ValueError):
    """The response ended early or contains no reply. Unlike an unparsable structure, a retry may fix it."""
