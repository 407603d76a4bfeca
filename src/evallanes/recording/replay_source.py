"""The reply source that replays a recording. Nothing here can reach a provider or call a user's function."""

import asyncio
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from evallanes.gateway.http_types import HostError, HttpForwarder, HttpRequest, HttpResponseWriter, build_blocked_error
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, InBandError, Json
from evallanes.gateway.types import (
    ExtensionHandler,
    ReplySource,
    Request,
    Response,
    StreamWriter,
    TrialError,
    UsageMeter,
)
from evallanes.recording.context import FunctionSource, RecordingContext, build_function_request
from evallanes.recording.staleness import build_omission_error, build_stale_error, check_setup
from evallanes.recording.types import (
    FUNCTION_PROTOCOL,
    HTTP_PROTOCOL,
    RecordedCall,
    Recording,
    list_answers,
    map_strings,
)
from evallanes.results.causes import Cause
from evallanes.results.events import Observation
from evallanes.results.trial import RecordingMismatch
lazy from evallanes.pyworker.runtime.interception.state import is_loopback
lazy from evallanes.recording.http.capture import encode_request, get_background_status, is_safe_to_repeat
lazy from evallanes.recording.http.matching import HttpMatcher
lazy from evallanes.recording.http.oauth import build_token_response, mark_token_requests_optional
lazy from evallanes.recording.http.replay import HttpPlayer, PreparedResponse
lazy from evallanes.recording.matching import RequestMatcher
lazy from evallanes.recording.mismatch import diagnose_http_mismatch, diagnose_mismatch
lazy from evallanes.recording.recorded_stream import replay_stream


class ReplaySource(FunctionSource):
    """Answers each request with the recorded call that matches it."""

    def __init__(
        self, context: RecordingContext, script: ReplySource | None, recording: Recording | None = None
    ) -> None:
        """If `script` is given, only tool calls are replayed. `recording` is used instead of the context's file.

        Raises `TrialError` if the recording is unusable.
        """
        super().__init__(context)
        self.name = script.name if script else "recorded"
        self.suggested_patterns: list[str] = []
        self.has_served_tool = False
        """Whether the result of a function or an HTTP request has been replayed."""
        self.allows_safe_repeats = False
        """Whether an HTTP request without side effects may be sent more often than it was recorded."""
        self._script = script
        self._recording = recording or context.recording_store.read_recording(context.path)
        self._pending_calls = list(self._recording.calls) if self._recording else []
        self.has_recording = self._recording is not None
        self._are_paths_restored = not (self._recording and self._recording.folders)
        self._exact_replies: list[Json | None] = []
        self._has_compared = self._has_missed = False
        self._request_count = self._function_call_count = self._http_request_count = 0
        if self._recording:
            check_setup(context, self._recording, self._is_equivalent)

    @property
    def is_reusable(self) -> bool:
        """Whether `is_reproduced` can be true, so that the trial may run in a process that has served others."""
        return bool(not self._script and self._recording and self._recording.answers)

    def is_reproduced(self, observation: Observation) -> bool:
        """Return whether the agent sent exactly the recorded requests, and `observation` has the recorded answers."""
        if not (self._recording and self.is_reusable) or self._has_missed or self.tool_error:
            return False
        if any(not call.optional or (call.reply and call.protocol != HTTP_PROTOCOL) for call in self._pending_calls):
            return False
        return self.match_answers(list_answers(observation.strip_reasoning().events))

    def match_answers(self, answers: list[str]) -> bool:
        """Return whether the recording has `answers`, apart from the values that may differ."""
        assert self._recording
        recorded = map_strings(self._recording.answers or [], self.context.directories.restore_paths)
        return recorded == answers or self._matcher.match_request(recorded, answers)

    def list_secrets(self) -> set[str]:
        return self._matcher.secrets if self._has_compared else set()

    def get_extension_handlers(self) -> dict[str, ExtensionHandler]:
        return {
            "function": self._build_handler(self.replay_function),
            "function-stale": self._build_handler(self.reject_function_result),
        }

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        if self.tool_error:
            raise self.tool_error
        if self._script:
            return await self._script.serve(request, usage_meter, stream_writer)
        protocol = request.protocol
        # Some clients list the models only when their cache is empty.
        if not protocol.is_billed and request.body.get("path") == "/models":
            if (call := self.find_model_call(request)) is None:
                return Response(200, body := protocol.write_side_reply(request.body), protocol.read_reply(body))
            return await self.serve_call(call, request, usage_meter, stream_writer)
        return await self.serve_call(self.take_model_call(request), request, usage_meter, stream_writer)

    def find_model_call(self, request: Request) -> RecordedCall | None:
        """Remove and return the recorded call that matches `request`, if any."""
        return self._take_call(request.protocol.name, request.protocol.normalize_request(request.body))

    def take_model_call(self, request: Request) -> RecordedCall:
        """Like `find_model_call`, but raise a `TrialError` that explains a miss."""
        self._request_count += 1
        if call := self.find_model_call(request):
            return call
        protocol, self._has_missed = request.protocol, True
        find_call = self._recording and protocol.name.endswith("embeddings") and self.context.find_embedding_call
        if find_call and (call := find_call(protocol.name, protocol.normalize_request(request.body))):
            return call
        has_changed = any(call.optional and call.protocol == protocol.name for call in self._pending_calls)
        # The recorded trial may have ended before a side call, such as for a title, was answered.
        if request.is_side_call and protocol.is_conversational and self._recording and not has_changed:
            raise TrialError(Cause.REQUEST_REJECTED, "this side call was not recorded")
        raise self._build_miss_error(protocol.name, protocol.normalize_request(request.body), self._request_count)

    async def serve_call(
        self, call: RecordedCall, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        """Answer `request` with the outcome of the recorded `call`."""
        if call.rejected is not None:
            raise TrialError(Cause.REQUEST_REJECTED, call.rejected)
        if call.reply is None:
            await asyncio.Event().wait()
        body = self._get_reply(call)
        try:
            reply, stream = request.protocol.read_reply(body), stream_writer and self._write_stream(request, call, body)
        except (*MALFORMED_ERRORS, InBandError):
            raise self._build_corruption_error() from None
        self._record_usage(request, body, call, usage_meter)
        if stream_writer and stream:
            await stream_writer.write(stream)
        return Response(200, body, reply, call.cost)

    def update_reply(self, reply: Any) -> Any:
        """Return the recorded `reply` with the current form of each value that has changed in a request."""
        return self._matcher.update_reply(reply) if self._has_compared else reply

    def replay_function(self, body: Json) -> Json:
        """Return the recorded outcome of the function call in `body`. Raises `TrialError` on a miss."""
        sent = build_function_request(body)
        self._function_call_count += 1
        if (call := self._take_call(FUNCTION_PROTOCOL, sent)) is None:
            raise self._build_miss_error(FUNCTION_PROTOCOL, sent, self._function_call_count)
        self.has_served_tool = True
        return {"outcome": self._get_reply(call)}

    def reject_function_result(self, body: Json) -> Json:
        """Raise the `TrialError` for a replayed result that no longer fits the agent's classes."""
        detail = f"the recorded result of {body.get('name')} cannot be restored: {body.get('reason')}"
        raise build_stale_error(RecordingMismatch(self._function_call_count, "function call"), detail)

    async def serve_http(self, request: HttpRequest, writer: HttpResponseWriter, forward: HttpForwarder) -> None:
        if self.tool_error:
            raise self.tool_error
        try:
            response = self.take_http_response(request)
        except TrialError as error:
            self.tool_error = error
            raise
        await self.write_http_response(response, writer)

    def take_http_response(self, request: HttpRequest) -> PreparedResponse:
        """Return the recorded response to `request`. Raises `TrialError` on a miss."""
        sent, host = encode_request(request), urlsplit(request.url).hostname or ""
        self._http_request_count += 1
        if not self._recording:
            name = self.context.recording_store.get_display_name(self.context.path)
            raise HostError(Cause.RECORDING_MISSING, f"there is no {name}, for the request to {host}", host)
        self._restore_paths()
        calls = [call for call in self._pending_calls if call.protocol == HTTP_PROTOCOL]
        try:
            call = self._http_matcher.find_call(calls, sent)
            if not call and self.allows_safe_repeats and is_safe_to_repeat(sent):
                all_calls = [call for call in reversed(self._recording.calls) if call.protocol == HTTP_PROTOCOL]
                call = self._http_matcher.find_call(all_calls, sent)
            if call:
                self._pending_calls = [other for other in self._pending_calls if other is not call]
                self.has_served_tool = True
                mark_token_requests_optional(self._pending_calls, sent)
                return self._http_player.prepare_response(call, sent, self._get_reply(call))
            if token_response := build_token_response(self._recording.calls, sent):
                self.has_served_tool = True
                return token_response
            if status := get_background_status(request, sent):
                return PreparedResponse(0, status, [("content-length", "0")], b"", [], None)
            detail, self.suggested_patterns = diagnose_http_mismatch(self._matcher, calls, sent)
        except MALFORMED_ERRORS:
            raise self._build_corruption_error() from None
        raise HostError(
            Cause.RECORDING_STALE, detail, host, RecordingMismatch(self._http_request_count, "HTTP request")
        )

    async def write_http_response(self, response: PreparedResponse, writer: HttpResponseWriter) -> None:
        """Write `response` to `writer`. Raises `HttpConnectionError` if the recorded connection failed."""
        await self._http_player.write_response(response, writer)

    def has_recorded_loopback_port(self, port: int) -> bool:
        calls = self._recording.calls if self._recording else []
        with suppress(*MALFORMED_ERRORS):
            urls = (urlsplit(call.request["url"]) for call in calls if call.protocol == HTTP_PROTOCOL)
            return any(
                is_loopback(url.hostname or "") and (url.port or (443 if url.scheme == "https" else 80)) == port
                for url in urls
            )
        return False

    def admit_connection(self, host: str, port: int) -> None:
        self.tool_error = self.tool_error or build_blocked_error(host, port)
        raise self.tool_error

    def close(self, error: TrialError | None) -> TrialError | None:
        return super().close(error or self.find_omission())

    def find_omission(self) -> TrialError | None:
        """Return an error if the agent has not made every call that the recording requires."""
        counts = self._request_count, self._function_call_count, self._http_request_count
        return build_omission_error([call for call in self._pending_calls if not call.optional], *counts)

    def _restore_paths(self) -> None:
        """Deferred, because a sandbox's directories are known only after the source is created."""
        if not self._are_paths_restored:
            self._are_paths_restored = True
            for call in self._pending_calls:
                parts = [call.request, call.reply, call.stream]
                call.request, call.reply, call.stream = map_strings(parts, self.context.directories.restore_paths)

    def _take_call(self, protocol: str, sent: Json) -> RecordedCall | None:
        """Remove and return the earliest pending call that `sent` matches, so equal requests are served in order."""
        self._restore_paths()
        for is_match in (dict.__eq__, self._is_equivalent):
            for index, call in enumerate(self._pending_calls):
                if call.protocol == protocol and is_match(call.request, sent):
                    return self._pending_calls.pop(index)
        return None

    def _is_equivalent(self, recorded: Any, sent: Any) -> bool:
        return self._matcher.match_request(recorded, sent)

    @cached_property
    def _matcher(self) -> RequestMatcher:
        """Created for the first request that is not exactly as recorded, which most trials never send."""
        assert self._recording
        self._has_compared = True
        context = self.context
        matcher = RequestMatcher(
            context.masks, self._recording, context.clock, context.get_scenario_literals(), context.project_text
        )
        matcher.record_served_values(self._exact_replies)
        return matcher

    @cached_property
    def _http_matcher(self) -> HttpMatcher:
        return HttpMatcher(self._matcher)

    @cached_property
    def _http_player(self) -> HttpPlayer:
        assert self._recording
        return HttpPlayer(self._recording.calls)

    def _build_corruption_error(self) -> TrialError:
        name = self.context.recording_store.get_display_name(self.context.path)
        return TrialError(Cause.BAD_RECORDING, f"{name} is corrupted")

    def _write_stream(self, request: Request, call: RecordedCall, body: Json) -> bytes:
        if not call.stream:
            return request.protocol.write_stream(body)
        return replay_stream(request.protocol, self.update_reply(call.stream), body, request.body)

    def _get_reply(self, call: RecordedCall) -> Any:
        if self._has_compared:
            return self._matcher.update_reply(call.reply)
        self._exact_replies.append(call.reply)
        return call.reply

    def _build_miss_error(self, protocol: str, sent: Json, request_number: int) -> TrialError:
        is_function = protocol == FUNCTION_PROTOCOL
        if not self._recording:
            function_note = f", for the call to {sent['name']}" if is_function else ""
            return TrialError(
                Cause.RECORDING_MISSING,
                f"there is no {self.context.recording_store.get_display_name(self.context.path)}{function_note}",
            )
        similar_calls = [
            call
            for call in self._pending_calls
            if call.protocol != HTTP_PROTOCOL and (call.protocol == FUNCTION_PROTOCOL) == is_function
        ]
        similar_calls = [call for call in similar_calls if call.protocol == protocol] or [
            call for call in similar_calls if not call.optional
        ]
        if not similar_calls and is_function:
            return build_stale_error(
                RecordingMismatch(request_number, "function call"), f"this call to {sent['name']} was not recorded"
            )
        if not similar_calls:
            return build_stale_error(
                RecordingMismatch(request_number, "number of requests"), "the recording ends before this request"
            )
        mismatch, detail, self.suggested_patterns = diagnose_mismatch(
            self._matcher, similar_calls, protocol, sent, request_number
        )
        return build_stale_error(mismatch, detail)

    @staticmethod
    def _record_usage(request: Request, body: Json, call: RecordedCall, usage_meter: UsageMeter) -> None:
        usage_meter.replayed_cost += call.cost or 0
        usage_meter.is_replayed_cost_known &= call.cost is not None
        try:
            usage_meter.usage.add(request.protocol.read_usage(body).usage)
        except MALFORMED_ERRORS:
            return  # The provider reported none.
