"""The reply source that updates a recording in one run of the agent."""

from pydantic_core import to_json

from evallanes.gateway.call_tracer import TracingStreamWriter
from evallanes.gateway.http_types import HttpForwarder, HttpRequest, HttpResponseWriter
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.types import ExtensionHandler, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.recording.context import LazySource
from evallanes.recording.recording_source import RecordingSource
from evallanes.recording.replay_source import ReplaySource
from evallanes.recording.types import RecordedCall
from evallanes.results.causes import RECORDING_CAUSES


class RerecordingSource(RecordingSource):
    """Serves `replay` while requests match it, and goes live at the first difference.

    From then on tools run live, and only model replies are reused. A tool result that was replayed earlier may have
    expired tokens or ids, so in that case the attempt fails with `needs_restart` instead.
    """

    def __init__(self, replay: ReplaySource, source: LazySource, *, is_live: bool) -> None:
        """`source` is the live source or the script. With `is_live`, no tool result is replayed."""
        super().__init__(replay.context, source)
        self._open_source = source.open_source
        self.replay = replay
        self.is_live = is_live
        self.has_recording = not is_live
        self.needs_restart = False
        self.has_unused_calls = False
        """Whether the agent ended without making a recorded call, after requests that all matched."""
        self._has_live_reply = False

    def list_secrets(self) -> set[str]:
        return super().list_secrets() | self.replay.list_secrets()

    def get_extension_handlers(self) -> dict[str, ExtensionHandler]:
        return super().get_extension_handlers() | {"function-stale": self._build_handler(self._reject_function_result)}

    async def serve_http(self, request: HttpRequest, writer: HttpResponseWriter, forward: HttpForwarder) -> None:
        if not self.is_live and not self.tool_error:
            try:
                response = self.replay.take_http_response(request)
            except TrialError as error:
                self._handle_difference(error)
            else:
                return await self.replay.write_http_response(response, writer)
        return await super().serve_http(request, writer, forward)

    def close(self, error: TrialError | None) -> TrialError | None:
        error = super().close(error)
        if not (error or self.is_live) and (stale_error := self.replay.find_omission()):
            self.has_unused_calls, self.has_recording = True, False
            if self.replay.has_served_tool:  # The omitted call may have affected the replayed results.
                self.needs_restart, error = True, stale_error
        if self.name == "live" and not self._has_live_reply:
            self.name = "recorded"
        return error

    def update_results(self, secret_redactor: SecretRedactor, answers: list[str], outcome: str) -> bool:
        """Store `answers` and `outcome` in a recording whose calls are current. Return whether they had changed.

        An agent's code or a check can change them without changing a request. Raises `TrialError`.
        """
        context = self.context
        recording = context.recording_store.read_recording(context.path)
        if recording is None or not (recording.answers or recording.outcome):  # The first release stored neither.
            return False
        previous_results, recording.outcome = (recording.answers or [], recording.outcome), outcome
        if not self.replay.match_answers(answers):
            context.agent_secrets |= self.list_secrets()
            current = self.build_recording(secret_redactor, answers)
            recording.answers, recording.folders = current.answers, sorted({*recording.folders, *current.folders})
        if has_changed := previous_results != (recording.answers or [], outcome):
            context.recording_store.write_recording(context.path, recording)
        return has_changed

    async def _send_request(
        self, call: RecordedCall, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        if recorded := self._take_model_call(request):
            if request.tracer:
                request.tracer.record_sent(to_json(request.body), "local")
                stream_writer = stream_writer and TracingStreamWriter(request.tracer, stream_writer)
            call.stream = self.replay.update_reply(recorded.stream)
            self._reused_call_ids.add(id(call))
            return await self.replay.serve_call(recorded, request, usage_meter, stream_writer)
        self._has_live_reply = True
        return await super()._send_request(call, request, usage_meter, stream_writer)

    def _take_model_call(self, request: Request) -> RecordedCall | None:
        if self.is_live:
            call = self.replay.find_model_call(request)
            return call if call and call.reply else None
        try:
            return self.replay.take_model_call(request)
        except TrialError as error:
            self._handle_difference(error)
            return None

    def _begin_function(self, body: Json) -> Json:
        if not self.is_live:
            try:
                return self.replay.replay_function(body)
            except TrialError as error:
                self._handle_difference(error)
        return super()._begin_function(body)

    def _reject_function_result(self, body: Json) -> Json:
        self.needs_restart = True
        return self.replay.reject_function_result(body)

    def _handle_difference(self, error: TrialError) -> None:
        """Go live after the replay failed with `error`, or raise `TrialError` if this attempt cannot."""
        if error.cause not in RECORDING_CAUSES:
            raise error
        self.has_recording = False
        if self.replay.has_served_tool:
            self.needs_restart, self.tool_error = True, error
            raise error
        try:
            self._open_source()  # No tool may run if the trial cannot be paid for or saved.
        except TrialError as open_error:
            self.tool_error = open_error
            raise
        finally:
            self.is_live = True
