"""The faults that simulate a failing model provider."""

import asyncio
from abc import ABC, abstractmethod

from pydantic_core import to_json

from evallanes.agents.base import Assignment
from evallanes.faults.base import Fault, FaultTarget
from evallanes.faults.helpers import hide_calls_from_steps, require_capabilities
from evallanes.gateway.protocols.types import Json, Reply
from evallanes.gateway.types import MalformedResponse, ReplySource, Request, Response, StreamWriter, UsageMeter

_PARTIAL_REPLY_TEXT = "One moment, while I look into what"
_INVALID_BODIES = (b'{"id": "reply", "content": [{"text": ', b"<html><body>Bad gateway</body></html>", b"{'id': None}")
_DEFAULT_STALL_SECONDS = 10
# The built-in agent leaves a call's timeout to the gateway, so a longer stall would test nothing more.
_IN_PROCESS_STALL_SECONDS = 0.1


class ProviderFault(Fault, ABC):
    """Replaces the provider's response to some of the agent's calls. Those calls consume no script step."""

    def __init__(self, target: FaultTarget) -> None:
        super().__init__(target)
        require_capabilities(target)
        self.injection_count = 0
        self._call_count = 0
        self._unanswered_request: Json | None = None

    @abstractmethod
    async def spoil(self, request: Request) -> Response:
        """Return the faulty response to `request`."""

    def has_injections_left(self) -> bool:
        """Return whether the fault may be injected again."""
        return self.injection_count < self.target.settings.fault_times

    def install_hooks(self, assignment: Assignment) -> None:
        hide_calls_from_steps(assignment, self._intercepts_next_call)

    def _intercepts_next_call(self) -> bool:
        return self._call_count + 1 >= self.target.settings.fault_at_call and self.has_injections_left()

    async def serve(
        self, source: ReplySource, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        is_intercepted = self._intercepts_next_call()
        self._call_count += 1
        if is_intercepted:
            self.has_fired = True
            self.injection_count += 1
            self._unanswered_request = self._unanswered_request or request.protocol.normalize_request(request.body)
            return await self.spoil(request)
        response = await source.serve(request, usage_meter, stream_writer)
        self._unanswered_request = None
        return response

    def is_cause_of_mismatch(self, request: Request) -> bool:
        """An identical retry, or any call after a recorded reply, would have mismatched without the fault too."""
        return (
            self._unanswered_request is not None
            and request.protocol.normalize_request(request.body) != self._unanswered_request
        )

    def passing_error(self, status: int, body: Json) -> Response:
        """Return a transient error with `status` and `body`, and a short delay in both headers that SDKs read."""
        headers = {"retry-after": "1", "retry-after-ms": str(self.target.random.randint(20, 100))}
        return Response(status, body, headers=headers)


def build_malformed_response(request: Request, content: bytes, *, is_truncated: bool) -> MalformedResponse:
    """Return a 200 response to `request` with the raw `content`. `is_truncated` drops the connection after it."""
    content_type = "text/event-stream" if request.body.get("stream") else "application/json"
    return MalformedResponse(
        200, {}, headers={"content-type": content_type}, content=content, is_truncated=is_truncated
    )


def build_partial_reply(request: Request) -> bytes:
    """Return a dummy reply to `request`, as JSON or as a stream, truncated just after its text."""
    protocol = request.protocol
    body = protocol.write_reply(Reply(_PARTIAL_REPLY_TEXT, []), request.model)
    terminator = b"\n\n" if request.body.get("stream") else b'"'
    content = protocol.write_stream(body) if request.body.get("stream") else to_json(body)
    return content[: content.index(terminator, content.index(_PARTIAL_REPLY_TEXT.encode())) + len(terminator)]


class MalformedReply(ProviderFault):
    """Responds with a body that is not valid JSON."""

    async def spoil(self, request: Request) -> Response:
        content = self.target.random.choice(_INVALID_BODIES)
        if request.body.get("stream"):
            content = b"data: %s\n\n" % content
            # A client skips a stream's events unless it knows their name.
            if event_type := request.protocol.first_event_type:
                content = f"event: {event_type}\n".encode() + content
        return build_malformed_response(request, content, is_truncated=False)


class Stall(ProviderFault):
    """Sends nothing for a while, then drops the connection."""

    async def spoil(self, request: Request) -> Response:
        default_seconds = _DEFAULT_STALL_SECONDS if self.target.agent.calls_over_http else _IN_PROCESS_STALL_SECONDS
        await asyncio.sleep(self.target.settings.stall_seconds or default_seconds)
        return build_malformed_response(request, b"", is_truncated=True)


class ServerError(ProviderFault):
    """Responds with a 5xx status."""

    async def spoil(self, request: Request) -> Response:
        status, code = self.target.random.choice(request.protocol.server_errors)
        return self.passing_error(status, request.protocol.write_error(code, "The server had an error."))


class RateLimit(ProviderFault):
    """Responds with status 429."""

    async def spoil(self, request: Request) -> Response:
        protocol = request.protocol
        return self.passing_error(429, protocol.write_error(protocol.rate_limit_code, "Rate limit reached."))


class CutStream(ProviderFault):
    """Drops the connection in the middle of a reply."""

    async def spoil(self, request: Request) -> Response:
        return build_malformed_response(request, build_partial_reply(request), is_truncated=True)
