"""The calls that an agent makes while it is imported. They are paid for once in a run, and have their own file."""

from collections.abc import Callable
from contextlib import suppress

from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.script import ScriptedSource
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.recording.context import LazySource, RecordingContext
from evallanes.recording.matching import RequestMatcher
from evallanes.recording.recording_source import RecordingSource
from evallanes.recording.replay_source import ReplaySource
from evallanes.recording.rerecording_source import RerecordingSource
from evallanes.recording.types import HTTP_PROTOCOL, Recording
from evallanes.results.causes import Cause
lazy from evallanes.recording.http.matching import normalize_request


class ImportRecording:
    """The import of one candidate. Online, its tools always run, because live trials need valid tokens and sessions."""

    def __init__(self, context: RecordingContext, *, is_online: bool, is_recording: bool, has_script: bool) -> None:
        """`has_script` is whether any of the candidate's scenarios is scripted."""
        self.context = context
        self._is_online, self._is_recording, self._has_script = is_online, is_recording, has_script
        self._first_import: Recording | None = None

    def open_source(self, create_live_source: Callable[[], ReplySource]) -> ReplySource:
        """Return the source for one import. Raises `TrialError` if an offline run cannot use the recording."""
        context = self.context
        if not self._is_online:
            is_scripted = self._has_script and not context.path.exists()
            return ReplaySource(context, _SideCallScript([]) if is_scripted else None)
        live_source = LazySource("live", create_live_source)
        if self._first_import or (self._is_recording and context.path.exists()):
            with suppress(TrialError):
                replay = ReplaySource(context, None, self._first_import)
                return RerecordingSource(replay, live_source, is_live=True)
        return RecordingSource(context, live_source)

    def save_calls(self, source: RecordingSource, redactor: SecretRedactor) -> bool:
        """Keep the calls of a successful import, and return whether its file was written. Raises `TrialError`."""
        if self._first_import or not source.is_complete:
            return False
        if not self._is_recording:
            self._first_import = source.copy_model_calls()
            return False
        store, path = self.context.recording_store, self.context.path
        recording = source.build_recording(redactor)
        self._first_import = source.copy_model_calls()
        if not any(call.is_embedding for call in recording.calls):
            # The agent may have loaded an index that it saved to disk, which a fresh clone must build again.
            with suppress(TrialError):
                saved = store.read_recording(path)
                recording.calls[:0] = (call for call in (saved.calls if saved else []) if call.is_embedding)
        if self._is_saved(recording):
            return False
        store.write_recording(path, recording)
        return True

    def _is_saved(self, recording: Recording) -> bool:
        """Return whether the file is equivalent to `recording`. An import without calls needs no file."""
        context = self.context
        try:
            saved = context.recording_store.read_recording(context.path)
        except TrialError:
            return False
        if saved is None:
            return not recording.calls
        matcher = RequestMatcher(context.masks, saved, context.clock, context.get_scenario_literals())
        return matcher.match_request(_list_compared_parts(saved), _list_compared_parts(recording))


class _SideCallScript(ScriptedSource):
    """Serves embeddings as a scenario's script does, so that a scripted suite needs no recording for them."""

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        if not request.is_side_call:
            raise TrialError(Cause.RECORDING_MISSING, "the agent calls its model at import")
        return await super().serve(request, usage_meter, stream_writer)


def _list_compared_parts(recording: Recording) -> list[object]:
    parts: list[object] = [recording.setup]
    for call in recording.calls:
        if call.protocol == HTTP_PROTOCOL:
            parts.append([normalize_request(call.request), (call.reply or {}) | {"headers": None}])
        else:
            parts.append([call.protocol, call.request, call.reply])
    return parts
