"""Serves one model call over HTTP, in the framing and error format of its protocol."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace
from pydantic_core import to_json
lazy from aiohttp import web

from evallanes.gateway.call_matching import ModelCall, iter_routes
from evallanes.gateway.channel import Channel
from evallanes.gateway.error_responses import NO_RETRY_HEADERS
from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.framing import Framing
from evallanes.gateway.protocols.registry import list_protocols
from evallanes.gateway.protocols.sse import split_payloads
from evallanes.gateway.types import MalformedResponse, Response
from evallanes.gateway.unsupported_routes import UnsupportedRouteError

_PROTOCOLS = list_protocols()


async def serve_model_call(http_request: web.BaseRequest, call: ModelCall, channel: Channel) -> web.StreamResponse:
    """Answer `call`, which `http_request` carries, through `channel`."""
    if call.protocol is None:
        return _reject_route(http_request, channel)
    if (request := call.request) is None:
        return build_error_response(http_request, 400, "invalid_request_error", "the body is not a JSON object")
    protocol = request.protocol
    assert request.target
    match = request.target.match
    if (local_body := protocol.build_local_response(match.path, await http_request.read())) is not None:
        return build_json_response(200, local_body)
    if not protocol.is_billed:
        request.body["model"] = channel.candidate_model
    stream_writer = None
    if request.body.get("stream") and protocol.is_conversational:
        framing = match.framing or protocol.framing
        stream_writer = _HttpStreamWriter(http_request, protocol, framing() if framing else None)
    response = await channel.call_model(request, stream_writer)
    if isinstance(response, MalformedResponse):
        return await (stream_writer.encode_fault(response) if stream_writer else response).send(http_request)
    if stream_writer and stream_writer.response.prepared:
        await stream_writer.end_stream(response)
        return stream_writer.response
    status, body, headers = protocol.build_http_response(response.status, response.body)
    return build_json_response(status, body, {**response.headers, **headers})


def _reject_route(http_request: web.BaseRequest, channel: Channel) -> web.Response:
    error = UnsupportedRouteError(http_request.method, http_request.path)
    channel.record_route_error(error, is_probe=error.is_probe)
    return build_error_response(http_request, 404, "not_found_error", f"the gateway does not serve {error.route}")


class _HttpStreamWriter:
    """Converts server-sent events to `framing`, if there is one."""

    def __init__(self, http_request: web.BaseRequest, protocol: Protocol, framing: Framing | None) -> None:
        self._http_request = http_request
        self._protocol = protocol
        self._framing = framing
        self._headers = {"content-type": framing.content_type if framing else "text/event-stream"}
        self.response = web.StreamResponse(headers=self._headers)

    async def write(self, chunk: bytes) -> None:
        await self._send(self._encode(chunk))

    async def end_stream(self, response: Response) -> None:
        """For an error, send its event and drop the connection: some agents treat any clean end as completion."""
        if response.status != 200:
            await self.write(self._protocol.write_error_event(response.status, response.body))
            if self._http_request.transport:
                self._http_request.transport.close()
        elif self._framing and (end := self._framing.encode_end()):
            await self._send(end)

    def encode_fault(self, fault: MalformedResponse) -> MalformedResponse:
        """Return `fault`, whose content is server-sent events, in this stream's framing."""
        return replace(fault, content=self._encode(fault.content), headers=self._headers)

    def _encode(self, events: bytes) -> bytes:
        if not self._framing:
            return events
        return b"".join(map(self._framing.encode_event, split_payloads(events)))

    async def _send(self, chunk: bytes) -> None:
        # If the agent has disconnected, the reply is still read to its end, which contains the usage.
        with suppress(ConnectionError):
            await self.response.prepare(self._http_request)
            await self.response.write(chunk)


def build_json_response(status: int, body: object, headers: Mapping[str, str] | None = None) -> web.Response:
    """Return a response with `status`, `headers` and `body` as JSON."""
    return web.Response(status=status, body=to_json(body), content_type="application/json", headers=headers)


def build_error_response(http_request: web.BaseRequest, status: int, code: str, message: str) -> web.Response:
    """Return the gateway's own error, in the format that the sender of `http_request` most probably reads."""
    headers = http_request.headers
    route = next(iter_routes(http_request.method, http_request.rel_url, headers), None)
    identified = (protocol for protocol in _PROTOCOLS if (protocol.identifying_header or "") in headers)
    protocol = route[0] if route else next(identified, _PROTOCOLS[0])
    _, body, error_headers = protocol.build_http_response(status, protocol.write_error(code, f"evallanes: {message}"))
    return build_json_response(status, body, NO_RETRY_HEADERS | error_headers)
