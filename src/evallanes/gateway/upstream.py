"""The HTTP client that sends requests to providers."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from urllib.parse import urlsplit

import aiohttp
from msgspec import Struct
from pydantic_core import to_json
from yarl import URL

from evallanes.gateway.attribution import infer_http_status
from evallanes.gateway.call_tracer import LineTracer
from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.finish_reasons import UnknownFinishReasonError
from evallanes.gateway.protocols.framing import Framing
from evallanes.gateway.protocols.sse import is_event_stream, parse_body, parse_events
from evallanes.gateway.protocols.types import (
    MALFORMED_ERRORS,
    BilledUsage,
    InBandError,
    Json,
    MissingReplyError,
    UpstreamRequest,
)
from evallanes.gateway.providers import PROVIDERS
from evallanes.gateway.proxy import get_proxy, get_upstream_ssl_context
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.retry import ProviderError, build_status_error
from evallanes.gateway.routing import Route
from evallanes.gateway.stream_relay import SseRelayBuffer
from evallanes.gateway.types import EventStream, Request, Response, StreamWriter, UsageMeter
from evallanes.results.causes import Cause
from evallanes.version import __version__

MAX_REPLY_BYTES = 64 * 2**20
CONNECT_TIMEOUT_SECONDS = 10
# Under the 5 s after which many servers drop an idle connection: a request lost that way has an unknown cost.
_KEEP_ALIVE_SECONDS = 4
# After its last event, a stream is read for this long at most, so that its connection can be used again.
_DRAIN_SECONDS = 0.25
_CONNECTION_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)


class SendState(Struct, eq=False):
    """The billing and relay state of one try, which remains available if the try fails."""

    may_be_billed: bool = False
    billed_usage: BilledUsage | None = None
    was_relayed: bool = False


class UpstreamClient:
    """A connection pool that all live trials share."""

    def __init__(self, redactor: SecretRedactor) -> None:
        self._redactor = redactor
        self._resolve_target = lru_cache(maxsize=256)(_resolve_encoded_url)
        self._get_key_redactor = cache(SecretRedactor)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"user-agent": f"evallanes/{__version__}"},
        )

    async def close(self) -> None:
        """Close the pooled connections."""
        await self._session.close()

    async def send_request(
        self,
        route: Route,
        request: Request,
        payload: bytes,
        usage_meter: UsageMeter,
        stream_writer: StreamWriter | None,
        send_state: SendState,
    ) -> Response:
        """Send `payload` along `route` once, and update `send_state`. Raises `ProviderError` if there is no reply."""
        protocol = request.protocol
        upstream = _build_upstream_request(route, request, payload)
        url, proxy = self._resolve_target(upstream.url)
        upstream.url = str(url)
        protocol.sign_request(upstream, route.environment)
        # Only the provider's keys: the agent's own secrets may legitimately appear in a tool call.
        redact = self._get_key_redactor(route.secrets).redact_bytes
        relay_buffer = SseRelayBuffer(redact, protocol, request.body)
        if tracer := request.tracer:
            tracer.record_sent(redact(payload))
        send_state.may_be_billed = True
        if not request.is_optional:
            usage_meter.last_activity_times[send_state] = time.monotonic()
        try:
            # A redirect is not followed, because it would take the key to another host.
            async with self._session.request(
                upstream.method,
                url,
                data=upstream.payload or None,
                headers=upstream.headers,
                proxy=proxy,
                ssl=get_upstream_ssl_context() if url.scheme == "https" else True,
                allow_redirects=False,
            ) as http_response:
                succeeded = send_state.may_be_billed = 200 <= http_response.status < 300
                framing = protocol.framing
                # aiohttp's `content_type` needs the email package's parser, which is slow to import.
                media_type = http_response.headers.get("content-type", "").partition(";")[0].strip().lower()
                if not succeeded or (framing and media_type != framing.content_type):
                    framing = None
                is_streamed = succeeded and (bool(framing) or media_type == "text/event-stream")
                line_tracer = LineTracer(tracer, redact) if is_streamed and tracer else None
                content = redact(
                    await _read_body(
                        http_response,
                        framing() if framing else None,
                        usage_meter,
                        stream_writer if is_streamed else None,
                        relay_buffer,
                        send_state,
                        line_tracer,
                    )
                )
        except (aiohttp.ClientError, OSError) as error:
            send_state.may_be_billed &= not isinstance(error, _CONNECTION_ERRORS)
            # Only a connector's message is free of the URL, whose query or proxy may contain a credential.
            detail = str(error) if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise ProviderError(Cause.OUTAGE, self._redactor.redact_error(detail)) from None
        finally:
            usage_meter.last_activity_times.pop(send_state, None)
        if not succeeded and (error_reply := _read_error_reply(request, http_response.status, content)):
            succeeded, content = True, to_json(error_reply)
        if not succeeded:
            provider_error = self._build_status_error(http_response.status, http_response.headers, content)
            if tracer:
                tracer.record_received(provider_error.detail.encode())
                tracer.interpret_frames("operator_only", "error_status")
            raise provider_error
        if tracer and not is_streamed:
            tracer.record_received(content)
        send_state.billed_usage = protocol.read_header_usage(http_response.headers)
        response = self._parse_response(request, content, send_state)
        if not stream_writer:
            response.stream = None
        elif response.stream:
            send_state.was_relayed = True
            await stream_writer.write((b"" if is_streamed else relay_buffer.add_chunk(content)) + relay_buffer.flush())
        else:
            try:
                content = protocol.write_stream(response.body)
            except MALFORMED_ERRORS as error:
                raise self._build_permanent_error(Cause.UNSUPPORTED_REPLY, repr(error)) from None
            send_state.was_relayed = True
            await stream_writer.write(content)
        return response

    def _parse_response(self, request: Request, content: bytes, send_state: SendState) -> Response:
        protocol = request.protocol
        try:
            stream = EventStream(protocol, parse_events(content, protocol)) if is_event_stream(content) else None
            body = protocol.assemble_stream(stream.events) if stream else parse_body(content)
            with suppress(*MALFORMED_ERRORS):
                billed_usage = protocol.read_usage(body)
                billed_usage.model = str(body.get("model") or "")
                # Zero tokens means that the server does not count them.
                if billed_usage.usage.input or billed_usage.usage.output:
                    send_state.billed_usage = billed_usage
            usage = send_state.billed_usage.usage if send_state.billed_usage else None
            return Response(200, body, protocol.read_reply(body), usage=usage, stream=stream)
        except InBandError as in_band:
            raise self._build_status_error(infer_http_status(in_band.error), {}, to_json(in_band.error)) from None
        except MissingReplyError as error:
            detail = f"the reply is not a whole {protocol.name} reply ({error})"
            raise ProviderError(Cause.OUTAGE, self._redactor.redact_error(detail)) from None
        except UnknownFinishReasonError as error:
            raise self._build_permanent_error(Cause.INCOMPLETE_REPLY, str(error)) from None
        except (*MALFORMED_ERRORS, RecursionError) as error:
            raise self._build_permanent_error(Cause.UNSUPPORTED_REPLY, repr(error)) from None

    def _build_permanent_error(self, cause: Cause, detail: str) -> ProviderError:
        provider_error = ProviderError(cause, self._redactor.redact_error(detail))
        provider_error.is_retryable = False  # The reply was billed, and a retry would probably end in the same way.
        return provider_error

    def _build_status_error(self, status: int, headers: Mapping[str, str], content: bytes) -> ProviderError:
        return build_status_error(status, headers, self._redactor.redact_error(content.decode(errors="replace")))


def build_payload(route: Route, protocol: Protocol, body: Json) -> bytes:
    """Serialize the request `body` of `protocol` as the provider of `route` expects it."""
    if route.provider in PROVIDERS and (fields := PROVIDERS[route.provider].unsupported_fields):
        body = {key: value for key, value in body.items() if key not in fields}
    return to_json(protocol.write_body(body))


def _read_error_reply(request: Request, status: int, content: bytes) -> Json | None:
    try:
        error = parse_body(content)
    except (*MALFORMED_ERRORS, RecursionError):
        error = {}
    return request.protocol.read_error_reply(status, error, request.body)


def _build_upstream_request(route: Route, request: Request, payload: bytes) -> UpstreamRequest:
    protocol = request.protocol
    match = request.target.match if request.target else protocol.build_route_match(request.body)
    if route.is_agent_url and match:
        url = route.base_url + match.path
    else:
        url = protocol.build_upstream_url(route.base_url, route.provider, match)
    parameters = route.query.split("&") if route.query else []
    # The candidate's parameter replaces the agent's, and only Azure has API versions.
    overridden_names = {parameter.partition("=")[0] for parameter in parameters} | {""}
    if route.provider != "azure":
        overridden_names.add("api-version")
    parameters += (item for item in request.query.split("&") if item.partition("=")[0] not in overridden_names)
    method = protocol.get_method(request.body)
    return UpstreamRequest(
        method,
        f"{url}?{'&'.join(parameters)}" if parameters else url,
        protocol.merge_headers(request.headers, route.headers),
        payload if method == "POST" else b"",
    )


def _decode_chunk(framing: Framing, chunk: bytes) -> bytes:
    """Return the events that `chunk` completes, as server-sent events."""
    try:
        payloads = framing.decode_chunk(chunk)
    except ValueError:
        raise ProviderError(Cause.OUTAGE, f"the reply is not valid {framing.content_type}") from None
    return b"".join(b"data: %s\n\n" % b" ".join(payload.splitlines()) for payload in payloads)


async def _read_body(
    http_response: aiohttp.ClientResponse,
    framing: Framing | None,
    usage_meter: UsageMeter,
    stream_writer: StreamWriter | None,
    relay_buffer: SseRelayBuffer,
    send_state: SendState,
    line_tracer: LineTracer | None,
) -> bytes:
    chunks, byte_count = [], 0
    while chunk := await http_response.content.readany():
        byte_count += len(chunk)
        if framing:
            chunk = _decode_chunk(framing, chunk)
        chunks.append(chunk)
        if line_tracer:
            line_tracer.add_chunk(chunk)
        is_progress = chunk.strip() and not chunk.startswith((b":", b"event: ping"))
        if is_progress and send_state in usage_meter.last_activity_times:
            usage_meter.last_activity_times[send_state] = time.monotonic()
        if byte_count > MAX_REPLY_BYTES:
            provider_error = ProviderError(Cause.OUTAGE, f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
            provider_error.is_retryable = False
            raise provider_error
        if stream_writer and (events := relay_buffer.add_chunk(chunk)):
            send_state.was_relayed = True
            await stream_writer.write(events)
        if http_response.content.at_eof():
            break
        if relay_buffer.has_ended:
            with suppress(TimeoutError, aiohttp.ClientError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    await http_response.content.wait_eof()
            break
    if framing and not relay_buffer.has_ended and (chunk := _decode_chunk(framing, b"")):
        chunks.append(chunk)
        if line_tracer:
            line_tracer.add_chunk(chunk)
        if stream_writer and (events := relay_buffer.add_chunk(chunk)):
            send_state.was_relayed = True
            await stream_writer.write(events)
    if line_tracer:
        line_tracer.flush()
    return relay_buffer.remove_trailing_data(b"".join(chunks))


def _resolve_encoded_url(text: str) -> tuple[URL, str | None]:
    """A path keeps its percent-encoding, which a signature covers and a model's ARN needs."""
    url = URL(text)
    if "%" in (path := urlsplit(text).path):
        url = url.with_path(path, encoded=True, keep_query=True)
    return url, get_proxy(url)


def resolve_url_and_proxy(base_url: str, path: str, query: str) -> tuple[URL, str | None]:
    """Return the URL for `base_url`, `path` and `query`, and its proxy if there is one."""
    url = URL(f"{base_url}{path}?{query}" if query else base_url + path)
    return url, get_proxy(url)
