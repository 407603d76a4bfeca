"""The gateway's requests, responses, errors and usage meter, and the interface of a reply source."""

import time
import typing
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct, field
from pydantic_core import to_json
lazy from aiohttp import web

from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, FinishReason, Json, Reply, RouteMatch
from evallanes.results.causes import Cause
from evallanes.results.judge import JudgePurpose
from evallanes.results.trial import RecordingMismatch, ReplyOrigin, Usage
lazy from evallanes.results.events import Event
lazy from evallanes.results.trace import Disposition


class FrameRecorder(typing.Protocol):
    """The part of `CallTracer` that a reply source uses to trace the bytes that it transfers."""

    def record_sent(self, payload: bytes, transport: str = "http") -> None:
        """Record the request `payload` of one try."""

    def record_received(self, raw: bytes, transport: str = "http") -> None:
        """Record the response bytes `raw`."""

    def interpret_frames(self, disposition: Disposition, rule: str, events: Sequence[Event] = ()) -> None:
        """Interpret the frames received so far as `disposition`, by `rule`."""


class CallTarget(Struct):
    """Where an agent sent a call. It is never recorded."""

    match: RouteMatch
    provider: str | None = None
    """The provider that the host or the path identifies."""
    origin: str | None = None
    """None for the gateway's own URL."""
    headers: Mapping[str, str] = {}
    query: Mapping[str, str] = {}
    """Both may contain the agent's own credentials, and are sent only to `origin`."""


class Request(Struct):
    """A model call in the wire format of `protocol`."""

    protocol: Protocol
    body: Json
    headers: Mapping[str, str] = {}
    """The agent's headers that are passed to the provider."""
    is_side_call: bool = False
    """An auxiliary call, such as for a title or an embedding. It consumes no script step."""
    query: str = ""
    """The part of the agent's query string that is passed to the provider."""
    tracer: FrameRecorder | None = None
    """Set by the channel. A source that calls a provider records the actual bytes with it."""
    purpose: typing.Literal["agent"] | JudgePurpose = "agent"
    """The ledger category of the call's cost."""
    target: CallTarget | None = None
    """None for a call that did not arrive over HTTP."""

    @property
    def is_optional(self) -> bool:
        """Whether this is a side call that no agent waits for, such as a title. An embedding is required."""
        return self.is_side_call and self.protocol.is_conversational

    @property
    def model(self) -> str:
        """The model that the request names, or an empty string."""
        return str(self.body.get("model") or "")


class EventStream(Struct):
    """The parsed events of a provider's stream."""

    protocol: Protocol
    events: list[Json]


class Response(Struct):
    """The response to a `Request`: a reply or an error."""

    status: int
    body: Json
    """The non-streamed form, even if the reply was streamed."""
    reply: Reply | None = None
    """None for an error."""
    cost: int | None = 0
    """Picodollars, for the try that returned the reply. None if its usage is unknown."""
    headers: Mapping[str, str] = {}
    usage: Usage | None = None
    """Set by a source that has already parsed it."""
    stream: EventStream | None = None
    """The provider's events, if they were relayed to the agent."""

    def to_bytes(self) -> bytes:
        """Return the body that an agent receives if the response is not streamed."""
        return to_json(self.body)


class CallContent(Struct):
    """What a call sent and received."""

    protocol: Protocol
    request_body: Json
    response_body: Json
    reply: Reply


class LoggedCall(Struct):
    """A call that received a reply. It contains model text, so it must not reach a report."""

    model: str
    usage: Usage | None
    cost: int | None
    """Picodollars. `usage` and `cost` are None if the provider reported no usage."""
    text: str
    finish: FinishReason
    is_side_call: bool
    started_at: float
    ended_at: float
    """Both times are in seconds since the epoch."""
    tool_call_count: int = 0
    is_conversational: bool = True
    """False for an embedding."""
    content: CallContent | None = None
    """Set only if `Channel.logs_content`."""
    system_prompt: str = ""
    """Empty for a side call."""


class StreamWriter(typing.Protocol):
    """Receives a stream's bytes as they arrive. After the first write, the call is not retried."""

    async def write(self, chunk: bytes) -> None:
        """Send `chunk` to the agent."""


class TrialError(Exception):
    """An error with a `Cause` that prevented a call from receiving a reply, and that may end the trial."""

    route: str | None = None
    """The method and path of a route that the gateway does not serve, in a form that may be published."""

    def __init__(
        self,
        cause: Cause,
        detail: str = "",
        *,
        http_status: int | None = None,
        mismatch: RecordingMismatch | None = None,
    ) -> None:
        super().__init__(cause.description)
        self.mismatch = mismatch
        self.cause = cause
        self.detail = detail
        """Private: it may quote the provider, who may quote the prompt."""
        self.http_status = http_status


class reject_if_malformed:
    """Converts errors from parsing `request` to a `TrialError`. A `contextmanager` would be five times slower."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, MALFORMED_ERRORS):
            name = self._request.protocol.name
            raise TrialError(Cause.REQUEST_REJECTED, f"not a valid {name} request ({error!r})") from None


class UsageMeter(Struct):
    """One trial's requests, tokens, cost and waiting time."""

    request_count: int = 0
    usage: Usage = field(default_factory=Usage)
    spent: int = 0
    """Picodollars, for the calls whose usage is known."""
    is_cost_known: bool = True
    replayed_cost: int = 0
    """What the replayed calls cost when they were recorded. It is not spent, but `max_cost_usd` counts it."""
    is_replayed_cost_known: bool = True
    last_activity_times: dict[Hashable, float] = {}
    """For each call in flight, the monotonic time at which the provider last sent data."""
    has_agent_ended: bool = False
    """Once true, no further request may be sent for the agent."""
    _excluded_seconds: float = 0.0
    _excluded_spans: list[tuple[float, float]] = []
    _waiter_count: int = 0
    _waiting_since: float = 0.0

    def exclude_seconds(self, seconds: float) -> None:
        """Exclude the last `seconds` from the agent's time. Overlapping spans of concurrent calls count once."""
        now = time.monotonic()
        start = now - seconds
        while self._excluded_spans and self._excluded_spans[-1][1] >= start:
            span_start, end = self._excluded_spans.pop()
            self._excluded_seconds -= end - span_start
            start = min(start, span_start)
        self._excluded_spans.append((start, now))
        self._excluded_seconds += now - start

    def get_excluded_seconds(self) -> float:
        """Return the time that does not count against the agent: waits for the cap, a rate limit or a retry."""
        if self._waiter_count:
            self.exclude_seconds(time.monotonic() - self._waiting_since)
        return self._excluded_seconds

    def begin_wait(self) -> None:
        """Start excluding time, until the matching `end_wait`."""
        if not self._waiter_count:
            self._waiting_since = time.monotonic()
        self._waiter_count += 1

    def end_wait(self) -> None:
        """End the wait that `begin_wait` started."""
        self._waiter_count -= 1
        self.exclude_seconds(time.monotonic() - self._waiting_since)


ExtensionHandler = Callable[[Json], Awaitable[tuple[int, Json]]]
"""Handles POST /evallanes/NAME for one trial, and returns a status and a body."""


class ReplySource(ABC):
    """Provides a trial's replies. The lane determines which source a trial uses."""

    name: ReplyOrigin | None
    """None if the source has no reply to serve."""
    has_recording = False
    """Whether the source replays an existing recording."""

    def get_extension_handlers(self) -> dict[str, ExtensionHandler]:
        """Return the handlers of the source's additional HTTP endpoints, by name."""
        return {}

    def set_sandbox_directories(self, workspace: str, home: str, tmp: str) -> None:  # noqa: B027
        """Receive the attempt's `workspace`, `home` and `tmp` directories, as its agent sees them."""

    @abstractmethod
    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        """Return the response to `request`, streamed to `stream_writer` if given, or raise `TrialError`."""

    def close(self, error: TrialError | None) -> TrialError | None:
        """Return the error that the trial ends with, given its `error` so far."""
        return error


class MalformedResponse(Response):
    """An injected fault. In process it is a response with no reply; over HTTP `content` is sent unchanged."""

    content: bytes = b""
    """If empty, not even the headers are sent."""
    is_truncated: bool = False
    """Whether the connection is closed before the end of the body."""

    def to_bytes(self) -> bytes:
        return self.content

    async def send(self, http_request: web.BaseRequest) -> web.StreamResponse:
        """Send this as the response to `http_request`."""
        response = web.StreamResponse(status=self.status, headers=self.headers)
        if self.content:
            with suppress(ConnectionError):
                await response.prepare(http_request)
                await response.write(self.content)
        if self.is_truncated and http_request.transport:
            http_request.transport.close()
        return response
