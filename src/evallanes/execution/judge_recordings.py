"""A trial's recorded judge responses, in a separate file so that a changed rubric keeps the agent's recording."""

from collections.abc import Callable
from contextlib import suppress
from copy import replace
from pathlib import Path

from evallanes.execution.recording_notices import RecordingNotices
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.recording.context import RecordingContext
from evallanes.recording.replay_source import ReplaySource
from evallanes.recording.types import list_strings
from evallanes.results.causes import Cause
lazy from evallanes.recording.recording_source import RecordingSource


class JudgeRecording(ReplySource):
    """Replays judge responses. With `is_recording`, a request that has no recorded response goes to the provider."""

    def __init__(
        self,
        context: RecordingContext,
        first_repeat_path: Path,
        notices: RecordingNotices,
        *,
        is_recording: bool,
        label: str = "Judges' verdicts",
    ) -> None:
        """`first_repeat_path` is a fallback: a repeat with the same answer as the first reuses its response.

        `label` names the responses in `notices`.
        """
        self._label = label
        self.name = "live" if is_recording else "recorded"
        self.context = context
        self.paths = list(dict.fromkeys([context.path, first_repeat_path]))
        self._notices = notices
        self._is_recording = is_recording
        self._replay_sources: dict[Path, ReplaySource] = {}
        self._create_live_source: Callable[[], ReplySource] | None = None
        self._new_response_flags: list[bool] = []
        """For each response served, whether it came from the provider."""
        if is_recording:
            self._recording_source = RecordingSource(context, self)

    def get_source(self, create_live_source: Callable[[], ReplySource]) -> ReplySource:
        """Return the source for one judge request. `create_live_source` is called only while recording."""
        self._create_live_source = create_live_source
        return self._recording_source if self._is_recording else self

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        try:
            response, is_new = await self._replay_request(request), False
        except TrialError as error:
            if not self._is_recording:
                if error.cause is Cause.BAD_RECORDING:
                    self._notices.errors.add(error.detail)
                raise
            assert self._create_live_source
            response, is_new = await self._create_live_source().serve(request, usage_meter, None), True
        self._new_response_flags.append(is_new)
        return response

    def list_request_texts(self, model: str) -> list[str]:
        """Return the texts in the recorded requests to `model`."""
        recordings = filter(None, map(self.context.recording_store.read_recording, self.paths))
        requests = [call.request for recording in recordings for call in recording.calls]
        return list(list_strings([request for request in requests if request.get("model") == model]))

    def discard_last_response(self) -> None:
        """Omit the last response, which could not be parsed, so that the next --record requests it again."""
        if self._is_recording:
            self._new_response_flags.pop()
            self._recording_source.discard_last_call()

    def save_responses(self, redactor: SecretRedactor, *, keeps_unused: bool) -> None:
        """Save the new responses. `keeps_unused` retains the file's other responses. Raises `TrialError`."""
        if not any(self._new_response_flags):
            self._notices.current_response_counts[self._label] += len(self._new_response_flags)
            return
        recording_store, path = self.context.recording_store, self.context.path
        recording = self._recording_source.build_recording(redactor)
        recording.calls = [call for call in recording.calls if call.reply]
        with suppress(TrialError):  # A corrupted file has nothing to keep.
            if keeps_unused and (previous := recording_store.read_recording(path)):
                recording.calls += [call for call in previous.calls if call not in recording.calls]
                recording.folders = sorted({*recording.folders, *previous.folders})
        recording_store.write_recording(path, recording)
        self._notices.count_responses(
            self._label,
            recording_store.get_display_name(recording_store.directory),
            sum(self._new_response_flags),
            self._new_response_flags.count(False),
        )

    async def _replay_request(self, request: Request) -> Response:
        *preferred_paths, fallback_path = [path for path in self.paths if path.exists()] or self.paths[:1]
        for path in preferred_paths:
            with suppress(TrialError):
                return await self._replay_from_file(path, request)
        return await self._replay_from_file(fallback_path, request)

    async def _replay_from_file(self, path: Path, request: Request) -> Response:
        if path not in self._replay_sources:
            self._replay_sources[path] = ReplaySource(replace(self.context, path=path), None)
        return await self._replay_sources[path].serve(request, UsageMeter(), None)
