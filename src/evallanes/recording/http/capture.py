"""Forwards a trial's HTTP requests, and converts them and their responses to recorded calls."""

import re
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from urllib.parse import unquote, urljoin, urlsplit

from msgspec.structs import replace

from evallanes.gateway.content_coding import CONTENT_CODINGS, decompress_body
from evallanes.gateway.http_types import Headers, HttpConnectionError, HttpForwarder, HttpRequest, HttpResponseWriter
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.types import TrialError
from evallanes.recording.http.bodies import (
    encode_event,
    encode_request_body,
    encode_response_body,
    get_header,
    get_progress_token,
    list_json_rpc_messages,
    parse_form,
)
from evallanes.recording.http.headers import encode_request_headers, encode_response_headers
from evallanes.recording.types import RecordedCall
from evallanes.results.causes import Cause

MAX_RECORDED_HTTP_BYTES = 64 * 2**20
"""For the decompressed response bodies of one trial."""
_SAFE_MCP_METHOD = re.compile(r"initialize|notifications/initialized|ping|.+/(?:discover|list|get|read)")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\Z")


def encode_request(request: HttpRequest) -> Json:
    """Return the recorded form of `request`."""
    url, headers = urlsplit(request.url), request.headers
    try:
        coding = get_header(headers, "content-encoding").lower()
        body = decompress_body(request.body, coding, MAX_RECORDED_HTTP_BYTES + 1)
    except ValueError:
        body = request.body
    if len(body) > MAX_RECORDED_HTTP_BYTES:  # Its first part would match a request that ends differently.
        body = request.body
    path = unquote(url.path, errors="backslashreplace").encode(errors="backslashreplace").decode()
    recorded = {
        "method": request.method,
        "url": f"{url.scheme}://{url.netloc}{path}",
        "query": parse_form(url.query),
        "headers": encode_request_headers(headers),
    }
    fields = {name: value for name, value in recorded.items() if value}
    return fields | encode_request_body(body, get_header(headers, "content-type"))


def get_background_status(request: HttpRequest, recorded: Json) -> int | None:
    """Return the status that declines `request`, if an MCP client sends it in the background. Else return None.

    Whether such a request is sent before the agent ends depends on timing, so a replay may add or omit it.
    """
    if get_header(request.headers, "mcp-session-id") or get_header(request.headers, "mcp-protocol-version"):
        if request.method == "DELETE":
            return 200
        if request.method == "GET" and "text/event-stream" in get_header(request.headers, "accept"):
            return 405
    messages = list_json_rpc_messages(recorded)
    # An empty result answers the server's ping.
    is_background = [item.get("method") == "notifications/cancelled" or item.get("result") == {} for item in messages]
    return 202 if messages and all(is_background) else None


def is_safe_to_repeat(recorded: Json) -> bool:
    """Return whether the `recorded` request has no side effect, by its HTTP method or its MCP method."""
    methods = [str(message.get("method")) for message in list_json_rpc_messages(recorded)]
    return recorded["method"] in ("GET", "HEAD") or bool(methods and all(map(_SAFE_MCP_METHOD.fullmatch, methods)))


@dataclass(eq=False)
class _Exchange:
    """One request, and the `HttpResponseWriter` that copies its response on the way to `writer`."""

    request: HttpRequest
    call: RecordedCall
    writer: HttpResponseWriter
    totals: _Totals
    status: int = 0
    headers: Headers = field(default_factory=list)
    chunks: list[bytes] = field(default_factory=list)
    request_counts: list[int] = field(default_factory=list)
    """For each chunk, how many of the trial's requests had begun when it arrived."""
    end: str = "open"

    async def start(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, list(headers)
        await self.writer.start(status, headers)

    async def write(self, chunk: bytes) -> None:
        self.totals.byte_count += len(chunk)
        if self.totals.byte_count <= MAX_RECORDED_HTTP_BYTES:
            self.chunks.append(chunk)
            self.request_counts.append(self.totals.request_count)
        await self.writer.write(chunk)

    @cached_property
    def session(self) -> tuple[str, str]:
        return urlsplit(self.request.url).netloc, get_header(self.request.headers, "mcp-session-id")


@dataclass(slots=True)
class _Totals:
    request_count: int = 0
    byte_count: int = 0


class HttpCapture:
    """The HTTP traffic of one trial."""

    def __init__(self) -> None:
        self._exchanges: list[_Exchange] = []
        self._totals = _Totals()

    async def forward_request(
        self, request: HttpRequest, call: RecordedCall, writer: HttpResponseWriter, forward: HttpForwarder
    ) -> None:
        """Send `request` with `forward`, and keep its response for `call`."""
        exchange = _Exchange(replace(request, body=b""), call, writer, self._totals)
        self._exchanges.append(exchange)
        self._totals.request_count += 1
        call.optional |= get_background_status(request, call.request) is not None
        try:
            await forward(replace(request, headers=list(map(_restrict_codings, request.headers))), exchange)
        except HttpConnectionError:
            exchange.end = "connection error"
            raise
        exchange.end = ""

    def set_replies(self) -> None:
        """Set the `reply` of each call. Raises `TrialError` if a response cannot be recorded."""
        remaining_bytes = MAX_RECORDED_HTTP_BYTES
        for exchange in self._exchanges:
            exchange.call.optional |= exchange.end == "open" and not exchange.status
        for exchange in self._exchanges:
            coding = get_header(exchange.headers, "content-encoding").lower()
            try:
                body = decompress_body(b"".join(exchange.chunks), coding, remaining_bytes + 1)
            except ValueError as error:
                raise _build_unrecordable_error(f"an HTTP response has {error}") from None
            remaining_bytes -= len(body)
            if remaining_bytes < 0 or self._totals.byte_count > MAX_RECORDED_HTTP_BYTES:
                raise _build_unrecordable_error(f"its HTTP responses exceed {MAX_RECORDED_HTTP_BYTES >> 20} MiB")
            exchange.call.reply = self._encode_response(exchange, body)

    def _encode_response(self, exchange: _Exchange, body: bytes) -> Json:
        response: Json = {}
        if exchange.status:
            response = {"status": exchange.status, "headers": encode_response_headers(exchange.headers)}
        content_type = get_header(exchange.headers, "content-type")
        if content_type.lower().startswith("text/event-stream"):
            response["events"] = self._encode_events(exchange, body)
        else:
            response |= encode_response_body(body, content_type)
        # A client may disconnect as soon as it has the declared length.
        is_complete = get_header(exchange.headers, "content-length") == str(sum(map(len, exchange.chunks)))
        return response | ({"end": exchange.end} if exchange.end and not is_complete else {})

    def _encode_events(self, stream: _Exchange, body: bytes) -> list[Json]:
        chunk_ends = list(accumulate(map(len, stream.chunks)))
        events: list[Json] = []
        start, endpoint = 0, None
        for match in _EVENT_END.finditer(body):
            if match.end() == start:
                break
            event = encode_event(body[start : match.end()].decode(errors="replace"))
            start = match.end()
            if event.get("event") == "endpoint":  # MCP's older transport names the URL for this stream's requests.
                with suppress(ValueError):
                    endpoint = urljoin(stream.request.url, event.get("text", ""))
            elif "raw" not in event:
                request_count = stream.request_counts[min(bisect_left(chunk_ends, start), len(chunk_ends) - 1)]
                if number := self._find_trigger(stream, endpoint, event, request_count):
                    event["after_request"] = number
            events.append(event)
        return events

    def _find_trigger(self, stream: _Exchange, endpoint: str | None, event: Json, request_count: int) -> int | None:
        """Return the number of the request that may have caused `event`, among the first `request_count`."""
        event_messages = list_json_rpc_messages(event)
        response_ids = [item.get("id") for item in event_messages if "method" not in item]
        tokens = [get_progress_token(item) for item in event_messages if item.get("method") == "notifications/progress"]
        for number in range(request_count, 0, -1):
            if (other := self._exchanges[number - 1]) is stream:
                break
            is_related = other.request.url == endpoint if endpoint else other.session == stream.session
            if not is_related or other.call.optional or other.request.method == "GET":
                continue
            messages = list_json_rpc_messages(other.call.request)
            if stream.request.method != "GET":
                # A response stream waits only for the client's answer to a request from the server.
                is_trigger = any("method" not in item for item in messages)
            elif tokens:
                is_trigger = any(get_progress_token(item) in tokens for item in messages)
            else:
                is_trigger = not response_ids or any(
                    "method" in item and item.get("id") in response_ids for item in messages
                )
            if is_trigger:
                return number
        return None


def _restrict_codings(header: tuple[str, str]) -> tuple[str, str]:
    """A response must be decompressed to be redacted."""
    name, value = header
    if name.lower() != "accept-encoding":
        return header
    codings = [coding for coding in value.split(",") if coding.partition(";")[0].strip().lower() in CONTENT_CODINGS]
    return name, ",".join(codings).strip() or "identity"


def _build_unrecordable_error(reason: str) -> TrialError:
    return TrialError(Cause.BAD_RECORDING, f"A trial cannot be recorded: {reason}. Add the host to allow_hosts")
