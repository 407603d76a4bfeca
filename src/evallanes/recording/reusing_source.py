"""The live reply source that reuses stored replies."""

import asyncio
import time
from collections.abc import Callable
from functools import cached_property

from pydantic_core import to_json

from evallanes.common.json_codec import decode_json
from evallanes.gateway.call_tracer import TracingStreamWriter
from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.types import EventStream, ReplySource, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.recording.reuse import ReplyCache, compute_request_digest, parse_body, restore_response
from evallanes.store.replies import StoredReply
lazy from evallanes.recording.context import RecordingContext
lazy from evallanes.recording.recorded_stream import replay_stream
lazy from evallanes.recording.reuse_matching import StoredReplyMatcher


class ReusingSource(ReplySource):
    """Stores each live reply in `cache`, and serves a request that has a stored reply without sending it again."""

    name = "live"

    def __init__(
        self,
        cache: ReplyCache,
        open_live: Callable[[], ReplySource],
        get_context: Callable[[], RecordingContext] | None,
    ) -> None:
        """`get_context` is for an agent that may put the time, a UUID or a temporary path into its requests.

        Raises `TrialError` as `open_live` does, unless stored replies may make the provider unnecessary.
        """
        self._cache = cache
        self._open_live = open_live
        self._get_context = get_context
        self._live = None if cache.has_earlier_replies else open_live()
        self._sandbox_directories: tuple[str, str, str] | None = None

    def set_sandbox_directories(self, workspace: str, home: str, tmp: str) -> None:
        self._sandbox_directories = workspace, home, tmp

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        request_json = to_json(request.body)
        if self._get_context:
            request_json = self._cache.redactor.redact_bytes(request_json)
        request_digest = compute_request_digest(request.protocol.name, request_json)
        if self._cache.has_earlier_replies and (
            match := self._find_reply(request.protocol, request_digest, request_json)
        ):
            return await self._serve_stored(*match, request, usage_meter, stream_writer)
        self._live = self._live or self._open_live()
        started = time.monotonic() - usage_meter.get_excluded_seconds()
        response = await self._live.serve(request, usage_meter, stream_writer)
        seconds = time.monotonic() - usage_meter.get_excluded_seconds() - started
        reply = StoredReply(request_digest, response.to_bytes(), response.usage, response.cost, seconds)
        if self._get_context:
            reply.request, reply.sandbox_directories = request_json, self._sandbox_directories
        if response.stream:
            reply.events = to_json(response.stream.events)
        self._cache.add_reply(reply)
        return response

    def close(self, error: TrialError | None) -> TrialError | None:
        return self._live.close(error) if self._live else error

    def _find_reply(
        self, protocol: Protocol, request_digest: bytes, request_json: bytes
    ) -> tuple[StoredReply, Json] | None:
        if self._get_context:
            return self._matcher.take_reply(protocol, request_digest, request_json)
        stored = self._cache.take_reply(request_digest)
        return (stored, parse_body(stored)) if stored else None

    @cached_property
    def _matcher(self) -> StoredReplyMatcher:
        assert self._get_context
        return StoredReplyMatcher(self._cache, self._get_context(), self._sandbox_directories)

    async def _serve_stored(
        self,
        stored: StoredReply,
        body: Json,
        request: Request,
        usage_meter: UsageMeter,
        stream_writer: StreamWriter | None,
    ) -> Response:
        if request.tracer:
            request.tracer.record_sent(to_json(request.body), "local")
            stream_writer = stream_writer and TracingStreamWriter(request.tracer, stream_writer)
        # A real wait keeps timeouts, latency limits and the order of concurrent calls as they were.
        await asyncio.sleep(stored.seconds)
        response = restore_response(stored, body, request, usage_meter)
        # The stored events are stale once a path or an id in the body has been updated.
        if stream_writer and stored.events and body == parse_body(stored):
            response.stream = EventStream(request.protocol, decode_json(stored.events, allow_inf_nan=True))
            await stream_writer.write(replay_stream(request.protocol, response.stream.events, body, request.body))
        elif stream_writer:
            await stream_writer.write(request.protocol.write_stream(body))
        return response
