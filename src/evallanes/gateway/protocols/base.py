"""The interface of a provider's wire protocol.

To add a protocol, subclass `ChatProtocol` in a module of this package and register an instance in `registry.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from pydantic_core import to_json

from evallanes.common.errors import InvalidSettingError
from evallanes.config.tools import Tool
from evallanes.gateway.protocols.types import (
    BilledUsage,
    Json,
    MissingReplyError,
    Reply,
    RouteMatch,
    ToolResult,
    UpstreamRequest,
)
lazy from evallanes.config.messages import Message, get_parts
lazy from evallanes.gateway.protocols.fragments import Fragment
lazy from evallanes.gateway.protocols.framing import Framing

_SIDE_REPLY = "Scripted session"
_BOOKKEEPING_FIELDS = frozenset(
    {"stream", "stream_options", "metadata", "client_metadata", "prompt_cache_key", "user", "safety_identifier"}
)


class Protocol(ABC):
    """A provider's wire protocol. Readers raise one of `MALFORMED_ERRORS`, or `InBandError` for an error body.

    Inside the gateway a request body has `model` and `stream`, and a stream consists of server-sent events. The
    methods under "HTTP" convert from and to the provider's form.
    """

    name: ClassVar[str]
    """The key in the registry. Recordings and traces store it."""
    family: ClassVar[str]
    """Protocols of one family share a base URL and a key."""
    is_conversational: ClassVar[bool] = False
    """If false, the protocol's calls are always side calls, and are never streamed."""
    is_billed: ClassVar[bool] = True
    """If false, a call needs no model or price, and is not reserved."""

    path: ClassVar[str]
    """Follows the base URL, which ends with the API version."""
    version_path: ClassVar[str] = "/v1"
    """Precedes `path` on the gateway's server."""
    headers: ClassVar[dict[str, str]] = {}
    """Sent unless the agent or the candidate sets them."""
    key_headers: ClassVar[tuple[str, ...]]
    """The headers in which a client may send its key."""
    forwarded_headers: ClassVar[tuple[str, ...]] = ()
    """The agent's headers that are passed to the provider."""
    identifying_header: ClassVar[str | None] = None
    """A header that identifies a client of this protocol at any path."""

    history_field: ClassVar[str] = "messages"
    system_fields: ClassVar[tuple[str, ...]] = ()
    tool_fields: ClassVar[tuple[str, ...]] = ("tools",)

    server_errors: ClassVar[tuple[tuple[int, str], ...]]
    """The HTTP status and error code of each transient server error."""
    rate_limit_code: ClassVar[str]

    framing: ClassVar[type[Framing] | None] = None
    """None for server-sent events."""
    last_event_markers: ClassVar[tuple[str, ...]] = ()
    """Substrings, one of which is in each event for which an overridden `is_last_event` is true."""
    has_trailing_events: ClassVar[bool] = False
    """Whether events may follow the one that `is_last_event` accepts, so that the stream is read to its end."""
    first_event_type: ClassVar[str | None] = None
    """None if the stream's events have no names."""
    last_event_types: ClassVar[tuple[str, ...]] = ()
    delta_fields: ClassVar[tuple[str, ...]] = ("delta", "logprobs")
    """The fields of an event that carry its content."""
    per_event_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that differ in every event and are not part of the assembled body."""

    usage_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that identify this protocol's `usage` object in a production log."""
    usage_priority: ClassVar[int] = 0
    """If a `usage` object has the keys of several protocols, the one with the highest priority is tried first."""
    cache_price_section: ClassVar[str | None] = None
    """The section of price_supplement.toml that derives cache write prices from an explicit input price."""

    # HTTP

    @abstractmethod
    def build_auth_headers(self, key: str, key_header: str | None) -> dict[str, str]:
        """Return the headers that send `key`. `key_header` is the provider's non-default header name, if any."""

    @abstractmethod
    def build_client_environment(self, gateway_url: str, token: str) -> dict[str, str]:
        """Return the environment variables that make the official SDK call `gateway_url` with `token`."""

    def normalize_base_url(self, base_url: str) -> str:
        """Return `base_url` in the form that `path` is appended to."""
        return base_url

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        """Return the match if `method` and the percent-encoded `path` are this protocol's, at any host."""
        if method == "POST" and path.endswith(self.path):
            return RouteMatch(path.removesuffix(self.path), self.path)
        return None

    def is_model_request(self, body: Json, match: RouteMatch) -> bool:
        """Return whether `body`, sent to an unknown host, is this protocol's. Other APIs have similar paths."""
        return isinstance((body | match.fields).get("model"), str) and self.history_field in body

    def read_body(self, body: Json, match: RouteMatch) -> Json:
        """Return the client's `body` in the gateway's form."""
        return body | match.fields if match.fields else body

    def write_body(self, body: Json) -> Json:
        """Return `body`, which is in the gateway's form, as the provider expects it."""
        return body

    def build_route_match(self, body: Json) -> RouteMatch | None:
        """Return the route of the gateway's own call with `body`, if `path` alone does not determine it."""
        return None

    def build_upstream_url(self, base_url: str, provider: str, match: RouteMatch | None) -> str:
        """Return the URL of a call at `provider`'s `base_url`. `match` is None for the gateway's own calls."""
        return base_url + (match.path if match else self.path)

    def get_method(self, body: Json) -> str:
        """Return the HTTP method with which `body` is sent. Only POST has a payload."""
        return "POST"

    def sign_request(self, request: UpstreamRequest, environment: Mapping[str, str]) -> None:  # noqa: B027
        """Add the headers that depend on `request` to it. `environment` has the variables that the provider lists."""

    def read_header_usage(self, headers: Mapping[str, str]) -> BilledUsage | None:
        """Return the usage in the response `headers`, which applies if the body has none."""
        return None

    def read_error_reply(self, status: int, error: Json, request_body: Json) -> Json | None:
        """Return the reply that is equivalent to the provider's `status` and `error`; None if they are a failure."""
        return None

    def build_http_response(self, status: int, body: Json) -> tuple[int, Json, dict[str, str]]:
        """Return the status, body and additional headers that a client receives for a reply or an error."""
        return status, body, {}

    def build_local_response(self, path: str, content: bytes) -> Json | None:
        """Return the response to `content` if the gateway answers `path` itself, without a model call."""
        return None

    def get_forwarded_query(self, query: Mapping[str, str]) -> str:
        """Return the part of the agent's `query` that is passed to the provider."""
        return ""

    def merge_headers(self, agent_headers: Mapping[str, str], route_headers: Mapping[str, str]) -> dict[str, str]:
        """Return the headers for the provider. `route_headers` override `agent_headers`."""
        return {**self.headers, **agent_headers, **route_headers}

    # Requests

    def apply_params(self, body: Json, params: Json) -> Json:
        """Return a copy of `body` with the candidate's `params`."""
        return body | params

    def adapt_request(self, body: Json, params: Json, limit_field: str, *, is_served_by_openai: bool) -> Json:
        """Return a copy of `body` for a server whose output limit is `limit_field`, with the candidate's `params`."""
        return self.apply_params(body, params)

    @abstractmethod
    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        """Set the output limit of `body` to `limit` if it has none, cap it at `ceiling`, and request usage.

        Return the maximum number of output tokens, for all choices together.
        """

    @abstractmethod
    def has_web_search(self, body: Json) -> bool:
        """Return whether `body` lets the provider search or fetch from the web."""

    def get_tool_schemas(self, body: Json) -> dict[str, Json | None]:
        """Return the parameter schema of each tool in `body` by name; None for a tool that takes plain text."""
        return {}

    def read_tool_results(self, body: Json) -> Iterable[ToolResult]:
        """Return every tool result in the history of `body`."""
        return ()

    def is_model_output(self, item: Json) -> bool:
        """Return whether the model produced the history `item`."""
        return item.get("role") == "assistant"

    def normalize_request(self, body: Json) -> Json:
        """Return a copy of `body` without what cannot affect the reply. Recordings store and compare this form."""
        return {key: value for key, value in body.items() if key not in _BOOKKEEPING_FIELDS}

    # Responses

    @abstractmethod
    def read_reply(self, body: Json) -> Reply:
        """Parse the reply in the response `body`."""

    @abstractmethod
    def read_usage(self, body: Json) -> BilledUsage:
        """Parse the usage in the response `body`."""

    @abstractmethod
    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        """Return the response body for a scripted `reply` from `model`. `number` makes its ids distinct."""

    def write_side_reply(self, body: Json) -> Json:
        """Return the fixed response to the side call `body`; its text is JSON if `body` names a format."""
        formats = [body.get(field) for field in ("response_format", "text", "output_config", "output_format")]
        text = to_json({"title": _SIDE_REPLY}).decode() if b'"json_' in to_json(formats) else _SIDE_REPLY
        return self.write_reply(Reply(text, []), body["model"])

    @abstractmethod
    def write_error(self, code: str, message: str) -> Json:
        """Return an error response body with `code` and `message`."""

    # Streams, which only a conversational protocol has

    def assemble_stream(self, events: Iterable[Json]) -> Json:
        """Return the non-streamed body that is equivalent to `events`, which are not modified."""
        raise MissingReplyError(f"{self.name} replies are never streamed")

    def write_stream(self, body: Json) -> bytes:
        """Return a stream for the response `body`, which was scripted or was not received as a stream."""
        raise ValueError(f"{self.name} replies are never streamed")

    def write_recorded_stream(self, events: list[Json], request_body: Json) -> bytes:
        """Return the stream that replays the provider's `events` to the sender of `request_body`."""
        raise ValueError(f"{self.name} replies are never streamed")

    def compact_events(self, events: list[Json]) -> list[Json]:
        """Return `events` without those that joining their texts has emptied, beyond what `delta_fields` shows."""
        return events

    def write_error_event(self, status: int, body: Json) -> bytes:
        """Return the event that ends a stream with the error `status` and `body`."""
        return b"event: error\ndata: %s\n\n" % to_json({**body, "type": "error"})

    def is_last_event(self, event: Json) -> bool:
        """Return whether `event` signals to a client that the reply is complete."""
        return event.get("type") in self.last_event_types

    def group_fragments(self, events: Iterable[Json]) -> list[list[Fragment]]:
        """Return the non-empty fragments of each field in `events`, including unknown fields and delta types."""
        return []

    def decode_tool_inputs(self, events: list[Json]) -> None:  # noqa: B027
        """Decode JSON text in `events` that the assembled body has as an object, so that both are redacted alike."""

    def is_unrequested_event(self, event: Json, request_body: Json) -> bool:
        """Return whether the gateway requested `event`, and the agent's `request_body` did not."""
        return False


class ChatProtocol(Protocol):
    """A conversational protocol, in which the built-in agent and judges can build requests."""

    is_conversational = True
    part_types: ClassVar[frozenset[str]]
    """The content part types that `encode_messages` accepts."""

    @abstractmethod
    def build_prompt_request(self, system: str | None, prompt: str, tools: Sequence[Tool]) -> Json:
        """Return a request body with `system` and `tools`, whose last history item is the user's `prompt`."""

    @abstractmethod
    def encode_messages(self, system: str, messages: Sequence[Message]) -> tuple[str, list[Json]]:
        """Return the system prompt and history for `messages`. `system` precedes their system messages."""

    def build_request(self, system: str, messages: Sequence[Message], tools: Sequence[Tool]) -> Json:
        """Return a request body for a message list. Raises `InvalidSettingError` if `messages` cannot be encoded."""
        system, history = self.encode_messages(system, messages)
        if unsupported := {part["type"] for message in messages for part in get_parts(message)} - self.part_types:
            hint = f"Use one of: {', '.join(sorted(self.part_types))}."
            message = f"a content part has a type that the {self.name} protocol does not support"
            raise InvalidSettingError(message, hint, private=min(unsupported)[:50])
        body = self.build_prompt_request(system, "", tools)
        return body | {self.history_field: [*body[self.history_field][:-1], *history]}

    def build_user_message(self, text: str) -> Json:
        """Return the history item for a user's `text`."""
        return {"role": "user", "content": text}

    @abstractmethod
    def build_tool_messages(self, results: Sequence[ToolResult]) -> list[Json]:
        """Return the history items that report `results`."""

    @abstractmethod
    def add_response_schema(self, body: Json, name: str, schema: Json) -> Json:
        """Return a copy of `body` that requires the reply to follow `schema`, which is called `name`."""

    def find_required_tool_api(self, model: str) -> str | None:
        """Return the family's `api` that `model` requires for tool calls, if it is not this protocol's."""
        return None
