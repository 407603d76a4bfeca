"""Writes recorded HTTP responses to an agent."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from evallanes.gateway.content_coding import compress_body
from evallanes.gateway.http_types import Headers, HttpConnectionError, HttpResponseWriter
from evallanes.gateway.protocols.types import Json
from evallanes.recording.http.bodies import (
    decode_event,
    decode_response_body,
    get_header,
    get_progress_token,
    list_json_rpc_messages,
)
from evallanes.recording.http.headers import decode_response_headers
from evallanes.recording.types import HTTP_PROTOCOL, RecordedCall


@dataclass(slots=True)
class PreparedResponse:
    """A recorded response whose status, headers and body are decoded."""

    number: int
    """Of its request, among the recording's HTTP calls."""
    status: int
    """0 if the server sent no headers."""
    headers: Headers
    body: bytes
    events: list[Json]
    end: str | None


class HttpPlayer:
    """Replays the HTTP responses among one trial's `calls`."""

    def __init__(self, calls: Iterable[RecordedCall]) -> None:
        http_calls = (call for call in calls if call.protocol == HTTP_PROTOCOL)
        self._numbers = {id(call): number for number, call in enumerate(http_calls, 1)}
        self._arrivals: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._message_pairs: dict[int, list[tuple[Json, Json]]] = {}
        """By request number, each recorded JSON-RPC message with the one that was sent."""

    def prepare_response(self, call: RecordedCall, sent: Json, response: Json) -> PreparedResponse:
        """Decode `response`, the reply of `call`, for the request `sent`. Raises one of `MALFORMED_ERRORS`."""
        number = self._numbers[id(call)]
        self._message_pairs[number] = list(
            zip(list_json_rpc_messages(call.request), list_json_rpc_messages(sent), strict=False)
        )
        self._arrivals[number].set()
        headers, end = decode_response_headers(response.get("headers", {})), response.get("end")
        events = response.get("events", [])
        if "events" in response:
            list(map(decode_event, events))
            headers = [header for header in headers if header[0].lower() not in ("content-length", "content-encoding")]
        body = decode_response_body(self._update_ids(response, number), get_header(headers, "content-type"))
        body = compress_body(body, get_header(headers, "content-encoding").lower())
        if body:
            # Redaction changes the length. The body of an unfinished response must stay shorter than declared.
            declared_length = int(get_header(headers, "content-length") or 0)
            length = str(max(declared_length, len(body) + 1) if end else len(body))
            headers = [(name, length if name.lower() == "content-length" else value) for name, value in headers]
        return PreparedResponse(
            number, int(response["status"] if headers or not end else 0), headers, body, events, end
        )

    async def write_response(self, response: PreparedResponse, writer: HttpResponseWriter) -> None:
        """Write `response` to `writer`, and end it as it ended in the recording."""
        if response.status:
            await writer.start(response.status, response.headers)
        if response.body:
            await writer.write(response.body)
        for event in response.events:
            numbers = [response.number]
            if trigger_number := event.get("after_request"):
                await self._arrivals[trigger_number].wait()
                numbers.append(trigger_number)
            await writer.write(decode_event(self._update_ids(event, *numbers)).encode())
        if response.end == "open":  # The agent closes the connection, or its own timeout expires.
            await asyncio.Event().wait()
        if response.end:
            raise HttpConnectionError("the connection failed when the trial was recorded")

    def _update_ids(self, recorded: Json, *request_numbers: int) -> Json:
        """Return `recorded` with the JSON-RPC ids and MCP progress tokens that the agent sent in those requests."""
        pairs = [pair for number in request_numbers for pair in self._message_pairs[number] if "method" in pair[0]]
        if not (pairs and (messages := list_json_rpc_messages(recorded))):
            return recorded
        messages = [_update_message(message, pairs) for message in messages]
        return recorded | {"json": messages if isinstance(recorded["json"], list) else messages[0]}


def _update_message(message: Json, pairs: list[tuple[Json, Json]]) -> Json:
    for old, new in pairs:
        if "method" not in message and "id" in old and message.get("id") == old["id"]:
            return message | {"id": new.get("id")}
        token = get_progress_token(old)
        is_progress = message.get("method") == "notifications/progress"
        if is_progress and token is not None and get_progress_token(message) == token:
            return message | {"params": message["params"] | {"progressToken": get_progress_token(new)}}
    return message
