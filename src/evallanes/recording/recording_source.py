"""The reply source that records the calls to a provider or a script."""

import asyncio
from dataclasses import replace
from functools import cache
from urllib.parse import urlsplit

from evallanes.gateway.http_types import HttpForwarder, HttpRequest, HttpResponseWriter
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.types import (
    ExtensionHandler,
    ReplySource,
    Request,
    Response,
    StreamWriter,
    TrialError,
    UsageMeter,
)
from evallanes.recording.context import FunctionSource, RecordingContext, build_function_request, raise_if_unrecordable
from evallanes.recording.recorded_stream import redact_reply
from evallanes.recording.redaction import RecordingRedactor
from evallanes.recording.repeated_history import HistoryPrefixes
from evallanes.recording.types import (
    FUNCTION_PROTOCOL,
    HTTP_PROTOCOL,
    TOOL_PROTOCOLS,
    RecordedCall,
    Recording,
    map_strings,
)
from evallanes.recording.volatile import VOLATILE, is_current
from evallanes.results.causes import Cause
lazy from evallanes.recording.http.capture import HttpCapture, encode_request


class RecordingSource(FunctionSource):
    """Passes calls to `source`, and records them. If `source` is a script, only tool calls are recorded."""

    is_online = True

    def __init__(self, context: RecordingContext, source: ReplySource) -> None:
        super().__init__(context)
        self.name = source.name
        self.records_model_calls = source.name == "live"
        self.http_hosts: set[str] = set()
        self.connections: set[tuple[str, int]] = set()
        """The host and port of each TCP connection that a replay will block."""
        self._source = source
        self._http_capture: HttpCapture | None = None
        self._reused_call_ids: set[int] = set()
        """The `id` of each call whose reply and stream came from a recording, and are already in stored form."""
        self._calls: list[RecordedCall] = []
        """In the order in which they began."""
        self._failed_calls: list[RecordedCall] = []
        self._running_functions: dict[int, RecordedCall] = {}
        self._function_count = 0
        self._redacted_secrets: set[str] = set()
        """The secrets that the last `build_recording` call redacted."""

    @property
    def is_complete(self) -> bool:
        """False if a replay would reach a call that has no outcome."""
        return not (self._failed_calls or self._running_functions or self.tool_error)

    @property
    def is_empty(self) -> bool:
        """Whether no call has been recorded."""
        return not self._calls

    @property
    def has_only_tool_calls(self) -> bool:
        """Whether no model call has been recorded."""
        return all(call.protocol in TOOL_PROTOCOLS for call in self._calls)

    def list_secrets(self) -> set[str]:
        return self._redacted_secrets

    def set_sandbox_directories(self, workspace: str, home: str, tmp: str) -> None:
        super().set_sandbox_directories(workspace, home, tmp)
        self._source.set_sandbox_directories(workspace, home, tmp)

    def get_extension_handlers(self) -> dict[str, ExtensionHandler]:
        return {
            "function": self._build_handler(self._begin_function),
            "function-ended": self._build_handler(self._end_function),
        }

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        if self.tool_error:
            raise self.tool_error
        if not self.records_model_calls:
            return await self._source.serve(request, usage_meter, stream_writer)
        call = RecordedCall(
            request.protocol.name, request.protocol.normalize_request(request.body), optional=request.is_side_call
        )
        enclosing_functions = set(self._running_functions)
        self._calls.append(call)
        try:
            response = await self._send_request(call, request, usage_meter, stream_writer)
        except asyncio.CancelledError:
            call.optional = True
            if request.is_side_call:
                self._discard_call(call)
            raise
        except TrialError as error:
            if error.cause is Cause.REQUEST_REJECTED:
                call.rejected = error.detail
            else:
                self._discard_call(call)
                if not (request.is_side_call and request.protocol.is_conversational):
                    self._failed_calls.append(call)
            raise
        call.reply, call.cost = response.body, response.cost
        call.stream = response.stream.events if response.stream else call.stream
        # A replay does not run a recorded function, so it does not make the calls inside one.
        call.optional |= not enclosing_functions.isdisjoint(self._running_functions)
        self._failed_calls = [other for other in self._failed_calls if other.request != call.request]
        return response

    async def serve_http(self, request: HttpRequest, writer: HttpResponseWriter, forward: HttpForwarder) -> None:
        if self.tool_error:
            raise self.tool_error
        # A replay does not run a recorded function, so it may not send this request.
        call = RecordedCall(HTTP_PROTOCOL, encode_request(request), optional=bool(self._running_functions))
        self._calls.append(call)
        self.http_hosts.add(urlsplit(request.url).hostname or "")
        self._http_capture = self._http_capture or HttpCapture()
        await self._http_capture.forward_request(request, call, writer, forward)

    def admit_connection(self, host: str, port: int) -> None:
        if not self._running_functions:
            self.connections.add((host, port))

    def close(self, error: TrialError | None) -> TrialError | None:
        return super().close(self._source.close(error))

    def discard_last_call(self) -> None:
        """Remove the most recent call."""
        self._calls.pop()

    def copy_model_calls(self) -> Recording:
        """Return the model calls so far without redaction, for reuse within this process."""
        calls = [replace(call, stream=None) for call in self._calls if call.protocol not in TOOL_PROTOCOLS]
        return Recording(
            self.context.setup, self.context.clock, redaction=self.context.masks.redaction_digest, calls=calls
        )

    def build_recording(self, secret_redactor: SecretRedactor, answers: list[str] | None = None) -> Recording:
        """Return the calls so far and `answers`, redacted with `secret_redactor`. Raises `TrialError`."""
        if self._http_capture:
            self._http_capture.set_replies()
        context = self.context
        prefixes = HistoryPrefixes(self._calls)
        answers_call = RecordedCall("", {"answers": answers})
        redactor = RecordingRedactor(context, secret_redactor, [*prefixes.trimmed_calls, answers_call])

        replace_paths = cache(context.directories.replace_paths)

        def clean_text(text: str) -> str:
            return replace_paths(redactor.redact_value(text))

        calls = []
        for call, trimmed_call in zip(self._calls, prefixes.trimmed_calls, strict=True):
            is_tool = call.protocol in TOOL_PROTOCOLS
            parts = [trimmed_call.request, call.rejected, call.reply if is_tool else None]
            request, rejected, reply = map_strings(redactor.redact_value(parts, protocol=call.protocol), replace_paths)
            if is_tool:
                stream = None
            elif id(call) in self._reused_call_ids:
                reply, stream = map_strings([call.reply, call.stream], clean_text)
            else:
                reply, stream = redact_reply(call, clean_text)
            calls.append(replace(call, request=request, reply=reply, rejected=rejected, stream=stream))
        prefixes.restore_prefixes(calls)
        recording = Recording(
            redactor.redact_value(context.setup), calls=calls, answers=map_strings(answers, clean_text)
        )
        recording.folders = sorted(context.directories.used_names)
        self._redacted_secrets = redactor.redacted_secrets
        recording.is_declared_repeat = context.is_declared_repeat
        recording.redaction = context.masks.redaction_digest
        if not context.masks.is_exact:
            recording.clock = context.clock
            dates = [
                value
                for value in context.get_scenario_literals()
                if (match := VOLATILE.fullmatch(value)) and match["date"]
            ]
            recording.given_dates = redactor.redact_value(
                sorted(date for date in dates if is_current("date", date, context.clock))
            )
        return recording

    async def _send_request(
        self, call: RecordedCall, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        return await self._source.serve(request, usage_meter, stream_writer)

    def _begin_function(self, body: Json) -> Json:
        call = RecordedCall(FUNCTION_PROTOCOL, build_function_request(body))
        self._calls.append(call)
        self._function_count += 1
        self._running_functions[self._function_count] = call
        return {"record": self._function_count}

    def _end_function(self, body: Json) -> Json:
        if isinstance(number := body.get("record"), int) and (call := self._running_functions.pop(number, None)):
            raise_if_unrecordable(call.request["name"], body)
            call.reply = dict(outcome) if isinstance(outcome := body.get("outcome"), dict) else {}
        return {}

    def _discard_call(self, call: RecordedCall) -> None:
        self._reused_call_ids.discard(id(call))
        self._calls = [other for other in self._calls if other is not call]
